"""Rules on each tool's entry: validity, usability and portability."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.inspection.conftest import faults, inspected, on_stdio
from tests.inspection.plain_server import Plain, tool
from tests.inspection.requirements import case, verifies
from toolrig.testing.inspection import changes, portability, usability, validity
from toolrig.testing.inspection.catalogue import Catalogue

TEXT = {"type": "string"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
WRITE = {"readOnlyHint": False}
TREE = {"type": "array", "items": {"$ref": "#"}}
PAIR = {"type": "array", "prefixItems": [TEXT, TEXT]}
OLD_PAIR = {"type": "array", "items": [TEXT, TEXT]}


def taking(argument, **keywords):
    entry = tool("t", {"a": argument})
    entry["inputSchema"] |= keywords
    return entry


def judged(entry, rules=(*validity.RULES, *usability.RULES), revision="2026-07-28"):
    catalogue = Catalogue()
    catalogue.add([entry], revision)
    return {each.id: each for each in catalogue.judge(rules, lambda id: False)}


def by_rule(results):
    return {results[id].facts["rule"]: status for id, status in faults(results).items()}


@pytest.mark.parametrize(
    ("rule", "evidence", "status", "entry"),
    [
        case("schema:entry", "name must be text", "failed", tool(None)),
        case(
            "schema:entry",
            "readOnlyHint",
            "failed",
            tool(annotations={"readOnlyHint": "yes", "idempotentHint": True}),
        ),
        case("schema:entry", "outputSchema is null", "failed", tool(outputSchema=None)),
        case("schema:entry", "title is null", "failed", tool(title=None)),
        case(
            "schema:entry",
            "destructiveHint is null",
            "failed",
            tool(annotations={"readOnlyHint": True, "destructiveHint": None}),
        ),
        case("schema:entry", "icons[0] must be an object", "failed", tool(icons=["a.png"])),
        case("schema:valid", "outputSchema, ", "failed", tool(outputSchema={"pattern": r"\Z"})),
        case("schema:root", "inputSchema is null", "failed", tool(inputSchema=None)),
        case("schema:root", '"array"', "failed", tool(inputSchema={"type": "array"})),
        case("schema:root", "no type", "failed", tool(inputSchema={})),
        case(
            "schema:valid",
            'inputSchema.properties.a.type: "str"',
            "failed",
            taking({"type": "str"}),
        ),
        case("schema:valid", "a.required", "failed", taking({"required": True})),
        case("schema:valid", "a.items", "failed", taking(OLD_PAIR)),
        case(
            "schema:valid", "a.minimum", "failed", taking({"minimum": "1"}, **{"$schema": DRAFT_7})
        ),
        case("schema:valid", "outputSchema.type", "failed", tool(outputSchema={"type": "dict"})),
        case("schema:valid", "no JavaScript pattern", "warned", taking({"pattern": r"(?P<a>x)\Z"})),
        case(
            "schema:valid",
            "no JavaScript",
            "warned",
            taking({"pattern": r"\Z"}, **{"$schema": DRAFT_7}),
        ),
        case(
            "schema:valid", "dialect", "warned", taking(TEXT, **{"$schema": "https://a.invalid/s"})
        ),
        case("schema:refs", "#/$defs/Gone", "failed", taking({"$ref": "#/$defs/Gone"})),
        case(
            "schema:refs",
            "#nowhere",
            "failed",
            taking(TEXT, **{"$defs": {"A": {"$ref": "#nowhere"}}}),
        ),
        case("schema:refs", "other.json", "failed", taking({"$ref": "other.json"})),
        case("schema:refs", "must not fetch", "warned", taking({"$ref": "https://a.invalid/s"})),
        case(
            "schema:header-marks",
            "header's name",
            "failed",
            taking({**TEXT, "x-mcp-header": "a b"}),
        ),
        case("schema:name", "find order", "warned", tool("find order")),
        case("schema:described", "has none", "warned", tool(description=" ")),
        case(
            "schema:required",
            "Did you mean 'order'",
            "warned",
            tool(inputSchema=tool()["inputSchema"] | {"required": ["ordr"]}),
        ),
        case("schema:closed", "its input", "warned", tool(inputSchema={"type": "object"})),
        case("schema:closed", "in a[]", "warned", taking({"items": {"properties": {"b": TEXT}}})),
        case("schema:annotated", "readOnlyHint", "warned", tool(annotations={"title": "Find"})),
        case("schema:retry", "neither", "warned", tool("send", annotations=WRITE)),
    ],
)
def test_a_defective_tool_breaks_one_rule(rule, evidence, status, entry):
    results = judged(entry)

    assert by_rule(results) == {rule: status}
    assert evidence in " ".join(results[next(iter(faults(results)))].evidence)


SOUND = {
    "recursion": taking(TREE),
    "draft-07 tuple": taking(OLD_PAIR, **{"$schema": DRAFT_7}),
    "pointer into properties": tool("t", {"a/b c": TEXT, "c": {"$ref": "#/properties/a~1b%20c"}}),
    "pointer into a list": tool(
        "t", {"a": {"anyOf": [TEXT]}, "b": {"$ref": "#/properties/a/anyOf/0"}}
    ),
    "anchor": taking({"$ref": "#name"}, **{"$defs": {"A": {"$anchor": "name"}}}),
    "embedded document": taking(
        {"$ref": "https://a.invalid/s"}, **{"$defs": {"A": {"$id": "https://a.invalid/s"}}}
    ),
    "pointer under a urn": taking(
        {"$ref": "#/$defs/A"}, **{"$id": "urn:a:b", "$defs": {"A": TEXT}}
    ),
    "properties named like keywords": tool("t", {"$ref": TEXT, "required": TEXT, "pattern": TEXT}),
    "data that looks like a schema": taking({"default": {"$ref": "#/no"}, "enum": [{"type": 1}]}),
    "either of two": taking(TEXT, anyOf=[{"required": ["a"]}, {"required": ["b"]}]),
    "free map": taking({"type": "object", "additionalProperties": True}),
    "lookahead": taking({"pattern": r"^(?!^[-+.]*$)\d+$"}),
    "list as a result": tool(outputSchema={"type": "array"}),
    "keyed write": tool("t", {"idempotencyKey": TEXT}, annotations=WRITE),
    "write with a request id": tool("t", {"request_id": TEXT}, annotations=WRITE),
    "idempotent write": tool("send", annotations={**WRITE, "idempotentHint": True}),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_tool_raises_no_alarm(name):
    assert faults(judged(SOUND[name])) == {}


def test_the_revision_decides_the_dialect_and_the_root_of_a_result():
    assert faults(judged(taking(OLD_PAIR), revision="2025-06-18")) == {}
    list_result = judged(SOUND["list as a result"], revision="2025-11-25")
    assert by_rule(list_result) == {"schema:root": "failed"}


def test_before_2026_a_property_cannot_be_just_true():
    assert faults(judged(taking(True))) == {}
    assert by_rule(judged(taking(True), revision="2025-11-25")) == {"schema:entry": "failed"}


@pytest.mark.parametrize(
    ("name", "annotations", "argument", "warns"),
    [
        ("delete_post", WRITE, "id", False),
        ("jira_updateIssue", WRITE, "id", False),
        ("get_post", {}, "id", False),
        ("maps_place_details", {}, "id", False),
        ("API-post-search", WRITE, "query", False),
        ("forecast", {}, "city", False),
        ("createIssue", {}, "title", True),
        ("slack_post_message", {}, "text", True),
        ("execute", WRITE, "sql", True),
        ("crawl", WRITE, "deduplicateSimilarURLs", True),
        ("send_message", {}, "MessageDeduplicationId", False),
    ],
)
def test_which_tools_a_retry_may_double(name, annotations, argument, warns):
    entry = tool(name, {argument: TEXT}, annotations=annotations)
    assert bool(faults(judged(entry, [usability.retry]))) == warns


@verifies("schema:unique")
async def test_every_page_is_read_and_each_finding_names_its_tool():
    results = await inspected(
        Plain(tools=[tool("a"), tool("b"), taking({"type": "str"}), tool("a")])
    )

    assert faults(results) == {"schema:a:unique": "failed", "schema:t:valid": "failed"}
    assert results["schema:t:valid"].tool == "t"


OPTIONAL = taking(TEXT, required=[])
MAP = taking({"type": "object", "additionalProperties": TEXT})
REFUSED = [
    ("a long name", tool("n" * 65), "openai:name"),
    ("a dot", tool("a.b"), "openai:name anthropic:name"),
    ("a digit first", tool("1st"), "gemini:name"),
    ("brackets", tool("t", {"sort[by]": TEXT}), "anthropic:arguments gemini:arguments"),
    ("a root union", taking(TEXT, anyOf=[{"required": ["a"]}]), "openai:root anthropic:root"),
    ("a tuple", taking(PAIR), "openai:items gemini-openapi:keywords"),
    ("an optional field", OPTIONAL, "openai-strict:optional"),
    ("a map", MAP, "openai-strict:open anthropic-strict:open"),
    (
        "not",
        taking({"not": TEXT}),
        "openai-strict:keywords anthropic-strict:keywords gemini-openapi:keywords",
    ),
    ("a uri", taking({**TEXT, "format": "uri"}), "openai-strict:keywords"),
    ("recursion", taking(TREE), "anthropic-strict:recursion gemini-openapi:keywords"),
    (
        "a plain reference",
        taking({"$ref": "#/$defs/A"}, **{"$defs": {"A": TEXT}}),
        "gemini-openapi:keywords",
    ),
    ("a bound", taking({"type": "integer", "minimum": 1}), "anthropic-strict:bounds"),
    ("a list of types", taking({"type": ["string", "null"]}), "gemini-openapi:keywords"),
    ("$schema", taking(TEXT, **{"$schema": DRAFT_7}), "gemini-openapi:keywords"),
    ("numbers to choose from", taking({"type": "integer", "enum": [1]}), "gemini-openapi:keywords"),
    (
        "a set",
        taking({"type": "array", "items": TEXT, "uniqueItems": True}),
        "openai-strict:keywords anthropic-strict:bounds gemini-openapi:keywords",
    ),
    ("a list of anything", taking({"type": "array", "items": {}}), "openai-strict:items"),
    (
        "no properties",
        tool(inputSchema={"type": "object", "additionalProperties": False}),
        "openai:properties",
    ),
    (
        "nothing",
        tool("t", {"minimum": TEXT, "not": {"type": "array", "items": TEXT, "minItems": 1}}),
        "",
    ),
]


@pytest.mark.parametrize(
    ("entry", "rules"),
    [
        pytest.param(
            entry, rules, id=what, marks=[verifies(f"portability:{r}") for r in rules.split()]
        )
        for what, entry, rules in REFUSED
    ],
)
def test_what_each_provider_refuses(entry, rules):
    expected = {f"portability:{each}": "warned" for each in rules.split()}
    assert by_rule(judged(entry, portability.RULES)) == expected


@pytest.mark.parametrize(
    ("rule", "most", "entry"),
    [
        case("portability:openai:tools", 128, tool()),
        case("portability:anthropic-strict:tools", 20, tool()),
        case("portability:anthropic-strict:optional", 24, OPTIONAL),
        case("portability:anthropic-strict:unions", 16, taking({"type": ["string", "null"]})),
    ],
)
async def test_a_limit_on_all_the_tools_of_a_request(rule, most, entry):
    async def status(count):
        server = Plain("one_page", tools=[{**entry, "name": f"t{n}"} for n in range(count)])
        return (await inspected(server, providers=[rule.split(":")[1]]))[rule].status

    assert (await status(most), await status(most + 1)) == ("passed", "failed")


def test_a_named_provider_fails_and_its_strict_mode_counts_only_when_named():
    entry = {**OPTIONAL, "name": "a.b"}

    def under(provider):
        return by_rule(judged(entry, portability.chosen(portability.RULES, [provider])))

    assert under("gemini") == {}
    assert under("openai") == {"portability:openai:name": "failed"}
    assert under("openai-strict") == {
        "portability:openai:name": "failed",
        "portability:openai-strict:optional": "failed",
    }


KEYWORDS = """
    type properties required items prefixItems $ref $id $schema $defs anyOf allOf enum const
    pattern format minimum exclusiveMinimum minLength multipleOf minItems additionalProperties
    x-mcp-header object array string integer # #/properties #/$defs/type http://[ \ud800
