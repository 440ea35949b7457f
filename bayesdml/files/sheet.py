"""What every format is read into: each column's cells, found by the name a user types."""

import difflib
import fnmatch
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import BinaryIO

import numpy as np

from bayesdml.features.table.cells import as_text, key
from bayesdml.features.table.messages import Places, TableLog, listed, quoted


def name_key(name: str) -> str:
    """Names with one key differ only in letter case, spacing, or underscores for spaces."""
    return key(name.replace("_", " "))


class Header:
    """Column names. A column without a name answers to column_1, column_2 and so on, by its position."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name or f"column_{position + 1}" for position, name in enumerate(names)]
        self.unnamed = {position for position, name in enumerate(names) if not name}
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[name_key(name)].append(position)

    def __contains__(self, name: str) -> bool:
        return name_key(name) in self._positions

    def find(self, name: str, option: str = "") -> int:
        if name not in self:
            close = difflib.get_close_matches(name_key(name), self._positions, n=1)
            hint = f"Did you mean {quoted(self.names[self._positions[close[0]][0]])}? " if close else ""
            raise ValueError(
                f"there is no column {quoted(name)} for {option}. {hint}The columns are {listed(self.names)}."
            )
        if len(found := self.select(name, option)) > 1:
            raise ValueError(
                f"columns {found[0] + 1} and {found[1] + 1} are both named {quoted(name)}. Rename one."
            )
        return found[0]

    def select(self, pattern: str, option: str) -> list[int]:
        """Return the positions for a name, a wildcard pattern, or several of them joined by commas."""
        if pattern in self:
            alike = self._positions[name_key(pattern)]
            return [position for position in alike if self.names[position] == pattern] or alike
        if "," in pattern:
            return [position for part in pattern.split(",") for position in self.select(part, option)]
        matches = fnmatch.filter(self._positions, name_key(pattern))
        return [at for match in matches for at in self._positions[match]] or [self.find(pattern, option)]


# New cells for a copy of the file: by column position, that column's name and a value for each place.
# None leaves a cell as it is.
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
    has_other_sheets: bool = False

    def placed(self, columns: NewColumns) -> Callable[[int], dict[int, object]]:
        """Return what gives a line's new cells, by their positions."""
        row_on = {number: row for row, number in enumerate(self.places.numbers.tolist())}
        added = {at: name for at, (name, _) in columns.items() if at >= len(self.names)}

        def cells_on(number: int) -> dict[int, object]:
            if number in row_on:
                cells = {at: values[row_on[number]] for at, (_, values) in columns.items()}
                return {at: value for at, value in cells.items() if value is not None}
            return {at: name for at, name in added.items() if number in self.header_lines}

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
        needs = f"{purpose} needs {package}, which comes with bayesdml's 'tables' extra."
        raise ImportError(f"{needs} Run: pip install {package}") from None
