"""Text for people: made safe for a terminal, and the nearest valid word for a mistake."""

import heapq
import re
from collections.abc import Iterable

# C0 and C1 controls but tab and newline, text-direction overrides, and what UTF-8 or XML refuse.
UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A caller chooses the word, and one full comparison can take the cube of its length.
_LONGEST_WORD = 80
_MOST_COMPARED = 10
_CLOSE = 0.6
#: docs/check.md says how this was measured.
_BYTES_A_TOKEN = 4.2


def tokens_in(text: bytes) -> int:
    """An estimate of what it costs a model to read."""
    return round(len(text) / _BYTES_A_TOKEN)


def printable(text: str) -> str:
    """`text`, with whatever could drive a terminal spelt out as an escape."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` most likely misspells, if any is close."""
    from difflib import SequenceMatcher

    if len(word) > _LONGEST_WORD or not _plain(word):
        return None
    matcher = SequenceMatcher(b=_plain(word))

    def against(choice: str) -> "SequenceMatcher[str]":
        matcher.set_seq1(_plain(choice[: 2 * _LONGEST_WORD]))
        return matcher

    likely = heapq.nlargest(_MOST_COMPARED, choices, lambda each: against(each).quick_ratio())
    ratios = {each: against(each).ratio() for each in likely}
    best = [each for each in likely if ratios[each] == max(_CLOSE, *ratios.values())]
    # Of choices that differ only in case, the closest in case wins.
    return max(best, key=lambda each: sum(map(str.__eq__, each, word)), default=None)


def _plain(word: str) -> str:
    return re.sub(r"[\W_]", " ", word).lower().strip()


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error message, or nothing."""
    suggestion = nearest(word, choices)
    return f" Did you mean {suggestion!r}?" if suggestion else ""


def unknown(kind: str, word: str, choices: Iterable[str]) -> str:
    """The complaint about a word that is not among `choices`."""
    known = list(choices)
    listed = f" Known: {', '.join(known[:20])}." if known else " There are none."
    return f"Unknown {kind} {word!r}.{did_you_mean(word, known) or listed}"


def words_in(name: str) -> list[str]:
    """In lower case, however the name joins them: `getIssue`, `get_issue` or `get-issue`."""
    return [each.lower() for each in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]
