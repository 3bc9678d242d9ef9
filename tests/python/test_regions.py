"""Regions, accesses, and batches of pages."""

import array
import asyncio
import errno
import functools

import pytest
from common import HUGE, KIB, MIB, SIZES, has_pattern, is_held, over_tcp, pattern, raises_errno

import weft

PAGE = 4 * KIB


async def share(me, buffer, **rights):
    """Register the parent's buffer, and return its key on both sides."""
    return await me.meet(None if me.is_child else me.end.register(buffer, **rights))


@pytest.mark.parametrize("kind", [bytearray, weft.Memory])
async def test_a_peer_writes_and_reads_at_offsets(me, kind):
    region = kind(SIZES[-1] + 7)
    key = await share(me, region, writable=True)
    for size in SIZES if me.is_child else []:
        await me.end.write(pattern(size, size), key, offset=7)
        buffer = bytearray(size + 2)
        await me.end.read_into(buffer, key, offset=5)
        assert buffer[:2] == bytes(2)
        assert has_pattern(buffer[2:], size, size)
    await me.meet()
    assert me.is_child or has_pattern(memoryview(region)[7:], SIZES[-1], SIZES[-1])


async def test_an_access_needs_the_key_the_right_and_the_room(me):
    region = bytearray(b"abcd")
    default = await share(me, region)
    write_only = await share(me, region, readable=False, writable=True)
    stale = await share(me, b"read-only bytes")
    if not me.is_child:
        await me.end.deregister(stale)
        with raises_errno(errno.ENOKEY):
            await me.end.deregister(stale)
    await me.meet()
    if me.is_child:
        with pytest.raises(PermissionError):
            await me.end.write(b"x", default)
        with pytest.raises(PermissionError):
            await me.end.read_into(bytearray(1), write_only)
        with raises_errno(errno.ERANGE):
            await me.end.write(b"xx", write_only, offset=3)
        with raises_errno(errno.ENOKEY):
            await me.end.read_into(bytearray(1), stale)
    await me.meet()
    assert region == b"abcd"


async def test_a_region_holds_its_buffer_until_deregister_or_close(me):
    first, second = bytearray(10), bytearray(10)
    key = me.end.register(first)
    me.end.register(second)
    assert is_held(first)
    await me.end.deregister(key)
    assert not is_held(first)
    assert is_held(second)
    await me.end.close()
    assert not is_held(second)


@pytest.mark.parametrize("kind", [bytearray, weft.Memory])
async def test_batches_move_pages_and_then_notify(me, kind):
    def pages(buffer):
        return [bytes(memoryview(buffer)[i : i + PAGE]) for i in range(0, len(buffer), PAGE)]

    source, region, blank = pattern(4 * PAGE), kind(5 * PAGE), bytes(PAGE)
    key = await share(me, region, writable=True)
    zero, _, two, three = pages(source)
    if me.is_child:
        place = {"key": key, "page_size": PAGE, "offset": PAGE}
        await me.end.write_pages(source, [3, 0, 2], array.array("H", [0, 3, 1]), **place, notify=7)
        await me.end.write_pages(source, [], [], **place, notify=8)
        pool = bytearray(3 * PAGE)
        await me.end.read_pages(pool, range(2), (3, 0), **place, notify=9)
        assert pages(pool) == [zero, three, blank]
    else:
        for tag in [7, 8, 9]:
            message = await me.end.recv()
            assert (len(message), message.tag) == (0, tag)
            assert pages(region) == [blank, three, two, blank, zero]
    await me.meet()


async def test_a_batch_with_a_wrong_page_says_which(me):
    key = await share(me, bytearray(2 * PAGE), writable=True)
    write = functools.partial(me.end.write_pages, bytes(2 * PAGE), key=key, page_size=PAGE)
    if me.is_child:
        with raises_errno(errno.ERANGE, r"remote_pages\[1\]"):
            await write([0, 1], [0, 2])
        with pytest.raises(OSError, match="pool"):
            await write([0, 2], [0, 1])
        for number in [-1, 2**32]:
            with raises_errno(errno.ERANGE, "page number"):
                await write([0], [number])
    await me.meet()


@over_tcp
@pytest.mark.parametrize("call", ["write", "read_into", "write_pages", "read_pages"])
async def test_an_access_that_ends_early_holds_its_buffer_until_weft_is_done(me, call):
    size = HUGE // 4
    key = await me.meet(me.end.register(bytearray(size), writable=True) if me.is_child else None)
    if not me.is_child:
        me.child.stop()
        buffer = bytearray(size)
        access = functools.partial(getattr(me.end, call), buffer, key=key)
        if "pages" in call:
            access = functools.partial(
                access, range(size // MIB), range(size // MIB), page_size=MIB
            )
        with pytest.raises(TimeoutError):
            await me.end_early(access, 0.005)
        me.child.resume()
        await me.until(lambda: not is_held(buffer))
        await access()
    await me.meet()


@over_tcp
async def test_an_access_fails_when_its_target_dies(me):
    key = await me.meet(me.end.register(b"a") if me.is_child else None)
    if me.is_child:
        await me.be_killed()
    me.child.stop()
    read = asyncio.ensure_future(me.end.read_into(bytearray(1), key))
    await asyncio.sleep(0.001)
    me.child.kill()
    with pytest.raises(ConnectionResetError):
        await read


async def test_errors_and_reasons_are_in_the_terms_of_python(me):
    key = await share(me, bytearray(PAGE))
    if me.is_child:
        with raises_errno(errno.EACCES, "the region was not registered for this kind of access"):
            await me.end.write(b"x", key)
        with raises_errno(errno.ENOENT, r"connect\(\) did not return it"):
            await me.end.send(b"x", 77)
        with raises_errno(errno.EINVAL, "not of an endpoint: set WEFT_SPIN$"):
            weft.Endpoint(spin="1ms")
    await me.meet()
