"""Round trips of a numpy array between two pinned processes, by weft or by pyzmq.

usage: round_trips.py LIBRARY[-OPTION...] blocking|asyncio[-VARIANT...] BYTES

pyzmq's options are "copy", for copy=True, and "free", which lets its I/O thread use either core.
Each array is stamped at its ends, and checked there. That takes as long as weft's own part of a
small trip, so the variant "bare" does it in a run's last trip only. With "used", every byte is
written before its send and read after its receive. With "borrowed", weft sends from weft.empty()
and borrows. Under asyncio, both run on uvloop.
Each line of input asks for one run, and is answered with the nanoseconds of a round trip.
"""

import functools
import importlib.metadata
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import uvloop
import zmq
import zmq.asyncio

import weft
import weft.asyncio

RUN_NS = 20_000_000

Calls = tuple[Callable[..., Any], Callable[..., Any]]


class Side:
    """One of the two processes. Rank 0 sends first, and keeps the time."""

    def __init__(self, rank: int, pipe: Connection) -> None:
        self.rank = rank
        self.pipe = pipe
        self.library = sys.argv[1].split("-")
        self.pattern = sys.argv[2].split("-")
        self.is_used = "used" in self.pattern
        self.borrows = "borrowed" in self.pattern and "weft" in self.library
        self.cpu = sorted(os.sched_getaffinity(0))[rank]
        self.array = (weft.empty if self.borrows else np.empty)(int(sys.argv[3]) // 8, np.int64)
        self.array.fill(0)

    def pin(self) -> None:
        """Pin this thread, and those that it starts later."""
        os.sched_setaffinity(0, {self.cpu})

    def swap(self, value: Any) -> Any:
        self.pipe.send(value)
        return self.pipe.recv()

    def calls_of_weft(self, endpoint: Any) -> Calls:
        recv = functools.partial(endpoint.recv, borrow=True) if self.borrows else endpoint.recv
        return endpoint.send, recv

    def open_zmq(self, context_type: Any) -> Calls:
        if "free" not in self.library:
            self.pin()
        # The first socket starts the I/O thread.
        socket = context_type().socket(zmq.PAIR)
        name = f"ipc://@weft-compare-{os.getppid() if self.rank else os.getpid()}"
        (socket.connect if self.rank else socket.bind)(name)
        if "copy" in self.library:
            return socket.send, socket.recv
        return (
            functools.partial(socket.send, copy=False),
            functools.partial(socket.recv, copy=False),
        )

    def runs(self) -> Iterator[Iterable[int]]:
        """Yield each run's stamps, with 0 for none. An untimed run warms up, and sizes the next."""
        self.pin()
        count = 2
        while self.pipe.recv() if self.rank else self.relay_input():
            for _ in range(2):
                count = min(count, self.swap(count))
                bare = "bare" in self.pattern
                stamps = [0] * (count - 1) + [count] if bare else range(1, count + 1)
                start = time.perf_counter_ns()
                yield stamps
                each = (time.perf_counter_ns() - start) / count
                count = max(2, int(RUN_NS / each))
            if not self.rank:
                print(each, flush=True)

    def relay_input(self) -> bool:
        goes_on = bool(sys.stdin.readline())
        self.pipe.send(goes_on)
        return goes_on

    def stamped(self, trip: int) -> Any:
        array = self.array
        if self.is_used:
            array.fill(trip)
        else:
            array[0] = array[-1] = trip
        return array

    def check(self, message: Any, trip: int) -> None:
        array = np.frombuffer(message, np.int64)
        if array[0] != trip or array[-1] != trip or (self.is_used and array.max() != trip):
            sys.exit(f"trip {trip} brought the wrong data")


def run_blocking(side: Side) -> None:
    if "weft" in side.library:
        endpoint = weft.Endpoint(transports="shm")
        endpoint.peer = endpoint.connect(side.swap(endpoint.address))
        send, recv = side.calls_of_weft(endpoint)
    else:
        send, recv = side.open_zmq(zmq.Context)
    array, stamped, check = side.array, side.stamped, side.check
    for trips in side.runs():
        if side.rank:
            for trip in trips:
                check(recv(), trip) if trip else np.frombuffer(recv(), np.int64)
                send(stamped(trip) if trip else array)
        else:
            for trip in trips:
                send(stamped(trip) if trip else array)
                check(recv(), trip) if trip else np.frombuffer(recv(), np.int64)


async def run_in_loop(side: Side) -> None:
    if "weft" in side.library:
        endpoint = weft.asyncio.Endpoint(transports="shm")
        endpoint.peer = await endpoint.connect(side.swap(endpoint.address))
        send, recv = side.calls_of_weft(endpoint)
    else:
        send, recv = side.open_zmq(zmq.asyncio.Context)
    array, stamped, check = side.array, side.stamped, side.check
    for trips in side.runs():
        if side.rank:
            for trip in trips:
                check(await recv(), trip) if trip else np.frombuffer(await recv(), np.int64)
                await send(stamped(trip) if trip else array)
        else:
            for trip in trips:
                await send(stamped(trip) if trip else array)
                check(await recv(), trip) if trip else np.frombuffer(await recv(), np.int64)


def run(rank: int, pipe: Connection) -> None:
    side = Side(rank, pipe)
    if "asyncio" in side.pattern:
        uvloop.run(run_in_loop(side))
    else:
        run_blocking(side)


def main() -> None:
    if sys.argv[1] == "--version":
        names = ("numpy", "pyzmq", "uvloop", "distributed")
        versions = (f"{name} {importlib.metadata.version(name)}" for name in names)
        print(f"= Python {sys.version.split()[0]}", *versions, sep=", ")
        return
    ours, theirs = multiprocessing.Pipe()
    partner = multiprocessing.get_context("spawn").Process(
        target=run, args=(1, theirs), daemon=True
    )
    partner.start()
    theirs.close()
    run(0, ours)
    partner.join()
    sys.exit(partner.exitcode)


if __name__ == "__main__":
    main()
