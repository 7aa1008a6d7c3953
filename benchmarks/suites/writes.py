"""Durable writes over MCP and HTTP, from 16 clients, on SQLite with full sync.

The journals are made under the current folder, as a temporary one may be in memory.
"""

import asyncio
import os
import sqlite3
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.mcp_messages import post
from benchmarks.rows import Row
from benchmarks.serving import Server, serving
from benchmarks.timing import ROUNDS
from toolrig import Caller
from toolrig.contract.clock import Clock
from toolrig.journal.claims import Intent
from toolrig.journal.store import Store

CLIENTS = 16
ROUND_SECONDS = 0.6
ENTRIES = 1_000_000
DAY = 86_400
PLACEHOLDER = "#" * 32

# Settled entries of a usual size. Their slots are spread evenly, as digests are, and those
# that expire together lie far apart.
FILL = """
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < :count)
INSERT INTO toolrig_journal (slot, fingerprint, app, action, tenants, key, id, call, attempt, state,
    delivery, claimed_at, heard_at, alive_until, expires_at, outcome, failed)
SELECT printf('%s%08x%024d', :scope, n * (4294967296 / :count), n), printf('%032d', n), 'bench',
    'add_note', '[]', printf('%032d', n), printf('%036d', n), printf('%120s', '{}'),
    printf('%024d', n), 'done', 'sent', 0, 0, 0, :expires + n % 1000, CAST('"noted"' AS BLOB), 0
FROM numbers
"""


def measure() -> Iterator[Row]:
    with TemporaryDirectory(prefix=".journals-", dir=".") as folder, ExitStack() as stack:

        def ours(name: str) -> Server:
            env = {"TOOLRIG_JOURNAL": f"sqlite:///{Path(folder, name).resolve()}"}
            return stack.enter_context(serving("benchmarks.servers.one_write:on_toolrig", env))

        _fill(Path(folder, "full"), time.time() + DAY)
        peer = stack.enter_context(serving("benchmarks.servers.one_write:on_fastmcp"))
        empty, full, fastmcp = _rounds((ours("empty"), True), (ours("full"), True), (peer, False))
        yield _rate("Durable writes", empty, {"FastMCP, with no journal": fastmcp}, "1x")
        yield _rate("The same, in a journal of a million", full, {"an empty one": empty}, "0.5x")

        _fill(Path(folder, "expired"), time.time() - DAY)
        (expiring,) = _rounds((ours("expired"), True))
        yield _rate("The same, while a million expire", expiring, {"an empty one": empty}, "")
        yield Row(
            "The same: a call's time, 99th percentile",
            "ms",
            _slow_call(expiring),
            {"an empty one": _slow_call(empty)},
        )


def _rate(
    work: str, ours: list[list[float]], others: dict[str, list[list[float]]], target: str
) -> Row:
    def rate(rounds: list[list[float]]) -> float:
        return statistics.median(map(len, rounds)) / ROUND_SECONDS

    rates = {name: rate(rounds) for name, rounds in others.items()}
    return Row(work, "a second", rate(ours), rates, target, higher_is_better=True)


def _slow_call(rounds: list[list[float]]) -> float:
    return 1000 * statistics.quantiles([call for calls in rounds for call in calls], n=100)[-1]


def _fill(path: Path, expires: float) -> None:
    with closing(Store(f"sqlite:///{path}", Clock())) as store:
        store.expire(0)  # makes the tables
    scope = Intent("bench", "add_note", Caller(""), "", fingerprint="", as_sent="").slot[:-32]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA journal_mode = OFF")
        database.execute(FILL, {"count": ENTRIES, "expires": expires, "scope": scope})


def _rounds(*servers: tuple[Server, bool]) -> list[list[list[float]]]:
    """For each server, the duration of each call in each round. Rounds are taken in turn."""
    rounds = [[asyncio.run(_round(*each)) for each in servers] for _ in range(1 + ROUNDS)]
    return [list(each) for each in zip(*rounds[1:], strict=True)]  # the first one warms up


async def _round(server: Server, keyed: bool) -> list[float]:
    arguments = {"text": PLACEHOLDER} | ({"idempotency_key": PLACEHOLDER} if keyed else {})
    call = post("tools/call", {"name": "add_note", "arguments": arguments}, b"noted")
    request, durations = call.encode(server.port), []
    ends = time.perf_counter() + ROUND_SECONDS

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        with closing(writer):
            while (started := time.perf_counter()) < ends:
                writer.write(request.replace(PLACEHOLDER.encode(), os.urandom(16).hex().encode()))
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
                if call.expect not in body or b"replayed" in body:
                    raise RuntimeError(f"Unexpected answer: {body[:300]!r}")
                if (now := time.perf_counter()) < ends:
                    durations.append(now - started)

    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return durations
