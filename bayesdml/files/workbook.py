"""Excel workbooks."""

import io
import re
import zipfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from bayesdml._findings import Finding, announce
from bayesdml.features.table.cells import key
from bayesdml.features.table.messages import listed, quoted
from bayesdml.files import limits, package, ranges
from bayesdml.files.lines import Line, filled, first_lines, read_grid
from bayesdml.files.sheet import NewColumns, Sheet, Source, naming_damage, require

if TYPE_CHECKING:
    from openpyxl.cell import Cell
    from openpyxl.worksheet.worksheet import Worksheet

_ZERO_PADDED = re.compile("00+")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_UNSAVED = "=(a formula with no saved value)"


def read_workbook(archive: zipfile.ZipFile, source: Source, title: str | None) -> Sheet:
    """Read the sheet with this title, or else the first visible one that has the wanted columns."""
    unpacked_bytes = sum(member.file_size for member in archive.infolist())
    limits.check_limit(unpacked_bytes, limits.MOST_WORKBOOK_BYTES, "bytes in an unpacked workbook")
    with naming_damage():
        is_strict = b"purl.oclc.org/ooxml/spreadsheetml" in archive.read(package.main_part(archive))
    if is_strict:
        raise ValueError(
            "it is a Strict Open XML workbook, which cannot be read. Save it with the type Excel Workbook "
            "(.xlsx), or as CSV."
        )
    chosen = _choose(_worksheets(source, values=True), source, title)
    with naming_damage():
        part = package.sheet_part(archive, chosen.title)
        unsaved = _unsaved_formulas(source, archive, chosen) if _FORMULA.search(archive.read(part)) else set()
    grid = read_grid(_lines(chosen, unsaved), source, is_text=False)

    def column(position: int) -> np.ndarray:
        cells = grid.column(position)
        if unsaved and (unknown := cells == _UNSAVED).any():
            source.log.refuse(
                f"column {quoted(grid.names[position])} has formulas whose values were never saved, on "
                f"{grid.places.name(unknown)}. Open the workbook in a spreadsheet program and save it."
            )
            cells[unknown] = None
        return cells

    def copy_with(columns: NewColumns, copy: BinaryIO) -> None:
        cells_on, header_line = grid.placed(columns), min(grid.header_lines)
        names = list((dict(enumerate(grid.names)) | {at: name for at, (name, _) in columns.items()}).values())
        edited, left = ranges.widened(archive, chosen.title, header_line, names, min(columns))
        package.copy_with_cells(archive, edited, part, cells_on, copy)
        message = (
            f"{source.name}: the new columns could not be added to the table or filter {listed(left)}. "
            "Resize it in the copy before you sort, or they will part from their rows."
        )
        announce([Finding("warning", message)] * bool(left))

    suffix = ".xlsm" if source.name.lower().endswith(".xlsm") else ".xlsx"
    return replace(grid, column=column, usual_decimal=None, suffixes=(suffix,), copy_with=copy_with)


def _worksheets(source: Source, values: bool) -> list["Worksheet"]:
    openpyxl = require("openpyxl", "Reading xlsx")
    with naming_damage():
        sheets = openpyxl.load_workbook(
            io.BytesIO(source.content), read_only=True, data_only=values
        ).worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # some programs declare a smaller sheet than they write
    return sheets


def _choose(sheets: list["Worksheet"], source: Source, title: str | None) -> "Worksheet":
    if title is not None:
        chosen = next((sheet for sheet in sheets if key(sheet.title) == key(title)), None)
        if chosen is None:
            titles = listed([sheet.title for sheet in sheets])
            raise ValueError(f"there is no sheet {quoted(title)}. The sheets are {titles}.")
        return chosen
    sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    merits = {sheet: _merit(sheet, source) for sheet in sheets}
    if not merits:
        raise ValueError("the workbook has no sheet of cells. Give one that holds a table.")
    chosen = max(merits, key=merits.__getitem__)
    if others := [sheet.title for sheet, merit in merits.items() if merit >= 0 and sheet is not chosen]:
        source.log.warn(f"read sheet {quoted(chosen.title)}, not {listed(others)}. Choose with --sheet.")
    return chosen


def _merit(sheet: "Worksheet", source: Source) -> int:
    """Return the most wanted names on one of the first lines, or -1 for an empty sheet."""
    head = first_lines(filled(_lines(sheet)), lambda line: len(line[1]))
    return max((source.matches(cells) for _, cells in head), default=-1)


def _unsaved_formulas(source: Source, archive: zipfile.ZipFile, sheet: "Worksheet") -> set[tuple[int, int]]:
    """Return their lines and positions. Libraries that write formulas do not work them out."""
    twin = next(other for other in _worksheets(source, values=False) if other.title == sheet.title)
    saved = {
        (number, position): cell
        for number, (row, formulas) in enumerate(zip(sheet.iter_rows(), twin.iter_rows(), strict=True), 1)
        for position, (cell, formula) in enumerate(zip(row, formulas, strict=True))
        if formula.data_type == "f"
    }
    # XlsxWriter saves 0 for every formula, and asks the next program to work them out.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(package.main_part(archive)))
    if is_stale and all(type(cell.value) is int and cell.value == 0 for cell in saved.values()):
        return set(saved)
    # A formula that gave empty text has no value either, but is typed as text.
    return {place for place, cell in saved.items() if cell.value is None and cell.data_type == "n"}


def _lines(sheet: "Worksheet", unsaved: Collection[tuple[int, int]] = ()) -> Iterator[Line]:
    with naming_damage():
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_UNSAVED if (number, at) in unsaved else _shown(cell) for at, cell in enumerate(row)]
            while cells and cells[-1] is None:
                cells.pop()
            yield number, cells


def _shown(cell: "Cell") -> object:
    value = cell.value
    if isinstance(value, str) and "_x" in value:  # _x000D_ is a carriage return
        value = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is int and _ZERO_PADDED.fullmatch(cell.number_format):  # 007 is 7 with the format 000
        return str(value).zfill(len(cell.number_format))
    return value
