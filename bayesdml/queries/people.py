"""Each person's own traits and distances, and those of someone who was not in the study."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdml._findings import UnavailableError, listed
from bayesdml.fitting.result import Fit
from bayesdml.models.people import SPREADS, with_odds
from bayesdml.numerics.symmetric import tapered_factor
from bayesdml.posterior.draws import Draws, FactorDraws

_FEWEST_STRANGERS = 800  # a probability is then good to about 0.01


def names_of(fit: Fit, purpose: str) -> np.ndarray:
    if fit.study is None or fit.study.people is None:
        raise UnavailableError(f"{purpose} needs to know who gave each judgement. Refit with people=.")
    return fit.study.people


def number_of(fit: Fit, person: object) -> int:
    """Return a person's position among the study's. None is the one after the last: someone new."""
    if person is None:
        return fit.problem.model.n_people
    names = names_of(fit, "person")
    if pd.api.types.is_list_like(person) or (number := pd.Index(names).get_indexer([person])[0]) < 0:
        raise ValueError(
            f"person={person!r} is not among the fit's {listed('name', list(map(repr, names.tolist())))}. "
            "Give one of them, or None for the population."
        )
    return int(number)


def dimensions_of(draws: Draws) -> np.ndarray:
    """Return the factors (chain, draw, rank, D), whose rows people weigh."""
    return draws.factors if isinstance(draws, FactorDraws) else (draws.hyperparameters or {})["dimensions"]


def with_stranger(draws: Draws, rng: np.random.Generator) -> Draws:
    """Add a last person, who in each draw is another member of that draw's population."""
    count = math.prod(draws.shape)
    draws = draws.at(np.arange(count * max(_FEWEST_STRANGERS // count, 1)) % count)
    sites = dict(draws.hyperparameters or {})
    for trait in SPREADS:
        if (own := sites.get(f"person_{trait}")) is not None:
            logs = rng.standard_normal(own[:, :, :1].shape).T * sites[f"{trait}_spread"].T
            sites[f"person_{trait}"] = np.concatenate([own, np.exp(logs.T)], axis=2)
    return replace(draws, hyperparameters=sites)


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
