"""DDML's default solver: L-BFGS in coordinates that whiten the objective's quadratic terms."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, optimize, sparse

from bayesdml.inference.ddml.objective import (
    Minimiser,
    PairProblem,
    Penalty,
    Solution,
    has_levelled_off,
    objective,
    scaled_to_margin,
)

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
