"""HAR files: reading those of toolrig, browsers and proxies, and writing ours."""

import base64
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from http.client import responses
from importlib.metadata import version
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic_core import from_json, to_json

from toolrig.client.http import HeaderLines
from toolrig.common.json import JsonObject, object_at
from toolrig.testing.sandbox.messages import (
    Sent,
    UpstreamRequest,
    UpstreamResponse,
    without_framing,
)

FORMAT_VERSION = 1
LARGEST_FILE_MB, LARGEST_BODY_MB = 1000, 200
_OURS = ("_call", "_look")
_GZIP = b"\x1f\x8b\x08"


@dataclass(eq=False)
class HarEntry:
    """One request and its answer. A large file has many, so each is decoded only when used."""

    method: str
    url: str
    status: int
    #: The id of the tool's call that made it, where toolrig recorded it.
    occasion: str
    raw: JsonObject = field(repr=False)

    @classmethod
    def of(cls, sent: Sent, response: UpstreamResponse, occasion: str, is_look: bool) -> "HarEntry":
        common = {"httpVersion": "HTTP/1.1", "cookies": [], "headersSize": -1}
        query = parse_qsl(urlsplit(sent.url).query, keep_blank_values=True)
        asked = {"method": sent.method, "url": sent.url, "headers": _named(sent.headers)}
        request = {**asked, "queryString": _named(query), "bodySize": len(sent.body), **common}
        if sent.body:
            media_type = dict(sent.headers).get("content-type", "")
            request["postData"] = _content(sent.body, media_type, "_encoding")
        size = len(response.body)
        answer = {
            "status": response.status,
            "statusText": responses.get(response.status, ""),
            "headers": _named(response.headers),
            "content": {"size": size, **_content(response.body, response.media_type, "encoding")},
            "redirectURL": dict(response.headers).get("location", ""),
            "bodySize": size,
            **common,
        }
        raw = {
            "_call": occasion,
            **({"_look": True} if is_look else {}),
            "startedDateTime": datetime.now(UTC).isoformat(timespec="seconds"),
            "request": request,
            "response": answer,
            "cache": {},
            "time": 0,
            "timings": {"send": 0, "wait": 0, "receive": 0},
        }
        return cls(sent.method, sent.url, response.status, occasion, raw)

    @property
    def is_look(self) -> bool:
        """Whether toolrig itself asked it, to see what a write had changed."""
        return "_look" in self.raw

    @cached_property
    def request(self) -> UpstreamRequest:
        """With the whole of its path."""
        request, parts = self.raw["request"], urlsplit(self.url)
        posted = object_at(request, "postData")
        body = _body(posted) or urlencode(list(_pairs(posted.get("params")))).encode()
        headers = _headers(request, posted)
        target = f"{parts.path}?{parts.query}"
        return UpstreamRequest.of(parts.netloc, Sent(self.method, self.url, headers, body), target)

    @property
    def response(self) -> UpstreamResponse:
        response = self.raw["response"]
        content = object_at(response, "content")
        return UpstreamResponse(self.status, _headers(response, content), _body(content))


