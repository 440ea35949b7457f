"""A problem of three parameters, and its exact posterior by brute force on a grid.

Every backend test uses two working dimensions and 3 x 3 triplets a row, so that they share compilations.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.special import logsumexp

from bayesdml.inference import Problem
from bayesdml.models import Triplets

SMALL = {"max_dims": 2, "n_targets": 3, "n_impostors": 3, "label_noise": None, "triplet_weight": 0.05}
NUTS_WARMUP = 200
PROBES = np.array([[1.0, 0], [0, 1], [1, 1], [1, -2]])


def two_classes(n_rows=60, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % 2
    return rng.normal(size=(n_rows, 4)) * [1, 1.5, 0.3, 0.2] + np.outer(y, [3, 0, 0, 0]), y


@cache
def tiny_problem():
    """Few triplets, of uneven and some zero weights, so that the posterior is visibly not Gaussian."""
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(12, 2)) * [0.4, 0.8] + np.outer(np.arange(12) % 2, [1.0, 0])
    anchors = np.arange(4, dtype=np.int32)
    targets, impostors = ((anchors[:, None] + steps) % 12 for steps in ([2, 4, 6], [1, 3, 5]))
    weights = rng.uniform(0.1, 0.6, (4, 3, 3)) * (rng.random((4, 3, 3)) < 0.8)
    triplets = Triplets(anchors, targets, impostors, weights.astype(np.float32))
    return Problem(rows, triplets, np.eye(2), 0.4)


def features(a):
    """a' A a is this times (A11, sqrt(2) A12, A22)."""
    return np.stack([a[:, 0] ** 2, np.sqrt(2) * a[:, 0] * a[:, 1], a[:, 1] ** 2], axis=1)


def linear_form(problem):
    """Return x (t, 3) and w (t,), such that u = 1 + x . gamma."""
    indices, weights = problem.triplets.to_indices()
    anchor, target, impostor = problem.rows[indices.T]
    return features(anchor - target) - features(anchor - impostor), weights.astype(float)


def log_joint(problem, gamma):
    x, w = linear_form(problem)
    prior = stats.norm.logpdf(gamma, [1, 0, 1], problem.prior_variance**0.5).sum(axis=-1)
    return prior - 2 * np.maximum(1 + gamma @ x.T, 0) @ w


@cache
def grid():
    """The distances of PROBES at each point of the grid, with the points' mass and their moments."""
    axis = np.linspace(-3.5, 3.5, 91)
    gamma = np.stack(np.meshgrid(axis + 1, axis, axis + 1), axis=-1).reshape(-1, 3)
    log_mass = log_joint(tiny_problem(), gamma)
    mass, distances = np.exp(log_mass - logsumexp(log_mass)), gamma @ features(PROBES).T
    mean = mass @ distances
    return SimpleNamespace(
        mass=mass,
        distances=distances,
        mean=mean,
        std=np.sqrt(mass @ (distances - mean) ** 2),
        log_evidence=logsumexp(log_mass) + 3 * np.log(axis[1] - axis[0]),
    )


def probe_moments(posterior):
    return ((PROBES @ posterior.mean) * PROBES).sum(axis=1), np.sqrt(posterior.variance(PROBES))
