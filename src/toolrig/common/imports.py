"""Finding a user's object from its `module:name`."""

import sys
import traceback
from importlib import import_module
from pathlib import Path

from toolrig.common.text import did_you_mean


class ImportFailed(Exception):
    """A `module:name` that leads nowhere. The message says why."""


def import_object(reference: str, folder: Path) -> object:
    """Import `package.module:name` or `path/to/file.py:name`, looking in `folder` first."""
    module_name, _, name = reference.rpartition(":")
    if not module_name or not name:
        raise ImportFailed(f"{reference!r} should be module:name, such as shop.server:app.")
    file = folder / module_name if module_name.endswith(".py") else None
    if file:
        if not file.is_file():
            raise ImportFailed(f"There is no file {module_name!r}.")
        folder, module_name = file.parent, file.stem
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, entry)
    try:
        found: object = import_module(module_name)
    except (Exception, SystemExit) as error:
        raise ImportFailed(
            f"Importing {module_name!r} failed: {type(error).__name__}: {error}{_place(error)}"
        ) from error
    if file and Path(getattr(found, "__file__", None) or "").resolve() != file.resolve():
        raise ImportFailed(f"Another module is already named {module_name!r}. Rename {file.name}.")
    for part in name.split("."):
        if not hasattr(found, part):
            public = (each for each in dir(found) if not each.startswith("_"))
            raise ImportFailed(f"{module_name!r} has no {name!r}.{did_you_mean(part, public)}")
        found = getattr(found, part)
    return found


def _place(error: BaseException) -> str:
    """The last line of a module's top level that was running."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next((each for each in reversed(frames) if each.name == "<module>"), None)
    return f" ({last.filename}, line {last.lineno})" if last else ""
