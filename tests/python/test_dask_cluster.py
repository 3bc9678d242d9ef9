"""Whole Dask clusters on weft://. Nothing here imports weft."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, wait

HERE, THERE = "10.77.0.1", "10.77.0.2"
SCHEDULER = f"weft://{HERE}:8786"
LOCAL = {"protocol": "weft://", "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
PATIENCE = 60

MATRIX = np.random.default_rng(1).integers(100, size=(600, 600))


def product():
    matrix = da.from_array(MATRIX, chunks=200)
    return matrix @ matrix.T


def test_a_local_cluster_of_processes_restarts_and_scales():
    with LocalCluster(n_workers=1, **LOCAL) as cluster, Client(cluster) as client:
        assert client.scheduler.address.startswith("weft://")
        first = client.submit(os.getpid).result()
        client.restart()
        cluster.scale(2)
        client.wait_for_workers(2, timeout=PATIENCE)
        assert first not in client.run(os.getpid).values()
        assert np.array_equal(product().compute(), MATRIX @ MATRIX.T)


def test_a_local_cluster_of_threads_serves_an_asynchronous_client():
    async def compute():
        async with (
            LocalCluster(n_workers=2, processes=False, asynchronous=True, **LOCAL) as cluster,
            Client(cluster, asynchronous=True) as client,
        ):
            assert all(worker.startswith("weft://") for worker in await client.nthreads())
            return await client.compute(product())

    assert np.array_equal(asyncio.run(compute()), MATRIX @ MATRIX.T)


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def ip(commands, host=()):
    environment = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    subprocess.run(
        [*host, "ip", "-batch", "-"], input=commands.encode(), env=environment, check=True
    )


@pytest.fixture
def other_host():
    """Give the command that runs another in a second network namespace."""
    holder = ("unshare", "-n", "sh", "-c", "echo; exec sleep 600")
    with running(*holder, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        enter = ("nsenter", f"--net=/proc/{process.pid}/ns/net")
        ip(f"link add here type veth peer name there netns {process.pid}")
        ip(f"address add {HERE}/24 dev here\nlink set here up")
        ip(f"address add {THERE}/24 dev there\nlink set there up\nlink set lo up", enter)
        yield enter
        ip("link delete here")


def transports_by_host(client):
    """Return, for each worker, the hosts of the other workers that it has called, and how."""

    def look(dask_worker):
        return {
            (address.split("/")[-1].split(":")[0], comm.extra_info["transport"])
            for address, comms in dask_worker.rpc.available.items()
            for comm in comms
            if address != dask_worker.scheduler.address
        }

    return client.run(look)


def exchange_between_all(client, workers):
    pieces = [client.submit(np.full, 1 << 18, i, workers=[w]) for i, w in enumerate(workers)]
    # One at a time, since a worker may fetch from any other that has a copy.
    for worker in workers:
        fresh = [
            client.submit(np.copy, p, workers=[w], pure=False)
            for p, w in zip(pieces, workers, strict=True)
        ]
        total = client.submit(sum, fresh, workers=[worker]).result(timeout=PATIENCE)
        assert np.array_equal(total, np.full(1 << 18, sum(range(len(workers)))))


def compute_while_one_dies(client, victim, gate):
    """Kill the victim in a task, while it has results that no other has."""

    def held(block):
        while not gate.exists():
            time.sleep(0.01)
        return block

    pid = client.run(os.getpid, workers=[victim])[victim]
    matrix = da.from_array(MATRIX, chunks=200) + 1
    matrix = client.persist(matrix, workers=[victim], allow_other_workers=True)
    wait(matrix, timeout=PATIENCE)
    assert client.has_what()[victim]
    result = client.compute(matrix.map_blocks(held, meta=MATRIX) @ matrix.T)
    deadline = time.monotonic() + PATIENCE
    while not client.processing()[victim]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    gate.touch()
    return result.result(timeout=PATIENCE)


@pytest.mark.parametrize(
    "between_hosts", ["tcp", "efa"] if "TEST_EFASIM" in os.environ else ["tcp"]
)
def test_a_cluster_on_two_hosts_outlives_a_worker(between_hosts, other_host, tmp_path, monkeypatch):
    # Dask calls the dead worker for this long before it looks for another source.
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "5s")
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    hosts = {HERE: (), THERE: other_host}
    if between_hosts == "efa":
        launcher = (Path(os.environ["TEST_EFASIM"]), "--network", f"dask-{os.getpid()}", "--host")
        hosts = {HERE: (*launcher, "1", "--"), THERE: (*other_host, *launcher, "2", "--")}
    dask = (sys.executable, "-m", "dask")
    scheduler = ("scheduler", "--protocol", "weft", "--host", HERE, "--no-dashboard")
    worker = ("worker", SCHEDULER, "--nthreads", "1", "--no-dashboard")
    with (
        running(*hosts[HERE], *dask, *scheduler),
        running(*hosts[HERE], *dask, *worker),
        running(*hosts[THERE], *dask, *worker, "--no-nanny"),
        running(*hosts[THERE], *dask, *worker, "--no-nanny", "--host", THERE),
        Client(SCHEDULER, timeout=PATIENCE) as client,
    ):
        client.wait_for_workers(3, timeout=PATIENCE)
        near, far, victim = workers = sorted(client.nthreads())
        exchange_between_all(client, workers)
        assert transports_by_host(client) == {
            near: {(THERE, between_hosts)},
            far: {(HERE, between_hosts), (THERE, "shm")},
            victim: {(HERE, between_hosts), (THERE, "shm")},
        }
        result = compute_while_one_dies(client, victim, tmp_path / "gate")
        assert np.array_equal(result, (MATRIX + 1) @ (MATRIX + 1).T)
        assert sorted(client.nthreads()) == [near, far]
