"""Scores for a learned metric, and label noise to test one under. Every score is a fraction in [0, 1].

The scores use Euclidean distance, so pass rows that have been through `transform`.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import average_precision_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from bayesdml._checks import as_generator, check_choice, check_integer, check_number
from bayesdml._types import Features, RandomState, TableLike

__all__ = [
    "clustering_accuracy",
    "clustering_nmi",
    "flip_labels",
    "knn_accuracy",
    "map_at_r",
    "pair_average_precision",
    "recall_at_k",
    "retrieval_map",
]

_BLOCK_ENTRIES = 2**23  # 64 MB of distances at a time


def flip_labels(
    y: ArrayLike,
    rate: float,
    *,
    kind: Literal["uniform", "pair"] = "uniform",
    random_state: RandomState = None,
) -> np.ndarray:
    """Return a copy of the labels in which exactly round(rate * n) random rows have another class.

    Parameters
    ----------
    y : array-like of shape (n,)
        Labels of at least two classes.
    rate : float
        The share to change, from 0 to 1.
    kind : {"uniform", "pair"}
        "uniform" draws the new class evenly from the others. "pair" sends each class to the next in sorted
        order, and the last to the first.
    random_state : int, generator or None
        Fixes the rows and their new classes.

    Returns
    -------
    ndarray of shape (n,)

    Examples
    --------
    >>> from bayesdml.evaluation import flip_labels
    >>> y = ["cat", "dog", "eel", "cat"]
    >>> int((flip_labels(y, 0.5, random_state=0) != y).sum())
    2
    >>> flip_labels(y, 1, kind="pair").tolist()
    ['dog', 'eel', 'cat', 'dog']
    """
    rate = 1.0 if rate == 1 else check_number("rate", rate, 0, 1, include_low=True)
    check_choice("kind", kind, ("uniform", "pair"))
    classes, codes = np.unique(column_or_1d(np.asarray(y)), return_inverse=True)
    if len(classes) < 2:
        raise ValueError("y needs at least two classes for a label to be flipped.")
    rng = as_generator(random_state)
    rows = rng.choice(len(codes), round(rate * len(codes)), replace=False)
    shift = rng.integers(1, len(classes), len(rows)) if kind == "uniform" else 1
    codes[rows] = (codes[rows] + shift) % len(classes)
    return classes[codes]


def knn_accuracy(
    X_train: TableLike, y_train: ArrayLike, X_test: TableLike, y_test: ArrayLike, n_neighbors: int = 3
) -> float:
    """Return the share of test rows that a vote of their nearest training rows labels right.

    Parameters
    ----------
    X_train, y_train : array-like of shapes (n, d) and (n,)
        The rows that vote, dense or sparse, and their labels.
    X_test, y_test : array-like of shapes (m, d) and (m,)
        The rows to label, and their true labels.
    n_neighbors : int
        The rows in each vote.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import knn_accuracy
    >>> knn_accuracy([[0], [1], [8], [9]], ["a", "a", "b", "b"], [[2], [7]], ["a", "a"])
    0.5
    """
    X_test, X_train = _near_origin(X_test, X_train)
    return float(KNeighborsClassifier(n_neighbors).fit(X_train, y_train).score(X_test, y_test))


def retrieval_map(
    X_query: TableLike,
    y_query: ArrayLike,
    X_gallery: TableLike | None = None,
    y_gallery: ArrayLike | None = None,
) -> float:
    """Return the mean average precision of ranking the gallery by distance from each query.

    A row is relevant if it has the query's label. Queries with no relevant row are left out of the mean. Tied
    rows share the last of their ranks, as in scikit-learn's `average_precision_score`.

    Parameters
    ----------
    X_query, y_query : array-like of shapes (m, d) and (m,)
        The queries, dense or sparse, and their labels.
    X_gallery, y_gallery : array-like of shapes (n, d) and (n,), or None
        The rows to rank, and their labels. Without them, each query ranks the other queries.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import retrieval_map
    >>> retrieval_map([[0]], ["a"], [[1], [2], [3]], ["b", "a", "b"])  # the one match is second
    0.5
    """
    ranked = _ranks_of_relevant(X_query, y_query, X_gallery, y_gallery)
    return float(np.mean([np.mean(np.searchsorted(ranks, ranks, side="right") / ranks) for ranks in ranked]))


def map_at_r(
    X_query: TableLike,
    y_query: ArrayLike,
    X_gallery: TableLike | None = None,
    y_gallery: ArrayLike | None = None,
) -> float:
    """Return MAP@R: average precision within the first R rows, for a query with R relevant rows.

    A relevant row further down counts as 0. It rewards both near neighbours and whole classes.

    Parameters
    ----------
    X_query, y_query, X_gallery, y_gallery
        As for `retrieval_map`.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import map_at_r
    >>> map_at_r([[0]], ["a"], [[1], [2], [3]], ["a", "b", "a"])  # one of two matches is in the first two
    0.5
    """
    scores = [
        np.mean((ranks <= len(ranks)) * np.searchsorted(ranks, ranks, side="right") / ranks)
        for ranks in _ranks_of_relevant(X_query, y_query, X_gallery, y_gallery)
    ]
    return float(np.mean(scores))


def recall_at_k(
    X_query: TableLike,
    y_query: ArrayLike,
    X_gallery: TableLike | None = None,
    y_gallery: ArrayLike | None = None,
    *,
    k: int = 1,
) -> float:
    """Return the share of queries with a relevant row among their k nearest.

    Parameters
    ----------
    X_query, y_query, X_gallery, y_gallery
        As for `retrieval_map`, whose rule for ties holds too.
    k : int
        How many rows count.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import recall_at_k
    >>> recall_at_k([[0], [4]], ["a", "a"], [[1], [2], [3]], ["a", "b", "b"], k=2)
    0.5
    """
    k, ranked = check_integer("k", k), _ranks_of_relevant(X_query, y_query, X_gallery, y_gallery)
    return float(np.mean([ranks[0] <= k for ranks in ranked]))


def _ranks_of_relevant(
    X_query: TableLike, y_query: ArrayLike, X_gallery: TableLike | None, y_gallery: ArrayLike | None
) -> Iterator[np.ndarray]:
    """Yield, for each query that has relevant rows, their ranks from 1 in rising order."""
    if (X_gallery is None) != (y_gallery is None):
        raise ValueError("Give both X_gallery and y_gallery, or neither.")
    leave_one_out = X_gallery is None
    queries, gallery = _near_origin(X_query, X_query if leave_one_out else X_gallery)
    wanted, labels = (column_or_1d(np.asarray(y)) for y in (y_query, y_query if leave_one_out else y_gallery))
    check_consistent_length(queries, wanted)
    check_consistent_length(gallery, labels)

    gallery_norms, any_found = row_norms(gallery, squared=True), False
    block = max(1, _BLOCK_ENTRIES // len(labels))
    for start in range(0, len(wanted), block):
        # The query's own norm is left out: it does not change the ranking.
        distances = safe_sparse_dot(-2 * queries[start : start + block], gallery.T, dense_output=True)
        distances += gallery_norms
        for query, row in enumerate(distances, start):
            relevant = labels == wanted[query]
            if leave_one_out:
                relevant[query], row[query] = False, np.inf
            if relevant.any():
                hits, any_found = np.sort(row[relevant]), True
                yield np.searchsorted(np.sort(row[row <= hits[-1]]), hits, side="right")
    if not any_found:
        raise ValueError("No query has a row with its label to retrieve.")


def pair_average_precision(distances: ArrayLike, is_similar: ArrayLike) -> float:
    """Return the average precision of finding the similar pairs by ranking all pairs nearest first.

    Parameters
    ----------
    distances : array-like of shape (n,)
        One distance per pair, squared or not.
    is_similar : array-like of shape (n,)
        Booleans, 1 and 0, or 1 and -1. At least one pair must be similar.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import pair_average_precision
    >>> pair_average_precision([0.1, 0.2, 0.3, 0.4], [True, False, False, True])  # (1/1 + 2/4) / 2
    0.75
    """
    flags = column_or_1d(np.asarray(is_similar))
    if not np.isin(flags, (-1, 0, 1)).all() or not (flags == 1).any():
        raise ValueError(
            "is_similar must hold booleans (or 1 and 0, or 1 and -1), at least one of them true."
        )
    return float(average_precision_score(flags == 1, -np.asarray(distances, dtype=float)))


def clustering_accuracy(y: ArrayLike, clusters: ArrayLike) -> float:
    """Return the accuracy of clusters under their best one-to-one match with the classes.

    Parameters
    ----------
    y : array-like of shape (n,)
        The classes.
    clusters : array-like of shape (n,)
        Each row's cluster, under any names.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import clustering_accuracy
    >>> clustering_accuracy(["a", "a", "b", "b"], [1, 1, 1, 0])
    0.75
    """
    check_consistent_length(y, clusters)
    counts = contingency_matrix(y, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def clustering_nmi(y: ArrayLike, clusters: ArrayLike) -> float:
    """Return the mutual information of classes and clusters, over the larger of their entropies.

    Parameters
    ----------
    y : array-like of shape (n,)
        The classes.
    clusters : array-like of shape (n,)
        Each row's cluster, under any names.

    Returns
    -------
    float

    Examples
    --------
    >>> from bayesdml.evaluation import clustering_nmi
    >>> round(clustering_nmi(["a", "a", "b", "b"], [0, 1, 2, 3]), 3)  # one bit of the clusters' two
    0.5
    """
    return float(normalized_mutual_info_score(y, clusters, average_method="max"))


def _near_origin(first: TableLike, second: TableLike) -> tuple[Features, Features]:
    """Distances come from dot products, which lose their digits on rows far from the origin."""
    queries, gallery = (check_array(X, accept_sparse="csr", dtype=np.float64) for X in (first, second))
    if queries.shape[1] != gallery.shape[1]:
        raise ValueError(f"One set of rows has {queries.shape[1]} features and the other {gallery.shape[1]}.")
    if sparse.issparse(queries) or sparse.issparse(gallery):
        return queries, gallery
    # A row rather than the mean, so that ties among whole numbers stay exact.
    return queries - gallery[0], gallery - gallery[0]
