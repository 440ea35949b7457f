"""Labels and answers as exports and other libraries hand them over."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, LongAnswers
from bayesdml.evidence.reading import is_marked

X, Y = blobs(90, 4, 3, separation=4.0)
NAMES = np.array(["ash", "elm", "oak"])[Y]
IS_GAP = np.random.default_rng(0).random((90, 3)) < 0.4


def fitted(**evidence):
    return BLMNN("map", calibrate=False).fit(X, **evidence)


@pytest.fixture(scope="module")
def clean():
    return fitted(answers=pd.DataFrame(np.tile(NAMES, (3, 1)).T).mask(IS_GAP))


def test_blank_and_spelled_gaps_are_no_answers(clean):
    found = [fitted(answers=np.where(IS_GAP, blank, NAMES[:, None])) for blank in ("", " ")]
    with pytest.warns(UserWarning, match="'NA' is taken for no answer"):
        found.append(fitted(answers=np.where(IS_GAP, "NA", NAMES[:, None])))
    for model in found:
        np.testing.assert_array_equal(model.label_proba_, clean.label_proba_)


def test_a_repeated_line_is_no_second_opinion(clean):
    who, rows = (np.r_[each, each[:20]] for each in np.nonzero(~IS_GAP.T))
    with pytest.warns(UserWarning, match="left out 20 lines repeating"):
        model = fitted(answers=LongAnswers(rows, who, NAMES[rows]))
    np.testing.assert_array_equal(model.label_proba_, clean.label_proba_)


def test_an_arrow_table_of_answers_keeps_its_names_and_integers(clean):
    model = fitted(
        answers=pa.table({name: pa.array(Y, mask=gap) for name, gap in zip("uvw", IS_GAP.T, strict=True)})
    )
    assert model.annotators_.index.tolist() == list("uvw") and model.classes_.dtype.kind == "i"
    np.testing.assert_array_equal(model.label_proba_, clean.label_proba_)


def test_minus_one_is_no_label_where_it_looks_like_a_gap():
    gapped = np.where(IS_GAP, -1, Y[:, None])
    for evidence in ({"answers": gapped}, {"answers": gapped.clip(-1, 1)}, {"y": gapped[:, 0]}):
        count = (next(iter(evidence.values())) == -1).sum()
        with pytest.warns(UserWarning, match=f"'-1' .* {count} .*unlabeled=None"):
            assert fitted(**evidence).classes_[0] == 0
    assert fitted(answers=np.c_[Y, Y] - 1).classes_.tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("labels", "gaps"),
    [
        (["ash", "elm", "N/A", "null", "?", "NA", "#REF!", "-1", " "], 7),
        (["mild", "severe", "None", "unknown"], 0),
        (["EU", "SA", "AS", "NA", "N/A"], 1),
        (["+", "-"], 0),
        ([0, 1, 2, -1], 1),
        ([1.0, 2.0, -1.0, np.nan], 2),
        ([0, 1, -1], 0),
        ([1, -1], 0),
        ([-2, 0, 2, -1], 0),
        ([0.5, 2.0, 3.0, -1.0], 0),
    ],
)
def test_what_counts_as_no_label(labels, gaps):
    assert is_marked(np.array(labels), "auto").tolist() == [False] * (len(labels) - gaps) + [True] * gaps


def test_a_score_reads_gaps_as_the_fit_did_and_none_makes_them_a_class():
    given = np.where(Y == 2, -1, Y + 1)
    kept = BLMNNClassifier("map", unlabeled=None).fit(X, given)
    assert kept.classes_.tolist() == [-1, 1, 2]
    assert kept.set_params(unlabeled="auto").score(X, np.where(Y == 0, -1, given)) < 0.7
    with pytest.warns(UserWarning, match="'-1' in"):
        model = BLMNNClassifier("map").fit(X, np.where(IS_GAP[:, 0], -1, Y))
    assert model.score(X, np.where(Y == 2, -1, Y)) > 0.95
    with pytest.raises(ValueError, match=r"missing label .* row 2"):
        BLMNN(unlabeled=None).fit(X, np.where(np.arange(90) == 2, np.nan, Y))


def test_a_blank_label_is_none():
    y = np.where(np.arange(90) % 10, NAMES, "")
    for estimator in (BLMNNClassifier("map"), LMNN(), DDML(diversity=0.1, prior_precision=0.01)):
        with pytest.warns(UserWarning, match="y: the label is blank in 9 of 90 rows"):
            assert estimator.fit(X, y).score(X, y) > 0.9
    assert BLMNN("map", unlabeled="").fit(X, y).classes_.tolist() == ["ash", "elm", "oak"]
    with pytest.raises(ValueError, match="blank in 9 of 90 rows, first at row 0"):
        estimator.calibrate_matching(X, y)


def test_answers_go_through_cross_validation_and_y_only_scores():
    pipeline = make_pipeline(StandardScaler(), BLMNNClassifier("map"))
    params = {"blmnnclassifier__answers": (np.c_[Y, Y] + 1) % 3}
    with pytest.warns(UserWarning, match="y is not learned from"):
        assert cross_val_score(pipeline, X, Y, cv=2, params=params, error_score="raise").max() < 0.05
    params = {"blmnnclassifier__answers": np.c_[Y, Y], "blmnnclassifier__trusted": []}
    assert cross_val_score(pipeline, X, Y, cv=2, params=params, error_score="raise").min() > 0.95


RAGGED = [[label, 2][: 1 + at % 2] for at, label in enumerate(Y)]


@pytest.mark.parametrize(
    "y", [RAGGED, pd.Series(RAGGED), list(map(set, RAGGED)), np.eye(3)[Y], sparse.csr_array(np.eye(3)[Y])]
)
def test_several_labels_for_a_row_are_refused(y):
    with pytest.raises(ValueError, match="multi-label targets are not supported"):
        fitted(y=y)


@pytest.mark.parametrize("dtype", ["datetime64[D]", "datetime64[ns]", object])
def test_dates_are_scored_as_any_labels_are(dtype):
    days = Y.astype("datetime64[D]").astype(dtype)
    by_day, by_number = (BLMNNClassifier("map").fit(X, each) for each in (days, Y))
    assert by_day.score(X, days) == by_number.score(X, Y) > 0.9
    assert by_day.metric_.score(X, days) == by_number.metric_.score(X, Y)
    with pytest.warns(UserWarning, match="No label in y is a class"):
        assert by_day.score(X, NAMES) == 0
