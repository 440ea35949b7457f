"""Start-up cost, compilation, warm starts, and fits across devices and processes."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from distributed_worker import DATA
from sklearn.model_selection import GridSearchCV
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier

TESTS = Path(__file__).parent


def test_importing_loads_nothing_heavy_and_a_fit_changes_no_setting():
    script = """
import sys, bayesdml, bayesdml.cli
assert not {"jax", "numpy", "sklearn"} & sys.modules.keys()
import jax, sklearn.datasets
before = dict(jax.config.values)
bayesdml.BLMNN().fit(*sklearn.datasets.load_iris(return_X_y=True))
assert jax.config.values == before
assert not {"arviz", "matplotlib", "numpyro"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_grid_search_compiles_a_bounded_number_of_times():
    compilations = []

    def listen(event, duration, **details):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        grid = {"prior_variance": [0.05, 0.2], "max_dims": [3, 5]}
        GridSearchCV(BLMNNClassifier(), grid, cv=5).fit(*blobs(153, 5))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert 0 < len(compilations) <= 6  # for 21 fits, each with six refits


def test_a_warm_start_reaches_the_same_metric_in_fewer_steps():
    X, y = blobs(630, 6, separation=1.5)
    cold = BLMNN("map").fit(X, y)
    warm = BLMNN("map", warm_start=True).fit(X[:600], y[:600]).fit(X, y)
    assert warm.backend_posterior_.report.trace[0] < cold.backend_posterior_.report.trace[0]
    assert warm.n_iter_ < cold.n_iter_
    expected = cold.get_mahalanobis_matrix()
    np.testing.assert_allclose(warm.get_mahalanobis_matrix(), expected, atol=0.01 * expected.max())
    with pytest.raises(ValueError, match="warm_start needs the same features"):
        warm.fit(X[:, :3], y)


def test_the_classifier_warm_starts_too():
    X, y = blobs()
    classifier = BLMNNClassifier(warm_start=True)
    assert classifier.fit(X, y).metric_.problem_.start is None
    assert classifier.fit(X, y).metric_.problem_.start is not None


@pytest.fixture(scope="module")
def alone():
    return BLMNN().fit(*DATA)


def run_two_processes(scenario, path, patience):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    commands = [
        [sys.executable, TESTS / "distributed_worker.py", port, rank, scenario, path] for rank in "01"
    ]
    processes = [
        subprocess.Popen(c, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for c in commands
    ]
    try:
        return [(process.communicate(timeout=patience)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_two_processes_match_one_and_refuse_different_data(alone, tmp_path):
    for output, status in run_two_processes("agree", tmp_path / "result.npz", 240):
        assert status == 0 and "every process must call fit with the same rows" in output, output
    X = DATA[0]
    with np.load(tmp_path / "result.npz") as result:
        np.testing.assert_allclose(result["components"], alone.components_, atol=2e-3)
        np.testing.assert_allclose(result["std"], alone.predict_distance(X[:50], X[50:100]).std, rtol=0.02)
        np.testing.assert_array_equal(result["nearest"][: len(X), 0], np.arange(len(X)))


@pytest.mark.parametrize("scenario", ["killed", "killed before LMNN"])
def test_a_killed_peer_is_an_error_not_a_hang(scenario, tmp_path):
    (output, survivor), (_, killed) = run_two_processes(scenario, tmp_path / "result.npz", 120)
    assert killed == -9 and survivor != 0
    assert "Another process of this fit has stopped" in output


def test_several_local_devices_match_one(alone, tmp_path):
    script = f"""
import jax, numpy, bayesdml, distributed_worker
assert jax.device_count() == 3
numpy.save({str(tmp_path / "result.npy")!r}, bayesdml.BLMNN("map").fit(*distributed_worker.DATA).components_)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=TESTS, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), alone.components_, atol=2e-3)
