"""The report as one HTML file with no script, and as Markdown for a pull request.

Text that is not toolrig's own goes in code, the one place where GitHub makes no link, mention,
emoji or HTML of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count, starmap
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from toolrig.testing.details import plain_details, source_of
from toolrig.testing.reports import outline
from toolrig.testing.reports.causes import Cause, some
from toolrig.testing.reports.report import RunReport, write_report
from toolrig.testing.reports.tables import MARKS, MOST_ROWS, Cell, Table, worst
from toolrig.testing.reports.terminal import status_words
from toolrig.testing.results import Result, Status
from toolrig.testing.secrets import shortened

HEADINGS = {
    Status.FAILED: "Failures",
    Status.WARNED: "Warnings",
    Status.KNOWN_FAILURE: "Known failures",
    Status.SKIPPED: "Not run",
}


def as_html(report: RunReport) -> str:
    environment = Environment(
        loader=PackageLoader("toolrig.testing.reports", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "marks": {status: mark for status, (mark, _) in MARKS.items()},
        "status_words": status_words,
        "source_of": source_of,
        "some": some,
        "new_id": count(1).__next__,
    }
    families: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for part in report.parts:
        for each in part.results:
            families[part.name, each.family].append(each)
    return environment.get_template("report.html").render(
        report=report,
        outline=outline,
        worst=worst,
        families=families,
        headings=HEADINGS,
        made=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        version=version("toolrig"),
    )


#: In characters. GitHub refuses a comment of more than 65,536.
LONGEST = 60_000
MOST_FAILURES, MOST_NAMED = 10, 5
CUT = "The rest does not fit here. The HTML report has it all."


def as_markdown(report: RunReport) -> str:
    text = ""
    for block in _blocks(report):
        if len(text) + len(block) > LONGEST:
            return f"{text}{CUT}\n"
        text += f"{block}\n\n"
    return text[:-1]


def _blocks(report: RunReport) -> Iterator[str]:
    results = report.results
    status, verdict = outline.verdict(results)
    yield f"## {MARKS[status][0]} {verdict}: {_code(report.title)}"
    yield f"{outline.tally(results) or 'No checks'}. {outline.FILTERED * report.filtered}".strip()
    yield from map(_code, report.notes)
    findings = outline.findings(report)
    if failures := findings.pop(Status.FAILED, None):
        yield "### Failures"
        yield from starmap(_in_full, failures[:MOST_FAILURES])
        yield from [_listed(failures[MOST_FAILURES:])] if failures[MOST_FAILURES:] else []
    for part, table in outline.tables(report):
        yield _table(table, part)
    for status, found in findings.items():
        yield _folded(f"{HEADINGS[status]}: {len(found):,}", _listed(found))


def _in_full(part: str, cause: Cause) -> str:
    also = some(cause.variants, MOST_NAMED)
    text = shortened(plain_details(cause.first, also), 3000)
    fence = _backticks(text, at_least=3)
    heading = f"✗ {_named(part, cause, MOST_ROWS)}"
    return "\n".join([heading, "", f"{fence}text", cause.first.id, text, fence])


def _listed(found: Sequence[tuple[str, Cause]]) -> str:
    lines = [
        f"{_named(part, cause, MOST_NAMED)}{cause.advice and f'. {_code(cause.advice)}'}"
        for part, cause in found
    ]
    return "\n".join(f"- {each}" for each in some(lines, MOST_ROWS))


def _named(part: str, cause: Cause, most: int) -> str:
    names = cause.tools or [each.id for each in cause.results]
    named = ", ".join(some(list(map(_code, names)), most))
    where = f", in {_code(part)}" if part else ""
    return f"**{_code(cause.rule)}** {_code(cause.headline)} {named}{where}"


def _table(table: Table, part: str) -> str:
    shown, sound = table.split()
    rows = list(shown.items())[:MOST_ROWS]
    headings = [each if each in table.meanings else _code(each) for each in table.columns]
    grid = [[table.corner, *headings], ["---"] * (len(headings) + 1)]
    grid += [[_code(name), *map(_cell, row)] for name, row in rows]
    lines = ["| " + " | ".join(each.replace("|", r"\|") for each in row) + " |" for row in grid]
    blocks = [f"In {_code(part)}."] if part else []
    blocks += ["\n".join(lines)] if rows else []
    blocks += [f"{len(shown) - len(rows):,} more rows need a look."] * (len(shown) > len(rows))
    blocks += [f"{len(sound):,} rows with nothing wrong are left out."] * bool(sound)
    body = "\n\n".join(blocks)
    if table.title == "Permissions" or any(c.status is Status.FAILED for _, r in rows for c in r):
        return f"### {table.title}\n\n{body}"
    return _folded(table.title, body)


def _cell(cell: Cell) -> str:
    is_plain = re.fullmatch(r"[a-z0-9 ()%]*", cell.text)
    text = f"{cell.mark} {cell.text if is_plain else _code(cell.text)}".strip()
    return f"**{text}**" if cell.status is Status.FAILED else text


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"


def _code(text: str) -> str:
    line = shortened(" ".join(text.split()), 200) or " "
    ticks = _backticks(line, at_least=1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"{ticks}{line}{ticks}"


def _backticks(text: str, *, at_least: int) -> str:
    """A run that is longer than any in `text`, so that nothing there can end it."""
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def write_pages(report: RunReport, html: Path | None, markdown: Path | None) -> None:
    for file, draw in ((html, as_html), (markdown, as_markdown)):
        if file:
            write_report(file, draw(report))
