"""What a model did, as tables: its scores, and which tool it chose for which."""

from collections.abc import Iterator, Mapping, Sequence

from toolrig.testing.config.cases import MODEL_FAMILIES
from toolrig.testing.reports.tables import Cell, Table
from toolrig.testing.results import Result, Status

MOST_COLUMNS = 15


def model_tables(results: Sequence[Result]) -> Iterator[Table]:
    judged = [each for each in results if each.family in MODEL_FAMILIES and "runs" in each.facts]
    if not judged:
        return
    from toolrig.testing.models.grading import confusion, end_to_end_scores, selection_scores

    if chosen := [each for each in judged if each.family == "selection"]:
        yield _scores("Selection scores", selection_scores(chosen), chosen)
        yield _confusion(confusion(chosen))
    if played := [each for each in judged if each.family != "selection"]:
        yield _scores("End-to-end scores", end_to_end_scores(played), played)


def _scores(title: str, scores: object, results: Sequence[Result]) -> Table:
    """No figure is shown without whose answers it counts."""
    sources = dict.fromkeys(
        f"{each.facts.get('model') or 'a script, not a model'} ({each.facts.get('source')})"
        for each in results
    )
    figures = {"answers from": ", ".join(sources), **vars(scores)}
    rows = {name.replace("_", " "): [Cell(str(value))] for name, value in figures.items()}
    return Table(title, "Counted by run. A case is asked several times.", "", ["score"], rows)


def _confusion(matrix: Mapping[str, Mapping[str, int]]) -> Table:
    about = "Each row is the tool that should have been chosen. Its cells count what was, by run."
    names = list(dict.fromkeys([*matrix, *(name for row in matrix.values() for name in row)]))
    if len(names) <= MOST_COLUMNS:
        rows = {
            expected: [_runs(row.get(each, 0), right=each == expected) for each in names]
            for expected, row in matrix.items()
        }
        return Table("Confusion matrix", about, "Expected", names, rows)
    rows = {}
    for expected, row in matrix.items():
        wrong = ", ".join(f"{name} ({count})" for name, count in row.items() if name != expected)
        instead = Cell(wrong, Status.FAILED) if wrong else Cell()
        rows[expected] = [_runs(row.get(expected, 0), right=True), instead]
    return Table("Confusion matrix", about, "Expected", ["chosen", "chosen instead"], rows)


def _runs(count: int, *, right: bool) -> Cell:
    return Cell(str(count), Status.PASSED if right else Status.FAILED) if count else Cell()
