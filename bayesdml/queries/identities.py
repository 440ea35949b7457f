"""Stored rows grouped by identity, and how a query lies to each group."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot
from bayesdml.queries.overlap import Gap, Overlap
from bayesdml.queries.search import Search

# Up to this many identities are all compared with every query. Of more, a query meets those among its
# nearest rows, and this many others that stand for the rest.
_PANEL, _NEAREST_ROWS = 128, 128
_LEAST_WIDTH = 32  # numbers that the caller works with for each comparison


class Comparisons(NamedTuple):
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

    def compare(self, queries: np.ndarray, seen: np.ndarray | None) -> Iterator[tuple[slice, Comparisons]]:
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
                    Comparisons(identity, stands_for[block], self.sizes[identity], rows, to_row, to_mean),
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
