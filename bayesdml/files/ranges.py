"""Widening a worksheet's tables and filter to new columns, since a sort moves only what is inside them."""

import html
import re
import zipfile

from bayesdml.files import package
from bayesdml.files.outputs import xlsx_text

_RANGE = re.compile(r"""(<(?:\w+:)?(?:table|autoFilter)\s[^>]*?\bref=["'])([A-Z]+\d+:[A-Z]+\d+)""")
_COLUMNS = re.compile(r"(<((?:\w+:)?)tableColumns)\b[^>]*>(.*)(?=</\2tableColumns>)", re.S)


def widened(
    archive: zipfile.ZipFile, title: str, header_line: int, names: list[str], first_new: int
) -> tuple[dict[str, str], list[str]]:
    """Return the parts that change, and the ranges that stop short of the new columns and must stay so."""
    from openpyxl.utils import absolute_coordinate, get_column_letter, range_boundaries

    def wider(cells: str) -> str:
        return re.sub(":[A-Z]+", f":{get_column_letter(len(names))}", cells)

    sheet, main = package.sheet_part(archive, title), package.main_part(archive)
    tables = [path for kind, path in package.relations(archive, sheet).values() if kind.endswith("/table")]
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
            pattern = (
                rf"(_FilterDatabase[^>]*>'?{re.escape(html.escape(title, quote=False))}'?!){re.escape(old)}"
            )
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
