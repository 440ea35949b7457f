"""Writing result tables, and checking beforehand that they can be written."""

import codecs
import math
import os
import re
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from bayesdml._files import check_writable, draft_beside, is_stream, replacing
from bayesdml.features.table.messages import quoted
from bayesdml.files.sheet import require

_NEEDS = {".xlsx": "openpyxl", ".parquet": "pyarrow"}
# Text that has apostrophes there already gets one more, so that reading can always take one off.
_FORMULA = re.compile(r"(?![+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?%?$)(?='*\s*[=+\-@])")
_APOSTROPHE = re.compile(r"(?<![^\0])'(?='*\s*[=+\-@])")
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LENGTH = 2**20, 2**14, 2**15 - 1


def check_output(path: str, taken: Mapping[str, str]) -> None:
    """Refuse one that cannot be written, or that is among the paths which are `taken` for another role."""
    if is_stream(path):
        return
    for other, role in taken.items():
        if same_file(path, other):
            raise ValueError(f"Cannot write {path}: it is also {role}. Choose another name.")
    check_writable(path)
    # Not by tempfile, which on Windows takes a denial for a clash of names, and tries on and on.
    with draft_beside(path) as draft:
        draft.touch(exist_ok=False)


def same_file(a: str, b: str) -> bool:
    are_there = os.path.exists(a) and os.path.exists(b)
    return os.path.samefile(a, b) if are_there else Path(a).resolve() == Path(b).resolve()


def check_table_format(path: str | None, n_rows: int = 0, n_columns: int = 0) -> None:
    suffix = Path(path or "").suffix.lower()
    if suffix == ".xlsx" and (n_rows >= _SHEET_ROWS or n_columns > _SHEET_COLUMNS):
        size = f"{n_rows:,} rows" if n_rows >= _SHEET_ROWS else f"{n_columns:,} columns"
        raise ValueError(f"Cannot write {path}: a worksheet cannot hold {size}. Use .csv or .parquet.")
    if suffix in (".npz", ".xls", ".ods", ".json", ".html", ".gz", ".zip"):
        raise ValueError(f"Cannot write {path}: results are saved as .csv, .tsv, .xlsx or .parquet.")
    if suffix in _NEEDS:
        require(_NEEDS[suffix], f"Writing {suffix}")


def save_table(frame: pd.DataFrame, path: str) -> None:
    """Write the format that the extension names, or else CSV."""
    check_table_format(path, *frame.shape)
    suffix = Path(path).suffix.lower()
    with replacing(path) as file:
        if suffix == ".xlsx":
            _write_workbook(frame, file)
        elif suffix == ".parquet":
            _write_parquet(frame, file)
        else:
            write_csv(frame, file, "\t" if suffix == ".tsv" else ",")


def write_csv(frame: pd.DataFrame, file: BinaryIO, separator: str = ",") -> None:
    encoder = codecs.getincrementalencoder("utf-8")()
    for row in chain([frame.columns], frame.itertuples(index=False, name=None)):
        file.write(encoded(separator.join([csv_field(value, separator) for value in row]) + "\n", encoder))


def encoded(text: str, encoder: codecs.IncrementalEncoder) -> bytes:
    try:
        return encoder.encode(text)
    except UnicodeEncodeError as error:
        raise ValueError(
            f"The output's encoding has no character {text[error.start]!a}, so its text would be lost. Save "
            "the table as CSV UTF-8, or write .xlsx."
        ) from None


def csv_field(value: object, separator: str, decimal: str = ".") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}".replace(".", decimal)
    if not isinstance(value, str):
        return "" if pd.isna(value) else str(value)
    text = "'" + value if _FORMULA.match(value) else value
    needs_quotes = any(mark in text for mark in (separator, '"', "\r", "\n"))
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def without_apostrophes(cells: str) -> str:
    """Undo what `csv_field` does to formulas, in cells that are joined by NULs."""
    return _APOSTROPHE.sub("", cells) if "'" in cells else cells


def xlsx_text(text: str) -> str:
    """XML cannot hold control characters, and a workbook would read _x0041_ as A."""
    escaped = _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(escaped.encode("utf-16-le")) > 2 * _CELL_LENGTH:
        raise ValueError(
            f"A worksheet's cell holds {_CELL_LENGTH:,} characters, so the text {quoted(text)} would be cut. "
            "Write .csv or .parquet."
        )
    return escaped


def _write_parquet(frame: pd.DataFrame, file: BinaryIO) -> None:
    """pandas' own writer refuses the blank and repeated names that a user's table may have."""
    arrow, parquet = (require(module, "Writing .parquet") for module in ("pyarrow", "pyarrow.parquet"))
    columns = [arrow.array(column, from_pandas=True) for _, column in frame.items()]
    columns = [each.cast(arrow.string()) if arrow.types.is_null(each.type) else each for each in columns]
    parquet.write_table(arrow.table(columns, names=frame.columns.tolist()), file)


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    openpyxl = require("openpyxl", "Writing .xlsx")
    # Beforehand, since openpyxl cannot clean up a sheet that it has begun.
    for _, column in frame.select_dtypes(exclude="number").items():
        for value in column.unique():
            xlsx_text(str(value))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: object) -> object:
        if isinstance(value, str):  # text that starts with = would be stored as a formula
            content, kind = xlsx_text(value), "s"
        elif isinstance(value, float) and math.isfinite(value):  # openpyxl would round the last digit
            content, kind = str(value), "n"
        else:
            return None if pd.isna(value) else value
        typed = openpyxl.cell.WriteOnlyCell(sheet, content)
        typed.data_type = kind
        return typed

    sheet.append([cell(name) for name in frame.columns])
    for row in frame.itertuples(index=False):
        sheet.append([cell(value) for value in row])
    book.save(file)
