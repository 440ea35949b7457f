"""One fit shared by two processes of `jax.distributed`, a core each, beside one process on one core."""

import os
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import jax
import pandas as pd
from threadpoolctl import threadpool_limits

from bayesdml import BLMNN
from bayesdml.evaluation import retrieval_map
from benchmarks.common import cached, publish
from benchmarks.simulated import simulated_faces

SIZES = (20_000, 90_000)


def fit(n_rows: int, address: str, count: int, rank: int) -> tuple[float, float]:
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    if count > 1:
        jax.distributed.initialize(
            address, count, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    data = simulated_faces(n_rows)
    with threadpool_limits(1):
        start = time.perf_counter()
        model = BLMNN(progress=False).fit(data["X_train"], data["y_train"])
        seconds = time.perf_counter() - start
    jax.distributed.shutdown()
    return seconds, 100 * retrieval_map(model.transform(data["X_test"]), data["y_test"])


def in_processes(n_rows: int, count: int) -> tuple[float, float]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:
        return max(pool.map(partial(fit, n_rows, address, count), range(count)))


def main() -> None:
    records = []
    for n in SIZES:
        one, two = (cached("distributed", f"{n} {c}", partial(in_processes, n, c)) for c in (1, 2))
        times = {"one process": one[0], "two": two[0], "speed-up": one[0] / two[0]}
        records.append({"rows": f"{n:,}"} | times | {"mAP, one": one[1], "mAP, two": two[1]})
    publish("speed.md", "distributed", pd.DataFrame(records), 2)


if __name__ == "__main__":
    main()
