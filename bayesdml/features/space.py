"""The working space, in which the metric is learned."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml._types import Features
from bayesdml.features.maps import Affine, FeatureMap, UnitAfter
from bayesdml.features.scaling import dense
from bayesdml.numerics.blocks import blocks


@dataclass(frozen=True, eq=False)
class WorkingSpace:
    """Rows are (encode(X) - centre) @ projection.T, of shape (n, K), where `encode` chains the `maps`.

    The metric is learned on the first `n_dims` columns. The others are spare. They are the axes that another
    training set might have put among the first or, beside landmarks, the linear rows beneath them.
    """

    centre: np.ndarray
    projection: Features
    n_dims: int
    maps: tuple[FeatureMap, ...] = ()

    @property
    def is_linear(self) -> bool:
        return not self.maps

    @property
    def n_landmarks(self) -> int:
        """The number of training rows that the maps hold."""
        return sum(each.n_landmarks for each in self.maps)

    def encode(self, X: Features) -> Features:
        """Return the features that `centre` and `projection` refer to."""
        return through(self.maps, X)

    def embed(self, X: Features) -> Features:
        axes = Affine(self.centre, self.projection)
        if sparse.issparse(self.encode(X[:1])):
            return axes(self.encode(X))
        rows = np.empty((X.shape[0], self.projection.shape[0]))
        for block in blocks(X.shape[0], len(self.centre)):
            rows[block] = axes(self.encode(X[block]))
        return rows

    @property
    def linear_axes(self) -> slice:
        """Those of the K axes that a refit starts from."""
        return slice(self.n_dims if self.n_landmarks else 0, None)

    def label_inputs(self, X: Features, rows: np.ndarray) -> tuple[Features, np.ndarray]:
        """Return the features and the working rows that the label model was fitted on."""
        if self.maps and isinstance(unit := self.maps[-1], UnitAfter):
            return X, Affine(unit.centre, self.projection[: self.n_dims])(X)
        return (
            (X, rows[:, self.linear_axes]) if self.n_landmarks else (self.encode(X), rows[:, : self.n_dims])
        )

    def differences(self, A: Features, B: Features) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of embed(A) - embed(B). Subtracting first keeps equal rows at exactly 0."""
        both_sparse = sparse.issparse(A) and sparse.issparse(B) and sparse.issparse(self.encode(A[:1]))
        for block in blocks(A.shape[0], 2 * (len(self.projection) if both_sparse else self.centre.size)):
            left, right = self.encode(A[block]), self.encode(B[block])
            if both_sparse:
                offsets = sparse.csr_array(left.astype(float) - right)
                used = np.unique(offsets.indices)
                yield block, offsets[:, used] @ self.projection[:, used].T
            else:
                yield block, np.subtract(dense(left), dense(right), dtype=np.float64) @ self.projection.T


def through(maps: tuple[FeatureMap, ...], X: Features) -> Features:
    for each in maps:
        X = each(X)
    return X


class Mapped(NamedTuple):
    """A space with the training rows (n, K) in it.

    `searched` are the same rows, dense, rounded and not too wide, where neighbours are looked for.
    `reweigh` maps the positions of some rows to the (K, K) change of coordinates that their own column
    weights would make.
    """

    space: WorkingSpace
    rows: Features
    searched: np.ndarray
    reweigh: Callable[[np.ndarray], np.ndarray] | None = None
