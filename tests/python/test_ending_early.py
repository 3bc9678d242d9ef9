"""Timeouts, cancelled tasks, and senders that stop or die in the middle of a message."""

import asyncio
import contextlib
import errno
import functools
import random
import threading

import pytest
from common import (
    HUGE,
    KIB,
    MIB,
    SEED,
    SIZES,
    has_pattern,
    in_loops,
    is_held,
    mappable,
    needs_both_sides,
    over_shm,
    pattern,
    raises_errno,
    wait_until,
)

import weft

LAST = 2**40
either_way = pytest.mark.parametrize("has_parts", [False, True], ids=["plain", "multipart"])


def sizes_of(number):
    """Return the sizes of a message's parts. One part alone is a plain message."""
    chance = random.Random(f"{SEED} {number}")
    return chance.choices(SIZES, k=chance.choice([1, 1, 1, 2, 4]))


def check_whole(number, parts):
    assert [len(part) for part in parts] == sizes_of(number)
    assert all(has_pattern(part, len(part), number) for part in parts)


def sending(me, parts, tag):
    if len(parts) == 1:
        return functools.partial(me.end.send, parts[0], tag=tag)
    return functools.partial(me.end.send_multipart, parts, tag=tag)


async def hastily(me, chance, call):
    """Await a call that a timeout or a cancel ends at some stage. Raise TimeoutError then."""
    seconds = chance.choice([0, 0, 0, 1e-5, 1e-4, 1e-3])
    if chance.random() < 0.3:
        return await call(timeout=seconds)
    return await me.end_early(call, seconds)


async def receive_hastily(me, chance, **wish):
    """Return the number of the next message, however many receives of any kind that takes."""
    buffer = bytearray(chance.choice([100, SIZES[-1], SIZES[-1]]))
    while True:
        try:
            if chance.random() < 0.5:
                call = functools.partial(me.end.recv_into, buffer, **wish)
                receipt = await hastily(me, chance, call)
                tag, parts = receipt.tag, [buffer[: receipt.nbytes]]
            else:
                borrow = chance.random() < 0.5
                call = functools.partial(me.end.recv, borrow=borrow, **wish)
                message = await hastily(me, chance, call)
                assert borrow or not message.borrowed
                tag, parts = message.tag, [bytes(part) for part in message.parts]
                message.release()
        except TimeoutError:
            buffer[:50] = b"?" * 50
        except OSError as error:
            if error.errno != errno.EMSGSIZE:
                raise
        else:
            check_whole(tag, parts)
            return tag


async def send_numbers(me, numbers):
    for number in numbers:
        make = mappable if number % 3 else pattern
        await sending(me, [make(size, number) for size in sizes_of(number)], number)()


@pytest.mark.parametrize("readers", [1, 4])
async def test_receives_that_end_early_lose_and_reorder_nothing(me, readers):
    """Each reader has the messages whose tags end in its number."""

    async def read(reader):
        chance = random.Random(f"{SEED} reader {reader}")
        for number in range(reader, 100, readers):
            wish = {"tag": reader, "ignore": LAST - readers}
            assert await receive_hastily(me, chance, **wish) == number

    def write(reader):
        return send_numbers(me, range(reader, 100, readers))

    await asyncio.gather(*map(write if me.is_child else read, range(readers)))
    await me.meet()


async def test_readers_that_compete_and_end_early_get_each_message_once(me):
    async def read(reader):
        chance = random.Random(f"{SEED} reader {reader}")
        # A patient reader must get what a hasty one has left.
        for _ in range(25):
            numbers.append(
                await receive_hastily(me, chance) if reader else (await me.end.recv()).tag
            )

    numbers = []
    if me.is_child:
        await asyncio.gather(*(send_numbers(me, range(i, 100, 4)) for i in range(4)))
    else:
        await asyncio.gather(*map(read, range(4)))
        assert sorted(numbers) == list(range(100))
    await me.meet()


