"""Small, noisy or oddly shaped tables, on which a threshold could tip the whole result."""

import numpy as np
import pytest
from scipy import integrate, sparse, stats
from sklearn.metrics import average_precision_score
from sklearn.neighbors import KNeighborsClassifier
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier, load
from bayesdml.diagnostics import check_coverage
from bayesdml.evaluation import flip_labels
from bayesdml.evidence.base import scorer_by_labels
from bayesdml.features import scaling
from bayesdml.labels.em import given_no_empty_class
from bayesdml.labels.stacking import log_bayes_factor

weak_signal = pytest.mark.filterwarnings("ignore:The features do not tell")


@pytest.mark.parametrize("z", [-2.0, 0.0, 1.5, 4.0])
def test_the_bayes_factor_for_a_signal_equals_its_integral(z):
    marginal = integrate.quad(lambda mean: stats.norm.pdf(z - mean) * stats.halfnorm.pdf(mean, 0, 3), 0, 40)[
        0
    ]
    assert log_bayes_factor(np.array(z)) == pytest.approx(np.log(marginal / stats.norm.pdf(z)), abs=1e-6)


def test_conditioning_on_a_class_having_a_row_equals_enumeration():
    posterior, given = np.random.default_rng(0).dirichlet(np.ones(3), 5), np.array([0, 0, 0, 1, 2])
    expected = np.zeros((5, 3))
    for classes in np.ndindex(*[3] * 5):
        if set(given[given == classes]) == {0, 1, 2}:
            expected[np.arange(5), classes] += posterior[np.arange(5), classes].prod()
    found = given_no_empty_class(posterior, np.tile(np.arange(3), (5, 1)), given)
    np.testing.assert_allclose(found, expected / expected.sum(axis=1, keepdims=True), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_no_signal_gives_the_class_shares_and_a_warning(seed):
    X, y = np.random.default_rng(seed).normal(size=(1100, 5)), (np.arange(100) % 4 == 0).astype(int)
    with pytest.warns(UserWarning, match="do not tell the classes apart"):
        classifier = BLMNNClassifier("map").fit(X[:100], y)
    minority = classifier.predict_proba(X[100:])[:, 1]
    assert minority.mean() == pytest.approx(0.25, abs=0.1) and np.mean(minority > 0.5) < 0.05
    assert classifier.mislabel_proba_.max() < 0.9


@weak_signal
def test_a_weak_signal_is_used():
    X, y = blobs(2000, 10, 2, separation=1.0)
    parts = np.arange(400).reshape(8, 50)
    fits = [BLMNNClassifier("map").fit(X[part], flip_labels(y[part], 0.2, random_state=0)) for part in parts]
    scores = [each.score(X[400:], y[400:]) for each in fits if not each.metric_.diagnose().ok]
    assert len(scores) >= 3 and np.mean(scores) > 0.6


@weak_signal
def test_a_metric_is_learned_even_if_a_fixed_rate_explains_a_whole_class_away():
    X, y = np.random.default_rng(0).normal(size=(300, 3)), (np.arange(300) % 10 == 0).astype(int)
    assert len(set(BLMNN("map", label_noise=0.3).fit(X, y).inferred_labels_)) == 2


def with_loud_columns(n_rows):
    X, y = blobs(n_rows, 8, 2, separation=1.2)
    return X * [1, 1, 1, 1, 10, 20, 30, 50], y


@weak_signal
def test_loud_columns_do_not_hide_the_signal_of_a_small_noisy_set():
    X, y = with_loud_columns(1200)
    for part in np.arange(720).reshape(6, 120):
        classifier = BLMNNClassifier("map").fit(X[part], flip_labels(y[part], 0.2, random_state=0))
        assert classifier.score(X[720:], y[720:]) > 0.7


def test_the_scaling_moves_smoothly_as_labels_change():
    (X, y), caps = blobs(200, 6, 2, separation=0.8), []
    X *= np.geomspace(1, 30, 6)[::-1]
    centre, spread = scaling.column_moments(X)
    for n_changed in range(100):
        labels = np.where(np.arange(200) < n_changed, X[:, 5] > 0, y)
        judge = scorer_by_labels(X, centre, labels, np.random.default_rng(0))
        caps.append(scaling.column_scaling(spread, "auto", lambda judge=judge: judge).log_cap())
    assert np.ptp(caps) > 1 and np.abs(np.diff(caps)).max() < np.ptp(caps) / 3


@pytest.mark.slow
@weak_signal
def test_intervals_cover_where_the_scaling_is_a_close_call():
    X, y = blobs(1600, 6, 2, separation=0.7)
    found = check_coverage(BLMNN(), X * np.geomspace(1, 50, 6), y, n_sets=10, levels=[0.9])
    assert found["observed"].min() > 0.8


def test_diagnose_says_where_error_bars_rest_on_a_rule():
    X, y = blobs(400, 4, 2, separation=0.7)
    assert "labels are in doubt" in str(BLMNN().fit(X, flip_labels(y, 0.2, random_state=0)).diagnose())
    assert "off the working axes" in str(BLMNN(max_dims=3).fit(*blobs(500, 900, separation=6)).diagnose())
    assert "by a rule" not in str(BLMNN().fit(*blobs(separation=6)).diagnose())


@pytest.mark.parametrize(("n_near", "rate"), [(1, 0), (3, 0), (3, 0.1)])
def test_a_small_far_class_is_no_blemish(n_near, rate):
    X, y = blobs(600, 4, n_near)
    X[:24, 2], y[:24] = X[:24, 2] - 80, n_near
    classifier = BLMNNClassifier("map").fit(X[::2], flip_labels(y[::2], rate, random_state=0))
    assert (classifier.predict(X[1:24:2]) == n_near).all()


def test_a_slip_is_still_extreme_beside_a_far_class():
    X, y = blobs(600)
    X[:12, 2], y[:12], X[100, 2] = X[:12, 2] + 80, 3, 99999
    with pytest.warns(UserWarning, match="extreme values in row 100 "):
        BLMNN("map").fit(X, y)


@pytest.mark.parametrize("rate", [0, 0.2])
@pytest.mark.parametrize("width", [0.03, 0.12])
def test_clumps_are_neither_copies_nor_noise(width, rate):
    rng, clump = np.random.default_rng(1), np.arange(1000) % 60
    X, y = rng.normal(size=(60, 3))[clump] + width * rng.normal(size=(1000, 3)), clump % 6
    given, test = flip_labels(y[:500], rate, random_state=0), (X[500:], y[500:])
    classifier = BLMNNClassifier("map").fit(X[:500], given)
    nearest = max(KNeighborsClassifier(k).fit(X[:500], given).score(*test) for k in (1, 5))
    assert classifier.score(*test) > nearest - 0.02
    assert classifier.noise_rate_ == pytest.approx(rate, abs=0.05)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_one_way_errors_are_found_in_a_small_set(n_classes):
    X, y = blobs(60 * n_classes, 4, n_classes, separation=1.5 if n_classes == 2 else 2.5)
    given = y.copy()
    given[np.flatnonzero(y == 0)[:20]] = 1
    model = BLMNN("map").fit(X, given)
    assert average_precision_score(given != y, model.mislabel_proba_) > 0.8
    assert model.noise_matrix_[0, 1] > 0.2 > 2 * model.noise_matrix_[1, 0]


def test_a_small_class_inside_large_ones_gives_no_sure_suspects():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 4))
    grade = np.digitize(X[:, 0] + 0.6 * rng.standard_t(2, 800), [0, 1.6])
    assert np.mean(BLMNN("map").fit(X, grade).mislabel_proba_ > 0.9) < 0.005


