"""A fit as ArviZ data: an InferenceData on ArviZ 0.23, and a DataTree on 1.x."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdml._checks import check_memory
from bayesdml._types import Features
from bayesdml._version import __version__
from bayesdml.features.incomplete import GaussianRows
from bayesdml.fitting.result import Fit
from bayesdml.inference.base import path_of
from bayesdml.models.people import lack_acuity
from bayesdml.numerics.symmetric import unpack
from bayesdml.posterior.base import Draws, FactorDraws, Posterior
from bayesdml.posterior.metrics import DRAWS, RootSpread
from bayesdml.queries.answers import first_chances, has_answers, observations, under_draws
from bayesdml.queries.completions import WorkingDistances
from bayesdml.queries.distances import Predictive

if TYPE_CHECKING:
    from xarray import DataTree

Group = dict[str, np.ndarray]
_PRIOR_DRAWS = 1000  # enough for a plot, which is what they are for
_OF_ANSWERS = {"answer": ["judgement"], "weight": ["judgement"]}
# ArviZ 1.x cannot smooth the weights of an answer that is as likely under every draw, as between equal items.
_JITTER = 1e-10


class Request(NamedTuple):
    """What to export: the distances between two tables of rows, the matrix, and each training judgement."""

    pairs: list[Features]  # none, or the two tables
    matrix: bool
    pointwise: bool
    is_raw: bool
    feature_names: np.ndarray | None
    incomplete: list[GaussianRows] | None = None  # the pairs in the working space, if they have blanks


def to_arviz(fit: Fit, request: Request) -> "DataTree":
    """Markov chains keep their order. Any other posterior gives one chain of independent draws."""
    rng, own = np.random.default_rng(fit.seed), fit.posterior
    shown = own if request.is_raw else fit.reported
    chains, pointwise = own.chains(), request.pointwise and has_answers(fit)
    if isinstance(shown, RootSpread) and not pointwise:  # too many numbers to hold at once
        draws, sites = None, _sites_of(own, rng)
        shape = next(iter(sites.values())).shape[:2] if sites else chains.shape if chains else (1, DRAWS)
        normals = shown.normals_of(chains, rng) if chains else None
        roots = map(shown.roots_at, normals) if normals else shown.roots(math.prod(shape), rng)
        parts: Iterable[Draws] = (
            FactorDraws(factors=each[None], isotropy=np.zeros((1, len(each)))) for each in roots
        )
    else:
        draws = shown.as_draws(DRAWS, rng)
        parts, sites, shape = [draws], dict(draws.hyperparameters or {}), draws.shape
    dims, coords = _labels(fit, request)
    if taken := sites.keys() & dims.keys() & {"distance", "matrix"}:
        raise ValueError(f"Your model has a site named {min(taken)!r}, as this export would too. Rename it.")
    # The backend's own draws are of the whole matrix, whatever `n_components` leaves out.
    predictive = Predictive(replace(fit, kept=None) if request.is_raw else fit)
    groups = {"posterior": sites | _variables(predictive, request, parts, shape)}
    if not groups["posterior"]:
        raise ValueError("This model has no hyperparameters to export. Pass pairs A and B, or matrix=True.")
    # What the user's own code did with the prior cannot be seen from here.
    has_prior = shown is own and fit.settings.is_built_in and not lack_acuity(sites)
    unfitted = path_of(fit.problem.model).prior(fit.problem, _PRIOR_DRAWS, fit.seed) if has_prior else None
    if prior := None if unfitted is None else unfitted.as_draws(_PRIOR_DRAWS, rng):
        distances = _variables(predictive, request._replace(matrix=False), [prior], prior.shape)
        groups["prior"] = (prior.hyperparameters or {}) | distances
    if chains is not None:
        groups["sample_stats"] = {name: np.array(value) for name, value in own.report.sample_stats.items()}
    notes = {"spread": "The backend's own posterior."}
    if is_calibrated := shown is not own and fit.settled().calibrated is not None:
        notes["spread"] = "How the metric varies between training sets, calibrated by refits."
    elif shown is not own:
        notes["spread"] = "The backend's posterior, with each draw made a metric."
    if lack_acuity(sites):
        notes["prior"] = "Absent, as this model was fitted under an earlier prior on people. Refit it."
    elif shown is not own:
        notes["prior"] = "Absent, as these draws are not its update. spread='backend' has it."
    answers: dict[str, Group] = {}
    if pointwise and draws is not None:
        answers = _answers(fit, predictive.uncertain_part(fit.problem.rows), draws, prior, rng)
        is_whole = (observations(fit)[0].weights == 1).all()
        is_reweighed = isinstance(own, Draws) and np.ptp(own.mass) > 0 and not own.report.problems
        exact = draws if is_reweighed and shown is own else chains
        if exact is not None and fit.settings.power == 1 and is_whole:
            answers["log_likelihood"] = {"answer": _log_likelihood(fit, exact, rng)}
            groups["log_prior"] = _log_priors(fit, exact)
        else:
            notes["log_likelihood"] = (
                "Absent, as arviz.loo needs draws of the exact posterior, and answers that each count once. "
                "Compare such fits by score, on held-out judgements."
            )
    data = from_groups({name: group for name, group in groups.items() if group}, dims, coords)
    if answers:  # built apart, since ArviZ gives a name the same dimensions in every group
        others = from_groups(answers, _OF_ANSWERS)
        data.extend(others) if hasattr(data, "extend") else data.update(others.children)
    data["posterior"].attrs.update(
        inference_library="bayesdml",
        inference_library_version=__version__,
        model=str(fit.problem.model),
        draws="independent; R-hat and ESS say nothing about the fit" if chains is None else "Markov chains",
        calibrated=int(is_calibrated),  # netCDF has no booleans
        **notes,
    )
    return data


def _sites_of(posterior: Posterior, rng: np.random.Generator) -> Group:
    """Return the hyperparameters' draws, where one that is held has the same value in each."""
    if isinstance(posterior, Draws):
        return dict(posterior.as_draws(DRAWS, rng).hyperparameters or {})
    return {name: np.repeat(site, DRAWS, axis=1) for name, site in (posterior.hyperparameters or {}).items()}


