"""The pairs, the objective and the solvers, each against a slower or independent route."""

from itertools import combinations

import jax
import numpy as np
import pytest
from numpyro.infer import SVI, Trace_ELBO, init_to_sample
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density
from numpyro.optim import Adam
from scipy import optimize, sparse, stats
from scipy.spatial.distance import pdist
from sklearn.metrics import balanced_accuracy_score

from bayesdml.estimators.ddml import DDML
from bayesdml.fitting.ddml import scaled_columns
from bayesdml.inference import ddml_solvers
from bayesdml.inference.ddml import Attempt, best_threshold, climb, make_folds
from bayesdml.inference.ddml_solvers import PairProblem, Penalty, objective, step_directions, step_norms
from bayesdml.models.base import MEASURES
from bayesdml.models.ddml import ddml_model
from bayesdml.numerics import comparisons
from bayesdml.numerics.splits import sample_pairs

rng = np.random.default_rng(0)
y = np.arange(90) % 3
X = (rng.normal(size=(90, 5)) + 2 * np.eye(3, 5)[y]) @ (np.eye(5) + 0.3 * rng.normal(size=(5, 5)))
SIMILAR, DISSIMILAR = sample_pairs(y, 800, rng)
PROBLEM = PairProblem(X, SIMILAR, DISSIMILAR)


def fit(X=X, n_components=3, **params):
    params = {"diversity": 0.1, "prior_precision": 0.05, "tol": 1e-8, "random_state": 0} | params
    return DDML(n_components, **params).fit(X, similar=SIMILAR, dissimilar=DISSIMILAR)


def cosines(A):
    return np.abs(1 - pdist(A, "cosine"))


def test_few_pairs_are_all_listed_once():
    codes = np.array([2, 0, 1, 0, 2, 2, 3])
    for pairs, same in zip(sample_pairs(codes, 100, np.random.default_rng(0)), (True, False), strict=True):
        expected = [[i, j] for i, j in combinations(range(7), 2) if (codes[i] == codes[j]) == same]
        assert sorted(np.sort(pairs).tolist()) == expected


def test_many_pairs_are_drawn_evenly_without_repeats():
    codes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [100, 300, 600]))
    similar, dissimilar = sample_pairs(codes, 5000, np.random.default_rng(0))
    for pairs, totals in ((similar, [4950, 44850, 179700]), (dissimilar, [30000, 60000, 180000])):
        assert len(np.unique(np.sort(pairs), axis=0)) == 5000
        _, counts = np.unique(np.sort(codes[pairs]), axis=0, return_counts=True)
        assert stats.chisquare(counts, 5000 * np.array(totals) / sum(totals)).pvalue > 1e-3


def test_the_objective_is_equation_5_summed_pair_by_pair(monkeypatch):
    monkeypatch.setattr(comparisons, "_BLOCK_ENTRIES", 100)
    A = 0.2 * np.random.default_rng(1).normal(size=(3, 5))
    angles = np.arccos(cosines(A))
    pull = np.mean([np.sum((A @ (X[i] - X[j])) ** 2) for i, j in SIMILAR])
    push = np.mean([max(0, 1 - np.sum((A @ (X[i] - X[j])) ** 2)) for i, j in DISSIMILAR])
    value, _ = objective(A, PROBLEM, Penalty(0.7, 0.0, "omega"))
    assert value == pytest.approx(pull + push - 0.7 * (angles.mean() - angles.var()))


