"""The settings of `BLMNN`, which documents them: their checks, and what each "auto" stands for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from bayesdml._checks import check_choice, check_flag, check_integer, check_number, is_auto
from bayesdml._types import Array, Features
from bayesdml.evidence.base import Design, Evidence, likelihood_of_classes
from bayesdml.features.kernels import KERNELS, Angles, are_embeddings
from bayesdml.features.space import Kernel
from bayesdml.fitting.plan import MetricPlan
from bayesdml.fitting.result import Fit, Options, WarmStart
from bayesdml.inference.base import Backend, Solver
from bayesdml.inference.registry import resolve_backend
from bayesdml.models.base import Likelihood, Prior
from bayesdml.models.model import Model
from bayesdml.models.priors import Gaussian, LowRank, NearMean
from bayesdml.models.registry import resolve_likelihood, resolve_prior

PriorSetting: TypeAlias = str | Prior | Callable[[int], Array]
LikelihoodSetting: TypeAlias = str | Likelihood | Callable[..., Array]

_USUAL_DIMS, _DIMS_OF_THE_WIDEST = 100, 1000
# A fit holds some thirty (D, D) matrices, and calibration a few of twice that side.
_MOST_DIMS = 4096
# A standard deviation of 0.3 beside a mean of 2: strong, as triplets from labels repeat each other.
_USUAL_PRIOR_VARIANCE = 0.1
# Until there are rows to settle it, "auto" is checked as no kernel. A refit's rows are centred already.
_KERNELS: dict[Any, Kernel] = {None: Kernel(), "auto": Kernel(), "refit": Angles(), **KERNELS}


@dataclass(frozen=True, eq=False)
class Settings(Options):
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
        return _KERNELS[self.kernel]

    @property
    def is_built_in(self) -> bool:
        return self.backend.is_built_in

    @property
    def power(self) -> float:
        return self.design.weight or 1.0

    def runs_jax(self, model: Model) -> bool:
        return self.backend.is_random(model)

    def settled_kernel(self, X: Features, evidence: Evidence) -> str | None:
        """Embeddings get angles over all their columns, if the other settings leave those the fast path."""
        if not is_auto(self.kernel):
            return self.kernel
        are_free = all(map(is_auto, (self.prior, self.prior_mean, self.prior_variance)))
        is_narrow = evidence.is_independent and not evidence.suits_wide_metrics
        if is_narrow or not (are_free and self.backend.is_general and are_embeddings(X)):
            return None
        plan = replace(self, kernel="angular").resolved(X, evidence)
        return "angular" if plan.model.fast_path and not (plan.given or self.runs_jax(plan.model)) else None

    def resolved(self, X: Features, evidence: Evidence) -> MetricPlan:
        if is_auto(self.kernel):
            return replace(self, kernel=self.settled_kernel(X, evidence)).resolved(X, evidence)
        kernel, is_general = self.feature_kernel, self.backend.is_general
        likelihood = evidence.likelihood_under(
            self._likelihood(), self.fixed_rate, kernel.is_angular, is_general
        )
        is_for_embeddings = kernel.is_angular or (likelihood.takes_pools and evidence.suits_wide_metrics)
        is_featureless = evidence.is_independent and _is_identity(X)
        # The entries of a wide metric outnumber the answers.
        is_wide = X.shape[1] > _USUAL_DIMS and not (is_featureless or kernel.makes_features)
        has_fast_path = (
            evidence.is_independent and evidence.suits_wide_metrics and "choices" in likelihood.fast_paths
        )
        is_pooled = likelihood.takes_pools and not evidence.is_independent
        stays_near_mean = (
            is_for_embeddings or is_pooled or (is_wide and has_fast_path and is_auto(self.prior_mean))
        )
        prior = self._prior(likelihood, stays_near_mean)
        prior = prior.for_components(self.n_components) if self.n_components else prior
        model = Model(prior, likelihood, is_angular=kernel.is_angular)

        if not isinstance(most := self.max_dims, str):
            most_dims = most
        elif is_for_embeddings:
            most_dims = None if X.shape[1] <= _MOST_DIMS else _DIMS_OF_THE_WIDEST
        else:  # items without features have no leading axes: keeping 100 would blur the items together
            most_dims = None if is_featureless else _USUAL_DIMS
        self._check_width(X, most_dims)

        is_usual_mean = is_auto(self.prior_mean) and self.backend.default_prior_mean is None
        follows_evidence = is_usual_mean and model.fast_path is not None and not evidence.is_independent
        is_whole = most_dims is None and X.shape[1] <= _MOST_DIMS and not kernel.makes_features
        usual = Design()._asdict() | {"weight": self.design.weight}
        given = [name for name, value in self.design._asdict().items() if value != usual[name]]
        return MetricPlan(
            settings=self,
            backend=self.backend,
            model=model,
            kernel=kernel,
            design=self.design,
            most_dims=most_dims,
            n_components=self.n_components,
            column_scaling=self.column_scaling,
            prior_mean=self.prior_mean,
            prior_variance=_USUAL_PRIOR_VARIANCE
            if is_auto(self.prior_variance)
            else float(self.prior_variance),
            fixed_rate=self.fixed_rate,
            calibrates=bool(self.calibrate) and not evidence.is_independent,
            is_complete=is_whole and (follows_evidence or "choices" in prior.fast_paths),
            follows_evidence=follows_evidence,
            chose_prior=is_auto(self.prior),
            given=tuple(given if is_auto(self.prior_variance) else ["prior_variance", *given]),
        )

    def _likelihood(self) -> Likelihood | None:
        return None if is_auto(self.likelihood) else resolve_likelihood(self.likelihood)

    def _prior(self, likelihood: Likelihood, stays_near_mean: bool) -> Prior:
        if not (isinstance(self.prior, str) and self.prior in ("auto", "gaussian")):
            return resolve_prior(self.prior)
        is_unset = is_auto(self.prior) and is_auto(self.prior_variance)
        if is_unset and stays_near_mean:
            return NearMean()
        if likelihood.has_margin:
            return Gaussian()
        if is_unset and is_auto(self.prior_mean):
            return LowRank(isotropic=not self.n_components)
        return Gaussian(learn_scale=is_auto(self.prior_variance) and not self._has_zero_mean())

    def _check_width(self, X: Features, most: int | None) -> None:
        n_features = self.feature_kernel.n_features(*X.shape)
        if min(most or n_features, n_features, X.shape[0]) > _MOST_DIMS:
            raise ValueError(f"A metric is limited to {_MOST_DIMS} working dimensions; lower max_dims.")
        if self.n_components and most and self.n_components > most:
            raise ValueError(f"n_components={self.n_components} exceeds max_dims={most}; raise max_dims.")
        if self.n_components and self.n_components > n_features:
            raise ValueError(
                f"n_components={self.n_components} exceeds the {n_features} features of X; lower it."
            )

    def _has_zero_mean(self) -> bool:
        return not isinstance(self.prior_mean, str) and not np.any(self.prior_mean)

    @cached_property
    def design(self) -> Design:
        weight = self.triplet_weight
        return Design(
            check_integer("n_targets", self.n_targets),
            check_integer("n_impostors", self.n_impostors),
            None if is_auto(weight) else check_number("triplet_weight, if not 'auto',", weight),
            check_flag("drop_satisfied", self.drop_satisfied),
        )

    def check(self) -> None:
        """Raise a ValueError for any setting that is invalid whatever the data."""
        self.backend.check_settings()
        if self.kernel is not None:
            check_choice("kernel, if not None,", self.kernel, ("auto", *KERNELS))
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
        is_angular = self.feature_kernel.is_angular
        likelihood = self._likelihood() or likelihood_of_classes(is_angular)
        prior = self._prior(likelihood, is_angular or likelihood.takes_pools)
        if not is_auto(self.prior_mean) and "prior_mean" not in prior.settings_read:
            raise ValueError(f"prior_mean has no effect on {prior!r}; leave it out, or use prior='gaussian'.")
        if prior.learns_scale and self._has_zero_mean():
            raise ValueError(f"{prior!r} learns a multiple of prior_mean, so that cannot be 0.")
        if is_angular and prior.is_indefinite:
            raise ValueError(
                "kernel='angular' needs lengths, which the Gaussian prior's indefinite matrices do not give. "
                "Leave prior and prior_variance at 'auto'."
            )
        is_replaced = self.kernel in KERNELS and not is_angular
        if is_replaced and (prior.weighs_columns or self.has_matrix_mean):
            name = "A matrix as prior_mean" if self.has_matrix_mean else repr(prior)
            raise ValueError(f"{name} speaks of the columns of X, which a kernel replaces. Set kernel=None.")

    def for_refit(self, whole: Fit, tilt: float) -> tuple["Settings", WarmStart | None]:
        model, n_dims, width = whole.problem.model, whole.space.n_dims, len(whole.space.projection)
        prior = model.prior.for_refit(
            whole.posterior.hyperparameters or {}, whole.posterior.report.diagnostics, tilt
        )
        settings = replace(self, column_scaling="none", calibrate=False, progress=False, prior=prior)
        if self.feature_kernel.makes_features:
            return settings, None
        if prior.columns is not None:
            prior.columns = np.pad(prior.columns, ((0, 0), (0, width - n_dims)))
        if self.has_matrix_mean:
            settings = replace(settings, prior_mean=np.pad(whole.problem.prior_mean, (0, width - n_dims)))
        settings = replace(
            settings,
            likelihood=model.likelihood,
            max_dims=None if n_dims == width else n_dims,
            kernel="refit" if model.is_angular else None,
        )
        return settings, whole.warm_start._replace(axes=np.eye(n_dims, width)) if model.is_conjugate else None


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
