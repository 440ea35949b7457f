"""Telling a table's format from its content, since extensions are often wrong or missing."""

import io
import os
import re
import warnings
import zipfile
from collections.abc import Iterable
from contextlib import suppress

from bayesdml.features.table.messages import TableLog
from bayesdml.files import limits
from bayesdml.files.arrays import read_npz, read_parquet
from bayesdml.files.delimited import read_delimited
from bayesdml.files.sheet import Header, Sheet, Source, name_key, naming_damage, require

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain xlsx or as CSV",
    b"\x93NUMPY": "a single NumPy array. Save it with numpy.savez(file, X=X), which names it",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"%PDF": "a PDF document. Export the table as CSV",
}
# A workbook's main part may have any name, so its declared type decides.
_TYPES, _WORKBOOK = "[Content_Types].xml", re.compile(rb"spreadsheetml\.|ms-excel\.\w+\.macroEnabled\.main")


def read_sheet(
    path: str,
    wanted: Iterable[str],
    log: TableLog,
    sheet: str | None = None,
    encoding: str | None = None,
    needs_wanted: bool = False,
) -> Sheet:
    """The `wanted` names of columns help to find the sheet, the header and the separator."""
    with open(path, "rb") as file:
        limits.check_limit(os.fstat(file.fileno()).st_size, limits.MOST_FILE_BYTES, "bytes")
        source = Source(path, file.read(), set(map(name_key, wanted)), log, needs_wanted)
    for magic, kind in _REFUSED.items():
        if source.content.startswith(magic):
            raise ValueError(f"it is {kind}.")
    if source.content.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_archive(source, sheet)
    if source.content.startswith(b"PAR1\x15"):
        return read_parquet(source)
    return read_delimited(source, encoding)


def sheet_with(column: str, path: str, encoding: str | None, log: TableLog) -> Sheet | None:
    """Return the table that is at the path, if there is one and it has a column of this plain name."""
    # Latin-1 decodes any bytes, and the name is the same in every encoding that it may stand for.
    for each in (encoding, "latin-1") if os.path.isfile(path) else ():
        with suppress(ValueError, ImportError, PermissionError):
            sheet = read_sheet(path, [column], log, encoding=each, needs_wanted=True)
            return sheet if column in Header(sheet.names) else None
    return None


def _read_archive(source: Source, sheet: str | None) -> Sheet:
    with naming_damage():
        archive = zipfile.ZipFile(io.BytesIO(source.content))
        names = archive.namelist()
        types = archive.open(_TYPES).read(2**22) if _TYPES in names else b""
    if _WORKBOOK.search(types):
        require("openpyxl", "Reading xlsx")
        from bayesdml.files.xlsx import read_workbook

        # openpyxl warns of styles and extensions, which hold no data, and of cells that it reads as errors.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return read_workbook(archive, source, sheet)
    if not all(name.endswith(".npy") for name in names):
        raise ValueError("it is an archive, but neither xlsx nor npz. Unpack it, or save the table as CSV.")
    if "header.npy" in names and "array_0.npy" in names:
        raise ValueError("it is a saved model, not a table. Check the order of the arguments.")
    return read_npz(archive, source)
