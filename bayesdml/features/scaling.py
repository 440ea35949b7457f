"""Choosing a weight for each column, so that its units do not decide the metric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.preprocessing import StandardScaler

from bayesdml._types import Features
from bayesdml.numerics.blocks import blocks

# Quantiles of the spreads, at which louder columns are capped: from standardising to leaving all as they are.
_CAPS = (0.0, 0.25, 0.5, 0.75, 1.0)
# Nats of prior against a distance that one column decides. It is half that for two columns, and so on.
_AGAINST_ONE_COLUMN = 8.0
_OTHER_UNITS = np.log(20)  # above the cap
_JUDGED_VALUES = 2000  # of each column, which tell all but equal columns apart
_GRID = 2.0**20  # far coarser than rounding errors, and far finer than any distance that matters
_SIGNIFICANT_Z = 2.0  # standard errors by which a rival must win

# Scores each of a sample of rows or triplets under some column weights; higher is better.
Scorer = Callable[[np.ndarray], np.ndarray]
# Maps some rows, their share of all, and a generator to what makes the (K, K) change of coordinates that
# their own column weights would.
Reweigh = Callable[[np.ndarray, float, np.random.Generator], Callable[[], np.ndarray]]


def column_moments(X: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation; 0 for one that varies by rounding error alone."""
    if sparse.issparse(X):
        scaler = StandardScaler(with_mean=False).fit(X.astype(np.float64))
        centre, variance = scaler.mean_, scaler.var_
    else:
        centre, parts = X.mean(axis=0, dtype=np.float64), list(blocks(*X.shape))
        centre += sum((X[part] - centre).sum(axis=0) for part in parts) / len(X)  # mends the sum's rounding
        variance = sum(((X[part] - centre) ** 2).sum(axis=0) for part in parts) / len(X)
    spread = np.sqrt(variance)
    return centre, np.where(spread > np.finfo(X.dtype).eps * np.abs(centre), spread, 0)


def checked_moments(X: Features) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(over="ignore", invalid="ignore"):
        centre, spread = column_moments(X)
    if not np.isfinite(spread).all() or not np.isfinite(centre).all():
        raise ValueError("X holds values so large (above 1e150) that their squares overflow; rescale it.")
    if not spread.any():
        raise ValueError("Every row of X is the same, so there is no distance to learn. Check the features.")
    return centre, spread


class Scaling(NamedTuple):
    """Columns whose `spread` is above a cap are scaled down to it, and constant ones get a weight of 0.

    A low cap standardises, which suits mixed units and blows up the noise in pixels. The cap is a posterior
    mean over `log_caps` (k,), from their `scores` (k, n) on held-out rows.
    """

    spread: np.ndarray
    log_caps: np.ndarray
    scores: np.ndarray
    log_prior: np.ndarray

    def log_cap(self, counts: np.ndarray | float = 1.0) -> float:
        return float(candidate_proba(self.scores, self.log_prior, counts) @ self.log_caps)

    @property
    def weights(self) -> np.ndarray:
        return _capped(self.spread, self.log_cap())

    def reweighing(self, X: Features, axes: np.ndarray) -> Reweigh | None:
        """Repeat the scaling on parts of the rows, as seen along axes (K, n_features)."""
        used, weights, whole = self.spread > 0, self.weights, self.log_cap()
        if self.log_caps.min() >= np.log(self.spread.max()):
            return None
        directions = axes[:, used] / weights[used]
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)

        def reweigh(part: np.ndarray, share: float, rng: np.random.Generator) -> Callable[[], np.ndarray]:
            # Judging each part would cost as much as its refit, so the whole's scores are bootstrapped.
            counts = rng.exponential(size=self.scores.shape[1])
            moved = (self.log_cap(counts) - whole) / np.sqrt(share)
            # A rare column can be constant in a part, so its weight may at most double.
            own = _capped(np.maximum(column_moments(X[part])[1], self.spread / 2), whole + moved)
            return partial(_along, directions, own[used] / weights[used])

        return reweigh


