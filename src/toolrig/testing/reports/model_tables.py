"""The scores and the confusion matrix, for a terminal."""

from collections.abc import Iterator, Mapping

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from toolrig.testing.models.model import Model

CELL_WIDTH = 4


def scores_table(scores: object, model: Model) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_row("Answers from", Text(model.label, "bold"))
    for name, value in vars(scores).items():
        table.add_row(name.replace("_", " ").capitalize(), str(value))
    requests = f"{model.requests:,} request{'s' * (model.requests != 1)}"
    table.add_row("Spent", f"{requests}, {'about ' * model.estimated}{model.tokens:,} tokens")
    return table


def confusion_table(rows: Mapping[str, Mapping[str, int]], width: int) -> Iterator[RenderableType]:
    """Columns go by the rows' numbers. Where even those do not fit, only mistakes are listed."""
    names = list(dict.fromkeys([*rows, *(name for row in rows.values() for name in row)]))
    if not names:
        return
    if max(map(len, [*names, "Expected \\ chosen"])) + CELL_WIDTH * (len(names) + 1) > width:
        yield from _mistakes(rows)
        return
    table = Table("Expected \\ chosen", box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for number in range(1, len(names) + 1):
        table.add_column(str(number), justify="right")
    for number, name in enumerate(names, 1):
        counts = rows.get(name, {})
        cells = [_cell(counts.get(each, 0), right=each == name) for each in names if counts]
        table.add_row(Text(f"{number:>2} {name}"), *cells)
    yield table


def _cell(count: int, *, right: bool) -> Text:
    return Text(str(count), "green" if right else "bold red") if count else Text("·", "dim")


def _mistakes(rows: Mapping[str, Mapping[str, int]]) -> Iterator[Table]:
    cells = [(n, wanted, got) for wanted, row in rows.items() for got, n in row.items()]
    table = Table("Expected", "Chosen", "Runs", box=box.SIMPLE_HEAD, show_edge=False)
    for count, wanted, got in sorted(cells, key=lambda cell: -cell[0]):
        if wanted != got:
            table.add_row(Text(wanted), Text(got), str(count))
    if table.rows:
        yield table
