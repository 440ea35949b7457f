"""Triplets, quadruplets and pairs as people's answers: the likelihood, the queries, and ArviZ."""

import pickle
from dataclasses import replace
from functools import cache

import arviz as az
import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from judged import MATRIX, TRIPLETS, X, answers, chance, default_fit, distances, gaps_of, problem_of
from numpyro import handlers
from scipy.special import logsumexp

from bayesdml import BLMNN, compare_inference, load
from bayesdml.diagnostics import check_coverage
from bayesdml.inference import Draws, Report
from bayesdml.models import Hinge, Logistic, LowRank, pack

KINDS = ("triplets", "quadruplets", "pairs")
NEW = answers("triplets", 2000, seed=2)["triplets"]
SITES = {"lapse_rate": np.array([[0.05, 0.3]]), "threshold": np.array([[2.0, 4.0]])}
# ArviZ's own use of pandas, xarray and matplotlib.
pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{category}:arviz.*")
    for category in ("DeprecationWarning", "FutureWarning")
]


def two_draws(problem, key):
    matrices = np.array([np.eye(3), [[2, 0.5, 0], [0.5, 1, 0], [0, 0, 0.1]]]) / 4
    return Draws(pack(matrices)[None], hyperparameters=SITES)


@pytest.mark.parametrize("kind", KINDS)
def test_the_model_and_arviz_have_the_weighted_likelihood_of_each_answer(kind):
    evidence, weights = answers(kind, 30), np.arange(30) % 4
    model = BLMNN(two_draws, prior="gaussian", prior_variance=1.0, likelihood="logistic")
    data = model.fit(X, weights=weights, **evidence).to_arviz(matrix=True)
    gaps = gaps_of(evidence, data["posterior"]["matrix"].values[0], SITES["threshold"].T)
    each = np.log(chance(gaps, SITES["lapse_rate"].T))
    np.testing.assert_allclose(data["log_likelihood"]["answer"][0], each.repeat(weights, axis=1), atol=1e-6)
    assert "prior" not in data  # what a user's backend did with it is unknown

    def factor(sites):
        trace = handlers.trace(handlers.substitute(model.problem_.model, sites))
        return trace.get_trace(*model.problem_.model_args)["answer"]["fn"].log_factor

    sites = {name: site[0, 1] for name, site in SITES.items()}
    found = jax.jit(factor)(sites | {"gamma": model.backend_posterior_.packed[0, 1]})
    np.testing.assert_allclose(found, weights * each[1], atol=1e-4)


def test_prob_chosen_averages_the_choice_over_the_draws():
    model = BLMNN(two_draws, likelihood="logistic").fit(X, triplets=TRIPLETS)
    gaps = gaps_of({"triplets": NEW}, model.to_arviz(matrix=True)["posterior"]["matrix"].values[0])
    expected = chance(gaps, SITES["lapse_rate"].T).mean(axis=0)
    np.testing.assert_allclose(model.prob_chosen(*X[NEW.T]), expected, atol=1e-6)
    np.testing.assert_allclose(model.prob_chosen(X[0], X[1:3], X[1:3]), 0.5)
    with pytest.raises(ValueError, match="likelihood='logistic'"):
        BLMNN("cavi").fit(X, triplets=TRIPLETS).prob_chosen(*X[NEW.T])


def test_repeats_are_weights_and_contradictions_count():
    counts = np.arange(len(TRIPLETS)) % 3 + 1
    forms = {"triplets": np.repeat(TRIPLETS, counts, axis=0)}, {"triplets": TRIPLETS, "weights": counts}
    repeated, weighted = (problem_of(evidence=form).trials.merged() for form in forms)
    np.testing.assert_equal(tuple(repeated), tuple(weighted))
    assert repeated.weights.sum() == counts.sum()
    both = problem_of(evidence={"triplets": [[0, 1, 2], [0, 1, 2], [0, 2, 1]]}).trials.merged()
    assert both.weights.tolist() == [1, 2] and both.answers.tolist() == [[0], [1]]


def test_the_default_recovers_the_metric_the_lapses_and_the_chances():
    model = default_fit()
    assert model.diagnose().ok and not model.calibrated_
    assert model.problem_.model.prior == LowRank(isotropic=True)
    found, truth = model.predict_distance(X[NEW[:, 0]], X[NEW[:, 1]]), distances(NEW)
    assert np.median(np.abs(found.mean - truth) / found.std) < 1
    assert np.abs(model.get_mahalanobis_matrix() - MATRIX).max() < 1
    lapses = model.backend_posterior_.hyperparameters["lapse_rate"]
    assert abs(lapses.mean() - 0.1) < 2.5 * lapses.std() < 0.15
    best = -np.log(chance(gaps_of({"triplets": NEW}))).mean()
    assert -np.log(model.prob_chosen(*X[NEW.T])).mean() < best + 0.03


