"""The columns that a fit was given and their usual ranges, which every query must match.

Both the fit and a batch are judged by their distinct values, so that neither a column that is mostly zero
nor a repeated row needs a rule of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.features.incomplete import RowModel
from bayesdml.features.table.cells import spread_sample
from bayesdml.features.table.codes import FEWEST_NONZERO
from bayesdml.features.table.encoder import TableEncoder, fit_encoder
from bayesdml.features.table.fitter import ColumnFitter
from bayesdml.features.table.messages import Places, TableLog, listed
from bayesdml.features.table.reading import NUMBERS, Reading

# Quantiles of this many rows are good to a percent, and a majority of this many is not chance.
FITTED_ROWS, _JUDGED_ROWS = 1000, 64
# A column that left its median in fewer rows, as a border pixel does, has not shown its range.
_FEWEST_DEPARTURES = 10
# A large batch is far if most of it lies a whole range beyond the range. A heavy tail takes one row much
# further, so n values must lie this many more ranges out, over n squared.
_LONE_REACH = 30
# Values that have shrunk, as 15 does when it is written 15%, may stay near the range. They are tiny if
# they are this share of the smallest tenth. One value in forty is so by chance, but not this many at once.
_TINY_SHARE, _FEWEST_TINY = 0.25, 5
# So many rows that all lie beyond nearly all of the fit's are in other units. A rare class may be far from
# the rest, so those limits take more rows than the quantiles do, and they overlook two slips.
_FEWEST_REFUSED, _LIMIT_ROWS, _SLIPS = 10, 10_000, 2


@dataclass(frozen=True, eq=False)
class Ranges:
    """Per column: the `centre` and `width` of the middle 98% of its values, and the size that is `tiny`.

    A column of width 0 is not judged. `limits` (2, columns) are the smallest size but 0, and the furthest
    from the centre, in powers of two so that they are no row's value. Older files have none.
    """

    centre: np.ndarray
    width: np.ndarray
    tiny: np.ndarray
    limits: np.ndarray | None = None

    @classmethod
    def fit(cls, rows: np.ndarray) -> Self:
        """`rows` (n, columns) may have NaN."""
        ordered = np.sort(spread_sample(rows, FITTED_ROWS).T.astype(float))
        with np.errstate(over="ignore", invalid="ignore"):
            median = _quantile(ordered, 0.5)
            is_known = (np.abs(ordered - median[:, None]) > 0).sum(axis=1) >= _FEWEST_DEPARTURES
            values = np.sort(_distinct(ordered))
            sizes = np.sort(np.where(values == 0, np.nan, np.abs(values)))
            # A common value, such as 0, is one among the distinct ones, and may be far from the rest.
            low = np.minimum(_quantile(values, 0.01), _quantile(ordered, 0.01))
            high = np.maximum(_quantile(values, 0.99), _quantile(ordered, 0.99))
            width, tiny = high - low, _TINY_SHARE * _quantile(sizes, 0.1)
            found = _rounded(np.array([low / 2 + high / 2, width, tiny]), np.array([width, width, tiny]))
        centre, width, tiny = np.where(is_known & np.isfinite(found).all(axis=0), found, 0)
        # A few columns at a time stay in the cache, which halves the time.
        parts = [slice(start, start + 16) for start in range(0, len(centre), 16)]
        return cls(centre, width, tiny, np.hstack([_limits(rows[:, part], centre[part]) for part in parts]))

    def is_beyond(self, values: np.ndarray, column: int) -> bool:
        """Whether a batch's whole column, but for zeros and a few slips, is where the fit had no rows."""
        n_zeros, values = (values == 0).sum(), values[~np.isnan(values) & (values != 0)]
        if n_zeros > len(values):  # the others may all be one imputed mean
            values = np.unique(values)
        if self.limits is None or len(values) < _FEWEST_REFUSED:
            return False
        with np.errstate(over="ignore"):
            is_far = np.abs(values - self.centre[column]) > self.limits[1, column]
        return bool(np.mean(is_far | (np.abs(values) < self.limits[0, column])) >= 0.9)

    @cached_property
    def _unit(self) -> np.ndarray:
        return np.where(self.width > 0, self.width, np.inf)

    @cached_property
    def _lone_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):
            return self.centre - self._unit * _reach(1), self.centre + self._unit * _reach(1)

    def far_columns(self, rows: np.ndarray) -> np.ndarray:
        """Return the positions of the columns in which most of these rows are far out, or tiny."""
        if len(rows) == 1:  # the same answer, in a tenth of the time
            low, high = self._lone_bounds
            return ((rows[0] < low) | (rows[0] > high)).nonzero()[0]
        with np.errstate(over="ignore", invalid="ignore"):
            values = _distinct(np.sort(rows[:: -(-len(rows) // _JUDGED_ROWS)].T))
            counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1)
            reach = self._unit * _reach(counts)
            n_far = (np.abs(values - self.centre[:, None]) > reach[:, None]).sum(axis=1)
            n_tiny = ((values != 0) & (np.abs(values) < self.tiny[:, None])).sum(axis=1)
        return np.flatnonzero((2 * n_far > counts) | ((2 * n_tiny > counts) & (n_tiny >= _FEWEST_TINY)))


def _rounded(values: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """To about 2% of the scales, since a quantile may be one row's value."""
    steps = np.ldexp(1 / 64, np.frexp(scales)[1])
    return np.round(values / steps) * steps


def _limits(rows: np.ndarray, centre: np.ndarray) -> np.ndarray:
    lines, nth = np.ascontiguousarray(rows.T), min(_SLIPS, len(rows) - 1)
    with np.errstate(over="ignore", divide="ignore"):
        smallest = np.partition(np.where(lines == 0, np.nan, np.abs(lines)), nth)[:, nth]
        furthest = -np.partition(-np.abs(lines - centre[:, None]), nth)[:, nth]
        return np.nan_to_num(np.exp2([np.floor(np.log2(smallest)) - 1, np.ceil(np.log2(furthest))]))


def _reach(n_values: int | np.ndarray) -> float | np.ndarray:
    """In widths from the centre."""
    return 1.5 + _LONE_REACH / n_values**2


def _distinct(ordered: np.ndarray) -> np.ndarray:
    """Put NaN for the repeats in each sorted line."""
    return np.where(np.diff(ordered, prepend=np.nan) == 0, np.nan, ordered)


def _quantile(ordered: np.ndarray, share: float) -> np.ndarray:
    """Of each sorted line, less its NaN. NumPy's nanquantile loops over the lines."""
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    place, lines = share * np.maximum(counts - 1, 0), np.arange(len(ordered))
    below, above = (ordered[lines, rounded(place).astype(int)] for rounded in (np.floor, np.ceil))
    return below + (above - below) * (place % 1)


@dataclass(frozen=True, eq=False)
class Columns:
    """`names` are scikit-learn's feature names, and `order` a frame's names if they are not all strings.

    A mixed table has an `encoder`, and every later stage sees only its features. `ranges` are those of the
    columns that are used as numbers; a fit on sparse rows has none, and no `fitted_model` of its rows. Nor
    has an older file that one. `zeros_are_blank` if a row of zeros can only stand for one that is missing.
    """

    count: int
    names: np.ndarray | None = None
    order: tuple[str, ...] | None = None
    encoder: TableEncoder | None = None
    ranges: Ranges | None = None
    fitted_model: RowModel | None = None
    zeros_are_blank: bool = False

    @property
    def are_plain(self) -> bool:
        """Whether they are numbers that are used as they stand."""
        return self.encoder is None

    @property
    def keys(self) -> Sequence[object]:
        """What the user calls each column: its name, or else its position."""
        return (self.order or range(self.count)) if self.names is None else self.names.tolist()

    @property
    def sources(self) -> np.ndarray:
        """The position of the column that each feature comes from."""
        return np.arange(self.count) if self.encoder is None else self.encoder.sources

    @property
    def encoded_names(self) -> np.ndarray | None:
        """A name for each feature, such as "region=West", if the columns have names."""
        return self.names if self.encoder is None else np.array(self.encoder.feature_names, dtype=object)

    @property
    def of_numbers(self) -> Sequence[int]:
        """The positions of the columns that are used as numbers."""
        if self.encoder is None:
            return range(self.count)
        return [at for at, each in enumerate(self.encoder.columns) if each.notation.holds == NUMBERS]

    def as_they_stand(self, rows: Features) -> "EncodedRows":
        """Return training rows that need no encoder, and these columns with their ranges."""
        ranges = Ranges.fit(spread_sample(rows, _LIMIT_ROWS)) if isinstance(rows, np.ndarray) else None
        return EncodedRows(rows, replace(self, ranges=ranges))

    def encoded(
        self, readings: list[Reading], types: Mapping[str, str], fitter: ColumnFitter
    ) -> "EncodedRows":
        """Return a training table's features, and these columns with their encoder and ranges."""
        encoder, rows, seen = fit_encoder(readings, types, fitter)
        columns = replace(self, encoder=encoder)
        if numbers := [spread_sample(readings[at].values, _LIMIT_ROWS) for at in columns.of_numbers]:
            columns = replace(columns, ranges=Ranges.fit(np.column_stack(numbers)))
        return EncodedRows(rows, columns, fitter.log.about("X"), seen, encoder.groups(readings))

    @cached_property
    def row_model(self) -> RowModel | None:
        """Of an older file's table, all that is known is that each column has a variance of about 1."""
        if self.fitted_model is not None or self.encoder is None:
            return self.fitted_model
        sources, scale = self.encoder.hidden_with, np.bincount(self.sources)[self.sources] ** -0.5
        return RowModel(0 * scale, scale, np.empty((0, len(scale))), sources, np.arange(0))

    def with_model(self, rows: Features, seen: np.ndarray | None) -> Self:
        """Fit the model of these encoded training rows."""
        if not isinstance(rows, np.ndarray):
            return self
        if self.encoder is not None:
            model = RowModel.fit(rows, seen, self.encoder.hidden_with, self.encoder.constant)
            return replace(self, fitted_model=model)
        counts = np.count_nonzero(spread_sample(rows, FITTED_ROWS), axis=1)
        zeros_are_blank = bool(np.all((counts == 0) | (counts >= FEWEST_NONZERO)))
        failed = ~rows.any(axis=1) & zeros_are_blank
        rows = rows[~failed] if failed.any() and not failed.all() else rows
        constant = np.flatnonzero(rows.min(axis=0) == rows.max(axis=0))
        sources = np.where(np.isin(self.sources, constant), -1, self.sources)
        model = RowModel.fit(rows, None, sources, constant)
        return replace(self, fitted_model=model, zeros_are_blank=zeros_are_blank)

    def completed(self, rows: Features, seen: np.ndarray | None = None) -> "EncodedRows":
        """Return encoded rows with their conditional means for what is unknown. Plain ones may have NaN."""
        model = self.fitted_model
        if model is not None and self.encoder is None and isinstance(rows, np.ndarray):
            rows, seen = self._of_plain(rows, model)
        if seen is None or seen.all():
            return EncodedRows(rows, self)
        return EncodedRows(rows if model is None else model.filled(rows, seen), self, seen=seen)

    def _of_plain(self, rows: np.ndarray, model: RowModel) -> tuple[np.ndarray, np.ndarray | None]:
        may_have_zeros = self.zeros_are_blank and not rows[:, 0].all()
        if not (may_have_zeros or len(model.constant) or np.isnan(rows.min(initial=0))):
            return rows, None
        blank = np.isnan(rows)
        if may_have_zeros:
            blank[~rows.any(axis=1)] = True
        if has_blanks := blank.any():
            rows = np.where(blank, model.mean.astype(rows.dtype), rows)
        elif not len(model.constant):
            return rows, None
        usual = model.mean[model.constant]
        changed = np.abs(rows[:, model.constant] - usual) > 1e-6 * np.abs(usual)  # beyond single precision
        if not has_blanks and not changed.any():
            return rows, None
        blank[:, model.constant] = changed
        return rows, ~blank

    def encode(
        self, readings: Sequence[Reading], places: Places, log: TableLog, unused: Mapping[str, np.ndarray]
    ) -> "EncodedRows":
        """Encode new rows, from a reading of each column that is used and the cells of constant ones."""
        numbers = [each.values for each in readings if each.notation.holds == NUMBERS]
        rows = np.column_stack(numbers) if numbers else np.empty((1, 0))
        if doubt := self.doubt_about(rows):
            log.append(doubt)
        if self.encoder is None:
            return self.completed(rows)
        return self.completed(*self.encoder.encode(readings, places, log, unused))

    def doubt_about(self, numbers: np.ndarray) -> Finding | None:
        """Name the columns in which new rows lie far outside the fit's. A whole column is a problem."""
        if self.ranges is None or not len(far := self.ranges.far_columns(numbers)):
            return None
        beyond = [at for at in far if self.ranges.is_beyond(numbers[:, at], at)]
        far = np.array(beyond) if beyond else far
        shown = [str(self.keys[self.of_numbers[at]]) for at in far]
        centre, width, values = self.ranges.centre[far[0]], self.ranges.width[far[0]], numbers[:, far[0]]
        noun = "columns" if len(far) > 1 else "column"
        found = (
            f"the values in {noun} {listed(shown)} lie far outside what the fit saw: {shown[0]!r} has "
            f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g} here, and had about "
            f"{centre - width / 2:.4g} to {centre + width / 2:.4g}. Check the units, percent signs and "
            "decimal marks."
        )
        if beyond:
            return Finding("problem", f"{found} If they are right, fit on rows that include some like these.")
        return Finding("warning", f"{found} Answers about these rows may be wrong, however sure they look.")

    def summary(self) -> pd.DataFrame | None:
        """Say how each column of a frame is read."""
        names, rows = self.keys, [("number", 0, 1, "")] * self.count
        if self.encoder is not None:
            names = [each.name for each in self.encoder.columns]
            rows = [(each.kind, each.n_missing, each.width, each.note) for each in self.encoder.columns]
        elif self.names is None and self.order is None:
            return None
        return pd.DataFrame(rows, pd.Index(names, name="column"), ["type", "missing", "features", "note"])


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows that have been read and encoded, which an estimator takes in place of X.

    `seen` (n, columns) marks the cells that are known, unless all are. `groups` (n,) is its id that repeats.
    """

    features: np.ndarray
    columns: Columns
    findings: tuple[Finding, ...] = ()
    seen: np.ndarray | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return self.features.shape[0]

    def __getitem__(self, rows: np.ndarray | slice) -> "EncodedRows":
        seen, groups = (None if each is None else each[rows] for each in (self.seen, self.groups))
        return replace(self, features=self.features[rows], seen=seen, groups=groups)
