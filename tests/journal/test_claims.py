"""What a claim stores, and what `reconcile` gets back from it."""

import json
import sqlite3
import uuid
from contextlib import closing
from datetime import date
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from tests.journal.bank import told
from toolrig import App, Caller, Context, Resolver, Write, anyone, bearer, signed_in
from toolrig.runtime.messages import Request
from toolrig.testing import AsyncRig

TOKEN = "token-9f8e7d"


def verify(token):
    claims = {"tenant": "north", "upstream": {"auth": f"Bearer {token}"}, "session": object()}
    return Caller("ann", roles=["sales"], scopes=["pay"], claims=claims)


class Line(BaseModel):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    tags: set[str]


class Order(Write[int]):
    """Order."""

    cents: Annotated[int, AfterValidator(lambda dollars: dollars * 100)]
    card: Annotated[SecretStr, Field(validation_alias="cardNumber", exclude=True)]
    reference: uuid.UUID = Field(default_factory=uuid.uuid4)


async def test_reconcile_gets_the_stored_call_and_no_credential(tellers, sqlite_url, tmp_path):
    app, seen = App("shop", auth=bearer(verify)), []

    async def find(call: Order, ctx: Context) -> int:
        seen.append((call, ctx))
        return 1

    @app.handle(allow=signed_in, reconcile=find)
    async def order(call: Order, ctx: Context) -> int:
        seen.append((call, ctx))
        raise TimeoutError

    teller = await tellers.start(sqlite_url, app)
    await teller.call("order", {"cents": 3, "cardNumber": "4111-secret"}, "k", TOKEN)
    await app.reconcile(journal=sqlite_url)
    (first, first_ctx), (again, ctx) = seen
    assert (again.cents, again.reference) == (300, first.reference)
    assert ctx.idempotency_key == first_ctx.idempotency_key != "k"
    assert ctx.caller == Caller("ann", ["sales"], ["pay"], {"tenant": "north"})
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir())
    assert b"north" in stored
    assert TOKEN.encode() not in stored
    assert b"4111-secret" not in stored


async def test_reconcile_gets_the_defaults_that_the_handler_got_at_any_depth(tellers):
    app, seen = App("shop", auth=bearer(verify)), []

    async def add(lines: list[Line]) -> int:
        """Add."""
        seen.append(lines)
        raise TimeoutError

    app.write(allow=signed_in, reconcile=add)(add)
    teller = await tellers.start(app=app)
    for _ in "12":
        await teller.call("add", {"lines": [{"tags": ["b", "a"]}]}, "k", TOKEN)
    assert seen == [seen[0]] * 2


async def test_a_default_that_is_made_afresh_does_not_make_a_retry_another_call(tellers):
    app = App("shop", auth=bearer(verify))

    @app.write(allow=signed_in)
    async def add(line: Line, batch: uuid.UUID = Field(default_factory=uuid.uuid4)) -> int:  # noqa: B008
        """Add."""
        return 1

    teller = await tellers.start(app=app)
    await teller.call("add", {"line": {"tags": ["a", "b"]}}, "k", TOKEN)
    assert (await teller.call("add", {"line": {"tags": ["b", "a"]}}, "k", TOKEN)).replayed


async def test_a_new_optional_field_does_not_make_a_retry_another_call(tellers, sqlite_url):
    old, new = App("shop", auth=bearer(verify)), App("shop", auth=bearer(verify))

    @old.write(allow=signed_in, name="add")
    async def add(n: int) -> int:
        """Add."""
        return 1

    @new.write(allow=signed_in, name="add")
    async def add_with_note(n: int, note: str = "") -> int:
        """Add."""
        return 2

    for app in (old, new):
        teller = await tellers.start(sqlite_url, app)
        assert told(await teller.call("add", {"n": 1}, "k", TOKEN)) == 1


@pytest.fixture
def accounts():
    return {"1": "Henderson"}


def closing_app(accounts, find_with):
    resolver = Resolver(
        "account", lambda text, ctx: accounts.items(), id=lambda a: a[0], name=lambda a: a[1]
    )
    Account = Annotated[tuple, resolver]
    app = App("shop", auth=bearer(verify))

    async def by_record(account: Account) -> str:
        return account[1]

    async def by_id(account: str) -> str:
        return account

    @app.write(allow=signed_in, reconcile=by_id if find_with == "id" else by_record)
    async def close(account: Account) -> str:
        """Close an account."""
        raise TimeoutError

    return app


async def test_reconcile_gets_the_record_that_was_resolved_at_the_time(tellers, accounts):
    teller = await tellers.start(app=closing_app(accounts, "record"))
    await teller.call("close", {"account": "Henderson"}, "k", TOKEN)
    accounts.update({"1": "Renamed", "2": "Henderson"})
    again = await teller.call("close", {"account": "Henderson"}, "k", TOKEN)
    assert json.loads(again.json) == "Renamed"


