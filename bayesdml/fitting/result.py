"""What an estimator's settings decide at each stage of a fit, and what the fit returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdml._findings import Finding, UnavailableError, announce
from bayesdml._lazy import Once
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence, Study
from bayesdml.features.screening import Relations
from bayesdml.features.space import Kernel, Mapped, WorkingSpace
from bayesdml.inference.base import Solver
from bayesdml.inference.problem import Problem
from bayesdml.labels.result import LabelFit
from bayesdml.models.model import Model
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import Comparisons
from bayesdml.posterior.base import ChainEnds, Posterior
from bayesdml.posterior.gaussian import StructuredGaussian
from bayesdml.posterior.metrics import as_metrics

_SAME_AXES = 0.05  # their unit is measured on a sample of the rows


class WarmStart(NamedTuple):
    """What an earlier fit added to its prior mean, `offset` (D, D), along its `axes` (D, n_features).

    If it ran the default's chains, they sampled `model` and stopped at `ends`.
    """

    offset: np.ndarray
    axes: np.ndarray
    model: Model
    ends: ChainEnds | None

    def applied(self, problem: Problem, space: WorkingSpace) -> Problem:
        axes = space.projection[: space.n_dims]
        if self.ends is not None and not problem.model.is_conjugate:
            # A new person or other axes change what the vectors' numbers mean, so the chains start afresh.
            is_same = self.axes.shape == axes.shape and np.allclose(self.axes, axes, rtol=_SAME_AXES)
            return replace(problem, _resumed=self.ends if is_same and self.model == problem.model else None)
        change = self.axes @ np.linalg.pinv(axes)
        change /= np.linalg.norm(change, 2) or 1  # both spaces measure in their own neighbour distances
        return replace(problem, start=problem.prior_mean + change.T @ self.offset @ change)


@dataclass(frozen=True, eq=False)
class Prepared:
    """The stages before the backend, which several backends can share.

    Attributes
    ----------
    mapped : the working space, and the rows in it with their extreme values winsorised
    rows : (n, K), the same rows as they were given
    evidence : what refits on parts of the rows start from
    class_mean : (D, D) or None, the prior's mean if it was taken from the classes
    """

    mapped: Mapped
    rows: Features
    relations: Relations
    evidence: Evidence
    labels: LabelFit | None
    comparisons: Comparisons
    class_mean: np.ndarray | None
    findings: tuple[Finding, ...]
    seed: int


class Options(ABC):
    """An estimator's settings, as the user gave them. Implementations are frozen dataclasses."""

    progress: bool

    @property
    def is_built_in(self) -> bool:
        """Whether its backend is known to use the problem's prior."""
        return True

    @property
    def power(self) -> float:
        """The power to which each answer's likelihood is raised."""
        return 1.0

    @abstractmethod
    def resolved(self, X: Features, evidence: Evidence) -> "Plan":
        """Settle every "auto" for this input, or raise a ValueError if they do not suit it."""

    @abstractmethod
    def for_refit(self, whole: "Fit", tilt: float) -> tuple["Options", WarmStart | None]:
        """Return what fits the same model, with no error bars, to rows on a fit's own `linear_axes`."""

    def runs_jax(self, model: Model) -> bool:
        return True

    def runs_in_numpy(self, model: Model) -> bool:
        """Only such refits are known to be safe in threads, and at any later time."""
        return not self.runs_jax(model) and not devices.are_several_here()


class Plan(ABC):
    """What the settings decide at each stage of one fit. Implementations are frozen dataclasses."""

    settings: Options
    n_components: int | None
    kernel = Kernel()
    most_dims: int | None = None
    calibrates = False

    @abstractmethod
    def linear_space(self, X: Features, evidence: Evidence, relations: Relations, seed: int) -> Mapped:
        """Fit the linear map to the ordinary rows, and return it with all the rows in it."""

    @abstractmethod
    def compare(
        self, mapped: Mapped, evidence: Evidence, relations: Relations, seed: int
    ) -> tuple[Comparisons, np.ndarray | None]:
        """Return the comparisons, and the prior's mean if it is taken from the evidence."""

    @abstractmethod
    def problem(self, prepared: Prepared) -> Problem: ...

    @abstractmethod
    def solver(self, prepared: Prepared) -> Solver: ...

    def remarks(self, prepared: Prepared, problem: Problem) -> tuple[Finding, ...]:
        """Warn of the settings that this evidence and model leave without effect."""
        return ()


