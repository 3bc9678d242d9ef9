"""What is special to an event loop: trips through it, its sleep, and its other work."""

import asyncio
import errno
import gc
import inspect
import math
import sys

import pytest
from common import in_loops, over_shm, raises_errno, script

import weft
import weft.asyncio

pytestmark = in_loops


def without_the_loop(coroutine):
    """Return the result of a coroutine that never waits."""
    with pytest.raises(StopIteration) as end:
        coroutine.send(None)
    return end.value.value


def test_both_endpoints_have_the_same_calls():
    def calls(home):
        members = inspect.getmembers(home, inspect.isfunction)
        assert all(member.__doc__ for name, member in members if name[0] != "_")
        return {name: inspect.signature(member) for name, member in members if name[0] != "_"}

    assert calls(weft.asyncio.Endpoint) == calls(weft.Endpoint)
    for name in ["listen", "connect"]:
        assert calls(weft.asyncio)[name] == calls(weft)[name]


async def test_a_result_that_is_ready_makes_no_trip_through_the_loop(me):
    await asyncio.sleep(0.001)
    if me.is_child:
        without_the_loop(me.end.send(b"a"))
        without_the_loop(me.end.send(b"b"))
        without_the_loop(me.end.send_multipart([b"c"]))
    else:
        await me.until_waiting(3)
        assert bytes(without_the_loop(me.end.recv())) == b"a"
        assert without_the_loop(me.end.recv_into(bytearray(1))).nbytes == 1
        assert bytes(without_the_loop(me.end.recv()).parts[0]) == b"c"
    await me.meet()


async def test_an_idle_loop_sleeps_until_a_message_wakes_it(me):
    if me.is_child:
        await me.meet()
        await asyncio.sleep(0.1)
        await me.end.send(b"")
        return
    await me.meet()
    calls = []
    sys.setprofile(lambda _, event, __: calls.append(event) if event == "call" else None)
    try:
        await me.end.recv()
    finally:
        sys.setprofile(None)
    # One turn of asyncio's loop makes about ten.
    assert len(calls) < 300


@pytest.mark.parametrize("tasks", [1, 4])
async def test_a_flood_of_ready_results_does_not_starve_timers(me, tasks):
    async def work():
        for _ in range(20000 // tasks):
            await (me.end.send(b"") if me.is_child else me.end.recv())

    async def tick():
        while True:
            await asyncio.sleep(0.001)
            ticks.append(None)

    if not me.is_child:
        await me.until_waiting(20000)
    ticks = []
    timer = asyncio.ensure_future(tick())
    await asyncio.gather(*(work() for _ in range(tasks)))
    timer.cancel()
    await asyncio.wait([timer])
    assert len(ticks) >= 2
    await me.meet()


async def test_cancels_in_a_flood_lose_nothing(me):
    """A task that holds the loop can only be cancelled in the turn that it gives away."""

    async def read():
        while len(tags) < 5000:
            tags.append((await me.end.recv()).tag)

    if me.is_child:
        for tag in range(5000):
            await me.end.send(b"", tag=tag)
    else:
        await me.until_waiting(5000)
        tags = []
        while len(tags) < 5000:
            reader = asyncio.ensure_future(read())
            await asyncio.sleep(0)
            reader.cancel()
            await asyncio.wait([reader])
        assert tags == list(range(5000))
    await me.meet()


async def test_wait_for_and_timeouts_end_a_receive(me):
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(me.end.recv(), 0.001)
    with pytest.raises(TimeoutError):
        await me.end.recv(timeout=0.001)
    await me.meet()
    await me.end.send(b"a")
    assert bytes(await me.end.recv(timeout=math.inf if me.is_child else 1e300)) == b"a"


async def test_close_fails_the_receives_of_other_tasks(me):
    calls = [me.end.recv(), me.end.recv_into(bytearray(1)), me.end.next_event()]
    tasks = [asyncio.ensure_future(call) for call in calls]
    await me.meet()
    if me.is_child:
        await asyncio.gather(*tasks, return_exceptions=True)
        return
    await asyncio.sleep(0)
    await asyncio.gather(me.end.close(), me.end.close())
    for task in [*tasks, me.end.send(b"")]:
        with raises_errno(errno.EBADF, "closed"):
            await task


@over_shm
async def test_an_endpoint_belongs_to_its_loop(me):
    async def in_another_loop():
        with pytest.raises(RuntimeError, match="another event loop"):
            await me.end.recv()
        async with await weft.asyncio.connect(address) as own:
            await own.send(b"a")

    address, me.end.peer = me.end.address, None
    with pytest.raises(RuntimeError, match="no running event loop"):
        await asyncio.to_thread(weft.asyncio.Endpoint)
    await asyncio.to_thread(asyncio.run, in_another_loop())
    assert bytes(await me.end.recv()) == b"a"


async def test_a_loop_and_a_blocking_thread_wake_each_other(me):
    def echo():
        with weft.connect(me.name, **me.settings) as end:
            for _ in range(300):
                end.send(end.recv())

    if me.is_child:
        return
    thread = asyncio.ensure_future(asyncio.to_thread(echo))
    while (event := await me.end.next_event()).kind != "arrived":
        pass
    for tag in range(300):
        await me.end.send(b"%d" % tag, event.peer)
        assert int(bytes(await me.end.recv(event.peer))) == tag
    await thread


async def test_an_endpoint_that_is_collected_closes(me):
    if me.is_child:
        end = await weft.asyncio.connect(me.name, **me.settings)
        await end.send(b"last")
        end.cycle = end
        del end
        gc.collect()
    else:
        peer = (await me.end.next_event()).peer
        assert (await me.end.next_event())[:2] == ("departed", peer)
        assert bytes(await me.end.recv(peer)) == b"last"
    await me.meet()


def test_an_endpoint_whose_loop_has_ended_can_be_closed():
    with weft.listen("127.0.0.1:0") as server:
        client = asyncio.run(weft.asyncio.connect(f"127.0.0.1:{server.port}"))
        asyncio.run(client.close())
        assert [server.next_event().kind for _ in range(2)] == ["arrived", "departed"]


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_a_close_after_the_loop_has_ended_leaves_no_descriptor(library):
    pytest.importorskip(library)
    source = f"""
        import asyncio, os, {library}, weft.asyncio

        def run(work):
            loop = {library}.new_event_loop()
            try:
                return loop.run_until_complete(work)
            finally:
                loop.close()

        run(asyncio.sleep(0))
        before = os.listdir("/proc/self/fd")
        end = run(weft.asyncio.listen("127.0.0.1:0"))
        run(end.close())
        assert os.listdir("/proc/self/fd") == before
    """
    with script(source):
        pass
