"""Where a frame's cells get a type: whether a column holds numbers, dates or words, and their values."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdml.features.table import giveaways, parsing
from bayesdml.features.table.cells import as_text, as_texts, distinct_cells, is_placeholder, means_missing
from bayesdml.features.table.cells import spread_sample as sample
from bayesdml.features.table.messages import Places, TableLog, counted, quoted
from bayesdml.features.table.parsing import ORDERS, date_order, parse_dates


@dataclass(frozen=True, eq=False)
class FrameColumn:
    """`levels` is None unless the column's type is categorical, and empty unless that has an order.

    Times that came with a `zone` have been converted to UTC.
    """

    name: str
    cells: np.ndarray
    levels: tuple[str, ...] | None = None
    zone: str | None = None


def as_frame(X: Any) -> pd.DataFrame | None:
    """Return a pandas or polars frame, or an Arrow table, in pandas' own types; or else None."""
    if isinstance(X, pd.DataFrame):
        if not any(isinstance(dtype, pd.ArrowDtype) for dtype in X.dtypes):
            return X
        return pd.concat([as_series(column) for _, column in X.items()], axis=1).set_axis(X.columns, axis=1)
    library, kind = type(X).__module__.partition(".")[0], type(X).__name__
    if (library, kind) == ("pyarrow", "Table"):
        return X.to_pandas(integer_object_nulls=True)
    if (library, kind) != ("polars", "DataFrame"):
        return None
    return pd.DataFrame({column.name: as_series(column) for column in X.get_columns()}, copy=False)


def as_series(column: Any) -> Any:
    """Return a column of polars' or Arrow's in pandas' own types, and anything else as it is."""
    if isinstance(column, pd.Series) and isinstance(column.dtype, pd.ArrowDtype):
        return as_series(column.array.__arrow_array__()).set_axis(column.index)
    library, kind = type(column).__module__.partition(".")[0], type(column).__name__
    if library == "pyarrow" and kind.endswith("Array"):
        return column.to_pandas(integer_object_nulls=True)
    if (library, kind) != ("polars", "Series"):
        return column
    cells = column.to_numpy()  # polars' own to_pandas needs pyarrow
    cells = cells if cells.ndim == 1 else np.fromiter(cells, dtype=object)
    cells = cells.astype("datetime64[s]") if cells.dtype == "datetime64[D]" else cells
    if column.dtype.is_integer() and column.null_count():  # as floats, long codes would lose digits
        cells = np.array(column.to_list(), dtype=object)
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.Series(cells).dt.tz_localize("UTC").dt.tz_convert(zone)
    dtype = {"Categorical": "category"}.get(type(column.dtype).__name__, cells.dtype)
    if type(column.dtype).__name__ == "Enum":
        dtype = pd.CategoricalDtype(column.dtype.categories.to_list(), ordered=True)
    return pd.Series(cells, dtype=dtype)


def stacked(X: Any) -> Any:
    """Return a Series of vectors as the rows of an array, and anything else as it is."""
    column = as_series(X)
    if not isinstance(column, pd.Series) or not _holds_vectors(cells := _cells(column)):
        return X
    reader = ColumnReader(Places.counting(len(cells)), TableLog())
    rows = reader.read(FrameColumn(str(column.name or ""), cells), Notation(VECTORS)).values
    reader.log.check("X")
    return rows


