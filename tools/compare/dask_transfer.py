"""Moves arrays from one local Dask worker to another.

usage: dask_transfer.py weft|tcp dask BYTES

Each line of input asks for one run. It is answered with the nanoseconds from the submission of a
task that needs all the arrays on the other worker, to its result.
"""

import os
import subprocess
import sys
import time

import numpy as np
from distributed import Client, LocalCluster, wait
from numpy.typing import NDArray

ARRAY_BYTES = 64 << 20


def make(value: int) -> NDArray[np.int64]:
    return np.full(ARRAY_BYTES // 8, value, np.int64)


def ends_of(*arrays: NDArray[np.int64]) -> list[tuple[int, int]]:
    return [(int(array[0]), int(array[-1])) for array in arrays]


def move(client: Client, count: int) -> int:
    source, target = client.nthreads()
    arrays = client.map(make, range(count), workers=[source], pure=False)
    wait(arrays)
    start = time.perf_counter_ns()
    ends = client.submit(ends_of, *arrays, workers=[target]).result()
    elapsed = time.perf_counter_ns() - start
    if ends != [(value, value) for value in range(count)]:
        sys.exit("the wrong data has arrived")
    return elapsed


def await_release(client: Client) -> None:
    """Wait until the workers have freed their arrays, which would slow the next contender."""
    while any(client.run(lambda dask_worker: len(dask_worker.data)).values()):
        time.sleep(0.01)


def main() -> None:
    # Dask probes routes, and its workers' HTTP servers may listen on every address.
    if "COMPARE_ISOLATED" not in os.environ:
        os.environ["COMPARE_ISOLATED"] = "1"
        os.execvp("unshare", ["unshare", "-rn", sys.executable, *sys.argv])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    count = int(sys.argv[3]) // ARRAY_BYTES
    with (
        LocalCluster(
            protocol=f"{sys.argv[1]}://",
            n_workers=2,
            threads_per_worker=1,
            memory_limit=0,
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        move(client, 1)
        for _ in sys.stdin:
            elapsed = move(client, count)
            await_release(client)
            print(elapsed, flush=True)


if __name__ == "__main__":
    main()
