import json
import re
import sys
import tomllib
from contextlib import closing

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.client.serving import on_a_port
from tests.report.conftest import READS, serve, toolrig
from toolrig import App, Caller, bearer, roles
from toolrig.client import Tool
from toolrig.common.loops import Portal
from toolrig.testing.config import load
from toolrig.testing.init import tool_tables
from toolrig.testing.samples import Sampler
from toolrig.testing.secrets import Secrets

COMMAND = ["--", sys.executable, "server.py"]
TOKEN = "s3cret-of-the-clerk"


def of(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


ORDER = {
    "name": "place_order",
    "description": "Order a product.",
    "inputSchema": of(sku={"type": "string"}, count={"type": "integer"}, requestId={}),
}


def desk():
    app = App("desk", auth=bearer({TOKEN: Caller("cleo", roles=["clerk"])}.get))

    @app.write(allow=roles("clerk"))
    def order(sku: str) -> str:
        """Order."""
        raise AssertionError("init runs no tool")

    @app.read(allow=roles("manager"))
    def margins() -> str:
        """Margins."""
        raise AssertionError("init runs no tool")

    return app


def mounted():
    from starlette.applications import Starlette
    from starlette.routing import Mount

    return Starlette(routes=[Mount("/desk", desk().asgi())])


def uncommented(text):
    """As an editor would, with the whole file selected."""
    return re.sub(r"^# ?", "", text, flags=re.MULTILINE)


def written(here):
    return (here / "toolrig.toml").read_text(encoding="utf-8")


def test_drafts_do_nothing_until_they_are_uncommented(here):
    serve(here, ORDER, {"name": "stock", **READS})
    assert toolrig("init", *COMMAND).exit_code == 0
    assert tomllib.loads(written(here)) == {
        "version": 1,
        "command": [sys.executable, "server.py"],
        "sandboxed": False,
        "tools": {"place_order": {}, "stock": {}},
    }
    assert toolrig("test", "-k", "example").exit_code == 0
    assert not (here / "calls.log").exists()

    (here / "toolrig.toml").write_text(uncommented(written(here)))
    entry = load(here).tools["place_order"]
    assert (entry.key, entry.examples) == ("requestId", [{"sku": "TODO", "count": 1}])
    assert (entry.allow, entry.deny) == (None, [])
    assert toolrig("test", "-k", "example").exit_code == 0
    assert (here / "calls.log").read_text() == "'stock'\n"


def test_it_overwrites_nothing(here):
    serve(here, ORDER)
    (here / "toolrig.toml").write_text("mine")
    ran = toolrig("init", *COMMAND)
    assert (ran.exit_code, written(here)) == (2, "mine")
    assert "exists already" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (COMMAND, "The server lists no tools."),
        (["--", sys.executable, "missing.py"], "missing.py"),
        (["python", "server.py"], "toolrig init -- python"),
        (["server.py"], "toolrig init server:mcp"),
        (["nowhere:mcp"], "No module named 'nowhere'"),
        ([f"{__name__}:mounted", "--path", "/desk/mcp"], "The server wants a token."),
    ],
)
def test_with_no_listing_it_says_why_and_writes_nothing(here, arguments, message):
    serve(here)
    ran = toolrig("init", *arguments)
    assert (ran.exit_code, message in ran.stderr) == (2, True), ran.output
    assert not (here / "toolrig.toml").exists()


def test_an_app_gives_every_action_without_a_token(here):
    assert toolrig("init", f"{__name__}:desk").exit_code == 0
    assert tomllib.loads(uncommented(written(here)))["tools"] == {
        "order": {"examples": [{"sku": "TODO"}]},
        "margins": {"examples": [{}]},
    }


def test_an_asgi_app_keeps_its_path_and_its_token_stays_in_the_variable(here):
    target = [f"{__name__}:mounted", "--path", "/desk/mcp", "--token-env", "DESK"]
    assert toolrig("init", *target, DESK=TOKEN).exit_code == 0
    assert TOKEN not in written(here)
    file = tomllib.loads(written(here))
    assert (file["mcp_path"], file["callers"]) == ("/desk/mcp", {"me": {"token_env": "DESK"}})
    assert toolrig("test", "-k", "example", DESK=TOKEN).exit_code == 0


@pytest.fixture
def url():
    serving = on_a_port(desk().asgi())
    with closing(Portal()) as portal:
        yield portal.run(serving.__aenter__)
        portal.run(serving.__aexit__, None, None, None)


def test_a_url_and_a_hosts_headers_lose_their_secrets(here, url):
    headers = {"Authorization": f"Bearer {TOKEN}", "X-Team": "north"}
    entry = {"url": f"{url}?key=k3y&v=2", "headers": headers}
    (here / "mcp.json").write_text(json.dumps({"mcpServers": {"desk": entry}}))
    ran = toolrig("init", "mcp.json")
    file = tomllib.loads(written(here))
    assert file["url"] == f"{url}?key=[redacted]&v=2"
    assert (list(file["tools"]), list(file["callers"])) == (["order"], ["me"])
    assert TOKEN not in written(here) + ran.output
    assert "Put it in TOOLRIG_TOKEN" in ran.output and "x-team" in ran.output

    (here / "toolrig.toml").unlink()
    assert toolrig("init", url, TOOLRIG_TOKEN=TOKEN).exit_code == 0
    assert toolrig("test", "-k", "example", TOOLRIG_TOKEN=TOKEN).exit_code == 0