@pytest.mark.parametrize("measure", MEASURES)
def test_objective_and_gradient_are_minus_the_models_log_density(measure):
    precision = 0.0 if measure == "omega" else 0.3
    model = fit(measure=measure, prior_precision=precision)
    scaled = X * model.feature_weights_
    scaled = sparse.csr_array(scaled) if measure == "volume" else scaled
    args = scaled, SIMILAR, DISSIMILAR, 3, 0.1, measure, precision
    constant = 15 * stats.norm.logpdf(0, scale=precision**-0.5) if precision else 0
    elsewhere = 0.3 * np.random.default_rng(1).normal(size=(3, 5))
    with jax.enable_x64(True):
        density = jax.jit(
            jax.value_and_grad(lambda A: log_density(ddml_model, args, {}, {"projection": A})[0])
        )
        at_mode = float(density(model.components_ / model.feature_weights_)[0])
        expected_value, expected_gradient = map(np.asarray, density(elsewhere))
    assert model.objective_ == pytest.approx(constant - at_mode, abs=1e-6)
    problem = PairProblem(scaled, SIMILAR, DISSIMILAR)
    value, gradient = objective(elsewhere, problem, Penalty(0.1, precision, measure))
    assert value == pytest.approx(constant - expected_value)
    np.testing.assert_allclose(gradient, -expected_gradient, atol=1e-9)


def test_autodelta_finds_the_estimators_metric():
    model = fit()
    scaled = X * model.feature_weights_
    guide = AutoDelta(ddml_model, init_loc_fn=init_to_sample)
    svi = SVI(ddml_model, guide, Adam(lambda step: 0.1 * 0.995**step, b2=0.9), Trace_ELBO())
    args = scaled, SIMILAR, DISSIMILAR, 3, 0.1, "volume", 0.05
    run = jax.jit(lambda key: svi.run(key, 1000, *args, progress_bar=False).params)  # compiles once
    A = np.asarray(run(jax.random.key(0))["projection_auto_loc"])
    np.testing.assert_allclose(pdist(scaled @ A.T), pdist(model.transform(X)), atol=0.01)


def test_plain_dml_reaches_the_optimum_of_the_linear_programme_in_one_dimension():
    model = fit(X[:, :1], 1, diversity=0, prior_precision=0)
    near, far = (np.diff(X[pairs, 0]).ravel() ** 2 for pairs in (SIMILAR, DISSIMILAR))
    costs = np.r_[near.mean(), np.full(len(far), 1 / len(far))]
    slack_covers_margin = -sparse.hstack([far[:, None], sparse.eye_array(len(far))])
    exact = optimize.linprog(costs, slack_covers_margin, -np.ones(len(far)))
    assert model.objective_ == pytest.approx(exact.fun, abs=1e-6)
    assert model.components_[0, 0] ** 2 == pytest.approx(exact.x[0], rel=0.01)


@pytest.mark.parametrize("settings", [{"diversity": 0}, {}, {"measure": "log_det"}])
def test_algorithm_1_and_lbfgs_reach_the_same_objective(settings):
    slow = fit(solver="paper", tol=1e-5, max_iter=2000, **settings)
    assert -1e-6 < slow.objective_ - fit(**settings).objective_ < 2e-3


def test_each_half_of_algorithm_1_descends_and_leaves_the_other_half_alone():
    A, penalty = 0.3 * np.random.default_rng(1).normal(size=(3, 5)), Penalty(0.5, 0.0, "omega")
    value, gradient = objective(A, PROBLEM, penalty)
    stretched, turned = step_norms(A, gradient, 0.01), step_directions(A, gradient, 0.01)
    np.testing.assert_allclose(stretched / A, np.tile((stretched / A)[:, :1], 5))
    np.testing.assert_allclose(np.linalg.norm(turned, axis=1), np.linalg.norm(A, axis=1))
    assert max(objective(B, PROBLEM, penalty)[0] for B in (stretched, turned)) < value - 1e-4


def test_an_angle_measure_makes_the_rows_orthogonal_and_changes_no_distance():
    plain, diverse = fit(n_components=2, diversity=0), fit(n_components=2, diversity=5, measure="omega")
    assert cosines(diverse.components_ / diverse.feature_weights_).max() < 1e-8
    assert cosines(plain.components_ / plain.feature_weights_).max() > 1e-3
    np.testing.assert_allclose(pdist(diverse.transform(X)), pdist(plain.transform(X)))


