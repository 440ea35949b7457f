"""Algorithm 1 against a literal transcription, with vectors of D^2 numbers and a dense covariance."""

import dataclasses

import jax
import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from toys import blobs, small_problem, triplet_vectors

from bayesdml import BLMNN
from bayesdml.inference import Paper
from bayesdml.inference.paper import run_algorithm_1


def literal_algorithm_1(problem, visits, step_sizes):
    vectors = triplet_vectors(problem)[0]
    size, mu_0 = len(vectors), problem.prior_mean.ravel()
    V_0 = problem.prior_variance * np.eye(len(mu_0))
    gamma, V = mu_0, V_0
    for batch, rho in zip(visits, step_sizes, strict=True):
        means, covariances = [], []
        for x in vectors[batch]:
            scale = 1 + abs(1 + gamma @ x)  # Eq. 7
            covariances.append(np.linalg.inv(np.linalg.inv(V_0) + size * np.outer(x, x) / scale))  # Eq. 9
            means.append(covariances[-1] @ (np.linalg.inv(V_0) @ mu_0 - size * x * (1 + 1 / scale)))
        gamma = (1 - rho) * gamma + rho * np.mean(means, axis=0)  # Eq. 13
        V = (1 - rho) * V + rho * np.mean(covariances, axis=0)
    return gamma, V


@pytest.mark.parametrize("prior_mean", [0.01 * np.eye(3), np.full((3, 3), 0.01)], ids=["identity", "ones"])
@pytest.mark.parametrize(("n_steps", "batch_size"), [(1, 1), (2, 1), (3, 1), (50, 1), (1100, 1), (40, 4)])
def test_mean_and_covariance_match_step_for_step(n_steps, batch_size, prior_mean):
    problem = dataclasses.replace(small_problem(weight=1.0), prior_mean=prior_mean)
    rng = np.random.default_rng(0)
    visits = rng.integers(problem.triplets.weights.size, size=(n_steps, batch_size))
    step_sizes = (np.arange(n_steps) + 2.0) ** -0.7
    gamma, V = literal_algorithm_1(problem, visits, step_sizes)
    posterior = run_algorithm_1(problem, visits, step_sizes)
    np.testing.assert_allclose(posterior.mean.ravel(), gamma, atol=1e-8)
    a, b = rng.normal(size=(2, 30, 3))  # more pairs than V has free entries
    x_a, x_b = ((q[:, :, None] * q[:, None]).reshape(30, 9) for q in (a, b))
    np.testing.assert_allclose(posterior.covariance(a, b), ((x_a @ V) * x_b).sum(axis=1), atol=1e-8)


def test_triplets_are_visited_in_proportion_to_their_weights():
    problem = small_problem()
    weights = np.zeros_like(problem.triplets.weights)
    weights[0, 0, 0], weights[7, 1, 2] = 1, 3
    problem = dataclasses.replace(problem, triplets=problem.triplets._replace(weights=weights))
    mass = Paper(n_steps=4000)(problem, jax.random.key(0)).mass
    np.testing.assert_allclose(mass, [0.25, 0.75], atol=4 * np.sqrt(0.25 * 0.75 / 4000))


def test_with_every_triplet_dropped_the_prior_remains():
    X, y = blobs(separation=50)
    model = BLMNN("paper", label_noise=None, calibrate=False, drop_satisfied=True).fit(X, y)
    np.testing.assert_allclose(model.backend_posterior_.mean, model.problem_.prior_mean)
    assert (model.predict_distance(X[:3], X[3:6]).std > 0).all()


def test_the_literal_prior_is_on_offer():
    model = BLMNN("paper", label_noise=None, calibrate=False, prior_mean="ones").fit(*blobs(separation=1))
    np.testing.assert_array_equal(model.problem_.prior_mean, np.full((4, 4), 0.01))


def test_too_few_steps_warn():
    with pytest.warns(ConvergenceWarning, match="Raise n_steps"):
        BLMNN(Paper(n_steps=20), calibrate=False).fit(*blobs(separation=1))
