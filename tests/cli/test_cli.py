"""The commands give the library's answers, and meet mistakes with one line."""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from paths import ROOT
from sklearn.datasets import load_iris

import bayesdml
from bayesdml import BLMNN, DDML
from bayesdml.cli import main

X, CLASS = load_iris(return_X_y=True, as_frame=True)
TRUE = np.array(["007", "=b", "ç"], dtype=object)[CLASS]
GIVEN = TRUE.copy()
FLIPPED = [3, 20, 60, 140]
GIVEN[FLIPPED] = ["ç", "=b", "007", "007"]
TABLE = X.assign(name=[f"{row:04}" for row in range(len(X))], kind=GIVEN)
A, B = X[:150:50], X[51:54]
TRAIN = "train.csv --label kind --id name"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    TABLE.to_csv(folder / "train.csv", index=False)
    A.iloc[:, ::-1].assign(name=["p", "q", "r"]).to_csv(folder / "a.csv", index=False)
    B.rename(columns=str.upper).to_csv(folder / "b.csv", index=False, sep=";", decimal=",")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(shlex.split(f"fit {TRAIN} -o model.npz --keep-rows")) == 0
    return folder


@pytest.fixture(scope="module")
def model():
    return BLMNN().fit(X, GIVEN)


@pytest.fixture
def run(files, tmp_path, monkeypatch, capsys):
    """Run a command in a fresh copy of the files. Return its output, and its lines of messages."""
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        capsys.readouterr()
        got, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert got == status, err
        return out, err.splitlines()

    return run


def frame(out):
    texts = ["id", "id_a", "neighbor_id", "given_label", "suggested_label", "predicted_label"]
    return pd.read_csv(io.StringIO(out), dtype=dict.fromkeys([*texts, "neighbor_given_label"], str))


def shown(labels):
    return ["'=b" if label == "=b" else label for label in labels]


def assert_close(column, expected):
    np.testing.assert_allclose(column, np.ravel(expected), rtol=1e-5, atol=1e-6)


def test_distance_gives_the_librarys_answer(run, model):
    out, messages = run("distance model.npz a.csv b.csv --interval 0.8")
    got, squared = frame(out), model.predict_distance(A, B)
    assert_close(got.distance, model.pair_distance(np.stack([A, B], axis=1)))
    assert_close(got.squared_distance, squared.mean)
    assert_close(got.squared_distance_std, squared.std)
    assert_close(got.distance_lower**2, squared.interval(0.8)[0])
    assert_close(got.distance_upper**2, squared.interval(0.8)[1])
    assert got.id_a.tolist() == ["p", "q", "r"]
    assert messages == []


def test_one_row_is_paired_with_every_row(run, model):
    A[:1].to_csv("one.csv", index=False)
    got = frame(run("distance model.npz one.csv b.csv")[0])
    assert (got.row_a.tolist(), got.row_b.tolist()) == ([0, 0, 0], [0, 1, 2])
    assert_close(got.squared_distance, model.predict_distance(A.iloc[[0, 0, 0]], B).mean)


def test_neighbors_gives_the_librarys_answer(run, model):
    got = frame(run("neighbors model.npz a.csv -k 4")[0])
    distances, found = model.kneighbors(A, 4)
    assert got.neighbor_row.tolist() == found.ravel().tolist()
    assert got["rank"].tolist() == [1, 2, 3, 4] * 3
    assert got.id.tolist() == list("ppppqqqqrrrr")
    assert got.neighbor_id.tolist() == [f"{row:04}" for row in found.ravel()]
    assert got.neighbor_given_label.tolist() == shown(GIVEN[found.ravel()])
    assert_close(got.distance, distances)
    assert_close(got.neighbor_proba, model.neighbor_proba(A, 4)[0])
    lower, upper = model.predict_distance(A.iloc[got.row], X.iloc[got.neighbor_row]).interval(0.9)
    assert_close(got.distance_lower**2, lower)
    assert_close(got.distance_upper**2, upper)


