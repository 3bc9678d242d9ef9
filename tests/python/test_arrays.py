"""numpy's arrays."""

import io
import pickle
import weakref

import pytest
from common import MIB, over_shm

import weft

np = pytest.importorskip("numpy")


def arrays():
    cube = np.arange(24 * 1000, dtype="int32").reshape(20, 30, 40)
    yield from [cube, cube.T, cube[::2, 3:, ::-3], cube[:0], cube[1, 2, 3, ...], cube.astype(">f8")]
    yield np.broadcast_to(np.arange(3), (4, 3))
    yield np.arange(6).astype("datetime64[s]").reshape(2, 3)[:, ::2]
    yield np.array([(1, b"ab"), (2, b"c")], [("One", "i2"), ("Other", "S3")])
    yield np.array([(1, 2)], [("größe", "i1"), ("b", "f8")])
    yield np.array([(1, 2)], np.dtype([("a", "i1"), ("b", "f8")], align=True))
    yield from (np.ones(5, kind) for kind in ["?", "f2", "c16", "U3", "m8[ns]"])


def check_same(got, wanted):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    assert np.array_equal(got, wanted)


async def test_an_array_keeps_its_shape_and_type(me):
    for array in arrays():
        if me.is_child:
            await me.end.send_array(array)
            continue
        got = (await me.end.recv()).array()
        check_same(got, array)
        assert got.flags.writeable
        assert got.flags.aligned


async def test_send_takes_the_items_in_c_order(me):
    for array in arrays():
        if me.is_child:
            await me.end.send(array)
            await me.end.send(array)
            continue
        check_same(np.frombuffer(await me.end.recv(), array.dtype).reshape(array.shape), array)
        place = np.empty(array.shape, array.dtype)
        assert (await me.end.recv_into(place)).nbytes == array.nbytes
        check_same(place, array)


async def test_arrays_in_an_object_travel_outside_its_pickle(me):
    if me.is_child:
        await me.end.send_object({"arrays": list(arrays()), "large": np.ones(MIB, "u1")})
        return
    message = await me.end.recv()
    value = message.unpickle()
    assert all(map(np.array_equal, value["arrays"], arrays()))
    assert np.shares_memory(value["large"], np.frombuffer(message.parts[-1], "u1"))


@over_shm
def test_a_pickled_memoryview_keeps_the_order_of_its_memory(me):
    for order in "CF":
        array = np.arange(6, dtype="u1").reshape((2, 3), order=order)
        me.end.send_object(pickle.PickleBuffer(memoryview(array)))
        assert bytes(me.end.recv().unpickle()) == bytes(range(6))


@over_shm
def test_unpickle_refuses_what_send_object_has_not_sent(me):
    me.end.send(b"text")
    me.end.send_multipart([])
    me.end.send_array(np.zeros(1))
    for _ in range(3):
        with pytest.raises(ValueError, match="not from send_object"):
            me.end.recv().unpickle()


@over_shm
async def test_a_local_reader_sees_the_senders_own_array(me):
    if me.is_child:
        array = weft.empty((300, 200), "float32")
        array[:] = 1
        with pytest.raises(TimeoutError):
            await me.end.send_array(array[100:], timeout=0.001)
        await me.meet()
        await me.end.send_array(array[100:])
        return
    await me.meet()
    message = await me.end.recv(borrow=True)
    array = message.array()
    assert message.borrowed
    assert (array.shape, array.sum(), array.flags.writeable) == ((200, 200), 40000, False)
    with pytest.raises(BufferError, match="still uses"):
        message.release()
    del message
    assert array.sum() == 40000
    del array
    with pytest.raises(BrokenPipeError):
        await me.end.recv()


def test_empty_takes_shapes_as_numpy_does():
    for shape in [5, np.int8(3), (2, 3), [4, 0], ()]:
        for dtype in [float, "i1", "M8[s]", [("a", "f4", 3)]]:
            array, model = weft.empty(shape, dtype), np.empty(shape, dtype)
            assert (array.shape, array.dtype) == (model.shape, model.dtype)
            assert array.flags.writeable
    assert weft.empty(1).dtype == float


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        (-1, "f4", ValueError),
        ((-2, -2), "f4", ValueError),
        (1.5, "f4", TypeError),
        ("ab", "f4", TypeError),
        (3, object, TypeError),
        (3, "nonsense", TypeError),
        (2**60, "i1", OSError),
        ((2**40, 2**40), "f4", ValueError),
    ],
)
def test_empty_refuses(shape, dtype, error):
    with pytest.raises(error):
        weft.empty(shape, dtype)


def test_unfit_arrays_are_refused(me):
    for objects in [np.array([None]), np.zeros(2, [("a", "M8[s]"), ("b", "O")])]:
        for call in [me.end.send, me.end.send_array, me.end.recv_into, me.end.register]:
            with pytest.raises(TypeError, match="Python objects"):
                call(objects)
    for call in [me.end.recv_into, me.end.register]:
        with pytest.raises(ValueError, match="contiguous"):
            call(np.zeros((4, 4)).T)
    with pytest.raises(TypeError, match="mask"):
        me.end.send_array(np.ma.array([1, 2], mask=[False, True]))
    with pytest.raises(TypeError, match="list of parts"):
        me.end.send_multipart(np.zeros((2, 2)))


def npy_header(descr, shape):
    stream = io.BytesIO()
    description = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_2_0(stream, description)
    return stream.getvalue()


@over_shm
def test_array_refuses_what_send_array_would_not_send(me):
    good = npy_header("<i8", (1,))
    messages = [
        [],
        [good],
        [b"other", bytes(8)],
        [good[:20], bytes(8)],
        [good.replace(b"}", b"("), bytes(8)],
        [good.replace(b"'descr'", b"[1,2,3]"), bytes(8)],
        [good, bytes(7)],
        [npy_header("<i8", (2**40,)), bytes(8)],
        [npy_header("|O", (1,)), bytes(8)],
    ]
    for parts in messages:
        if me.is_child:
            me.end.send_multipart(parts)
        else:
            with pytest.raises(ValueError):  # noqa: PT011
                me.end.recv().array()


@pytest.mark.parametrize("kind", ["i1", "u2", "i4", "u8"])
@over_shm
def test_page_numbers_are_integer_arrays_of_any_width(me, kind):
    pool = np.arange(8 * 16).reshape(8, 16) * me.is_child
    key = me.meet(None if me.is_child else me.end.register(pool, writable=True))
    if me.is_child:
        pages = np.arange(8, dtype=kind)
        for wrong in [pages.astype("f4"), pages.astype(">i4"), pages > 0]:
            with pytest.raises(TypeError, match="integers"):
                me.end.write_pages(pool, wrong, pages, key, page_size=pool[0].nbytes)
        me.end.write_pages(pool, pages, pages[::-1], key, page_size=pool[0].nbytes, notify=1)
    else:
        me.end.recv(tag=1)
        assert np.array_equal(pool[::-1].ravel(), np.arange(8 * 16))
    me.meet()


@over_shm
def test_a_region_keeps_numpys_tensor_alive(me):
    class OnlyDLPack:
        def __init__(self, source):
            self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__

    source = np.arange(5)
    alive = weakref.ref(source)
    me.end.send(OnlyDLPack(source[::-2]))
    assert np.frombuffer(me.end.recv(), int).tolist() == [4, 2, 0]
    key = me.end.register(OnlyDLPack(source))
    del source
    assert alive() is not None
    me.end.deregister(key)
    assert alive() is None
