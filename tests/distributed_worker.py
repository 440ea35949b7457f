"""One process of a two-process fit. Arguments: port, rank, scenario, result path."""

import os
import signal
import sys

import jax
import numpy as np
import pytest
from toys import blobs

from bayesdml import BLMNN, LMNN
from bayesdml.inference import Laplace
from bayesdml.numerics import brute, devices, neighbours

DATA = blobs(1300, 6, separation=1.5)


def die_on_rank_1():
    if jax.process_index() == 1:
        os.kill(os.getpid(), signal.SIGKILL)


def dying_backend(problem, key):
    die_on_rank_1()
    return problem.mode


if __name__ == "__main__":
    port, rank, scenario, path = sys.argv[1:]
    jax.distributed.initialize(
        f"127.0.0.1:{port}",
        num_processes=2,
        process_id=int(rank),
        coordinator_bind_address=f"127.0.0.1:{port}",
        cluster_detection_method="deactivate",
        heartbeat_timeout_seconds=10 if scenario.startswith("killed") else 100,
    )
    X, y = DATA
    if scenario == "killed":
        BLMNN(dying_backend, calibrate=False).fit(X, y)
    if scenario == "killed before LMNN":
        LMNN().fit(X, y)  # connects the processes
        die_on_rank_1()
        LMNN().fit(X, y)
    try:
        BLMNN().fit(X + int(rank), y)
    except ValueError as error:
        print(error)
    for differing in (
        {"prior_mean": np.diag([1, 1, 1 + int(rank), 1, 1, 1])},
        {"inference": Laplace(smoothing=0.3 + int(rank))},
    ):
        with pytest.raises(ValueError, match="process"):
            BLMNN(**differing).fit(X, y)
    model = BLMNN().fit(X, y)
    rows = np.random.default_rng(0).normal(size=(brute.FEWEST_ROWS, 3))
    with devices.with_peers(True):
        shared = neighbours.nearest(rows, 5)
    np.testing.assert_array_equal(shared, neighbours.nearest(rows, 5))
    if rank == "0":  # queries need no other process
        std = model.predict_distance(X[:50], X[50:100]).std
        assert model.diagnose().ok
        with pytest.warns(UserWarning, match="Too few classes"):
            assert model.match_threshold(0.01) > 0
        np.savez(path, components=model.components_, std=std, nearest=model.kneighbors(np.tile(X, (6, 1)))[1])