@dataclass(frozen=True, eq=False)
class Fit:
    """Everything that queries answer from.

    Attributes
    ----------
    space : maps features to K working axes, of which the metric uses the first D
    rows : (n, K), the training rows there; None once they have been left out
    problem : what the backend was given
    posterior : what it returned, over (D, D) matrices
    factor : (n_components, D), the root of the tapered mean
    kept : (D, D) or None, drops from a difference what `n_components` leaves out
    calibrated : the spread between training sets, over (K, K) matrices
    labels : after a fit on labels
    seed : for queries that draw, so that they repeat
    groups : (n,) or None, a number that related rows share: the user's groups, or else copies
    pending : calibration that is put off. Until `settled` has run it, `calibrated` is None.
    seen : (n, n_columns) or None, the cells of a mixed table that have values
    judged_pairs : (t, 3) or None, the two rows of each similar or dissimilar pair, and 1 if it is similar
    study : after a fit on judgements
    is_centred : False in older files, since indexes were built from their output
    kept_variances, kept_relevance : (K,) and (3, n_columns), which stand in for the rows once they are gone
    """

    settings: Options
    space: WorkingSpace
    rows: np.ndarray | None
    problem: Problem
    posterior: Posterior
    factor: np.ndarray
    kept: np.ndarray | None
    calibrated: Posterior | None
    labels: LabelFit | None
    findings: tuple[Finding, ...]
    seed: int
    groups: np.ndarray | None = None
    pending: Once[Posterior | Finding] | None = None
    seen: np.ndarray | None = None
    judged_pairs: np.ndarray | None = None
    study: Study | None = None
    is_centred: bool = True
    kept_variances: np.ndarray | None = None
    kept_relevance: np.ndarray | None = None

    def frozen(self) -> "Fit":
        """Make the arrays that users can reach read-only, since later answers depend on them."""
        parts = [*self.problem.triplets, self.problem.rows, self.problem.prior_mean, self.space.projection]
        for posterior in (self.posterior, self.calibrated or self.posterior):
            parts += (posterior.mean, *vars(posterior).values(), *(posterior.hyperparameters or {}).values())
        for array in parts:
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        return self

    def settled(self, silently: bool = False) -> "Fit":
        """Return this fit with its calibration done, or with the reason why there is none."""
        if self.pending is None:
            return self
        is_news = not self.pending.is_done
        if not isinstance(outcome := self.pending(), Finding):
            return replace(self, calibrated=outcome, pending=None).frozen()
        announce([outcome] if is_news and not silently else [])
        return replace(self, findings=(*self.findings, outcome), pending=None)

    @cached_property
    def reported(self) -> Posterior:
        """The one distribution over (D, D) metrics that every query describes, as seen through `kept`."""
        if self.pending is not None:
            return self.settled().reported
        shown, own = self.calibrated or self.posterior, self.posterior
        if shown is not own and isinstance(shown, StructuredGaussian) and own.hyperparameters:
            # Refits say nothing of the other sites, so those are held at their means.
            held = {name: site.mean((0, 1), keepdims=True) for name, site in own.hyperparameters.items()}
            shown = replace(shown, hyperparameters=held)
        return as_metrics(shown, self.factor, self.kept, self.axis_variances, self.seed)

    @cached_property
    def axis_variances(self) -> np.ndarray:
        """The training rows' mean square (K,) along each working axis."""
        if self.rows is not None:
            return np.einsum("nk,nk->k", self.rows, self.rows, dtype=float) / len(self.rows)
        return np.ones(len(self.space.projection)) if self.kept_variances is None else self.kept_variances

    @property
    def components(self) -> np.ndarray:
        """The linear map (n_components, n_features)."""
        return np.ascontiguousarray(self.factor @ self.space.projection[: self.space.n_dims])

    @property
    def mean(self) -> np.ndarray:
        """What `transform` subtracts from the features (n_features,)."""
        return self.space.centre * self.is_centred

    @property
    def warm_start(self) -> WarmStart:
        offset = self.posterior.mean - self.problem.prior_mean
        axes = self.space.projection[: self.space.n_dims]
        return WarmStart(offset, axes, self.problem.model, self.posterior.report._ends)

    def training_rows(self, purpose: str) -> np.ndarray:
        if self.rows is None:
            raise UnavailableError(
                f"{purpose} needs the training rows, but this model was saved without them. Save it with "
                "rows=True, or run bayesdml fit with --keep-rows."
            )
        return self.rows

    def without_rows(self) -> "Fit":
        if self.pending is not None:
            return self.settled().without_rows()
        posterior, problem = self.posterior.without_rows(), self.problem
        if self.calibrated is None and self.posterior.has_spread and not posterior.has_spread:
            raise ValueError(
                "This backend's error bars are computed from the training rows, which the file would have "
                "to hold. Save with rows=True (--keep-rows), or refit with calibrate=True."
            )
        problem = replace(problem, rows=problem.rows[:0].copy(), triplets=problem.triplets.take(np.arange(0)))
        labels = self.labels and self.labels.without_rows()
        light = replace(
            self, rows=None, groups=None, seen=None, judged_pairs=None, kept_variances=self.axis_variances
        )
        return replace(light, problem=problem, posterior=posterior, labels=labels)


@dataclass(frozen=True, eq=False)
class PointFit:
    """A linear map (n_components, n_features) with no posterior, and named results of its fit."""

    components: np.ndarray
    n_iter: int
    details: dict[str, np.ndarray | float | bool]
    centre: np.ndarray | None = None

    @property
    def mean(self) -> np.ndarray:
        """What `transform` subtracts. Older files have none, since indexes were built from their output."""
        return np.zeros(self.components.shape[1]) if self.centre is None else self.centre

    def settled(self) -> "PointFit":
        return self

    def without_rows(self) -> "PointFit":
        return self
