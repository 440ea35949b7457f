"""Writing result tables, and checking beforehand that they can be written."""

import math
import os
import re
import tempfile
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from bayesdml._files import replacing
from bayesdml.files.sheet import require

_NEEDS = {".xlsx": "openpyxl", ".parquet": "pyarrow"}
_FORMULA = re.compile(r"(?![+-]?\d+([.,]\d+)?$)(?=\s*[=+\-@])")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LIKE_AN_ESCAPE = re.compile("_(?=x[0-9A-Fa-f]{4}_)")
_SHEET_ROWS = 2**20


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str | None]) -> None:
    """Refuse an output that would replace an input or another output, or that cannot be written."""
    taken = {name: "an input" for name in inputs if name is not None}
    for name in outputs:
        if name is None:
            continue
        path = Path(name)
        if path.is_dir() or name.endswith(os.sep):
            raise ValueError(f"Cannot write {name!r}: it is a folder. Name a file.")
        if path.exists() and not path.is_file():  # a pipe or a device holds nothing to lose
            continue
        for other, role in taken.items():
            if _same_file(path, Path(other)):
                raise ValueError(f"Cannot write {name}: it is also {role}. Choose another name.")
        taken[name] = "another output"
        folder = path.resolve().parent
        if not folder.is_dir():
            raise ValueError(f"Cannot write {name}: its folder does not exist. Create it first.")
        if path.exists() and not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {name}: it is read-only. Choose another name.")
        try:
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise ValueError(f"Cannot write {name}: {error.strerror}. Choose another folder.") from None


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def check_model_name(path: str) -> None:
    """A table's name here is a slip, which could cost the user that table."""
    if Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".toml"):
        raise ValueError(f"Cannot write {path}: the output is a model. Give it a name such as model.npz.")


def check_table_format(path: str | None, n_rows: int = 0) -> None:
    suffix = Path(path or "").suffix.lower()
    if suffix == ".xlsx" and n_rows >= _SHEET_ROWS:
        raise ValueError(
            f"Cannot write {path}: a worksheet cannot hold {n_rows:,} rows. Use .csv or .parquet."
        )
    if suffix in (".npz", ".xls", ".ods", ".json", ".html", ".gz", ".zip"):
        raise ValueError(f"Cannot write {path}: results are saved as .csv, .tsv, .xlsx or .parquet.")
    if suffix in _NEEDS:
        require(_NEEDS[suffix], f"Writing {suffix}")


def save_table(frame: pd.DataFrame, path: str) -> None:
    """Write the format that the extension names, or else CSV."""
    check_table_format(path, len(frame))
    suffix = Path(path).suffix.lower()
    with replacing(path) as file:
        if suffix == ".xlsx":
            _write_workbook(frame, file)
        elif suffix == ".parquet":
            frame.to_parquet(file, index=False)
        else:
            write_csv(frame, file, "\t" if suffix == ".tsv" else ",")


def write_csv(frame: pd.DataFrame, file: BinaryIO, separator: str = ",") -> None:
    """Write UTF-8, a block of rows at a time."""
    rows = chain([tuple(frame.columns)], frame.itertuples(index=False, name=None))
    while block := list(islice(rows, 10_000)):
        lines = (separator.join([csv_field(value, separator) for value in row]) + "\n" for row in block)
        file.write("".join(lines).encode(errors="replace"))


def csv_field(value: object, separator: str, decimal: str = ".") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.7g}".replace(".", decimal)
    if not isinstance(value, str):
        return "" if pd.isna(value) else str(value)
    text = "'" + value if _FORMULA.match(value) else value
    needs_quotes = any(mark in text for mark in (separator, '"', "\r", "\n"))
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def xlsx_text(text: str) -> str:
    """XML cannot hold control characters, and a workbook would read _x0041_ as A."""
    return _LIKE_AN_ESCAPE.sub("_x005F_", _NOT_IN_XML.sub("\ufffd", text))


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    openpyxl = require("openpyxl", "Writing .xlsx")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("results")

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = openpyxl.cell.WriteOnlyCell(sheet, xlsx_text(value))
        text.data_type = "s"  # else text that starts with = is stored as a formula
        return text

    sheet.append([cell(name) for name in frame.columns])
    for row in frame.itertuples(index=False):
        sheet.append([cell(value) for value in row])
    book.save(file)
