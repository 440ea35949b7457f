"""Feature maps, which compose, and the kernels that put them around the linear working space."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from scipy import sparse

from bayesdml._types import Features
from bayesdml.features.scaling import dense
from bayesdml.numerics.symmetric import unit_rows

if TYPE_CHECKING:
    from bayesdml.features.space import WorkingSpace


class FeatureMap:
    """A fitted function of rows. Implementations are frozen dataclasses of arrays and numbers."""

    # All that a model file needs: its name there, and each field's named dimensions, () for a number.
    NAME: ClassVar[str]
    SHAPES: ClassVar[dict[str, tuple[str, ...]]] = {}

    def __call__(self, X: Features) -> Features:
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
