"""False tokens, challenges, metadata, and FastMCP's traps. And no alarm on real frameworks."""

import pytest
from fastmcp import FastMCP
from fastmcp.server.auth import StaticTokenVerifier, require_scopes
from mcp.server.mcpserver import MCPServer

from tests.engine.conftest import Project
from tests.inspection.conftest import faults, inspected, on_stdio
from tests.inspection.plain_server import TOKEN, Plain, tool
from tests.inspection.requirements import case
from tests.inspection.test_promises import listening
from toolrig import App, Caller, anyone, bearer, signed_in


@pytest.mark.parametrize(
    ("rule", "fault", "status", "evidence"),
    [
        case("auth:false-token", "takes_any_token", "failed", "A made-up token was let in"),
        case("auth:false-token", "checks_only_a_prefix", "failed", "end altered was let in"),
        case("auth:challenge", "no_challenge", "warned", "no WWW-Authenticate"),
        case("auth:metadata", "no_metadata", "warned", "oauth-protected-resource/mcp or"),
        case("auth:metadata", "no_issuer", "warned", "authorization_servers"),
    ],
)
async def test_a_defective_guard(rule, fault, status, evidence):
    results = await inspected(Plain("guarded", fault), TOKEN)

    assert faults(results) == {rule: status}
    assert evidence in " ".join(results[rule].evidence)


@pytest.mark.parametrize(
    ("resource", "status"),
    [
        ("{}/mcp/", "passed"),
        ("{}", "passed"),
        ("{}/mc", "failed"),
        ("{}/mcp/v2", "failed"),
        ("https://plain.invalid/mcp", "failed"),
        ("http://[", "failed"),
    ],
)
async def test_the_metadata_must_name_this_resource(resource, status):
    server = Plain("guarded")
    server.resource = resource
    with listening(server.http) as url:
        assert (await inspected(url, TOKEN, thorough=False))["auth:metadata"].status == status


def test_toolrig_test_leaves_the_resource_to_the_deployment(tmp_path):
    server = Plain("guarded")
    server.resource = "https://plain.invalid/mcp"
    with listening(server.http) as url:
        config = f'url = "{url}"\n[callers]\nclerk.token = "{TOKEN}"'
        outcome = Project(tmp_path).write("toolrig.toml", config).test(only="auth")

    assert (outcome.failed, outcome.checks["auth:false-token"]["status"]) == (set(), "passed")


async def test_the_wrong_status_only_warns():
    results = await inspected(Plain("guarded", "refuses_with_403"), TOKEN)
    assert faults(results) == {"auth:false-token": "warned", "auth:challenge": "warned"}


async def test_a_false_token_is_tried_even_with_no_real_one():
    assert faults(await inspected(Plain("guarded", "takes_any_token"))) == {
        "auth:false-token": "failed"
    }


async def test_a_false_token_on_stdio():
    results = await inspected(on_stdio("guarded", "takes_any_token"), TOKEN, thorough=False)
    assert faults(results) == {"auth:false-token": "failed"}


@pytest.mark.parametrize("token", [None, TOKEN])
async def test_a_server_that_is_open_to_all_is_not_checked_rather_than_passed(token):
    results = await inspected(Plain(), token)
    assert {each.status for each in results.values() if each.family == "auth"} == {"skipped"}


async def test_a_listing_that_varies_by_itself_is_not_taken_for_a_false_token_let_in():
    results = await inspected(Plain("legacy", "renames_a_tool"), TOKEN, thorough=False)

    assert faults(results) == {"protocol:stable-listing": "warned"}
    assert results["auth:false-token"].status == "skipped"


async def test_a_false_token_that_sees_more_than_the_public_tools_is_let_in():
    class PartlyPublic(Plain):
        def http(self, method, path, headers, body):
            self.tools = [tool("public"), *[tool("private")] * ("authorization" in headers)]
            return super().http(method, path, headers, body)

    result = (await inspected(PartlyPublic(), TOKEN, thorough=False))["auth:false-token"]
    assert (result.status, result.evidence[0]) == (
        "failed",
        "A made-up token was let in, and saw private.",
    )


def add(a: int, b: int = 1) -> list[int]:
    """Add two numbers."""
    return [a + b]


def on_fastmcp(trap=None):
    verifier = StaticTokenVerifier({TOKEN: {"client_id": "a", "scopes": ["sums"]}})
    server, child = (
        FastMCP(auth=verifier, mask_error_details=True),
        FastMCP(mask_error_details=True),
    )
    server.tool(add)
    child.tool(add, auth=require_scopes("sums") if trap == "guard" else None)
    if trap == "route":
        child.custom_route("/export", ["GET"])(lambda request: pytest.fail("It was requested."))
    server.mount(child, namespace="child")
    if trap == "unmasked":
        server = FastMCP(tools=[add])
    return server


@pytest.mark.parametrize(
    ("rule", "trap", "evidence"),
    [
        case("auth:fastmcp-stdio", "guard", "auth= on add"),
        case("auth:fastmcp-routes", "route", "GET /export"),
        case("auth:fastmcp-errors", "unmasked", "mask_error_details"),
    ],
)
async def test_a_fastmcp_trap(rule, trap, evidence):
    results = await inspected(on_fastmcp(trap), TOKEN, thorough=False)
    traps = {id: each.status for id, each in results.items() if "fastmcp" in id}

    assert traps.pop(rule) == "warned"
    assert list(traps.values()) == ["passed", "passed"]
    assert evidence in results[rule].evidence[0]


def on_the_sdk():
    server = MCPServer("sums")
    server.tool()(add)
    return server


def on_toolrig():
    app = App("sums", auth=bearer({TOKEN: Caller("a")}.get))
    app.read(allow=anyone)(add)
    app.write(allow=signed_in, name="record")(add)
    return app


@pytest.mark.parametrize("token", [TOKEN, None])
@pytest.mark.parametrize("server", [on_the_sdk, on_fastmcp, on_toolrig])
async def test_sound_servers_fail_nothing(server, token):
    assert "failed" not in faults(await inspected(server, token)).values()


async def test_toolrigs_own_server_keeps_every_rule_of_protocol_and_schema():
    results = await inspected(on_toolrig, TOKEN)

    assert {id.partition(":")[0] for id in faults(results)} <= {"portability", "auth"}
    assert results["auth:false-token"].status == results["auth:challenge"].status == "passed"
    assert results["protocol:stdout"].status == "skipped"
