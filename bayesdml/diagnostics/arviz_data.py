"""A fit as ArviZ data: an InferenceData on ArviZ 0.23, and a DataTree on 1.x."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdml import __version__
from bayesdml._checks import check_memory
from bayesdml._findings import Finding, announce
from bayesdml._types import Features
from bayesdml.fitting.result import Fit
from bayesdml.inference.base import path_of
from bayesdml.numerics.symmetric import quadratic_form, unpack
from bayesdml.posterior.base import Draws
from bayesdml.queries.answers import DRAWS, first_chances, has_answers, observations, under_draws
from bayesdml.queries.distances import Predictive, under_each

if TYPE_CHECKING:
    from xarray import DataTree

Group = dict[str, np.ndarray]
_PRIOR_DRAWS = 1000  # enough for a plot, which is what they are for
_OF_ANSWERS = {"answer": ["judgement"], "weight": ["judgement"]}
_OVERWEIGHT = Finding(
    "warning",
    "With a triplet_weight above 1, arviz.loo takes only a part of each answer out of the fit, and flatters "
    "it. Compare such fits by score, on held-out judgements.",
)


class Request(NamedTuple):
    """What to export: the distances between two tables of rows, the matrix, and each training judgement."""

    pairs: tuple[Features, Features] | None
    matrix: bool
    pointwise: bool
    feature_names: np.ndarray | None


def to_arviz(fit: Fit, request: Request) -> "DataTree":
    """Return the posterior and what goes with it. Distances have the mean and spread of `predict_distance`.

    Markov chains keep their order and are rescaled pair by pair, which changes neither R-hat nor ESS. Any
    other posterior gives one chain of independent draws, for which ArviZ leaves R-hat undefined.
    """
    rng, own = np.random.default_rng(fit.seed), fit.posterior
    chains, pointwise = own.chains(), request.pointwise and has_answers(fit)
    # Calibration's Gaussian is in step with nothing else, so it is the source only if nothing else is drawn.
    source, draws = Predictive(fit), None
    if chains is not None or own.hyperparameters or pointwise:
        draws = own.as_draws(DRAWS, rng)
        source = source.under(draws)
    elif request.matrix:
        check_memory("The matrix's draws", DRAWS * source.posterior.mean.size, "Use posterior_.sample")
        draws = source.posterior.as_draws(DRAWS, rng)
    # What the user's own code did with the prior cannot be seen from here.
    prior = (
        path_of(fit.problem.model).prior(fit.problem, _PRIOR_DRAWS, fit.seed)
        if fit.settings.is_built_in
        else None
    )
    groups: dict[str, Group] = {
        "posterior": dict((draws and draws.hyperparameters) or {}),
        "prior": dict((prior and prior.hyperparameters) or {}),
    }
    dims, coords = _labels(fit, request)
    if taken := groups["posterior"].keys() & dims.keys() & {"distance", "matrix"}:
        raise ValueError(f"Your model has a site named {min(taken)!r}, as this export would too. Rename it.")

    if request.pairs is not None:
        n_draws = DRAWS if draws is None else math.prod(draws.shape)
        check_memory("The distances' draws", n_draws * request.pairs[0].shape[0], "Pass fewer pairs")
        a = np.concatenate([block for _, block in fit.space.differences(*request.pairs)])
        groups["posterior"]["distance"] = _as_predicted(
            Predictive(fit), a, _deviations(source, draws, a, rng)
        )
        if prior is not None:
            unfitted = source.under(prior)
            centre = quadratic_form(unfitted.uncertain_part(a), prior.mean)
            own_draws = prior if isinstance(prior, Draws) else None
            groups["prior"]["distance"] = np.maximum(centre + _deviations(unfitted, own_draws, a, rng), 0)
    if request.matrix:
        assert draws is not None
        groups["posterior"]["matrix"] = _matrices(draws, fit.space.projection)
    if not groups["posterior"]:
        raise ValueError("This model has no hyperparameters to export. Pass pairs A and B, or matrix=True.")
    if chains is not None:
        groups["sample_stats"] = {name: np.array(value) for name, value in own.report.sample_stats.items()}

    data = from_groups({name: group for name, group in groups.items() if group}, dims, coords)
    if pointwise:
        assert draws is not None
        announce([_OVERWEIGHT] * (fit.settings.power > 1))
        answers = _answers(fit, draws, None if prior is None else prior.as_draws(_PRIOR_DRAWS, rng), rng)
        # Built apart, since ArviZ gives a name the same dimensions in every group, the user's sites included.
        others = from_groups(answers, _OF_ANSWERS)
        data.extend(others) if hasattr(data, "extend") else data.update(others.children)
    data["posterior"].attrs.update(
        inference_library="bayesdml",
        inference_library_version=__version__,
        model=str(fit.problem.model),
        draws="independent; R-hat and ESS say nothing about the fit" if chains is None else "Markov chains",
        calibrated=int(fit.calibrated is not None),  # netCDF has no booleans
    )
    return data


def _labels(fit: Fit, request: Request) -> tuple[dict[str, list[str]], dict[str, list]]:
    """Return the dimensions of those variables that are our own, and their coordinates."""
    dims = {"distance": ["pair"]} if request.pairs is not None else {}
    dims |= {"matrix": ["feature", "other_feature"]} if request.matrix else {}
    dims |= {"relevance": ["feature"]} if fit.problem.model.prior.weighs_columns else {}
    names = request.feature_names
    coords = {} if names is None else {"feature": list(names), "other_feature": list(names)}
    if fit.study is not None and fit.study.people is not None:
        dims |= {f"person_{trait}": ["person"] for trait in fit.problem.model.likelihood.traits}
        dims["person_weights"], coords["person"] = ["person", "dimension"], list(fit.study.people)
    return dims, coords


def _deviations(
    source: Predictive, draws: Draws | None, a: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the distances' deviations (chain, draw, pair) from their mean, under these draws or new ones."""
    a = source.uncertain_part(a)
    if draws is None:
        return np.concatenate([under_each(matrices, a) for _, matrices in source.deviations(DRAWS, rng)])[
            None
        ]
    return draws.deviations(a).T.reshape(*draws.shape, -1)


