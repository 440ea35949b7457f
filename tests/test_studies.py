"""Rankings, odd-one-out, ratings and people: the maths, the queries, the plots and the checks."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import permutations

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from judged import TRIPLETS, X, default_fit, problem_of
from numpyro import handlers
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import entr, expit, logit, softmax

from bayesdml import BLMNN, compare_inference, load
from bayesdml.diagnostics import check_coverage, plot_answers, plot_items
from bayesdml.inference import MAP, NUTS, SVI, Importance, Laplace, Report
from bayesdml.inference.chains import mixing, watched_values
from bayesdml.models import LowRank
from bayesdml.models.people import weighted_distances
from bayesdml.numerics.trials import Trials
from bayesdml.posterior.draws import FactorDraws
from bayesdml.queries.answers import under_draws
from bayesdml.queries.questions import greedy_batch

matplotlib.use("Agg")
pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{category}:arviz.*")
    for category in ("DeprecationWarning", "FutureWarning")
]
_rng = np.random.default_rng(0)
ASKED, NAMES = _rng.random((24, len(X))).argsort()[:, :5], np.array(["p1", "p2", "p3"])
WHO = np.arange(24) % 3
KINDS = {
    "triplets": {"triplets": ASKED[:, :3]},
    "odd_one_out": {"odd_one_out": ASKED[:, :3]},
    "rankings": {"rankings": ASKED, "n_ranked": 2},
    "ratings": {"pairs": ASKED[:, :2], "ratings": 10 * (np.arange(24) % 4)},
}
SITES = {
    "lapse_rate": np.array([[0.05, 0.3]]),
    "threshold": np.array([[2.0, 4.0]]),
    "gaps": _rng.uniform(0.5, 2, (1, 2, 2)),
    "person_weights": _rng.lognormal(size=(1, 2, 3, 2)),
    **{f"person_{trait}": _rng.lognormal(size=(1, 2, 3)) for trait in ("lapse", "threshold", "stretch")},
    **{f"{trait}_spread": np.full((1, 2), 0.7) for trait in ("weights", "lapse", "threshold", "stretch")},
}
DRAWS = FactorDraws(
    np.full((1, 2), 0.5),
    hyperparameters=SITES,
    factors=0.3 * _rng.normal(size=(1, 2, 2, 3)),
    isotropy=np.array([[0.1, 0.02]]),
)


@cache
def given_draws(kind):
    """Return a model whose posterior is two known draws."""
    return BLMNN(lambda problem, key: DRAWS, prior=LowRank(2)).fit(X, people=NAMES[WHO], **KINDS[kind])


def literal(kind, rows, factor, isotropy, sites):
    """Return each answer's probability, written out as the model cards have it."""
    chances = []
    for trial, (items, p) in enumerate(zip(ASKED, WHO, strict=True)):

        def d(i, j, items=items, p=p):
            a = rows[items[i]] - rows[items[j]]
            return sites["person_weights"][p] @ (factor @ a) ** 2 + isotropy * a @ a

        lapse, chance = expit(logit(sites["lapse_rate"]) + np.log(sites["person_lapse"][p])), 1.0
        if kind == "ratings":
            cuts = -np.cumsum([0, *sites["gaps"]])
            cuts = sites["person_stretch"][p] * (cuts - cuts.mean())
            at_least = [1, *expit(sites["threshold"] * sites["person_threshold"][p] + cuts - d(0, 1)), 0]
            chance = lapse / 4 + (1 - lapse) * (at_least[trial % 4] - at_least[trial % 4 + 1])
        elif kind == "rankings":
            for first in (1, 2):
                left = [-d(0, option) for option in range(first, 5)]
                chance *= lapse / len(left) + (1 - lapse) * softmax(left)[0]
        else:
            pairs = [-d(0, 1), -d(0, 2), -d(1, 2)][: 2 if kind == "triplets" else 3]
            chance = lapse / len(pairs) + (1 - lapse) * softmax(pairs)[0]
        chances.append(chance)
    return np.array(chances)


def under_given_draws(kind):
    rows = given_draws(kind).problem_.rows
    each = ({name: site[0, at] for name, site in SITES.items()} for at in (0, 1))
    return np.array(
        [literal(kind, rows, *draw) for draw in zip(DRAWS.factors[0], DRAWS.isotropy[0], each, strict=True)]
    )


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
    model.save(tmp_path / "model.npz", rows=False)
    copy = load(tmp_path / "model.npz")
    assert copy.score(X, **tests) == model.score(X, **tests)
    pd.testing.assert_frame_equal(copy.people_, model.people_)


def test_a_loaded_study_answers_without_jax(tmp_path):
    given_draws("ratings").save(tmp_path / "model.npz")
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


