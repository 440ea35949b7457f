"""Rankings, odd-one-out, ratings and people: the maths, the queries and the checks of input."""

import subprocess
import sys
from dataclasses import replace
from itertools import permutations

import jax
import numpy as np
import pandas as pd
import pytest
from judged import TRIPLETS, X, default_fit, problem_of
from numpyro import handlers
from scipy import stats
from scipy.special import expit, logit
from studied import ASKED, DRAWS, KINDS, NAMES, SITES, WHO, given_draws, literal, under_given_draws

from bayesdml import BLMNN, load
from bayesdml.inference import Report
from bayesdml.inference.convergence import mixing, watched_values
from bayesdml.models import LowRank, people
from bayesdml.numerics.comparisons import Trials, weighted_distances

pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{category}:arviz.*")
    for category in ("DeprecationWarning", "FutureWarning")
]


@pytest.mark.parametrize("kind", KINDS)
def test_score_and_arviz_have_each_answers_probability_for_its_person(kind):
    model, expected = given_draws(kind), under_given_draws(kind)
    data, weights = model.to_arviz(), np.arange(24.0)
    np.testing.assert_allclose(np.exp(data["log_likelihood"]["answer"][0]), expected)
    assert data["posterior"]["person_lapse"].coords["person"].values.tolist() == NAMES.tolist()
    found = model.score(X, people=NAMES[WHO], weights=weights, **KINDS[kind])
    assert found == pytest.approx(np.average(np.log(expected.mean(axis=0)), weights=weights))


@pytest.mark.parametrize("kind", KINDS)
def test_the_numpyro_model_has_the_same_probabilities(kind):
    problem = given_draws(kind).problem_

    def run(key):
        with handlers.trace() as trace:
            metric = handlers.seed(problem.model.metric, key)(*problem.model_args)
        return (
            metric.factor,
            trace["answer"]["fn"].log_factor,
            {n: trace[n]["value"] for n in SITES if n in trace},
        )

    factor, found, sites = jax.tree.map(np.asarray, jax.jit(run)(jax.random.key(0, impl="unsafe_rbg")))
    np.testing.assert_allclose(np.exp(found), literal(kind, problem.rows, factor, 0, sites), rtol=2e-3)


def test_the_table_of_everyones_distances_agrees_with_gathering_them():
    rng = np.random.default_rng(0)
    points, weights, person = rng.normal(size=(30, 2)), rng.random((3, 2)), rng.integers(3, size=200)
    many = Trials(rng.integers(30, size=(200, 2, 2)), np.zeros((200, 1)), np.ones(200), {"person": person})
    few = weighted_distances(points, weights, many.take(slice(5)))
    np.testing.assert_allclose(weighted_distances(points, weights, many)[:5], few)


def test_the_probabilities_of_all_rankings_and_of_all_options_sum_to_one():
    model = given_draws("rankings")
    orders = [[[0, *order]] for order in permutations(range(1, 5))]
    assert sum(np.exp(model.score(X, rankings=order, people=["p2"])) for order in orders) == pytest.approx(1)
    options = X[1:5]
    firsts = [model.prob_chosen(X[0], *np.roll(options, -at, 0), person="p2")[0] for at in range(4)]
    assert sum(firsts) == pytest.approx(1)
    assert np.log(firsts[0]) == pytest.approx(model.score(X, rankings=orders[0], n_ranked=1, people=["p2"]))


def test_someone_new_is_a_draw_from_the_population():
    model, rng = given_draws("triplets"), np.random.default_rng(0)
    a, b = (model.problem_.rows[ASKED[:, 0]] - model.problem_.rows[ASKED[:, end]] for end in (1, 2))
    chances = []
    for factor, isotropy, lapse in zip(
        DRAWS.factors[0], DRAWS.isotropy[0], SITES["lapse_rate"][0], strict=True
    ):
        gaps = rng.lognormal(0, 0.7, (20_000, 2)) @ ((b @ factor.T) ** 2 - (a @ factor.T) ** 2).T
        lapses = expit(logit(lapse) + rng.normal(0, 0.7, (20_000, 1)))
        chances.append(lapses / 2 + (1 - lapses) * expit(gaps + isotropy * (b**2 - a**2).sum(axis=1)))
    found = model.prob_chosen(*X[ASKED[:, :3].T])
    assert (np.abs(found - np.mean(chances, axis=(0, 1))) < 4 * np.std(chances, axis=(0, 1)) / 800**0.5).all()
    assert model.score(X, triplets=ASKED[:, :3], people=["new"] * 24) == pytest.approx(np.log(found).mean())


def test_someone_new_has_the_weights_that_the_model_gives_its_own_people():
    def population(key):
        with handlers.trace() as trace, handlers.seed(rng_seed=key):
            people.sample_trait("weights", 1, 2)
        return {name: site["value"] for name, site in trace.items()}

    sites = jax.vmap(population)(jax.random.split(jax.random.key(0), 4000))
    sites = {name: np.asarray(site)[None] for name, site in sites.items()}
    own, new = people.with_stranger(sites, np.random.default_rng(0))["person_weights"][0].transpose(1, 0, 2)
    assert np.median(own) == pytest.approx(1, abs=0.03)
    for summary in (np.prod, np.max, np.ptp):
        assert stats.ks_2samp(summary(own, axis=1), summary(new, axis=1)).pvalue > 0.001


