"""Messages that are their sender's own memory."""

import asyncio
import contextlib
import errno
import socket

import pytest
from common import (
    HUGE,
    KIB,
    MIB,
    Child,
    has_pattern,
    mappable,
    needs_both_sides,
    over_shm,
    pattern,
    raises_errno,
)

import weft


async def test_only_a_large_local_mappable_message_is_borrowed_and_only_on_request(me):
    cases = [
        (mappable(16 * KIB + 1), True, me.transport == "shm"),
        (memoryview(mappable(MIB))[: 100 * KIB], True, me.transport == "shm"),
        (mappable(16 * KIB), True, False),
        (mappable(0), True, False),
        (pattern(MIB), True, False),
        (mappable(MIB), False, False),
    ]
    for data, borrow, is_borrowed in cases:
        if me.is_child:
            await me.end.send(data)
            await me.end.send_multipart([b"head", data, pattern(MIB)])
            continue
        for index in range(2):
            with await me.end.recv(borrow=borrow) as message:
                part = message.parts[index]
                assert message.borrowed == part.borrowed == memoryview(part).readonly == is_borrowed
                assert has_pattern(part, len(data))


async def lend(me):
    """Return the child's send, or the parent's message."""
    if not me.is_child:
        return await me.end.recv(borrow=True)
    me.memory = mappable(MIB)
    return asyncio.ensure_future(me.end.send(me.memory))


@over_shm
@pytest.mark.parametrize("how", ["release", "with", "del"])
async def test_the_sender_waits_until_the_reader_lets_go(me, how):
    send = message = await lend(me)
    await me.meet()
    if me.is_child:
        memoryview(me.memory)[:] = pattern(MIB, 1)
        await me.end.recv()
        assert not send.done()
        await me.meet()
        await send
        await me.meet()
        return
    del send
    await me.end.send(b"")
    await me.meet()
    assert has_pattern(message, MIB, 1)
    if how == "del":
        del message
    else:
        with memoryview(message), pytest.raises(BufferError, match="still uses"), message:
            pass
        if how == "with":
            with message:
                pass
        message.release()
        with pytest.raises(BufferError, match="released"):
            bytes(message)
    await me.meet()


@over_shm
async def test_a_reader_keeps_what_it_borrowed_from_a_send_that_ends_early(me):
    send = message = await lend(me)
    await me.meet()
    if me.is_child:
        send.cancel()
        await asyncio.wait([send])
        memoryview(me.memory)[:] = pattern(MIB, 1)
        del me.memory
    await me.meet()
    if not me.is_child:
        assert has_pattern(message, MIB, 1)
        message.release()
    await me.meet()


@over_shm
async def test_peers_see_a_close_only_at_the_release(me):
    send = message = await lend(me)
    if me.is_child:
        await me.meet()
        assert me.end.peer_info().state == "connected"
        await me.meet()
        await send
        with pytest.raises(BrokenPipeError):
            await me.end.recv()
    else:
        await me.end.close()
        with raises_errno(errno.EBADF):
            await me.end.recv()
        await me.meet()
        await me.meet()
        assert has_pattern(message, MIB)
        message.release()


@over_shm
@pytest.mark.parametrize("what", ["drop", "death", "close"])
async def test_a_borrowed_message_outlives_its_sender(me, what):
    send = message = await lend(me)
    await me.meet()
    if me.is_child:
        if what == "close":
            await me.end.close(timeout=0)
        with contextlib.suppress(OSError):
            await send
        del me.memory, send
        await me.meet()
        return
    if what == "drop":
        me.end.drop(me.end.peer)
    elif what == "death":
        me.child.kill()
    if what != "drop":
        assert (await me.end.next_event()).kind == ("lost" if what == "death" else "departed")
    if what != "death":
        await me.meet()
    assert has_pattern(message, MIB)
    await me.end.close()
    assert has_pattern(message, MIB)
    message.release()


