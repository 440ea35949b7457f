"""Pairs of rows, held as (m, 2) positions: drawing them from labels, and sums over them."""

import numpy as np
from scipy import sparse

from bayesdml._types import Array
from bayesdml.numerics.trials import Trials

_BLOCK_ENTRIES = 2**15  # differences are formed in blocks that stay in the processor's cache


def sample_pairs(codes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` similar and `count` dissimilar pairs, or all of a kind where there are no more.

    Each kind is drawn evenly and without repeats from all such pairs. `codes` (n,) are class numbers.
    """
    order = np.argsort(codes, kind="stable")
    class_end = np.searchsorted(codes[order], codes[order], side="right")
    similar = _sample_ranges(np.arange(1, len(codes) + 1), class_end, count, rng)
    dissimilar = _sample_ranges(class_end, np.full(len(codes), len(codes)), count, rng)
    return order[similar], order[dissimilar]


def _sample_ranges(start: np.ndarray, stop: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the pairs (i, j) with start[i] <= j < stop[i], by numbering rather than listing them."""
    ends = np.cumsum(stop - start, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    numbers = np.arange(total) if total <= count else np.sort(rng.choice(total, count, replace=False))
    first = np.searchsorted(ends, numbers, side="right")
    return np.stack([first, stop[first] - (ends[first] - numbers)], axis=1)


def balanced_trials(similar: Array, dissimilar: Array) -> Trials:
    """Return them as trials, in NumPy or JAX, with a weight of a half shared among each kind."""
    counts = np.array([len(similar), len(dissimilar)])
    pairs = similar.__array_namespace__().concat([similar, dissimilar])
    return Trials(pairs[:, None], np.repeat([[1], [0]], counts, axis=0), np.repeat(0.5 / counts, counts), {})


def squared_distances(Z: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the squared distance (m,) within each pair of rows of Z (n, k)."""
    distances = np.empty(len(pairs))
    block = max(1, _BLOCK_ENTRIES // Z.shape[1])
    for start in range(0, len(pairs), block):
        first, second = pairs[start : start + block].T
        differences = Z.take(first, axis=0)
        differences -= Z.take(second, axis=0)
        distances[start : start + block] = np.einsum("ij,ij->i", differences, differences)
    return distances


def incidence(pairs: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return the sparse B (m, n) for which B @ Z holds each pair's difference."""
    signs = np.tile([1.0, -1.0], len(pairs))
    return sparse.csr_array((signs, pairs.flatten(), 2 * np.arange(len(pairs) + 1)), (len(pairs), n_rows))


def laplacian(pairs: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return the sparse L (n, n) for which Z.T @ L @ Z is the mean outer product of the differences."""
    B = incidence(pairs, n_rows)
    return sparse.csr_array(B.T @ B / len(pairs))


def laplacian_product(pairs: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Return B.T @ B @ Z (n, k) for pairs that are used once, when building the matrix would not pay."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (len(Z), len(Z)))
    degrees = np.bincount(pairs.ravel(), minlength=len(Z))
    return degrees[:, None] * Z - (links @ Z).reshape(Z.shape) - (links.T @ Z).reshape(Z.shape)
