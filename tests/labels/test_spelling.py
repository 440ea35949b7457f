"""Misspelt labels are suspected, and real rare classes are not."""

import numpy as np
import pytest
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier
from bayesdml.labels.spelling import intended_classes

X, CODES = blobs(240, 4, 3, separation=4.0)
RETAIL, WHOLESALE = np.flatnonzero(CODES == 0), np.flatnonzero(CODES == 1)


def labelled(common="Retail"):
    return np.array([common, "Wholesale", "Public"], dtype=object)[CODES]


def meant(labels, rows=X):
    names, codes = np.unique(labels, return_inverse=True)
    return dict(zip(names, names[intended_classes(names, codes, rows)], strict=True))


@pytest.mark.parametrize(
    ("common", "slip"),
    [
        *(
            ("Retail", slip)
            for slip in ("Retial", "retail", "Retaill", "Retal", "Retall", "RETAIL.", " Retail")
        ),
        ("Retail", "\uff32\uff45\uff54\uff41\uff49\uff4c"),
        ("Caf\u00e9", "cafe"),
        ("Small business", "small-business"),
        ("Small business", "Small busines"),
        ("SKU-101", "sku 101"),
        ("Manufacturing", "Manufactoringg"),
        ("Small business", "Smallbusines"),
    ],
)
def test_a_slip_is_taken_for_the_class_that_its_rows_lie_among(common, slip):
    labels = labelled(common)
    labels[RETAIL[:2]] = slip
    assert meant(labels)[slip] == common


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("SKU-101", "SKU-102"),
        ("Type A", "Type B"),
        ("cat", "car"),
        ("A+", "A-"),
        ("A", "A-"),
        ("1", "-1"),
        ("1.5", "1-5"),
        (">50K", "<=50K"),
        ("C", "C#"),
        ("Stage III", "Stage IIIA"),
        ("Henry VIII", "Henry VII"),
        ("Hypertension", "Hypotension"),
        ("Supervised", "Unsupervised"),
        ("Typical", "Atypical"),
        ("Retail", "Rental"),
    ],
)
def test_a_name_that_means_something_else_is_kept(common, rare):
    labels = labelled(common)
    labels[RETAIL[:2]] = rare
    assert meant(labels)[rare] == rare


def test_a_similar_name_is_kept_if_its_rows_lie_apart_or_are_many():
    labels, rows = labelled(), X.copy()
    labels[RETAIL[:4]] = "Detail"
    rows[RETAIL[:4], 2] += 9
    assert meant(labels, rows)["Detail"] == "Detail"
    labels[RETAIL[:30]] = "Detail"
    assert meant(labels)["Detail"] == "Detail"


def test_a_fit_suspects_the_slips_and_never_predicts_them():
    labels, rows = labelled(), X.copy()
    slips = [*RETAIL[:4], WHOLESALE[0]]
    labels[slips] = "Retial", "retail", "Retaill", "Retial", "Wholsale"
    labels[RETAIL[4:8]], rows[RETAIL[4:8], 2] = "Charity", rows[RETAIL[4:8], 2] + 9
    model = BLMNNClassifier(calibrate=False).fit(rows, labels)
    assert model.mislabel_proba_[slips].min() > 0.9 > 0.5 > model.mislabel_proba_[RETAIL[4:8]].max()
    assert model.inferred_labels_[slips].tolist() == labelled()[slips].tolist()
    assert set(model.predict(rows)) == {"Retail", "Wholesale", "Public", "Charity"}
    assert "'Wholsale' for 'Wholesale'" in str(model.metric_.diagnose())


def test_a_trusted_row_keeps_its_spelling_and_placeholders_draw_a_warning():
    labels = labelled()
    labels[RETAIL[:4]] = "Retial", "None", "None", "unknown"
    with pytest.warns(UserWarning, match="'None', 'unknown'"):
        model = BLMNN("map", calibrate=False).fit(X, labels, trusted=np.arange(240) == RETAIL[0])
    assert model.inferred_labels_[RETAIL[0]] == "Retial" and model.mislabel_proba_[RETAIL[0]] == 0


@pytest.mark.parametrize("label_noise", ["auto", None])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_spellings_in_another_case_or_spacing_are_one_class(share, label_noise):
    names = labelled("Small shop")
    others = np.array(["smallshop", "WHOLESALE ", "public"], dtype=object)[CODES]
    given = np.where(np.random.default_rng(0).random(240) < share, others, names)
    model = BLMNNClassifier("map", label_noise=label_noise).fit(X, given)
    assert len(model.classes_) == 3 and model.noise_rate_ < 0.05
    assert model.score(X, names) == model.score(X, others) > 0.95


@pytest.mark.parametrize("size", [3, 80])
def test_letters_that_the_features_tell_apart_stay_apart(size):
    rows = np.concatenate([np.flatnonzero(each == CODES)[:size] for each in range(3)])
    assert BLMNN("map").fit(X[rows], np.array(["a", "A", "b"])[CODES[rows]]).classes_.tolist() == [
        "A",
        "a",
        "b",
    ]
