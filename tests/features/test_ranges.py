"""A batch far outside what the fit saw is refused, a few far rows are named, and ordinary rows are not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

import bayesdml
from bayesdml import LMNN
from bayesdml.features.columns import Ranges

RNG = np.random.default_rng(0)
Y = np.arange(120) % 2
FRAME = pd.DataFrame({"noise": RNG.normal(size=120), "rate": RNG.integers(2, 15, 120) + 30 * Y})


@pytest.mark.parametrize(
    "rate",
    [FRAME.rate.map("{}%".format), FRAME.rate * 1000, FRAME.rate + 273],
    ids=["percent", "grams", "kelvin"],
)
def test_a_column_of_a_mixed_table_in_other_units_is_refused(rate):
    mixed = FRAME.assign(shop=RNG.choice(["north", "south"], 120))[["shop", "noise", "rate"]]
    model, message = (
        LMNN().fit(mixed, Y),
        "X: the values in column 'rate' lie far outside.*had about 2.* to 4",
    )
    with pytest.raises(ValueError, match=message):
        model.transform(mixed.assign(rate=rate))
    with pytest.warns(UserWarning, match=message):
        model.transform(mixed.assign(rate=rate).drop_duplicates("rate")[:9])
    model.transform(mixed.assign(rate=mixed.rate.where(mixed.index >= 5, 1e6)))


def test_a_rare_class_that_lies_far_from_the_rest_is_not_refused():
    rows = RNG.normal(size=(3000, 1))
    rows[:12] += 500
    ranges = Ranges.fit(rows)
    assert len(ranges.far_columns(rows[:12])) and not ranges.is_beyond(rows[:12, 0], 0)
    assert ranges.is_beyond(10 * rows[:12, 0], 0)


def test_an_array_is_checked_also_by_a_saved_model_which_keeps_no_cell(tmp_path):
    X = RNG.normal(size=(120, 3)) + Y[:, None]
    model = LMNN().fit(X, Y)
    model.save(tmp_path / "model.npz", rows=False)
    for each in (model, bayesdml.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        for rows in (X * [1, 0.01, 1], X[:1] + np.array([0, 1000, 0])):
            with pytest.warns(UserWarning, match="column '1' lie far outside"):
                each.transform(rows)
        with pytest.raises(ValueError, match="column '1' lie far outside"):
            each.transform(X * [1, 1000, 1])
    with pytest.raises(ValueError, match="pairs: the values"):
        model.pair_distance(np.stack([X, 1000 * X], axis=1))
    with np.load(tmp_path / "model.npz") as arrays:
        assert not any(np.isin(array, X).any() for array in arrays.values() if array.dtype.kind == "f")


def heavy_tails():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.lognormal(0, 1.5, 900), rng.standard_t(3, 900), rng.normal(size=(900, 200))])
    return np.c_[rows, rows[:, 0] * (rng.random(900) < 0.1)], rng.integers(30, size=900)


@pytest.mark.parametrize(
    "data", [load_digits(return_X_y=True), load_breast_cancer(return_X_y=True), heavy_tails()]
)
def test_ordinary_rows_draw_no_warning(data):
    ranges, (X, y) = Ranges.fit(data[0][::3]), (each[1::3] for each in data)
    batches = [X, *X[:, None], *(X[y == label] for label in set(y)), *np.array_split(X, len(X) // 5)]
    assert not any(len(ranges.far_columns(batch)) for batch in batches)
    assert not len(ranges.far_columns(X[[X[:, 0].argmax()] * 50]))  # one row, however often


def test_a_common_value_is_in_range_however_far_from_the_rest():
    rng = np.random.default_rng(0)
    rows = (rng.normal(1000, 1, 900) * (rng.random(900) < 0.7))[:, None]
    ranges = Ranges.fit(rows)
    assert not len(ranges.far_columns(np.zeros((3, 1))))
    assert len(ranges.far_columns(rows[:50] * 100))


def test_an_imputed_mean_in_a_mostly_zero_column_is_no_change_of_units():
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 2, 2000) * (rng.random(2000) < 0.1)
    ranges, imputed = Ranges.fit(values[:, None]), np.where(rng.random(2000) < 0.3, values.mean(), 0)
    assert not ranges.is_beyond(imputed, 0) and ranges.is_beyond(values / 100, 0)
