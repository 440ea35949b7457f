"""What each value of `kernel=` puts around the linear working space.

A thousand kernel features each say little, so their principal axes would lose most of what they know. With
classes, the working axes are instead those of the prior mean in `scatter`, taken over all of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag, solve_triangular
from sklearn.preprocessing import normalize

from bayesdml._types import Features
from bayesdml.features import scatter
from bayesdml.features.principal import neighbour_unit
from bayesdml.features.scaling import candidate_proba, dense
from bayesdml.features.space import Affine, FeatureMap, Kernel, UnitAfter, WorkingSpace
from bayesdml.features.table.encoder import MOST_SEPARATE_NUMBERS
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot, unit_rows

_JITTER = 1e-6  # keeps the landmarks' kernel invertible when they are close together


def similarities(rows: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    exponents = rows @ (2 * gamma * landmarks.T)
    exponents -= gamma * row_dot(rows, rows)[:, None]
    exponents -= gamma * row_dot(landmarks, landmarks)
    return np.exp(np.clip(exponents, -60, 0, out=exponents), out=exponents)


def nystroem_map(landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return W (m, m) such that similarities @ W are features whose dot products approximate the kernel."""
    identity = np.eye(len(landmarks))
    root = np.linalg.cholesky(similarities(landmarks, landmarks, gamma) + _JITTER * identity)
    return solve_triangular(root, identity, lower=True).T


@dataclass(frozen=True, eq=False)
class UnitLength(FeatureMap):
    """Rows scaled to length 1, between which squared distance is twice one minus the cosine. Zero stays."""

    NAME = "cosine"

    def __call__(self, X: Features) -> Features:
        rows = X.astype(float)
        # Dividing by the largest entry first keeps the squares from overflowing.
        peaks = np.ravel(dense(abs(rows).max(axis=1)))
        return normalize(sparse.diags_array(1 / np.where(peaks > 0, peaks, 1)) @ rows)


class Cosine(Kernel):
    MAPS, first_maps = (UnitLength,), (UnitLength(),)


@dataclass(frozen=True, eq=False)
class Direction(UnitLength):
    """The same, but dense rows keep their precision, since embeddings may fill much of the memory."""

    NAME = "direction"

    def __call__(self, X: Features) -> Features:
        if sparse.issparse(X):
            return super().__call__(X)
        rows = np.empty(X.shape, np.result_type(X.dtype, np.float32))
        for block in blocks(*X.shape):
            scaled = X[block] / np.abs(X[block]).max(axis=1, keepdims=True, initial=1e-38).astype(float)
            rows[block] = unit_rows(scaled, scaled)
        return rows


_LENGTH_ROUNDING = 2 * float(np.finfo(np.float16).eps)  # of the entries, and of the length that divided them
_JUDGED_ROWS = 1000


