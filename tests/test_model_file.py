"""Saving and loading. Each backend's round trip is in the backend contract."""

import datetime
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from toys import blobs

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier, load
from bayesdml.inference import DenseGaussian, Paper

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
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
    model.save(folder / "model")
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
    [["007", "naïve", ""], [-5, 0, 2**40], [datetime.date(2020, 1, day) for day in (1, 2, 3)]],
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


def test_a_users_backend_is_not_saved_but_its_answers_are(tmp_path):
    model = BLMNN(lambda problem, key: DenseGaussian(problem.mode.mean, np.eye(10)), calibrate=False).fit(
        X, Y
    )
    loaded = round_trip(model, tmp_path)
    np.testing.assert_equal(answers(loaded, X), answers(model, X))
    with pytest.raises(ValueError, match="hold no code"):
        loaded.fit(X, Y)


@pytest.mark.parametrize("name", ["classifier", "paper", "draws", "ddml", "lmnn"])
def test_files_of_format_1_still_open(name):
    """These files are never regenerated: a change of format must come with a migration."""
    expected = json.loads((FIXTURES / "answers.json").read_text())
    found = answers(load(FIXTURES / f"{name}.npz"), np.array(expected["queries"]))
    assert {"transform"} <= expected[name].keys()
    for key, values in expected[name].items():
        np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=1e-7, err_msg=key)


@pytest.fixture(scope="module")
def fitted():
    return BLMNN().fit(X, Y)


@pytest.fixture
def saved(fitted, tmp_path):
    fitted.save(tmp_path / "model.npz")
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
        middle = content.index(file["array_3"].tobytes(order="A")[:16])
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


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "Upgrade bayesdml"),
        ({"model": {"class": "Popen", "fields": {}}}, "damaged"),
        ({"model": {"class": "BLMNN", "fields": {}}}, "damaged"),
    ],
)
def test_newer_and_unknown_contents_are_refused(saved, change, message):
    with np.load(saved) as file:
        header = json.loads(file["header"].tobytes()) | change
    replace_member(saved, "header", npy_bytes(np.frombuffer(json.dumps(header).encode(), np.uint8)))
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
