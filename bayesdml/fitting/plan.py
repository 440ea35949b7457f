"""The stages that the settings of `BLMNN` shape, once every "auto" is settled: axes, comparisons, problem."""

import inspect
from dataclasses import dataclass, replace

import numpy as np

from bayesdml._checks import is_auto
from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.evidence.base import Design, Evidence
from bayesdml.features import scaling
from bayesdml.features.principal import (
    full_width,
    in_neighbour_units,
    loadings_of,
    principal_space,
    variance_held,
)
from bayesdml.features.screening import Relations, rows_at
from bayesdml.features.space import Kernel, Mapped, WorkingSpace
from bayesdml.fitting.result import Options, Plan, Prepared
from bayesdml.inference.base import Solver
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.comparisons import Comparisons
from bayesdml.numerics.symmetric import quadratic_form

# Neighbours are at a squared distance of 1, so this lets a typical impostor clear the margin unaided.
_USUAL_PRIOR_MEAN = 2.0
_PAPER_EPSILON = 0.01  # section V-B of the paper
# The first guess at the squared distance between two rows, in log odds: most answers are then sure.
_USUAL_DISTANCE = 4.0
_TYPICAL_ROWS = 5000  # they fix a mean distance to a few percent


@dataclass(frozen=True, eq=False, kw_only=True)
class MetricPlan(Plan):
    """Those that are not described here are as in `BLMNN`.

    Attributes
    ----------
    is_complete : whether the metric also covers directions in which the rows do not vary
    follows_evidence : whether the evidence may shape the axes and the prior mean
    chose_prior : whether the prior was left to us
    given : the optional settings that the user changed, each of which must have an effect
    """

    settings: Options
    backend: Solver
    model: Model
    kernel: Kernel
    design: Design
    most_dims: int | None
    n_components: int | None
    column_scaling: str
    prior_mean: str | float | np.ndarray
    prior_variance: float
    fixed_rate: float | None
    calibrates: bool
    is_complete: bool
    follows_evidence: bool
    chose_prior: bool
    given: tuple[str, ...]

    def linear_space(self, X: Features, evidence: Evidence, relations: Relations, seed: int) -> Mapped:
        some, rng = rows_at(X, relations.ordinary), np.random.default_rng(seed)
        own = evidence if some is X else evidence.subset(relations.ordinary)
        centre, spread = scaling.checked_moments(some)
        chosen = scaling.column_scaling(spread, self.column_scaling, lambda: own.scorer(some, centre, rng))
        weights = chosen.weights
        # Refits, for error bars or for matching, choose their own axes among these.
        is_refitted = not evidence.is_independent or evidence.judged_pairs() is not None
        has_spares = is_refitted and not (evidence.is_screened or self.kernel.makes_features)
        n_dims = self.kernel.linear_dims(self.most_dims or X.shape[1])
        classes = own.classes_of_rows() if self.follows_evidence else None
        space = principal_space(some, centre, weights, n_dims, has_spares, seed, classes, self.is_complete)
        if not self.kernel.makes_features:  # before the slow stages
            self._check_backend(X.shape[0], space.n_dims)
        rows = space.embed(X)
        held = variance_held(rows_at(rows, relations.ordinary), space, weights, spread) if has_spares else 1.0
        mapped = in_neighbour_units(space, rows, relations.ordinary, seed)
        wide = full_width(mapped, some, weights, spread)
        return mapped._replace(
            reweigh=chosen.reweighing(X, space.projection), variance_held=held, full_width=wide
        )

    def _check_backend(self, n_rows: int, n_dims: int) -> None:
        self.backend.check_model(self.model, n_dims)
        self.backend.check_size(n_rows, n_dims)

    def compare(
        self, mapped: Mapped, evidence: Evidence, relations: Relations, seed: int
    ) -> tuple[Comparisons, np.ndarray | None]:
        mean, rng = None, np.random.default_rng([seed, 9])
        if self.follows_evidence:
            mean = evidence.prior_mean(mapped.metric_rows, seed, self.kernel.makes_features)
        mapped = mapped._replace(class_mean=mean)
        return evidence.comparisons(mapped, self.model.likelihood, self.design, rng), mean

    def problem(self, prepared: Prepared) -> Problem:
        space, evidence, prior = prepared.mapped.space, prepared.evidence, self.model.prior
        rows = prepared.mapped.rows[:, : space.n_dims]
        self._check_backend(*rows.shape)
        if self.chose_prior and evidence.is_independent and are_equidistant(rows):
            prior = prior.without_shift(space.n_dims)
        if prior.weighs_columns:
            self._require_every_column(space)
            prior = prior.placed(rows, loadings_of(space.projection)[:, : space.n_dims])
        model = replace(self.model, prior=prior)
        model, compared, comparisons = evidence.posed(model, rows, prepared.comparisons, self.design)
        mean = self._prior_mean(space, prepared.class_mean)
        is_on_margin = model.likelihood.has_margin and not (prior.learns_scale and evidence.is_independent)
        is_a_guess = is_auto(self.prior_mean) or (np.ndim(self.prior_mean) and prior.learns_scale)
        if is_a_guess and not is_on_margin:
            mean = mean * _USUAL_DISTANCE / _typical_distance(rows, mean)
        return Problem(
            compared, comparisons, mean, self.prior_variance, None, bool(self.settings.progress), model
        )

    def _prior_mean(self, space: WorkingSpace, class_mean: np.ndarray | None) -> np.ndarray:
        identity, own = np.eye(space.n_dims), self.backend.default_prior_mean
        if np.ndim(self.prior_mean):
            loadings, matrix = (
                loadings_of(space.projection)[:, : space.n_dims],
                np.asarray(self.prior_mean, dtype=float),
            )
            if len(matrix) != len(loadings):
                raise ValueError(
                    f"prior_mean has the shape {matrix.shape}, but the metric acts on {len(loadings)} "
                    "features, as `encode` returns them. Give a matrix of that side."
                )
            working = loadings.T @ matrix @ loadings
            return (working + working.T) / 2
        if is_auto(self.prior_mean):
            usual = _USUAL_PRIOR_MEAN * identity if class_mean is None else class_mean
            return usual if own is None else own * identity
        if isinstance(self.prior_mean, str):
            return np.full(identity.shape, _PAPER_EPSILON)
        return float(np.asarray(self.prior_mean)) * identity

    def _require_every_column(self, space: WorkingSpace) -> None:
        if self.most_dims == space.n_dims < (n_columns := int(space.projection.any(axis=0).sum())):
            raise ValueError(
                f"This prior weighs each of the {n_columns} columns, but max_dims={self.most_dims} merges "
                "them into fewer axes. Set max_dims=None."
            )

    def solver(self, prepared: Prepared) -> Solver:
        return self.backend

    def remarks(self, prepared: Prepared, problem: Problem) -> tuple[Finding, ...]:
        model, evidence = problem.model, prepared.evidence
        is_given = {"warm_start": problem.start is not None, "groups": prepared.relations.groups is not None}
        read = {*evidence.settings_read(model), *model.prior.settings_read}
        if model.is_conjugate:
            read.add("warm_start")
        defaults = inspect.signature(type(self.backend)).parameters
        unused = [
            name
            for name in self.backend.unused_options(model)
            if name in defaults and getattr(self.backend, name) != defaults[name].default
        ]
        unused += [name for name in (*self.given, *filter(is_given.get, is_given)) if name not in read]
        unused += [f"covariates[{name!r}]" for name in evidence.unread_covariates(model)]
        messages = [f"{name} has no effect on this fit of {model}; leave it out." for name in unused]
        if evidence.is_independent and self.fixed_rate and not model.likelihood.with_noise(self.fixed_rate):
            messages.append(
                f"label_noise has no effect on judgements under {model.likelihood!r}. With "
                "likelihood='logistic' it fixes the lapse rate."
            )
        findings = tuple(Finding("warning", message) for message in messages)
        rows = prepared.mapped.rows
        return (*findings, *evidence.check_items(len(rows))) if are_equidistant(rows) else findings


def are_equidistant(rows: np.ndarray) -> bool:
    """Whether rows (n, D) on their principal axes are the corners of a simplex, as featureless items are."""
    return rows.shape[1] == len(rows) - 1 and np.ptp(spread := rows.std(axis=0)) < 0.1 * spread.max()


def _typical_distance(rows: np.ndarray, matrix: np.ndarray) -> float:
    rows = rows[:: -(-len(rows) // _TYPICAL_ROWS)]
    distance = 2 * float(quadratic_form(rows - rows.mean(axis=0), matrix).mean())
    if not distance > 0:
        raise ValueError("prior_mean puts the rows of X at distance 0; give a matrix that tells them apart.")
    return distance
