"""Telling a table's format from its content, since extensions are often wrong or missing."""

import zipfile
import zlib
from typing import BinaryIO

from bayesdml.files.arrays import naming_damage, read_npz
from bayesdml.files.delimited import read_delimited
from bayesdml.files.package import is_workbook
from bayesdml.files.parquet import read_parquet
from bayesdml.files.sheet import Sheet, Source
from bayesdml.files.workbook import ignoring_style_warnings, read_workbook

_REFUSED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file. Save it as plain xlsx or as CSV",
    b"\x93NUMPY": "a single NumPy array. Save it with numpy.savez(file, X=X), which names it",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"%PDF": "a PDF document. Export the table as CSV",
}


def read_sheet(source: Source, sheet: str | None, encoding: str | None) -> Sheet:
    with source.open() as file:
        start = file.read(8)
        file.seek(0)
        for magic, kind in _REFUSED.items():
            if start.startswith(magic):
                raise ValueError(f"it is {kind}.")
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return _read_archive(file, source, sheet)
        if start.startswith(b"PAR1\x15"):
            return read_parquet(file)
        return read_delimited(file, source, encoding)


def _read_archive(file: BinaryIO, source: Source, sheet: str | None) -> Sheet:
    with naming_damage(zipfile.BadZipFile, zlib.error, RuntimeError):
        archive = zipfile.ZipFile(file)
        holds_workbook = is_workbook(archive)
    with archive, ignoring_style_warnings():
        if holds_workbook:
            return read_workbook(file, archive, source, sheet)
        names = archive.namelist()
        if not all(name.endswith(".npy") for name in names):
            raise ValueError(
                "it is an archive, but neither xlsx nor npz. Unpack it, or save the table as CSV."
            )
        if "header.npy" in names and "array_0.npy" in names:
            raise ValueError("it is a saved model, not a table. Check the order of the arguments.")
        return read_npz(archive, source)
