"""The command line searches and identifies against a gallery."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from identities import people

import bayesdml
from bayesdml.cli import main


def table(rows, ids, prefix):
    names = [f"{prefix}{row}" for row in range(len(rows))]
    return pd.DataFrame(rows, columns=list("abcdefgh")).assign(photo=names, person=[f"P{at}" for at in ids])


ROWS, IDS = people(10, 4, seed=1)
IS_ASKED = np.arange(len(ROWS)) % 4 == 0
STAFF = table(ROWS[~IS_ASKED & (IDS < 6)], IDS[~IS_ASKED & (IDS < 6)], "s")
G, Q = STAFF.iloc[:, :8], table(ROWS[IS_ASKED], IDS[IS_ASKED], "q").iloc[:, :8]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("galleries")
    table(*people(30, 6, seed=0), "t").to_csv(folder / "train.csv", index=False)
    STAFF.iloc[:, ::-1].to_excel(folder / "staff.xlsx", index=False)
    Q.to_csv(folder / "visitors.csv", index=False)
    command = ["fit", str(folder / "train.csv"), "--label", "person", "--id", "photo"]
    assert main([*command, "--keep-rows", "-o", str(folder / "model.npz")]) == 0
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(command, status=0):
        capsys.readouterr()
        got, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert got == status, err
        return pd.read_csv(io.StringIO(out)) if out else err

    return run


@pytest.fixture
def model(folder):
    return bayesdml.load(folder / "model.npz")


def test_identify_gives_the_librarys_answer(run, model):
    found = run("identify model.npz visitors.csv --gallery staff.xlsx --label person --stranger-rate 0.4")
    expected = model.gallery(G, STAFF.person).identify(Q, stranger_rate=0.4)
    pd.testing.assert_frame_equal(found.drop(columns="row"), expected, check_dtype=False)
    assert found.label[:6].tolist() == [f"P{at}" for at in range(6)]
    assert found.unknown_proba[6:].mean() > 2 * found.unknown_proba[:6].mean()


def test_neighbors_searches_the_gallery(run, model):
    found = run("neighbors model.npz visitors.csv --gallery staff.xlsx --label person --id photo -k 2")
    gallery = model.gallery(G)
    distances, rows = gallery.kneighbors(Q, 2)
    assert found.neighbor_id.tolist() == STAFF.photo[rows.ravel()].tolist()
    assert found.neighbor_label.tolist() == STAFF.person[rows.ravel()].tolist()
    upper = model.predict_distance(Q.iloc[found.row], G.iloc[rows.ravel()]).interval()[1]
    np.testing.assert_allclose(found[["distance", "distance_upper"]].T, [distances.ravel(), upper**0.5], 1e-5)
    np.testing.assert_allclose(found.neighbor_proba, gallery.neighbor_proba(Q, 2)[0].ravel())


def test_without_labels_each_row_is_named_by_its_id(run):
    G.assign(photo=["", "", *STAFF.photo[2:]]).to_csv("unnamed.csv", index=False)
    found = run("identify model.npz unnamed.csv --gallery unnamed.csv")
    assert found.label.tolist() == ["row 0", "row 1", *STAFF.photo[2:]]
    assert "label is blank on line 2, line 3" in run(
        "identify model.npz visitors.csv --gallery unnamed.csv --label photo", 1
    )


def test_a_gallerys_file_serves_as_the_model(run, model):
    model.gallery(G, STAFF.person).save("staff.npz")
    for command in ("identify", "neighbors"):
        saved = run(f"{command} staff.npz visitors.csv")
        expected = run(f"{command} model.npz visitors.csv --gallery staff.xlsx --label person")
        pd.testing.assert_frame_equal(saved, expected.drop(columns="neighbor_id", errors="ignore"))
    pd.testing.assert_frame_equal(*(run(f"transform {name}.npz visitors.csv") for name in ("staff", "model")))


def test_without_a_gallery_the_identities_are_the_fits_classes(run, model):
    found, predicted = (run(f"{command} model.npz train.csv") for command in ("identify", "predict"))
    assert found.label.equals(predicted.predicted_label) and found.id.equals(predicted.id)
    np.testing.assert_allclose(found.proba, predicted.predicted_proba * (1 - found.unknown_proba), 1e-5)
    model.save("light.npz", rows=False)
    assert "without --gallery needs the training rows" in run("identify light.npz visitors.csv", 1)


@pytest.mark.parametrize("recipe", ['estimator = "LMNN"', '[params]\nkernel = "rbf"\ncalibrate = false'])
def test_a_recipe_chooses_the_estimator_or_the_kernel(run, recipe):
    Path("recipe.toml").write_text(recipe)
    run("fit train.csv --label person --id photo --config recipe.toml -o other.npz --keep-rows")
    assert (bayesdml.load("other.npz").encode(Q).shape[1] > 8) == ("rbf" in recipe)
    found = run("identify other.npz visitors.csv --gallery staff.xlsx --label person")
    assert (found.label[:6] == [f"P{at}" for at in range(6)]).sum() >= 5
    known = run("identify other.npz train.csv --stranger-rate 0.1")
    assert (known.label == pd.read_csv("train.csv").person).mean() > 0.9
