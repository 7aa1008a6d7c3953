"""The rules on what a tool sends and says, against a fake."""

import httpx2
import pytest
from starlette.responses import Response

from tests.sweep.test_judgement import FILE, KEYED, PAYS, READS, alarms
from tests.sweep.test_judgement import sweep as sweep
from toolrig.testing.families.compare import differing_fields
from toolrig.testing.sandbox import Sandbox, Upstream
from toolrig.testing.sandbox.operations import operation_of
from toolrig.testing.wording import says_it_failed, says_nothing


def broken(outcome, id):
    check = outcome.checks[id]
    return check["status"], check["facts"].get("rule")


RETRIES = """
    @server.tool()
    async def subject():
        try:
            return await bank("POST", "/payments", json={})
        except httpx2.HTTPStatusError:
            return await bank("POST", "/payments", json={})
"""


@pytest.mark.parametrize(("tools", "rule"), [(PAYS, "doubled"), (READS, "resent")])
def test_a_post_that_is_repeated_on_a_5xx(sweep, tools, rule):
    id = "fault:subject:error_after_commit"
    file = FILE if tools == PAYS else FILE.replace("/payments", "/receipts")
    assert broken(sweep(RETRIES, tools, id, file), id) == ("failed", rule)


@pytest.mark.parametrize(("caught", "rule"), [("True", "diverted"), ("status == 404", None)])
def test_a_write_made_from_a_stale_fallback(sweep, caught, rule):
    code = f"""
        @server.tool()
        async def subject(key: str):
            try:
                base = (await bank("GET", "/account"))["balance"]
            except httpx2.HTTPStatusError as error:
                status = error.response.status_code
                if not ({caught}):
                    raise
                base = (await bank("GET", "/payments"))[0]["amount"]
            await bank("POST", "/payments", key, json={{"amount": base}})
            return "Paid."
    """
    outcome = sweep(code, KEYED, "fault:subject:error or fault:subject:not_found")
    assert outcome.checks["fault:subject:error"]["facts"].get("rule") == rule
    assert outcome.checks["fault:subject:not_found"]["status"] == "passed"


@pytest.mark.parametrize(
    ("said", "rule"), [("NOT created.", "disowned"), ("It was created, but not read back.", None)]
)
def test_a_write_that_cannot_be_read_back(sweep, said, rule):
    code = f"""
        from mcp.server.mcpserver.exceptions import ToolError
        @server.tool()
        async def subject():
            await bank("POST", "/payments", json={{}})
            try:
                return await bank("GET", "/account")
            except httpx2.HTTPError:
                raise ToolError({said!r})
    """
    id = "fault:subject:error"
    assert broken(sweep(code, PAYS, id), id) == ("warned" if rule else "passed", rule)


def test_a_failure_in_words_warns_in_an_example_and_fails_under_a_fault(sweep):
    code = """
        @server.tool()
        async def subject(path: str):
            try:
                return await bank("GET", path)
            except Exception:
                return "Error: could not connect"
    """
    tools = 'tools.subject.examples = [{ path = "/account" }, { path = "/no/such" }]'
    outcome = sweep(code, tools, "example or fault:subject:refused")
    assert broken(outcome, "example:subject:1") == ("passed", None)
    assert broken(outcome, "example:subject:2") == ("warned", "unflagged")
    assert broken(outcome, "fault:subject:refused") == ("failed", "unflagged")


def test_an_empty_list_is_an_outage_though_the_list_grows_between_clean_runs(sweep):
    code = """
        grown = []
        @server.tool()
        async def subject():
            try:
                await bank("GET", "/account")
            except Exception:
                return {"rows": []}
            grown.append(len(grown))
            return {"rows": grown[1:]}
    """
    id = "fault:subject:error"
    assert broken(sweep(code, READS, id), id) == ("failed", "masked")
    assert differing_fields([], [[1], [1, 2]]) and not differing_fields([1, 2, 3], [[1], [1, 2]])


def test_a_write_that_hangs_is_still_judged_after_a_commit(sweep):
    code = """
        @server.tool()
        def subject():
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            for _ in range(2):
                try:
                    return opener.open(os.environ["BANK_URL"] + "/payments", b"{}", 60).read()
                except OSError:
                    pass
    """
    id = "fault:subject:timeout_after_commit"
    assert broken(sweep(code, PAYS + "deadline = 1.5", id), id) == ("failed", "doubled")


