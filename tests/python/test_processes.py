"""fork, multiprocessing, garbage collection and the interpreter's exit."""

import asyncio
import contextlib
import errno
import gc
import multiprocessing
import os
import select
import threading

import pytest
from common import (
    KIB,
    MIB,
    PATIENCE,
    Child,
    deadline,
    has_pattern,
    in_loops,
    is_held,
    mappable,
    raises_errno,
    script,
)

import weft
import weft.asyncio


@pytest.fixture
def server():
    with deadline(), weft.listen("127.0.0.1:0") as end:
        end.name = f"127.0.0.1:{end.port}"
        yield end


def test_an_inherited_endpoint_raises_and_its_parents_goes_on(me):
    def use_and_close():
        calls = [me.end.recv, me.end.next_event, me.end.peers, me.end.peer_info]
        for call in [*calls, lambda: me.end.send(b""), lambda: me.end.register(b"a")]:
            with raises_errno(errno.EBADF, "inherited"):
                call()
        me.end.close()
        assert bytes(message) == b"a"

    me.end.send(b"a")
    message = me.end.recv()
    with Child(use_and_close):
        pass
    me.end.send(b"b")
    assert bytes(me.end.recv()) == b"b"


def test_a_forked_child_does_not_keep_its_dead_parent_connected(server):
    source = """
        import os, sys, weft
        end = weft.connect(sys.argv[1], transports=sys.argv[2])
        end.recv()
        if os.fork() == 0:
            del end
            weft.connect(sys.argv[1]).recv()
        os._exit(0)
    """
    for transports in ["shm,tcp", "tcp"]:
        with script(source, server.name, transports):
            parent = server.next_event().peer
            server.send(b"", parent)
            events = {
                event.kind: event.peer for event in [server.next_event(), server.next_event()]
            }
            assert events["lost"] == parent
            server.send(b"", events["arrived"])
            assert server.next_event().kind == "departed"


