"""A model that is shared without its rows tells of nobody, or is refused."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from paths import TESTS
from sklearn.exceptions import ConvergenceWarning
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, load
from bayesdml.features.table.texts import TextCode
from bayesdml.inference import MAP, Paper

N = 203
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the planted values are all remarked on


def planted(seed):
    """Return a table and labels. Every text with "zq" in it, and every float, is that of under ten rows."""
    rng = np.random.default_rng(seed)
    kind = rng.permutation(np.arange(N) % 3)

    def with_rare(common, name):
        cells = rng.choice(common, N).astype(object)
        cells[rng.choice(N, 11, replace=False)] = [f"{name} zq1"] * 9 + [f"{name} zq2"] * 2
        return cells

    frame = pd.DataFrame(
        {
            "size": rng.normal(size=N) + 3 * kind,
            "income": np.where(rng.random(N) < 0.1, np.nan, rng.lognormal(8, 2, N)),
            "dirty": np.where(np.arange(N) == 7, "see zq3", rng.normal(size=N).astype(str)),
            "lone": np.where(np.arange(N) == 5, rng.normal(), np.nan),
            "lone unit": np.where(np.arange(N) < 3, [f"{row} zqs" for row in range(N)], ""),
            "lone vector": [rng.normal(size=2) if row == 9 else None for row in range(N)],
            "town": with_rare(["Ayr", "Bath"], "town"),
            "grade": pd.Categorical(with_rare(["low", "mid"], "g"), ["low", "mid", "g zq1", "g zq2"], True),
            "email": [f"zq{row // 3}@example.org" for row in rng.permutation(N)],
            "remark": [f"please call back about zq{row} soon" for row in range(N)],
        }
    )
    labels = np.array(["a", "b", "c"], dtype=object)[kind]
    labels[:4] = "class zq4"
    return frame, labels


def assert_tells_of_nobody(content, frame):
    assert not [
        codec for codec in ("utf-8", "utf-32-le") if "zq".encode(codec) in content and _named(content, codec)
    ]
    numbers = frame[["size", "income", "lone"]].to_numpy().ravel()
    numbers = np.r_[numbers, frame["dirty"].drop(7).astype(float), frame["lone vector"][9]]
    for number in numbers[~np.isnan(numbers)]:
        forms = repr(float(number)).encode(), number.tobytes(), number.tobytes()[::-1]
        assert not any(form in content for form in forms), number


def _named(content, codec):
    """Two letters turn up among any floats, so look for what stands beside them."""
    return any(
        text.encode(codec) in content
        for text in (" zq1", " zq2", " zq3", " zq4", '"zqs"', "@example", "t zq")
    )


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([BLMNN, LMNN, DDML])))
def test_planted_values_are_in_no_file_or_shared_pickle_and_answers_stay(seed, kind, tmp_path):
    frame, labels = planted(seed)
    model = kind(column_types={"email": "category"}, **({"diversity": 0.1} if kind is DDML else {}))
    model.fit(frame, labels).save(path := tmp_path / "model.npz")
    gallery = model.gallery(frame[:0])
    gallery.save(tmp_path / "gallery.npz")
    files = [each.read_bytes() for each in tmp_path.iterdir()]
    for content in (*files, pickle.dumps(gallery), pickle.dumps(model.get_metric())):
        assert_tells_of_nobody(content, frame)
    with np.load(path) as file:
        assert not [name for name in file if N in file[name].shape]
    respelt = frame.assign(town=frame["town"].str.upper())
    load(path).save(path)
    for rows in (frame, respelt):
        np.testing.assert_array_equal(load(path).transform(rows), model.transform(rows))
        np.testing.assert_allclose(
            load(path).prob_same(rows, frame[::-1]), model.prob_same(rows, frame[::-1])
        )
    model.save(path, rows=True)
    with pytest.raises(AssertionError):
        assert_tells_of_nobody(path.read_bytes(), frame)


def test_only_a_level_of_ten_rows_has_class_shares():
    who = np.repeat(np.arange(60), [9, 10] * 30)
    frame = pd.DataFrame(
        {"who": [f"p{each}" for each in who], "x": np.random.default_rng(0).normal(size=570)}
    )
    features = LMNN(column_types={"who": "category"}).fit(frame, who < 30).encode(frame)
    assert features[:, 16:-1].any(axis=1).tolist() == (who % 2 == 1).tolist()
    assert len(np.unique(features[:, :16], axis=0)) > 58  # and each still has a direction of its own


def test_the_weights_of_text_do_not_spell_out_a_rare_word():
    texts = np.array([f"call back {row % 5}" for row in range(100)], dtype=object)
    named = np.where(np.arange(100) < 9, texts + " Wyszynsky", texts)
    np.testing.assert_array_equal(TextCode.fit(named).weights, TextCode.fit(texts).weights)


def test_the_usual_range_does_not_end_at_one_rows_value():
    rows, labels = blobs(101, 2)
    ranges = LMNN().fit(rows, labels)._columns_.ranges
    ends = ranges.centre + np.outer([-0.5, 0.5], ranges.width)
    assert np.abs(rows[:, None] - ends).min() > 1e-6


@pytest.mark.parametrize("n_rare", [9, 10])
def test_results_that_name_a_rare_class_or_annotator_say_that_they_were_left_out(n_rare, tmp_path):
    rows, labels = blobs(90, 3, separation=6)
    rows[:n_rare] += 40
    labels = np.where(np.arange(90) < n_rare, "rare", labels.astype(str))
    answers = pd.DataFrame({"al": labels, "bo": labels, "cy": np.where(labels == "rare", labels, None)})
    model = BLMNN("map").fit(rows, answers=answers)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert loaded.noise_rate_ == model.noise_rate_
    for query in (
        lambda each: each.classes_,
        lambda each: each.noise_matrix_,
        lambda each: each.annotators_,
        lambda each: each.annotator_confusion("al"),
    ):
        if n_rare < 10:
            with pytest.raises(ValueError, match="rows=True"):
                query(loaded)
        else:
            np.testing.assert_array_equal(query(loaded), query(model))


def test_a_problem_survives_without_the_notes_that_name_rows(tmp_path):
    rows, labels = blobs(200, 3)
    with pytest.warns(ConvergenceWarning):
        model = BLMNN(MAP(max_iter=1)).fit(np.r_[rows, rows[:1]], np.r_[labels, labels[0]])
    model.save(tmp_path / "model.npz")
    whole, light = model.diagnose(), load(tmp_path / "model.npz").diagnose()
    assert "did not converge" in light.problems[0] == whole.problems[0]
    assert "row 200" in str(whole) and "row 200" not in str(light) and "rows=True" in str(light)


def study_with_a_brief_visitor():
    rng = np.random.default_rng(0)
    triplets = np.argsort(rng.random((60, 8)), axis=1)[:, :3]
    return BLMNN("map").fit(rng.normal(size=(8, 2)), triplets=triplets, people=["al"] * 51 + ["bo"] * 9)


@pytest.mark.parametrize(
    ("fitted", "held"),
    [
        (lambda: BLMNNClassifier("map").fit(*blobs(60, 3)), "vote of the training rows"),
        (lambda: BLMNN("map", kernel="rbf").fit(*blobs(60, 3)), "landmarks are 60"),
        (lambda: load(TESTS / "fixtures" / "format_3" / "table.npz").metric_, "bayesdml 0.1 encoded"),
        pytest.param(
            lambda: BLMNN(Paper(n_steps=50), calibrate=False).fit(*blobs(90, 51)),
            "error bars are computed",
            marks=pytest.mark.slow,
        ),
        (study_with_a_brief_visitor, "1 gave fewer than 10 answers"),
    ],
    ids=["classifier", "landmarks", "old table", "paper", "people"],
)
def test_a_model_that_needs_its_rows_is_saved_only_when_asked(fitted, held, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        model = fitted()
    savers = [model] if isinstance(model, BLMNNClassifier) else [model, model.gallery([])]
    for at, each in enumerate(savers):
        with pytest.raises(ValueError, match=f"{held}.*rows=True"):
            each.save(path := tmp_path / f"{at}.npz")
        assert not path.exists()
        each.save(path, rows=True)
        assert type(load(path)) is type(each)


def test_a_gallerys_pickle_holds_no_training_row():
    rows, labels = blobs(203, 4)
    gallery = BLMNN("map").fit(rows[3:], labels[3:]).gallery(rows[:3])
    copy = pickle.loads(pickle.dumps(gallery))
    pd.testing.assert_frame_equal(copy.identify(rows[:9]), gallery.identify(rows[:9]))
    with pytest.raises(ValueError, match="needs the training rows"):
        copy._metric.kneighbors(rows)
