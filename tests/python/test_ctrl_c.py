"""Signals in blocking calls."""

import contextlib
import os
import signal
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
