"""The sandbox that a toolrig.toml describes, for a case or for a handwritten test."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from toolrig.client import Command
from toolrig.common.addresses import Address
from toolrig.common.environment import environment
from toolrig.common.imports import ImportFailed, import_object
from toolrig.common.loops import Portal
from toolrig.common.text import unknown
from toolrig.testing.config import Config, load
from toolrig.testing.config.callers import CallerEntry, issuer_placeholders, running_issuer
from toolrig.testing.config.tables import EffectEntry
from toolrig.testing.effects import NeedsServer, Unmeasurable, picked
from toolrig.testing.programs import ListeningCommand, fill, fill_command
from toolrig.testing.sandbox import Sandbox, SandboxError, Upstream
from toolrig.testing.sandbox.databases import DatabaseFailed, query_sqlite
from toolrig.testing.sandbox.stand_in import StandIn

#: What a `call` function can be given only by a case, which holds the server.
_OF_THE_SERVER = {"server", "services"}


def sandbox_of(
    config: Config,
    stand_in: StandIn,
    in_place: Mapping[str, Upstream] | None = None,
    **options: Any,
) -> Sandbox:
    upstreams = {
        name: (in_place or {}).get(name) or replace(each.resolve(config.folder), stand_in=stand_in)
        for name, each in config.upstreams.items()
    }
    described: dict[str, Any] = {
        "reach": reach_of(config),
        "variables": {name: fill(it, _placeholders(config)) for name, it in config.env.items()},
        "setup": config.setup
        and fill_command(Command(config.setup, cwd=config.folder), _placeholders(config)),
    }
    return Sandbox(upstreams, **(described | options))


def reach_of(config: Config) -> list[str]:
    issuers = [str(Address.of_url(running_issuer().url))] if config.has_issuer else []
    return [*config.reach, *issuers]


def command_of(config: Config, caller: CallerEntry | None = None) -> Command:
    """The sandbox's own placeholders are still in it."""
    argv = [*(config.command or ()), *(caller.args if caller else ())]
    given = argv, caller.env if caller else {}, config.folder, config.token_env
    command = ListeningCommand(*given, url=config.url) if config.url else Command(*given)
    return fill_command(command, _placeholders(config))


def _placeholders(config: Config) -> dict[str, str]:
    return issuer_placeholders() if config.has_issuer else {}


def nearest_config(start: Path) -> Path:
    for folder in (start, *start.parents):
        if (file := folder / "toolrig.toml").is_file():
            return file
    raise SandboxError(f"There is no toolrig.toml in {start} or above it. Pass the upstreams.")


def configured_sandbox(path: Path, **options: Any) -> Sandbox:
    """With those of the file's effects that can be read without the server."""
    config = load(path, needs_tokens=False)
    effects = {
        name: partial(_read, config, each) for name, each in config.effects.items() if not each.tool
    }
    effects |= options.pop("effects", {})
    return sandbox_of(config, StandIn(), effects=effects, **options)


def _read(config: Config, effect: EffectEntry, sandbox: Sandbox) -> JsonValue:
    if not effect.call:
        return stored(config, effect, sandbox)
    with environment(sandbox.env):
        function = _function(effect.call, config.folder)
        if _OF_THE_SERVER & inspect.signature(function).parameters.keys():
            raise NeedsServer(effect.call)
        offered = {"tmp": lambda: sandbox.tmp, "sandbox": lambda: sandbox}
        # On a loop of its own, since the test may be running one.
        with closing(Portal()) as portal:
            return picked(portal.run(called, effect.call, config.folder, offered), effect.path)


def stored(config: Config, effect: EffectEntry, sandbox: Sandbox) -> JsonValue:
    """An effect that is read from an upstream, or from a SQLite file."""
    if not effect.sql:
        return picked(sandbox.get(str(effect.upstream), str(effect.get)), effect.path)
    if effect.upstream:
        return picked(sandbox.sql(effect.upstream, effect.sql), effect.path)
    file = config.folder / fill(str(effect.sqlite), {"tmp": sandbox.tmp})
    try:
        return picked(query_sqlite(file, effect.sql), effect.path)
    except DatabaseFailed as error:
        raise SandboxError(str(error)) from None


def _function(reference: str, folder: Path) -> Callable[..., object]:
    try:
        function = import_object(reference, folder)
    except ImportFailed as error:
        raise Unmeasurable(str(error)) from error
    if not callable(function):
        raise Unmeasurable(f"{reference} is not a function.")
    return function


async def called(
    reference: str, folder: Path, offered: Mapping[str, Callable[[], object]]
) -> JsonValue:
    """What a `call` function returns. It gets what it names of `offered`."""
    function, arguments = _function(reference, folder), {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name in offered:
            arguments[name] = offered[name]()
        elif parameter.default is parameter.empty:
            raise Unmeasurable(f"{reference}: {unknown('parameter', name, offered)}")
    try:
        value = function(**arguments)
        # A copy, so that a list which the server goes on changing is not its own "before".
        copy: JsonValue = to_jsonable_python(
            await value if isinstance(value, Awaitable) else value, fallback=repr
        )
    except Exception as error:
        raise Unmeasurable(f"{reference} raised {type(error).__name__}: {error}") from error
    return copy
