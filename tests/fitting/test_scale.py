"""Start-up cost, compilation, warm starts, and fits across devices and processes."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from distributed_worker import DATA
from paths import TESTS
from threadpoolctl import threadpool_info, threadpool_limits
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier
from bayesdml.evidence.classes import from_neighbourhoods
from bayesdml.inference import choices, hinge
from bayesdml.inference.device_pass import on_devices
from bayesdml.inference.hinge import hinge_loss
from bayesdml.numerics import brute, devices, sharding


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


def test_a_default_fit_and_its_queries_load_no_jax():
    script = """
import sys, bayesdml, toys
X, y = toys.blobs(450, 5)
model = bayesdml.BLMNNClassifier().fit(X, y)
model.predict(X), model.metric_.neighbor_proba(X[:3]), model.metric_.predict_distance(X, X[:1]).std
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=TESTS, check=True)


@pytest.mark.parametrize("first", ["", "import jax"])
def test_a_large_default_fit_does_not_start_jax(first):
    script = f"""
import sys, bayesdml, toys
from bayesdml._forks import jax_has_started
from bayesdml.inference import hinge
from bayesdml.numerics import neighbours
{first}
hinge._MANY_TRIPLETS = neighbours._LARGE_SEARCH = neighbours._SMALL_SEARCH = 0
X, y = toys.blobs(450, 5)
bayesdml.BLMNN().fit(X, y).predict_distance(X, X[:1])
assert not jax_has_started() and ("jax" in sys.modules) == {bool(first)}
import jax
jax.devices()
assert jax_has_started()
"""
    subprocess.run([sys.executable, "-c", script], cwd=TESTS, check=True)


def test_workers_limit_a_blas_whose_limit_is_each_threads_own(monkeypatch):
    own = threading.local()

    class LikeMkl:
        def info(self):
            return [{"num_threads": getattr(own, "limit", 2)}]

        def limit(self, limits):
            own.limit, restoring = limits, ExitStack()
            restoring.callback(delattr, own, "limit")
            return restoring

    monkeypatch.setattr(devices, "_blas", LikeMkl)
    assert devices.in_parallel(lambda _: LikeMkl().info(), range(4)) == [[{"num_threads": 1}]] * 4
    assert LikeMkl().info() == [{"num_threads": 2}]


@pytest.mark.parametrize(("shape", "n_threads"), [((3000, 100), 1), ((3000, 1000), 2)])
def test_small_work_holds_blas_to_one_thread_and_still_runs_its_parts_side_by_side(shape, n_threads):
    meeting = threading.Barrier(2, timeout=30)
    with threadpool_limits(2), devices.serial_blas(np.broadcast_to(0.0, shape)):
        assert {pool["num_threads"] for pool in devices._blas().info()} == {n_threads}
        assert sorted(devices.in_parallel(lambda _: meeting.wait(), range(2))) == [0, 1]


@pytest.mark.parametrize(("module", "kernel"), [(hinge, None), (choices, "angular")])
def test_a_calibrated_fit_works_out_its_own_spread_only_when_that_is_read(monkeypatch, module, kernel):
    X, y = blobs(200, 30)
    model = BLMNN(kernel=kernel).fit(X, y)
    model.predict_distance(X[0], X[1])
    calls, original = [], module.curvature_blocks
    monkeypatch.setattr(module, "curvature_blocks", lambda *given: calls.append(1) or original(*given))
    own = model.backend_posterior_
    variances = [each.variance(np.eye(30)) for each in (own, pickle.loads(pickle.dumps(own)), replace(own))]
    assert len(calls) == (hinge._CURVATURE_SHARES if module is hinge else 1) and variances[0].min() > 0
    np.testing.assert_array_equal(variances[1:], [variances[0]] * 2)


def test_fits_in_threads_match_one_and_leave_blas_as_it_was(alone):
    with threadpool_limits(2):
        before = threadpool_info()
        with ThreadPoolExecutor(2) as pool:
            models = [*pool.map(lambda _: BLMNN().fit(*DATA), range(2)), BLMNN().fit(*DATA)]
        assert threadpool_info() == before
    for model in models:
        np.testing.assert_allclose(model.get_mahalanobis_matrix(), alone.get_mahalanobis_matrix(), atol=2e-3)


def test_a_forked_child_fits_without_jax_and_refuses_what_would_hang():
    script = """
import multiprocessing, bayesdml, toys
bayesdml.BLMNN(lambda problem, key: problem.mode).fit(*toys.blobs())
def work():
    print("fitted", bayesdml.BLMNN().fit(*toys.blobs()).components_.ndim, flush=True)
    bayesdml.BLMNN("svi").fit(*toys.blobs())
child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join()
"""
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=TESTS, capture_output=True, text=True, timeout=120
    )
    assert run.stdout == "fitted 2\n" and "get_context('spawn')" in run.stderr


def test_the_pass_and_the_search_on_a_device_match_numpys():
    rows, labels = blobs(300, 5)
    triplets = from_neighbourhoods(rows, labels, np.ones(300), 3, 4)
    ours, expected = on_devices(rows, triplets, np.dtype(float)), hinge_loss(rows, triplets, is_exact=True)
    for found, wanted in zip(ours(np.eye(5), 0.3), expected(np.eye(5), 0.3), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6)
    arguments = rows, labels, np.arange(300) // 2, 4, np.arange(300)
    np.testing.assert_array_equal(sharding.among(*arguments), brute.among(*arguments))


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


@pytest.mark.slow
def test_two_processes_match_one_and_refuse_different_data(alone, tmp_path):
    for output, status in run_two_processes("agree", tmp_path / "result.npz", 240):
        assert status == 0 and "every process must call fit with the same rows" in output, output
    X = DATA[0]
    with np.load(tmp_path / "result.npz") as result:
        matrix = result["components"].T @ result["components"]
        np.testing.assert_allclose(matrix, alone.get_mahalanobis_matrix(), atol=2e-3)
        np.testing.assert_allclose(result["std"], alone.predict_distance(X[:50], X[50:100]).std, rtol=0.02)
        np.testing.assert_array_equal(result["nearest"][: len(X), 0], np.arange(len(X)))


@pytest.mark.parametrize("scenario", ["killed", "killed before LMNN"])
@pytest.mark.slow
def test_a_killed_peer_is_an_error_not_a_hang(scenario, tmp_path):
    (output, survivor), (_, killed) = run_two_processes(scenario, tmp_path / "result.npz", 120)
    assert killed == -9 and survivor != 0
    assert "Another process of this fit has stopped" in output


def test_several_local_devices_match_one(alone, tmp_path):
    script = f"""
import jax, numpy, bayesdml, distributed_worker
assert jax.device_count() == 3
from bayesdml.numerics import index, devices
assert index.is_worthwhile(index.EXACT_LIMIT + 1) and not devices.has_accelerator()
with jax.default_device(jax.devices()[2]):
    assert devices.in_use() == (jax.devices()[2],)
with jax.set_mesh(jax.make_mesh((3,), ("mine",))):
    model = bayesdml.BLMNN(calibrate=False).fit(*distributed_worker.DATA)
numpy.save({str(tmp_path / "result.npy")!r}, model.get_mahalanobis_matrix())
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=TESTS, check=True)
    # Not the components: eigenvectors turn freely where eigenvalues are close, as those of noise columns are.
    np.testing.assert_allclose(np.load(tmp_path / "result.npy"), alone.get_mahalanobis_matrix(), atol=2e-3)
