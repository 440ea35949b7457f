"""What each column is taken for, and the features that it becomes."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from mixed import CLASSES, FRAME, LABELS, WORDS, N, encoded, features, fitted, read_as
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from bayesdml import LMNN
from bayesdml.estimators.validation import read_training
from bayesdml.features.columns import Columns

RNG = np.random.default_rng(1)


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


def test_neither_the_order_of_rows_nor_their_company_matters():
    encoder = fitted(FRAME)[0]
    X = encoded(encoder, FRAME)[0]
    np.testing.assert_allclose(encoded(fitted(FRAME[::-1], labels=LABELS[::-1])[0], FRAME)[0], X, atol=1e-5)
    singly = [encoded(encoder, FRAME[at : at + 1].astype(object).map(str))[0] for at in range(12)]
    np.testing.assert_allclose(np.vstack(singly), X[:12], atol=1e-6)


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


def test_a_few_rows_of_numbers_are_encoded_at_once_as_they_are_column_by_column():
    frame = FRAME[["revenue", "active"]].assign(count=RNG.integers(9, size=N), x=LABELS + RNG.normal(size=N))
    model = LMNN().fit(frame, LABELS)
    assert model.column_summary_.type.tolist() == ["amount", "number", "number", "number"]
    np.testing.assert_array_equal(model.encode(frame[:5]), model.encode(frame[:5].astype(object)))
    with pytest.warns(UserWarning, match="'x' lie far outside"):
        model.encode(frame[:1].assign(x=1e6))
    with pytest.raises(ValueError, match="same order"):
        model.encode(frame.iloc[:1, ::-1])
