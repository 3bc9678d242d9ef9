"""Messages of several parts, and objects."""

import asyncio
import errno
import os
import pickle

import pytest
from common import KIB, MIB, SIZES, has_pattern, pattern, raises_errno

SHAPES = [
    [],
    [0],
    [0, 0],
    [5],
    [MIB],
    SIZES,
    SIZES[::-1],
    [3] * 2000,
    [17 * KIB] * 4,
    [65 * KIB] * 100,
]


def parts_of(sizes, seed=0):
    return [pattern(size, seed + i) for i, size in enumerate(sizes)]


def has_parts(message, sizes, seed=0):
    return [bytes(part) for part in message.parts] == parts_of(sizes, seed)


async def test_parts_arrive_as_they_were_sent(me):
    for tag, sizes in enumerate(SHAPES):
        if me.is_child:
            await me.end.send_multipart(iter(parts_of(sizes)), tag=tag)
            continue
        message = await me.end.recv()
        assert (len(message), message.tag, message.peer) == (sum(sizes), tag, me.end.peer)
        assert has_parts(message, sizes)
        with pytest.raises(BufferError, match="parts"):
            memoryview(message)


async def test_a_part_outlives_its_message_and_is_writable(me):
    if me.is_child:
        await me.end.send_multipart(parts_of([10, 20, MIB]))
        return
    _, short, long = map(memoryview, (await me.end.recv()).parts)
    await me.end.close()
    assert has_pattern(short, 20, 1)
    assert has_pattern(long, MIB, 2)
    assert not short.readonly
    assert not long.readonly


async def test_messages_that_are_sent_at_once_do_not_mix_their_parts(me):
    sizes = [70 * KIB, 9, 70 * KIB, 20 * KIB]
    if me.is_child:
        await asyncio.gather(*(me.end.send_multipart(parts_of(sizes, i), tag=i) for i in range(20)))
        return
    for tag in reversed(range(20)):
        assert has_parts(await me.end.recv(tag=tag), sizes, tag)


async def test_recv_into_leaves_a_message_with_parts_for_recv(me):
    if me.is_child:
        await me.end.send_multipart(parts_of([1, MIB]))
        return
    with raises_errno(errno.EMSGSIZE, "has parts"):
        await me.end.recv_into(bytearray(2 * MIB))
    assert has_parts(await me.end.recv(), [1, MIB])


async def test_a_bad_part_sends_nothing(me):
    if me.is_child:
        with pytest.raises(TypeError):
            await me.end.send_multipart([pattern(MIB), None])
        await me.end.send(b"next")
    else:
        assert bytes(await me.end.recv()) == b"next"
        assert me.end.peer_info().waiting_messages == 0


@pytest.mark.settings(unexpected_budget="256k")
@pytest.mark.parametrize("size", [20 * KIB, 64 * KIB, 64 * KIB + 1])
async def test_parts_that_exceed_the_budget_do_not_hold_their_head_back(me, size):
    sizes = [size] * 100
    if me.is_child:
        await me.end.send_multipart(parts_of(sizes))
    else:
        assert has_parts(await me.end.recv(), sizes)


@pytest.mark.settings(buffer_after=0)
async def test_a_message_with_parts_outlives_its_sender(me):
    sizes = [1, 20 * KIB, MIB]
    if me.is_child:
        await me.end.send_multipart(parts_of(sizes))
    else:
        assert (await me.end.next_event()).kind == "departed"
        assert has_parts(await me.end.recv(), sizes)


class LeavesATrace:
    def __reduce__(self):
        return os.umask, (0o123,)


async def test_only_unpickle_unpickles(me):
    if me.is_child:
        await me.end.send_object([LeavesATrace(), pickle.PickleBuffer(pattern(MIB))])
        return
    original = os.umask(0o22)
    try:
        message = await me.end.recv()
        assert repr(message).startswith("<weft.Message of")
        assert len(message.parts[1]) == MIB
        assert os.umask(0o22) == 0o22
        assert has_pattern(message.unpickle()[1], MIB)
    finally:
        trace = os.umask(original)
    assert trace == 0o123


@pytest.mark.settings(recv_queue=4)
@pytest.mark.parametrize("count", [3, 4, 12])
def test_parts_may_outnumber_the_receive_queue(me, count):
    size = 64 * KIB + 1
    if me.is_child:
        me.end.send_multipart([pattern(size, seed) for seed in range(count)])
    else:
        parts = me.end.recv().parts
        assert [has_pattern(part, size, seed) for seed, part in enumerate(parts)] == [True] * count
    me.meet()
