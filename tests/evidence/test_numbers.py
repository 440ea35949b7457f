"""A continuous or ordered target, from reading it to what a fit on it answers."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import bayesdml
from bayesdml import BLMNN, LMNN, BLMNNClassifier, compare_inference
from bayesdml.cli import main
from bayesdml.inference import NUTS

X, Y = make_friedman1(400, 10, noise=1, random_state=0)
Q, TRUTH = make_friedman1(400, 10, noise=1, random_state=1)


@pytest.fixture(scope="module")
def model():
    return BLMNN().fit(X, Y)


def predicted(model, rows=X, y=Y, queries=Q, truth=TRUTH):
    return KNeighborsRegressor().fit(model.transform(rows), y).score(model.transform(queries), truth)


def test_neighbours_predict_better_after_it():
    ours, plain = (make_pipeline(step, KNeighborsRegressor()).fit(X, Y) for step in (BLMNN(), "passthrough"))
    assert ours.score(Q, TRUTH) > plain.score(Q, TRUTH) + 0.15


def test_it_finds_columns_that_matter_only_together():
    rows, queries = np.random.default_rng(0).normal(size=(2, 400, 8))
    y, truth = (each[:, 0] * each[:, 1] for each in (rows, queries))
    model = BLMNN().fit(rows, y)
    assert predicted(model, rows, y, queries, truth) > 0.8
    assert model.feature_relevance_["relevance"][:2].sum() > 0.9


def test_the_targets_units_do_not_matter(model):
    np.testing.assert_allclose(BLMNN().fit(X, 1e-6 * Y - 3).components_, model.components_, atol=1e-6)


def test_wild_targets_are_named_and_do_not_matter(model):
    wild = np.where(np.arange(len(Y)) < 20, 1e9 * Y, Y)
    fitted = BLMNN().fit(X, wild)
    assert predicted(fitted) > predicted(model) - 0.02
    assert "far from its neighbours' in rows 0, 1, 2" in str(fitted.diagnose())
    assert np.count_nonzero(BLMNN(label_noise=None).fit(X, wild).problem_.triplets.weights) == len(Y)


def test_rare_large_targets_that_a_column_explains_are_kept():
    y = np.where(X[:, 7] > 0.95, 500 + Y, Y)
    assert set(np.flatnonzero(y > 500)) <= set(BLMNN().fit(X, y).problem_.triplets.flat()[0])


def test_rare_events_among_zeros_are_no_wild_targets():
    y = np.where(X[:, 7] + X[:, 8] > 1.6, Y, 0)
    assert predicted(BLMNN().fit(X, y), X, y, Q, np.where(Q[:, 7] + Q[:, 8] > 1.6, TRUTH, 0)) > 0.5


def test_an_ordered_categorical_follows_its_order_and_not_its_spelling():
    grades = pd.qcut(pd.Series(Y), 4, labels=["poor", "fair", "good", "best"])
    named, coded = BLMNN().fit(X, grades), BLMNN(target="continuous").fit(X, grades.cat.codes)
    np.testing.assert_array_equal(named.components_, coded.components_)
    assert named.score(X, grades) == coded.score(X, grades.cat.codes)
    assert len(BLMNNClassifier().fit(X, grades).classes_) == 4


def test_rows_without_a_target_take_no_part():
    fitted = BLMNN(unlabeled=-99).fit(X, np.r_[np.nan, -99, Y[2:]])
    assert {0, 1}.isdisjoint(fitted.problem_.triplets.flat()[0])
    assert fitted.score(Q, np.r_[np.nan, -99, TRUTH[2:]]) == fitted.score(Q[2:], TRUTH[2:])


def test_copies_and_groups_do_not_vouch_for_each_other():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(100), 4)
    assert len(BLMNN(label_noise=None).fit(X[groups], Y[groups]).problem_.triplets.flat()[0]) == 100
    # The last five columns tell the group, and so its own part of the target, but nothing about a new one.
    rows = np.c_[X[:, :5], X[groups, 5:]]
    y = Y + 6 * rng.normal(size=100)[groups]
    aware, misled = (BLMNN().fit(rows, y, groups=given) for given in (groups, None))
    anchors, units, _ = aware.problem_.triplets.flat()
    np.testing.assert_array_equal(pd.factorize(units)[0], pd.factorize(groups[anchors])[0])
    assert predicted(aware, rows) > predicted(misled, rows)


def test_the_score_is_the_r2_of_five_other_rows(model):
    nearest = cdist(*[model.transform(Q)] * 2).argsort(axis=1)[:, 1:6]
    assert model.score(Q, TRUTH) == pytest.approx(r2_score(TRUTH, TRUTH[nearest].mean(axis=1)))


def test_it_has_error_bars_relevance_and_a_verdict(model):
    lower, upper = model.predict_distance(Q[:5], Q[5:10]).interval(0.9)
    assert model.calibrated_ and (lower > 0).all() and (lower < upper).all()
    relevance, verdict = model.feature_relevance_, model.diagnose()
    assert relevance["relevance"][5:].abs().max() < 0.03 < relevance["relevance"][[0, 1, 3, 4]].min()
    assert (
        verdict.ok and verdict.diagnostics["held_out_learned"] > verdict.diagnostics["held_out_plain"] > 0.3
    )


def test_shuffled_targets_are_a_problem():
    with pytest.warns(UserWarning, match="do not predict y"):
        assert not BLMNN().fit(X, TRUTH).diagnose().ok


@pytest.mark.parametrize("rows", [False, True])
def test_a_saved_model_answers_alike(model, tmp_path, rows):
    model.save(tmp_path / "model.npz", rows=rows)
    for again in (bayesdml.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert again.score(Q, TRUTH) == model.score(Q, TRUTH)
        np.testing.assert_allclose(again.feature_relevance_, model.feature_relevance_)
    with np.load(tmp_path / "model.npz") as file:
        assert rows == any(file[name].size >= len(Y) and len(Y) in file[name].shape for name in file)


def test_queries_that_need_classes_say_so(model):
    for ask in (lambda: model.mislabel_proba_, model.match_threshold, lambda: model.prob_same(Q[0], Q[1])):
        with pytest.raises((ValueError, AttributeError), match="class labels"):
            ask()


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (BLMNN(), {"y": np.round(1000 * Y)}, 'target="continuous"'),
        (BLMNN(), {"y": np.r_[np.inf, Y[1:]]}, "inf at row 0"),
        (BLMNN(), {"y": np.full(len(Y), 0.5)}, "not all be equal"),
        (BLMNN(), {"y": Y[1:]}, "one target per row"),
        (BLMNN(), {"y": Y, "trusted": Y > 9}, "trusted would be ignored"),
        (BLMNN(target="continuous"), {"y": ["low", "high"] * 200}, "low at row 0"),
        (BLMNN(target="continuous"), {"triplets": [[0, 1, 2]]}, "speaks of y"),
        (BLMNN(target="classes"), {"y": Y}, "class labels are needed"),
        (BLMNN(target="numbers"), {"y": Y}, "target must be"),
        (BLMNN("gibbs"), {"y": Y}, "likelihood of its own"),
        (BLMNN(likelihood="hinge"), {"y": Y}, "likelihood of its own"),
        (BLMNN(label_noise=0.1), {"y": Y}, "y is continuous"),
        (BLMNNClassifier(), {"y": Y}, "class labels are needed"),
        (BLMNNClassifier(target="continuous"), {"y": Y}, "KNeighborsRegressor"),
        (LMNN(), {"y": Y}, "class labels are needed"),
    ],
)
def test_mistakes_are_named(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, **arguments)


def test_whole_numbers_that_are_often_alone_are_classes_with_a_warning():
    y = np.r_[np.arange(100) % 20, 20:30]
    rows = np.random.default_rng(0).normal(size=(30, 4))[y] + X[: len(y), :4] / 5
    with pytest.warns(UserWarning, match='target="continuous"'):
        assert len(BLMNN().fit(rows, y).classes_) == 30


def test_the_command_line_reads_it_as_the_library_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(X[:, :4].round(4)).add_prefix("x").assign(site=np.where(X[:, 4] > 0.5, "a", "b"))
    prices = np.round(1000 * Y)
    frame.assign(price=prices / 100).to_csv("cents.csv", index=False, sep=";", decimal=",")
    frame.assign(price=prices.astype(int)).to_csv("whole.csv", index=False)
    (tmp_path / "recipe.toml").write_text('[params]\ntarget = "continuous"')
    assert main(["fit", "whole.csv", "--label", "price", "-o", "no.npz"]) != 0
    assert 'target = "continuous"' in capsys.readouterr().err
    assert main(["audit", "cents.csv", "--label", "price"]) != 0
    expected = BLMNN().fit(frame, prices / 100).transform(frame)
    for table in (["cents.csv"], ["whole.csv", "--config", "recipe.toml"]):
        assert main(["fit", *table, "--label", "price", "-o", "model.npz"]) == 0
        np.testing.assert_allclose(bayesdml.load("model.npz").transform(frame), expected, atol=1e-5)


def test_backends_are_compared_on_held_out_targets():
    table = compare_inference(X, Y, ["map", "laplace", "cavi"])
    assert (table["accuracy"][:2] > 0.6).all() and (table["log_loss"][:2] < 1).all()
    assert "likelihood of its own" in table["problems"]["cavi"]


@pytest.mark.slow
def test_the_default_fit_does_not_import_jax():
    code = (
        "import sys, numpy as np, bayesdml; X = np.random.default_rng(0).normal(size=(200, 3));"
        "bayesdml.BLMNN().fit(X, X[:, 0]).predict_distance(X[0], X[1]).std; assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:[1-4] of 800 draws diverged")  # too few to move these medians
def test_the_fast_path_lands_where_nuts_does():
    rows, y, queries = X[:120, [0, 1, 3, 9]], Y[:120], Q[:200, [0, 1, 3, 9]]
    backends = "laplace", NUTS(num_chains=2, num_warmup=300, num_samples=400)
    fits = [BLMNN(backend, calibrate=False).fit(rows, y) for backend in backends]
    fast, exact = (each.predict_distance(queries[:100], queries[100:]) for each in fits)
    assert np.median(np.abs(fast.mean - exact.mean) / exact.std) < 1
    # Its curvature leaves out the correlations, so its own spread errs wide. Calibration replaces it.
    assert 1 < np.median(fast.std / exact.std) < 3


def test_it_has_no_probability_of_an_answer():
    with pytest.raises(AttributeError, match="use prob_closer"):
        BLMNN("map").fit(X[:120], Y[:120]).prob_chosen(Q[:2], Q[2:4], Q[4:6])
