"""What the HTML and the Markdown report both say, in the order that they say it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from toolrig.testing.reports.by_tool import tables_by_tool
from toolrig.testing.reports.causes import ORDER, Cause, causes
from toolrig.testing.reports.model_tables import model_tables
from toolrig.testing.reports.report import RunReport
from toolrig.testing.reports.tables import WORST_FIRST, Cell, Table
from toolrig.testing.reports.terminal import status_words
from toolrig.testing.results import Result, Status
from toolrig.testing.rulebook import harm

if TYPE_CHECKING:
    from toolrig.testing.requirements import Coverage


FILTERED = "This run was filtered, so it says nothing of the checks that were left out."
REQUIREMENT_CELLS = {
    "ok": Cell("ok", Status.PASSED),
    "FAILED": Cell("failed", Status.FAILED),
    "known": Cell("known", Status.KNOWN_FAILURE),
    "skipped": Cell("skipped", Status.WARNED),
    "MISSING": Cell("none ran", Status.WARNED),
}


def verdict(results: Sequence[Result]) -> tuple[Status, str]:
    statuses = {each.status for each in results}
    if Status.FAILED in statuses:
        return Status.FAILED, "Failed"
    if any("could_not_run" in each.facts for each in results):
        return Status.WARNED, "Did not finish"
    if statuses <= {Status.SKIPPED}:
        return Status.SKIPPED, "Nothing was checked"
    return Status.PASSED, "Passed"


def tally(results: Sequence[Result]) -> str:
    counts = Counter(each.status for each in results)
    return ", ".join(
        f"{counts[each]:,} {status_words(each, counts[each])}"
        for each in WORST_FIRST
        if counts[each]
    )


def findings(report: RunReport) -> dict[Status, list[tuple[str, Cause]]]:
    """By status, the most harmful first, each with the name of its part."""
    found = [(part.name, each) for part in report.parts for each in causes(part.results)]
    found.sort(key=lambda each: harm(each[1].first))
    by_status = {status: [each for each in found if each[1].status is status] for status in ORDER}
    return {status: members for status, members in by_status.items() if members}


def tables(report: RunReport) -> Iterator[tuple[str, Table]]:
    """Each with the name of its part."""
    for part in report.parts:
        found = [*tables_by_tool(part, filtered=report.filtered), *model_tables(part.results)]
        yield from ((part.name, each) for each in found)
    if report.requirements and (table := _requirements(report.requirements, report.filtered)).rows:
        yield "", table


def _requirements(coverage: "Coverage", filtered: bool) -> Table:
    requirements = coverage.manifest.requirements
    found = {id: coverage.row(each) for id, each in requirements.items()}
    if filtered:
        found = {id: row for id, row in found.items() if set(row.values()) - {"MISSING", "-"}}
    columns = [
        name
        for name in (*coverage.manifest.transports, "any")
        if any(name in row for row in found.values())
    ]
    return Table(
        "Requirements by transport",
        "What became of each requirement's tests. An empty cell does not apply.",
        "Requirement",
        columns,
        {
            id: [REQUIREMENT_CELLS.get(row.get(name, "-"), Cell()) for name in columns]
            for id, row in found.items()
        },
        notes={id: each.behaviour for id, each in requirements.items()},
    )
