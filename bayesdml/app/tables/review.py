"""A user's own table, written again with columns for reviewing its labels. No decision is ever replaced."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bayesdml._files import replacing
from bayesdml.app.tables.roles import COLUMNS, DECISION, PROBABILITY, RANK, SUGGESTION
from bayesdml.app.tables.table import Table
from bayesdml.features.table.cells import as_text, as_texts
from bayesdml.features.table.messages import TableLog, counted, listed
from bayesdml.features.table.reading import NUMBERS
from bayesdml.files.formats import sheet_with
from bayesdml.files.outputs import check_table_format, same_file, save_table
from bayesdml.files.sheet import Header, NewColumns, Sheet, name_key

# Spreadsheets keep 15 digits, and no leading zero.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,14}")
_READ_ALIKE = re.compile(r"-?\d+|true|false", re.I)
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def check_decisions(path: str, kept: Sheet | None = None, encoding: str | None = None) -> None:
    """Refuse to replace decisions other than those `kept`."""
    log = TableLog()
    if (sheet := sheet_with(DECISION, path, encoding, log)) is None:
        return
    lost = _decisions(sheet) - (set() if kept is None else _decisions(kept))
    if lost or log.about(path, "problem"):
        held = f"holds {counted(len(lost), 'decision')}" if lost else "may hold decisions"
        raise ValueError(
            f"Cannot write {path}: it {held} under {DECISION}, which would be lost. To go on with them, run "
            f"audit {path} --review {path}. Otherwise choose another name."
        )


def _decisions(sheet: Sheet) -> set[tuple[int, str]]:
    columns = [at for at, name in enumerate(sheet.names) if name_key(name) == name_key(DECISION)]
    return {(row, text) for at in columns for row, text in enumerate(as_texts(sheet.column(at))) if text}


def check_room(table: Table, names: Sequence[str], path: str) -> None:
    """Refuse unless the table can be written there with these columns added or renewed."""
    file = table.file
    if taken := [name for name in names if name in file.header and file.header.find(name) not in file.added]:
        raise ValueError(
            f"Cannot write {path}: the table has a column {listed(taken)} of its own. Rename it."
        )
    check_table_format(path, len(file.row_of), len(file.sheet.names) + len(names))
    if not same_file(path, file.name):
        check_decisions(path, file.sheet, file.options.encoding)
    elif DECISION not in file.header or Path(path).suffix.lower() not in file.sheet.suffixes:
        raise ValueError(f"Cannot write {path}: it is also an input. Choose another name.")
    elif os.stat(path).st_mtime_ns != file.saved_at:
        raise ValueError(f"Cannot write {path}: it was saved while the command ran. Run it again.")


def check_review(table: Table, path: str) -> None:
    check_room(table, COLUMNS, path)


def save_review(table: Table, suggested: np.ndarray, proba: np.ndarray, ranks: np.ndarray, path: str) -> None:
    """Write the sheet again. Decisions that it already holds stay, and the other columns are renewed."""
    check_review(table, path)
    values = {SUGGESTION: suggested.tolist(), PROBABILITY: proba.round(4).tolist(), RANK: ranks.tolist()}
    if DECISION not in table.file.header:
        values[DECISION] = [""] * len(table)
    save_with_columns(table, values, path)


def save_with_columns(table: Table, values: Mapping[str, Sequence[object]], path: str) -> None:
    """Write the sheet again with these columns renewed or added. None leaves a cell as it is."""
    sheet, header = table.file.sheet, table.file.header
    names = [*sheet.names, *(name for name in values if name not in header)]
    columns = {}
    for name, cells in values.items():
        at, beside_rows = Header(names).find(name), None if name in header else ""
        columns[at] = names[at], np.array([*cells, beside_rows], dtype=object)[table.file.row_of]
    if sheet.copy_with is not None and Path(path).suffix.lower() in sheet.suffixes:
        with replacing(path) as file:
            sheet.copy_with(columns, file)
    else:
        _save_converted(table, names, columns, path)


def _save_converted(table: Table, names: list[str], new: NewColumns, path: str) -> None:
    """Another format has other rules for numbers, so they are written by their values."""
    file, suffix, converted = table.file, Path(path).suffix.lower(), {}
    lines, mark = file.row_of >= 0, file.options.decimal or "."
    for at in range(len(names)):
        column = as_texts(file.sheet.column(at)) if at < len(file.sheet.names) else new[at][1]
        if at in new:
            column = np.where(pd.isna(new[at][1]), column, new[at][1])
        cells = column[lines].tolist()
        if (reading := table.readings.get(at)) and reading.notation.holds == NUMBERS:
            values, unit = reading.values[file.row_of[lines]].tolist(), reading.notation.unit
            cells = [_number(text, value, unit, mark) for text, value in zip(cells, values, strict=True)]
        typed = [int(cell) if isinstance(cell, str) and _WHOLE.fullmatch(cell) else cell for cell in cells]
        typed = [None if cell == "" else cell for cell in typed]
        # Only a workbook can mix numbers and text in a column.
        if suffix != ".xlsx" and (suffix != ".parquet" or any(isinstance(cell, str) for cell in typed)):
            typed = [_spelled(cell, mark) if isinstance(cell, float) else as_text(cell) for cell in cells]
        converted[at] = pd.Series(typed, dtype=object)
    save_table(pd.DataFrame(converted).set_axis(names, axis=1), path)
    log = TableLog()
    if ordered := [names[at] for at in file.sheet.levels if at in table.readings]:
        log.warn(f"cannot hold the order of the levels of {listed(ordered)}. To keep it, write .parquet.")
    log.report(path)


def _number(text: str, value: float, unit: str | None, mark: str) -> float | str:
    """A cell that could not be read stays as it is, and so do 007 and the digits of a long code."""
    if np.isnan(value) or _READ_ALIKE.fullmatch(text):
        return text
    if unit == "%":
        return _spelled(float(f"{100 * value:.15g}"), mark) + unit
    return f"{_spelled(value, mark)} {unit}" if unit else value


def _spelled(value: float, mark: str) -> str:
    """5.1360 shows its decimal mark, where 5.136 would depend on the rest of the table."""
    text = as_text(value)
    return (f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text).replace(".", mark)
