"""`npx PACKAGE` and `uvx PACKAGE` need a registry, which a seal lacks. So fetch first.

The launcher itself installs the package, and is asked where it put it. The server is not run.
"""

import os
import re
import shlex
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4
from zlib import crc32

from toolrig.client import Command
from toolrig.common.text import printable
from toolrig.testing.seal.launch import SealError, online, package_cache

#: npm runs install scripts, and then the server, through a shell. This one tells of the server.
_TELLING_SHELL = """#!/bin/sh
unset npm_config_script_shell
[ "$npm_lifecycle_event" = npx ] || exec sh "$@"
printf '\\0%s\\0%s' "$PATH" "$2"
"""
_WHERE_IS_PYTHON = ("python", "-I", "-S", "-c", "import sys; print('\\0' + sys.executable, end='')")
#: Nothing that a sealed Python compiles is kept, so each start would compile it all.
_COMPILED = {"UV_COMPILE_BYTECODE": "1"}

_known: dict[object, list[str]] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class _Launch:
    """A launcher's command line, in its parts."""

    command: Command
    guarded: bool
    head: list[str]
    options: list[str]
    package: str
    arguments: list[str]

    def ask(self, *words: str, **env: str) -> list[str]:
        """The fields that the launcher prints when it is run with these. It is run once."""
        command = replace(self.command, argv=[*self.head, *words], env={**self.command.env, **env})
        key = (*command.argv, Path(command.cwd or ".").absolute(), self.guarded)
        with _lock:
            if key not in _known:
                if self.guarded:
                    command = online(
                        replace(command, env={**command.env, **_caches()}), [package_cache()]
                    )
                _known[key] = _run(command, self.package)
            return _known[key]

    def directly(self, program: str, folders: str) -> Command:
        command = self.command
        places = (Path(each, program) for each in folders.split(os.pathsep))
        if not (found := next(filter(Path.is_file, places), None)):
            raise SealError(f"{self.package} was fetched, but has no program named {program}.")
        path = os.pathsep.join([folders, command.environment(None).get("PATH", os.defpath)])
        env = {**command.env, "PATH": path}
        return replace(command, argv=[found, *self.arguments], env=env, name=command.title)


def _from_npm(launch: _Launch) -> Command:
    # Beside the cache, where no install script can change it.
    shell = package_cache().parent / f"shell-{crc32(_TELLING_SHELL.encode()):x}"
    if not shell.exists():
        draft = shell.with_suffix(f".{uuid4().hex}")
        draft.write_text(_TELLING_SHELL)
        draft.chmod(0o755)
        draft.replace(shell)
    words = ["--yes", *launch.options, "--", launch.package]
    folders, line = launch.ask(*words, npm_config_script_shell=str(shell))
    return launch.directly(shlex.split(line)[0], folders)


def _from_bun(launch: _Launch) -> Command:
    """bunx cannot be asked where it put a package. It runs the same ones as npx, with Node."""
    return _from_npm(replace(launch, head=["npx"]))


def _from_pypi(source: str, launch: _Launch) -> Command:
    options, program = launch.options, launch.package
    if not any(each.partition("=")[0] == source for each in options):
        options, program = [*options, source, program], re.split(r"[@\[=<>~!]", program)[0]
    [python] = launch.ask(*options, *_WHERE_IS_PYTHON, **_COMPILED)
    return launch.directly(program, str(Path(python).parent))


def _from_project(launch: _Launch) -> Command:
    """`uv run` stays, since it makes some environments anew for each run. Its cache is filled."""
    command, options = launch.command, [each for each in launch.options if each not in _TARGETS]
    folder = Path(command.cwd or ".").absolute()
    env = {}
    if launch.guarded:
        project = crc32(repr([folder, *launch.head, *options]).encode())
        env = {**_caches(), "UV_PROJECT_ENVIRONMENT": str(package_cache() / f"project-{project:x}")}
    words = [*launch.head, *options]
    inside = words[words.index("--directory") + 1] if "--directory" in words else ""
    with suppress(OSError):
        if b"# /// script" in (script := folder / inside / launch.package).read_bytes():
            options += ["--no-project", "--with-requirements", str(script)]
    launch.ask(*options, *_WHERE_IS_PYTHON, **_COMPILED, **env)
    return replace(command, env={**command.env, **env, "UV_OFFLINE": "1"})


class _Launcher(NamedTuple):
    fetch: Callable[[_Launch], Command]
    #: Its options with no value, and with one. A guess at any other could fetch the wrong package.
    switches: str
    options: str


_NPM = _Launcher(
    _from_npm,
    "-y --yes -q --quiet -s --silent --offline --prefer-offline --prefer-online --ignore-scripts",
    "-p --package --registry --cache --userconfig --loglevel",
)
_UV = _Launcher(
    partial(_from_pypi, "--from"),
    "-q --quiet --offline --refresh -U --upgrade --isolated --native-tls --no-progress --no-config",
    "--from -w --with --with-requirements --with-editable -p --python --index --default-index -i"
    " --index-url --extra-index-url -f --find-links --prerelease -c --constraints --overrides"
    " --exclude-newer --refresh-package --index-strategy",
)
#: These say what kind of thing `uv run` runs.
_TARGETS = ("-m", "--module", "-s", "--script")
_UV_RUN = _Launcher(
    _from_project,
    f"{_UV.switches} {' '.join(_TARGETS)} --frozen --locked --no-sync --no-project --no-dev"
    " --all-extras --all-groups --all-packages --active",
    f"{_UV.options} --directory --project --package --extra --group --env-file",
)
_LAUNCHERS = {
    r"npx|npm (exec|x)": _NPM,
    r"bunx|bun x": _Launcher(_from_bun, "-y --silent", "-p --package"),
    r"uvx|uv tool run": _UV,
    r"uv( -q| --quiet| --(directory|project)[ =].+)* run": _UV_RUN,
    r"pipx run": _Launcher(
        partial(_from_pypi, "--spec"), "-q --quiet", "--spec --python -i --index-url --pip-args"
    ),
}


def fetched(command: Command, *, guarded: bool = True) -> Command:
    """A launcher's command, changed to need no registry. Any other is returned as it is.

    If `guarded`, the package goes to a cache of toolrig's, and its install scripts can change no
    other file. That needs the seal.
    """
    words = [os.fspath(each) for each in command.argv]
    for length in range(1, min(len(words), 6) + 1):
        name = " ".join([Path(words[0]).name, *words[1:length]])
        for pattern, launcher in _LAUNCHERS.items():
            if re.fullmatch(pattern, name):
                parts = _parse(launcher, name, words[length:])
                return launcher.fetch(_Launch(command, guarded, words[:length], *parts))
    return command


def _parse(launcher: _Launcher, name: str, words: list[str]) -> tuple[list[str], str, list[str]]:
    """The launcher's options, the package, and the server's arguments."""
    options: list[str] = []
    rest = iter(words)
    for word in rest:
        option, has_value, _ = word.partition("=")
        if word == "--":
            return options, next(rest, ""), list(rest)
        if not word.startswith("-"):
            arguments = list(rest)
            if name.startswith("npm") and "--" in arguments:  # It ends npm's own, wherever it is.
                arguments.remove("--")
            return options, word, arguments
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


def _caches() -> dict[str, str]:
    folders = {
        "npm_config_cache": "npm",
        "UV_CACHE_DIR": "uv",
        "UV_TOOL_DIR": "tools",
        "UV_PYTHON_INSTALL_DIR": "python",
        "PIPX_HOME": "pipx",
    }
    return {name: str(package_cache() / folder) for name, folder in folders.items()}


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
