"""Listening and connecting; and peers' arrivals, departures and losses."""

import asyncio
import errno
import socket

import pytest
from common import PATIENCE, free_port, in_loops, over_shm, over_tcp, raises_errno, script

import weft
import weft.asyncio


async def test_a_peer_that_closes_has_departed_and_its_messages_remain(me):
    if me.is_child:
        await me.end.send(b"last")
        return
    kind, peer, error = await me.end.next_event()
    assert (kind, peer, type(error)) == ("departed", me.end.peer, BrokenPipeError)
    assert bytes(await me.end.recv()) == b"last"
    for call in [me.end.recv(), me.end.send(b"")]:
        with pytest.raises(BrokenPipeError):
            await call
    assert me.end.peers() == []


async def test_a_peer_that_dies_is_lost_and_a_receive_from_any_goes_on(me):
    if me.is_child:
        await me.be_killed()
    peer, me.end.peer = me.end.peer, None
    assert me.end.peers() == [peer]
    named, from_any = (asyncio.ensure_future(me.end.recv(source)) for source in [peer, None])
    me.child.kill()
    with pytest.raises(ConnectionResetError, match="peer"):
        await named
    event = await me.end.next_event()
    assert (event.kind, event.peer, type(event.error)) == ("lost", peer, ConnectionResetError)
    async with me.open() as other:
        await other.send(b"next", await other.connect(me.name))
    assert bytes(await from_any) == b"next"


async def test_drop_hangs_up_and_discards_waiting_messages(me):
    if me.is_child:
        await me.end.send(b"refused once")
        await me.end.send_multipart([b"never looked at"])
        with pytest.raises(ConnectionAbortedError):
            await me.end.recv()
    else:
        await me.until_waiting(2)
        with raises_errno(errno.EMSGSIZE):
            await me.end.recv_into(bytearray())
        me.end.drop(me.end.peer)
        me.end.peer = None
        with pytest.raises(TimeoutError):
            await me.end.recv(timeout=0)
        assert me.end.peers() == []
    await me.meet()


def test_a_peer_hears_of_its_drop_with_no_further_call(me):
    if me.is_child:
        with pytest.raises(ConnectionAbortedError):
            me.end.recv()
    else:
        me.end.drop(me.end.peer)
    me.meet()


def test_a_new_peer_does_not_get_the_events_of_the_one_that_had_its_number():
    with weft.Endpoint() as end, weft.Endpoint() as second:
        with weft.Endpoint() as first:
            peer = end.connect(first.address)
        with pytest.raises(BrokenPipeError):
            end.recv(peer)
        end.drop(peer)
        assert end.connect(second.address) == peer
        assert end.next_event() == ("arrived", peer, None)
        with pytest.raises(TimeoutError):
            end.next_event(timeout=0)


def test_drop_fails_a_connect_and_spares_the_next():
    async def main(silent_port):
        async with weft.asyncio.Endpoint() as end, weft.asyncio.Endpoint() as other:
            dropped = asyncio.ensure_future(end.connect(f"127.0.0.1:{silent_port}"))
            await asyncio.sleep(0)
            end.drop(*end.peers())
            assert end.peers() == []
            peer = await end.connect(other.address)
            with pytest.raises(ConnectionAbortedError):
                await dropped
            await end.send(b"a", peer)
            assert bytes(await other.recv()) == b"a"

    with socket.create_server(("127.0.0.1", 0)) as silent:
        asyncio.run(asyncio.wait_for(main(silent.getsockname()[1]), PATIENCE))


@in_loops
@over_tcp
async def test_a_connect_that_ends_early_spares_another_to_the_same_address(me):
    async with me.open() as end:
        address = await me.meet(end.address if me.is_child else None)
        if not me.is_child:
            me.child.stop()
            first, second = (asyncio.ensure_future(end.connect(address)) for _ in range(2))
            await asyncio.sleep(0)
            first.cancel()
            await asyncio.wait([first])
            me.child.resume()
            assert [await second] == end.peers()
        await me.meet()


