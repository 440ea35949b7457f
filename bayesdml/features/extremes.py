"""Rows with a value so far out that it would decide every mean, spread and axis: 99999 for "missing", say."""

import numpy as np
from scipy import sparse
from scipy.special import bdtrc

from bayesdml._types import Features
from bayesdml.numerics.blocks import blocks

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
    far_classes = np.flatnonzero(is_most | (chance < _CHANCE_AGREEMENT))
    return (
        _beyond_gaps(X, [extreme & (classes == each) for each in far_classes])
        if len(far_classes)
        else extreme
    )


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
