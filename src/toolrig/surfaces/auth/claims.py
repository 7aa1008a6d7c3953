"""The Caller that a valid token's claims stand for."""

import logging
from collections.abc import Mapping
from typing import Any

from toolrig.contract.callers import Caller
from toolrig.contract.errors import Unauthenticated

log = logging.getLogger("toolrig")

Claims = Mapping[str, Any]

# Not read unless named: at some issuers anyone can make a group, and call it "admin".
_OTHER_ROLE_CLAIMS = ("realm_access.roles", "groups", "cognito:groups", "permissions")


class UsualCaller:
    """`sub` is the id, `scope` or `scp` the scopes, and the named claims, or `roles`, the roles."""

    def __init__(self, role_claims: tuple[str, ...] | None) -> None:
        self._role_claims = ("roles",) if role_claims is None else role_claims
        self._may_warn = role_claims is None

    def __call__(self, claims: Claims) -> Caller:
        if not claims.get("sub"):
            raise Unauthenticated("The token has no subject.")
        scopes = claims.get("scope") or claims.get("scp")
        scopes = scopes.split() if isinstance(scopes, str) else _texts(scopes)
        roles = [role for name in self._role_claims for role in _texts(_claim(claims, name))]
        return Caller(claims["sub"], roles, scopes, claims)

    def warn_of_unread_roles(self, claims: Claims) -> None:
        if self._may_warn and "roles" not in claims:
            for name in _OTHER_ROLE_CLAIMS:
                if _texts(_claim(claims, name)):
                    self._may_warn = False
                    log.warning(
                        "Callers have no roles, though a token has %s. To take those as roles, "
                        "give jwt() roles_claim=%r. To take none, roles_claim=[].",
                        name,
                        name,
                    )


def _claim(within: object, path: str) -> object:
    """A dot leads into an object, unless it is part of a name, as in a URL."""
    if not isinstance(within, Mapping):
        return None
    if path in within:
        return within[path]
    if "." in path:
        for name, inner in within.items():
            if path.startswith(f"{name}.") and (found := _claim(inner, path[len(name) + 1 :])):
                return found
    return None


def _texts(claim: object) -> list[str]:
    values = claim if isinstance(claim, list) else [claim]
    return [each for each in values if isinstance(each, str)]
