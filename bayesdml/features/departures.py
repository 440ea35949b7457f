"""The unit-free features that DDML's prior and angles refer to. Sparse rows stay sparse."""

import numpy as np
from scipy import sparse

from bayesdml._types import Features
from bayesdml.features.maps import Affine
from bayesdml.features.relations import rows_at
from bayesdml.features.scaling import canonical_order, dense, scaled, snapped
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.numerics.blocks import blocks

_ROUNDING = 8 * np.finfo(float).eps
_SKETCHED = 48  # random directions, which keep distances to about 10%


def scaled_columns(X: Features, ordinary: np.ndarray, scale_columns: bool) -> Mapped:
    """Return the columns that vary among the `ordinary` rows, shifted, scaled and in their canonical order.

    That order, and rounding, make a random start the same for any layout of X, sparse or dense.
    """
    some = rows_at(X, ordinary)
    medians, weights = column_scales(some, scale_columns)
    order = canonical_order(some)
    order = order[weights[order] > 0]
    space = WorkingSpace(medians, sparse.diags_array(weights, format="csr")[order], len(order))
    rows = space.embed(X)
    snapped(rows if isinstance(rows, np.ndarray) else rows.data)
    return Mapped(space, rows, _sketch(rows))


def _sketch(rows: Features) -> np.ndarray:
    """Return the rows in a few random directions, where near copies are still near."""
    width = rows.shape[1]
    directions = (
        np.random.default_rng(0).normal(size=(width, _SKETCHED)) if width > _SKETCHED else np.eye(width)
    )
    sketch = rows @ directions
    sketch -= sketch.mean(axis=0)
    return snapped(sketch / np.sqrt(sketch.var(axis=0).sum()))


def column_scales(X: Features, scale_columns: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return every column's median, and its multiplier (0 if constant).

    A column's scale is the root mean square of its departures from its median, over the rows that depart.
    For a continuous column that is close to z-scoring, but it does not inflate a rare word or a border
    pixel. One more factor, common to all columns, brings their mean variance to 1.
    """
    medians, n_rows = _medians(X), X.shape[0]
    departures = Affine(medians, sparse.eye_array(len(medians), format="csr"))(X.astype(float, copy=False))
    peaks = np.ravel(dense(abs(departures).max(axis=0)))
    varies = peaks > _ROUNDING * np.abs(medians)
    if not varies.any():
        raise ValueError("Every column of X is constant, so there is no distance to learn.")
    # Dividing by the peak first keeps the squares from overflowing or underflowing.
    departures, peaks = scaled(departures[:, varies], 1 / peaks[varies]), peaks[varies]
    squares = (departures * departures).sum(axis=0)
    variances = squares / n_rows - (departures.sum(axis=0) / n_rows) ** 2
    factors = np.sqrt((departures != 0).sum(axis=0) / squares) if scale_columns else peaks / peaks.max()
    weights = np.zeros(len(varies))
    weights[varies] = factors / np.sqrt(np.mean(variances * factors**2)) / peaks
    return medians, weights


def _medians(X: Features) -> np.ndarray:
    """Return the lower ones, which are among the values, so that ties survive a change of unit."""
    medians, columns, middle = np.zeros(X.shape[1]), np.arange(X.shape[1]), (X.shape[0] - 1) // 2
    if sparse.issparse(X):  # only a column that is at least half full can have a median other than 0
        X = sparse.csc_array(X)
        columns = columns[2 * np.diff(X.indptr) >= X.shape[0]]
    for block in blocks(len(columns), X.shape[0]):
        lines = np.ascontiguousarray(dense(X[:, columns[block]]).T)
        medians[columns[block]] = np.partition(lines, middle)[:, middle]
    return medians
