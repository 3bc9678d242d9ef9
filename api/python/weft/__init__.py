"""Messages and memory between processes: by shared memory on one host, by EFA or TCP between hosts.

    with weft.listen("127.0.0.1:4000") as server:
        message = server.recv()
        server.send(b"pong", message.peer)

    with weft.connect("127.0.0.1:4000") as client:
        client.send(b"ping")
        print(bytes(client.recv()))

weft.asyncio has the same calls for an event loop. Failures raise OSError and its subclasses.
"""

import os

from . import _weft
from ._arrays import empty, export_array
from ._blocking import Endpoint, connect, listen
from ._endpoint import PeerEvent, PeerInfo
from ._message import Message, Receipt
from ._weft import Memory

__all__ = [
    "Endpoint",
    "Memory",
    "Message",
    "PeerEvent",
    "PeerInfo",
    "Receipt",
    "connect",
    "empty",
    "listen",
]
__version__ = _weft.version

_weft.set_up(Message, Receipt, export_array)
os.register_at_fork(before=_weft.pass_mapped_to_child)
