"""Stored rows grouped by identity, and how a query lies to each group.

A blank cell is filled with a usual value, and junk maps to the centre, so rows that say nothing lie close
together. Each pair is therefore measured on what both rows show, with the share of a usual pair's evidence
that this is. Log likelihood ratios add up over independent parts, so they are scaled by that share.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot
from bayesdml.queries.search import Search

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


# Up to this many identities are all compared with every query. Of more, a query meets those among its
# nearest rows, and this many others that stand for the rest.
_PANEL, _NEAREST_ROWS = 128, 128
_LEAST_WIDTH = 32  # numbers that the caller works with for each comparison


class Candidates(NamedTuple):
    """Queries against m identities each. Every array is (q, m)."""

    identity: np.ndarray
    stands_for: np.ndarray  # how many identities; 0 for a repeat
    size: np.ndarray  # the identity's number of rows
    nearest_row: np.ndarray
    to_nearest: Gap
    to_mean: Gap


class Identities:
    """`codes` (n,) number the identities of the search's rows from 0, with none left out.

    `centre` is in the mapped space. `seen` (n, C) marks a table's cells that have values.
    """

    def __init__(
        self, search: Search, codes: np.ndarray, centre: np.ndarray, overlap: Overlap, seen: np.ndarray | None
    ) -> None:
        self.search, self.codes, self.sizes = search, codes, np.bincount(codes)
        self.centre, self.overlap, self._seen = centre, overlap, seen
        members = sparse.csr_array((1 / self.sizes[codes], (codes, np.arange(len(codes)))))
        self._means = self._placed(members @ search.rows)
        if seen is not None:
            filled = members @ seen.astype(float)
            self._seen_in_any = filled > 0
            if not seen.all():  # each column's mean is over the rows that have it
                weights = seen / np.where(seen, filled[codes], 1)
                self._means = members @ overlap.weighted(self._placed(search.rows), weights)
        self._panel = np.sort(np.random.default_rng(0).permutation(len(self.sizes))[:_PANEL])
        rows = np.split(members[self._panel].indices, np.cumsum(self.sizes[self._panel])[:-1])
        self._panel_rows = [(each, self._placed(search.rows[each])) for each in rows]

    def _placed(self, rows: np.ndarray) -> np.ndarray:
        return self.search.mapped(rows) - self.centre

    def compare(self, queries: np.ndarray, seen: np.ndarray | None) -> Iterator[tuple[slice, Candidates]]:
        """Yield blocks of the queries (q, K)."""
        width = max(queries.shape[1], _LEAST_WIDTH, self.overlap.n_features)
        for batch in blocks(len(queries), _PANEL + _NEAREST_ROWS):
            nearest, stands_for = self._candidates(queries[batch], None if seen is None else seen[batch])
            for block in blocks(len(nearest), nearest.shape[1] * width):
                at = slice(batch.start + block.start, batch.start + block.stop)
                rows, identity = nearest[block], self.codes[nearest[block]]
                with_row = with_mean = None
                if seen is not None and self._seen is not None:
                    with_row = seen[at, None] & self._seen[rows]
                    with_mean = seen[at, None] & self._seen_in_any[identity]
                placed, (needed, position) = self._placed(queries[at]), np.unique(rows, return_inverse=True)
                stored = self._placed(self.search.rows[needed])[position]
                to_row = self.overlap.gap(placed[:, None], stored, with_row)
                to_mean = self.overlap.gap(placed[:, None], self._means[identity], with_mean)
                yield (
                    at,
                    Candidates(identity, stands_for[block], self.sizes[identity], rows, to_row, to_mean),
                )

    def _candidates(self, queries: np.ndarray, seen: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest row (q, m) of each identity to compare, and how many it stands for."""
        placed = self._placed(queries)
        of_panel = np.column_stack([rows[_closest(placed, points)] for rows, points in self._panel_rows])
        if len(self._panel) == len(self.sizes):
            return of_panel, np.ones(of_panel.shape)
        rows = np.hstack([self._nearest_rows(queries, seen), of_panel])
        order = np.argsort(self.codes[rows], axis=1, kind="stable")
        is_first = np.diff(np.take_along_axis(self.codes[rows], order, axis=1), axis=1, prepend=-1) > 0
        stands_for = np.empty(rows.shape)
        np.put_along_axis(stands_for, order, is_first, axis=1)
        near, others = stands_for[:, :_NEAREST_ROWS], stands_for[:, _NEAREST_ROWS:]
        others *= ((len(self.sizes) - near.sum(axis=1)) / np.maximum(others.sum(axis=1), 1))[:, None]
        return rows, stands_for

    def _nearest_rows(self, queries: np.ndarray, seen: np.ndarray | None) -> np.ndarray:
        """A query with blanks searches the columns that it has."""
        found = self.search.nearest(queries, _NEAREST_ROWS)[1]
        for pattern in () if seen is None else np.unique(seen[~seen.all(axis=1)], axis=0):
            has = (seen == pattern).all(axis=1)
            some, stored = (
                self.overlap.weighted(self._placed(rows), pattern)
                for rows in (queries[has], self.search.rows)
            )
            found[has] = Search(None, stored).nearest(some, _NEAREST_ROWS)[1]
        return found


def _closest(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    if len(rows) == 1:
        return np.zeros(len(queries), dtype=int)
    origin = rows[row_dot(rows, rows).argmin()]  # dot products lose digits far from the origin
    queries, rows = queries - origin, rows - origin
    halves = row_dot(rows, rows) / 2
    parts = blocks(len(queries), len(rows))
    return np.concatenate([(halves - queries[part] @ rows.T).argmin(axis=1) for part in parts])
