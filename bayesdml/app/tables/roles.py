"""Choosing columns of a sheet as the options ask, and reading them. A mistake does not stop the search."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.app.tables.decisions import COLUMNS, DECISION
from bayesdml.app.tables.margins import data_rows
from bayesdml.features.table.cells import as_texts
from bayesdml.features.table.frames import FrameColumn
from bayesdml.features.table.messages import Places, TableLog, listed, quoted
from bayesdml.features.table.reading import DATES, WORDS, ColumnReader, Notation, Reading
from bayesdml.files.formats import read_sheet
from bayesdml.files.names import Header, name_key
from bayesdml.files.sheet import Sheet

FilePath = str | os.PathLike[str]
# A column that differs on a larger share of an item's further lines is about the answers, as their time is.
_SLIPS = 0.1


@dataclass(frozen=True)
class ReadOptions:
    """The command line's table options. `decimal` is "." or ",", and `types` pairs columns with a type.

    `unlabeled` is a label that stands for none.
    """

    id: str | None = None
    ignore: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    types: Sequence[tuple[str, str]] = ()
    unlabeled: str | None = None


@dataclass(eq=False)
class OpenTable:
    """Columns go by their positions in the sheet.

    `row_of` gives the table's row for each of the sheet's, or -1 for units and totals. `rows` gives the
    first of the sheet's for each of the table's. `saved_at` is the time of the file that was read.
    """

    name: str
    sheet: Sheet
    header: Header
    options: ReadOptions
    log: TableLog
    saved_at: int

    def __post_init__(self) -> None:
        self.rows: slice | np.ndarray = slice(None)
        self.row_of = np.arange(len(self.sheet.places.numbers))

    def find_roles(self, roles: Mapping[str, str | None]) -> dict[str, int]:
        found = {}
        for option, name in roles.items():
            if name is not None:
                with self.log.going_on():
                    found[option] = self.header.find(name, option)
        if len(set(found.values())) < len(found):
            self.log.refuse(f"{' and '.join(found)} must each name a different column.")
        return found

    def find_labels(self, pattern: str | None) -> list[int]:
        """A name must be that of one column. A list of names or a wildcard may select several."""
        if pattern is None:
            return []
        if pattern in self.header:
            return list(self.find_roles({"--label": pattern}).values())
        found = [at for at in self._select(pattern, "--label") if not self._is_of_review(at)]
        return list(dict.fromkeys(found))

    def _is_of_review(self, position: int) -> bool:
        return DECISION in self.header and name_key(self.header.names[position]) in map(name_key, COLUMNS)

    def find_types(self) -> dict[int, str]:
        return {
            at: kind for names, kind in self.options.types for at in self._select(names, "--column-types")
        }

    def ignored(self) -> set[int]:
        return {at for pattern in self.options.ignore for at in self._select(pattern, "--ignore")}

    def _select(self, pattern: str, option: str) -> list[int]:
        with self.log.going_on():
            return self.header.select(pattern, option)
        return []

    def remaining(self, taken: set[int]) -> list[int]:
        header, features = self.header, []
        if unnamed := sorted(header.unnamed - taken):
            names = listed([header.names[position] for position in unnamed])
            self.log.warn(
                f"left out {names}, for want of a name in the header. Name it to make it a feature."
            )
        for position, name in enumerate(header.names):
            if position not in taken and position not in header.unnamed:
                with self.log.going_on():
                    features.append(header.find(name))
        if len(taken | header.unnamed) == len(header.names):
            self.log.refuse("no column is left as a feature. The table needs at least one.")
        return features

    def by_position(self, n_features: int, roles: Mapping[str, int]) -> list[int]:
        features = self.remaining(self.ignored() | set(roles.values()))
        names = listed([self.header.names[position] for position in features])
        if len(features) != n_features:
            raise ValueError(
                f"the model takes {n_features} columns in order, as it was fitted without names, but the "
                f"table has {len(features)}: {names}. Add those missing, or leave others out with --id or "
                "--ignore."
            )
        self.log.warn(f"the model was fitted without column names, so these are taken in order: {names}.")
        return features

    def by_name(
        self, needed: Mapping[str, Notation], fitted_on: Collection[str], roles: Mapping[str, int]
    ) -> dict[int, Notation]:
        header, ignored, refuse = self.header, self.ignored(), self.log.refuse
        if missing := [name for name in needed if name not in header]:
            refuse(
                f"the model needs {listed(missing)}, but the columns are {listed(header.names)}. "
                "Add or rename columns to match."
            )
        features: dict[int, Notation] = {}
        for name in filter(header.__contains__, needed):
            if header.find(name) in features:
                refuse(f"the model has several columns spelled like {quoted(name)}. Give each exactly.")
            features[header.find(name)] = needed[name]
        if wanted := [header.names[position] for position in features if position in ignored]:
            refuse(f"the model needs {listed(wanted)}, so --ignore cannot leave that out.")
        known, seen = {*features, *roles.values(), *ignored}, Header(list(fitted_on))
        if unused := [name for at, name in enumerate(header.names) if at not in known and name not in seen]:
            self.log.warn(f"left out {listed(unused)}, which the model does not use.")
        return features

    @property
    def places(self) -> Places:
        return Places(self.sheet.places.unit, self.sheet.places.numbers[self.rows])

    def texts(self, position: int) -> np.ndarray:
        """Where a row has several lines, a value may stand on any of them."""
        texts = as_texts(self.sheet.column(position))
        if isinstance(self.rows, slice):
            return texts[self.rows]
        merged, given = texts[self.rows], texts != ""
        merged[self.row_of[given]] = texts[given]
        self._refuse_differing(position, given & (texts != merged[self.row_of]))
        return merged

    def labels(self, position: int) -> np.ndarray:
        texts = self.texts(position)
        return np.where(texts == self.options.unlabeled, "", texts)

    def merge_lines(self, id_at: int, features: list[int]) -> list[int]:
        """Make the lines with one id one row, and return the features that are about it, not about a line."""
        self.row_of = pd.factorize(as_texts(self.sheet.column(id_at)))[0]
        self.rows = np.unique(self.row_of, return_index=True)[1]
        of_lines = []
        for at in features:
            texts = as_texts(self.sheet.column(at))
            differs = texts != texts[self.rows][self.row_of]
            if differs.sum() > _SLIPS * (len(texts) - len(self.rows)):
                of_lines.append(at)
            else:
                self._refuse_differing(at, differs)
        if of_lines:
            names = listed([self.header.names[at] for at in of_lines])
            self.log.warn(f"left out {names}, which differs between the answers about one item.")
        if features and of_lines == features:
            raise ValueError("no column is the same on all of an item's lines. Check --id.")
        return [at for at in features if at not in of_lines]

    def _refuse_differing(self, position: int, differs: np.ndarray) -> None:
        if differs.any():
            self.log.refuse(
                f"column {quoted(self.header.names[position])} differs between "
                f"{self.sheet.places.name(differs)} and another line of the same item. Make them agree, or "
                "--ignore it."
            )

    def read(self, known: Mapping[int, Notation], label: int | None) -> dict[int, Reading]:
        sheet, names = self.sheet, self.header.names
        if not len(sheet.places.numbers):
            raise ValueError("there are column names but no rows of data. Check the export.")
        if isinstance(self.rows, slice):
            self.rows = data_rows(sheet, list(known), label, self.log)
            self.row_of = np.full(len(self.row_of), -1)
            self.row_of[self.rows] = np.arange(len(self.places.numbers))
        numeric = (sheet.column(at) for at in known if known[at].holds not in (WORDS, DATES))
        reader = ColumnReader(self.places, self.log).in_file(
            numeric, self.options.decimal, sheet.usual_decimal
        )
        columns = (
            (at, FrameColumn(names[at], sheet.column(at)[self.rows], sheet.levels.get(at))) for at in known
        )
        return {at: reader.read(column, known[at]) for at, column in columns}


@contextmanager
def open_table(path: FilePath, wanted: Sequence[str | None], options: ReadOptions) -> Iterator[OpenTable]:
    """Whatever is found inside the block is reported at its end, all at once."""
    name, log = os.fspath(path), TableLog()
    with log.going_on():
        saved_at = os.stat(name).st_mtime_ns
        sheet = read_sheet(name, filter(None, wanted), log, options.sheet, options.encoding)
        yield OpenTable(name, sheet, Header(sheet.names), options, log, saved_at)
    log.report(name)
