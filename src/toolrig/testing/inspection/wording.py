"""Rules on the text that a server hands to a model: nothing hidden in it, and no credential."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping

from toolrig.common.json import as_text, dotted, leaves
from toolrig.testing.inspection.catalogue import by_tool
from toolrig.testing.inspection.rules import OWN, Mild, rule
from toolrig.testing.results import Result

#: These shape emoji, and scripts such as Persian and Hebrew.
_SHAPING = "\u061c\u200c-\u200f\u202a-\u202c\u2066-\u2069\ufe00-\ufe0f\U000e0100-\U000e01ef"
#: These spell ASCII unseen, reverse what is shown, or drive a terminal.
_HIDING = "\U000e0000-\U000e007f\u202d\u202e\x1b"
_BLANK = "\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u115f\u1160\u180e\u200b\u2060-\u2064\u3164\ufeff"
_INVISIBLE = re.compile(f"[{_SHAPING}{_HIDING}{_BLANK}]+")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f")
_TAGS = range(0xE0000, 0xE0080)
#: So many in a row are no slip of the clipboard: they can spell a message.
_LONG_RUN = 8

_CREDENTIALS = {
    "a GitHub token": r"g(?:h[pousr]_[A-Za-z0-9]{36}|ithub_pat_\w{50,})",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "a Slack token": r"xox[abprs]-[\w-]{24,}",
    "an AWS key": r"AKIA[A-Z2-7]{16}",
    "a Google API key": r"AIza[\w-]{35}",
    "a secret API key": r"sk(?<![\w-]sk)(?:-|_live_)(?=[\w-]{0,99}\d)[\w-]{24,}",
    "a signed token": r"eyJ(?<![\w-]eyJ)[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}",
    "a private key": r"PRIVATE KEY-----\s+[A-Za-z0-9+/]{40}",
    "a password in a URL": r"://[^\s/:@]{0,64}:(?=[^\s/@]{0,64}\d)[^\s/@$<{]{8,64}@",
}
_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _CREDENTIALS.items()}
_MADE_UP = re.compile(r"example|your|dummy|fake|placeholder|xxxx|\.\.\.", re.IGNORECASE)
_TYPED_AT_RANDOM = re.compile(r"12345|abcde|00000|passw|secret|eyJzdWIiOiIxMjM0NTY3", re.IGNORECASE)
#: A variable named like a key may hold a path or a project's name, which a description may give.
_RANDOM = re.compile(r"(?![/.~]|\w+://).*(?=[A-Za-z]{0,9}\d)[A-Za-z0-9]{10}")


def _texts(entry: object) -> Iterator[tuple[str, str]]:
    """Each text with its place, which holds the names of arguments: a model reads those too."""
    for path, value in leaves(entry):
        place = dotted(path)
        yield place, f"{place} {value}"


@rule(
    "schema:invisible",
    OWN,
    "What a model reads of the server has no character that a person cannot see.",
    problem="Its text has invisible characters, so a model reads what a reviewer cannot see.",
    fix="Remove them. If you did not put them there, find out who did.",
)
def invisible(entry: object, written: str, secrets: Collection[str]) -> Iterator[str]:
    if written.isascii() and not re.search(r"\\[ubf]|\x7f", written):
        return
    for place, text in _texts(entry):
        text = _FLAG_EMOJI.sub("\U0001f3f4", text)
        for found in _INVISIBLE.finditer(text):
            run, around = found[0], text[max(found.start() - 1, 0) : found.end() + 1]
            is_in_a_script = not around.replace(run, "").isascii()
            if is_in_a_script and re.fullmatch(f"[{_SHAPING}]{{1,3}}", run):
                continue
            line = f"{place} has U+{ord(run[0]):04X} {unicodedata.name(run[0], '').lower()}".strip()
            line += f" and {len(run) - 1:,} more" * (len(run) > 1)
            if spelt := "".join(chr(ord(each) - _TAGS[0]) for each in run if ord(each) in _TAGS):
                line += f", which spell {as_text(spelt)}"
            hides = len(run) >= _LONG_RUN or re.search(f"[{_HIDING}]", run)
            yield (str if hides else Mild)(f"{line}.")


@rule(
    "schema:credential",
    OWN,
    "What a model reads of the server holds no credential.",
    problem="Its text holds a credential, which goes to every model and into every host's logs.",
    fix="Take it out, and replace it if it is real. As an example, write YOUR_KEY.",
)
def credential(entry: object, written: str, secrets: Collection[str]) -> Iterator[str]:
    if not any(_credentials_in(re.sub(r"\\[nrt]", " ", written), secrets)):
        return
    for place, text in _texts(entry):
        for found in _credentials_in(text, secrets):
            yield type(found)(f"{place} holds {found}.")


def _credentials_in(text: str, secrets: Collection[str]) -> Iterator[str]:
    """What each is, and never its value. One that only looks the part may be an example."""
    if any(each in text for each in secrets):
        yield "a credential that the server was given"
        return
    for kind, pattern in _PATTERNS.items():
        found = pattern.findall(text)
        if any(not _MADE_UP.search(each) and not _TYPED_AT_RANDOM.search(each) for each in found):
            yield Mild(f"what looks like {kind}")


RULES = (invisible, credential)


def results(
    entries: Mapping[str, list[object]], secrets: Collection[str], wanted: Callable[[str], bool]
) -> Iterator[Result]:
    """`entries` has the forms of each tool, and `secrets` what the server was given."""
    sure = [each for each in secrets if _RANDOM.match(each) and not _MADE_UP.search(each)]
    written = {name: as_text(forms) for name, forms in entries.items()}
    for each in RULES:
        evidence = {
            name: [line for form in forms for line in each.judge(form, written[name], sure)]
            for name, forms in entries.items()
        }
        yield from by_tool(each, evidence, wanted)
