"""CAVI against a literal transcription of Appendix B, and SVI against the grid posterior."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from exact_posterior import grid, linear_form, log_joint, probe_moments, tiny_problem
from numpyro import handlers
from numpyro.infer.autoguide import AutoDelta, AutoNormal
from numpyro.infer.util import log_density
from scipy import optimize, stats

from bayesdml import BLMNN
from bayesdml.inference import CAVI, SVI, DenseGaussian, Draws
from bayesdml.inference.svi_run import tangent_at
from bayesdml.models import blmnn_integrated, pack
from bayesdml.models.blmnn import blmnn_about_tangent

KEY = jax.random.key(0)


def covariance_of(q):
    return q.factor @ q.factor.T + (0 if q.scale is None else np.diag(q.scale**2))


@pytest.mark.parametrize("scale_update", ["exact", "paper"])
def test_cavi_reaches_the_fixed_point_of_appendix_b(scale_update):
    problem = tiny_problem()
    x, w = linear_form(problem)
    x, prior_mean = w[:, None] * x, np.array([1.0, 0, 1])
    mean, covariance = prior_mean, problem.prior_variance * np.eye(3)
    for _ in range(500):
        u = w + x @ mean
        scale = 1 + abs(u) if scale_update == "paper" else np.sqrt(u**2 + ((x @ covariance) * x).sum(axis=1))
        covariance = np.linalg.inv(np.eye(3) / problem.prior_variance + (x.T / scale) @ x)  # Eq. 33
        mean = covariance @ (prior_mean / problem.prior_variance - (1 + w / scale) @ x)  # Eq. 34
    q = CAVI(scale_update=scale_update, tol=1e-14)(problem, KEY)
    np.testing.assert_allclose(pack(q.mean), mean, atol=1e-5)
    np.testing.assert_allclose(covariance_of(q), covariance, atol=1e-5)
    assert q.report.problems == ()


def test_the_cavi_elbo_is_that_of_the_augmented_model():
    problem, rng, n = tiny_problem(), np.random.default_rng(0), 20_000
    q = CAVI()(problem, KEY)
    (x, w), gaussian = linear_form(problem), stats.multivariate_normal(pack(q.mean), covariance_of(q))
    size = w * np.sqrt((1 + x @ gaussian.mean) ** 2 + ((x @ gaussian.cov) * x).sum(axis=1))
    gamma, inverse = gaussian.rvs(n, rng), stats.invgauss(1 / size).rvs((n, len(w)), rng)
    log_q = gaussian.logpdf(gamma) + (stats.invgauss(1 / size).logpdf(inverse) + 2 * np.log(inverse)).sum(
        axis=1
    )
    log_p = stats.norm.logpdf(w * (1 + gamma @ x.T), -1 / inverse, inverse**-0.5).sum(axis=1)  # Eq. 4
    log_p += stats.norm.logpdf(gamma, [1, 0, 1], problem.prior_variance**0.5).sum(axis=1)
    assert abs(q.report.trace[-1] - np.mean(log_p - log_q)) < 4 * stats.sem(log_p - log_q)
    assert q.report.trace[-1] < grid().log_evidence


@pytest.mark.parametrize("triplet_weight", ["auto", 1.0])
def test_the_cavi_elbo_never_falls(triplet_weight):
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = rng.normal(size=(300, 6)) + 2 * np.eye(6)[y]
    problem = BLMNN("map", label_noise=None, triplet_weight=triplet_weight).fit(X, y).problem_
    trace = CAVI(tol=1e-7)(problem, KEY).report.trace
    assert len(trace) > 10
    assert np.diff(trace).min() > -1e-12 * abs(trace[0])


def test_cavi_says_when_it_was_cut_short():
    assert "Raise max_iter" in CAVI(max_iter=1)(tiny_problem(), KEY).report.problems[0]


def exact_elbo(mean, root):
    """The expectation of a hinge under a Gaussian has a closed form."""
    problem = tiny_problem()
    x, w = linear_form(problem)
    u, sd = 1 + x @ mean, np.linalg.norm(x @ root, axis=1)
    hinge = u * stats.norm.cdf(u / sd) + sd * stats.norm.pdf(u / sd)
    spread = (np.sum((mean - [1, 0, 1]) ** 2) + np.sum(root**2)) / problem.prior_variance
    return -2 * w @ hinge + (3 - spread) / 2 + np.linalg.slogdet(root / problem.prior_variance**0.5)[1]


def best_elbo(free):
    start = np.append([1, 0, 1], 0.3 * np.eye(3))
    return -optimize.minimize(lambda p: -exact_elbo(p[:3], p[3:].reshape(3, 3) * free), start).fun


@pytest.mark.parametrize(
    ("options", "free"),
    [
        ({}, np.tri(3)),
        ({"guide": "low_rank"}, np.tri(3)),
        ({"guide": "mean_field", "subsample_size": 3}, np.eye(3)),
    ],
    ids=["full rank", "low rank", "mean field, subsampled"],
)
def test_svi_finds_the_best_gaussian_of_its_family(options, free):
    q = SVI(n_steps=10_000, **options)(tiny_problem(), KEY)
    assert isinstance(q, DenseGaussian)
    reached = exact_elbo(pack(q.mean), np.linalg.cholesky(covariance_of(q)))
    assert reached == pytest.approx(best_elbo(free), abs=0.02)
    last = q.report.trace[-2000:]
    assert abs(last.mean() - reached) < 4 * stats.sem(last) + 0.01
    assert (len(q.report.trace), q.report.problems) == (10_000, ())


def diagonal_guide(rows, triplets, prior_mean, prior_variance):
    mean = numpyro.param("mean", pack(prior_mean))
    scale = numpyro.param("scale", jnp.full(3, 0.3), constraint=dist.constraints.positive)
    numpyro.sample("gamma", dist.Normal(mean, scale).to_event(1))


@pytest.mark.parametrize("guide", [AutoNormal, diagonal_guide])
def test_svi_takes_the_users_own_guide(guide):
    q = SVI(guide=guide)(tiny_problem(), KEY)
    assert isinstance(q, Draws)
    draws = q.packed[0]
    assert exact_elbo(draws.mean(axis=0), np.diag(draws.std(axis=0))) == pytest.approx(
        best_elbo(np.eye(3)), abs=0.05
    )
    assert (np.abs(probe_moments(q)[0] - grid().mean) < 0.25 * grid().std).all()
    assert 0 < q.report.diagnostics["pareto_k"] < 1.2


def test_svi_says_when_it_is_cut_short_or_fails():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        SVI(learning_rate=1e30)(tiny_problem(), KEY)
    far = replace(
        tiny_problem(),
        triplets=tiny_problem().triplets._replace(weights=30 * tiny_problem().triplets.weights),
    )
    assert (
        "Raise n_steps"
        in SVI(guide=diagonal_guide, n_steps=200, learning_rate=0.02)(far, KEY).report.problems[0]
    )


def test_a_guide_without_spread_is_refused():
    with pytest.raises(ValueError, match=r"no spread.*'map'"):
        SVI(guide=AutoDelta, n_steps=50)(tiny_problem(), KEY)


def test_a_second_svi_run_on_other_data_compiles_nothing(caplog):
    SVI(n_steps=50)(tiny_problem(), KEY)
    other = replace(tiny_problem(), rows=np.tile(tiny_problem().rows, (2, 1)), prior_variance=0.2)
    with jax.log_compiles():
        SVI(n_steps=100, learning_rate=0.01)(other, jax.random.key(1))
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("about_tangent", [False, True])
def test_batches_of_one_anchor_average_to_the_exact_density(about_tangent):
    problem, gamma = tiny_problem(), np.array([1.5, 0.3, 0.2])
    model, args = blmnn_integrated, problem.model_args
    if about_tangent:
        signed, tangent = tangent_at(problem, np.eye(2))
        model, args = blmnn_about_tangent, (problem.rows, signed, *args[2:], tangent)

    def density(anchor):
        batch = handlers.substitute(model, {"anchor": anchor})
        return log_density(batch, args, {"subsample_size": 1}, {"gamma": gamma})[0]

    batches = np.asarray(jax.jit(jax.vmap(density))(np.arange(4)[:, None]))
    assert np.ptp(batches) > 0.1
    assert batches.mean() == pytest.approx(log_joint(problem, gamma), rel=1e-5)


def test_the_default_guide_runs_at_100_dimensions():
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = rng.normal(size=(200, 100)) + np.eye(100)[y]
    model = BLMNN(SVI(n_steps=300), label_noise=None, calibrate=False, n_targets=3, n_impostors=3).fit(X, y)
    assert model.backend_posterior_.factor.shape == (5050, 0)
    # With so few triplets for 5,050 parameters, Laplace's width is nearly exact.
    laplace = BLMNN(**model.get_params(deep=False) | {"inference": "laplace"}).fit(X, y)
    widths = [
        fit.backend_posterior_.variance(np.diff(model.problem_.rows[:21], axis=0)) ** 0.5
        for fit in (model, laplace)
    ]
    np.testing.assert_allclose(*widths, rtol=0.1)
