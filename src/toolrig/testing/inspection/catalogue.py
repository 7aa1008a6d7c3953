"""The tools that a server lists, to any caller and in any revision, and rules applied to each."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from toolrig.client import Tool
from toolrig.common.json import JsonObject, dump_json
from toolrig.common.schemas import Node, nodes_of
from toolrig.common.text import tokens_in
from toolrig.testing.inspection.connection import name_of
from toolrig.testing.inspection.rules import Rule
from toolrig.testing.results import Result


@dataclass(eq=False)
class ListedTool:
    """One form of a tool. A server may show another to another caller, or in another revision."""

    tool: Tool
    revisions: set[str] = field(default_factory=set)
    #: The most times that one listing had its name.
    times_listed: int = 1
    #: The idempotency argument that a toolrig.toml names.
    key: str | None = None

    @cached_property
    def inputs(self) -> list[Node]:
        return nodes_of(self.tool.raw.get("inputSchema"))

    @cached_property
    def outputs(self) -> list[Node]:
        return nodes_of(self.tool.output_schema)

    @cached_property
    def keywords(self) -> set[str]:
        """Those of its input, so that a rule can see at once that it has nothing to look for."""
        return set().union(*(node.schema for node in self.inputs))

    @cached_property
    def tokens(self) -> int:
        """An estimate for what a host shows a model: the name, the description and the input."""
        shown = [self.tool.raw.get(each) for each in ("name", "description", "inputSchema")]
        return tokens_in(dump_json(shown))


ToolRule = Rule[Callable[[ListedTool], Iterable[str]]]
ListingRule = Rule[Callable[[Sequence[ListedTool]], Iterable[str]]]


@dataclass
class Catalogue:
    keys: Mapping[str, str | None] = field(default_factory=dict)
    entries: dict[str, list[ListedTool]] = field(default_factory=dict)
    #: The longest listing: the most that a host hands to a model at once.
    longest: list[ListedTool] = field(default_factory=list)

    def add(self, tools: Sequence[JsonObject], revision: str) -> None:
        times, listing = Counter(map(name_of, tools)), []
        for raw in tools:
            name = name_of(raw)
            forms = self.entries.setdefault(name, [])
            # Thousands of tools under one name must not each be compared with all the others.
            entry = next((each for each in forms[:10] if each.tool.raw == raw), None)
            if entry is None:
                forms.append(entry := ListedTool(Tool(raw), key=self.keys.get(name)))
            entry.revisions.add(revision)
            entry.times_listed = max(entry.times_listed, times[name])
            listing.append(entry)
        self.longest = max(self.longest, listing, key=len)

    def judge(self, rules: Iterable[ToolRule], wanted: Callable[[str], bool]) -> Iterator[Result]:
        for each in rules:
            evidence = {
                name: [line for entry in forms for line in each.judge(entry)]
                for name, forms in self.entries.items()
            }
            yield from by_tool(each, evidence, wanted)


def by_tool(
    rule: Rule[object], evidence: Mapping[str, Sequence[str]], wanted: Callable[[str], bool]
) -> Iterator[Result]:
    """A result for each tool that breaks the rule. Those that keep it share one, unless wanted."""
    kept = 0
    for name, lines in evidence.items():
        if lines or wanted(rule.id_for(name)):
            yield rule.result(lines, name)
        else:
            kept += 1
    if kept and kept == len(evidence):
        result = rule.result()
        yield replace(result, facts={**result.facts, "tools": kept})
