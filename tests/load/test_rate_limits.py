"""A rate limit means the same in memory and in Redis."""

import asyncio

import pytest

from tests.services import redis_server, redis_url  # noqa: F401
from toolrig import App, RateLimit, anyone
from toolrig.contract.clock import Clock
from toolrig.runtime.gates import MemoryCounter, RedisCounter
from toolrig.testing import Rig


@pytest.fixture(params=["memory", "redis"])
def url(request):
    return request.getfixturevalue("redis_url") if request.param == "redis" else None


@pytest.fixture
def counter(url):
    counter = RedisCounter(url) if url else MemoryCounter(Clock())
    yield counter
    counter.close()


async def test_a_window_of_under_a_second_opens_again_in_its_time(url):
    app = App("clock", rate_limits=url)

    @app.read(allow=anyone, rate_limit=RateLimit(1, per=0.1))
    def tick() -> None:
        """Do nothing."""

    async with Rig(app) as rig:
        for _ in range(3):
            assert (await rig.client().attempt("tick")).ok
            await asyncio.sleep(0.11)  # Redis's clock cannot be moved.


async def test_a_window_is_not_rounded_and_a_crowd_gets_just_its_share(counter):
    limit = RateLimit(3, per=600.25)
    waits = await asyncio.gather(*(counter.take(("a",), limit) for _ in range(10)))
    assert waits.count(None) == 3
    assert all(540 < wait <= 600.25 for wait in waits if wait is not None)
    assert await counter.take(("b",), limit) is None


async def test_redis_forgets_a_bucket_once_its_window_has_passed(redis_url, redis_server):  # noqa: F811
    counter, (client, _) = RedisCounter(redis_url), redis_server
    await counter.take(("a",), RateLimit(1, per=600))
    counter.close()
    assert [0 < client.pttl(key) <= 600_001 for key in client.keys()] == [True]  # noqa: SIM118
