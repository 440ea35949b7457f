"""The probability of an answer under each draw of a posterior, for one person or for someone new."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdml._checks import check_memory
from bayesdml._findings import UnavailableError, listed
from bayesdml.evidence.reading import find_names
from bayesdml.features.incomplete import GaussianRows
from bayesdml.fitting.result import Fit
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import PlackettLuce, WithLapses
from bayesdml.models.people import with_odds, with_stranger, with_traits
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import PERSON, Trials, is_grouped, weighted_distances
from bayesdml.numerics.symmetric import tapered_factor
from bayesdml.posterior.base import Draws, FactorDraws
from bayesdml.queries.distances import Predictive, equal_draws

_FEWEST_STRANGERS = 800  # a probability is then good to about 0.01
_COMPLETIONS = 64


def names_of(fit: Fit, purpose: str) -> np.ndarray:
    if fit.study is None or fit.study.people is None:
        raise UnavailableError(f"{purpose} needs judgements by several people. Refit with people=.")
    return fit.study.people


def number_of(fit: Fit, person: object) -> int:
    """Return a person's position among the study's. None is the one after the last: someone new."""
    if person is None:
        return fit.problem.model.n_people
    names = names_of(fit, "person")
    if pd.api.types.is_list_like(person) or (number := find_names(names, np.array([person]))[0]) < 0:
        raise ValueError(
            f"person={person!r} is not among the fit's {listed('name', list(map(repr, names.tolist())))}. "
            "Give one of them, or None for the population."
        )
    return int(number)


def _population_draws(fit: Fit) -> Draws:
    """To any people add a last one, who is new."""
    draws, rng = equal_draws(fit), np.random.default_rng(fit.seed)
    if not fit.problem.model.n_people:
        return draws
    count = math.prod(draws.shape)
    draws = draws.at(np.arange(count * max(_FEWEST_STRANGERS // count, 1)) % count)
    return replace(draws, hyperparameters=with_stranger(draws.hyperparameters or {}, rng))


def as_seen_by(fit: Fit, person: object) -> Fit:
    """Return the fit with one person's metric in place of the population's."""
    number, draws = number_of(fit, person), fit.posterior
    if not isinstance(draws, FactorDraws) or "person_weights" not in (sites := draws.hyperparameters or {}):
        raise UnavailableError(
            f"Under {fit.problem.model.prior!r} people share one metric. Leave person out, or refit with "
            "prior='auto' or 'low_rank'."
        )
    own = replace(draws, factors=draws.factors * np.sqrt(sites["person_weights"][:, :, number, :, None]))
    factor = tapered_factor(own.mean)
    return replace(fit, posterior=own, factor=factor if fit.kept is None else factor @ fit.kept)


def people_table(fit: Fit, draws: Draws) -> pd.DataFrame:
    index, sites = pd.Index(names_of(fit, "people_"), name="person"), draws.hyperparameters or {}
    assert fit.study is not None and fit.study.n_answers is not None
    counts = fit.study.n_answers
    table = pd.DataFrame({"answers": counts if (counts % 1).any() else counts.astype(int)}, index, copy=True)
    if "person_lapse" in sites:
        rates = with_odds(sites["lapse_rate"][..., None], sites["person_lapse"]).reshape(-1, len(index))
        table["lapse_rate"] = rates.mean(axis=0)
        if fit.posterior.has_spread:
            table["lower"], table["upper"] = np.quantile(rates, [0.05, 0.95], axis=0)
    elif (fixed := getattr(fit.problem.model.likelihood, "lapse_rate", None)) is not None:
        table["lapse_rate"] = fixed
    return table


_MOST_KEPT_DISTANCES = 2**24  # 128 MB


def prob_chosen(fit: Fit, rows: Sequence[GaussianRows], person: object = None) -> np.ndarray:
    """Return the posterior mean (n,) of the probability that the first option is found most like the query.

    `rows` are the queries and then each option, in the working space.
    """
    result, number = np.empty(max(map(len, rows))), number_of(fit, person)
    if read := fit.problem.model.likelihood.covariates_read:
        raise UnavailableError(f"prob_chosen has no {read[0]!r} for your likelihood. Use prob_closer.")
    n_draws = 1 if all(each.are_complete for each in rows) else _COMPLETIONS
    rng, draws = np.random.default_rng(fit.seed), _population_draws(fit)
    for block in blocks(len(result), len(rows) * n_draws * rows[0].means.shape[1]):
        Q, *options = (
            each[np.arange(block.start, block.stop) % len(each)].draws(n_draws, rng) for each in rows
        )
        # Row 0 is the query, and the others are where its options lie from there.
        offsets, which = np.unique((Q - options).reshape(-1, Q.shape[2]), axis=0, return_inverse=True)
        ends = 1 + which.reshape(len(options), -1).T
        pairs, count = np.stack([np.zeros_like(ends), ends], axis=2), len(ends)
        trials = Trials(pairs, np.zeros((count, 1), int), np.ones(count), {PERSON: np.full(count, number)})
        chances = np.exp(log_chances(fit, np.pad(offsets, ((1, 0), (0, 0))), trials, draws=draws))
        result[block] = chances.reshape(n_draws, -1).mean(axis=0)
    return result


def log_chances(
    fit: Fit,
    rows: np.ndarray,
    trials: Trials,
    likelihood: Likelihood | None = None,
    draws: Draws | None = None,
) -> np.ndarray:
    """Return the log posterior mean (t,) of each answer's probability, for working rows (n, K).

    A trial without a person is answered by someone new, from the same population.
    """
    likelihood, draws = likelihood or likelihood_for(fit, trials), draws or _population_draws(fit)
    if n_people := fit.problem.model.n_people:
        trials = trials._replace(
            covariates={PERSON: np.full(len(trials.pairs), n_people)} | trials.covariates
        )
    rows, total = Predictive(fit).uncertain_part(rows), np.full(len(trials.pairs), -np.inf)
    for _, part in under_draws(draws, rows, trials):
        values = likelihood.under_draws(*part)
        peak = np.maximum(values.max(axis=0), -1e300)
        total = np.logaddexp(total, peak + np.log(np.exp(values - peak).sum(axis=0) + 1e-300))
    return total - np.log(math.prod(draws.shape))


def likelihood_for(fit: Fit, trials: Trials) -> Likelihood:
    """Return the fit's own, or for choices of another kind, the one that shares its lapse rate."""
    own, (_, n_pairs, _) = fit.problem.model.likelihood, trials.pairs.shape
    if isinstance(own, WithLapses) and n_pairs > 1 and not (own.is_two_way and n_pairs == 2):
        return PlackettLuce(lapse_rate=own.lapse_rate)
    if (
        isinstance(own, WithLapses)
        and n_pairs == 1
        and "threshold" not in (fit.posterior.hyperparameters or {})
    ):
        raise UnavailableError("This model was fitted on choices, so it has no threshold to call a pair by.")
    own.check_trials(trials)
    if not own.is_generative(trials):
        raise UnavailableError(
            f"The probability of an answer needs a model of people's answers, but this fit has {own!r}. "
            "Refit with likelihood='logistic', or use prob_closer."
        )
    return own


