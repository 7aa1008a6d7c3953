"""The base of every table in toolrig.toml, and pointing at a place in the file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, StringConstraints
from pydantic_core import to_jsonable_python

from toolrig.common.json import dotted
from toolrig.testing.results import CannotRun

#: Where something is in the file, as in `("tools", "send_quote", "allow", 0)`.
Place = tuple[str | int, ...]
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
#: A program and its arguments.
Argv = Annotated[list[str], Field(min_length=1)]
#: TOML has dates and JSON has none, so they are sent as ISO text.
Arguments = Annotated[dict[str, JsonValue], BeforeValidator(to_jsonable_python)]


class Section(BaseModel):
    """A table whose unknown keys are mistakes. A validator's `ValueError` is shown as written."""

    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)

    def require_one_of(self, *keys: str) -> None:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            choices = f"{', '.join(keys[:-1])} or {keys[-1]}"
            found = f", not {' and '.join(given)}" if given else ""
            raise ValueError(f"Give one of {choices}{found}.")


Mistake = tuple[Place, str]


class Source:
    def __init__(self, file: Path, text: str) -> None:
        self.file = file
        self.folder = file.absolute().parent
        self._text = text

    def mistake(self, place: Place, message: str) -> CannotRun:
        return CannotRun(self._describe(place, message))

    def refuse(self, mistakes: Iterable[Mistake]) -> None:
        """Raise all of these at once, if there are any."""
        lines = list(dict.fromkeys(self._describe(*mistake) for mistake in mistakes))
        if len(lines) > 1:
            raise CannotRun("\n  ".join([f"{len(lines)} mistakes", *lines]))
        if lines:
            raise CannotRun(lines[0])

    def _describe(self, place: Place, message: str) -> str:
        line = self.line_of(place)
        where = f"{self.file}:{line}" if line else str(self.file)
        return (
            f"{where}: {dotted(place, quoted=True)}: {message}" if place else f"{where}: {message}"
        )

    def line_of(self, place: Place) -> int | None:
        """tomllib keeps no positions, so look for each key after the one before it."""
        code = re.sub(r"(?m)^\s*?#.*$", lambda found: "\n" * found[0].count("\n"), self._text)
        position = None
        for key, following in zip(place, (*place[1:], None), strict=False):
            if isinstance(key, str):
                as_key = re.compile(
                    rf"(?m)(?:^|[\[.{{,])[ \t]*([\"']?{re.escape(key)}[\"']?)[ \t]*[=.\]]"
                )
                found = list(as_key.finditer(code, position or 0))
                headers = [each for each in found if code.startswith("]]", each.end() - 1)]
                if isinstance(following, int) and following < len(headers):
                    found = headers[following:]
                elif position is None:  # a top-level key, not one of that name in an inline table
                    found = [each for each in found if each[0][0] not in "{,."]
                if found:
                    position = found[0].end(1)
        return None if position is None else code.count("\n", 0, position) + 1
