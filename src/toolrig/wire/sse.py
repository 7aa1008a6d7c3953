"""Server-sent events out of a stream of bytes. The caller bounds how much it feeds."""

from codecs import BOM_UTF8


class EventReader:
    """Gives the data of each `message` event. An event that never ends is never given."""

    def __init__(self) -> None:
        #: The id of the last whole event that had one, from which a broken stream resumes.
        self.last_id = b""
        #: How long the server asks a client to wait before that.
        self.retry_seconds: float | None = None
        self._id = b""
        self._unended = bytearray()
        self._data: list[bytes] = []
        self._type = b""
        self._after_cr = False
        self._first_line = True

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        split_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        events = []
        for piece in chunk[split_crlf:].splitlines(keepends=True):
            self._unended += piece
            if piece.endswith((b"\n", b"\r")):
                if data := self._read(bytes(self._unended).rstrip(b"\r\n")):
                    events.append(data)
                self._unended.clear()
        return events

    def _read(self, line: bytes) -> bytes | None:
        if self._first_line:
            line, self._first_line = line.removeprefix(BOM_UTF8), False
        if not line:
            data = b"\n".join(self._data) if self._type in (b"", b"message") else None
            self._data, self._type, self.last_id = [], b"", self._id
            return data
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._type = value
        elif field == b"id" and b"\0" not in value:
            self._id = value
        elif field == b"retry" and value.isdigit():
            self.retry_seconds = float(value) / 1000
        return None
