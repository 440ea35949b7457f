"""Minus the log density of `ddml_model`, and its gradient, in NumPy.

A pass projects the rows once and then visits the pairs: O(k (entries of X + pairs)), with no d x d matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml._types import Array, Features
from bayesdml.models.measures import VARIANCE_FLOOR
from bayesdml.numerics import devices
from bayesdml.numerics.pairs import laplacian, laplacian_product, squared_distances


@dataclass(frozen=True, eq=False)
class PairProblem:
    """Working features (n, d), dense or CSR, and the (m, 2) pairs among them."""

    X: Features
    similar: np.ndarray
    dissimilar: np.ndarray

    def project(self, projection: np.ndarray) -> np.ndarray:
        """Return X @ projection.T, (n, k). BLAS is twice as fast with the thin matrix on the left."""
        return np.ascontiguousarray((projection @ self.X.T).T)

    @cached_property
    def similar_laplacian(self) -> sparse.csr_array:
        return laplacian(self.similar, self.X.shape[0])

    @cached_property
    def dissimilar_laplacian(self) -> sparse.csr_array:
        return laplacian(self.dissimilar, self.X.shape[0])


class Penalty(NamedTuple):
    diversity: float
    prior_precision: float
    measure: str


class Solution(NamedTuple):
    projection: np.ndarray
    n_iter: int
    converged: bool


# From a penalty and a guess, the projection (k, d) that solved a similar problem, which it may ignore. What
# is costly and independent of the penalty is done once, when the minimiser is made.
Minimiser = Callable[[Penalty, np.ndarray | None], Solution]


def objective(projection: np.ndarray, problem: PairProblem, penalty: Penalty) -> tuple[float, np.ndarray]:
    """Return the value at the projection (k, d), and a subgradient (k, d)."""
    projected = problem.project(projection)
    pull = problem.similar_laplacian @ projected
    distances = squared_distances(projected, problem.dissimilar)
    inside_margin = distances < 1
    value = np.vdot(pull, projected) + np.maximum(1 - distances, 0).mean()
    pull -= laplacian_product(problem.dissimilar.compress(inside_margin, axis=0), projected) / len(distances)

    value += penalty.prior_precision / 2 * np.sum(projection**2)
    gradient = penalty.prior_precision * projection
    if penalty.diversity and penalty.measure == "volume":
        n, k = projected.shape
        projected -= projected.mean(axis=0)
        variances, axes = np.linalg.eigh(projected.T @ projected / n)
        variances = np.maximum(variances, 0) + VARIANCE_FLOOR
        value -= penalty.diversity * np.log(variances).mean()
        pull -= projected @ ((axes * (penalty.diversity / (n * k) / variances)) @ axes.T)
    elif penalty.diversity:
        with devices.precision(np.float64):
            spread, slope = map(np.asarray, _angle_value_and_grad(penalty.measure)(projection))
        value -= penalty.diversity * spread
        gradient -= penalty.diversity * slope
    gradient += 2 * (pull.T @ problem.X)
    return float(value), gradient


def scaled_to_margin(projection: np.ndarray, problem: PairProblem) -> np.ndarray:
    """Scale a starting point so that half of the dissimilar pairs lie inside the margin."""
    distances = squared_distances(problem.project(projection), problem.dissimilar)
    apart = distances[distances > 1e-12 * distances.max()]
    # Just inside: with the median pair on the kink, rounding would pick the subgradient, and so the path.
    return projection * np.sqrt(0.999 / np.median(apart)) if len(apart) else projection


def has_levelled_off(values: list[float], window: int, tol: float) -> bool:
    return len(values) > window and values[-window - 1] - values[-1] <= tol


@cache
def _angle_value_and_grad(measure: str) -> Callable[[np.ndarray], tuple[Array, Array]]:
    import jax

    from bayesdml.models.diversity import ANGLE_MEASURES

    return jax.jit(jax.value_and_grad(ANGLE_MEASURES[measure]))