async def test_a_server_tells_its_peers_apart(me):
    async def call(number):
        async with me.open() as end:
            end.peer = await end.connect(me.name)
            await end.send(b"", tag=number)
            assert (await end.recv()).tag == number

    if me.is_child:
        await asyncio.gather(*map(call, range(5)))
    else:
        events = [await me.end.next_event() for _ in range(5)]
        assert {(event.kind, event.error) for event in events} == {("arrived", None)}
        assert set(me.end.peers()) == {me.end.peer, *(event.peer for event in events)}
        for event in reversed(events):
            await me.end.send(b"", event.peer, tag=(await me.end.recv(event.peer)).tag)
    await me.meet()


async def test_an_address_needs_no_listener(me):
    async with me.open() as end:
        address = await me.meet(None if me.is_child else end.address)
        if me.is_child:
            peer = await end.connect(address)
            assert await end.connect(f" {address}\n") == peer
            assert end.peer_info(peer)[:2] == ("connected", me.transport)
            await end.send(b"a", peer)
        else:
            assert bytes(await end.recv()) == b"a"
        await me.meet()


@over_shm
async def test_a_listener_with_a_key_refuses_other_callers(me):
    port = await me.meet(None if me.is_child else me.end.listen("127.0.0.1:0", key="a long secret"))
    if me.is_child:
        async with me.open() as end:
            for key in [None, "another secret"]:
                with raises_errno(errno.EKEYREJECTED):
                    await end.connect(f"127.0.0.1:{port}", key=key)
                assert end.peers() == []
            await end.send(b"", await end.connect(f"127.0.0.1:{port}", key="a long secret"))
    await me.meet()


@over_tcp
async def test_peers_go_on_when_listening_stops_and_a_listener_may_start_late(me):
    name = await me.meet(None if me.is_child else f"127.0.0.1:{free_port()}")
    if not me.is_child:
        me.end.listen(name)
        me.end.stop_listening()
    await me.meet()
    if me.is_child:
        async with me.open(connect_timeout="20ms") as end:
            with raises_errno(errno.EHOSTUNREACH, "refused"):
                await end.connect(me.name)
        async with me.open() as end:
            with pytest.raises(TimeoutError):
                await me.end_early(lambda **timeout: end.connect(name, **timeout), 0.005)
            assert end.peers() == []
            await asyncio.gather(end.connect(name), me.end.send(b"listen again"))
    else:
        await me.end.recv()
        me.end.listen(name)
    await me.meet()


@pytest.mark.parametrize("style", ["blocking", "asyncio"])
def test_connect_tries_for_all_of_its_timeout_and_says_why_it_failed(style):
    source = """
        import asyncio, fractions, os, sys, weft.asyncio
        os.environ["WEFT_CONNECT_TIMEOUT"] = "1ms"
        try:
            if sys.argv[1] == "blocking":
                weft.connect("127.0.0.1:1", timeout=fractions.Fraction(1, 5))
            else:
                asyncio.run(weft.asyncio.connect("127.0.0.1:1", timeout=0.2, connect_timeout=None))
        except TimeoutError as error:
            print(error)
    """
    with script(source, style) as run:
        pass
    assert "127.0.0.1:1: Connection refused" in run.output


def test_listening_beyond_loopback_needs_a_key_or_consent():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("it listens on every address, so it needs the network of run.sh")
    with pytest.raises(OSError, match="key, or public=True"):
        weft.listen("0.0.0.0:0")
    for consent in [{"key": "a long secret"}, {"public": True}]:
        with weft.listen("0.0.0.0:0", **consent) as server:
            weft.connect(f"127.0.0.1:{server.port}", key=consent.get("key")).close()


def test_local_peers_use_shared_memory_unless_told_otherwise():
    with weft.listen("127.0.0.1:0") as server:
        name = f"127.0.0.1:{server.port}"
        with raises_errno(errno.EADDRINUSE):
            weft.listen(name)
        with weft.connect(name) as client:
            assert client.peer_info().transport == "shm"
        with weft.connect(name, transports="tcp") as client:
            assert client.peer_info()[1:3] == ("tcp", name)
    assert server.closed
