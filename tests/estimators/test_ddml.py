"""The DDML estimator as a user meets it."""

import pickle
import tomllib
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import Parallel, delayed
from paths import ROOT
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import estimator_checks

from bayesdml.estimators.ddml import DDML
from bayesdml.evaluation import knn_accuracy
from bayesdml.inference import ddml_solvers
from bayesdml.numerics.splits import sample_pairs

RECIPES = sorted((ROOT / "models" / "ddml").glob("*.toml"))


def make_rows(n, seed=0):
    """Three classes that differ in two columns, with four louder columns of noise."""
    y = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, 6)) * [1, 1, 9, 9, 9, 9] + 5 * np.eye(3, 6, -1)[y], y


X, y = make_rows(90)
X_test, y_test = make_rows(300, seed=1)


def quick(n_components=2, **params):
    return DDML(n_components, **{"diversity": 0.1, "prior_precision": 0.03, "random_state": 0} | params)


def accuracy(model, change=lambda rows: rows):
    return knn_accuracy(model.transform(change(X)), y, model.transform(change(X_test)), y_test)


def digits_accuracy(**params):
    digits, labels = load_digits(return_X_y=True)
    model = quick(10, prior_precision=1, n_pairs=5000, **params).fit(digits[:600], labels[:600])
    Z = model.transform(digits)
    return knn_accuracy(Z[:600], labels[:600], Z[600:], labels[600:])


@pytest.fixture(scope="module")
def default():
    return DDML(2, random_state=0).fit(X, y)


def test_the_defaults_find_the_columns_that_matter(default):
    assert knn_accuracy(X, y, X_test, y_test) < 0.7
    assert accuracy(default) > 0.95
    assert default.converged_


def test_the_search_keeps_its_best_trial_and_respects_fixed_values(default):
    *tried, scores = default.search_results_.T
    chosen = (tried[0] == default.diversity_) & (tried[1] == default.prior_precision_)
    assert scores[chosen].item() >= scores.max() - 5e-4
    assert min(len(set(values)) for values in tried) > 1
    assert set(DDML(2, diversity=0.07, random_state=0).fit(X, y).search_results_[:, 0]) == {0.07}
    assert set(DDML(2, prior_precision=0.07, random_state=0).fit(X, y).search_results_[:, 1]) == {0.07}


def test_diversity_beats_plain_dml_on_digits():
    assert digits_accuracy(diversity="auto") > max(0.89, digits_accuracy(diversity=0) + 0.02)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X * 1e-6,
        lambda X: X * 1e6,
        lambda X: X + 1e6,
        lambda X: X * [1, 1, 1e6, 1, 1, 1],
        lambda X: sparse.csr_array(X + 1e6),
        lambda X: np.c_[X, np.full(len(X), 0.1)],
    ],
    ids=["small", "large", "shifted", "one loud column", "sparse and shifted", "constant column"],
)
def test_units_change_no_distance(default, change):
    model = DDML(2, random_state=0).fit(change(X), y)
    np.testing.assert_allclose(pdist(model.transform(change(X))), pdist(default.transform(X)), atol=1e-4)
    assert model.threshold_ == pytest.approx(default.threshold_, abs=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 0.3, 7, 1e6])
def test_rounding_does_not_steer_a_fit_with_an_odd_number_of_pairs(unit):
    model, other = (quick(4, n_pairs=201).fit(rows, y) for rows in (X, X * unit))
    np.testing.assert_allclose(other.components_ * unit, model.components_, atol=1e-7)


def test_scaling_the_columns_does_not_harm_pixels():
    scaled, unscaled = (digits_accuracy(scale_columns=flag) for flag in (True, False))
    assert scaled > unscaled - 0.01


def test_unscaled_columns_keep_their_relative_sizes():
    model, shrunk = (quick(scale_columns=False).fit(X * unit, y) for unit in (1, 1e-6))
    np.testing.assert_allclose(model.feature_weights_, model.feature_weights_[0])
    np.testing.assert_allclose(shrunk.components_ * 1e-6, model.components_, atol=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", "paper"])
@pytest.mark.parametrize(
    ("change", "n_components"),
    [
        (lambda X: np.c_[X, X[:, 0], X[:, 0] - X[:, 1]], 2),
        (lambda X: X[:, [0, 1, 0, 1]], 4),
        (lambda X: np.c_[X[:, :2], 0 * X], 4),
        (lambda X: X[:, :1] - X[:, 1:2], 1),
        (lambda X: np.round(X).astype(np.int8), 2),
        (lambda X: X.astype(np.float32), 2),
    ],
    ids=["collinear", "low rank", "mostly constant", "one feature", "int8", "float32"],
)
def test_awkward_columns(solver, change, n_components):
    model = quick(n_components, solver=solver, tol=1e-3).fit(change(X), y)
    assert model.components_.shape == (n_components, change(X).shape[1])
    assert accuracy(model, change) > 0.88


def test_more_features_and_more_components_than_rows():
    mixing = np.random.default_rng(0).normal(size=(6, 60)) / [[1], [1], [9], [9], [9], [9]]
    model = DDML(40, random_state=0).fit(X[:24] @ mixing, y[:24])
    assert accuracy(model, lambda rows: rows @ mixing) > 0.9


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        (np.r_[X, X[:9]], np.r_[y, (y[:9] + 1) % 3]),
        (X, np.r_[7, 8, 8, y[3:]]),
        (np.r_[X[y == 0].repeat(3, axis=0), X[y > 0][:8]], np.r_[np.zeros(90), y[y > 0][:8]]),
    ],
    ids=["conflicting repeats", "classes of one and two", "unequal"],
)
def test_awkward_classes(rows, labels):
    assert accuracy(DDML(2, random_state=0).fit(rows, labels)) > 0.9


