from itertools import combinations

import jax
import numpy as np
import pytest
from scipy.linalg import subspace_angles

from bayesdml.models.diversity import ANGLE_MEASURES, log_volume, omega, omega_bound, omega_log_det


@pytest.fixture
def rows():
    with jax.enable_x64(True):
        yield np.random.default_rng(0).normal(size=(4, 6))


def test_omega_is_the_mean_minus_the_variance_of_the_angles(rows):
    angles = [subspace_angles(a[:, None], b[:, None])[0] for a, b in combinations(rows, 2)]
    assert float(jax.jit(omega)(rows)) == pytest.approx(np.mean(angles) - np.var(angles))


def test_log_det_and_the_bound_match_their_formulas(rows):
    det = np.prod(np.linalg.svd(rows / np.linalg.norm(rows, axis=1, keepdims=True))[1]) ** 2
    angle = np.arcsin(np.sqrt(det))
    assert float(jax.jit(omega_log_det)(rows)) == pytest.approx(np.log(det))
    assert float(jax.jit(omega_bound)(rows)) == pytest.approx(angle - (np.pi / 2 - angle) ** 2)


def test_the_bound_stays_below_omega_and_meets_it_at_orthogonal_rows(rows):
    noise = np.random.default_rng(1).normal(size=(300, 4, 6)) * np.geomspace(1e-7, 10, 300)[:, None, None]
    gap = jax.jit(jax.vmap(lambda A: omega(A) - omega_bound(A)))
    near_orthogonal, near_parallel = np.asarray(gap(np.eye(4, 6) + noise)), np.asarray(gap(rows[0] + noise))
    assert min(near_orthogonal.min(), near_parallel.min()) >= 0
    assert near_orthogonal[0] < 1e-5


def test_volume_is_the_mean_log_variance_along_the_principal_axes(rows):
    variances = np.linalg.eigvalsh(np.cov(rows, bias=True))
    assert float(jax.jit(log_volume)(rows.T + 100)) == pytest.approx(np.log(variances).mean(), abs=1e-6)


@pytest.mark.parametrize(("k", "dtype"), [(1, "float32"), (2, "float64"), (900, "float32")])
@pytest.mark.parametrize("name", ANGLE_MEASURES)
def test_gradients_are_finite_at_orthogonal_parallel_and_zero_rows(name, k, dtype):
    parallel = np.outer(np.resize([1.0, -3.0], k), np.random.default_rng(0).normal(size=k + 3))
    with jax.enable_x64(dtype == "float64"):
        value_and_grad = jax.jit(jax.value_and_grad(ANGLE_MEASURES[name]))
        cases = np.eye(k, k + 3), parallel, 0 * parallel
        values, gradients = zip(*(value_and_grad(A.astype(dtype)) for A in cases), strict=True)
    assert np.isfinite(values).all()
    assert np.isfinite(gradients).all()
    assert float(values[0]) == pytest.approx(0 if name == "log_det" else np.pi / 2, abs=1e-4)
    assert k == 1 or float(values[1]) < float(values[0]) - 1


def test_a_vector_is_refused():
    with pytest.raises(ValueError, match=r"shape \(k, d\)"):
        omega(np.ones(3))