def column_scaling(spread: np.ndarray, setting: str, make_scorer: Callable[[], Scorer]) -> Scaling:
    logs = np.log(spread[spread > 0])
    if setting != "auto" or np.ptp(logs) < 1e-6:
        log_cap = logs.min() - 1 if setting == "standard" else logs.max()
        return Scaling(spread, np.full(1, log_cap), np.zeros((1, 1)), np.zeros(1))
    log_caps, scorer = np.quantile(logs, _CAPS), make_scorer()
    shares = np.array([softmax(2 * np.minimum(logs, each)) for each in log_caps])
    scores = np.array([scorer(_capped(spread, each)) for each in log_caps])
    return Scaling(spread, log_caps, scores, -_AGAINST_ONE_COLUMN * (shares**2).sum(axis=1))


def _capped(spread: np.ndarray, log_cap: float) -> np.ndarray:
    """A column that is far above the cap is in other units, so it sinks further, to the median spread."""
    logs = np.log(np.where(spread > 0, spread, 1))
    excess, height = np.maximum(logs - log_cap, 0), max(log_cap - np.median(logs[spread > 0]), 0)
    sunk = -height * np.expm1(-((excess / _OTHER_UNITS) ** 2))
    return (spread > 0) / np.maximum(spread, np.exp(log_cap)) * np.exp(-sunk)


def _along(directions: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return (directions * factors) @ directions.T


def candidate_proba(
    scores: np.ndarray, log_prior: np.ndarray, counts: np.ndarray | float = 1.0
) -> np.ndarray:
    """Return the posterior (k,) over candidates, from each one's scores (k, n) on the same held-out rows.

    A paired z-score against the best candidate stands in for the likelihood ratio. Rows count `counts` times.
    """
    losses = scores[(scores * counts).sum(axis=1).argmax()] - scores
    squared_z = (losses * counts).sum(axis=1) ** 2 / np.maximum((losses**2 * counts).sum(axis=1), 1e-300)
    return softmax(log_prior - squared_z / 2)


def is_clear_gain(gains: np.ndarray) -> bool:
    return bool(gains.sum() > _SIGNIFICANT_Z * np.sqrt((gains**2).sum()))


@dataclass(frozen=True, eq=False)
class FullWidth:
    """Maps all the columns to the working rows' unit, with their total `variance` there.

    The `centre` only guards against rounding, and is 0 for sparse rows.
    """

    centre: np.ndarray
    weights: np.ndarray
    variance: float

    def __call__(self, X: Features) -> Features:
        return scaled(dense(X) - self.centre if self.centre.any() else X, self.weights)


def scaled(X: Features, weights: np.ndarray) -> Features:
    return X @ sparse.diags_array(weights) if sparse.issparse(X) else X * weights


def dense(X: Features) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def canonical_order(X: Features) -> np.ndarray:
    """Return an order of the columns that depends on neither their places nor their units.

    A random choice among columns in this order is then the same for every arrangement of one table.
    """
    head = X[:: max(1, X.shape[0] // _JUDGED_VALUES)]
    steps = head[1:] - head[:-1]
    rises = dense((steps > 0).astype(np.int8) - (steps < 0).astype(np.int8))
    return np.lexsort(rises[::-1]) if len(rises) else np.arange(X.shape[1])


def snapped(rows: np.ndarray) -> np.ndarray:
    """Round values of about 1 to a fine grid, in place.

    That removes the rounding errors that depend on the input's layout, shift and units. They would otherwise
    decide between neighbours that are equally far, and through them the metric.
    """
    rows *= _GRID
    np.rint(rows, out=rows)
    rows /= _GRID
    return rows


def skewness(columns: np.ndarray) -> np.ndarray:
    """Return it for each column, in whatever units; 0 for a constant one."""
    centred = columns - columns.mean(axis=0, dtype=float)
    centred /= np.maximum(np.abs(centred).max(axis=0), 1e-300)
    squares = centred * centred
    return (squares * centred).mean(axis=0) / np.maximum(squares.mean(axis=0) ** 1.5, 1e-300)
