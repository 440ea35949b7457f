"""What every format is read into: column names, and each column's cells."""

import io
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

import numpy as np

from bayesdml.features.table.cells import as_text
from bayesdml.features.table.messages import Findings, Places
from bayesdml.files import limits
from bayesdml.files.names import name_key

# New cells for a copy of the file: by column position, that column's name and a value for each place.
NewColumns = Mapping[int, tuple[str, np.ndarray]]
Rows = Sequence[Sequence[object]]


class TableWarning(UserWarning):
    """Something in a table was left out, converted, or looks like a mistake."""


def report(findings: Findings, name: str) -> None:
    """Warn of every doubt about the file of this name, then refuse it if it has problems."""
    for message in findings.warnings(name):
        warnings.warn(message, TableWarning, stacklevel=2)
    findings.check(name)


class Source:
    """A file that can be read again, the keys of the column names sought in it, and what is wrong with it."""

    def __init__(self, name: str, wanted: Collection[str], findings: Findings) -> None:
        self.name, self.wanted, self.findings = name, wanted, findings
        self._piped: bytes | None = None
        with open(name, "rb") as file:
            self._version = _version(file)
            if not file.seekable():
                self._piped = _drained(file)
        limits.check_limit(self._version[0], limits.MOST_FILE_BYTES, "bytes")

    def open(self) -> BinaryIO:
        if self._piped is not None:
            return io.BytesIO(self._piped)
        file = open(self.name, "rb")  # noqa: SIM115
        if _version(file) != self._version:
            file.close()
            raise ValueError(f"{self.name} changed while the command ran. Run it again.")
        return file

    def warn(self, message: str) -> None:
        self.findings.warn(message)

    def matches(self, cells: Iterable[object]) -> int:
        return len({name_key(text) for text in map(as_text, cells)}.intersection(self.wanted))


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _drained(pipe: BinaryIO) -> bytes:
    copy = io.BytesIO()
    while chunk := pipe.read(2**20):
        copy.write(chunk)
        limits.check_limit(copy.tell(), limits.MOST_FILE_BYTES, "bytes")
    return copy.getvalue()


@dataclass(frozen=True, eq=False)
class Sheet:
    """`column` gives the cells at a position, a cell for each of the `places`.

    `copy_with` writes the file again with new columns, and suits a name that ends in one of the `suffixes`.
    `ends` are the first and last few rows, in formats where people write notes among them.
    """

    names: list[str]
    places: Places
    column: Callable[[int], np.ndarray] = field(repr=False)
    usual_decimal: str | None = "."
    suffixes: tuple[str, ...] = ()
    copy_with: Callable[[NewColumns, BinaryIO], None] | None = None
    ends: tuple[Rows, Rows] | None = None


def require(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, which comes with bayesdml's 'tables' extra. "
            f"Run: pip install {package}"
        ) from None
