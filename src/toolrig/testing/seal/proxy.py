"""Where there is no seal: ask a command's HTTP clients to go through the tester. Most do."""

import json
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from toolrig.client import Command
from toolrig.common.addresses import Address
from toolrig.testing.seal import authority
from toolrig.testing.seal.launch import PROXY_VARIABLES


def proxied(command: Command, port: int, folder: Path, reach: Collection[Address]) -> Command:
    """`port` is that of an HTTP proxy on 127.0.0.1. `folder` must last as long as the command."""
    trusted = folder / "authority.pem"
    trusted.write_bytes(authority.certificate())
    hook = json.dumps(str(Path(__file__).with_name("proxy.cjs")), ensure_ascii=False)
    address = f"http://127.0.0.1:{port}"
    local = [Address("127.0.0.1", each.port) for each in reach if each.host == "localhost"]
    direct = ",".join(str(each) for each in [*reach, *local] if each.port)
    env = {
        **{name: direct if name.upper() == "NO_PROXY" else address for name in PROXY_VARIABLES},
        **dict.fromkeys(authority.VARIABLES, str(trusted)),
        "NODE_OPTIONS": f"--require {hook} {command.environment(None).get('NODE_OPTIONS', '')}",
        "TOOLRIG_PROXY_PORT": str(port),
    }
    return replace(command, env={**command.env, **env})