@pytest.mark.parametrize(
    "labels",
    [y > 0, np.where(y > 0, 70, -3), np.where(y > 0, "dog", "cat").tolist(), pd.Categorical(y > 0)],
    ids=["booleans", "gaps", "strings", "categorical"],
)
def test_the_type_of_the_labels_changes_nothing(labels):
    np.testing.assert_array_equal(quick().fit(X, labels).components_, quick().fit(X, np.sign(y)).components_)


def test_frames_and_read_only_files_give_the_arrays_answer(tmp_path):
    expected, names = quick().fit(X, y).transform(X), list("abcdef")
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    np.testing.assert_allclose(quick().fit_transform(mapped, y), expected, atol=1e-9)
    index, standardised = np.arange(90)[::-1] // 2, (X - X.mean(axis=0)) / X.std(axis=0)
    expected = quick().fit_transform(standardised, y)
    for frame, labels in (
        (pd.DataFrame(X, index, names), pd.Series(y, index)),
        (pl.DataFrame(X, names), pl.Series(y)),
    ):
        model = quick().fit(frame, labels)
        np.testing.assert_allclose(model.transform(frame), expected, atol=1e-3)
        with pytest.raises(ValueError, match="same order"):
            model.transform(frame[names[::-1]])
        assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("as_input", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "kind"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_missing_value_is_located(as_input, value, kind):
    rows = X.copy()
    rows[7, 4] = value
    with pytest.raises(ValueError, match=f"{kind} at row 7, column 4"):
        DDML().fit(as_input(rows), y)


@pytest.mark.parametrize("solver", ["lbfgs", "paper"])
@pytest.mark.parametrize("spread", [0, 1e-6])
def test_classes_already_far_apart(solver, spread):
    rows = np.eye(3, 6)[y] + spread * X
    model = quick(solver=solver).fit(rows, y)
    first, second = np.triu_indices(90, 1)
    predicted = model.predict_pairs(np.stack([rows[first], rows[second]], axis=1))
    np.testing.assert_array_equal(predicted, y[first] == y[second])


def test_too_few_pairs_to_hold_any_out():
    rows = np.array([[0.0, 0], [0, 1], [1, 0]])
    model = DDML(random_state=0).fit(rows, similar=[[0, 1]], dissimilar=[[0, 2]])
    assert model.search_results_.shape == (0, 3)
    assert model.predict_pairs(rows[[[0, 1], [0, 2]]]).tolist() == [True, False]


def test_pairs_that_share_no_rows_and_pairs_of_identical_points():
    similar, dissimilar = sample_pairs(y, 100, np.random.default_rng(0))
    pairs = np.r_[similar, [[0, 0]], dissimilar, [[1, 1]]]
    positions = np.arange(pairs.size).reshape(-1, 2)
    model = DDML(2, random_state=0).fit(X[pairs.ravel()], similar=positions[:101], dissimilar=positions[101:])
    assert accuracy(model) > 0.95
    assert len(model.search_results_) > 1


def test_sparse_rows_give_the_dense_answer_and_are_left_unchanged():
    dense = np.where(np.abs(X) > 3, X, 0)
    rows = sparse.csr_matrix(dense)
    np.testing.assert_allclose(quick().fit(rows, y).components_, quick().fit(dense, y).components_, atol=1e-6)
    np.testing.assert_array_equal(rows.toarray(), dense)


def test_wide_sparse_rows_are_never_densified():
    labels = np.arange(4000) % 2
    words = sparse.random_array((4000, 5000), density=0.001, random_state=0)
    rows = sparse.hstack([words, sparse.csr_array(np.eye(2)[labels])], format="csr")
    tracemalloc.start()
    try:
        model = quick(1, prior_precision=10, n_pairs=5000).fit(rows, labels)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4000 * 5000 * 8 / 3
    assert set(np.argsort(np.abs(model.components_[0]))[-2:]) == {5000, 5001}


def test_the_threshold_suits_unseen_rows_even_when_the_training_rows_are_overfitted():
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    rows = rng.normal(size=(600, 50)) + 0.6 * labels[:, None]
    model = quick(1, prior_precision=0.01).fit(rows[:100], labels[:100])

    def pairs_among(part):
        pairs = np.vstack(sample_pairs(labels[part], 2000, rng))
        return rows[part][pairs], np.equal(*labels[part][pairs].T)

    (pairs, same), from_fit = pairs_among(slice(100, None)), model.threshold_
    # The held-out rows are few, so one seed's accuracy varies by a point.
    others = (quick(1, prior_precision=0.01, random_state=s).fit(rows[:100], labels[:100]) for s in range(10))
    achieved = np.mean([each.predict_pairs(pairs) == same for each in others])
    best = np.mean(model.calibrate_threshold(pairs, 2 * same - 1).predict_pairs(pairs) == same)
    assert best - 0.02 < achieved <= best
    assert model.threshold_ != from_fit
    with pytest.raises(ValueError, match="both True and False"):
        model.calibrate_threshold(pairs, np.ones(len(pairs)))
    with pytest.raises(ValueError, match="must have shape"):
        model.calibrate_threshold(pairs, same[1:])
    with pytest.raises(NotFittedError):
        DDML().predict_pairs(pairs)


@pytest.mark.parametrize("solver", ["lbfgs", "paper"])
def test_a_fit_that_is_cut_short_warns(solver):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = quick(solver=solver, max_iter=2).fit(X, y)
    assert (model.converged_, model.n_iter_) == (False, 2)


def test_a_failed_refit_keeps_the_last_fit_and_the_state_is_plain():
    model = quick().fit(X, y)
    with pytest.raises(ValueError, match="constant"):
        model.fit(np.ones((90, 4)), y)
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(restored.transform(X), quick().fit(X, y).transform(X))
    state = {name: value for name, value in vars(model).items() if name not in model.get_params()}
    assert {type(value) for name, value in state.items() if name[0] != "_"} == {np.ndarray, float, int, bool}
    assert all(name.endswith("_") for name in state)


def test_an_interrupted_fit_leaves_nothing_behind(monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    model = quick()
    monkeypatch.setattr(ddml_solvers, "objective", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert vars(model) == model.get_params()


def test_unfitted_copies_fit_the_same_side_by_side(default):
    copies = clone(default), pickle.loads(pickle.dumps(clone(default)))
    for model in Parallel(n_jobs=2, prefer="threads")(delayed(copy.fit)(X, y) for copy in copies):
        np.testing.assert_allclose(model.components_, default.components_, atol=1e-9)


@pytest.mark.parametrize(
    ("params", "supervision", "message"),
    [
        ({"n_components": 7}, {"y": y}, "n_features=6"),
        ({"n_components": 0}, {"y": y}, "n_components must be"),
        ({"diversity": -1}, {"y": y}, "diversity, unless it is 'auto', must be"),
        ({"prior_precision": "high"}, {"y": y}, "prior_precision, unless"),
        ({"prior_precision": 0}, {"y": y}, "without bound"),
        ({"measure": "angle"}, {"y": y}, "measure must be"),
        ({"solver": "adam"}, {"y": y}, "solver must be"),
        ({"n_pairs": 0.5}, {"y": y}, "n_pairs must be"),
        ({"tol": np.nan}, {"y": y}, "tol must be"),
        ({}, {"y": np.arange(90)}, "share a label"),
        ({}, {"y": np.zeros(90)}, "one class"),
        ({}, {"y": X[:, 0]}, "continuous"),
        ({}, {"y": y[1:]}, "90 rows"),
        ({}, {"similar": [[0, 3]]}, "both similar= and dissimilar="),
        ({}, {"y": y, "similar": [[0, 3]], "dissimilar": [[0, 1]]}, "either labels"),
        ({}, {"similar": [[0, 3]], "dissimilar": [[0, 90]]}, "out of range"),
    ],
)
def test_mistakes_are_named(params, supervision, message):
    with pytest.raises(ValueError, match=message):
        DDML(**params).fit(X, **supervision)


@pytest.mark.filterwarnings("ignore:DDML did not converge")  # the paper's recipe stops after 100 rounds
@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_the_recipes_run(path):
    rows, labels = load_wine(return_X_y=True)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    recipe = tomllib.loads(path.read_text())
    assert recipe["estimator"] == "DDML"
    Z = DDML(**recipe["params"] | {"max_iter": 20}).fit(rows[::2], labels[::2]).transform(rows)
    assert knn_accuracy(Z[::2], labels[::2], Z[1::2], labels[1::2]) > 0.9


@estimator_checks.parametrize_with_checks([DDML(prior_precision=0.1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings(
    "ignore:X (has|does not have valid) feature names"
)  # the checks mix them on purpose
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
def test_column_names(check):
    check("DDML", quick())