def test_one_persons_distances_and_lapse_rate():
    model = given_draws("triplets")
    a = model.problem_.rows[:5] - model.problem_.rows[5:10]
    expected = np.einsum("sk,snk->sn", SITES["person_weights"][0, :, 1], (a @ DRAWS.factors[0].mT) ** 2)
    expected += DRAWS.isotropy.T * (a**2).sum(axis=1)
    found = model.predict_distance(X[:5], X[5:10], person="p2")
    np.testing.assert_allclose([found.mean, found.std], [expected.mean(axis=0), expected.std(axis=0)])
    rates = expit(logit(SITES["lapse_rate"].T) + np.log(SITES["person_lapse"][0]))
    np.testing.assert_allclose(model.people_["lapse_rate"], rates.mean(axis=0))
    assert model.people_["answers"].to_dict() == {"p1": 8, "p2": 8, "p3": 8}
    assert not hasattr(default_fit(), "people_")
    with pytest.raises(ValueError, match="person='p9' is not among"):
        model.prob_chosen(*X[:3], person="p9")
    with pytest.raises(ValueError, match="Refit with people="):
        default_fit().predict_distance(X[0], X[1], person="p1")
    with pytest.warns(UserWarning, match="people has no effect"):
        default_fit().score(X, triplets=ASKED[:, :3], people=WHO)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_keeps_the_people_and_the_scale(kind, tmp_path):
    model, tests = given_draws(kind), KINDS[kind] | {"people": np.roll(NAMES[WHO], 1)}
    model.save(tmp_path / "model.npz", rows=True)  # each gave only a few answers
    copy = load(tmp_path / "model.npz")
    assert copy.score(X, **tests) == model.score(X, **tests)
    pd.testing.assert_frame_equal(copy.people_, model.people_)


