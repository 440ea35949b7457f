"""The usual range of each column of numbers, by which a batch in other units is noticed.

Both the fit and a batch are judged by their distinct values, so that neither a column that is mostly zero
nor a repeated row needs a rule of its own.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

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


@dataclass(frozen=True, eq=False)
class Ranges:
    """Per column: the `centre` and `width` of the middle 98% of its values, and the size that is `tiny`.

    A column of width 0 is not judged.
    """

    centre: np.ndarray
    width: np.ndarray
    tiny: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> Self:
        """`rows` (n, columns) may have NaN."""
        ordered = np.sort(rows.T.astype(float))
        with np.errstate(over="ignore", invalid="ignore"):
            median = _quantile(ordered, 0.5)
            is_known = (np.abs(ordered - median[:, None]) > 0).sum(axis=1) >= _FEWEST_DEPARTURES
            values = np.sort(_distinct(ordered))
            sizes = np.sort(np.where(values == 0, np.nan, np.abs(values)))
            # A common value, such as 0, is one among the distinct ones, and may be far from the rest.
            low = np.minimum(_quantile(values, 0.01), _quantile(ordered, 0.01))
            high = np.maximum(_quantile(values, 0.99), _quantile(ordered, 0.99))
            found = np.array([low / 2 + high / 2, high - low, _TINY_SHARE * _quantile(sizes, 0.1)])
        return cls(*np.where(is_known & np.isfinite(found).all(axis=0), found, 0))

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
            n_far = (np.abs(values - self.centre[:, None]) > (self._unit * _reach(counts))[:, None]).sum(
                axis=1
            )
            n_tiny = ((values != 0) & (np.abs(values) < self.tiny[:, None])).sum(axis=1)
        return np.flatnonzero((2 * n_far > counts) | ((2 * n_tiny > counts) & (n_tiny >= _FEWEST_TINY)))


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