@dataclass(frozen=True)
class HarFile:
    entries: list[HarEntry]
    #: The upstream's address when toolrig recorded it. None in another program's file.
    base: str | None

    @classmethod
    def read(cls, path: Path) -> "HarFile":
        """Raises OSError, or a ValueError that says what is wrong."""
        if path.stat().st_size > LARGEST_FILE_MB * 10**6:
            raise ValueError(f"It is over {LARGEST_FILE_MB} MB. Record less.")
        try:
            log = object_at(from_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf")), "log")
        except ValueError as error:
            raise ValueError(f"It is not JSON in UTF-8, as HAR must be: {error}.") from None
        if not isinstance(log.get("entries"), list):
            raise ValueError("It is not a HAR file: it has no `log.entries`.")
        ours = object_at(log, "_toolrig")
        if ours and ours.get("version") != FORMAT_VERSION:
            raise ValueError(f"This toolrig reads recordings of version {FORMAT_VERSION}. Upgrade.")
        return cls(list(_entries(log["entries"])), str(ours.get("base", "")) if ours else None)

    def write(self, path: Path) -> None:
        log = {
            "version": "1.2",
            "creator": {"name": "toolrig", "version": version("toolrig")},
            "_toolrig": {"version": FORMAT_VERSION, "base": self.base},
            "entries": [each.raw for each in self.entries],
        }
        draft = path.resolve().with_name(f".{path.name}.new")
        draft.write_bytes(to_json({"log": log}, indent=1) + b"\n")
        draft.replace(path.resolve())


def _entries(given: list[object]) -> Iterator[HarEntry]:
    for number, raw in enumerate(given, 1):
        request, status = object_at(raw, "request"), object_at(raw, "response").get("status")
        method, url = request.get("method"), request.get("url")
        if not (isinstance(raw, dict) and isinstance(method, str) and isinstance(url, str)):
            raise ValueError(f"Its entry {number} has no request with a method and a url.")
        content = object_at(object_at(raw, "response"), "content")
        if content.get("size") and content.get("text") is None:  # Saved without its body.
            continue
        # A browser also lists what was blocked, upgraded, inline or answered from its cache.
        if isinstance(status, int) and status >= 200 and status != 304 and url.startswith("http"):
            kept = {name: it for name, it in raw.items() if name[:1] != "_" or name in _OURS}
            yield HarEntry(method.upper(), url, status, str(raw.get("_call", "")), kept)


def _pairs(given: object) -> Iterator[tuple[str, str]]:
    for each in given if isinstance(given, list) else ():
        if isinstance(each, dict):
            yield str(each.get("name", "")), str(each.get("value", ""))


def _named(pairs: Iterable[tuple[str, str]]) -> list[JsonObject]:
    return [{"name": name, "value": value} for name, value in pairs]


def _headers(message: JsonObject, content: JsonObject) -> HeaderLines:
    """As HTTP/1.1 has them, for a body that is no longer compressed."""
    lines = [
        # Firefox puts the values of a repeated header on lines of their own.
        (name.lower(), line.strip().encode().decode("latin-1"))
        for name, value in _pairs(message.get("headers"))
        if name[:1] not in ":" and name.lower() != "content-encoding"
        for line in value.splitlines()
    ]
    if content.get("mimeType") and "content-type" not in dict(lines):
        lines.append(("content-type", str(content["mimeType"])))
    # A body that is kept as text is sent in UTF-8, whatever it once was.
    if not (_is_base64(content) or str(content.get("text", "")).isascii()):
        lines = [(name, _in_utf8(it) if name == "content-type" else it) for name, it in lines]
    return without_framing(lines)


def _in_utf8(media_type: str) -> str:
    before, charset, _ = media_type.partition("charset=")
    return f"{before}{charset}utf-8" if charset else media_type


def _is_base64(content: JsonObject) -> bool:
    return "base64" in (content.get("encoding"), content.get("_encoding"))


def _body(content: JsonObject) -> bytes:
    body = str(content.get("text") or "").encode()
    if _is_base64(content):
        with suppress(ValueError):
            body = base64.b64decode(body)
    return body if "gzip" in str(content.get("mimeType")) else unzipped(body)


def unzipped(body: bytes) -> bytes:
    """HAR asks for a body as it is once unpacked, but some programs save it as it came."""
    if body.startswith(_GZIP):
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(body, LARGEST_BODY_MB * 10**6)
    return body


def _content(body: bytes, media_type: str, encoding_key: str) -> JsonObject:
    try:
        return {"mimeType": media_type, "text": body.decode()}
    except UnicodeDecodeError:
        text = base64.b64encode(body).decode()
        return {"mimeType": media_type, "text": text, encoding_key: "base64"}
