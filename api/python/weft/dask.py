"""The comm back end for weft:// addresses. Dask's distributed finds it by its entry point."""

from __future__ import annotations

import errno
import inspect
import ipaddress
import logging
import sys
import weakref
from collections.abc import Callable
from typing import Any

import dask.config
from distributed import Worker
from distributed.comm import core
from distributed.comm.addressing import get_address_host, parse_host_port, unparse_host_port
from distributed.comm.tcp import BaseTCPBackend, TCPConnector
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

from . import Message
from ._channels import Acceptor, Caller, Channel
from ._weft import PART_EAGER_MAX

__all__ = ["Backend"]

_KEY_OPTION = "distributed.comm.weft.key"
# Dask would try again until its timeout after these: a wrong key, bad settings, or no encryption.
_LASTING = (errno.EKEYREJECTED, errno.EINVAL, errno.EPROTONOSUPPORT)

_logger = logging.getLogger(__name__)


def _address(host: str, port: int) -> str:
    return f"weft://{unparse_host_port(host, port)}"


async def _probe(address: str) -> bytes:
    """Return this side's IP address, or fail as tcp:// does. weft would retry, and hide why."""
    comm = await TCPConnector().connect(address)
    comm.abort()
    return ipaddress.ip_address(get_address_host(comm.local_address)).packed


def _caller_address(channel: Channel) -> str:
    return _address(str(ipaddress.ip_address(channel.greeting)), 0)


def _default_host(handler: object) -> str | None:
    """Return a worker's IP address towards its scheduler. Dask tells only tcp:// and tls://."""
    server = getattr(handler, "__self__", None)
    if not isinstance(server, Worker):
        return None
    host: str = get_ip(get_address_host(server.scheduler.address))
    return host


def _configured_key() -> str | None:
    key = dask.config.get(_KEY_OPTION, None)
    # Dask turns what looks like a number into one, and only an integer keeps all its digits.
    if key is not None and type(key) not in (str, int):
        raise TypeError(f"{_KEY_OPTION} was read as a {type(key).__name__}: put it in quotes")
    if key == "":
        raise ValueError(f"{_KEY_OPTION} is empty: give a key, or leave it unset")
    return None if key is None else str(key)


def _refuse_dask_tls(location: str, connection_args: dict[str, Any]) -> None:
    if connection_args.get("require_encryption") or connection_args.get("ssl_context"):
        raise RuntimeError(
            f"encryption required by Dask configuration, which weft://{location} cannot apply: "
            f"use tls://, or else {_KEY_OPTION} and WEFT_ENCRYPTION=required"
        )


def _as_frame(part: Message) -> memoryview:
    """Copy a part that may share its buffer, so that one array does not keep a batch in memory."""
    view = memoryview(part)
    return memoryview(bytearray(view)) if view.nbytes <= PART_EAGER_MAX else view


class Comm(core.Comm):
    """One of Dask's connections. Each of its messages is a multipart message of frames."""

    def __init__(self, channel: Channel, local: str, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._channel = channel
        # distributed reads these two by name.
        self._local_addr = local
        self._peer_addr = peer
        weakref.finalize(self, channel.abort)

    @property
    def local_address(self) -> str:
        """This side's address. A caller has no port, and shows 0."""
        return self._local_addr

    @property
    def peer_address(self) -> str:
        """The other side's address."""
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        """The transport, the encryption, and the reasons why there is no better transport."""
        info = self._channel.info
        return {"transport": info.transport, "encryption": info.encryption, "reasons": info.reasons}

    def handshake_info(self) -> dict[str, Any]:
        """Offer no compression over shared memory, where it takes longer than the copy."""
        offer: dict[str, Any] = super().handshake_info()
        return {**offer, "compression": None} if self._channel.info.transport == "shm" else offer

    async def read(self, deserializers: Any = None) -> Any:
        """Return the next message. Its arrays are writable, and large ones are not copied again."""
        try:
            frames = [_as_frame(part) for part in await self._channel.read()]
        except OSError as error:
            raise core.CommClosedError(f"in {self}: {error}") from error
        except BaseException:
            # As on tcp://. The next reader would get the answer to a request that was given up.
            self.abort()
            raise
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except EOFError as error:
            self.abort()
            raise core.CommClosedError(f"in {self}: a message is truncated") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        """Send a message, and return its size. A large one waits for the other side's loop."""
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            # The receiver would have to copy the shards of a frame to join them.
            frame_split_size=sys.maxsize,
        )
        parts = [ensure_memoryview(frame) for frame in frames]
        size = sum(part.nbytes for part in parts)
        sent = self._channel.write(parts)
        # A traceback must not keep them: Python 3.11 crashes when it collects them in a cycle.
        del frames, parts
        try:
            await sent
        except OSError as error:
            raise core.CommClosedError(f"in {self}: {error}") from error
        return size

    async def close(self) -> None:
        """Close, once what was written has gone."""
        await self._channel.close()

    def abort(self) -> None:
        """Close at once."""
        self._channel.abort()

    def closed(self) -> bool:
        """Return whether there is nothing more to read."""
        return self._channel.closed


