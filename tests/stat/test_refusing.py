"""Whom `weft stat` refuses, what it keeps to itself, and what it makes of bad input."""

import contextlib
import itertools
import mmap
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from subjects import (
    BUILD,
    connect_to,
    endpoint_in,
    read_all,
    report,
    subject,
    weft_stat,
)

USER = 4321
EVIL = 'a\tb\nend\n\x1b[2J"z'
START = b"reactor\tformat=1\tweft=0.2.0\tendpoint_count=1\n"


@pytest.fixture(name="as_user")
def ordinary_user():
    """Yield how to run the programs as a user who may not be able to read the build folder."""
    if os.geteuid():
        pytest.skip("it takes root to become another user")
    with tempfile.TemporaryDirectory() as name:
        copy = Path(name)
        libraries = [each.relative_to(BUILD) for each in BUILD.glob("api/libweft*.so.0")]
        for file in ["tools/weft", "tests/stat/subject", *libraries]:
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(BUILD / file, copy / file)
        subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
        yield {"build": copy, "user": USER, "group": USER, "cwd": copy}


def answer_to_user(user, pid):
    os.seteuid(user)
    try:
        return read_all(connect_to(pid))
    finally:
        os.seteuid(0)


def test_only_the_same_user_is_answered(as_user):
    with subject(**as_user) as run:
        assert endpoint_in(report(run.pid, **as_user))["peer_count"] == 1
        # The command, run as root, becomes that user.
        assert endpoint_in(report(run.pid))["peer_count"] == 1
        assert "belongs to user" in weft_stat(run.pid, status=1, **{**as_user, "user": USER + 1})
        assert answer_to_user(USER, run.pid).startswith(b"reactor")
        assert answer_to_user(USER + 1, run.pid) == b"refused\n"
        assert answer_to_user(0, run.pid) == b"refused\n"


def test_an_unmapped_user_is_nobodys_own():
    with subject(settings={"WEFT_TRANSPORTS": "tcp"}, under=["unshare", "--user"]) as run:
        assert read_all(connect_to(run.pid)) == b"refused\n"
        assert "it refused us" in weft_stat(run.pid, status=1)


def test_nobody_is_answered_where_the_kernel_hides_who_asks():
    with subject("hidden") as run:
        assert "hides who asks" in weft_stat(run.pid, status=1)


def test_an_ordinary_user_enters_its_own_namespaces(as_user):
    with subject(
        "blocking", {"WEFT_TRANSPORTS": "shm"}, under=["unshare", "-rn"], **as_user
    ) as run:
        assert endpoint_in(report(run.pid, **as_user))["peer_count"] == 1


def test_the_advice_for_a_closed_namespace_works(as_user):
    under = ["unshare", "--net", f"--setuid={USER}", f"--setgid={USER}"]
    build = as_user["build"]
    with subject(settings={"WEFT_TRANSPORTS": "shm"}, build=build, under=under) as run:
        error = weft_stat(run.pid, status=1, **as_user)
        assert "another network namespace" in error
        assert "kubectl exec" in error
        assert f"sudo weft stat {run.pid}" in error
        assert endpoint_in(report(run.pid))["peer_count"] == 1


def test_hidden_mappings_are_not_taken_for_a_process_without_weft(as_user):
    with subject("undumpable", {"WEFT_TRANSPORTS": "tcp"}, **as_user) as run:
        assert endpoint_in(report(run.pid))["peer_count"] == 1
    with subject("undumpable", {"WEFT_STAT": "off", "WEFT_TRANSPORTS": "tcp"}, **as_user) as run:
        assert "may not see whether" in weft_stat(run.pid, status=1, **as_user)


@pytest.mark.parametrize("transport", ["shm,tcp", "tcp"])
def test_no_secret_or_payload_leaves_the_process(transport):
    with subject("hostile", {"WEFT_TRANSPORTS": transport}) as run:
        answer = read_all(connect_to(run.pid)).decode()
        assert answer.count("\npeer\t") == 2
        assert len(run.secrets) == 6
        assert [secret for secret in run.secrets if secret in answer] == []


def test_a_hostile_process_name_stays_text():
    with subject("hostile") as run:
        assert report(run.pid)["name"] == 'a\n\x1b[2J"\\\x9b) R'
        assert r'(a\x0a\x1b[2J"\\x9b) R)' in weft_stat(run.pid)


