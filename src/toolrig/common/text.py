"""Text for people: made safe for a terminal, and the nearest valid word for a mistake."""

import re
from collections.abc import Iterable

# C0 and C1 controls but tab and newline, text-direction overrides, and what UTF-8 or XML refuse.
UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """`text`, with whatever could drive a terminal spelt out as an escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells, if any is close."""
    from rapidfuzz import fuzz, process, utils

    # Of choices that differ only in case, the first wins, so the closest in case goes first.
    ordered = sorted(choices, key=lambda choice: -fuzz.ratio(word, choice))
    match = process.extractOne(
        word, ordered, scorer=fuzz.ratio, processor=utils.default_process, score_cutoff=60
    )
    return match[0] if match else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error message, or nothing."""
    suggestion = nearest(word, choices)
    return f" Did you mean {suggestion!r}?" if suggestion else ""


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """The complaint about a word that is not among `choices`."""
    known = list(choices)
    listed = f" Known: {', '.join(known[:20])}." if known else " There are none."
    return f"Unknown {kind} {word!r}.{did_you_mean(word, known) or listed}"
