"""What two mapped rows can say about each other.

A blank cell is filled with a usual value, and junk maps to the centre, so rows that say nothing lie close
together. Each pair is therefore measured on what both rows show, with the share of a usual pair's evidence
that this is. Log likelihood ratios add up over independent parts, so they are scaled by that share.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdml.numerics.symmetric import row_dot

_TINY = 1e-12  # keeps a share of nothing from dividing by zero


class Gap(NamedTuple):
    """Squared distances as they would be between whole rows, and the share of the rows that they rest on.

    `reach` is the sum of both ends' squared distances from the centre, which is how far apart they would lie
    if they were unrelated. `shown` is the squared distance in that share alone.
    """

    squared: np.ndarray
    reach: np.ndarray
    share: np.ndarray
    shown: np.ndarray


@dataclass(frozen=True, eq=False)
class Overlap:
    """It takes mapped rows (..., D) less their centre, and `seen` (..., C), the cells that have values.

    Attributes
    ----------
    lengths : (2,), the squared lengths between which nearly all held-out rows lie
    sources : (F,), the column of a table that each feature comes from
    loadings : (D, F), the map of the features, unless a kernel has replaced them
    shares : (2, C), each column's part in the distances within a class, and in the rows' lengths
    """

    lengths: np.ndarray | None = None
    sources: np.ndarray | None = None
    loadings: np.ndarray | None = None
    shares: np.ndarray | None = None

    @property
    def n_features(self) -> int:
        return 0 if self.sources is None else len(self.sources)

    @cached_property
    def _to_features(self) -> np.ndarray:
        """The likeliest features behind a mapped row, given that each column has a variance of about 1."""
        assert self.loadings is not None and self.sources is not None
        spreads = np.bincount(self.sources)[self.sources] ** -0.5
        return np.linalg.pinv(self.loadings * spreads, rtol=1e-8).T * spreads

    def weighted(self, rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Multiply each column's part of the rows by its weight (..., C). With 0, it moves to the centre."""
        if weights is None or self.loadings is None or (weights == 1).all():
            return rows
        return ((rows @ self._to_features) * weights[..., self.sources]) @ self.loadings.T

    def column_squares(self, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Return (2, C): each column's summed squares in the rows that have it, and their number."""
        assert self.sources is not None
        squares = np.outer(row_dot(rows, rows), np.isin(np.arange(seen.shape[1]), self.sources))
        if self.loadings is not None:
            features = rows @ self._to_features
            for column in np.unique(self.sources):
                part = features[:, self.sources == column] @ self.loadings[:, self.sources == column].T
                squares[:, column] = row_dot(part, part)
        return np.array([(squares * seen).sum(axis=0), seen.sum(axis=0)])

    def gap(self, a: np.ndarray, b: np.ndarray, seen: np.ndarray | None = None) -> Gap:
        """`seen` marks the cells that both rows have."""
        within = whole = np.ones(np.broadcast_shapes(a.shape, b.shape)[:-1])
        if seen is not None and self.shares is not None:
            a, b = self.weighted(a, seen), self.weighted(b, seen)
            within, whole = (seen @ each + _TINY for each in self.shares)
        shown, lengths = row_dot(a - b, a - b), (row_dot(a, a), row_dot(b, b))
        usual = np.ones(whole.shape)
        if self.lengths is not None:
            # Fewer cells come near the centre by chance more often, hence the square.
            shorter, (least, most) = np.minimum(*lengths), self.lengths
            usual = np.minimum(shorter / (least * whole**2), most / np.maximum(shorter, most)).clip(_TINY, 1)
        if self.loadings is None:  # the distances are of whole rows already
            return Gap(shown / usual, sum(lengths) / usual, whole * usual, shown * whole)
        return Gap(shown / (within * usual), sum(lengths) / (whole * usual), whole * usual, shown)