def test_arviz_has_one_untempered_observation_for_each_counted_answer():
    counts = np.arange(len(TRIPLETS)) % 3
    counted = again(triplet_weight=0.25).fit(X, triplets=TRIPLETS, weights=counts).to_arviz()
    by_line = again().fit(X, triplets=np.repeat(TRIPLETS, counts, axis=0)).to_arviz()
    for group in ("log_likelihood", "observed_data"):
        np.testing.assert_allclose(counted[group]["answer"], by_line[group]["answer"])
    with pytest.warns(UserWarning, match="flatters"):
        again(triplet_weight=2.0).fit(X, triplets=TRIPLETS).to_arviz()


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


@pytest.mark.parametrize(
    "model", [default_fit, lambda: BLMNN().fit(X, X[:, 0] > 0)], ids=["draws", "calibrated"]
)
def test_draws_of_the_map_are_draws_of_the_distances_turned_to_the_mean(model):
    model = model()
    draws, points = model.sample_embedding(X + 1, 300), model.transform(X + 1)
    expected = model.predict_distance(X[:1], X[1:])
    found = ((draws[:, :1] - draws[:, 1:]) ** 2).sum(axis=2)
    assert np.median(np.abs(found.mean(axis=0) - expected.mean) / expected.std) < 0.25
    assert np.median(found.std(axis=0) / expected.std) == pytest.approx(1, abs=0.2)
    centred, target = (
        model.sample_embedding(X, 1)[0] - model.transform(X).mean(axis=0),
        points - points.mean(axis=0),
    )
    np.testing.assert_allclose(centred.T @ target, target.T @ centred, atol=1e-6)  # no turn brings it closer


def test_each_ellipse_holds_its_share_of_the_draws():
    model, names = default_fit(), [f"${i}_$" for i in range(8)]
    ax, draws = (
        plot_items(model, pd.DataFrame(X[:8], names), probability=0.8),
        model.sample_embedding(X[:8], 800, 1),
    )
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == names
    for item, ellipse in enumerate(ax.patches):
        assert ellipse.contains_points(ax.transData.transform(draws[:, item, :2]), 0).mean() == pytest.approx(
            0.8, abs=0.1
        )
    plt.close(ax.figure)


def test_the_predictive_band_holds_a_sound_fit_and_not_an_overconfident_one():
    own, inside = default_fit().backend_posterior_, []
    sure = replace(own, factors=5 * own.factors, hyperparameters={"lapse_rate": 0 * own.isotropy + 0.01})
    for draws in (own, sure):
        model = default_fit()._snapshot()
        model._adopt(replace(model._fit_, posterior=draws))
        ax = plot_answers(model, n_bins=4, probability=0.99)
        band = ax.collections[0].get_paths()[0].vertices
        inside.append(
            all(np.ptp(np.sign(band[band[:, 0] == x, 1] - y)) > 0 for x, y in ax.lines[1].get_xydata())
        )
        plt.close(ax.figure)
    assert inside == [True, False]


def test_a_batch_starts_with_the_most_informative_question_and_avoids_its_twins():
    one, other = np.random.default_rng(0).normal(size=(2, 400))
    chance = expit([2 * one, 1.99 * one, 1.98 * one, 1.7 * other, 0 * one])
    assert greedy_batch(np.stack([chance, 1 - chance], axis=1), 5).tolist() == [0, 3, 1, 2, 4]


def test_suggested_questions_say_more_than_random_ones():
    model = default_fit()
    lapses = model.backend_posterior_.hyperparameters["lapse_rate"].reshape(-1, 1)
    rows, own = model.problem_.rows, model.backend_posterior_

    def information(asked):
        near, far = (
            own.distances(rows[asked[:, 0]] - rows[asked[:, end]]).reshape(len(lapses), -1) for end in (1, 2)
        )
        p = lapses / 2 + (1 - lapses) * expit(far - near)
        return sum(entr(each.mean(axis=0)) - entr(each).mean(axis=0) for each in (p, 1 - p))

    found = information(model.suggest_questions(10))
    assert found[0] > information(TRIPLETS).max() and found.mean() > 3 * information(TRIPLETS).mean()


@pytest.mark.parametrize(("kind", "width"), zip(KINDS, (3, 3, 5, 2), strict=True))
def test_questions_have_the_form_of_the_evidence_and_do_not_repeat(kind, width):
    asked = given_draws(kind).suggest_questions(30, person="p1")
    assert asked.shape == (30, width) and np.diff(np.sort(asked)).all()
    n_fixed = int(kind in ("triplets", "rankings"))
    assert len({(*row[:n_fixed], *sorted(row[n_fixed:])) for row in asked.tolist()}) == 30


