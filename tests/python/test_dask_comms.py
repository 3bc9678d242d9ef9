"""Dask's comms on weft:// behave as they do on tcp://."""

import asyncio
import contextlib
import errno
import functools
import gc
import os
import signal
import socket
import sys
from pathlib import Path

import dask
import numpy as np
import pytest
from distributed import Security
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import to_serialize

from weft.asyncio import Endpoint
from weft.dask import Backend

KEY = "distributed.comm.weft.key"
LARGE = 1 << 20

# Tells its address, says "hello" on each comm, and closes those on which it is told to.
SERVER = """
import asyncio
from distributed.comm import listen

async def greet(comm):
    await comm.write("hello")
    await comm.read()
    await comm.close()

async def main():
    print((await listen("weft://127.0.0.1", greet)).contact_address, flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""


def set_setting(monkeypatch, name, value):
    monkeypatch.setenv(f"WEFT_{name.upper()}", value)
    # This process does not read the environment again while an earlier test's endpoint is open.
    monkeypatch.setattr("weft._channels.Endpoint", functools.partial(Endpoint, **{name: value}))


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    set_setting(monkeypatch, "transports", "auto" if request.param == "shm" else "tcp")
    return request.param


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), 60))

    return run


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.005)


class Server(contextlib.AbstractAsyncContextManager):
    def __init__(self, address="weft://127.0.0.1"):
        self.accepted = asyncio.Queue()
        self.listener = listen(address, self.accepted.put)

    async def __aenter__(self):
        await self.listener.start()
        self.address = self.listener.contact_address
        return self

    async def __aexit__(self, *_):
        self.listener.stop()

    async def pair(self, address=None):
        client = await connect(address or self.address)
        served = await self.accepted.get()
        expected = "tcp" if os.environ.get("WEFT_TRANSPORTS") == "tcp" else "shm"
        assert client.extra_info["transport"] == served.extra_info["transport"] == expected
        return client, served


@contextlib.asynccontextmanager
async def server_process():
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SERVER, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process, (await process.stdout.readline()).decode().strip()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def assert_closed(comm):
    with pytest.raises(CommClosedError):
        await comm.read()
    with pytest.raises(CommClosedError):
        await comm.write("more")
    assert comm.closed()


async def assert_talks(one, other):
    await one.write("ping")
    assert await other.read() == "ping"


@pytest.mark.usefixtures("transport")
@in_loop
async def test_arrays_arrive_writable_and_only_small_ones_are_copied():
    # The longest is more than a shard of Dask's, and the many are more than buffer_after.
    arrays = [np.arange(size) for size in (0, 5, 9 * LARGE, *[3000] * 100)]
    arrays.append(np.asfortranarray(np.arange(30000).reshape(100, 300)))
    async with Server() as server:
        client, served = await server.pair()
        await client.write([to_serialize(array) for array in arrays])
        received = await served.read()
    for got, sent in zip(received, arrays, strict=True):
        assert np.array_equal(got, sent)
        assert got.flags.writeable
    assert type(received[2].base).__module__ == "weft"
    assert all(type(got.base) is bytearray for got in (received[1], *received[3:-1]))


@pytest.mark.usefixtures("transport")
@in_loop
async def test_both_sides_may_write_large_messages_before_they_read():
    async with Server() as server:
        pair = await server.pair()
        for comm in pair:
            for number in range(3):
                await comm.write(to_serialize(np.full(LARGE, number)))
        for comm in pair:
            assert [(await comm.read())[-1] for _ in range(3)] == [0, 1, 2]


@pytest.mark.usefixtures("transport")
@in_loop
async def test_comms_share_descriptors_and_keep_their_own_messages():
    async with Server() as server:
        pairs = [await server.pair()]
        with_one = descriptors()
        pairs += [await server.pair() for _ in range(100)]
        assert descriptors() <= with_one
        for number, (client, _) in enumerate(pairs):
            await client.write(number)
        assert [await served.read() for _, served in pairs[::-1]] == list(range(100, -1, -1))


@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize("how", ["close", "abort", "collection"])
@in_loop
async def test_data_is_read_before_the_end_and_other_comms_go_on(how):
    async with Server() as server:
        bystanders = await server.pair()
        client, served = await server.pair()
        await client.write(to_serialize(np.ones(LARGE)))
        await client.write("last")
        if how == "close":
            await client.close()
        elif how == "abort":
            await asyncio.to_thread(client.abort)
        if how != "collection":
            await assert_closed(client)
        del client
        gc.collect()
        await assert_talks(*bystanders)
        assert not served.closed()
        assert (await served.read()).sum() == LARGE
        assert await served.read() == "last"
        await until(served.closed)
        await assert_closed(served)
        await assert_talks(*bystanders)


@in_loop
async def test_a_read_ends_at_a_close_and_a_cancelled_one_aborts():
    async with Server() as server:
        for cancels in (False, True):
            client, served = await server.pair()
            read = asyncio.create_task(client.read())
            await asyncio.sleep(0)
            if cancels:
                read.cancel()
            else:
                await client.close()
            with pytest.raises(asyncio.CancelledError if cancels else CommClosedError):
                await read
            await assert_closed(served)


@in_loop
async def test_a_stopped_or_dead_peer_holds_nothing_up(transport):
    async with server_process() as (process, address):
        aborted, writing, idle = [await connect(address) for _ in range(3)]
        assert idle.extra_info["transport"] == transport
        await idle.read()
        assert await writing.read() == "hello"
        process.send_signal(signal.SIGSTOP)
        await until(lambda: ") T " in Path(f"/proc/{process.pid}/stat").read_text())
        large = to_serialize(np.ones(LARGE))
        writes = [asyncio.create_task(comm.write(large)) for comm in (aborted, writing)]
        assert not (await asyncio.wait(writes, timeout=0.05))[0]
        aborted.abort()
        with pytest.raises(CommClosedError, match="aborted"):
            await writes[0]
        process.kill()
        with pytest.raises(CommClosedError):
            await writes[1]
        await until(idle.closed)
        await assert_closed(writing)


@pytest.mark.usefixtures("transport")
@in_loop
async def test_a_stopped_listener_keeps_its_comms_and_frees_its_port():
    async with Server() as first:
        old = await first.pair()
        with pytest.raises(OSError, match="in use") as refusal:
            await listen(first.address, print)
        assert refusal.value.errno == errno.EADDRINUSE
    with pytest.raises(OSError, match="Timed out"):
        await connect(first.address, timeout=0.2)
    async with Server(first.address) as second:
        await assert_talks(*await second.pair())
    await assert_talks(*old)


@pytest.mark.usefixtures("transport")
@in_loop
async def test_one_listener_is_reached_by_several_names():
    async with Server("weft://0.0.0.0") as server:
        port = server.listener.get_host_port()[1]
        pairs = [await server.pair(f"weft://127.0.0.{host}:{port}") for host in (1, 2, 3, 1)]
        for pair in pairs:
            await assert_talks(*pair)


@in_loop
async def test_a_caller_is_told_that_nobody_listens(monkeypatch):
    set_setting(monkeypatch, "connect_timeout", "600s")
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(CommClosedError, match="refused"):
            await Backend().get_connector().connect(f"127.0.0.1:{bound.getsockname()[1]}")


@pytest.mark.filterwarnings("error::FutureWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
@in_loop
async def test_both_sides_know_the_caller_s_host(host):
    async with Server(f"weft://{host}") as server:
        for _ in range(2):
            client, served = await server.pair()
            assert client.local_address == served.peer_address == f"weft://{host}:0"


@pytest.mark.usefixtures("transport")
@in_loop
async def test_loops_in_other_threads_come_and_go_and_leave_nothing():
    async def visit(address):
        comm = await connect(address)
        await comm.write(to_serialize(np.ones(LARGE)))
        return comm

    before = descriptors()
    async with Server() as server:
        visits = (asyncio.to_thread(asyncio.run, visit(server.address)) for _ in range(4))
        for left_open in await asyncio.gather(*visits):
            served = await server.accepted.get()
            assert (await served.read()).sum() == LARGE
            await assert_closed(served)
            assert left_open.closed()
    await until(lambda: len(asyncio.all_tasks()) <= 2 and descriptors() <= before)


@in_loop
async def test_messages_for_closed_comms_do_not_fill_the_budget(monkeypatch):
    set_setting(monkeypatch, "peer_budget", "64k")
    async with Server() as server:
        bystanders = await server.pair()
        for _ in range(60):
            client, served = await server.pair()
            writes = [asyncio.create_task(client.write(bytes(8000))) for _ in range(20)]
            served.abort()
            await asyncio.gather(*writes, return_exceptions=True)
        await assert_talks(*bystanders)


@in_loop
async def test_a_key_keeps_others_out():
    with dask.config.set({KEY: 1234}):
        async with Server() as server:
            await assert_talks(*await server.pair())
            for wrong in (None, "4321"):
                with dask.config.set({KEY: wrong}), pytest.raises(FatalCommClosedError, match=KEY):
                    await connect(server.address)
            with dask.config.set({KEY: "k" * 65}), pytest.raises(FatalCommClosedError, match="64"):
                await connect(server.address)
    for bad, error in ((12e34, TypeError), ("", ValueError)):
        with dask.config.set({KEY: bad}), pytest.raises(error, match=KEY):
            await listen("weft://127.0.0.1", print)


@pytest.mark.parametrize("demand", [{"require_encryption": True}, {"ssl_context": object()}])
@in_loop
async def test_dask_s_encryption_is_refused_and_not_ignored(demand):
    arguments = {**Security().get_connection_args("client"), **demand}
    with pytest.raises(RuntimeError, match="encryption required"):
        listen("weft://127.0.0.1", print, **arguments)
    async with Server() as server:
        with pytest.raises(RuntimeError, match="encryption required"):
            await connect(server.address, **arguments)
