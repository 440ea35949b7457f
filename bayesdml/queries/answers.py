"""The probability of an answer under each draw of a posterior."""

import math
from collections.abc import Iterator

import numpy as np

from bayesdml._findings import UnavailableError
from bayesdml._types import Features
from bayesdml.fitting.result import Fit
from bayesdml.models.base import Likelihood
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.trials import Trials
from bayesdml.posterior.draws import Draws
from bayesdml.queries.distances import Predictive

# Taken from a posterior that is not already draws of equal weight. A probability is then good to 0.01.
DRAWS = 2000
_MOST_KEPT_DISTANCES = 2**24  # 128 MB


def equal_draws(fit: Fit) -> Draws:
    return fit.posterior.as_draws(DRAWS, np.random.default_rng(fit.seed))


def prob_chosen(fit: Fit, Q: Features, A: Features, B: Features) -> np.ndarray:
    """Return the posterior mean (n,) of the probability that a person finds A[i] more like Q[i] than B[i]."""
    likelihood, draws, result = fit.problem.model.likelihood, equal_draws(fit), np.empty(Q.shape[0])
    if likelihood.covariates_read:
        raise UnavailableError(
            f"prob_chosen has no {likelihood.covariates_read[0]!r} for {likelihood!r}. Use prob_closer."
        )
    for (block, a), (_, b) in zip(*(fit.space.differences(Q, X) for X in (A, B)), strict=True):
        # Row 0 is the query, and the others are where its options lie from there.
        offsets, which = np.unique(np.vstack([a, b]), axis=0, return_inverse=True)
        pairs = np.stack([np.zeros((len(a), 2), int), 1 + which.reshape(2, -1).T], axis=2)
        trials = Trials(pairs, np.zeros((len(a), 1), int), np.ones(len(a)), {})
        if not likelihood.is_generative(trials):
            raise UnavailableError(
                f"prob_chosen needs a model of people's answers, but this fit has {likelihood!r}. "
                "Refit with likelihood='logistic', or use prob_closer."
            )
        rows = Predictive(fit).under(draws).uncertain_part(np.pad(offsets, ((1, 0), (0, 0))))
        result[block] = chances(likelihood, draws, rows, trials)
    return result


def chances(likelihood: Likelihood, draws: Draws, rows: np.ndarray, trials: Trials) -> np.ndarray:
    """Return the posterior mean (t,) of each answer's probability."""
    totals = [
        np.exp(likelihood.under_draws(*part)).sum(axis=0) for _, part in under_draws(draws, rows, trials)
    ]
    return np.sum(totals, axis=0) / math.prod(draws.shape)


def under_draws(
    draws: Draws, rows: np.ndarray, trials: Trials
) -> Iterator[tuple[slice, tuple[np.ndarray, Trials, dict[str, np.ndarray]]]]:
    """Yield some draws at a time, with the arguments of `Likelihood.under_draws` for all the trials."""
    pairs, which = trials.distinct_pairs()
    n_draws, step = math.prod(draws.shape), max(1, _MOST_KEPT_DISTANCES // len(pairs))
    for first in range(0, n_draws, step):
        some = draws.at(np.arange(first, min(first + step, n_draws)))
        parts = blocks(len(pairs), rows.shape[1])
        table = np.hstack([some.distances(rows[pairs[part, 0]] - rows[pairs[part, 1]])[0] for part in parts])
        for block in blocks(len(table), which.size):
            sites = {name: site[0, block] for name, site in (some.hyperparameters or {}).items()}
            yield (
                slice(first + block.start, first + block.stop),
                (table[block][:, which] / np.reshape(sites.get("temperature", 1), (-1, 1, 1)), trials, sites),
            )