class Connector(core.Connector):
    """Opens comms."""

    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        """Connect to "host:port"."""
        _refuse_dask_tls(address, connection_args)
        try:
            channel = await Caller.connect(address, _configured_key(), _probe)
        except OSError as error:
            why = f"cannot reach weft://{address}: {error}"
            if error.errno == errno.EKEYREJECTED:
                why += f". Check {_KEY_OPTION}"
            kind = core.FatalCommClosedError if error.errno in _LASTING else core.CommClosedError
            raise kind(why) from error
        return Comm(channel, _caller_address(channel), f"weft://{address}", deserialize)


class Listener(core.Listener):
    """Accepts comms, on an endpoint of its own."""

    prefix = "weft://"

    def __init__(
        self, address: str, handler: Callable[[Comm], Any], deserialize: bool, **options: Any
    ) -> None:
        _refuse_dask_tls(address, options)
        self._host, self._port = parse_host_port(address, options.get("default_port", 0))
        self._handler = handler
        self._deserialize = deserialize
        self._allow_offload = options.get("allow_offload", True)
        self._default_host = options.get("default_host") or _default_host(handler)
        self._acceptor: Acceptor | None = None
        self._handshaking: set[Comm] = set()

    async def start(self) -> None:
        """Begin to listen."""
        name = unparse_host_port(self._host, None) + f":{self._port}"
        self._acceptor = Acceptor(name, _configured_key(), self._serve)
        self._host = ensure_ip(self._host) if self._host else "0.0.0.0"
        self._port = self._acceptor.port

    def stop(self) -> None:
        """Accept no more comms. Those that are open go on."""
        if self._acceptor:
            self._acceptor.stop()
            self._acceptor = None

    def abort_handshaking_comms(self) -> None:
        """Abort the comms that the handler has not been given yet."""
        for comm in self._handshaking:
            comm.abort()

    async def _serve(self, channel: Channel) -> None:
        if comm := await self._shake_hands(channel):
            outcome = self._handler(comm)
            if inspect.isawaitable(outcome):
                await outcome

    async def _shake_hands(self, channel: Channel) -> Comm | None:
        try:
            caller = _caller_address(channel)
        except ValueError:
            _logger.info("A caller of %s is not Dask", self.listen_address)
            channel.abort()
            return None
        comm = Comm(channel, self.contact_address, caller, self._deserialize)
        comm.allow_offload = self._allow_offload
        self._handshaking.add(comm)
        try:
            await self.on_connection(comm)
        except core.CommClosedError:
            _logger.info("The comm from %s closed in its handshake", caller)
            return None
        finally:
            self._handshaking.remove(comm)
        return comm

    def get_host_port(self) -> tuple[str, int]:
        """Return where it listens."""
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        """Where it listens, which may be a wildcard."""
        return _address(self._host, self._port)

    @property
    def contact_address(self) -> str:
        """Where others reach it."""
        return _address(ensure_concrete_host(self._host, self._default_host), self._port)


class Backend(BaseTCPBackend):
    """weft://host:port. Hosts and ports mean what they do in tcp://."""

    def get_connector(self) -> Connector:
        """Return what opens comms."""
        return Connector()

    def get_listener(
        self, loc: str, handle_comm: Callable[[Comm], Any], deserialize: bool, **options: Any
    ) -> Listener:
        """Return a listener that has not started yet."""
        return Listener(loc, handle_comm, deserialize, **options)