def test_a_file_and_a_pickle_answer_as_before(tmp_path):
    model, path = default_fit(), tmp_path / "model.npz"
    model.save(path, rows=False)
    for copy in (load(path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.prob_chosen(*X[NEW.T]), model.prob_chosen(*X[NEW.T]))


def test_label_noise_fixes_the_lapse_rate_or_says_that_it_cannot():
    for noise, rate in (("auto", None), (0.2, 0.2), (None, 0.0)):
        problem = problem_of(evidence={"triplets": TRIPLETS}, label_noise=noise)
        assert problem.model.likelihood == Logistic(lapse_rate=rate)
    with pytest.warns(UserWarning, match="label_noise has no effect"):
        assert BLMNN("cavi", label_noise=0.2).fit(X, triplets=TRIPLETS).problem_.model.likelihood == Hinge()


def test_items_without_features_keep_every_axis():
    triplets = np.random.default_rng(0).random((300, 120)).argsort()[:, :3]
    rows = problem_of(np.eye(120), evidence={"triplets": triplets}).rows
    assert np.linalg.matrix_rank(rows, 1e-4) == 119


def test_a_matrix_as_the_prior_mean_is_in_the_units_of_x():
    units, mean = np.array([1, 100, 0.01]), np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])
    mean = mean / np.outer(units, units)
    model = BLMNN("map", likelihood="hinge", prior_mean=mean, prior_variance=1e-9)
    found = model.fit(X * units, triplets=TRIPLETS).get_mahalanobis_matrix()
    np.testing.assert_allclose((found - mean) * np.outer(units, units), 0, atol=1e-3)


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"triplets": [[0, 1, 1]]}, r"triplets\[0\].*no metric can satisfy"),
        ({"quadruplets": [[0, 1, 2, 3], [0, 1, 1, 0]]}, r"quadruplets\[1\]"),
        ({"quadruplets": [[0, 1, 2, 40]]}, "quadruplets"),
        ({"dissimilar": [[0, 1]]}, "both similar and dissimilar"),
        ({"similar": [[0, 1]], "dissimilar": [[2, 2]]}, "distance 0 from itself"),
        ({"similar": [[0, 1]], "dissimilar": [[2, 3]], "weights": [1]}, r"shape \(2,\)"),
        ({"triplets": [[0, 1, 2]], "weights": [-1]}, r"weights\[0\] is -1"),
        ({"triplets": [[0, 1, 2]], "weights": [np.nan]}, r"weights\[0\] is nan"),
        ({"triplets": [[0, 1, 2]], "weights": [0]}, "Every weight is 0"),
        ({"triplets": [[0, 1, 2]], "quadruplets": [[0, 1, 2, 3]]}, "pass one"),
        ({"y": np.arange(40) % 2, "weights": np.ones(40)}, "not with labels"),
    ],
)
def test_bad_judgements_are_named(evidence, message):
    with pytest.raises(ValueError, match=message):
        BLMNN().fit(X, **evidence)


@cache
def exported():
    return default_fit().to_arviz(X[:2], X[2:4])


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # of the shuffled items
def test_loo_is_near_the_score_on_new_answers_and_compare_prefers_the_better_model():
    loo, model = az.loo(exported(), pointwise=True), default_fit()
    elpd = loo.elpd_loo if az.__version__.startswith("0.") else loo.elpd
    assert abs(elpd - len(TRIPLETS) * np.log(model.prob_chosen(*X[NEW.T])).mean()) < 3 * loo.se
    values = exported()["log_likelihood"]["answer"].values.reshape(-1, len(TRIPLETS))
    assert elpd == pytest.approx((np.log(len(values)) - logsumexp(-values, axis=0)).sum(), abs=0.5)
    shuffled = BLMNN(lambda problem, key: model.backend_posterior_, likelihood="logistic")
    with pytest.warns(UserWarning, match="no better than equal distances"):
        shuffled = shuffled.fit(X[::-1], triplets=TRIPLETS).to_arviz()
    assert az.compare({"shuffled": shuffled, "right": exported()}).index[0] == "right"


def test_predictive_groups_simulate_the_observed_answers(tmp_path):
    data = exported()
    observed = data["observed_data"]["answer"].values
    np.testing.assert_array_equal(observed, TRIPLETS[:, 1] < TRIPLETS[:, 2])
    after, before = (
        (data[f"{name}_predictive"]["answer"].values == observed).mean(axis=(0, 1))
        for name in ("posterior", "prior")
    )
    np.testing.assert_allclose(after, default_fit().prob_chosen(*X[TRIPLETS.T]), atol=0.08)
    assert 0.5 < before.mean() < after.mean()
    assert {"lapse_rate", "scale", "distance"} <= set(data["prior"].data_vars) & set(
        data["posterior"].data_vars
    )
    assert data["prior"]["lapse_rate"].mean() == pytest.approx(0.1, abs=0.012)
    matplotlib.use("Agg")
    az.plot_ppc(data, num_pp_samples=5) if az.__version__.startswith("0.") else az.plot_ppc_pava(data)
    assert plt.get_fignums()
    plt.close("all")
    data.to_netcdf(tmp_path / "fit.nc")
    np.testing.assert_array_equal(az.from_netcdf(tmp_path / "fit.nc")["observed_data"]["answer"], observed)
    assert "log_likelihood" not in default_fit().to_arviz(pointwise=False)


