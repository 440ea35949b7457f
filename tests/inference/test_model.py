"""The likelihood, the fast pass, the mode and the Laplace covariance, each against something slower."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import integrate, optimize, stats
from toys import random_symmetric, small_problem, triplet_vectors

from bayesdml.inference import MAP, Laplace
from bayesdml.inference.hinge import hinge_loss
from bayesdml.models import Triplets, blmnn_augmented, blmnn_integrated, pack, unpack


@pytest.mark.parametrize("weight", [1.0, 0.3])
@pytest.mark.parametrize("entry", [-1.0, 0.1, 0.3, 0.5, 2.0])
def test_integrating_the_scale_out_gives_the_hinge_likelihood(entry, weight):
    """Eq. 4, by quadrature over the augmented model's own density."""
    arguments = (np.array([[0.0], [1], [2]]), Triplets.from_indices([[0, 1, 2]], weight), np.eye(1), 1.0)
    with jax.enable_x64(True):
        gamma = jnp.array([entry])
        joint = jax.jit(
            lambda scale: log_density(blmnn_augmented, arguments, {}, {"gamma": gamma, "lambda": scale})[0]
        )
        integral = integrate.quad(lambda root: 2 * root * np.exp(joint(np.array([root**2]))), 0, 12)[0]
        integrated = float(log_density(blmnn_integrated, arguments, {}, {"gamma": gamma})[0])
    expected = stats.norm.logpdf(entry, 1) - 2 * weight * max(1 - 3 * entry, 0)
    assert np.log(integral) == pytest.approx(expected, abs=1e-6)
    assert integrated == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("n_rows", "n_dims"), [(40, 3), (300, 18)])
def test_the_fast_pass_matches_the_numpyro_model_and_its_gradient(n_rows, n_dims):
    problem = small_problem(n_rows, n_dims)
    matrix = np.eye(n_dims) + 0.1 * random_symmetric(n_dims)
    with jax.enable_x64(True):
        density = jax.value_and_grad(
            lambda g: log_density(blmnn_integrated, problem.model_args, {}, {"gamma": g})[0]
        )
        expected, expected_gradient = map(np.asarray, density(pack(matrix)))
    loss, gradient = hinge_loss(problem.rows, problem.triplets)(matrix, 1e-5)
    offset = pack(matrix - problem.prior_mean)
    prior = stats.norm.logpdf(offset, scale=problem.prior_variance**0.5).sum()
    assert prior - loss == pytest.approx(expected, rel=1e-5)
    np.testing.assert_allclose(
        -pack(gradient) - offset / problem.prior_variance, expected_gradient, atol=5e-3
    )


def smoothed_objective(problem, smoothing):
    vectors, weights = triplet_vectors(problem)

    def objective(gamma):
        u = 1 + vectors @ unpack(gamma).ravel()
        rounded = jnp.where(
            u > smoothing, u, jnp.where(u < -smoothing, 0, (u + smoothing) ** 2 / (4 * smoothing))
        )
        return 2 * weights @ rounded + ((unpack(gamma) - problem.prior_mean) ** 2).sum() / (
            2 * problem.prior_variance
        )

    return objective


def test_the_mode_solves_the_hinge_problems_dual():
    problem = small_problem()
    vectors, weights = triplet_vectors(problem)
    prior = problem.prior_mean.ravel()

    def negative_dual(alpha):
        step = problem.prior_variance * (alpha @ vectors)
        return (alpha @ vectors) @ step / 2 - alpha @ (1 + vectors @ prior), vectors @ (step - prior) - 1

    bounds, options = [(0, 2 * weight) for weight in weights], {"ftol": 1e-15, "gtol": 1e-10}
    alpha = optimize.minimize(negative_dual, weights, jac=True, bounds=bounds, options=options).x
    found = MAP(smoothing=0.002, tol=1e-7)(problem, None).mean
    np.testing.assert_allclose(found.ravel(), prior - problem.prior_variance * alpha @ vectors, atol=3e-3)


def test_laplace_inverts_the_hessian_densely_or_by_blocks():
    problem = small_problem(80, 4)
    dense, structured = (Laplace(smoothing=0.3, max_dense_dims=most)(problem, None) for most in (4, 0))
    with jax.enable_x64(True):
        hessian = np.asarray(jax.jit(jax.hessian(smoothed_objective(problem, 0.3)))(pack(dense.mean)))
    np.testing.assert_allclose(dense.factor @ dense.factor.T, np.linalg.inv(hessian), atol=1e-8)

    on_diagonal = pack(np.eye(4)) > 0
    kept = np.where(np.outer(on_diagonal, on_diagonal) | np.eye(10, dtype=bool), hessian, 0)
    a = np.random.default_rng(0).normal(size=(5, 4))
    x = pack(a[:, :, None] * a[:, None])
    np.testing.assert_allclose(structured.variance(a), ((x @ np.linalg.inv(kept)) * x).sum(axis=1), rtol=1e-6)


def test_a_start_at_the_mode_saves_steps():
    problem = small_problem(200, 8)
    warm = dataclasses.replace(problem, start=problem.mode.mean)
    assert warm.mode.report.n_iter < problem.mode.report.n_iter
    assert not warm.mode.report.problems
