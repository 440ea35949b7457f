"""Models of earlier releases. These files are never regenerated: a new format comes with an upgrade."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from paths import TESTS
from released_answers import FIXTURES, all_answers, read_queries, study_answers
from saved_answers import answers
from sklearn.base import clone

from bayesdml import BLMNNClassifier, load
from bayesdml.cli import main
from bayesdml.inference import NUTS

FIRST = FIXTURES / "format_1"
MORE = json.loads((FIRST / "more" / "answers.json").read_text())
LATER = sorted(path for path in FIXTURES.glob("format_[2-9]/*") if path.suffix in (".npz", ".pickle"))
QUERIES = np.array(MORE["queries"])


def unpickle(path):
    return pickle.loads(path.read_bytes())


# Up to format 3 draws could be indefinite. These keys hold such draws, or what was cut off at zero for that.
REDRAWN = {"std", "interval", "draws", "matrix", "all pairs", "sample_embedding", "feature_relevance_"}
REDRAWN |= {"closer", "prob_closer", "neighbour", "among nearest", "neighbor_proba"}
# And these are probabilities that average over draws.
AVERAGED = dict.fromkeys(["proba", "predict_proba", "identify", "own gallery", "prob_chosen", "score"], 0.03)
AVERAGED |= {"prob_same": 0.12, "own gallery": 0.1}  # matching did, and now takes the mean metric
# One row of the table has a blank, which these took as known.
WITH_BLANKS = {"prob_same", "own gallery", "identify", "predict", "predict_proba", "kneighbors"}


def assert_answers(found, expected, version=3):
    for key, values in expected.items():
        if version < 4 and key in REDRAWN:
            assert np.shape(found[key]) == np.shape(values) and np.isfinite(found[key]).all(), key
        elif version < 4 and key in AVERAGED and np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[key], values, atol=AVERAGED[key], err_msg=key)
        elif np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=1e-7, err_msg=key)
        elif key == "repr" and "Laplace(" in values:  # what was its default is now shown
            assert found[key].replace(", smoothing=0.3", "") == values
        elif "random_state=" not in str(values):  # a generator prints its address
            assert found[key] == values, key


@pytest.mark.parametrize("name", ["classifier", "paper", "draws", "ddml", "lmnn"])
def test_each_estimator_of_format_1_opens(name):
    expected = json.loads((FIRST / "answers.json").read_text())
    model, queries = load(FIRST / f"{name}.npz"), np.array(expected["queries"])
    found = answers(model, queries)
    names = {"mislabel": "mislabel_proba_", "noise": "noise_matrix_", "found": "nearest"}
    found |= {old: found.get(new) for old, new in (names | {"neighbour": "among nearest"}).items()}
    if "draws" in found:
        metric = getattr(model, "metric_", model)
        found["draws"] = metric.predict_distance(queries, queries[::-1]).sample(3, random_state=0)
    assert "transform" in expected[name]
    assert_answers(found, expected[name])


@pytest.mark.parametrize("name", MORE["models"])
@pytest.mark.parametrize(("suffix", "read"), [("npz", load), ("pickle", unpickle)], ids=["file", "pickle"])
def test_every_class_of_format_1_opens_and_can_be_saved_again(name, suffix, read, tmp_path):
    model = read(FIRST / "more" / f"{name}.{suffix}")
    model.save(tmp_path / "again.npz", rows=True)
    for each in (model, load(tmp_path / "again.npz")):
        assert_answers(answers(each, QUERIES), MORE["models"][name])
    if "std" in (expected := MORE["models"][name]):  # the stored spread is whole
        fit = model._result()
        spread, a = fit.calibrated or fit.posterior, fit.space.embed(QUERIES) - fit.space.embed(QUERIES[::-1])
        a = (
            a[:, : len(spread.mean)]
            if fit.calibrated or fit.kept is None
            else a[:, : len(fit.kept)] @ fit.kept.T
        )
        np.testing.assert_allclose(np.sqrt(spread.variance(a)), expected["std"], rtol=1e-5, atol=1e-7)
    assert vars(model).keys() == vars(load(tmp_path / "again.npz")).keys()


@pytest.mark.parametrize("name", [name for name in MORE["models"] if name.startswith("command")])
def test_the_command_lines_models_print_what_they_did(name, tmp_path):
    model, queries = FIRST / "more" / f"{name}.npz", FIRST / "more" / "queries.csv"
    assert main(["neighbors", str(model), str(queries), "-k", "2", "-o", str(tmp_path / "out.csv")]) == 0
    found, expected = pd.read_csv(tmp_path / "out.csv"), pd.read_csv(model.with_suffix(".csv"))
    drawn = expected.columns[expected.columns.str.contains("lower|upper|proba|std")]
    pd.testing.assert_frame_equal(found.drop(columns=drawn), expected.drop(columns=drawn))
    pd.testing.assert_frame_equal(found[drawn], expected[drawn], rtol=0.2, atol=0.2)


def test_other_pickles_of_the_first_release_open():
    others, expected = unpickle(FIRST / "more" / "others.pickle"), MORE["models"]["frame"]
    assert repr(others["unfitted"]) == repr(BLMNNClassifier(NUTS(num_chains=2), max_dims=5, unlabeled=None))
    assert isinstance(others["pandas output"].transform(QUERIES), pd.DataFrame)
    mapped = np.array(expected["transform"])
    assert others["function"](*QUERIES[:2]) == pytest.approx(np.linalg.norm(mapped[0] - mapped[1]))
    np.testing.assert_allclose(others["posterior"].sample(1, 0), expected["matrix"])
    np.testing.assert_allclose(others["problem"].mode.mean, expected["own mean"], atol=0.02)


def test_an_old_model_refits_from_a_warm_start():
    model = load(FIRST / "more" / "structured.npz").set_params(warm_start=True)
    rows = np.random.default_rng(0).normal(size=(40, 3))
    cold = clone(model).fit(rows, rows[:, 0] > 0)
    problem, expected = model.fit(rows, rows[:, 0] > 0).problem_, cold.get_mahalanobis_matrix()
    assert cold.problem_.start is None and not np.allclose(problem.start, problem.prior_mean, atol=0.01)
    np.testing.assert_allclose(model.get_mahalanobis_matrix(), expected, atol=0.02 * expected.max())


@pytest.mark.parametrize("path", LATER, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_kind_of_model_of_a_later_format_opens(path):
    model, (queries, table) = load(path) if path.suffix == ".npz" else unpickle(path), read_queries()
    expected = json.loads((path.parent / "answers.json").read_text())[path.stem]
    found = all_answers(model, queries, table)
    if "sample_embedding" in expected:
        found |= study_answers(model, queries)
    if (version := int(path.parent.name[-1])) < 4 and hasattr(model, "feature_names_in_"):
        for key in WITH_BLANKS & expected.keys():
            assert np.shape(found[key]) == np.shape(expected.pop(key)) and pd.notna(found[key]).all(), key
        empty, metric = table[:1].where(table[:1].isna()), getattr(model, "metric_", model)
        assert metric.prob_same(empty, empty, 0.01) == pytest.approx(0.01, rel=0.01)
    if (
        version < 4 and path.stem == "paper"
    ):  # matching averaged over its spread, which reached far below zero
        for key in ("prob_same", "own gallery"):
            np.testing.assert_allclose(found[key], expected.pop(key), atol=0.3)
    assert_answers(found, expected, version)


def test_loading_and_every_query_import_no_jax():
    script = """
import sys
from released_answers import FIXTURES, all_answers, read_queries
from bayesdml import load

paths = list(FIXTURES.glob("**/*.npz"))
for path in paths:
    model = load(path)
    if "format_1" not in path.parts:
        all_answers(model, *read_queries())
    assert not {"jax", "numpyro", "arviz", "matplotlib"} & sys.modules.keys(), path
print(len(paths))
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=TESTS, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout) > len(LATER)


def test_people_of_format_3_are_not_exported_beside_a_prior_that_they_never_had():
    data = load(FIXTURES / "format_3" / "people.npz").to_arviz()
    assert "prior" not in data and "person_weights" in data["posterior"]
