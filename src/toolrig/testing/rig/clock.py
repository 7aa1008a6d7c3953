"""A clock that a test can move."""

import asyncio
import math

from toolrig.client.options import DEADLINE
from toolrig.contract.clock import Clock

_TURNS_TO_REACT = 20


class MovableClock(Clock):
    """Real time passes too, so nothing hangs where a test does not move it."""

    def __init__(self) -> None:
        super().__init__()
        self._sleepers = 0
        self._fell_asleep = asyncio.Event()

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            self._sleepers += 1
            self._fell_asleep.set()
        try:
            await super().sleep(seconds)
        finally:
            self._sleepers -= seconds > 0

    async def wait_for_sleep(self, deadline: float = DEADLINE) -> None:
        """Wait until a handler is asleep on this clock, so that `advance` is sure to wake it."""
        try:
            async with asyncio.timeout(deadline):
                while not self._sleepers:
                    self._fell_asleep.clear()
                    await self._fell_asleep.wait()
        except TimeoutError:
            raise TimeoutError(f"Nothing slept on the clock within {deadline:g} s.") from None

    async def advance(self, seconds: float) -> None:
        """Move forward. Sleeps and deadlines on the way end in order, each at its own time."""
        if not seconds >= 0:
            raise ValueError("A clock only moves forward.")
        await _let_tasks_react()
        while True:
            nearest = min(self._alarms.values(), default=math.inf) - self.offset
            step = min(seconds, max(nearest - asyncio.get_running_loop().time(), 0))
            self.offset += step
            seconds -= step
            self._ring()
            await _let_tasks_react()
            if seconds <= 0:
                return


async def _let_tasks_react() -> None:
    for _ in range(_TURNS_TO_REACT):
        await asyncio.sleep(0)
