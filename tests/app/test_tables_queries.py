"""New rows are matched to a model's columns."""

import pytest
from test_tables import CLEAN, VALUES, may_warn_too, queries

from bayesdml.app.tables.roles import ReadOptions
from bayesdml.features.table.messages import TableError


@pytest.fixture
def write(tmp_path):
    def write(text):
        (path := tmp_path / "new.csv").write_text(text, "utf-8")
        return path

    return write


@may_warn_too
def test_queries_are_matched_by_name(write):
    with pytest.warns(UserWarning, match="left out 'kind'"):
        table = queries(write(CLEAN), ["Mass", "länge"], usual_id="id")
    assert table.features.to_numpy()[:, ::-1].tolist() == VALUES
    assert table.ids[0] == "007"
    with pytest.raises(ValueError, match="the model needs 'height'"):
        queries(write(CLEAN), ["mass", "height"])
    with pytest.raises(ValueError, match="--ignore cannot"):
        queries(write(CLEAN), ["mass"], ReadOptions(ignore=["mass"]))


def test_a_model_of_finite_numbers_names_every_blank_in_its_queries(write):
    with pytest.raises(
        TableError, match=r"(?s)'x' has no number on line 2, line 4.*'y' has no number on line 3"
    ):
        queries(write("x,y\n,1\n2,\n?,3\n"), ["x", "y"])


@may_warn_too
def test_names_that_differ_only_in_case_stay_apart(write):
    assert queries(write("X,x\n1,2\n"), ["x", "X"]).features.iloc[0].tolist() == [2, 1]
    with pytest.raises(ValueError, match="several columns spelled like 'X'"):
        queries(write("x\n1\n"), ["x", "X"])


@pytest.mark.parametrize("text", ["x\n1.125\n2.375\n", "x\n1,125\n2,375\n0,5\n"])
def test_a_query_may_have_one_column(write, text):
    assert queries(write(text), ["x"]).features["x"].tolist()[:2] == [1.125, 2.375]


def test_a_model_without_names_takes_columns_in_order(write):
    options = ReadOptions(id="id", ignore=["kind"])
    with pytest.warns(UserWarning, match="taken in order: 'länge', 'mass'"):
        assert queries(write(CLEAN), 2, options).features.to_numpy().tolist() == VALUES
    with pytest.raises(ValueError, match="takes 3 columns"):
        queries(write(CLEAN), 3, options)