@pytest.mark.parametrize("habit", [[1, 0, 2], [1, 2, 0], [1, 1, 2]], ids=["swap", "cycle", "merge"])
def test_checked_rows_undo_an_error_that_most_annotators_share(habit):
    X, y = blobs(300)
    seen = y, np.take(habit, y), np.take(habit, y)
    answers = np.column_stack([flip_labels(each, 0.1, random_state=at) for at, each in enumerate(seen)])
    model = BLMNN("map").fit(X, y, answers=answers, trusted=np.arange(len(X)) < 40)
    assert np.mean(model.inferred_labels_ != y) < 0.03


def test_checking_only_the_suspects_does_not_turn_the_classes_round():
    X, y = blobs(400, 4, 2, separation=2)
    given = flip_labels(y, 0.2, random_state=0)
    checked = np.isin(np.arange(len(X)), np.flatnonzero(given != y)[:40])
    model = BLMNN("map").fit(X, y, answers=given[:, None], trusted=checked)
    assert np.mean(model.inferred_labels_ == y) > 0.95


def test_suspects_that_are_found_right_do_not_clear_the_others():
    X, y = blobs(600, separation=4)
    given = flip_labels(y, 0.2, random_state=0)
    found_right, others = np.split(np.flatnonzero(given != y), [20])
    checked = np.isin(np.arange(len(X)), found_right)
    assert BLMNN("map").fit(X, given, trusted=checked).mislabel_proba_[others].mean() > 0.85


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_classifier_sees_columns_beyond_the_working_axes_and_saves_them(convert, tmp_path):
    rng, y = np.random.default_rng(0), np.arange(1200) % 80
    X = rng.normal(size=(80, 60))[y] + rng.normal(size=(1200, 60))
    X, X_test = convert(X[:800]), X[800:]
    classifier = BLMNNClassifier("map", max_dims=8).fit(X, y[:800])
    within = KNeighborsClassifier().fit(classifier.metric_.transform(X), y[:800])
    assert (
        classifier.score(X_test, y[800:]) > 0.9 > within.score(classifier.metric_.transform(X_test), y[800:])
    )
    classifier.save(tmp_path / "model.npz", rows=True)
    again = load(tmp_path / "model.npz").predict_proba(sparse.csr_array(X_test))
    np.testing.assert_allclose(again, classifier.predict_proba(X_test), atol=1e-6)


# A part's one row of a class can be neither predicted nor halved.
@pytest.mark.filterwarnings("ignore:The features do not tell", "ignore:Too few rows to calibrate")
def test_coverage_is_checked_on_the_parts_that_hold_a_rare_class():
    X, y = np.random.default_rng(0).normal(size=(400, 3)), (np.arange(400) < 7).astype(int)
    found = check_coverage(BLMNN(), X + 6 * y[:, None], y, n_sets=8, levels=[0.9])
    assert found["observed"].between(0.3, 1).all()
    with pytest.raises(ValueError, match=r"only [12] of 8 training sets.*Add rows of the rare"):
        check_coverage(BLMNN(), X, np.arange(400) < 2, n_sets=8)
