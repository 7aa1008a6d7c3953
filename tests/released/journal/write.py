"""How the journals were made: `python -m tests.released.journal.write`, with toolrig 0.1.0."""

import asyncio
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.released.journal import bank
from tests.services import running_postgres
from toolrig.client import ConnectionLost
from toolrig.testing import Rig

HERE = Path(__file__).parent
THEN = 1_000_000_000


async def write_and_crash(url):
    async with Rig(bank.build(keep_writes=60), services=bank.Bank(), journal=url) as rig:
        rig.clock.offset = THEN - time.time()
        await rig.client(token="ann-token").call("pay", {"amount": 40}, key="expired")

    async with Rig(bank.build("other"), services=bank.Bank(), journal=url) as rig:
        rig.clock.offset = THEN - time.time()
        await rig.client(token="ann-token").call("pay", {"amount": 41}, key="succeeded")

    services = bank.Bank(bank.MISHAPS)
    async with Rig(bank.app, services=services, journal=url) as rig:
        rig.clock.offset = THEN - time.time()
        ann, zoe, nobody = (rig.client(token=each) for each in (*bank.CALLERS, None))
        for client, action, amount, key in [
            (ann, "pay", 1, "succeeded"),
            (nobody, "pay", 2, "succeeded"),
            (ann, "pay", 3, "declared-error"),
            (ann, "pay", 4, "built-in-error"),
            (ann, "pay", 5, "free"),
            (zoe, "pay", 6, bank.ODD_KEY),
            (ann, "pay_approved", 7, "approved"),
            (ann, "pay", 10, "unknown-landed"),
            (zoe, "pay", 11, "unknown-not-landed"),
            (nobody, "pay", 12, "unknown-signed-out"),
            (ann, "pay_blind", 13, "unknown-blind"),
            (nobody, "pay_blind", 14, "unknown-blind-signed-out"),
            (ann, "pay_blind", 15, "settled-result"),
            (ann, "pay_blind", 16, "settled-failed"),
        ]:
            await client.attempt(action, {"amount": amount}, key=key, approve=True)
        await ann.attempt("invoice", bank.INVOICE, key="invoice")
        await ann.attempt("invoice", bank.INVOICE | {"account": "Ortega"}, key="invoice-unknown")
        for client, amount, key in [(ann, 20, "lost"), (nobody, 21, "lost"), (ann, 22, "told")]:
            with suppress(ConnectionLost):
                await client.call("pay", {"amount": amount}, key=key, lose_reply=True)
        await ann.attempt("pay", {"amount": 22}, key="duplicate")

        settle = [sys.executable, "-m", "toolrig", "journal", "settle", "--journal", url]
        for how in (["result", "--result", '"By hand."'], ["failed", "--failed", "Closed."]):
            app = "tests.released.journal.bank:app"
            subprocess.run([*settle, app, f"settled-{how[0]}", *how[1:]], check=True)

        before = len(services.ran)
        running = [
            asyncio.create_task(client.attempt(action, {"amount": amount}, key=key))
            for client, action, amount, key in [
                (ann, "pay", 30, "running-landed"),
                (nobody, "pay", 31, "running-not-landed"),
                (zoe, "pay_blind", 32, "running-blind"),
            ]
        ]
        while len(services.ran) < before + len(running):
            await asyncio.sleep(0.1)
        os._exit(0)


def main():
    writer = [sys.executable, "-m", __spec__.name]
    file = HERE / "format-1.sqlite3"
    subprocess.run([*writer, f"sqlite:///{file}"], check=True)
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    with running_postgres() as server:
        subprocess.run([*writer, server.url], check=True)
        options = ["--column-inserts", "--no-owner", server.url]
        dump = subprocess.check_output([server.programs / "pg_dump", *options], text=True)
    # Only the statements are kept, and they go to whichever schema is current.
    lines = [each for each in dump.splitlines() if not re.match(r"--|\\|SET |SELECT |$", each)]
    (HERE / "format-1.sql").write_text("\n".join(lines).replace(" public.", " ") + "\n")


if __name__ == "__main__":
    asyncio.run(write_and_crash(sys.argv[1])) if sys.argv[1:] else main()
