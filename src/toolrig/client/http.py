"""HTTP as transports see it, whether the server is in memory or at a URL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from toolrig.client.replies import Response
from toolrig.common.addresses import own_traffic

#: The most bytes of one answer that a client reads, unless told otherwise.
REPLY_LIMIT = 32 * 1024 * 1024

HeaderLines = list[tuple[str, str]]


class Stream(Protocol):
    """A response whose body is still arriving."""

    status: int
    header_lines: HeaderLines

    async def read(self) -> bytes:
        """The next part of the body; nothing at its end."""

    async def aclose(self) -> None: ...


def bearer(token: str | None) -> dict[str, str]:
    """The header that carries a token, if there is one."""
    return {} if token is None else {"authorization": f"Bearer {token}".rstrip()}


def head_of(stream: Stream) -> Response:
    """The response so far, with no body."""
    headers: dict[str, str] = {}
    for name, value in stream.header_lines:
        name = name.lower()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return Response(status=stream.status, headers=headers, header_lines=stream.header_lines)


class HttpServer(ABC):
    """Something that answers HTTP requests."""

    reply_limit = REPLY_LIMIT
    #: Whether toolrig speaks to it, and not code under test, so that no sandbox steps in.
    is_own = False

    def marked(self) -> AbstractContextManager[None]:
        return own_traffic() if self.is_own else nullcontext()

    @abstractmethod
    async def open(
        self,
        method: str,
        url: str,
        headers: HeaderLines,
        body: bytes,
        hang_up_at: Callable[[bytes], bool] | None = None,
    ) -> Stream:
        """Send a request. The connection breaks at the part of the body that `hang_up_at` picks."""

    @abstractmethod
    async def aclose(self) -> None: ...

    async def request(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        body: bytes = b"",
    ) -> Response:
        """Send a request to a path or a whole URL, and read the whole response."""
        lines = list(headers.items() if isinstance(headers, Mapping) else headers)
        stream = await self.open(method, url, lines, body)
        try:
            return await self.read_rest(stream, head_of(stream))
        finally:
            await stream.aclose()

    async def read_rest(self, stream: Stream, response: Response) -> Response:
        parts, size = [], 0
        while not response.cut_short and (part := await stream.read()):
            parts.append(part)
            size += len(part)
            response.cut_short = size > self.reply_limit
        response.body = b"".join(parts)[: self.reply_limit]
        return response
