"""Many connections over few endpoints: channels, each of which is a tag between two peers.

A caller opens a channel by a greeting with OPEN in its tag. Each side ends its direction by a
message with no parts, and receives until the other's end has come, so nothing stays behind in weft.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, ClassVar

from . import Message
from .asyncio import Endpoint

_OPEN = 1 << 62
_ACCEPTED = (b"",)
_LOOP_HAS_ENDED = "its event loop has ended"


def _is_gone(endpoint: Endpoint, peer: int) -> bool:
    return endpoint.peer_info(peer).state not in ("connecting", "connected")


class Channel:
    """Ordered multipart messages in both directions. They are fetched whether or not one reads."""

    def __init__(self, endpoint: Endpoint, peer: int, tag: int, greeting: bytes) -> None:
        self.peer = peer
        self.greeting = greeting
        self.info = endpoint.peer_info(peer)
        self._endpoint = endpoint
        self._tag = tag
        self._loop = asyncio.get_running_loop()
        self._inbox: deque[Sequence[Message]] = deque()
        self._outbox: deque[tuple[Sequence[Any], asyncio.Future[None]]] = deque()
        self._readable = asyncio.Event()
        self._sendable = asyncio.Event()
        self._flushed = asyncio.Event()
        self._is_shut = False
        self._end: str | None = None
        self._send_failure: str | None = None

    @property
    def closed(self) -> bool:
        """Whether this side has closed, or has read all that the other sent before its end."""
        return self._is_shut or (self._end is not None and not self._inbox)

    def _why_closed(self) -> str | None:
        return (self._end or "it was closed on this side") if self.closed else None

    async def read(self) -> Sequence[Message]:
        """Return the parts of the next message."""
        while not self._inbox and not self.closed:
            self._readable.clear()
            await self._readable.wait()
        if why := self._why_closed():
            raise ConnectionAbortedError(why)
        return self._inbox.popleft()

    def write(self, parts: Sequence[Any]) -> asyncio.Future[None]:
        """Send at least one part. As on a socket, the other's end shows only once it is read."""
        sent = self._loop.create_future()
        if why := self._why_closed() or self._send_failure:
            sent.set_exception(ConnectionAbortedError(why))
        elif self._end:
            sent.set_result(None)
        else:
            self._outbox.append((parts, sent))
            self._sendable.set()
        return sent

    async def close(self) -> None:
        """Close, and wait until what was written has gone."""
        self._shut()
        await self._flushed.wait()

    def abort(self) -> None:
        """Close at once, from any thread. The loop may be closed."""
        self._is_shut = True
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._abort)

    def _shut(self) -> None:
        self._is_shut = True
        self._inbox.clear()
        self._readable.set()
        self._sendable.set()

    def _abort(self) -> None:
        self._shut()
        self._fail_writes("it was aborted on this side")

    def _fail_writes(self, why: str) -> None:
        self._send_failure = why
        while self._outbox:
            _, sent = self._outbox.popleft()
            if not sent.done():
                sent.set_exception(ConnectionAbortedError(why))
        self._flushed.set()

    def _note_end(self, why: str) -> None:
        self._end = self._end or why
        self._readable.set()
        self._sendable.set()

    async def run(self) -> None:
        """Move messages until both directions have ended."""
        try:
            await asyncio.gather(self._send_all(), self._receive_all())
        except asyncio.CancelledError:
            self._note_end(_LOOP_HAS_ENDED)
            self._fail_writes(_LOOP_HAS_ENDED)
            raise

    async def _send_all(self) -> None:
        try:
            while self._outbox or not (self._is_shut or self._end):
                if self._outbox:
                    await self._send_next()
                else:
                    self._sendable.clear()
                    await self._sendable.wait()
        except OSError as error:
            self._fail_writes(str(error))
        with contextlib.suppress(OSError):
            # A send to a peer that has dropped this one would connect again.
            if not _is_gone(self._endpoint, self.peer):
                await self._endpoint.send_multipart((), self.peer, tag=self._tag)
        self._flushed.set()

    async def _send_next(self) -> None:
        parts, sent = self._outbox[0]
        await self._endpoint.send_multipart(parts, self.peer, tag=self._tag)
        if self._outbox:
            self._outbox.popleft()
        if not sent.done():
            sent.set_result(None)

    async def _receive_all(self) -> None:
        try:
            while parts := (await self._endpoint.recv(self.peer, tag=self._tag)).parts:
                if not self._is_shut:
                    self._inbox.append(parts)
                    self._readable.set()
                del parts
                # The reader goes first, since a receive spins before it sleeps.
                await asyncio.sleep(0)
            self._note_end("the other side has closed it")
        except OSError as error:
            self._note_end(str(error))


