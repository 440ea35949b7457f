"""Workbooks, Parquet and npz in, and result tables out."""

import csv
import io
import re
import sys
import warnings
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.lib import format as npy
from test_tables import queries

from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import read_labelled
from bayesdml.files import limits
from bayesdml.files.outputs import save_table

FRAME = pd.DataFrame(
    {"id": ["007", "008", "009"], "a": [0.1, -2.25, 1 / 8], "b": [3, 12000, 5], "kind": [1, 1, 2]}
)
FORMATS = ["xlsx", "parquet", "npz"]


def save(frame, path):
    if path.suffix == ".npz":
        np.savez(path, **{name: np.array(frame[name].tolist()) for name in frame})
    else:
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_parquet)(path, index=False)
    return path


def read(path, **options):
    return read_labelled(path, "kind", ReadOptions(id="id", **options))


@pytest.mark.parametrize("suffix", FORMATS)
def test_every_format_gives_the_same_table_whatever_its_extension(tmp_path, suffix):
    table = read(save(FRAME, tmp_path / f"t.{suffix}").rename(tmp_path / "t.csv"))
    assert table.features.to_dict("list") == FRAME[["a", "b"]].to_dict("list")
    assert table.ids.tolist() == ["007", "008", "009"]
    assert table.labels.tolist() == ["1", "1", "2"]


@pytest.mark.parametrize(("suffix", "place"), [("xlsx", "line 3"), ("parquet", "row 1"), ("npz", "row 1")])
def test_a_dirty_cell_is_located(tmp_path, suffix, place):
    with pytest.warns(UserWarning, match=f"column 'a' .*: {place} ..inf"):
        table = read(save(FRAME.assign(a=[1, np.inf, 2], b=[np.nan, 1, 2]), tmp_path / f"t.{suffix}"))
    np.testing.assert_array_equal(table.features, [[1, np.nan], [np.nan, 1], [2, 2]])


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = save(FRAME, tmp_path / f"t.{suffix}")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="truncated or damaged"):
        read(path)


@pytest.mark.parametrize(("suffix", "module"), [("xlsx", "openpyxl"), ("parquet", "pyarrow")])
def test_a_missing_library_names_the_extra(tmp_path, monkeypatch, suffix, module):
    path = save(FRAME, tmp_path / f"t.{suffix}")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"'tables' extra.*pip install {module}"):
        read(path)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_dates_are_not_taken_for_numbers(tmp_path, suffix):
    dated = FRAME.assign(a=pd.date_range("2024-01-02", periods=3))
    table = read(save(dated.assign(kind=dated.a[[0, 0, 1]].to_numpy()), tmp_path / f"t.{suffix}"))
    assert table.features["a"].tolist() == dated.a.tolist()
    assert table.labels.tolist() == ["2024-01-02", "2024-01-02", "2024-01-03"]


def repacked(path, *changes):
    """Replace bytes in the names and the contents of a workbook's parts."""
    with zipfile.ZipFile(path) as archive:
        parts = [(name.encode(), archive.read(name)) for name in archive.namelist()]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts:
            for old, new in changes:
                name, content = re.sub(old, new, name), re.sub(old, new, content)
            archive.writestr(name.decode(), content)
    return path


@pytest.mark.parametrize("saved", [b"<v/>", b"<v>0</v>"])
def test_a_formula_without_a_saved_value_is_refused_unless_ignored(tmp_path, saved):
    path = repacked(
        save(FRAME.assign(ok=["=1=1", "x", "=2=2"]), tmp_path / "t.xlsx"), (b"<v ?/>|<v></v>", saved)
    )
    with pytest.raises(
        ValueError, match="'ok' has formulas whose values were never saved, on line 2, line 4"
    ):
        read_labelled(path, "kind", ReadOptions(id="id"), trusted="ok")
    assert len(read(path, ignore=["ok"])) == 3


