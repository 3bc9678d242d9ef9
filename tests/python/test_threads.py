"""Threads that share endpoints, and the GIL."""

import concurrent.futures
import contextlib
import errno
import threading
import time
from pathlib import Path

import pytest
from common import (
    HUGE,
    KIB,
    MIB,
    SIZES,
    has_pattern,
    is_asleep,
    is_held,
    over_shm,
    pattern,
    raises_errno,
    wait_until,
)

import weft


@pytest.fixture
def threads():
    pool = concurrent.futures.ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


def test_threads_share_an_endpoint(me, threads):
    def converse(tag):
        for size in SIZES * 3:
            if me.is_child:
                me.end.send_multipart([b"a", pattern(size, tag)], tag=tag)
                buffer = bytearray(size)
                me.end.recv_into(buffer, tag=tag)
                assert has_pattern(buffer, size, tag)
            else:
                me.end.send(me.end.recv(tag=tag).parts[1], tag=tag)

    list(threads.map(converse, range(6)))


def test_close_fails_the_receives_of_other_threads_and_lets_their_sends_finish(me, threads):
    if me.is_child:
        me.meet()
        assert has_pattern(me.end.recv(), 8 * MIB)
        return
    buffer = bytearray(1)
    send = threads.submit(me.end.send, pattern(8 * MIB))
    waits = [threads.submit(call) for call in [me.end.recv, me.end.next_event]]
    waits.append(threads.submit(me.end.recv_into, buffer))
    wait_until(lambda: is_held(buffer) and me.end.peer_info().pending_sends)
    close = threads.submit(me.end.close, timeout=None)
    for wait in waits:
        with raises_errno(errno.EBADF, "closed"):
            wait.result()
    me.meet()
    send.result()
    close.result()


@over_shm
def test_closes_race_with_any_call(me, threads):
    def keep_calling(call, *arguments):
        with pytest.raises(OSError, match="closed"):  # noqa: PT012
            while True:
                call(*arguments)

    for _ in range(15):
        end = weft.Endpoint(**me.settings)
        end.peer = end.connect(end.address)
        calls = [
            (end.send, weft.Memory(100 * KIB)),
            (end.send_multipart, [b"a", bytes(100 * KIB)]),
            (lambda end: end.recv(borrow=True), end),
            (end.recv,),
            (lambda end: end.deregister(end.register(b"a")), end),
            (end.peer_info,),
        ]
        callers = [threads.submit(keep_calling, *call) for call in calls]
        time.sleep(0.002)
        for done in [threads.submit(end.close, timeout=0) for _ in range(2)] + callers:
            done.result()


def test_drops_in_mid_message_never_fail_a_receive_from_any(me, threads):
    def flood(_):
        for _ in range(15):
            with contextlib.suppress(OSError), weft.connect(me.name, **me.settings) as end:
                for _ in range(20):
                    end.send(b"a")
                    end.send_multipart([b"a", bytes(MIB)])

    def read():
        while not (message := me.end.recv()).tag:
            assert len(message) in {1, 1 + MIB}

    if me.is_child:
        list(threads.map(flood, range(2)))
        me.end.send(b"", tag=1)
        return
    me.end.peer = None
    reader = threads.submit(read)
    while not reader.done():
        with contextlib.suppress(TimeoutError, FileNotFoundError):
            if (event := me.end.next_event(timeout=0.01)).kind == "arrived":
                time.sleep(0.001)
                me.end.drop(event.peer)
    reader.result()


def test_a_thread_that_waits_for_events_serves_callers_and_regions(me, threads):
    key = me.meet(None if me.is_child else me.end.register(b"abc"))
    if me.is_child:
        buffer = bytearray(3)
        me.end.read_into(buffer, key)
        assert buffer == b"abc"
        with weft.connect(me.name):
            me.meet()
    else:
        # All endpoints share one reactor, so any of them will do.
        with weft.Endpoint() as idle:
            threads.submit(idle.next_event)
            me.meet()


def test_weft_starts_no_thread():
    before = sorted(Path("/proc/self/task").iterdir())
    with weft.listen("127.0.0.1:0") as server, weft.connect(f"127.0.0.1:{server.port}") as client:
        client.send(b"")
        server.recv()
        assert set(Path("/proc/self/task").iterdir()) <= set(before)


def test_the_gil_is_free_while_a_call_waits(me):
    if me.is_child:
        me.meet()
        me.end.send(b"a")
        return
    got = []
    thread = threading.Thread(target=lambda: got.append(bytes(me.end.recv())))
    thread.start()
    wait_until(lambda: is_asleep(thread.native_id))
    me.meet()
    thread.join()
    assert got == [b"a"]


@over_shm
def test_the_gil_is_free_while_a_call_copies(me, threads):
    """Another thread sees the buffer half filled, which it could not while the GIL was held."""
    if me.is_child:
        data = b"\1" * HUGE
        while me.meet():
            me.end.send(data)
        return

    for _ in range(50):
        buffer = bytearray(HUGE)
        me.meet(True)
        receive = threads.submit(me.end.recv_into, buffer)
        while not any(samples := buffer[::MIB]):
            pass
        receive.result()
        if not all(samples):
            break
    me.meet(False)
    assert not all(samples)
