"""Runs the reactor in an event loop, and wakes the tasks whose operations have finished."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import time
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from . import _weft

_Result = TypeVar("_Result")

# Results that are ready skip the loop. After this many seconds of nothing else, it gets a turn.
_HOLD_MAX = 0.001
# So that a task that has only computed for long does not pay for that turn.
_CALLS_PER_CHECK = 16


def _wake(future: asyncio.Future[bool], has_finished: bool) -> None:
    if not future.done():
        future.set_result(has_finished)


class Driver:
    """One loop's reader of weft's descriptor, for as long as it has endpoints or operations."""

    _by_loop: ClassVar[weakref.WeakValueDictionary[int, Driver]] = weakref.WeakValueDictionary()

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._sleeper: _weft.Sleeper | None = None
        self._endpoints = 0
        self._futures: dict[int, asyncio.Future[bool]] = {}
        self._turn_is_due = False
        self._calls = 0
        self._held_since = 0.0

    @classmethod
    def join(cls) -> Driver:
        """Return the running loop's driver, for one more endpoint."""
        loop = asyncio.get_running_loop()
        driver = cls._by_loop.setdefault(id(loop), cls(loop))
        if driver._sleeper is None:
            driver._sleeper = _weft.Sleeper()
            loop.add_reader(driver._sleeper.fileno(), driver._on_readable)
            driver._schedule_turn()
        driver._endpoints += 1
        return driver

    def leave(self) -> None:
        """Count one endpoint less."""
        self._endpoints -= 1
        self._stop_if_unused()

    def leave_from_any_thread(self) -> None:
        """Count one endpoint less, from the garbage collector. The loop may be closed."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.leave)

    def has_ended(self) -> bool:
        """Tell whether the loop is closed."""
        return self._loop.is_closed()

    def _stop_if_unused(self) -> None:
        if self._sleeper and not self._endpoints and not self._futures:
            self._loop.remove_reader(self._sleeper.fileno())
            self._sleeper = None

    def _schedule_turn(self) -> None:
        if not self._turn_is_due:
            self._turn_is_due = True
            self._loop.call_soon(self._turn)

    def _on_readable(self) -> None:
        if not self._turn_is_due:
            self._turn()

    def _turn(self) -> None:
        self._turn_is_due = False
        self._calls = 0
        finished = self._sleeper.turn() if self._sleeper else None
        if finished is None:
            return
        for key in finished:
            if future := self._futures.get(key):
                _wake(future, has_finished=True)
        self._schedule_turn()

    def _has_held_the_loop(self) -> bool:
        """Is it long since the loop ran? A turn in it resets the count of calls."""
        now = time.monotonic()
        if self._calls == _CALLS_PER_CHECK:
            self._held_since = now
            self._schedule_turn()
        return now - self._held_since > _HOLD_MAX

    async def run(
        self,
        start: Callable[..., _Result | _weft.Operation[_Result]],
        timeout: float | None,
        *args: Any,
    ) -> _Result:
        """Call a method of the extension, and await its operation unless that has finished."""
        if asyncio.get_running_loop() is not self._loop:
            raise RuntimeError("the endpoint belongs to another event loop")
        if self._sleeper is None:
            raise OSError(errno.EBADF, "the endpoint is closed")
        self._calls += 1
        if not self._calls % _CALLS_PER_CHECK and self._has_held_the_loop():
            # The call still starts now, or those of other tasks would overtake it.
            self._sleeper.owe_turn()
        operation = start(self._sleeper, timeout, *args)
        if not isinstance(operation, _weft.Operation):
            return operation
        try:
            return await self._finish(operation, timeout)
        finally:
            operation.abandon()
            self._stop_if_unused()

    async def _finish(self, operation: _weft.Operation[_Result], timeout: float | None) -> _Result:
        try:
            if not await self._wait(operation, timeout) and operation.must_go_on():
                await self._wait(operation, _weft.GRACE_MS / 1000)
        except asyncio.CancelledError:
            if operation.must_go_on():
                await self._wait(operation, None)
            raise
        return operation.result()

    async def _wait(self, operation: _weft.Operation[Any], timeout: float | None) -> bool:
        """Return whether the operation has finished in time."""
        key = operation.id()
        future: asyncio.Future[bool] = self._loop.create_future()
        self._futures[key] = future
        timer = None if timeout is None else self._loop.call_later(timeout, _wake, future, False)
        self._schedule_turn()
        try:
            return await future
        finally:
            del self._futures[key]
            if timer:
                timer.cancel()
