"""Stored rows grouped by identity, and how a query lies to each group.

Between rows of one class, a difference is Gaussian with a covariance W. What two rows leave unknown adds a
covariance C, and S = W (W + C)^-1 keeps the directions in which they can still be compared. A pair is
measured there, in units of what a usual pair would show. Log likelihood ratios add up over independent parts,
so they are scaled by the share of the rows that this is.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import brentq

from bayesdml.features.incomplete import GaussianRows, Placement, incomplete_sets, inverse_roots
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


def _within(placement: Placement, usual: float) -> np.ndarray:
    """Return W (k,) along the principal axes, given its trace.

    A learned metric makes it about the same on every axis, unless all the rows vary less than that.
    """
    unrelated = 2 * placement.principal_axes[0]

    def within(log_level: float) -> np.ndarray:
        return 1 / (1 / unrelated + np.exp(-log_level) / unrelated.sum())

    wanted = np.clip(usual / unrelated.sum(), _TINY, 0.9) * unrelated.sum()
    return within(brentq(lambda log_level: within(log_level).sum() - wanted, -50, 50))


def _shown(
    offsets: np.ndarray, roots: np.ndarray, axes: np.ndarray, within: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return S^2 times offsets (n, j, k), and the diagonal (n, k) of S^3. C is G'G for roots G (n, m, k).

    That is the share of W on each axis that is left in S^2 times a difference of the covariance W + C.
    Where W is the identity, S^p = I - G'(K + ... + K^p)G, with K = (I + G G')^-1.
    """
    white = roots @ (whitening := axes / np.sqrt(within))
    root = inverse_roots(white @ white.mT + np.eye(white.shape[1]))
    inverse = root.mT @ root
    two = inverse + inverse @ inverse
    lost = np.einsum("nmk,nmk->nk", (inverse + inverse @ two) @ white, white)
    return offsets - ((offsets @ whitening) @ white.mT) @ two @ roots, 1 - lost


def gap(
    A: GaussianRows,
    first: np.ndarray,
    B: GaussianRows,
    second: np.ndarray,
    usual: float,
    lengths: np.ndarray | None,
) -> Gap:
    """Measure A[first] against B[second], which broadcast. Both are mapped rows less their centre.

    `usual` is the squared distance within a class. Junk maps to the centre or far out, close to other junk,
    so pairs count for less beyond the squared `lengths` (2,) between which nearly all held-out rows lie.
    """
    offsets = A.means[first] - B.means[second]
    shown, sides = row_dot(offsets, offsets), np.broadcast_arrays(first, second)
    ends = [
        (row_dot(rows.means, rows.means) + rows.variances)[at] for rows, at in zip((A, B), sides, strict=True)
    ]
    of_same, share, reach = np.ones(shown.shape), np.ones(shown.shape), ends[0] + ends[1]
    if (placement := B.placement if A.are_complete else A.placement) and not (
        A.are_complete and B.are_complete
    ):
        (total, axes), within = placement.principal_axes, _within(placement, usual)
        of_empty = (within / (within + total)) ** 3 @ total / total.sum()
        first, second = (each.ravel() for each in sides)
        for at, roots in incomplete_sets((A, first), (B, second)):
            both = np.stack([A.means[first[at]], B.means[second[at]]], axis=1)
            both, left = _shown(both, np.concatenate(roots, axis=1), axes, within)
            shown.flat[at] = np.sum((both[:, 0] - both[:, 1]) ** 2, axis=1)
            of_same.flat[at], of_all = left @ within / within.sum(), left @ total / total.sum()
            share.flat[at] = (of_all - of_empty) / (1 - of_empty)
            reach.flat[at] = np.sum(both**2, axis=(1, 2)) / np.maximum(of_all, _TINY)
    ordinary = np.ones(shown.shape)
    if lengths is not None:
        shorter, (least, most) = np.minimum(*ends), lengths
        ordinary = np.minimum(shorter / least, most / np.maximum(shorter, most)).clip(_TINY, 1)
    squared = shown / (np.maximum(of_same, _TINY) * ordinary)
    return Gap(squared, reach / ordinary, np.maximum(share, _TINY) * ordinary, shown)


