"""The stages that the settings of `BLMNN` shape: its axes, comparisons and problem."""

import inspect
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesdml._checks import is_auto
from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.classes import Classes, TripletDesign
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.matches import Matches
from bayesdml.evidence.pooling import pools_of_classes, pools_of_matches
from bayesdml.features import scaling
from bayesdml.features.principal import full_width, in_neighbour_units, principal_space, variance_held
from bayesdml.features.screening import Relations, rows_at
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.fitting.result import Prepared
from bayesdml.inference.base import Solver
from bayesdml.inference.problem import Problem
from bayesdml.models.base import Likelihood, TwoWay
from bayesdml.models.model import Model
from bayesdml.models.priors import CLASS_MEAN_SCALE, ClassMeanPrior, LowRank
from bayesdml.models.softmax import Softmax
from bayesdml.numerics.comparisons import PERSON, Comparisons, Pools, Trials, Triplets, as_triplets
from bayesdml.numerics.symmetric import quadratic_form

if TYPE_CHECKING:
    from bayesdml.fitting.settings import Settings

# Neighbours are at a squared distance of 1, so this lets a typical impostor clear the margin unaided.
_USUAL_PRIOR_MEAN = 2.0
# A standard deviation of 0.3 beside that: strong, as triplets from labels repeat each other.
_USUAL_PRIOR_VARIANCE = 0.1
_PAPER_EPSILON = 0.01  # section V-B of the paper
# The first guess at the squared distance between two rows, in log odds: most answers are then sure.
_USUAL_DISTANCE = 4.0
_TYPICAL_ROWS = 5000  # they fix a mean distance to a few percent
_MOST_WEIGHED_FEATURES = 2000  # recovering their weights then takes a few seconds


def check_covariates(likelihood: Likelihood, evidence: Evidence) -> None:
    given = evidence.trials.covariates if isinstance(evidence, Judgements) else {}
    if missing := [name for name in likelihood.covariates_read if name not in given]:
        raise ValueError(
            f"The likelihood {likelihood!r} takes {missing[0]!r}. Fit it on judgements, with "
            f"covariates={{{missing[0]!r}: values}}."
        )


def check_evidence(likelihood: Likelihood, evidence: Evidence) -> None:
    check_covariates(likelihood, evidence)
    if isinstance(evidence, Matches) and not isinstance(likelihood, Softmax):
        raise ValueError(
            f"Matches alone are choices among many rows, which {likelihood!r} cannot weigh. Leave likelihood "
            "at 'auto', or give dissimilar pairs too."
        )
    if isinstance(evidence, Judgements):
        likelihood.check_trials(evidence.trials)
        if evidence.people is not None and likelihood.has_margin:
            raise ValueError(
                f"people needs a model of answers, not {likelihood!r}. Leave likelihood at 'auto'."
            )


def linear_space(
    settings: "Settings", X: Features, evidence: Evidence, relations: Relations, seed: int
) -> Mapped:
    kernel, some = settings.feature_kernel, rows_at(X, relations.ordinary)
    own = evidence if some is X else evidence.subset(relations.ordinary)
    centre, spread = scaling.checked_moments(some)
    rng = np.random.default_rng(seed)
    chosen = scaling.column_scaling(spread, settings.column_scaling, lambda: own.judge(some, centre, rng))
    weights = chosen.weights
    # Refits, for error bars or for matching, choose their own axes among these.
    is_refitted = not evidence.is_independent or evidence.judged_pairs() is not None
    has_spares = is_refitted and not (evidence.is_screened or kernel.makes_features)
    n_dims = kernel.linear_dims(settings.most_dims(X, evidence) or X.shape[1])
    classes = own.classes_of_rows() if settings.follows_classes else None
    space = principal_space(
        some, centre, weights, n_dims, has_spares, seed, classes, settings.keeps_every_direction(X, evidence)
    )
    if not kernel.makes_features:  # before the slow stages
        _check_backend(settings.backend, settings.model(evidence), X.shape[0], space.n_dims)
    rows = space.embed(X)
    held = variance_held(rows_at(rows, relations.ordinary), space, weights, spread) if has_spares else 1.0
    mapped = in_neighbour_units(space, rows, relations.ordinary, seed)
    wide = full_width(mapped, some, weights, spread)
    return mapped._replace(
        reweigh=chosen.reweighing(X, space.projection), variance_held=held, full_width=wide
    )


