"""A prior mean from the scatter within and between classes.

Triplets of near neighbours teach a metric to find the nearest row. Whole classes are ranked better by the
closed form of probabilistic LDA, which in turn forgets what the training classes do not need. So the prior
mean is a nearly Euclidean matrix plus a multiple of that form, and held-out rows choose the multiple.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from sklearn import config_context
from sklearn.metrics.pairwise import euclidean_distances

from bayesdml.numerics.splits import turns

# Shares of a sphere in the within-class covariance: much for the general part, little for the classes' own.
_GENERAL_SHRINKAGE, _CLASS_SHRINKAGE = 0.8, 0.1
# Held-out rows of the same classes cannot show what new classes would lose, so they may choose no more than
# 2, which cost held-out classes under a point of mAP. Held-out classes are free to.
_FOR_ROWS, _FOR_CLASSES = (0.0, 0.5, 1.0, 2.0), (0.0, 1.0, 2.0, 4.0, 10.0, 30.0)
_ENOUGH_CLASSES = 20  # to hold a quarter out, and have classes to confuse
_FOLDS, _SCORED_ROWS, _ROWS_PER_CLASS = 4, 400, 20  # comparisons are paired, so few rows settle them
_RECALL_WORTH = 2.0  # points of mAP that a point of recall at 1 is worth, since it moves so much less
_RESAMPLES = 200  # they fix the multiple to a few percent


def class_root(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray | None,
    rng: np.random.Generator,
    n_general: int | None = None,
    for_rows: Sequence[float] = _FOR_ROWS,
) -> np.ndarray:
    """Return R (D, r), where R R' is the matrix for rows (n, D) with class indices and weights (n,).

    Its general part uses the first `n_general` columns. It keeps the rows' total variance.
    """
    multiples, scores = np.array(_FOR_CLASSES if _has_many(labels) else for_rows), []
    for kept, held in folds(labels, groups, rng):
        parts = roots(rows[kept], labels[kept], weights[kept], n_general)
        general, special = (squared_distances(rows[held] @ root) for root in parts)
        scores.append([merits(general + each * special, labels[held]) for each in multiples.tolist()])
    general, special = roots(rows, labels, weights, n_general)
    multiple = _likely_best(multiples, scores, rng)
    return np.hstack([general, np.sqrt(multiple) * special]) / np.sqrt(1 + multiple)


def roots(
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    n_general: int | None,
    shrinkages: Sequence[float] = (_CLASS_SHRINKAGE,),
) -> list[np.ndarray]:
    """Return the roots of the general matrix, then of the classes' own at each shrinkage.

    Each keeps the rows' total variance.
    """
    membership = sparse.csr_array((weights, (labels, np.arange(len(rows)))))
    sizes, total = membership.sum(axis=1), weights.sum()
    means = (membership @ rows) / np.maximum(sizes, 1e-300)[:, None]
    residuals = (rows - means[labels]) * np.sqrt(weights / total)[:, None]
    within = residuals.T @ residuals
    offsets = (means - sizes @ means / total) * np.sqrt(sizes / total)[:, None]
    variance = np.trace(within) + np.sum(offsets**2)

    def whitening(within: np.ndarray, shrinkage: float) -> np.ndarray:
        identity, sphere = np.eye(len(within)), (np.trace(within) + 1e-9 * variance) / len(within) + 1e-30
        root = np.linalg.cholesky((1 - shrinkage) * within + shrinkage * sphere * identity)
        return solve_triangular(root, identity, lower=True).T

    general = whitening(within[:n_general, :n_general], _GENERAL_SHRINKAGE)
    general = np.pad(general, ((0, len(within) - len(general)), (0, 0)))

    def special(shrinkage: float) -> np.ndarray:
        """Each axis of the whitened class means counts by the share of its variance that is between them."""
        white = whitening(within, shrinkage)
        _, spreads, axes = np.linalg.svd(offsets[sizes > 0] @ white, full_matrices=False)
        return white @ (axes.T * (spreads / np.sqrt(1 + spreads**2)))

    return [
        root * np.sqrt(variance / max(np.sum(root * (within @ root)) + np.sum((offsets @ root) ** 2), 1e-300))
        for root in (general, *map(special, shrinkages))
    ]


def _has_many(labels: np.ndarray) -> bool:
    return bool(np.count_nonzero(np.bincount(labels) > 1) >= _ENOUGH_CLASSES)


def folds(
    labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield a mask of rows to learn from and the positions of others to score, until enough have been.

    Whole classes are held out where there are many, and otherwise whole groups, or rows.
    """
    by_class = _has_many(labels)
    units = labels if by_class else np.arange(len(labels)) if groups is None else groups
    turn = turns(units, rng)
    order, n_scored = rng.permutation(len(labels)), 0
    for fold in range(_FOLDS):
        kept = turn % _FOLDS != fold
        held = order[~kept[order]]
        if by_class:
            held = held[np.argsort(turn[held], kind="stable")]
            held = held[np.arange(len(held)) - np.searchsorted(turn[held], turn[held]) < _ROWS_PER_CLASS]
        held = held[:_SCORED_ROWS]
        held = held[np.bincount(labels[held])[labels[held]] > 1]
        if min(len(np.unique(labels[part])) for part in (kept, held)) > 1:
            yield kept, held
            if (n_scored := n_scored + len(held)) >= 0.9 * _SCORED_ROWS:
                return


def squared_distances(rows: np.ndarray) -> np.ndarray:
    with config_context(assume_finite=True, skip_parameter_validation=True):
        return euclidean_distances(rows, squared=True)


def precisions(distances: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's average precision among the others, and whether its nearest is a classmate."""
    np.fill_diagonal(distances, np.inf)
    # Sorting is far faster than argsort, so a distance's last bit carries whether it is to a classmate.
    keys = distances.astype(float, copy=False).view(np.int64) & ~1 | (labels == labels[:, None])
    keys.sort(axis=1)
    hits = (keys[:, :-1] & 1).astype(bool)
    shares = np.cumsum(hits, axis=1, dtype=np.float32) / np.arange(1, len(labels), dtype=np.float32)
    return (shares * hits).sum(axis=1) / hits.sum(axis=1), hits[:, 0]


def merits(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    average, is_found = precisions(distances, labels)
    return average + _RECALL_WORTH * is_found


def _likely_best(multiples: np.ndarray, scores: list[list[np.ndarray]], rng: np.random.Generator) -> float:
    """Average the winners over resamples of the scored rows, so that a near tie gives a value in between."""
    if not scores:
        return 1.0
    table = np.concatenate(scores, axis=1, dtype=float)
    totals = rng.exponential(size=(_RESAMPLES, table.shape[1])) @ table.T
    wins = totals >= totals.max(axis=1, keepdims=True) - 1e-6
    return float(np.expm1(np.mean(wins @ np.log1p(multiples) / wins.sum(axis=1))))
