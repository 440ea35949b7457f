"""Choosing columns of a sheet as the options ask, and reading them. A mistake does not stop the search."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdml.app.tables.decisions import COLUMNS, DECISION
from bayesdml.features.table.cells import as_texts
from bayesdml.features.table.messages import Findings, Places, listed, quoted
from bayesdml.features.table.numbers import proven_mark
from bayesdml.features.table.reading import DATES, WORDS, ColumnReader, Notation, Reading
from bayesdml.files.names import Header, name_key
from bayesdml.files.sheet import Sheet


@dataclass(frozen=True)
class ReadOptions:
    """The command line's table options. `decimal` is "." or ",", and `types` pairs columns with a type."""

    id: str | None = None
    ignore: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    types: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True, eq=False)
class Columns:
    """Columns go by their positions in the sheet."""

    sheet: Sheet
    header: Header
    options: ReadOptions
    findings: Findings

    def find_roles(self, roles: Mapping[str, str | None]) -> dict[str, int]:
        found = {}
        for option, name in roles.items():
            if name is not None:
                with self.findings.going_on():
                    found[option] = self.header.find(name, option)
        if len(set(found.values())) < len(found):
            self.findings.refuse(f"{' and '.join(found)} must each name a different column.")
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
        with self.findings.going_on():
            return self.header.select(pattern, option)
        return []

    def remaining(self, taken: set[int]) -> list[int]:
        header, features = self.header, []
        if unnamed := sorted(header.unnamed - taken):
            names = listed([header.names[position] for position in unnamed])
            self.findings.warn(
                f"left out {names}, for want of a name in the header. Name it to make it a feature."
            )
        for position, name in enumerate(header.names):
            if position not in taken and position not in header.unnamed:
                with self.findings.going_on():
                    features.append(header.find(name))
        if len(taken | header.unnamed) == len(header.names):
            self.findings.refuse("no column is left as a feature. The table needs at least one.")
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
        self.findings.warn(
            f"the model was fitted without column names, so these are taken in order: {names}."
        )
        return features

    def by_name(
        self, needed: Mapping[str, Notation], fitted_on: Collection[str], roles: Mapping[str, int]
    ) -> dict[int, Notation]:
        header, ignored, refuse = self.header, self.ignored(), self.findings.refuse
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
            self.findings.warn(f"left out {listed(unused)}, which the model does not use.")
        return features

    def places(self, rows: slice) -> Places:
        return Places(self.sheet.places.unit, self.sheet.places.numbers[rows])

    def texts(self, position: int, rows: slice) -> np.ndarray:
        return as_texts(self.sheet.column(position)[rows])

    def read(self, known: Mapping[int, Notation], rows: slice) -> dict[int, Reading]:
        sheet, decimal = self.sheet, self.options.decimal
        # Lazily, since the first column with a decimal mark nearly always settles it.
        numeric = (sheet.column(at) for at in known if known[at].holds not in (WORDS, DATES))
        mark = decimal or proven_mark(cell for cells in numeric if _has_marks(cells) for cell in cells)
        remedy = "Say which with --decimal point or --decimal comma."
        reader = ColumnReader(
            self.places(rows), self.findings, mark, bool(decimal), sheet.usual_decimal, remedy
        )
        readings = {at: reader.read(self.header.names[at], sheet.column(at)[rows], known[at]) for at in known}
        for at, reading in readings.items():
            if reading.notation.unit not in (None, "%", known[at].unit):
                self.findings.warn(
                    f"read column {quoted(self.header.names[at])} as numbers, without their unit "
                    f"{quoted(reading.notation.unit or '')}. All tables for one model must use that unit."
                )
        return readings


def _has_marks(cells: np.ndarray) -> bool:
    if cells.dtype.kind not in "OU":
        return False
    try:
        joined = "".join(cells.tolist())
    except TypeError:
        return True
    return "." in joined or "," in joined
