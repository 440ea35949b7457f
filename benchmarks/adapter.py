"""What users write: a linear map from the identity, on an in-batch softmax of cosines, by Adam."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

TEMPERATURE, RATE, BATCH, STEPS = 0.05, 1e-3, 256, 100
# From a generator to the positions of a batch's queries and of their matches, and which are of one family.
Draw = Callable[[np.random.Generator], tuple[np.ndarray, np.ndarray, np.ndarray]]


def from_matches(pairs: np.ndarray) -> Draw:
    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        first, second = pairs[rng.permutation(len(pairs))[:BATCH]].T
        return first, second, np.equal.outer(first, first) | np.equal.outer(second, second)

    return draw


def from_labels(y: np.ndarray) -> Draw:
    """Each row of a batch is matched with a random classmate."""
    order, sizes = np.argsort(y, kind="stable"), np.bincount(y)
    starts = np.cumsum(sizes) - sizes

    def draw(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        at = rng.permutation(len(y))[:BATCH]
        own = y[order[at]]
        step = rng.integers(1, np.maximum(sizes[own], 2))
        return (
            order[at],
            order[starts[own] + (at - starts[own] + step) % sizes[own]],
            np.equal.outer(own, own),
        )

    return draw


def adapter(X: np.ndarray, draw: Draw, seed: int, steps: int = STEPS) -> np.ndarray:
    """Return W, where the cosine of rows X @ W is the learned similarity."""
    X, rng = X.astype(np.float32), np.random.default_rng(seed)
    W = np.eye(X.shape[1], dtype=np.float32)
    mean, square = np.zeros_like(W), np.zeros_like(W)
    for step in range(1, steps + 1):
        first, second, is_related = draw(rng)
        rows, own = X[np.append(first, second)], np.eye(len(first), dtype=np.float32)
        mapped = rows @ W
        lengths = np.linalg.norm(mapped, axis=1, keepdims=True)
        unit = mapped / lengths
        queries, matches = np.split(unit, 2)
        logits = np.where(is_related & (own == 0), -np.inf, queries @ matches.T / TEMPERATURE)
        slopes = (softmax(logits, axis=1) - own) / (TEMPERATURE * len(first))
        pulls = np.vstack([slopes @ matches, slopes.T @ queries])
        gradient = rows.T @ ((pulls - unit * (pulls * unit).sum(axis=1, keepdims=True)) / lengths)
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        W -= RATE * (mean / (1 - 0.9**step)) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    return W
