"""Excel workbooks: reading their cells, and editing their parts so that every saved value is kept."""

import html
import io
import posixpath
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np
import openpyxl
from openpyxl.cell import Cell
from openpyxl.utils import absolute_coordinate, column_index_from_string, get_column_letter, range_boundaries
from openpyxl.worksheet.worksheet import Worksheet

from bayesdml._findings import Finding, announce
from bayesdml.features.table.cells import as_text, key
from bayesdml.features.table.messages import listed, quoted
from bayesdml.files import limits
from bayesdml.files.lines import Line, filled, first_lines, read_grid
from bayesdml.files.outputs import xlsx_text
from bayesdml.files.sheet import NewColumns, Sheet, Source, naming_damage

_ROW = re.compile(
    r"<(?P<prefix>(?:\w+:)?)row\b(?P<attributes>[^>]*?)(?:/>|>(?P<inside>.*?)</(?P=prefix)row>)", re.S
)
_CELL = re.compile(r"<((?:\w+:)?)c\b(?P<attributes>[^>]*?)(?:/>|>.*?</\1c>)", re.S)
_REFERENCE = re.compile(r"""\br=["'](?P<column>[A-Z]*)(?P<row>\d+)["']""")
# Both only state the sheet's extent in advance, and are optional.
_EXTENT = re.compile(r"<(?:\w+:)?dimension\b[^>]*/>")
_STYLE = re.compile(r"""\ss=["']\d+["']""")
_SPANS = re.compile(r"""\sspans=["'][^"']*["']""")


def main_part(archive: zipfile.ZipFile) -> str:
    return [path for kind, path in relations(archive, "").values() if kind.endswith("/officeDocument")][0]  # noqa: RUF015


def sheet_part(archive: zipfile.ZipFile, title: str) -> str:
    main = main_part(archive)
    sheets = ElementTree.fromstring(archive.read(main)).iterfind("{*}sheets/{*}sheet")
    links = {each.get("name"): link for each in sheets for name, link in each.items() if name.endswith("}id")}
    return relations(archive, main)[links[title]][1]


