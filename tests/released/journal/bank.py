"""The app that wrote the journal. Its names, types and defaults are part of what was stored."""

import asyncio
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated

from pydantic import BaseModel, SecretStr

from toolrig import (
    ActionError,
    App,
    Approval,
    Caller,
    Context,
    DidNotHappen,
    NotFound,
    Resolver,
    anyone,
    bearer,
)

YEARS = 365 * 86_400
CALLERS = {
    "ann-token": Caller(
        "ann", ["finance"], ["pay"], {"tenant": "north", "groups": ["a", "b"], "raw": "ann-token"}
    ),
    "zoe-token": Caller("zoë\\ü", ["clerk"], [], {"tenant": "south", "iat": 1_000_000_000}),
}


class OnHold(ActionError):
    """The account is on hold."""

    since: date


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(BaseModel):
    price: Decimal
    count: int = 1


class Receipt(BaseModel):
    account: str
    total: Decimal
    due: date
    scan: bytes


@dataclass
class Account:
    id: str
    name: str


@dataclass
class Bank:
    """What the handlers did, and what `reconcile` was given."""

    #: By amount, what a payment raises. A crash holds it until the process dies.
    mishaps: dict = field(default_factory=dict)
    #: The amounts that `reconcile` finds.
    landed: set = field(default_factory=set)
    ran: list = field(default_factory=list)
    asked: list = field(default_factory=list)


ACCOUNTS = [Account("4471", "Henderson"), Account("4480", "Ortega")]
accounts = Resolver("account", lambda text, ctx: ACCOUNTS, id=lambda a: a.id, name=lambda a: a.name)


async def pay(amount: int, ctx: Context[Bank], memo: str = "") -> str:
    """Pay an amount."""
    ctx.services.ran.append((amount, ctx.idempotency_key))
    if (mishap := ctx.services.mishaps.get(amount)) == "crash":
        await asyncio.Event().wait()
    if mishap:
        raise mishap
    return f"Paid {amount}."


def find_payment(amount: int, ctx: Context[Bank]) -> str:
    ctx.services.asked.append((amount, ctx.caller, ctx.idempotency_key))
    if amount not in ctx.services.landed:
        raise DidNotHappen
    return f"Found {amount}."


def invoice(
    account: Annotated[Account, accounts],
    lines: list[Line],
    due: date,
    tags: set[str],
    scan: bytes,
    pin: SecretStr,
    ctx: Context[Bank],
    speed: Speed = Speed.SLOW,
    note: str | None = None,
) -> Receipt:
    """Send an invoice."""
    ctx.services.ran.append((account.id, ctx.idempotency_key))
    if mishap := ctx.services.mishaps.get(account.id):
        raise mishap
    return _receipt(account, lines, due, scan)


def find_invoice(
    account: Account,
    lines: list[Line],
    due: date,
    tags: set[str],
    scan: bytes,
    pin: SecretStr,
    speed: Speed,
    ctx: Context[Bank],
) -> Receipt:
    ctx.services.asked.append((tags, pin.get_secret_value(), speed))
    return _receipt(account, lines, due, scan)


def _receipt(account, lines, due, scan):
    total = sum(line.price * line.count for line in lines)
    return Receipt(account=account.id, total=total, due=due, scan=scan)


def build(name="bank", keep_writes=1000 * YEARS):
    app = App(name, auth=bearer(CALLERS.get), keep_writes=keep_writes)
    app.write(allow=anyone, errors=[OnHold], reconcile=find_payment)(pay)
    app.write(allow=anyone, name="pay_blind")(pay)
    app.write(allow=anyone, name="pay_approved", approval=Approval())(pay)
    app.write(allow=anyone, reconcile=find_invoice)(invoice)
    return app


app = build()

# What the calls that made the journal were given.
INVOICE = {
    "account": "Henderson",
    "lines": [{"price": "4.35", "count": 2}, {"price": "10"}],
    "due": "2001-10-31",
    "tags": ["b", "ü", "a"],
    "scan": "+/8A",
    "pin": "pin-4711",
    "speed": "fast",
}
ODD_KEY = 'clé "1" \\ 鍵'
MISHAPS = {
    3: OnHold(since=date(2001, 9, 1)),
    4: NotFound("No such payee."),
    5: DidNotHappen(),
    **dict.fromkeys([10, 11, 12, 13, 14, 15, 16, "4480"], TimeoutError()),
    **dict.fromkeys([30, 31, 32], "crash"),
}
