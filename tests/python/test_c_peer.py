"""A peer in C, which sends plain messages, and multipart ones as docs/wire-formats.md has them."""

import contextlib
import errno
import os
import struct
import subprocess

import pytest
from common import deadline, raises_errno

import weft

APART = 2**63
SERIAL = 5


def head(*numbers, rest=b""):
    return 9, 0xF7706172 << 32 | SERIAL, struct.pack(f"<{len(numbers)}Q", *numbers) + rest


def part(data):
    return 2**63 + SERIAL, 0, data


@contextlib.contextmanager
def receiver_of(*messages):
    """Nothing of the messages may be left at the end, and the peer must still work."""
    if "TEST_C_PEER" not in os.environ:
        pytest.skip("TEST_C_PEER does not name the program that Meson builds of c_peer.c")
    words = [f"{tag} {imm} {data.hex(' ')}".strip() for tag, imm, data in messages]
    with deadline(), weft.listen("127.0.0.1:0") as end:
        peer = subprocess.Popen([os.environ["TEST_C_PEER"], f"127.0.0.1:{end.port}", *words])
        try:
            end.peer = end.next_event().peer
            yield end
            end.send(b"echo", tag=3)
            message = end.recv()
            assert (bytes(message), message.tag) == (b"echo", 3)
            assert end.peer_info().waiting_messages == 0
            assert peer.wait() == 0
        finally:
            peer.kill()
            peer.wait()


def test_plain_messages_go_both_ways():
    with receiver_of((7, 123, b"abc")) as end:
        message = end.recv()
        assert (bytes(message), message.tag) == (b"abc", 7)


def test_the_documented_layout_is_understood():
    layout = head(4, 1, APART + 3, 0, 2, rest=bytes(8) + b"a" + bytes(15) + b"ef")
    with receiver_of(part(b"bcd"), layout) as end:
        assert [bytes(part) for part in end.recv().parts] == [b"a", b"bcd", b"", b"ef"]


MALFORMED = {
    "empty": head(),
    "half a count": head(rest=b"\1\0\0"),
    "too few lengths": head(2, 0),
    "a count that wraps": head(2**61, 0),
    "the largest count": head(2**64 - 1),
    "a part past the end": head(1, 5, rest=b"abcd"),
    "padding past the end": head(2, 0, 1),
    "lengths that wrap": head(3, 2**63 - 16, 2**63 - 16, 32),
    "bytes left over": head(1, 1, rest=b"ab"),
}


@pytest.mark.parametrize("case", MALFORMED)
def test_a_malformed_head_fails_one_receive(case):
    with receiver_of(part(b"a"), MALFORMED[case]) as end, raises_errno(errno.EBADMSG, "malformed"):
        end.recv()


@pytest.mark.parametrize("lengths", [[1, 1], [2], [2**62]], ids=["missing", "other", "vast"])
def test_a_head_whose_parts_have_not_come_is_dropped_with_the_rest(lengths):
    layout = head(len(lengths), *(APART + length for length in lengths))
    with receiver_of(part(b"a"), layout, (1, 0, b"next")) as end:
        assert bytes(end.recv()) == b"next"
