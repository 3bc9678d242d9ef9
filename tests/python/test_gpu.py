"""GPU arrays by DLPack: from the bare driver, real or not, and from frameworks on a real GPU."""

import asyncio
import contextlib
import ctypes
import multiprocessing
import random

import pytest

import weft
import weft.asyncio

SIZES = [1, 4096, 70_000, 5 << 20]
TIMEOUT = 60

try:
    driver = ctypes.CDLL("libcuda.so.1")
except OSError:
    pytest.skip("there is no CUDA driver", allow_module_level=True)

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)
CAPSULE_NAME = b"dltensor"


def cuda(call, *args):
    assert getattr(driver, call)(*args) == 0, call


@contextlib.contextmanager
def gpu_context():
    context = ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cuda("cuCtxPushCurrent_v2", context)
    yield
    cuda("cuCtxPopCurrent_v2", ctypes.byref(context))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("dimensions", ctypes.c_int32),
        ("type", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class GpuBytes:
    """A producer of DLPack. Its memory lasts as long as the process."""

    def __init__(self, contents, stride=1):
        self.size = ctypes.c_size_t(len(contents))
        self.pointer = ctypes.c_void_p()
        with gpu_context():
            cuda("cuMemAlloc_v2", ctypes.byref(self.pointer), self.size)
            cuda("cuMemcpyHtoD_v2", self.pointer, contents, self.size)
        shape, strides = (ctypes.pointer(ctypes.c_int64(n)) for n in (len(contents), stride))
        self.tensor = Tensor(self.pointer, (2, 0), 1, (1, 8), 1, shape, strides)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        assert stream == 1
        return new_capsule(ctypes.addressof(self.tensor), CAPSULE_NAME, None)

    def __bytes__(self):
        contents = ctypes.create_string_buffer(self.size.value)
        with gpu_context():
            cuda("cuMemcpyDtoH_v2", contents, self.pointer, self.size)
        return contents.raw


def noise(size):
    return random.Random(size).randbytes(size)


@contextlib.contextmanager
def serving(client, transport, *args):
    """Run client(endpoint, *args) in a new process, and give the endpoint that it calls."""
    with weft.listen("127.0.0.1:0", transports=transport) as server:
        process = multiprocessing.get_context("spawn").Process(
            target=run_client, args=(client, server.port, args), daemon=True
        )
        process.start()
        server.peer = server.next_event(timeout=TIMEOUT).peer
        yield server
        assert server.next_event(timeout=TIMEOUT).kind == "departed"
    process.join(TIMEOUT)
    assert process.exitcode == 0


def run_client(client, port, args):
    with weft.connect(f"127.0.0.1:{port}") as endpoint:
        client(endpoint, *args)


@pytest.fixture(params=["shm,tcp", "tcp"])
def transport(request):
    return request.param


def send_each_way(client):
    for size in SIZES:
        array = GpuBytes(noise(size))
        client.send(array)
        client.send(array)
        client.send_multipart([b"header", array, b"end"])
        answer = GpuBytes(bytes(size))
        client.recv_into(answer)
        assert bytes(answer) == noise(size)[::-1]


def test_gpu_arrays_are_sent_and_received_into(transport):
    with serving(send_each_way, transport) as server:
        for size in SIZES:
            array = GpuBytes(bytes(size))
            assert server.recv_into(array).nbytes == size
            assert bytes(array) == noise(size)
            assert bytes(server.recv(borrow=True)) == noise(size)
            assert list(map(bytes, server.recv().parts)) == [b"header", noise(size), b"end"]
            server.send(noise(size)[::-1])


def swap_pages(client):
    key = client.recv().tag | client.recv().tag << 32
    pool = GpuBytes(bytes(8192))
    client.read_into(pool, key)
    client.write_pages(pool, [0, 1], [1, 0], key, page_size=4096, notify=5)


def test_a_region_on_a_gpu_is_read_and_written(transport):
    with serving(swap_pages, transport) as server:
        region = GpuBytes(noise(8192))
        key = server.register(region, writable=True)
        server.send(b"", tag=key & 0xFFFFFFFF)
        server.send(b"", tag=key >> 32)
        server.recv(tag=5)
        assert bytes(region) == noise(8192)[4096:] + noise(8192)[:4096]


def test_a_cancelled_receive_into_a_gpu_leaves_its_message_to_the_next():
    async def main():
        async with (
            await weft.asyncio.listen("127.0.0.1:0") as server,
            await weft.asyncio.connect(f"127.0.0.1:{server.port}") as client,
        ):
            first, second = GpuBytes(bytes(100)), GpuBytes(bytes(100))
            receive = asyncio.ensure_future(server.recv_into(first))
            await asyncio.sleep(0)
            await client.send(noise(100))
            # A blocking call makes progress for all, while the task cannot run.
            while bytes(first) != noise(100):
                with weft.Endpoint() as other, pytest.raises(TimeoutError):
                    other.recv(timeout=0.01)
            receive.cancel()
            with pytest.raises(asyncio.CancelledError):
                await receive
            await server.recv_into(second, timeout=TIMEOUT)
            assert bytes(second) == noise(100)

    asyncio.run(main())


def test_a_gpu_array_that_is_not_contiguous_is_refused():
    with weft.Endpoint() as endpoint, pytest.raises(ValueError, match="contiguous"):
        endpoint.send(GpuBytes(bytes(8), stride=0), endpoint.connect(endpoint.address))


COUNT = 1 << 24
ADDITIONS = 500


def send_from_a_busy_stream(client, name):
    """Send an array while the kernels that fill it still wait on a stream of their own."""
    if name == "torch":
        import torch

        array, stream = torch.zeros(COUNT, device="cuda"), torch.cuda.stream(torch.cuda.Stream())
        torch.cuda.synchronize()
    elif name == "cupy":
        import cupy

        array, stream = cupy.zeros(COUNT, "float32"), cupy.cuda.Stream(non_blocking=True)
        cupy.cuda.Device().synchronize()
    else:
        import jax.numpy

        array, stream = jax.numpy.zeros(COUNT, "float32"), contextlib.nullcontext()
    with stream:
        for _ in range(ADDITIONS):
            array += 1
        client.send(array)
        if name != "jax":
            client.recv_into(array)
            assert float(array.max()) == 0


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_a_frameworks_array_is_sent_once_its_stream_is_done(name, transport):
    if hasattr(driver, "standin_controls"):
        pytest.skip("PyTorch, CuPy and JAX need a real GPU")
    pytest.importorskip(name)
    import numpy as np

    with serving(send_from_a_busy_stream, transport, name) as server:
        array = GpuBytes(bytes(4 * COUNT))
        server.recv_into(array)
        assert (np.frombuffer(bytes(array), "float32") == ADDITIONS).all()
        if name != "jax":
            server.send(GpuBytes(bytes(4 * COUNT)))