# Up to this many identities are all compared with every query. Of more, a query meets those among its
# nearest rows, and this many others that stand for the rest.
_PANEL, _NEAREST_ROWS = 128, 128
_LEAST_WIDTH = 32  # numbers that the caller works with for each comparison
_POOLING_ROUNDS = 8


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

    `centre` is in the mapped space, and `usual` and `lengths` are as in `gap`.
    """

    def __init__(
        self, search: Search, codes: np.ndarray, centre: np.ndarray, usual: float, lengths: np.ndarray | None
    ) -> None:
        self.search, self.codes, self.sizes = search, codes, np.bincount(codes)
        self.centre, self.usual, self.lengths = centre, usual, lengths
        members = sparse.csr_array((1 / self.sizes[codes], (codes, np.arange(len(codes)))))
        self._means = self._placed(GaussianRows(members @ search.rows))
        self._panel = np.sort(np.random.default_rng(0).permutation(len(self.sizes))[:_PANEL])
        rows = np.split(members[self._panel].indices, np.cumsum(self.sizes[self._panel])[:-1])
        if not search.stored.are_complete:
            self._means = self._pooled(members, self._placed(search.stored))
        self._panel_rows = [(each, self._placed(search.stored[each])) for each in rows]

    def _placed(self, rows: GaussianRows) -> GaussianRows:
        return self.search.in_map(rows) - self.centre

    def _pooled(self, members: sparse.csr_array, rows: GaussianRows) -> GaussianRows:
        """Return the identities' means, which EM moves until each row counts only for what it shows."""
        assert rows.seen is not None and rows.placement is not None
        means, others = self._means.means, np.flatnonzero(self.sizes[self.codes] > 1)
        axes, within = rows.placement.principal_axes[1], _within(rows.placement, self.usual)
        for _ in range(_POOLING_ROUNDS):
            offsets = rows.means - means[self.codes]
            for at, (roots,) in incomplete_sets((rows, others)):
                offsets[others[at]] = _shown(offsets[others[at], None], roots, axes, within)[0][:, 0]
            means = means + members @ offsets
        return replace(rows, means=means, seen=members @ rows.seen.astype(np.float32) > 0)

    def compare(self, queries: GaussianRows) -> Iterator[tuple[slice, Candidates]]:
        """Yield blocks of the queries (q, K)."""
        width = max(queries.means.shape[1], _LEAST_WIDTH)
        for batch in blocks(len(queries), _PANEL + _NEAREST_ROWS):
            placed = self._placed(queries[batch])
            nearest, stands_for = self._candidates(queries[batch], placed)
            # Pairs with blanks go in sets that hide as many features, so larger blocks have fewer of those.
            is_plain = placed.are_complete and self.search.stored.are_complete
            for block in blocks(len(nearest), nearest.shape[1] * (width if is_plain else width // 8)):
                rows, identity = nearest[block], self.codes[nearest[block]]
                needed, position = np.unique(rows, return_inverse=True)
                stored = self._placed(self.search.stored[needed])
                named, place = np.unique(identity, return_inverse=True)
                own, scale = (placed[block], np.arange(len(rows))[:, None]), (self.usual, self.lengths)
                to_row = to_mean = gap(*own, stored, position, *scale)
                if self.sizes[named].max() > 1:
                    to_mean = gap(*own, self._means[named], place, *scale)
                found = Candidates(identity, stands_for[block], self.sizes[identity], rows, to_row, to_mean)
                yield slice(batch.start + block.start, batch.start + block.stop), found

    def _candidates(self, queries: GaussianRows, placed: GaussianRows) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest row (q, m) of each identity to compare, and how many it stands for."""
        of_panel = np.column_stack(
            [rows[_closest(placed.means, points)] for rows, points in self._panel_rows]
        )
        if len(self._panel) == len(self.sizes):
            return of_panel, np.ones(of_panel.shape)
        rows = np.hstack([self._nearest_rows(queries, placed), of_panel])
        order = np.argsort(self.codes[rows], axis=1, kind="stable")
        is_first = np.diff(np.take_along_axis(self.codes[rows], order, axis=1), axis=1, prepend=-1) > 0
        stands_for = np.empty(rows.shape)
        np.put_along_axis(stands_for, order, is_first, axis=1)
        near, others = stands_for[:, :_NEAREST_ROWS], stands_for[:, _NEAREST_ROWS:]
        others *= ((len(self.sizes) - near.sum(axis=1)) / np.maximum(others.sum(axis=1), 1))[:, None]
        return rows, stands_for

    def _nearest_rows(self, queries: GaussianRows, placed: GaussianRows) -> np.ndarray:
        """Blanks put a row further off on average, but no less likely to match, so means are searched.

        A query with blanks searches by what it shows.
        """
        found = self.search.of_means.nearest(GaussianRows(queries.means), _NEAREST_ROWS)[1]
        if placed.are_complete or placed.seen is None or placed.placement is None:
            return found
        axes, within = placed.placement.principal_axes[1], _within(placed.placement, self.usual)
        stored = self._placed(GaussianRows(self.search.rows)).means
        for pattern in np.unique(placed.seen[placed.kinds[0] > 0], axis=0):
            has = np.flatnonzero((placed.seen == pattern).all(axis=1))
            showing = _shown(np.eye(len(axes))[None], placed.roots(has[:1]), axes, within)[0][0]
            search = Search(None, GaussianRows(stored @ showing))
            found[has] = search.nearest(GaussianRows(placed.means[has] @ showing), _NEAREST_ROWS)[1]
        return found


def _closest(queries: np.ndarray, stored: GaussianRows) -> np.ndarray:
    if len(rows := stored.means) == 1:
        return np.zeros(len(queries), dtype=int)
    origin = rows[row_dot(rows, rows).argmin()]  # dot products lose digits far from the origin
    queries, rows = queries - origin, rows - origin
    halves = (row_dot(rows, rows) + stored.variances) / 2
    parts = blocks(len(queries), len(rows))
    return np.concatenate([(halves - queries[part] @ rows.T).argmin(axis=1) for part in parts])