def relations(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """Return the type and the path of each part that this one links to, by the link's id."""
    folder, name = posixpath.split(part)
    path, found = posixpath.join(folder, "_rels", f"{name}.rels"), {}
    for link in ElementTree.fromstring(archive.read(path)) if path in archive.namelist() else ():
        target = posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"]))
        found[link.attrib["Id"]] = link.attrib["Type"], target.lstrip("/")
    return found


def copy_with_cells(
    archive: zipfile.ZipFile,
    edited: Mapping[str, str],
    part: str,
    cells_on: Callable[[int], Mapping[int, object]],
    copy: BinaryIO,
) -> None:
    """Copy a workbook with some parts `edited`. `cells_on` gives a line's new cells in the sheet `part`."""
    number = 0

    def with_cells(row: re.Match[str]) -> str:
        nonlocal number
        reference = _REFERENCE.search(row["attributes"])
        number = int(reference["row"]) if reference else number + 1
        if not (new := cells_on(number)):
            return row[0]
        prefix, cells = row["prefix"], _cells(row["inside"] or "")
        for at, value in new.items():
            place, old = f"{get_column_letter(at + 1)}{number}", cells.get(at, "")
            # Other cells and parts of the workbook may refer to a formula, and would be left damaged.
            if _FORMULA.search(old.encode()):
                raise ValueError(f"Cell {place} holds a formula, which cannot be replaced. Write .csv.")
            cells[at] = _cell(prefix, f'r="{place}"{"".join(_STYLE.findall(old.partition(">")[0]))}', value)
        inside = "".join(cells[at] for at in sorted(cells))
        return f"<{prefix}row{_SPANS.sub('', row['attributes'])}>{inside}</{prefix}row>"

    with zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as result:
        for name in archive.namelist():
            content = edited[name].encode() if name in edited else archive.read(name)
            if name == part:
                content = _ROW.sub(with_cells, _EXTENT.sub("", content.decode(), count=1)).encode()
            result.writestr(name, content)


def _cells(row: str) -> dict[int, str]:
    cells, position = {}, -1
    for cell in _CELL.finditer(row):
        reference = _REFERENCE.search(cell["attributes"])
        position = column_index_from_string(reference["column"]) - 1 if reference else position + 1
        cells[position] = cell[0]
    return cells


def _cell(prefix: str, attributes: str, value: object) -> str:
    if isinstance(value, bool):
        attributes, value = f'{attributes} t="b"', int(value)
    if isinstance(value, int | float):
        return f"<{prefix}c {attributes}><{prefix}v>{value}</{prefix}v></{prefix}c>"
    if not value:
        return f"<{prefix}c {attributes}/>"
    text = f"<{prefix}is><{prefix}t>{html.escape(xlsx_text(str(value)))}</{prefix}t></{prefix}is>"
    return f'<{prefix}c {attributes} t="inlineStr">{text}</{prefix}c>'


_RANGE = re.compile(r"""(<(?:\w+:)?(?:table|autoFilter)\s[^>]*?\bref=["'])([A-Z]+\d+:[A-Z]+\d+)""")
_COLUMNS = re.compile(r"(<((?:\w+:)?)tableColumns)\b[^>]*>(.*)(?=</\2tableColumns>)", re.S)


def widened(
    archive: zipfile.ZipFile, title: str, header_line: int, names: list[str], first_new: int
) -> tuple[dict[str, str], list[str]]:
    """Return the parts that change, and the ranges that stop short of the new columns and must stay so."""

    def wider(cells: str) -> str:
        return re.sub(":[A-Z]+", f":{get_column_letter(len(names))}", cells)

    sheet, main = sheet_part(archive, title), main_part(archive)
    tables = [path for kind, path in relations(archive, sheet).values() if kind.endswith("/table")]
    edited, left = {}, []
    for part in [sheet, *tables]:
        xml = archive.read(part).decode()
        if (found := _RANGE.search(xml)) is None:
            continue
        _, top, right, _ = range_boundaries(found[2])
        if top != header_line or right >= len(names):
            continue
        # A table needs a name for each column, and one that a query fills has a second list of them.
        if part != sheet and (right < first_new or not all(names[right:]) or "queryTable" in xml):
            left.append(found[2])
            continue
        xml = _RANGE.sub(lambda each: each[1] + wider(each[2]), xml)
        if part == sheet:  # its filter's range also stands among the workbook's names
            old, new = absolute_coordinate(found[2]), absolute_coordinate(wider(found[2]))
            name = re.escape(html.escape(title, quote=False))
            pattern = rf"(_FilterDatabase[^>]*>'?{name}'?!){re.escape(old)}"
            edited[main] = re.sub(pattern, rf"\g<1>{new}", archive.read(main).decode())
        edited[part] = xml if part == sheet else _with_columns(xml, names[right:])
    return edited, left


def _with_columns(table: str, names: list[str]) -> str:
    ids = [int(each) for each in re.findall(r"""tableColumn\s[^>]*?\bid=["'](\d+)""", table)]

    def extended(found: re.Match[str]) -> str:
        new = (
            f'<{found[2]}tableColumn id="{number}" name="{html.escape(xlsx_text(name))}"/>'
            for number, name in enumerate(names, max(ids) + 1)
        )
        return f'{found[1]} count="{len(ids) + len(names)}">{found[3]}{"".join(new)}'

    return _COLUMNS.sub(extended, table)


_ZERO_PADDED = re.compile("00+")
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_UNSAVED = "=(a formula with no saved value)"


def read_workbook(archive: zipfile.ZipFile, source: Source, title: str | None) -> Sheet:
    """Read the sheet with this title, or else the first visible one that has the wanted columns."""
    unpacked_bytes = sum(member.file_size for member in archive.infolist())
    limits.check_limit(unpacked_bytes, limits.MOST_WORKBOOK_BYTES, "bytes in an unpacked workbook")
    with naming_damage():
        is_strict = b"purl.oclc.org/ooxml/spreadsheetml" in archive.read(main_part(archive))
    if is_strict:
        raise ValueError(
            "it is a Strict Open XML workbook, which cannot be read. Save it with the type Excel Workbook "
            "(.xlsx), or as CSV."
        )
    sheets = _worksheets(_with_escapes_kept(archive, source), values=True)
    chosen = _choose(sheets, source, title)
    with naming_damage():
        part = sheet_part(archive, chosen.title)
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
        typed = {at: (name, _like_peers(values, grid, at)) for at, (name, values) in columns.items()}
        cells_on, header_line = grid.placed(typed), min(grid.header_lines)
        names = list((dict(enumerate(grid.names)) | {at: name for at, (name, _) in columns.items()}).values())
        first_new = min(at for at, (_, new) in columns.items() if at >= len(grid.names) or None not in new)
        edited, left = widened(archive, chosen.title, header_line, names, first_new)
        copy_with_cells(archive, edited, part, cells_on, copy)
        if left:
            message = (
                f"{source.name}: the new columns could not be added to the table or filter {listed(left)}. "
                "Resize it in the copy before you sort, or they will part from their rows."
            )
            announce([Finding("warning", message)])

    suffix = ".xlsm" if source.name.lower().endswith(".xlsm") else ".xlsx"
    grid = replace(grid, usual_decimal=None, suffixes=(suffix,), has_other_sheets=len(sheets) > 1)
    return replace(grid, column=column, copy_with=copy_with)


def _like_peers(values: np.ndarray, grid: Sheet, position: int) -> np.ndarray:
    """The label 2 stays a number in a column that holds it as one."""
    cells = grid.column(position) if position < len(grid.names) else ()
    numbers = {as_text(cell): cell for cell in cells if isinstance(cell, int | float)}
    return np.array([numbers.get(value, value) for value in values], dtype=object)


def _with_escapes_kept(archive: zipfile.ZipFile, source: Source) -> Source:
    """openpyxl undoes the escape of an underscore, and no other, in shared strings alone.

    It overlooks the one in lower case, which leaves `_shown` to undo them all, once.
    """
    with naming_damage():
        parts = [name for name in archive.namelist() if "sharedstrings" in name.lower()]
        if not any(b"x005F_" in archive.read(part) for part in parts):
            return source
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as result:
            for name in archive.namelist():
                content = archive.read(name)
                if name in parts:
                    content = content.replace(b"_x005F_", b"_x005f_").replace(b"x005F_", b"x_x0030_05F_")
                result.writestr(name, content)
    return replace(source, content=copy.getvalue())


def _worksheets(source: Source, values: bool) -> list[Worksheet]:
    with naming_damage():
        book = openpyxl.load_workbook(io.BytesIO(source.content), read_only=True, data_only=values)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs declare a smaller sheet than they write
    return book.worksheets


def _choose(sheets: list[Worksheet], source: Source, title: str | None) -> Worksheet:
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


def _merit(sheet: Worksheet, source: Source) -> int:
    """Return the most wanted names on one of the first lines, or -1 for an empty sheet."""
    head = first_lines(filled(_lines(sheet)), lambda line: len(line[1]))
    return max((source.matches(cells) for _, cells in head), default=-1)


def _unsaved_formulas(source: Source, archive: zipfile.ZipFile, sheet: Worksheet) -> set[tuple[int, int]]:
    """Return their lines and positions. Libraries that write formulas do not work them out."""
    twin = next(other for other in _worksheets(source, values=False) if other.title == sheet.title)
    saved = {
        (number, position): cell
        for number, (row, formulas) in enumerate(zip(sheet.iter_rows(), twin.iter_rows(), strict=True), 1)
        for position, (cell, formula) in enumerate(zip(row, formulas, strict=True))
        if formula.data_type == "f"
    }
    # XlsxWriter saves 0 for every formula, and asks the next program to work them out.
    is_stale = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(main_part(archive)))
    if is_stale and all(type(cell.value) is int and cell.value == 0 for cell in saved.values()):
        return set(saved)
    # A formula that gave empty text has no value either, but is typed as text.
    return {place for place, cell in saved.items() if cell.value is None and cell.data_type == "n"}


def _lines(sheet: Worksheet, unsaved: Collection[tuple[int, int]] = ()) -> Iterator[Line]:
    with naming_damage():
        for number, row in enumerate(sheet.iter_rows(), 1):
            cells = [_UNSAVED if (number, at) in unsaved else _shown(cell) for at, cell in enumerate(row)]
            while cells and cells[-1] is None:
                cells.pop()
            yield number, cells


def _shown(cell: Cell) -> object:
    value = cell.value
    if isinstance(value, str) and "_x" in value:  # _x000D_ is a carriage return
        value = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is int and _ZERO_PADDED.fullmatch(cell.number_format):  # 007 is 7 with the format 000
        return str(value).zfill(len(cell.number_format))
    return value