def _check_backend(backend: Solver, model: Model, n_rows: int, n_dims: int) -> None:
    backend.check_model(model, n_dims)
    backend.check_size(n_rows, n_dims)


def compare(
    settings: "Settings", mapped: Mapped, evidence: Evidence, seed: int
) -> tuple[Comparisons, np.ndarray | None]:
    if isinstance(evidence, Judgements):
        return evidence.trials, None
    model, rng, mean = settings.model(evidence), np.random.default_rng([seed, 9]), None
    if isinstance(evidence, Matches):
        return pools_of_matches(evidence, rng, settings.design.weight), None
    assert isinstance(evidence, Classes)
    is_narrow = mapped.searched.shape[1] == mapped.space.n_dims
    rows = mapped.searched if is_narrow else mapped.rows[:, : mapped.space.n_dims]
    if settings.follows_classes and settings.feature_kernel.makes_features:
        mean = CLASS_MEAN_SCALE * np.eye(rows.shape[1])
    elif settings.follows_classes and isinstance(model.prior, ClassMeanPrior):
        mean = model.prior.mean_of_classes(rows, evidence.labels, evidence.confidence, evidence.groups, seed)
    if isinstance(model.likelihood, Softmax):
        return pools_of_classes(evidence, rng, settings.design.weight), mean
    return settings.design.of_classes(rows, evidence, mean, mapped.searched), mean


def make_problem(settings: "Settings", prepared: Prepared) -> Problem:
    space, model = prepared.mapped.space, settings.model(prepared.evidence)
    compared = rows = prepared.mapped.rows[:, : space.n_dims]
    _check_backend(settings.backend, model, *rows.shape)
    comparisons, design = prepared.comparisons, settings.design
    if isinstance(comparisons, Trials):
        # Each is an observation of its own, so none shares a weight with others.
        read = {name: comparisons.covariates[name] for name in model.likelihood.covariates_read}
        if isinstance(prepared.evidence, Judgements) and (people := prepared.evidence.people) is not None:
            model, read[PERSON] = replace(model, n_people=len(people)), comparisons.covariates[PERSON]
        if is_auto(settings.prior) and isinstance(model.prior, LowRank) and are_equidistant(rows):
            model = replace(model, prior=model.prior.without_shift(space.n_dims))
        comparisons = comparisons._replace(
            weights=comparisons.weights * (design.weight or 1), covariates=read
        )
        if isinstance(model.likelihood, TwoWay) and not read and not model.is_angular:
            model = replace(model, on_pairs=comparisons.pairs.shape[1] == 1)
            compared, triplets = as_triplets(rows, comparisons)
            comparisons = replace(design, weight=1.0).weigh(compared, triplets)
    if model.prior.weighs_columns:
        _require_every_column(settings, space)
        model = replace(model, prior=model.prior.placed(rows, _loadings(space)))
    mean = _prior_mean(settings, space, prepared.class_mean)
    learns_scale = model.prior.learns_scale
    is_on_margin = model.likelihood.has_margin and not (learns_scale and prepared.evidence.is_independent)
    is_a_guess = is_auto(settings.prior_mean) or (settings.has_matrix_mean and learns_scale)
    if is_a_guess and not is_on_margin:
        mean = mean * _USUAL_DISTANCE / _typical_distance(rows, mean)
    variance = _USUAL_PRIOR_VARIANCE if is_auto(settings.prior_variance) else float(settings.prior_variance)
    return Problem(
        compared, cast(Triplets, comparisons), mean, variance, None, bool(settings.progress), model
    )


def are_equidistant(rows: np.ndarray) -> bool:
    """Whether rows (n, D) on their principal axes are the corners of a simplex, as featureless items are."""
    return rows.shape[1] == len(rows) - 1 and np.ptp(spread := rows.std(axis=0)) < 0.1 * spread.max()


