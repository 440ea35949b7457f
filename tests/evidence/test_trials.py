"""Trials: their two-pair view, covariates, factors for draws, and what a new kind of trial takes."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from judged import TRIPLETS, X, answers, chance, default_fit, distances, gaps_of, problem_of
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.special import log_softmax
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier, compare_inference, load
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.registry import JUDGEMENTS, read_evidence
from bayesdml.inference import Draws, Importance
from bayesdml.models import Gaussian, LowRank, pack
from bayesdml.models.base import Likelihood
from bayesdml.numerics.comparisons import Trials, as_triplets
from bayesdml.posterior.base import FactorDraws

SURENESS = np.linspace(0, 2, len(TRIPLETS))


def lengths(rows, trials):
    return ((rows[trials.pairs[..., 0]] - rows[trials.pairs[..., 1]]) ** 2).sum(axis=2)


@pytest.mark.parametrize("kind", ["triplets", "quadruplets", "pairs"])
def test_the_two_pair_view_keeps_every_answer_in_the_users_order(kind):
    evidence = answers(kind, 40)
    trials = read_evidence(len(X), None, None, **evidence).trials
    rows, triplets = as_triplets(X, trials)
    for found, among in ((trials, X), (triplets.as_observed(kind == "pairs"), rows)):
        both = lengths(among, found)
        both = np.pad(both, ((0, 0), (1, 0)), constant_values=3.0) if kind == "pairs" else both
        gaps = (both[:, 0] - both[:, 1]) * (2 * found.answers[:, 0] - 1)
        np.testing.assert_allclose(gaps, gaps_of(evidence, np.eye(3)))


def with_covariate(near, far, *, sureness):
    return jax.nn.log_sigmoid(sureness * (far - near))


def with_closure(near, far):
    return jax.nn.log_sigmoid(SURENESS * (far - near))


@pytest.mark.parametrize("likelihood", [with_covariate, with_closure])
@pytest.mark.filterwarnings("ignore:Importance sampling rests", "ignore:The metric predicts the judgements")
def test_a_users_likelihood_meets_each_answer_with_its_own_value(likelihood, tmp_path):
    covariates = {"sureness": SURENESS} if likelihood is with_covariate else None
    model = BLMNN(Importance(num_samples=50), likelihood=likelihood)
    own = model.fit(X, triplets=TRIPLETS, covariates=covariates).backend_posterior_
    as_chain = BLMNN(lambda problem, key: replace(own, weights=None), likelihood=likelihood)
    data = as_chain.fit(X, triplets=TRIPLETS, covariates=covariates).to_arviz(matrix=True, spread="backend")
    gaps = gaps_of({"triplets": TRIPLETS}, data["posterior"]["matrix"].values[0])
    np.testing.assert_allclose(
        data["log_likelihood"]["answer"][0], -np.logaddexp(0, -SURENESS * gaps), atol=1e-6
    )
    # The weights come from the compiled density, so that has paired them alike.
    gaps = gaps_of({"triplets": TRIPLETS}, np.einsum("di,sde,ej->sij", *unpacked(model, own)))
    expected = -np.logaddexp(0, -SURENESS * gaps).sum(axis=1)
    np.testing.assert_allclose(np.log(own.weights[0]), log_softmax(expected), atol=1e-3)
    if covariates:
        model.save(tmp_path / "model.npz", rows=True)
        for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.problem_.trials.covariates["sureness"], SURENESS)


def unpacked(model, draws):
    projection = model.posterior_.projection
    return projection, draws._matrices(np.arange(draws.shape[1])), projection


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"triplets": TRIPLETS}, "takes 'sureness'"),
        ({"triplets": TRIPLETS, "covariates": {"sureness": [1.0]}}, "must be 250 finite numbers"),
        ({"triplets": TRIPLETS, "covariates": SURENESS}, "must map names"),
        ({"y": np.arange(40) % 2, "covariates": {"sureness": SURENESS}}, "not with labels"),
    ],
)
def test_bad_covariates_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BLMNN(likelihood=with_covariate).fit(X, **arguments)


@pytest.mark.parametrize(
    ("settings", "arguments", "name"),
    [
        ({}, {"groups": np.arange(40) // 2}, "groups"),
        ({}, {"covariates": {"sureness": SURENESS}}, r"covariates\['sureness'\]"),
        ({"prior": "low_rank", "prior_variance": 0.1}, {}, "prior_variance"),
    ],
)
def test_what_has_no_effect_is_named(settings, arguments, name):
    backend = BLMNN(lambda problem, key: default_fit().backend_posterior_, **settings)
    with pytest.warns(UserWarning, match=f"{name} has no effect"):
        backend.fit(X, triplets=TRIPLETS, **arguments)


def test_a_number_means_the_same_whether_or_not_it_is_the_usual_one():
    evidence = {"triplets": TRIPLETS}
    assert {problem_of(evidence=evidence, prior_variance=v).model.prior for v in (0.1, 0.1001)} == {
        Gaussian()
    }
    assert problem_of(evidence=evidence).model.prior == LowRank(isotropic=True)
    widths = [problem_of(np.eye(120), evidence=evidence, max_dims=m).n_dims for m in (99, 100, 101, "auto")]
    assert widths == [99, 100, 101, 119]


def test_changing_a_result_in_place_changes_no_later_answer():
    model = BLMNNClassifier().fit(*blobs(60))
    for name in ("mislabel_proba_", "inferred_labels_", "label_proba_", "noise_matrix_", "classes_"):
        before = getattr(model, name).copy()
        getattr(model, name)[...] = 7
        np.testing.assert_array_equal(getattr(model, name), before)
    problem, posterior = model.metric_.problem_, model.metric_.backend_posterior_
    for array in (
        problem.rows,
        problem.triplets.weights,
        problem.prior_mean,
        posterior.mean,
        posterior.factor,
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 7


def test_factors_answer_as_their_matrices_do():
    rng = np.random.default_rng(0)
    factors, isotropy, (a, b) = (
        rng.normal(size=(2, 30, 2, 5)),
        rng.random((2, 30)),
        rng.normal(size=(2, 9, 5)),
    )
    matrices = np.einsum("cdri,cdrj->cdij", factors, factors) + isotropy[..., None, None] * np.eye(5)
    weights = rng.dirichlet(np.ones(60)).reshape(2, 30)
    for query in (
        lambda q: q.mean,
        lambda q: q.packed,
        lambda q: q.covariance(a, b),
        lambda q: q.quantiles(a, np.array([0.1, 0.9])),
        lambda q: q.sample(3, np.random.default_rng(1)),
        lambda q: replace(q, weights=None).as_draws(5, rng).distances(a),
    ):
        found = query(FactorDraws(weights, factors=factors, isotropy=isotropy))
        np.testing.assert_allclose(found, query(Draws(pack(matrices), weights)), atol=1e-9)


def test_a_low_rank_fit_keeps_factors_and_has_the_density_of_its_matrix():
    model = default_fit()
    assert model.backend_posterior_.factors.shape[2:] == (3, 3) and "packed" not in vars(
        model.backend_posterior_
    )
    problem, sites = model.problem_, {"scale": 2.0, "decay": 0.5, "isotropy": 0.3, "lapse_rate": 0.2}
    sites["factor"] = np.random.default_rng(0).normal(size=(3, 3))
    trace = log_density(problem.model, problem.model_args, {}, sites)[1]
    sites["factor"] = sites["factor"] / np.sqrt(trace["factor"]["fn"].variance)  # standard, as on the card
    projection = model.posterior_.projection
    gaps = gaps_of({"triplets": TRIPLETS}, projection.T @ card_matrix(problem, sites) @ projection)
    np.testing.assert_allclose(trace["answer"]["fn"].log_factor, np.log(chance(gaps, 0.2)), atol=1e-3)


def test_the_count_of_answers_changes_the_low_rank_priors_site_and_not_the_prior():
    def draw(n_answers):
        with handlers.trace() as trace:
            metric = handlers.seed(LowRank().metric, 0)(X, np.eye(3), 1.0, n_answers)
        return metric.factor, trace["factor"]["value"]

    (plain, plain_site), (centred, centred_site) = map(jax.jit(draw), (0.0, 5000.0))
    np.testing.assert_allclose(centred, plain, rtol=1e-5)
    assert np.linalg.norm(centred_site) > 2 * np.linalg.norm(plain_site)


def card_matrix(problem, sites):
    weights = np.exp(log_softmax(-((sites["decay"] * (np.arange(3) + 0.5)) ** 3)))
    shape = sites["scale"] * (sites["factor"].T * weights) @ sites["factor"] + sites["isotropy"] * np.eye(3)
    return problem.prior_mean.trace() / 3 * shape


class BestOfThree(Likelihood):
    def of_trials(self, distances, trials):
        logs = jax.nn.log_softmax(-distances)
        return (logs * (np.arange(3) == trials.answers)).sum(axis=-1)

    def possible_answers(self, trials):
        return np.arange(3)[:, None]


class Picks(Judgements):
    likelihood = BestOfThree

    @classmethod
    def read(cls, n_rows, *, picks):
        return cls(Trials.of_choices(picks[:, [[0, 1], [0, 2], [0, 3]]], 1, np.ones(len(picks))))


def test_a_new_kind_of_trial_takes_a_reader_a_likelihood_and_a_line_in_the_registry(monkeypatch):
    monkeypatch.setitem(JUDGEMENTS, "picks", Picks)
    rng = np.random.default_rng(0)
    asked = rng.random((300, len(X))).argsort()[:, :4]
    utility = rng.gumbel(size=(300, 3)) - np.column_stack([distances(asked[:, [0, at]]) for at in (1, 2, 3)])
    picks, fits = np.c_[asked[:, 0], np.take_along_axis(asked[:, 1:], np.argsort(-utility), 1)], {}
    table = compare_inference(X, picks=picks, backends=["laplace", "gibbs"], fits=fits)
    assert table.loc["laplace", "log_loss"] < 0.7 and "BestOfThree" in table.loc["gibbs", "problems"]
    model = pickle.loads(pickle.dumps(fits["laplace"][0]))
    assert np.diag(model.get_mahalanobis_matrix()).argsort().tolist() == [2, 1, 0]
    data = model.to_arviz()
    agrees = data["posterior_predictive"]["answer"] == data["observed_data"]["answer"]
    assert agrees.values.mean() == pytest.approx(
        np.exp(data["log_likelihood"]["answer"].values).mean(), abs=0.01
    )
