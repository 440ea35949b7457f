"""The exact search in NumPy: for any queries, or for every row of a large set at once.

A search among a sample gives each row a radius that should hold enough neighbours. One pass over half of the
distances keeps those within a radius. The few rows that are left short get the plain search.
"""

import math
from functools import partial

import numpy as np

from bayesdml.numerics import devices
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot

_FEW_SCORES = 2**20  # which take milliseconds in double precision
_FEWEST_QUERIES, _TILE = 128, 4096  # queries by rows at a time: enough for BLAS, and still in the cache
_GROUP = 16  # rows, whose best score is compared first


def nearest_positions(queries: np.ndarray, rows: np.ndarray, k: int) -> np.ndarray:
    """Return the positions (q, k) of the rows nearest to each query, nearest first. There must be k rows."""
    nothing, everything = (
        np.zeros((2, len(queries)), dtype=int),
        np.full((2, len(queries)), [[0], [len(rows)]]),
    )
    return _search(queries, rows, k, everything, nothing)


def among(rows: np.ndarray, shared: np.ndarray, apart: np.ndarray, k: int, queries: np.ndarray) -> np.ndarray:
    """The rows at `queries` may find those that have their value in `shared`, and another in `apart`."""
    # In this order, what a row may find is one stretch less another. The values' names play no part in it.
    keys = [np.unique(each, return_index=True, return_inverse=True)[1:] for each in (shared, apart)]
    outer, inner = (first[which] for first, which in keys)
    inner = outer * len(rows) + inner
    order, turn = np.argsort(inner, kind="stable"), np.argsort(inner[queries], kind="stable")
    allowed, barred = (
        np.array([np.searchsorted(key[order], key[queries[turn]], side) for side in ("left", "right")])
        for key in (outer, inner)
    )
    found = _search(rows[queries[turn]], rows[order], k, allowed, barred)
    return np.where(found < 0, -1, order[found]).astype(np.int32)[np.argsort(turn)]


