"""Running `weft stat`, and the program in subject.c for it to look at."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"])
BACKENDS = os.environ["TEST_BACKENDS"].split()
# After so many seconds, a test has hung.
PATIENCE = 60


def weft_stat(*arguments, status=0, build=BUILD, under=(), **how):
    """Return all that the command prints, which must be printable whatever it was told."""
    command = [*under, build / "tools/weft", "stat", "--interval=20ms", f"--timeout={PATIENCE}s"]
    command += map(str, arguments)
    run = subprocess.run(command, capture_output=True, check=False, timeout=2 * PATIENCE, **how)
    output = run.stdout + run.stderr
    assert run.returncode == status, output
    assert re.fullmatch(b"[ -~\n]*", output)
    return output.decode()


def report(pid, *options, **how):
    return json.loads(weft_stat("--json", *options, pid, **how))


def report_when(condition, pid, *options, **how):
    for _ in range(200):
        if condition(found := report(pid, *options, **how)):
            return found
    raise AssertionError(found)


def endpoint_in(found):
    return found["reactors"][0]["endpoints"][0]


def connect_to(pid):
    """Ask without the command."""
    # The list can skip a socket while others close.
    sockets = "".join(Path("/proc/net/unix").read_text("latin-1") for _ in range(3))
    name = re.search(rf"00010000 .* @(weft-stat-{pid}-\w+)", sockets)[1]
    asker = socket.socket(socket.AF_UNIX)
    asker.settimeout(PATIENCE)
    asker.connect("\0" + name)
    return asker


def read_all(asker):
    with asker, asker.makefile("rb") as answer:
        return answer.read()


@contextlib.contextmanager
def subject(mode="blocking", settings=None, build=BUILD, under=(), **how):
    """By the end of `with`, it must get its last message as if nobody had asked."""
    environment = {**os.environ, "WEFT_TCP_INTERFACES": "lo", **(settings or {})}
    command = [*under, build / "tests/stat/subject", mode]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, **how) as run:
        try:
            run.own_pid, run.own_child, *run.secrets = run.stdout.readline().decode().split()
            run.subject = children_of(run.pid)[0] if "--fork" in under else int(run.own_pid)
            run.child = children_of(run.subject)[0]
            yield run
            os.kill(run.subject, signal.SIGUSR1)
            os.kill(run.child, signal.SIGUSR1)
            assert run.communicate(timeout=PATIENCE)[0] == b"done\n"
        finally:
            run.kill()


def children_of(pid):
    found = []
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            if f"\nPPid:\t{pid}\n".encode() in status.read_bytes():
                found.append(int(status.parent.name))
    return found


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    os.waitid(os.P_PID, pid, os.WSTOPPED)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
