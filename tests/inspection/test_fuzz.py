"""`toolrig test --fuzz` finds planted faults, shrinks them, and passes a sound server."""

import pytest

from tests.engine.conftest import Project

SERVER = """
    from datetime import date
    from pydantic import BaseModel
    from toolrig import App, NotFound, anyone

    class Part(BaseModel):
        size: tuple[int, int]
        parts: list["Part"] = []

    orders = []

    def build():
        app = App("shop")

        @app.write(allow=anyone)
        async def order(
            sku: str, count: int, due: date | None = None, part: Part | None = None
        ) -> int:
            "Order something."
            if sku != "tea":
                raise NotFound("We sell only tea.")
            orders.append(count)
            return len(orders)

        return app

    def count_orders():
        return len(orders)
"""
ON_THE_SDK = """
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    orders = []

    def build():
        server = MCPServer("shop")

        @server.tool()
        async def order(sku: str, count: int, dry_run: bool = False) -> int:
            if sku != "tea":
                raise ToolError("We sell only tea.")
            orders.append(count)
            return len(orders)

        return server

    def count_orders():
        return len(orders)
"""
DESCRIPTION = """
    target = "fuzzed:build"
    sandboxed = true
    effects = { orders = { call = "fuzzed:count_orders" } }

    [tools.order]
    examples = [{ sku = "tea", count = 2 }]
    effects = { orders = 1 }
"""
#: A server with no framework, whose tool does what the test writes in.
BY_HAND = """
    from tests.inspection.plain_server import Plain, Refusal, tool

    orders = []
    PROPERTIES = {{"sku": {{"type": "string"}}, "count": {{"type": "integer"}}}}
    TOOLS = [tool("order", PROPERTIES, outputSchema={{"type": "object", "required": ["id"]}})]

    class Shop(Plain):
        def result(self, method, params, modern):
            if method != "tools/call" or params["name"] != "order":
                return super().result(method, params, modern)
            count = params["arguments"].get("count")
            {body}

    def build():
        return Shop(tools=TOOLS)

    def count_orders():
        return len(orders)
"""


@pytest.fixture
def shop(tmp_path):
    return Project(tmp_path).write("fuzzed.py", SERVER).write("toolrig.toml", DESCRIPTION)


def test_a_sound_server_passes(shop):
    outcome = shop.test("--fuzz", only="fuzz")

    kinds = ("valid", "wrong_type", "true_for_number", "missing", "misspelt")
    assert outcome.having("passed") == {f"fuzz:order:{kind}" for kind in kinds}
    assert outcome.checks["fuzz:order:valid"]["facts"]["succeeded"] > 5
    assert not (shop.folder / ".hypothesis").exists()


def test_a_crash_behind_a_look_up_is_found_and_shrunk_the_same_way_each_time(shop):
    shop.edit("fuzzed.py", "return len(orders)", "return [0][count < -2]")
    runs = [shop.test("--fuzz", "--seed", "3", only="fuzz:order:valid") for _ in range(2)]
    first, second = (each.checks["fuzz:order:valid"] for each in runs)

    assert first["status"] == "failed"
    assert (
        first["facts"] == second["facts"] == {"seed": 3, "arguments": {"sku": "tea", "count": -3}}
    )
    assert "--fuzz --seed 3" in first["rerun"]


def test_the_sdks_lenient_defaults_are_one_warning_and_its_refusals_are_not_crashes(shop):
    outcome = shop.write("fuzzed.py", ON_THE_SDK).test("--fuzz", only="fuzz")

    assert outcome.having("warned") == {"fuzz:order:true_for_number", "fuzz:order:misspelt"}
    assert (outcome.exit_code, outcome.output.count("strict validation")) == (0, 1)
    assert "dryrun for dry_run" in outcome.checks["fuzz:order:misspelt"]["message"]


@pytest.mark.parametrize(
    ("kind", "body", "says"),
    [
        (
            "valid",
            "return {'content': [], 'structuredContent': {} if count else {'id': 1}}",
            "output schema",
        ),
        ("valid", "return {'isError': True, 'content': [{'text': 'division by zero'}]}", "crashed"),
        ("wrong_type", "orders.append(1); raise Refusal(-32602)", "refused, but had effects"),
        ("missing", "raise Refusal(-32603)", "crashed"),
    ],
    ids=["schema", "crash", "effects", "crash on invalid"],
)
def test_a_planted_fault(shop, kind, body, says):
    shop.write("fuzzed.py", BY_HAND.format(body=body))
    check = shop.test("--fuzz", only=f"fuzz:order:{kind}").checks[f"fuzz:order:{kind}"]

    assert check["status"] == "failed"
    assert says in check["message"]


def test_a_hang_is_found(shop):
    shop.edit("fuzzed.py", "orders.append(count)", "await __import__('asyncio').sleep(count < 0)")
    shop.edit("fuzzed.py", "app.write", "app.read")
    shop.edit("toolrig.toml", "sandboxed", "deadline = 0.2\nsandboxed")
    check = shop.test("--fuzz", only="fuzz:order:valid").checks["fuzz:order:valid"]

    assert (check["status"], check["message"]) == ("failed", "Valid input got no answer.")


def test_nothing_is_fuzzed_unasked_or_outside_the_sandbox(shop):
    assert not any(id.startswith("fuzz") for id in shop.test(only="example or fuzz").checks)
    shop.edit("toolrig.toml", "sandboxed = true", "")
    assert list(shop.test("--fuzz", only="example or fuzz").checks) == ["example:order"]


def test_a_known_failure_that_names_no_fuzz_check(shop):
    shop.edit("toolrig.toml", "sandboxed", 'known_failures."fuzz:order:vaild" = "Soon."\nsandboxed')
    outcome = shop.test("--fuzz", only="known_failures")
    assert outcome.failed == {"known_failures:fuzz:order:vaild"}
