"""Calibration: how much the metric varies between training sets, measured by refits on disjoint halves.

Half the difference between two halves' metrics varies as much as the whole set's metric does. A few such
differences fix a structured covariance, since every distance averages over many of its entries.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesdml._progress import progress_bar
from bayesdml.estimators.design import Design, NoTripletsError, Supervision
from bayesdml.geometry import neighbours
from bayesdml.geometry.components import principal_factor
from bayesdml.geometry.space import neighbour_unit
from bayesdml.geometry.symmetric import quadratic_form
from bayesdml.inference.problem import Problem
from bayesdml.posterior.base import Posterior
from bayesdml.posterior.gaussian import StructuredGaussian

MIN_ROWS = 30
_SPLITS, _LARGE_SPLITS = 3, 2
# Larger sets are cut into quarters, which cost less and are still large enough to behave like the whole.
_LARGEST_HALF = 10_000
_PROBES = 256


@dataclass(frozen=True, eq=False)
class Refitter:
    """Everything needed to repeat a fit on part of its rows (n, K), which include the spare axes."""

    rows: np.ndarray
    problem: Problem
    supervision: Supervision
    design: Design
    solve: Callable[[Problem], np.ndarray]
    n_components: int | None
    # Maps a part to the (K, K) change of coordinates that its own column weights would make.
    reweigh: Callable[[np.ndarray], np.ndarray]

    def metric(self, part: np.ndarray, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the (K, K) metric from this part alone: its own weights, axes, unit and triplets."""
        n_dims, centre, reweighing = self.problem.n_dims, self.rows[part].mean(axis=0), self.reweigh(part)
        centred = self.rows[part] - centre
        variances, axes = np.linalg.eigh(reweighing.T @ (centred.T @ centred) @ reweighing)
        axes = reweighing @ axes[:, variances >= 1e-12 * variances[-1]][:, ::-1][:, :n_dims]
        head_start = axes[:n_dims].T @ (mean - self.problem.prior_mean) @ axes[:n_dims]
        axes /= neighbour_unit(centred @ axes, rng)

        needed, supervision = self.supervision.restricted_to(part)
        rows = (self.rows[needed] - centre) @ axes
        triplets = self.design.triplets(rows, supervision)
        # The part must pull against the prior as hard as the whole does.
        boost = self.problem.triplets.weights.sum(dtype=float) / max(triplets.weights.sum(dtype=float), 1e-30)
        triplets = triplets._replace(weights=triplets.weights * float(boost))
        matrix = self.solve(self.design.problem(rows, triplets, head_start, progress=False))
        factor = principal_factor(matrix, rows, self.n_components)[0] @ axes.T
        return factor.T @ factor


def calibrate(
    refitter: Refitter, posterior: Posterior, factor: np.ndarray, rng: np.random.Generator
) -> StructuredGaussian | None:
    """Return a Gaussian with the posterior's mean and the refits' spread; None if the rows are too few."""
    n_rows, width = refitter.rows.shape
    if n_rows < MIN_ROWS:
        return None
    size = min(n_rows // 2, max(_LARGEST_HALF, n_rows // 4))
    mean, metric = (
        np.pad(matrix, (0, width - len(matrix))) for matrix in (posterior.mean, factor.T @ factor)
    )
    n_splits = _SPLITS if size < _LARGEST_HALF else _LARGE_SPLITS
    gaps, probes = [], []
    with progress_bar("calibration", n_splits, refitter.problem.progress) as bar:
        for _ in range(n_splits):
            parts = rng.permutation(n_rows)[: 2 * size].reshape(2, size)
            try:
                first, second = (refitter.metric(part, posterior.mean, rng) for part in parts)
            except NoTripletsError:
                continue
            probes.append(_probe_pairs(refitter.rows, parts, refitter.problem.n_dims))
            # Fewer rows lie further apart, so a part's unit differs from the whole's.
            units = (
                quadratic_form(probes[-1], metric).sum() / quadratic_form(probes[-1], first + second).sum()
            )
            gaps.append((first - second) * 2 * units * np.sqrt(size / (2 * n_rows)))
            bar.update()
    if len(gaps) < 2 or not np.isfinite(gaps).all():
        return None
    return _fit_covariance(mean, metric, gaps, probes, posterior)


def _probe_pairs(rows: np.ndarray, parts: np.ndarray, n_dims: int) -> np.ndarray:
    """Return directions of neighbouring and random pairs. They span the parts, so neither fit saw them."""
    first, second = rows[parts[0, :_PROBES]], rows[parts[1]]
    nearest = neighbours.nearest_to(first[:, :n_dims], second[:, :n_dims], 1)[1][:, 0]
    pairs = np.concatenate([first - second[nearest], first - second[: len(first)]])
    lengths = np.linalg.norm(pairs, axis=1, keepdims=True)
    return pairs / np.maximum(lengths, 1e-6 * lengths.mean() + 1e-300)


def _fit_covariance(mean, metric, gaps, probes, posterior):
    import os

    if os.environ.get("DUMP"):
        DUMP.append((mean, metric, gaps, probes))
    K = len(mean)
    V = np.mean(np.square(gaps), axis=0)
    return StructuredGaussian(
        mean, V * (1 - np.eye(K)), np.diag(np.sqrt(np.diag(V))), report=posterior.report
    )


DUMP = []
