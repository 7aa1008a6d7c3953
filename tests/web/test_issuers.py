"""Tokens in the shapes that well-known issuers give them, and issuers that swap their keys."""

import jwt as pyjwt
import pytest

from tests.web.shop import shop
from tests.web.test_jwt import AUDIENCE, issuer, long_pause, trusting  # noqa: F401
from toolrig import App, Context, Unauthenticated, jwt, signed_in
from toolrig.testing import Issuer, Rig

CLIENT = "3n4b5urk1ft4fl3mg5e62d9ado"
COGNITO = {"aud": None, "token_use": "access", "client_id": CLIENT}
#: The audience, the documented line, and the claims of someone in finance who may read the ledger.
SHAPES = {
    "cognito": (
        CLIENT,
        "cognito:groups",
        {**COGNITO, "cognito:groups": ["finance"], "scope": "ledger refunds"},
    ),
    "keycloak": (
        AUDIENCE,
        "realm_access.roles",
        {
            "aud": [AUDIENCE, "account"],
            "realm_access": {"roles": ["offline_access", "finance"]},
            "scope": "ledger refunds",
        },
    ),
    "keycloak's client roles": (
        AUDIENCE,
        ["realm_access.roles", "resource_access.shop.eu.roles"],
        {
            "resource_access": {"shop": {"roles": ["x"]}, "shop.eu": {"roles": ["finance"]}},
            "scope": "ledger refunds",
        },
    ),
    "okta": (AUDIENCE, "groups", {"groups": ["Everyone", "finance"], "scp": ["ledger", "refunds"]}),
    "auth0": (AUDIENCE, "permissions", {"permissions": ["finance"], "scope": "ledger refunds"}),
    "auth0's own claim": (
        AUDIENCE,
        "https://example.test/roles",
        {"https://example.test/roles": ["finance"], "scope": "ledger refunds"},
    ),
}


@pytest.mark.parametrize("name", SHAPES)
async def test_roles_and_scopes_are_read_on_every_surface(issuer, name):  # noqa: F811
    audience, claim, claims = SHAPES[name]
    scheme = jwt(issuer=issuer.url, audience=audience, algorithms=["ES256"], roles_claim=claim)
    async with Rig(shop(auth=scheme)) as rig:
        for via in rig.vias:
            client = rig.client(via=via, token=issuer.token("ada", **claims))
            assert await client.call("payroll") == {"salary": 1}
            assert await client.call("ledger") == 0


async def test_only_an_access_token_with_no_audience_goes_by_its_client(issuer):  # noqa: F811
    verify = jwt(issuer=issuer.url, audience=CLIENT, algorithms=["ES256"]).verify
    assert (await verify(issuer.token("ada", **COGNITO))).id == "ada"
    for change, says in [
        ({"client_id": "another"}, "another audience"),
        ({"client_id": None}, "another audience"),
        ({"aud": "https://another.test"}, "another audience"),
        ({"token_use": None}, "needs"),
        ({"exp": None}, "needs"),
        ({"exp": 1}, "expired"),
        ({"iss": "https://another.test"}, "another issuer"),
    ]:
        with pytest.raises(Unauthenticated, match=says):
            await verify(issuer.token("ada", **COGNITO | change))


@pytest.mark.parametrize("name", ["cognito", "keycloak", "okta", "auth0"])
async def test_a_claim_that_was_not_named_gives_no_role_and_the_log_says_so_once(
    issuer,  # noqa: F811
    name,
    caplog,
):
    audience, claim, claims = SHAPES[name]
    for options in ({}, {"roles_claim": []}):
        verify = jwt(issuer=issuer.url, audience=audience, algorithms=["ES256"], **options).verify
        for subject in ("ada", "bob"):
            assert (await verify(issuer.token(subject, **claims))).roles == set()
    assert caplog.text.count(f"roles_claim={claim!r}") == 1


class OneName(Issuer):
    """Each new key has the id that the last one had, or none."""

    naming = None

    @property
    def jwks(self):
        keys = super().jwks["keys"]
        return {"keys": [{k: v for k, v in key.items() if k != "kid"} | self._name for key in keys]}

    @property
    def _name(self):
        return {"kid": self.naming} if self.naming else {}

    def _sign(self, claims, key, algorithm):
        return pyjwt.encode(claims, key, algorithm, self._name)


@pytest.mark.parametrize("via", ["mcp", "http", "rpc", "websocket"])
@pytest.mark.parametrize("kid", ["main", None])
async def test_a_swapped_key_is_fetched_at_once_and_at_a_bounded_rate(kid, via, long_pause):  # noqa: F811
    with OneName(AUDIENCE, algorithm="ES256") as source:
        source.naming = kid
        async with Rig(shop(auth=trusting(source)), via=via) as rig:
            old = rig.client(token=source.token("ada"))
            await old.call("whoami")
            source.rotate(keep_old=False)
            assert await rig.client(token=source.token("bob")).call("whoami") == ["bob", ""]
            for _ in range(10):
                assert (await old.attempt("whoami")).error.error == "unauthenticated"
        assert source.fetches == 2


async def test_by_default_one_subject_in_two_organisations_makes_two_writes(issuer):  # noqa: F811
    app, made = App("shop", auth=trusting(issuer)), []

    @app.write(allow=signed_in)
    async def order(ctx: Context) -> str:
        """Order."""
        made.append(ctx.caller.tenant)
        return made[-1]

    async with Rig(app) as rig:
        clients = [rig.client(token=issuer.token("ada", org_id=org)) for org in "aba"]
        assert [await each.call("order", key="k") for each in clients] == ["a", "b", "a"]
    assert made == ["a", "b"]
