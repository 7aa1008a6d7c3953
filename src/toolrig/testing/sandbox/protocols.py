"""How the bytes of a connection that is not HTTP fall into exchanges. No I/O is done here."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from toolrig.testing.sandbox.messages import UpstreamExchange
from toolrig.testing.sandbox.operations import Purpose

BYTES, TLS = "bytes", "TLS"
_TLS_HELLO = b"\x16\x03"


class Statement(NamedTuple):
    #: Such as `INSERT INTO notes` or `RPUSH`. It holds no value, since that may be a secret.
    name: str
    purpose: Purpose
    #: Whether it adds or takes one more each time that it is run.
    repeats: bool = False


@dataclass
class RelayedExchange(UpstreamExchange):
    """An exchange that is not HTTP: what a client sends, up to the server's answer."""

    statements: Sequence[Statement]
    sent: bytes = field(default=b"", repr=False)
    #: The server's own, in a word or two. None until the whole of it has come.
    answer: str | None = None
    #: The statements that `repeat` and that it made lasting, as a COMMIT does earlier ones.
    repeatable: Sequence[str] = field(default=(), repr=False)
    #: How a timeline tells of its fault, with {} for the exchange.
    story: str = field(default="", repr=False)
    #: Hands it to the server. None once that is done.
    deliver: Callable[[], Awaitable[None]] | None = field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        return "; ".join(dict.fromkeys(each.name for each in self.statements))

    @property
    def purpose(self) -> Purpose:
        purposes = {each.purpose for each in self.statements}
        inferred: Purpose = "posts" if "posts" in purposes else "reads"
        return self.stated or ("writes" if "writes" in purposes else inferred)

    @property
    def outcome(self) -> str | None:
        return self.answer

    @property
    def succeeded(self) -> bool:
        return not self.fault and not (self.answer or "error").startswith("error")

    @property
    def repeats(self) -> bool:
        return bool(self.repeatable)

    @property
    def summary(self) -> str:
        return self.story.format(self) if self.fault else super().summary

    def holds(self, text: str) -> bool:
        return text.encode() in self.sent

    def is_named(self, words: str) -> bool:
        """By its whole label, or by the first words of one of its statements."""
        names = [self.label, *(each.name for each in self.statements)]
        return any(f"{name} ".lower().startswith(f"{words} ".lower()) for name in names)


def refused_connection(upstream: str) -> RelayedExchange:
    return RelayedExchange(upstream, [Statement("connection", "reads")])


class OwnAnswer(bytes):
    """What the relay itself says to the client."""


#: Plain bytes, such as those that sign in, go to the server as they are.
Piece = RelayedExchange | OwnAnswer | bytes


class Framing:
    """One connection in any protocol. An exchange is the client's bytes up to the server's next."""

    def __init__(self, upstream: str, *, is_tls: bool = False) -> None:
        self._upstream = upstream
        self._name = TLS if is_tls else ""
        self._open: RelayedExchange | None = None

    @property
    def is_midway(self) -> bool:
        """Whether what the client sends next belongs to the last exchange."""
        return self._open is not None

    def from_client(self, data: bytes) -> Iterator[Piece]:
        if self._open:
            self._open.sent += data
            yield data
            return
        self._name = self._name or (TLS if data.startswith(_TLS_HELLO) else BYTES)
        self._open = RelayedExchange(self._upstream, [Statement(self._name, "posts")], data)
        yield self._open

    def from_server(self, data: bytes) -> None:
        if self._open:
            self._open.answer, self._open = "answered", None
