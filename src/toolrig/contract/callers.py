"""Who is calling, and the `allow` rules on who may see and call an action."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from toolrig.contract.definitions import DefinitionError
from toolrig.contract.tenants import surely_name_a_tenant, tenant_id, tenants_in_claims, tenants_on


@dataclass(frozen=True, init=False)
class Caller:
    """What a verifier makes of a credential. A signed-out caller is false, with an empty id.

    Unless given, `tenant` comes from the usual claims, or else from `request.state.tenant`.
    """

    id: str
    roles: frozenset[str]
    scopes: frozenset[str]
    claims: Mapping[str, Any]
    #: Empty if there is none.
    tenant: str

    def __init__(
        self,
        id: str,
        roles: Iterable[str] = (),
        scopes: Iterable[str] = (),
        claims: Mapping[str, Any] | None = None,
        tenant: object = None,
    ) -> None:
        if not isinstance(id, str):
            raise TypeError(f"A caller's id is text, not {type(id).__name__}.")
        if isinstance(roles, str) or isinstance(scopes, str):
            raise TypeError("Give roles and scopes as lists, such as roles=['sales'].")
        if tenant is None:
            tenants = tenants_in_claims(claims) if claims else ()
        elif named := tenant_id(tenant):
            tenants = (named,)
        elif tenant == "":
            tenants = ()
        else:
            raise TypeError(f"A tenant is text or has an `id`, unlike a {type(tenant).__name__}.")
        vars(self).update(
            id=id, roles=frozenset(roles), scopes=frozenset(scopes), claims=claims or {}
        )
        vars(self)["_is_guessed"] = tenant is None
        self._belong_to(tenants)

    @property
    def identity(self) -> tuple[str, ...]:
        """Whom keys, guards, rate limits and approvals belong to: the id, then every tenant that
        was named, such as a directory and a workspace in it."""
        identity: tuple[str, ...] = vars(self)["_identity"]
        return identity

    def within(self, state: Mapping[str, Any]) -> "Caller":
        """This caller, in any tenant that a request's state names."""
        first, second = self.identity[1:], tuple(map(str, tenants_on(state).values()))
        if second and vars(self)["_is_guessed"] and not surely_name_a_tenant(self.claims):
            first, second = second, first
        tenants = (*first, *(each for each in second if each not in first))
        if tenants == self.identity[1:]:
            return self
        placed = copy.copy(self)
        placed._belong_to(tenants)
        return placed

    def _belong_to(self, tenants: tuple[str, ...]) -> None:
        vars(self).update(tenant=tenants[0] if tenants else "", _identity=(self.id, *tenants))

    def __bool__(self) -> bool:
        return bool(self.id)

    def __hash__(self) -> int:
        return hash(self.id)


#: The caller who is signed out.
ANONYMOUS = Caller("")


log = logging.getLogger("toolrig")

Predicate = Callable[[Caller], object]


@dataclass(frozen=True)
class AccessRule:
    """Rules combine with `&`: `roles("finance") & scopes("credits:write")`."""

    public: bool = False
    predicates: tuple[Predicate, ...] = ()
    scopes: frozenset[str] = frozenset()
    #: Those that its predicates name, so that the coverage gate can ask for a caller with each.
    roles: frozenset[str] = frozenset()

    def __and__(self, other: "AccessRule | Predicate") -> "AccessRule":
        other = as_rule(other)
        return AccessRule(
            self.public and other.public,
            self.predicates + other.predicates,
            self.scopes | other.scopes,
            self.roles | other.roles,
        )

    def __bool__(self) -> bool:
        # `a and b` would quietly mean `b` alone.
        raise DefinitionError("Combine rules with &, not with `and` or `or`.")

    def shows(self, caller: Caller) -> bool:
        """Whether the caller may know that the action exists. Scopes are checked apart."""
        if self.public:
            return True
        try:
            return bool(caller) and all(_holds(each, caller) for each in self.predicates)
        except Exception:
            log.exception("An allow predicate raised, so caller %r is denied.", caller.id)
            return False


def _holds(predicate: Predicate, caller: Caller) -> bool:
    answer = predicate(caller)
    if inspect.iscoroutine(answer):  # it would count as true
        answer.close()
        raise TypeError("An allow predicate must not return a coroutine.")
    return bool(answer)


#: An `allow` rule for every caller, signed in or not.
anyone = AccessRule(public=True)
#: An `allow` rule for every caller who is signed in.
signed_in = AccessRule()


def roles(*names: str) -> AccessRule:
    """Callers with any of these roles. Others cannot tell that the action exists."""
    wanted = _names("roles", names)
    return AccessRule(
        predicates=(lambda caller: not wanted.isdisjoint(caller.roles),), roles=wanted
    )


def scopes(*names: str) -> AccessRule:
    """Callers with all of these scopes. Other signed-in callers are told which they need."""
    return AccessRule(scopes=_names("scopes", names))


def _names(rule: str, names: tuple[str, ...]) -> frozenset[str]:
    if not names or not all(isinstance(name, str) for name in names):
        raise DefinitionError(f'{rule}() takes one or more names, such as {rule}("a", "b").')
    return frozenset(names)


_MAKERS: tuple[object, ...] = (roles, scopes)


def as_rule(allow: AccessRule | Predicate) -> AccessRule:
    if isinstance(allow, AccessRule):
        return allow
    if not callable(allow) or inspect.iscoroutinefunction(allow) or allow in _MAKERS:
        raise DefinitionError(
            f"allow={allow!r} is not a rule. Use anyone, signed_in, roles(...), scopes(...), "
            "or a plain (not async) function of the caller."
        )
    return AccessRule(predicates=(allow,))
