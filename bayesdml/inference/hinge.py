"""The fast path of the paper's model: its loss, mode and curvature, in NumPy.

There is one distance per edge, margins come by broadcasting, and the gradient is X' L X, where L is the
Laplacian of the graph whose edges carry the summed slopes of their triplets.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from bayesdml._types import Key
from bayesdml.inference.mode import ROUNDING, SMOOTHING, ModeOptions, descend
from bayesdml.inference.paths import LaplaceOptions, Path, Whitening
from bayesdml.inference.problem import Problem
from bayesdml.models.likelihoods import Loss, loss_and_pulls, margin
from bayesdml.models.model import Model
from bayesdml.numerics import devices
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import Triplets, edges, indices_at
from bayesdml.numerics.symmetric import Packing, pack, pack_outer, packed_size, quadratic_form, row_dot
from bayesdml.posterior.base import PointEstimate, Posterior
from bayesdml.posterior.gaussian import DenseGaussian, StructuredGaussian

_MANY_TRIPLETS = 2**20  # below this, NumPy has found the mode before an accelerator has started
_ARRAYS_IN_CACHE, _WIDEST_CACHED = 8, 800


def hinge_loss(rows: np.ndarray, triplets: Triplets, is_exact: bool = False) -> Loss:
    """Return f(A, smoothing) -> (sum of 2 w max(u, 0), its gradient in A).

    The hinge's corner is rounded off by a parabola for |u| < smoothing. `is_exact` insists on float64.
    """
    dtype = np.dtype(np.float64 if is_exact else devices.float_type(rows))
    if devices.are_several() or (triplets.weights.size > _MANY_TRIPLETS and devices.has_accelerator()):
        from bayesdml.inference.device_pass import on_devices

        return on_devices(rows, triplets, dtype)
    rows, others = _renumbered(rows, triplets)
    rows, weights = rows.astype(dtype), triplets.weights.astype(dtype)
    anchor_parts = list(blocks(len(others), others.shape[1] * rows.shape[1] + weights[:1].size))
    # Each part returns a (D, D) matrix, so wide rows come in larger ones.
    row_parts = list(blocks(len(rows), min(_ARRAYS_IN_CACHE * rows.shape[1], _WIDEST_CACHED)))

    def evaluate(matrix: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        matrix, work = matrix.astype(dtype), np.empty_like(rows)
        norms, pulls = np.empty(len(rows), dtype), np.empty(others.shape, dtype)

        def map_rows(part: slice) -> None:
            norms[part] = row_dot(np.matmul(rows[part], matrix, out=work[part]), rows[part])

        def pull_anchors(part: slice) -> float:
            """Return these anchors' loss, and leave their neighbours' weighted sums in `work`."""
            other_rows = rows.take(others[part], axis=0)
            distances = norms[others[part]] - 2 * (other_rows @ work[part, :, None])[:, :, 0]
            loss, *slopes = loss_and_pulls(distances, weights[part], float(smoothing))
            np.concatenate(slopes, axis=1, out=pulls[part])
            np.matmul(pulls[part, None], other_rows, out=work[part, None])
            return float(loss)

        def half_gradient(part: slice) -> np.ndarray:
            weighted, pulled = half_degrees[part, None] * rows[part], work[: len(others)][part]
            weighted[: len(pulled)] -= pulled
            return rows[part].T @ weighted

        devices.in_parallel(map_rows, row_parts)
        loss = sum(devices.in_parallel(pull_anchors, anchor_parts))
        # An anchor's edge weights sum to zero, so only the far ends add to the degrees.
        half_degrees = (np.bincount(others.ravel(), pulls.ravel(), len(rows)) / 2).astype(dtype)
        half = sum(devices.in_parallel(half_gradient, row_parts), np.zeros(matrix.shape))
        return loss, half + half.T

    return evaluate


def _renumbered(rows: np.ndarray, triplets: Triplets) -> tuple[np.ndarray, np.ndarray]:
    """Return the anchors' rows, then the other rows in use, and each anchor's neighbours among them.

    With many rows, few are in any triplet. Numbering them as they come also keeps neighbours together.
    """
    anchors, others = triplets.anchors % len(rows), np.column_stack(triplets[1:3]) % len(rows)
    order = np.concatenate([anchors, pd.unique(others[~np.isin(others, anchors)])])
    position = np.empty(len(rows), np.intp)
    position[order] = np.arange(len(order))
    return rows[order], position[others]


_GUESSING_ANCHORS = 2000  # enough for a preconditioner
_CURVATURE_TRIPLETS = 400_000  # more would change the Hessian by under 1%
_CURVATURE_SHARES = 4  # for threads; each holds two (D, D) matrices
_BLUR_TRIPLETS, _BLUR_ROUNDS = 2000, 2  # they fix the smoothing to about a tenth
_BLUR_NUMBERS = 2**19  # wide triplets differ less from each other, so fewer will do
_DENSE_LIMIT = 90  # the Hessian then takes 130 MB


class HingePath(Path):
    def mode(self, problem: Problem, options: ModeOptions = ModeOptions()) -> PointEstimate:  # noqa: B008
        return find_mode(problem, options)

    def unused_options(self, runs_chains: bool) -> tuple[str, ...]:
        return ()

    def check_laplace(self, options: LaplaceOptions, model: Model, n_dims: int) -> None:
        if _DENSE_LIMIT < n_dims <= options.max_dense_dims:
            raise ValueError(
                f"A dense Laplace covariance is limited to {_DENSE_LIMIT} dimensions, but there are "
                f"{n_dims}. Lower max_dense_dims to get the structured one, or lower max_dims."
            )

    def laplace(self, problem: Problem, options: LaplaceOptions, key: Key) -> Posterior:
        peak, search = self.peak(problem, options.mode), options.mode
        if options.finds_mean and not peak.report.problems:
            peak, search = _towards_the_mean(problem, peak, search)
        if problem.n_dims <= options.max_dense_dims:
            factor = inverse_root(hessian(problem, peak.mean, search.smoothing))
            return DenseGaussian(peak.mean, factor, report=peak.report)
        return _structured(problem, peak, search.smoothing)

    def gaussian_at_mode(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        return pack(problem.mode.mean), inverse_root(hessian(problem, problem.mode.mean))

    def whitening(self, problem: Problem, is_dense: bool) -> Whitening:
        entries, diagonal = hessian_blocks(problem, problem.mode.mean)
        i, j = np.triu_indices(problem.n_dims)
        scales = np.where(i == j, diagonal[i, j], entries[i, j]) ** -0.5
        joint = np.flatnonzero((i == j) | is_dense)
        block = self.gaussian_at_mode(problem)[1] if is_dense else inverse_root(diagonal)
        return Whitening(pack(problem.mode.mean), scales, joint, block)

    def prior(self, problem: Problem, n_draws: int, seed: int) -> Posterior:
        size = packed_size(problem.n_dims)
        return DenseGaussian(
            problem.prior_mean, np.zeros((size, 0)), np.full(size, problem.prior_variance**0.5)
        )


def prior_energy(problem: Problem, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return minus the Gaussian prior's log density (...), up to a constant, and its gradient (..., D, D)."""
    offset = matrix - problem.prior_mean
    return (offset**2).sum(axis=(-2, -1)) / (2 * problem.prior_variance), offset / problem.prior_variance


