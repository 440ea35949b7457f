"""A user's own table, written again with columns for reviewing its labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from bayesdml._files import replacing
from bayesdml.app.tables.decisions import COLUMNS, DECISION, PROBABILITY, RANK, SUGGESTION
from bayesdml.app.tables.table import Table
from bayesdml.features.table.cells import as_text, as_texts
from bayesdml.features.table.messages import listed
from bayesdml.files.names import Header
from bayesdml.files.outputs import check_table_format, save_table

# Spreadsheets keep 15 digits.
_PLAIN_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?(e-\d+)?")


def check_review(table: Table, path: str) -> None:
    header = Header(table.file.sheet.names)
    if DECISION not in header and (taken := [name for name in COLUMNS if name in header]):
        raise ValueError(
            f"Cannot write {path}: the table has a column {listed(taken)} of its own. Rename it."
        )
    check_table_format(path, len(table))


def save_review(table: Table, suggested: np.ndarray, proba: np.ndarray, ranks: np.ndarray, path: str) -> None:
    """Write the sheet again. Decisions that it already holds stay, and the other columns are renewed."""
    check_review(table, path)
    sheet, rows = table.file.sheet, table.file.rows
    header, n_rows = Header(sheet.names), len(sheet.places.numbers)
    values = {name: np.full(n_rows, "", dtype=object) for name in COLUMNS}
    values[SUGGESTION][rows], values[PROBABILITY][rows] = suggested, proba.round(4).tolist()
    values[RANK][rows] = ranks.tolist()
    names = list(sheet.names)
    if DECISION in header:
        del values[DECISION]
    names += [name for name in values if name not in header]
    positions = {name: Header(names).find(name) for name in values}
    columns = {position: (names[position], values[name]) for name, position in positions.items()}
    if sheet.copy_with is not None and Path(path).suffix.lower() in sheet.suffixes:
        with replacing(path) as file:
            sheet.copy_with(columns, file)
        return
    cells = {at: columns[at][1] if at in columns else sheet.column(at) for at in range(len(names))}
    if Path(path).suffix.lower() != ".xlsx":  # only a workbook can mix numbers and text in a column
        cells = {at: as_texts(column) for at, column in cells.items()}
    else:
        cells = {at: _for_workbook(column) for at, column in cells.items()}
    frame = pd.DataFrame({at: pd.Series(column[rows], dtype=object) for at, column in cells.items()})
    save_table(frame.set_axis(Header(names).names, axis=1), path)


def _for_workbook(cells: np.ndarray) -> np.ndarray:
    """Text becomes a number only if it reads back the same, so 007 and long ids stay as they are."""

    def typed(text: str) -> object:
        is_number = _PLAIN_NUMBER.fullmatch(text) and as_text(float(text)) == text.removesuffix(".0")
        return float(text) if is_number else text

    return np.array([typed(text) for text in as_texts(cells)], dtype=object)
