"""Nearest neighbours among the training rows: any, of the same class, or of another class.

Every search returns indices (n, k), nearest first, never the row itself, and -1 where there are too few.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bayesdml.numerics import brute, devices, index
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot

# Classes are searched together up to this many rows, so that small ones do not each cost a call.
_BATCH_ROWS = 4096
# Distances, up to which NumPy has finished before a collective has, and before an accelerator has started.
_SMALL_SEARCH, _LARGE_SEARCH = 2**20, 2**29
_SMALL_CLASS = 32  # rows; a search of its own would cost more than dropping its classmates
_SAMPLE = 8192  # rows of other classes, for a row so deep in its own that any of them will do
_SPARE = 2  # neighbours beyond those asked for


def nearest(rows: np.ndarray, k: int, queries: np.ndarray | None = None) -> np.ndarray:
    """Search for every row, or for the rows at the positions `queries`."""
    return nearest_of_other_class(rows, np.arange(len(rows)), k, queries)


def nearest_of_other_class(
    rows: np.ndarray, labels: np.ndarray, k: int, queries: np.ndarray | None = None
) -> np.ndarray:
    # faiss serves CPUs. An accelerator keeps the exact search.
    if queries is None and index.is_worthwhile(len(rows)) and not devices.has_accelerator():
        return _indexed(rows, labels, k)
    return _exact(rows, np.zeros(len(rows), dtype=int), labels, k, queries)


def nearest_of_same_class(
    rows: np.ndarray, labels: np.ndarray, k: int, groups: np.ndarray | None = None
) -> np.ndarray:
    """With `groups`, a row finds only classmates of other groups."""
    found, groups = (
        np.empty((len(rows), k), dtype=np.int32),
        np.arange(len(rows)) if groups is None else groups,
    )
    for batch in _class_batches(labels):
        own_groups = np.unique(groups[batch], return_inverse=True)[1]
        if labels[batch[0]] == labels[batch[-1]]:
            local = nearest_of_other_class(rows[batch], own_groups, k)
        else:
            local = _exact(rows[batch], labels[batch], own_groups, k, None)
        found[batch] = np.where(local < 0, -1, batch[local])
    return found


def nearest_to(queries: np.ndarray, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the squared distances and indices (n, k) of the rows nearest to new points."""
    pool = min(k + _SPARE, len(rows))  # the spares settle near ties in full precision
    found = brute.nearest_positions(queries, rows, pool)
    lengths = _squared_lengths(queries, np.arange(len(queries)), rows, found)
    order = np.lexsort((found, lengths))[:, :k]
    return np.take_along_axis(lengths, order, axis=1), np.take_along_axis(found, order, axis=1).astype(int)


def squared_lengths(rows: np.ndarray, anchors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the squared distances (n, k) from rows[anchors] to rows[others]."""
    return _squared_lengths(rows, anchors, rows, others)


def _squared_lengths(
    points: np.ndarray, anchors: np.ndarray, rows: np.ndarray, others: np.ndarray
) -> np.ndarray:
    lengths = np.empty(others.shape)
    for block in blocks(len(others), 4 * others.shape[1] * rows.shape[1]):
        differences = rows[others[block]]
        differences -= points[anchors[block], None]
        lengths[block] = row_dot(differences, differences)
    return lengths


def _class_batches(labels: np.ndarray) -> Iterator[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    start = end = 0
    for size in np.bincount(labels).tolist():
        if end > start and end + size - start > _BATCH_ROWS:
            yield order[start:end]
            start = end
        end += size
    if end > start:
        yield order[start:end]


def _exact(
    rows: np.ndarray, shared: np.ndarray, apart: np.ndarray, k: int, queries: np.ndarray | None
) -> np.ndarray:
    """A row may find those that have its value in `shared`, and another value in `apart`."""
    is_whole = queries is None and np.ptp(shared) == 0 and np.bincount(apart).max() == 1
    queries = np.arange(len(rows)) if queries is None else queries
    n_distances = np.bincount(shared)[shared[queries]].sum()
    if n_distances <= _SMALL_SEARCH:
        return brute.among(rows, shared, apart, k, queries)
    if devices.are_several_here() or (n_distances > _LARGE_SEARCH and devices.has_accelerator()):
        from bayesdml.numerics import sharding

        return sharding.among(rows, shared, apart, k, queries)
    if is_whole and len(rows) >= brute.FEWEST_ROWS and k <= brute.MOST_NEIGHBOURS:
        return brute.nearest_graph(rows, k)
    return devices.by_rows(partial(brute.among, rows, shared, apart, k), queries)


def _indexed(rows: np.ndarray, labels: np.ndarray, k: int) -> np.ndarray:
    """Search an index, which finds near rows but not always the nearest."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    rows, labels, is_large = rows[order], labels[order], sizes > _SMALL_CLASS
    lists, found = index.Index(rows, 0), np.empty((len(rows), k), dtype=np.int32)
    # In this order a class is one range, which the index can skip. Small classes share a longer search.
    ranges = [
        range(end - size, end)
        for size, end in zip(sizes[is_large].tolist(), np.cumsum(sizes)[is_large].tolist(), strict=True)
    ]
    searches = [(np.array(own), own, k) for own in ranges]
    searches.append((np.flatnonzero(~is_large[labels]), range(0), k + int(sizes[~is_large].max(initial=0))))
    # Queries from one list search the same lists, which then stay in the cache.
    homes = lists.lists_of(rows)
    searches = [(each[np.argsort(homes[each], kind="stable")], barred, n) for each, barred, n in searches]
    parts = [(each[block], barred, n) for each, barred, n in searches for block in blocks(len(each), n)]

    def search(part: tuple[np.ndarray, range, int]) -> np.ndarray:
        queries, barred, count = part
        candidates = lists.candidates(rows[queries], count, barred)
        candidates[labels[candidates] == labels[queries, None]] = -1
        first = np.argsort(candidates < 0, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(candidates, first, axis=1).astype(np.int32)

    for (queries, *_), some in zip(parts, devices.shared_out(search, parts, in_threads=False), strict=True):
        found[queries] = some
    # Deep inside a huge class every list that was searched is its own, so such rows search a sample.
    if len(short := np.flatnonzero(found[:, -1] < 0)):
        for part in np.array_split(short, -(-len(short) // _SAMPLE)):
            sample = np.union1d(part, np.arange(0, len(rows), -(-len(rows) // _SAMPLE)))
            local = _exact(rows[sample], 0 * sample, labels[sample], k, np.searchsorted(sample, part))
            found[part] = np.where(local < 0, -1, sample[local])
    return np.where(found < 0, -1, order[found]).astype(np.int32)[np.argsort(order)]
