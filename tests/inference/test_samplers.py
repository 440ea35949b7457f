"""The exact backends against a grid posterior, within their own Monte Carlo error."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from exact_posterior import NUTS_WARMUP, PROBES, features, grid, linear_form, log_joint, tiny_problem
from numpyro.diagnostics import effective_sample_size
from scipy import stats

from bayesdml import _checks
from bayesdml.inference import NUTS, Gibbs, Importance, Problem, convergence, gibbs, hamiltonian, latent
from bayesdml.inference.conjugate import Conjugate
from bayesdml.inference.convergence import pareto_k
from bayesdml.models import Triplets
from bayesdml.models.model import Model
from bayesdml.models.registry import UserLikelihood, UserPrior

KEY = jax.random.key(0)


def assert_matches_the_grid(posterior):
    """Compare the first three moments of four distances, which must all be estimated well."""
    exact = grid()
    drawn, on_grid = (
        (d - exact.mean) / exact.std for d in (posterior.packed @ features(PROBES).T, exact.distances)
    )
    for power in (1, 2, 3):
        values, expected = drawn**power, exact.mass @ on_grid**power
        if posterior.weights is None:
            estimate, error = (
                values.mean(axis=(0, 1)),
                values.std(axis=(0, 1)) / effective_sample_size(values) ** 0.5,
            )
        else:
            estimate = posterior.weights[0] @ values[0]
            error = np.sqrt(posterior.weights[0] ** 2 @ (values[0] - estimate) ** 2)
        assert (error < 0.05 * power**1.5).all()
        assert (np.abs(estimate - expected) < 4 * error).all()


@pytest.mark.slow
def test_nuts_matches_the_grid():
    posterior = NUTS(num_warmup=NUTS_WARMUP, num_samples=1500)(tiny_problem(), KEY)
    assert_matches_the_grid(posterior)
    assert posterior.report.problems == ()
    np.testing.assert_allclose(
        posterior.report.sample_stats["lp"], log_joint(tiny_problem(), posterior.packed)
    )


@pytest.mark.slow
def test_nuts_without_a_dense_whitening_matches_the_grid(monkeypatch):
    monkeypatch.setattr(convergence, "_MOST_NARROW_DIMS", 1)
    monkeypatch.setattr("bayesdml.inference.hinge.HingePath.gaussian_at_mode", None)
    posterior = NUTS(num_warmup=50, num_samples=1000)(tiny_problem(), KEY)
    assert_matches_the_grid(posterior)
    assert posterior.report.problems == ()


@pytest.mark.slow
def test_nuts_on_the_augmented_model_matches_the_grid():
    backend = NUTS(model="augmented", num_warmup=NUTS_WARMUP, num_samples=1000, target_accept_prob=0.95)
    assert_matches_the_grid(backend(tiny_problem(), KEY))


@pytest.mark.parametrize("remote", [gibbs._REMOTE, 0.5, np.inf], ids=["default", "few scales", "all scales"])
def test_gibbs_matches_the_grid_whichever_triplets_have_scales(remote, monkeypatch):
    monkeypatch.setattr(gibbs, "_REMOTE", remote)
    posterior = Gibbs(num_samples=2500)(tiny_problem(), KEY)
    assert_matches_the_grid(posterior)
    statistics = posterior.report.sample_stats
    assert (statistics["acceptance_rate"].mean() < 0.99) == (remote == 0.5)
    assert np.ptp(statistics["lp"] - log_joint(tiny_problem(), posterior.packed)) < 1e-9


@pytest.mark.parametrize("proposal", ["prior", "laplace"])
def test_importance_matches_the_grid(proposal):
    posterior = Importance(num_samples=30_000, proposal=proposal)(tiny_problem(), KEY)
    assert_matches_the_grid(posterior)
    assert posterior.report.problems == ()


def test_importance_is_equations_24_and_25():
    problem = tiny_problem()
    posterior = Importance(num_samples=20_000)(problem, KEY)
    x, w = linear_form(problem)
    likelihood = np.exp(-2 * np.maximum(1 + posterior.packed[0] @ x.T, 0) @ w)
    np.testing.assert_allclose(posterior.weights[0], likelihood / likelihood.sum(), rtol=1e-6)
    error = posterior.report.diagnostics["ess"] ** -0.5
    assert abs(posterior.report.trace[-1] - grid().log_evidence) < 4 * error


def test_importance_survives_likelihoods_that_underflow_and_says_so():
    problem = tiny_problem()
    sharp = replace(problem, triplets=problem.triplets._replace(weights=1e4 * problem.triplets.weights))
    posterior = Importance(num_samples=500)(sharp, KEY)
    assert np.isfinite(posterior.mean).all()
    assert posterior.report.diagnostics == {"ess": pytest.approx(1), "pareto_k": np.inf}
    assert "rests on a few draws" in posterior.report.problems[0]


@pytest.mark.parametrize("shape", [-0.3, 0.3, 0.9])
def test_pareto_k_recovers_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs(1_000_000, random_state=0)
    assert abs(pareto_k(np.log(weights)) - shape) < 4 * (1 + shape) / np.sqrt(3000)


def test_sums_over_edges_equal_sums_over_triplets():
    problem, rng = tiny_problem(), np.random.default_rng(0)
    (group,), (x, _) = Conjugate(problem, "gibbs").groups, linear_form(problem)
    present = group.weights > 0
    c, factor = rng.random(present.shape) * present, rng.normal(size=(3, 3))
    first, second = group.sums(c)
    np.testing.assert_allclose(first, c[present] @ x)
    np.testing.assert_allclose(second, (x.T * c[present]) @ x)
    np.testing.assert_allclose(group.margin_variances(factor)[present], ((x @ factor) ** 2).sum(axis=1))


@pytest.mark.slow
def test_chains_whose_step_is_too_long_for_a_funnels_neck_still_draw_it_exactly():
    def funnel(n_dims):
        width = numpyro.sample("width", dist.LogNormal())
        return numpyro.sample("x", dist.Normal(0, width)) * np.eye(n_dims)

    problem = replace(
        tiny_problem(), model=Model(UserPrior(funnel), UserLikelihood(lambda a, b: 0 * (a - b)))
    )
    with latent.potential_of(problem) as potential:
        chains = hamiltonian._warmed_up(problem, potential, np.random.default_rng(0), lambda n: None)
        chains.scales, chains.step = np.ones(2), 1.5
        states = chains.run(6000, 2)
    assert states.is_rough.mean() > 0.1 and states.diverging.mean() < 0.01
    logs, scores = states.z[..., 0], states.z[..., 1] / np.exp(states.z[..., 0])
    for values, expected in ((logs, 0), (logs**2, 1), (scores**2, 1), (logs < -1, stats.norm.cdf(-1))):
        assert abs(values.mean() - expected) < 4 * values.std() / effective_sample_size(1.0 * values) ** 0.5


def test_divergences_are_reported_with_a_remedy():
    problem = tiny_problem()
    sharp = replace(problem, triplets=problem.triplets._replace(weights=1e3 * problem.triplets.weights))
    report = NUTS(num_warmup=NUTS_WARMUP, num_samples=100, target_accept_prob=0.01)(sharp, KEY).report
    assert report.diagnostics["divergences"] == report.sample_stats["diverging"].sum() > 0
    assert any("diverged" in text and "target_accept_prob" in text for text in report.problems)


def test_a_second_nuts_run_on_other_data_compiles_nothing(caplog):
    backend, problem = NUTS(num_chains=1, num_warmup=NUTS_WARMUP, num_samples=10), tiny_problem()
    backend(problem, KEY)
    other = replace(problem, rows=np.tile(problem.rows, (2, 1)), prior_variance=0.2)
    with jax.log_compiles():
        backend.set_params(num_samples=20, target_accept_prob=0.9)(other, jax.random.key(1))
    assert "Compiling" not in caplog.text


def test_too_many_triplets_are_refused_before_sampling(monkeypatch):
    triplets = Triplets.from_indices(np.tile([0, 1, 2], (20_001, 1)))
    problem = Problem(tiny_problem().rows, triplets, np.eye(2), 1.0)
    with pytest.raises(ValueError, match=r"20000 triplets.*model='integrated'"):
        NUTS(model="augmented")(problem, KEY)
    monkeypatch.setattr(_checks, "_MOST_NUMBERS", 100_000)
    with pytest.raises(ValueError, match=r"triplet features.*n_targets.*laplace"):
        Gibbs()(problem, KEY)
