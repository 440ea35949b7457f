"""Triplets, kept as row indices with weights."""

from typing import NamedTuple

import numpy as np

from bayesdml.numerics import neighbours


class Triplets(NamedTuple):
    """Groups of triplets: anchor i should be closer to each of its targets than to each of its impostors.

    Attributes
    ----------
    anchors : (n,) row indices
    targets : (n, k) row indices
    impostors : (n, m) row indices
    weights : (n, k, m), the power to which each triplet's likelihood is raised; 0 leaves it out
    """

    anchors: np.ndarray
    targets: np.ndarray
    impostors: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_indices(cls, indices: np.ndarray, weights: np.ndarray | float = 1.0) -> "Triplets":
        """Build from rows (n, 3) of (anchor, closer, farther) and their weights, (n,) or one number."""
        indices = np.asarray(indices, dtype=np.int32)
        weights = np.full(len(indices), weights, dtype=np.float32)
        return cls(indices[:, 0], indices[:, 1:2], indices[:, 2:], weights[:, None, None])

    def take(self, chosen: np.ndarray | slice) -> "Triplets":
        return Triplets(*(part[chosen] for part in self))

    def to_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the triplets of positive weight as rows (t, 3), and their weights (t,)."""
        return indices_at(self, np.flatnonzero(self.weights)), self.weights[self.weights > 0]


def indices_at(triplets: Triplets, flat: np.ndarray) -> np.ndarray:
    """Return the rows (t, 3) of the triplets at these positions of weights.ravel()."""
    i, j, l = np.unravel_index(flat, triplets.weights.shape)  # noqa: E741
    return np.stack([triplets.anchors[i], triplets.targets[i, j], triplets.impostors[i, l]], axis=1)


def edges(rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a = x_i - x_j and b = x_i - x_l, each (..., D), for triplets (..., 3)."""
    anchors = rows[indices[..., 0]]
    return anchors - rows[indices[..., 1]], anchors - rows[indices[..., 2]]


def euclidean_gaps(rows: np.ndarray, triplets: Triplets) -> np.ndarray:
    """Return |a|^2 - |b|^2, of shape (n, k, m)."""
    near = neighbours.squared_lengths(rows, triplets.anchors, triplets.targets)
    far = neighbours.squared_lengths(rows, triplets.anchors, triplets.impostors)
    return near[:, :, None] - far[:, None, :]
