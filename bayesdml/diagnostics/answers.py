"""Whether a fit's judgements say anything about its rows, and whether they were given the right way round."""

import math

import numpy as np
from scipy.special import logsumexp
from scipy.stats import skew
from sklearn.preprocessing import KernelCenterer

from bayesdml._findings import Finding, UnavailableError
from bayesdml.fitting.modelling import are_equidistant
from bayesdml.fitting.result import Fit
from bayesdml.numerics.trials import Trials
from bayesdml.queries.answers import equal_draws, has_answers, thinned, under_draws

_TRIALS, _DRAWS = 4000, 100  # a gain of 0.005 nats an answer then shows
_LEAST_ERRORS = 2.0  # standard errors, by which the metric must beat having none
_ENOUGH_ANSWERS = 100  # fewer may well be sound and show nothing yet
# A few items, such as the corners of a square, may truly spread evenly over most of their directions.
_FEWEST_ITEMS, _LEAST_SKEW = 8, -0.3
_ORDER = (
    "Check their order: (anchor, closer, farther), the odd item last, the most alike option first, and "
    "higher ratings for more alike."
)


def check_answers(fit: Fit) -> tuple[Finding, ...]:
    if (gain := fit.posterior.report.diagnostics.get("held_out_gain")) is not None:
        error = 1.0  # it is a log Bayes factor
    elif not has_answers(fit) or fit.problem.model.fast_path == "choices":
        return ()
    else:
        try:
            gain, error = _gain_over_no_metric(fit)
        except UnavailableError:  # the user's backend left out some of the likelihood's sites
            return ()
    if not gain > _LEAST_ERRORS * error:
        message = (
            "The metric predicts the judgements no better than equal distances do, so it is little more than "
            f"its prior. They may be too few, random, reversed, or about what X does not hold. {_ORDER}"
        )
        return (
            Finding("problem" if fit.problem.triplets.weights.sum() >= _ENOUGH_ANSWERS else "note", message),
        )
    rows = fit.problem.rows
    # Without features, reversed answers fit a metric too: a simplex that is flattened along the true map.
    is_featureless = len(rows) >= _FEWEST_ITEMS and are_equidistant(rows)
    if is_featureless and _skew_of_likeness(fit.problem.trials, len(rows)) < _LEAST_SKEW:
        message = "The items spread evenly over all but a few directions, as reversed judgements make them."
        return (Finding("problem", f"{message} {_ORDER}"),)
    return ()


def _skew_of_likeness(trials: Trials, n_items: int) -> float:
    """Return the skew of the answers' own spectrum, as in classical scaling, which no prior has bent.

    A map of a few dimensions gives a few large eigenvalues, and reversing the answers negates them.
    """
    answers, n_pairs = trials.answers[:, :1], trials.pairs.shape[1]
    alike = answers - answers.mean() if n_pairs == 1 else (np.arange(n_pairs) == answers) - 1 / n_pairs
    likeness = np.zeros((n_items, n_items))
    np.add.at(likeness, (trials.pairs[..., 0], trials.pairs[..., 1]), alike * trials.weights[:, None])
    np.fill_diagonal(likeness, 0)
    return float(skew(np.linalg.eigvalsh(KernelCenterer().fit_transform(likeness + likeness.T))))


def _gain_over_no_metric(fit: Fit) -> tuple[float, float]:
    """Return the mean gain in leave-one-out log probability over equal distances, and its standard error."""
    trials, likelihood = fit.problem.trials, fit.problem.model.likelihood
    if likelihood.ignores_order:
        trials = trials.take(np.random.default_rng(fit.seed).permutation(len(trials.weights))[:_TRIALS])
    draws = thinned(equal_draws(fit), _DRAWS)
    values = np.empty((2, math.prod(draws.shape), len(trials.weights)))
    for block, (distances, seen, sites) in under_draws(draws, fit.problem.rows, trials):
        level = np.broadcast_to(distances.mean(axis=(1, 2), keepdims=True), distances.shape)
        values[:, block] = [likelihood.under_draws(each, seen, sites) for each in (distances, level)]
    if "r_hat" in fit.posterior.report.diagnostics:
        gains = -np.subtract(*logsumexp(-values, axis=1))
    else:  # those importance weights need exact draws, and WAIC does not
        gains = np.subtract(*(2 * values.mean(axis=1) - logsumexp(values, axis=1)))
    count = max(trials.weights.sum(dtype=float), 1e-30)
    gain = trials.weights @ gains / count
    return float(gain), float(np.sqrt(trials.weights @ (gains - gain) ** 2) / count)
