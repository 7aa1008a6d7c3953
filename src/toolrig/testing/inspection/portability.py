"""What the model providers refuse in a tool definition, as one table."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from toolrig.common.schemas import Node, nodes_of, pointed_at, references, within
from toolrig.testing.inspection.catalogue import ListedTool, ListingRule, ToolRule
from toolrig.testing.inspection.rules import Rule

Finder = Callable[[ListedTool], Iterable[str]]
Judge = TypeVar("Judge")

#: A name with a hyphen is a stricter way to use the provider before the hyphen.
PROVIDERS = {
    "openai": "OpenAI",
    "openai-strict": "OpenAI's strict mode",
    "anthropic": "Anthropic",
    "anthropic-strict": "Anthropic's strict mode",
    "gemini": "Gemini",
    "gemini-openapi": "Gemini's older `parameters` field",
}

_OPENAI_SDK = "https://github.com/openai/openai-python/blob/main/src/openai"
_OPENAI_NAME = f"{_OPENAI_SDK}/types/shared_params/function_definition.py"
_OPENAI_STRICT = f"{_OPENAI_SDK}/lib/_pydantic.py"
_OPENAI_KEYWORDS = (
    "https://github.com/pydantic/pydantic-ai/blob/main/"
    "pydantic_ai_slim/pydantic_ai/profiles/openai.py"
)
_ANTHROPIC_NAME = "https://platform.claude.com/docs/en/agents-and-tools/tool-use/define-tools"
_ANTHROPIC_STRICT = (
    "https://platform.claude.com/docs/en/build-with-claude/structured-outputs/schema-rules"
)
_GEMINI = "https://github.com/googleapis/python-genai/blob/main/google/genai/types.py"
# The APIs refuse these without documenting it, so the sources are reports that quote the error.
_OPENAI_ROOT = "https://github.com/langchain-ai/langchainjs/issues/9804"
_OPENAI_ITEMS = "https://github.com/sigoden/aichat/pull/1049"
_OPENAI_PROPERTIES = "https://github.com/openai/openai-agents-python/pull/454"
_OPENAI_COUNT = "https://github.com/zed-industries/zed/issues/42393"
_ANTHROPIC_ROOT = "https://github.com/perplexityai/perplexity-node/issues/11"
_ANTHROPIC_ARGUMENTS = (
    "https://glama.ai/mcp/servers/@magemaclean/azure-devops-mcp/blob/"
    "7ddbee90188db2f852825087098ec9ec60cf45c8/docs/TOOL-NAME-VALIDATION.md"
)

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BOUNDS = "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength"
_GIVE_A_TYPE = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
#: The fields of `Schema` in Google's SDK, which refuses any other.
_GEMINI_FIELDS = """additionalProperties anyOf default description enum example format items
    maxItems maxLength maxProperties maximum minItems minLength minProperties minimum nullable
    pattern properties propertyOrdering required title type"""


def _name_unlike(pattern: str) -> Finder:
    fits = re.compile(pattern).fullmatch
    return lambda entry: [] if fits(entry.tool.name) else ["its name"]


def _arguments_unlike(pattern: str) -> Finder:
    fits = re.compile(pattern).fullmatch
    return lambda entry: [
        repr(name) for root in entry.inputs[:1] for name in root.properties if not fits(name)
    ]


def _at_the_root(keywords: str) -> Finder:
    return lambda entry: [each for each in keywords.split() if each in entry.tool.input_schema]


def _keywords(words: str, *, allowed: bool = False) -> Finder:
    """The places that have one of these keywords. If they are `allowed`, any other."""
    named = frozenset(words.split())

    def find(entry: ListedTool) -> Iterator[str]:
        if keywords := (entry.keywords - named if allowed else entry.keywords & named):
            for node in entry.inputs:
                if found := [each for each in node.schema if each in keywords]:
                    yield f"{' and '.join(found)} on {node.label}"

    return find


def _where(test: Callable[[Node], object], keyword: str, what: str) -> Finder:
    """The places that have a keyword and pass a test."""
    return lambda entry: [
        f"{what} {node.label}" for node in entry.inputs if keyword in node.schema and test(node)
    ]


def _formats_but(known: Collection[str]) -> Finder:
    return _where(lambda node: str(node.schema["format"]) not in known, "format", "the format of")


def _either(*finders: Finder) -> Finder:
    return lambda entry: [found for finder in finders for found in finder(entry)]


def _optional(entry: ListedTool) -> Iterator[str]:
    for node in entry.inputs:
        if properties := node.properties:
            required = set(node.required)
            yield from (within(node.place, name) for name in properties if name not in required)


def _recursion(entry: ListedTool) -> Iterator[str]:
    if "$ref" not in entry.keywords:
        return
    root = entry.tool.input_schema
    graph = {
        reference: {inner for _, inner in references(nodes_of(pointed_at(root, reference)))}
        for reference in {reference for _, reference in references(entry.inputs)}
    }
    try:
        TopologicalSorter(dict(sorted(graph.items()))).prepare()
    except CycleError as cycle:
        yield min(cycle.args[1])


def _is_open(node: Node) -> bool:
    return node.is_a("object") and node.schema.get("additionalProperties") is not False


def _lacks_items(node: Node) -> bool:
    return node.is_a("array") and not isinstance(node.schema.get("items"), dict | bool)


def _lacks_properties(entry: ListedTool) -> list[str]:
    root = entry.tool.input_schema
    return ["its input"] if root.get("type") == "object" and "properties" not in root else []


def _has_untyped_items(node: Node) -> bool:
    items = node.schema["items"]
    return items is True or (isinstance(items, dict) and _GIVE_A_TYPE.isdisjoint(items))


def _has_more_than_text(node: Node) -> bool:
    values = node.schema["enum"]
    return isinstance(values, list) and not all(isinstance(each, str) for each in values)


def _unions(entry: ListedTool) -> int:
    arguments = (node.schema for node in entry.inputs if node.under == "properties")
    return sum("anyOf" in each or isinstance(each.get("type"), list) for each in arguments)


def _looks_around(node: Node) -> object:
    return re.search(r"\(\?<?[=!]", str(node.schema["pattern"]))


def _has_long_minimum(node: Node) -> bool:
    return node.schema["minItems"] not in (0, 1)


def _has_types(node: Node) -> bool:
    return isinstance(node.schema["type"], list)


_OPEN = _where(_is_open, "type", "other keys are allowed in")
_LOOKAROUND = _where(_looks_around, "pattern", "a lookaround in the pattern of")
_RENAME = "Use a shorter name of letters, digits and underscores."
_NEST = "Make the root a plain object, and put the choice under a property."
_CLOSE = 'Set "additionalProperties": false on each object, and send a map as a list of pairs.'
_SIMPLIFY = "Say it in the description instead, and check it in the tool."

# fmt: off
#: Provider, rule, what is refused, how it is found, the fix, the source.
_TABLE: tuple[tuple[str, str, str, Finder, str, str], ...] = (
    ("openai", "name", "a name over 64 characters, or with a dot or other punctuation",
     _name_unlike(r"[A-Za-z0-9_-]{1,64}"), _RENAME, _OPENAI_NAME),
    ("openai", "root", "anyOf, oneOf, allOf, enum or not at the root",
     _at_the_root("anyOf oneOf allOf enum not"), _NEST, _OPENAI_ROOT),
    ("openai", "items", "an array with no `items` schema, such as a tuple",
     _where(_lacks_items, "type", "no items for"),
     "Give the array `items`, or use an object.", _OPENAI_ITEMS),
    ("openai", "properties", "an input with no `properties`",
     _lacks_properties, 'Give it "properties": {}.', _OPENAI_PROPERTIES),
    ("openai-strict", "items", "an array whose items have no type",
     _where(_has_untyped_items, "items", "the items of"),
     "Give `items` a type.", _OPENAI_KEYWORDS),
    ("openai-strict", "optional", "an optional field",
     _optional, "Require each field, and let an optional one be null.", _OPENAI_STRICT),
    ("openai-strict", "open", "an open object or a free-key map", _OPEN, _CLOSE, _OPENAI_STRICT),
    ("openai-strict", "keywords", "a keyword, format or pattern outside its subset",
     _either(_keywords("allOf oneOf not if dependentRequired dependentSchemas patternProperties "
                       "propertyNames minProperties maxProperties contains uniqueItems"),
             _formats_but(_FORMATS), _LOOKAROUND), _SIMPLIFY, _OPENAI_KEYWORDS),
    ("anthropic", "name", "a name over 128 characters, or with a dot or other punctuation",
     _name_unlike(r"[A-Za-z0-9_-]{1,128}"), _RENAME, _ANTHROPIC_NAME),
    ("anthropic", "arguments", "an argument's name over 64 characters, or with odd punctuation",
     _arguments_unlike(r"[A-Za-z0-9_.-]{1,64}"), _RENAME, _ANTHROPIC_ARGUMENTS),
    ("anthropic", "root", "anyOf, oneOf or allOf at the root",
     _at_the_root("anyOf oneOf allOf"), _NEST, _ANTHROPIC_ROOT),
    ("anthropic-strict", "open", "an open object or a free-key map",
     _OPEN, _CLOSE, _ANTHROPIC_STRICT),
    ("anthropic-strict", "recursion", "a recursive schema",
     _recursion, "Spell out a fixed number of levels.", _ANTHROPIC_STRICT),
    ("anthropic-strict", "bounds", "a bound on a number, a string or an array",
     _either(_keywords(f"{_BOUNDS} maxItems uniqueItems"),
             _where(_has_long_minimum, "minItems", "minItems on")),
     _SIMPLIFY, _ANTHROPIC_STRICT),
    ("anthropic-strict", "keywords", "oneOf, not, or a format or pattern outside its subset",
     _either(_keywords("oneOf not"), _formats_but({*_FORMATS, "uri"}), _LOOKAROUND),
     _SIMPLIFY, _ANTHROPIC_STRICT),
    ("gemini", "name", "a name over 128 characters, with a digit first, or with odd punctuation",
     _name_unlike(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}"), _RENAME, _GEMINI),
    ("gemini", "arguments", "an argument's name that is not an identifier of up to 64 characters",
     _arguments_unlike(r"[A-Za-z_][A-Za-z0-9_]{0,63}"), _RENAME, _GEMINI),
    ("gemini-openapi", "keywords", "$schema, $ref, const, an enum of numbers, or the like",
     _either(_keywords(_GEMINI_FIELDS, allowed=True),
             _where(_has_types, "type", "a list of types on"),
             _where(_has_more_than_text, "enum", "an enum of more than text on")),
     "Have the host send the schema as `parametersJsonSchema`.", _GEMINI),
)
_FEWER = "Offer fewer tools at once, or let the user choose among them."
#: For all the tools of one request: provider, rule, what is counted, the most, each tool's share.
_LIMITS: tuple[tuple[str, str, str, int, Callable[[ListedTool], int], str], ...] = (
    ("openai", "tools", "tools", 128, lambda entry: 1, _OPENAI_COUNT),
    ("anthropic-strict", "tools", "tools", 20, lambda entry: 1, _ANTHROPIC_STRICT),
    ("anthropic-strict", "optional", "optional arguments", 24,
     lambda entry: len(list(_optional(entry))), _ANTHROPIC_STRICT),
    ("anthropic-strict", "unions", "arguments of several types", 16, _unions, _ANTHROPIC_STRICT),
)
# fmt: on


def _rule(provider: str, name: str, what: str, finder: Finder, fix: str, source: str) -> ToolRule:
    def judge(entry: ListedTool) -> list[str]:
        found = dict.fromkeys(finder(entry))
        return [f"{entry.tool.name}: {', '.join(found)}"] if found else []

    # Providers that refuse the same thing share a message, so that it is reported once.
    who = " and ".join(PROVIDERS[row[0]] for row in _TABLE if row[2] == what)
    behaviour, problem = f"No tool has {what}.", f"{who} would refuse {what}."
    id = f"portability:{provider}:{name}"
    return Rule(id, source, behaviour, judge=judge, problem=problem, fix=fix, warns=True)


def _limit(
    provider: str, name: str, what: str, most: int, share: Callable[[ListedTool], int], source: str
) -> ListingRule:
    def judge(listing: Sequence[ListedTool]) -> list[str]:
        total = sum(map(share, listing))
        return [f"The listing has {total:,}."] if total > most else []

    behaviour = f"The listing has at most {most} {what}."
    problem = f"{PROVIDERS[provider]} would refuse a request with over {most} {what}."
    id = f"portability:{provider}:{name}"
    return Rule(id, source, behaviour, judge=judge, problem=problem, fix=_FEWER, warns=True)


RULES = tuple(_rule(*row) for row in _TABLE)
LIMITS = tuple(_limit(*row) for row in _LIMITS)


def provider_of(rule_id: str) -> str:
    return rule_id.split(":")[1]


def chosen(rules: Iterable[Rule[Judge]], providers: Collection[str]) -> list[Rule[Judge]]:
    """Those of each provider's default mode, as warnings. Or the named ones', which then fail."""
    if not providers:
        return [each for each in rules if "-" not in provider_of(each.id)]
    named = {*providers, *(each.partition("-")[0] for each in providers)}
    return [replace(each, warns=False) for each in rules if provider_of(each.id) in named]
