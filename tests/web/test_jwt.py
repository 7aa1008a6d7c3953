"""Real tokens from the test issuer, judged by the real verifiers."""

import asyncio
import threading
import time

import pytest

from tests.web.shop import shop
from toolrig import Caller, DefinitionError, Unauthenticated, Unavailable, jwt
from toolrig.surfaces.auth import key_sets, tokens
from toolrig.surfaces.auth.key_sets import FRESH_FOR, PAUSE, USABLE_FOR, KeySet, read_keys
from toolrig.testing import Issuer, Rig

AUDIENCE = "http://localhost:8000"
ELSEWHERE = "https://id.example.test"


@pytest.fixture
def issuer():
    with Issuer(AUDIENCE, algorithm="ES256") as issuer:
        yield issuer


@pytest.fixture
def long_pause(monkeypatch):
    """So that no count of fetches depends on how fast this machine is."""
    monkeypatch.setattr(key_sets, "PAUSE", 3600)


def trusting(issuer, **options):
    return jwt(issuer=issuer.url, audience=AUDIENCE, algorithms=[issuer.algorithm], **options)


@pytest.mark.parametrize(
    ("algorithm", "source"),
    [("RS256", "key"), ("ES256", "jwks"), ("EdDSA", "discovery"), ("PS256", "jwks")],
)
async def test_a_good_token_gets_in_and_each_bad_one_is_401(algorithm, source, long_pause):
    with Issuer(AUDIENCE, algorithm=algorithm) as issuer:
        sources = {"key": {"key": issuer.public_key}, "jwks": {"jwks": issuer.jwks_url}}
        async with Rig(shop(auth=trusting(issuer, **sources.get(source, {}))), via="http") as rig:
            good = issuer.token("ada", roles=["finance"], scopes=["ledger", "refunds"])
            assert await rig.client(token=good).call("ledger") == 0
            assert await rig.client(token=good).call("payroll") == {"salary": 1}
            short = await rig.client(token=issuer.token(scopes=["ledger"])).attempt("ledger")
            assert (short.status, short.error.scopes) == (403, ["ledger", "refunds"])
            for fault, token in issuer.bad_tokens().items():
                reply = await rig.client(token=token).attempt("whoami")
                assert (fault, reply.status) == (fault, 401)
                assert 'error="invalid_token"' in reply.challenge
        assert issuer.fetches == (0 if source == "key" else 2)  # again for the wrong key


async def test_a_refusal_says_why_and_quotes_nothing(issuer):
    verify, good = trusting(issuer).verify, issuer.token()
    for token, says in [
        (issuer.token(expires_in=-1), "expired"),
        (issuer.token(aud=AUDIENCE + "/other"), "another audience"),
        (issuer.token(iss=issuer.url[:-1]), "another issuer"),
        (issuer.token(sub=None), "no subject"),
        (issuer.token(sub=7), "not a valid JWT"),
        (issuer.token(exp=[1]), "not a valid JWT"),
        (issuer.token(exp=float("inf")), "not a valid JWT"),
        (good[:-20], "not"),
        (good + "é\ud800", "not a valid JWT"),
        ("a.b.c", "not a valid JWT"),
        (issuer.token(padding="x" * 40_000), "not a valid JWT"),
    ]:
        with pytest.raises(Unauthenticated, match=says):
            await verify(token)


async def test_claims_become_the_caller(issuer):
    token = issuer.token(
        "ada", scp=["a", 1], aud=["other", AUDIENCE], iat=time.time() + 60, org="x"
    )
    caller = await trusting(issuer).verify(token)
    assert (caller.id, caller.scopes, caller.claims["org"]) == ("ada", {"a"}, "x")

    async def by_org(claims):
        return Caller(claims.pop("org"))

    verify = trusting(issuer, caller=by_org).verify
    assert [(await verify(token)).id for _ in range(2)] == ["x", "x"]


async def test_a_token_that_was_good_is_checked_again_once_it_expires(issuer, monkeypatch):
    verify, token, decoded = trusting(issuer).verify, issuer.token(expires_in=60), []
    decode, now = tokens.pyjwt.decode, time.time()
    monkeypatch.setattr(
        tokens.pyjwt, "decode", lambda *a, **k: decoded.append(1) or decode(*a, **k)
    )
    await verify(token)
    await verify(token)
    assert len(decoded) == 1
    monkeypatch.setattr(time, "time", lambda: now + 61)
    await verify(token)
    assert len(decoded) == 2


async def test_a_shared_secret():
    secret = "s" * 32
    scheme = jwt(issuer="me", audience="you", key=secret, algorithms=["HS256"])
    claims = {"iss": "me", "aud": "you", "sub": "ada", "exp": time.time() + 60}
    assert (await scheme.verify(tokens.pyjwt.encode(claims, secret))).id == "ada"
    assert scheme.discovery is None


async def test_a_new_key_is_fetched_once_and_a_withdrawn_one_stops_working(issuer, long_pause):
    verify, old = trusting(issuer).verify, issuer.token()
    await verify(old)
    issuer.rotate(keep_old=False)
    assert all(await asyncio.gather(*(verify(issuer.token()) for _ in range(20))))
    with pytest.raises(Unauthenticated):
        await verify(old)
    assert issuer.fetches == 2


async def test_unknown_keys_cannot_make_the_server_fetch_again_and_again(issuer, long_pause):
    verify = trusting(issuer).verify
    for _ in range(20):
        with pytest.raises(Unauthenticated):
            await verify(Issuer(AUDIENCE, url=issuer.url, algorithm="ES256").token())
    assert issuer.fetches == 2


