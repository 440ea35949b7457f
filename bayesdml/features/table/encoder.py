"""The fitted map from a mixed table to rows of finite numbers."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesdml.features.table.codes import deviation
from bayesdml.features.table.column_types import Column, ColumnFitter, codes_as_words
from bayesdml.features.table.messages import Places, TableLog, listed, quoted
from bayesdml.features.table.reading import NUMBERS, TYPES, Reading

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

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.code]

    def encode(self, readings: Sequence[Reading], places: Places, log: TableLog) -> np.ndarray:
        """Return float32 features (n, width), from a reading of each column that is used."""
        features, start = np.empty((len(places.numbers), len(self.sources)), dtype=np.float32), 0
        for column, reading in zip(self.used, readings, strict=True):
            assert column.code is not None
            features[:, start : start + column.width] = column.code.encode(reading.values)
            start += column.width
            if (new := column.code.surprises(reading.values) & ~reading.dirty).any():
                log.warn(
                    f"column {quoted(column.name)} has values that the fit did not learn, so it says nothing "
                    f"about {places.name(new, reading.values)}."
                )
        return features

    def seen(self, readings: Sequence[Reading], n_rows: int) -> np.ndarray:
        """Mark (n, columns) the cells that say something. `encode` fills in the others."""
        seen = np.ones((n_rows, len(self.columns)), dtype=bool)
        codes = [(at, column.code) for at, column in enumerate(self.columns) if column.code]
        for (at, code), reading in zip(codes, readings, strict=True):
            seen[:, at] = ~code.blanks(reading.values)
        return seen


def fit_encoder(
    readings: Sequence[Reading], types: Mapping[str, str], fitter: ColumnFitter
) -> tuple[TableEncoder, np.ndarray, np.ndarray]:
    """Return the encoder, the table's features and its `seen`. `types` are those that the user gave."""
    spread = _shared_spread([each.values for each in readings if _is_measured(each)])
    readings = [each if each.name in types else codes_as_words(each) for each in readings]
    fitter = replace(fitter, is_alone=sum(types.get(each.name) != "ignore" for each in readings) == 1)
    columns = tuple(
        fitter.fit(each, types.get(each.name), spread if _is_measured(each) else None) for each in readings
    )
    used = [reading for reading, column in zip(readings, columns, strict=True) if column.code]
    if not used:
        reasons = "; ".join(f"{quoted(column.name)}: {column.note}" for column in columns[:5])
        fitter.log.refuse(f"no column is left to learn from ({reasons}). Add columns, or give these a type.")
    encoder, n_rows = TableEncoder(columns), len(readings[0].values)
    return encoder, encoder.encode(used, Places.counting(n_rows), TableLog()), encoder.seen(used, n_rows)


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


def check_typed_names(types: dict[str, str], names: list[str]) -> None:
    for name in types:
        if name not in names:
            hint = "".join(
                f"Did you mean {quoted(close)}? " for close in difflib.get_close_matches(name, names, 1)
            )
            raise ValueError(
                f"column_types names {quoted(name)}, but the columns are {listed(names)}. {hint}".strip()
            )


def _is_measured(reading: Reading) -> bool:
    return reading.notation.holds == NUMBERS and not reading.is_boolean


def _shared_spread(numbers: list[np.ndarray]) -> float | None:
    if len(numbers) <= _MOST_SEPARATE_NUMBERS:
        return None
    finite = (values[~np.isnan(values)] for values in numbers)
    spreads = [spread for values in finite if len(values) and (spread := deviation(values))]
    return float(np.median(spreads)) if spreads else None
