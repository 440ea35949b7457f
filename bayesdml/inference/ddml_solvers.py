"""DDML's objective, which is minus the log density of `ddml_model`, and two solvers for it.

A pass projects the rows once and then visits the pairs: O(k (entries of X + pairs)), with no d x d matrix.

The default solver is L-BFGS, in coordinates that whiten the quadratic terms. The other is Algorithm 1 of Xie
(2015), whose subgradient steps alternate between row norms and unit directions. The paper gives no start,
step sizes or stopping rule. Here the start is random, and each block takes steps of a set length, which grows
after a round that lowers the objective and shrinks after one that does not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse
from scipy.sparse import csgraph

from bayesdml._types import Array, Features
from bayesdml.models.base import VARIANCE_FLOOR
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import squared_distances


def laplacian(pairs: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return the sparse L (n, n) for which Z.T @ L @ Z is the mean outer product of the differences."""
    links = sparse.csr_array((np.full(len(pairs), 1 / len(pairs)), tuple(pairs.T)), (n_rows, n_rows))
    return sparse.csr_array(csgraph.laplacian(links + links.T))


def laplacian_product(pairs: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Return len(pairs) L @ Z (n, k) for pairs that are used once, when building L would not pay."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (len(Z), len(Z)))
    degrees = np.bincount(pairs.ravel(), minlength=len(Z))
    return degrees[:, None] * Z - (links @ Z).reshape(Z.shape) - (links.T @ Z).reshape(Z.shape)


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


_EXACT_WIDTH = 2048  # wider data are whitened along the leading axes only
_LEADING_AXES = 128  # beyond them the spectrum of text and pixels is nearly flat
_POWER_STEPS = 3  # the axes only precondition, so rough ones do
_BLOCK_COLUMNS = 128  # of the dense product with sparse rows
_MIN_RIDGE = 1e-6  # keeps the change of coordinates invertible under a flat prior; not in the objective
_WINDOW = 5  # steps, since one may gain nothing at a kink


def lbfgs_minimiser(
    problem: PairProblem, n_components: int, max_iter: int, tol: float, rng: np.random.Generator
) -> Minimiser:
    variances, axes, other_variance = _similar_spectrum(problem, rng)
    probe = rng.standard_normal((min(n_components + 10, len(axes)), len(axes)))

    def scatter_power(ridge: float, power: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return rows -> rows @ (similar-pair scatter + ridge)^power. The map is its own transpose."""
        elsewhere = (other_variance + ridge) ** power
        along_axes = (variances + ridge) ** power - elsewhere
        return lambda rows: elsewhere * rows + ((rows @ axes) * along_axes) @ axes.T

    def minimise(penalty: Penalty, guess: np.ndarray | None) -> Solution:
        # An angle measure is maximised by the final rotation, which changes no other term. Leaving it out
        # until then is exact, and spares L-BFGS its kinks.
        smooth = penalty if penalty.measure == "volume" else penalty._replace(diversity=0.0)
        ridge = max(penalty.prior_precision / 2, _MIN_RIDGE)
        whiten = scatter_power(ridge, -0.5)
        # Without the volume, a row that has collapsed in the guess is stationary and would stay collapsed.
        if guess is not None and smooth.diversity:
            start = scatter_power(ridge, 0.5)(guess)
        else:
            start = _start(problem, probe, n_components, whiten, ridge)
        values: list[float] = []

        def value_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = objective(whiten(flat.reshape(start.shape)), problem, smooth)
            return value, whiten(gradient).ravel()

        def stop_when_level(intermediate_result: optimize.OptimizeResult) -> None:
            values.append(intermediate_result.fun)
            if has_levelled_off(values, _WINDOW, tol):
                raise StopIteration

        result = optimize.minimize(
            value_and_gradient,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            callback=stop_when_level,
            options={"maxiter": max_iter, "maxfun": 25 * max_iter, "maxcor": 6, "gtol": 1e-10},
        )
        projection = whiten(result.x.reshape(start.shape))
        # A line search that finds no descent (status 2) has reached a kink of the hinge.
        converged = result.status != 1 and bool(np.isfinite(result.fun))
        if penalty.diversity:
            projection = _with_orthogonal_rows(projection)
        return Solution(projection, max(result.nit, 1), converged)

    return minimise


def _start(
    problem: PairProblem,
    probe: np.ndarray,
    n_components: int,
    whiten: Callable[[np.ndarray], np.ndarray],
    ridge: float,
) -> np.ndarray:
    """Start, in whitened coordinates, along the axes that best part dissimilar from similar pairs."""
    near, far = problem.similar_laplacian, problem.dissimilar_laplacian
    basis = _leading_subspace(lambda rows: whiten(_times_scatter(whiten(rows), problem, far)), probe)
    rows = whiten(basis)
    projected = problem.project(rows)
    ratios, mixtures = linalg.eigh(
        projected.T @ (far @ projected), projected.T @ (near @ projected) + ridge * rows @ rows.T
    )
    # No row starts at zero, which is a stationary point.
    lengths = np.sqrt(np.maximum(1 - 1 / np.maximum(ratios, 1), 0.01))
    start = (mixtures * lengths).T[::-1][:n_components] @ basis
    rows = whiten(start)
    return start * (np.linalg.norm(scaled_to_margin(rows, problem)) / np.linalg.norm(rows))


def _times_scatter(rows: np.ndarray, problem: PairProblem, laplacian: sparse.csr_array) -> np.ndarray:
    """Return rows @ X' L X, a block at a time so that sparse X is never matched by a dense array."""
    blocks = (rows[start : start + _BLOCK_COLUMNS] for start in range(0, len(rows), _BLOCK_COLUMNS))
    return np.vstack([(laplacian @ problem.project(block)).T @ problem.X for block in blocks])


def _leading_subspace(multiply: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    for _ in range(_POWER_STEPS):
        rows = np.linalg.qr(multiply(rows).T)[0].T
    return rows


def _similar_spectrum(problem: PairProblem, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the similar-pair scatter's variances (r,) along axes (d, r), and its mean variance elsewhere."""
    width = problem.X.shape[1]

    def multiply(rows: np.ndarray) -> np.ndarray:
        return _times_scatter(rows, problem, problem.similar_laplacian)

    if width <= _EXACT_WIDTH:
        X, near = problem.X, problem.similar_laplacian
        scatter = multiply(np.eye(width)) if sparse.issparse(X) else X.T @ (near @ X)
        variances, axes = np.linalg.eigh(scatter)
        return np.maximum(variances, 0), axes, max(variances[-1], 0)
    basis = _leading_subspace(multiply, rng.standard_normal((_LEADING_AXES, width)))
    variances, mixtures = np.linalg.eigh(multiply(basis) @ basis.T)
    probes = rng.standard_normal((8, width))
    probes -= probes @ basis.T @ basis
    elsewhere = np.sum(multiply(probes) * probes) / np.sum(probes**2)
    return np.maximum(variances, 0), basis.T @ mixtures, max(elsewhere, 0)


def _with_orthogonal_rows(projection: np.ndarray) -> np.ndarray:
    """Return the projection with the same distances whose rows are orthogonal."""
    _, lengths, directions = np.linalg.svd(projection, full_matrices=False)
    return lengths[:, None] * directions


_STEPS_PER_BLOCK = 3  # enough to get past a subgradient step that goes uphill
_FIRST_STEP, _MAX_STEP = 0.1, 0.5  # as shares of the block's own norm
_GROW, _SHRINK = 1.2, 0.5  # as in Rprop
_WINDOW_OF_ROUNDS = 10  # rounds, which is as many halvings of a step that is too long


def paper_minimiser(
    problem: PairProblem, n_components: int, max_iter: int, tol: float, rng: np.random.Generator
) -> Minimiser:
    start = scaled_to_margin(rng.standard_normal((n_components, problem.X.shape[1])), problem)

    def minimise(penalty: Penalty, guess: np.ndarray | None) -> Solution:
        """The guess is ignored, so that `max_iter` counts every round behind the answer."""
        best = start
        best_value, best_gradient = objective(best, problem, penalty)
        steps: dict[Callable, float] = {step_norms: _FIRST_STEP, step_directions: _FIRST_STEP}
        values = [best_value]
        for n_iter in range(1, max_iter + 1):
            for move, step in steps.items():
                # A subgradient step can go uphill, so each block hands on the best point it saw.
                projection, gradient, before = best, best_gradient, best_value
                for _ in range(_STEPS_PER_BLOCK):
                    projection = move(projection, gradient, step)
                    value, gradient = objective(projection, problem, penalty)
                    if value < best_value:
                        best, best_value, best_gradient = projection, value, gradient
                steps[move] = min(step * (_GROW if best_value < before else _SHRINK), _MAX_STEP)
            values.append(best_value)
            if has_levelled_off(values, _WINDOW_OF_ROUNDS, tol):
                return Solution(best, n_iter, True)
        return Solution(best, max_iter, False)

    return minimise


def step_norms(projection: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    """Eq. 7: a subgradient step in the row norms g, with the directions fixed."""
    norms = np.linalg.norm(projection, axis=1, keepdims=True)
    directions = projection / norms
    moved = _descend(norms, np.sum(gradient * directions, axis=1, keepdims=True), step)
    # The objective is even in g. A norm of exactly zero would lose its direction.
    return np.maximum(np.abs(moved), 1e-8 * norms.max()) * directions


def step_directions(projection: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    """Eq. 8: a subgradient step in the unit directions, projected back to the sphere, with g fixed."""
    norms = np.linalg.norm(projection, axis=1, keepdims=True)
    directions = projection / norms
    tangent = gradient - np.sum(gradient * directions, axis=1, keepdims=True) * directions
    moved = _descend(directions, norms * tangent, step)
    return norms * moved / np.linalg.norm(moved, axis=1, keepdims=True)


def _descend(point: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    size = np.linalg.norm(gradient)
    return point - step * np.linalg.norm(point) / size * gradient if size else point
