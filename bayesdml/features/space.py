"""The working space, in which the metric is learned, and the feature maps that lead to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from bayesdml._types import Features
from bayesdml.features.scaling import FullWidth, Reweigh, dense
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import unit_rows


class FeatureMap:
    """A fitted function of rows. Implementations are frozen dataclasses of arrays and numbers."""

    # All that a model file needs: its name there, and each field's named dimensions, () for a number.
    NAME: ClassVar[str]
    SHAPES: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __call__(self, X: Features) -> Features:
        raise NotImplementedError

    def affine_part(self, X: Features) -> np.ndarray:
        """Return the mapped rows before they are scaled to unit length, if that is what it does."""
        raise NotImplementedError

    @property
    def n_landmarks(self) -> int:
        """The number of training rows that it holds."""
        return 0


@dataclass(frozen=True, eq=False)
class Affine(FeatureMap):
    """(X - centre) @ axes.T. Sparse rows stay sparse if the axes are."""

    centre: np.ndarray
    axes: Features
    NAME = "affine"
    SHAPES: ClassVar = {"centre": ("inputs",), "axes": ("_", "inputs")}

    def __call__(self, X: Features) -> Features:
        if not sparse.issparse(X):
            return (X - self.centre) @ self.axes.T
        if not sparse.issparse(self.axes):
            return X @ self.axes.T - self.centre @ self.axes.T
        shift = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(self.centre[None])
        return sparse.csr_array((X - shift) @ self.axes.T)


@dataclass(frozen=True, eq=False)
class UnitAfter(FeatureMap):
    """X - centre, divided by its length after the learned map. It is dense."""

    centre: np.ndarray
    components: np.ndarray
    NAME = "angular"
    SHAPES: ClassVar = {"centre": ("inputs",), "components": ("_", "inputs")}

    def __call__(self, X: Features) -> np.ndarray:
        centred = dense(X) - self.centre
        return unit_rows(centred, centred @ self.components.T)

    def affine_part(self, X: Features) -> np.ndarray:
        return (X - self.centre) @ self.components.T


class Kernel:
    """What a value of `kernel=` adds to a fit. This one adds nothing."""

    MAPS: ClassVar[tuple[type[FeatureMap], ...]] = ()
    # What the columns go through before they are scaled and turned to their principal axes.
    first_maps: tuple[FeatureMap, ...] = ()
    # Whether `after_labels` makes features that no other fit shares, along the axes of their own prior mean.
    makes_features = False
    # Whether the model compares the angles between rows.
    is_angular = False

    def n_features(self, n_rows: int, n_columns: int) -> int:
        """Return the most features that the metric can act on."""
        return n_columns

    def linear_dims(self, max_dims: int) -> int:
        """Return how many principal axes it is built on."""
        return max_dims

    def after_labels(
        self,
        linear: "WorkingSpace",
        rows: np.ndarray,
        labels: np.ndarray | None,
        groups: np.ndarray | None,
        n_dims: int | None,
        seed: int,
    ) -> "WorkingSpace":
        """Return the space that the metric is learned in, given independent rows (n, D) of the linear one."""
        return linear

    def after_fit(
        self, linear: "WorkingSpace", rows: np.ndarray, factor: np.ndarray
    ) -> tuple["WorkingSpace", np.ndarray]:
        """Return the space that queries use and the rows (n, K) in it, given the learned map (_, D)."""
        return linear, rows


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
            X = through(self.maps[:-1], X)
            return X, Affine(unit.centre, self.projection[: self.n_dims])(X)
        if self.n_landmarks:
            return X, rows[:, self.linear_axes]
        return self.encode(X), rows[:, : self.n_dims]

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

    `searched` are the same rows, dense, rounded and not too wide, where neighbours are looked for. `reweigh`
    repeats the columns' scaling on a part of the rows, and `variance_held` is the share that the K axes keep.
    `full_width` gives the label model what the searched axes leave out, and `class_mean` (D, D) is the
    prior's mean, if the evidence has suggested one.
    """

    space: WorkingSpace
    rows: Features
    searched: np.ndarray
    reweigh: Reweigh | None = None
    variance_held: float = 1.0
    full_width: FullWidth | None = None
    class_mean: np.ndarray | None = None

    @property
    def metric_rows(self) -> np.ndarray:
        """The rows (n, D) on the metric's own axes, rounded if they are the searched ones."""
        n_dims = self.space.n_dims
        return self.searched if self.searched.shape[1] == n_dims else self.rows[:, :n_dims]
