"""Each column's share of what separates the rows that the evidence calls unlike from those it calls alike.

That separation is trace(M B), where B is the scatter of unlike pairs less that of alike ones, and a column's
part is its entry of diag(M B). A column of noise may have a share of the distance, but it has none of this.
Draws of the metric M go with a Bayesian bootstrap of B.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from bayesdml._findings import UnavailableError
from bayesdml.features.columns import Columns
from bayesdml.features.principal import loadings_of
from bayesdml.fitting import held_out
from bayesdml.fitting.result import Fit
from bayesdml.numerics import devices
from bayesdml.numerics.symmetric import row_dot
from bayesdml.queries.distances import Predictive

# A wide metric gets fewer draws, which then take a second or two.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_PRODUCTS = 400, 40, 2**32
_MOST_TRIALS = 20_000
_LEAST_NET = (
    0.1  # of the parts' sizes; where they cancel further, nothing separates, and shares would explode
)

# From working rows (n, D) to pulls (n, D) under new bootstrap weights, where B is rows' @ pulls.
Pulls = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def relevance(fit: Fit, columns: Columns) -> np.ndarray:
    """Return each column's mean share, and the ends of its central 90% interval, (3, n_columns)."""
    if fit.kept_relevance is not None:
        return fit.kept_relevance
    rng, predictive, n_dims = np.random.default_rng([fit.seed, 10]), Predictive(fit), fit.space.n_dims
    fit.training_rows("feature_relevance_")
    is_of_classes = fit.labels is not None or fit.problem.triplets.is_pooled
    of_evidence = _of_classes if is_of_classes else _of_trials
    rows, pulls = (_of_outcomes if fit.problem.model.is_regression else of_evidence)(fit, rng)
    seen, axes = predictive.uncertain_part(rows), predictive.uncertain_part(fit.space.projection.T).T
    count = int(np.clip(_MOST_PRODUCTS // (rows.size * n_dims), _FEWEST_DRAWS, _MOST_DRAWS))
    roots = fit.reported.roots(count, rng) if fit.posterior.has_spread else [[fit.factor] * count]
    if fit.space.n_landmarks:  # a column's part is its value times the gradient there, as for a linear map
        maps: Any = fit.space.maps
        linear, kernel = maps[-2:]
        rows, loadings = rows[:, fit.space.linear_axes], loadings_of(linear.axes)
    else:
        loadings = loadings_of(fit.space.projection)[:, : rows.shape[1]]
    narrow: np.ndarray = rows.astype(devices.float_type(rows))
    seen = seen.astype(narrow.dtype)

    def parts(draw: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
        metric, pulled = draw[0].T @ draw[0], pulls(seen, draw[1])
        if fit.space.n_landmarks:
            return row_dot(
                loadings @ (rows.T @ kernel.gradients(rows, pulled @ metric @ axes)), linear.axes.T
            )
        return row_dot(loadings @ (narrow.T @ pulled @ metric), axes.T)

    draws = (list(zip(some, rng.spawn(len(some)), strict=True)) for some in roots)
    shares = chain.from_iterable(devices.in_parallel(parts, each) for each in draws)
    # A category's indicators add up to their column.
    totals = np.array([np.bincount(columns.sources, each, columns.count) for each in shares], float)
    totals /= np.maximum(totals.sum(axis=1), _LEAST_NET * np.abs(totals).sum(axis=1) + 1e-300)[:, None]
    return np.vstack([totals.mean(axis=0), np.quantile(totals, [0.05, 0.95], axis=0)])


def _of_classes(fit: Fit, rng: np.random.Generator) -> tuple[np.ndarray, Pulls]:
    """A row is pulled to its classmates' mean. Its own part in that would count noise as separation."""
    rows, labels, groups = held_out.labelled_sample(fit, rng)
    units = np.arange(len(rows)) if groups is None else groups
    members = sparse.csr_array((np.ones(len(rows), np.float32), (labels, np.arange(len(rows)))))

    def pulls(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weights = rng.exponential(size=units.max() + 1)[units]
        mass = (members @ weights)[labels] - weights
        shares = np.where(mass > 1e-4, weights / np.maximum(mass, 1e-4), 0).astype(seen.dtype)
        weights = (weights / weights.sum()).astype(seen.dtype)
        weighted = weights[:, None] * (seen - weights @ seen)
        found = shares[:, None] * ((members @ weighted)[labels] - weighted)
        return found - np.outer(weights, found.sum(axis=0))

    return rows.astype(float), pulls


def _of_outcomes(fit: Fit, rng: np.random.Generator) -> tuple[np.ndarray, Pulls]:
    """Every pair counts by how far its squared gap in targets exceeds the usual one, monotone or not."""
    anchors, units, values = fit.problem.triplets.flat()

    def pulls(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weights = rng.exponential(size=units.max() + 1)[units]
        weights /= weights.sum()
        centred, offsets = seen - weights @ seen, values - weights @ values
        leads, excess = (weights * offsets)[:, None], weights * (offsets**2 - weights @ offsets**2)
        found = excess[:, None] * centred + 2 * leads * (leads.T @ centred - leads * centred)
        return found - weights[:, None] * found.sum(axis=0)

    return fit.training_rows("feature_relevance_")[anchors].astype(float), pulls


def _of_trials(fit: Fit, rng: np.random.Generator) -> tuple[np.ndarray, Pulls]:
    """A pair counts by how much less alike than usual its answer calls it."""
    trials = fit.problem.trials
    trials = trials.take(rng.permutation(np.flatnonzero(trials.weights))[:_MOST_TRIALS])
    rows, compared = fit.training_rows("feature_relevance_"), fit.problem.rows
    are_differences = not compared[-1].any() and (len(compared) != len(rows) or rows[-1].any())
    if are_differences and fit.space.n_landmarks:
        raise UnavailableError("Under kernel='rbf', feature_relevance_ needs labels, or choices about a row.")
    used, ends = np.unique(trials.pairs, return_inverse=True)
    (first, second), n_pairs = ends.reshape(-1, 2).T, trials.pairs.shape[1]
    alike = trials.answers if n_pairs == 1 else np.arange(n_pairs) == trials.answers[:, :1]

    def pulls(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        weights = rng.gamma(trials.weights)[:, None] + 1e-300
        usual = (weights * alike).sum() / weights.sum() / n_pairs
        links = sparse.csr_array(((weights * (usual - alike)).ravel(), (first, second)), (len(used),) * 2)
        return (links + links.T).sum(axis=1)[:, None] * seen - links @ seen - links.T @ seen

    return (compared if are_differences else rows)[used].astype(float), pulls
