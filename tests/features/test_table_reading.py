"""Cells are read as numbers, dates or vectors, however they are written or stored."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mixed import FRAME, LABELS, N, encoded, features, fitted, read_as

from bayesdml import LMNN, load
from bayesdml.features.table.parsing import date_order, parse_dates, parse_number
from bayesdml.features.table.reading import is_plain, stacked

RNG = np.random.default_rng(1)


def as_polars(frame):
    return pl.from_pandas(frame).with_columns(
        pl.col("channel").cast(pl.Categorical), pl.col("signup").dt.date()
    )


SAME = {
    "text": lambda frame: frame.astype(object).map(str),
    "nullable types": lambda frame: frame.convert_dtypes(),
    "arrow types": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object).assign(revenue=[Decimal(str(x)) for x in frame.revenue]),
    "categorical": lambda frame: frame.assign(channel=pd.Categorical(frame.channel.replace("", None))),
    "time zone": lambda frame: frame.assign(
        signup=frame.signup.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "periods": lambda frame: frame.assign(signup=frame.signup.dt.to_period("D")),
    "day first": lambda frame: frame.assign(signup=frame.signup.dt.strftime("%d/%m/%Y")),
    "money": lambda frame: frame.assign(revenue=frame.revenue.map("${:,.2f}".format)),
    "other units": lambda frame: frame.assign(revenue=frame.revenue * 1e-9, size=frame["size"] * 1e200),
    "missing in words": lambda frame: frame.assign(
        channel=frame.channel.where(frame.channel != "", np.resize(["?", "N/A", "null"], N)),
        size=frame["size"].astype(object).fillna("-"),
    ),
    "sparse": lambda frame: frame.assign(
        active=pd.arrays.SparseArray(frame.active), size=pd.arrays.SparseArray(frame["size"])
    ),
    "arrow views": lambda frame: frame.assign(
        channel=pd.arrays.ArrowExtensionArray(pa.array(frame.channel.tolist(), pa.string_view()))
    ),
    "polars": as_polars,
    "arrow": pa.table,
}


@pytest.mark.parametrize("form", SAME)
def test_the_form_of_a_table_does_not_matter(form):
    other, expected = SAME[form](FRAME), features(FRAME)
    np.testing.assert_allclose(features(other), expected, atol=1e-5)
    if form != "other units":
        np.testing.assert_allclose(encoded(fitted(FRAME)[0], other)[0], expected, atol=1e-5)


def test_only_finite_numbers_are_plain():
    numbers = FRAME[["revenue", "active"]]
    assert (
        is_plain(numbers)
        and is_plain(numbers.convert_dtypes())
        and is_plain(numbers[["revenue"]].astype(str))
    )
    for column in (FRAME["size"], FRAME.channel, FRAME.signup, pd.Categorical(LABELS), np.inf, pd.NA):
        assert not is_plain(numbers.assign(more=column))
        assert not is_plain(numbers.astype(pd.SparseDtype(float)).assign(more=column))


def test_a_column_of_vectors_is_read_as_its_numbers(tmp_path):
    V = RNG.normal(size=(N, 5)) * [9, 3, 1, 1, 1] + LABELS[:, None]
    frame = pd.DataFrame({"v": [row if at % 2 else row.tolist() for at, row in enumerate(V)]})
    model = LMNN(random_state=0).fit(frame, LABELS)
    np.testing.assert_allclose(model.encode(frame), V, rtol=1e-6)  # alone, they keep their cosines
    beside = LMNN(random_state=0).fit(mixed := frame.assign(x=RNG.normal(size=N)), LABELS).encode(mixed)
    np.testing.assert_allclose(beside[:, :5], (V - V.mean(0)) / V.var(0).sum() ** 0.5, atol=1e-6)
    model.save(tmp_path / "model.npz")
    queries = pd.DataFrame({"v": [V[0], None, V.mean(axis=0)]})
    mapped = load(tmp_path / "model.npz").transform(queries)
    np.testing.assert_allclose(mapped, [model.transform(frame)[0], 0 * mapped[0], 0 * mapped[0]], atol=1e-6)
    assert model._read_table(queries, "Q").seen[:, 0].tolist() == [True, False, True]
    for cell in ([1.0, 2.0], "text", [1, 2, 3, 4, np.nan]):
        with pytest.raises(ValueError, match="'v' holds lists of 5 finite numbers, but not in row 1"):
            model.transform(pd.DataFrame({"v": [V[0], cell]}))


VECTOR_TEXTS = {
    "python": lambda vector: str(vector.tolist()),
    "json": lambda vector: str(vector.tolist()).replace(" ", ""),
    "numpy": str,
    "numpy scalars": lambda vector: str(list(vector)),
    "tuple": lambda vector: str(tuple(vector.tolist())),
    "postgres": lambda vector: "{" + ",".join(map(str, vector)) + "}",
}


@pytest.mark.parametrize("form", VECTOR_TEXTS)
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.integers(-12, 12))
def test_vectors_are_the_same_after_they_became_text(form, length, power):
    vectors = np.random.default_rng(length).normal(size=(30, length)).round(4) * 10.0**power
    lists = pd.DataFrame({"v": [*vectors, None]})
    texts = pd.DataFrame({"v": [*map(VECTOR_TEXTS[form], vectors), ""]})
    encoder = fitted(texts, labels=None)[0]
    np.testing.assert_allclose(encoded(encoder, texts)[0], encoded(encoder, lists)[0], atol=1e-4)
    np.testing.assert_allclose(stacked(texts.v[:30]), vectors, rtol=1e-4)


def test_vectors_that_were_cut_short_are_refused():
    with pytest.raises(ValueError, match="cut short"):
        LMNN().fit(pd.DataFrame({"v": list(map(str, RNG.normal(size=(30, 1001))))}), LABELS[:30])


@pytest.mark.parametrize("cells", [["(1,234)", "(2,500)"], ["(0, 5]", "(5, 9]"], ["[1]", "[2, 3]"]])
def test_other_brackets_are_no_vectors(cells):
    assert read_as(RNG.choice(cells, N))[0] in ("number", "category")


def test_a_series_of_vectors_is_their_array():
    rows = RNG.normal(size=(60, 3)) + LABELS[:60, None]
    expected = LMNN().fit(rows, LABELS[:60]).transform(rows)
    for series in (pd.Series(list(rows)), pl.Series(rows), pa.array(rows.tolist())):
        np.testing.assert_allclose(LMNN().fit(series, LABELS[:60]).transform(series), expected)
    frame = pd.DataFrame({"v": list(rows)})
    model = LMNN().fit(frame, LABELS[:60])
    np.testing.assert_array_equal(model.transform(frame.v), model.transform(frame))


ZONED = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from(["Asia/Kolkata", "America/New_York", "Europe/Berlin", "UTC"]), st.sampled_from([*ZONED])
)
def test_times_that_lose_their_zone_are_read_in_the_fits(zone, form):
    clocks = FRAME[["signup"]] + pd.Timedelta(hours=9)
    zoned = clocks.assign(signup=clocks.signup.dt.tz_localize(zone))
    encoder = fitted(ZONED[form](zoned))[0]
    elsewhere = zoned.assign(signup=zoned.signup.dt.tz_convert("Asia/Tokyo"))
    for same in (clocks, clocks.astype(str), zoned.astype(str), elsewhere):
        np.testing.assert_allclose(encoded(encoder, same)[0], encoded(encoder, zoned)[0], atol=1e-6)


def test_an_offset_in_text_is_kept_by_a_saved_model(tmp_path):
    clocks = pd.DataFrame(
        {"signup": FRAME.signup + pd.Timedelta(hours=9), "x": LABELS + RNG.random(N) * 2}
    ).astype(str)
    zoned = clocks.assign(signup=clocks.signup + "-03:30")
    LMNN().fit(zoned, LABELS).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    np.testing.assert_array_equal(model.encode(clocks), model.encode(zoned))


def test_queries_are_read_as_the_fit_was():
    frame = pd.DataFrame({"on": ["31/01/2024", "01/02/2024"] * 2, "x": ["1,5", "2"] * 2, "zip": [7, 8.0] * 2})
    encoder = fitted(frame, labels=None)[0]
    written, said = encoded(encoder, pd.DataFrame({"on": ["01/02/2024"], "x": ["2,000"], "zip": ["008"]}))
    np.testing.assert_array_equal(written, encoded(encoder, frame)[0][1:2])
    assert not said
    assert not encoded(encoder, frame.assign(x=np.nan, zip=None))[1]  # a blank widens the answers instead


def test_one_odd_cell_is_named_and_changes_no_other():
    frame = pd.DataFrame({"on": ["31/01/2024", "01/02/2024"] * 2, "x": ["1,5", "2.000"] * 2})
    encoder, new = (
        fitted(frame, labels=None)[0],
        pd.DataFrame({"on": ["01/02/2024"] * 3, "x": ["2.000", "3.000", "4"]}),
    )
    X, said = encoded(encoder, pd.concat([new, pd.DataFrame({"on": ["01/13/2024"], "x": ["2.5"]})]))
    np.testing.assert_array_equal(X[:3], encoded(encoder, new)[0])
    assert "a date with the day first: row 3 ('01/13/2024')" in said and "number: row 3 ('2.5')" in said
    others = pd.DataFrame({"on": ["01/13/2024", "01/14/2024", "01/02/2024"], "x": "4"})
    assert "check that this is the right column" in encoded(encoder, others)[1]


@pytest.mark.parametrize("form", [np.int64, str, "Int64"])
def test_long_codes_keep_every_digit(form):
    codes = pd.DataFrame({"store_id": 10**17 + np.arange(N) % 3})
    encoder = fitted(codes.astype(form), labels=None)[0]
    np.testing.assert_array_equal(encoded(encoder, codes[:3])[0], np.eye(3))
    np.testing.assert_array_equal(encoded(encoder, codes[:1].astype(float))[0], [[1, 0, 0]])


@pytest.mark.parametrize(
    ("text", "mark", "expected"),
    [
        ("-$1,234.50", ".", (-1234.5, "$")),
        ("($12)", ".", (-12, "$")),
        ("1.234,5 €", ",", (1234.5, "€")),
        ("12,34,567", ".", (1234567, "")),
        ("12.5 %", ".", (0.125, "%")),
        ("2 years", ".", (2, "year")),
        ("EUR 3", ".", (3, "EUR")),
    ],
)
def test_numbers_as_people_write_them(text, mark, expected):
    assert parse_number(text, mark) == expected


@pytest.mark.parametrize("text", ["C001", "1-2", "(555) 123", "1.2.3", "--5", "<5", "12:30", "1,23"])
def test_what_is_no_number(text):
    assert np.isnan(parse_number(text, ".")[0])


DAYS = ["2024-01-31", "2024/1/31", "31.01.2024", "31/1/24", "31 Jan 2024", "31-JAN-24", "January 31st, 2024"]
DAYS += ["Wed, 31 Jan 2024", "2024年1月31日", "31/01/2024 12:00 AM", "2024-01-31T01:00:00+01:00"]
DAYS += ["45322", "20240131"]


def test_dates_as_people_write_them():
    assert (parse_dates(DAYS, "dmy") == np.datetime64("2024-01-31")).all()
    assert parse_dates(["1/31/2024 1:05 pm"], "mdy")[0] == np.datetime64("2024-01-31T13:05")
    assert np.isnat(parse_dates(["now", "1.2.10", "2024", "May", "31 Foo 2024", "2024-13-01"], "dmy")).all()
    assert date_order(["01/02/2024", "01/13/2024"], None) == ("mdy", None)
    assert date_order(["01/02/2024", "01/13/2024"], "dmy") == ("dmy", None)
    early = [f"{day:02}/{month:02}/2024" for day in range(1, 7) for month in range(7, 13)]
    assert date_order([*early, "01/13/2024"], None) == ("mdy", early[0])
    assert date_order(["01/02/2024", "01/03/2024"], None) == ("dmy", "01/02/2024")
