"""What the tests of the package share."""

import contextlib
import faulthandler
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
import traceback
from pathlib import Path

import pytest

import weft

KIB = 1024
MIB = 1024 * KIB
# Either side of each change of protocol.
SIZES = [0, 1, 104, 105, 4 * KIB, 16 * KIB, 16 * KIB + 1, 64 * KIB, 64 * KIB + 1, MIB + 3]
# More than the sockets and the shared buffers between two processes hold.
HUGE = 24 * MIB
# After so many seconds, a test has hung.
PATIENCE = 60
SEED = int(os.environ.get("TEST_SEED", "1"), 0)

in_loops = pytest.mark.styles("asyncio", "uvloop")
over_shm = pytest.mark.transports("shm")
over_tcp = pytest.mark.transports("tcp")
# Otherwise a local receiver copies by itself, whatever becomes of the sender.
needs_both_sides = pytest.mark.settings(single_copy=False)


def pattern(size, seed=0):
    """Return bytes that depend on the seed and on their position."""
    period = random.Random(seed).randbytes(min(size, 4099))
    return (period * (size // 4099 + 1))[:size]


def has_pattern(buffer, size, seed=0):
    """Compare outside an assertion, which would print megabytes."""
    return bytes(buffer) == pattern(size, seed)


def mappable(size, seed=0):
    memory = weft.Memory(size)
    memoryview(memory)[:] = pattern(size, seed)
    return memory


def is_held(buffer):
    """Tell whether anything keeps a bytearray from being resized."""
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


def wait_until(condition):
    while not condition():
        time.sleep(0.001)


def is_asleep(thread_id):
    return Path(f"/proc/{thread_id}/stat").read_text().rpartition(")")[2].split()[0] == "S"


def other_threads_rest():
    try:
        threads = {int(task.name) for task in Path("/proc/self/task").iterdir()}
        return all(map(is_asleep, threads - {os.getpid()}))
    except (FileNotFoundError, ProcessLookupError):
        return False


@contextlib.contextmanager
def raises_errno(code, words=None):
    with pytest.raises(OSError, match=words) as caught:
        yield
    assert caught.value.errno == code, caught.value


@contextlib.contextmanager
def deadline():
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("it hung"))
    signal.alarm(PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


class Child:
    """Runs a function in a forked process, which must have succeeded by the end of `with`."""

    def __init__(self, function):
        self._report = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._status = 0
        self.pid = os.fork()
        if self.pid:
            return
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(PATIENCE)
            faulthandler.register(signal.SIGUSR1, self._report)
            function()
            os._exit(0)
        except BaseException:  # noqa: BLE001
            traceback.print_exc(file=self._report)
            self._report.flush()
        finally:
            os._exit(1)

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.pid, os.WSTOPPED)

    def resume(self):
        os.kill(self.pid, signal.SIGCONT)

    def kill(self):
        self._status = -signal.SIGKILL
        os.kill(self.pid, signal.SIGKILL)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind:
            # It reports a failure that has caused this one, or else where it is.
            time.sleep(0.2)
            os.kill(self.pid, signal.SIGUSR1)
            time.sleep(0.2)
            self.kill()
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        with self._report:
            self._report.seek(0)
            report = self._report.read()
        assert not report, f"in the child:\n{report}"
        assert kind or status == self._status


@contextlib.contextmanager
def interpreter(*arguments):
    """Run a new Python, which must have succeeded, with no complaint, by the end of `with`."""
    command = [sys.executable, "-W", "error", *map(str, arguments)]
    with (
        deadline(),
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run,
    ):
        try:
            yield run
            run.output, complaints = run.communicate()
        finally:
            run.kill()
    assert not complaints
    assert run.returncode == 0


def script(source, *arguments):
    return interpreter("-c", textwrap.dedent(source), *arguments)
