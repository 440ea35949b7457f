"""What every format is read into: column names, and each column's cells."""

import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

import numpy as np

from bayesdml.features.table.cells import as_text
from bayesdml.features.table.messages import Places, TableLog
from bayesdml.files.names import name_key

# New cells for a copy of the file: by column position, that column's name and a value for each place.
NewColumns = Mapping[int, tuple[str, np.ndarray]]
Rows = Sequence[Sequence[object]]
# XML parsers raise kinds of SyntaxError.
_DAMAGE = zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, TypeError, ValueError, OSError


@dataclass(frozen=True, eq=False)
class Source:
    """A file's bytes, the keys of the column names sought in it, and what is wrong with it.

    With `needs_wanted`, the rows of a text file or a worksheet that has none of those names are not read.
    """

    name: str
    content: bytes = field(repr=False)
    wanted: Collection[str]
    log: TableLog
    needs_wanted: bool = False

    def matches(self, cells: Iterable[object]) -> int:
        return len({name_key(text) for text in map(as_text, cells)}.intersection(self.wanted))


@dataclass(frozen=True, eq=False)
class Sheet:
    """`column` gives the cells at a position, a cell for each of the `places`.

    `ends` are the first and last few rows, in formats where people write notes among them. `copy_with`
    writes the file again with new cells, and suits a name that ends in one of the `suffixes`. `levels` are
    those of the columns that the file declares to be ordered categories.
    """

    names: list[str]
    places: Places
    column: Callable[[int], np.ndarray] = field(repr=False)
    ends: tuple[Rows, Rows] | None = None
    header_lines: Collection[int] = ()
    usual_decimal: str | None = "."
    suffixes: tuple[str, ...] = ()
    copy_with: Callable[[NewColumns, BinaryIO], None] | None = None
    levels: Mapping[int, tuple[str, ...]] = field(default_factory=dict)

    def placed(self, columns: NewColumns) -> Callable[[int], dict[int, object]]:
        """Return what gives a line's new cells, by their positions."""
        row_on = {number: row for row, number in enumerate(self.places.numbers.tolist())}

        def cells_on(number: int) -> dict[int, object]:
            if number in row_on:
                return {at: values[row_on[number]] for at, (_, values) in columns.items()}
            return {at: name for at, (name, _) in columns.items() if number in self.header_lines}

        return cells_on


@contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, RuntimeError) as error:
        raise ValueError(f"it is truncated or damaged ({error!r:.80}). Copy or save it again.") from None


def require(module: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, which comes with bayesdml's 'tables' extra. "
            f"Run: pip install {package}"
        ) from None
