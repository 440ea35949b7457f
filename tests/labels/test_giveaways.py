"""A column that tells the label by itself does not vouch for it, and is still learned from."""

import numpy as np
import pandas as pd
import pytest
from toys import blobs

import bayesdml
from bayesdml import BLMNN, BLMNNClassifier
from bayesdml.evaluation import flip_labels


def test_labels_are_judged_without_a_column_that_gives_them_away():
    rows, truth = blobs(150, 4, 3, separation=4.0)
    frame, given = pd.DataFrame(rows, columns=list("abcd")), flip_labels(truth, 0.15, random_state=0)
    queued = frame.assign(queue=[f"q{label}{at % 2}" for at, label in enumerate(given)])
    with pytest.warns(UserWarning, match="'queue' tells the label by itself, so labels are judged without"):
        model = BLMNN("map").fit(queued, given)
    np.testing.assert_allclose(model.mislabel_proba_, BLMNN("map").fit(frame, given).mislabel_proba_)
    assert model.mislabel_proba_[given != truth].mean() > 0.7


def test_the_classifier_and_unlabelled_rows_keep_a_subclass(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.normal(size=300), "kind": rng.choice(list("uvwxyz"), 300)})
    truth = pd.factorize(frame.kind)[0] % 3
    given = np.where(np.arange(200) < 30, -1, truth[:200])
    with pytest.warns(UserWarning, match="'kind' tells the label by itself"):
        model = BLMNNClassifier("map", unlabeled=-1).fit(frame[:200], given)
    assert (model.inferred_labels_ == truth[:200]).mean() > 0.97
    model.save(tmp_path / "model.npz", rows=True)
    assert bayesdml.load(tmp_path / "model.npz").score(frame[200:], truth[200:]) > 0.97


def test_labels_that_were_cut_from_an_amount_are_not_doubted():
    amount, noise = np.random.default_rng(1).normal(size=(2, 300))
    frame, truth = (
        pd.DataFrame({"amount": amount, "proxy": amount + noise / 2}),
        np.digitize(amount, [-0.5, 0.5]),
    )
    with pytest.warns(UserWarning, match="'amount' .* as if the classes were cut from it"):
        assert (BLMNN("map").fit(frame, truth).inferred_labels_ != truth).sum() <= 3
