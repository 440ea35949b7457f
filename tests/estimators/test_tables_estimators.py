"""Every estimator takes a mixed frame, says how it read it, and is saved with it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone

import bayesdml
from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier
from bayesdml.evaluation import flip_labels, knn_accuracy


def shops(n, seed):
    """Each column tells one class from the others, so that all are needed."""
    rng = np.random.default_rng(seed)
    kind = rng.integers(5, size=n)
    frame = pd.DataFrame(
        {
            "revenue": np.where(rng.random(n) < 0.02, np.nan, rng.lognormal(6 + 5 * (kind == 0), 0.7)),
            "channel": np.where(kind == 1, "tender", rng.choice(["web", "phone", "?"], n)),
            "since": np.datetime64("2020-01-01")
            + (rng.integers(300, size=n) + 1500 * (kind == 2)).astype("m8[D]"),
            "remark": [
                f"{'bulk pallet order' if k == 3 else 'please call back'} no {rng.integers(10**6)}"
                for k in kind
            ],
        }
    )
    return frame, np.array(["large", "public", "recent", "trade", "other"])[kind]


(X, Y), (NEW, NEW_Y) = shops(240, 0), shops(80, 1)
NEW = NEW.fillna({"revenue": 400.0})


@pytest.fixture(scope="module")
def model():
    return BLMNN().fit(X, flip_labels(Y, 0.1, random_state=0))


@pytest.mark.parametrize(
    "estimator", [BLMNN(calibrate=False), LMNN(), DDML(diversity=0.1, prior_precision=0.01)]
)
def test_a_metric_learns_from_every_kind_of_column(estimator, tmp_path):
    mapped = clone(estimator).fit(pl.from_pandas(X), Y).transform(pl.from_pandas(NEW))
    fitted = clone(estimator).fit(X, Y)
    assert knn_accuracy(fitted.transform(X), Y, mapped, NEW_Y) > 0.9
    np.testing.assert_allclose(mapped, (fitted.encode(NEW) - fitted.mean_) @ fitted.components_.T, atol=1e-6)
    assert fitted.column_summary_.type.tolist() == ["amount", "category", "date", "text"]
    assert fitted.n_features_in_ == 4 and fitted.feature_names_in_.tolist() == X.columns.tolist()
    fitted.save(tmp_path / "model.npz", rows=False)
    for again in (bayesdml.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(again.transform(NEW), fitted.transform(NEW))
        pd.testing.assert_frame_equal(again.column_summary_, fitted.column_summary_)


def test_the_classifier_leaves_out_ids_and_leaks_and_does_not_need_them_later():
    frame = X.assign(key=[f"K{at}" for at in range(len(X))], checked=Y)
    with pytest.warns(UserWarning) as said:
        classifier = BLMNNClassifier(calibrate=False).fit(frame, flip_labels(Y, 0.1, random_state=0))
    assert "'key', which looks like an id" in str(said[0].message)
    assert "'checked', which repeats the label" in " ".join(classifier.metric_.diagnose().notes)
    assert classifier.column_summary_.type[["key", "checked"]].tolist() == ["ignore"] * 2
    assert classifier.score(NEW, NEW_Y) > 0.9
    with pytest.raises(ValueError, match="remark"):
        classifier.predict(NEW.drop(columns="remark"))


def test_every_query_takes_mixed_rows(model):
    complete = NEW[model._read_table(NEW, "X").seen.all(axis=1)]
    A, B = complete[:5], complete[5:10]
    expected = np.linalg.norm(model.transform(A) - model.transform(B), axis=1)
    np.testing.assert_allclose(model.predict_distance(A, B).mean, expected**2, rtol=1e-5)
    np.testing.assert_allclose(model.pair_distance(np.stack([A, B], axis=1)), expected, rtol=1e-6)
    assert model.get_metric()(A.iloc[0], B.iloc[0]) == pytest.approx(expected[0])
    assert model.kneighbors(X[7:8], 1)[1].item() == 7
    with pytest.warns(UserWarning, match=r"Q: column 'channel' .* row 0 \('fax'\)"):
        model.kneighbors(A[:1].assign(channel="fax"))


def test_bad_queries_are_named(model):
    for rows, message in [
        (NEW.assign(revenue="high"), "'revenue' cannot be read as a finite number"),
        (NEW.iloc[:, ::-1], "same order"),
        (NEW[:0], "no rows"),
        (NEW.iloc[0], "one row"),
        (sparse.eye_array(4), "sparse"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.transform(rows)


def test_a_complete_frame_of_numbers_is_read_as_it_is_with_a_blank():
    rng, codes = np.random.default_rng(0), pd.factorize(Y)[0]
    complete = pd.DataFrame({"revenue": X.revenue.fillna(1), "size": rng.normal(size=len(X))})
    complete = complete.assign(zip=rng.integers(3, size=len(X)), line=np.arange(len(X)), team=7 * codes)
    holed = complete.assign(size=complete["size"].mask(complete.index == 0))
    with pytest.warns(UserWarning, match="left out column"):
        whole, with_blank = LMNN().fit(complete, Y), LMNN().fit(holed, Y)
    for model in (whole, with_blank):
        assert model.column_summary_.type.tolist() == ["amount", "number", "category", "ignore", "ignore"]
    np.testing.assert_allclose(whole.encode(complete), with_blank.encode(complete), atol=0.03)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (np.random.default_rng(0).exponential(size=(len(X), 51)), {}),
        (np.random.default_rng(0).random((len(X), 51)) < 0.5, {}),
        (np.random.default_rng(0).exponential(size=(len(X), 3)), {"column_scaling": "none"}),
    ],
    ids=["wide", "flags", "unscaled"],
)
def test_an_embedding_stands_as_it_is_unless_it_hides_an_id_or_the_label(rows, settings):
    frame = pd.DataFrame(rows).add_prefix("x")
    read = BLMNN(**settings)._read
    np.testing.assert_array_equal(read(frame, y=Y)[0], rows)
    if rows.dtype != bool:
        for column in (np.arange(len(X))[::-1], pd.factorize(Y)[0] / 10):
            with pytest.warns(UserWarning, match="left out column 'more'"):
                assert read(frame.assign(more=column), y=Y)[0].shape == rows.shape


def test_the_cosine_of_a_frame_ignores_its_rows_lengths():
    frame = pd.DataFrame(np.random.default_rng(0).exponential(size=(len(X), 3)) + pd.factorize(Y)[0][:, None])
    model = BLMNN("map", kernel="cosine", label_noise=None).fit(frame, frame[0] > frame[1])
    np.testing.assert_allclose(model.transform(frame / 2), model.transform(frame))


def test_an_array_is_used_as_it_stands_unless_given_a_type():
    numbers = pd.DataFrame({"revenue": np.log(X.revenue.fillna(1)), "zip": np.arange(len(X)) % 3})
    plain = LMNN().fit(numbers.to_numpy(), Y)
    np.testing.assert_array_equal(plain.encode(numbers.to_numpy()), numbers)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        plain.transform(numbers.assign(zip=np.nan).to_numpy())
    typed = LMNN(column_types={"zip": "category"}).fit(numbers, Y)
    by_position = LMNN(column_types={1: "category"}).fit(numbers.to_numpy(), Y)
    assert typed.encode(numbers).shape == (len(X), 4)
    np.testing.assert_array_equal(by_position.encode(numbers.to_numpy()), typed.encode(numbers))
    assert pickle.loads(pickle.dumps(by_position)).column_types == {1: "category"}


def test_a_damaged_encoder_is_refused(model):
    document = model._document()
    document["fitted"]["columns"]["encoder"]["columns"][1]["code"]["levels"].pop()
    with pytest.raises(ValueError, match=r"do(es)? not fit|points outside the features"):
        BLMNN._from_document(document)


def test_a_column_that_repeats_the_answers_is_left_out():
    answers = np.column_stack([flip_labels(Y, 0.1, random_state=seed) for seed in range(3)])
    with pytest.warns(UserWarning, match="left out column 'consensus'"):
        BLMNN("map", calibrate=False).fit(X.assign(consensus=Y), answers=answers)


def test_an_id_that_repeats_becomes_the_groups():
    rng, who = np.random.default_rng(0), np.arange(300) // 6
    truth, rows = who % 2, rng.normal(size=(50, 5))[who] + 0.2 * rng.normal(size=(300, 5))
    rows[:, 0] += 5 * truth
    given, frame = np.where(who < 6, 1 - truth, truth), pd.DataFrame(rows, columns=list("abcde"))
    with pytest.warns(UserWarning, match="'visitor_id', which looks like an id.* are a group"):
        model = BLMNN("map").fit(frame.assign(visitor_id=who), given)
    np.testing.assert_array_equal(
        model.mislabel_proba_, BLMNN("map").fit(frame, given, groups=who).mislabel_proba_
    )
    assert model.mislabel_proba_[who < 6].mean() > 0.5
