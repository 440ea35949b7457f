"""A table written back for review keeps every cell, and its decisions are read again."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from test_tables_binary import FRAME, repacked, save

from bayesdml.app.tables.review import save_review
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


@pytest.mark.parametrize(("source", "target"), [("npz", "csv"), ("parquet", "xlsx"), ("xlsx", "parquet")])
def test_a_review_may_be_in_another_format(tmp_path, source, target):
    frame = FRAME.assign(a=[0.1, -2.123456789012, 1e-9])
    table = read(review(save(frame, tmp_path / f"t.{source}"), f"out.{target}"))
    assert table.features.to_dict("list") == frame[["a", "b"]].to_dict("list")
    assert table.ids.tolist() == ["007", "008", "009"] and not table.decided.any()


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
