"""From a few differences between refits to a Gaussian over the matrix.

In the basis where both the metric and the rows' covariance are diagonal, the diagonal holds each direction's
weight. A few weights can dominate every distance, and they move together, so they keep the covariance that
the refits show. The other entries turn the directions. Every distance averages over many of them, so they are
taken as independent, with a total that is matched to the variance seen on real pairs.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from bayesdml.fitting.result import Fit
from bayesdml.models.softmax import NearMean
from bayesdml.numerics.symmetric import contrast_variance, packed_size
from bayesdml.posterior.gaussian import StructuredGaussian

_LEVEL = 0.95  # the Gaussian stands in for Student's t, and agrees with it on the central 90% interval
_ENTRIES_TO_FIT_A_MATCH = 10
_RIDGE = 1e-6  # of the mean variance, so that the basis can be inverted
_TIE_BREAK = 1e-4  # of the mean weight: enough to order the axes that the metric ignores


class Split(NamedTuple):
    """The difference `gap` (K, K) between two refits over the root of 2, which varies as one of them does.

    `probes` (2, 2 m, K) are a and b for pairs of rows that neither saw, m near ones and then m random ones,
    whose squared distance moves as a' A a - b' A b does. Unless it is an angle, b is 0.
    `seen` (2 m,) is how much the two refits disagree on their squared distances, on the same scale. Each
    refit had this `share` of the whole fit's independent units.
    """

    gap: np.ndarray
    probes: np.ndarray
    seen: np.ndarray
    share: float


def spread_of(whole: Fit, splits: list[Split], rows: np.ndarray, held: float) -> StructuredGaussian:
    """Return the spread of a fit on all the rows, of which `rows` (n, K) are a sample.

    The refits show the share `held` of the variance between training sets.
    """
    spare = (0, rows.shape[1] - whole.space.n_dims)
    mean, metric = (np.pad(matrix, spare) for matrix in (whole.posterior.mean, whole.factor.T @ whole.factor))
    basis, inverse = _diagonalising(metric, rows)
    gaps = np.array([inverse @ split.gap @ inverse.T for split in splits])
    weights = np.einsum("sii->si", gaps).copy()
    probes = [split.probes @ basis for split in splits]
    unexplained = [
        split.seen - (a**2 - b**2) @ own for split, (a, b), own in zip(splits, probes, weights, strict=True)
    ]

    shares = np.array([split.share for split in splits])
    squares = gaps**2 * (1 - np.eye(len(metric)))
    shrinking = shares ** _power(whole, shares, [np.mean(each**2) for each in unexplained]) / held
    entries = np.tensordot(shrinking, squares, 1) / len(splits)
    implied = np.concatenate([contrast_variance(a, b, 2 * entries) for a, b in probes])
    seen = np.concatenate([factor * each**2 for factor, each in zip(shrinking, unexplained, strict=True)])
    if implied.any():
        entries *= seen.sum() / implied.sum()
    allowance = stdtrit(len(splits), _LEVEL) / ndtri(_LEVEL)
    factor = allowance * weights.T * np.sqrt(shrinking / len(splits))
    return StructuredGaussian(mean, entries, factor, report=whole.posterior.report, basis=basis)


def _diagonalising(metric: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return B and its inverse, where rows @ B are white and the metric is B diag(weights) B'."""
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    lengths = np.sqrt(np.maximum(variances, 0) + _RIDGE * variances.mean())
    root = axes * lengths
    # Ties and signs are settled, so that rounding in the rows cannot change the draws.
    turn = np.linalg.eigh(
        root.T @ (metric + _TIE_BREAK * np.diag(metric).mean() * np.eye(len(metric))) @ root
    )[1]
    basis = (axes / lengths) @ turn
    turn *= np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(len(basis))])
    return (axes / lengths) @ turn, (root @ turn).T


def _power(whole: Fit, shares: np.ndarray, variances: list[float]) -> float:
    """Return p, where variance falls as rows ** -p. It is 1 in the limit, and less for small classes.

    Below a half, the quarters are so small that their metrics have lost their shape, and say nothing of it.
    But a metric that only the evidence moves from its mean may vary no less for having more of it. While it
    has entries enough to fit every match, each further match adds to its variance.
    """
    is_near_mean = isinstance(whole.problem.model.prior, NearMean)
    n_entries, n_trials = packed_size(whole.space.n_dims), np.count_nonzero(whole.problem.triplets.weights)
    if is_near_mean and whole.labels is None and n_entries > _ENTRIES_TO_FIT_A_MATCH * n_trials:
        return -0.5
    if np.ptp(np.log(shares)) < 0.3 or min(variances) <= 0:
        return 1.0
    return float(np.clip(-np.polyfit(np.log(shares), np.log(variances), 1)[0], 0 if is_near_mean else 0.5, 1))
