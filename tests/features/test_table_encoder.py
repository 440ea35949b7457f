"""Mixed frames become finite features, and what was guessed is said."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from bayesdml import LMNN, load
from bayesdml.estimators.validation import read_training
from bayesdml.features.columns import Columns
from bayesdml.features.table.encoder import ColumnFitter, fit_encoder
from bayesdml.features.table.messages import Places, TableLog
from bayesdml.features.table.parsing import date_order, parse_dates, parse_number
from bayesdml.features.table.reading import ColumnReader, as_frame, columns_of, is_plain, stacked

N = 400
RNG = np.random.default_rng(0)
CLASSES, LABELS = np.array(["Public", "Retail", "Trade"]), RNG.integers(3, size=N)
WORDS = np.array([f"w{at}" for at in range(200)])
FRAME = pd.DataFrame(
    {
        "size": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(50, 5, N).round(2)),
        "revenue": RNG.lognormal(8, 2, N).round(2),
        "channel": RNG.choice(["web", "phone", "rep", ""], N),
        "signup": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(1500, size=N), unit="D"),
        "remark": [" ".join(RNG.choice(WORDS, 5)) for _ in range(N)],
        "active": RNG.random(N) < 0.3,
    }
)


def fitted(frame, types=None, labels=LABELS, classes=CLASSES):
    reader, types = ColumnReader(Places.counting(len(frame)), TableLog()), types or {}
    readings = [reader.read_as(column, types.get(column.name)) for column in columns_of(as_frame(frame))]
    encoder = fit_encoder(readings, types, ColumnFitter(reader.log, labels, classes))[0]
    return encoder, " ".join(each.message for each in reader.log)


def encoded(encoder, frame):
    reader = ColumnReader(Places.counting(len(frame)), TableLog())
    pairs = zip(columns_of(as_frame(frame)), encoder.columns, strict=True)
    readings = [reader.read(cells, each.notation) for cells, each in pairs if each.code]
    return encoder.encode(readings, reader.places, reader.log), " ".join(each.message for each in reader.log)


def features(frame, types=None):
    encoder, said = fitted(frame, types)
    assert not said
    return encoded(encoder, frame)[0]


def read_as(column, name="c", types=None):
    encoder, said = fitted(pd.DataFrame({name: column, "other": FRAME.revenue}), types)
    return encoder.columns[0].kind, said


def test_the_summary_says_how_each_column_was_read():
    encoder, said = fitted(FRAME)
    summary, (X, said_later) = Columns(6, encoder=encoder).summary(), encoded(encoder, FRAME)
    assert summary.type.tolist() == ["number", "amount", "category", "date", "text", "number"]
    assert summary.missing.tolist() == [FRAME["size"].isna().sum(), 0, (FRAME.channel == "").sum(), 0, 0, 0]
    assert summary.features.tolist() == np.bincount(encoder.sources).tolist()
    assert summary.features.tolist() == [1, 1, 3, 5, 24, 1]
    assert np.isfinite(X).all() and not said and not said_later
    variances = np.bincount(encoder.sources, X.var(axis=0))
    assert (variances > 0.25).all() and (variances < 2).all()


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


def test_neither_the_order_of_rows_nor_their_company_matters():
    encoder = fitted(FRAME)[0]
    X = encoded(encoder, FRAME)[0]
    np.testing.assert_allclose(encoded(fitted(FRAME[::-1], labels=LABELS[::-1])[0], FRAME)[0], X, atol=1e-5)
    singly = [encoded(encoder, FRAME[at : at + 1].astype(object).map(str))[0] for at in range(12)]
    np.testing.assert_allclose(np.vstack(singly), X[:12], atol=1e-6)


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


def test_skew_and_extreme_values_are_tamed_in_order():
    for values in (FRAME.revenue, -FRAME.revenue, np.r_[1e12, RNG.normal(size=N - 1)]):
        x = features(pd.DataFrame({"x": values}))[:, 0]
        assert stats.spearmanr(x, values).statistic > 0.9999 and stats.iqr(x) > 0.3
    assert abs(stats.skew(features(FRAME[["revenue"]])[:, 0])) < 0.6
    assert (
        stats.pearsonr(features(FRAME[["revenue"]], {"revenue": "number"})[:, 0], FRAME.revenue)[0] > 0.9999
    )


def test_many_columns_of_numbers_keep_their_relative_sizes():
    pixels = pd.DataFrame(RNG.exponential(size=(N, 60)) * np.geomspace(0.01, 1, 60))
    X = features(pixels.assign(channel=FRAME.channel))[:, :60]
    assert stats.pearsonr(pdist(X), pdist(pixels))[0] > 0.9999


def test_new_levels_lie_between_the_known_and_are_named():
    encoder = fitted(FRAME[["channel"]])[0]
    X, said = encoded(encoder, pd.DataFrame({"channel": ["fax", "web", " WEB", "rep"]}))
    assert not X[0].any() and (X[1] == X[2]).all() and (X[1] != X[3]).any()
    assert "row 0 ('fax')." in said


@pytest.mark.parametrize(
    "days",
    [(FRAME.signup - pd.Timestamp("1899-12-30")).dt.days, FRAME.signup.dt.strftime("%Y%m%d").astype(int)],
    ids=["serial", "run together"],
)
def test_dates_that_pass_for_numbers_are_named(days):
    assert "they all look like dates" in fitted(FRAME.assign(signup=days))[1]
    np.testing.assert_array_equal(features(FRAME.assign(signup=days), {"signup": "date"}), features(FRAME))
    assert not fitted(FRAME.assign(signup=days + 0.5))[1]


def test_a_full_stop_after_a_level_is_a_slip():
    slipped = FRAME.copy()
    slipped.loc[(FRAME.channel == "web").idxmax(), "channel"] = "web."
    np.testing.assert_array_equal(features(slipped), features(FRAME))


def test_spellings_of_a_level_are_merged_only_if_they_are_slips():
    def levels(*cells):
        return set(fitted(pd.DataFrame({"c": np.resize(cells, N)}), labels=None)[0].columns[0].code.levels)

    assert levels(*["Web"] * 20, "web", "rep") == {"Web", "rep"}
    assert levels("AA", "Aa", "aa") == {"AA", "Aa", "aa"}
    assert levels("EU", "NA", "SA", "") == {"EU", "NA", "SA"}
    assert levels("Gas", "NA", "None", "?") == {"Gas", "None", ""}


def test_ordered_levels_keep_their_order():
    sizes = ["S", "M", "L", "XL"]
    encoder = fitted(pd.DataFrame({"c": pd.Categorical(RNG.choice(sizes, N), sizes, ordered=True)}))[0]
    X = encoded(encoder, pd.DataFrame({"c": sizes}))[0]
    assert (np.diff(np.linalg.norm(X - X[0], axis=1)) > 0).all()
    cells = np.resize(sizes, N)
    as_enum = features(pl.DataFrame({"c": pl.Series(cells, dtype=pl.Enum(sizes))}))
    np.testing.assert_array_equal(as_enum, features(pd.DataFrame({"c": pd.Categorical(cells, sizes, True)})))


def test_many_levels_stay_narrow_and_use_the_labels_only_if_they_tell():
    shops = RNG.integers(150, size=6000)
    frame, noise = pd.DataFrame({"shop": [f"s{shop}" for shop in shops]}), RNG.integers(3, size=6000)
    labels = np.where(RNG.random(6000) < 0.7, shops % 3, noise)
    X = encoded(fitted(frame[:3000], labels=labels[:3000])[0], frame)[0]
    assert X.shape[1] < 30
    assert LogisticRegression().fit(X[:3000], labels[:3000]).score(X[3000:], shops[3000:] % 3) > 0.95
    blind = encoded(fitted(frame, labels=None)[0], frame)[0]
    np.testing.assert_array_equal(encoded(fitted(frame, labels=noise)[0], frame)[0], blind)


@pytest.mark.parametrize(
    ("words", "space"), [(WORDS, " "), (np.array([chr(0x4E00 + at) for at in range(200)]), "")]
)
def test_text_carries_its_topic(words, space):
    texts = [space.join(RNG.choice(words[50 * label : 50 * label + 70], 6)) for label in LABELS]
    frame = pd.DataFrame({"remark": texts})
    X = encoded(fitted(frame[:300], labels=None)[0], frame)[0]
    assert LogisticRegression().fit(X[:300], LABELS[:300]).score(X[300:], LABELS[300:]) > 0.9


def test_text_keeps_the_angles_of_its_character_tfidf_for_new_words_too():
    rng = np.random.default_rng(0)
    texts = [" ".join("".join(rng.choice(list("abcdefghijkl"), 5)) for _ in range(3)) for _ in range(1000)]
    encoder = fitted(pd.DataFrame({"c": texts[:900]}), labels=None, classes=None)[0]
    X = encoded(encoder, pd.DataFrame({"c": texts[900:]}))[0]
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3)).fit(texts[:900]).transform(texts[900:])
    assert np.abs(X @ X.T - (tfidf @ tfidf.T).toarray()).mean() < 0.04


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


def test_text_is_read_whichever_sparse_interface_scikit_learn_has():
    if "sparse_interface" not in sklearn.get_config():
        pytest.skip("This scikit-learn has one.")
    with sklearn.config_context(sparse_interface="sparray"):
        found = features(FRAME)
    np.testing.assert_allclose(found, features(FRAME), atol=1e-6)


def test_names_are_text_among_matches_or_many_small_classes():
    names = ["".join(letters) for letters in RNG.choice(list("abcdefgh"), (N // 4, 6))] * 4
    frame = pd.DataFrame({"name": names, "city": FRAME.channel, "sku": [f"S{at % 60}" for at in range(N)]})
    frame["email"] = [f"{name}{at}@example.com" for at, name in enumerate(names)]
    people = np.arange(N) % (N // 2)
    for evidence in ({"y": people}, {"y": None, "similar": [[0, 200]]}):
        kinds = read_training(LMNN(), frame, **evidence).columns.summary().type
        assert kinds.tolist() == ["text", "category", "category", "text"]
    assert read_as(names)[0] == "category"


def test_a_date_carries_its_weekday():
    X, weekend = features(FRAME[["signup"]]), FRAME.signup.dt.day_of_week > 4
    assert LogisticRegression().fit(X, weekend).score(X, weekend) == 1


@pytest.mark.parametrize(
    ("column", "name", "kind", "said"),
    [
        ([f"C{at:05}" for at in range(N)], "c", "ignore", "looks like an id"),
        (RNG.permutation(N) + 1000, "c", "ignore", "looks like an id"),
        (RNG.integers(10**9, size=N), "orderId", "ignore", "looks like an id"),
        (RNG.integers(10**9, size=N), "paid", "number", ""),
        (RNG.integers(9, size=N), "store_id", "category", ""),
        (pd.Categorical(RNG.integers(9, size=N)), "c", "category", ""),
        (np.where(RNG.random(N) < 0.25, "Retail", CLASSES[LABELS]), "c", "ignore", "repeats the label in 8"),
        (np.where(RNG.random(N) < 0.25, "Retail", CLASSES[LABELS - 1]), "c", "category", ""),
        (np.array([7.5, 3, 5])[LABELS], "c", "ignore", "the label under other names"),
        ([f"{label}x{at % 5}" for at, label in enumerate(LABELS)], "c", "category", "tells the label"),
        (LABELS + RNG.random(N), "c", "number", "tells the label"),
        (LABELS * 9 + RNG.normal(size=N), "c", "number", ""),
        (RNG.choice(CLASSES, N), "c", "category", ""),
        (["ask Tom", *map(str, RNG.normal(size=N - 1))], "c", "number", "row 0 ('ask Tom')"),
        (["30/02/2024", *["13/01/2024", "14/01/2024"] * 199, ""], "c", "date", "row 0 ('30/02/2024')"),
        (RNG.choice(["0", "1", "2", "3+"], N), "c", "category", "also holds '3+'"),
        (RNG.choice(["1st", "2nd", "3rd", "3rd"], N), "c", "category", ""),
        (RNG.choice(["2-door", "4-door"], N), "c", "category", ""),
        (["500 g", *(f"{at % 50} kg" for at in range(N - 1))], "c", "number", "in 'kg': row 0 ('500 g')"),
        (pd.to_timedelta(RNG.random(N), unit="h"), "c", "number", ""),
        ([datetime.time(at % 24, 30) for at in range(N)], "c", "date", ""),
        (list(RNG.normal(size=(N, 3))), "c", "vector", ""),
        (RNG.choice([-1e308, 0, 1e-320, 1, 1e308], N), "c", "amount", ""),
        ([None] * N, "c", "ignore", ""),
        (["same"] * N, "c", "ignore", ""),
        (["call back", *[""] * (N - 1)], "c", "ignore", "fewer than 10 values"),
    ],
)
def test_what_a_column_is_taken_for(column, name, kind, said):
    found, message = read_as(column, name)
    assert found == kind and said in message and bool(said) == bool(message)


def test_a_column_that_is_filled_for_one_class_is_a_leak():
    frame = FRAME.assign(left_on=FRAME.signup.where(LABELS == 0))
    assert "'left_on', which is filled in for one class" in fitted(frame, labels=(LABELS == 0) * 1)[1]


def test_a_column_that_shares_only_digits_with_the_label_is_named_but_kept():
    frame = FRAME.assign(guess=np.where(RNG.random(N) < 0.15, 0, LABELS))
    encoder, said = fitted(frame, classes=np.arange(3))
    assert encoder.columns[-1].kind != "ignore" and "'guess' repeats the label in" in said


def test_repeating_the_rows_changes_nothing_and_an_id_stays_one():
    frame = FRAME.drop(columns="remark").assign(key=[f"K{at}" for at in range(N)])
    twice, said = fitted(pd.concat([frame, frame]), labels=np.r_[LABELS, LABELS])
    assert "'key', which looks like an id" in said
    np.testing.assert_allclose(encoded(twice, frame)[0], encoded(fitted(frame)[0], frame)[0], atol=0.01)


def test_a_type_overrides_every_guess():
    assert read_as(CLASSES[LABELS], types={"c": "category"}) == ("category", "")
    assert read_as(np.arange(N), types={"c": "number"}) == ("number", "")
    assert read_as(RNG.integers(44_000, 46_000, N), types={"c": "date"}) == ("date", "")
    assert read_as(FRAME["size"], types={"c": "amount"}) == ("amount", "")
    assert read_as(FRAME.channel, types={"c": "text"}) == ("text", "")
    assert read_as(FRAME.channel, types={"c": "ignore"}) == ("ignore", "")
    assert "check that this is the right column" in read_as(FRAME.channel, types={"c": "date"})[1]
    with pytest.raises(ValueError, match="Did you mean 'channel'"):
        LMNN(column_types={"chanel": "text"}).fit(FRAME, LABELS)
    with pytest.raises(ValueError, match="choose from number, amount"):
        LMNN(column_types={"channel": "string"}).fit(FRAME, LABELS)
    assert "no column is left to learn from ('c': constant)" in fitted(pd.DataFrame({"c": ["a"] * N}))[1]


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
