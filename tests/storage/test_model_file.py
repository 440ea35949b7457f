"""Saving and loading. Each backend's round trip is in the backend contract."""

import datetime
import io
import json
import pickle
import pickletools
import zipfile

import numpy as np
import pandas as pd
import pytest
from paths import TESTS
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, load
from bayesdml.inference import DenseGaussian, Paper, Posterior, Report

FIXTURES = TESTS / "fixtures" / "format_1"
X, Y = blobs(60, 4, separation=2)


def answers(model, rows):
    result = {}
    if isinstance(model, BLMNNClassifier):
        result["proba"], model = model.predict_proba(rows), model.metric_
    result["transform"] = model.transform(rows)
    if isinstance(model, BLMNN):
        result |= {
            "mislabel": model.mislabel_proba_,
            "noise": model.noise_matrix_,
            "found": model.kneighbors(rows)[1],
        }
    if hasattr(model, "posterior_"):
        distance = model.predict_distance(rows, rows[::-1])
        result |= {"interval": distance.interval(), "draws": distance.sample(3, random_state=0)}
        result["neighbour"] = model.neighbor_proba(rows, n_draws=20)[0]
    return result


def round_trip(model, folder):
    model.save(folder / "model", rows=True)
    return load(folder / "model")


@pytest.mark.parametrize(
    "model",
    [
        BLMNN(max_dims=3),
        BLMNN("map"),
        BLMNN(Paper(batch_size=2), calibrate=False),
        BLMNNClassifier(),
        DDML(2),
        LMNN(),
    ],
    ids=repr,
)
def test_a_loaded_model_gives_identical_answers(model, tmp_path):
    frame = pd.DataFrame(X, columns=["größe", "b", "c", "d"])
    loaded = round_trip(model.fit(frame, Y), tmp_path)
    assert repr(loaded) == repr(model) and vars(loaded).keys() == vars(model).keys()
    np.testing.assert_equal(answers(loaded, frame), answers(model, frame))
    with np.load(tmp_path / "model", allow_pickle=False) as file:
        assert all(file[name].dtype != object for name in file)


@pytest.mark.parametrize(
    "names",
    [["007", "naïve", " a"], [-5, 0, 2**40], [datetime.date(2020, 1, day) for day in (1, 2, 3)]],
    ids=["text", "integers", "dates"],
)
def test_labels_keep_their_type(names, tmp_path):
    model = BLMNN("map").fit(X, pd.Series(names)[Y])
    loaded = round_trip(model, tmp_path)
    assert loaded.inferred_labels_.dtype == model.inferred_labels_.dtype
    assert loaded.inferred_labels_.tolist() == model.inferred_labels_.tolist()


@pytest.mark.parametrize("generator", [np.random.default_rng, np.random.RandomState])
def test_generators_and_nan_survive_as_settings(generator, tmp_path):
    model = BLMNN("map", unlabeled=np.nan, random_state=generator(3)).fit(X, Y)
    loaded = round_trip(model, tmp_path)
    assert np.isnan(loaded.unlabeled) and loaded.random_state.random() == model.random_state.random()


def test_a_loaded_backends_options_serve_as_the_original_ones(tmp_path):
    model = BLMNN(Paper(batch_size=2), calibrate=False).fit(X, Y)
    for use in (
        lambda loaded: loaded.inference,
        lambda loaded: clone(loaded).inference,
        lambda loaded: round_trip(loaded, tmp_path).inference,
        lambda loaded: pickle.loads(pickle.dumps(loaded.inference)),
        lambda loaded: loaded.fit(X, Y).inference,
    ):
        options = use(round_trip(model, tmp_path))
        assert isinstance(options, Paper) and vars(options) == vars(model.inference)
    assert round_trip(model, tmp_path).set_params(inference__batch_size=3).inference.batch_size == 3


