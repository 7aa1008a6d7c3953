"""Which tools are run, and what a case gives them."""

import pytest

FILES = """
    import json, os, pathlib, sys

    def tool(name, annotations={"readOnlyHint": True}, **more):
        schema = {"type": "object", "properties": {"path": {}, "ref": {}}}
        return {"name": name, "inputSchema": schema, "annotations": annotations, **more}

    TOOLS = [
        tool("look"), tool("counted"), tool("keyed"), tool("touch", {}),
        tool("wipe", {"readOnlyHint": True, "destructiveHint": True}),
        tool("research", execution={"taskSupport": "required"}),
    ]

    def table(tmp):
        return (tmp / "table").read_text().split()

    def call(name, arguments):
        with open("called", "a") as file:
            print(name, file=file)
        path = pathlib.Path(arguments.get("path", "."))
        if name == "touch":
            path.touch()
        return json.dumps(sorted(os.listdir(path)) if path.is_dir() else [])

    if __name__ == "__main__":
        pathlib.Path(sys.argv[1], "table").touch()
        for message in map(json.loads, sys.stdin):
            result = {"supportedVersions": ["2026-07-28"], "tools": TOOLS}
            if message["method"] == "tools/call":
                text = call(message["params"]["name"], message["params"]["arguments"])
                result = {"resultType": "complete", "content": [{"type": "text", "text": text}]}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture
def files(project):
    def described(tables):
        command = 'command = ["{python}", "-S", "files.py", "{tmp}"]\n'
        return project.write("files.py", FILES).write("toolrig.toml", command + tables)

    return described


def test_a_claim_to_be_read_only_is_not_believed_against_other_signs(files):
    project = files("""
        effects.rows.call = "files:table"
        tools.look = { examples = [{}], effects.rows = 0 }
        tools.counted = { examples = [{}], effects.rows = 1 }
        tools.keyed = { examples = [{}], key = "ref" }
        tools.wipe.examples = [{}]
    """)
    checks = project.test(only="example").checks
    assert (project.folder / "called").read_text().split() == ["look"]
    for name, sign in {"counted": "effects", "keyed": "key", "wipe": "destructive"}.items():
        assert checks[f"example:{name}"]["status"] == "skipped"
        assert sign in checks[f"example:{name}"]["message"]


def test_a_tool_that_runs_only_as_a_task_is_skipped(files):
    project = files("sandboxed = true\ntools.research.examples = [{}]")
    check = project.test(only="example").checks["example:research"]
    assert (check["status"], "taskSupport" in check["message"]) == ("skipped", True)
    assert not (project.folder / "called").exists()


def test_effects_are_first_read_once_the_command_is_up(files):
    project = files('effects.rows.call = "files:table"\ntools.look.examples = [{}]')
    assert project.test(only="example").having("passed") == {"example:look:1"}


def test_tmp_is_filled_in_an_example_and_in_an_effects_arguments(files):
    project = files("""
        sandboxed = true
        effects.files = { tool = "look", arguments.path = "{tmp}" }
        tools.touch = { examples = [{ path = "{tmp}/new" }], effects.files = 1 }
    """)
    assert project.test(only="example").having("passed") == {"example:touch:1"}


ACCOUNTS = """
    from fastmcp import Context, FastMCP
    from fastmcp.exceptions import ToolError
    from fastmcp.server.dependencies import get_http_headers

    def build():
        server, kept = FastMCP("accounts"), {}

        @server.tool
        async def balance(ctx: Context, year: int) -> str:
            if year < 2000:
                await ctx.debug("No such year")
                raise ToolError("too early")
            token = get_http_headers(include_all=True)["authorization"]
            return "bob_payroll" if "bob" in token else "ann_sales"

        return server
"""
ACCOUNTS_FILE = """
    target = "accounts:build"
    sandboxed = true
    callers = { ann.token = "ann-token", bob.token = "bob-token" }
    [tools.balance]
    allow = ["ann", "bob"]
    examples = [{ year = 2024 }]
    failing_examples = [{ arguments.year = 1900, error = "too early" }]
    hides.ann = ["bob_payroll"]
"""


@pytest.mark.filterwarnings("ignore:The logging capability")
@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ("", "", "passed"),
        ("No such year", "Not in bob_payroll", "failed"),
        ('"bob" in token', '"bob" in kept.setdefault("token", token)', "failed"),
        ('"bob" in token', '"bob" in [*(kept.setdefault(token, 1) and kept)][-1]', "failed"),
    ],
    ids=["sound", "logged by a failing example", "the first credential", "the latest"],
)
def test_hides_finds_what_only_a_log_or_a_second_caller_shows(project, old, new, status):
    project.write("accounts.py", ACCOUNTS.replace(old, new)).write("toolrig.toml", ACCOUNTS_FILE)
    assert project.test(only="leak").having(status) == {"leak:balance:ann"}
