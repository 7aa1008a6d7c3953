"""Where a connection goes, in one spelling, and the marker by which toolrig's own ones get out."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple, Self
from urllib.parse import urlsplit

_THIS_MACHINE = ("127.0.0.1", "::1", "::ffff:127.0.0.1", "0.0.0.0", "::", "")


class Address(NamedTuple):
    """With port 0, `host` is the path of a Unix socket."""

    host: str
    port: int

    @classmethod
    def of(cls, host: str, port: int) -> Self:
        """This machine's usual names are all `localhost`."""
        host = host.lower().strip("[]").removesuffix(".")
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
        return cls("localhost" if host in _THIS_MACHINE else host, port)

    @classmethod
    def of_url(cls, url: str) -> Self:
        parts = urlsplit(url)
        return cls.of(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith(("/", "@")):
            return cls(text, 0)
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.netloc == text and parts.hostname and parts.port and not {*"@* "} & {*text}:
                return cls.of(parts.hostname, parts.port)
        # Not quoted: a database's URL holds its password.
        raise ValueError('Give a host and a port, such as "127.0.0.1:5432", or a socket\'s path.')

    def __str__(self) -> str:
        if not self.port:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


_OWN_TRAFFIC = ContextVar("toolrig_own_traffic", default=False)


@contextmanager
def own_traffic() -> Iterator[None]:
    """No sandbox stops the connections made in this block, or by the tasks that it starts."""
    token = _OWN_TRAFFIC.set(True)
    try:
        yield
    finally:
        _OWN_TRAFFIC.reset(token)


def is_own_traffic() -> bool:
    return _OWN_TRAFFIC.get()