def test_a_setting_may_name_columns_by_number(tmp_path):
    model = LMNN(column_types={1: "category"}).fit(np.c_[X[:, 0], np.arange(60) % 4], Y)
    assert round_trip(model, tmp_path).column_types == {1: "category"}


def test_a_users_backend_is_not_saved_but_its_answers_are(tmp_path):
    model = BLMNN(lambda problem, key: DenseGaussian(problem.mode.mean, np.eye(10)), calibrate=False).fit(
        X, Y
    )
    loaded = round_trip(model, tmp_path)
    np.testing.assert_equal(answers(loaded, X), answers(model, X))
    with pytest.raises(ValueError, match="hold no code"):
        loaded.fit(X, Y)


@pytest.fixture(scope="module")
def fitted():
    return BLMNN().fit(X, Y)


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz", rows=True)
    return tmp_path / "model.npz"


def test_a_failed_save_leaves_the_old_file_and_no_litter(fitted, saved, monkeypatch):
    def fail_midway(file, **arrays):
        file.write(b"half a file")
        raise OSError("disk full")

    before = saved.read_bytes()
    monkeypatch.setattr(np, "savez", fail_midway)
    with pytest.raises(OSError, match="disk full"):
        fitted.save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
    with pytest.raises(NotFittedError):
        BLMNN().save(saved)


def test_truncated_and_altered_files_are_refused(saved):
    content = saved.read_bytes()
    with np.load(saved) as file:
        middle = content.index(file["array_1"].tobytes(order="A")[:16])
    for broken in (
        content[:50],
        content[: len(content) // 2],
        content[:-5],
        content[:middle] + b"12345678" + content[middle + 8 :],
    ):
        saved.write_bytes(broken)
        with pytest.raises(ValueError, match="truncated or damaged"):
            load(saved)


def test_foreign_files_are_refused(tmp_path):
    path = tmp_path / "other.npz"
    for write in (
        lambda: path.write_bytes(b""),
        lambda: path.write_text("a,b\n1,2\n"),
        lambda: np.savez(path, X=X),
        lambda: np.savez(path, header=X),
    ):
        write()
        with pytest.raises(ValueError, match="not a bayesdml model"):
            load(path)


def replace_member(path, name, content):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()} | {f"{name}.npy": content}
    with zipfile.ZipFile(path, "w") as archive:
        for each, data in members.items():
            archive.writestr(each, data)


def npy_bytes(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def read_header(path):
    with np.load(path) as file:
        return json.loads(file["header"].tobytes())


def write_header(path, header):
    replace_member(path, "header", npy_bytes(np.frombuffer(json.dumps(header).encode(), np.uint8)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "Upgrade bayesdml"),
        ({"version": 1, "model": {"class": "Popen", "fields": {}}}, "damaged"),
        ({"version": 1, "model": {"class": "BLMNN", "fields": {}}}, "damaged"),
        ({"model": {"estimator": "Popen", "settings": {}, "fitted": {}}}, "damaged"),
        ({"model": {"estimator": "blmnn", "settings": {}, "fitted": None}}, "never fitted"),
    ],
)
def test_newer_and_unknown_contents_are_refused(saved, change, message):
    write_header(saved, read_header(saved) | change)
    with pytest.raises(ValueError, match=message):
        load(saved)


def test_absurd_sizes_and_pickles_are_refused_unread(saved):
    np.lib.format.write_array_header_1_0(
        buffer := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
    )
    replace_member(saved, "array_0", buffer.getvalue())
    with pytest.raises(ValueError, match="that it does not hold"):
        load(saved)
    replace_member(saved, "array_0", npy_bytes(np.array([{}], dtype=object)))
    with pytest.raises(ValueError, match="pickled"):
        load(saved)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda result: result.pop("posterior"), "fitted.result lacks 'posterior'"),
        (lambda result: result["feature_map"].pop("axes"), "feature_map lacks 'axes'"),
        (lambda result: result.update(root=result["rows"]["array"]), "root is not an array"),
        (lambda result: result.update(kept=result["rows"]), r"kept has the shape \(60, 4\)"),
        (lambda result: result["posterior"].update(kind="flow"), "unknown kind 'flow'"),
        (lambda result: result.update(extra=1), "unknown key 'extra'"),
        (
            lambda result: result["labels"]["verdicts"].update(
                inferred=result["problem"]["comparisons"]["anchors"]
            ),
            "inferred points outside the classes",
        ),
    ],
)
def test_a_missing_or_misfitting_part_is_named_on_load(saved, damage, message):
    header = read_header(saved)
    damage(header["model"]["fitted"]["result"])
    write_header(saved, header)
    with pytest.raises(ValueError, match=message):
        load(saved)


