"""The comparators of the paper's tables, against their definitions."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, logsumexp

code = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "paper" / "comparators.py"))


def three_classes(gap):
    y = np.repeat([0, 1, 2], [20, 30, 40])
    return np.random.default_rng(0).normal(size=(90, 3)) * [1, 1, 4] + gap * np.eye(3)[y] * [1, 1, 0], y


def test_gmml_at_the_midpoint_solves_the_riccati_equation_of_all_pairs():
    X, y = three_classes(1.5)
    differences, same = X[:, None] - X, y[:, None] == y
    S, D = (differences[mask].T @ differences[mask] for mask in (same, ~same))
    L = code["_geodesic"](X, y)[code["_GEODESIC_STEPS"].index(0.5)]
    np.testing.assert_allclose(L.T @ L @ S @ L.T @ L, D, atol=1e-4 * D.max())


def test_ncm_ends_at_the_optimum_that_numerical_gradients_find():
    X, y = three_classes(1.5)
    X /= X.std(axis=0).max()
    means = np.array([X[y == label].mean(axis=0) for label in range(3)])

    def loss(L):
        L = L.reshape(3, 3)
        return -log_softmax(-cdist(X @ L.T, means @ L.T, "sqeuclidean") / 2, axis=1)[np.arange(90), y].mean()

    assert loss(code["_ncm_path"](X, y)[-1]) == pytest.approx(minimize(loss, np.eye(3).ravel()).fun, abs=1e-3)


def test_dml_eig_nears_the_largest_soft_minimum_of_dissimilar_distances():
    X, y = three_classes(6)
    lengths, same = cdist(X, X), y[:, None] == y
    similar = (X[:, None] - X[np.argsort(np.where(same, lengths, np.inf))[:, 1:4]]).reshape(-1, 3)
    dissimilar = (X[:, None] - X[np.argsort(np.where(same, np.inf, lengths))[:, :3]]).reshape(-1, 3)

    def loss(L):
        near, far = (((pairs @ L.reshape(3, 3).T) ** 2).sum(axis=1) for pairs in (similar, dissimilar))
        return logsumexp(-far / near.mean() / code["_EIG_SMOOTHING"])

    best = minimize(loss, np.eye(3).ravel()).fun
    assert loss(code["dml_eig"](X, y, None)) == pytest.approx(best, rel=0.03)
    assert loss(np.eye(3)) != pytest.approx(best, rel=0.06)
