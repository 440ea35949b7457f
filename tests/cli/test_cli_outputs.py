"""No output replaces a file that is not its own earlier output, and none loses text."""

import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from toys import blobs

from bayesdml import LMNN, load
from bayesdml.cli import main

ROWS, LABELS = blobs(60, 2, separation=5)
TABLE = pd.DataFrame(ROWS, columns=["a", "b"]).assign(y=LABELS, name=[f"n{row}" for row in range(60)])
TRAIN = "t.csv --label y --id name"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv", index=False)

    def run(command, status=0):
        got, said = main(shlex.split(command)), capsys.readouterr().err
        assert got == status, said
        return said

    return run


def test_fit_says_what_its_file_can_do_and_queries_name_the_remedy(run):
    assert "no rows" in run(f"fit {TRAIN} -o m.npz").splitlines()[-1]
    assert b"n59" not in Path("m.npz").read_bytes()
    run("neighbors m.npz t.csv --gallery t.csv")
    for command in ("predict", "neighbors", "identify"):
        assert "--keep-rows" in run(f"{command} m.npz t.csv", 1).splitlines()[-1]
    Path("r.toml").write_text('estimator = "BLMNNClassifier"')
    assert "--keep-rows" in run(f"fit {TRAIN} --config r.toml -o m.npz", 1)
    Path("r.toml").write_text('[params]\nkernel = "rbf"')
    assert "landmarks would be" in run(f"fit {TRAIN} --config r.toml -o m.npz", 1)
    assert "copy of the table" in run(f"fit {TRAIN} -o m.npz --keep-rows").splitlines()[-1]


def test_each_output_replaces_its_own_kind_and_no_other(run):
    run(f"fit {TRAIN} -o m.npz --keep-rows")
    Path("r.toml").write_text('[params]\ninference = "map"')
    commands = [f"{name} m.npz t.csv -o" for name in ("predict", "transform", "neighbors", "identify")]
    commands += ["distance m.npz t.csv t.csv -o", "neighbors m.npz t.csv --gallery t.csv --label y -o"]
    commands += [f"audit {TRAIN} {option}" for option in ("-o", "--report", "--review", "--corrected")]
    commands += [f"compare {TRAIN} --backends map -o", f"fit {TRAIN} --config r.toml -o"]
    for at, command in enumerate(commands):
        Path(f"out{at}").touch()
        run(f"{command} out{at}")
        run(f"{command} out{at}")
    TABLE.to_csv("sales", index=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    for at, command in enumerate(commands):
        for other in ("sales", f"out{(at - 1) % len(commands)}"):
            said = run(f"{command} {other}", 1)
            assert "--force" in said and "Read " not in said
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    run(f"{commands[0]} sales --force")
    assert Path("sales").read_bytes() == Path("out0").read_bytes()
    assert "also an input" in run(f"{commands[0]} t.csv --force", 1)


@pytest.mark.parametrize(
    "edit",
    [lambda book: book.create_sheet("mine"), lambda book: book.active.cell(1, 6, "notes")],
    ids=["sheet", "column"],
)
def test_a_result_that_someone_has_added_to_is_theirs(run, edit):
    for _ in range(2):
        run(f"audit {TRAIN} -o out.xlsx")
    edit(book := openpyxl.load_workbook("out.xlsx"))
    book.save("out.xlsx")
    assert "--force" in run(f"audit {TRAIN} -o out.xlsx", 1)


def test_save_replaces_only_its_like_and_never_a_read_only_file(run):
    model = LMNN().fit(ROWS, LABELS)
    gallery = model.gallery(ROWS)
    np.savez("data.npz", X=ROWS, header=np.arange(3))
    for _ in range(2):
        model.save("model.npz")
        gallery.save("gallery.npz")
    for saver, name in (
        (model, "t.csv"),
        (model, "data.npz"),
        (model, "gallery.npz"),
        (gallery, "model.npz"),
    ):
        with pytest.raises(FileExistsError, match="is not a bayesdml"):
            saver.save(name)
    Path("model.npz").chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        LMNN(n_components=1).fit(ROWS, LABELS).save("model.npz")
    assert "read-only" in run(f"fit {TRAIN} -o model.npz --force", 1)
    assert len(load("model.npz").components_) == 2 and len(load("gallery.npz")) == 60


def test_a_cell_too_long_for_a_workbook_is_an_error(run):
    TABLE.assign(name=["x" * 32_768, *TABLE.name[1:]]).to_csv("t.csv", index=False)
    assert "would be cut" in run(f"audit {TRAIN} -o out.xlsx", 1)
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


def test_a_label_that_the_tables_encoding_lacks_is_an_error(run):
    TABLE.rename(columns={"a": "größe"}).drop(columns="y").to_csv("t.csv", index=False, encoding="cp1252")
    answers = pd.DataFrame({"item": TABLE.name, "annotator": "al", "label": np.array([*"абв"])[LABELS]})
    answers.to_csv("answers.csv", index=False)
    assert "text would be lost" in run("audit t.csv --answers answers.csv --id name --review r.csv", 1)
