"""Whether the fit helped: held-out retrieval under a refit, beside the plain distance on the same rows."""

from dataclasses import replace

import numpy as np

from bayesdml.evidence.classes import Classes
from bayesdml.features import scatter
from bayesdml.fitting import held_out, stages
from bayesdml.fitting.result import Fit
from bayesdml.inference.choice_search import choices_of
from bayesdml.models.choice_pass import ChoicePass
from bayesdml.numerics.symmetric import unit_rows

_HELD_OUT = 0.25


def held_out_scores(fit: Fit) -> np.ndarray | None:
    """Return the scores (2, n) of held-out queries under the learned and the plain distance, from 0 to 1.

    None if the rows are gone or too few, or the model has no fast path to make a refit cheap.
    """
    if fit.rows is None or fit.problem.model.fast_path is None:
        return None
    if fit.labels is None:
        return _of_choices(fit) if fit.problem.model.fast_path == "choices" else None
    try:
        return _of_classes(fit)
    except (ValueError, FloatingPointError):  # too few rows, or a failure that calibration has told of
        return None


def _of_classes(fit: Fit) -> np.ndarray | None:
    """Score average precision, among classes that the refit has not seen if there are many."""
    rng = np.random.default_rng([fit.seed, 8])
    rows, labels, groups = held_out.labelled_sample(fit, rng)
    if (fold := next(scatter.folds(labels, groups, rng), None)) is None:
        return None
    kept, held = np.flatnonzero(fold[0]), fold[1]
    learned = stages.refit(
        fit, rows[kept], Classes(labels, np.ones(len(labels)), groups).subset(kept), fit.seed
    )
    plain = rows[held][:, fit.space.linear_axes].astype(float)
    both = learned(rows[held]), unit_rows(plain, plain) if fit.problem.model.is_angular else plain
    return np.array([scatter.precisions(scatter.squared_distances(each), labels[held])[0] for each in both])


def _of_choices(fit: Fit) -> np.ndarray | None:
    """Score whether the chosen option is the nearest."""
    problem, rng = fit.problem, np.random.default_rng([fit.seed, 8])
    comparisons = choices_of(problem)
    is_held = rng.random(comparisons.weights.shape) < _HELD_OUT
    tests = comparisons._replace(weights=comparisons.weights * is_held)
    if not 0 < tests.weights.sum() < comparisons.weights.sum():
        return None
    rest = problem.triplets._replace(
        weights=problem.triplets.weights * ~is_held.reshape(problem.triplets.weights.shape)
    )
    matrices = replace(problem, triplets=rest, progress=False).mode.mean, np.eye(problem.n_dims)
    choices = ChoicePass(problem.rows, tests, problem.model.is_angular)
    return np.array([choices.hits(matrix) for matrix in matrices])
