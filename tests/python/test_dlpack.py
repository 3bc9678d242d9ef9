"""Arrays that have DLPack and no buffer protocol."""

import array
import asyncio
import ctypes
from ctypes import c_char_p, c_int32, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import pytest
from common import over_shm

READ_ONLY, COPIED = 1, 2
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
Destructor = ctypes.CFUNCTYPE(None, c_void_p)


class Versioned(ctypes.Structure):
    """DLManagedTensorVersioned. From `data` on, it is the older DLManagedTensor."""

    _fields_ = (
        *[("major", c_uint32), ("minor", c_uint32), ("manager", c_void_p), ("deleter", c_void_p)],
        *[("flags", c_uint64), ("data", c_void_p), ("device", c_int32), ("device_id", c_int32)],
        *[("ndim", c_int32), ("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)],
        *[("shape", c_void_p), ("strides", c_void_p), ("byte_offset", c_uint64)],
        *[("old_manager", c_void_p), ("old_deleter", c_void_p)],
    )


class Producer:
    """The numbers from 0, as 32-bit integers. It counts the capsules that are in use."""

    def __init__(self, shape, strides=(), **fields):
        self.items = array.array("i", range(24))
        self.layout = array.array("q", shape), array.array("q", strides)
        self.tensor = Versioned(
            **{"major": 1, "device": 1, "ndim": len(shape), "bits": 32, "lanes": 1, **fields},
            data=self.items.buffer_info()[0],
            shape=self.layout[0].buffer_info()[0],
            strides=self.layout[1].buffer_info()[0] if strides else None,
        )
        self.capsules = 0
        self.destructor = Destructor(self._count_down)

    def _count_down(self, _):
        self.capsules -= 1

    def _export(self, offset, name):
        self.capsules += 1
        place = ctypes.addressof(self.tensor) + offset
        return new_capsule(place, name, ctypes.cast(self.destructor, c_void_p))

    def __dlpack_device__(self):
        return self.tensor.device, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        assert (stream, max_version[0]) == (None, 1)
        return self._export(0, b"dltensor_versioned")


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        assert stream is None
        return self._export(Versioned.data.offset, b"dltensor")


class NegatedView(Producer):
    def is_neg(self):
        return True


both_versions = pytest.mark.parametrize("kind", [Producer, OldProducer])


@both_versions
def test_any_layout_is_sent_in_c_order(me, kind):
    cases = [
        (kind([2, 3]), range(6)),
        (kind([2, 3], [3, 1], byte_offset=8), range(2, 8)),
        (kind([3, 2], [1, 3]), [0, 3, 1, 4, 2, 5]),
        (kind([2, 2], [8, 1]), [0, 1, 8, 9]),
        (kind([3], [-2], byte_offset=20), [5, 3, 1]),
        (kind([2, 2], [0, 1]), [0, 1, 0, 1]),
        (kind([2], [2], lanes=2), [0, 1, 4, 5]),
        (kind([], byte_offset=4), [1]),
        (kind([0, 5], [1, 7]), []),
        (kind([2], flags=READ_ONLY | COPIED), [0, 1]),
    ]
    for producer, items in cases:
        if me.is_child:
            me.end.send(producer)
            me.end.send_multipart([producer])
            assert producer.capsules == 0
        else:
            for _ in range(2):
                assert bytes(me.end.recv().parts[0]) == bytes(array.array("i", items))


@both_versions
@over_shm
async def test_a_tensor_is_held_until_its_receive_has_filled_it(me, kind):
    if me.is_child:
        await me.meet()
        await me.end.send(array.array("i", [-1, -2]))
        return
    producer = kind([2], byte_offset=4)
    receive = asyncio.ensure_future(me.end.recv_into(producer))
    await me.until(lambda: producer.capsules)
    await me.meet()
    await receive
    assert (producer.items[:4].tolist(), producer.capsules) == ([0, -1, -2, 3], 0)


@over_shm
def test_unfit_tensors_are_refused_and_given_back(me):
    cases = [
        (me.end.recv_into, Producer([2], flags=READ_ONLY), TypeError, "read-only"),
        (me.end.recv_into, Producer([2], flags=COPIED), TypeError, "a copy"),
        (me.end.register, Producer([2], flags=COPIED), TypeError, "a copy"),
        (me.end.recv_into, OldProducer([2], [2]), ValueError, "contiguous"),
        (me.end.send, Producer([2], major=2), TypeError, "version"),
        (me.end.send, Producer([2], bits=4), TypeError, "whole bytes"),
        (me.end.send, Producer([1] * 65), TypeError, "dimensions"),
        (me.end.send, Producer([2], device=8), TypeError, "neither in host memory"),
        (me.end.send, NegatedView([2]), BufferError, "resolve_neg"),
    ]
    for call, producer, error, words in cases:
        with pytest.raises(error, match=words):
            call(producer)
        assert producer.capsules == 0