def has_answers(fit: Fit) -> bool:
    """Triplets from labels are not observations, so leaving one out would say nothing."""
    if fit.labels is not None or is_grouped(fit.problem.triplets) or not len(fit.problem.rows):
        return False
    try:
        return fit.problem.model.likelihood.is_generative(fit.problem.trials)
    except ValueError:  # a model file does not hold the user's function
        return False


def observations(fit: Fit) -> tuple[Trials, np.ndarray]:
    """Return the trials with the weight of one observation, and which trial each observation is.

    A trial that was given w times is w observations. `triplet_weight` tempers the fit, and counts nothing.
    """
    trials = fit.problem.trials
    counts = trials.weights / fit.settings.power
    if not np.allclose(counts, whole := np.rint(counts)):
        return trials._replace(weights=counts), np.arange(len(counts))
    check_memory("A row for each counted answer", int(whole.sum()), "Check the weights")
    return trials._replace(weights=np.ones(len(counts))), np.repeat(np.arange(len(counts)), whole.astype(int))


def first_chances(likelihood: Likelihood, distances: np.ndarray, trials: Trials, sites: dict) -> np.ndarray:
    """Return the probabilities (c, draws, t) of the possible answers, or of a ranking's first pick."""
    possible = np.repeat(likelihood.possible_answers(trials)[:, None], len(trials.pairs), axis=1)
    return np.exp([likelihood.under_draws(distances, trials._replace(answers=a), sites) for a in possible])


def thinned(draws: Draws, n: int) -> Draws:
    count = math.prod(draws.shape)
    return draws.at(np.linspace(0, count - 1, min(n, count)).astype(int))


def under_draws(
    draws: Draws, rows: np.ndarray, trials: Trials
) -> Iterator[tuple[slice, tuple[np.ndarray, Trials, dict[str, np.ndarray]]]]:
    """Yield some draws at a time, with the arguments of `Likelihood.under_draws` for all the trials.

    Trials without a person are the typical person's.
    """
    pairs, which = trials.distinct_pairs()
    n_draws, step = math.prod(draws.shape), max(1, _MOST_KEPT_DISTANCES // len(pairs))
    for first in range(0, n_draws, step):
        some = draws.at(np.arange(first, min(first + step, n_draws)))
        table = some.between(rows, pairs)
        for block in blocks(len(table), which.size):
            sites = {name: site[0, block] for name, site in (some.hyperparameters or {}).items()}
            distances = table[block][:, which] / np.reshape(sites.get("temperature", 1), (-1, 1, 1))
            seen = with_traits(trials, sites) if PERSON in trials.covariates else trials
            if PERSON in trials.covariates and "person_weights" in sites:
                factors = some.factors[0, block] if isinstance(some, FactorDraws) else sites["dimensions"]
                each = zip(factors, sites["person_weights"], strict=True)
                distances += [weighted_distances(rows @ factor.T, w - 1, trials) for factor, w in each]
            yield slice(first + block.start, first + block.stop), (distances, seen, sites)