def test_a_file_of_format_1_that_lacks_a_part_is_refused_on_load(tmp_path):
    path = tmp_path / "old.npz"
    path.write_bytes((FIXTURES / "paper.npz").read_bytes())
    header = read_header(path)
    del header["model"]["fitted"]["_predictive_"]
    write_header(path, header)
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("model", [BLMNN(n_components=2), BLMNN("paper", calibrate=False)], ids=repr)
def test_a_file_without_rows_answers_new_rows_and_says_what_it_cannot(model, tmp_path):
    rows, labels = blobs(67, 4, separation=2)
    model.fit(rows, labels).save(tmp_path / "light.npz")
    with np.load(tmp_path / "light.npz") as file:
        assert all(67 not in file[name].shape and 68 not in file[name].shape for name in file)
    whole, light = model, load(tmp_path / "light.npz")
    for query in (
        lambda metric: metric.transform(X),
        lambda metric: metric.predict_distance(X, X[::-1]).interval(),
        lambda metric: metric.prob_closer(X[:20], X[20:40], X[40:]),
        lambda metric: metric.noise_matrix_,
        lambda metric: metric.to_arviz(X[:2], X[2:4], spread="backend")["prior"]["distance"].shape,
    ):
        np.testing.assert_allclose(query(light), query(whole), rtol=1e-9)
    problems = light.diagnose().problems
    assert problems == whole.diagnose().problems and bool(problems) == (model.inference == "paper")
    for query in (light.kneighbors, light.neighbor_proba, lambda _: light.mislabel_proba_):
        with pytest.raises(ValueError, match="needs the training rows"):
            query(X)


def test_a_pickle_names_no_inner_class():
    model = BLMNNClassifier(Paper(n_steps=5000)).fit(X, Y)
    texts = [str(argument) for _, argument, _ in pickletools.genops(pickle.dumps(model))]
    assert [text for text in texts if text.startswith("bayesdml.")] == ["bayesdml.estimators.classifier"]


class Narrow(Posterior):
    def __init__(self, mean):
        self.mean, self.report = mean, Report()

    def sample(self, n, rng):
        return self.mean + 1e-2 * rng.normal(size=(n, 1, 1)) * np.eye(len(self.mean))

    def covariance(self, a, b):
        return 1e-4 * (a * b).sum(axis=1) ** 2


def narrow(problem, key):
    return Narrow(problem.mode.mean)


class Tagged(BLMNN):
    def __init__(self, tag="a"):
        super().__init__(narrow, calibrate=False)
        self.tag = tag


def test_a_pickle_keeps_the_users_own_classes_which_a_file_refuses(tmp_path):
    model = Tagged("b").fit(X, Y)
    copy = pickle.loads(pickle.dumps(model))
    assert type(copy) is Tagged and copy.tag == "b" and copy.inference is narrow
    np.testing.assert_array_equal(copy.predict_distance(X, -X).std, model.predict_distance(X, -X).std)
    for refused, name in ((model, "Tagged"), (BLMNN(narrow, calibrate=False).fit(X, Y), "Narrow")):
        with pytest.raises(TypeError, match=f"cannot hold a {name}"):
            refused.save(tmp_path / "model.npz")