def _variables(
    predictive: Predictive, request: Request, parts: Iterable[Draws], shape: tuple[int, ...]
) -> Group:
    """Return the distances and matrices that are asked for, from draws that come in parts."""
    makers: dict[str, Callable[[Draws], np.ndarray]] = {}
    if request.pairs:
        check_memory("The distances' draws", math.prod(shape) * request.pairs[0].shape[0], "Pass fewer pairs")
        pairs = [each for _, each in predictive.between(*request.pairs)]
        makers["distance"] = lambda draws: np.hstack([each.drawn(draws.lengths) for each in pairs])
    if request.incomplete is not None:
        (A, B), rng = request.incomplete, np.random.default_rng(0)
        rows = WorkingDistances(predictive, A, B)
        makers["distance"] = lambda draws: rows.under(unpack(draws.packed.reshape(len(draws.mass), -1)), rng)
    if request.matrix:
        axes = predictive.uncertain_part(predictive.space.projection.T)
        size = math.prod(shape) * len(axes) ** 2
        check_memory("The matrix's draws", size, "Take fewer from posterior_.sample")
        makers["matrix"] = lambda draws: axes @ unpack(draws.packed.reshape(len(draws.mass), -1)) @ axes.T
    found = [[make(draws) for make in makers.values()] for draws in parts] if makers else []
    stacked = (np.concatenate(each) for each in zip(*found, strict=True))
    return {name: each.reshape(*shape, *each.shape[1:]) for name, each in zip(makers, stacked, strict=True)}


def _labels(fit: Fit, request: Request) -> tuple[dict[str, list[str]], dict[str, list]]:
    """Return the dimensions of those variables that are our own, and their coordinates."""
    dims = {"distance": ["pair"]} if request.pairs else {}
    dims |= {"matrix": ["feature", "other_feature"]} if request.matrix else {}
    names = request.feature_names
    coords = {} if names is None else {"feature": list(names), "other_feature": list(names)}
    if fit.study is not None and fit.study.people is not None:
        dims |= {f"person_{trait}": ["person"] for trait in ("acuity", *fit.problem.model.likelihood.traits)}
        dims["person_weights"], coords["person"] = ["person", "dimension"], list(fit.study.people)
    return dims, coords


def _answers(
    fit: Fit, rows: np.ndarray, posterior: Draws, prior: Draws | None, rng: np.random.Generator
) -> dict[str, Group]:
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
        simulated = np.empty((*draws.shape, len(at)), possible.dtype)
        for block, part in under_draws(draws, rows, trials):
            below = first_chances(likelihood, *part)[:-1].cumsum(axis=0)[..., at]
            picks = (below < rng.random(below.shape[1:])).sum(axis=0)
            simulated.reshape(-1, len(at))[block] = possible[picks]
        groups[f"{name}_predictive"] = {"answer": simulated}
    return groups


def _log_likelihood(fit: Fit, chains: Draws, rng: np.random.Generator) -> np.ndarray:
    (trials, at), likelihood = observations(fit), fit.problem.model.likelihood
    values = np.empty((len(chains.mass), len(at)))
    for block, part in under_draws(chains, fit.problem.rows, trials):
        values[block] = likelihood.under_draws(*part)[:, at]
    is_constant = np.ptp(values, axis=0) < _JITTER
    values[:, is_constant] += _JITTER * rng.standard_normal((len(values), is_constant.sum()))
    return values.reshape(*chains.shape, -1)


def _log_priors(fit: Fit, chains: Draws) -> Group:
    from bayesdml.inference.latent import log_priors  # it loads NumPyro

    try:
        return log_priors(fit.problem, chains)
    except ValueError:  # a model file does not hold the user's function
        return {}


def from_groups(groups: dict[str, Group], dims: dict | None = None, coords: dict | None = None) -> "DataTree":
    import arviz as az

    labels = {"dims": dims, "coords": coords}
    from_dict: Callable[..., DataTree] = az.from_dict  # its signature differs between the versions
    if not az.__version__.startswith("0."):
        return from_dict(groups, **labels)
    data = from_dict(**{name: group for name, group in groups.items() if name != "log_prior"}, **labels)
    if "log_prior" in groups:  # it has no such argument
        data.add_groups(log_prior=groups["log_prior"])
    return data