@pytest.mark.parametrize(
    "recipe",
    ['[params]\ninference = "map"', 'estimator = "LMNN"', 'estimator = "DDML"\n[params]\ndiversity = 0.1'],
)
def test_a_model_without_a_posterior_gives_point_distances(run, recipe):
    Path("recipe.toml").write_text(recipe)
    run(f"fit {TRAIN} --config recipe.toml -o point.npz --keep-rows")
    transform = bayesdml.load("point.npz").transform
    out, (message,) = run("distance point.npz a.csv b.csv")
    assert "no posterior" in message
    assert "distance_lower" not in out
    assert_close(frame(out).distance, np.linalg.norm(transform(A) - transform(B), axis=1))
    everything = np.linalg.norm(transform(B)[:, None] - transform(X), axis=2)
    got = frame(run("neighbors point.npz b.csv -k 2")[0])
    assert_close(got.distance, np.sort(everything)[:, :2])
    assert_close(got.distance, everything[got.row, got.neighbor_row])
    if "estimator" in recipe:
        assert "learned a distance but no classes" in run("predict point.npz b.csv", 1)[1][-1]


def test_the_default_model_predicts_as_a_classifier_does(run):
    got, classifier = frame(run("predict model.npz a.csv")[0]), bayesdml.BLMNNClassifier().fit(X, GIVEN)
    assert got.columns.tolist() == ["row", "id", "predicted_label", "predicted_proba"]
    assert got.predicted_label.tolist() == shown(classifier.predict(A)) and got.id.tolist() == list("pqr")
    assert_close(got.predicted_proba, classifier.predict_proba(A).max(axis=1))


def test_transform_gives_the_librarys_answer(run, model):
    got = frame(run("transform model.npz a.csv")[0])
    assert got.columns[:3].tolist() == ["row", "id", "component_0"]
    assert_close(got.to_numpy()[:, 2:].astype(float).ravel(), model.transform(A))


def test_a_classifier_also_predicts(run):
    Path("recipe.toml").write_text('estimator = "BLMNNClassifier"')
    run(f"fit {TRAIN} --config recipe.toml -o classifier.npz --keep-rows")
    got = frame(run("neighbors classifier.npz a.csv -k 1")[0])
    assert got.predicted_label.tolist() == ["007", "'=b", "ç"]
    assert got.neighbor_id.tolist() == ["0000", "0050", "0100"]


def test_a_model_fitted_on_arrays_in_python(run):
    ddml = DDML(diversity=0.1, prior_precision=0.01, random_state=0).fit(X.to_numpy(), CLASS)
    ddml.save("python.npz")
    np.savez("a.npz", X=A)
    out, messages = run("distance python.npz a.npz b.csv")
    assert_close(frame(out).distance, ddml.pair_distance(np.stack([A, B], axis=1)))
    assert "taken in order" in messages[0]
    assert "fit it with bayesdml fit" in run("neighbors python.npz a.npz", 1)[1][-1]


def test_audit_puts_the_flipped_rows_first(run, model):
    got = frame(run(f"audit {TRAIN}")[0])
    assert got.columns.tolist() == ["row", "id", "given_label", "suggested_label", "mislabel_proba"]
    assert sorted(got.row) == list(range(len(X)))
    assert sorted(got.row[:4]) == FLIPPED
    assert got.suggested_label[:4].tolist() == shown(TRUE[got.row[:4]])
    assert got.given_label.tolist() == shown(GIVEN[got.row])
    assert got.mislabel_proba.is_monotonic_decreasing
    assert_close(got.mislabel_proba, model.mislabel_proba_[got.row])


def test_a_messy_table_gives_the_same_audit(run):
    text = "Irises\n\n" + TABLE.rename(columns=str.title).to_csv(index=False, sep=";", decimal=",")
    Path("messy.csv").write_text(text.replace("\n5,1", "\n\n5,1"), "cp1252", newline="\r\n")
    out, messages = run("audit messy.csv --label kind --id name")
    assert out == run(f"audit {TRAIN}")[0]
    assert [line.startswith("bayesdml: warning: messy.csv") for line in messages] == [True] * 2 + [False] * 3
    assert messages[3].startswith("bayesdml: note: Copies")  # two of the irises are the same


@pytest.mark.parametrize(("mark", "option"), [("", "--keep-unlabeled"), ("-1", "--config marker.toml")])
def test_trusted_and_unlabelled_rows(run, mark, option):
    Path("marker.toml").write_text("[params]\nunlabeled = -1")
    table = TABLE.assign(checked=np.where(X.index == 3, "x", ""), kind=np.where(X.index == 9, mark, GIVEN))
    table.to_csv("train.csv", index=False)
    got = frame(run(f"audit {TRAIN} --trusted checked {option}")[0]).set_index("row").fillna("")
    assert got.loc[3].tolist() == ["0003", "ç", "ç", 0]
    assert got.loc[9].tolist() == ["0009", "", "007", 0]


