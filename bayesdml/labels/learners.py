"""Base learners that can leave a training row out of its own prediction: a vote, Gaussians, kernel ridge.

They learn from beliefs: an (n, C) matrix whose rows are probabilities of the true class.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, solve_triangular
from sklearn.metrics.pairwise import rbf_kernel

from bayesdml._types import Features
from bayesdml.features.kernels import similarities
from bayesdml.features.scaling import FullWidth, candidate_proba, dense
from bayesdml.numerics.blocks import blocks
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
    ballots = sparse.csr_array((weights.ravel(), np.maximum(neighbours, 0).ravel(), starts), shape)
    return dense(ballots @ beliefs)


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


_LANDMARKS, _KERNEL_ENTRIES = 1000, 100_000_000  # the kernel takes 400 MB at most
_RIDGE = 0.1  # it predicted held-out training labels best, over image, sensor and audio features
# Gamma times the total variance. Smooth classes suit the first, and clumps the others.
_SHARPNESSES = (0.35, 1.4, 6.0)
_AGAINST_SHARPNESS = 8.0  # nats of prior a step, since the vote already follows clumps fairly well
_TRIAL_ROWS = 500  # on which they are compared, at a tenth of the kernel's cost


class Inputs(NamedTuple):
    """Working rows (n, D), and the features X that `full_width` maps if those rows leave much of them out.

    The rows' `groups` and their `nearest` neighbours are there if they are known.
    """

    rows: np.ndarray
    X: Features | None = None
    full_width: FullWidth | None = None
    groups: np.ndarray | None = None
    nearest: np.ndarray | None = None

    def at(self, part: np.ndarray | slice) -> "Inputs":
        X, groups = (None if each is None else each[part] for each in (self.X, self.groups))
        return Inputs(self.rows[part], X, self.full_width, groups)


@dataclass(frozen=True, eq=False)
class KernelRidge:
    """Its squared distance to a landmark is the working rows', plus that over the full width if any."""

    landmarks: np.ndarray
    gamma: float
    coefficients: np.ndarray
    intercept: np.ndarray
    full_width: FullWidth | None = None
    wide_landmarks: Features | None = None

    def similarities(self, rows: np.ndarray, X: Features | None) -> np.ndarray:
        found = similarities(rows, self.landmarks, self.gamma)
        if self.full_width is not None:
            found *= rbf_kernel(self.full_width(X), self.wide_landmarks, self.gamma)
        return found

    def predict(self, rows: np.ndarray, X: Features | None) -> np.ndarray:
        return self.similarities(rows, X) @ self.coefficients + self.intercept


class KernelSmoother:
    """It is factorised once for any beliefs. A row is held out alone, or with those that share its `fold`."""

    def __init__(
        self, inputs: Inputs, gamma: float, rng: np.random.Generator, fold: np.ndarray | None = None
    ) -> None:
        n_rows = len(inputs.rows)
        marks = inputs.at(rng.permutation(n_rows)[: min(_LANDMARKS, _KERNEL_ENTRIES // n_rows)])
        size, wide = len(marks.rows), None if marks.full_width is None else marks.full_width(marks.X)
        self._kernel = KernelRidge(marks.rows, gamma, np.zeros(0), np.zeros(0), marks.full_width, wide)
        normal = _RIDGE * (self._kernel.similarities(*marks[:2]) + 1e-6 * np.eye(size))
        # Single precision is enough to store the kernel, but not to factorise it.
        self._basis = np.empty((n_rows, size), dtype=np.float32)
        parts = list(blocks(n_rows, size // 4))
        for part in parts:
            self._basis[part] = self._kernel.similarities(*inputs.at(part)[:2])
            normal += _gram(self._basis[part])
        self._root = np.linalg.cholesky(normal)
        for part in parts:
            whitened = solve_triangular(self._root, self._basis[part].T, lower=True, check_finite=False)
            self._basis[part] = whitened.T
        self._leverage = np.minimum(row_dot(self._basis, self._basis), 0.99)[:, None]
        folds = [] if fold is None else [np.flatnonzero(fold == each) for each in np.unique(fold)]
        identity = np.eye(size) * (1 + 1e-5)
        self._folds = [(each, cho_factor(identity - _gram(self._basis[each]))) for each in folds]

    def held_out(self, beliefs: np.ndarray) -> np.ndarray:
        """Return each row's prediction (n, C) from all the other rows' beliefs (n, C)."""
        intercept = beliefs.mean(axis=0)
        centred = (beliefs - intercept).astype(np.float32)
        projected = self._basis.T @ centred
        if not self._folds:
            return intercept + (self._basis @ projected - self._leverage * centred) / (1 - self._leverage)
        result = np.empty(beliefs.shape)
        for fold, root in self._folds:
            basis = self._basis[fold]
            result[fold] = intercept + basis @ cho_solve(root, projected - basis.T @ centred[fold])
        return result

    def fit(self, beliefs: np.ndarray) -> KernelRidge:
        intercept = beliefs.mean(axis=0)
        projected = self._basis.T @ (beliefs - intercept).astype(np.float32)
        coefficients = solve_triangular(self._root, projected, lower=True, trans="T")
        return replace(self._kernel, coefficients=coefficients, intercept=intercept)


def likely_gamma(
    inputs: Inputs, beliefs: sparse.csr_array, fold: np.ndarray | None, rng: np.random.Generator
) -> float:
    """Return gamma's posterior mean on the log scale, by how well each value predicts held-out beliefs."""
    radii = row_dot(inputs.rows, inputs.rows)
    variance = float(np.minimum(radii, np.quantile(radii, 0.99)).mean())
    variance += 0 if inputs.full_width is None else inputs.full_width.variance
    gammas, some = np.array(_SHARPNESSES) / max(variance, 1e-30), rng.permutation(len(radii))[:_TRIAL_ROWS]
    targets, fold = beliefs[some].toarray(), None if fold is None else fold[some]
    outputs = [KernelSmoother(inputs.at(some), each, rng, fold).held_out(targets) for each in gammas]
    # Squared error would reward a narrow kernel for merely shrinking its outputs.
    agreement = (np.clip(outputs, 0, 1) * targets).sum(axis=2)
    proba = candidate_proba(agreement, -_AGAINST_SHARPNESS * np.arange(len(gammas)))
    return float(np.exp(proba @ np.log(gammas)))


def _gram(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(float)
    return rows.T @ rows
