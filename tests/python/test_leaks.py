"""Many cycles of use leave no descriptor, mapping, reference or memory behind."""

import asyncio
import contextlib
import ctypes
import errno
import functools
import gc
import sys
from pathlib import Path

import pytest
from common import KIB, mappable, raises_errno

import weft
import weft.asyncio

ROUNDS = 30


class Mallinfo(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_int * 4),
        ("mapped", ctypes.c_int),
        ("between", ctypes.c_int * 2),
        ("used", ctypes.c_int),
        ("after", ctypes.c_int * 2),
    )


mallinfo = ctypes.CFUNCTYPE(Mallinfo)(("mallinfo", ctypes.CDLL(None)))


def usage(objects):
    gc.collect()
    heap = mallinfo()
    return {
        "descriptors": len(list(Path("/proc/self/fd").iterdir())),
        "mappings": Path("/proc/self/maps").read_text().count("memfd:"),
        "references": sum(map(sys.getrefcount, objects)),
        "objects": sys.getallocatedblocks(),
        # The smallest block has 32 bytes.
        "blocks": (heap.used + heap.mapped) // 32,
    }


async def check_no_leak(cycle, *objects):
    """Fail if something grows in each batch of rounds. Caches and pools do in only some."""
    objects = (*objects, weft.Message, weft.Receipt, weft.Endpoint, TimeoutError)
    gc.freeze()
    try:
        before, growing = usage(objects), set(usage(objects))
        for _ in range(8):
            for _ in range(ROUNDS):
                await cycle()
            now = usage(objects)
            growing = {name for name in growing if now[name] - before[name] > ROUNDS / 2}
            before = now
            if not growing:
                return
    finally:
        gc.unfreeze()
    assert not growing


@pytest.mark.styles("blocking", "asyncio")
async def test_calls_leak_nothing(me):
    memory, buffer, tag = mappable(70 * KIB), bytearray(70 * KIB), 2**40

    async def cycle():
        await me.end.send(b"a", tag=tag)
        await me.end.send_multipart([b"a", memoryview(buffer)[::2], memory])
        for call in [me.end.recv_into(b"a"), me.end.send_multipart([buffer, None])]:
            with pytest.raises(TypeError):
                await call
        with raises_errno(errno.EMSGSIZE):
            await me.end.recv_into(bytearray())
        await me.end.recv_into(buffer, tag=tag)
        assert (await me.end.recv(borrow=True)).parts
        for call in [me.end.recv, me.end.next_event, functools.partial(me.end.recv_into, buffer)]:
            with pytest.raises(TimeoutError):
                await me.end_early(call, 0)
        await me.end.write_pages(buffer, [0], [1], key, page_size=KIB)
        await me.end.deregister(me.end.register(weft.Memory(KIB)))

    key = await me.meet(me.end.register(buffer, writable=True) if me.is_child else None)
    if not me.is_child:
        await check_no_leak(cycle, memory, buffer, tag)
        return
    with contextlib.suppress(BrokenPipeError):
        while True:
            await me.end.recv()
            await me.end.recv(borrow=True)
            await me.end.send(b"a", tag=tag)
            await me.end.send_multipart([b"a", buffer, memory])


@pytest.mark.styles("blocking", "asyncio")
async def test_endpoints_leak_nothing(me):
    region = bytearray(1)

    async def cycle():
        async with me.open() as end:
            end.listen("127.0.0.1:0")
            end.register(region)
            await end.send(b"", await end.connect(me.name))
            with raises_errno(errno.EMSGSIZE):
                await end.recv_into(bytearray())

    async def serve():
        while (message := await me.end.recv()).tag == 0:
            await me.end.send_multipart([b"never received"], message.peer)

    if me.is_child:
        await check_no_leak(cycle, region)
        await me.end.send(b"", tag=1)
    else:
        me.end.peer = None
        await serve()


def test_loops_that_come_and_go_leak_nothing():
    async def forget_an_endpoint():
        end = weft.asyncio.Endpoint()
        with pytest.raises(TimeoutError):
            await end.recv(timeout=0)

    async def cycle():
        await asyncio.to_thread(asyncio.run, forget_an_endpoint())

    asyncio.run(check_no_leak(cycle))
