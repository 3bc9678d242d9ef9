"""Arrays: in mappable memory, through DLPack, and with their shape. numpy loads on first use."""

from __future__ import annotations

import io
import math
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, cast

from ._weft import Memory

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_DLPACK_ON_GPU = (2, 13)
_LEGACY_DEFAULT_STREAM = 1
_HOLDS_OBJECTS = "the array holds Python objects, which only send_object() can send"


def empty(shape: SupportsIndex | Iterable[SupportsIndex], dtype: DTypeLike = float) -> NDArray[Any]:
    """Make a numpy array in memory that local peers can map.

    A local peer reads it with no copy by recv(borrow=True), and otherwise with one.
    """
    import numpy as np

    dtype = np.dtype(dtype)
    if dtype.hasobject:
        raise TypeError("Python objects cannot be in shared memory")
    sizes = tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    if any(size < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} has a negative size")
    # Before Python 3.12, numpy's stubs know only the standard library's buffers.
    memory = cast("memoryview", Memory(math.prod(sizes) * dtype.itemsize))
    return np.ndarray(sizes, dtype, memory)


def export_array(array: Any) -> object:
    """Return a DLPack capsule or a buffer, for an object that has refused the buffer protocol."""
    if hasattr(array, "__array_interface__") and hasattr(array, "view"):
        # numpy gives no buffer of dates, or of types from other packages.
        if array.dtype.hasobject:
            raise TypeError(_HOLDS_OBJECTS)
        return array.view(f"V{array.dtype.itemsize}")
    if not hasattr(array, "__dlpack__"):
        if isinstance(array, str):
            raise TypeError("a str has no bytes: encode it first")
        return array
    # PyTorch exports such a view without its sign.
    if hasattr(array, "is_neg") and array.is_neg():
        raise BufferError("the tensor has its negative bit set: use its resolve_neg()")
    is_on_gpu = array.__dlpack_device__()[0] in _DLPACK_ON_GPU
    options = {"stream": _LEGACY_DEFAULT_STREAM} if is_on_gpu else {}
    try:
        return array.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        return array.__dlpack__(**options)


def parts_of_array(array: Any) -> tuple[object, ...]:
    """Return the header of numpy's .npy format, and the items."""
    import numpy as np
    from numpy.lib import format as npy

    if hasattr(array, "mask") and isinstance(array, np.ma.MaskedArray):
        raise TypeError("the array has a mask, which only send_object() can send")
    array = np.asarray(array)
    if array.dtype.hasobject:
        raise TypeError(_HOLDS_OBJECTS)
    description = npy.header_data_from_array_1_0(array)
    header = io.BytesIO()
    npy.write_array_header_2_0(header, description)
    return header.getvalue(), array.T if description["fortran_order"] else array


def array_from(parts: Sequence[Any]) -> NDArray[Any]:
    """Undo parts_of_array(), with no copy."""
    import numpy as np
    from numpy.lib import format as npy

    header = io.BytesIO(parts[0] if len(parts) == 2 else b"")
    if not header.getvalue().startswith(npy.magic(2, 0)):
        raise ValueError("the message is not from send_array(): use numpy.frombuffer()")
    npy.read_magic(header)
    try:
        shape, is_fortran, dtype = npy.read_array_header_2_0(header)
    except Exception as error:
        # numpy lets the errors of Python's tokenizer and parser through.
        raise ValueError(f"the array's header is malformed: {error!r}") from error
    # Unlike ndarray(), frombuffer() refuses Python objects, and holds on to the buffer.
    return np.frombuffer(parts[1], dtype).reshape(shape, order="F" if is_fortran else "C")
