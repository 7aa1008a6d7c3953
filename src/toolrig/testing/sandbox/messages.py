"""What passes through the sandbox, and its form as HTTP/1.1."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from functools import cached_property
from http.client import responses
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl, unquote_plus

import h11
from pydantic_core import from_json, to_json

from toolrig.client.http import HeaderLines
from toolrig.common.json import leaves
from toolrig.testing.sandbox.operations import KEY_NAME, PASSING, Purpose, fields_of, operation_of

_FRAMING = ("connection", "content-length", "expect", "keep-alive", "transfer-encoding")


class Occasion(NamedTuple):
    """The call of a tool during which a request is made, where the engine makes that call."""

    id: str = ""
    #: The values of its arguments.
    texts: tuple[str, ...] = ()
    #: Whether toolrig made those up, so that no answer to it is a true one.
    is_made_up: bool = False


class Objection(NamedTuple):
    """What a recording or an OpenAPI document has against a request."""

    rule: str
    text: str
    #: Whether the fault may as well be the file's.
    only_warns: bool = False


@dataclass
class UpstreamExchange(ABC):
    """Something that the code under test asked of an upstream, and what became of it."""

    upstream: str
    _: KW_ONLY
    fault: str | None = None
    #: Seconds that the caller would have waited, had the time-out not been raised at once.
    waited: float = field(default=0.0, repr=False)
    #: Whether the caller would have waited for ever.
    hung: bool = field(default=False, repr=False)
    #: Its purpose, where its upstream's `reads` or `writes` names it.
    stated: Purpose | None = field(default=None, repr=False)

    @property
    @abstractmethod
    def label(self) -> str:
        """What was asked, such as `POST /orders`."""

    @property
    @abstractmethod
    def purpose(self) -> Purpose: ...

    @property
    def writes(self) -> bool:
        return self.purpose != "reads"

    @property
    @abstractmethod
    def repeats(self) -> bool:
        """Whether it does more when it is sent again."""

    @property
    @abstractmethod
    def succeeded(self) -> bool:
        """Whether its sender heard that it had."""

    @abstractmethod
    def holds(self, text: str) -> bool: ...

    @property
    def invented(self) -> bool:
        return False

    @property
    @abstractmethod
    def outcome(self) -> str | None:
        """The upstream's own answer in a word, whatever a fault made of it, if it got there."""

    @property
    def summary(self) -> str:
        """One line for a timeline."""
        if self.outcome is None:
            return f"{self} ✗ {self.fault}" if self.fault else str(self)
        return f"{self} → {self.outcome}" + (f", then ✗ {self.fault}" if self.fault else "")

    def __str__(self) -> str:
        return f"{self.upstream} {self.label}"


@dataclass
class UpstreamRequest(UpstreamExchange):
    """An exchange in HTTP."""

    method: str
    #: Without the query, which may hold a secret.
    path: str
    query: str = field(default="", repr=False)
    #: Names are in lower case.
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)
    #: Whether it was answered in memory, where its time-out is known.
    in_memory: bool = field(default=False, repr=False)
    timeout: float | None = field(default=None, repr=False)
    #: The upstream's own, whatever a fault made of it. None if the request never got there.
    response: "UpstreamResponse | None" = field(default=None, repr=False)
    occasion: Occasion = field(default=Occasion(), repr=False)
    #: Those of its case, by which a recording knows what has been written so far.
    earlier: Sequence["UpstreamRequest"] = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, upstream: str, sent: "Sent", target: str) -> Self:
        """What was sent, addressed to a path and query of an upstream."""
        path, _, query = target.partition("?")
        headers: dict[str, str] = {}
        for name, value in sent.headers:
            name = name.lower()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return cls(upstream, sent.method, path or "/", query, headers, sent.body)

    @property
    def route(self) -> str:
        return f"{self.method} {self.path}"

    @cached_property
    def _inferred(self) -> tuple[str | None, Purpose]:
        return operation_of(self.method, self.path, self.headers, self.body)

    @property
    def operation(self) -> str | None:
        """What a GraphQL or RPC request calls itself."""
        return self._inferred[0]

    @property
    def purpose(self) -> Purpose:
        return self.stated or self._inferred[1]

    @property
    def label(self) -> str:
        return f"{self.route} {self.operation}" if self.operation else self.route

    @property
    def repeats(self) -> bool:
        return self.method == "POST"

    @property
    def succeeded(self) -> bool:
        return not self.fault and 200 <= (self.status or 0) < 300

    @property
    def signature(self) -> object:
        """Equal for two requests that ask the very same."""
        return str(self), self.query, self.body

    @property
    def fields(self) -> dict[str, Any]:
        """Those of a form or a JSON object in its body."""
        return fields_of(self.headers, self.body)

    @property
    def keys(self) -> set[tuple[str, str]]:
        """Whatever it holds that is named like an idempotency key."""
        named = [*self.headers.items(), *parse_qsl(self.query)]
        named += [(str(path[-1]), str(value)) for path, value in leaves(self.fields) if path]
        return {each for each in named if KEY_NAME.search(each[0])}

    @property
    def gist(self) -> str:
        """Equal for two attempts at one thing, whatever their keys and times."""
        fields = [each for each in leaves(self.fields) if not KEY_NAME.search(str(each[0][-1]))]
        return f"{self} {PASSING.sub('', str(fields))}"

    @property
    def was_taken(self) -> bool:
        """Whether the upstream accepted it, whatever its sender heard."""
        return (self.status or 400) < 300 or self.status in (302, 303)

    @property
    def objections(self) -> Sequence[Objection]:
        return self.response.objections if self.response else ()

    @property
    def invented(self) -> bool:
        return self.response is not None and self.response.invented

    @property
    def status(self) -> int | None:
        return self.response.status if self.response else None

    @property
    def outcome(self) -> str | None:
        return str(self.status) if self.response else None

    def holds(self, text: str) -> bool:
        sent = f"{self.path}?{self.query} {self.body.decode(errors='replace')}"
        return text in sent or text in unquote_plus(sent)

    def json(self) -> Any:
        return from_json(self.body)


