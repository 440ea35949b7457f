"""Confusion matrices T[true, given], kept as sparse expected counts and a Dirichlet prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# Pseudo-counts per entry of the pooled T. Many suit flips that ignore the class, few suit flips between
# pairs.
STRENGTHS = (1.0, 3.0, 10.0, 30.0, 300.0)
# Errors at the common rate that each class's own rate starts with. The first gives a prior spread of 75% of
# that rate. A fixed number of rows would let a low rate fall to 0 in every class that shows few errors.
RATE_ERRORS = (1.3, 8.0, 300.0)
# A few classes cannot show that their rates are alike, so the first holds until many do. These are log odds.
RATE_ERRORS_PRIOR = (0.0, -3.0, -3.0)
# Pseudo-counts per row of an annotator's T. Few suit annotators with habits of their own.
ANNOTATOR_STRENGTHS = (3.0, 10.0, 30.0, 300.0)


@dataclass(frozen=True, eq=False)
class Confusion:
    """The posterior mean of T. The prior's centre flips a label with probability `rate`, to another class
    drawn by its `shares`. A fixed rate holds for every class."""

    counts: sparse.csr_array
    shares: np.ndarray
    rate: float
    is_fixed: bool
    strength: float
    rate_strength: float | None = None

    def matrix(self) -> np.ndarray:
        counts, agree = self.counts.toarray(), np.eye(len(self.shares), dtype=bool)
        sums = counts.sum(axis=1, keepdims=True), np.diag(counts)[:, None]
        flips = self.shares / (1 - self.shares[:, None])
        pseudo_counts = self.strength * len(agree)
        rate_counts = np.inf if self.is_fixed else self.rate_strength or pseudo_counts
        return entries(agree, flips, counts, *sums, self.rate, rate_counts, pseudo_counts)[0]


@dataclass(frozen=True, eq=False)
class Annotators:
    """Per annotator: a name, the answers given, the expected share that is right, and its 90% interval (2,
    a).

    `counts` (a, C * C) holds each one's expected confusions, row by row, and `strength` is their prior's, for
    all or for each.
    """

    names: np.ndarray
    n_answers: np.ndarray
    accuracy: np.ndarray
    interval: np.ndarray
    counts: sparse.csr_array
    strength: float
    own_strengths: np.ndarray | None = None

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
        strength = self.strength if self.own_strengths is None else self.own_strengths[position]
        return (counts + strength * prior) / (totals + strength)


def entries(
    agree: np.ndarray,
    flips: np.ndarray | float,
    counts: np.ndarray,
    totals: np.ndarray,
    right: np.ndarray,
    rate: float,
    rate_counts: float,
    pseudo_counts: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' error rates, from their counts and their rows' sums.

    A class's rate is shrunk to the common `rate` by `rate_counts`, and where its errors go is shrunk to
    `flips` by as many of the `pseudo_counts` as are errors.
    """
    wrong, pseudo_errors = np.maximum(totals - right, 0), max(pseudo_counts * rate, 1e-9)
    error = rate + (wrong - rate * totals) / (totals + rate_counts)
    return np.where(
        agree, 1 - error, error * (counts + pseudo_errors * flips) / (wrong + pseudo_errors)
    ), error


def with_odds(
    proba: np.ndarray, error: np.ndarray, agree: np.ndarray, odds: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' error rates, once the odds of an error are multiplied by `odds`."""
    total = 1 + (odds - 1) * error
    return np.where(agree, proba, odds * proba) / total, odds * error / total
