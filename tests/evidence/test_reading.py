"""Rows, people and levels are never read as one another."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, LongAnswers
from bayesdml.evidence.reading import find_names, read_groups, read_indices
from bayesdml.evidence.registry import by_position

examples = settings(max_examples=40, deadline=None, derandomize=True)
X, Y = blobs(30, 3, 2, separation=4.0)
FORMS = {
    "list": np.ndarray.tolist,
    "floats": lambda rows: rows.astype(float),
    "objects": lambda rows: rows.astype(object),
    "nullable": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "arrow types": lambda rows: pd.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
    "arrow": lambda rows: pa.table(pd.DataFrame(rows)),
    "polars": pl.DataFrame,
    "series of tuples": lambda rows: pd.Series(list(map(tuple, rows))),
}


@examples
@given(st.data(), st.sampled_from(list(FORMS)), st.booleans())
def test_numbers_take_the_one_reading_that_fits(data, form, are_ids):
    index = np.array(data.draw(st.lists(st.integers(0, 9), min_size=5, max_size=8, unique=True)))
    meant = np.array(data.draw(st.lists(st.integers(0, len(index) - 1), min_size=6, max_size=6))).reshape(
        3, 2
    )
    named, frame = index[meant] if are_ids else meant, pd.DataFrame(index=index)
    arguments = {"similar": FORMS[form](named[:1]), "dissimilar": FORMS[form](named[1:])}
    if np.isin(named, index).all() and named.max() < len(index) and (index[named] != named).any():
        with pytest.raises(ValueError, match=r"reset_index.*astype\(str\)"):
            by_position(frame, arguments)
        if are_ids:
            arguments = {"similar": named[:1].astype(str), "dissimilar": named[1:].astype(str)}
        else:
            frame = frame.reset_index(drop=True)
    found = by_position(frame, arguments)
    assert (
        np.vstack([read_indices(found[name], len(index), 2, name) for name in found]).tolist()
        == meant.tolist()
    )


@pytest.mark.parametrize("first", [1, 2**60])
def test_every_estimator_follows_ids(first):
    ids = first + np.arange(30)
    triplets = np.column_stack([np.arange(30), (np.arange(30) + 2) % 30, (np.arange(30) + 1) % 30])
    pairs = {"similar": triplets[:, :2], "dissimilar": triplets[:, ::2]}
    ddml = DDML(diversity=0.1, prior_precision=0.01)
    for model, evidence in ((LMNN(), {"triplets": triplets}), (ddml, pairs), (BLMNN("paper"), pairs)):
        expected = model.fit(pd.DataFrame(X), **evidence).components_
        named = {name: ids[rows].tolist() for name, rows in evidence.items()}
        np.testing.assert_array_equal(model.fit(pd.DataFrame(X, ids), **named).components_, expected)
    answers = LongAnswers(ids[::-1], ["one"] * 30, Y[::-1])
    assert (BLMNNClassifier("map").fit(pd.DataFrame(X, ids), answers=answers).predict(X) == Y).mean() > 0.9


def test_an_index_that_repeats_leaves_positions_and_an_unknown_id_is_named():
    twice = pd.DataFrame(index=[0, 1, 2, 0, 1, 2])
    assert by_position(twice, {"similar": [[0, 1]]})["similar"].tolist() == [[0, 1]]
    with pytest.raises(ValueError, match=r"similar\[1\] holds '12', which is not in the index"):
        by_position(pd.DataFrame(index=[10, 11]), {"similar": [[10, 11], [11, 12]]})


@pytest.mark.parametrize("form", FORMS)
def test_a_blank_position_is_named_by_its_row(form):
    rows = np.where(np.arange(12).reshape(4, 3) == 7, np.nan, np.arange(12).reshape(4, 3))
    for first in (0, 100):
        with pytest.raises(ValueError, match=r"triplets\[2\] has a blank"):
            LMNN().fit(pd.DataFrame(X[:12], first + np.arange(12)), triplets=FORMS[form](first + rows))


@examples
@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=6, unique=True), st.data())
def test_a_name_is_the_same_as_a_number_and_as_text(numbers, data):
    forms = st.sampled_from([int, float, str, "{:013}".format, "{}.0".format])
    known, asked = (np.array(list(map(data.draw(forms), numbers))) for _ in range(2))
    assert find_names(known[1:], asked).tolist() == list(range(-1, len(numbers) - 1))


def test_names_that_differ_stay_apart_and_blanks_are_nobody():
    assert find_names(["07", "007", "p1"], np.array(["007", "7", "P1"])).tolist() == [1, -1, -1]
    assert len(set(read_groups(["a", "a", "", " ", "", None], 6))) == 5
    with pytest.raises(ValueError, match="labels is missing at row 1"):
        LMNN().fit(X, Y).gallery(X[:2], ["one", ""])
    with pytest.raises(ValueError, match="Answer 1 has no annotator"):
        BLMNN().fit(X, answers=LongAnswers([0, 1], ["one", " "], [0, 1]))
