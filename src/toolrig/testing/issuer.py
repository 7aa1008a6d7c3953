"""A token issuer for tests. Its tokens are real, so the server's real verifier judges them."""

import copy
import dataclasses
import secrets
import threading
import time
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from pydantic_core import to_json

from toolrig.surfaces.auth.key_sets import FixedKeys, read_keys
from toolrig.surfaces.auth.schemes import listed
from toolrig.surfaces.auth.tokens import JwtBearer

Algorithm = Literal["RS256", "PS256", "ES256", "EdDSA"]
PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey

_HOUR = 3600


class Issuer:
    """Signs real tokens for tests.

    In a `with` block it also serves its metadata and keys, on loopback.
    """

    def __init__(
        self, audience: str, *, url: str | None = None, algorithm: Algorithm = "RS256"
    ) -> None:
        self.audience, self.algorithm = audience, algorithm
        #: While this is true, it answers every request with 503.
        self.down = False
        #: How often its key set was asked for.
        self.fetches = 0
        self._url = url
        self._keys: dict[str, PrivateKey] = {}
        self._server: ThreadingHTTPServer | None = None
        self._published = FixedKeys(())
        self.rotate()

    @property
    def url(self) -> str:
        """The `iss` of its tokens: the one given, or else where it is served."""
        return self._url or (self._address if self._server else "https://issuer.test")

    @property
    def jwks_url(self) -> str:
        return f"{self._address}/jwks.json"

    @property
    def jwks(self) -> dict[str, Any]:
        to_jwk = partial(jwt.get_algorithm_by_name(self.algorithm).to_jwk, as_dict=True)
        usage = {"use": "sig", "alg": self.algorithm}
        keys = self._keys.items()
        return {"keys": [{**to_jwk(key.public_key()), "kid": id, **usage} for id, key in keys]}

    @property
    def public_key(self) -> str:
        """The public half of the key that it signs with, as PEM."""
        key = self._keys[self._signing].public_key()
        return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    def token(
        self,
        subject: str = "tester",
        *,
        roles: Iterable[str] = (),
        scopes: Iterable[str] = (),
        expires_in: float = _HOUR,
        **claims: object,
    ) -> str:
        """Any other claim is added or replaced by name, and left out where it is None."""
        now = int(time.time())
        usual = {
            "iss": self.url,
            "aud": self.audience,
            "sub": subject,
            "iat": now,
            "exp": int(now + expires_in),
            "roles": listed(roles) or None,
            "scope": " ".join(listed(scopes)) or None,
        }
        payload = {name: value for name, value in (usual | claims).items() if value is not None}
        return self._sign(payload, self._keys[self._signing], self.algorithm)

    def bad_tokens(
        self, subject: str = "tester", *, roles: Iterable[str] = (), scopes: Iterable[str] = ()
    ) -> dict[str, str]:
        """Tokens that a server must refuse, by their one fault."""
        token = partial(self.token, subject, roles=listed(roles), scopes=listed(scopes))
        claims = jwt.decode(token(), options={"verify_signature": False})
        return {
            "expired": token(expires_in=-_HOUR),
            "not_yet_valid": token(expires_in=2 * _HOUR, nbf=claims["iat"] + _HOUR),
            "no_expiry": token(exp=None),
            "wrong_audience": token(aud="https://another-server.test"),
            "no_audience": token(aud=None),
            "wrong_issuer": token(iss="https://another-issuer.test"),
            "no_issuer": token(iss=None),
            "wrong_key": self._sign(claims, self._strangers_key, self.algorithm),
            "wrong_algorithm": self._sign(claims, secrets.token_bytes(32), "HS256"),
            "unsigned": self._sign(claims, None, "none"),
        }

    def rotate(self, *, keep_old: bool = True) -> None:
        """Sign with a new key from now on. Unless the old ones are kept, they are withdrawn."""
        self._signing = secrets.token_hex(8)
        self._keys = {**(self._keys if keep_old else {}), self._signing: self._new_key()}
        self._published.keys = read_keys(self.jwks, [self.algorithm])

    def verifier(self, server: Any) -> Any:
        """For `Rig(server, verify=...)`: the server's own verifier, with only its keys swapped.

        `server` is an App with `auth=jwt(...)`, or a FastMCP server with a JWTVerifier.
        """
        auth = getattr(server, "auth", None)
        if isinstance(auth, JwtBearer):
            return dataclasses.replace(auth.tokens, keys=self._published).verify
        verifier = copy.copy(getattr(auth, "token_verifier", auth))
        if verifier is None or not hasattr(verifier, "jwks_uri"):
            raise TypeError("This needs an App with auth=jwt(...), or FastMCP's JWTVerifier.")
        verifier.public_key, verifier.jwks_uri = self.public_key, None
        return verifier

    def __enter__(self) -> Self:
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, self))
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()

    def _document(self, path: str) -> Mapping[str, object] | None:
        if path == "/jwks.json":
            self.fetches += 1
            return self.jwks
        is_metadata = path == "/.well-known/openid-configuration"
        return {"issuer": self.url, "jwks_uri": self.jwks_url} if is_metadata else None

    @property
    def _address(self) -> str:
        if self._server is None:
            raise RuntimeError("An issuer serves its keys only in `with Issuer(...) as issuer:`.")
        return f"http://127.0.0.1:{self._server.server_port}"

    @cached_property
    def _strangers_key(self) -> PrivateKey:
        return self._new_key()

    def _new_key(self) -> PrivateKey:
        match self.algorithm:
            case "RS256" | "PS256":
                return rsa.generate_private_key(65537, 2048)
            case "ES256":
                return ec.generate_private_key(ec.SECP256R1())
            case "EdDSA":
                return ed25519.Ed25519PrivateKey.generate()
        raise ValueError("algorithm is RS256, PS256, ES256 or EdDSA.")

    def _sign(self, claims: Mapping[str, object], key: Any, algorithm: str) -> str:
        # Not `jwt.encode`, which refuses the malformed claims that a test may want.
        return jwt.PyJWS().encode(to_json(claims), key, algorithm, {"kid": self._signing})


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, issuer: Issuer, *connection: Any) -> None:
        self._issuer = issuer
        super().__init__(*connection)

    def do_GET(self) -> None:
        document = self._issuer._document(self.path)
        if self._issuer.down or document is None:
            return self.send_error(503 if self._issuer.down else 404)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(to_json(document))
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass
