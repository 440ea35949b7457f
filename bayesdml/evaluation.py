"""Scores for a learned metric, and label noise to test one under. Every score is a fraction in [0, 1].

The scores use Euclidean distance, so pass rows that have been through `transform`.
"""

from typing import Any, Literal

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import average_precision_score, normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from bayesdml._settings import as_generator, check_choice, check_number

__all__ = [
    "clustering_accuracy",
    "clustering_nmi",
    "flip_labels",
    "knn_accuracy",
    "pair_average_precision",
    "retrieval_map",
]

_BLOCK_ENTRIES = 2**23  # 64 MB of distances at a time


def flip_labels(
    y: Any, rate: float, *, kind: Literal["uniform", "pair"] = "uniform", random_state: Any = None
) -> np.ndarray:
    """Return a copy of the labels (n,) in which exactly round(rate * n) random rows have another class.

    "uniform" draws the new class evenly from the others. "pair" sends each class to the next in sorted
    order, and the last to the first.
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


def knn_accuracy(X_train: Any, y_train: Any, X_test: Any, y_test: Any, n_neighbors: int = 3) -> float:
    """Return the share of test rows (m, d) that a vote of their nearest training rows (n, d) labels right."""
    X_test, X_train = _near_origin(X_test, X_train)
    return float(KNeighborsClassifier(n_neighbors).fit(X_train, y_train).score(X_test, y_test))


def retrieval_map(X_query: Any, y_query: Any, X_gallery: Any = None, y_gallery: Any = None) -> float:
    """Return the mean average precision of ranking the gallery (n, d) by distance from each query (m, d).

    A row is relevant if it has the query's label. Without a gallery, each query ranks the other queries.
    Queries with no relevant row are left out of the mean. Tied rows share the last of their ranks, as in
    scikit-learn's `average_precision_score`.
    """
    if (X_gallery is None) != (y_gallery is None):
        raise ValueError("Give both X_gallery and y_gallery, or neither.")
    leave_one_out = X_gallery is None
    if leave_one_out:
        X_gallery, y_gallery = X_query, y_query
    queries, gallery = _near_origin(X_query, X_gallery)
    y_query, y_gallery = column_or_1d(np.asarray(y_query)), column_or_1d(np.asarray(y_gallery))
    check_consistent_length(queries, y_query)
    check_consistent_length(gallery, y_gallery)

    gallery_norms = row_norms(gallery, squared=True)
    block = max(1, _BLOCK_ENTRIES // len(y_gallery))
    precisions = []
    for start in range(0, len(y_query), block):
        # The query's own norm is left out: it does not change the ranking.
        distances = safe_sparse_dot(-2 * queries[start : start + block], gallery.T, dense_output=True)
        distances += gallery_norms
        for query, row in enumerate(distances, start):
            relevant = y_gallery == y_query[query]
            if leave_one_out:
                relevant[query], row[query] = False, np.inf
            if relevant.any():
                hits = np.sort(row[relevant])
                ranks = np.searchsorted(np.sort(row[row <= hits[-1]]), hits, side="right")
                precisions.append(np.mean(np.searchsorted(hits, hits, side="right") / ranks))
    if not precisions:
        raise ValueError("No query has a row with its label to retrieve.")
    return float(np.mean(precisions))


def pair_average_precision(distances: Any, is_similar: Any) -> float:
    """Return the average precision of finding the similar pairs by ranking all pairs nearest first.

    Both arguments have shape (n,). `is_similar` holds booleans, 1 and 0, or 1 and -1.
    """
    is_similar = column_or_1d(np.asarray(is_similar))
    if not np.isin(is_similar, (-1, 0, 1)).all() or not (is_similar == 1).any():
        raise ValueError(
            "is_similar must hold booleans (or 1 and 0, or 1 and -1), at least one of them true."
        )
    return float(average_precision_score(is_similar == 1, -np.asarray(distances, dtype=float)))


def clustering_accuracy(y: Any, clusters: Any) -> float:
    """Return the accuracy of clusters (n,) under their best one-to-one match with the classes y (n,)."""
    check_consistent_length(y, clusters)
    counts = contingency_matrix(y, clusters)
    return float(counts[linear_sum_assignment(counts, maximize=True)].sum() / counts.sum())


def clustering_nmi(y: Any, clusters: Any) -> float:
    """Return the mutual information of classes (n,) and clusters (n,), over the larger of their entropies."""
    return float(normalized_mutual_info_score(y, clusters, average_method="max"))


def _near_origin(queries: Any, gallery: Any) -> tuple[Any, Any]:
    """Distances come from dot products, which lose their digits on rows far from the origin."""
    queries, gallery = (check_array(X, accept_sparse="csr", dtype=np.float64) for X in (queries, gallery))
    if queries.shape[1] != gallery.shape[1]:
        raise ValueError(f"One set of rows has {queries.shape[1]} features and the other {gallery.shape[1]}.")
    if sparse.issparse(queries) or sparse.issparse(gallery):
        return queries, gallery
    # A row rather than the mean, so that ties among whole numbers stay exact.
    return queries - gallery[0], gallery - gallery[0]
