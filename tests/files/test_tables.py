"""Delimited text, as people save it."""

import csv
import io
import os
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import read_labelled, read_queries
from bayesdml.features.columns import Columns
from bayesdml.features.table.messages import TableError
from bayesdml.files import limits, lines

CLEAN = """\
id,länge,mass,kind
007,1.5,1234.5,café
008,-2.25,3,01
009,0.125,12000,01
010,4,0.5,café
"""
VALUES = [[1.5, 1234.5], [-2.25, 3], [0.125, 12000], [4, 0.5]]
# Reading goes on after a problem, and may find more to warn of.
may_warn_too = pytest.mark.filterwarnings("ignore::UserWarning")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    def read(content, label="kind", trusted=None, keep_unlabeled=False, **options):
        options = ReadOptions(**{"id": "id"} | options)
        return read_labelled(write(content), label, options, trusted=trusted, keep_unlabeled=keep_unlabeled)

    return read


def queries(path, names, *more, **options):
    """Read new rows for a model of finite numbers, which has these names or this many columns."""
    columns = Columns(names) if isinstance(names, int) else Columns(len(names), np.array(names, dtype=object))
    return read_queries(path, columns, *more, **options)[0]


def assert_clean(table):
    assert table.features.to_numpy().tolist() == VALUES
    assert table.ids.tolist() == ["007", "008", "009", "010"]
    assert table.labels.tolist() == ["café", "01", "01", "café"]


def quote_all(text):
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_ALL).writerows(csv.reader(text.splitlines()))
    return out.getvalue()


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "thousands points": GERMAN.replace("1234", "1.234").replace("12000", "12.000"),
    "thousands spaces": GERMAN.replace("1234", "1\u00a0234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "exponent": CLEAN.replace("12000", "1.2E+04"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "windows line ends": CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n009", "\n\n  \n,,,\n009") + ",,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "letter case": CLEAN.replace("id,länge,mass,kind", "ID,Länge,MASS, Kind "),
    "quoted": quote_all(CLEAN),
    "spaces around quotes": quote_all(CLEAN).replace('","', '" , "'),
    "accountants' negatives": CLEAN.replace("-2.25", "(2.25)"),
    "trailing minus": CLEAN.replace("-2.25", "2.25-"),
    "full-width digits": CLEAN.replace("1.5", "\uff11\uff0e\uff15"),
    "declared separator": "sep=;\n" + GERMAN,
}


@pytest.mark.parametrize("name", SAME)
def test_a_messy_table_reads_like_the_clean_one(read, name):
    assert_clean(read(SAME[name]))


