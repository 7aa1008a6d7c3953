"""Whether a seal can be made on this machine, and if not, why and what to do."""

import asyncio
import os
import platform
import re
import shutil
import subprocess
import sys
from contextlib import aclosing, closing, suppress
from functools import cache
from pathlib import Path

from toolrig.client import Command
from toolrig.common.addresses import Address
from toolrig.common.loops import Portal
from toolrig.testing.seal.launch import sealed
from toolrig.testing.seal.network import Accept, SealedNetwork
from toolrig.testing.seal.syscalls import PROCESSORS

_OLDEST_LINUX = (5, 9)
_TRIAL = "import _socket; _socket.socket().connect(('127.0.0.1', 80))"
#: The settings that forbid user namespaces: the value that does, the one that does not, and whose.
_SETTINGS = {
    "kernel.apparmor_restrict_unprivileged_userns": ("1", "0", "AppArmor"),
    "kernel.unprivileged_userns_clone": ("0", "1", "The kernel"),
    "user.max_user_namespaces": ("0", "15000", "The kernel"),
}


@cache
def obstacle(*, network_only: bool = False) -> str | None:
    """Why no seal can be made here, with the fix. None if one can."""
    if sys.platform != "linux":
        system = {"darwin": "macOS", "win32": "Windows"}.get(sys.platform, sys.platform)
        return f"The seal needs Linux, and this is {system}. Use a Linux machine, VM or CI job."
    if platform.machine() not in PROCESSORS or sys.maxsize < 2**32:
        return f"The seal needs a 64-bit Python on {' or '.join(PROCESSORS)}."
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_LINUX:
        return f"The seal needs Linux 5.9 or later, and this is {platform.release()}."
    if not network_only and not shutil.which("bwrap"):
        return (
            "The seal needs bubblewrap, which is not installed. Install it with"
            " `sudo apt install bubblewrap`, or the same with dnf, pacman or apk."
        )
    with closing(Portal()) as portal:
        failure = portal.run(_try_one, network_only)
    return None if failure is None else _explain(failure)


async def _try_one(network_only: bool) -> str | None:
    async def gate(_: Address, accept: Accept) -> None:
        (await accept()).close()

    async with aclosing(SealedNetwork(gate, network_only=network_only)) as network:
        command = sealed(Command([sys.executable, "-I", "-S", "-c", _TRIAL]), network)
        done = await asyncio.to_thread(
            subprocess.run,
            command.argv,
            env=command.environment(None),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"exit code {done.returncode}") if done.returncode else None


def _explain(failure: str) -> str:
    detail = f"({failure.removeprefix('The seal could not be made: ')})"
    if not re.search(r"(?i)permi|space|not implemented", failure):  # Nothing was forbidden.
        return f"The seal could not be made {detail}."
    if _in_a_container():
        return (
            f"This container does not allow the namespaces that the seal needs {detail}."
            " Start it with `--privileged`, or run toolrig outside it."
        )
    for name, (forbids, allows, whose) in _SETTINGS.items():
        if _setting(name) == forbids:
            return (
                f"{whose} forbids the user namespaces that the seal needs {detail}."
                f" Allow them with `sudo sysctl -w {name}={allows}`."
            )
    return f"The seal could not be made {detail}. It needs user namespaces and seccomp."


def _in_a_container() -> bool:
    marks = map(Path, ("/.dockerenv", "/run/.containerenv"))
    variables = os.environ.keys() & {"container", "KUBERNETES_SERVICE_HOST"}
    return bool(variables) or any(each.exists() for each in marks)


def _setting(name: str) -> str | None:
    with suppress(OSError):
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    return None
