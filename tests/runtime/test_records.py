"""Which record a write may mean, and what an approval takes a record to hold."""

import sqlite3
import threading
from contextlib import closing
from dataclasses import dataclass, field
from decimal import Decimal
from operator import itemgetter
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel, SecretStr
from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from toolrig import Ambiguous, App, Approval, Resolver, Toolkit, anyone

records = Resolver("record", lambda *_: [], id=itemgetter(0), name=itemgetter(1))


@pytest.mark.parametrize(
    ("text", "record"),
    [
        ("6", (9, "Motel 6")),
        ("#6", (9, "Room #6")),
        ("٦", (9, "Motel ٦")),
        ("6", (9, "6")),
        ("inv-6", ("INV-19", "Refund of INV-6")),
        ("acme", ("globex", "Acme Holdings")),
        ("acme", ("acme-2", "Acme 2")),
        ("ann@a.example", ("bob@a.example", "Bob (for ann@a.example)")),
        ("decade", ("a1b2c3", "Copy of decade")),
        ("AB 12", ("CD 34", "Trailer of AB 12")),
    ],
)
def test_what_could_be_an_id_resolves_a_read_and_no_write(text, record):
    assert records.choose(text, [record], writes=False) == record
    with pytest.raises(Ambiguous, match="has the id"):
        records.choose(text, [record], writes=True)


@pytest.mark.parametrize(
    ("text", "record"),
    [
        ("motel", (9, "Motel 6")),
        ("Motel 6", (9, "Motel 6 Austin")),
        ("3M", (9, "3M")),
        ("pacific", ("acct_4480", "Henderson Pacific")),
        ("Acme", ("globex", "Acme")),
    ],
)
def test_what_could_not_still_resolves_a_write(text, record):
    assert records.choose(text, [record], writes=True) == record


@dataclass(slots=True)
class Slotted:
    amount: object
    tags: set = field(default_factory=lambda: {"a", "b"})


class Model(BaseModel):
    amount: SecretStr


class Guarded:
    def __init__(self, amount):
        self._price, self._lock = SimpleNamespace(amount=amount), threading.Lock()
        self._pool, self.itself = SimpleNamespace(serial=id(self)), self

    price = property(lambda self: self._price)


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"
    id: Mapped[int] = mapped_column(primary_key=True)
    lines: Mapped[list["Line"]] = relationship(back_populates="invoice", lazy="joined")


class Line(Base):
    __tablename__ = "lines"
    id: Mapped[int] = mapped_column(ForeignKey("invoices.id"), primary_key=True)
    amount: Mapped[int]
    invoice: Mapped[Invoice] = relationship(back_populates="lines", lazy="joined")


def from_an_orm(amount):
    Base.metadata.create_all(engine := create_engine("sqlite://"))
    with Session(engine) as session, session.begin():
        session.add(Invoice(id=1, lines=[Line(amount=amount)]))
    with Session(engine) as session:
        invoice = session.get(Invoice, 1)
    engine.dispose()
    return invoice


def from_sqlite(amount):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("select ? as amount", [amount]).fetchone()


def approved_after(make, before, after, **options):
    """Whether an approval of one record runs for another, each loaded afresh."""
    loads = iter([make(before), make(after)])
    found = Resolver("bill", lambda *_: [next(loads)], id=lambda _: 1, name=repr, **options)
    app = App("test")

    @app.write(allow=anyone, approval=Approval(summary=lambda: "Pay it?"))
    async def pay(bill: Annotated[object, found]) -> None:
        """Pay."""

    call = {"type": "tool_use", "id": "1", "name": "pay", "input": {"bill": "1"}}
    with Toolkit(app, journal="sqlite://") as kit:
        return kit.resume(call, kit.run(call).approval, approved=True).ok


@pytest.mark.parametrize(
    "make",
    [
        lambda amount: {"lines": [{"amount": Decimal(amount)}]},
        lambda amount: Slotted(Slotted(amount)),
        lambda amount: Model(amount=str(amount)),
        Guarded,
        from_an_orm,
        from_sqlite,
    ],
)
def test_an_approval_notices_a_change_in_any_kind_of_record_and_nothing_else(make):
    assert approved_after(make, 20, 20)
    assert not approved_after(make, 20, 20_000)


def test_a_resolver_can_say_what_counts_as_a_change():
    assert approved_after(dict, {"v": 1, "seen": 1}, {"v": 1, "seen": 2}, version=itemgetter("v"))
    assert not approved_after(dict, {"v": 1}, {"v": 2}, version=itemgetter("v"))
