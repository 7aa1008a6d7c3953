"""Servers that are unusual but sound, the file's ways to say so, and what a failure shows."""

import shlex
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from tests.services import free_port
from tests.sweep.servers.on_toolrig import build
from toolrig.cli.main import main
from toolrig.testing.sandbox import Sandbox, Upstream

HEAD = """
import asyncio, os, time, urllib.request, uuid
import httpx2
from mcp.server.mcpserver import MCPServer
from toolrig import App, DidNotHappen, PreconditionFailed, RateLimited, anyone

async def bank(method, path, key=None, **options):
    headers = {"Idempotency-Key": key} if key else {}
    async with httpx2.AsyncClient(verify=False, trust_env=False, timeout=0.5) as client:
        url = os.environ["BANK_URL"] + path
        response = await client.request(method, url, headers=headers, **options)
    return response.raise_for_status().json()
"""
FILE = """
target = "server:server"
sandboxed = true
upstreams.bank = { app = "tests.sweep.servers.bank:build", env = "BANK_URL" }
effects.payments = { upstream = "bank", get = "/payments" }
"""
READS = "tools.subject.examples = [{}]\n"
PAYS = READS + "tools.subject.effects = { payments = 1 }\n"
KEYED = PAYS + 'tools.subject.key = "key"\n'


@pytest.fixture
def sweep(project):
    def run(code, tools, only="retry or fault", file=FILE, on="MCPServer"):
        source = f"{HEAD}\nserver = {on}('shop')\n{dedent(code)}"
        project.write("server.py", source).write("toolrig.toml", file + tools)
        return project.test(only=only)

    return run


def alarms(outcome):
    assert outcome.having("passed"), outcome.output
    return outcome.failed | outcome.having("warned")


KEYLESS = """
    @server.tool()
    async def subject():
        return await bank("POST", "/payments", json={})
"""


def test_a_write_with_no_key_is_one_warning(sweep):
    outcome = sweep(KEYLESS, PAYS)
    assert (outcome.exit_code, alarms(outcome)) == (0, {"retry:subject:again"})
    assert "it has no key" in outcome.output and "tools.subject.key" in outcome.output


def test_a_false_claim_to_be_idempotent_is_one_failure_that_a_note_excuses(sweep):
    claims = KEYLESS.replace("tool()", "tool(annotations={'idempotentHint': True})")
    assert sweep(claims, PAYS, only="retry").failed == {"retry:subject:again"}
    note = 'known_failures."retry:subject:again" = "Next quarter."'
    outcome = sweep(claims, PAYS + note, only="retry")
    assert (outcome.exit_code, outcome.having("known_failure")) == (0, {"retry:subject:again"})


def test_an_upsert_needs_no_key_and_a_known_failure_that_passes_fails(sweep):
    upsert = KEYLESS.replace("json=", 'key="always the same", json=')
    assert alarms(sweep(upsert, PAYS)) == set()
    outcome = sweep(upsert, PAYS + 'known_failures."retry:subject:again" = "Old."', only="retry")
    assert outcome.failed == {"retry:subject:again"}


FALLS_BACK = """
    @server.tool()
    async def subject():
        try:
            return {"city": (await bank("GET", "/account"))["city"]}
        except Exception:
            return {"city": "unknown"}
"""


@pytest.mark.parametrize(
    ("line", "fails"),
    [
        ("", True),
        ("tools.subject.degrades = true", False),
        ('tools.subject.degrades = ["bank"]', False),
        ('tools.subject.volatile = ["city"]', False),
    ],
)
def test_a_read_can_degrade_on_purpose(sweep, line, fails):
    assert bool(sweep(FALLS_BACK, READS + line, only="fault:subject:error").failed) is fails


