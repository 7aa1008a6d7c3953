"""Finding arguments with which a tool gets as far as its upstream."""

import re
from collections.abc import Container, Iterator
from itertools import chain, islice

from toolrig.common.json import as_text, leaves, object_at, unpacked
from toolrig.common.schemas import nodes_of
from toolrig.common.text import words_in
from toolrig.testing.engine.case import MeasuredCall
from toolrig.testing.engine.run import Run
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.samples import LONGEST_DESCRIPTION, Sampler, examples_in, formats_in
from toolrig.testing.wording import says_it_failed

MOST_CALLS = 12
_URL = re.compile(r"https?://(?!json-schema)[\w.-]+/[\w./-]*\w")
_HOST = re.compile(r"(?<![\w./@-])(?:[a-z\d-]+\.)+(?:com|org|net|io|dev)\b")
_QUOTED = re.compile(r"(?<!\w)(['\"`])([^'\"`\n]{1,80})\1")
_CHOICES = re.compile(
    r"(?:(?:one of|\b(?:valid|allowed|supported) \w+)(?: are)?:?\s*\[?"
    r"|(?:expected|must be):? (?=[\w.-]+(?:, \w+)*,? or ))([\w.-]+)",
    re.IGNORECASE,
)


async def first_call(run: Run, tool: ToolUnderTest) -> MeasuredCall:
    """The first call to reach an upstream. Each guess answers what the last refusal said."""
    names = [name for name in tool.parameters if name != tool.key]
    given = {name: run.config.values[name] for name in names if name in run.config.values}
    given |= {name: False for name in names if words_in(name) == ["dry", "run"]}
    first = await run.measured_call(tool, example=_sample(tool) | given)
    if first.requests or first.not_http or first.answer.unanswered:
        return first
    best, guesses = first, _guesses(run, tool, first)
    tried, heard = {as_text(first.call.arguments)}, {_gist(first)}
    while len(tried) < MOST_CALLS:
        guess = next((it | given for it in guesses if as_text(it | given) not in tried), None)
        if guess is None:
            break
        tried.add(as_text(guess))
        measured = await run.measured_call(tool, example=guess)
        if measured.requests or measured.not_http:
            return measured
        if is_refused(best) and measured.answer.reply and _gist(measured) not in heard:
            # A guess that draws a new refusal may be a step on, or a step aside.
            heard.add(_gist(measured))
            guesses = chain(_guesses(run, tool, measured), guesses)
            best = best if is_refused(measured) else measured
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


def _sample(tool: ToolUnderTest, also: Container[str] = ()) -> Json:
    schema = object_at(tool.listing, "inputSchema")
    return Sampler(schema, tool.name, also).arguments(without=[tool.key or ""])


def _lent(run: Run, name: str) -> Iterator[str]:
    """The examples that any of the server's tools gives for an argument of this name."""
    for tool in run.tools.values():
        about = object_at(dict(tool.parameters), name).get("description")
        yield from examples_in(str(about)[:LONGEST_DESCRIPTION])


def _guesses(run: Run, tool: ToolUnderTest, last: MeasuredCall) -> Iterator[Json]:
    schema, sent, plain = (
        object_at(tool.listing, "inputSchema"),
        dict(last.call.arguments),
        _sample(tool),
    )
    names = list(dict.fromkeys(name for node in nodes_of(schema) for name in node.properties))
    absent = [name for name in names if f'"{name}":' not in as_text(sent)]

    def adding(*optional: str) -> Json:
        fuller = _sample(tool, optional)
        return sent | {name: it for name, it in fuller.items() if it != plain.get(name)}

    if not is_refused(last):  # It may have had nothing to do.
        yield adding(*absent)
        yield from map(adding, absent[:2])
        return
    # Where it is JSON, its own field names are no advice.
    refusal = "\n".join(str(it) for _, it in leaves(unpacked(words_of(last))))[:2000]
    spoken = f" {' '.join(words_in(refusal))} "
    spoken += re.sub(r"(\w+) \w+ or (\w+)", r"\1 \2", spoken)  # As in "issue id or key".
    named = [name for name in names if f" {' '.join(words_in(name))} " in spoken]
    wanted = [name for name in named if name in absent]
    # Of a number and a text that name the same thing, the text can be followed in the traffic.
    wanted.sort(key=lambda name: isinstance(adding(name).get(name), int))
    yield from map(adding, wanted[:2])
    yield adding(*wanted)
    texts = [name for name, value in sent.items() if isinstance(value, str)]
    blamed = [name for name in texts if name in named or str(sent[name]) in refusal] or texts
    offered = [*_CHOICES.findall(refusal), *(each[2] for each in _QUOTED.finditer(refusal))]
    offered = [each for each in offered if each not in names and each not in sent.values()]
    formatted = Sampler(schema, tool.name).formatted
    for name in (each for each in named if sent.get(each) == {}):
        # The schema names none of its fields. The refusal may, as in `metadata.body`.
        inner = re.search(rf"\b{re.escape(name)}\W?[.,\n]\s*\W?(\w+)", words_of(last))
        yield sent | {name: {inner[1] if inner else "name": formatted(name, "word")}}
    for name in blamed[:2]:
        if "://" in (text := str(sent[name])):  # It may take only its own service's addresses.
            hosts = [each for each in _HOST.findall(refusal) if each not in text]
            urls = [f"https://{each}/{formatted(name, 'word')}" for each in hosts[:1]]
            urls += _URL.findall(as_text(tool.listing))[:2]
            yield from (sent | {name: url} for url in urls)
        yield from (sent | {name: it} for it in islice(_lent(run, name), 1))
        yield from (sent | {name: text} for text in offered[:1])
        yield from (sent | {name: formatted(name, form)} for form in formats_in(refusal))
    yield from map(adding, absent[:2])
    yield adding(*absent)
    for form in ("digits", "uuid", "key", "path"):
        yield sent | {name: formatted(name, form) for name in blamed}