@over_shm
def test_a_forked_child_reads_a_borrowed_message_and_cannot_release_its_parents(me):
    if me.is_child:
        me.end.send(memoryview(mappable(MIB))[5:])
        me.end.send(b"")
        return
    message = me.end.recv(borrow=True)

    def read():
        with message:
            assert bytes(message) == pattern(MIB)[5:]

    with Child(read):
        pass
    with pytest.raises(TimeoutError):
        me.end.recv(timeout=0.01)
    read()
    me.end.recv()


@over_shm
def test_a_forked_child_can_send_memory_that_it_shares_with_its_parent(me):
    if not me.is_child:
        me.end.peer = None
        for size in [MIB, 2 * MIB]:
            with me.end.recv(borrow=True) as message:
                assert has_pattern(message, size, 1)
        return
    memory = mappable(MIB)

    def write_and_send():
        own = mappable(2 * MIB, 1)
        memoryview(memory)[:] = pattern(MIB, 1)
        with weft.connect(me.name) as end:
            end.send(memory)
            end.send(own)

    with Child(write_and_send):
        pass
    assert has_pattern(memory, MIB, 1)


@over_shm
@pytest.mark.parametrize("timeout", [0, 0.05])
async def test_a_close_ends_sends_in_time_though_a_message_is_borrowed(me, timeout):
    if me.is_child:
        sending = asyncio.ensure_future(me.end.send(mappable(MIB)))
        await me.until_waiting(3)
        await me.meet()
        await sending
        return
    with await me.end.recv(borrow=True) as message:
        sends = [me.end.send(bytes(MIB)), me.end.send_multipart([bytes(MIB)])]
        sending = asyncio.gather(*sends, return_exceptions=True)
        await me.meet()
        await me.end.close(timeout=timeout)
        assert [type(error) for error in await sending] == [TimeoutError] * 2
        assert has_pattern(message, MIB)


@over_shm
@pytest.mark.settings(connect_timeout=600)
async def test_a_close_ends_a_connect_though_a_message_is_borrowed(me):
    if me.is_child:
        await me.end.send(mappable(MIB))
        return
    with await me.end.recv(borrow=True), socket.create_server(("127.0.0.1", 0)) as silent:
        connecting = asyncio.ensure_future(me.end.connect(f"127.0.0.1:{silent.getsockname()[1]}"))
        await me.until(lambda: len(me.end.peers()) == 2)
        await me.end.close()
        with raises_errno(errno.EBADF, "closed"):
            await connecting


@over_shm
@needs_both_sides
@pytest.mark.parametrize("call", ["recv", "recv_into"])
async def test_a_close_ends_a_stalled_receive_though_a_message_is_borrowed(me, call):
    if me.is_child:
        await asyncio.gather(me.end.send(mappable(MIB), tag=1), me.end.send(bytes(HUGE)))
        await me.be_killed()
    with await me.end.recv(tag=1, borrow=True) as message:
        assert message.borrowed
        await me.until_waiting(1)
        me.child.stop()
        receive = me.end.recv() if call == "recv" else me.end.recv_into(bytearray(HUGE))
        receiving = asyncio.ensure_future(receive)
        await me.until_waiting(0)
        await me.end.close()
        with raises_errno(errno.EBADF, "closed"):
            await receiving
    me.child.kill()


@over_shm
async def test_a_close_waits_for_sends_though_a_message_is_borrowed(me):
    if me.is_child:
        sending = asyncio.ensure_future(me.end.send(mappable(MIB)))
        await me.until_waiting(1)
        await me.meet()
        await me.meet()
        assert has_pattern(await me.end.recv(), MIB)
        await sending
        return
    with await me.end.recv(borrow=True):
        sending = asyncio.ensure_future(me.end.send(pattern(MIB)))
        await me.meet()
        closing = asyncio.ensure_future(me.end.close(timeout=None))
        await me.until(lambda: me.end.closed)
        assert not (await asyncio.wait([closing], timeout=0.01))[0]
        await me.meet()
        await closing
        await sending
