"""Same or different, and which identity: checked on new classes from a model whose answers are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from identities import calibration_error, people, true_log_ratio
from scipy.spatial.distance import pdist
from scipy.special import expit, logit, softmax
from scipy.stats import beta
from sklearn.metrics import roc_auc_score
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, load
from bayesdml.evaluation import flip_labels
from bayesdml.fitting import held_out, stages
from bayesdml.queries import identities, matching
from bayesdml.queries.match_learning import _regression

X, Y = people(60, 8, seed=0)
NEW, NEW_Y = people(600, 6, seed=1)
A, B = np.vstack([NEW[0::6], NEW[2::6]]), np.vstack([NEW[1::6], np.roll(NEW[3::6], 1, axis=0)])
IS_SAME = np.arange(len(A)) < len(A) / 2


@pytest.fixture(scope="module")
def model():
    return BLMNN().fit(X, Y)


def false_accepts(model, rows, labels, rate):
    different = pdist(labels[:, None]) > 0
    return np.mean(pdist(model.transform(rows))[different] <= model.match_threshold(rate))


def test_the_regression_recovers_a_known_log_ratio():
    rng = np.random.default_rng(0)
    same, different = (np.c_[np.ones(n), rng.normal(mean, size=n)] for mean, n in ((2, 9000), (0, 40_000)))
    np.testing.assert_allclose(_regression(same, different, [(None, None)] * 2).x, [-2, 2], atol=0.07)


def test_prob_same_is_near_the_true_probability(model):
    proba = model.prob_same(A, B, 0.5)
    assert np.abs(proba - expit(true_log_ratio(A, B, 1))).mean() < 0.06
    assert calibration_error(proba, IS_SAME) < 0.04
    np.testing.assert_allclose(model.prob_same(B, A, 0.5), proba)
    assert np.median(model.prob_same(A, A)) > 0.99 and model.prob_same(A, A).min() > 0.8
    rare = model.prob_same(A, B, base_rate=0.1)
    assert np.median(logit(rare) - logit(proba)) == pytest.approx(logit(0.1), abs=0.1)


@pytest.mark.parametrize(
    ("estimator", "noise"), [(BLMNN(), 0), (BLMNN(), 0.2), (DDML(5), 0)], ids=["clean", "noisy", "DDML"]
)
def test_thresholds_and_probabilities_hold_on_new_classes(estimator, noise):
    model = estimator.fit(X, flip_labels(Y, noise, random_state=0))
    for rate in (0.01, 0.1):
        assert 0.6 * rate < false_accepts(model, NEW[:1500], NEW_Y[:1500], rate) < 1.6 * rate
    assert calibration_error(model.prob_same(A, B), IS_SAME) < 0.06


def test_a_threshold_holds_where_the_training_pairs_mislead():
    between = np.full(60, 0.7)
    (rows, labels), (new, new_labels) = people(18, 8, 0, between), people(150, 4, 1, between)
    model = DDML(17).fit(rows, labels)
    naive = np.quantile(pdist(model.transform(rows))[pdist(labels[:, None]) > 0], 0.01)
    assert np.mean(pdist(model.transform(new)) <= naive) > 0.1
    assert 0.003 < false_accepts(model, new, new_labels, 0.01) < 0.03


def test_a_skewed_overlapping_table_is_calibrated_too():
    def table(rows):
        kind = np.where(rows[:, 0] > 0, "shop", "web")
        return pd.DataFrame({"amount": np.exp(rows[:, 3]), "visits": np.exp(rows[:, 4]), "kind": kind})

    model = DDML(3).fit(table(X), Y)
    proba = model.prob_same(table(A), table(B), 0.5)
    assert calibration_error(proba, IS_SAME) < 0.07 and roc_auc_score(IS_SAME, proba) > 0.7
    assert model.prob_same(table(A).iloc[0], table(B)[:1]) == pytest.approx(proba[0])


def enrolled(model, n_identities, count):
    rows = NEW.reshape(600, 6, -1)[:n_identities, :count]
    return model.gallery(rows.reshape(-1, 8), np.repeat(np.arange(n_identities), count)), rows.mean(axis=1)


@pytest.mark.parametrize("count", [1, 5])
def test_identify_is_near_the_true_posterior(model, count):
    (gallery, means), Q = enrolled(model, 20, count), NEW[5::6][:40]
    found = gallery.identify(Q, stranger_rate=0.3)
    odds = true_log_ratio(Q[:, None], means, count) + np.log(0.7 / 20)
    true = softmax(np.c_[odds, np.full(len(Q), np.log(0.3))], axis=1)
    assert np.abs(found["unknown_proba"] - true[:, -1]).mean() < 0.12
    assert (
        np.abs(found["proba"] - true[np.arange(len(Q)), found["label"]]).mean() < 0.15
    )  # the metric is learned
    assert (found["proba"] + found["unknown_proba"] <= 1 + 1e-12).all()


def test_pooling_an_identitys_rows_beats_its_nearest_row(model):
    gallery, Q = enrolled(model, 100, 5)[0], NEW[5::6][:100]
    found, nearest = gallery.identify(Q, stranger_rate=0), gallery.labels[gallery.kneighbors(Q, 1)[1][:, 0]]
    right = found["label"] == np.arange(100)
    assert right.mean() > np.mean(nearest == np.arange(100))
    assert abs(found["proba"].mean() - right.mean()) < 0.1 and not found["unknown_proba"].any()


def test_a_sample_stands_for_the_distant_identities_of_a_large_gallery(model, monkeypatch):
    Q = pd.DataFrame(NEW[5::6][300:500], index=np.arange(200) + 7)
    sampled = enrolled(model, 400, 2)[0].identify(Q)
    monkeypatch.setattr(identities, "_PANEL", 400)
    pd.testing.assert_frame_equal(sampled, enrolled(model, 400, 2)[0].identify(Q), atol=0.04)
    assert sampled.index.equals(Q.index)


def test_an_unknown_share_is_integrated_out(monkeypatch):
    monkeypatch.setattr(matching, "_BIASES", np.zeros(1))
    ratios, shares = (
        np.array([2.0, -1.5, -3.0, -0.5, -4.0]),
        beta.ppf((np.arange(9999) + 0.5) / 9999, 0.5, 0.5),
    )
    matched = shares[:, None] * np.exp(ratios)
    either = matched + 1 - shares[:, None]
    expected = np.average(matched / either, axis=0, weights=either.prod(axis=1))
    np.testing.assert_allclose(expit(matching.posterior_odds(ratios, None)), expected, rtol=1e-3)


def test_weak_and_slightly_biased_evidence_does_not_settle_the_share():
    ratios = np.random.default_rng(0).normal(np.repeat([0.045, -0.045], 2000), 0.3) + 0.1
    assert 0.3 < expit(matching.posterior_odds(ratios, None)).mean() < 0.8


def test_the_share_of_matches_and_of_strangers_is_estimated_from_the_batch(model):
    assert model.prob_same(A[0], B[0]) == pytest.approx(model.prob_same(A[0], B[0], 0.5))
    first, second = np.divmod(np.arange(100 * 100), 100)
    assert (
        50
        < model.prob_same(A[first], B[second]).sum()
        < 200
        < model.prob_same(A[first], B[second], 0.5).sum()
    )
    gallery, Q = enrolled(model, 20, 5)[0], NEW[5::6]
    assert gallery.identify(Q[:20])["unknown_proba"].mean() < 0.2
    assert gallery.identify(Q[:200])["unknown_proba"].mean() == pytest.approx(0.9, abs=0.07)
    pd.testing.assert_frame_equal(gallery.identify(Q[:1]), gallery.identify(Q[:1], stranger_rate=0.5))


def test_a_classifier_of_two_overlapping_classes_knows_a_row_like_no_other():
    rows, labels = blobs(300, 4, 2, separation=0.7)
    classifier = BLMNNClassifier().fit(rows[:200], labels[:200])
    Q = np.vstack([rows[200:], 15 * rows[200:210]])
    with pytest.warns(UserWarning, match="Too few classes.*there are 2"):
        found = classifier.identify(Q, stranger_rate=0.1)
    assert found["unknown_proba"][:100].mean() < 0.15 and found["unknown_proba"][100:].min() > 0.9
    np.testing.assert_array_equal(found["label"], classifier.predict(Q))
    np.testing.assert_allclose(
        found["proba"], classifier.predict_proba(Q).max(1) * (1 - found["unknown_proba"])
    )


def test_refits_wait_for_first_use_or_a_save_and_run_once(monkeypatch, tmp_path):
    model, refits, refit = BLMNN().fit(X, Y), [], stages.refit
    assert model.calibrated_  # the error bars have refits of their own
    monkeypatch.setattr(stages, "refit", lambda *given: refits.append(given[2]) or refit(*given))
    copy = pickle.loads(pickle.dumps(model))
    model.gallery(A).kneighbors(B)
    assert not refits
    model.save(tmp_path / "light.npz", rows=False)
    light, proba = load(tmp_path / "light.npz"), model.prob_same(A, B)
    np.testing.assert_array_equal(light.prob_same(A, B), proba)
    assert light.match_threshold() == model.match_threshold()
    pd.testing.assert_frame_equal(light.gallery(A).identify(B[:9]), model.gallery(A).identify(B[:9]))
    assert len(refits) == 3 and all(sum(label in each.labels for each in refits) == 2 for label in range(60))
    np.testing.assert_allclose(copy.prob_same(A, B), proba)


def test_a_model_that_keeps_no_rows_is_calibrated_before_it_is_pickled():
    model = DDML(5).fit(X, Y)
    assert pickle.loads(pickle.dumps(model)).match_threshold() == model.match_threshold()


def test_a_fit_without_classes_is_calibrated_on_the_users_rows():
    first = np.arange(0, len(X), 2)
    model = LMNN().fit(X, triplets=np.c_[first, first + 1, np.roll(first, 9)])
    gallery = model.gallery(A)
    with pytest.raises(ValueError, match="calibrate_matching"):
        gallery.identify(B)
    with pytest.raises(ValueError, match="there are 2 and 4"):
        model.calibrate_matching(X[6:10], Y[6:10])
    model.calibrate_matching(*people(150, 3, seed=2))
    assert 0.006 < false_accepts(model, NEW[:1500], NEW_Y[:1500], 0.01) < 0.016
    assert gallery.identify(A[:5])["label"].tolist() == [0, 1, 2, 3, 4]


def test_rates_that_cannot_be_met_are_named(model):
    with pytest.raises(ValueError, match="too small to measure"):
        model.match_threshold(1e-7)
    for query in (lambda: model.match_threshold(1), lambda: model.prob_same(A, B, 0)):
        with pytest.raises(ValueError, match="_rate must be"):
            query()
    coarse = DDML(3, diversity=0.1, prior_precision=0.01).fit(np.sign(X[:, :3]), Y)
    with pytest.warns(UserWarning, match="exactly that distance"):
        coarse.match_threshold(0.01)


def test_a_large_fit_is_sampled_by_whole_classes():
    labels = np.r_[np.repeat(np.arange(2000), 5), np.arange(2000, 9000), np.full(10_000, 9000), -1]
    chosen = held_out.sample_rows(labels, np.random.default_rng(0))
    sizes = np.bincount(labels[chosen])
    assert len(set(chosen)) == 6000 and not sizes[2000:9000].any() and set(sizes) <= {0, 5, 20}


def test_a_point_metric_is_calibrated_wherever_the_rows_lie():
    proba = LMNN().fit(X + 500, Y).prob_same(A + 500, B + 500)
    assert np.abs(proba - expit(true_log_ratio(A, B, 1))).mean() < 0.08


def test_copies_do_not_pass_for_pairs_of_one_class(model):
    repeated = BLMNN(calibrate=False).fit(np.tile(X, (4, 1)), np.tile(Y, 4))
    assert np.abs(repeated.prob_same(A, B) - expit(true_log_ratio(A, B, 1))).mean() < 0.06
    assert repeated._matching_.matcher.usual == pytest.approx(model._matching_.matcher.usual, rel=0.1)


def test_with_few_classes_a_group_is_held_out_whole():
    labels, groups = np.repeat([0, 1], 60), np.random.default_rng(0).integers(9, size=120)
    folds = np.array(list(held_out._folds(labels, 0 * labels, groups, np.random.default_rng(0))))
    assert (folds.sum(axis=0) == 1).all() and [len(set(groups[fold])) for fold in folds] == [3, 3, 3]