def _search(
    queries: np.ndarray, rows: np.ndarray, k: int, allowed: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """`allowed` and `barred` (2, q) are the ends of each query's stretches of rows, which never fall."""
    dtype, found = np.dtype(float), np.full((len(queries), k), -1)
    if len(queries) * len(rows) > _FEW_SCORES and len(queries) >= _GROUP:
        dtype = np.result_type(devices.float_type(rows), devices.float_type(queries))
    rows, queries = rows.astype(dtype, copy=False), queries.astype(dtype, copy=False)
    half_norms = row_dot(rows, rows) / 2

    def search_block(block: slice) -> None:
        (first, last), (gap, past_gap) = allowed[:, block], barred[:, block]
        start, width = first[0], last[-1] - first[0]
        group = min(_GROUP, 2 ** (max(int(width) // (2 * k), 1).bit_length() // 2))
        # Rows run along the first axis, so that every step below works on long lines.
        scores = np.empty((-(-max(width, k) // group) * group, len(first)), dtype)
        scores[width:] = -np.inf
        peaks = np.empty((len(scores) // group, len(first)), dtype)
        for at in range(0, len(scores), _TILE):
            some, tile = slice(start + at, start + min(at + _TILE, width)), scores[at : at + _TILE]
            real = np.matmul(rows[some], queries[block].T, out=tile[: max(some.stop - some.start, 0)])
            real -= half_norms[some, None]
            for low, high in ((start, first), (gap, past_gap), (last, start + width)):
                line = np.arange(max(np.min(low), some.start), min(np.max(high), some.stop))[:, None]
                if len(line):
                    part = real[line[0, 0] - some.start :][: len(line)]
                    np.putmask(part, (line >= low) & (line < high), -np.inf)
            tile.reshape(-1, group, len(first)).max(axis=1, out=peaks[at // group : (at + _TILE) // group])
        # The best k lie in the k groups with the best peaks.
        best = np.argpartition(np.ascontiguousarray(peaks.T), -k, axis=1)[:, -k:]
        finalists = (best[:, :, None] * group + np.arange(group)).reshape(len(first), -1)
        values = scores.ravel()[finalists * len(first) + np.arange(len(first))[:, None]]
        chosen = smallest(-values, k)
        found[block] = np.where(chosen < 0, -1, start + np.take_along_axis(finalists, chosen, axis=1))

    # A million rows would make even the fewest queries' scores too large, so those come in smaller blocks.
    step = min(len(rows), max(2**19 // _FEWEST_QUERIES, len(rows) // 32))
    devices.in_parallel(search_block, list(blocks(len(queries), step)))
    return found


def smallest(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the positions of each line's k smallest scores in rising order, with -1 for an infinite one."""
    found = np.argpartition(scores, k - 1, axis=1)[:, :k]
    best = np.take_along_axis(scores, found, axis=1)
    return np.take_along_axis(np.where(best < np.inf, found, -1), np.argsort(best, axis=1), axis=1)


FEWEST_ROWS, MOST_NEIGHBOURS = 10_000, 32  # outside these, sorting what is kept costs more than is saved
# A radius reaches the sample's fourth nearest. It then holds 3 k rows or so, and under k for 4% of the rows.
_RANK, _SURPLUS = 4, 3
_SQUARE_TILE = 384  # its square stays in the cache


def nearest_graph(rows: np.ndarray, k: int) -> np.ndarray:
    n_rows, dtype = len(rows), np.dtype(devices.float_type(rows))
    radii = _squared_radii(rows, k, dtype)
    # In order of radius, the later row's covers a pair for both ends.
    order = np.argsort(radii, kind="stable")
    placed, radii = rows[order].astype(dtype), radii[order].astype(dtype)
    norms, ones = row_dot(placed, placed), np.ones(n_rows, dtype)
    left, right = np.column_stack([2 * placed, -norms, ones]), np.column_stack([placed, ones, radii - norms])

    def pairs_with_earlier(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        later, parts = np.ascontiguousarray(right[start : start + _SQUARE_TILE].T), []
        for at in range(0, start + 1, _SQUARE_TILE):
            room = (left[at : at + _SQUARE_TILE] @ later).ravel()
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

    found = devices.shared_out(pairs_with_earlier, range(0, n_rows, _SQUARE_TILE)[::-1])
    owners, others, lengths = map(np.concatenate, zip(*found, strict=True))
    # One sort does for two, since a length is under its owner's radius.
    others = others[np.argsort(owners + lengths / radii[owners].astype(float) / 2)]
    counts, graph = np.bincount(owners, minlength=n_rows), np.empty((n_rows, k), dtype=np.int32)
    starts = (np.cumsum(counts) - counts)[counts >= k]
    graph[order[counts >= k]] = order[others[starts[:, None] + np.arange(k)]]
    if len(short := order[counts < k]):
        search = partial(among, rows, np.zeros(n_rows, dtype=int), np.arange(n_rows), k)
        graph[short] = devices.by_rows(search, short)
    return graph


def _squared_radii(rows: np.ndarray, k: int, dtype: np.dtype) -> np.ndarray:
    """They stop short by more than rounding, so that a crowd of equally distant rows stays outside."""
    size = len(rows) // math.ceil(_SURPLUS * k / _RANK)
    sample = np.random.default_rng(0).permutation(len(rows))[:size]
    found = sample[devices.by_rows(partial(nearest_positions, rows=rows[sample], k=_RANK + 1), rows)]
    is_among = (found == np.arange(len(rows))[:, None]).any(axis=1)
    offsets = rows - rows[np.where(is_among, found[:, -1], found[:, -2])]
    lengths = row_dot(offsets, offsets)
    rounding = 64 * np.finfo(dtype).eps * (row_dot(rows, rows) + lengths)
    return np.where(lengths > 2 * rounding, lengths - rounding, -1 - rounding)
