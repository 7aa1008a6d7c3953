"""A certificate authority that lasts as long as this process, and how clients come to trust it."""

import os
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trustme

#: Each of these names a file of trusted certificates to some library.
VARIABLES = (
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "HTTPLIB2_CA_CERTS",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
)
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


@cache
def _authority() -> "trustme.CA":
    import trustme

    return trustme.CA(organization_name="toolrig sandbox")


def certificate() -> bytes:
    return _authority().cert_pem.bytes()


@cache
def server_context(host: str) -> ssl.SSLContext:
    """Answers as `host`, or as whichever name the client asks for."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    names = ("localhost", "127.0.0.1", "::1") if host == "localhost" else (host,)
    _authority().issue_cert(*names).configure_cert(context)
    context.set_alpn_protocols(["http/1.1"])
    context.sni_callback = _answer_as
    return context


def _answer_as(connection: ssl.SSLObject, name: str | None, _: ssl.SSLContext) -> int | None:
    try:
        if name:
            connection.context = server_context(name)
    except ValueError:  # No certificate can have that name.
        return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
    return None


def usual_roots() -> str:
    """The file of the authorities that this machine trusts, if it has one."""
    named = [os.environ.get("SSL_CERT_FILE", ""), *_SYSTEM_BUNDLES]
    return next((each for each in named if Path(each).is_file()), "")


def bundles(prefixes: list[Path]) -> Iterator[Path]:
    """The files that libraries trust whatever the variables say: the system's, and certifi's."""
    yield from map(Path, _SYSTEM_BUNDLES)
    for prefix in prefixes:
        for package in ("certifi", "botocore"):
            yield from prefix.glob(f"lib/python3*/*-packages/{package}/cacert.pem")
