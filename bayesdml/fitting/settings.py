"""The settings of `BLMNN`, which documents them, as a plan for the one fit."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias, cast

import numpy as np

from bayesdml._checks import check_choice, check_flag, check_integer, check_number, is_auto
from bayesdml._findings import Finding
from bayesdml._types import Array, Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.classes import TripletDesign
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.matches import Matches
from bayesdml.features.kernels import KERNELS
from bayesdml.features.screening import Relations
from bayesdml.features.space import Kernel, Mapped
from bayesdml.fitting import modelling
from bayesdml.fitting.result import Fit, HeadStart, Plan, Prepared
from bayesdml.inference.base import Backend, Solver
from bayesdml.inference.problem import Problem
from bayesdml.inference.registry import resolve_backend
from bayesdml.models.base import Likelihood, Prior, TwoWay
from bayesdml.models.likelihoods import Hinge, PlackettLuce
from bayesdml.models.model import Model
from bayesdml.models.priors import Gaussian, LowRank
from bayesdml.models.registry import resolve_likelihood, resolve_prior
from bayesdml.models.softmax import NearMean, Softmax
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import Comparisons

PriorSetting: TypeAlias = str | Prior | Callable[[int], Array]
LikelihoodSetting: TypeAlias = str | Likelihood | Callable[..., Array]

_USUAL_DIMS, _DIMS_OF_THE_WIDEST = 100, 1000
# A fit holds some thirty (D, D) matrices, and calibration a few of twice that side.
_MOST_DIMS = 4096


@dataclass(frozen=True, eq=False)
class Settings(Plan):
    """As the user gave them. Call `check` before a fit."""

    inference: str | Backend
    label_noise: str | float | None
    calibrate: bool
    n_components: int | None
    max_dims: int | str | None
    column_scaling: str
    n_targets: int
    n_impostors: int
    drop_satisfied: bool
    triplet_weight: str | float
    prior_mean: str | float | np.ndarray
    prior_variance: float | str
    progress: bool
    kernel: str | None = None
    prior: PriorSetting = "auto"
    likelihood: LikelihoodSetting = "auto"

    @cached_property
    def backend(self) -> Solver:
        return resolve_backend(self.inference)

    @cached_property
    def fixed_rate(self) -> float | None:
        """The share of wrong labels, or None if it is to be learned."""
        if is_auto(self.label_noise):
            return None
        rate = 0.0 if self.label_noise is None else self.label_noise
        return check_number("label_noise, if not 'auto' or None,", rate, 0, 1, include_low=True)

    @property
    def has_matrix_mean(self) -> bool:
        return np.ndim(self.prior_mean) > 0

    @property
    def feature_kernel(self) -> Kernel:
        return Kernel() if self.kernel is None else KERNELS[self.kernel]

    @property
    def dims_unless_identity(self) -> int | None:
        return _USUAL_DIMS if isinstance(self.max_dims, str) else self.max_dims

    def most_dims(self, X: Features, evidence: Evidence) -> int | None:
        if not is_auto(self.max_dims):
            return self.dims_unless_identity
        if self._chooses(evidence):
            return None if X.shape[1] <= _MOST_DIMS else _DIMS_OF_THE_WIDEST
        # Items without features have no leading axes: keeping 100 of them would blur the items together.
        return None if evidence.is_independent and _is_identity(X) else _USUAL_DIMS

    def keeps_every_direction(self, X: Features, evidence: Evidence) -> bool:
        """Whether the metric also covers those in which the rows do not vary, at the prior mean's weight."""
        has_mean = isinstance(self.model(evidence).prior, NearMean) or (
            self.follows_classes and not evidence.is_independent
        )
        is_whole = self.most_dims(X, evidence) is None and X.shape[1] <= _MOST_DIMS
        return has_mean and is_whole and not self.feature_kernel.makes_features

    def _chooses(self, evidence: Evidence | None) -> bool:
        """Whether it has one of the options for embeddings."""
        if self.feature_kernel.is_angular or isinstance(evidence, Matches):
            return True
        is_softmax = isinstance(self.likelihood, Softmax) or self.likelihood == "softmax"
        return is_softmax and (not isinstance(evidence, Judgements) or _are_plain_two_way(evidence))

    def for_input(self, X: Features, evidence: Evidence) -> "Settings":
        """Return them with the prior that "auto" stands for on wide rows, whose entries outnumber answers."""
        is_wide = X.shape[1] > _USUAL_DIMS and not (_is_identity(X) or self.feature_kernel.makes_features)
        is_unset = is_auto(self.prior) and is_auto(self.prior_mean) and is_auto(self.prior_variance)
        has_fast_path = _are_plain_two_way(evidence) and "choices" in self._likelihood(evidence).fast_paths
        return replace(self, prior=NearMean()) if is_wide and is_unset and has_fast_path else self

    def model(self, evidence: Evidence | None = None) -> Model:
        """Return the model for this evidence, or else for labels."""
        likelihood = self._likelihood(evidence)
        if isinstance(evidence, Judgements | Matches) and self.fixed_rate is not None:
            likelihood = likelihood.with_noise(self.fixed_rate) or likelihood
        prior = self._prior(likelihood, evidence)
        prior = prior.for_components(self.n_components) if self.n_components else prior
        return Model(prior, likelihood, is_angular=self.feature_kernel.is_angular)

    def _likelihood(self, evidence: Evidence | None) -> Likelihood:
        given = None if is_auto(self.likelihood) else resolve_likelihood(self.likelihood)
        if not isinstance(evidence, Judgements):
            return given or (Softmax() if self._chooses(evidence) else Hinge())
        own = evidence.own_likelihood()
        if isinstance(given, Softmax) and isinstance(own, PlackettLuce):
            return PlackettLuce(lapse_rate=given.lapse_rate)  # the softmax, pick after pick
        may_be_hinge = isinstance(own, TwoWay) and evidence.people is None and not self._chooses(evidence)
        return given or (Hinge() if may_be_hinge and not self.backend.is_general else own)

    def _prior(self, likelihood: Likelihood, evidence: Evidence | None) -> Prior:
        if not (isinstance(self.prior, str) and self.prior in ("auto", "gaussian")):
            return resolve_prior(self.prior)
        if is_auto(self.prior) and is_auto(self.prior_variance) and self._chooses(evidence):
            return NearMean()
        if likelihood.has_margin:
            return Gaussian()
        if is_auto(self.prior) and is_auto(self.prior_mean) and is_auto(self.prior_variance):
            return LowRank(isotropic=not self.n_components)
        return Gaussian(learn_scale=is_auto(self.prior_variance) and not self._has_zero_mean())

    def _has_zero_mean(self) -> bool:
        return not isinstance(self.prior_mean, str) and not np.any(self.prior_mean)

    @property
    def follows_classes(self) -> bool:
        """Whether the classes may shape the axes and the prior mean. Another prior or mean stops that."""
        is_usual = is_auto(self.prior_mean) and self.backend.default_prior_mean is None
        return is_usual and self.model().fast_path is not None

    @cached_property
    def design(self) -> TripletDesign:
        weight = self.triplet_weight
        return TripletDesign(
            check_integer("n_targets", self.n_targets),
            check_integer("n_impostors", self.n_impostors),
            None if is_auto(weight) else check_number("triplet_weight, if not 'auto',", weight),
            check_flag("drop_satisfied", self.drop_satisfied),
        )

    def check(self) -> None:
        """Raise a ValueError for any setting that is invalid whatever the data."""
        self.backend.check_settings()
        if self.kernel is not None:
            check_choice("kernel, if not None,", self.kernel, KERNELS)
        self._check_prior()
        _ = self.fixed_rate, self.design
        check_flag("calibrate", self.calibrate)
        check_flag("progress", self.progress)
        check_choice("column_scaling", self.column_scaling, ("auto", "standard", "none"))
        if self.max_dims is not None and not is_auto(self.max_dims):
            check_integer("max_dims, if not 'auto' or None,", self.max_dims)
        if self.n_components is not None:
            check_integer("n_components", self.n_components)

    def _check_prior(self) -> None:
        if isinstance(self.prior_mean, str):
            check_choice("prior_mean", self.prior_mean, ("auto", "ones"))
        elif self.has_matrix_mean:
            _check_matrix_mean(np.asarray(self.prior_mean))
        else:
            check_number("prior_mean", self.prior_mean, include_low=True)
        if not is_auto(self.prior_variance):
            check_number("prior_variance, if not 'auto',", self.prior_variance)
        prior = replace(self, n_components=None).model().prior
        if not is_auto(self.prior_mean) and "prior_mean" not in prior.settings_read:
            raise ValueError(f"prior_mean has no effect on {prior!r}; leave it out, or use prior='gaussian'.")
        if prior.learns_scale and self._has_zero_mean():
            raise ValueError(f"{prior!r} learns a multiple of prior_mean, so that cannot be 0.")
        if self.feature_kernel.is_angular and isinstance(prior, Gaussian):
            raise ValueError(
                "kernel='angular' needs lengths, which the Gaussian prior's indefinite matrices do not give. "
                "Leave prior and prior_variance at 'auto'."
            )
        is_replaced = self.kernel is not None and not self.feature_kernel.is_angular
        if is_replaced and (prior.weighs_columns or self.has_matrix_mean):
            name = "A matrix as prior_mean" if self.has_matrix_mean else repr(prior)
            raise ValueError(f"{name} speaks of the columns of X, which a kernel replaces. Set kernel=None.")

    def check_input(self, X: Features, evidence: Evidence) -> None:
        """Raise a ValueError if they do not suit these rows or this evidence."""
        n_features, most = self.feature_kernel.n_features(*X.shape), self.most_dims(X, evidence)
        if min(most or n_features, n_features, X.shape[0]) > _MOST_DIMS:
            raise ValueError(f"A metric is limited to {_MOST_DIMS} working dimensions; lower max_dims.")
        if self.n_components and most and self.n_components > most:
            raise ValueError(f"n_components={self.n_components} exceeds max_dims={most}; raise max_dims.")
        if self.n_components and self.n_components > n_features:
            raise ValueError(
                f"n_components={self.n_components} exceeds the {n_features} features of X; lower it."
            )
        modelling.check_evidence(self.model(evidence).likelihood, evidence)

    def linear_space(self, X: Features, evidence: Evidence, relations: Relations, seed: int) -> Mapped:
        return modelling.linear_space(self, X, evidence, relations, seed)

    def compare(
        self, mapped: Mapped, evidence: Evidence, relations: Relations, seed: int
    ) -> tuple[Comparisons, np.ndarray | None]:
        return modelling.compare(self, mapped, evidence, seed)

    def problem(self, prepared: Prepared) -> Problem:
        return modelling.make_problem(self, prepared)

    def solver(self, prepared: Prepared) -> Solver:
        return self.backend

    def remarks(self, prepared: Prepared, problem: Problem) -> tuple[Finding, ...]:
        return modelling.remarks(self, prepared, problem)

    def calibrates(self, evidence: Evidence) -> bool:
        return bool(self.calibrate) and not evidence.is_independent

    def runs_in_numpy(self, model: Model) -> bool:
        return not self.backend.is_random(model) and not devices.are_several_here()

    def for_refit(self, whole: Fit, tilt: float) -> tuple["Settings", HeadStart | None]:
        model, n_dims, width = whole.problem.model, whole.space.n_dims, len(whole.space.projection)
        plan, prior = (
            replace(self, column_scaling="none", calibrate=False, progress=False),
            copy.copy(model.prior),
        )
        sites = whole.posterior.hyperparameters or {}
        if isinstance(prior, NearMean) and {"spread", "scale"} <= sites.keys():
            # A refit's weights are boosted, which would mislead both.
            errors = [
                whole.posterior.report.diagnostics.get(f"{name}_error", 0) for name in ("spread", "scale")
            ]
            # A wider spread and a lower scale both let the mode move further.
            moved = np.exp(tilt * np.array([1, -1]) * errors)
            prior = NearMean(*(moved * [np.median(sites["spread"]), np.median(sites["scale"])]).tolist())
        if self.feature_kernel.makes_features:
            return replace(plan, prior=prior), None
        if prior.columns is not None:
            prior.columns = np.pad(prior.columns, ((0, 0), (0, width - n_dims)))
        plan = replace(
            plan,
            prior=prior,
            likelihood=model.likelihood,
            prior_mean=np.pad(whole.problem.prior_mean, (0, width - n_dims))
            if self.has_matrix_mean
            else self.prior_mean,
            max_dims=None if n_dims == width else n_dims,
            kernel=self.kernel if model.is_angular else None,
        )
        return plan, whole.head_start._replace(
            axes=np.eye(n_dims, width)
        ) if whole.problem.path.reads_start else None


def _are_plain_two_way(evidence: Evidence) -> bool:
    is_pooled = isinstance(evidence, Judgements) and evidence.people is None
    return is_pooled and isinstance(cast(Judgements, evidence).own_likelihood(), TwoWay)


def _is_identity(X: Features) -> bool:
    is_square = X.shape[0] == X.shape[1]
    return bool(is_square and ((X != 0).sum(axis=0) == 1).all() and ((X == 1).sum(axis=1) == 1).all())


def _check_matrix_mean(matrix: np.ndarray) -> None:
    if matrix.ndim != 2 or len(matrix) != matrix.shape[1] or matrix.dtype.kind not in "fiu":
        raise ValueError(
            f"prior_mean must be 'auto', 'ones', a number, or a matrix of numbers (n_features, n_features); "
            f"got shape {matrix.shape} and dtype {matrix.dtype}."
        )
    size = np.sqrt(np.abs(np.outer(matrix.diagonal(), matrix.diagonal()))) + np.abs(matrix)
    if not np.isfinite(matrix).all() or (np.abs(matrix - matrix.T) > 1e-5 * size).any():
        raise ValueError("prior_mean must be finite and symmetric. For a linear map L, pass L.T @ L.")