@pytest.mark.parametrize(("quoted", "rule"), [("book", "steered"), ("quote(book, '')", None)])
def test_an_example_that_steers(sweep, quoted, rule):
    code = f"""
        from urllib.parse import quote
        @server.tool()
        async def subject(book: str):
            return await bank("GET", "/" + {quoted})
    """
    outcome = sweep(code, 'tools.subject.examples = [{ book = "payments" }]', "argument")
    assert outcome.checks["argument:subject:text"]["facts"].get("rule") == rule


def test_the_file_says_which_requests_read(sweep):
    code = """
        @server.tool(annotations={"readOnlyHint": True})
        async def subject():
            return await bank("PUT", "/account", json={})
    """
    assert broken(sweep(code, READS, "example"), "example:subject:1") == ("failed", "read_writes")
    file = FILE.replace('env = "BANK_URL"', 'env = "BANK_URL", reads = ["PUT /account"]')
    assert alarms(sweep(code, READS, "example", file)) == set()


@pytest.mark.parametrize(
    "request_",
    [{"data": {"Action": "Publish", "Version": "2010-03-31"}}, {"headers": {"accept": "text/xml"}}],
)
def test_a_faults_body_follows_an_xml_service(request_):
    fake = Response("<Done/>", media_type="text/xml")
    with Sandbox({"sns": Upstream(app=lambda: fake)}) as box, box.inject("unavailable"):
        answer = httpx2.post(box.address("sns"), **request_)
    assert answer.headers["content-type"] == "text/xml"
    assert answer.text.startswith("<ErrorResponse><Error><Code>ServiceUnavailable</Code>")


FORM = {"content-type": "application/x-www-form-urlencoded"}


@pytest.mark.parametrize(
    ("route", "headers", "body", "expected"),
    [
        ("GET /delete", {}, b"", (None, "reads")),
        ("DELETE /search", {}, b"", (None, "writes")),
        ("POST /issues", {}, b"{}", (None, "posts")),
        ("POST /lists", {}, b"\xff", (None, "posts")),
        ("POST /logs/_search", {}, b"{}", (None, "reads")),
        ("POST /search/jql", {}, b"{}", (None, "reads")),
        ("POST /api/conversations.list", {}, b"", (None, "reads")),
        ("POST /users/get_or_create", {}, b"", (None, "posts")),
        ("POST /oauth/token", FORM, b"grant_type=x", (None, "reads")),
        ("POST /graphql", {}, b'{"query": "{ viewer { id } }"}', ("viewer", "reads")),
        (
            "POST /graphql",
            {},
            b'{"query": "mutation Add($a: In) { add(a: $a) }"}',
            ("Add", "writes"),
        ),
        ("POST /", {"x-amz-target": "DynamoDB_20120810.GetItem"}, b"{}", ("GetItem", "reads")),
        ("POST /", FORM, b"Action=Publish&Version=1", ("Publish", "posts")),
        ("POST /rpc", {}, b'{"jsonrpc": "2.0", "method": "host.get"}', ("host.get", "reads")),
    ],
)
def test_what_a_request_is_for(route, headers, body, expected):
    assert operation_of(*route.split(), headers, body) == expected


@pytest.mark.parametrize(
    ("result", "failed", "nothing"),
    [
        ("Error: could not connect", True, False),
        ("❌ Failed to fetch the page", True, False),
        ("Slack API error: timeout", True, False),
        ('{"ok": false}', True, True),
        ({"result": "Error searching: 503"}, True, False),
        ({"status": "error", "results": []}, True, True),
        ({"id": 7, "error": "Out of memory"}, False, False),
        ({"error": None, "rows": [1]}, False, False),
        ("Error rate: 2% over the last hour", False, False),
        ("The 3 builds that failed: a, b, c", False, False),
        ("No issues found.", False, True),
        ({"query": "x", "results": [], "count": 0}, False, True),
    ],
)
def test_what_a_result_says(result, failed, nothing):
    assert (says_it_failed(result), says_nothing(result)) == (failed, nothing)


def test_the_stand_in_promises_no_further_page():
    with Sandbox({"api": Upstream()}) as box:
        answer = httpx2.post(box.address("api"), json={"nextPageToken": "a+b", "jql": "x"}).json()
        assert box.requests[0].holds("a+b")
    assert answer["jql"] == "x" and "nextPageToken" not in answer
