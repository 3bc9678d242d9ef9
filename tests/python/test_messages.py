"""Plain messages: sizes, kinds of buffer, tags and order."""

import array
import asyncio
import ctypes
import errno
import mmap
import resource
from pathlib import Path

import pytest
from common import KIB, MIB, SIZES, has_pattern, is_held, pattern, raises_errno

import weft


async def test_recv_needs_no_size(me):
    for size in [*SIZES, 5 * MIB]:
        if me.is_child:
            await me.end.send(pattern(size, size), tag=size)
            continue
        message = await me.end.recv()
        assert isinstance(message, weft.Message)
        assert (len(message), message.peer, message.tag) == (size, me.end.peer, size)
        assert message.protocol.startswith(me.transport)
        assert message.parts == (message,)
        assert not message.borrowed
        assert has_pattern(message, size, size)


def test_a_message_equals_its_bytes(me):
    me.end.send(b"stop")
    me.end.send(b"stop")
    me.end.send_multipart([b"stop"])
    message, same, multipart = (me.end.recv() for _ in range(3))
    assert b"stop" == message == same == bytearray(b"stop")
    assert multipart.parts == (b"stop",)
    for other in [b"step", b"sto", "stop", None, multipart]:
        assert message != other
        assert other != message


async def test_recv_into_fills_only_the_start_of_its_buffer(me):
    for size in SIZES:
        if me.is_child:
            await me.end.send(pattern(size), tag=size)
            continue
        buffer = bytearray(size) + b"guard"
        receipt = await me.end.recv_into(buffer)
        assert (receipt.nbytes, receipt.peer, receipt.tag) == (size, me.end.peer, size)
        assert has_pattern(buffer[:size], size)
        assert buffer[size:] == b"guard"


async def test_a_message_that_does_not_fit_stays_in_its_place(me):
    for size in SIZES[1:]:
        if me.is_child:
            await me.end.send(pattern(size))
            await me.end.send(b"")
            continue
        short, exact = bytearray(size - 1), bytearray(size)
        for _ in range(2):
            with raises_errno(errno.EMSGSIZE, f"has {size} bytes, and the buffer {size - 1}"):
                await me.end.recv_into(short)
        assert not any(short[:KIB])
        if size % 2:
            exact = await me.end.recv()
        else:
            await me.end.recv_into(exact)
        assert has_pattern(exact, size)
        assert len(await me.end.recv()) == 0


async def test_anything_with_the_buffer_protocol_can_be_sent(me):
    view = memoryview(pattern(100 * KIB))
    buffers = [
        bytearray(b"abc"),
        array.array("d", [1, 2]),
        (ctypes.c_int * 2 * 2)((1, 2), (3, 4)),
        ctypes.c_long(5),
        mmap.mmap(-1, 10),
        weft.Memory(3),
        weft.Memory(0),
        view[7:20],
        view[::-3],
        view.cast("I", (100, 256)),
    ]
    for buffer in buffers:
        if me.is_child:
            await me.end.send(buffer)
            assert bytes(await me.end.recv()) == memoryview(buffer).tobytes()
        else:
            await me.end.send(await me.end.recv())


async def test_tags_choose_among_waiting_messages(me):
    tags = [1, 0x21, 0x12, 2**63 - 1, 0x13, 1, 0]
    if me.is_child:
        for index, tag in enumerate(tags):
            await me.end.send(bytes([index]), tag=tag)
        return
    wishes = [{"tag": 0}, {"tag": 0x10, "ignore": 0xF}, {"tag": 2**63 - 1}, {"tag": 1}, {}, {}, {}]
    for wish, index in zip(wishes, [6, 2, 3, 0, 1, 4, 5], strict=True):
        message = await me.end.recv(**wish)
        assert (bytes(message), message.tag) == (bytes([index]), tags[index])


@pytest.mark.styles("asyncio", "uvloop")
async def test_calls_keep_the_order_in_which_tasks_made_them(me):
    sizes = SIZES[:-1] * 30
    if me.is_child:
        await asyncio.gather(*(me.end.send(pattern(size), tag=i) for i, size in enumerate(sizes)))
    else:
        messages = await asyncio.gather(*(me.end.recv() for _ in sizes))
        assert [(message.tag, len(message)) for message in messages] == list(enumerate(sizes))


async def test_a_message_is_writable_and_lasts_as_long_as_its_users(me):
    if me.is_child:
        await me.end.send(pattern(MIB))
        return
    with await me.end.recv() as message:
        view = memoryview(message)
    del message
    await me.end.close()
    assert has_pattern(view, MIB)
    view[:2] = b"hi"
    assert view[:2] == b"hi"


async def test_a_large_send_waits_for_its_receive_and_holds_its_buffer_until_then(me):
    buffer = bytearray(pattern(8 * MIB))
    if me.is_child:
        send = asyncio.ensure_future(me.end.send(buffer))
        await me.meet()
        assert is_held(buffer)
        assert not send.done()
        await me.meet()
        await send
        assert not is_held(buffer)
    else:
        await me.until_waiting(1)
        await me.meet()
        await me.meet()
        assert has_pattern(await me.end.recv(), 8 * MIB)


async def test_a_receive_holds_its_buffer_until_its_end(me):
    if me.is_child:
        await me.meet()
        await me.end.send(b"abc")
        return
    buffer = bytearray(3)
    receive = asyncio.ensure_future(me.end.recv_into(buffer))
    await me.until(lambda: is_held(buffer))
    await me.meet()
    await receive
    assert not is_held(buffer)
    assert buffer == b"abc"


@pytest.mark.settings(buffer_after=0)
def test_both_sides_may_send_first_if_they_ask_for_buffering(me):
    me.end.send(pattern(MIB, me.is_child))
    me.end.send_multipart([b"a", pattern(MIB)])
    assert has_pattern(me.end.recv(), MIB, not me.is_child)
    assert len(me.end.recv()) == 1 + MIB


def test_a_timeout_of_zero_takes_a_message_that_has_come(me):
    if me.is_child:
        me.end.send(b"a")
        me.end.send_multipart([b"b"])
    me.meet()
    if not me.is_child:
        assert bytes(me.end.recv(timeout=0)) == b"a"
        assert bytes(me.end.recv(timeout=0).parts[0]) == b"b"
        with pytest.raises(TimeoutError, match="no message has come"):
            me.end.recv(timeout=0)
    me.meet()


@pytest.mark.parametrize("left", [[1], [2, 0], [3, 2, 1]], ids=str)
async def test_messages_that_receives_have_left_keep_their_place_among_all(me, left):
    if me.is_child:
        for tag in range(5):
            await me.end.send(b"ab", tag=tag)
    else:
        await me.until_waiting(5)
        for tag in left:
            with raises_errno(errno.EMSGSIZE):
                await me.end.recv_into(bytearray(1), tag=tag)
        assert [(await me.end.recv()).tag for _ in range(5)] == list(range(5))
    await me.meet()


def test_a_message_that_there_is_no_memory_for_is_reported_as_lost(me):
    if me.is_child:
        me.end.send(mmap.mmap(-1, 256 * MIB))
        me.end.send(b"next")
    else:
        limits = resource.getrlimit(resource.RLIMIT_AS)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + 64 * MIB, limits[1]))
        try:
            with raises_errno(errno.ENOMEM, f"message from peer {me.end.peer} is lost"):
                me.end.recv()
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)
        assert bytes(me.end.recv()) == b"next"
    me.meet()
