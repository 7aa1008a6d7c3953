"""The arguments that can be varied, and what kind of thing each is."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any

from toolrig.common.json import NOT_JSON, JsonObject, Path, dotted, leaves, object_at, with_value
from toolrig.common.schemas import required_names
from toolrig.common.text import words_in
from toolrig.testing.engine.tools import Json, ToolUnderTest
from toolrig.testing.samples import Sampler

#: Text that nothing holds already. A slug or a change of case would not leave it as it is.
PLAIN = "Zqa Zqb"
MOST_ARGUMENTS = 40

_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)")
_SELECT = re.compile(r"\s*(select\s|with\s+\w+\s+as\b)", re.IGNORECASE)
#: By the last word of a name. Where to go, what to run and where a page starts are never varied.
_BY_NAME = {
    "fixed": r"ur[li]s?|endpoint|href|link|host(name)?|domain|port|dsn|proxy"
    r"|command|cmd|script|args|argv|pid|cursor|token|marker",
    "path": r"(file)?paths?|files?|filename|dir|directory|folder|cwd",
    "syntax": r"regexp?|patterns?|glob|expr(ession)?|code|json|ya?ml|xml|html|selector|xpath"
    r"|formula|template|[a-z]{1,5}ql|where|clause|condition",
}


@dataclass(frozen=True)
class Argument:
    """One text, number or boolean in a call."""

    #: The example, with this argument added if it lacks it.
    call: Json
    path: Path
    value: Any
    schema: JsonObject
    #: Whether the example has it, and whether a call may leave it out.
    given: bool
    optional: bool
    #: The file's word for its kind.
    stated: str | None

    def __str__(self) -> str:
        return dotted(self.path)

    @property
    def words(self) -> list[str]:
        return words_in(next(step for step in reversed(self.path) if isinstance(step, str)))

    @property
    def about(self) -> str:
        return str(self.schema.get("description") or "")[:2000]

    @property
    def kind(self) -> str:
        """One that the file can name, or `time`, `formatted`, `number` or `boolean`."""
        value, last = self.value, "".join(self.words[-1:])
        named = next((kind for kind, it in _BY_NAME.items() if re.fullmatch(it, last)), None)
        if self.stated == "fixed" or (named == "fixed" and not self.stated):
            return "fixed"
        if not isinstance(value, str):
            return "boolean" if isinstance(value, bool) else "number"
        if self.stated:
            return self.stated
        if "://" in value:
            return "fixed"
        if _is_time(value):
            return "time"
        if _SELECT.match(value) and (last in ("sql", "query", "statement") or "*" in value):
            return "sql"
        if self.schema.keys() & {"enum", "const"} or value[:1] + value[-1:] in ("{}", "[]"):
            return "formatted"
        if named == "path" or value.startswith(("{tmp}", "/", "~", "./", "../")):
            return "path" if self.given else "fixed"
        return named or ("formatted" if self.schema.keys() & {"format", "pattern"} else "text")

    def set_to(self, value: object) -> Json:
        """A path keeps its folder, so that nothing is written elsewhere."""
        if self.kind == "path":
            folder = self.value if self.value == "{tmp}" else posixpath.dirname(self.value)
            value = posixpath.join(folder, str(value))
        return with_value(self.call, self.path, value)

    @property
    def left_out(self) -> Json:
        return with_value(self.call, self.path if self.given else self.path[:1], NOT_JSON)


def _is_time(text: str) -> bool:
    try:
        return bool(_TIME.fullmatch(text) and 1 < datetime.fromisoformat(text).year < 9999)
    except ValueError:
        return False


def plain_name(name: object) -> str:
    """The same for `dueDate` and `due_date`."""
    return "".join(words_in(str(name)))


def arguments_of(tool: ToolUnderTest, example: Json) -> list[Argument]:
    """The example's, with one item of each list, and then each one that it leaves out."""
    return list(islice(_arguments(tool, example), MOST_ARGUMENTS))


def _arguments(tool: ToolUnderTest, example: Json) -> Iterator[Argument]:
    root = object_at(tool.listing, "inputSchema")
    for name in dict.fromkeys([*example, *tool.parameters]):
        if name == tool.key:
            continue
        known = [each[name] for each in (example, *tool.examples()) if name in each]
        whole = known[0] if known else Sampler(root, tool.name, [name]).arguments().get(name)
        for path, value in leaves({name: whole}):
            if value is None or any(isinstance(step, int) and step for step in path):
                continue
            schema, optional = _schema_at(root, path)
            stated = tool.entry.kinds.get(name)
            call = {**example, name: whole}
            yield Argument(call, path, value, schema, name in example, optional, stated)


def _schema_at(root: JsonObject, path: Path) -> tuple[JsonObject, bool]:
    """With whether its holder can do without it."""
    resolved = Sampler(root).resolved
    schema, optional = resolved(root), False
    for step in path:
        if isinstance(step, str):
            optional = step not in required_names(schema)
            schema = resolved(object_at(schema, "properties").get(step))
        else:
            schema, optional = resolved(schema.get("items")), False
    return schema, optional