def find_mode(problem: Problem, options: ModeOptions) -> PointEstimate:
    """Return it by preconditioned L-BFGS on the fast pass."""
    # In float32 the line search would give up on rounding noise before it reached so fine a tolerance.
    loss = hinge_loss(problem.rows, problem.triplets, is_exact=options.tol <= 10 * ROUNDING)
    start = problem.prior_mean if problem.start is None else problem.start
    step_sizes, packing = _curvature_guess(problem) ** -0.5, Packing(problem.n_dims)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = start + step_sizes * packing.unpack(x)
        (value, gradient), (energy, pull) = loss(matrix, options.smoothing), prior_energy(problem, matrix)
        return value + float(energy), packing.pack(step_sizes * (gradient + pull))

    x, report = descend(objective, packed_size(problem.n_dims), options, problem.progress)
    return PointEstimate(start + step_sizes * packing.unpack(x), report)


def _curvature_guess(problem: Problem) -> np.ndarray:
    """Guess the Hessian's diagonal from the spread of triplet edges along each working axis."""
    anchors, targets, impostors, weights = problem.triplets
    some = slice(None, None, max(1, len(anchors) // _GUESSING_ANCHORS))
    starts = problem.rows[anchors[some]]
    spread = sum((starts - problem.rows[ends[some, 0]]) ** 2 for ends in (targets, impostors)) / 2
    spread = np.minimum(spread, np.quantile(spread, 0.9, axis=0)).mean(axis=0)
    return 1 / problem.prior_variance + weights.sum(dtype=float) * np.outer(spread, spread)


def _towards_the_mean(
    problem: Problem, peak: PointEstimate, options: ModeOptions
) -> tuple[PointEstimate, ModeOptions]:
    """At a Gaussian's best mean the gradient vanishes on average, and averaging rounds off each hinge."""
    if (smoothing := _blur(problem, peak.mean)) <= SMOOTHING:
        return peak, options
    moved = find_mode(replace(problem, start=peak.mean), options := options._replace(smoothing=smoothing))
    trace = np.concatenate([peak.report.trace, moved.report.trace])
    report = replace(moved.report, n_iter=peak.report.n_iter + moved.report.n_iter, trace=trace)
    return replace(moved, report=report), options


def _structured(problem: Problem, peak: PointEstimate, smoothing: float) -> StructuredGaussian:
    def spread() -> tuple[np.ndarray, np.ndarray]:
        entries, diagonal = hessian_blocks(problem, peak.mean, smoothing)
        return (1 - np.eye(problem.n_dims)) / (2 * entries), inverse_root(diagonal)

    return StructuredGaussian.deferred(peak, spread)


def _blur(problem: Problem, matrix: np.ndarray) -> float:
    """Return the smoothing that blurs the hinge as much as the Gaussian at this smoothing does.

    Rounding off over h averages over a uniform shift of the margin, of standard deviation h / sqrt 3.
    """
    present = np.flatnonzero(problem.triplets.weights)
    if not len(present):
        return SMOOTHING
    count = min(_BLUR_TRIPLETS, _BLUR_NUMBERS // problem.n_dims)
    some = present if len(present) <= count else np.random.default_rng(0).choice(present, count)
    indices, weights = indices_at(problem.triplets, some), problem.triplets.weights.ravel()[some]
    thinned = replace(problem, triplets=Triplets.from_indices(indices, weights * len(present) / len(some)))
    a, b = edges(problem.rows, indices)
    gaps, smoothing = np.abs(margin(quadratic_form(a, matrix), quadratic_form(b, matrix))), SMOOTHING
    for _ in range(_BLUR_ROUNDS):
        q = _structured(thinned, PointEstimate(matrix), smoothing)
        variances = q.variance(a) + q.variance(b) - 2 * q.covariance(a, b)
        reach = np.sqrt(3 * np.maximum(variances, 0))
        # Only the triplets that draws carry across the corner feel the blur.
        felt = weights * (gaps < reach)
        if not felt.any():
            break
        smoothing = max(np.quantile(reach, 0.5, weights=felt, method="inverted_cdf"), SMOOTHING)
    return float(smoothing)


def inverse_root(precision: np.ndarray) -> np.ndarray:
    """Return F such that F F' is the inverse of the precision."""
    return solve_triangular(np.linalg.cholesky(precision), np.eye(len(precision)), lower=True).T


def hessian(problem: Problem, matrix: np.ndarray, smoothing: float = SMOOTHING) -> np.ndarray:
    """Return the smoothed objective's Hessian (P, P) in the packed matrix."""
    indices, curvature = _on_the_margin(problem, matrix, smoothing)
    result = np.eye(packed_size(problem.n_dims)) / problem.prior_variance
    for block in blocks(len(indices), min(len(result), 512)):
        a, b = edges(problem.rows, indices[block])
        x = (pack_outer(a) - pack_outer(b)) * np.sqrt(curvature[block, None])
        result += x.T @ x
    return result


def hessian_blocks(
    problem: Problem, matrix: np.ndarray, smoothing: float = SMOOTHING
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Hessian's own entry (D, D) for each packed off-diagonal, and its block for the diagonal."""
    indices, curvature = _on_the_margin(problem, matrix, smoothing)
    rows = problem.rows.astype(np.dtype(devices.float_type(problem.rows)))
    roots = (curvature**0.25).astype(rows.dtype)

    def of_share(share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = (share[part] for part in blocks(len(share), min(8 * problem.n_dims, 2048)))
        contrasts = ([edge * roots[part, None] for edge in edges(rows, indices[part])] for part in parts)
        return curvature_blocks(contrasts, problem.n_dims)

    shares = np.array_split(np.arange(len(indices)), _CURVATURE_SHARES)
    entries, diagonal = np.sum(devices.in_parallel(of_share, shares), axis=0)
    return entries + 1 / problem.prior_variance, diagonal + np.eye(problem.n_dims) / problem.prior_variance


def curvature_blocks(contrasts: Iterable[Sequence[np.ndarray]], n_dims: int) -> tuple[np.ndarray, np.ndarray]:
    """Return those two parts of the sum of x x', for x = pack(aa' - bb'), over differences a, b (n, D)."""
    entries, diagonal = np.zeros((2, n_dims, n_dims))
    for a, b in contrasts:
        sums, gaps = (a + b) ** 2, (a - b) ** 2  # aa' - bb' is the symmetric part of (a + b)(a - b)'
        on_diagonal = (a * a - b * b).astype(float, copy=False)  # its products are factorised
        entries += sums.T @ gaps
        diagonal += on_diagonal.T @ on_diagonal
    return (entries + entries.T) / 2 + diagonal, diagonal


def _on_the_margin(problem: Problem, matrix: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the triplets on the rounded corner, and their curvatures. Large sets are thinned evenly."""
    stride = -(-problem.triplets.weights.size // _CURVATURE_TRIPLETS)
    triplets = problem.triplets.take(slice(None, None, stride))
    near, far = _distances(problem.rows, triplets, matrix)
    on_corner = (np.abs(margin(near[:, :, None], far[:, None, :])) < smoothing) & (triplets.weights > 0)
    thinning = len(problem.triplets.anchors) / len(triplets.anchors)
    curvature = thinning * triplets.weights[on_corner].astype(float) / smoothing
    return indices_at(triplets, np.flatnonzero(on_corner)), curvature


def _distances(rows: np.ndarray, triplets: Triplets, matrix: np.ndarray) -> list[np.ndarray]:
    """Return those from each anchor to its targets (n, k) and its impostors (n, m). A row is mapped once."""
    used, ends = np.unique(np.column_stack(triplets[:3]), return_inverse=True)
    mapped = (rows := rows[used]) @ matrix
    norms, parts = row_dot(rows, mapped), blocks(len(ends), ends.shape[1] * len(matrix))
    dots = np.concatenate([(rows[ends[part]] @ mapped[ends[part, 0], :, None])[..., 0] for part in parts])
    lengths = norms[ends[:, :1]] + norms[ends] - 2 * dots
    return np.split(lengths[:, 1:], [triplets.targets.shape[1]], axis=1)
