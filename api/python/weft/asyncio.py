"""weft under asyncio or uvloop. weft.Endpoint describes the calls in full.

async with await weft.asyncio.connect("127.0.0.1:4000") as client:
    await client.send(b"ping")
    print(bytes(await client.recv()))
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable

from ._arrays import parts_of_array
from ._driver import Driver
from ._endpoint import BaseEndpoint, Data, PeerEvent, as_pages, as_parts, check_name
from ._message import Message, Receipt, parts_of_object
from ._settings import Setting, outlasting

__all__ = ["Endpoint", "connect", "listen"]


class Endpoint(BaseEndpoint):
    """An endpoint for the running event loop, which serves its peers for as long as it is open.

    A receive that is cancelled loses no message. A send that is cancelled may still be received,
    but only whole.
    """

    def __init__(self, **settings: Setting) -> None:
        """Open an endpoint, with any of weft's settings, such as transports="tcp"."""
        super().__init__(**settings)
        self._driver = Driver.join()
        self._collected = weakref.finalize(self, self._driver.leave_from_any_thread)

    async def connect(
        self, name: str, *, key: str | None = None, timeout: float | None = None
    ) -> int:
        """Connect to "host:port" or to an endpoint's address, and return the peer's number."""
        check_name(name, key)
        return await self._driver.run(self._core.connect, timeout, name, key)

    async def next_event(self, *, timeout: float | None = None) -> PeerEvent:
        """Wait for the next arrival, departure or loss of a peer."""
        return PeerEvent(*await self._driver.run(self._core.next_event, timeout))

    async def send(
        self, data: Data, peer: int | None = None, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send the bytes of anything with the buffer protocol or DLPack, in C order."""
        await self._driver.run(
            self._core.send, timeout, data, self.peer if peer is None else peer, tag
        )

    async def send_multipart(
        self,
        parts: Iterable[Data],
        peer: int | None = None,
        *,
        tag: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Send several buffers as one message, which arrives whole or not at all."""
        await self._driver.run(
            self._core.send_multipart,
            timeout,
            as_parts(parts),
            self.peer if peer is None else peer,
            tag,
        )

    async def send_array(
        self, array: Data, peer: int | None = None, *, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send a numpy array with its shape and type, for Message.array()."""
        await self.send_multipart(parts_of_array(array), peer, tag=tag, timeout=timeout)

    async def send_object(
        self, value: object, peer: int | None = None, *, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send an object by pickle, for Message.unpickle(). numpy's arrays are not copied."""
        await self.send_multipart(parts_of_object(value), peer, tag=tag, timeout=timeout)

    async def recv(
        self,
        peer: int | None = None,
        tag: int | None = None,
        ignore: int = 0,
        borrow: bool = False,
        timeout: float | None = None,
    ) -> Message:
        """Receive the oldest message, of any size, from one peer or from any."""
        return await self._driver.run(
            self._core.recv, timeout, self.peer if peer is None else peer, tag, ignore, borrow
        )

    async def recv_into(
        self,
        buffer: Data,
        peer: int | None = None,
        tag: int | None = None,
        ignore: int = 0,
        timeout: float | None = None,
    ) -> Receipt:
        """Receive as recv() does, into a contiguous buffer in host or GPU memory."""
        return await self._driver.run(
            self._core.recv_into, timeout, self.peer if peer is None else peer, tag, ignore, buffer
        )

    async def deregister(self, key: int, *, timeout: float | None = None) -> None:
        """Make a region's key stale, and wait until no peer touches its buffer."""
        await self._driver.run(self._core.deregister, timeout, key)

    async def write(
        self,
        data: Data,
        key: int,
        peer: int | None = None,
        *,
        offset: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Write to a peer's region, at an offset in bytes. It returns once the data is there."""
        await self._driver.run(
            self._core.access, timeout, True, data, self.peer if peer is None else peer, key, offset
        )

    async def read_into(
        self,
        buffer: Data,
        key: int,
        peer: int | None = None,
        *,
        offset: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Fill a buffer from a peer's region, from an offset in bytes."""
        await self._driver.run(
            self._core.access,
            timeout,
            False,
            buffer,
            self.peer if peer is None else peer,
            key,
            offset,
        )

    async def write_pages(
        self,
        pool: Data,
        local_pages: Data,
        remote_pages: Data,
        key: int,
        peer: int | None = None,
        *,
        page_size: int,
        offset: int = 0,
        notify: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Copy page local_pages[i] of the pool to page remote_pages[i] of a peer's region."""
        await self._driver.run(
            self._core.access_pages,
            timeout,
            True,
            pool,
            self.peer if peer is None else peer,
            key,
            offset,
            as_pages(local_pages),
            as_pages(remote_pages),
            page_size,
            notify,
        )

    async def read_pages(
        self,
        pool: Data,
        local_pages: Data,
        remote_pages: Data,
        key: int,
        peer: int | None = None,
        *,
        page_size: int,
        offset: int = 0,
        notify: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Copy pages the other way than write_pages() does: from the region to the pool."""
        await self._driver.run(
            self._core.access_pages,
            timeout,
            False,
            pool,
            self.peer if peer is None else peer,
            key,
            offset,
            as_pages(local_pages),
            as_pages(remote_pages),
            page_size,
            notify,
        )

    async def close(self, *, timeout: float | None = 5) -> None:
        """Close the endpoint. Other tasks' receives fail, and their sends get the timeout."""
        if self.closed:
            return
        try:
            if self._driver.has_ended():
                self._core.close(None, None, timeout)
            else:
                await self._driver.run(self._core.close, None, timeout)
        finally:
            if self.closed and self._collected.detach():
                self._driver.leave()

    async def __aenter__(self) -> Endpoint:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def listen(
    name: str, *, key: str | None = None, public: bool = False, **settings: Setting
) -> Endpoint:
    """Open an endpoint that listens at "host:port"."""
    endpoint = Endpoint(**settings)
    try:
        endpoint.listen(name, key=key, public=public)
    except BaseException:
        await endpoint.close()
        raise
    return endpoint


async def connect(
    name: str, *, key: str | None = None, timeout: float | None = None, **settings: Setting
) -> Endpoint:
    """Open an endpoint and connect it to its default peer."""
    endpoint = Endpoint(**outlasting(timeout, settings))
    try:
        endpoint.peer = await endpoint.connect(name, key=key, timeout=timeout)
    except BaseException:
        await endpoint.close()
        raise
    return endpoint
