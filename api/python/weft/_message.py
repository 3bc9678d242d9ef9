"""What a receive returns."""

from __future__ import annotations

import pickle
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _weft
from ._arrays import array_from

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Message(_weft.Message):
    """A received message, with its peer and tag.

    It is a buffer: give it to bytes(), memoryview() or numpy.frombuffer(). Unless it is borrowed,
    its memory is writable, and lasts for as long as anything uses it.
    """

    __slots__ = ()
    __module__ = "weft"

    def array(self) -> NDArray[Any]:
        """Return the array that send_array() sent, with no copy. Nothing is unpickled."""
        return array_from(self.parts)

    def unpickle(self) -> Any:
        """Return the object that send_object() sent.

        This lets its sender run any code here, so use it only on peers that you trust.
        """
        stream, *buffers = self.parts
        return pickle.loads(stream, buffers=buffers)

    def __enter__(self) -> Message:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        try:
            self.release()
        except BufferError:
            # A traceback may be what holds the array. It goes first, and the message with it.
            if kind is None:
                raise

    def __repr__(self) -> str:
        return f"<weft.Message of {len(self)} bytes, peer={self.peer}, tag={self.tag}>"


class Receipt(NamedTuple):
    """What recv_into() has stored."""

    nbytes: int
    peer: int
    tag: int
    protocol: str


def parts_of_object(value: object) -> tuple[object, ...]:
    """Return a pickle, and the buffers that are left out of it so as not to be copied."""
    buffers: list[pickle.PickleBuffer] = []
    stream = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    return (stream, *(buffer.raw() for buffer in buffers))