def test_the_volume_keeps_factors_that_plain_dml_lets_collapse():
    weakest = [np.linalg.eigvalsh(np.cov(fit(diversity=w).transform(X).T))[0] for w in (0, 0.01, 0.1, 1)]
    assert weakest[0] < 1e-5
    assert (np.diff(np.log10(weakest)) > 0.5).all()


def test_partial_whitening_reaches_the_same_optimum(monkeypatch):
    exact = fit()
    monkeypatch.setattr(ddml_solvers, "_EXACT_WIDTH", 3)
    monkeypatch.setattr(ddml_solvers, "_LEADING_AXES", 2)
    assert fit().objective_ == pytest.approx(exact.objective_, abs=1e-5)


@pytest.mark.parametrize("diversity", [0.0, 0.1])
def test_a_collapsed_or_distant_guess_leads_to_the_same_optimum(diversity):
    solve = ddml_solvers.lbfgs_minimiser(PROBLEM, 2, 500, 1e-9, np.random.default_rng(0))
    penalty = Penalty(diversity, 0.05, "volume")
    guess = solve(Penalty(diversity, 100.0, "volume"), None).projection
    cold, warm = (objective(solve(penalty, start).projection, PROBLEM, penalty)[0] for start in (None, guess))
    assert warm == pytest.approx(cold, abs=1e-5)


def test_whitening_keeps_the_iterations_few_on_nearly_collinear_columns():
    settings = {"diversity": 0, "prior_precision": 0, "tol": 1e-6}
    collinear = fit(X[:, :1] + 0.01 * X, **settings)
    assert collinear.objective_ == pytest.approx(fit(**settings).objective_, abs=1e-4)
    assert collinear.n_iter_ < 50


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_matrix])
def test_a_rarely_used_column_is_not_inflated(as_input):
    pixels = np.c_[np.arange(100) % 2, np.arange(100) == 0, np.arange(100) > 2, np.ones(100)] * 255.0
    space, features, *_ = scaled_columns(as_input(pixels), np.arange(100), scale_columns=True)
    weights = space.projection.sum(axis=0)
    np.testing.assert_allclose(weights / weights[0], [1, 1, 1, 0])
    features = sparse.csr_array(features).toarray()
    assert np.count_nonzero(features) == 50 + 1 + 3
    assert features.var(axis=0).mean() == pytest.approx(1)
    np.testing.assert_allclose(pdist(features), pdist(pixels * weights), atol=1e-5)


def test_held_out_rows_take_no_part_in_their_folds_fit():
    folds = make_folds(PROBLEM, y, np.random.default_rng(0))
    assert sorted(np.concatenate([fold.queries for fold in folds])) == list(range(90))
    for fold in folds:
        np.testing.assert_array_equal(fold.training.X, X[fold.kept])
        assert np.equal(*y[fold.kept[fold.training.similar]].T).all()
        assert np.isin(np.vstack([fold.similar, fold.dissimilar]), fold.kept).all(axis=1).sum() == 0
    assert any(not np.isin(fold.similar, fold.kept).any() for fold in folds)


def test_the_search_climbs_to_a_peak_without_visiting_the_whole_grid():
    def evaluate(penalty, neighbour):
        return Attempt(
            -((penalty.diversity - 7) ** 2) - (penalty.prior_precision - penalty.diversity / 3) ** 2, 0
        )

    grids = {"prior_precision": range(10), "diversity": range(10)}
    best, trials = climb(Penalty(1, 5, "volume"), grids, evaluate)
    assert best == (7, 2, "volume")
    assert len(trials) < 25


def test_the_threshold_has_the_best_balanced_accuracy():
    rng = np.random.default_rng(0)
    near, far = rng.poisson(3, 20), rng.poisson(6, 200)
    distances, same = np.r_[near, far], np.arange(220) < 20
    best = max(balanced_accuracy_score(same, distances <= cut) for cut in np.unique(distances))
    assert balanced_accuracy_score(same, distances <= best_threshold(near, far)) == pytest.approx(best)
