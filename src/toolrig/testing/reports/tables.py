"""A table as data. The terminal, the HTML page and the Markdown summary each draw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from toolrig.testing.results import Result, Status

MARKS = {
    Status.PASSED: ("✓", "green"),
    Status.FAILED: ("✗", "bold red"),
    Status.WARNED: ("!", "yellow"),
    Status.KNOWN_FAILURE: ("~", "magenta"),
    Status.SKIPPED: ("-", "dim"),
}
WORST_FIRST = (Status.FAILED, Status.KNOWN_FAILURE, Status.WARNED, Status.PASSED, Status.SKIPPED)


def worst(results: Sequence[Result]) -> Result:
    return min(results, key=lambda result: WORST_FIRST.index(result.status))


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
