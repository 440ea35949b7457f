"""A table written back for review keeps every cell, and its decisions are read again."""

import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.worksheet.table import Table
from test_tables_binary import FRAME, repacked, save

from bayesdml.app.tables.review import check_decisions, save_review
from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import read_labelled

SUGGESTED, PROBA = np.array(["a;b", "=c", "é"], dtype=object), np.array([0.25, 0.0, 0.98761])
RANKS = np.array([2, 3, 1])
pytestmark = pytest.mark.filterwarnings("ignore:.*(skipped|Windows-1252)")


def read(path):
    return read_labelled(path, "kind", ReadOptions(id="id"))


def review(path, name, suggested=SUGGESTED):
    table = read(path)
    save_review(table, suggested, PROBA, RANKS, str(path.with_name(name)))
    return path.with_name(name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_text_keeps_every_character(tmp_path, encoding):
    lines = [
        "Übersicht",
        "id;x;note;kind",
        '007; 1,50 ;"a\n""b;""";p',
        "",
        "008;2;=1+1;p",
        '009;"3";;q',
        "Total;6,5;;",
    ]
    added = [
        "",
        ";suggested_label;mislabel_proba;review_rank;reviewed_label",
        ';"a;b";0,25;2;',
        "",
        ";'=c;0;3;",
        ";é;0,9876;1;",
        ";;;;",
    ]
    (path := tmp_path / "t.csv").write_bytes("\r\n".join(lines).encode(encoding))
    expected = "\r\n".join(line + more for line, more in zip(lines, added, strict=True))
    assert review(path, "out.csv").read_bytes() == expected.encode(encoding)
    pd.testing.assert_frame_equal(read(tmp_path / "out.csv").features, read(path).features)


def test_a_second_round_keeps_the_decisions_and_renews_the_rest(tmp_path):
    head = "id,x,kind,suggested_label,mislabel_proba,review_rank,reviewed_label\n"
    (path := tmp_path / "t.csv").write_text(head + '1,"5",p,q,0.9,1, Q\n2,6,p,p,0.1,2,\n3,8,q,q,0.2,3,\n')
    table = read(path)
    assert (table.labels.tolist(), table.decided.tolist()) == (["q", "p", "q"], [True, False, False])
    assert table.features.columns.tolist() == ["x"]
    again = review(path, "out.csv", np.array(list("rst"), dtype=object))
    assert again.read_text() == head + '1,"5",p,r,0.25,2, Q\n2,6,p,s,0,3,\n3,8,q,t,0.9876,1,\n'


def test_a_workbook_keeps_its_formulas_their_values_and_its_other_sheets(tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "Empty"
    cells = book.create_sheet("Data")
    for row in (["Harvest"], ["id", "x", "kind"], [7, "=1+1", "p"], [8, 3, "p"], [9, 5, "q"]):
        cells.append(row)
    cells["A3"].number_format = cells["E3"].number_format = cells["H3"].number_format = "000"
    book.save(path := tmp_path / "t.xlsx")
    out = review(repacked(path, (b"<v ?/>|<v></v>", b"<v>2</v>")), "out.xlsx")
    again = openpyxl.load_workbook(out)
    assert again.sheetnames == ["Empty", "Data"]
    assert [cell.value for cell in again["Data"][2]][3:7] == [
        "suggested_label",
        "mislabel_proba",
        "review_rank",
        "reviewed_label",
    ]
    assert [cell.value for cell in again["Data"][3]][:7] == [7, "=1+1", "p", "a;b", 0.25, 2, None]
    assert (again["Data"]["D4"].value, again["Data"]["D4"].data_type) == ("=c", "s")
    table = read(review(out, "twice.xlsx"))
    assert table.features.to_dict("list") == {"x": [2, 3, 5]} and table.ids[0] == "007"


def test_parquet_keeps_its_types_and_index(tmp_path):
    frame = FRAME.assign(kind=pd.Categorical(list("ppq"))).set_index("id")
    frame.to_parquet(path := tmp_path / "t.parquet")
    again = pd.read_parquet(review(path, "out.parquet"))
    pd.testing.assert_frame_equal(again[frame.columns], frame)
    assert again.mislabel_proba.tolist() == [0.25, 0, 0.9876]
    again.assign(reviewed_label=["q", None, None]).to_parquet(path)
    assert read(review(path, "out.parquet")).labels.tolist() == ["q", "p", "q"]


def decided(tmp_path, decision):
    text = f"id,x,kind,reviewed_label\n1,5,Retail,{decision}\n2,6,Retail,\n3,8,+A,\n4,9,+A,\n5,1,SKU-101,\n"
    text += "6,2,7,\n"
    (path := tmp_path / "t.csv").write_text(text)
    return read(path).labels[0]


def test_a_decision_must_name_a_class(tmp_path):
    assert decided(tmp_path, "'+A") == "+A"
    assert decided(tmp_path, "7.0") == "7"  # as pandas writes it beside blanks
    with pytest.raises(ValueError, match=r"'Retial' on line 2.*Did you mean 'Retail'"):
        decided(tmp_path, "Retial")
    with pytest.raises(ValueError, match=r"'ok' on line 2.*Write the right label"):
        decided(tmp_path, "ok")
    with pytest.warns(UserWarning, match="new class"):
        assert decided(tmp_path, "SKU-102") == "SKU-102"


def test_nothing_of_the_users_is_overwritten_or_misaligned(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,mislabel_proba,kind\n1,5,p\n2,6,p\n3,8,q\n")
    with pytest.raises(ValueError, match="'mislabel_proba' of its own"):
        review(path, "out.csv")
    path.write_text("id,x,kind\n1,5,p\n2,6,p\n3,8,q\n")
    table = read(path)
    path.write_text("id,x,kind\n2,6,p\n3,8,q\n")
    save_review(table, SUGGESTED, PROBA, RANKS, str(tmp_path / "out.csv"))
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "1,5,p,a;b,0.25,2,"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_review_replaces_no_decision(tmp_path, suffix):
    source, name = save(FRAME, tmp_path / "t.npz"), f"r.{suffix}"
    review(source, name)
    path = review(source, name)  # nothing has been decided yet
    decided = FRAME.assign(reviewed_label=["2", "", ""])
    decided.to_csv(path, index=False) if suffix == "csv" else save(decided, path)
    with pytest.raises(ValueError, match=f"holds 1 decision.*--review .*{name}"):
        review(source, name)
    for _ in range(2):
        assert read(review(path, f"next.{suffix}")).labels[0] == read(review(path, name)).labels[0] == "2"
    table = read(path)
    os.utime(path, (0, 0))
    with pytest.raises(ValueError, match="saved while the command ran"):
        save_review(table, SUGGESTED, PROBA, RANKS, str(path))


@pytest.mark.parametrize("rows", ["1,5,p,\u3042\u3002\n".encode("shift_jis"), b"1,5,p,q,see Ann\n2,6,p,\n"])
def test_decisions_are_safe_in_a_file_that_cannot_be_read(tmp_path, rows):
    (tmp_path / "r.csv").write_bytes(b"id,x,kind,reviewed_label\n" + rows)
    with pytest.raises(ValueError, match="which would be lost"):
        check_decisions(str(tmp_path / "r.csv"))


def test_a_workbooks_table_and_filter_take_in_the_new_columns(tmp_path):
    for kind in ("table", "filter", "short"):
        book = openpyxl.load_workbook(path := save(FRAME, tmp_path / f"{kind}.xlsx"))
        if kind == "filter":
            book.active.auto_filter.ref = "A1:D4"
        else:
            book.active.add_table(Table(displayName="T", ref="A1:D4" if kind == "table" else "A1:C4"))
        book.save(path)
    cells = openpyxl.load_workbook(review(review(tmp_path / "table.xlsx", "r.xlsx"), "r.xlsx")).active
    table = cells.tables["T"]
    assert table.ref == table.autoFilter.ref == "A1:H4"
    assert table.column_names == [cell.value for cell in cells[1]]
    assert len({column.id for column in table.tableColumns}) == 8
    path = review(tmp_path / "filter.xlsx", "r.xlsx")
    assert openpyxl.load_workbook(path).active.auto_filter.ref == "A1:H4"
    with zipfile.ZipFile(path) as archive:
        assert b"$A$1:$H$4" in archive.read("xl/workbook.xml")
    with pytest.warns(UserWarning, match="could not be added to the table or filter 'A1:C4'"):
        review(tmp_path / "short.xlsx", "r.xlsx")


def test_only_parquet_holds_the_order_of_levels(tmp_path):
    path = save(
        FRAME.assign(a=pd.Categorical(["hi", "lo", "hi"], ["lo", "hi"], True)), tmp_path / "t.parquet"
    )
    assert read(review(path, "r.parquet")).readings[1].levels == ("lo", "hi")
    with pytest.warns(UserWarning, match="cannot hold the order of the levels of 'a'"):
        review(path, "r.csv")


WORDS = [
    "+ve",
    "-ve",
    "=1+1",
    "'=x",
    "@home",
    "007",
    "1.5 or so",
    'a,"b"',
    "a;b\tc",
    "two\nlines",
    "чай",
    "_x0041_",
    "a\ab",
]
SOURCES = ["csv", "german.csv", "tsv", "xlsx", "parquet", "npz"]


def awkward_table(path, rng, n=12):
    """Write numbers, dates and words as such a file has them. Text and workbooks repeat their header."""
    is_german, is_text = "german" in path.name, path.suffix in (".csv", ".tsv")

    def spelled(form, values):
        texts = [form.format(value) for value in values]
        return [text.translate(str.maketrans(".,", ",.")) for text in texts] if is_german else texts

    def numbers(form, values):
        return spelled(form, values.tolist()) if is_text else values

    frame = pd.DataFrame(
        {
            "id": [f"{at:03}" for at in range(n)],
            "any": numbers("{!r}", rng.normal(size=n) * 10.0 ** rng.integers(-8, 18, n)),
            "thousands": numbers("{:,}", rng.integers(1000, 9999, n)),
            "thousandths": numbers("{:.3f}", rng.integers(1000, 9999, n) / 1000),
            "share": spelled("{:.1f}%", rng.normal(size=n) * 90),
            "=price": spelled("{:,.2f} €", rng.normal(size=n) * 2000),
            "dirty": [*spelled("{:.2f}", rng.normal(size=n - 3)), "n/a", "", "ask Tom"],
            "store_id": 10**17 + rng.integers(3, size=n)
            if path.suffix != ".xlsx"
            else rng.integers(3, size=n),
            "flag": rng.random(n) < 0.5,
            "since": np.datetime64("2024-01-13") + rng.integers(10**7, size=n).astype("m8[s]"),
            "note": rng.choice(WORDS[:-1] if path.suffix == ".xlsx" else WORDS, n),
            "": rng.integers(9, size=n),
            "kind": np.resize(rng.choice(WORDS[:-2], 3, replace=False), n),
        }
    )
    if path.suffix == ".npz":
        np.savez(
            path,
            **{
                name: np.array(cells.tolist(), "M8[s]" if name == "since" else None)
                for name, cells in frame.items()
            },
        )
    elif path.suffix == ".parquet":
        frame.astype({"thousandths": np.float32}).to_parquet(path)
    elif is_text:
        frame = pd.concat([frame[:5], frame.columns.to_frame().T, frame[5:]])
        frame.to_csv(path, index=False, sep=";" if is_german else "\t" if path.suffix == ".tsv" else ",")
    else:
        book = openpyxl.Workbook()
        for row in [list(frame), *frame[:5].to_numpy().tolist(), list(frame), *frame[5:].to_numpy().tolist()]:
            book.active.append(row)
        for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        book.save(path)
    return path


@pytest.mark.filterwarnings("ignore:.*(left out|without their unit|ask Tom|did not learn)")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("source", SOURCES)
def test_a_review_in_any_format_reads_back_as_the_same_table(tmp_path, source, seed):
    path = awkward_table(tmp_path / f"t.{source}", np.random.default_rng(seed))
    options = ReadOptions(id="id", decimal="," if "german" in source and seed else None)
    table = read_labelled(path, "kind", options)
    assert [each.notation.holds for each in table.readings.values()] == ["numbers"] * 8 + ["dates", "words"]
    for target in ("csv", "tsv", "xlsx", "parquet"):
        out = tmp_path / f"r.{target}"
        save_review(table, table.labels, np.full(len(table), 0.125), np.arange(len(table)), str(out))
        again = read_labelled(out, "kind", options)
        pd.testing.assert_frame_equal(again.features, table.features, check_exact=True)
        assert (again.ids.tolist(), again.labels.tolist()) == (table.ids.tolist(), table.labels.tolist())
        np.testing.assert_array_equal(again.encoded().features, table.encoded().features)
    assert "f" not in {
        cell.data_type for row in openpyxl.load_workbook(tmp_path / "r.xlsx").active for cell in row
    }