NOTED = {
    "Windows-1252": CLEAN.encode("cp1252"),
    "above the header on line 3, starting with 'Harvest'": "Harvest\n\n" + CLEAN,
    "above the header on line 3, starting with 'kind'": "kind;survey\nBy, for, and of us\n" + GERMAN,
    "above the header on line 2": "who,size,size,what\n" + CLEAN,
    "line 6, which holds totals": CLEAN + "Total,3.375,13238,\n",
    "starting with '```csv'": f"```csv\n{CLEAN}```\n",
    "line 2, which holds units": CLEAN.replace("kind\n", "kind\n,cm,kg,\n"),
    "line 4, which repeats the header": CLEAN.replace("009", "id,länge,mass,kind\n009"),
    "line 7, which holds only the note 'From our books'": CLEAN + "\nFrom our books,,,\n",
    "'mass' as numbers, without their unit '€'": GERMAN.replace(";01", " €;01").replace(";c", " €;c"),
    "most rows end before 'Approve', 'Reject'": CLEAN.replace("kind", "kind,Approve,Reject"),
    "left out 'column_1'": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("note", NOTED)
def test_what_is_guessed_or_skipped_is_said(read, note):
    with pytest.warns(UserWarning, match=note):
        assert_clean(read(NOTED[note], ignore=["Approve,Reject"] * ("Approve" in note)))


REFUSED = {
    "file is empty": "\n \n",
    "no rows of data": "id,x,kind\n",
    "line 1 holds numbers": CLEAN.split("\n", 1)[1],
    "no column 'kind' for --label. Did you mean 'kinds'": CLEAN.replace("kind", "kinds"),
    "columns 2 and 3 are both named 'mass'": CLEAN.replace("länge", "mass"),
    "no column is left": "id,kind\n1,a\n2,b\n",
    "line 3, which starts with '008', has 5 cells": CLEAN.replace(",3,", ",3,5,"),
    "line 3, which starts with '008', has 3 cells": CLEAN.replace(",3,", ","),
    "line 2, which starts with '007', has 4 cells": CLEAN.replace("mass", "mass, kg"),
    "every label is 'café'": CLEAN.replace(",01\n", ",café\n"),
    "no two rows share a label": "id,x,kind\n1,5,a\n2,7,b\n",
    "look like measurements": "id,x,kind\n" + "".join(f"{at},0,{at // 2}.5\n" for at in range(60)),
    "not UTF-8 or Windows-1252 text.*--encoding": b"id,x,kind\n1,2,\x81\x8d\n",
    "not a table": bytes(range(1, 128)) * 4,
    "Unpack it": b"\x1f\x8b\x08\x00",
    "Save it as plain xlsx": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
}


@may_warn_too
@pytest.mark.parametrize("reason", REFUSED)
def test_a_bad_table_is_refused_with_its_cause(read, reason):
    with pytest.raises(ValueError, match=f"table.csv: .*{reason}"):
        read(REFUSED[reason])


@pytest.mark.parametrize(("mark", "other"), [".,", ",."])
def test_an_ambiguous_number_needs_the_decimal_mark(read, mark, other):
    text = f"id;x;kind\n1;1{mark}250;a\n2;7;a\n3;9;b\n"
    with pytest.raises(ValueError, match=r"line 2, column 'x'.* may mean .*--decimal"):
        read(text)
    assert read(text, decimal=mark).features["x"].iloc[0] == 1.25
    assert read(text, decimal=other).features["x"].iloc[0] == 1250


def test_the_decimal_mark_may_first_show_in_a_later_block_or_column(read, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_CELLS", 3)
    text = "id;x;y;kind\n" + "1;1.250;5;a\n2;7;6;b\n" * 20 + "3;8;2,5;b\n"
    assert read(text).features.iloc[[0, -1]].to_numpy().tolist() == [[1250, 5], [8, 2.5]]


def test_text_and_dates_do_not_settle_the_decimal_mark(read):
    text = "id;when;note;x;kind\n1;31.01.2024;see 2.5 and 3.5;1.250;a\n2;01.02.2024;v1.2;7;a\n3;;;9;b\n"
    with pytest.raises(ValueError, match=r"'1\.250' may mean"):
        read(text)


@settings(deadline=None, max_examples=60, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5), st.sampled_from(".,"))
def test_numbers_are_read_exactly(tmp_path_factory, numbers, mark):
    numbers, path = [*numbers, 0.5], tmp_path_factory.getbasetemp() / "exact.csv"
    path.write_text("id;x\n" + "".join(f"a;{number!r}\n".replace(".", mark) for number in numbers))
    assert queries(path, ["x"], ReadOptions(id="id")).features["x"].tolist() == numbers


@pytest.mark.parametrize("cell", ["", "n/a", "NaN", "?", "-", "NULL", "#N/A"])
def test_the_usual_spellings_of_missing_are_missing(read, cell):
    np.testing.assert_array_equal(
        read(CLEAN.replace(",3,", f",{cell},")).features["mass"], [1234.5, np.nan, 12000, 0.5]
    )


@pytest.mark.parametrize("cell", ["inf", "1_2", "10²", "2,5", "about 3", "#REF!", "3k"])
def test_a_dirty_cell_is_named_and_its_column_stays_numeric(read, cell):
    with pytest.warns(
        UserWarning, match=f"column 'mass' cannot be read as a finite number: line 3 .'{cell}'"
    ):
        table = read(CLEAN.replace(",3,", f',"{cell}",'))
    np.testing.assert_array_equal(table.features["mass"], [1234.5, np.nan, 12000, 0.5])


def test_a_mixed_table_keeps_its_kinds(read):
    table = read("id,when,shop,x,kind\n1,31/01/2024,north ,5%,a\n2,01/02/2024,,7%,a\n3,,south,,b\n")
    assert table.features["when"].dt.strftime("%F").fillna("").tolist() == ["2024-01-31", "2024-02-01", ""]
    assert table.features["shop"].tolist() == ["north", "", "south"]
    np.testing.assert_array_equal(table.features["x"], [0.05, 0.07, np.nan])
    assert table.readings[1].notation.order == "dmy"


def test_a_column_can_be_given_its_type(read):
    text = "id,zip a,when,x,kind\n1,007,01/02/2024,5,a\n2,010,03/04/2024,6,a\n3,007,05/06/2024,8,b\n"
    with pytest.warns(UserWarning, match="'01/02/2024', may start with the day or the month"):
        read(text)
    table = read(text, types=[("ZIP*", "category"), ("when", "dmy"), ("x", "ignore")])
    assert table.features["zip a"].tolist() == ["007", "010", "007"]
    assert table.features["when"].dt.month.tolist() == [2, 4, 6]
    assert table.types == {"zip a": "category", "when": "dmy"}
    with pytest.raises(ValueError, match="'kind' is no feature"):
        read(CLEAN, types=[("kind", "text")])


def test_every_problem_is_reported_in_one_run(read):
    text = "id;x;y;kind;ok\n1;1.250;5;a;\n2;7;6;a;maybe\n3;9;b\n4;8;six;b;perhaps\n5;1;2;b;;9\n"
    with pytest.warns(UserWarning, match="'six'"), pytest.raises(TableError) as error:
        read(text, trusted="ok", ignore=["z"])
    reasons = [
        "line 4, which",
        "line 6, which",
        "no column 'z'",
        "may mean",
        "line 3 ('maybe'), line 5 ('perhaps')",
    ]
    assert [reason in line for reason, line in zip(reasons, str(error.value).splitlines(), strict=True)] == [
        True
    ] * 5


TITLES = ["Low", '"Heroes', "Lodger", "Tonight", "Hours", "Reality", 'vinyl 12"', '"Blackstar" live', '"Toy']


@pytest.mark.parametrize("separator", "\t,")
@pytest.mark.parametrize("at", range(4))
def test_stray_quotation_marks_lose_no_row(read, separator, at):
    rows = [["id", "x", "kind"], *([f"r{row}", str(row**2), "ab"[row % 2]] for row in range(len(TITLES)))]
    text = "".join(
        separator.join([*row[:at], title, *row[at:]]) + "\n"
        for row, title in zip(rows, ["title", *TITLES], strict=True)
    )
    with pytest.warns(UserWarning, match="stray quotation mark as text on line 3, line 9, line 10"):
        assert read(text).features["title"].tolist() == TITLES


def test_a_cell_of_several_lines_stays_one_cell(read):
    text = 'id,note,x,kind\n1,"one, ""two""\r\n\nthree",5,a\n2,,bad,a\n3,,7,b\n'
    with pytest.warns(UserWarning, match="line 5 ..bad"):
        assert read(text).features["note"].tolist() == ['one, "two"\n\nthree', "", ""]
    with pytest.warns(UserWarning, match="lines that look like rows, from line 2"):
        assert len(read('note,kind\n"Dear Sir,\nthanks",a\nhello,a\nbye,b\n', id=None)) == 3


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_long_cell_is_read(read, quote):
    table = read(CLEAN.replace("007", quote + "word " * 60_000 + quote))
    assert len(table.ids[0]) == 299_999 and table.features.to_numpy().tolist() == VALUES


def test_a_long_line_is_refused_wherever_it_starts(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_LINE_LENGTH", 40)
    assert_clean(read(CLEAN))
    with pytest.raises(ValueError, match="limit of 40 characters in a line"):
        read(CLEAN.replace("008", "8" * 30))


@may_warn_too
def test_a_class_given_as_the_label_column_is_not_taken_for_a_header(read):
    with pytest.raises(ValueError, match=r"no column 'café'.*'länge'"):
        read(CLEAN, label="café", id=None)
    with pytest.raises(ValueError, match=r"no column 'red'.*'colour'"):
        read("shop,colour\nnorth,red\nsouth,red\nwest,blue\n", label="red", id=None)


def test_a_named_encoding_is_used(read):
    text = CLEAN.replace("länge", "x").replace("café", "чай")
    assert read(text.encode("cp1251"), encoding="cp1251").labels[0] == "чай"
    with pytest.raises(ValueError, match="no known encoding"):
        read(text, encoding="rot13")


@pytest.mark.parametrize(
    ("label", "note"),
    [
        ("café.", "different classes"),
        *((label, "counts as a class") for label in ("None", "unknown")),
    ],
)
def test_odd_labels_are_kept_but_named(read, label, note):
    with pytest.warns(UserWarning, match=note):
        assert read(CLEAN + f"011,1,1,{label}\n").labels[-1] == label


@pytest.mark.parametrize("label", ["N/A", "#REF!", "-1"])
def test_a_marker_of_no_label_is_none_unless_the_recipe_names_another(read, label):
    with pytest.warns(UserWarning, match=f"the label is '{label}' in 1 of 5 rows, first on line 6"):
        assert read(CLEAN + f"011,1,1,{label}\n").labels[-1] == ""
    with warnings.catch_warnings(action="ignore"):
        assert read(CLEAN + f"011,1,1,{label}\n", unlabeled="").labels[-1] == label


def test_ids_that_mostly_repeat_are_the_groups(read):
    for size, n_groups in ((1, None), (3, 20)):
        table = read("id,x,kind\n" + "".join(f"P{at // size},{at**0.5},{at % 2}\n" for at in range(60)))
        assert (None if table.groups is None else len(set(table.groups))) == n_groups


def test_a_first_row_with_a_dirty_cell_is_no_row_of_units(read):
    with pytest.warns(UserWarning, match="line 2 ..ask"):
        assert (
            len(
                read(
                    "id,x,shop,kind\n,ask,north,\nb,5,north,a\nc,6,south,a\nd,8,west,b\n", keep_unlabeled=True
                )
            )
            == 4
        )


def test_a_class_named_total_is_kept(read):
    assert read(CLEAN + "011,1,1,total\n").labels[-1] == "total"


@pytest.mark.parametrize("width", [1, 60])
@pytest.mark.parametrize(
    ("period", "reason"), [(30, "looks like an id"), (3, "is the label under other names")]
)
def test_a_row_counter_or_a_copy_of_the_label_among_numbers_is_left_out(read, width, period, reason):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, width))).add_prefix("x")
    table = table.assign(n=np.arange(30) % period, kind=list("cab") * 10)
    with pytest.warns(UserWarning, match=f"left out column 'n', which {reason}"):
        assert read(table.to_csv(index=False), id=None).encoded().features.shape == (30, width)