async def test_waits_for_events_that_end_early_lose_and_reorder_none(me):
    if me.is_child:
        for _ in range(10):
            async with me.open() as caller:
                await caller.recv(await caller.connect(me.name))
        await me.meet()
        return
    chance, events = random.Random(SEED), []
    while len(events) < 20:
        with contextlib.suppress(TimeoutError):
            event = await hastily(me, chance, me.end.next_event)
            events.append((event.kind, event.peer))
            if event.kind == "arrived":
                await me.end.send(b"", event.peer)
    for peer in {peer for _, peer in events}:
        kinds = [kind for kind, whose in events if whose == peer]
        assert kinds == ["arrived", "departed"] * (len(kinds) // 2)
    await me.meet()


@in_loops
@pytest.mark.parametrize("call", ["recv", "recv_into", "borrow", "next_event"])
async def test_a_result_that_its_cancelled_task_never_saw_goes_to_a_waiting_one(me, call):
    """The cancel comes a turn of the loop later each time, so once just before the wake-up."""
    buffer = bytearray(100 * KIB)
    calls = {
        "recv": me.end.recv,
        "recv_into": lambda: me.end.recv_into(buffer),
        "borrow": lambda: me.end.recv(borrow=True),
        "next_event": me.end.next_event,
    }
    if me.is_child:
        return await me.meet()
    address, me.end.peer = me.end.address, None
    for turns in range(8):
        first = asyncio.ensure_future(calls[call]())
        second = asyncio.ensure_future(
            me.end.next_event() if call == "next_event" else me.end.recv()
        )
        await asyncio.sleep(0)
        other = me.open()
        peer = await other.connect(address)
        send = asyncio.ensure_future(other.send(mappable(len(buffer), turns), peer))
        for _ in range(turns):
            await asyncio.sleep(0)
        if not first.cancel():
            second.cancel()
            del first
        elif call == "next_event":
            assert (await second).kind == "arrived"
        else:
            assert not (await second).borrowed
            assert has_pattern(second.result(), len(buffer), turns)
        if call == "next_event":
            await me.end.recv()
        await send
        await other.close()
        while (await me.end.next_event()).kind != "departed":
            pass
    return await me.meet()


async def test_sends_that_end_early_arrive_whole_or_not_at_all(me):
    chance = random.Random(f"{SEED} {me.is_child}")
    if me.is_child:
        sent = []
        for number in range(100):
            parts = [bytearray(pattern(size, number)) for size in sizes_of(number)]
            with contextlib.suppress(TimeoutError):
                await hastily(me, chance, sending(me, parts, number))
                sent.append(number)
            for part in parts:
                part[:] = bytes(len(part))
        await me.end.send(b"", tag=LAST)
        received = await me.meet()
        assert received == sorted(set(received))
        assert set(sent) <= set(received)
        return
    received = []
    while (message := await me.end.recv()).tag != LAST:
        check_whole(message.tag, message.parts)
        received.append(message.tag)
        await asyncio.sleep(chance.choice([0, 0, 0.002]))
    assert me.end.peer_info().waiting_messages == 0
    await me.meet(received)


@either_way
async def test_a_send_that_ends_before_its_receive_is_withdrawn(me, has_parts):
    if me.is_child:
        buffer = bytearray(HUGE)
        with pytest.raises(TimeoutError):
            await me.end_early(sending(me, [b"a", buffer][not has_parts :], 0), 0.01)
        await me.until(lambda: not is_held(buffer))
        await me.end.send(b"next", tag=1)
        await me.meet()
    else:
        await me.meet()
        assert (await me.end.recv()).tag == 1


async def stop_the_sender_in_mid_message(me, has_parts=False):
    """Return only in the parent. The child's send must succeed, if the child lives."""
    if me.is_child:
        await sending(me, [b"a", pattern(HUGE)][not has_parts :], 0)()
        await me.meet()
    else:
        await me.until_waiting(1 + has_parts)
        me.child.stop()


@needs_both_sides
@either_way
async def test_recv_ends_in_time_though_its_sender_has_stopped(me, has_parts):
    await stop_the_sender_in_mid_message(me, has_parts)
    if me.is_child:
        return
    for _ in range(2):
        with pytest.raises(TimeoutError):
            await me.end_early(me.end.recv, 0.005)
    me.child.resume()
    assert has_pattern((await me.end.recv()).parts[-1], HUGE)
    await me.meet()


@needs_both_sides
@either_way
async def test_after_a_timeout_other_peers_pass_a_sender_that_has_stopped(me, has_parts):
    await stop_the_sender_in_mid_message(me, has_parts)
    if me.is_child:
        return
    stopped, me.end.peer = me.end.peer, None
    with pytest.raises(TimeoutError):
        await me.end_early(me.end.recv, 0.005)
    async with me.open() as other:
        await other.send(b"passing", await other.connect(me.name))
        assert await me.end.recv() == b"passing"
    waiting = asyncio.ensure_future(me.end.recv())
    await asyncio.sleep(0.005)
    me.child.resume()
    message = await waiting
    assert message.peer == stopped
    assert has_pattern(message.parts[-1], HUGE)
    me.end.peer = stopped
    await me.meet()


@in_loops
@needs_both_sides
async def test_a_passed_message_is_received_once_the_stalled_one_is_taken(me):
    if me.is_child:
        await asyncio.gather(me.end.send(bytes(HUGE)), me.end.send(b"second"))
        await me.meet()
        return
    await me.until_waiting(2)
    me.child.stop()
    stopped, me.end.peer = me.end.peer, None
    with pytest.raises(TimeoutError):
        await me.end.recv(timeout=0)
    passing = asyncio.ensure_future(me.end.recv())
    await asyncio.sleep(0.005)
    me.child.resume()
    assert len(await me.end.recv(stopped)) == HUGE
    assert await passing == b"second"
    await me.meet()


@over_shm
@needs_both_sides
def test_other_peers_pass_a_long_backlog_of_a_sender_that_has_stopped(me):
    """It seems to hang if the cost grows with the square of the backlog."""
    count = 100_000
    if me.is_child:
        threading.Thread(target=me.end.send, args=[bytes(HUGE)]).start()
        wait_until(lambda: me.end.peer_info().pending_sends)
        for _ in range(count):
            me.end.send(b"")
        me.end.recv()
    stopped, me.end.peer = me.end.peer, None
    while me.end.peer_info(stopped).waiting_messages <= count:
        with contextlib.suppress(TimeoutError):
            me.end.recv(tag=1, timeout=0.001)
    me.child.stop()
    with pytest.raises(TimeoutError):
        me.end.recv(timeout=0)
    with weft.connect(me.name) as other:
        other.send(b"passing")
        assert me.end.recv() == b"passing"
    me.child.resume()
    assert [len(me.end.recv()) for _ in range(2)] == [HUGE, 0]
    me.child.kill()


@needs_both_sides
async def test_recv_into_finishes_a_message_that_has_begun_to_land(me):
    await stop_the_sender_in_mid_message(me)
    if me.is_child:
        return
    buffer = bytearray(HUGE)
    receive = asyncio.ensure_future(me.end_early(functools.partial(me.end.recv_into, buffer), 0.01))
    await asyncio.sleep(0.03)
    assert not receive.done()
    me.child.resume()
    try:
        await receive
    except TimeoutError:
        assert not is_held(buffer)
        buffer[:] = bytes(HUGE)
        buffer = await me.end.recv()
    assert has_pattern(buffer, HUGE)
    await me.meet()


@needs_both_sides
async def test_recv_into_gives_up_a_stalled_message_on_both_sides(me):
    """By its timeout over TCP or in a thread, and otherwise by a second cancel."""
    if me.is_child:
        with raises_errno(errno.ECANCELED):
            await me.end.send(pattern(HUGE))
        await me.end.send(b"next")
        return
    await stop_the_sender_in_mid_message(me)
    buffer = bytearray(HUGE)
    if me.transport == "tcp" or me.style == "blocking":
        with pytest.raises(TimeoutError):
            await me.end.recv_into(buffer, timeout=0)
    else:
        receive = asyncio.ensure_future(me.end.recv_into(buffer))
        for _ in range(2):
            await asyncio.sleep(0.01)
            assert receive.cancel()
        await asyncio.wait([receive])
    assert not is_held(buffer)
    me.child.resume()
    assert bytes(await me.end.recv()) == b"next"


@needs_both_sides
@pytest.mark.parametrize("call", ["recv", "multipart", "recv_into"])
async def test_half_a_message_from_a_killed_sender_fails_only_receives_that_name_it(me, call):
    await stop_the_sender_in_mid_message(me, call == "multipart")
    peer, me.end.peer = me.end.peer, None
    receive = (
        functools.partial(me.end.recv_into, bytearray(HUGE)) if "into" in call else me.end.recv
    )
    from_any = asyncio.ensure_future(receive())
    await me.until(lambda: me.end.peer_info(peer).waiting_messages == 0)
    me.child.kill()
    with pytest.raises(ConnectionResetError):
        await me.end.recv(peer)
    assert not from_any.done()
    await me.end.send(b"", await me.end.connect(me.end.address), tag=5)
    assert (await from_any).tag == 5


@either_way
async def test_a_send_fails_when_its_receiver_is_killed(me, has_parts):
    if me.is_child:
        await me.be_killed()
    buffer = bytearray(8 * MIB)
    send = asyncio.ensure_future(sending(me, [b"a", buffer][not has_parts :], 0)())
    await me.until(lambda: me.end.peer_info().pending_sends)
    me.child.kill()
    with pytest.raises(ConnectionResetError):
        await send
    assert not is_held(buffer)


@needs_both_sides
async def test_close_fails_a_receive_in_mid_message(me):
    await stop_the_sender_in_mid_message(me)
    receive = asyncio.ensure_future(me.end.recv())
    await me.until_waiting(0)
    await me.end.close(timeout=0)
    with raises_errno(errno.EBADF, "closed"):
        await receive
    me.child.kill()
