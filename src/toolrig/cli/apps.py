"""Loading the App that a command names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toolrig.common.imports import ImportFailed, import_object
from toolrig.contract.definitions import DefinitionError

if TYPE_CHECKING:
    from toolrig.app import App


class CannotStart(click.ClickException):
    exit_code = 2


@contextmanager
def mistakes_exit_2() -> Iterator[None]:
    try:
        yield
    except (ImportFailed, DefinitionError) as mistake:
        raise CannotStart(str(mistake)) from mistake


def load_app(target: str) -> "App[Any]":
    """The App that `module:name` is, or makes."""
    from toolrig.app import App

    found = import_object(target, Path.cwd())
    if callable(found):
        try:
            found = found()
        except TypeError as error:
            raise ImportFailed(f"{target} is not an App, and calling it failed: {error}") from error
    if not isinstance(found, App):
        raise ImportFailed(f"{target} is not a toolrig App, nor a function that returns one.")
    return found
