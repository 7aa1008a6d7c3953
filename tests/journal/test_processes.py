"""Real server processes that share a journal, and are killed, stopped or starved of disk."""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import pytest

from tests.services import free_port
from toolrig import AsyncClient
from toolrig.client import NoAnswer
from toolrig.contract.clock import Clock
from toolrig.journal.store import Store

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and prlimit")

REPLICA = Path(__file__).with_name("replica.py")
KILLS = 24


class Deployment(AsyncExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        for name in ("payments", "started", "exits"):
            (folder / name).touch()

    def run(self, arguments, env, **options):
        process = subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=os.environ | env,
            start_new_session=True,
            **options,
        )
        self.enter_context(process)
        self.callback(self._kill_group, process)
        return process

    async def replicas(self, count, **env):
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
        descriptors = [self.enter_context(listener).fileno() for listener in listeners]
        self.run([REPLICA, *map(str, descriptors)], env, pass_fds=descriptors)
        return [await self.client(listener.getsockname()[1]) for listener in listeners]

    async def client(self, port):
        client = AsyncClient(f"http://127.0.0.1:{port}/mcp", token="ann")
        self.push_async_callback(client.aclose)
        await eventually(lambda: client.attempt("process_id", {}))
        return client

    def lines(self, name):
        return (self.folder / name).read_text().splitlines()

    def paid(self):
        return sorted(int(line.split()[0]) for line in self.lines("payments"))

    async def held(self, count, calls):
        """Start the calls, and return their tasks when `count` handlers are waiting."""

        async def all_started():
            return len(self.lines("started")) == before + count

        before = len(self.lines("started"))
        (self.folder / "hold").touch()
        tasks = [asyncio.ensure_future(call) for call in calls]
        await eventually(all_started, pause=0.01)
        return tasks

    def let_go(self):
        (self.folder / "hold").unlink()

    @staticmethod
    def _kill_group(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


async def eventually(attempt, pause=0.1):
    """Retry, as a patient client does, until there is an answer that is not false."""
    async with asyncio.timeout(120):
        while True:
            with suppress(NoAnswer):
                if answer := await attempt():
                    return answer
            await asyncio.sleep(pause)


@pytest.fixture
async def deployment(tmp_path):
    async with Deployment(tmp_path) as deployment:
        yield deployment


async def test_every_write_happens_once_though_processes_are_killed_mid_write(deployment, url):
    clients = await deployment.replicas(2, TOOLRIG_JOURNAL=url)

    async def pay(amount, die, tried):
        turns = itertools.count(amount)

        async def attempt():
            turn = next(turns)
            key = f"{amount}/{turn}" if amount % 5 < 2 else str(amount)  # some act as models do
            try:
                reply = await clients[turn % 2].attempt(
                    "pay", {"amount": amount, "die": die}, key=key
                )
            finally:
                tried.set()
            return {"result": reply.value} if reply.ok else getattr(reply.error, "outcome", None)

        assert await eventually(attempt, pause=0.5) == {"result": amount}

    amounts = itertools.count()
    async with asyncio.TaskGroup() as writes:
        for point in ["before", "after"] * (KILLS // 2):
            for die in ("never", "never", point):
                writes.create_task(pay(next(amounts), die, tried := asyncio.Event()))
            await tried.wait()
    assert deployment.lines("exits") == [str(-signal.SIGKILL)] * KILLS
    assert deployment.paid() == list(range(3 * KILLS))


async def test_two_processes_take_turns_at_a_record(deployment, url):
    clients = await deployment.replicas(2, TOOLRIG_JOURNAL=url)
    replies = await asyncio.gather(
        *(clients[n % 2].attempt("pay_once", {"amount": n // 4}) for n in range(12))
    )
    assert deployment.paid() == [0, 1, 2]
    assert [each.error.error for each in replies if each.error] == ["precondition_failed"] * 9


async def test_two_replicas_share_keys_rate_limits_and_approvals(
    deployment, postgres_url, redis_url
):
    one, other = await deployment.replicas(
        2, TOOLRIG_JOURNAL=postgres_url, TOOLRIG_RATE_LIMITS=redis_url
    )
    assert await one.call("process_id", {}) != await other.call("process_id", {})

    await one.call("pay", {"amount": 1}, key="k")
    assert (await other.attempt("pay", {"amount": 1}, key="k")).replayed

    await one.call("pay_limited", {"amount": 2})
    await other.call("pay_limited", {"amount": 3})
    assert (await one.attempt("pay_limited", {"amount": 0})).error.error == "rate_limited"

    call = {"name": "pay_approved", "arguments": {"amount": 4, "idempotency_key": "k"}}
    call["_meta"] = {"io.modelcontextprotocol/clientCapabilities": {"elicitation": {"form": {}}}}
    asked = (await one.request("tools/call", call)).result
    call["requestState"] = asked["requestState"]
    call["inputResponses"] = {name: {"action": "accept"} for name in asked["inputRequests"]}
    for replica in (other, one):
        assert (await replica.request("tools/call", call)).result["structuredContent"] == 4
    assert deployment.paid() == [1, 2, 3, 4]


async def test_a_full_disk_stops_writes_but_not_reads_and_loses_nothing(deployment, sqlite_url):
    import resource

    (client,) = await deployment.replicas(1, TOOLRIG_JOURNAL=sqlite_url)
    process = await client.call("process_id", {})

    def pay(amount):
        return client.attempt("pay_blind", {"amount": amount}, key=str(amount))

    async def replayed():
        return (await pay(1)).replayed

    (running,) = await deployment.held(1, [pay(1)])
    before = resource.prlimit(process, resource.RLIMIT_FSIZE)
    resource.prlimit(process, resource.RLIMIT_FSIZE, (1000, before[1]))  # no page fits
    deployment.let_go()
    assert (await running).value == 1
    assert (await pay(2)).error.error == "unavailable"
    assert await client.call("process_id", {}) == process
    assert deployment.paid() == [1]

    resource.prlimit(process, resource.RLIMIT_FSIZE, before)
    await eventually(replayed)
    assert (await pay(2)).value == 2
    assert deployment.paid() == [1, 2]


async def test_sigterm_under_load_finishes_and_records_running_writes(deployment, sqlite_url):
    async def stopped_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    port, env = free_port(), {"TOOLRIG_JOURNAL": sqlite_url}
    server = deployment.run(["-m", "toolrig", "serve", f"{REPLICA}:app", f"--port={port}"], env)
    client = await deployment.client(port)
    calls = [client.call("pay_blind", {"amount": n}, key=str(n)) for n in range(40)]
    tasks = await deployment.held(40, calls)
    for task in tasks[20:]:
        task.cancel()
    await asyncio.wait(tasks[20:])
    server.terminate()
    await eventually(stopped_listening, pause=0.01)
    deployment.let_go()
    assert await asyncio.gather(*tasks[:20]) == list(range(20))
    await asyncio.to_thread(server.wait, 60)
    assert deployment.paid() == list(range(40))
    with closing(Store(sqlite_url, Clock())) as store:
        assert [entry.state for entry in store.search()[1]] == ["done"] * 40
