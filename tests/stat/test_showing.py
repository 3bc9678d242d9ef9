"""What `weft stat` shows, and that the program does not notice."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from subjects import (
    BACKENDS,
    BUILD,
    PATIENCE,
    connect_to,
    endpoint_in,
    read_all,
    report,
    report_when,
    stopped,
    subject,
    weft_stat,
)

on_each_backend = pytest.mark.parametrize("backend", BACKENDS)
on_each_transport = pytest.mark.parametrize("transport", ["shm", "tcp"])


def is_stalled(found):
    return found["progress"] == "stalled"


@on_each_backend
@on_each_transport
def test_a_hang_shows_with_its_peer_and_what_each_operation_waits_for(backend, transport):
    with subject(settings={"WEFT_BACKEND": backend, "WEFT_TRANSPORTS": transport}) as run:
        found = report_when(is_stalled, run.pid)
        (reactor,) = found["reactors"]
        (endpoint,) = reactor["endpoints"]
        (peer,) = endpoint["peers"]
        pending = {each["kind"]: each for each in endpoint["pending"]}
        assert (found["format"], found["pid"], reactor["backend"]) == (1, run.pid, backend)
        assert (peer["state"], peer["transport"]) == ("connected", transport)
        assert peer["pid"] == run.child if transport == "shm" else "127.0.0.1:" in peer["route"]
        assert (peer["pending_sends"], peer["pending_receives"]) == (1, 1)
        assert pending["send"]["waits_for"].startswith("a receive to match")
        assert "tag 0x53, 8388608 bytes" in pending["send"]["text"]
        assert pending["receive"]["waits_for"] == "a message"
        assert pending["message"]["waits_for"] == "a receive"

        # The forked child answers for itself alone.
        (of_child,) = report(run.child)["reactors"]
        assert of_child["endpoints"][0]["identity"] == peer["identity"]

        text = weft_stat(run.pid)
        assert "NOT MAKING PROGRESS: it waits in weft" in text
        assert f"connected over {transport}" in text
        assert all(each["text"] in text for each in pending.values())


@on_each_transport
def test_rates_are_those_between_the_reports_of_a_watch(transport):
    with subject("chatting", {"WEFT_TRANSPORTS": transport}) as run:
        command = [BUILD / "tools/weft", "stat", "--watch", "--json", "--interval=50ms"]
        watch = subprocess.Popen([*command, "--timeout=1m", str(run.pid)], stdout=subprocess.PIPE)
        reports = map(json.loads, watch.stdout)
        before = next(reports)
        while (after := next(reports))["progress"] != "active":
            before = after
        old, new = (endpoint_in(each)["traffic"][0] for each in (before, after))
        seconds = (after["reactors"][0]["clock_ns"] - before["reactors"][0]["clock_ns"]) / 1e9
        rate = (new["received"] - old["received"]) / seconds
        assert new["protocol"].startswith(transport)
        assert new["received_per_s"] == pytest.approx(rate, abs=0.01)
        assert new["received_bytes_per_s"] == pytest.approx(10 * rate, abs=0.01)
        assert new["sent_per_s"] == 0
        assert endpoint_in(after)["peers"][0]["traffic"][0] == new
    with watch:
        assert all(each["format"] == 1 for each in reports)
    assert watch.returncode == 0


def test_a_server_with_only_receives_is_waiting():
    with subject("serving") as run:
        report_when(lambda found: found["progress"] == "waiting", run.pid)
        assert "it only waits for messages" in weft_stat(run.pid)


def test_a_transfer_that_moves_is_progress_before_it_completes():
    with subject("trickling", {"WEFT_TRANSPORTS": "shm", "WEFT_SINGLE_COPY": "off"}) as run:
        command = [BUILD / "tools/weft", "stat", "--watch", "--json", "--interval=50ms"]
        watch = subprocess.Popen([*command, "--timeout=1m", str(run.pid)], stdout=subprocess.PIPE)
        reports = map(json.loads, itertools.islice(watch.stdout, 20 * PATIENCE))
        next(filter(is_stalled, reports))
        os.kill(run.child, signal.SIGUSR2)
        endpoint = endpoint_in(next(each for each in reports if each["progress"] == "active"))
        assert 0 < endpoint["partial_bytes"] < 8 << 20
        assert not any(each["sent"] for each in endpoint["traffic"])
    watch.communicate()


def test_a_peer_over_efa_shows_its_rails():
    under = [BUILD / "efa/sim/weft-efasim", "--"]
    with subject(settings={"WEFT_TRANSPORTS": "efa"}, under=under) as run:
        (peer,) = endpoint_in(report(run.subject))["peers"]
        assert peer["transport"] == "efa"
        assert peer["rails_up"] == peer["rails"] > 0
        assert f"rails up: {peer['rails']} of {peer['rails']}" in weft_stat(run.subject)


@on_each_backend
@pytest.mark.parametrize(
    "mode", ["polling", "spinning", "locked", "thread", "clock", *os.environ["TEST_LIBEV"].split()]
)
def test_every_way_of_waiting_answers_and_goes_on(backend, mode):
    settings = {"WEFT_BACKEND": backend, "WEFT_POLLING": "on" if mode == "polling" else "off"}
    with subject(mode, settings) as run:
        assert len(endpoint_in(report_when(is_stalled, run.pid))["pending"]) == 3


@on_each_backend
def test_a_stopped_process_is_reported_however_often_it_is_asked(backend):
    with subject(settings={"WEFT_BACKEND": backend}) as run:
        with stopped(run.pid):
            assert "NOT MAKING PROGRESS: it is stopped" in weft_stat(
                "--timeout=50ms", run.pid, status=3
            )
            # Fill its backlog.
            with contextlib.suppress(BlockingIOError):
                while True:
                    connect_to(run.pid).close()
            found = report(run.pid, "--timeout=50ms", status=3)
            assert (found["progress"], found["state"]) == ("unresponsive", "stopped")
            assert found["reactors"][0]["unanswered_s"] >= 0.05
        report_when(is_stalled, run.pid)


@pytest.mark.parametrize(("mode", "state"), [("busy", "running"), ("asleep", "sleeping")])
def test_a_process_outside_weft_is_reported(mode, state):
    with subject(mode) as run:
        found = report_when(
            lambda each: each["state"] == state, run.pid, "--timeout=50ms", status=3
        )
        assert found["progress"] == "unresponsive"
        assert "it is outside weft" in weft_stat("--timeout=50ms", run.pid, status=3)


def test_a_silent_reactor_does_not_hide_the_others():
    def has_both(found):
        return sorted(each["progress"] for each in found["reactors"]) == ["stalled", "unresponsive"]

    with subject("half-driven") as run:
        report_when(has_both, run.pid, "--timeout=300ms", status=3)


def test_many_operations_are_counted_and_hide_none_of_another_kind():
    with subject("many") as run:
        endpoint = endpoint_in(report(run.pid))
        totals = {each["kind"]: each["count"] for each in endpoint["pending_totals"]}
        assert totals == {"send": 1, "receive": 200001, "message": 1}
        assert len(endpoint["pending"]) == 102
        assert endpoint["pending_left_out"] == 199901
        assert "... and 199993 more; --all" in weft_stat(run.pid)
        assert "... and 199901 more\n" in weft_stat("--all", run.pid)


def test_what_an_answer_has_no_room_for_is_counted():
    with subject("vast", {"WEFT_TRANSPORTS": "shm"}) as run:
        (reactor,) = report(run.pid)["reactors"]
        first = reactor["endpoints"][0]
        assert (len(first["peers"]), first["peers_left_out"]) == (1024, 77)
        assert first["peers"][0]["pid"] == run.child
        assert 0 < reactor["endpoints_left_out"] == 1101 - len(reactor["endpoints"])
        assert 2 << 20 <= len(read_all(connect_to(run.pid))) < (2 << 20) + 10000


@on_each_backend
def test_askers_that_do_not_read_hold_nothing_up(backend):
    with subject("wide", {"WEFT_BACKEND": backend}) as run:
        idle = [connect_to(run.pid) for _ in range(10)]
        assert len(report(run.pid)["reactors"][0]["endpoints"]) == 41
        assert len(list(Path(f"/proc/{run.pid}/fd").iterdir())) < 30
        assert read_all(idle.pop()).startswith(b"reactor")
    for asker in idle:
        asker.close()


@on_each_backend
def test_a_process_without_descriptors_says_so_and_goes_on(backend):
    with subject("starved", {"WEFT_BACKEND": backend, "WEFT_TRANSPORTS": "tcp"}) as run:
        assert "out of descriptors" in weft_stat(run.pid, status=1)


@pytest.mark.parametrize("namespaces", ["--user", "--net", "--net --pid --fork --kill-child"])
def test_a_process_in_other_namespaces_is_found(namespaces):
    under = ["unshare", "--map-root-user", *namespaces.split()]
    with subject(settings={"WEFT_TRANSPORTS": "shm"}, under=under) as run:
        (peer,) = endpoint_in(report(run.subject))["peers"]
        assert peer["pid"] == int(run.own_child)
