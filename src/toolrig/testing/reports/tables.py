"""A grid as data, and the permission matrix as one."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rich.text import Text

from toolrig.testing.results import Result, Status

MARKS = {
    Status.PASSED: ("✓", "green"),
    Status.FAILED: ("✗", "bold red"),
    Status.WARNED: ("!", "yellow"),
    Status.KNOWN_FAILURE: ("~", "magenta"),
    Status.SKIPPED: ("-", "dim"),
}
WORST_FIRST = (Status.FAILED, Status.KNOWN_FAILURE, Status.WARNED, Status.PASSED, Status.SKIPPED)
GAP = 2
LEGEND = "✓ as the file says   ✗ not so   ~ known failure   ? the file does not say"


def worst(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: WORST_FIRST.index(result.status))


def permission_grid(
    results: Sequence[Result], width: int, *, partial: bool = False
) -> Iterator[Text]:
    """Tools by callers: what the file asks for, marked with whether the server agrees.

    With `partial`, a cell with no result may only have been filtered out.
    """
    found: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        if result.family == "permission" and result.tool and "caller" in result.facts:
            found.setdefault((result.tool, str(result.facts["caller"])), []).append(result)
    tools = list(dict.fromkeys(tool for tool, _ in found))
    callers = sorted(dict.fromkeys(caller for _, caller in found), key="anonymous".__eq__)
    if len(callers) < 2:
        return
    missing = Text("" if partial else "?", "dim")
    columns = {
        each: [_cell(found[tool, each]) if (tool, each) in found else missing for tool in tools]
        for each in callers
    }
    *others, last = grid("Permissions", tools, columns, width)
    if any(cell.plain[:1] not in "✓" for cells in columns.values() for cell in cells):
        last.append(f"\n{LEGEND}", "dim")
    yield from (*others, last)


def grid(
    title: str, rows: Sequence[str], columns: Mapping[str, Sequence[Text]], width: int
) -> Iterator[Text]:
    """A table. To fit `width`, headings break at underscores; then it goes on in another."""
    names = _Column([title], [Text(row) for row in rows])
    rest = [_Column([heading], cells) for heading, cells in columns.items()]
    if sum(each.width + GAP for each in rest) > width - names.width:
        rest = [
            _Column(re.split(r"(?<=_)(?=[^_]*$)", name), cells) for name, cells in columns.items()
        ]
    while rest:
        shown = [names, rest.pop(0)]
        while rest and sum(each.width + GAP for each in shown) + rest[0].width <= width:
            shown.append(rest.pop(0))
        yield _table(shown)


class _Column:
    def __init__(self, heading: Sequence[str], cells: Sequence[Text]) -> None:
        self.heading, self.cells = [Text(line, "bold") for line in heading], cells
        self.width = max(each.cell_len for each in (*self.heading, *cells))

    def lines(self, heading_height: int) -> list[Text]:
        above = [Text()] * (heading_height - len(self.heading))
        lines = [*above, *self.heading, Text("─" * self.width, "dim"), *self.cells]
        return [Text.assemble(line, " " * (self.width - line.cell_len)) for line in lines]


def _table(columns: Sequence[_Column]) -> Text:
    height = max(len(column.heading) for column in columns)
    rows = zip(*(column.lines(height) for column in columns), strict=True)
    lines = [Text(" " * GAP).join(row) for row in rows]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def _cell(results: Sequence[Result]) -> Text:
    result = worst(results)
    mark, style = MARKS[result.status]
    expected = str(result.facts["expected"])
    if result.status is Status.PASSED and expected == "deny":
        style = "cyan"
    return Text(f"{mark} {expected}", style)


#: A table with more rows than this shows only those that need a look, and folds the rest away.
MOST_ROWS = 30


@dataclass(frozen=True)
class Cell:
    """It says its meaning in a mark and a word, so that colour only repeats it."""

    text: str = ""
    status: Status | None = None
    #: What it opens, the worst first.
    results: Sequence[Result] = ()
    #: Whether a pass is a refusal, which looks different so that the rule's shape shows.
    refusal: bool = False

    @property
    def mark(self) -> str:
        return MARKS[self.status][0] if self.status else ""

    @property
    def needs_a_look(self) -> bool:
        return self.status in (Status.FAILED, Status.KNOWN_FAILURE, Status.WARNED)


Rows = Mapping[str, Sequence[Cell]]


@dataclass(frozen=True)
class Table:
    title: str
    about: str
    corner: str
    columns: Sequence[str]
    rows: Rows
    #: What a heading means, for each that is toolrig's word and not the server's.
    meanings: Mapping[str, str] = field(default_factory=dict)
    #: A sentence for each row that has one.
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def opens(self) -> bool:
        return any(cell.results for row in self.rows.values() for cell in row)

    def split(self) -> tuple[Rows, Rows]:
        """The rows to show, and those to fold away."""
        if len(self.rows) <= MOST_ROWS:
            return self.rows, {}
        shown = {
            name: row for name, row in self.rows.items() if any(cell.needs_a_look for cell in row)
        }
        return shown, {name: row for name, row in self.rows.items() if name not in shown}
