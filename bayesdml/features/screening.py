"""What keeps rows from being independent, ordinary observations: copies, and extreme values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from bayesdml._types import Features
from bayesdml.features.scaling import is_clear_gain
from bayesdml.numerics import neighbours
from bayesdml.numerics.blocks import blocks


@dataclass(frozen=True, eq=False)
class Relations:
    """Each array has one entry per row.

    Attributes
    ----------
    first_copy : the position of the row that stands for this one and its copies
    extreme : whether it holds an extreme value
    groups : the user's groups, numbered from 0, or None
    nearest : (n_distinct, k), each distinct row's nearest among them, if that search has been run
    """

    first_copy: np.ndarray
    extreme: np.ndarray
    groups: np.ndarray | None = None
    nearest: np.ndarray | None = None

    @classmethod
    def none(cls, n_rows: int, groups: np.ndarray | None = None) -> "Relations":
        return cls(np.arange(n_rows), np.zeros(n_rows, dtype=bool), groups)

    @cached_property
    def distinct(self) -> np.ndarray:
        """The positions of one row for each set of copies."""
        return np.flatnonzero(self.first_copy == np.arange(len(self.first_copy)))

    @cached_property
    def among_distinct(self) -> np.ndarray:
        """Each row's place in `distinct`."""
        return np.searchsorted(self.distinct, self.first_copy)

    @cached_property
    def ordinary(self) -> np.ndarray:
        """The positions of the rows that the metric is learned from."""
        return self.distinct[~self.extreme[self.distinct]]

    def independent_units(self) -> np.ndarray | None:
        """Number each row's group, or else its set of copies. None if every row stands alone."""
        if self.groups is not None:
            return self.groups[self.first_copy]
        return self.among_distinct if len(self.distinct) < len(self.first_copy) else None


def rows_at(X: Features, positions: np.ndarray) -> Features:
    """Return the rows at these rising positions, without a copy if that is all of them."""
    return X if len(positions) == X.shape[0] else X[positions]


_CHANCE_TWINS = 0.1  # equal rows are a coincidence if independent columns would give a row this many twins
_CHANCE_GAP = 1e-3  # how seldom a row's neighbours may lie as far inside the next one by chance
_FALSE_COPIES = 0.02  # the share of chance neighbours that may come along, where there are many copies
_LOOSEST = 0.6  # of that next distance; beyond it, natural neighbours look the same as copies
_TIGHT = 0.01  # this near, rows are copies whatever their labels
_MOST_OF_CLASS = 0.25  # a cluster that holds more of its class than this is the class, not copies of a row
_MOST_MIXED = 0.25  # the share of sets of copies whose labels may conflict
_PROBED_ROWS, _MOST_COPIES = 64, 256  # a small search, for sets of copies that fill the usual neighbour list


def exact_copies(X: Features) -> np.ndarray:
    """Equal rows are left apart where few distinct values make that likely, as in a table of flags."""
    codes = pd.factorize(_hashes(X))[0]
    first = np.unique(codes, return_index=True)[1][codes]
    twins = np.flatnonzero(np.bincount(codes)[codes] > 1)
    if len(twins):
        by_chance = twins[_log_chance(X, twins) + np.log(len(codes)) > np.log(_CHANCE_TWINS)]
        first[by_chance] = by_chance
    return first


def _hashes(X: Features) -> np.ndarray:
    mixers = np.random.default_rng(0).integers(2**62, size=(X.shape[1],)).astype(np.uint64) * 2 + 1

    def mixed(values: np.ndarray, mixers: np.ndarray) -> np.ndarray:
        bits = np.add(values, 0.0, dtype=float, order="C").view(np.uint64)  # the sum turns -0 into 0
        bits = (bits ^ (bits >> np.uint64(32))) * mixers
        return bits ^ (bits >> np.uint64(29))

    if isinstance(X, np.ndarray):
        return np.concatenate([mixed(X[block], mixers).sum(axis=1) for block in blocks(*X.shape)])
    totals = np.append(np.uint64(0), np.cumsum(mixed(X.data, mixers[X.indices])))
    return np.diff(totals[X.indptr])


def _log_chance(X: Features, rows: np.ndarray) -> np.ndarray:
    """Return the log probability of drawing each of these rows, one column at a time."""
    n_rows, total = X.shape[0], np.zeros(len(rows))
    if isinstance(X, np.ndarray):
        for column in X.T:
            codes = pd.factorize(column)[0]
            total += np.log(np.bincount(codes)[codes[rows]] / n_rows)
        return total
    cells = pd.factorize(X.indices + 1j * X.data.astype(float))[0]
    of_zero = np.log(np.maximum(n_rows - np.bincount(X.indices, minlength=X.shape[1]), 1) / n_rows)
    changes = np.log(np.bincount(cells)[cells] / n_rows) - of_zero[X.indices]
    return of_zero.sum() + sparse.csr_array((changes, X.indices, X.indptr), X.shape).sum(axis=1)[rows]


