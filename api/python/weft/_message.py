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

    It is a buffer: give it to bytes(), memoryview() or numpy.frombuffer(), or compare it with
    bytes. Unless it is borrowed, its memory is writable, and lasts for as long as anything uses it.
    """

    __slots__ = ()
    __module__ = "weft"
    __hash__ = None  # type: ignore[assignment]

    def array(self) -> NDArray[Any]:
        """Return the array that send_array() sent, with no copy. Nothing is unpickled."""
        return array_from(self.parts)

    def unpickle(self) -> Any:
        """Return the object that send_object() sent.

        This lets its sender run any code here, so use it only on peers that you trust.
        """
        parts = self.parts
        if not parts or bytes(memoryview(parts[0])[:1]) != pickle.PROTO:
            raise ValueError("the message is not from send_object()")
        return pickle.loads(parts[0], buffers=parts[1:])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, bytes | bytearray | Message):
            return NotImplemented
        try:
            return len(self) == len(other) and memoryview(self) == memoryview(other)
        except BufferError:
            # It has parts, or has been released.
            return self is other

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


def _as_part(buffer: pickle.PickleBuffer) -> object:
    view = buffer.raw()
    if not isinstance(view.obj, memoryview):
        return view
    # A traceback may put the part in a cycle. Python 3.11 crashes when it collects a memoryview
    # together with a view that was exported from it.
    return view.obj if view.obj.c_contiguous else bytes(view)


def parts_of_object(value: object) -> tuple[object, ...]:
    """Return a pickle, and the buffers that are left out of it so as not to be copied."""
    parts: list[object] = []
    stream = pickle.dumps(value, 5, buffer_callback=lambda buffer: parts.append(_as_part(buffer)))
    return (stream, *parts)
