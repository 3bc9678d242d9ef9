"""What the blocking endpoint and that for asyncio have in common: the calls that never wait."""

from __future__ import annotations

import array
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _weft
from ._exit import close_at_exit
from ._settings import Setting, write_settings

# Anything with the buffer protocol or DLPack. Python 3.10 has no type for either.
Data: TypeAlias = Any


class PeerEvent(NamedTuple):
    """A peer has arrived, has departed in good order, or is lost."""

    kind: Literal["arrived", "departed", "lost"]
    peer: int
    error: OSError | None
    """What the peer's operations fail with."""


class PeerInfo(NamedTuple):
    """How a peer is reached."""

    state: Literal["unused", "connecting", "connected", "gone"]
    transport: str | None
    route: str
    """The far end of a TCP connection, or ""."""
    encryption: str | None
    certificate_name: str
    reasons: str
    """Each fallback and failure so far."""
    pending_sends: int
    waiting_messages: int


def check_name(name: object, key: object) -> None:
    """Refuse the forms that sockets take."""
    if not isinstance(name, str):
        raise TypeError(f'a name must be a str such as "host:port", not {type(name).__name__}')
    if not isinstance(key, str | None):
        raise TypeError(f"a key must be a str or None, not {type(key).__name__}")


def as_parts(parts: Iterable[Data]) -> tuple[Data, ...]:
    """Return the parts of a multipart message as a tuple."""
    if isinstance(parts, str | bytes | bytearray | memoryview) or hasattr(parts, "__dlpack__"):
        raise TypeError(f"a list of parts is needed, not one {type(parts).__name__}")
    return tuple(parts)


def as_pages(numbers: Data) -> Data:
    """Return page numbers as an array."""
    try:
        return array.array("q", numbers) if isinstance(numbers, list | tuple | range) else numbers
    except OverflowError:
        raise ValueError("a page number needs more than 32 bits") from None


class BaseEndpoint:
    """One address, which any number of peers can reach."""

    peer: int | None
    """The peer of calls that name none. weft.connect() sets it."""
    port: int | None
    """The port that it last began to listen at."""

    def __init__(self, **settings: Setting) -> None:
        """Open an endpoint, with any of weft's settings, such as transports="tcp"."""
        self._core = _weft.Endpoint(write_settings(settings))
        self.peer = None
        self.port = None
        close_at_exit(self)

    @property
    def closed(self) -> bool:
        """Whether close() has been called."""
        return self._core.is_closed()

    @property
    def address(self) -> str:
        """Text that a peer can connect to, with no listener. It holds a secret."""
        return self._core.address()

    def listen(self, name: str, *, key: str | None = None, public: bool = False) -> int:
        """Let peers connect to "host:port", and return the port. Port 0 is any that is free.

        Unless the host is a loopback address, callers must have the key; or, with public=True,
        anybody who can reach the port may connect.
        """
        check_name(name, key)
        self.port = self._core.listen(name, key, public)
        return self.port

    def stop_listening(self) -> None:
        """Close all listeners. Peers go on."""
        self._core.stop_listening()

    def peers(self) -> list[int]:
        """List the peers that are connected or connecting."""
        return array.array("I", self._core.peers()).tolist()

    def peer_info(self, peer: int | None = None) -> PeerInfo:
        """Tell how a peer is reached, and why no better."""
        return PeerInfo(*self._core.peer_info(self.peer if peer is None else peer))

    def drop(self, peer: int) -> None:
        """Hang up on a peer, and discard its waiting messages. A new peer may get its number."""
        self._core.drop(peer)

    def register(self, buffer: Data, *, readable: bool = True, writable: bool = False) -> int:
        """Let peers read or write a buffer, and return the key that they need.

        The buffer is kept until deregister() or close().
        """
        return self._core.register(buffer, readable, writable)

    def __reduce__(self) -> str:
        raise TypeError("an endpoint cannot be pickled: pass its address, and connect to that")

    def __repr__(self) -> str:
        state = "closed" if self.closed else "open"
        return f"<{type(self).__module__}.Endpoint {state}, port={self.port}, peer={self.peer}>"