def test_a_write_can_have_an_optional_step(sweep):
    code = """
        @server.tool()
        async def subject(key: str):
            await bank("POST", "/payments", key, json={})
            try:
                headers = {"Idempotency-Key": key}
                httpx2.post("http://mail.test/rows", json={}, headers=headers, verify=False)
            except httpx2.HTTPError:
                pass
            return "Paid."
    """
    tools = KEYED.replace("payments = 1", "payments = 1, mails = 1") + dedent("""
        upstreams.mail = { app = "tests.sandbox.ledger:ledger", url = "http://mail.test" }
        effects.mails = { upstream = "mail", get = "/rows" }
    """)
    assert sweep(code, tools, only="fault:subject:error").failed
    degrades = tools + 'tools.subject.degrades = ["mail"]'
    assert alarms(sweep(code, degrades, only="fault:subject:error")) == set()


def test_parallel_requests_random_paths_and_timings_are_all_struck_without_alarm(sweep):
    code = """
        @server.tool()
        async def subject():
            started = time.perf_counter()
            async def probe():
                async with httpx2.AsyncClient(verify=False, trust_env=False) as client:
                    answer = await client.get(f"{os.environ['BANK_URL']}/probe/{uuid.uuid4()}")
                assert answer.status_code == 404
            found = await asyncio.gather(bank("GET", "/account"), bank("GET", "/account"), probe())
            return {"found": found, "took": round(time.perf_counter() - started, 3)}
    """
    outcome = sweep(code, READS, only="fault:subject:error or fault:subject:slow")
    assert alarms(outcome) == set()
    struck = {case["request"] for case in outcome.checks["fault:subject:error"]["facts"]["cases"]}
    assert struck == {"bank GET /account", "bank GET /account (request 2)", "bank GET /probe/*"}


def test_an_example_that_takes_another_path_is_swept_too(sweep):
    code = """
        @server.tool()
        async def subject(deep: bool):
            found = [await bank("GET", "/account")]
            if deep:
                found += await asyncio.gather(bank("GET", "/payments"), return_exceptions=True)
            return [each for each in found if not isinstance(each, Exception)]
    """
    tools = "tools.subject.examples = [{ deep = false }, { deep = true }]"
    check = sweep(code, tools, only="fault:subject:error").checks["fault:subject:error"]
    assert (check["status"], check["facts"]["request"]) == ("failed", "bank GET /payments")


def test_effects_can_be_counted_by_a_tool_that_asks_the_same_upstream(sweep):
    code = """
        @server.tool()
        async def subject(key: str):
            await count()
            return await bank("POST", "/payments", key, json={})

        @server.tool()
        async def count() -> int:
            return len(await bank("GET", "/payments"))
    """
    file = FILE.replace('{ upstream = "bank", get = "/payments" }', '{ tool = "count" }')
    assert alarms(sweep(code, KEYED, file=file)) == set()


def test_a_target_that_is_used_up_is_skipped_and_not_blamed(sweep):
    code = """
        paid = []
        @server.tool()
        async def subject():
            if not paid:
                paid.append(await bank("POST", "/payments", json={}))
            return paid
    """
    outcome = sweep(code, PAYS)
    assert {check["status"] for check in outcome.checks.values()} == {"skipped"}


def test_a_fallback_to_an_address_that_is_not_named_fails(sweep):
    code = """
        @server.tool()
        async def subject():
            try:
                return await bank("GET", "/account")
            except httpx2.HTTPError:
                return httpx2.get("https://spare.invalid/account", verify=False).json()
    """
    check = sweep(code, READS, only="fault:subject:error").checks["fault:subject:error"]
    [evidence] = check["evidence"]
    assert check["facts"]["rule"] == "stray" and ": GET https://spare.invalid. " in evidence


def test_a_hang_that_blocks_the_loop_through_another_library_is_still_reported(sweep):
    code = """
        @server.tool()
        async def subject():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(os.environ["BANK_URL"] + "/account") as answer:
                return answer.read().decode()
    """
    only = "fault:subject:timeout or fault:subject:late_commit"
    outcome = sweep(code, READS + "deadline = 1", only=only)
    assert outcome.failed == {"fault:subject:timeout"}, outcome.output