@pytest.mark.parametrize(("find_with", "verdict"), [("id", "happened"), ("record", "failed")])
async def test_a_record_that_is_gone_is_still_an_id(tellers, accounts, find_with, verdict, caplog):
    teller = await tellers.start(app=closing_app(accounts, find_with))
    await teller.call("close", {"account": "Henderson"}, "k", TOKEN)
    accounts.clear()
    assert [finding.verdict for finding in await teller.build.reconcile()] == [verdict]
    assert ("let reconcile take `account: str`" in caplog.text) == (verdict == "failed")


async def test_a_scheduled_reconcile_is_given_the_tenant(tellers):
    app = App("shop")

    async def find(ctx: Context) -> list[str]:
        return [ctx.state["tenant"], ctx.caller.tenant, *ctx.state]

    @app.write(allow=anyone, reconcile=find)
    async def order() -> list[str]:
        """Order."""
        raise TimeoutError

    running = (await tellers.start(app=app)).build
    request = Request("order", {}, key="k", state={"tenant": "acme", "session": "secret"})
    await running.call(request)
    assert [finding.verdict for finding in await running.reconcile()] == ["happened"]
    assert json.loads((await running.call(request)).json) == ["acme", "acme", "tenant"]


@pytest.mark.parametrize("caller", [None, Caller("ann", claims={"account_id": 991})])
async def test_a_tenant_that_has_no_id_gets_no_write(teller, bank, caplog, caller):
    request = Request("pay", {"amount": 1}, credential=caller, key="k", state={"tenant": object()})
    assert (told(await teller.build.call(request)), bank.attempts) == ("internal", [])
    assert "Set request.state.tenant_id" in caplog.text


async def test_reconcile_outlasts_a_new_required_field(tellers, sqlite_url):
    old, new = App("shop", auth=bearer(verify)), App("shop", auth=bearer(verify))

    async def find(n: int) -> int:
        return n

    @old.write(allow=signed_in, name="add")
    async def add(n: int, note: str) -> int:
        """Add."""
        raise TimeoutError

    @new.write(allow=signed_in, name="add", reconcile=find)
    async def add_to(n: int, account: str) -> int:
        """Add."""
        return -1

    for app, answer in [(old, "outcome_unknown"), (new, 7)]:
        teller = await tellers.start(sqlite_url, app)
        assert told(await teller.call("add", {"n": 7, "note": ""}, "k", TOKEN)) == answer
    assert told(await teller.call("add", {"n": 8}, "k", TOKEN)) == "invalid_input"


async def test_a_replay_is_never_altered_by_a_validator(tellers, sqlite_url):
    outcomes = []
    for note in ("first", "first", "reworded"):
        app = App("shop", auth=bearer(verify))

        @app.write(allow=signed_in)
        async def add() -> Annotated[
            int, AfterValidator(lambda n: n * 100), Field(examples=[note])
        ]:
            """Add."""
            return 3

        outcomes.append(await (await tellers.start(sqlite_url, app)).call("add", {}, "k", TOKEN))
    assert list(map(told, outcomes)) == [300, 300, "duplicate_write"]


async def test_a_settled_entry_keeps_nothing_secret(tmp_path):
    ann = Caller("ann", claims={"email": "ann@shop.example"})
    digests = set()
    for folder in (tmp_path / "one", tmp_path / "other"):
        app = App("shop")

        @app.write(allow=signed_in, keep_result=False)
        async def mint(pin: SecretStr, label: str) -> str:
            """Mint an API key."""
            return "minted-key"

        async with AsyncRig(app, journal=f"sqlite:///{folder}/journal") as rig:
            arguments = {"pin": "4711", "label": "my-laptop" * 2000}
            await rig.client(via="process", caller=ann).call("mint", arguments, key="k")
        stored = b"".join(file.read_bytes() for file in folder.iterdir())
        assert [
            each for each in (b"minted-key", b"shop.example", b"laptop") if each in stored
        ] == []
        with closing(sqlite3.connect(folder / "journal")) as database:
            digests |= {*database.execute("SELECT fingerprint FROM toolrig_journal")}
    assert len(digests) == 2


async def test_reconcile_is_given_a_field_that_came_under_its_stand_in_name(tellers):
    app = App("shop")
    cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100), Field(alias="price[usd]")]

    async def find(price: int) -> int:
        return price

    @app.write(allow=anyone, reconcile=find)
    async def pay(price: cents) -> int:
        """Pay."""
        raise TimeoutError

    teller = await tellers.start(app=app)
    tries = [told(await teller.call("pay", {"price_usd": 3}, "k")) for _ in "12"]
    assert tries == ["outcome_unknown", 300]


async def test_a_result_is_recorded_whatever_its_schemas_examples_hold(tellers):
    app = App("shop")

    class Booking(BaseModel, json_schema_extra={"examples": [{"day": date(2027, 1, 1)}]}):
        day: date

    @app.write(allow=anyone)
    async def book() -> Booking:
        """Book."""
        return Booking(day=date(2027, 1, 2))

    teller = await tellers.start(app=app)
    assert json.loads((await teller.call("book", {}, "k")).json) == {"day": "2027-01-02"}