def test_formulas_give_their_saved_values(tmp_path):
    path = repacked(
        save(FRAME.assign(ok=["=1", "=2", "=3"]), tmp_path / "t.xlsx"),
        (b"<f>1</f>(<v ?/>|<v></v>)", b"<f>1</f><v>1</v>"),
        (b"<f>2</f>(<v ?/>|<v></v>)", b"<f>2</f><v>0</v>"),
        (b"><f>3</f>", b' t="str"><f>3</f>'),
    )
    assert read_labelled(path, "kind", ReadOptions(id="id"), trusted="ok").trusted.tolist() == [
        True,
        False,
        False,
    ]


def test_escapes_in_a_workbook_are_undone(tmp_path):
    path = save(FRAME.assign(id=["a_x000D_\nb", "c_x000D_", "_xD83D__xDE00_"]), tmp_path / "t.xlsx")
    assert read(path).ids.tolist() == ["a\nb", "c", "\U0001f600"]
    save_table(FRAME.assign(id=["_x0041_", "b", "c"]), str(path))
    assert read(path).ids[0] == "_x0041_"


def test_the_main_part_of_a_workbook_may_have_any_name(tmp_path):
    path = repacked(save(FRAME, tmp_path / "t.xlsx"), (rb"workbook\.xml", b"book2.xml"))
    assert read(path).features.to_dict("list") == FRAME[["a", "b"]].to_dict("list")


def test_a_strict_workbook_is_refused_by_name(tmp_path):
    strict = rb"schemas\.openxmlformats\.org/(spreadsheetml|officeDocument)/2006", rb"purl.oclc.org/ooxml/\1"
    with pytest.raises(ValueError, match=r"Strict Open XML.*Save it with the type Excel Workbook"):
        read(repacked(save(FRAME, tmp_path / "t.xlsx"), strict))


def test_parquet_ids_in_a_range_index_and_periods(tmp_path):
    periods = pd.PeriodIndex(["2024Q1", "2024Q1", "2025Q3"], freq="Q")
    frame = FRAME[["a"]].assign(kind=periods).set_axis(pd.RangeIndex(10, 16, 2, name="id"))
    table = read(frame.to_parquet(path := tmp_path / "t.parquet") or path)
    assert table.ids.tolist() == ["10", "12", "14"]
    assert table.labels.tolist() == ["2024Q1", "2024Q1", "2025Q3"]


VECTORS = [[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(VECTORS)[:, None]), VECTORS),
        (pa.array(VECTORS, pa.list_view(pa.float64())), VECTORS),
        (pa.array(VECTORS, pa.large_list_view(pa.float32())), VECTORS),
        (pa.array([[1, 2], None, [5, 7]]), [[1, 2], [np.nan, np.nan], [5, 7]]),
        (pa.array([Decimal("1.25"), None, Decimal("-3")]), [[1.25], [np.nan], [-3]]),
        (pa.array([True, None, False]), [[1], [np.nan], [0]]),
        (pa.array([1500, None, 0], pa.duration("ms")), [[1.5], [np.nan], [0]]),
    ],
)
def test_parquet_types(tmp_path, column, expected):
    pq.write_table(
        pa.table({"id": FRAME.id, "v": column, "kind": FRAME.kind}), path := tmp_path / "t.parquet"
    )
    np.testing.assert_array_equal(read(path).features, expected)


def test_a_parquet_timestamp_out_of_range_is_only_a_dirty_cell(tmp_path):
    never = pa.array([0, 2**62, 86_400_000], pa.timestamp("ms"))
    pq.write_table(pa.table(FRAME).append_column("until", never), path := tmp_path / "t.parquet")
    assert read(path, ignore=["until"]).features.shape == (3, 2)
    with pytest.warns(UserWarning, match="'until' cannot be read as a date: row 1"):
        assert read(path).features["until"].isna().tolist() == [False, True, False]


