"""Input that has broken other metric learners. DDML's cases are in its own tests."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, load_wine
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from toys import blobs

from bayesdml import BLMNN, LMNN, BLMNNClassifier
from bayesdml.evaluation import knn_accuracy
from bayesdml.inference import DenseGaussian, Laplace

X, Y = blobs(120, 5)
X_TEST, Y_TEST = blobs(300, 5, seed=1)
every_estimator = pytest.mark.parametrize("estimator", [BLMNN, BLMNNClassifier, LMNN])
every_metric = pytest.mark.parametrize("estimator", [BLMNN, LMNN])


def metric_of(model):
    return getattr(model, "metric_", model)


def distances(model, rows):
    mapped = np.asarray(metric_of(model).transform(rows))
    return np.linalg.norm(mapped[1:] - mapped[:-1], axis=1)


def accuracy(model, change=lambda rows: rows):
    if hasattr(model, "predict"):
        return model.score(change(X_TEST), Y_TEST)
    return knn_accuracy(model.transform(change(X)), Y, model.transform(change(X_TEST)), Y_TEST)


SAME_GEOMETRY = {
    "tiny units": lambda rows: rows * 1e-6,
    "huge units": lambda rows: rows * 1e6,
    "shifted": lambda rows: rows + 1e6,
    "constant columns": lambda rows: np.column_stack(
        [rows, np.zeros(len(rows)), np.full(len(rows), 1e9 / 3)]
    ),
    "every column twice": lambda rows: np.hstack([rows, rows]),
    "float32": lambda rows: rows.astype(np.float32),
    "csr": sparse.csr_matrix,
    "coo": sparse.coo_array,
    "lists": lambda rows: rows.tolist(),
}


@every_metric
@pytest.mark.parametrize("name", SAME_GEOMETRY)
def test_the_same_geometry_gives_the_same_distances(estimator, name):
    change = SAME_GEOMETRY[name]
    expected = distances(estimator().fit(X, Y), X_TEST)
    np.testing.assert_allclose(distances(estimator().fit(change(X), Y), change(X_TEST)), expected, rtol=5e-3)


@every_metric
def test_a_frame_gives_the_distances_of_its_encoded_rows(estimator):
    frame = pd.DataFrame(X, columns=list("abcde"), index=np.arange(len(X))[::-1] // 2)
    standardised = (X - X.mean(axis=0)) / X.std(axis=0)
    expected = distances(estimator().fit(standardised, Y), standardised)
    for table in (frame, pl.from_pandas(frame)):
        np.testing.assert_allclose(distances(estimator().fit(table, Y), table), expected, rtol=5e-3)


# The prior on the columns' scaling counts them, so doubling them moves it slightly.
@pytest.mark.parametrize("name", [name for name in SAME_GEOMETRY if name != "every column twice"])
def test_the_same_geometry_gives_the_same_neighbours_error_bars_and_classes(name):
    change = SAME_GEOMETRY[name]
    plain, changed = BLMNNClassifier().fit(X, Y), BLMNNClassifier().fit(change(X), Y)
    np.testing.assert_array_equal(
        changed.metric_.kneighbors(change(X_TEST))[1], plain.metric_.kneighbors(X_TEST)[1]
    )
    np.testing.assert_allclose(changed.predict_proba(change(X_TEST)), plain.predict_proba(X_TEST), atol=1e-3)
    found = changed.metric_.predict_distance(change(X[:60]), change(X[60:]))
    np.testing.assert_allclose(found.std, plain.metric_.predict_distance(X[:60], X[60:]).std, rtol=1e-2)


STILL_LEARNABLE = {
    "a huge noise column": lambda rows: rows * [1, 1, 1, 1, 1e6],
    "a huge useful column": lambda rows: rows * [1e6, 1, 1, 1, 1],
    "a tiny useful column": lambda rows: rows * [1e-6, 1, 1, 1, 1],
    "all units differ": lambda rows: rows * [1e-3, 1, 1e2, 1e4, 1e6],
    "collinear": lambda rows: np.column_stack([rows, rows[:, 0] - 2 * rows[:, 3]]),
    "more features than rows": lambda rows: rows @ np.random.default_rng(0).normal(size=(5, 400)),
    "wide and sparse": lambda rows: sparse.csr_array(
        rows @ sparse.random(5, 3000, 0.05, random_state=0).toarray()
    ),
    "unsigned integers": lambda rows: (128 + 15 * rows).astype(np.uint8),
}


@every_estimator
@pytest.mark.parametrize("name", STILL_LEARNABLE)
def test_awkward_columns_do_not_ruin_the_metric(estimator, name):
    change = STILL_LEARNABLE[name]
    assert accuracy(estimator().fit(change(X), Y), change) > 0.96


def test_column_scaling_helps_tables_and_spares_pixels():
    pixels, labels = (part[:600] for part in load_digits(return_X_y=True))
    auto, none = (BLMNN("map", column_scaling=scaling).fit(pixels, labels) for scaling in ("auto", "none"))
    np.testing.assert_allclose(distances(auto, pixels), distances(none, pixels), rtol=0.05)
    table = load_wine(return_X_y=True)
    auto, standard = (BLMNN("map", column_scaling=scaling).fit(*table) for scaling in ("auto", "standard"))
    assert np.corrcoef(distances(auto, table[0]), distances(standard, table[0]))[0, 1] > 0.95


@every_estimator
def test_one_feature(estimator):
    rows, labels = blobs(120, 1, 2)
    model = metric_of(estimator().fit(rows, labels))
    assert model.components_.shape == (1, 1) and model.components_[0, 0] > 0


@pytest.mark.parametrize("estimator", [BLMNN, BLMNNClassifier])  # LMNN has no defence, and warns
def test_an_outlying_row_does_not_ruin_the_metric(estimator):
    with pytest.warns(UserWarning, match="extreme values in row 120"):
        assert accuracy(estimator().fit(np.vstack([X, [0, 0, 300, 300, 300]]), np.append(Y, 0))) > 0.96


@every_estimator
@pytest.mark.parametrize("conflicting", [False, True])
def test_repeated_rows(estimator, conflicting):
    labels = np.tile(Y, 12)
    labels[:30] = (labels[:30] + conflicting) % 3
    model = estimator().fit(np.tile(X, (12, 1)), labels)
    assert accuracy(model) > 0.95
    if estimator is BLMNN:
        assert (model.inferred_labels_[:30] == Y[:30]).mean() > 0.9


def test_a_pair_of_identical_points_is_at_distance_zero_for_certain():
    distance = BLMNN().fit(X + 1e6, Y).predict_distance(X[:3] + 1e6, X[:3] + 1e6)
    for values in (distance.mean, distance.std, *distance.interval(), distance.sample(4)):
        assert not values.any()


@every_estimator
def test_tiny_and_unequal_classes(estimator):
    extra = 6 * np.eye(5)[[2, 3, 3]] + [[0], [0], [0.1]]
    model = estimator().fit(np.vstack([X, extra]), np.append(Y, [7, 9, 9]))
    assert accuracy(model) > 0.96


@every_estimator
def test_classes_that_are_already_far_apart(estimator):
    rows, labels = blobs(120, 5, separation=1e4)
    model = metric_of(estimator().fit(rows, labels))
    assert knn_accuracy(model.transform(rows[:60]), labels[:60], model.transform(rows[60:]), labels[60:]) == 1


@every_metric
@pytest.mark.parametrize(
    "labels",
    [np.array(list("abc"))[Y], 10 * Y - 5, 1.0 * Y, pd.Series(Y, index=Y).astype("category"), pl.Series(Y)],
    ids=["strings", "gaps", "floats", "categorical", "polars"],
)
def test_label_types(estimator, labels):
    np.testing.assert_array_equal(estimator().fit(X, labels).components_, estimator().fit(X, Y).components_)


def test_boolean_labels_come_back_as_booleans():
    predicted = BLMNNClassifier().fit(X, Y == 0).predict(X_TEST)
    assert predicted.dtype == bool and (predicted == (Y_TEST == 0)).mean() > 0.96


@every_metric
def test_a_read_only_memory_map(estimator, tmp_path):
    np.save(tmp_path / "rows.npy", X)
    model = estimator().fit(np.load(tmp_path / "rows.npy", mmap_mode="r"), Y)
    np.testing.assert_array_equal(model.components_, estimator().fit(X, Y).components_)


def test_a_large_sparse_matrix_matches_its_dense_form():
    rng = np.random.default_rng(0)
    rows = sparse.hstack([X, sparse.random(120, 2000, 0.01, random_state=rng)], format="csr")
    found, expected = (BLMNN("map", max_dims=5).fit(form, Y) for form in (rows, rows.toarray()))
    np.testing.assert_allclose(distances(found, rows), distances(expected, rows.toarray()), rtol=1e-2)


@every_estimator
@pytest.mark.parametrize("names", [list("abcde"), range(2020, 2025)])
def test_reordered_columns_are_refused(estimator, names):
    frame = pd.DataFrame(X, columns=names)
    model = estimator().fit(frame, Y)
    query = model.predict if estimator is BLMNNClassifier else model.transform
    assert len(query(frame)) == len(X)
    with pytest.raises(ValueError, match="same order"):
        query(frame.iloc[:, ::-1])


def with_value(value):
    rows = X.copy()
    rows[17, 3] = value
    return rows


@every_estimator
@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (with_value(np.nan), Y, "NaN at row 17, column 3"),
        (sparse.csr_array(with_value(np.inf)), Y, "infinity at row 17, column 3"),
        (with_value(1e200), Y, "rescale"),
        (np.ones((120, 3)), Y, "Every row of X is the same"),
        (X, 0 * Y, "one class"),
        (X, np.r_[np.inf, Y[1:]], "infinite"),
        (X, Y[1:], "120 rows but y has 119"),
        (X, np.arange(120).astype(str), "No triplet can be formed"),
        (X, np.full(120, np.nan), "no labelled row"),
    ],
)
def test_bad_data_is_named(estimator, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        estimator().fit(rows, labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"triplets": [[0, 1, 120]]}, "out of range"),
        ({"triplets": [[0, -1, 2]]}, "out of range"),
        ({"triplets": [[0, 1]]}, r"shape \(n, 3\)"),
        ({"triplets": [[0, 1, 2]], "y": Y}, "pass one"),
        ({"y": Y, "trusted": [5]}, r"positions with np\.isin"),
        ({"y": Y, "trusted": Y % 2}, r"astype\(bool\)"),
        ({"y": Y, "trusted": [True]}, "boolean mask of 120"),
    ],
)
def test_bad_indices_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BLMNN().fit(X, **arguments)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, "nonsense") for name in BLMNN().get_params() if name != "unlabeled"],
        ("inference", Laplace),
        ("label_noise", 1.0),
        ("label_noise", True),
        ("n_components", 6),
        ("n_targets", 0),
        ("prior_variance", np.nan),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        BLMNN(**{name: value}).fit(X, Y)


def test_bad_queries_are_named():
    model = BLMNN().fit(X, Y)
    for query, message in [
        (lambda: model.predict_distance(X[:2], X[:3]), "A has 2, B has 3"),
        (lambda: model.prob_closer(X, with_value(np.nan), X), "A contains NaN at row 17"),
        (lambda: model.kneighbors(X, 121), "exceeds the 120 training rows"),
        (lambda: model.predict_distance(X, X).interval(90), "probability"),
        (lambda: model.kneighbors(X[:, :2]), "expecting 5 features"),
    ]:
        with pytest.raises(ValueError, match=message):
            query()
    with pytest.raises(NotFittedError):
        BLMNN().predict_distance(X, X)


def test_a_refit_leaves_nothing_stale():
    model = BLMNN(calibrate=False).fit(pd.DataFrame(X, columns=list("abcde")), Y)
    model.fit(X[:, :3], triplets=[[0, 1, 2], [3, 4, 5]])
    for name in ("feature_names_in_", "classes_", "inferred_labels_", "noise_rate_", "noise_matrix_"):
        assert not hasattr(model, name)
    assert model.posterior_.mean.shape == (3, 3)


@pytest.mark.parametrize("estimator", [BLMNN, BLMNNClassifier])
@pytest.mark.parametrize("failure", [KeyboardInterrupt, FloatingPointError])
def test_a_failed_refit_keeps_the_last_fit_whole(estimator, failure):
    def backend(problem, key):
        if failure is KeyboardInterrupt:
            raise failure
        return DenseGaussian(np.nan * problem.prior_mean, np.eye(6))

    model, fresh = estimator().fit(X, Y), estimator(backend)
    before = distances(model, X)
    for each in (model.set_params(inference=backend), fresh):
        with pytest.raises(failure):
            each.fit(X[:, :3], Y % 2)
    np.testing.assert_array_equal(distances(model, X), before)
    assert len(model.classes_) == 3 and not hasattr(fresh, "n_features_in_")


def test_a_fit_that_did_not_converge_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        BLMNN(Laplace(max_iter=1), prior_mean=2.0).fit(*blobs(separation=1))


def test_a_matrix_with_no_positive_direction_warns_and_gives_euclidean_distance():
    with pytest.warns(ConvergenceWarning, match="Euclidean distance is used instead"):
        model = BLMNN(
            lambda problem, key: DenseGaussian(-np.eye(5), np.eye(15)), calibrate=False, column_scaling="none"
        ).fit(X, Y)
    matrix = model.get_mahalanobis_matrix()
    np.testing.assert_allclose(matrix / matrix[0, 0], np.eye(5), atol=1e-9)