def test_arviz_can_weigh_the_prior_and_the_likelihood():
    data = exported()
    sites = data["posterior"]
    # The lapse rate's prior is Beta(1, 9).
    expected = np.log(9) + 8 * np.log1p(-sites["lapse_rate"].values)
    np.testing.assert_allclose(data["log_prior"]["lapse_rate"], expected, atol=1e-5)
    assert "energy" in data["sample_stats"]
    if hasattr(az, "psense_summary"):
        assert az.psense_summary(data, var_names=["distance"])["likelihood"].gt(0).all()


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")  # of other answers, under borrowed draws
def test_loo_runs_when_two_items_are_equal():
    rows, draws = np.vstack([X, X[:1]]), default_fit().backend_posterior_
    model = BLMNN(lambda problem, key: draws, likelihood="logistic")
    data = model.fit(rows, triplets=np.vstack([TRIPLETS, [[5, 0, len(X)]]])).to_arviz()
    loo = az.loo(data, pointwise=True)
    assert float((loo.loo_i if hasattr(loo, "loo_i") else loo.elpd_i)[-1]) == pytest.approx(np.log(0.5))
    assert loo.pareto_k[-1] < 0.5


def test_the_verdict_watches_every_hyperparameter():
    draws = default_fit().backend_posterior_
    stuck = draws.hyperparameters | {"decay": draws.hyperparameters["decay"] * np.c_[[1, 1, 1, 9]]}
    draws = replace(draws, hyperparameters=stuck, report=Report())
    verdict = BLMNN(lambda problem, key: draws, likelihood="logistic").fit(X, triplets=TRIPLETS).diagnose()
    assert not verdict.ok and "not mixed" in verdict.problems[0]


def test_the_verdict_says_when_tapering_matters():
    # These answers call the item that is farther along the third feature the more alike.
    asked = answers("triplets", 150)["triplets"]
    gaps = gaps_of({"triplets": asked}, np.diag([2, 1, -0.5]))
    with pytest.warns(UserWarning, match="too narrow"):
        model = BLMNN("gibbs").fit(X, triplets=np.where(gaps[:, None] > 0, asked, asked[:, [0, 2, 1]]))
    verdict = model.diagnose()
    assert verdict.diagnostics["indefinite"] > 0.9 and verdict.diagnostics["taper_shift"] > 1
    assert not verdict.ok and "prior='low_rank'" in verdict.problems[0]
    assert default_fit().diagnose().diagnostics["indefinite"] == 0


def test_compare_inference_scores_held_out_answers_and_marks_another_model():
    fits, asked = {}, TRIPLETS[:30]
    backends = {"cavi": "cavi", "importance": "importance"}
    table = compare_inference(X, triplets=asked, backends=backends, n_seeds=2, fits=fits, test_size=0.6)
    assert table.index.tolist() == [(name, seed) for name in backends for seed in (0, 1)]
    assert table["other_model"].tolist() == [True, True, False, False]
    first, second = table.loc["importance"].itertuples()
    assert 0 < second.mean_error < 0.3 and second.compile_seconds < second.seconds
    assert second.ess_per_second == pytest.approx(second.ess / second.run_seconds)
    assert table["problems"].str.contains("Pareto k").tolist() == (table["pareto_k"] > 0.7).tolist()
    fit = fits["importance"][0]
    seen = pd.MultiIndex.from_arrays(fit.problem_.triplets.to_indices()[0].T)
    held_out = asked[~pd.MultiIndex.from_arrays(asked.T).isin(seen)]
    assert first.log_loss == pytest.approx(-np.log(fit.prob_chosen(*X[held_out.T])).mean(), abs=0.02)


@pytest.mark.filterwarnings("ignore:Error bars are too narrow")
@pytest.mark.parametrize("kind", KINDS)
def test_check_coverage_tells_honest_intervals_from_narrow_ones(kind):
    evidence = answers(kind, 900)
    wide, narrow = (
        check_coverage(
            BLMNN(likelihood="hinge", triplet_weight=weight), X, n_sets=6, levels=[0.9], **evidence
        )
        for weight in (0.1, 30.0)
    )
    assert wide["observed"].mean() > 0.8 and narrow["observed"].mean() < 0.5
