"""Wrong arguments raise, say what is wrong, and leave the endpoint as it was."""

import copy
import errno
import inspect
import math
import pickle
from fractions import Fraction

import pytest
from common import is_held, over_shm, raises_errno

import weft

BUFFER = bytearray(8)
# What is right for each argument that has no default.
RIGHT = {
    **dict.fromkeys(["data", "buffer", "pool"], BUFFER),
    "parts": [BUFFER],
    "value": 1,
    "local_pages": [0],
    "remote_pages": [0],
    "name": "127.0.0.1:1",
    "key": 1,
    "page_size": 8,
    "peer": 0,
}
NO_BUFFERS = [(None, TypeError), (5, TypeError), ("text", TypeError), ([1], TypeError)]
NO_NUMBERS = [("1", TypeError), (1.0, TypeError), (-1, ValueError), (2**64, ValueError)]
NO_TAGS = [*NO_NUMBERS, (2**63, ValueError)]
NO_PAGES = [(None, TypeError), ([0.5], TypeError), ([0, 0], ValueError), ([2**64], ValueError)]
WRONG = {
    **dict.fromkeys(["data", "buffer", "pool"], NO_BUFFERS),
    **dict.fromkeys(["tag", "ignore", "notify"], NO_TAGS),
    **dict.fromkeys(["local_pages", "remote_pages"], NO_PAGES),
    "parts": [*NO_BUFFERS, (b"bytes", TypeError), ([BUFFER, "text"], TypeError)],
    "name": [(None, TypeError), (("127.0.0.1", 1), TypeError), ("127.0.0.1:1\0", ValueError)],
    "peer": [*NO_NUMBERS, (2**32 - 1, ValueError)],
    "key": [(1.0, TypeError), (b"1", TypeError)],
    "offset": NO_NUMBERS,
    "page_size": [*NO_NUMBERS, (0, ValueError)],
    "timeout": [("1", TypeError), (-1, ValueError), (math.nan, ValueError)],
}
CALLS = [
    name
    for name, _ in inspect.getmembers(weft.Endpoint, inspect.isfunction)
    if name[0] != "_" and name != "send_array"
]


def parameters_of(name):
    return list(inspect.signature(getattr(weft.Endpoint, name)).parameters.values())[1:]


async def call(end, method, **arguments):
    right = {p.name: RIGHT[p.name] for p in parameters_of(method) if p.default is p.empty}
    result = getattr(end, method)(**{**right, **arguments})
    return await result if inspect.isawaitable(result) else result


@over_shm
async def test_each_call_refuses_each_wrong_argument(me):
    for method in CALLS:
        for parameter in parameters_of(method):
            for value, error in WRONG.get(parameter.name, []):
                with pytest.raises(Exception) as caught:  # noqa: PT011
                    await call(me.end, method, **{parameter.name: value})
                assert caught.type is error, (method, parameter.name, value, caught.value)
    assert not is_held(BUFFER)
    await me.end.send(b"first")
    assert bytes(await me.end.recv()) == b"first"


@over_shm
async def test_each_call_refuses_an_unknown_peer_and_then_a_closed_endpoint(me):
    for method in CALLS:
        if any(parameter.name == "peer" for parameter in parameters_of(method)):
            with raises_errno(errno.ENOENT, "unknown peer"):
                await call(me.end, method, peer=12345)
    await me.end.close()
    for method in set(CALLS) - {"close"}:
        with raises_errno(errno.EBADF, "closed"):
            await call(me.end, method)
    assert not is_held(BUFFER)


def test_a_buffer_that_is_written_must_be_writable_and_in_one_piece():
    with weft.Endpoint() as end:
        end.peer = 0
        calls = [
            end.recv_into,
            lambda buffer: end.register(buffer, writable=True),
            lambda buffer: end.read_into(buffer, 1),
            lambda buffer: end.read_pages(buffer, [0], [0], 1, page_size=1),
        ]
        for fill in calls:
            with pytest.raises(TypeError, match="read-only"):
                fill(b"abc")
            with pytest.raises(ValueError, match="contiguous"):
                fill(memoryview(bytearray(4))[::2])


def test_common_mistakes_are_explained():
    with weft.Endpoint() as end:
        with pytest.raises(ValueError, match="no default peer"):
            end.send(b"")
        with pytest.raises(TypeError, match="encode"):
            end.send("text", 0)
        for start in [end.listen, end.connect]:
            with pytest.raises(TypeError, match='"host:port", not tuple'):
                start(("127.0.0.1", 1))
            with pytest.raises(TypeError, match="key must be a str or None, not bytes"):
                start("127.0.0.1:1", key=b"secret")
        for duplicate in [pickle.dumps, copy.copy]:
            with pytest.raises(TypeError, match="address"):
                duplicate(end)


@pytest.mark.parametrize("name", ["", "127.0.0.1", "127.0.0.1:65536", "[::1", "weft:" + "x" * 40])
def test_a_malformed_name_is_refused(name):
    for start in [weft.listen, weft.connect]:
        with raises_errno(errno.EINVAL):
            start(name)


def test_wrong_settings_are_named():
    for name, value in [("tranports", "tcp"), ("transports", "pigeon"), ("single_copy", 7)]:
        with raises_errno(errno.EINVAL, name):
            weft.Endpoint(**{name: value})
    with raises_errno(errno.EINVAL, "tcp_ports.*4000-4099"):
        weft.Endpoint(tcp_ports=(5000, 5099))
    for separator in ";\n":
        with pytest.raises(ValueError, match="semicolon"):
            weft.Endpoint(transports=f"tcp{separator}listen=off")


def test_settings_take_the_values_of_python(tmp_path):
    with (
        weft.Endpoint(
            transports=["shm", "tcp"],
            connect_timeout=0.02,
            tcp_timeout=Fraction(11, 2),
            unexpected_budget=4e9,
            shm_directory=tmp_path,
            tls_ca=None,
        ) as end,
        raises_errno(errno.EHOSTUNREACH),
    ):
        end.connect("127.0.0.1:1")


def test_memory_and_messages_cannot_be_made_wrongly():
    for size, error in [
        (-1, ValueError),
        (2**64, ValueError),
        ("1", TypeError),
        (2**64 - 1, OSError),
    ]:
        with pytest.raises(error):
            weft.Memory(size)
    with pytest.raises(TypeError):
        weft.Message()
