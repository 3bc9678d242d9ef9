"""Signals in blocking calls."""

import contextlib
import ctypes
import mmap
import os
import signal
import tempfile
import threading

import pytest
from common import (
    HUGE,
    MIB,
    Child,
    has_pattern,
    is_asleep,
    is_held,
    needs_both_sides,
    over_shm,
    over_tcp,
    pattern,
    script,
    wait_until,
)

import weft


@contextlib.contextmanager
def signalled(handler):
    """Have another process send a SIGINT once this one sleeps."""

    def send():
        wait_until(lambda: is_asleep(os.getppid()))
        os.kill(os.getppid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, handler)
    try:
        with Child(send):
            yield
    finally:
        signal.signal(signal.SIGINT, previous)


def interrupt(call, *arguments, **keywords):
    with signalled(signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        call(*arguments, **keywords)


def test_ctrl_c_ends_a_receive_and_loses_nothing(me):
    if me.is_child:
        me.meet()
        me.end.send(b"a")
        return
    buffer = bytearray(1)
    interrupt(me.end.recv)
    interrupt(me.end.recv, borrow=True, timeout=1000)
    interrupt(me.end.recv_into, buffer)
    interrupt(me.end.next_event)
    assert not is_held(buffer)
    me.meet()
    assert bytes(me.end.recv()) == b"a"
    assert me.end.next_event().kind == "departed"
    assert buffer == b"\0"


def test_ctrl_c_withdraws_a_send(me):
    if me.is_child:
        me.meet()
        assert bytes(me.end.recv()) == b"next"
        return
    interrupt(me.end.send, bytes(HUGE))
    interrupt(me.end.send_multipart, [b"a", bytes(HUGE)])
    interrupt(me.end.send_object, bytes(HUGE))
    me.meet()
    me.end.send(b"next")


@over_tcp
def test_ctrl_c_ends_accesses_and_connects(me):
    key = me.meet(me.end.register(bytearray(4), writable=True) if me.is_child else None)
    port = me.meet(me.end.listen("127.0.0.1:0") if me.is_child else None)
    if me.is_child:
        me.meet()
        me.end.recv()
        return
    interrupt(me.end.write, b"a", key)
    interrupt(me.end.read_into, bytearray(1), key)
    interrupt(me.end.write_pages, b"a", [0], [0], key, page_size=1)
    interrupt(me.end.read_pages, bytearray(1), [0], [0], key, page_size=1)
    interrupt(weft.connect, f"127.0.0.1:{port}")
    me.meet()
    me.end.write(b"a", key)
    me.end.send(b"")


def write_with_a_pause(end, key, pause):
    """Write from a file that is too short, so that the copy faults in the middle."""

    @ctypes.CFUNCTYPE(None, ctypes.c_int)
    def on_fault(_):
        pause()
        file.truncate(MIB)

    with tempfile.TemporaryFile() as file:
        file.truncate(MIB)
        source = mmap.mmap(file.fileno(), MIB)
        file.truncate(0)
        ctypes.CDLL(None).signal(signal.SIGBUS, on_fault)
        end.write(source, key)


@over_shm
def test_ctrl_c_ends_a_deregister_and_the_next_waits_on(me):
    memory = memoryview(weft.Memory(MIB))
    key = me.meet(None if me.is_child else me.end.register(memory, writable=True))
    if me.is_child:
        me.end.write(b"a", key)
        me.end.send(b"")
        with contextlib.suppress(OSError):
            write_with_a_pause(me.end, key, lambda: (me.meet(), me.meet()))
        return
    me.end.recv()
    me.meet()
    interrupt(me.end.deregister, key)
    with pytest.raises(TimeoutError, match="under way"):
        me.end.deregister(key, timeout=0.01)
    with pytest.raises(BufferError):
        memory.release()
    me.meet()
    me.end.deregister(key)
    memory.release()


def test_ctrl_c_ends_a_close_that_waits_for_a_send(me):
    if me.is_child:
        me.meet()
        assert has_pattern(me.end.recv(), 8 * MIB)
        return
    sender = threading.Thread(target=me.end.send, args=[pattern(8 * MIB)], daemon=True)
    sender.start()
    wait_until(lambda: me.end.peer_info().pending_sends)
    interrupt(me.end.close, timeout=None)
    assert me.end.closed
    me.meet()
    sender.join()


@needs_both_sides
@pytest.mark.parametrize("call", ["recv", "recv_into"])
def test_ctrl_c_in_the_middle_of_a_message_loses_nothing(me, call):
    if me.is_child:
        me.end.send(pattern(HUGE))
        return
    while not me.end.peer_info().waiting_messages:
        with contextlib.suppress(TimeoutError):
            me.end.recv(tag=1, timeout=0.001)
    me.child.stop()

    def resume_and_interrupt(*_):
        me.child.resume()
        raise KeyboardInterrupt

    buffer = bytearray(HUGE)
    with signalled(resume_and_interrupt), pytest.raises(KeyboardInterrupt):
        me.end.recv() if call == "recv" else me.end.recv_into(buffer)
    buffer.clear()
    assert has_pattern(me.end.recv(), HUGE)


def test_a_handler_may_call_weft_and_the_call_goes_on(me):
    if me.is_child:
        me.end.send(me.end.recv())
    else:
        with signalled(lambda *_: me.end.send(b"from the handler")):
            assert bytes(me.end.recv()) == b"from the handler"


def test_ctrl_c_ends_a_program_under_asyncio():
    source = """
        import asyncio, signal, weft.asyncio

        async def main():
            async with weft.asyncio.Endpoint() as end:
                print(flush=True)
                await end.recv()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print("interrupted", end="")
    """
    with script(source) as run:
        run.stdout.readline()
        wait_until(lambda: is_asleep(run.pid))
        run.send_signal(signal.SIGINT)
    assert run.output == "interrupted"