def _prior_mean(settings: "Settings", space: WorkingSpace, class_mean: np.ndarray | None) -> np.ndarray:
    identity, own = np.eye(space.n_dims), settings.backend.default_prior_mean
    if settings.has_matrix_mean:
        loadings, matrix = _loadings(space), np.asarray(settings.prior_mean, dtype=float)
        if len(matrix) != len(loadings):
            raise ValueError(
                f"prior_mean has the shape {matrix.shape}, but the metric acts on {len(loadings)} features, "
                "as `encode` returns them. Give a matrix of that side."
            )
        working = loadings.T @ matrix @ loadings
        return (working + working.T) / 2
    if is_auto(settings.prior_mean):
        usual = _USUAL_PRIOR_MEAN * identity if class_mean is None else class_mean
        return usual if own is None else own * identity
    if isinstance(settings.prior_mean, str):
        return np.full(identity.shape, _PAPER_EPSILON)
    return float(np.asarray(settings.prior_mean)) * identity


def _typical_distance(rows: np.ndarray, matrix: np.ndarray) -> float:
    rows = rows[:: -(-len(rows) // _TYPICAL_ROWS)]
    distance = 2 * float(quadratic_form(rows - rows.mean(axis=0), matrix).mean())
    if not distance > 0:
        raise ValueError("prior_mean puts the rows of X at distance 0; give a matrix that tells them apart.")
    return distance


def _loadings(space: WorkingSpace) -> np.ndarray:
    """Return the map (n_features, D) from a working row back to the features.

    The axes are orthogonal among the weighted columns. If they are fewer than the columns, only an inverse
    under those same weights leads back into the span of the training rows.
    """
    norms = np.linalg.norm(space.projection, axis=0)
    used = norms > 0
    axes, weights = space.projection[:, used] / norms[used], np.ones(used.sum())
    if len(axes) < used.sum() <= _MOST_WEIGHED_FEATURES:
        overlaps = (axes.T @ axes) ** 2
        typical = len(axes) / used.sum()
        found = typical + np.linalg.lstsq(overlaps, 1 - typical * overlaps.sum(axis=1))[0]
        weights = found if (found > 0).all() else weights
    loadings = np.zeros(space.projection.T.shape)
    loadings[used] = np.linalg.solve((axes * weights) @ axes.T, axes * weights).T / norms[used, None]
    return loadings[:, : space.n_dims]


def _require_every_column(settings: "Settings", space: WorkingSpace) -> None:
    n_columns, most = int(space.projection.any(axis=0).sum()), settings.dims_unless_identity
    if most == space.n_dims < n_columns:
        raise ValueError(
            f"This prior weighs each of the {n_columns} columns, but max_dims={most} merges them into fewer "
            "axes. Set max_dims=None."
        )


def remarks(settings: "Settings", prepared: Prepared, problem: Problem) -> tuple[Finding, ...]:
    model, evidence, messages = problem.model, prepared.evidence, []
    unused = _changed_options(settings.backend, model)
    unused += ["warm_start"] * (problem.start is not None and not problem.path.reads_start)
    unused += ["prior_variance"] * (not is_auto(settings.prior_variance) and model.prior.learns_scale)
    unused += ["drop_satisfied"] * (settings.drop_satisfied and not isinstance(problem.triplets, Triplets))
    if isinstance(problem.triplets, Pools) or (evidence.is_independent and not model.is_conjugate):
        counts = ("n_targets", "n_impostors")
        unused += [name for name in counts if getattr(settings, name) != getattr(TripletDesign, name)]
    if isinstance(evidence, Judgements):
        unused += ["groups"] * (prepared.relations.groups is not None)
        covariates = evidence.trials.covariates.keys() - {
            *model.likelihood.covariates_read,
            *[PERSON] * model.n_people,
        }
        unused += [f"covariates[{name!r}]" for name in sorted(covariates)]
        if settings.fixed_rate and not model.likelihood.with_noise(settings.fixed_rate):
            messages.append(
                f"label_noise has no effect on judgements under {model.likelihood!r}. With "
                "likelihood='logistic' it fixes the lapse rate."
            )
    messages += [f"{name} has no effect on this fit of {model}; leave it out." for name in unused]
    return tuple(Finding("warning", message) for message in messages)


def _changed_options(backend: Solver, model: Model) -> list[str]:
    defaults = inspect.signature(type(backend)).parameters
    names = (name for name in backend.unused_options(model) if name in defaults)
    return [name for name in names if getattr(backend, name) != defaults[name].default]