@pytest.mark.skipif("SANITIZER_RUNTIME" in os.environ, reason="the sanitizer has the allocator")
def test_fork_while_other_threads_are_in_calls(me):
    def converse(tag):
        while not is_over.is_set():
            me.end.send(mappable(100 * KIB), tag=tag)
            me.end.recv(tag=tag)

    def start_afresh():
        with raises_errno(errno.EBADF):
            me.end.recv()
        with weft.connect(me.name, **me.settings) as end:
            end.send(mappable(100 * KIB))
            end.recv()

    if not me.is_child:
        last, me.end.peer = me.end.peer, None
        while len(message := me.end.recv(borrow=True)):
            assert has_pattern(message, 100 * KIB)
            message.release()
            me.end.send(b"", message.peer, tag=message.tag)
        assert message.peer == last
        return
    is_over = threading.Event()
    threads = [threading.Thread(target=converse, args=[tag]) for tag in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(10):
        with Child(start_afresh):
            pass
    is_over.set()
    for thread in threads:
        thread.join()
    me.end.send(b"")


@in_loops
async def test_a_child_that_is_forked_in_a_loop_runs_its_own(me):
    async def call():
        async with await weft.asyncio.connect(me.name) as end:
            await end.send(b"a")

    if me.is_child:
        receive = asyncio.ensure_future(me.end.recv())
        await asyncio.sleep(0)
        with Child(lambda: asyncio.run(call())):
            pass
        assert bytes(await receive) == b"a"
    else:
        peer, me.end.peer = me.end.peer, None
        await me.end.send(await me.end.recv(), peer)


def send_and_forget_to_close(name):
    weft.connect(name).send(mappable(MIB))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing(server, method):
    context = multiprocessing.get_context(method)
    process = context.Process(target=send_and_forget_to_close, args=[server.name], daemon=True)
    process.start()
    assert has_pattern(server.recv(borrow=True), MIB)
    assert [server.next_event().kind for _ in range(2)] == ["arrived", "departed"]
    process.join(PATIENCE)
    assert process.exitcode == 0


def send_later_and_keep_open(name):
    def send():
        threading.main_thread().join()
        end.send(b"last")

    end = weft.connect(name, transports="tcp")
    threading.Thread(target=end.recv, daemon=True).start()
    threading.Thread(target=send).start()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_process_of_multiprocessing_closes_when_its_threads_are_done(server, method):
    context = multiprocessing.get_context(method)
    process = context.Process(target=send_later_and_keep_open, args=[server.name], daemon=True)
    process.start()
    assert bytes(server.recv()) == b"last"
    assert [server.next_event().kind for _ in range(2)] == ["arrived", "departed"]
    process.join(PATIENCE)
    assert process.exitcode == 0


def test_a_traceback_of_send_object_can_be_collected():
    source = """
        import gc, pickle, weft

        class Viewer:
            def __reduce_ex__(self, protocol):
                return bytes, (pickle.PickleBuffer(memoryview(bytearray(2**20))),)

        def fail(value):
            try:
                sender.send_object(value, peer, timeout=0)
            except (TimeoutError, TypeError) as error:
                cycle = error
            else:
                raise AssertionError

        with weft.Endpoint() as sender, weft.Endpoint() as receiver:
            peer = sender.connect(receiver.address)
            fail(Viewer())
            fail([Viewer(), sender])
            receiver.close()
        gc.collect()
    """
    with script(source):
        pass


def test_garbage_collection_closes_an_endpoint(me):
    if me.is_child:
        end, region = weft.connect(me.name, **me.settings), bytearray(1)
        end.register(region)
        end.send(b"last")
        end.cycle = end
        del end
        gc.collect()
        assert not is_held(region)
    else:
        peer = me.end.next_event().peer
        assert me.end.next_event()[:2] == ("departed", peer)
        assert bytes(me.end.recv(peer)) == b"last"
    me.meet()


ENDINGS = {
    "nothing closed": """
        end = weft.connect(name, **settings)
        end.register(bytearray(1))
        end.send(data)
    """,
    "daemon threads in calls": """
        end = weft.connect(name, **settings)
        def keep_busy():
            while True:
                weft.Endpoint().close()
                end.peer_info()
        for call in [end.recv, end.next_event, lambda: end.recv_into(bytearray(1)), keep_busy]:
            threading.Thread(target=call, daemon=True).start()
        end.send(data)
    """,
    "a daemon thread's send": """
        end = weft.connect(name, **settings)
        threading.Thread(target=end.send, args=[data], daemon=True).start()
        while not end.peer_info().pending_sends:
            pass
        print(flush=True)
    """,
    "a send from atexit": """
        end = weft.connect(name, **settings)
        atexit.register(end.send, data)
    """,
    "a loop left open": """
        loop = asyncio.new_event_loop()
        end = loop.run_until_complete(weft.asyncio.connect(name, **settings))
        receive = loop.create_task(end.recv())
        loop.set_exception_handler(lambda *_: None)
        warnings.simplefilter("ignore", ResourceWarning)
        loop.run_until_complete(end.send(data))
    """,
    "a loop that has ended": """
        async def main():
            global end, receive
            end = await weft.asyncio.connect(name, **settings)
            receive = asyncio.ensure_future(end.recv())
            await end.send(data)
        asyncio.run(main())
    """,
    "a loop in a daemon thread": """
        async def main():
            end = await weft.asyncio.connect(name, **settings)
            await end.send(data)
            sent.set()
            await end.recv()
        sent = threading.Event()
        threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
        sent.wait()
    """,
}
START = """
        import asyncio, atexit, sys, threading, warnings, weft.asyncio
        name, settings, data = sys.argv[1], {"transports": sys.argv[2]}, b"a" * 2**23
"""


@pytest.mark.parametrize("transports", ["shm,tcp", "tcp"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_exit_closes_in_good_order(server, ending, transports):
    with script(START + ENDINGS[ending], server.name, transports) as run:
        peer = server.next_event().peer
        if "print" in ENDINGS[ending]:
            while not select.select([run.stdout], [], [], 0)[0]:
                with contextlib.suppress(TimeoutError):
                    server.recv(tag=1, timeout=0.001)
        assert len(server.recv(peer)) == 8 * MIB
        assert server.next_event()[:2] == ("departed", peer)


@pytest.mark.parametrize("holder", ["a global", "a daemon thread"])
def test_exit_with_a_message_borrowed(server, holder):
    source = """
        import sys, threading, weft, zlib
        view = memoryview(weft.connect(sys.argv[1]).recv(borrow=True))
        assert view.readonly
        def read(view):
            while True:
                zlib.crc32(view)
        if "thread" in sys.argv[2]:
            threading.Thread(target=read, args=[view], daemon=True).start()
    """
    with script(source, server.name, holder):
        peer = server.next_event().peer
        with contextlib.suppress(ConnectionResetError):
            server.send(mappable(MIB), peer)
        assert server.next_event().kind == ("lost" if "thread" in holder else "departed")


def test_exit_gives_sends_their_time_though_a_message_is_borrowed(server):
    source = """
        import sys, threading, weft
        end = weft.Endpoint()
        lender, reader = map(end.connect, sys.argv[1:])
        message = end.recv(lender, borrow=True)
        assert message.borrowed
        def send(message):
            end.send(bytes(2**23), reader)
        threading.Thread(target=send, args=[message], daemon=True).start()
        while not end.peer_info(reader).pending_sends:
            pass
        print(flush=True)
    """
    with (
        weft.listen("127.0.0.1:0", single_copy=False) as reader,
        script(source, server.name, f"127.0.0.1:{reader.port}") as run,
    ):
        peer = server.next_event().peer
        memory = mappable(MIB)

        def lend():
            with contextlib.suppress(ConnectionResetError):
                server.send(memory, peer)

        lender = threading.Thread(target=lend)
        lender.start()
        run.stdout.readline()
        assert len(reader.recv(reader.next_event().peer)) == 8 * MIB
        lender.join()