def test_a_peers_hostile_certificate_stays_text(tmp_path):
    pem = str(tmp_path / "evil.pem")
    make = ["openssl", "req", "-x509", "-nodes", "-newkey", "rsa:2048"]
    make += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*make, "-subj", f"/CN={EVIL}", "-keyout", pem, "-out", pem], check=True)
    settings = {f"WEFT_TLS_{name}": pem for name in ["CERTIFICATE", "CA", "CLIENT_CA"]}
    with subject(settings={"WEFT_TRANSPORTS": "tcp", **settings}) as run:
        (peer,) = endpoint_in(report(run.pid))["peers"]
        assert peer["certificate_name"] == r'a\x09b\x0aend\x0a\x1b[2J"z'
        assert f"certificate of {peer['certificate_name']}" in weft_stat(run.pid)


def answering(answer):
    return answering_each(itertools.repeat(answer))


@contextlib.contextmanager
def answering_each(answers):
    """Have this process answer as no reactor would."""

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as asker, contextlib.suppress(OSError):
                    asker.sendall(next(answers))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0weft-stat-{os.getpid()}-0")
        listener.listen()
        server = threading.Thread(target=serve)
        server.start()
        try:
            yield os.getpid()
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            server.join()


BAD_ANSWERS = [
    (b"", "hung up"),
    (b"\x1b[2J\n", "is malformed"),
    (START + b"\0\nend\n", "is malformed"),
    (b"reactor\tformat=2\tweft=9\nend\n", "later format"),
    (START + b"endpoint\tstate=op", "cut short"),
    (START + b'endpoint\tregions=1, "x": \x1b\nend\n', "malformed field"),
    (START + b"endpoint\tregions\nend\n", "malformed field"),
    (START + b"x" * (5 << 20), "too long"),
]


@pytest.mark.parametrize("index", range(len(BAD_ANSWERS)))
def test_a_bad_answer_is_an_error(index):
    answer, words = BAD_ANSWERS[index]
    with answering(answer) as pid:
        assert words in weft_stat(pid, status=1)
        assert words in report(pid, status=1)["reactors"][0]["error"]


def test_an_odd_answer_is_escaped_and_what_is_unknown_is_skipped():
    odd = b'\x1b[2J"\\\xff%n'
    lines = [b"peer_traffic", b"endpoint\tnovelty=1\tstate=" + odd, b"novelty\tx", b"traffic"]
    lines += [b"pending\ttext=" + odd, b"total", b"peer\treasons=" + odd * 500, b"end\n"]
    with answering(START + b"\n".join(lines)) as pid:
        assert r'\x1b[2J"\\xff%n' in weft_stat(pid)
        assert endpoint_in(report(pid))["state"] == odd.decode("latin-1")


def test_an_active_endpoint_does_not_hide_a_stalled_one():
    def answers():
        for n in itertools.count(1):
            busy = f"endpoint\tidentity=1\ntraffic\tsent={n}\n"
            stuck = "endpoint\tidentity=2\ntotal\tkind=send\tcount=1\n"
            yield f"reactor\tformat=1\tclock_ns={n}\n{busy}{stuck}end\n".encode()

    with answering_each(answers()) as pid:
        assert "Making progress, but not on the endpoints marked STALLED" in weft_stat(pid)


def test_a_process_that_cannot_be_asked_gets_the_reason(tmp_path):
    with subject(settings={"WEFT_STAT": "off"}) as run:
        assert "WEFT_STAT=off" in weft_stat(run.pid, status=1)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert "(cat) shows no sign of weft" in weft_stat(other.pid, status=1)
        other.stdin.close()
        os.waitid(os.P_PID, other.pid, os.WEXITED | os.WNOWAIT)
        assert "has ended" in weft_stat(other.pid, status=1)
    assert "there is no process" in weft_stat(2**31 - 1, status=1)
    # The command knows that release by its library's name alone.
    (old := tmp_path / "libweft.so.0.1.0").write_bytes(b"x")
    with old.open("r+b") as file, mmap.mmap(file.fileno(), 1):
        assert "runs weft 0.1" in weft_stat(os.getpid(), status=1)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "needs one pid"),
        ([1, 2], "needs one pid"),
        ([0], "not a pid"),
        ([2**32 + 1], "not a pid"),
        ([EVIL], "not a pid"),
        (["--fast", 1], "unknown option"),
        ([1, "--timeout"], "needs a value"),
        (["--interval=0", 1], "not a time"),
        (["--interval=nan", 1], "not a time"),
        (["--timeout=5 years", 1], "not a time"),
        (["--timeout=5", 1], '--timeout: "5" is not a time'),
    ],
)
def test_a_bad_command_line_is_refused(arguments, words):
    assert words in weft_stat(*arguments, status=2)


def test_times_are_written_as_in_the_settings():
    with answering(START + b"end\n") as pid:
        found = report(pid, "--interval=1500us", "--timeout=1h30m")
        assert found["reactors"][0]["error"] is None
