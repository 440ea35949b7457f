"""A mixed table goes through audit, review, fit and the queries with no option but its label and id."""

import io
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_tables_estimators import NEW, NEW_Y, X, Y

import bayesdml
from bayesdml.cli import main
from bayesdml.cli.arguments import COLUMN_TYPES, build_parser
from bayesdml.features.table.reading import TYPES

WRONG = [4, 31, 77]
GIVEN = np.where(np.isin(np.arange(len(Y)), WRONG), np.where(Y == "trade", "public", "trade"), Y)
GIVEN[9] = ""
ROLES = "--label kind --id key"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = X.assign(key=[f"{row:04}" for row in range(len(X))], kind=GIVEN, truth=Y)
    table.to_csv("shops.csv", index=False, date_format="%d/%m/%Y")

    def run(command, status=0):
        got, (out, err) = main(shlex.split(command)), capsys.readouterr()
        assert got == status, err
        return pd.read_csv(io.StringIO(out), dtype={"id": str}) if out else None, err

    return run


def test_audit_review_fit_and_predict(run):
    ranking, said = run(f"audit shops.csv {ROLES} --review review.csv --report page.html --report-values")
    assert sorted(ranking.row[:3]) == WRONG
    assert ranking.suggested_label[0] == Y[ranking.row[0]]
    assert said.count("left out column 'truth'") == 1 and "blank in 1 of 240 rows" in said
    assert "  since    date      day first\n" in said

    review = pd.read_csv("review.csv", dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(
        review.iloc[:, :-4], pd.read_csv("shops.csv", dtype=str, keep_default_na=False)
    )
    assert review.suggested_label[9] == Y[9] and (review.reviewed_label == "").all()
    review.loc[[4, 31], "reviewed_label"] = Y[4], GIVEN[31]  # one is corrected, and one upheld
    review.to_csv("review.csv", index=False)
    again, said = run(f"audit review.csv {ROLES}")
    assert again.row[0] == 77 and "2 reviewed labels" in said and "suggested_label" not in said
    decided = again.set_index("row").loc[[4, 31]]
    assert decided.suggested_label.tolist() == [Y[4], GIVEN[31]] and not decided.mislabel_proba.any()

    run(f"fit review.csv {ROLES} -o model.npz --keep-rows")
    NEW.iloc[:, ::-1].to_excel("new.xlsx", index=False)
    predicted, said = run("predict model.npz new.xlsx")
    assert (predicted.predicted_label == NEW_Y).mean() > 0.9 and not said

    # Alone, this date could be read either way. The model remembers that the day comes first.
    row = NEW[:1].assign(since=pd.Timestamp("2020-03-02"), channel="fax")
    row.to_csv("one.csv", index=False, date_format="%d/%m/%Y")
    mapped, said = run("transform model.npz one.csv")
    with pytest.warns(UserWarning, match="fax"):
        np.testing.assert_allclose(mapped.iloc[:, 1:], bayesdml.load("model.npz").transform(row), atol=1e-5)
    found, said = run("neighbors model.npz one.csv -k 2")
    assert len(found) == 2 and len(said.splitlines()) == 1 and "one.csv: column 'channel'" in said
    assert len(run("distance model.npz one.csv new.xlsx")[0]) == len(NEW)


def test_types_come_from_the_recipe_and_the_option(run):
    Path("recipe.toml").write_text(
        '[params]\ninference = "map"\ncolumn_types = {revenue = "number", channel = "text", truth = "ignore"}'
    )
    run(f"fit shops.csv {ROLES} --config recipe.toml --column-types 'CH*=category,rem*=ignore' -o model.npz")
    types = bayesdml.load("model.npz").column_summary_.type.to_dict()
    assert types == {"revenue": "number", "channel": "category", "since": "date"}
    assert run("distance model.npz shops.csv shops.csv")[0].distance.max() == 0


def test_the_option_takes_every_type_and_any_name():
    assert tuple(TYPES) == COLUMN_TYPES
    command = ["audit", "t", "--label", "y", "--column-types", "a,b=text,x=1=dmy", "--column-types", "c=date"]
    assert build_parser().parse_args(command).column_types == [("a,b", "text"), ("x=1", "dmy"), ("c", "date")]


def test_each_problem_has_a_line_of_its_own(run):
    Path("bad.csv").write_text("key,x,kind\n1,2,a\n2,3\n3,4,a\n4,5,b,6\n5,6,b\n")
    said = run(f"audit bad.csv {ROLES} --ignore y", 1)[1].splitlines()
    assert [line.startswith("bayesdml: error: bad.csv: ") for line in said] == [True] * 3
