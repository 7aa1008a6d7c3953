"""Results for a person at a terminal. Text goes in as `Text`, so none is read as markup."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from toolrig.testing.details import LABEL_WIDTH, details
from toolrig.testing.reports.causes import MOST_TOOLS, Cause, causes, key_of, some
from toolrig.testing.reports.tables import MARKS, WORST_FIRST, Cell, Table, worst
from toolrig.testing.results import Result, Status

LONGEST_LINE, BRIEF = 300, 180
MOST_TOOLS_IN_BRIEF, MOST_VARIANTS, MOST_SKIPS = 3, 4, 3
GAP = 2


@dataclass
class Screen:
    console: Console
    verbose: bool = False
    _told: set[object] = field(default_factory=set, init=False)

    def tell_news(self, result: Result) -> None:
        """While the run goes on: a failure in full, if it is the first of its cause."""
        for cause in causes([result]):
            if cause.status is Status.FAILED and key_of(cause.first) not in self._told:
                self._told.add(key_of(cause.first))
                self._in_full(cause, whole=False)

    def report(
        self,
        results: Sequence[Result],
        *,
        title: str = "",
        notes: Sequence[str] = (),
        tables: Iterable[Table] = (),
        closing: Sequence[str] = (),
        seconds: float,
    ) -> None:
        """The findings, most harmful first. The end stays on the screen, so it sums them up."""
        self.console.print(Text(title, "bold"), soft_wrap=True)
        self._lines("", notes)
        self.console.print()
        if self.verbose:
            self.console.print(Text("\n").join(map(_one_line, results)), end="\n\n")
        found = causes(results)
        failures = [each for each in found if each.status is Status.FAILED]
        if self.verbose:
            for cause in found:
                for result in cause.results:
                    self._in_full(Cause([result]))
        else:
            for cause in failures:
                if key_of(cause.first) not in self._told:
                    self._in_full(cause)
            self._the_rest(found[len(failures) :])
        for table in tables:
            for piece in drawn(table, self.console.width, whole=self.verbose):
                self.console.print(piece, end="\n\n")
        if self._told or len(failures) > 1:
            for cause in failures:
                self._heading(cause, cause.headline if self._told else "", MOST_TOOLS)
            self.console.print()
        self._lines("", closing)
        self.console.print(_tally(results, seconds))

    def _in_full(self, cause: Cause, *, whole: bool = True) -> None:
        """Unless the cause is `whole`, more of its checks may be still to come."""
        first, (mark, style) = cause.first, MARKS[cause.status]
        alone = whole and len(cause.results) == 1
        heading = f"{mark} {status_words(cause.status).upper()} "
        name = first.id if alone else cause.rule
        extent = f"  {cause.extent}" if whole and not alone else ""
        self.console.print(Text.assemble((heading, style), (name, "bold"), (extent, "dim")))
        self._lines("  ", [first.message if alone else cause.headline])
        if cause.tools and not alone:
            self._labelled("tools" if whole else "tool", [", ".join(some(cause.tools, MOST_TOOLS))])
        if not alone and cause.headline != first.message:
            which = f"{first.tool}: " if len(cause.tools) > 1 else ""
            self._labelled("seen", [which + first.message])
        also = some(cause.variants, MOST_VARIANTS)
        for label, lines in details(first, 10_000 if self.verbose else LONGEST_LINE, also):
            if label == "timeline":
                self._timeline(first, lines)
            elif label in ("source", "rerun"):
                # Unwrapped, so that it can be copied.
                line = Text.assemble((_label(label), "dim"), (lines[0], "cyan"))
                self.console.print(line, soft_wrap=True)
            else:
                self._labelled(label, lines)
            if label == "fix" and alone and cause.headline != first.message:
                self._labelled("rule", [f"{cause.rule}: {cause.headline}"])
        self.console.print()

    def _the_rest(self, found: Sequence[Cause]) -> None:
        """Warnings, known failures and what was not run, in a few lines each."""
        skips = [each for each in found if each.status is Status.SKIPPED]
        skips.sort(key=lambda each: not each.first.fix)
        for cause in [*found[: len(found) - len(skips)], *skips[:MOST_SKIPS]]:
            first = cause.first
            is_known = cause.status is Status.KNOWN_FAILURE
            note = cause.advice.removeprefix(f"{cause.rule}: ")
            self._heading(cause, note if is_known else cause.headline, MOST_TOOLS_IN_BRIEF)
            if not (is_known or first.facts.get("brief")):
                seen = [first.message] if first.message != cause.headline else first.evidence
                evidence = [each.partition("\n")[0] for each in seen[:1]]
                for label, lines in details(replace(first, evidence=evidence, timeline=()), BRIEF):
                    self._labelled(label, lines)
        if left_out := sum(len(each.results) for each in skips[MOST_SKIPS:]):
            self.console.print(Text(f"- {left_out} more were skipped. -v says why.", "dim"))
        if found:
            self.console.print()

    def _heading(self, cause: Cause, words: str, most_tools: int) -> None:
        mark, style = MARKS[cause.status]
        alone = len(cause.results) == 1 and not cause.tools
        line = Text.assemble((cause.first.id if alone else cause.rule, "bold"))
        line.append(f"  {words}" if words else "")
        if not alone:
            is_brief = cause.first.facts.get("brief") and cause.status is not Status.FAILED
            names = ", ".join(some(cause.tools, most_tools))
            names = names if names and not is_brief else cause.extent
            line.append(f" ({names})" if words else f"  {names}", "dim")
        self._wrapped(Text(f"{mark} ", style), line)

    def _timeline(self, result: Result, lines: Sequence[str]) -> None:
        heading = _label("timeline")
        text_starts = max(len(event.kind) for event in result.timeline) + 2
        for line in lines:
            self._lines(heading + line[:text_starts], [line[text_starts:]])
            heading = " " * len(heading)

    def _labelled(self, label: str, lines: Sequence[str]) -> None:
        self._lines(_label(label), lines)

    def _lines(self, heading: str, lines: Sequence[str]) -> None:
        if lines:
            self._wrapped(Text(heading, "dim"), Text("\n".join(lines)))

    def _wrapped(self, heading: Text, text: Text) -> None:
        for piece in text.wrap(self.console, max(self.console.width - len(heading), 20)):
            piece.rstrip()
            self.console.print(Text.assemble(heading, piece), soft_wrap=True)
            heading = Text(" " * len(heading))


def _label(label: str) -> str:
    return f"  {label:<{LABEL_WIDTH}}"


def _one_line(result: Result) -> Text:
    return Text.assemble(MARKS[result.status], f" {result.id}  ", (result.message, "dim"))


def _tally(results: Sequence[Result], seconds: float) -> Text:
    """The families that ran, by their worst result, and then the counts."""
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.family, []).append(result)
    by_status: dict[Status, list[str]] = {status: [] for status in WORST_FIRST}
    for family, members in families.items():
        by_status[worst(members).status].append(family)
    marks = Text("   ").join(
        Text.assemble(MARKS[status], " ", ", ".join(names))
        for status, names in by_status.items()
        if names
    )
    counts = Counter(result.status for result in results)
    tally = Text(", ").join(
        Text(f"{counts[status]} {status_words(status, counts[status])}", MARKS[status][1])
        for status in WORST_FIRST
        if counts[status]
    )
    return Text.assemble(marks, "\n", tally, (f" in {seconds:.1f} s", "dim"))


def status_words(status: Status, count: int = 1) -> str:
    plural = "s" if status is Status.KNOWN_FAILURE and count > 1 else ""
    return status.replace("_", " ") + plural


def drawn(table: Table, width: int, *, whole: bool = False) -> Iterator[Text]:
    """To fit `width`, headings break at an underscore; then the table goes on in another."""
    rows, sound = (table.rows, {}) if whole else table.split()
    names = _column([table.title], [Text(name) for name in rows])
    cells = [[_cell(row[place]) for row in rows.values()] for place in range(len(table.columns))]
    rest = [_column([name], each) for name, each in zip(table.columns, cells, strict=True)]
    if _width([names, *rest]) > width:
        headings = (re.split(r"(?<=_)(?=[^_]*$)", name) for name in table.columns)
        rest = [_column(*each) for each in zip(headings, cells, strict=True)]
    while rest and rows:
        shown = [names, rest.pop(0)]
        while rest and _width([*shown, rest[0]]) <= width:
            shown.append(rest.pop(0))
        yield _side_by_side(shown)
    if sound:
        yield Text(f"{table.title}: {len(sound):,} rows with nothing wrong. -v shows them.", "dim")


def _cell(cell: Cell) -> Text:
    style = MARKS[cell.status][1] if cell.status else ""
    is_refusal = cell.refusal and cell.status is Status.PASSED
    return Text(f"{cell.mark} {cell.text}".strip(), "cyan" if is_refusal else style)


def _column(heading: Sequence[str], cells: Sequence[Text]) -> list[Text]:
    width = max(map(cell_len, [*heading, *(each.plain for each in cells)]))
    lines = [*(Text(line, "bold") for line in heading), Text("─" * width, "dim"), *cells]
    return [Text.assemble(line, " " * (width - line.cell_len)) for line in lines]


def _width(columns: Sequence[Sequence[Text]]) -> int:
    return sum(column[0].cell_len + GAP for column in columns) - GAP


def _side_by_side(columns: Sequence[list[Text]]) -> Text:
    height = max(map(len, columns))
    padded = ([Text(" " * each[0].cell_len)] * (height - len(each)) + each for each in columns)
    lines = [Text(" " * GAP).join(row) for row in zip(*padded, strict=True)]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)