def _as_predicted(predictive: Predictive, a: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    deviations -= deviations.mean(axis=(0, 1))
    deviations *= predictive.std(a) / np.maximum(np.sqrt(np.mean(deviations**2, axis=(0, 1))), 1e-150)
    return np.maximum(predictive.centre(a) + deviations, 0)


def _matrices(draws: Draws, projection: np.ndarray) -> np.ndarray:
    n_numbers = math.prod(draws.shape) * projection.shape[1] ** 2
    check_memory("The matrix's draws", n_numbers, "Take fewer from posterior_.sample")
    axes = projection[: len(draws.mean)]
    return axes.T @ unpack(draws.packed) @ axes


def _answers(fit: Fit, posterior: Draws, prior: Draws | None, rng: np.random.Generator) -> dict[str, Group]:
    """A two-way answer is 1 if it names the option that comes first in X, or calls a pair similar.

    A rating is its level. A ranking's answer is its first pick, and its log likelihood that of all of them.
    """
    (trials, at), likelihood = observations(fit), fit.problem.model.likelihood
    check_memory("The log likelihood", len(at) * math.prod(posterior.shape), "Pass pointwise=False")
    possible = likelihood.possible_answers(trials)[:, 0]
    possible = possible.astype(np.min_scalar_type(-1 - possible.max()))
    groups = {
        "observed_data": {"answer": trials.answers[at, 0].astype(possible.dtype)},
        "constant_data": {"weight": trials.weights[at]},
    }
    for name, draws in (("posterior", posterior), ("prior", prior)):
        if draws is None:
            continue
        shape = (*draws.shape, len(at))
        simulated, own = np.empty(shape, possible.dtype), np.empty(shape if draws is posterior else 0)
        for block, part in under_draws(draws, fit.problem.rows, trials):
            below = first_chances(likelihood, *part)[:-1].cumsum(axis=0)[..., at]
            simulated.reshape(-1, len(at))[block] = possible[
                (below < rng.random(below.shape[1:])).sum(axis=0)
            ]
            if draws is posterior:
                own.reshape(-1, len(at))[block] = (likelihood.under_draws(*part) * trials.weights)[:, at]
        groups[f"{name}_predictive"] = {"answer": simulated}
        groups |= {"log_likelihood": {"answer": own}} if draws is posterior else {}
    return groups


def from_groups(groups: dict[str, Group], dims: dict | None = None, coords: dict | None = None) -> "DataTree":
    import arviz as az

    labels = {"dims": dims, "coords": coords}
    from_dict: Callable[..., DataTree] = az.from_dict  # its signature differs between the versions
    return from_dict(**groups, **labels) if az.__version__.startswith("0.") else from_dict(groups, **labels)
