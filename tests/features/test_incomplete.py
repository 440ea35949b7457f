"""The Gaussian over complete rows, against the textbook's conditional; and what counts as unknown."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, load
from bayesdml.features.incomplete import GaussianRows, Placement, RowModel
from bayesdml.numerics import index

NONE = np.arange(0)


def covariance(model):
    correlations = model.factors.T @ model.factors
    np.fill_diagonal(correlations, 1)
    return correlations * np.outer(model.scale, model.scale)


def correlated(n, width, seed=0):
    """Three classes, whose columns share a few causes."""
    rng, fixed, y = np.random.default_rng(seed), np.random.default_rng(99), np.arange(n) % 3
    causes = rng.normal(size=(n, 3)) + 3 * np.eye(3)[y]
    rows = causes @ fixed.normal(size=(3, width)) + 0.7 * rng.normal(size=(n, width))
    return pd.DataFrame(rows).add_prefix("c"), y


def blanked(frame, share, seed=0):
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < share)


@pytest.mark.parametrize("rank", [0, 2, 9])
def test_means_roots_and_draws_are_the_conditional_gaussians(rank):
    rng = np.random.default_rng(0)
    factors, loadings, rows = rng.normal(size=(rank, 9)), rng.normal(size=(9, 5)), rng.normal(size=(10, 9))
    factors /= np.sqrt(np.sum(factors**2, axis=0) + 0.5)
    model = RowModel(rng.normal(size=9), rng.uniform(1, 3, 9), factors, np.arange(9), NONE)
    seen, whole = rng.permuted(np.tri(10, 9, -1, dtype=bool), axis=1), covariance(model)
    filled, offsets = model.filled(rows, seen), model.offsets(seen, 5000)
    placed = GaussianRows(filled @ loadings, seen, Placement(model, loadings))
    for at, known in enumerate(seen):
        gain = whole[:, known] @ np.linalg.inv(whole[known][:, known])
        left, root = whole - gain @ whole[known], placed.roots(np.array([at]))[0]
        np.testing.assert_allclose(filled[at], model.mean + gain @ (rows[at] - model.mean)[known], atol=1e-9)
        np.testing.assert_allclose(root.T @ root, loadings.T @ left @ loadings, atol=1e-9)
        np.testing.assert_allclose(np.cov(offsets[:, at].T), left, atol=0.1 * left.max() + 1e-9)


def test_the_covariance_is_recovered_from_rows_with_blanks_and_a_sentinel():
    rows = correlated(1500, 6)[0].to_numpy(copy=True)
    true, seen = np.cov(rows.T), np.random.default_rng(0).random(rows.shape) > 0.3
    rows[~seen], rows[0], seen[0] = 0, 1e6, True
    np.testing.assert_allclose(
        covariance(RowModel.fit(rows, seen, np.arange(6), NONE)), true, atol=0.1 * true.max()
    )


def test_the_covariance_tells_of_no_row():
    rows = np.random.default_rng(0).normal(size=(30, 3)) @ np.random.default_rng(1).normal(size=(3, 80))
    rows += np.random.default_rng(2).normal(size=rows.shape)
    rows[:, 0] = np.arange(30) < 2
    model = RowModel.fit(rows, None, np.arange(80), NONE)
    assert not model.factors[:, 0].any()
    z = ((rows - model.mean) / model.scale)[:, 1:]
    outside = z - z @ np.linalg.pinv(model.factors[:, 1:]) @ model.factors[:, 1:]
    assert (np.linalg.norm(outside, axis=1) > 0.2 * np.linalg.norm(z, axis=1)).all()


X, Y = correlated(300, 8)
NEW, NEW_Y = correlated(600, 8, seed=1)
HOLED, EMPTY = blanked(NEW, 0.4), NEW[:1] * np.nan


@pytest.fixture(scope="module")
def classifier():
    return BLMNNClassifier().fit(X, Y)


@pytest.mark.parametrize("kernel", [None, "cosine", "angular", "rbf"])
def test_intervals_hold_the_complete_rows_distance(kernel):
    model = BLMNN(kernel=kernel, calibrate=False, label_noise=None).fit(X, Y)
    whole = model.predict_distance(NEW[:300], NEW[300:].sample(frac=1, random_state=0)).sample(
        20, random_state=0
    )
    low, high = model.predict_distance(HOLED[:300], HOLED[300:].sample(frac=1, random_state=0)).interval(0.9)
    assert 0.83 < np.mean((low <= whole) & (whole <= high)) < 0.97
    # One Gaussian also fills the gaps between classes, where an RBF kernel maps rows nearer to the centre.
    allowed = 0.4 if kernel == "rbf" else 0.2
    assert model.predict_distance(EMPTY, EMPTY).mean == pytest.approx(whole.mean(), rel=allowed)


def test_a_wide_frame_without_blanks_answers_about_rows_with_some():
    (rows, y), new = correlated(300, 120), correlated(200, 120, seed=1)[0]
    model = BLMNN("map", label_noise=None).fit(rows, y)
    holed = blanked(new, 0.5)
    errors = [model.encode(each) - new.to_numpy() for each in (holed, holed.fillna(rows.mean()))]
    assert np.square(errors[0]).mean() < 0.2 * np.square(errors[1]).mean()


def test_the_fit_and_its_queries_fill_blanks_alike():
    model = BLMNN("map", label_noise=None).fit(HOLED, NEW_Y)
    np.testing.assert_allclose(model._fit_.rows, model._embed(HOLED).means, atol=1e-5)
    errors = (model.encode(HOLED) - model.encode(NEW))[HOLED.isna()]
    assert np.square(errors).mean() < 0.6  # a column's variance is 1


def test_a_blank_is_marked_only_where_it_tells_the_class():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=300), "test": rng.normal(size=300), "site": rng.choice(["a", "b"], 300)}
    )
    frame = blanked(frame, 0.1).assign(
        test=frame["test"].mask((Y == 0) ^ (rng.random(300) < 0.1)), x=frame["x"].mask(rng.random(300) < 0.1)
    )
    fitted = BLMNNClassifier(calibrate=False).fit(frame, Y == 0)
    assert fitted.column_summary_["features"].tolist() == [1, 2, 2]
    assert fitted.score(frame, Y == 0) > 0.85


def test_a_blank_grade_that_tells_the_class_and_an_unticked_box_stay_known():
    rng = np.random.default_rng(0)
    grade = pd.Series(pd.Categorical(rng.choice(list("abc"), 300), ordered=True)).mask(
        rng.random(300) < 0.1 + 0.3 * Y
    )
    model = LMNN().fit(X.assign(grade=grade, box=rng.choice(["x", ""], 300)), Y)
    columns = model._columns_
    assert columns.encoded_names[columns.row_model.sources < 0].tolist() == ["grade missing", "box missing"]


def test_the_classifier_doubts_what_it_cannot_see(classifier):
    np.testing.assert_allclose(classifier.predict_proba(EMPTY), 1 / 3, atol=0.15)
    holed = blanked(NEW[:300], 0.7)
    proba = classifier.predict_proba(holed)
    assert proba.max(axis=1).mean() == pytest.approx(np.mean(proba.argmax(axis=1) == NEW_Y[:300]), abs=0.05)
    np.testing.assert_allclose(classifier.predict_proba(holed[5:6]), proba[5:6], atol=1e-6)


@pytest.mark.parametrize("estimator", [BLMNN("map"), LMNN(), DDML(3)], ids=["BLMNN", "LMNN", "DDML"])
def test_an_empty_row_is_nobodys_neighbour(estimator):
    model = estimator.fit(X, Y)
    gallery = model.gallery(X[:150]).add(EMPTY)
    assert 150 not in gallery.kneighbors(HOLED, 3)[1]
    gallery.remove(150)
    np.testing.assert_allclose(
        gallery.kneighbors(NEW, 1)[0][:, 0],
        cdist(model.transform(NEW), model.transform(X[:150])).min(axis=1),
        1e-5,
    )


def test_an_index_ranks_by_expected_distance_too(classifier, monkeypatch):
    pytest.importorskip("faiss")
    model, stored = classifier.metric_, blanked(correlated(3000, 8, seed=2)[0], 0.1)
    expected = model.predict_distance(HOLED[:20], stored, all_pairs=True).mean
    monkeypatch.setattr(index, "is_worthwhile", lambda n_rows: True)
    gallery = model.gallery(stored[:2900])
    gallery.kneighbors(NEW[:1])
    distances, found = gallery.add(stored[2900:]).kneighbors(HOLED[:20], 3)
    np.testing.assert_allclose(distances**2, np.take_along_axis(expected, found, 1), 1e-6)
    assert gallery._search._index is not None and np.mean(found[:, 0] == expected.argmin(axis=1)) >= 0.9


@pytest.mark.filterwarnings("ignore:.*values that the fit did not learn")
def test_a_new_level_is_as_unknown_as_a_blank():
    model = BLMNN(calibrate=False).fit(X.assign(shop=np.where(X["c0"] > 0, "a", "b")), Y)
    new, blank = (model.predict_distance(*[NEW[:1].assign(shop=value)] * 2) for value in ("c", None))
    assert new.mean == blank.mean > 0


@pytest.mark.parametrize(
    ("usual", "same", "other"), [(5, "5.0", 6), ("US", " us", "UK"), (True, True, False)]
)
def test_a_change_in_a_constant_column_of_a_table_is_not_nothing(usual, same, other, tmp_path):
    BLMNN(calibrate=False).fit(X.assign(fixed=usual), Y).save(tmp_path / "model.npz")
    model, row = load(tmp_path / "model.npz"), NEW[:1]
    for alike in (row, row.assign(fixed=same), row.assign(fixed=None)):
        assert model.predict_distance(row.assign(fixed=usual), alike).mean == 0
    assert model.predict_distance(row, row.assign(fixed=other)).interval()[0] > 0


def test_an_arrays_changed_constants_and_zero_vectors_are_unknown():
    rows, y = correlated(300, 20)
    rows = np.c_[rows, np.zeros((300, 2))]
    rows[:5] = 0
    model, zero = BLMNN(calibrate=False).fit(rows, y), np.zeros(22)
    once, twice = (
        model.predict_distance(rows[9], rows[9] + np.r_[zero[:20], each]).mean for each in ([1, 0], [1, 9])
    )
    assert 0 < once < twice
    typical = 2 * model.transform(rows[5:]).var(axis=0).sum()
    assert model.predict_distance(zero, zero).mean == pytest.approx(typical, rel=0.2)
    assert model.kneighbors(rows[5:], 3)[1].min() >= 5
    counts = np.random.default_rng(0).poisson(0.3 + 0.2 * y[:, None], size=(300, 22))
    assert BLMNN(calibrate=False).fit(counts, y).predict_distance(zero, zero).mean == 0
