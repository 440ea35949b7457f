"""What a fit may ask of the user's evidence, and how that scores a choice of column weights."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from bayesdml._types import Features
from bayesdml.features.scaling import Judge, scaled, snapped


class NoComparisonsError(ValueError):
    """The evidence holds nothing to learn from."""


class Evidence(ABC):
    """What the user knows about which of n rows are alike. Implementations are frozen dataclasses."""

    # Independent observations have a true likelihood, so their posterior needs no calibration by refits.
    is_independent: ClassVar[bool] = False
    # Copies and extreme rows have been dealt with already.
    is_screened: ClassVar[bool] = False

    def classes_of_rows(self) -> np.ndarray | None:
        """Return a class index per row, with -1 for none, if it speaks of classes."""
        return None

    def judged_pairs(self) -> np.ndarray | None:
        """Return (t, 3), two rows and 1 if they match or else 0, if it speaks of matches."""
        return None

    def units(self) -> np.ndarray | None:
        """Number the sets of rows that must stay together when it is split, if there are any."""
        return None

    @abstractmethod
    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        """Return what scores a choice of column weights for rows X (n, n_features) with this mean."""

    @abstractmethod
    def subset(self, part: np.ndarray) -> "Evidence":
        """Return what is known about the rows at these positions alone, numbered in this order."""


_JUDGED_ROWS = 1000  # their distances to each other take 8 MB
_JUDGED_NEIGHBOURS = 5  # as many as set the working unit


def judge_by_labels(X: Features, centre: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Judge:
    """Score rows by the share of their nearest neighbours that have their label."""
    labelled = rng.permutation(np.flatnonzero(labels >= 0))
    # Rows are taken 20 of a class at a time, so that with many classes they still have classmates.
    by_class = labelled[np.argsort(labels[labelled], kind="stable")]
    rank = np.arange(len(by_class)) - np.searchsorted(labels[by_class], labels[by_class])
    chosen = by_class[np.argsort(rank // 20, kind="stable")[:_JUDGED_ROWS]]
    sample, labels = X[chosen] if sparse.issparse(X) else X[chosen] - centre, labels[chosen]
    k, is_classmate = min(_JUDGED_NEIGHBOURS, len(chosen) - 1), labels == labels[:, None]

    def judge(weights: np.ndarray) -> np.ndarray:
        distances = euclidean_distances(_snapped(scaled(sample, weights)), squared=True)
        np.fill_diagonal(distances, np.inf)
        # All that tie with the last neighbour count, so that the order of the rows decides nothing.
        is_near = distances <= np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        return np.count_nonzero(is_near & is_classmate, axis=1) / np.count_nonzero(is_near, axis=1)

    return judge


def judge_by_triplets(X: Features, indices: np.ndarray, rng: np.random.Generator) -> Judge:
    """Score triplets (t, 3) by whether they are in the right order."""
    anchors, closer, farther = (X[i].astype(float) for i in rng.permutation(indices)[:_JUDGED_ROWS].T)
    near, far = anchors - closer, anchors - farther
    gaps = far.power(2) - near.power(2) if sparse.issparse(X) else far**2 - near**2
    return lambda weights: (gaps @ weights**2 > 0).astype(float)


def _snapped(rows: Features) -> Features:
    return snapped(rows / (rows.std() or 1)) if isinstance(rows, np.ndarray) else rows