def test_a_loaded_study_answers_without_jax(tmp_path):
    given_draws("ratings").save(tmp_path / "model.npz", rows=True)
    script = f"""
import sys, numpy as np, bayesdml
model, X = bayesdml.load({str(tmp_path / "model.npz")!r}), np.eye(3)
model.score(X, pairs=[[0, 1]], ratings=[10], people=["p1"]), model.score(X, odd_one_out=[[0, 1, 2]])
model.suggest_questions(3, "p1"), model.sample_embedding(X, 2), model.people_
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_ratings_count_by_their_order_alone():
    pairs, rng = TRIPLETS[:, :2], np.random.default_rng(0)

    def levels(ratings):
        return problem_of(evidence={"pairs": pairs, "ratings": ratings}, likelihood="auto").trials.answers[
            :, 0
        ]

    slider = rng.normal(size=250)
    np.testing.assert_array_equal(levels(slider), levels(np.exp(slider)))
    assert set(np.bincount(levels(slider))) == {12, 13}
    codes = rng.integers(3, size=250)
    np.testing.assert_array_equal(
        levels(pd.Categorical.from_codes(codes, ["low", "mid", "high"], True)), codes
    )


def test_judgements_name_rows_by_a_frames_index():
    frame = pd.DataFrame(X, [f"item {i}" for i in range(len(X))])
    named = pd.DataFrame(frame.index.to_numpy()[TRIPLETS])
    found, expected = (problem_of(frame, evidence={"triplets": each}).triplets for each in (named, TRIPLETS))
    np.testing.assert_equal(tuple(found), tuple(expected))
    assert default_fit().score(frame[::-1], triplets=named) == pytest.approx(
        default_fit().score(X, triplets=TRIPLETS)
    )
    with pytest.raises(ValueError, match=r"triplets\[0\] holds 'other', which is not in the index"):
        BLMNN().fit(frame, triplets=[["item 0", "other", "item 1"]])


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"rankings": [[0, 1]]}, "m >= 2"),
        ({"rankings": [[0, 1, 2, 1]]}, "an option is there twice"),
        ({"rankings": [[0, 1, 2]], "n_ranked": 3}, "exceeds the 2 options"),
        ({"triplets": [[0, 1, 2]], "n_ranked": 1}, "n_ranked would be ignored"),
        ({"odd_one_out": [[1, 1, 1]]}, "all three"),
        ({"pairs": [[0, 1]]}, "both pairs"),
        ({"pairs": [[0, 1], [1, 2]], "ratings": [3, 3]}, "Every rating is 3"),
        ({"pairs": [[0, 1], [1, 2]], "ratings": [3, np.nan]}, r"ratings\[1\] is nan"),
        ({"pairs": [[0, 1], [1, 2]], "ratings": ["low", "high"]}, "ordered pandas Categorical"),
        ({"triplets": [[0, 1, 2]], "people": [1, 2]}, r"people must have the shape \(1,\)"),
        ({"triplets": [[0, 1, 2]], "people": [None]}, r"people\[0\] is missing"),
        ({"y": np.arange(40) % 2, "people": np.arange(40)}, "not with labels"),
    ],
)
def test_bad_trials_are_named(evidence, message):
    with pytest.raises(ValueError, match=message):
        BLMNN().fit(X, **evidence)


def test_what_a_model_cannot_take_or_score_is_named():
    with pytest.raises(ValueError, match="people needs a model of answers"):
        BLMNN(likelihood="hinge").fit(X, triplets=ASKED[:, :3], people=WHO)
    with pytest.raises(ValueError, match="needs the Gaussian prior"):
        BLMNN("cavi").fit(X, triplets=ASKED[:, :3], people=WHO)
    with pytest.raises(ValueError, match="not fitted on ratings"):
        default_fit().score(X, **KINDS["ratings"])
    for model, message in ((default_fit(), "no threshold"), (given_draws("ratings"), "fitted on ratings")):
        with pytest.raises(ValueError, match=message):
            model.score(X, similar=[[0, 1]], dissimilar=[[0, 2]])


def test_a_failed_catch_trial_is_a_lapse():
    model = default_fit()
    lapse = model.backend_posterior_.hyperparameters["lapse_rate"].mean()
    far = np.argmax(model.predict_distance(X[0], X).mean)
    assert np.exp(model.score(X, triplets=[[0, far, 0]])) == pytest.approx(lapse / 2, rel=0.05)
    assert len(problem_of(evidence={"triplets": [[0, far, 0], [0, 1, 2]]}).trials.weights) == 2
    with pytest.raises(ValueError, match=r"Judgement 1 .*takes it for a lapse"):
        BLMNN("cavi").fit(X, triplets=[[0, 0, 1], [0, 1, 0]])


def test_items_without_features_have_no_shift_to_learn():
    triplets = {"triplets": TRIPLETS % [4, 3, 3] + [0, 4, 7]}
    for n_items, rank in ((10, 8), (40, 20)):
        assert problem_of(3 * np.eye(n_items), evidence=triplets).model.prior == LowRank(rank)


def again(**settings):
    """The columns keep their scale, so that all these fits share one working space."""
    draws = default_fit().backend_posterior_
    return BLMNN(lambda problem, key: draws, likelihood="logistic", column_scaling="none", **settings)


def test_arviz_has_one_observation_for_each_counted_answer_and_a_likelihood_only_where_loo_holds():
    counts = np.arange(len(TRIPLETS)) % 3
    counted = again().fit(X, triplets=TRIPLETS, weights=counts).to_arviz()
    by_line = again().fit(X, triplets=np.repeat(TRIPLETS, counts, axis=0)).to_arviz()
    for group in ("log_likelihood", "observed_data"):
        np.testing.assert_allclose(counted[group]["answer"], by_line[group]["answer"])
    independent = default_fit().backend_posterior_.at(np.arange(100))
    for model in (
        again(triplet_weight=0.25).fit(X, triplets=TRIPLETS),
        again().fit(X, triplets=TRIPLETS, weights=counts / 4),
        BLMNN(lambda problem, key: independent, likelihood="logistic").fit(X, triplets=TRIPLETS),
    ):
        data = model.to_arviz()
        assert "log_likelihood" not in data and "score" in data["posterior"].attrs["log_likelihood"]
        assert "posterior_predictive" in data


def test_a_site_may_share_a_name_with_the_answers_variables():
    own = default_fit().backend_posterior_
    sites = own.hyperparameters | dict.fromkeys(("weight", "distance"), own.isotropy)
    model = BLMNN(lambda problem, key: replace(own, hyperparameters=sites), likelihood="logistic")
    data = model.fit(X, triplets=TRIPLETS).to_arviz()
    assert data["posterior"]["weight"].dims == ("chain", "draw")
    assert data["constant_data"]["weight"].dims == ("judgement",)
    with pytest.raises(ValueError, match="site named 'distance'"):
        model.to_arviz(X[0], X[1])


def test_chains_are_judged_by_their_lapse_rate_and_record_divergences():
    model = default_fit()
    own = model.backend_posterior_
    assert own.report.sample_stats["diverging"].shape == own.shape
    assert mixing(watched_values(model.problem_, own))[0] < 1.05
    sites = {"lapse_rate": own.hyperparameters["lapse_rate"] + 0.03 * np.arange(4)[:, None]}
    stuck = BLMNN(
        lambda problem, key: replace(own, hyperparameters=sites, report=Report()), likelihood="logistic"
    )
    assert "have not mixed" in stuck.fit(X, triplets=TRIPLETS).diagnose().problems[0]


def test_reversed_triplets_are_no_sound_fit():
    with pytest.warns(UserWarning, match="no better than equal distances"):
        assert not BLMNN().fit(X, triplets=TRIPLETS[:, [0, 2, 1]]).diagnose().ok