def test_compare_gives_the_librarys_table(run):
    out, messages = run(f"compare {TRAIN} --backends map,laplace")
    got, expected = frame(out), bayesdml.compare_inference(X, GIVEN, ["map", "laplace"])
    assert got.backend.tolist() == ["map", "laplace"]
    assert_close(got.accuracy, expected.accuracy)
    assert_close(got.width_ratio, expected.width_ratio)
    assert "relative to laplace" in messages[-1]


def test_demo_beats_euclidean_distance(run):
    out = run("demo")[0]
    scores = {name: float(score) for name, score in re.findall(r"  (\S.*?) +([\d.]+)%\n", out)}
    assert scores["BLMNNClassifier"] > scores["3-NN on the given labels"] + 10
    assert scores["BLMNN distance"] > scores["Euclidean distance"] + 10
    distance, lower, upper = np.array(re.findall(r"([\d.]+)  \[([\d.]+), ([\d.]+)\]", out), dtype=float).T
    assert (lower < distance).all() and (distance < upper).all()


@pytest.mark.parametrize(
    ("command", "status", "reason"),
    [
        ("fit train.csv -o m.npz", 2, "required: --label. See bayesdml fit --help"),
        (f"fit {TRAIN} -o m.npz --answer-columns a,b,c", 2, "--answer-columns needs --answers"),
        (f"fit {TRAIN} -o m.npz --groups kind", 1, "--label and --groups must each"),
        ("identify model.npz a.csv --label kind", 2, "--label needs --gallery"),
        ("identify model.npz a.csv --stranger-rate 1", 2, "between 0 and 1"),
        ("identify model.npz a.csv --gallery b.csv --label kind", 1, "b.csv: there is no column 'kind'"),
        ("identify model.npz a.csv --gallery b.csv -o b.csv", 1, "also an input"),
        ("neighbors model.npz a.csv --gallery b.csv", 1, "exceeds the 3 gallery rows"),
        ("neighbors model.npz a.csv --gallery b.csv --id key", 1, "Neither a.csv nor b.csv"),
        ("fits", 2, "invalid choice"),
        ("neighbors model.npz a.csv -k 0", 2, "at least 1"),
        ("distance model.npz a.csv b.csv --interval 90", 2, "between 0 and 1"),
        ("fit absent.csv --label kind -o m.npz", 1, "absent.csv: No such file"),
        ("fit train.csv --label kin -o m.npz", 1, "Did you mean 'kind'"),
        (f"fit {TRAIN} -o ./train.csv", 1, "also an input"),
        (f"fit {TRAIN} -o a.csv", 1, "the output is a model"),
        (f"fit {TRAIN} -o absent/m.npz", 1, "folder does not exist"),
        (f"fit {TRAIN} -o .", 1, "it is a folder"),
        (f"fit {TRAIN} -o m.npz --config a.csv", 1, "not a valid recipe"),
        (f"fit {TRAIN} -o model.npz --config wrong.toml", 1, "n_targets must be an integer"),
        (f"audit {TRAIN} --report link.csv", 1, "also an input"),
        (f"audit {TRAIN} -o out --report out", 1, "also another output"),
        (f"audit {TRAIN} -o out.json", 1, "results are saved as"),
        (f"audit {TRAIN} --review train.csv", 1, "also an input"),
        (f"audit {TRAIN} --review decided.csv", 1, "holds 1 decision"),
        (f"audit {TRAIN} --review a.csv", 1, "is not a review"),
        (f"audit {TRAIN} --report a.csv", 1, "the output is a web page"),
        (f"audit {TRAIN} --report model.npz", 1, "is not an earlier report"),
        ("predict model.npz a.csv -o decided.csv", 1, "holds 1 decision"),
        (f"audit {TRAIN} --review out.npz", 1, "results are saved as"),
        (f"audit {TRAIN} --report-values", 2, "needs --report"),
        (f"audit {TRAIN} --column-types a=text,b=string", 2, "not 'b=string'"),
        (f"audit {TRAIN} --column-types petal=text", 1, "no column 'petal' for --column-types"),
        (f"audit {TRAIN} --config lmnn.toml", 1, "cannot audit"),
        (f"compare {TRAIN} --config lmnn.toml", 1, "no backends"),
        (f"compare {TRAIN} --backends map,nut", 1, "--backends must be one of"),
        ("fit gaps.csv --label kind -o m --config lmnn.toml --ignore ok --keep-unlabeled", 1, "cannot use"),
        ("fit gaps.csv --label kind -o m --config lmnn.toml --trusted ok --keep-unlabeled", 1, "--trusted"),
        ("neighbors a.csv model.npz", 1, "not a bayesdml model"),
        ("neighbors model.npz model.npz", 1, "saved model, not a table"),
        ("neighbors model.npz a.csv -k 151", 1, "150 training rows"),
        ("neighbors model.npz a.csv -o model.npz", 1, "also an input"),
        ("distance model.npz a.csv train.csv", 1, "a.csv has 3 and train.csv has 150"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_no_file(run, command, status, reason):
    Path("lmnn.toml").write_text('estimator = "LMNN"')
    Path("wrong.toml").write_text('[params]\nn_targets = "many"')
    Path("gaps.csv").write_text("x,kind,ok\n1,a,x\n2,a,\n3,b,\n4,,\n")
    Path("decided.csv").write_text("name,reviewed_label\n0003,007\n")
    os.link("train.csv", "link.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, (*earlier, last) = run(command, status)
    assert last.startswith("bayesdml: error: ") and reason in last
    assert all(line.startswith(("Read ", "bayesdml: warning: ")) for line in earlier)
    assert out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_review_is_renewed_in_place(run):
    run(f"audit {TRAIN} --review r.csv")
    review = pd.read_csv("r.csv", dtype=str)
    review.assign(reviewed_label=np.where(review.index == 3, "007", "")).to_csv("r.csv", index=False)
    run("audit r.csv --label kind --id name --review r.csv")
    row = pd.read_csv("r.csv", dtype=str).iloc[3]
    assert (row.reviewed_label, row.mislabel_proba) == ("007", "0") and float(review.mislabel_proba[3]) > 0.5


def test_a_file_in_other_units_is_named(run):
    (A * 1000).to_csv("mm.csv", index=False)
    (message,) = run("predict model.npz mm.csv")[1]
    assert "mm.csv: the values in columns 'sepal length (cm)', " in message


def test_ctrl_c_keeps_the_old_model_and_outputs_are_checked_first(run, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(BLMNN, "fit", interrupt)
    before = Path("model.npz").read_bytes()
    assert run(f"fit {TRAIN} -o model.npz", 130)[1][-1] == "bayesdml: interrupted"
    assert Path("model.npz").read_bytes() == before
    assert len(run(f"audit {TRAIN} --report absent/report.html", 1)[1]) == 1


@pytest.mark.parametrize(
    "command",
    ["", "demo", "fit", "distance", "neighbors", "identify", "predict", "transform", "audit", "compare"],
)
def test_help_has_examples_that_parse(run, command):
    from bayesdml.cli.arguments import build_parser

    examples = run(f"{command} --help")[0].partition("examples:\n")[2].splitlines()
    parsed = [build_parser().parse_args(shlex.split(example)[1:]).command for example in examples]
    assert parsed and all(name.startswith(command) for name in parsed)


def test_version_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "bayesdml", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"bayesdml {bayesdml.__version__}\n"
    assert not re.search(r"\b(jax|numpy|pandas|sklearn)\b", done.stderr)


def test_a_closed_pipe_ends_quietly(files):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bayesdml", "distance", "model.npz", "a.csv", "b.csv"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with open(writer, "wb") as closed:
        done = subprocess.run(command, cwd=files, env=buffered, stdout=closed, stderr=subprocess.PIPE)
    assert done.returncode == 141
    assert not re.search(rb"Traceback|Broken|bayesdml:", done.stderr)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no names here")
def test_a_recipe_from_a_pipe_is_followed(run):
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "w") as recipe:
            recipe.write('estimator = "LMNN"')
        run(f"fit {TRAIN} --config /dev/fd/{reader} -o piped.npz")
    assert isinstance(bayesdml.load("piped.npz"), bayesdml.LMNN)


def test_the_manuals_examples_run_and_their_columns_are_documented(run):
    shutil.copytree(ROOT / "models", "models")
    manual = "".join(
        (ROOT / page).read_text("utf-8") for page in ("docs/command-line.md", "models/README.md")
    )
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    for command in "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines():
        out, messages = run(command.removeprefix("bayesdml "))
        assert not any("warning" in line for line in messages)
        assert not [name for name in re.findall(r"\w+", out.partition("\n")[0]) if f"`{name}`" not in manual]
    assert len(pd.read_csv("suspects.csv")) == len(pd.read_excel("suspects.xlsx")) == 172
    assert "Label audit of wines.csv" in Path("audit.html").read_text("utf-8")
