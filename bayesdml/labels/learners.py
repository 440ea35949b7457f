"""Two base learners, a vote and class Gaussians, which can leave a training row out of its own prediction.

They learn from beliefs: an (n, C) matrix whose rows are probabilities of the true class.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import sparse

from bayesdml.features.scaling import dense
from bayesdml.numerics.devices import float_type
from bayesdml.numerics.symmetric import row_dot

Beliefs: TypeAlias = np.ndarray | sparse.csr_array

VOTERS = 20  # enough for the right class to win at 40% wrong labels
# These predicted held-out training labels best, over image, sensor and audio features. The temperature allows
# for classes that are not Gaussian.
_SHRINKAGE, _TEMPERATURE = 0.3, 3.0


def votes(neighbours: np.ndarray, beliefs: Beliefs) -> np.ndarray:
    """Average the beliefs of neighbours (q, k), nearest first and -1 where missing, into (q, C)."""
    weights = (neighbours >= 0) / (np.arange(neighbours.shape[1]) + 2)
    weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)
    starts = np.arange(len(neighbours) + 1) * neighbours.shape[1]
    shape = len(neighbours), beliefs.shape[0]
    return dense(
        sparse.csr_array((weights.ravel(), np.maximum(neighbours, 0).ravel(), starts), shape) @ beliefs
    )


@dataclass(frozen=True, eq=False)
class ClassGaussians:
    """One Gaussian per class, with a shared covariance that is shrunk towards a sphere."""

    whitening: np.ndarray
    means: np.ndarray
    counts: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, beliefs: Beliefs) -> "ClassGaussians":
        counts = beliefs.sum(axis=0)
        means = (beliefs.T @ rows) / np.maximum(counts, 1e-9)[:, None]
        total = rows.T @ rows
        within = (total - (means.T * counts) @ means) / len(rows)
        sphere = (np.trace(within) + 1e-9 * np.trace(total) / len(rows)) / len(within) + 1e-30
        root = np.linalg.cholesky((1 - _SHRINKAGE) * within + _SHRINKAGE * sphere * np.eye(len(within)))
        whitening = np.linalg.inv(root).T
        return cls(whitening, means @ whitening, counts)

    def predict(self, rows: np.ndarray, own: Beliefs | None = None) -> np.ndarray:
        """Return class probabilities (q, C). For training rows, `own` holds their beliefs, to be left out."""
        z = rows @ self.whitening
        # With thousands of classes these (q, C) arrays are the label model's main cost.
        dtype = np.float64 if own is None else float_type(z)
        means: np.ndarray = self.means.T.astype(dtype)
        distances = (-2 * z).astype(dtype) @ means
        distances += row_dot(self.means, self.means).astype(dtype)
        distances += row_dot(z, z).astype(dtype)[:, None]
        if own is not None:
            # Without the row, the covariance loses its residual (Sherman-Morrison), and each mean recedes.
            residuals, share = z - own @ self.means, (1 - _SHRINKAGE) / self.counts.sum()
            residuals *= np.sqrt(share / np.maximum(1 - share * row_dot(residuals, residuals), 0.1))[:, None]
            along = residuals.astype(dtype) @ means
            along -= row_dot(residuals, z).astype(dtype)[:, None]
            distances += np.square(along, out=along)
        # A mean of m rows is itself off by 1 / m of a row's variance.
        scores = distances * (-self.counts / (self.counts + 1) / (2 * _TEMPERATURE)).astype(dtype)
        scores[:, self.counts < 0.5] = -1e30
        if own is not None:
            entries = sparse.coo_array(own)
            at, count = entries.coords, self.counts[entries.coords[1]]
            rest = np.maximum(count - entries.data, 1e-9)
            held_out = distances[at] * count**2 / (rest * (rest + 1))
            scores[at] = np.maximum(np.where(rest < 0.5, -np.inf, -held_out / (2 * _TEMPERATURE)), -1e30)
        scores -= scores.max(axis=1, keepdims=True)
        probabilities = np.exp(np.maximum(scores, -50, out=scores), dtype=np.float32)
        return probabilities / probabilities.sum(axis=1, keepdims=True)