def test_true_and_false_become_numbers(read):
    assert read("id,x,kind\n1,TRUE,a\n2,false,a\n3,True,b\n").features["x"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("ignore", [["note a", "Note B"], ["note a,note b"], ["NOTE*"], ["note_a,Note_B"]])
def test_columns_can_be_ignored(read, ignore):
    table = read("id,note a,x,note b,kind\n1,p,5,,a\n2,q,6,,a\n3,r,8,,b\n", ignore=ignore)
    assert table.features.to_dict("list") == {"x": [5, 6, 8]}


@may_warn_too
def test_roles_must_name_distinct_columns_that_exist(read):
    with pytest.raises(ValueError, match="no column 'weight' for --ignore"):
        read(CLEAN, ignore=["weight"])
    with pytest.raises(ValueError, match="different column"):
        read(CLEAN, id="KIND")


def test_trusted_and_unlabelled_rows(read):
    text = "id,x,kind,ok\n1,5,a,Yes\n2,6,a,\n3,8,b,1\n4,9,,no\n"
    with pytest.warns(UserWarning, match="blank in 1 of 4 rows, first on line 5.*--keep-unlabeled"):
        assert len(read(text, trusted="ok")) == 4
    table = read(text, trusted="ok", keep_unlabeled=True)
    assert table.trusted.tolist() == [True, False, True, False]
    assert table.labels.tolist() == ["a", "a", "b", ""]
    with pytest.raises(ValueError, match="line 5 is trusted but has no label"):
        read(text.replace("no", "x"), trusted="ok", keep_unlabeled=True)
    with pytest.raises(ValueError, match=r"line 5 \('maybe'\)"):
        read(text.replace("no", "maybe"), trusted="ok", keep_unlabeled=True)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="pipes have no names here")
def test_a_pipe_is_read():
    output, feed = os.pipe()
    with open(output, "rb"):
        with open(feed, "wb") as file:
            file.write(GERMAN.encode())
        assert_clean(read_labelled(f"/dev/fd/{output}", "kind", ReadOptions(id="id")))


@pytest.mark.parametrize(
    "limit", ["MOST_ROWS", "MOST_COLUMNS", "MOST_CELLS", "MOST_FILE_BYTES", "MOST_LINE_LENGTH"]
)
def test_limits_are_checked_before_the_cells(read, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(ValueError, match="exceeds the limit of 3"):
        read(CLEAN.replace("1.5", "bad"))
