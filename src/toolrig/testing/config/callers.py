"""The `[callers]` table of toolrig.toml, and the issuer that signs a caller's `claims`."""

import os
from functools import cache, cached_property
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from toolrig.testing.config.source import Arguments, Section, Words
from toolrig.testing.secrets import SECRET_NAME

if TYPE_CHECKING:
    from toolrig.testing.issuer import Issuer

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]
_DAY = 24 * 3600


@cache
def running_issuer() -> "Issuer":
    """One for the process, since a module may read its address once, as it is imported."""
    import atexit

    from toolrig.testing.issuer import Issuer

    issuer = Issuer("https://server.test/mcp").__enter__()
    atexit.register(issuer.__exit__)
    return issuer


def issuer_placeholders() -> dict[str, str]:
    issuer = running_issuer()
    parts = {f"issuer.{name}": getattr(issuer, name) for name in ISSUER_PARTS}
    return {"issuer": issuer.url, **parts}


ISSUER_PARTS = ("audience", "jwks_url", "public_key")


class CallerEntry(Section):
    token: Words | None = Field(None, repr=False)
    token_env: Words | None = None
    #: Those of a token from the test issuer.
    claims: Arguments | None = None
    headers: dict[HeaderName, str] = Field(default_factory=dict, repr=False)
    #: For a process of its own, beside the file's `env` and after its `command`.
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    args: list[str] = Field(default_factory=list, repr=False)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.has_token:
            self.require_one_of("token", "token_env", "claims")
        return self

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(each.isascii() and each.isprintable() for each in headers.values()):
            raise ValueError("A header's value must be printable ASCII.")
        return {name.lower(): value.strip() for name, value in headers.items()}

    @property
    def has_token(self) -> bool:
        return bool(self.token or self.token_env) or self.claims is not None

    @property
    def has_own_process(self) -> bool:
        return bool(self.env or self.args)

    @property
    def secret_headers(self) -> dict[str, str]:
        return {name: value for name, value in self.headers.items() if SECRET_NAME.search(name)}

    def credential(self) -> str | None:
        if self.claims is not None:
            return self._signed
        return self.token or os.environ.get(self.token_env or "", "").strip() or None

    @cached_property
    def _signed(self) -> str:
        claims: dict[str, Any] = dict(self.claims or {})
        return running_issuer().token(expires_in=claims.pop("expires_in", _DAY), **claims)
