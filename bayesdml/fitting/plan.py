"""What an estimator's settings decide at each stage of a fit."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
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
from bayesdml.numerics.trials import Comparisons

if TYPE_CHECKING:
    from bayesdml.fitting.result import Fit


class HeadStart(NamedTuple):
    """What an earlier fit added to its prior mean, `offset` (D, D), along its `axes` (D, n_features)."""

    offset: np.ndarray
    axes: np.ndarray

    def along(self, space: WorkingSpace) -> np.ndarray:
        change = self.axes @ np.linalg.pinv(space.projection[: space.n_dims])
        change /= np.linalg.norm(change, 2) or 1  # both spaces measure in their own neighbour distances
        return change.T @ self.offset @ change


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

    @abstractmethod
    def for_refit(self, whole: "Fit", tilt: float) -> tuple["Plan", HeadStart | None]:
        """Return what fits the same model, with no error bars, to rows on a fit's own `linear_axes`."""
