"""Async code for blocking callers, and things that must begin and end in one task."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, ParamSpec, TypeVar

__tracebackhide__ = True

_SECONDS_TO_CLEAN_UP = 5

P = ParamSpec("P")
T = TypeVar("T")


class Portal:
    """The loop starts on first use, and runs between calls too."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._closed = False

    def run(self, work: Callable[P, Coroutine[Any, Any, T]], *args: P.args, **named: P.kwargs) -> T:
        finished = threading.Lock()
        finished.acquire()
        tasks: list[asyncio.Task[T]] = []

        def begin() -> None:
            tasks.append(loop.create_task(work(*args, **named)))
            tasks[0].add_done_callback(lambda _: finished.release())

        with self._lock:  # Work is queued before `close` stops the loop, or not at all.
            loop, thread = self._running or self._start()
            if threading.current_thread() is thread:
                raise RuntimeError(
                    "A blocking call from a handler or a callback would wait for itself."
                    " Use an AsyncClient there."
                )
            loop.call_soon_threadsafe(begin)
        try:
            # In slices, as a signal that reaches another thread does not end the wait.
            while not finished.acquire(timeout=0.2):
                pass
        except BaseException:  # Such as Ctrl-C.
            loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
            # Let it clean up in order: `close` would also cancel the tasks that this relies on.
            finished.acquire(timeout=_SECONDS_TO_CLEAN_UP)
            raise
        return tasks[0].result()

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        with self._lock:
            running, self._running, self._closed = self._running, None, True
        if running:
            loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            thread.join()

    def _start(self) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
        if self._closed:
            raise RuntimeError("This client is closed.")
        loop = asyncio.new_event_loop()
        thread = threading.Thread(target=_serve, args=[loop], name="toolrig", daemon=True)
        thread.start()
        self._running = loop, thread
        return self._running


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    try:
        while not _ran_until_stopped(loop):
            pass
        if left := asyncio.all_tasks(loop):
            for task in left:
                task.cancel()
            loop.run_until_complete(asyncio.wait(left, timeout=_SECONDS_TO_CLEAN_UP))
        closing = loop.create_task(loop.shutdown_asyncgens())
        loop.run_until_complete(asyncio.wait([closing], timeout=_SECONDS_TO_CLEAN_UP))
    finally:
        loop.close()


def _ran_until_stopped(loop: asyncio.AbstractEventLoop) -> bool:
    try:
        loop.run_forever()
    except (SystemExit, KeyboardInterrupt):
        return False  # asyncio lets these out of a task. The task's own caller gets them too.
    return True


class Held(Generic[T]):
    """Keeps a context manager open in a task of its own.

    A task group must be left by the task that entered it, and pytest-asyncio tears a fixture
    down in another task than the one that set it up.
    """

    def __init__(self, manager: AbstractAsyncContextManager[T]) -> None:
        loop = asyncio.get_running_loop()
        self._entered: asyncio.Future[T] = loop.create_future()
        self._released = asyncio.Event()
        self._task = loop.create_task(self._hold(manager))

    async def value(self) -> T:
        """What the manager gave. Raises what it raised on entry."""
        return await asyncio.shield(self._entered)

    async def aclose(self) -> None:
        self._released.set()
        if self._entered.cancel():
            self._task.cancel()
            await asyncio.wait([self._task])
        elif not self._task.cancelled():
            await self._task

    async def _hold(self, manager: AbstractAsyncContextManager[T]) -> None:
        try:
            async with manager as value:
                self._entered.set_result(value)
                await self._released.wait()
        except Exception as error:
            if self._entered.done():
                raise
            self._entered.set_exception(error)
        finally:
            self._entered.cancel()
