"""What a study gives: the map, the next questions, calibrated posteriors, and a quick refit."""

import copy
import pickle
from dataclasses import replace
from unittest.mock import Mock

import jax
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from judged import TRIPLETS, X, answers, default_fit
from numpyro import handlers
from scipy import stats
from scipy.spatial.distance import pdist
from scipy.special import entr, expit
from studied import DRAWS, KINDS, NAMES, SITES, given_draws

from bayesdml import BLMNN, compare_inference, load
from bayesdml.diagnostics import check_coverage, plot_answers, plot_items
from bayesdml.inference import MAP, NUTS, SVI, Importance, Laplace
from bayesdml.posterior.base import FactorDraws
from bayesdml.queries.answers import under_draws
from bayesdml.queries.distances import equal_draws
from bayesdml.queries.questions import greedy_batch

matplotlib.use("Agg")
pytestmark = [
    pytest.mark.filterwarnings(f"ignore::{category}:arviz.*")
    for category in ("DeprecationWarning", "FutureWarning")
]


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


def test_too_many_questions_are_refused_with_the_limit():
    with pytest.raises(ValueError, match="at most 2,000 questions at a time"):
        given_draws("triplets").suggest_questions(2001)


def test_prob_chosen_takes_its_draws_once_and_gives_the_same_in_blocks(monkeypatch):
    model, rows = given_draws("triplets"), X[TRIPLETS.T]
    whole, spy = model.prob_chosen(*rows), Mock(wraps=equal_draws)
    monkeypatch.setattr("bayesdml.queries.answers.equal_draws", spy)
    monkeypatch.setattr("bayesdml.numerics.blocks._BLOCK_ELEMENTS", 1000)
    np.testing.assert_allclose(model.prob_chosen(*rows), whole)
    assert spy.call_count == 1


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
    # With more picks, 600 prior draws would miss the posterior.
    count = 6 // problem.triplets.answers.shape[1]
    problem = replace(problem, triplets=problem.triplets.take(slice(count)))
    a, ranks = problem.rows[0] - problem.rows[1], []

    def simulate(key):
        with handlers.trace() as trace:
            metric = handlers.seed(problem.model.metric, key)(*problem.model_args, observed=False)
        return metric.factor, {name: trace[name]["value"] for name in ("answer", *SITES) if name in trace}

    factors, sites = jax.tree.map(
        np.asarray, jax.jit(jax.vmap(simulate))(jax.random.split(jax.random.key(0), 40))
    )
    for seed, (factor, given) in enumerate(zip(factors, sites.pop("answer"), strict=True)):
        trials = problem.triplets._replace(answers=given.reshape(count, -1))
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


def test_a_warm_refit_runs_on_from_the_saved_chains_and_compiles_nothing(tmp_path, monkeypatch, caplog):
    model = copy.deepcopy(default_fit()).set_params(warm_start=True)
    model.save(tmp_path / "study.npz")
    more = np.vstack([TRIPLETS, answers("triplets", 5, seed=2)["triplets"]])
    cold = BLMNN(random_state=1).fit(X, triplets=more)
    monkeypatch.setattr("bayesdml.inference.hamiltonian.mean_field", None)
    with jax.log_compiles():
        warm = load(tmp_path / "study.npz").fit(X, triplets=more)
    assert "Compiling" not in caplog.text
    one, other = (each.predict_distance(X[:20], X[20:]) for each in (warm, cold))
    # With 100 effective draws in each, their means differ by 0.14 of a deviation.
    assert np.abs(one.mean - other.mean).mean() < 0.2 * other.std.mean()
    assert one.std.mean() == pytest.approx(other.std.mean(), rel=0.2)


def test_a_warm_refit_of_another_model_starts_afresh():
    model = copy.deepcopy(default_fit()).set_params(warm_start=True, n_components=2)
    cold = BLMNN(n_components=2).fit(X, triplets=TRIPLETS)
    np.testing.assert_array_equal(model.fit(X, triplets=TRIPLETS).components_, cold.components_)
