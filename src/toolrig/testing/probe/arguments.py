"""Finding arguments with which a tool gets as far as its upstream."""

import re
from collections.abc import Iterator

from toolrig.common.json import as_text, object_at
from toolrig.common.text import words_in
from toolrig.testing.engine.case import MeasuredCall
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.samples import Sampler, formats_in
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.wording import says_it_failed

MOST_CALLS = 12
_QUOTED = re.compile(r"(?<!\w)(['\"`])([^'\"`\n]{1,80})\1")
_CHOICES = re.compile(
    r"(?:one of|valid \w+|allowed \w+|supported \w+)(?: are)?:?\s*\[?([\w.-]+)", re.I
)


async def first_call(run: Run, tool: ToolUnderTest) -> MeasuredCall:
    """The call that got furthest. Each guess after the first answers what the last refusal said."""
    sampler = Sampler(object_at(tool.listing, "inputSchema"), seed=tool.name)
    names = [name for name in tool.parameters if name != tool.key]
    given = {name: run.config.values[name] for name in names if name in run.config.values}
    given |= {name: False for name in names if words_in(name) == ["dry", "run"]}
    best = await run.measured_call(tool, example=sampler.arguments([tool.key or ""]) | given)
    tried, heard = {as_text(best.call.arguments)}, {_gist(best)}
    guesses = _guesses(sampler, names, best)
    while (
        not (best.requests or best.not_http or best.answer.unanswered) and len(tried) < MOST_CALLS
    ):
        arguments = next((it for it in guesses if as_text(it | given) not in tried), None)
        if arguments is None:
            break
        tried.add(as_text(arguments | given))
        measured = await run.measured_call(tool, example=arguments | given)
        is_news = is_refused(best) and _gist(measured) not in heard
        if measured.requests or measured.not_http or is_news:
            # A guess that draws a new refusal may be a step on, or a step aside.
            best, guesses = measured, _then(_guesses(sampler, names, measured), guesses)
            heard.add(_gist(measured))
    return best


def is_refused(measured: MeasuredCall) -> bool:
    return not measured.answer.ok or says_it_failed(measured.answer.said)


def words_of(measured: MeasuredCall) -> str:
    answer = measured.answer
    return answer.reply.text if answer.reply and answer.ok else answer.message


def _gist(measured: MeasuredCall) -> str:
    """The refusal, without the arguments that it quotes."""
    words = words_of(measured)
    for value in measured.call.arguments.values():
        words = words.replace(value, "") if isinstance(value, str) and value else words
    return words


def _then(first: Iterator[Json], rest: Iterator[Json]) -> Iterator[Json]:
    yield from first
    yield from rest


def _guesses(sampler: Sampler, names: list[str], last: MeasuredCall) -> Iterator[Json]:
    sent = dict(last.call.arguments)
    absent = {name: sampler.value_of(name) for name in names if name not in sent}
    if not is_refused(last):  # It may have had nothing to do.
        yield sent | absent
        return
    refusal = words_of(last)[:2000]
    spoken = f" {' '.join(words_in(refusal))} "
    named = [name for name in names if f" {' '.join(words_in(name))} " in spoken]
    texts = [name for name, value in sent.items() if isinstance(value, str)]
    blamed = [name for name in texts if name in named or str(sent[name]) in refusal] or texts
    wanted = {name: absent[name] for name in named if name in absent}
    yield from (sent | {name: value} for name, value in list(wanted.items())[:2])
    yield sent | wanted
    offered = [*_CHOICES.findall(refusal), *(each[2] for each in _QUOTED.finditer(refusal))]
    offered = [each for each in offered if each not in names and each not in sent.values()]
    for name in blamed[:2]:
        yield from (sent | {name: text} for text in offered[:1])
        yield from (sent | {name: sampler.formatted(name, it)} for it in formats_in(refusal))
    yield from (sent | {name: value} for name, value in list(absent.items())[:2])
    yield sent | absent
    for form in ("digits", "uuid", "key", "path"):
        yield sent | {name: sampler.formatted(name, form) for name in blamed}
