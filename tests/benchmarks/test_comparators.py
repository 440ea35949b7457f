"""The comparators of the paper's tables, against their definitions."""

import runpy

import numpy as np
import pytest
from paths import ROOT
from scipy.optimize import approx_fprime, minimize
from scipy.spatial.distance import cdist
from scipy.special import log_expit, log_softmax, logsumexp, softmax
from scipy.stats import multivariate_normal

code = runpy.run_path(str(ROOT / "benchmarks" / "paper" / "comparators.py"))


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


def test_bml_is_near_the_exact_posterior_mean_of_a_logistic_model():
    features = np.random.default_rng(0).normal(size=(60, 2)) + np.array([0.8, -0.3])
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-4, 5, 200)]), axis=-1).reshape(-1, 2)
    mass = softmax(log_expit(grid @ features.T).sum(axis=1) - 2.0 / 2 * ((grid - 1) ** 2).sum(axis=1))
    mean, std = mass @ grid, np.sqrt(mass @ grid**2 - (mass @ grid) ** 2)
    assert (np.abs(code["_variational_logistic"](features, 2.0) - mean) < 0.2 * std).all()


def test_rnca_has_the_loss_and_gradient_of_its_definition():
    (X, y), rng = three_classes(1.5), np.random.default_rng(0)
    anchors, truth, L = np.arange(0, 90, 3), rng.dirichlet(np.ones(3), 30), rng.normal(size=9) / 4

    def loss(L):
        lengths = cdist(*2 * [X @ L.reshape(3, 3).T], "sqeuclidean") + np.diag(np.full(90, np.inf))
        return -(truth * np.log(softmax(-lengths, axis=1) @ np.eye(3)[y])[anchors]).sum() / 30

    value, gradient = code["_rnca_loss"](L, X, anchors, np.eye(3)[y], truth)
    assert value == pytest.approx(loss(L))
    np.testing.assert_allclose(gradient, approx_fprime(L, loss), atol=1e-4)


def test_l1_dml_finds_the_best_direction_where_outliers_mislead_the_squared_ratio():
    rng = np.random.default_rng(0)
    similar, dissimilar = rng.normal(size=(2, 400, 3)) * [[[0.3, 1, 1]], [[1, 1, 1]]]
    similar[:2] = [[12, 5, 0], [12, 0, 5]]
    directions = rng.normal(size=(3, 5000))

    def ratio(W):
        return np.abs(similar @ W).sum(axis=0) / np.abs(dissimilar @ W).sum(axis=0)

    found = code["_least_l1_ratio"](similar, dissimilar, 1)
    assert ratio(found.T) == pytest.approx(ratio(directions).min(), rel=0.01)


def test_lssl_ranks_by_the_two_log_likelihood_ratios():
    rng, y = np.random.default_rng(0), np.repeat(np.arange(10), 6)
    X = rng.normal(size=(10, 3))[y] + 0.5 * rng.normal(size=(60, 3))
    unit, similar = X / np.linalg.norm(X, axis=1, keepdims=True), (y[:, None] == y) & ~np.eye(60, dtype=bool)
    both = unit[:, None] + unit, unit[:, None] - unit
    scatters = [each[similar].T @ each[similar] / similar.sum() for each in both]
    of_sum, of_difference = (
        multivariate_normal(cov=scatter).logpdf(each)
        - multivariate_normal(cov=sum(scatters) / 2).logpdf(each)
        for each, scatter in zip(both, scatters, strict=True)
    )
    learned = code["_lssl_path"](X, y)[code["_LSSL_BALANCES"].index(1.5)]
    totals = cdist(*code["sides"](learned, X, X), "sqeuclidean") + 2 * (of_sum + 1.5 * of_difference)
    assert np.ptp(totals, axis=1).max() < 1e-3
