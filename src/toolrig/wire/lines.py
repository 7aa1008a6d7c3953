"""Lines out of a stream of bytes, in bounded memory."""

from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass

_START_KEPT = _END_KEPT = 200


def on_one_line(json: bytes) -> bytes:
    """JSON lets three line breaks stand raw in text, and some readers split at them."""
    if not json.isascii():
        for each in "\x85\u2028\u2029":
            json = json.replace(each.encode(), b"\\u%04x" % ord(each))
    return json


@dataclass(frozen=True)
class TooLong:
    """Stands for a line over the limit, as soon as it is over. The rest of it is dropped."""

    start: bytes


class LineReader:
    """Splits at LF. Drops a line's byte order mark and closing CR, and skips blank lines."""

    def __init__(self, limit: int, on_dropped: Callable[[bytes], object] | None = None) -> None:
        """`on_dropped` is given the end of each line that was too long."""
        self._limit, self._on_dropped, self._end = limit, on_dropped or (lambda end: None), b""
        self._unended = bytearray()
        self._dropping = False

    def feed(self, data: bytes) -> list[bytes | TooLong]:
        *ended, rest = data.split(b"\n")
        lines: list[bytes | TooLong] = []
        for line in ended:
            if self._dropping:
                self._dropping = False
                self._on_dropped((self._end + line)[-_END_KEPT:])
                continue
            if self._unended:
                line = bytes(self._unended) + line
                self._unended.clear()
            line = line.removeprefix(BOM_UTF8).removesuffix(b"\r")
            if len(line) > self._limit:
                lines.append(self._too_long(line))
                self._on_dropped(line[-_END_KEPT:])
            elif line and not line.isspace():
                lines.append(line)
        self._end = (self._end + rest[-_END_KEPT:])[-_END_KEPT:]
        if rest and not self._dropping:
            self._unended += rest
            if len(self._unended) > self._limit + len(BOM_UTF8 + b"\r"):
                lines.append(self._too_long(bytes(self._unended).removeprefix(BOM_UTF8)))
                self._unended.clear()
                self._dropping = True
        return lines

    def close(self) -> list[bytes | TooLong]:
        """The last line, where the stream ended without a line break."""
        return self.feed(b"\n")

    def _too_long(self, line: bytes) -> TooLong:
        return TooLong(line[: min(_START_KEPT, self._limit)])