class RefusedConnection(UpstreamRequest):
    """In place of a request that was never sent, so that nothing is known of it."""

    @property
    def label(self) -> str:
        return "connection"

    @property
    def writes(self) -> bool:
        return False


@dataclass(frozen=True)
class UpstreamResponse:
    status: int
    headers: HeaderLines
    body: bytes
    #: Whether the connection closes before the whole of the announced body has been sent.
    cut_short: bool = False
    #: Whether the stand-in made it up, so that it proves nothing of the real service.
    invented: bool = False
    #: Its place in the recording that it comes from.
    place: int | None = None
    objections: tuple[Objection, ...] = ()

    @classmethod
    def of_json(cls, status: int, value: object, *headers: tuple[str, str]) -> Self:
        return cls(status, [("content-type", "application/json"), *headers], to_json(value))

    @property
    def media_type(self) -> str:
        return next((value for name, value in self.headers if name.lower() == "content-type"), "")

    @property
    def sent_body(self) -> bytes:
        return self.body[: len(self.body) // 2] if self.cut_short else self.body

    def framed_headers(self, method: str) -> HeaderLines:
        if method == "HEAD":
            return self.headers
        return [*without_framing(self.headers), ("content-length", str(len(self.body)))]

    def to_bytes(self, method: str) -> bytes:
        lines = [f"HTTP/1.1 {self.status} {responses.get(self.status, '')}"]
        lines += [f"{name}: {value}" for name, value in self.framed_headers(method)]
        head = "\r\n".join([*lines, "", ""]).encode("latin-1")
        return head if method == "HEAD" else head + self.sent_body


class NetworkFailure(Enum):
    REFUSED = "the connection is refused"
    RESET = "the connection is reset"
    SILENCE = "nothing comes"


@dataclass(frozen=True)
class Sent:
    """A request as it left an HTTP library, before it is known which upstream it is for."""

    method: str
    url: str
    headers: HeaderLines
    body: bytes


class RequestReader:
    """Reads one request from the bytes of a connection."""

    def __init__(self) -> None:
        self._parser = h11.Connection(h11.SERVER)
        self._head: h11.Request | None = None
        self._body = bytearray()

    @property
    def wants_continue(self) -> bool:
        return self._parser.they_are_waiting_for_100_continue

    def feed(self, data: bytes) -> Sent | None:
        """The request, once it is whole. Raises h11.ProtocolError for what is not HTTP."""
        self._parser.receive_data(data)
        while (event := self._parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._head = event
            elif isinstance(event, h11.Data):
                self._body += event.data
            elif head := self._head:
                lines = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
                return Sent(head.method.decode(), head.target.decode(), lines, bytes(self._body))
        return None


def without_framing(headers: HeaderLines) -> HeaderLines:
    return [(name, value) for name, value in headers if name.lower() not in _FRAMING]
