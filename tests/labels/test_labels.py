"""The label model and the classifier."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KNeighborsClassifier
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier
from bayesdml.evaluation import flip_labels
from bayesdml.inference import Laplace
from bayesdml.inference.mode import SMOOTHING
from bayesdml.labels import learners


def one_hot(y):
    return sparse.csr_array(np.eye(y.max() + 1)[y])


def test_the_kernel_learners_leave_one_out_equals_refitting():
    X, y = blobs(40)
    X, targets = X - X.mean(axis=0), one_hot(y).toarray()
    smoother = learners.KernelSmoother(learners.Inputs(X), 0.05, np.random.default_rng(0))
    kernel, centred = rbf_kernel(X, gamma=smoother.fit(targets).gamma), targets - targets.mean(axis=0)
    for row in range(5):
        rest = np.arange(40) != row
        weights = np.linalg.solve(kernel[np.ix_(rest, rest)] + 0.1 * np.eye(39), centred[rest])
        expected = kernel[row, rest] @ weights + targets.mean(axis=0)
        np.testing.assert_allclose(smoother.held_out(targets)[row], expected, atol=2e-3)


def test_the_gaussian_learners_leave_one_out_is_close_to_refitting():
    X, y = blobs(60, 20, separation=1)
    fitted = learners.ClassGaussians.fit(X, one_hot(y))
    refits = [learners.ClassGaussians.fit(np.delete(X, i, 0), one_hot(np.delete(y, i))) for i in range(60)]
    expected = np.vstack([refit.predict(X[[i]]) for i, refit in enumerate(refits)])
    assert np.abs(fitted.predict(X, one_hot(y)) - expected).mean() < 0.01
    assert np.abs(fitted.predict(X) - expected).mean() > 0.04


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order[:900]], y[order[:900]], X[order[900:]], y[order[900:]]


@pytest.mark.parametrize("kind", ["uniform", "pair"])
def test_flips_are_found_and_measured(digits, kind):
    X, y, X_test, y_test = digits
    given = flip_labels(y, 0.3, kind=kind, random_state=0)
    classifier = BLMNNClassifier(calibrate=False).fit(X, given)
    model = classifier.metric_
    assert model.noise_rate_ == pytest.approx(0.3, abs=0.03)
    assert (model.inferred_labels_ == y).mean() > 0.97
    assert average_precision_score(given != y, model.mislabel_proba_) > 0.98
    assert (
        classifier.score(X_test, y_test) > 0.96 > KNeighborsClassifier(3).fit(X, given).score(X_test, y_test)
    )
    np.testing.assert_allclose(model.noise_matrix_.sum(axis=1), 1)
    to_next = model.noise_matrix_[np.arange(10), (np.arange(10) + 1) % 10].mean()
    assert to_next == pytest.approx(0.3 if kind == "pair" else 0.3 / 9, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_wrong_labels_do_not_vouch_for_themselves_through_their_neighbours(seed):
    X, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(len(y))[:1200]
    model = BLMNN("map").fit(X[rows], flip_labels(y[rows], 0.45, random_state=seed))
    lower, upper = model.noise_rate_interval_
    assert model.noise_rate_ == pytest.approx(0.45, abs=0.03) and lower < 0.45 < upper
    assert np.mean(model.inferred_labels_ == y[rows]) > 0.96


def test_clean_labels_are_left_alone(digits):
    model = BLMNN("map").fit(*digits[:2])
    assert model.noise_rate_ < 0.01 and (model.inferred_labels_ == digits[1]).mean() > 0.995


def test_a_label_does_not_vouch_for_itself_even_where_the_metric_could_memorise_it():
    X, y = blobs(120, 100, separation=6)
    given = flip_labels(y, 0.1, random_state=0)
    model = BLMNN("map", prior_variance=100).fit(X, given)
    assert model.mislabel_proba_[given != y].min() > 0.5
    np.testing.assert_array_equal(model.mislabel_proba_, BLMNN("map").fit(X, given).mislabel_proba_)


def test_results_use_the_users_labels_and_row_order():
    X, y = blobs(separation=6)
    names = np.array(["zebra", "ant", "moth"])
    given = names[y]
    given[7] = names[(y[7] + 1) % 3]
    model = BLMNN("map").fit(X, given)
    assert model.classes_.tolist() == ["ant", "moth", "zebra"] and model.mislabel_proba_.argmax() == 7
    np.testing.assert_array_equal(model.inferred_labels_, names[y])


def test_a_fixed_rate_holds_and_none_trusts_the_labels():
    X, y = blobs(separation=6)
    given = flip_labels(y, 0.2, random_state=0)
    fixed, trusting = (BLMNN("map", label_noise=rate).fit(X, given) for rate in (0.15, None))
    assert fixed.noise_rate_ == 0.15 and (fixed.inferred_labels_ == y).all()
    np.testing.assert_allclose(np.diag(fixed.noise_matrix_), 0.85)
    np.testing.assert_allclose(fixed.noise_matrix_.sum(axis=1), 1)
    assert trusting.noise_rate_ == 0 and not trusting.mislabel_proba_.any()
    np.testing.assert_array_equal(trusting.inferred_labels_, given)
    np.testing.assert_array_equal(trusting.noise_matrix_, np.eye(3))


def test_trusted_rows_keep_their_labels():
    X, y = blobs(separation=6)
    given = flip_labels(y, 0.2, random_state=0)
    kept, mended = np.array_split(np.flatnonzero(given != y), [3])
    model = BLMNN().fit(X, given, trusted=np.isin(np.arange(120), kept))
    assert (model.inferred_labels_[kept] == given[kept]).all() and not model.mislabel_proba_[kept].any()
    assert (model.inferred_labels_[mended] == y[mended]).all()
    assert BLMNN("map").fit(X, given, trusted=np.ones(120, bool)).noise_rate_ == 0


@pytest.mark.parametrize("marker", [-1, np.nan])
@pytest.mark.parametrize("label_noise", ["auto", None])
def test_unlabelled_rows_are_given_a_class_and_join_the_triplets(marker, label_noise):
    X, y = blobs(separation=6)
    hidden = np.arange(120) % 4 > 0
    classifier = BLMNNClassifier(unlabeled=marker, label_noise=label_noise).fit(
        X, np.where(hidden, marker, y)
    )
    model = classifier.metric_
    assert model.classes_.tolist() == [0, 1, 2] and classifier.score(X, y) == 1
    assert (model.inferred_labels_ == y).all() and not model.mislabel_proba_[hidden].any()
    assert (model.problem_.triplets.weights[hidden].sum(axis=(1, 2)) > 0).all()


def test_minus_one_is_an_ordinary_class_unless_it_is_the_marker():
    X, y = blobs(separation=6)
    assert BLMNN("map").fit(X, y - 1).classes_.tolist() == [-1, 0, 1]


@pytest.mark.parametrize("size", [1, 2, 3, 8])
@pytest.mark.parametrize("rate", [0, 0.2])
def test_a_small_clean_class_beside_large_ones_survives(size, rate):
    X, y = blobs(600, separation=5)
    small = [5, 0, 4.5, 0] + 0.5 * np.random.default_rng(0).normal(size=(size, 4))
    given = np.append(flip_labels(y, rate, random_state=0), np.full(size, 3))
    assert (BLMNN("map").fit(np.vstack([X, small]), given).inferred_labels_[600:] == 3).all()


@pytest.mark.slow
def test_thousands_of_classes_need_no_rows_by_classes_array():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(3000), 4)
    X = rng.normal(size=(3000, 16))[y] + 0.2 * rng.normal(size=(len(y), 16))
    given = flip_labels(y, 0.1, random_state=0)
    tracemalloc.start()
    model = BLMNN("map").fit(X, given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(y) * 3000 * 2  # half of one such array in float32
    assert (model.inferred_labels_ == y).mean() > 0.97
    assert model.noise_rate_ == pytest.approx(0.1, abs=0.03)


def test_class_probabilities_are_close_to_the_true_ones():
    X_test, errors = blobs(500, separation=1.5, seed=99)[0], []
    angles = 2 * np.pi * np.arange(3) / 3
    truth = softmax(1.5 * X_test[:, :2] @ np.array([np.cos(angles), np.sin(angles)]), axis=1)
    for seed in range(6):
        X, y = blobs(900, separation=1.5, seed=seed)
        classifier = BLMNNClassifier().fit(X, flip_labels(y, 0.2, random_state=seed))
        probabilities = classifier.predict_proba(X_test)
        errors.append(np.abs(probabilities - truth).mean())
    assert np.mean(errors) < 0.06
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(classifier.predict(X_test), probabilities.argmax(axis=1))


def test_the_classifier_averages_over_the_metric_and_ignores_the_batch():
    X, y = blobs(separation=1)
    averaged, point = (
        BLMNNClassifier(Laplace(smoothing=SMOOTHING)).fit(X, y),
        BLMNNClassifier("map").fit(X, y),
    )
    np.testing.assert_allclose(averaged.metric_.components_, point.metric_.components_)
    assert 1e-4 < np.abs(averaged.predict_proba(X) - point.predict_proba(X)).max() < 0.2
    np.testing.assert_allclose(averaged.predict_proba(X[5:6]), averaged.predict_proba(X)[5:6], atol=1e-6)


@pytest.mark.parametrize("marker", [-1, np.nan])
def test_a_marker_that_numpy_turned_into_text_is_still_the_marker(marker):
    X, y = blobs(separation=6)
    labels = np.append(np.array(list("abc"))[y[:100]], np.full(20, marker))
    assert BLMNN("map", unlabeled=marker).fit(X, labels).classes_.tolist() == list("abc")


@pytest.mark.parametrize("separation", [6, 20])
def test_flips_in_classes_that_lie_far_apart_are_not_taken_for_overlap(separation):
    X, y = blobs(600, separation=separation)
    given = flip_labels(y, 0.3, random_state=0)
    model = BLMNN("map").fit(X, given)
    lower, upper = model.noise_rate_interval_
    assert lower < 0.3 < upper < lower + 0.1 and model.mislabel_proba_[given != y].min() > 0.9


def test_the_classifier_is_as_confident_as_it_is_right_under_heavy_noise():
    excess, y = [], np.arange(3000) % 10
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = 0.4 * rng.normal(size=(10, 40))[y] + rng.normal(size=(3000, 40))
        classifier = BLMNNClassifier(inference="map").fit(
            X[:700], flip_labels(y[:700], 0.4, random_state=seed)
        )
        proba = classifier.predict_proba(X[700:])
        excess.append(proba.max(axis=1).mean() - np.mean(proba.argmax(axis=1) == y[700:]))
    assert max(excess) < 0.04 and np.mean(excess) > -0.04  # of the two, caution is the lesser fault


@pytest.mark.parametrize("n_classes", [100, 600])
def test_flips_among_many_classes_that_lie_far_apart_are_not_taken_for_overlap(n_classes):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(n_classes), 10)
    X = rng.normal(size=(n_classes, 16))[y] + 0.2 * rng.normal(size=(len(y), 16))
    model = BLMNN("map").fit(X, flip_labels(y, 0.1, random_state=0))
    assert (model.inferred_labels_ == y).mean() > 0.99
    assert model.noise_rate_ == pytest.approx(0.1, abs=0.025)