def test_a_workbook_as_people_keep_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.title, book.active["A1"] = "Notes", "See the next sheet"
    cells = book.create_sheet("Data")
    for row in ([], ["Harvest"], ["ID", "a ", "Kind"], [7, "1,5", "x"], [], [8, 2, "x"], [9, 2.5, "y"]):
        cells.append([None, *row])
    cells["B4"].number_format = "000"
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(UserWarning) as notes:
        table = read(path)
    assert "read sheet 'Data', not 'Notes'" in str(notes[0].message)
    assert table.features.to_dict("list") == {"a": [1.5, 2, 2.5]}
    assert table.ids.tolist() == ["007", "8", "9"]
    with pytest.raises(ValueError, match="no column 'kind'"), warnings.catch_warnings(action="ignore"):
        read(path, sheet="notes")
    with pytest.raises(ValueError, match="The sheets are 'Notes', 'Data'"):
        read(path, sheet="Plan")


def test_a_workbook_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_WORKBOOK_BYTES", 100)
    with pytest.raises(ValueError, match="unpacked workbook"):
        read(save(FRAME, tmp_path / "t.xlsx"))


def test_parquet_vectors_categories_and_index(tmp_path):
    frame = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None, 3], dtype="Int64"),
            "v": [[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]],
            "kind": pd.Categorical(["x", "x", "y"]),
        },
        index=[5, 9, 2],
    )
    frame.to_parquet(path := tmp_path / "t.parquet")
    with pytest.warns(UserWarning, match="left out 'column_5'"):
        table = read(path)
    assert table.features.to_dict("list") == {"v_0": [1, 3, 5], "v_1": [2, 4, 7]}
    assert table.ids.tolist() == [str(2**60 + 1), "", "3"]
    assert table.labels.tolist() == ["x", "x", "y"]


def test_npz_arrays_become_columns(tmp_path):
    images = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    np.savez_compressed(path := tmp_path / "t.npz", X=images, y=[0.0, 1.0, 1.0], X_test=np.ones((9, 4)))
    with pytest.warns(UserWarning, match="left out 'X_test'"):
        table = read_labelled(path, "y")
    assert table.features.columns.tolist() == ["X_0", "X_1", "X_2", "X_3"]
    assert table.labels.tolist() == ["0", "1", "1"]
    with pytest.warns(UserWarning):
        new = queries(path, table.features.columns)
    np.testing.assert_array_equal(new.features, images.reshape(3, 4))


def test_npz_is_never_unpickled(tmp_path):
    np.savez(path := tmp_path / "t.npz", X=np.ones((3, 2)), y=np.array(["a", "a", "b"], dtype=object))
    with pytest.raises(ValueError, match=r"array 'y' has dtype object.*astype\(str\)"):
        read_labelled(path, "y")


def test_npz_that_declares_an_absurd_size_is_refused(tmp_path):
    header = io.BytesIO()
    npy.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    with zipfile.ZipFile(path := tmp_path / "t.npz", "w") as archive:
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(ValueError, match="limit of 20,000,000 rows"):
        read_labelled(path, "y")


TEXTS = ["=1+1", "@SUM(A1)", "-1+2", "+x", "-1", "007", 'a,"b"\nc', "a\rb", "чай"]


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
def test_csv_output_holds_no_formula(tmp_path, suffix, separator):
    save_table(pd.DataFrame({"text": TEXTS, "number": -0.5}), str(path := tmp_path / f"out.{suffix}"))
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    assert [row["text"] for row in rows] == ["'" + text for text in TEXTS[:4]] + TEXTS[4:]
    assert {row["number"] for row in rows} == {"-0.5"}


def test_a_number_in_any_spelling_gets_no_apostrophe(tmp_path):
    numbers = ["-1.3e-05", "-12%", "+.5", "-3.25E+10"]
    save_table(pd.DataFrame({"text": numbers}), str(path := tmp_path / "out.csv"))
    assert path.read_text().split()[1:] == numbers


def test_xlsx_and_parquet_output_keep_text_as_it_is(tmp_path):
    frame = pd.DataFrame({"text": [*TEXTS[:6], "bell\a"], "number": 0.25})
    save_table(frame, str(tmp_path / "out.xlsx"))
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in cells["A"]] == [
        "text",
        *TEXTS[:6],
        "bell_x0007_",
    ]  # the format's own escape
    assert {cell.data_type for cell in cells["A"]} == {"s"}
    assert cells["B2"].value == 0.25
    save_table(frame, str(tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), frame)
