"""The corrected table is the user's own, with only its wrong labels changed."""

import re
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesdml.cli import main

CODES = np.arange(90) % 3
ROWS = np.random.default_rng(0).normal(size=(90, 2)) + 12 * np.eye(3, 2)[CODES]
TRUE = 123456780 + CODES
WRONG = [4, 31]
GIVEN = np.where(np.isin(np.arange(90), WRONG), 123456780 + (CODES + 1) % 3, TRUE)
TABLE = pd.DataFrame(ROWS.round(3), columns=["a", "b"]).assign(
    y=GIVEN, key=[f"K{row:03}" for row in range(90)]
)
ADDED = ["label_as_given", "label_change"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        got, (out, said) = main(shlex.split(f"audit {command}")), capsys.readouterr()
        assert got == status, said
        return out, said

    return run


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_a_csv_keeps_every_other_character_and_a_detected_id_names_the_suspects(run):
    lines = ["My table", "a;b; Y ;key", "cm;kg;;"]
    lines += [
        f'{a:.4f};"{b}"; {y} ;{key}'.replace(".", ",") for a, b, y, key in TABLE.itertuples(index=False)
    ]
    Path("t.csv").write_bytes("\r\n".join(lines).encode())
    out, said = run("t.csv --label y --corrected c.csv")
    assert sorted(line.split(",")[1] for line in out.splitlines()[1:3]) == ["K004", "K031"]
    assert "2 labels changed" in said
    expected = [lines[0], f"{lines[1]};{';'.join(ADDED)}", f"{lines[2]};;"]
    for row, line in enumerate(lines[3:]):
        mended = line.replace(f" {GIVEN[row]} ", str(TRUE[row])) if row in WRONG else line
        expected.append(f"{mended};{GIVEN[row]};{'suggested, _% likely' if row in WRONG else ''}")
    assert re.sub(r"[7-9]\d%", "_%", Path("c.csv").read_bytes().decode()).split("\r\n") == expected


@pytest.mark.parametrize("source", ["xlsx", "parquet", "csv"])
@pytest.mark.parametrize("target", ["xlsx", "parquet"])
def test_labels_keep_their_type(run, source, target):
    getattr(TABLE, f"to_{source.replace('xlsx', 'excel')}")(f"t.{source}", index=False)
    run(f"t.{source} --label y --corrected c.{target}")
    found = (
        pd.read_parquet("c.parquet") if target == "parquet" else pd.read_excel("c.xlsx", dtype={"y": object})
    )
    assert found.columns.tolist() == [*TABLE, *ADDED] and found.y.tolist() == TRUE.tolist()
    pd.testing.assert_frame_equal(found[["a", "b", "key"]], TABLE[["a", "b", "key"]])
    assert found.label_as_given.astype(int).tolist() == GIVEN.tolist()


def test_a_decision_comes_first_and_a_second_round_keeps_the_first_labels(run):
    table = TABLE.astype({"y": str}).assign(reviewed_label="")
    table.loc[[4, 10], "reviewed_label"] = str(GIVEN[4]), str(123456780 + (CODES[10] + 1) % 3)
    table.loc[20, "y"] = ""
    table.to_csv("t.csv", index=False)
    run("t.csv --label y --corrected c.csv")
    first = read("c.csv")
    changes = first.label_change[first.label_change != ""].str[:8]
    assert changes.to_dict() == {10: "reviewed", 20: "suggeste", 31: "suggeste"}
    assert first.y[[4, 10]].tolist() == table.reviewed_label[[4, 10]].tolist() and first.y[20] == str(
        TRUE[20]
    )
    first.loc[31, "reviewed_label"] = str(GIVEN[31])
    first.to_csv("c.csv", index=False)
    said = run("c.csv --label y --corrected d.csv")[1]
    second = read("d.csv")
    assert "label_as_given" not in said and second.columns.equals(first.columns)
    assert second.label_as_given.tolist() == table.y.tolist() and second.y[31] == str(GIVEN[31])
    assert second.label_change.tolist() == first.label_change.mask(first.index == 31, "").tolist()


def test_annotators_answers_stay_as_they_are(run):
    table = TABLE.rename(columns={"y": "label_1"}).assign(label_2=TRUE)
    table.to_csv("t.csv", index=False)
    for source, target in ("tc", "cd"):
        run(f"{source}.csv --label 'label_*' --corrected {target}.csv")
        found = pd.read_csv(f"{target}.csv")
        pd.testing.assert_frame_equal(found[table.columns], table)
        assert found.corrected_label.tolist() == TRUE.tolist()


def test_a_formula_or_a_column_of_the_users_own_is_not_overwritten(run):
    TABLE.assign(label_change="mine").to_csv("t.csv", index=False)
    assert "of its own" in run("t.csv --label y --corrected c.csv", 1)[1]
    assert "also an input" in run("t.csv --label y --corrected t.csv --force", 1)[1]
    TABLE.to_excel("plain.xlsx", index=False)
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("t.xlsx", "w") as book:
        for name in plain.namelist():
            book.writestr(name, re.sub(rb'(<c r="C6"[^>]*>)', rb"\1<f>1+1</f>", plain.read(name)))
    assert "C6 holds a formula" in run("t.xlsx --label y --corrected c.xlsx", 1)[1]
    assert not list(Path().glob("c.*"))
