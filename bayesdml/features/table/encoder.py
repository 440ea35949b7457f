"""The fitted map from a mixed table to rows of finite numbers."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.features.table.codes import deviation
from bayesdml.features.table.columns import Column, ColumnFitter
from bayesdml.features.table.findings import Findings, Places, listed, quoted
from bayesdml.features.table.frames import FrameColumn, columns_of
from bayesdml.features.table.reading import TYPES, ColumnReader

# More columns of numbers than this are pixels, spectra or an embedding. Scaling each on its own would blow
# up their noise, so they keep their relative sizes and `column_scaling` decides, as it does for an array.
_MOST_SEPARATE_NUMBERS = 50


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """Each column's features stand side by side, in the order of the columns."""

    columns: tuple[Column, ...]

    @property
    def sources(self) -> np.ndarray:
        """The position of the column that each feature comes from."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns])

    @property
    def feature_names(self) -> list[str]:
        return [column.name + part for column in self.columns if column.code for part in column.code.parts]

    def summary(self) -> pd.DataFrame:
        rows = [(column.kind, column.n_missing, column.width, column.note) for column in self.columns]
        return summary_table([column.name for column in self.columns], rows)

    def encode(self, frame: pd.DataFrame, findings: Findings) -> np.ndarray:
        """Return float32 features (n, width) of a frame that has the fit's columns, in their order."""
        reader = ColumnReader(_places(frame), findings)
        features, start = np.empty((len(frame), len(self.sources)), dtype=np.float32), 0
        for column, given in zip(self.columns, columns_of(frame), strict=True):
            if column.code is None:
                continue
            reading = reader.read(column.name, given.cells, column.notation)
            features[:, start : start + column.width] = column.code.encode(reading.values)
            start += column.width
            if (new := column.code.surprises(reading.values) & ~reading.dirty).any():
                findings.warn(
                    f"column {quoted(column.name)} has values that the fit did not learn, so it says nothing "
                    f"about {reader.places.name(new, given.cells)}."
                )
        return features

    def seen(self, frame: pd.DataFrame) -> np.ndarray:
        """Mark (n, columns) the cells that say something. `encode` fills in the others."""
        reader, seen = ColumnReader(_places(frame), Findings()), np.ones(frame.shape, dtype=bool)
        for at, (column, given) in enumerate(zip(self.columns, columns_of(frame), strict=True)):
            if column.code is not None:
                seen[:, at] = ~pd.isna(reader.read(column.name, given.cells, column.notation).values)
        return seen


def summary_table(names: Sequence[str], rows: Sequence[tuple[str, int, int, str]]) -> pd.DataFrame:
    """Say how each column is read."""
    return pd.DataFrame(rows, pd.Index(names, name="column"), ["type", "missing", "features", "note"])


def fit_encoder(
    frame: pd.DataFrame,
    findings: Findings,
    types: Mapping[str, str] | None = None,
    labels: np.ndarray | None = None,
    classes: np.ndarray | None = None,
) -> TableEncoder:
    """`types` overrides what columns are read as. `labels` (n,) gives positions in `classes`, or -1."""
    given, columns = checked_types(types), list(columns_of(frame))
    _check_names(given, [column.name for column in columns])
    fitter, spread = (
        ColumnFitter(ColumnReader(_places(frame), findings), labels, classes),
        _shared_spread(columns),
    )
    encoder = TableEncoder(
        tuple(
            fitter.fit(column, given.get(column.name), spread if column.cells.dtype.kind in "iuf" else None)
            for column in columns
        )
    )
    if not len(encoder.sources):
        reasons = "; ".join(f"{quoted(column.name)}: {column.note}" for column in encoder.columns[:5])
        findings.refuse(f"no column is left to learn from ({reasons}). Add columns, or give these a type.")
    return encoder


def _places(frame: pd.DataFrame) -> Places:
    """The command line numbers a frame's rows by their lines in the file."""
    if frame.index.name == "line":
        return Places("line", frame.index.to_numpy())
    return Places("row", np.arange(len(frame)))


def checked_types(types: object) -> dict[str, str]:
    if not isinstance(types, Mapping | None):
        raise ValueError(
            f"column_types must be None or a dict, such as {{'zip': 'category'}}; got {types!r}."
        )
    for name, kind in (types or {}).items():
        if not isinstance(kind, str) or kind not in TYPES:
            raise ValueError(
                f"column_types gives {name!r} the type {kind!r}; choose from {', '.join(TYPES)}."
            )
    return {str(name): kind for name, kind in (types or {}).items()}


def _check_names(types: dict[str, str], names: list[str]) -> None:
    for name in types:
        if name not in names:
            hint = "".join(
                f"Did you mean {quoted(close)}? " for close in difflib.get_close_matches(name, names, 1)
            )
            raise ValueError(
                f"column_types names {quoted(name)}, but the columns are {listed(names)}. {hint}".strip()
            )


def _shared_spread(columns: list[FrameColumn]) -> float | None:
    numbers = [column.cells for column in columns if column.cells.dtype.kind in "iuf"]
    if len(numbers) <= _MOST_SEPARATE_NUMBERS:
        return None
    finite = (cells[np.isfinite(cells)].astype(float) for cells in numbers)
    spreads = [spread for values in finite if len(values) and (spread := deviation(values))]
    return float(np.median(spreads)) if spreads else None