"""
WORDS = st.sampled_from(KEYWORDS.split())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
SCHEMAS = st.dictionaries(WORDS, ANY_JSON, max_size=5)


@given(SCHEMAS, SCHEMAS)
@settings(derandomize=True, database=None, deadline=None, max_examples=50)
def test_no_schema_is_too_strange_to_be_judged(one, other):
    before = tool(inputSchema=one, outputSchema=other)
    after = tool(inputSchema=other, outputSchema=one)
    rules = (*validity.RULES, *usability.RULES, *portability.RULES)

    assert len(judged(before, rules)) == len(rules)
    assert len(list(changes.results({"t": before}, {"t": after}, lambda id: False))) == 5


def test_a_fault_is_found_however_deep():
    schema = {"type": "str"}
    for _ in range(400):
        schema = {"items": schema}
    assert by_rule(judged(taking(schema))) == {"schema:valid": "failed"}


def test_the_command_fails_invalid_schemas_and_warns_of_the_rest(check):
    broken = [
        tool("list", inputSchema={"type": "array", "items": TEXT}),
        tool("ref", {"a": {"$ref": "#/A"}}),
    ]
    vague = [tool("silent", description=""), tool("write", annotations=WRITE)]

    outcome = check("-k", "schema", "--", *on_stdio(), tools=[*vague, *broken])
    assert (outcome.exit_code, outcome.failed) == (1, {"schema:list:root", "schema:ref:refs"})
    assert outcome.having("warned") == {"schema:silent:described", "schema:write:retry"}
    assert check("--", *on_stdio(), tools=vague).exit_code == 0
    assert check("--strict", "--", *on_stdio(), tools=vague).exit_code == 1


def test_the_command_warns_of_portability_and_fails_for_a_named_provider(check):
    def run(*options):
        return check(*options, "--", *on_stdio(), tools=[tool(), tool("a.b"), MAP])

    unnamed, named = run(), run("--provider", "openai")
    assert unnamed.exit_code == 0
    assert unnamed.having("warned") == {
        "portability:a.b:openai:name",
        "portability:a.b:anthropic:name",
    }
    assert run("--provider", "anthropic-strict").failed >= {"portability:t:anthropic-strict:open"}
    assert (named.exit_code, named.failed) == (1, {"portability:a.b:openai:name"})
