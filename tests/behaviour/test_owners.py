"""Whose write it is."""

from types import SimpleNamespace

import pytest

from toolrig import App, Approval, Caller, RateLimit, anyone, bearer, signed_in
from toolrig.client import ConnectionLost
from toolrig.testing import Rig


def shop(**options):
    """A token names a tenant of Ann's. The first cart is opened, but its answer is lost."""
    app, carts = App("shop", auth=bearer(lambda org: Caller("ann", claims={"org_id": org}))), []

    @app.write(**{"allow": anyone, **options})
    async def open_cart(fail: bool = False) -> str:
        """Open a cart."""
        carts.append(f"cart-{len(carts)}")
        if fail and len(carts) == 1:
            raise ConnectionError
        return carts[-1]

    return app, carts


def behind(app, change):
    inner = app.asgi()

    async def outer(scope, receive, send):
        if scope["type"] != "lifespan":
            change(scope, {name.decode(): text.decode() for name, text in scope["headers"]})
        await inner(scope, receive, send)

    return outer


@pytest.mark.verifies("toolrig:write:tenant-claim")
async def test_one_subject_in_two_organisations_is_two_callers(wire):
    app, _ = shop(allow=signed_in, rate_limit=RateLimit(3, per=60))
    async with wire(app) as rig:
        acme, globex = rig.client(token="acme"), rig.client(token="globex")
        assert (await acme.attempt("open_cart", {"fail": True})).error.error == "outcome_unknown"
        assert await globex.call("open_cart", {"fail": True}) == "cart-1"
        told = [await each.call("open_cart", key="k") for each in (acme, globex, acme, globex)]
    assert told == ["cart-2", "cart-3", "cart-2", "cart-3"]


@pytest.mark.verifies("toolrig:write:tenant-state")
@pytest.mark.parametrize("token", [None, "one-directory"])
async def test_a_tenant_on_the_request_is_part_of_the_caller(wire, token):
    def place(scope, headers):
        scope["state"] = {"tenant": SimpleNamespace(id=headers.get("x-tenant"))}

    async with wire(behind(shop()[0], place)) as rig:
        clients = [rig.client(token=token, headers={"x-tenant": name}) for name in "aba"]
        told = [await each.call("open_cart", key="k") for each in clients]
    assert told == ["cart-0", "cart-1", "cart-0"]


@pytest.mark.verifies("toolrig:write:signed-out")
async def test_a_visitor_learns_nothing_of_a_write_whose_caller_hung_up(wire):
    app, _ = shop()
    async with wire(app) as rig:
        with pytest.raises(ConnectionLost):
            await rig.client().call("open_cart", key="key-of-ann", lose_reply=True)
        await rig.idle()
        await rig.clock.advance(2)
        held = await rig.client().attempt("open_cart", key="key-of-bob")
        assert held.error.error == "duplicate_write"
        assert b"key-of-ann" not in held.body and b"cart-0" not in held.body
        assert await rig.client().call("open_cart", key="key-of-bob") == "cart-1"
        assert await rig.client().call("open_cart", key="key-of-ann") == "cart-0"


@pytest.mark.verifies("toolrig:write:signed-out")
async def test_an_unknown_write_holds_up_one_visitor(wire):
    async with wire(shop()[0]) as rig:
        replies = [await rig.client().attempt("open_cart", {"fail": True}) for _ in range(4)]
    told = [each.error.error if each.error else each.value for each in replies]
    assert told == ["outcome_unknown", "duplicate_write", "cart-1", "cart-2"]


@pytest.mark.verifies("toolrig:write:signed-out")
async def test_from_another_address_only_a_long_key_is_replayed(wire):
    def place(scope, headers):
        scope["client"] = (headers.get("x-from"), 1)

    async with wire(behind(shop()[0], place)) as rig:
        ann, bob = (rig.client(headers={"x-from": name}) for name in ("here", "there"))
        await ann.call("open_cart", key="1")
        held = await bob.attempt("open_cart", key="1")
        assert (held.ok, b"cart-0" in held.body) == (False, False)
        assert [await each.call("open_cart", key="f" * 32) for each in (ann, bob)] == ["cart-1"] * 2


@pytest.mark.verifies("toolrig:write:signed-out")
async def test_two_models_behind_one_proxy_that_pick_one_key_share_no_outcome(wire, transport_name):
    async with wire(shop()[0]) as rig:
        ann, bob = rig.client(), rig.client()
        assert await ann.call("open_cart", {"idempotency_key": "1"}) == "cart-0"
        held = await bob.attempt("open_cart", {"idempotency_key": "1"})
        if transport_name.startswith("mcp"):
            assert (held.ok, b"cart-0" in held.body) == (False, False)
            assert await bob.call("open_cart", {"idempotency_key": "2"}) == "cart-1"
        else:
            assert held.replayed


async def test_an_approval_is_of_no_use_in_another_tenant():
    app, carts = shop(allow=signed_in, approval=Approval())
    async with Rig(app, via="http") as rig:
        state = (await rig.client(token="acme").attempt("open_cart", key="k")).error.state
        for org, runs in [("globex", False), ("acme", True)]:
            approving = rig.client(token=org, headers={"Toolrig-Approve": state})
            assert (await approving.attempt("open_cart", key="k")).ok == runs
    assert carts == ["cart-0"]
