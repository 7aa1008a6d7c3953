"""A listing on disk, sorted and indented so that it diffs well."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from toolrig.common.json import JsonObject
from toolrig.common.text import UNPRINTABLE
from toolrig.testing.inspection import changes
from toolrig.testing.inspection.inspector import Inspection
from toolrig.testing.inspection.rules import NotChecked
from toolrig.testing.inspection.subjects import JSON_STRING, read_json
from toolrig.testing.results import CannotRun, Result
from toolrig.testing.secrets import Secrets

FORMAT = "toolrig_snapshot"
FORMAT_VERSION = 1
_STRING = re.compile(JSON_STRING)

Tools = dict[str, JsonObject]


class Snapshot:
    """Reads the file at once, so that one which is no snapshot is refused before anything runs."""

    def __init__(self, file: Path, secrets: Secrets, *, update: bool) -> None:
        self._file, self._secrets, self._update = file, secrets, update
        self._saved = _load(file) if file.exists() else None
        #: What a person should be told, beside the results.
        self.notes: list[str] = []

    def hold(self, inspection: Inspection, wanted: Callable[[str], bool]) -> list[Result]:
        """Compare the listing with the file, or save it there."""
        file = self._file
        if inspection.gaps:
            reason = NotChecked(f"some tools may not have been seen, so {file} was left alone.")
            return [changes.GONE.not_checked(reason)]
        tools = {name: forms[0].tool.raw for name, forms in inspection.catalogue.entries.items()}
        listed = _as_saved(tools, self._secrets)
        if self._saved is None or self._update:
            _save(file, listed)
            self.notes.append(f"Saved the listing to {file}. Later runs are compared with it.")
            return []
        if listed != self._saved:
            self.notes.append(f"The listing differs from {file}. --update-snapshot saves it.")
        return list(changes.results(self._saved, listed, wanted))


def _as_saved(tools: Mapping[str, JsonObject], secrets: Secrets) -> Tools:
    """With no token in it, since the file is meant to be committed."""
    text = json.dumps(tools, ensure_ascii=False)
    hidden = _STRING.sub(lambda found: _redacted(found[0], secrets), text)
    saved: Tools = json.loads(hidden)
    return saved


def _redacted(literal: str, secrets: Secrets) -> str:
    if secrets.redact(literal) == literal:
        return literal
    return json.dumps(secrets.redact(json.loads(literal)))


def _save(file: Path, tools: Tools) -> None:
    document = {FORMAT: FORMAT_VERSION, "tools": tools}
    text = json.dumps(document, indent=2, sort_keys=True, ensure_ascii=False)
    text = UNPRINTABLE.sub(lambda found: json.dumps(found[0])[1:-1], text)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise CannotRun(f"{file} could not be written: {error.strerror}.") from error


def _load(file: Path) -> Tools:
    document = read_json(file)
    if not isinstance(document, dict) or FORMAT not in document:
        raise CannotRun(f"{file} is not a snapshot. Name a file that is one, or a new file.")
    if document[FORMAT] != FORMAT_VERSION:
        raise CannotRun(f"{file} is not in version {FORMAT_VERSION}, which this toolrig reads.")
    tools = document.get("tools")
    if not isinstance(tools, dict) or not all(isinstance(each, dict) for each in tools.values()):
        raise CannotRun(f'In {file}, "tools" should hold an object for each tool.')
    return tools
