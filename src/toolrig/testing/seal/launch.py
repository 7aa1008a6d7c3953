"""A command, rewritten to start in a seal: what it will see of the machine, and its variables."""

import marshal
import os
import re
import shutil
import socket
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from platformdirs import user_cache_path

from toolrig.client import Command
from toolrig.testing.seal import authority, syscalls
from toolrig.testing.seal.names import SUBNET
from toolrig.testing.seal.network import SealedNetwork

PROXY_VARIABLES = [
    spelling
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
    for spelling in (name, name.lower())
]
_HOME, _TEMP = "/toolrig/home", "/toolrig/tmp"
#: These would lead back to the real home, or to sockets that cannot be reached.
_PLACE_VARIABLES = [
    *(f"XDG_{kind}_HOME" for kind in ("CACHE", "CONFIG", "DATA", "STATE")),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK", "TEMP", "TMP"),
]
#: Where launchers look for programs and packages. The throwaway home links to the real ones.
_PROGRAMS_AT_HOME = (
    *(".local/lib", ".local/share/uv/python", ".pyenv", ".nvm", ".volta", ".rustup", ".gem"),
    *(".asdf", ".tool-versions", ".local/share/mise", ".config/mise", "go/pkg/mod"),
    *(".cache/ms-playwright", ".cache/puppeteer"),
)

Folder = str | os.PathLike[str]
#: What a file is to hold, another file to add to that, and the paths at which it appears.
_Cover = tuple[bytes, str, list[str]]


class SealError(Exception):
    """A command cannot be run in a seal. The message says why, and what to do."""


def sealed(
    command: Command,
    network: SealedNetwork,
    *,
    writable: Iterable[Folder] = (),
    real_roots: bool = False,
) -> Command:
    """With `real_roots` it trusts the usual authorities too, which makes most clients slower."""
    named = Path(__file__).with_name("authority.pem")
    trusted = _existing([named, *authority.bundles(list(_python_prefixes(command)))])
    roots = authority.usual_roots() if real_roots else ""
    steps: dict[str, object] = {
        "line": network.line,
        "subnet": (str(SUBNET[1]), str(SUBNET.netmask)),
        "filter": (
            syscalls.numbers().seccomp,
            syscalls.seccomp_filter(network_only=network.network_only),
        ),
        "covers": [(authority.certificate(), roots, trusted), *_name_lookup()],
        "unset": PROXY_VARIABLES,
    }
    env = dict.fromkeys(authority.VARIABLES, str(named))
    if not network.network_only:
        steps |= _file_steps(command, writable, _throwaway_home())
        steps["unset"] = [*PROXY_VARIABLES, *(n for n in _PLACE_VARIABLES if n not in command.env)]
        env |= {n: v for n, v in (("HOME", _HOME), ("TMPDIR", _TEMP)) if n not in command.env}
    return _launched(command, steps, env)


def online(command: Command, writable: Iterable[Folder]) -> Command:
    """With the network and the real home, but no way to change a file or to signal a process."""
    return _launched(command, _file_steps(command, writable, []), {"TMPDIR": _TEMP})


def package_cache() -> Path:
    folder = user_cache_path("toolrig") / "packages"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _launched(command: Command, steps: Mapping[str, object], env: Mapping[str, str]) -> Command:
    nothing = dict.fromkeys(("line", "wrapper", "layers", "writable", "covers", "unset"), ())
    plan = marshal.dumps({**nothing, "tester": os.getpid(), **steps}).hex()
    launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py")), plan]
    return replace(
        command, argv=[*launcher, *command.argv], env={**command.env, **env}, name=command.title
    )


def _file_steps(command: Command, writable: Iterable[Folder], more: list[str]) -> dict[str, object]:
    kept = _existing(map(Path, writable))
    wanted = [Path("/tmp"), Path("/var/tmp"), Path.home(), Path(command.cwd or ".")]
    wanted += [user_cache_path("toolrig"), *_named_folders(command)]
    mounts = re.findall(r"(?m)^(?:\S+ ){4}(\S+)", os.fsdecode(_read("/proc/self/mountinfo")))
    layers = [
        folder
        for folder in sorted(_existing(wanted), key=len)
        # A layer would hide what is mounted below it.
        if not any(each.startswith(folder.replace(" ", r"\040") + "/") for each in mounts)
        and folder != "/"
        and not any(map(Path(folder).is_relative_to, kept))
    ]
    wrapper = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--cap-drop", "ALL"]
    wrapper += ["--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    if os.geteuid() == 0:
        wrapper += ["--cap-add", "CAP_DAC_READ_SEARCH"]
    for entry in sorted(Path("/").iterdir()):
        if entry.is_symlink():
            wrapper += ["--symlink", str(entry.readlink()), str(entry)]
        elif entry.name not in ("proc", "dev", "toolrig"):
            wrapper += ["--ro-bind-try", str(entry), str(entry)]
    wrapper += ["--proc", "/proc", "--dev", "/dev", "--dir", _HOME, "--dir", _TEMP, *more]
    return {"wrapper": wrapper, "layers": layers, "writable": kept}


def _named_folders(command: Command) -> Iterator[Path]:
    """A server is apt to write at the paths that it is given, as in `--db=/data/notes.db`."""
    for text in [*map(str, command.argv[1:]), *command.env.values()]:
        found = re.fullmatch(r"(?:[\w-]+[=:])?/*(/(?!(?:proc|sys|dev)\b).+)", text)
        if found:
            path = Path(found[1])
            yield path if os.path.isdir(path) else path.parent  # noqa: PTH112


def _throwaway_home() -> list[str]:
    found = [each for each in _PROGRAMS_AT_HOME if os.access(Path.home() / each, os.F_OK)]
    return [w for each in found for w in ("--symlink", str(Path.home() / each), f"{_HOME}/{each}")]


def _name_lookup() -> list[_Cover]:
    """Send every lookup to the seal's name server, past any daemon that would answer first."""
    switches = re.sub(rb"(?m)^\s*hosts:.*$", b"", _read("/etc/nsswitch.conf"))
    contents = {
        "/etc/resolv.conf": b"nameserver 127.0.0.1\nsearch .\n",
        # One address to a name, or a client that is refused would just try the other.
        "/etc/hosts": f"127.0.0.1 localhost {socket.gethostname()}\n".encode(),
        "/etc/nsswitch.conf": b"hosts: files dns\n" + re.sub(rb"#.*", b"", switches),
        "/var/run/nscd/socket": b"",
    }
    return [(content, "", _existing([Path(path)])) for path, content in contents.items()]


def _python_prefixes(command: Command) -> Iterator[Path]:
    """The environments from which a command may take Python packages."""
    folder, env = Path(command.cwd or "."), command.environment(None)
    yield from (folder / ".venv", folder / "venv", Path.home() / ".local")
    yield from (folder / env[n] for n in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT") if n in env)
    for program in (os.fspath(command.argv[0]), "python3"):
        found = folder / program if "/" in program else shutil.which(program, path=env.get("PATH"))
        if found:
            yield from (Path(found).absolute().parent.parent, Path(found).resolve().parent.parent)
    for word in command.argv[1:]:  # As in `uv run --directory PROJECT`.
        if os.path.isdir(project := folder / word / ".venv"):  # noqa: PTH112
            yield project


def _existing(paths: Iterable[Path]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(p) for p in paths if os.access(p, os.F_OK)))


def _read(path: str) -> bytes:
    with suppress(FileNotFoundError):
        return Path(path).read_bytes()
    return b""
