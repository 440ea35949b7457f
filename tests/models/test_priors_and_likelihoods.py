"""What every prior and likelihood owes, and the general backends against a grid and simulated truths.

A backend sees a model only as a density over one vector, so each backend meets one model on a grid,
and each model meets importance sampling.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from exact_posterior import tiny_problem
from judged import TRIPLETS, X, chance, problem_of
from numpyro import handlers
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import Predictive
from numpyro.infer.autoguide import AutoLaplaceApproximation, AutoNormal
from scipy import stats
from scipy.special import log_expit, softmax

from bayesdml import BLMNN
from bayesdml.inference import MAP, NUTS, SVI, Importance, Laplace, Problem
from bayesdml.models import (
    Gaussian,
    Hinge,
    Horseshoe,
    Logistic,
    LowRank,
    Triplets,
    blmnn_augmented,
    blmnn_integrated,
    ddml_model,
    metric_factor,
    omega,
    pack,
)
from bayesdml.models.model import Model
from bayesdml.models.priors import NearMean
from bayesdml.models.registry import LIKELIHOODS, PRIORS, resolve_likelihood
from bayesdml.numerics.comparisons import Trials

KEY = jax.random.key(0)


def diagonal(n_dims):
    return jax.numpy.diag(numpyro.sample("weights", dist.LogNormal().expand([n_dims]).to_event()))


def plain_logistic(near, far):
    return jax.nn.log_sigmoid(far - near)


MODELS = {
    "gaussian": (Gaussian(learn_scale=True), "logistic"),
    "low_rank": (LowRank(isotropic=True), "logistic"),
    "horseshoe": (Horseshoe(), "logistic"),
    "near_mean": (NearMean(), "softmax"),
    "own": (diagonal, plain_logistic),
}


@cache
def few_answers(name):
    """So few that importance sampling from the prior is exact."""
    return problem_of(evidence={"triplets": TRIPLETS[:12]}, prior=MODELS[name][0], likelihood=MODELS[name][1])


def probe(packed):
    """Return a bounded function of one distance, as the scales have heavy tails."""
    return np.arctan(packed @ pack(np.outer([1, -0.5, 0.5], [1, -0.5, 0.5])))


def test_the_suite_has_every_built_in_part():
    assert set(PRIORS) == set(MODELS) - {"own", "near_mean"}
    assert set(LIKELIHOODS) == {"hinge", *(likelihood for _, likelihood in MODELS.values())} - {
        plain_logistic
    }


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, Importance(num_samples=300)) for name in MODELS),
        ("low_rank", Laplace()),
    ],
    ids=str,
)
@pytest.mark.slow
def test_truths_that_the_model_simulates_have_uniform_ranks_in_their_posteriors(name, backend):
    """Simulation-based calibration, of a distance and of the likelihood, which ignoring the answers fails."""
    problem, ranks, key = few_answers(name), [], jax.random.key(int(isinstance(backend, Laplace)))
    asked = problem.triplets.to_indices()[0]

    def simulate():
        numpyro.deterministic("matrix", problem.model(*problem.model_args, observed=False))

    drawn = jax.tree.map(np.asarray, jax.jit(Predictive(simulate, num_samples=30))(key))
    for seed, (truth, agrees) in enumerate(zip(pack(drawn["matrix"]), drawn["answer"], strict=True)):
        given = np.where(agrees[:, 0], asked, asked[:, [0, 2, 1]])
        q = backend.run(replace(problem, triplets=Triplets.from_indices(given)), seed)
        a, b = (problem.rows[given[:, 0]] - problem.rows[given[:, end]] for end in (1, 2))
        x, both = pack(b[:, :, None] * b[:, None] - a[:, :, None] * a[:, None]), np.vstack([truth, *q.packed])
        scores = np.stack([probe(both), np.log(chance(both @ x.T)).sum(axis=1)])
        ranks.append((scores[:, 1:] < scores[:, :1]) @ q.mass)
    assert min(stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks)) > 0.003
    values = np.linalg.eigvalsh(drawn["matrix"])
    assert (values[:, 0] > -1e-5 * values[:, -1]).all() == (name != "gaussian")


@pytest.mark.parametrize("name", ["low_rank", "own"])
@pytest.mark.slow
def test_the_default_backend_agrees_with_importance_sampling(name):
    chains, exact = Laplace()(few_answers(name), KEY), Importance(num_samples=24_000)(few_answers(name), KEY)
    assert chains.report.problems == exact.report.problems == ()
    for power in (1, 2):
        values, expected = probe(chains.packed) ** power, exact.weights[0] @ probe(exact.packed[0]) ** power
        error = values.std() * np.sqrt(
            1 / effective_sample_size(values) + 1 / exact.report.diagnostics["ess"]
        )
        assert abs(values.mean() - expected) < 4 * error


@cache
def one_dimension():
    """Return a problem whose 1 x 1 matrix is scale z^2, and the grid's moments of its log and the lapses."""
    rows = X[:, :1]
    gaps = np.diff((rows[TRIPLETS[:, :1], 0] - rows[TRIPLETS[:, 1:], 0]) ** 2).ravel()
    log_entry, lapse = np.linspace(-3, 5, 161), np.linspace(0.001, 0.6, 200)
    z = np.exp(np.linspace(-10, 2, 600))
    prior = stats.norm.pdf(log_entry[:, None] - 2 * np.log(z), scale=1.5) @ (z * stats.norm.pdf(z))
    likelihood = np.log(chance(np.exp(log_entry)[:, None, None] * gaps, lapse[:, None])).sum(axis=2)
    mass = softmax(likelihood + np.log(prior)[:, None] + stats.beta.logpdf(lapse, 1, 9))
    moments = []
    for values, share in ((log_entry, mass.sum(axis=1)), (lapse, mass.sum(axis=0))):
        moments.append((share @ values, np.sqrt(share @ values**2 - (share @ values) ** 2)))
    model = Model(LowRank(), Logistic())
    return Problem(rows, Triplets.from_indices(TRIPLETS), np.eye(1), 1.0, model=model), moments


