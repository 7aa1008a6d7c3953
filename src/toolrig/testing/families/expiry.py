"""A token that an upstream issued runs out, and the server must get another."""

import asyncio
import re
from collections.abc import Sequence

from toolrig.common.json import leaves
from toolrig.testing.engine.pool import Group
from toolrig.testing.families.scenario import Baseline, scenario_of
from toolrig.testing.families.variants import body_of, changed
from toolrig.testing.results import Status, Verdict, passed, skipped
from toolrig.testing.rulebook import broke
from toolrig.testing.sandbox import UpstreamRequest
from toolrig.testing.sandbox.faults import Behaviour
from toolrig.testing.sandbox.messages import UpstreamResponse

_TOKEN = re.compile(r"((access|id|auth|session|bearer)_?)?token|jwt|session(_?id)?", re.IGNORECASE)
_CARRIER = re.compile(r"auth|token|session|cookie")
_LIFETIME = re.compile(r"expires_?in|ttl", re.IGNORECASE)
_SECONDS = 1
_EXPIRED = Behaviour(
    "answers that the token has expired",
    False,
    UpstreamResponse.of_json(
        401,
        {"error": "invalid_token", "message": "The token has expired."},
        ("www-authenticate", 'Bearer error="invalid_token"'),
    ),
)


def issues_token(request: UpstreamRequest) -> list[str]:
    """The tokens in its answer, where that is no list of records."""
    fields = leaves(body_of(request)) if request.method == "POST" or "token" in request.path else ()
    return [
        value
        for path, value in fields
        if 0 < len(path) < 3
        and _TOKEN.fullmatch(str(path[-1]))
        and isinstance(value, str)
        and value
    ]


def _carried(request: UpstreamRequest) -> str:
    return " ".join(value for name, value in request.headers.items() if _CARRIER.search(name))


def may_sign_in(clean: Baseline) -> bool:
    """Whether it shows an upstream a credential that nobody gave it."""
    config = clean.run.config
    given = [each for each in (*config.given.values(), *config.tokens().values()) if each]
    shown = filter(None, map(_carried, clean.first.requests))
    return any(not {*each.split()} & {*given} and not each.startswith("Basic ") for each in shown)


def _sign_in(requests: Sequence[UpstreamRequest]) -> tuple[UpstreamRequest, str] | None:
    """The latest request that issued a token which another then carried, and that token."""
    found = ((it, token) for it in reversed(requests) for token in issues_token(it))
    return next((it for it in found if any(it[1] in _carried(each) for each in requests)), None)


async def signs_in_again(clean: Baseline) -> Verdict:
    """It may go by the 401 or by the clock, and may fail one call on the way."""
    group: Group = "new" if clean.reused else "main"  # A used process has its token already.
    async with scenario_of(clean, strict=False, group=group) as scenario:
        sandbox, shortened = scenario.case.sandbox, None
        if known := _sign_in(clean.first.requests):
            short = {
                p: _SECONDS for p, _ in leaves(body_of(known[0])) if _LIFETIME.fullmatch(str(p[-1]))
            }
            brief = changed(f"issues a token for {_SECONDS} s", short)
            shortened = short and sandbox.inject(brief, known[0].route, upstream=known[0].upstream)
        await scenario.first_call()
        if not (found := _sign_in([*clean.first.requests, *sandbox.requests])):
            return skipped("No upstream was seen to issue the token that it uses.")
        issuer, earlier = found[0], len(sandbox.requests)
        used = {str(each) for each in sandbox.requests if found[1] in _carried(each)}

        def renewed() -> bool:
            later = sandbox.requests[earlier:]
            return any(str(each) == str(issuer) or issues_token(each) for each in later)

        scenario.case.note("fault", f"the token from {issuer} expires")
        injection = sandbox.inject(_EXPIRED, always=True)
        injection.only = lambda request: str(request) in used and not renewed()
        for wait in (0, 0, _SECONDS * 1.1 if shortened else 0):
            if not renewed():
                await asyncio.sleep(wait)
                scenario.key = clean.tool.new_key()
                await scenario.call()
        if renewed():
            return scenario.told(passed("It got a new token."))
    if not injection.struck:
        return scenario.told(skipped("It did not use the token again."))
    # A server that goes by the clock is sound, and only a lifetime that was cut could show that.
    states_an_end = re.search(
        rb"(?i)expir|ttl|eyJ", issuer.response.body if issuer.response else b""
    )
    is_sure = not states_an_end or (shortened and shortened.struck)
    verdict = Verdict(
        Status.FAILED if is_sure else Status.WARNED,
        f"Once the token from {issuer} has expired, it never asks for another.",
        [f"new: {scenario.answers[0]}", f"later: {scenario.answers[-1]}"],
        "On a 401, sign in again and repeat the request once.",
    )
    return scenario.told(broke("stale", verdict))