def are_embeddings(X: Features) -> bool:
    """Whether the rows are wide, of unit length but for a few blemishes, and not one-hot or word counts."""
    if sparse.issparse(X) or X.shape[1] <= MOST_SEPARATE_NUMBERS:
        return False
    some = X[:: -(-len(X) // _JUDGED_ROWS)].clip(-2, 2).astype(float)
    is_unit = np.abs(np.sqrt(row_dot(some, some)) - 1) < _LENGTH_ROUNDING
    return bool(is_unit.mean() > 0.9 and np.mean(some != 0) > 0.25)


class Angles(Kernel):
    """Rows are compared by their angle about their centre, after the map."""

    MAPS: ClassVar[tuple[type[FeatureMap], ...]] = (UnitAfter,)
    is_angular = True

    def after_fit(
        self, linear: WorkingSpace, rows: np.ndarray, factor: np.ndarray
    ) -> tuple[WorkingSpace, np.ndarray]:
        unit = UnitAfter(linear.centre, factor @ linear.projection[: linear.n_dims])
        # The problem keeps the rows too, so this copy is a narrow one.
        scaled = np.empty(rows.shape, np.float32)
        for block in blocks(*rows.shape):
            scaled[block] = unit_rows(rows[block], rows[block, : linear.n_dims] @ factor.T)
        return WorkingSpace(0 * linear.centre, linear.projection, linear.n_dims, (*linear.maps, unit)), scaled


class Angular(Angles):
    """Centring would turn a row's length into a direction, so that goes first, as it does under cosine."""

    MAPS, first_maps = (Direction, UnitAfter), (Direction(),)


_MOST_LANDMARKS = 1000  # a fit's cost grows as their square; a third as many cost a point of mAP
_LINEAR_DIMS = 100  # the kernel is built on this many principal axes, even if the metric has fewer dimensions
# Over the total variance. Images and sensor data suit the widest, and a few curved columns a narrower one.
_GAMMAS = (0.5, 2.0, 8.0, 32.0)
_AGAINST_NARROWING = 2.0  # nats of prior a step, which a gain of two standard errors makes up for
_TRIAL_ROWS, _TRIAL_LANDMARKS = 1600, 300  # enough to tell widths apart, at a tenth of the cost
_MOST_ROWS = 20_000  # whose kernel features take 180 MB; the scatter of more is the same
_LINEAR_SHARE = 0.1  # of the kernel features' variance, that the linear ones get beside them
_FOR_ROWS = (0.0, 1.0, 2.0, 4.0)  # on new rows a kernel's discriminants shrink, so they may weigh more


@dataclass(frozen=True, eq=False)
class Landmarks(FeatureMap):
    """The rows, then exp(-gamma d^2) to each landmark. The first part keeps apart rows far from them all."""

    landmarks: np.ndarray
    gamma: float
    NAME = "landmarks"
    SHAPES: ClassVar = {"landmarks": ("_", "_"), "gamma": ()}

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.hstack([X, similarities(X, self.landmarks, self.gamma)])

    def gradients(self, X: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return the gradient (n, width) in each row of its features' product with a direction."""
        own, others = np.split(directions, [X.shape[1]], axis=1)
        others = others * similarities(X, self.landmarks, self.gamma)
        return own + 2 * self.gamma * (others @ self.landmarks - others.sum(axis=1, keepdims=True) * X)

    @property
    def n_landmarks(self) -> int:
        return len(self.landmarks)


class RBF(Kernel):
    MAPS, makes_features = (Affine, Landmarks), True

    def n_features(self, n_rows: int, n_columns: int) -> int:
        return min(n_rows, _MOST_LANDMARKS)

    def linear_dims(self, max_dims: int) -> int:
        return max(max_dims, _LINEAR_DIMS)

    def after_labels(
        self,
        linear: WorkingSpace,
        rows: np.ndarray,
        labels: np.ndarray | None,
        groups: np.ndarray | None,
        n_dims: int | None,
        seed: int,
    ) -> WorkingSpace:
        """Return a space whose spare axes are the linear ones."""
        rng, width = np.random.default_rng([seed, 5]), rows.shape[1]
        some = rng.permutation(len(rows))[:_MOST_ROWS]
        rows, variance = rows[some], row_dot(rows, rows).mean()
        if labels is not None:
            labels, groups = labels[some], None if groups is None else groups[some]
        gamma = _GAMMAS[1] if labels is None else _likely_gamma(rows / np.sqrt(variance), labels, groups, rng)
        gamma /= variance
        features = Landmarks(rows[:_MOST_LANDMARKS], gamma)
        encoded = features(rows)
        centre = encoded.mean(axis=0)
        encoded -= centre
        whitening = nystroem_map(features.landmarks, gamma)
        for block in blocks(*encoded.shape):
            encoded[block, width:] = encoded[block, width:] @ whitening
        scale = np.sqrt(_LINEAR_SHARE * row_dot(encoded[:, width:], encoded[:, width:]).mean() / variance)
        encoded[:, :width] *= scale
        if labels is None:
            root = np.eye(encoded.shape[1])
        else:
            root = scatter.class_root(encoded, labels, np.ones(len(labels)), groups, rng, width, _FOR_ROWS)
        mapped = encoded @ root
        variances, axes = np.linalg.eigh(mapped.T @ mapped)
        axes = axes[:, variances > 1e-10 * variances[-1]][:, ::-1][:, :n_dims]
        unit = neighbour_unit(mapped @ axes, rng)
        axes = block_diag(scale * np.eye(width), whitening) @ (root @ axes) / unit
        centre[:width] = 0  # so that the spare axes are the linear rows themselves
        maps = (*linear.maps, Affine(linear.centre, linear.projection[:width]), features)
        return WorkingSpace(centre, np.vstack([axes.T, np.eye(width, len(centre))]), axes.shape[1], maps)


def _likely_gamma(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> float:
    """Return gamma's posterior mean on the log scale, by how well its discriminants rank held-out rows."""
    rows, labels = rows[:_TRIAL_ROWS], labels[:_TRIAL_ROWS]
    folds = list(scatter.folds(labels, None if groups is None else groups[:_TRIAL_ROWS], rng))
    if not folds:
        return _GAMMAS[0]

    def merits(gamma: float) -> Iterator[np.ndarray]:
        landmarks = rows[:_TRIAL_LANDMARKS]
        features = similarities(rows, landmarks, gamma) @ nystroem_map(landmarks, gamma)
        for kept, held in folds:
            root = scatter.roots(features[kept], labels[kept], np.ones(kept.sum()), 1)[1]
            yield scatter.merits(scatter.squared_distances(features[held] @ root), labels[held])

    scores = np.array([np.concatenate(list(merits(each))) for each in _GAMMAS])
    log_prior = -_AGAINST_NARROWING * np.arange(len(_GAMMAS))
    return float(np.exp(candidate_proba(scores, log_prior) @ np.log(_GAMMAS)))


KERNELS: dict[str, Kernel] = {"rbf": RBF(), "cosine": Cosine(), "angular": Angular()}
