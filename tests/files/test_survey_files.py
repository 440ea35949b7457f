"""Header rows as survey tools write them, and a workbook's escapes."""

import csv
import json
import re
import warnings
import zipfile

import numpy as np
import openpyxl
import pytest
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

from bayesdml.app.tables.table import read_labelled
from bayesdml.files.outputs import xlsx_text

SHEET = "xl/worksheets/sheet1.xml"
PLANS = ["free", "team"] * 6
NUMBERS = [[row / 2, row % 3, row % 4, plan] for row, plan in enumerate(PLANS)]
WORDS = [
    [*np.array(["Agree", "No", "Maybe"])[[row % 2, row % 3, row // 4]], plan]
    for row, plan in enumerate(PLANS)
]
QUESTIONS = ["How good is it?", "2. How fast is it?", "Why?", "Which plan do you have?"]
IMPORT_IDS = [json.dumps({"ImportId": f"QID{at}"}) for at in range(4)]


def read(path, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([["Q1", "Q2", "Q3", "Q4"], *rows])
    with warnings.catch_warnings(record=True, action="always") as said:
        return read_labelled(path, "Q4").labels.tolist(), [str(each.message) for each in said]


@pytest.mark.parametrize("answers", [NUMBERS, WORDS], ids=["numbers", "words"])
@pytest.mark.parametrize(
    "extra",
    [
        [QUESTIONS],
        [QUESTIONS, IMPORT_IDS],
        [["1. A", "", "", "Q4"], IMPORT_IDS],
        [["", "Agree", "", "Response"]],
    ],
    ids=["questions", "Qualtrics", "short questions", "SurveyMonkey"],
)
def test_extra_header_rows_are_skipped_and_reported(answers, extra, tmp_path):
    labels, said = read(tmp_path / "t.csv", [*extra, *answers])
    assert labels == PLANS
    assert [text.split("skipped ")[1][:6] for text in said] == ["line 2", "line 3"][: len(extra)]


@pytest.mark.parametrize(
    ("first", "answers"),
    [
        (["ask Tom", "n.d.", "", "free"], NUMBERS),
        ([1.5, "ask Tom", "", "Response"], NUMBERS),
        (["Unsure", "No", "Other", "pro"], WORDS),
        (["", "", "", "pro"], NUMBERS),
    ],
)
def test_an_odd_first_row_is_still_data(first, answers, tmp_path):
    assert read(tmp_path / "t.csv", [first, *answers])[0] == [first[-1], *PLANS]


@pytest.mark.parametrize("is_shared", [True, False])
def test_a_workbooks_text_is_unescaped_once(is_shared, tmp_path):
    texts = ["a_x0020_b", "c\rd", "_x005F_", "x005F_e", "_x005F_x000D_", "f_x0041__x0042_"]
    book = openpyxl.Workbook()
    for row in [["x", "y"], *([at, 100 + at % 6] for at in range(12))]:
        book.active.append(row)
    book.save(tmp_path / "plain.xlsx")
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain:
        parts = {name: plain.read(name).decode() for name in plain.namelist() if "sharedStrings" not in name}
    texts_of_cells = [f"<t>{xlsx_text(text)}</t>" for text in [*texts, "x", "y"]]

    def cell(place, at):
        kind, content = (
            ("s", f"<v>{at}</v>") if is_shared else ("inlineStr", f"<is>{texts_of_cells[at]}</is>")
        )
        return f'<c r="{place}" t="{kind}">{content}</c>'

    places = {"A1": 6, "B1": 7} | {f"B{row + 2}": row % 6 for row in range(12)}
    for place, at in places.items():
        parts[SHEET] = re.sub(f'<c r="{place}".*?</c>', cell(place, at), parts[SHEET])
    parts["xl/sharedStrings.xml"] = (
        f'<sst xmlns="{SHEET_MAIN_NS}"><si>{"</si><si>".join(texts_of_cells)}</si></sst>'
    )
    parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
        "</Types>", f'<Override PartName="/xl/sharedStrings.xml" ContentType="{SHARED_STRINGS}"/></Types>'
    )
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as edited:
        for name, xml in parts.items():
            edited.writestr(name, xml)
    with warnings.catch_warnings(action="ignore"):
        assert read_labelled(tmp_path / "t.xlsx", "y").labels.tolist() == texts * 2
