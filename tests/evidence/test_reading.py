"""Rows, people and levels are never read as one another."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from scipy.special import softmax
from studied import ASKED, DRAWS, NAMES, WHO, given_draws
from studied import X as ITEMS
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, LongAnswers, load
from bayesdml.evidence.judgements import Rankings
from bayesdml.evidence.reading import find_names, read_groups, read_indices
from bayesdml.evidence.registry import by_position, read_evidence
from bayesdml.models import LowRank
from bayesdml.models.likelihoods import PlackettLuce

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
@pytest.mark.filterwarnings("ignore:Error bars are too narrow")  # as Algorithm 1's are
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


def fitted_to_draws(**evidence):
    return BLMNN(lambda problem, key: DRAWS, prior=LowRank(2)).fit(ITEMS, **{"people": NAMES[WHO]} | evidence)


@pytest.mark.filterwarnings("ignore:The metric predicts")
def test_people_keep_their_meaning_as_text():
    model, triplets = fitted_to_draws(triplets=ASKED[:, :3], people=100 + WHO), ASKED[:, :3]
    own, as_text, new = (
        model.score(ITEMS, triplets=triplets, people=who) for who in (100 + WHO, (100 + WHO).astype(str), WHO)
    )
    assert own == as_text != new
    assert model.prob_chosen(*ITEMS[:3], person="101") == model.prob_chosen(*ITEMS[:3], person=101)
    with pytest.raises(ValueError, match=r"people\[1\] is missing"):
        model.score(ITEMS, triplets=triplets[:2], people=["100", " "])


def test_one_person_is_the_pooled_fit():
    pooled, alone = (
        read_evidence(len(ITEMS), None, None, triplets=ASKED[:, :3], people=who) for who in (None, ["p"] * 24)
    )
    assert alone.people is None and alone.trials.covariates == pooled.trials.covariates == {}


LEVELS = ["unlike", "somewhat", "alike", "same"]
SCALES = {
    "pandas": lambda ratings, levels: pd.Categorical(ratings, levels, ordered=True),
    "polars": lambda ratings, levels: pl.Series(ratings, dtype=pl.Enum(levels)),
    "arrow": lambda ratings, levels: pa.array(pd.Categorical(ratings, levels, ordered=True)),
}


@pytest.mark.parametrize("form", SCALES)
def test_held_out_ratings_are_on_the_fits_scale(form, tmp_path):
    pairs, codes = ASKED[:, :2], np.arange(24) % 4
    ratings, numbers = np.array(LEVELS)[codes], given_draws("ratings")
    fitted_to_draws(pairs=pairs, ratings=SCALES[form](ratings.tolist(), LEVELS)).save(
        tmp_path / "model.npz", rows=True
    )
    model = load(tmp_path / "model.npz")
    for kept in (codes > 0, codes % 2 == 1, codes == 2):
        asked = {"pairs": pairs[kept], "people": NAMES[WHO][kept]}
        expected = pytest.approx(numbers.score(ITEMS, ratings=10 * codes[kept], **asked))
        for given_as in (SCALES[form](ratings[kept].tolist(), sorted(set(ratings[kept]))), ratings[kept]):
            assert model.score(ITEMS, ratings=given_as, **asked) == expected
        assert (
            numbers.score(ITEMS, ratings=pd.Categorical(10 * codes[kept], ordered=True), **asked) == expected
        )
    with pytest.raises(ValueError, match=r"ratings\[0\] is 'other', which is not among the fit's levels"):
        model.score(ITEMS, pairs=pairs[:1], ratings=["other"])


@examples
@given(
    st.lists(st.tuples(st.integers(2, 7), st.integers(1, 7)), min_size=1, max_size=5),
    st.sampled_from([0, 0.2]),
)
def test_rankings_of_any_length_and_depth_have_their_literal_probability(shapes, lapse):
    rng, table = np.random.default_rng(len(shapes)), np.random.default_rng(0).exponential(3, (8, 8))
    rankings, depths = (
        [rng.permutation(8)[: 1 + m].tolist() for m, _ in shapes],
        [min(each) for each in shapes],
    )
    trials = Rankings.read(8, rankings=rankings, n_ranked=depths).trials
    distances, likelihood = table[trials.pairs[..., 0], trials.pairs[..., 1]], PlackettLuce(lapse_rate=lapse)
    expected = [
        np.prod(
            [
                lapse / len(rest[at:]) + (1 - lapse) * softmax(-table[first, rest[at:]])[0]
                for at in range(depth)
            ]
        )
        for (first, *rest), depth in zip(rankings, depths, strict=True)
    ]
    np.testing.assert_allclose(np.exp(likelihood.under_draws(distances[None], trials, {})[0]), expected)


def test_a_long_ranking_compiles_to_no_more_than_a_short_one():
    def n_operations(length):
        trials = Rankings.read(30, rankings=[range(length), range(length - 1)]).trials
        gradient = jax.grad(lambda distances: PlackettLuce(lapse_rate=0.1).of_trials(distances, trials).sum())
        distances = np.ones((2, length - 1))
        assert np.isfinite(gradient(distances)).all()
        return len(jax.make_jaxpr(gradient)(distances).eqns)

    assert n_operations(30) == n_operations(5)


def test_ragged_rankings_are_simulated_saved_and_scored(tmp_path):
    ragged = [row[: 3 + at % 3] for at, row in enumerate(ASKED.tolist())]
    model = fitted_to_draws(rankings=ragged, n_ranked=1 + np.arange(24) % 2)
    model.save(tmp_path / "model.npz", rows=True)
    each = [model.score(ITEMS, rankings=[row], people=["p1"]) for row in ragged]
    for same in (ragged, pd.DataFrame([row + [None] * (5 - len(row)) for row in ragged])):
        assert load(tmp_path / "model.npz").score(ITEMS, rankings=same, people=["p1"] * 24) == pytest.approx(
            np.mean(each)
        )
    trials = model.problem_.trials
    draw = handlers.seed(PlackettLuce(lapse_rate=0.5).draw_answers, 0)
    answers = handlers.trace(draw).get_trace(np.ones((24, 4)), trials)["answer"]["value"]
    assert ((answers < 0) == (trials.answers < 0)).all() and (
        answers.max(axis=1) < 2 + np.arange(24) % 3
    ).all()
    with pytest.raises(ValueError, match=r"rankings\[1\] has a blank"):
        model.score(ITEMS, rankings=[[0, 1, 2, 3], [0, 1, None, 3]])


@pytest.mark.filterwarnings("ignore:The metric predicts")
@pytest.mark.filterwarnings("ignore:Error bars are too narrow")  # as Algorithm 1's are
def test_items_that_no_question_joins_are_named():
    asked = np.random.default_rng(0).random((40, 4)).argsort()[:, :3]
    with pytest.warns(UserWarning, match="No question joins rows 4, 5, 6, 7 .* the prior's"):
        assert not BLMNN("paper").fit(np.eye(8), triplets=np.vstack([asked, asked + 4])).diagnose().ok
    assert "No question joins row 4 " in " ".join(
        BLMNN("paper").fit(np.eye(5), triplets=asked).diagnose().notes
    )
    for items, triplets in (
        (np.eye(7), np.vstack([asked, asked + 3])),
        (X[:8], np.vstack([asked, asked + 4])),
    ):
        assert "No question" not in str(BLMNN("paper").fit(items, triplets=triplets).diagnose())
