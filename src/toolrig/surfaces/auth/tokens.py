"""JSON Web Tokens, checked against one issuer's keys."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jwt as pyjwt
from pydantic_core import from_json, to_json

from toolrig.contract.callers import Caller
from toolrig.contract.definitions import DefinitionError
from toolrig.contract.errors import Unauthenticated
from toolrig.surfaces.auth.key_sets import (
    FixedKeys,
    Key,
    Keys,
    KeySet,
    KeySource,
    fetch_keys,
    is_trustworthy,
)
from toolrig.surfaces.auth.schemes import Bearer, Discovery, is_web_address, listed

Claims = Mapping[str, Any]
ToCaller = Callable[[Claims], Caller | Awaitable[Caller | None] | None]

_TOKENS_KEPT = 4096
_LONGEST_TOKEN = 32 * 1024
# Our own words, since PyJWT's may quote the token.
_REASONS: dict[type[Exception], str] = {
    pyjwt.ExpiredSignatureError: "The token has expired.",
    pyjwt.ImmatureSignatureError: "The token is not valid yet.",
    pyjwt.InvalidAudienceError: "The token is meant for another audience.",
    pyjwt.InvalidIssuerError: "The token is from another issuer.",
    pyjwt.InvalidAlgorithmError: "The token's algorithm is not one that this server takes.",
    pyjwt.InvalidSignatureError: "The token is not signed with a key of the issuer's.",
    pyjwt.MissingRequiredClaimError: "A token needs an issuer, an audience and an expiry.",
}


def usual_caller(claims: Claims) -> Caller:
    """`sub` is the id, `roles` the roles, and `scope` or `scp` the scopes."""
    if not claims.get("sub"):
        raise Unauthenticated("The token has no subject.")
    scopes = claims.get("scope") or claims.get("scp")
    scopes = scopes.split() if isinstance(scopes, str) else _texts(scopes)
    return Caller(claims["sub"], _texts(claims.get("roles")), scopes, claims)


def _texts(claim: object) -> list[str]:
    values = claim if isinstance(claim, list) else [claim]
    return [each for each in values if isinstance(each, str)]


class _Checked(NamedTuple):
    #: As JSON, so that no call sees what another did to them.
    claims: bytes
    expires: float
    keys: Keys


@dataclass(frozen=True)
class Jwt:
    """A signature is checked once. It is trusted until its token expires or the keys change."""

    issuer: str
    audiences: tuple[str, ...]
    algorithms: tuple[str, ...]
    keys: KeySource = field(repr=False)
    caller: ToCaller
    leeway: float
    _checked: dict[str, _Checked] = field(default_factory=dict, init=False, repr=False)

    async def verify(self, token: str) -> Caller | None:
        checked = self._checked.get(token)
        if not (
            checked and time.time() < checked.expires and checked.keys is await self.keys.current()
        ):
            try:
                checked = await self._check(token)
            except (pyjwt.PyJWTError, OverflowError, TypeError, ValueError) as error:
                reason = _REASONS.get(type(error), "The token is not a valid JWT.")
                raise Unauthenticated(reason) from None
            if len(self._checked) >= _TOKENS_KEPT:
                self._checked.clear()
            self._checked[token] = checked
        caller = self.caller(from_json(checked.claims))
        return await caller if inspect.isawaitable(caller) else caller

    async def _check(self, token: str) -> _Checked:
        if len(token) > _LONGEST_TOKEN or not token.isascii():
            raise pyjwt.DecodeError
        # Only to choose a key. PyJWT's own function for this decodes the whole token.
        header = from_json(pyjwt.utils.base64url_decode(token.partition(".")[0]))
        if not isinstance(header, dict) or header.get("alg") not in self.algorithms:
            raise pyjwt.InvalidAlgorithmError
        keys = await self.keys.current()
        if not _fitting(keys, header):
            keys = await self.keys.after_miss()
        for key in _fitting(keys, header):
            try:
                claims = self._decode(token, key)
            except pyjwt.InvalidSignatureError:
                continue
            return _Checked(to_json(claims), int(claims["exp"]) + self.leeway, keys)
        raise pyjwt.InvalidSignatureError

    def _decode(self, token: str, key: Key) -> dict[str, Any]:
        return pyjwt.decode(
            token,
            key.material,
            [key.algorithm],
            # `iat` is only a note, and an issuer whose clock is ahead would fail on it.
            {"require": ["exp", "iss", "aud"], "verify_iat": False},
            audience=self.audiences,
            issuer=self.issuer,
            leeway=self.leeway,
        )


def _fitting(keys: Keys, header: Claims) -> list[Key]:
    named = header.get("kid")
    return [
        key
        for key in keys
        if key.algorithm == header["alg"] and (named is None or key.id in (None, named))
    ]


@dataclass(frozen=True)
class JwtBearer(Bearer):
    tokens: Jwt = field(kw_only=True)

    def security_scheme(self) -> dict[str, Any]:
        return {**super().security_scheme(), "bearerFormat": "JWT"}


def jwt(
    *,
    issuer: str,
    audience: str | Iterable[str],
    key: str | bytes | None = None,
    jwks: str | None = None,
    algorithms: Iterable[str] = ("RS256",),
    caller: ToCaller = usual_caller,
    leeway: float = 0,
    url: str | None = None,
    scopes: Iterable[str] = (),
) -> JwtBearer:
    """Tokens that `issuer` signed for `audience`, and that have not expired.

    `key` is its public key as PEM, or a shared secret. `jwks` is the URL of its key set. With
    neither, its metadata names that URL. `caller` makes a Caller of a valid token's claims, on
    the event loop. `url` and `scopes` are as for `bearer`.
    """
    audiences, algorithms = listed(audience or ()), listed(algorithms)
    if not issuer or not audiences or not all(audiences):
        raise DefinitionError("jwt() needs an issuer and an audience, and neither may be empty.")
    known = sorted(pyjwt.algorithms.get_default_algorithms().keys() - {"none"})
    if not algorithms or not set(algorithms) <= set(known):
        raise DefinitionError(f"algorithms takes one or more of {known}.")
    if key is not None and jwks is not None:
        raise DefinitionError("Give jwt() a key or a jwks URL, not both.")
    keys = _key_set(issuer, jwks, algorithms) if key is None else _fixed(key, algorithms)
    tokens = Jwt(issuer, audiences, algorithms, keys, caller, leeway)
    discovery = Discovery(issuer=issuer, url=url, scopes=listed(scopes), audiences=audiences)
    return JwtBearer(tokens.verify, discovery if is_web_address(issuer) else None, tokens=tokens)


def _key_set(issuer: str, jwks: str | None, algorithms: tuple[str, ...]) -> KeySet:
    if any(each.startswith("HS") for each in algorithms):
        raise DefinitionError("An HS algorithm needs a secret, which no key set holds. Give key=.")
    if not is_trustworthy(jwks or issuer):
        raise DefinitionError(
            "Keys are fetched only over https, or from loopback. Give jwt() such a jwks URL, "
            "such an issuer, or the key itself."
        )
    return KeySet(partial(fetch_keys, issuer, jwks, algorithms))


def _fixed(key: str | bytes, algorithms: tuple[str, ...]) -> FixedKeys:
    keys = []
    for name in algorithms:
        algorithm = pyjwt.get_algorithm_by_name(name)
        try:
            material = algorithm.prepare_key(key)
        except (pyjwt.PyJWTError, ValueError, TypeError):
            raise DefinitionError(
                f"The key is not one for {name}. Give a PEM public key and its algorithm, "
                'or a shared secret with algorithms=["HS256"].'
            ) from None
        if hasattr(material, "public_key"):
            raise DefinitionError("The key is a private one. A server needs only its public half.")
        if too_short := algorithm.check_key_length(material):
            raise DefinitionError(too_short)
        keys.append(Key(None, name, material))
    return FixedKeys(keys)