def is_plain(frame: pd.DataFrame) -> bool:
    """Whether a frame holds only finite numbers."""
    dtypes = frame.dtypes.tolist()
    if any(isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "mM" for dtype in dtypes):
        return False
    if any(dtype.kind == "c" for dtype in dtypes):
        return True  # scikit-learn's own checks deal with these
    if all(isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" for dtype in dtypes):
        return True  # and with a frame that may be too large to make dense
    parts = [frame] if len(set(dtypes)) == 1 else (column for _, column in frame.items())
    try:
        arrays = (part.to_numpy() for part in parts)
        return all(np.isfinite(each.astype(float) if each.dtype == object else each).all() for each in arrays)
    except (TypeError, ValueError, OverflowError):
        return False


def columns_of(frame: pd.DataFrame) -> Iterator[FrameColumn]:
    for name, column in frame.items():
        levels = None
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = tuple(map(as_text, column.cat.categories)) if column.cat.ordered else ()
        yield FrameColumn(str(name), _cells(column), levels, _zone(column))


def _zone(column: pd.Series) -> str | None:
    if not isinstance(column.dtype, pd.DatetimeTZDtype):
        return None
    name = getattr(column.dt.tz, "key", getattr(column.dt.tz, "zone", None))  # zoneinfo's, or pytz's
    return name or parsing.usual_zone([as_text(time) for time in sample(column.array, _JUDGED_ROWS)])


def _cells(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "bf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
    return column.to_numpy(dtype=object)


NUMBERS, DATES, WORDS, VECTORS = "numbers", "dates", "words", "vectors"
# The types that a user can give a column, and what its cells must then hold.
TYPES = {
    "number": NUMBERS,
    "amount": NUMBERS,
    "category": WORDS,
    "text": WORDS,
    "date": DATES,
    "dmy": DATES,
    "mdy": DATES,
    "ignore": None,
}
# Shares of this many rows are good to a few percent.
_JUDGED_ROWS = 1000
_ONE_LENGTH = 0.9  # of a column's lists; the others are then damaged vectors
# A short scale such as 0, 1, 2, 3+ is a category: its words repeat, and are too many to be slips.
SCALE_LEVELS, _SCALE_REPEATS, _SCALE_SHARE = 12, 3, 0.05


@dataclass(frozen=True)
class Notation:
    """How a column is written. None is for what is not known, or has not mattered."""

    holds: str | None = None
    mark: str | None = None
    unit: str | None = None
    order: str | None = None
    length: int | None = None  # of a vector
    zone: str | None = None  # of the fit's times, such as Asia/Tokyo or +09:00

    @classmethod
    def of_type(cls, name: str | None) -> "Notation":
        return cls(TYPES[name] if name else None, order=name if name in ("dmy", "mdy") else None)


@dataclass(frozen=True, eq=False)
class Reading:
    """A column's values: floats with NaN, datetime64 with NaT, or strings. `dirty` marks unread cells.

    `codes` are the cells of a column of numbers whose name says that they may only name things.
    """

    values: np.ndarray
    notation: Notation
    dirty: np.ndarray
    name: str = ""
    levels: tuple[str, ...] | None = None
    is_boolean: bool = False
    codes: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class ColumnReader:
    """Reads the columns of one table.

    `mark` is a file's decimal mark, which a column can prove wrong for itself unless `is_fixed`. Without
    one, `usual_mark` settles numbers such as 1.234.
    """

    places: Places
    log: TableLog
    is_file: bool = False
    mark: str | None = None
    is_fixed: bool = False
    usual_mark: str | None = "."

    def in_file(self, columns: Iterable[np.ndarray], decimal: str | None, usual_mark: str | None) -> Self:
        """One program wrote all of a file's `columns`, so the first with a mark nearly always settles it."""
        cells = (cell for cells in columns if parsing.has_marks(cells) for cell in cells)
        mark = decimal or parsing.proven_mark(cells)
        return replace(self, is_file=True, mark=mark, is_fixed=bool(decimal), usual_mark=usual_mark)

    def read_as(self, column: FrameColumn, given: str | None) -> Reading:
        """Read a column as the type that the user gave it, if any. One to ignore may hold anything."""
        if given == "ignore":
            return Reading(column.cells, Notation(), np.zeros(len(column.cells), dtype=bool), column.name)
        return self.read(column, Notation.of_type(given))

    def read(self, column: FrameColumn, known: Notation) -> Reading:
        """Read a column as what it is known to hold, or else as what most of its cells hold."""
        name, cells = column.name, column.cells
        if known.holds is None and column.levels is not None:
            known = Notation(WORDS)
        if known.holds == VECTORS or (known.holds is None and _holds_vectors(cells)):
            return self._read_vectors(name, cells, known.length)
        reading = self._read_typed(column, known) or self._read_objects(name, cells, known)
        notation = reading.notation
        if n_dirty := reading.dirty.sum():
            one = "a date" if notation.holds == DATES else "a finite number"
            one += f" in {quoted(notation.unit)}" if notation.unit else ""
            one += f" with the {ORDERS[notation.order]}" if notation.order else ""
            found = f"{counted(n_dirty, 'cell')} of column {quoted(name)} cannot be read as {one}"
            found += f": {self.places.name(reading.dirty, cells)}."
            if known.holds and n_dirty > pd.notna(reading.values).sum():
                self.log.refuse(f"{found} Correct them, or check that this is the right column.")
            else:
                self.log.warn(f"{found} Such cells count as missing; correct them if you can.")
        if self.is_file and notation.unit and notation.unit not in ("%", known.unit):
            self.log.warn(
                f"read column {quoted(name)} as numbers, without their unit {quoted(notation.unit)}. All "
                "tables for one model must use that unit."
            )
        codes = cells if notation.holds == NUMBERS and giveaways.is_named_as_code(name) else None
        return replace(reading, name=name, levels=column.levels, is_boolean=cells.dtype == bool, codes=codes)

    def _read_vectors(self, name: str, cells: np.ndarray, length: int | None) -> Reading:
        """The values are (n, length), with a row of NaN for an empty cell."""
        vectors = [_entries(cell) for cell in cells]
        length = length or Counter(len(each) for each in vectors if len(each)).most_common(1)[0][0]
        values = np.full((len(cells), length), np.nan)
        for at, entries in enumerate(vectors):
            with suppress(TypeError, ValueError):
                values[at] = np.asarray(entries, dtype=float).reshape(length)
        dirty = ~np.isfinite(values).all(axis=1)
        values[dirty] = np.nan
        dirty[dirty] = [as_text(cell) not in ("", "[]") for cell in cells[dirty]]
        if any(isinstance(cell, str) and "..." in cell for cell in cells[dirty]):
            self.log.refuse(
                f"the vectors in column {quoted(name)} were cut short with '...' when they became text. "
                "Save them as lists or in Parquet, or ignore the column."
            )
        elif dirty.any():
            self.log.refuse(
                f"column {quoted(name)} holds lists of {length} finite numbers, but not in "
                f"{self.places.name(dirty)}. Correct or empty such cells, or ignore the column."
            )
        return Reading(values, Notation(VECTORS, length=length), dirty, name)

    def _read_typed(self, column: FrameColumn, known: Notation) -> Reading | None:
        cells, kind = column.cells, column.cells.dtype.kind
        if kind == "M" and known.holds in (None, DATES):
            years = cells.astype("datetime64[Y]")
            dirty = (years < np.datetime64("0001")) | (years > np.datetime64("9999"))
            times = np.where(dirty, np.datetime64("NaT", "s"), cells).astype("datetime64[us]")
            if column.zone is None:
                times = parsing.to_utc(times, known.zone)
            return Reading(times, replace(known, holds=DATES, zone=known.zone or column.zone), dirty)
        if known.holds not in (None, NUMBERS) or kind not in "biufmO":
            return None
        if kind in "biufm":
            values = cells / np.timedelta64(1, "s") if kind == "m" else cells.astype(float)
        else:
            values = parsing.plain_numbers(cells, self.mark or known.mark or self.usual_mark, known.unit)
        if values is None:
            return None
        dirty = np.isinf(values)
        values[dirty] = np.nan
        return Reading(values, replace(known, holds=NUMBERS), dirty)

    def _read_objects(self, name: str, cells: np.ndarray, known: Notation) -> Reading:
        codes, found = distinct_cells(as_texts(cells) if cells.dtype.kind == "M" else cells)
        texts = np.array([as_text(cell) for cell in found], dtype=object)
        holds = known.holds or _what_is_held(found, texts, codes)
        if holds == WORDS:
            return Reading(texts[codes], Notation(WORDS), np.zeros(len(cells), dtype=bool))
        if holds == DATES:
            order, doubtful = date_order(texts.tolist(), known.order)
            if doubtful:
                self.log.warn(
                    f"the dates in column {quoted(name)}, such as {quoted(doubtful)}, may start with the day "
                    f"or the month. They were read as {order}; to be sure, give it the type dmy or mdy."
                )
            zone = known.zone or parsing.usual_zone(sample(texts, _JUDGED_ROWS).tolist())
            values = parse_dates(texts.tolist(), order or "mdy", known.zone)
            notation = Notation(DATES, order=order, zone=zone)
        else:
            mark = self._mark_of(name, found, codes, known)
            values, unit = parsing.parse_numbers(found, np.bincount(codes), mark or ".", known.unit)
            # The next file has its own mark.
            notation = Notation(NUMBERS, None if self.is_file else mark, unit or None)
        dirty = pd.isna(values)
        dirty[dirty] = [not means_missing(text) for text in texts[dirty]]
        return Reading(values[codes], notation, dirty[codes])

    def _mark_of(self, name: str, found: np.ndarray, codes: np.ndarray, known: Notation) -> str | None:
        if known.mark and not self.is_file and parsing.suits(found, known.mark):
            return known.mark
        if mark := self.mark if self.is_fixed else parsing.proven_mark(found) or self.mark or known.mark:
            return mark
        remedy = "Convert the column to numbers first."
        if self.is_file:
            remedy = "Say which with --decimal point or --decimal comma."
        doubted = [mark for mark in parsing.OTHER_MARK if mark != self.usual_mark]
        for at, cell in enumerate(found):
            if isinstance(cell, str) and any(mark in cell for mark in doubted):
                as_point, as_comma = parsing.readings(cell)
                if np.isfinite(as_point - as_comma) and as_point != as_comma:
                    self.log.refuse(
                        f"{self.places[(codes == at).argmax()]}, column {quoted(name)}: {quoted(cell)} may "
                        f"mean {as_point:g} or {as_comma:g}. {remedy}"
                    )
                    break
        return None


def _entries(cell: object) -> Sequence[object] | np.ndarray:
    """Those of a vector, also of one that was written as text. Any other cell has none."""
    if isinstance(cell, str):
        return parsing.vector_entries(cell)
    if isinstance(cell, list | tuple | np.ndarray) and np.iterable(cell):
        return cell if any(isinstance(item, Real) for item in cell) else ()
    return ()


def _holds_vectors(cells: np.ndarray) -> bool:
    """The digits of an embedding would pass for words. But as text, lists of any length are tags."""
    if cells.dtype.kind not in "OU":
        return False
    judged = sample(cells, _JUDGED_ROWS)
    lengths = [len(_entries(cell)) for cell in judged]
    if any(length and not isinstance(cell, str) for cell, length in zip(judged, lengths, strict=True)):
        return True
    if not any(lengths):
        return False
    length, count = Counter(filter(None, lengths)).most_common(1)[0]
    n_filled = sum(not is_placeholder(as_text(cell).strip("[]")) for cell in judged)
    return length > 1 and count >= _ONE_LENGTH * n_filled


def _what_is_held(found: np.ndarray, texts: np.ndarray, codes: np.ndarray) -> str:
    is_filled = np.array([not is_placeholder(text) for text in texts], dtype=bool)
    judged, counts = np.unique(sample(codes[is_filled[codes]], _JUDGED_ROWS), return_counts=True)
    if not len(judged):
        return NUMBERS
    is_number = parsing.are_numbers(found[judged], counts)
    if counts[is_number].sum() >= counts.sum() / 2:
        repeated = counts[~is_number & (counts >= _SCALE_REPEATS)].sum()
        is_scale = len(judged) <= SCALE_LEVELS and repeated > _SCALE_SHARE * counts.sum()
        return WORDS if is_scale else NUMBERS
    spelled = texts[judged].tolist()
    is_date = pd.notna(parse_dates(spelled, "dmy")) | pd.notna(parse_dates(spelled, "mdy"))
    return DATES if counts[is_date].sum() > counts.sum() / 2 else WORDS
