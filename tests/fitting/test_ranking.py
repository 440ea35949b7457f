"""The prior mean from the classes, the supervised working space, and the kernels."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import eigh
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier, load
from bayesdml.evaluation import flip_labels, recall_at_k, retrieval_map
from bayesdml.features import kernels, scatter

X, Y = load_digits(return_X_y=True)
X, Q, Y, Y_QUERY = X[::3], X[1::3], Y[::3], Y[1::3]


def test_the_classes_own_matrix_is_probabilistic_ldas():
    rows, labels = blobs(200, 5, 4)
    means = np.array([rows[labels == label].mean(axis=0) for label in labels])
    within = np.cov((rows - means).T, bias=True)
    between, axes = eigh(np.cov(means.T, bias=True), 0.9 * within + 0.1 * np.trace(within) / 5 * np.eye(5))
    expected = (axes * between / (1 + between)) @ axes.T
    expected *= rows.var(axis=0).sum() / np.sum(expected * np.cov(rows.T, bias=True))
    root = scatter.roots(rows, labels, np.ones(200), None)[1]
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-7)


@pytest.mark.parametrize("rate", [0, 0.3])
def test_the_default_ranks_whole_classes_better_than_the_papers_prior_and_keeps_its_neighbours(rate):
    given = flip_labels(Y, rate, random_state=0)
    default, spherical = (BLMNN("map", prior_mean=mean).fit(X, given) for mean in ("auto", 2.0))
    np.testing.assert_array_equal(spherical.problem_.prior_mean, 2 * np.eye(spherical.problem_.n_dims))
    first, second = default.transform(Q), spherical.transform(Q)
    assert retrieval_map(first, Y_QUERY) > retrieval_map(second, Y_QUERY) + 0.03
    assert recall_at_k(first, Y_QUERY) > recall_at_k(Q, Y_QUERY) - 0.015


def test_few_classes_leave_the_directions_that_new_ones_need():
    new = Y_QUERY >= 5
    mapped = BLMNN("map").fit(X[Y < 5], Y[Y < 5]).transform(Q[new])
    assert recall_at_k(mapped, Y_QUERY[new]) > recall_at_k(Q[new], Y_QUERY[new]) - 0.02


@pytest.mark.parametrize("column_scaling", ["auto", "none"])
def test_five_quiet_columns_survive_two_thousand_loud_ones(column_scaling):
    rng, y = np.random.default_rng(0), np.arange(900) % 5
    rows = np.hstack(
        [10 * rng.normal(size=(900, 2000)), 0.1 * (rng.normal(size=(900, 5)) + 5 * np.eye(5)[y])]
    )
    model = BLMNN("map", max_dims=100, column_scaling=column_scaling).fit(
        rows[:600], flip_labels(y[:600], 0.1, random_state=0)
    )
    assert model.score(rows[600:], y[600:]) > 0.9 and retrieval_map(rows[600:], y[600:]) < 0.25


def test_a_column_that_two_classmates_share_by_chance_is_not_blown_up():
    rng, y = np.random.default_rng(0), np.arange(400) // 4
    rows = np.hstack([rng.normal(size=(100, 30))[y] + rng.normal(size=(400, 30)), np.zeros((400, 1))])
    rows[:3, -1] = 0.1
    assert np.linalg.norm(BLMNN("map", max_dims=10).fit(rows, y).components_, axis=0).argmin() == 30


def test_a_grid_search_needs_no_scorer():
    search = GridSearchCV(BLMNN("map"), {"max_dims": [1, 20]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"max_dims": 20}


def test_the_kernels_features_are_nystroems():
    rows = blobs(50)[0]
    reference = Nystroem(gamma=0.3, n_components=20, random_state=0).fit(rows)
    landmarks, expected = reference.components_, reference.transform(rows)
    features = kernels.similarities(rows, landmarks, 0.3) @ kernels.nystroem_map(landmarks, 0.3)
    np.testing.assert_allclose(features @ features.T, expected @ expected.T, atol=1e-4)


def test_the_gaussian_kernel_parts_rings_with_wrong_labels():
    rows, y = make_circles(500, noise=0.08, factor=0.5, random_state=0)
    given = flip_labels(y[:300], 0.15, random_state=0)
    linear, curved = (BLMNN("map", kernel=each).fit(rows[:300], given) for each in (None, "rbf"))
    assert curved.score(rows[300:], y[300:]) > 0.85 > 0.7 > linear.score(rows[300:], y[300:])
    np.testing.assert_array_equal(curved.mislabel_proba_, linear.mislabel_proba_)


def test_the_cosine_kernel_ignores_each_rows_length():
    lengths = np.random.default_rng(0).lognormal(size=(len(X), 1))
    first, second = (
        BLMNN("map", kernel="cosine").fit(rows, Y) for rows in (X, sparse.csr_array(X * lengths))
    )
    np.testing.assert_allclose(
        cdist(*[first.transform(Q)] * 2), cdist(*[second.transform(7 * Q)] * 2), atol=1e-3
    )


@pytest.fixture(scope="module", params=["rbf", "cosine"])
def curved(request):
    return BLMNNClassifier(kernel=request.param).fit(X[:300], flip_labels(Y[:300], 0.1, random_state=0))


def test_every_query_goes_through_encode(curved):
    model, (A, B) = curved.metric_, (Q[:40], Q[40:80])
    np.testing.assert_allclose(
        model.transform(A), (model.encode(A) - model.mean_) @ model.components_.T, atol=1e-9
    )
    distances = model.predict_distance(A, B)
    np.testing.assert_allclose(distances.mean, ((model.transform(A) - model.transform(B)) ** 2).sum(axis=1))
    assert model.calibrated_ and 0.03 < np.median(distances.std / distances.mean) < 0.3
    expected = np.sort(cdist(model.transform(A), model.transform(X[:300])), axis=1)[:, :5]
    np.testing.assert_allclose(model.kneighbors(A)[0], expected, atol=1e-6)
    assert curved.score(Q, Y_QUERY) > 0.88


def test_a_kernel_is_saved_without_pickle(curved, tmp_path):
    curved.save(tmp_path / "model.npz", rows=True)
    for again in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(curved))):
        np.testing.assert_array_equal(again.predict_proba(Q[:20]), curved.predict_proba(Q[:20]))
