"""Small data sets and problems for the tests."""

import numpy as np

from bayesdml.evidence import classes
from bayesdml.inference.problem import Problem


def blobs(n_rows=120, n_features=4, n_classes=3, separation=3.0, seed=0):
    """Gaussian classes that differ in the first two features. The centres do not depend on the seed."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n_rows) % n_classes)
    X = rng.normal(size=(n_rows, n_features))
    angles = 2 * np.pi * y / n_classes
    X[:, :2] += separation * np.column_stack([np.cos(angles), np.sin(angles)])[:, :n_features]
    return X, y


def small_problem(n_rows=40, n_dims=3, seed=0, weight=None):
    """Overlapping classes, so that many triplets are active. Weights are random unless given."""
    rng = np.random.default_rng(seed)
    X, y = blobs(n_rows, n_dims, 2, separation=0.8, seed=seed)
    triplets = classes.from_neighbourhoods(X, y, np.ones(n_rows), 2, 3)
    weights = rng.uniform(0.1, 1, triplets.weights.shape) if weight is None else weight
    return Problem(X, triplets._replace(weights=triplets.weights * weights), 0.7 * np.eye(n_dims), 0.2)


def random_symmetric(n_dims, seed=0):
    matrix = np.random.default_rng(seed).normal(size=(n_dims, n_dims))
    return (matrix + matrix.T) / 2


def triplet_vectors(problem):
    """Return x = vec(aa' - bb') of Eq. 8, of shape (t, D^2), and the weights, by a plain loop."""
    indices, weights = problem.triplets.to_indices()
    vectors = []
    for anchor, target, impostor in problem.rows[indices]:
        a, b = anchor - target, anchor - impostor
        vectors.append((np.outer(a, a) - np.outer(b, b)).ravel())
    return np.array(vectors), weights


def skewed_table(n_rows, seed=0):
    """Three overlapping classes, told by two amounts that span orders of magnitude, a count and a flag."""
    rng = np.random.default_rng(seed)
    y = rng.choice(3, n_rows, p=[0.55, 0.3, 0.15])
    amounts = np.exp(np.array([[0, 0], [3, 1.5], [1.5, 4]])[y] + rng.normal(size=(n_rows, 2)))
    count = rng.poisson(1 + y) * (rng.random(n_rows) < 0.4)
    noise = np.exp(rng.normal(size=(n_rows, 2)))
    return np.column_stack([amounts, count, rng.random(n_rows) < 0.3 + 0.2 * y, noise]), y