def test_compare_inference_and_check_coverage_cut_every_argument_alike():
    given = {"pairs": TRIPLETS[:, :2], "ratings": np.arange(250) % 4, "people": NAMES[np.arange(250) % 3]}
    seen = []

    def backend(problem, key):
        seen.append(problem.trials)
        return DRAWS

    check_coverage(BLMNN(backend), X, n_sets=3, **given)
    table = compare_inference(X, backends=[backend], **given)
    assert np.isfinite(table.loc["backend", ["accuracy", "log_loss"]].astype(float)).all()
    whole = {(*sorted(pair), i % 4, i % 3) for i, pair in enumerate(given["pairs"].tolist())}
    for trials in seen:
        assert (
            set(map(tuple, np.c_[trials.pairs[:, 0], trials.answers, trials.covariates["person"]].tolist()))
            < whole
        )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_truths_that_a_model_of_people_simulates_have_uniform_ranks_in_their_posteriors(kind):
    """Simulation-based calibration of a distance, one person's lapses and weights, and the likelihood."""
    problem = given_draws(kind).problem_
    problem = replace(problem, triplets=problem.triplets.take(slice(6)))
    a, ranks = problem.rows[0] - problem.rows[1], []

    def simulate(key):
        with handlers.trace() as trace:
            metric = handlers.seed(problem.model.metric, key)(*problem.model_args, observed=False)
        return metric.factor, {name: trace[name]["value"] for name in ("answer", *SITES) if name in trace}

    factors, sites = jax.tree.map(
        np.asarray, jax.jit(jax.vmap(simulate))(jax.random.split(jax.random.key(0), 40))
    )
    for seed, (factor, answers) in enumerate(zip(factors, sites.pop("answer"), strict=True)):
        trials = problem.triplets._replace(answers=answers.reshape(6, -1))
        q = Importance(num_samples=600).run(replace(problem, triplets=trials), seed)
        both = {
            name: np.concatenate([site[seed, None], q.hyperparameters[name][0]])
            for name, site in sites.items()
        }
        roots = np.concatenate([factor[None], q.factors[0]])
        draws = FactorDraws(
            factors=roots[None],
            isotropy=np.zeros((1, len(roots))),
            hyperparameters={n: s[None] for n, s in both.items()},
        )
        fits = np.concatenate(
            [
                problem.model.likelihood.under_draws(*part)
                for _, part in under_draws(draws, problem.rows, trials)
            ]
        )
        own = ((roots @ a) ** 2 * both["person_weights"][:, 0]).sum(axis=1)
        scores = np.stack([((roots @ a) ** 2).sum(axis=1), own, both["person_lapse"][:, 0], fits.sum(axis=1)])
        ranks.append((scores[:, 1:] < scores[:, :1]) @ q.weights[0])
    assert min(stats.kstest(each, "uniform").pvalue for each in np.transpose(ranks)) > 0.001


def odd_ones(points, count, rng):
    """The last two of eight people guess."""
    asked, people = rng.random((count, len(points))).argsort()[:, :3], np.arange(count) % 8
    opposite = ((points[asked[:, [1, 0, 0]]] - points[asked[:, [2, 2, 1]]]) ** 2).sum(axis=2)
    order = np.argsort(rng.gumbel(size=(count, 3)) - (people < 6)[:, None] * opposite)
    return {"odd_one_out": np.take_along_axis(asked, order, 1), "people": people}


POINTS = 1.5 * np.random.default_rng(1).normal(size=(12, 2))
STUDY = odd_ones(POINTS, 800, np.random.default_rng(2))


@pytest.mark.slow
def test_the_default_finds_the_map_and_the_guessers():
    model = pickle.loads(pickle.dumps(BLMNN().fit(np.eye(12), **STUDY)))
    assert model.diagnose().ok
    assert np.corrcoef(pdist(model.transform(np.eye(12))), pdist(POINTS))[0, 1] > 0.95
    assert model.people_["upper"][:6].max() < 0.5 < model.people_["lower"][6:].min()


@pytest.mark.parametrize(
    "backend",
    [
        MAP(),
        Laplace(correct=False),
        SVI(),
        NUTS(num_chains=1, num_warmup=100, num_samples=100, max_tree_depth=6),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")  # of the short chain
@pytest.mark.slow
def test_the_other_general_backends_take_people(backend):
    model, new = (
        BLMNN(backend, n_components=2).fit(np.eye(12), **STUDY),
        odd_ones(POINTS, 800, np.random.default_rng(3)),
    )
    assert set(model.people_["lapse_rate"].nlargest(2).index) == {6, 7}
    assert model.score(np.eye(12), **new) > model.score(np.eye(12), odd_one_out=new["odd_one_out"]) + 0.05


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_dissimilarities_given_as_ratings_are_noticed_without_features():
    pairs = np.tile(np.transpose(np.triu_indices(12, 1)), (4, 1))
    unlike = np.tile(pdist(POINTS), 4) + np.random.default_rng(0).normal(size=len(pairs))
    with pytest.warns(UserWarning, match="higher ratings for more alike"):
        assert not BLMNN().fit(np.eye(12), pairs=pairs, ratings=np.clip(unlike.round(), 1, 5)).diagnose().ok
