"""Runs a command where it can harm nothing, with the tester as its only network.

launch      rewrites a command to start through `launcher`, which closes the seal around it
network     answers its connections, which `syscalls` traps; `names` and `authority` are DNS and TLS
packages    fetches what npx or uvx would, before the seal closes
detection   says why no seal can be made; `proxy` then steers what traffic it can
"""

from toolrig.testing.seal.detection import obstacle
from toolrig.testing.seal.launch import SealError, sealed
from toolrig.testing.seal.network import Accept, SealedNetwork
from toolrig.testing.seal.packages import fetched
from toolrig.testing.seal.proxy import proxied

__all__ = [
    "Accept",
    "SealError",
    "SealedNetwork",
    "fetched",
    "obstacle",
    "proxied",
    "sealed",
]
