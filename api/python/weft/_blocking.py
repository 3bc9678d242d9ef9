"""The endpoint whose calls block."""

from __future__ import annotations

from collections.abc import Iterable

from ._arrays import parts_of_array
from ._endpoint import BaseEndpoint, Data, PeerEvent, as_pages, as_parts, check_name
from ._message import Message, Receipt, parts_of_object
from ._settings import Setting, outlasting


class Endpoint(BaseEndpoint):
    """One address, which any number of peers can reach. Any threads may share it.

    A call that waits releases the GIL, ends at Ctrl-C, and raises TimeoutError after its timeout,
    which is in seconds. A receive that ends so loses no message. A send that ends so may still be
    received, but only whole.
    """

    __module__ = "weft"

    def connect(self, name: str, *, key: str | None = None, timeout: float | None = None) -> int:
        """Connect to "host:port" or to an endpoint's address, and return the peer's number.

        It tries for as long as the setting connect_timeout says, so the listener may start later.
        A timeout can only shorten that.
        """
        check_name(name, key)
        return self._core.connect(None, timeout, name, key)

    def next_event(self, *, timeout: float | None = None) -> PeerEvent:
        """Wait for the next arrival, departure or loss of a peer."""
        return PeerEvent(*self._core.next_event(None, timeout))

    # Keyword-only parameters would add a tenth to the time of a small message.
    def send(
        self, data: Data, peer: int | None = None, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send the bytes of anything with the buffer protocol or DLPack, in C order.

        It returns once the data may be changed. A large message waits for the peer to receive it,
        and one that is borrowed for its release. Tags are below 2**63.
        """
        self._core.send(None, timeout, data, self.peer if peer is None else peer, tag)

    def send_multipart(
        self,
        parts: Iterable[Data],
        peer: int | None = None,
        *,
        tag: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Send several buffers as one message, which arrives whole or not at all.

        The receiver finds them in Message.parts.
        """
        self._core.send_multipart(
            None, timeout, as_parts(parts), self.peer if peer is None else peer, tag
        )

    def send_array(
        self, array: Data, peer: int | None = None, *, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send a numpy array with its shape and type, for Message.array()."""
        self.send_multipart(parts_of_array(array), peer, tag=tag, timeout=timeout)

    def send_object(
        self, value: object, peer: int | None = None, *, tag: int = 0, timeout: float | None = None
    ) -> None:
        """Send an object by pickle, for Message.unpickle(). numpy's arrays are not copied."""
        self.send_multipart(parts_of_object(value), peer, tag=tag, timeout=timeout)

    def recv(
        self,
        peer: int | None = None,
        tag: int | None = None,
        ignore: int = 0,
        borrow: bool = False,
        timeout: float | None = None,
    ) -> Message:
        """Receive the oldest message, of any size, from one peer or from any.

        With a tag, it must have that one, but for the bits in ignore. With borrow=True, a local
        peer's weft.empty() array is not copied: the message is that memory, read-only, and the
        peer's send() waits until the message is released or deleted.
        """
        return self._core.recv(
            None, timeout, self.peer if peer is None else peer, tag, ignore, borrow
        )

    def recv_into(
        self,
        buffer: Data,
        peer: int | None = None,
        tag: int | None = None,
        ignore: int = 0,
        timeout: float | None = None,
    ) -> Receipt:
        """Receive as recv() does, into a contiguous buffer in host or GPU memory.

        A message that is too long, or has parts, raises OSError and stays for the next receive.
        """
        return self._core.recv_into(
            None, timeout, self.peer if peer is None else peer, tag, ignore, buffer
        )

    def deregister(self, key: int, *, timeout: float | None = None) -> None:
        """Make a region's key stale, and wait until no peer touches its buffer."""
        self._core.deregister(None, timeout, key)

    def write(
        self,
        data: Data,
        key: int,
        peer: int | None = None,
        *,
        offset: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Write to a peer's region, at an offset in bytes. It returns once the data is there."""
        self._core.access(
            None, timeout, True, data, self.peer if peer is None else peer, key, offset
        )

    def read_into(
        self,
        buffer: Data,
        key: int,
        peer: int | None = None,
        *,
        offset: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Fill a buffer from a peer's region, from an offset in bytes."""
        self._core.access(
            None, timeout, False, buffer, self.peer if peer is None else peer, key, offset
        )

    def write_pages(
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
        """Copy page local_pages[i] of the pool to page remote_pages[i] of a peer's region.

        The numbers are arrays or lists of integers. page_size is in bytes, and so is the offset of
        the region's page 0. With notify, the peer then gets an empty message with that tag.
        """
        self._core.access_pages(
            None,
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

    def read_pages(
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
        self._core.access_pages(
            None,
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

    def close(self, *, timeout: float | None = 5) -> None:
        """Close the endpoint. Other threads' receives fail, and their sends get the timeout.

        Messages stay valid. While one is borrowed, peers do not see the close.
        """
        self._core.close(None, None, timeout)

    def __enter__(self) -> Endpoint:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def listen(
    name: str, *, key: str | None = None, public: bool = False, **settings: Setting
) -> Endpoint:
    """Open an endpoint that listens at "host:port". See Endpoint.listen()."""
    endpoint = Endpoint(**settings)
    try:
        endpoint.listen(name, key=key, public=public)
    except BaseException:
        endpoint.close()
        raise
    return endpoint


def connect(
    name: str, *, key: str | None = None, timeout: float | None = None, **settings: Setting
) -> Endpoint:
    """Open an endpoint and connect it to its default peer. See Endpoint.connect().

    It tries until the timeout; with none, for as long as the setting connect_timeout says.
    """
    endpoint = Endpoint(**outlasting(timeout, settings))
    try:
        endpoint.peer = endpoint.connect(name, key=key, timeout=timeout)
    except BaseException:
        endpoint.close()
        raise
    return endpoint