@pytest.mark.parametrize(
    "backend",
    [Laplace(), NUTS(num_chains=2, num_samples=400), Importance(), SVI(guide=AutoNormal, n_steps=1500)],
    ids=repr,
)
@pytest.mark.slow
def test_general_backends_match_the_grid(backend):
    problem, moments = one_dimension()
    q = backend(problem, KEY)
    drawn = np.log(q.packed[..., 0]), q.hyperparameters["lapse_rate"]
    for values, (mean, std) in zip(drawn, moments, strict=True):
        ess = effective_sample_size(values) if q.weights is None else 1 / (q.weights**2).sum()
        # Mean-field inference has a bias beside its Monte Carlo error.
        tolerance = 0.4 if isinstance(backend, SVI) else 4 / np.sqrt(ess)
        standard = (values - mean) / std
        assert tolerance <= 0.4
        assert abs(np.average(standard, weights=q.weights)) < tolerance
        assert abs(np.sqrt(np.average(standard**2, weights=q.weights)) - 1) < tolerance


def test_the_mode_is_near_the_grids_centre():
    problem, ((mean, std), _) = one_dimension()
    assert abs(np.log(MAP()(problem, KEY).mean.item()) - mean) < std


@pytest.mark.parametrize(
    ("likelihood", "expected"),
    [
        (Hinge(), lambda gaps: -2 * np.maximum(1 - gaps, 0)),
        (Logistic(), lambda gaps: np.log(chance(gaps, 0.2))),
        (Logistic(lapse_rate=0.3), lambda gaps: np.log(chance(gaps, 0.3))),
        (Logistic(lapse_rate=0), log_expit),
        (resolve_likelihood(plain_logistic), log_expit),
        (resolve_likelihood(lambda near, far: -near), lambda gaps: gaps - 100),
    ],
    ids=["hinge", "learned", "fixed", "no lapses", "own", "own without probabilities"],
)
def test_a_likelihood_is_one_function_in_the_model_and_in_queries(likelihood, expected):
    gaps = np.array([-90, -1, 0, 1, 90.0])[:, None]
    near, far, sites = 100 - gaps, np.full_like(gaps, 100), {"lapse_rate": np.array([0.2])}
    trials = Trials(np.zeros((5, 2, 2), int), np.zeros((5, 1), int), np.ones(5), {})
    found = likelihood.under_draws(np.hstack([near, far])[None], trials, sites)
    np.testing.assert_allclose(found.T, expected(gaps), atol=1e-9)
    np.testing.assert_allclose(
        jax.jit(handlers.substitute(likelihood, sites))(near, far), expected(gaps), atol=1e-5
    )
    assert likelihood.is_generative(trials) == np.allclose(
        np.exp(expected(gaps)) + np.exp(expected(-gaps)), 1
    )


def test_low_rank_has_its_rank_and_ddmls_potential():
    def run(key):
        with handlers.trace() as trace:
            matrix = handlers.seed(LowRank(2, diversity=3.0), key)(X, np.eye(3), 1.0)
        return matrix, trace["diversity"]["fn"].log_factor, omega(trace["factor"]["value"])

    matrix, potential, spread = jax.jit(run)(KEY)
    assert np.linalg.matrix_rank(matrix, 1e-5) == 2
    assert potential == pytest.approx(3 * spread)
    assert problem_of(evidence={"triplets": TRIPLETS}, n_components=2).model.prior == LowRank(2)


@pytest.mark.slow
def test_the_horseshoe_names_the_columns_that_matter_whatever_their_units():
    frame = pd.DataFrame(X * [0.01, 1, 100], columns=["most", "some", "none"])
    table = BLMNN(prior="horseshoe").fit(frame, triplets=TRIPLETS).feature_relevance_
    assert table["relevance"].sort_values(ascending=False).index.tolist() == ["most", "some", "none"]
    assert table["relevance"].sum() == pytest.approx(1)
    assert table.loc["none", "upper"] < 0.1 and table.loc["most", "lower"] > 0.6