def near_copies(rows: np.ndarray, graph: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Find clusters that are far tighter than the rows' spacing, given each row's nearest rows (n, k)."""
    n_rows = len(rows)
    if n_rows <= 2 * graph.shape[1]:
        graph = graph[:, : n_rows // 2]
    if graph.shape[1] < 4:
        return np.arange(n_rows)
    graph, lengths = _wide_enough(rows, graph)
    size, ratio, outer = _first_gaps(lengths)
    # A remote cluster of ordinary rows also has a gap around it, so the usual spacing bounds the ratio too.
    inner = lengths[np.arange(n_rows), size - 1]
    has_gap = ratio < _LOOSEST
    ratio = np.maximum(ratio, inner / max(np.median(np.where(has_gap, outer, lengths[:, 0])), 1e-300))
    # Rows that are exactly equal have been judged already.
    chances = np.minimum(ratio, 1) ** _dimension(lengths, np.where(has_gap, size, 0))
    is_copy = _are_beyond_chance(np.where((ratio < _LOOSEST) & (inner > 0), chances, 1))
    links = (np.arange(graph.shape[1]) < size[:, None]) & is_copy[:, None] & is_copy[graph]
    ends = np.nonzero(links)[0], graph[links]
    cluster = connected_components(sparse.coo_array((np.ones(links.sum()), ends), (n_rows,) * 2))[1]
    first = np.unique(cluster, return_index=True)[1][cluster]

    sizes = np.bincount(cluster)[cluster]
    is_loose = np.bincount(cluster, ratio > _TIGHT)[cluster] > 0
    is_mixed = np.bincount(cluster, classes != classes[first])[cluster] > 0
    is_the_class = sizes > _MOST_OF_CLASS * np.bincount(classes + 1)[classes[first] + 1]
    is_apart = is_mixed | is_the_class
    # The tight clusters are judged too, since a few loose ones cannot show what they are.
    heads = np.flatnonzero((first == np.arange(n_rows)) & (sizes > 1))
    if _are_clumps(classes, heads, is_mixed[heads], graph[heads, size[heads]]):
        is_apart[:] = True
    return np.where(is_loose & is_apart, np.arange(n_rows), first)


def _are_clumps(classes: np.ndarray, firsts: np.ndarray, is_mixed: np.ndarray, outside: np.ndarray) -> bool:
    """Return whether the clusters are the classes' own shape, given a row of each and the nearest outside.

    Copies repeat one label, and lie among that label's other rows. In clumps the labels vary, or else the
    clump is all that tells a row's class.
    """
    chance = (np.bincount(classes + 1) / len(classes))[classes[firsts] + 1]
    agreement = (classes[outside] == classes[firsts]) - chance
    return bool(is_mixed.sum() > _MOST_MIXED * len(firsts) or not is_clear_gain(agreement))


def _wide_enough(rows: np.ndarray, graph: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a graph that reaches past the copies, and its distances, both nearest first."""
    probes = np.arange(len(rows))[:: max(1, len(rows) // _PROBED_ROWS)]
    k = min(_MOST_COPIES, len(rows) // 4)
    if k > graph.shape[1] and len(rows) * k < 2**25:
        size, ratio, _ = _first_gaps(np.sqrt(neighbours.nearest_to(rows[probes], rows, k)[0][:, 1:]))
        if np.mean((ratio < _LOOSEST / 2) & (size >= graph.shape[1] // 2)) > 0.1:
            graph = neighbours.nearest(rows, k)
    anchors = np.arange(len(rows))
    lengths = np.sqrt(neighbours.squared_lengths(rows, anchors, np.where(graph < 0, anchors[:, None], graph)))
    order = np.argsort(lengths, axis=1, kind="stable")
    return np.take_along_axis(graph, order, 1), np.take_along_axis(lengths, order, 1)


def _first_gaps(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return how many neighbours lie inside each row's widest gap, its ratio, and the distance beyond it."""
    inner, outer = lengths[:, :-1], lengths[:, 1:]
    ratios = np.divide(inner, outer, out=np.ones_like(outer), where=inner > 0)
    at = np.arange(len(lengths)), ratios.argmin(axis=1)
    return at[1] + 1, ratios[at], outer[at]


def _dimension(lengths: np.ndarray, n_inside: np.ndarray) -> float:
    """In m dimensions, chance puts a row within t times the next one's distance t^m of the time."""
    everyone, last = np.arange(len(lengths)), lengths.shape[1] - 1
    # Beyond the copies, how fast distance grows with the number of rows gives m.
    middle = np.clip(np.maximum(last // 3, n_inside), 0, last - 1)
    inner = lengths[everyone, middle]
    if not (usable := inner > 0).any():
        return 1.0
    growth = np.log(lengths[usable, last] / inner[usable]) / np.log((last + 1) / (middle[usable] + 1))
    return 1 / max(float(np.median(growth)), 1e-3)


def _are_beyond_chance(chances: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's rule, under which many copies make each one more credible."""
    ordered = np.sort(chances)
    passing = ordered[ordered <= _FALSE_COPIES * np.arange(1, len(ordered) + 1) / len(ordered)]
    return chances <= passing.max(initial=_CHANCE_GAP)


# A value is extreme if it lies this many times further out than the next. A heavy tail has no such gap.
_GAP = 4.0
_MOST_SHARE = 0.05  # more rows than this are a part of the data, not a blemish
_FAINT, _SAMPLE = 1e-3, 200  # of the usual column's range, in this many rows: noise on a constant value
_CHANCE_AGREEMENT = 1e-3  # how seldom slips in random rows may fall in one class so often
_FEWEST_ROWS = 20  # among fewer, such gaps arise by chance


def find_extremes(X: Features, classes: np.ndarray | None = None) -> np.ndarray:
    """Return a mask (n,). Far rows that share a class, of `classes` (n,) with -1 for none, are no blemish."""
    extreme = _beyond_gaps(X, [])
    if classes is None or not (extreme & (classes >= 0)).any():
        return extreme
    sizes = np.bincount(classes[classes >= 0])
    n_far = np.bincount(classes[extreme & (classes >= 0)], minlength=len(sizes))
    chance = bdtrc(n_far - 1, n_far.sum(), sizes / sizes.sum())
    # One row is no pattern, unless without it there would be one class.
    is_most = (2 * n_far > sizes) & ((n_far > 1) | (len(sizes) == 2))
    far = [extreme & (classes == each) for each in np.flatnonzero(is_most | (chance < _CHANCE_AGREEMENT))]
    return _beyond_gaps(X, far) if far else extreme


def _beyond_gaps(X: Features, far_classes: list[np.ndarray]) -> np.ndarray:
    """Sparse rows are judged by their largest entry. `far_classes` are masks of rows that are rightly far."""
    n_rows = X.shape[0]
    extreme, most = np.zeros(n_rows, dtype=bool), int(_MOST_SHARE * n_rows)
    if n_rows < _FEWEST_ROWS:
        return extreme
    if not isinstance(X, np.ndarray):
        peaks = abs(X).max(axis=1).toarray().reshape(1, -1)
        return peaks[0] > _fences(peaks, most, far_classes)[0]
    rare_peaks, rare_suspects = np.zeros(n_rows), np.zeros(n_rows)
    ranges = np.ptp(np.quantile(X[:: -(-n_rows // _SAMPLE)].astype(float), (0.1, 0.9), axis=0), axis=0)
    faint = _FAINT * np.median(ranges)
    for block in blocks(X.shape[1], n_rows):
        sizes = np.array(X[:, block].T, dtype=float, order="C")
        sizes -= np.partition(sizes, n_rows // 2, axis=1)[:, n_rows // 2, None]
        np.abs(sizes, out=sizes)
        beyond = sizes > _fences(sizes, most, far_classes)[:, None]
        is_rare = np.count_nonzero(sizes > faint, axis=1) < n_rows / 2
        extreme |= beyond[~is_rare].any(axis=0)
        rare_peaks = np.maximum(rare_peaks, sizes[is_rare].max(axis=0, initial=0))
        rare_suspects = np.maximum(rare_suspects, (sizes * beyond)[is_rare].max(axis=0, initial=0))
    # A mostly constant column, such as a border pixel, has gaps by chance: all such columns set its scale.
    extreme |= rare_suspects > _GAP * np.partition(rare_peaks, -most - 1)[-most - 1]
    return extreme if extreme.sum() <= 2 * most else np.zeros(n_rows, dtype=bool)


def _fences(sizes: np.ndarray, most: int, far_classes: list[np.ndarray]) -> np.ndarray:
    """Return, for each line of sizes, the value below its lowest gap; infinity if it has none."""
    top = np.sort(np.partition(sizes, -most - 1, axis=1)[:, -most - 1 :], axis=1)
    n_above, n_departing = np.arange(most, 0, -1), np.count_nonzero(sizes, axis=1)[:, None]
    is_gap = (top[:, 1:] / _GAP > top[:, :-1]) & (2 * n_above <= n_departing)
    floors = [_GAP * np.median(sizes[:, rows], axis=1) for rows in far_classes]
    return np.max([np.where(is_gap, top[:, :-1], np.inf).min(axis=1), *floors], axis=0)


def clipped(X: Features, extreme: np.ndarray) -> Features:
    """Return X with the extreme rows pulled into the range of the others."""
    if not extreme.any():
        return X
    if isinstance(X, np.ndarray):
        others = ~extreme[:, None]
        return np.clip(X, X.min(0, where=others, initial=np.inf), X.max(0, where=others, initial=-np.inf))
    result, limit = sparse.csr_array(X, copy=True), abs(X[~extreme]).max()
    np.clip(result.data, -limit, limit, out=result.data)
    return result
