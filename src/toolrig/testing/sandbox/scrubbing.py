"""Taking every credential out of recorded traffic, wherever else it has been repeated."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, unquote_plus

from toolrig.client.http import HeaderLines
from toolrig.common.json import NOT_JSON, dump_json, leaves, load_json
from toolrig.testing.sandbox.messages import Sent, UpstreamResponse, without_framing
from toolrig.testing.sandbox.operations import KEY_NAME, is_credential
from toolrig.testing.secrets import BASE64, REDACTED, SECRET_NAME, SHORTEST_SECRET, Secrets

#: A credential can go by any name, so a request keeps only the headers that shape its answer.
SHAPING_HEADER = re.compile(r"accept|content-type|prefer|range|soapaction|x-amz-target|.*version")
_PARAMETER = re.compile(r"(?:^|(?<=[?&#])|(?<=&amp;))([\w.%-]{1,60})=([^&#\s\"'<>\\]+)")
_ELSEWHERE = [
    re.compile(r"<(?:\w+:)?(\w{1,60})(?: [^<>]{0,200})?>([^<>]+)(?=</)"),  # XML
    re.compile(r'name="([\w.-]{1,60})"\r\n\r\n([^\r]+)'),  # a part of a form
    re.compile(r'"([\w.-]{1,60})"\s*:\s*"((?:[^"\\]|\\.)+)(?=")'),  # JSON within text
    re.compile(r'\b([\w-]{1,60})(?:=|: )"((?:[^"\\]|\\.)+)(?=")'),  # an attribute, or GraphQL
]
_PASSWORD_IN_URL = re.compile(r"://[^\s/:@]*:([^\s/@]+)@")
_BY_ITS_LOOKS = re.compile(
    r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|\b(?:[sr]k_(?:live|test)_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|whsec_)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{35}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]+"
)


class Scrubber:
    """`learn` from every exchange first: a token in one answer may turn up in any other."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known, self._found = list(known), set[str]()
        self._secrets: Secrets | None = None

    def learn(self, sent: Sent, response: UpstreamResponse) -> None:
        found = self._found
        for name, value in [*sent.headers, *response.headers]:
            found.update(_in_header(name.lower(), value), _in_text(value))
        found.update(_in_text(sent.url))
        for body in (sent.body, response.body):
            value = load_json(body)
            for path, leaf in leaves(_text(body) if value is NOT_JSON else value):
                name = next((step for step in reversed(path) if isinstance(step, str)), "")
                if isinstance(leaf, str):
                    found.update([leaf] if is_credential(name) else _in_text(leaf))
        self._secrets = None

    def request(self, sent: Sent) -> Sent:
        headers = [
            (name, self.text(it)) for name, it in sent.headers if SHAPING_HEADER.fullmatch(name)
        ]
        return Sent(sent.method, self.text(sent.url), headers, self._body(sent.body))

    def response(self, response: UpstreamResponse) -> UpstreamResponse:
        headers: HeaderLines = []
        for name, value in without_framing(response.headers):
            if name.lower() == "set-cookie":
                value = re.sub(r"=[^;]*", f"={REDACTED}", value, count=1)
            headers.append((name, REDACTED if _signs(name) else self.text(value)))
        return UpstreamResponse(response.status, headers, self._body(response.body))

    def text(self, text: str) -> str:
        if self._secrets is None:
            # A short one may be a plain word or an id, so only its name gives it away.
            found = (it for it in (*self._found, *self._known) if len(it) >= SHORTEST_SECRET)
            mixed = (it for it in self._known if it[4:] and not (it.isalpha() or it.isdigit()))
            self._secrets = Secrets(*found, *mixed)
        secrets = self._secrets

        def named(found: re.Match[str]) -> str:
            return found[0].removesuffix(found[2]) + REDACTED if _is_secret(found) else found[0]

        def encoded(found: re.Match[str]) -> str:
            decoded = _from_base64(found[0])
            return found[0] if secrets.redact(decoded) == decoded else REDACTED

        for pattern in (_PARAMETER, *_ELSEWHERE):
            text = pattern.sub(named, text)
        text = _PASSWORD_IN_URL.sub(
            lambda it: it[0].removesuffix(f"{it[1]}@") + f"{REDACTED}@", text
        )
        return BASE64.sub(encoded, secrets.redact(text))

    def _body(self, body: bytes) -> bytes:
        """The very bytes, unless they hold a credential."""
        if (value := load_json(body)) is NOT_JSON:
            return self.text(_text(body)).encode(errors="surrogateescape")
        clean = self._json(value, "")
        return body if clean == value else dump_json(clean)

    def _json(self, value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self._json(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self._json(each, name) for each in value]
        if isinstance(value, str) and value:
            return REDACTED if is_credential(name) else self.text(value)
        return value


def _text(body: bytes) -> str:
    return body.decode(errors="surrogateescape")


def _signs(header: str) -> bool:
    """Not `x-ratelimit-remaining-tokens`, `x-next-page-token` or `idempotency-key`."""
    is_key = header.lower().endswith(("-key", "auth")) and not KEY_NAME.search(header)
    return (is_key or is_credential(header)) and "cookie" not in header.lower()


def _in_header(name: str, value: str) -> Iterator[str]:
    if "cookie" in name:
        pairs = value.split(";")[: 1 if name == "set-cookie" else None]
        yield from (each.partition("=")[2].strip('" ') for each in pairs)
    elif SECRET_NAME.search(name) and _signs(name):
        scheme, _, token = value.rpartition(" ")
        yield token
        if scheme.lower() == "basic":
            user, _, password = _from_base64(token).partition(":")
            yield password if len(password) >= SHORTEST_SECRET else user


def _in_text(text: str) -> Iterator[str]:
    yield from _BY_ITS_LOOKS.findall(text)
    yield from _PASSWORD_IN_URL.findall(text)
    for pattern in (_PARAMETER, *_ELSEWHERE):
        for found in filter(_is_secret, pattern.finditer(text)):
            yield from (found[2], unquote(found[2]), unquote_plus(found[2]))


def _is_secret(found: re.Match[str]) -> bool:
    """A short `key` or `code` in a query is a record's."""
    is_long = found.re is _PARAMETER and len(found[2]) >= 16
    return is_credential(found[1], in_query=is_long)


def _from_base64(run: str) -> str:
    with suppress(ValueError):
        return base64.urlsafe_b64decode(run + "==").decode(errors="replace")
    return ""
