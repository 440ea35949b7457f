"""A point estimate that is its own linear map, so that no (D, D) matrix is ever formed."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesdml._types import Features
from bayesdml.numerics.components import with_fixed_signs
from bayesdml.posterior.base import Posterior, Report


@dataclass(frozen=True, eq=False)
class PointProjection(Posterior):
    """The `factor` (rank, D), with what was chosen on the way to it in `hyperparameters`."""

    factor: np.ndarray
    report: Report
    hyperparameters: dict[str, Any]
    has_spread: ClassVar[bool] = False

    def is_sound(self, n_dims: int) -> bool:
        return bool(np.isfinite(self.factor).all())

    def root(self, rows: Features, n_components: int | None) -> tuple[np.ndarray, None]:
        """The diversity potential gives the factor's rows a meaning, so they are sorted and not rotated."""
        factor = self.factor[np.argsort(-(rows @ self.factor.T).var(axis=0))]
        return with_fixed_signs(factor, n_components), None
