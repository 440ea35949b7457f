"""What a fit may ask of the user's evidence."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.evidence.weighting import TripletDesign
from bayesdml.features.relations import Relations
from bayesdml.features.scaling import Judge
from bayesdml.labels.result import LabelFit
from bayesdml.numerics.triplets import Triplets


class Evidence(ABC):
    """What the user knows about which of n rows are alike. Implementations are frozen dataclasses."""

    # Independent observations have a true likelihood, so their posterior needs no calibration by refits.
    is_independent: ClassVar[bool] = False
    # Copies and extreme rows have been dealt with already.
    is_screened: ClassVar[bool] = False

    def classes_of_rows(self) -> np.ndarray | None:
        """Return a class index per row, with -1 for none, if it speaks of classes."""
        return None

    def among(self, relations: Relations) -> "Evidence":
        """Return the same evidence, told which rows are copies, extreme or in one group."""
        return self

    def for_classifying(self) -> "Evidence":
        """Return the same evidence, asked to leave a predictor of classes among its results."""
        raise ValueError("A classifier is fitted on labels or answers.")

    @abstractmethod
    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        """Return what scores a choice of column weights for rows X (n, n_features) with this mean."""

    @abstractmethod
    def subset(self, part: np.ndarray) -> "Evidence":
        """Return what is known about the rows at these positions alone, numbered in this order."""

    @abstractmethod
    def interpret(
        self, X: Features, rows: np.ndarray, design: TripletDesign, seed: int, progress: bool
    ) -> "Interpretation":
        """Turn it into comparisons between the working rows (n, D), or raise NoComparisonsError."""


@dataclass(frozen=True, eq=False)
class Interpretation:
    """Weighted comparisons, and what was learned on the way to them.

    Attributes
    ----------
    comparisons : what the likelihood is given
    evidence : what refits on parts of the rows start from
    labels : the posterior over true classes, if the evidence speaks of classes
    prior_shape : (D, D) or None, what the evidence suggests in place of the identity in the prior mean
    """

    comparisons: Triplets
    evidence: Evidence
    labels: LabelFit | None = None
    findings: tuple[Finding, ...] = ()
    prior_shape: np.ndarray | None = None
