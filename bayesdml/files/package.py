"""The parts inside an xlsx file, for what openpyxl cannot do: edit cells and keep every saved value."""

import html
import posixpath
import re
import zipfile
from collections.abc import Callable, Mapping
from typing import BinaryIO
from xml.etree import ElementTree

from bayesdml.files.outputs import xlsx_text

_ROW = re.compile(
    r"<(?P<prefix>(?:\w+:)?)row\b(?P<attributes>[^>]*?)(?:/>|>(?P<inside>.*?)</(?P=prefix)row>)", re.S
)
_CELL = re.compile(r"<((?:\w+:)?)c\b(?P<attributes>[^>]*?)(?:/>|>.*?</\1c>)", re.S)
_REFERENCE = re.compile(r"""\br=["'](?P<column>[A-Z]*)(?P<row>\d+)["']""")
# Both only state the sheet's extent in advance, and are optional.
_EXTENT = re.compile(r"<(?:\w+:)?dimension\b[^>]*/>")
_SPANS = re.compile(r"""\sspans=["'][^"']*["']""")


def is_workbook(archive: zipfile.ZipFile) -> bool:
    """The main part may have any name, so its declared type decides."""
    if "[Content_Types].xml" not in archive.namelist():
        return False
    with archive.open("[Content_Types].xml") as stream:
        return (
            re.search(rb"spreadsheetml\.|ms-excel\.\w+\.macroEnabled\.main", stream.read(2**22)) is not None
        )


def main_part(archive: zipfile.ZipFile) -> str:
    return [path for kind, path in relations(archive, "").values() if kind.endswith("/officeDocument")][0]  # noqa: RUF015


def sheet_part(archive: zipfile.ZipFile, title: str) -> str:
    main = main_part(archive)
    sheets = ElementTree.fromstring(archive.read(main)).iterfind("{*}sheets/{*}sheet")
    links = {
        sheet.get("name"): link for sheet in sheets for name, link in sheet.items() if name.endswith("}id")
    }
    return relations(archive, main)[links[title]][1]


def relations(archive: zipfile.ZipFile, part: str) -> dict[str, tuple[str, str]]:
    folder, name = posixpath.split(part)
    path = posixpath.join(folder, "_rels", f"{name}.rels")
    links = ElementTree.fromstring(archive.read(path) if path in archive.namelist() else "<none/>")
    return {
        link.attrib["Id"]: (
            link.attrib["Type"],
            posixpath.normpath(posixpath.join("/", folder, link.attrib["Target"])).lstrip("/"),
        )
        for link in links
    }


def copy_with_cells(
    archive: zipfile.ZipFile,
    edited: Mapping[str, str],
    part: str,
    cells_on: Callable[[int], Mapping[int, object]],
    copy: BinaryIO,
) -> None:
    """Copy a workbook with some parts `edited`. `cells_on` gives a line's new cells in the sheet `part`."""
    from openpyxl.utils import get_column_letter

    number = 0

    def with_cells(row: re.Match[str]) -> str:
        nonlocal number
        reference = _REFERENCE.search(row["attributes"])
        number = int(reference["row"]) if reference else number + 1
        if not (new := cells_on(number)):
            return row[0]
        prefix, cells = row["prefix"], _cells(row["inside"] or "")
        cells |= {
            at: _cell(prefix, f"{get_column_letter(at + 1)}{number}", value) for at, value in new.items()
        }
        inside = "".join(cells[at] for at in sorted(cells))
        return f"<{prefix}row{_SPANS.sub('', row['attributes'])}>{inside}</{prefix}row>"

    with zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as result:
        for name in archive.namelist():
            content = edited[name].encode() if name in edited else archive.read(name)
            if name == part:
                content = _ROW.sub(with_cells, _EXTENT.sub("", content.decode(), count=1)).encode()
            result.writestr(name, content)


def _cells(row: str) -> dict[int, str]:
    from openpyxl.utils import column_index_from_string

    cells, position = {}, -1
    for cell in _CELL.finditer(row):
        reference = _REFERENCE.search(cell["attributes"])
        position = column_index_from_string(reference["column"]) - 1 if reference else position + 1
        cells[position] = cell[0]
    return cells


def _cell(prefix: str, reference: str, value: object) -> str:
    if isinstance(value, int | float):
        return f'<{prefix}c r="{reference}"><{prefix}v>{value:.7g}</{prefix}v></{prefix}c>'
    if not value:
        return f'<{prefix}c r="{reference}"/>'
    text = f"<{prefix}is><{prefix}t>{html.escape(xlsx_text(str(value)))}</{prefix}t></{prefix}is>"
    return f'<{prefix}c r="{reference}" t="inlineStr">{text}</{prefix}c>'
