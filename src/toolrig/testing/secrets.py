"""Secrets: knowing one, finding it however it is escaped, and keeping it out of the output."""

import base64
import html
import json
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from pydantic import JsonValue

from toolrig.common.json import each_text
from toolrig.common.text import printable
from toolrig.testing.results import Event, Result

SHORTEST_SECRET = 8
#: A shorter one may be a plain word, and hiding that would make files differ by machine.
SHORTEST_SURE_SECRET = 16
SECRET_NAME = re.compile(
    "token|secret|password|key|authorization|auth$|cookie|credential", re.IGNORECASE
)
_URL = re.compile(r"\w+://\S+")


def secrets_in(words: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    """From a command's options or an address, and from variables."""
    named = [*env.items(), *(pair for pair in pairwise(words) if pair[0].startswith("-"))]
    pairs = (re.split(r"=|:\s*(?:Bearer|Basic)?\s*", word, maxsplit=1) for word in words)
    named += [(pair[0], pair[1]) for pair in pairs if len(pair) == 2]
    for address in _URL.findall(" ".join([*words, *env.values()])):
        with suppress(ValueError):
            yield from filter(None, [urlsplit(address).password])
            named += parse_qsl(urlsplit(address).query)
    for name, value in named:
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            yield value


MOST_LAYERS = 4
BACKSLASHED = re.compile(r"\\(u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
PERCENTS = re.compile(r"%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*")
BASE64 = re.compile(r"[A-Za-z0-9+/_-]{8,}")
LETTERS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}


def readings(sent: str) -> Iterator[str]:
    """`sent`, then what it reads as with layers of JSON, URL, HTML or base64 escaping undone."""
    seen, layer = {sent}, [sent]
    yield sent
    for _ in range(MOST_LAYERS):
        undone = [undo(text) for text in layer for undo in UNDOINGS]
        layer = [text for text in dict.fromkeys(undone) if text and text not in seen]
        seen.update(layer)
        yield from layer


def find(hidden: str, sent: str) -> tuple[str, re.Match[str]] | None:
    """The first reading that holds `hidden`, and where. In other capitals, only as a whole word."""
    hidden = unicodedata.normalize("NFC", hidden)
    literal = re.escape(hidden)
    pattern = re.compile(rf"{literal}|(?i:(?<!\w){literal}(?!\w))")
    for reading in readings(sent):
        reading = unicodedata.normalize("NFC", reading)
        # The plain test is many times faster than the pattern, and nearly always enough.
        if hidden.casefold() in reading.casefold() and (found := pattern.search(reading)):
            return reading, found
    return None


def _unescape(text: str) -> str:
    parts = BACKSLASHED.split(text)
    parts[1::2] = [
        chr(int(each[1:], 16)) if len(each) > 1 else LETTERS.get(each, each) for each in parts[1::2]
    ]
    # JSON spells a character past U+FFFF as two escapes; the round trip joins them.
    return "".join(parts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _unquote(text: str) -> str:
    """As `unquote`, which is slow on a long text with few escapes."""
    return PERCENTS.sub(lambda found: unquote(found[0]), text)


def _unquote_form(text: str) -> str:
    return _unquote(text.replace("+", " "))


def _from_base64(text: str) -> str:
    decoded = []
    for run in dict.fromkeys(BASE64.findall(text)):
        with suppress(ValueError):  # most long words are not base64 of any text
            decoded.append(base64.urlsafe_b64decode(run + "==").decode())
    return "\n".join(decoded)


UNDOINGS = (_unescape, _unquote, _unquote_form, html.unescape, _from_base64)


REDACTED = "[redacted]"
LONGEST_TEXT = 4000


def shortened(text: str, limit: int) -> str:
    """Cut from the middle: a traceback's cause is at its end."""
    if len(text) <= limit:
        return text
    end = limit // 3
    return f"{text[: limit - end]} …({len(text) - limit:,} more)… {text[-end:]}"


class Secrets:
    """The tokens that no output may hold."""

    def __init__(self, *secrets: str | None) -> None:
        self._spellings: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self.add(*secrets)

    def add(self, *secrets: str | None) -> None:
        for secret in filter(None, secrets):
            in_json = json.dumps(secret)[1:-1]
            self._spellings |= {secret, in_json, json.dumps(in_json)[1:-1], quote(secret, safe="")}
        # A test token such as "a" is hidden only as a word, or no message could be read.
        patterns = [
            re.escape(each) if len(each) >= 8 else rf"(?<!\w){re.escape(each)}(?!\w)"
            for each in sorted(self._spellings, key=len, reverse=True)
        ]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def redact(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._pattern else text

    def redact_all_but_words(self, text: str) -> str:
        """For text in which a short word or number, such as "admin", is only a token by chance."""

        def shown(found: re.Match[str]) -> str:
            is_plain = found[0].isalpha() or found[0].isdigit()
            return found[0] if is_plain and len(found[0]) < SHORTEST_SURE_SECRET else REDACTED

        return self._pattern.sub(shown, text) if self._pattern else text

    def clean(self, text: str) -> str:
        # Redact first: a token that was cut in two would no longer be found.
        return printable(shortened(self.redact(text), LONGEST_TEXT))

    def clean_json(self, value: JsonValue) -> JsonValue:
        cleaned: JsonValue = each_text(value, self.clean)
        return cleaned

    def clean_fields(self, fields: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
        return {self.clean(name): self.clean_json(value) for name, value in fields.items()}

    def clean_result(self, result: Result) -> Result:
        return replace(
            result,
            id=self.clean(result.id),
            tool=result.tool and self.clean(result.tool),
            message=self.clean(result.message),
            evidence=tuple(map(self.clean, result.evidence)),
            fix=self.clean(result.fix),
            timeline=tuple(Event(each.kind, self.clean(each.text)) for each in result.timeline),
            facts=self.clean_fields(result.facts),
            rerun=self.clean(result.rerun),
            others=(),
        )
