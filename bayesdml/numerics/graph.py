"""Every row's exact nearest rows in a large set, with each distance computed once for both of its ends.

A search among a sample gives each row a radius that should hold enough neighbours. One pass over half of the
distances keeps those within a radius. The few rows that are left short get the plain search.
"""

import math
from functools import partial

import numpy as np

from bayesdml.numerics import brute, devices, peers
from bayesdml.numerics.symmetric import row_dot

FEWEST_ROWS, MOST_NEIGHBOURS = 10_000, 32  # outside these, sorting what is kept costs more than is saved
# A radius reaches the sample's fourth nearest. It then holds 3 k rows or so, and under k for 4% of the rows.
_RANK, _SURPLUS = 4, 3
_TILE = 384  # its square stays in the cache


def nearest(rows: np.ndarray, k: int) -> np.ndarray:
    n_rows, dtype = len(rows), np.dtype(devices.float_type(rows))
    radii = _squared_radii(rows, k, dtype)
    # In order of radius, the later row's covers a pair for both ends.
    order = np.argsort(radii, kind="stable")
    placed, radii = rows[order].astype(dtype), radii[order].astype(dtype)
    norms, ones = row_dot(placed, placed), np.ones(n_rows, dtype)
    left, right = np.column_stack([2 * placed, -norms, ones]), np.column_stack([placed, ones, radii - norms])

    def pairs_with_earlier(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        later, parts = np.ascontiguousarray(right[start : start + _TILE].T), []
        for at in range(0, start + 1, _TILE):
            room = (left[at : at + _TILE] @ later).ravel()
            inside = np.flatnonzero(room > 0)
            parts.append((inside + at * later.shape[1], room[inside]))
        flat, room = map(np.concatenate, zip(*parts, strict=True))
        first, second = (each.astype(np.int32) for each in np.divmod(flat, later.shape[1]))
        second += start
        lengths, is_pair = radii[second] - room, first < second
        is_mutual = is_pair & (lengths < radii[first])
        return (
            np.append(second[is_pair], first[is_mutual]),
            np.append(first[is_pair], second[is_mutual]),
            np.append(lengths[is_pair], lengths[is_mutual]),
        )

    found = peers.shared_out(pairs_with_earlier, range(0, n_rows, _TILE)[::-1])
    owners, others, lengths = map(np.concatenate, zip(*found, strict=True))
    # One sort does for two, since a length is under its owner's radius.
    others = others[np.argsort(owners + lengths / radii[owners].astype(float) / 2)]
    counts, graph = np.bincount(owners, minlength=n_rows), np.empty((n_rows, k), dtype=np.int32)
    starts = (np.cumsum(counts) - counts)[counts >= k]
    graph[order[counts >= k]] = order[others[starts[:, None] + np.arange(k)]]
    if len(short := order[counts < k]):
        search = partial(brute.among, rows, np.zeros(n_rows, dtype=int), np.arange(n_rows), k)
        graph[short] = peers.by_rows(search, short)
    return graph


def _squared_radii(rows: np.ndarray, k: int, dtype: np.dtype) -> np.ndarray:
    """They stop short by more than rounding, so that a crowd of equally distant rows stays outside."""
    size = len(rows) // math.ceil(_SURPLUS * k / _RANK)
    sample = np.random.default_rng(0).permutation(len(rows))[:size]
    found = sample[peers.by_rows(partial(brute.nearest_positions, rows=rows[sample], k=_RANK + 1), rows)]
    is_among = (found == np.arange(len(rows))[:, None]).any(axis=1)
    offsets = rows - rows[np.where(is_among, found[:, -1], found[:, -2])]
    lengths = row_dot(offsets, offsets)
    rounding = 64 * np.finfo(dtype).eps * (row_dot(rows, rows) + lengths)
    return np.where(lengths > 2 * rounding, lengths - rounding, -1 - rounding)
