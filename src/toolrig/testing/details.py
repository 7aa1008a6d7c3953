"""What there is to say about one result, in the order that every report says it."""

from collections.abc import Iterator, Sequence

from toolrig.testing.results import Result, Status
from toolrig.testing.secrets import shortened

LABEL_WIDTH = 10


def details(
    result: Result, longest: int, also: Sequence[str] = ()
) -> Iterator[tuple[str, list[str]]]:
    """Labelled blocks of lines, each line of evidence cut to `longest` characters."""
    if result.status is Status.KNOWN_FAILURE:
        yield "known", [str(result.facts["note"])]
    if result.evidence:
        yield "evidence", [shortened(each, longest) for each in result.evidence]
    if result.timeline:
        width = max(len(event.kind) for event in result.timeline)
        yield (
            "timeline",
            [
                f"{event.kind:<{width}}  {shortened(event.text, longest)}"
                for event in result.timeline
            ],
        )
    if result.fix:
        yield "fix", [result.fix]
    if also:
        yield "also", [shortened(each, longest) for each in also]
    if source := source_of(result):
        yield "source", [source]
    if result.rerun and result.status is Status.FAILED:
        yield "rerun", [result.rerun]


def source_of(result: Result) -> str:
    """Where a broken rule is laid down. A model check's `source` is something else."""
    is_a_rule = result.status is Status.FAILED and "rule" in result.facts
    return str(result.facts.get("source", "")) if is_a_rule else ""


def plain_details(result: Result, also: Sequence[str] = ()) -> str:
    """`also` is what other checks of the same cause saw."""
    indent = "\n" + " " * LABEL_WIDTH
    further = [f"{each.facts.get('rule', result.family)}: {each.message}" for each in result.others]
    blocks = (
        f"{label:<{LABEL_WIDTH}}" + "\n".join(lines).replace("\n", indent)
        for label, lines in details(result, 1000, [*also, *further])
    )
    return "\n".join([result.message, *blocks])