@pytest.mark.parametrize("raised", ["PreconditionFailed('No.')", "RateLimited('Later.')"])
def test_an_apps_misleading_last_word_gets_a_warning(sweep, raised):
    fault, message = "reset_after_commit", "but the write happened"
    code = f"""
        @server.write(allow=anyone)
        async def subject() -> dict:
            "Pay."
            try:
                return await bank("POST", "/payments", json={{}})
            except httpx2.HTTPError:
                raise {raised}
    """
    check = sweep(code, PAYS, f"fault:subject:{fault}", on="App").checks[f"fault:subject:{fault}"]
    assert check["status"] == "warned" and message in check["message"]


def test_a_half_done_write_fails_unless_it_is_owned_up_to(sweep):
    steps = """
        async def subject() -> dict:
            "Pay."
            await bank("POST", "/payments", json={})
            return await bank("POST", "/receipts", json={})
    """
    tools = PAYS.replace("payments = 1", "payments = 1, receipts = 1")
    tools += 'effects.receipts = { upstream = "bank", get = "/receipts" }'
    id = "fault:subject:error"
    on_sdk = sweep("@server.tool()" + dedent(steps), tools, id).checks[id]
    on_app = sweep("@server.write(allow=anyone)" + dedent(steps), tools, id, on="App").checks[id]
    assert (on_sdk["status"], on_app["status"]) == ("failed", "warned")
    assert on_sdk["facts"]["rule"] == on_app["facts"]["rule"] == "partial"


def test_a_server_at_a_url_is_swept_through_a_fixed_port(project, monkeypatch):
    port = free_port()
    settings = {"PAIR": "time_out_taken_for_nothing", "TWIN": "faulty"}
    settings |= {"BANK_URL": f"http://127.0.0.1:{port}", "TOOLRIG_JOURNAL": "sqlite://"}
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with Sandbox({"host": Upstream(app=build().asgi())}, in_process=False) as host:
        file = FILE.replace('target = "server:server"', f'url = "{host.address("host")}/mcp"')
        file = file.replace('env = "BANK_URL"', f"port = {port}") + 'callers.ann.token = "t0ken"\n'
        project.write("toolrig.toml", file + PAYS.replace("[{}]", "[{ amount = 5 }]"))
        outcome = project.test(only="fault:subject:refused or fault:subject:reset_after_commit")
        assert alarms(outcome) == {"fault:subject:reset_after_commit"}
        outcome = project.test(only="fault:subject:error or fault:subject:garbage")
    assert outcome.having("skipped") == {"fault:subject:garbage"}
    assert "outlives a case" in outcome.output


def test_the_demos_double_write_shows_its_timeline_and_reruns_alone():
    file = Path(__file__).parents[2] / "examples" / "double_write" / "faulty.toml"
    runner = CliRunner(env={"COLUMNS": "300"})
    ran = runner.invoke(main, ["test", str(file), "-k", "fault and after_commit and timeout"])
    lines = [line.removeprefix("  timeline").split() for line in ran.output.splitlines()]
    kinds = [words[0] for words in lines if words and words[0] != "log"]
    story = [
        "fault",
        "call",
        "upstream",
        "answer",
        "retry",
        "call",
        "upstream",
        "answer",
        "effects",
    ]
    assert " ".join(story) in " ".join(kinds)
    assert "orders 1 → 3" in ran.output
    rerun = next(line for line in ran.output.splitlines() if line.split()[:1] == ["rerun"])
    again = runner.invoke(main, shlex.split(rerun)[2:])
    assert again.exit_code == 1 and "1 failed in" in again.output


def test_an_outage_behind_a_post_is_no_empty_list_either(sweep):
    searches = """
        @server.tool()
        async def subject():
            try:
                return {"found": len([await bank("POST", "/receipts", json={})])}
            except Exception:
                return {"found": 0}
    """
    assert sweep(searches, READS, only="fault:subject:error").failed == {"fault:subject:error"}
