"""The fitted map from a whole table to rows of finite numbers, and which tables need one."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesdml.features.table import giveaways
from bayesdml.features.table.cells import MARK
from bayesdml.features.table.codes import NumberCode, VectorCode, deviation
from bayesdml.features.table.fitter import Column, ColumnFitter, codes_as_words, is_missing
from bayesdml.features.table.messages import Places, TableLog, listed, quoted
from bayesdml.features.table.reading import NUMBERS, TYPES, Reading

# More columns of numbers than this are pixels, spectra or an embedding. Scaling each on its own would blow
# up their noise, so they keep their relative sizes and `column_scaling` decides, as it does for an array.
MOST_SEPARATE_NUMBERS = 50


@dataclass(frozen=True, eq=False)
class TableEncoder:
    """Each column's features stand side by side, in the order of the columns."""

    columns: tuple[Column, ...]
    may_hold_rare_values: bool = False  # as those from files of formats 1 to 3 do

    @cached_property
    def sources(self) -> np.ndarray:
        """The position of the column that each feature comes from."""
        return np.repeat(np.arange(len(self.columns)), [column.width for column in self.columns])

    @property
    def hidden_with(self) -> np.ndarray:
        """As `sources`, but -1 for a feature that marks a blank, which is always known."""
        parts = [part for column in self.columns if column.code for part in column.code.parts]
        return np.where(np.array(parts) == MARK, -1, self.sources)

    @property
    def constant(self) -> np.ndarray:
        return np.flatnonzero([column.constant != "" for column in self.columns])

    @property
    def feature_names(self) -> list[str]:
        return [column.name + part for column in self.columns if column.code for part in column.code.parts]

    @property
    def is_giveaway(self) -> np.ndarray:
        """Mark the features of the columns that labels must be judged without."""
        leaks = [column.leak for column in self.columns]
        return np.array([bool(leak and not leak.is_source) for leak in leaks])[self.sources]

    def groups(self, readings: Sequence[Reading]) -> np.ndarray | None:
        """Return the training rows' ids that repeat, or the coarsest of several; a blank one is None."""
        ids = [
            codes_as_words(reading).values
            for column, reading in zip(self.columns, readings, strict=True)
            if column.leak and column.leak.names_groups
        ]
        if not ids:
            return None
        coarsest = min(ids, key=lambda values: len(pd.unique(values)))
        return np.where(is_missing(coarsest), np.array(None), coarsest)

    def encode(
        self, readings: Sequence[Reading], places: Places, log: TableLog, unused: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return float32 features (n, width), and a mask (n, columns) of the cells that the fit can place.

        There is a reading for each column that is used, and `unused` has the cells of constant ones.
        """
        features = np.empty((len(places.numbers), len(self.sources)), dtype=np.float32)
        seen, start, used = np.ones((len(features), len(self.columns)), dtype=bool), 0, iter(readings)
        for at, column in enumerate(self.columns):
            if column.name in unused:
                seen[:, at] = column.agrees(unused[column.name])
            if column.code is None:
                continue
            reading = next(used)
            features[:, start : start + column.width] = column.code.encode(reading.values)
            seen[:, at], start = ~column.code.blanks(reading.values), start + column.width
            if (new := column.code.surprises(reading.values) & ~reading.dirty).any():
                log.warn(
                    f"column {quoted(column.name)} has values that the fit did not learn, so it says nothing "
                    f"about {places.name(new, reading.values)}."
                )
        return features, seen

    @cached_property
    def curves(self) -> np.ndarray | None:
        """What `standardised` takes (4, columns), if each column is a number that becomes one feature."""
        codes = [each.code for each in self.columns if isinstance(each.code, NumberCode) and each.width == 1]
        curves = np.array([(code.origin, code.knee, code.centre, code.spread) for code in codes], dtype=float)
        return curves.T if len(codes) == len(self.columns) else None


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
    if len(used) == 1:
        columns = tuple(
            replace(each, code=each.code.alone())
            if isinstance(each.code, VectorCode) and not each.n_missing
            else each
            for each in columns
        )
    encoder = TableEncoder(columns)
    return encoder, *encoder.encode(used, Places.counting(len(readings[0].values)), TableLog(), {})


def wants_raw_values(settings: Mapping[str, object]) -> bool:
    """Whether an estimator's settings speak of the columns' own origin or units."""
    is_raw = settings.get("kernel") in ("cosine", "angular") or settings.get("column_scaling") == "none"
    return is_raw or np.ndim(settings.get("prior_mean")) == 2  # type: ignore[arg-type]


def needs_encoder(
    rows: np.ndarray, names: Sequence[str], n_flags: int, fitter: ColumnFitter, is_raw: bool
) -> bool:
    """Whether a table of finite numbers does. `n_flags` of its columns are booleans.

    Pixels or an embedding would only be shifted and scaled as a whole, at a cost for each column in every
    query. So they stand as they are, unless an id or a giveaway is among them. So do items without features.
    """
    n_rows, width = rows.shape
    if n_rows == width == np.count_nonzero(rows) and rows.any(axis=0).all() and rows.any(axis=1).all():
        return False
    if not is_raw and (width - n_flags or width) <= MOST_SEPARATE_NUMBERS:
        return True
    may_count = np.flatnonzero(rows.max(axis=0) >= rows.min(axis=0) + n_rows - 1)
    has_counter = any(giveaways.counts_rows(rows[:, at]) for at in may_count)
    if has_counter or any(map(giveaways.is_named_as_code, names)):
        return True
    labels, classes = fitter.labels, fitter.classes
    return labels is not None and classes is not None and giveaways.has_leak(rows, labels, classes)


def checked_types(types: object) -> dict[str, str]:
    if not isinstance(types, Mapping | None):
        raise ValueError(
            f"column_types must be None or a dict, such as {{'zip': 'category'}}; got {types!r}."
        )
    for name, kind in (types or {}).items():
        if not isinstance(kind, str) or kind not in TYPES:
            choices = ", ".join(TYPES)
            raise ValueError(f"column_types gives {name!r} the type {kind!r}; choose from {choices}.")
    return {str(name): kind for name, kind in (types or {}).items()}


def check_typed_names(types: dict[str, str], names: list[str]) -> None:
    for name in types:
        if name not in names:
            close = difflib.get_close_matches(name, names, 1)
            hint = f" Did you mean {quoted(close[0])}?" if close else ""
            raise ValueError(f"column_types names {quoted(name)}, but the columns are {listed(names)}.{hint}")


def _is_measured(reading: Reading) -> bool:
    return reading.notation.holds == NUMBERS and not reading.is_boolean


def _shared_spread(numbers: list[np.ndarray]) -> float | None:
    if len(numbers) <= MOST_SEPARATE_NUMBERS:
        return None
    finite = (values[~np.isnan(values)] for values in numbers)
    spreads = [spread for values in finite if len(values) and (spread := deviation(values))]
    return float(np.median(spreads)) if spreads else None
