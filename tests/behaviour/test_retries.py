"""Retries as they really come: from a careless model, after a deploy, or after a refusal."""

import re

import pytest
from pydantic import BaseModel

from tests.behaviour.people import guarded_app
from toolrig import DidNotHappen, RateLimited, signed_in

HOURS = 3600


class Card:
    """Each of `mishaps` is raised by one call, after its effect."""

    def __init__(self, *mishaps, **options):
        self.app, self.done, waiting = guarded_app(), [], list(mishaps)

        for name in ("freeze", "unfreeze"):
            self.app.write(allow=signed_in, name=name, **options)(self.handler(name, waiting))

    def handler(self, name, mishaps):
        async def change() -> str:
            """Change the card."""
            self.done.append(name)
            if mishaps:
                raise mishaps.pop(0)
            return f"change {len(self.done)}"

        return change


def as_a_model(rig, **options):
    client = rig.client(token="ada")
    return lambda name, key: client.attempt(name, {"idempotency_key": key}, **options)


@pytest.mark.verifies("toolrig:write:model-repeats")
async def test_a_models_last_write_under_a_new_key_is_refused_once(wire):
    card = Card()
    async with wire(card.app) as rig:
        send = as_a_model(rig)
        await send("freeze", "a")  # its reply goes no further than a proxy
        await rig.clock.advance(120)
        for _ in "12":
            error = (await send("freeze", "b")).error
            assert (error.error, error.outcome) == ("duplicate_write", {"result": "change 1"})
        assert "use a new key" in error.message and card.done == ["freeze"]

        for name, key in [("freeze", "c"), ("unfreeze", "d"), ("freeze", "e")]:
            assert (await send(name, key)).ok
        await rig.clock.advance(600)
        assert (await send("freeze", "f")).ok


@pytest.mark.verifies("toolrig:write:model-reuses")
@pytest.mark.parametrize("between", ["hours", "another write"])
async def test_a_models_old_key_is_no_success(wire, between):
    card = Card()
    async with wire(card.app) as rig:
        send = as_a_model(rig)
        await send("freeze", "1")
        assert (await send("freeze", "1")).replayed
        await (rig.clock.advance(8 * HOURS) if between == "hours" else send("unfreeze", "1"))
        error = (await send("freeze", "1")).error
        assert error.error == "duplicate_write" and re.search(r"\d:\d\d:\d\d UTC", error.message)
        assert (await rig.client(token="ada").attempt("freeze", key="1")).replayed
        assert (await send("freeze", "2")).ok
    assert card.done.count("freeze") == 2


@pytest.mark.verifies("toolrig:write:guard-ends")
async def test_an_unknown_writes_guard_ends_but_its_key_stays(wire, transport_name):
    async with wire(Card(TimeoutError()).app) as rig:
        ada = rig.client(token="ada")
        await ada.attempt("freeze", key="a")
        await rig.clock.advance(23 * HOURS)
        says_yes = transport_name != "cli"  # there it would be a person's answer to a prompt
        assert (await ada.attempt("freeze", approve=says_yes)).error.error == "duplicate_write"
        await rig.clock.advance(2 * HOURS)
        assert await ada.call("freeze") == "change 2"
        assert (await ada.attempt("freeze", key="a")).error.error == "outcome_unknown"


@pytest.mark.verifies("toolrig:write:another-try")
async def test_a_person_can_approve_another_try(wire, transport_name):
    card = Card(TimeoutError())
    async with wire(card.app) as rig:
        await rig.client(token="ada").attempt("freeze", key="a")
        if transport_name == "http":
            state = (await rig.client(token="ada").attempt("freeze", key="b")).error.state
            approving = rig.client(token="ada", headers={"Toolrig-Approve": state})
            assert (await approving.attempt("freeze", key="c")).error.error == "duplicate_write"
            assert (await approving.attempt("freeze", key="b")).ok
        elif transport_name == "cli":
            assert (await rig.client(token="ada").attempt("freeze", approve=True)).ok
        else:
            for nobody_agrees in ({}, {"approve": False}):
                error = (await as_a_model(rig, **nobody_agrees)("freeze", "b")).error
                assert (error.error, error.state) == ("duplicate_write", None)
            assert (await as_a_model(rig, approve=True)("freeze", "b")).ok
    assert card.done == ["freeze", "freeze"]


@pytest.mark.verifies("toolrig:write:retryable")
async def test_an_error_is_retryable_only_if_the_retry_runs(wire):
    card = Card(RateLimited(retry_after=1), DidNotHappen(RateLimited(retry_after=1)))
    async with wire(card.app) as rig:
        ada = rig.client(token="ada")
        for _ in "12":
            assert (await ada.attempt("freeze", key="a")).error.error_class == "terminal"
        assert (await ada.attempt("freeze", key="b")).error == RateLimited(retry_after=1)
        assert await ada.call("freeze", key="b") == "change 3"


@pytest.mark.verifies("toolrig:write:not-kept")
async def test_a_result_that_is_not_kept_is_told_once(wire):
    card = Card(keep_result=False)
    async with wire(card.app) as rig:
        ada = rig.client(token="ada")
        assert await ada.call("freeze", key="k") == "change 1"
        error = (await ada.attempt("freeze", key="k")).error
    assert (error.error, error.happened, error.outcome) == ("duplicate_write", True, None)
    assert card.done == ["freeze"]


@pytest.fixture
def release(wire, tmp_path):
    def release(handler):
        app = guarded_app()
        app.write(allow=signed_in, name="pay")(handler)
        return wire(app, journal=f"sqlite:///{tmp_path}/journal")

    return release


@pytest.mark.verifies("toolrig:write:deploy")
async def test_the_same_bytes_are_the_same_write_after_a_deploy(release):
    async def first(amount: int, speed: str = "slow") -> int:
        """Pay."""
        return 1 // amount

    async def new_default(amount: int, speed: str = "fast") -> int:
        """Pay."""
        return -1

    async def wider(amount: float, speed: str = "slow") -> int:
        """Pay."""
        return -1

    async def needs_more(amount: int, payee: str, speed: str = "slow") -> int:
        """Pay."""
        return -1

    paid, unknown = {"amount": 1, "speed": "slow"}, {"amount": 0, "speed": "slow"}
    async with release(first) as rig:
        await rig.client(token="ada").call("pay", paid, key="paid")
        await rig.client(token="ada").attempt("pay", unknown, key="unknown")
    for later in (new_default, wider, needs_more):
        async with release(later) as rig:
            ada = rig.client(token="ada")
            assert await ada.call("pay", paid, key="paid") == 1
            errors = [(await ada.attempt("pay", unknown, key=k)).error for k in ("unknown", "new")]
            assert [each.error for each in errors] == ["outcome_unknown", "duplicate_write"]


class Sale(BaseModel):
    price: int


class CostedSale(Sale):
    cost_price: int


class DatedSale(Sale):
    date: str


@pytest.mark.verifies("toolrig:write:deploy-result")
async def test_a_replay_fits_the_result_of_today(release):
    def returning(kind):
        async def pay() -> kind:
            """Pay."""
            return CostedSale(price=5, cost_price=3)

        return pay

    replies = []
    for kind in (CostedSale, Sale, DatedSale):
        async with release(returning(kind)) as rig:
            replies.append(await rig.client(token="ada").attempt("pay", key="k"))
    assert (replies[1].value, replies[1].replayed) == ({"price": 5}, True)
    assert replies[2].error.happened and "This write happened" in replies[2].error.message
