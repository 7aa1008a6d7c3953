"""`npx PACKAGE` and `uvx PACKAGE` need a registry, which a seal lacks. So fetch first.

The launcher itself installs the package, and is asked where it put it. The server is not run.
"""

import os
import re
import shlex
import subprocess
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from toolrig.client import Command
from toolrig.common.text import printable
from toolrig.testing.seal.launch import SealError, online

#: npm runs install scripts, and then the server, through a shell. This one tells of the server.
_TELLING_SHELL = """#!/bin/sh
unset npm_config_script_shell
[ "$npm_lifecycle_event" = npx ] || exec sh "$@"
printf '\\0%s\\0%s' "$PATH" "$2"
"""
_WHERE_IS_PYTHON = ("python", "-I", "-S", "-c", "import sys; print('\\0' + sys.executable, end='')")


class _Installed(NamedTuple):
    program: str
    path: str


#: Runs a launcher with these words and variables, and gives the fields that it printed.
_Ask = Callable[[Sequence[str], dict[str, str]], list[str]]


def _from_npm(ask: _Ask, options: list[str], package: str) -> _Installed:
    shell = _cache() / "shell"
    draft = shell.with_suffix(f".{os.getpid()}")
    draft.write_text(_TELLING_SHELL)
    draft.chmod(0o755)
    draft.replace(shell)
    path, line = ask(["--yes", *options, "--", package], {"npm_config_script_shell": str(shell)})
    return _Installed(shlex.split(line)[0], path)


def _from_pypi(source: str) -> Callable[[_Ask, list[str], str], _Installed]:
    def install(ask: _Ask, options: list[str], package: str) -> _Installed:
        if not any(each.partition("=")[0] == source for each in options):
            options, package = [*options, source, package], re.split(r"[@\[=<>~!]", package)[0]
        # Nothing that a sealed Python compiles is kept, so each start would compile it all.
        [python] = ask([*options, *_WHERE_IS_PYTHON], {"UV_COMPILE_BYTECODE": "1"})
        return _Installed(package, str(Path(python).parent))

    return install


class _Launcher(NamedTuple):
    install: Callable[[_Ask, list[str], str], _Installed]
    #: Its options with no value, and with one. A guess at any other could fetch the wrong package.
    switches: str
    options: str


_NPM = _Launcher(
    _from_npm,
    "-y --yes -q --quiet -s --silent --offline --prefer-offline --prefer-online --ignore-scripts",
    "-p --package --registry --cache --userconfig --loglevel",
)
_UV = _Launcher(
    _from_pypi("--from"),
    "-q --quiet --offline --refresh -U --upgrade --isolated --native-tls --no-progress --no-config",
    "--from -w --with --with-requirements --with-editable -p --python --index --default-index -i"
    " --index-url --extra-index-url -f --find-links --prerelease -c --constraints --overrides"
    " --exclude-newer --refresh-package --index-strategy",
)
_PIPX = _Launcher(_from_pypi("--spec"), "-q --quiet", "--spec --python -i --index-url --pip-args")
_LAUNCHERS = {
    ("npx",): _NPM,
    ("npm", "exec"): _NPM,
    ("npm", "x"): _NPM,
    ("uvx",): _UV,
    ("uv", "tool", "run"): _UV,
    ("pipx", "run"): _PIPX,
}

_lock = threading.Lock()
_known: dict[object, _Installed] = {}


def fetched(command: Command, *, guarded: bool = True) -> Command:
    """The program that a launcher such as npx would run. Any other command is returned as it is.

    If `guarded`, the package goes to a cache of toolrig's, and its install scripts can change no
    other file. That needs the seal.
    """
    words = [os.fspath(each) for each in command.argv]
    named = (Path(words[0]).name, *words[1:])
    start = next((each for each in _LAUNCHERS if named[: len(each)] == each), None)
    if start is None:
        return command
    launcher, head = _LAUNCHERS[start], words[: len(start)]
    options, package, arguments = _parse(launcher, " ".join(start), words[len(start) :])
    if start[0] == "npm" and "--" not in words[: -len(arguments) - 1] and "--" in arguments:
        arguments.remove("--")

    def ask(more: Sequence[str], env: dict[str, str]) -> list[str]:
        asking = replace(command, argv=[*head, *more], env={**command.env, **env})
        return _run(_guarded(asking) if guarded else asking, package)

    key = (*head, *options, package, Path(command.cwd or ".").absolute(), guarded)
    with _lock:
        if key not in _known:
            _known[key] = launcher.install(ask, options, package)
    program, folders = _known[key]
    path = os.pathsep.join([folders, command.environment(None).get("PATH", os.defpath)])
    places = (Path(each, program) for each in folders.split(os.pathsep))
    if not (found := next(filter(Path.is_file, places), None)):
        raise SealError(f"{package} was fetched, but has no program named {program}.")
    env = {**command.env, "PATH": path}
    return replace(command, argv=[found, *arguments], env=env, name=command.title)


def _parse(launcher: _Launcher, name: str, words: list[str]) -> tuple[list[str], str, list[str]]:
    """The launcher's options, the package, and the server's arguments."""
    options: list[str] = []
    rest = iter(words)
    for word in rest:
        if word == "--":
            continue
        if not word.startswith("-"):
            return options, word, list(rest)
        option, has_value, _ = word.partition("=")
        if option in launcher.options.split():
            options += [word] if has_value else [word, next(rest, "")]
        elif option in launcher.switches.split():
            options.append(word)
        else:
            raise SealError(
                f"toolrig fetches the package before it closes the network, and does not know"
                f" `{name} {option}`. Leave that out, or install the server and name its program."
            )
    raise SealError(f"`{name}` needs the name of a package.")


def _guarded(command: Command) -> Command:
    places = {
        "npm_config_cache": "npm",
        "UV_CACHE_DIR": "uv",
        "UV_PYTHON_INSTALL_DIR": "python",
        "PIPX_HOME": "pipx",
    }
    env = {name: str(_cache() / folder) for name, folder in places.items()}
    return online(replace(command, env={**command.env, **env}), [_cache()])


def _run(command: Command, package: str) -> list[str]:
    try:
        done = subprocess.run(
            command.argv,
            env=command.environment(None),
            cwd=command.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise SealError(f"Could not start {command.title}: {error.strerror}.") from None
    fields = os.fsdecode(done.stdout).split("\0")[1:]
    if done.returncode or not fields:
        said = done.stderr.decode(errors="replace").strip().splitlines()[-10:]
        lines = [f"{command.title} could not fetch {package}.", *map(printable, said)]
        raise SealError("\n  ".join(lines))
    return fields


def _cache() -> Path:
    folder = user_cache_path("toolrig") / "packages"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
