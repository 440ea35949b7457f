"""Every query under a kernel, against the encoded features, and again after saving."""

import numpy as np
import pandas as pd
import pytest
from identities import calibration_error, people
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.metrics import roc_auc_score

from bayesdml import BLMNNClassifier, load

X, Y = people(40, 6, seed=0)
NEW, NEW_Y = people(200, 4, seed=1)
G, IDS, Q = NEW[:48], NEW_Y[:48], NEW[48:60]


@pytest.fixture(scope="module", params=["rbf", "cosine"])
def classifier(request):
    return BLMNNClassifier(kernel=request.param).fit(X, Y)


@pytest.fixture(scope="module")
def model(classifier):
    return classifier.metric_


def test_every_distance_is_that_of_the_encoded_features(model):
    mapped = (model.encode(Q) - model.mean_) @ model.components_.T
    expected = cdist(mapped, model.transform(G))
    np.testing.assert_allclose(model.transform(Q), mapped, atol=1e-9)
    for found in (
        model.predict_distance(Q, G[:12]).mean ** 0.5,
        model.predict_distance(sparse.csr_array(Q), sparse.csr_array(G[:12])).mean ** 0.5,
        model.pair_distance(np.stack([Q, G[:12]], axis=1)),
        list(map(model.get_metric(), Q, G)),
    ):
        np.testing.assert_allclose(found, expected.diagonal(), rtol=1e-6)
    np.testing.assert_allclose(model.predict_distance(Q, G, all_pairs=True).mean, expected**2, rtol=1e-6)
    np.testing.assert_allclose(model.predict_distance(Q[0], G).mean, expected[0] ** 2, rtol=1e-6)
    gallery = model.gallery(G[:9]).add(G[9:])
    np.testing.assert_allclose(gallery.kneighbors(Q, 3)[0], np.sort(expected)[:, :3], rtol=1e-6)
    np.testing.assert_allclose(
        model.kneighbors(Q)[0], np.sort(cdist(mapped, model.transform(X)))[:, :5], 1e-4
    )


def test_probabilities_are_shares_of_the_drawn_distances(model):
    draws = model.predict_distance(Q[0], G).sample(1500, random_state=0)
    proba, found = model.gallery(G).neighbor_proba(Q[0], 3, n_candidates=6, n_draws=1500)
    np.testing.assert_allclose(proba[0], (draws.argsort().argsort() < 3).mean(axis=0)[found[0]], atol=0.07)
    near, far = found[0, 1:-1], found[0, 2:]
    expected = (draws[:, near] < draws[:, far]).mean(axis=0)
    np.testing.assert_allclose(model.prob_closer(Q[0], G[near], G[far]), expected, atol=0.05)
    assert (model.neighbor_proba(X[:20], 1)[0] == 1).all()


def test_decisions_hold_on_new_classes(model):
    accepted = pdist(model.transform(NEW))[pdist(NEW_Y[:, None]) > 0] <= model.match_threshold(0.01)
    assert 0.005 < accepted.mean() < 0.02
    proba = model.prob_same(np.tile(NEW[::4], (2, 1)), np.vstack([NEW[1::4], np.roll(NEW[2::4], 1, axis=0)]))
    assert calibration_error(proba, np.arange(400) < 200) < 0.06
    right, strangers = [], []
    for first in range(0, 150, 30):
        is_enrolled = (first // 30 == NEW_Y // 30) & (np.arange(len(NEW)) % 4 > 0)
        found = model.gallery(NEW[is_enrolled], NEW_Y[is_enrolled]).identify(NEW[::4][first : first + 60])
        right.append(np.mean(found.label[:30] == first + np.arange(30)))
        strangers.append(roc_auc_score(np.arange(60) >= 30, found.unknown_proba))
    assert np.mean(right) > 0.8 and np.mean(strangers) > 0.7


def answers(model):
    distance, gallery = model.predict_distance(Q, G[:12]), model.gallery(G, IDS)
    found = [distance.interval(), distance.sample(2, 0), model.prob_same(Q, G[:12]), model.match_threshold()]
    return [*found, model.prob_closer(Q, G[0], G[5]), gallery.neighbor_proba(Q), gallery.identify(Q)]


@pytest.mark.parametrize("rows", [True, False])
def test_a_saved_model_answers_as_before(model, rows, tmp_path):
    model.save(tmp_path / "model.npz", rows=rows or model.kernel == "rbf")
    for found, expected in zip(answers(load(tmp_path / "model.npz")), answers(model), strict=True):
        np.testing.assert_allclose(found, expected)


def test_a_saved_classifier_and_gallery_answer_as_before(classifier, model, tmp_path):
    assert classifier.score(X + np.random.default_rng(0).normal(0, 0.3, X.shape), Y) > 0.85
    for each in (classifier, model.gallery(G, IDS)):
        each.save(path := tmp_path / type(each).__name__, rows=True)
        pd.testing.assert_frame_equal(load(path).identify(Q), each.identify(Q))
