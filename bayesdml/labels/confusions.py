"""Confusion matrices T[true, given], kept as sparse expected counts and a Dirichlet prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# Pseudo-counts per entry of the pooled T. Many suit flips that ignore the class, few suit flips between
# pairs.
STRENGTHS = (1.0, 3.0, 10.0, 30.0, 300.0)
# Pseudo-counts per row of an annotator's T. Few suit annotators with habits of their own.
ANNOTATOR_STRENGTHS = (3.0, 10.0, 30.0, 300.0)


@dataclass(frozen=True, eq=False)
class Confusion:
    """The posterior mean of T. The prior's centre flips a label with probability `rate`, to another class
    drawn by its share of the given labels. A fixed rate holds for every class."""

    counts: sparse.csr_array
    shares: np.ndarray
    rate: float
    is_fixed: bool
    strength: float

    def matrix(self) -> np.ndarray:
        counts, agree = self.counts.toarray(), np.eye(len(self.shares), dtype=bool)
        sums = counts.sum(axis=1, keepdims=True), np.diag(counts)[:, None]
        flips = self.shares / (1 - self.shares[:, None])
        return entries(agree, flips, counts, *sums, self.rate, self.is_fixed, self.strength * len(agree))[0]


@dataclass(frozen=True, eq=False)
class Annotators:
    """Per annotator: a name, the answers given, the expected share that is right, and its 90% interval (2,
    a).

    `counts` (a, C * C) holds each one's expected confusions, row by row.
    """

    names: np.ndarray
    n_answers: np.ndarray
    accuracy: np.ndarray
    interval: np.ndarray
    counts: sparse.csr_array
    strength: float

    def matrix(self, position: int, pooled: np.ndarray) -> np.ndarray:
        """Return one annotator's T, given the pooled one."""
        counts, error = self.counts[[position]].toarray().reshape(pooled.shape), 1 - np.diag(pooled)[:, None]
        totals = counts.sum(axis=1, keepdims=True)
        own, usual = np.clip(
            [1 - self.accuracy[position], np.average(error, weights=totals + 1e-3)], 1e-9, 1 - 1e-9
        )
        prior = with_odds(
            pooled, error, np.eye(len(pooled), dtype=bool), own / (1 - own) * (1 - usual) / usual
        )[0]
        return (counts + self.strength * prior) / (totals + self.strength)


def entries(
    agree: np.ndarray,
    flips: np.ndarray,
    counts: np.ndarray,
    totals: np.ndarray,
    right: np.ndarray,
    rate: float,
    is_fixed: bool,
    pseudo_counts: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' diagonal entries, from their counts and their rows' sums."""
    if is_fixed:
        pseudo_counts, stays = max(pseudo_counts * rate, 1e-9), np.full(totals.shape, 1 - rate)
        moves = rate * (counts + pseudo_counts * flips) / (np.maximum(totals - right, 0) + pseudo_counts)
    else:
        stays = (right + pseudo_counts * (1 - rate)) / (totals + pseudo_counts)
        moves = (counts + pseudo_counts * rate * flips) / (totals + pseudo_counts)
    return np.where(agree, stays, moves), stays


def with_odds(
    proba: np.ndarray, error: np.ndarray, agree: np.ndarray, odds: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' error rates, once the odds of an error are multiplied by `odds`."""
    total = 1 + (odds - 1) * error
    return np.where(agree, proba, odds * proba) / total, odds * error / total
