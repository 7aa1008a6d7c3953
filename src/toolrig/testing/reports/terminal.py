"""Results for a person at a terminal. Text goes in as `Text`, so none is read as markup."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rich.console import Console, RenderableType
from rich.text import Text

from toolrig.testing.details import LABEL_WIDTH, details
from toolrig.testing.reports.tables import MARKS, WORST_FIRST, worst
from toolrig.testing.results import Result, Status

LONGEST_LINE = 300
#: For one family, and one tool or rule.
FULL_FAILURES = 3
BRIEF_FAILURES = 12
NAMED_IN_A_GROUP = 4


def print_report(
    console: Console,
    results: Sequence[Result],
    *,
    sections: Iterable[RenderableType] = (),
    seconds: float,
    verbose: bool = False,
) -> None:
    """From the general to the urgent, since the end is what stays on the screen."""
    for section in (_every_check(results) if verbose else _families(results), *sections):
        console.print(section)
        console.print()
    for status in (Status.SKIPPED, Status.KNOWN_FAILURE, Status.WARNED):
        for group in alike([each for each in results if each.status is status]):
            _print_result(console, group, verbose=verbose)
    failures = [each for each in results if each.status is Status.FAILED]
    for of_the_gate in (False, True):
        group = [each for each in failures if (each.family == "gate") is of_the_gate]
        _print_failures(console, group, verbose=verbose)
    console.print(Text.assemble(_tally(results), (f" in {seconds:.1f} s", "dim")))


def _print_failures(console: Console, failures: Sequence[Result], *, verbose: bool) -> None:
    in_full, brief = (failures, []) if verbose else _distinct(failures)
    for result in in_full:
        _print_result(console, [result], verbose=verbose)
    if brief:
        console.print(Text(f"✗ {len(brief)} more like these (-v shows them in full)", "bold red"))
        console.print(_briefly(brief), end="\n\n")


def _briefly(failures: Sequence[Result]) -> Text:
    """A line for each check, whatever the surfaces that it fails on, and not too many lines."""
    checks: dict[str, list[Result]] = {}
    for each in failures:
        checks.setdefault(re.sub(r"@[a-z]+$", "", each.id), []).append(each)
    groups = list(checks.values())
    lines = _every_check(
        [
            replace(first, id=f"{first.id} (on {len(others) + 1} surfaces)") if others else first
            for first, *others in groups[:BRIEF_FAILURES]
        ]
    )
    if left_out := sum(map(len, groups[BRIEF_FAILURES:])):
        lines.append(f"\n  and {left_out} more", "dim")
    return lines


def _distinct(failures: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    """Those worth telling in full, and the rest: one cause can fail hundreds of checks."""
    in_full: list[Result] = []
    brief: list[Result] = []
    shown: Counter[tuple[str, str | None]] = Counter()
    told = set()
    for each in failures:
        rule = str(each.facts.get("rule"))
        cause = (each.family, rule if rule.startswith(f"{each.family}:") else each.tool)
        scenario = (each.tool, each.fix, *each.evidence)
        repeats = (each.evidence and scenario in told) or shown[cause] >= FULL_FAILURES
        if each.tool and repeats:
            brief.append(each)
        else:
            in_full.append(each)
            told.add(scenario)
            shown[cause] += 1
    return in_full, brief


def _tally(results: Sequence[Result]) -> Text:
    counts = Counter(result.status for result in results)
    return Text(", ").join(
        Text(f"{counts[status]} {status_words(status, counts[status])}", MARKS[status][1])
        for status in WORST_FIRST
        if counts[status]
    )


def status_words(status: Status, count: int = 1) -> str:
    plural = "s" if status is Status.KNOWN_FAILURE and count > 1 else ""
    return status.replace("_", " ") + plural


def _families(results: Sequence[Result]) -> Text:
    families: dict[str, list[Result]] = {}
    for result in results:
        families.setdefault(result.family, []).append(result)
    width = max(map(len, families), default=0)
    return Text("\n").join(
        Text.assemble(MARKS[worst(members).status], f" {family:<{width}}  ", _tally(members))
        for family, members in families.items()
    )


def _every_check(results: Sequence[Result]) -> Text:
    return Text("\n").join(
        Text.assemble(MARKS[each.status], f" {each.id}  ", (each.message, "dim"))
        for each in results
    )


def alike(results: Sequence[Result]) -> Iterable[list[Result]]:
    """Results that say the same thing are told once."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        note = str(result.facts.get("note", ""))
        groups.setdefault((note or result.message, "" if note else result.fix), []).append(result)
    return groups.values()


def _print_result(console: Console, group: Sequence[Result], *, verbose: bool) -> None:
    result = group[0]
    mark, style = MARKS[result.status]
    ids = [each.id for each in group]
    if len(group) > 1:
        lines = list({_attributed(each, line): None for each in group for line in each.evidence})
        result = replace(result, evidence=lines if verbose else _first(NAMED_IN_A_GROUP, lines))
        ids = ids if verbose else _first(1 if lines else NAMED_IN_A_GROUP, ids)
    heading = f"{mark} {status_words(result.status).upper()} "
    console.print(Text.assemble((heading, style), (", ".join(ids), "bold")))
    _print_block(console, "  ", [result.message])
    in_full = verbose or result.status is Status.FAILED
    for label, lines in details(result, 10_000 if verbose else LONGEST_LINE):
        heading = f"  {label:<{LABEL_WIDTH}}"
        if label in ("source", "rerun"):
            # Unwrapped, so that it can be copied.
            console.print(Text.assemble((heading, "dim"), (lines[0], "cyan")), soft_wrap=True)
        elif label != "timeline":
            _print_block(console, heading, lines)
        elif in_full:
            text_starts = max(len(event.kind) for event in result.timeline) + 2
            for line in lines:
                _print_block(console, heading + line[:text_starts], [line[text_starts:]])
                heading = " " * len(heading)
    console.print()


def _attributed(result: Result, line: str) -> str:
    return line if line.startswith(result.tool or "") else f"{result.tool}: {line}"


def _first(count: int, texts: list[str]) -> list[str]:
    return texts if len(texts) <= count else [*texts[:count], f"and {len(texts) - count} more"]


def _print_block(console: Console, heading: str, lines: Sequence[str]) -> None:
    for line in lines:
        for piece in Text(line).wrap(console, max(console.width - len(heading), 20)):
            piece.rstrip()
            console.print(Text.assemble((heading, "dim"), piece), soft_wrap=True)
            heading = " " * len(heading)
