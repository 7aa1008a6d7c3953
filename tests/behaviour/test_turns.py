import asyncio
from dataclasses import dataclass, replace
from typing import Annotated

import pytest

from toolrig import App, Precondition, Resolver, anyone


@dataclass
class Invoice:
    id: str
    paid: bool = False


@pytest.mark.verifies("toolrig:write:turns")
async def test_of_two_payments_that_overlap_one_pays(wire):
    app, invoice, payments = App("test"), Invoice("7"), []
    searches, both_have_looked = [], asyncio.Event()

    async def search(text, ctx):
        searches.append(found := replace(invoice))  # a copy, as a database gives
        if len(searches) == 2:
            both_have_looked.set()
        await both_have_looked.wait()
        return [found]

    invoices = Resolver("invoice", search, id=lambda each: each.id, name=lambda each: each.id)

    @app.write(allow=anyone, requires=[Precondition(lambda bill: not bill.paid, "It is paid.")])
    async def pay(bill: Annotated[Invoice, invoices], memo: str) -> None:
        """Pay an invoice."""
        payments.append(bill.id)
        invoice.paid = True

    async with wire(app) as rig, asyncio.timeout(30):
        replies = await asyncio.gather(
            *(rig.client().attempt("pay", {"bill": "7", "memo": memo}) for memo in "ab")
        )
    assert payments == ["7"]
    assert [each.error.error for each in replies if each.error] == ["precondition_failed"]
