"""What an estimator's settings decide at each stage of a fit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.features.maps import Kernel
from bayesdml.features.relations import Relations
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.inference.base import Solver
from bayesdml.inference.problem import Problem
from bayesdml.labels.result import LabelFit
from bayesdml.models.model import Model
from bayesdml.numerics.trials import Comparisons
from bayesdml.posterior.base import ChainEnds

if TYPE_CHECKING:
    from bayesdml.fitting.result import Fit

_SAME_AXES = 0.05  # their unit is measured on a sample of the rows


class HeadStart(NamedTuple):
    """What an earlier fit added to its prior mean, `offset` (D, D), along its `axes` (D, n_features).

    If it ran the default's chains, they sampled `model` and stopped at `ends`.
    """

    offset: np.ndarray
    axes: np.ndarray
    model: Model
    ends: ChainEnds | None

    def applied(self, problem: Problem, space: WorkingSpace) -> Problem:
        axes = space.projection[: space.n_dims]
        if self.ends is not None and not problem.path.reads_start:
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


class Plan(ABC):
    """Implementations are frozen dataclasses of an estimator's settings."""

    n_components: int | None
    progress: bool

    @property
    def feature_kernel(self) -> Kernel:
        return Kernel()

    @abstractmethod
    def linear_space(self, X: Features, evidence: Evidence, relations: Relations, seed: int) -> Mapped:
        """Fit the linear map to the ordinary rows, and return it with all the rows in it."""

    def most_dims(self, X: Features, evidence: Evidence) -> int | None:
        return None

    @abstractmethod
    def compare(
        self, mapped: Mapped, evidence: Evidence, relations: Relations, seed: int
    ) -> tuple[Comparisons, np.ndarray | None]:
        """Return the comparisons, and the prior's mean if it is taken from the classes."""

    @abstractmethod
    def problem(self, prepared: Prepared) -> Problem: ...

    @abstractmethod
    def solver(self, prepared: Prepared) -> Solver: ...

    def remarks(self, prepared: Prepared, problem: Problem) -> tuple[Finding, ...]:
        """Warn of the settings that this evidence and model leave without effect."""
        return ()

    def calibrates(self, evidence: Evidence) -> bool:
        return False

    def runs_in_numpy(self, model: Model) -> bool:
        """Only such refits are known to be safe in threads, and at any later time."""
        return False

    @abstractmethod
    def for_refit(self, whole: "Fit", tilt: float) -> tuple["Plan", HeadStart | None]:
        """Return what fits the same model, with no error bars, to rows on a fit's own `linear_axes`."""