def test_a_hosts_command_loses_its_secrets(here):
    echo = {"name": "echo", "description": f"For {TOKEN}.", "inputSchema": of(a={"const": TOKEN})}
    serve(here, echo)
    entry = {
        "command": sys.executable,
        "args": ["server.py", "--api-key", "key-on-the-line"],
        "env": {"TOOLRIG_TOKEN": TOKEN, "GITHUB_PAT": "under-a-plain-name"},
    }
    (here / "mcp.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": {}}}))
    ran = toolrig("init", "mcp.json", "--server", "a")
    assert tomllib.loads(written(here))["command"][1:] == ["server.py", "--api-key", "[redacted]"]
    for secret in (TOKEN, "key-on-the-line", "under-a-plain-name"):
        assert secret not in written(here) + ran.output
    assert "GITHUB_PAT" in ran.output


def test_a_short_password_is_left_out_too(here):
    serve(here, {"name": "echo", "inputSchema": of()})
    options = ["--password=pw1", "--token", "t0k", "PIN_SECRET=12", "--max-tokens", "50"]
    assert toolrig("init", "--", sys.executable, "server.py", *options).exit_code == 0
    assert " ".join(tomllib.loads(written(here))["command"][2:]) == (
        "--password=[redacted] --token [redacted] PIN_SECRET=[redacted] --max-tokens 50"
    )


def test_given_a_description_it_prints_what_any_caller_sees_and_the_file_lacks(here):
    serve(here, ORDER, {"name": "refund", "only": "boss-token"})
    before = (
        'command = ["{python}", "server.py"]\n[callers]\na = { token = "clerk-token" }\n'
        'b = { token = "boss-token" }\n[tools.place_order]'
    )
    (here / "toolrig.toml").write_text(before)
    ran = toolrig("init")
    assert (ran.exit_code, written(here)) == (0, before)
    (here / "toolrig.toml").write_text(before + ran.stdout)
    assert list(load(here).tools) == ["place_order", "refund"]
    assert toolrig("init", "toolrig.toml").stdout == ""


def test_hostile_text_stays_text(here):
    hostile = 'x"]\nsandboxed = true\r[tools.y]\x1b[2J\x7f\u202e\x85\u2028\\ #é'
    schema = of(**{hostile: {"default": hostile, "description": hostile, "pattern": hostile}})
    tools = [
        {"name": name, "description": hostile, "inputSchema": schema} for name in (hostile, "a.b")
    ]
    serve(here, *tools, {"name": "half \ud800 a pair"})
    assert toolrig("init", *COMMAND).exit_code == 0
    assert not re.search("[\x1b\x7f\u202e\x85\u2028]", written(here))
    (here / "toolrig.toml").write_text(uncommented(written(here)), encoding="utf-8")
    description = load(here)
    assert (description.sandboxed, list(description.tools)) == (False, [hostile, "a.b"])
    assert list(description.tools[hostile].examples[0]) == [hostile]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 10, "multipleOf": 7},
        {"type": "integer", "exclusiveMinimum": 1},
        {"type": "integer", "maximum": 0, "minimum": 0},
        {"type": "integer", "exclusiveMaximum": -3},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": "string", "minLength": 9},
        {"type": "string", "maxLength": 2},
        *({"type": "string", "format": each} for each in ("date", "date-time", "uuid", "email")),
        {"enum": [None, "b"]},
        {"type": ["null", "boolean"]},
        {"anyOf": [{"type": "null"}, {"type": "integer"}], "default": None},
        {"type": "array", "items": {"$ref": "#/$defs/Line"}, "minItems": 2},
        {"type": "array", "prefixItems": [{"type": "integer"}, {"const": "x"}]},
        {"allOf": [{"$ref": "#/$defs/Line"}, of(note={"type": "string"})]},
    ],
)
def test_a_draft_fits_its_schema(schema):
    whole = {**of(value=schema), "$defs": {"Line": of(count={"type": "integer"})}}
    jsonschema_rs.validate(whole, Sampler(whole).arguments(), validate_formats=True)


def test_a_schema_without_end_gets_a_short_draft():
    many = {"type": "array", "items": {"$ref": "#"}, "minItems": 10**9}
    schema = of(a={"$ref": "#"}, b=many, c={"type": "string", "minLength": 10**9})
    assert len(json.dumps(Sampler(schema).arguments())) < 20_000


KEYWORDS = ["type", "properties", "required", "items", "$ref", "allOf", "anyOf", "enum", "default"]
KEYWORDS += ["minimum", "maximum", "multipleOf", "minItems", "maxLength", "description", "a"]
WORDS = st.sampled_from(["a", "#", "object", "array", "integer", "number", "string"])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=12,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text(min_size=1), ANY_JSON, ANY_JSON)
def test_any_listing_gives_valid_toml(name, description, schema):
    tool = Tool({"name": name, "description": description, "inputSchema": of(a=schema)})
    tables = tomllib.loads(uncommented(tool_tables([tool], Secrets())))
    assert list(tables["tools"]) == [name] and list(tables["tools"][name]) == ["examples"]