@pytest.mark.parametrize("via", ["mcp", "http"])
async def test_an_unreachable_issuer_is_503(issuer, via, long_pause):
    issuer.down = True
    async with Rig(shop(auth=trusting(issuer, jwks=issuer.jwks_url)), via=via) as rig:
        for _ in range(3):
            reply = await rig.client(token=issuer.token()).attempt("whoami")
            assert (reply.status, reply.error.error, reply.challenge) == (503, "unavailable", None)
    assert issuer.fetches == 1


async def test_while_the_issuer_is_down_known_keys_work_and_new_ones_are_503(issuer):
    verify = trusting(issuer).verify
    await verify(issuer.token("ada"))
    issuer.down = True
    known = issuer.token("bob")
    issuer.rotate()
    with pytest.raises(Unavailable):
        await verify(issuer.token())
    assert (await verify(known)).id == "bob"


async def test_metadata_that_names_another_issuer_is_not_believed(issuer, caplog):
    scheme = jwt(issuer=issuer.url + "/", audience=AUDIENCE, algorithms=["ES256"])
    with pytest.raises(Unavailable):
        await scheme.verify(issuer.token())
    assert "calls itself" in caplog.text


async def test_keys_age_and_a_fetch_holds_up_neither_the_loop_nor_calls_with_known_keys():
    now, answers, release = 0, [["first"], ["second"], OSError(), ["third"]], threading.Semaphore(0)

    def fetch():
        assert release.acquire(timeout=10)
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    keys = KeySet(fetch, lambda: now)
    impatient, patient = (asyncio.create_task(keys.current()) for _ in range(2))
    await asyncio.sleep(0)
    impatient.cancel()
    release.release()
    assert await patient == ["first"]
    now += FRESH_FOR + 1
    assert await keys.current() == ["first"]
    joining = asyncio.create_task(keys.after_miss())
    await asyncio.sleep(0)
    release.release(3)
    assert await joining == ["second"]
    now += USABLE_FOR + 1
    for _ in range(2):
        with pytest.raises(Unavailable):
            await keys.current()
    now += PAUSE + 1
    assert await keys.current() == ["third"]


def test_keys_that_cannot_be_used_are_passed_over(issuer):
    (good,) = issuer.jwks["keys"]
    others = [7, {}, {"kty": "oct", "k": "AA"}, good | {"use": "enc"}, good | {"x": "?"}]
    assert [key.id for key in read_keys({"keys": [*others, good]}, ["ES256"])] == [good["kid"]]


async def test_the_resource_is_the_audience_where_that_covers_it(issuer):
    async with Rig(shop(auth=trusting(issuer))) as rig:
        found = (await rig.request("GET", "/.well-known/oauth-protected-resource/mcp")).json()
    assert (found["resource"], found["authorization_servers"]) == (AUDIENCE, [issuer.url])


def test_mistakes_are_told_at_once(issuer):
    for options, says in [
        ({"audience": None}, "audience"),
        ({"issuer": ""}, "issuer"),
        ({"algorithms": ["none"]}, "algorithms"),
        ({"algorithms": ["HS256"]}, "secret"),
        ({"jwks": "http://id.example.test/keys"}, "https"),
        ({"roles_claim": "groups", "caller": print}, "not both"),
        ({"key": "k", "jwks": ELSEWHERE}, "not both"),
        ({"key": issuer.public_key}, "not one for RS256"),
        ({"key": issuer.public_key, "algorithms": ["ES256", "HS256"]}, "not one for HS256"),
        ({"key": "short", "algorithms": ["HS256"]}, "32 bytes"),
    ]:
        with pytest.raises(DefinitionError, match=says):
            jwt(**{"issuer": ELSEWHERE, "audience": AUDIENCE, **options})


async def test_a_production_app_is_tested_with_its_own_settings_and_only_the_keys_swapped():
    issuer = Issuer(AUDIENCE, url=ELSEWHERE, algorithm="ES256")
    app = shop(auth=trusting(issuer, caller=lambda claims: Caller(claims["sub"].upper())))
    async with Rig(app, verify=issuer.verifier(app)) as rig:
        old = rig.client(token=issuer.token("ada"))
        assert await old.call("whoami") == ["ADA", ""]
        assert (await old.attempt("whoami", token=issuer.token(aud="other"))).status == 401
        issuer.rotate(keep_old=False)
        assert (await old.attempt("whoami")).status == 401


@pytest.mark.parametrize("keys", ["swapped", "fetched"])
async def test_fastmcps_verifier_takes_the_same_tokens(issuer, keys):
    from fastmcp import FastMCP
    from fastmcp.server.auth.providers.jwt import JWTVerifier

    own = JWTVerifier(
        jwks_uri=issuer.jwks_url, issuer=issuer.url, audience=AUDIENCE, algorithm="ES256"
    )
    server = FastMCP("theirs", auth=own)
    server.tool(lambda: "in", name="enter")
    async with Rig(server, verify=issuer.verifier(server) if keys == "swapped" else None) as rig:
        assert await rig.client(token=issuer.token()).call("enter") == "in"
        bad = issuer.bad_tokens()
        for fault in ("expired", "wrong_audience", "wrong_issuer", "wrong_key", "unsigned"):
            assert (await rig.client(token=bad[fault]).attempt("enter")).status == 401
    assert issuer.fetches == (keys == "fetched")
