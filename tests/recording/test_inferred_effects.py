"""With no [effects], a write's effects are the writes that its upstreams took."""

import pytest

from tests.sweep.test_judgement import FILE, READS, alarms
from tests.sweep.test_judgement import sweep as sweep

UNCOUNTED = FILE.partition("effects.")[0]


def tool(*lines):
    return "@server.tool()\nasync def subject():\n" + "".join(f"    {each}\n" for each in lines)


@pytest.mark.parametrize(
    ("write", "status"),
    [
        ('"POST", "/payments", json={}', "warned"),
        ('"POST", "/payments", str(uuid.uuid4()), json={}', "warned"),
        ('"POST", "/payments", "one key", json={}', "passed"),
        ('"PATCH", "/account", json={"at": time.time()}', "passed"),
    ],
)
def test_a_repeat_counts_unless_its_key_or_method_makes_it_one(sweep, write, status):
    outcome = sweep(tool(f"return await bank({write})"), READS, "again", UNCOUNTED)
    assert outcome.checks["retry:subject:again"]["status"] == status


def test_telemetry_is_no_part_of_the_write(sweep):
    code = tool(
        'await bank("POST", "/payments", "one key", json={})',
        'try: await bank("POST", "/events", json={})',
        "except Exception: pass",
    )
    fake = "from starlette.responses import JSONResponse\nbuild = lambda: JSONResponse({})\n"
    file = UNCOUNTED.replace("tests.sweep.servers.bank", "server")
    assert alarms(sweep(fake + code, READS, "again or unavailable", file)) == set()


def test_a_write_that_is_undone_is_not_taken_for_half_done(sweep):
    code = tool(
        'await bank("POST", "/payments", "one key", json={})',
        'try: await bank("POST", "/receipts", "one key", json={})',
        "except Exception:",
        '    await bank("POST", "/deposits", json={"amount": 1})',
        '    return "Paid back: the receipt failed."',
    )
    outcome = sweep(code, READS, "fault:subject:unavailable", UNCOUNTED)
    rules = {each["facts"].get("rule") for each in outcome.checks.values()}
    assert rules.isdisjoint({"lost", "partial"}), outcome.output


def test_a_refusal_after_the_write_is_seen(sweep):
    code = """
        @server.tool()
        async def subject(amount: int):
            await bank("POST", "/payments", json={})
            assert amount > 0
    """
    tools = """tools.subject.examples = [{ amount = 1 }]
        tools.subject.failing_examples = [{ arguments = { amount = 0 }, error = "Error" }]"""
    outcome = sweep(code, tools, "example", UNCOUNTED)
    [evidence] = outcome.checks["example:subject:failing:1"]["evidence"]
    assert evidence.startswith("bank POST /payments moved by +1")