@pytest.mark.parametrize("backend", ["paper", "cavi", "gibbs", NUTS(model="augmented")], ids=repr)
@pytest.mark.parametrize("part", [{"prior": "low_rank"}, {"likelihood": "logistic"}], ids=str)
def test_a_conjugate_backend_refuses_other_models_by_name(backend, part):
    with pytest.raises(ValueError, match=r"needs the Gaussian prior.*(LowRank|Logistic).*'nuts'"):
        BLMNN(backend, **part).fit(X, triplets=TRIPLETS)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "wishart"}, "prior must be one of"),
        ({"prior": LowRank}, r"write LowRank\(\)"),
        ({"prior": Hinge()}, "prior must be one of"),
        ({"prior": LowRank(0)}, "rank"),
        ({"prior": "horseshoe", "prior_mean": 1.0}, "prior_mean has no effect"),
        ({"prior": "horseshoe", "kernel": "rbf"}, "kernel=None"),
        ({"prior": lambda n_dims: diagonal(n_dims + 1)}, r"matrix of the shape \(3, 3\)"),
        ({"prior": np.eye, "label_noise": None}, "nothing to learn"),
        ({"likelihood": Logistic(lapse_rate=1)}, "lapse_rate"),
        ({"likelihood": lambda near, far: (far - near).sum()}, "Do not sum"),
        ({"prior_mean": np.eye(2)}, "acts on 3 features"),
        ({"inference": SVI(guide=AutoNormal(blmnn_integrated))}, r"SVI\(guide=AutoNormal\)"),
        ({"inference": SVI(guide=AutoLaplaceApproximation)}, r"Laplace\(correct=False\)"),
    ],
)
def test_a_bad_model_or_guide_is_named_with_its_remedy(settings, message):
    with pytest.raises(ValueError, match=message):
        BLMNN(**settings).fit(X, triplets=TRIPLETS)


def test_svi_fits_in_two_threads_do_not_mix_their_sites():
    def fit(_):
        def guide(rows, triplets, prior_mean, prior_variance):  # a new function, so each fit traces it
            mean = numpyro.param("mean", pack(prior_mean))
            time.sleep(0.05)  # inside NumPyro's handlers, where the other thread must not be
            numpyro.sample("gamma", dist.Normal(mean, 0.3).to_event(1))

        return SVI(guide=guide, n_steps=50).run(tiny_problem(), 0).mean

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(fit, range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("name", [*MODELS, "integrated", "augmented", "ddml"])
def test_every_product_in_a_model_asks_for_full_precision(name):
    """A GPU would otherwise multiply in TF32, which is too coarse for differences of distances."""
    problem = few_answers(name if name in MODELS else "low_rank")
    public = {"integrated": blmnn_integrated, "augmented": blmnn_augmented, "ddml": ddml_model}
    arguments = (X, [[0, 1]], [[0, 2]], 2) if name == "ddml" else problem.model_args
    text = str(
        jax.make_jaxpr(lambda key: handlers.seed(public.get(name, problem.model), key)(*arguments))(KEY)
    )
    assert text.count("dot_general[") == text.count("precision=(Precision.HIGHEST, Precision.HIGHEST)") > 0


@pytest.mark.parametrize("prior", [LowRank(2), LowRank(2, isotropic=True), "horseshoe"], ids=str)
def test_metric_factor_is_a_block_of_a_users_own_model(prior):
    def two_metrics():
        return metric_factor("first", 4, prior), metric_factor("second", 4, prior)

    def sites(key):
        trace = handlers.trace(handlers.seed(two_metrics, key)).get_trace()
        return handlers.seed(two_metrics, key)()[0], trace["first"]["value"], trace["second/scale"]["value"]

    factors, matrices, scales = jax.jit(jax.vmap(sites))(jax.random.split(KEY, 400))
    np.testing.assert_allclose(factors.mT @ factors, matrices, rtol=1e-3, atol=1e-3)
    assert np.ptp(np.log(scales)) > 3
    # Two standardised rows are at a squared distance of twice the trace.
    assert 0.2 < np.median(2 * np.trace(matrices, axis1=1, axis2=2)) < 10
    with pytest.raises(ValueError, match="factor"):
        handlers.seed(metric_factor, 0)("metric", 4, "gaussian")


def test_importance_sampling_honours_a_scaled_factor():
    def pulled(n_dims):
        w = numpyro.sample("w", dist.Normal().expand([n_dims]).to_event())
        with handlers.scale(scale=3.0):
            numpyro.factor("pull", -((w - 1) ** 2).sum() / 2)
        return 0 * jax.numpy.diag(w) + jax.numpy.eye(n_dims)

    problem = problem_of(evidence={"triplets": TRIPLETS[:12]}, prior=pulled, likelihood=plain_logistic)
    draws = Importance(num_samples=8000)(problem, KEY)
    error = 0.5 / draws.report.diagnostics["ess"] ** 0.5
    np.testing.assert_allclose(draws.mass @ draws.hyperparameters["w"][0], 3 / 4, atol=4 * error)