class _Hub:
    """An endpoint that lasts while it is held or has channels, and drops peers that have gone."""

    def __init__(self, listen: str) -> None:
        # Each frame is a send of its own. One that the receiver buffered would be copied twice.
        self._endpoint = Endpoint(listen=listen, send_queue="1M", buffer_after="never")
        self._channels: dict[int, set[Channel]] = {}
        self._holds = 0
        self._unused = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._live())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        # Some of Dask's loops stop with no cancel. The garbage collector then closes the endpoint.
        task._log_destroy_pending = False  # type: ignore[attr-defined]
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _let_go(self) -> None:
        self._holds -= 1
        if not self._holds:
            self._unused.set()

    async def _live(self) -> None:
        self._spawn(self._watch_peers())
        with contextlib.suppress(asyncio.CancelledError):
            await self._unused.wait()
        self._unused.set()
        await self._endpoint.close()

    async def _watch_peers(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._drop_if_gone((await self._endpoint.next_event()).peer)

    def _drop_if_gone(self, peer: int) -> None:
        """Drop a peer once its channels have received what it sent before it went."""
        with contextlib.suppress(OSError):
            if not self._channels.get(peer) and _is_gone(self._endpoint, peer):
                self._drop(peer)

    def _drop(self, peer: int) -> None:
        self._channels.pop(peer, None)
        self._endpoint.drop(peer)

    def _add_channel(self, peer: int, tag: int, greeting: bytes) -> Channel:
        channel = Channel(self._endpoint, peer, tag, greeting)
        self._channels.setdefault(peer, set()).add(channel)
        self._holds += 1
        self._spawn(self._run_channel(channel))
        return channel

    async def _run_channel(self, channel: Channel) -> None:
        await channel.run()
        self._channels[channel.peer].remove(channel)
        self._drop_if_gone(channel.peer)
        self._let_go()


Handler = Callable[[Channel], Coroutine[Any, Any, None]]
Probe = Callable[[str], Awaitable[bytes]]


class Acceptor(_Hub):
    """Listens at a name, and runs a handler for each channel."""

    def __init__(self, name: str, key: str | None, handler: Handler) -> None:
        super().__init__(listen="named")
        self._handler: Handler | None = handler
        self._loop = asyncio.get_running_loop()
        self._holds += 1
        try:
            self.port = self._endpoint.listen(name, key=key, public=key is None)
        except BaseException:
            self._let_go()
            raise
        self._spawn(self._accept_all())

    def stop(self) -> None:
        """Free the port, and refuse further channels. Those that are open go on."""
        if self._handler is None:
            return
        self._handler = None
        with contextlib.suppress(OSError, RuntimeError):
            self._endpoint.stop_listening()
            self._loop.call_soon_threadsafe(self._let_go)

    async def _accept_all(self) -> None:
        while not self._unused.is_set():
            with contextlib.suppress(OSError):
                request = await self._endpoint.recv(tag=_OPEN, ignore=_OPEN - 1)
                greeting = b"".join(request.parts)
                channel = self._add_channel(request.peer, request.tag - _OPEN, greeting)
                self._spawn(self._serve(channel))

    async def _serve(self, channel: Channel) -> None:
        with contextlib.suppress(OSError):
            if self._handler:
                await channel.write(_ACCEPTED)
        if self._handler:
            await self._handler(channel)
        else:
            channel.abort()


class Caller(_Hub):
    """Opens a loop's channels, over one peer for each name."""

    _open: ClassVar[weakref.WeakValueDictionary[object, Caller]] = weakref.WeakValueDictionary()

    def __init__(self, key: str | None) -> None:
        super().__init__(listen="off")
        self._key = key
        self._peers: dict[str, tuple[int, bytes]] = {}
        self._dials: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._tags = itertools.count()

    @classmethod
    async def connect(cls, name: str, key: str | None, probe: Probe) -> Channel:
        """Open a channel to an Acceptor. The probe precedes each dial, and gives the greeting."""
        index = 0
        while True:
            slot = (id(asyncio.get_running_loop()), key, index)
            caller = cls._open.get(slot)
            if caller is None or caller._unused.is_set():
                caller = cls._open[slot] = cls(key)
            caller._holds += 1
            try:
                return await caller._open_channel(name, probe)
            except FileExistsError:
                # An endpoint reaches another under one name only, so a second name takes another.
                index += 1
            finally:
                caller._let_go()

    async def _open_channel(self, name: str, probe: Probe) -> Channel:
        async with self._dials.setdefault(name, asyncio.Lock()):
            if name not in self._peers:
                greeting = await probe(name)
                self._peers[name] = await self._endpoint.connect(name, key=self._key), greeting
            peer, greeting = self._peers[name]
            tag = next(self._tags)
            channel = self._add_channel(peer, tag, greeting)
        try:
            # Even after a cancel, since only an Acceptor that knows the channel ends it.
            await asyncio.shield(self._request(channel, tag))
            await channel.read()
        except BaseException as error:
            channel.abort()
            # Its listener has stopped, and another may have the name by now.
            if isinstance(error, OSError) and self._peers.get(name) == (peer, greeting):
                del self._peers[name]
            raise
        return channel

    async def _request(self, channel: Channel, tag: int) -> None:
        # The channel's receive fails with the same cause.
        with contextlib.suppress(OSError):
            await self._endpoint.send(channel.greeting, channel.peer, tag=_OPEN + tag)

    def _drop(self, peer: int) -> None:
        # Any other number belongs to a connect() that has not returned yet.
        if peer in self._channels:
            for name in [name for name, (other, _) in self._peers.items() if other == peer]:
                del self._peers[name]
            super()._drop(peer)
