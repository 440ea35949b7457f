"""What a fit knows about the classes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesdml.labels.noise import Annotators, Confusion
from bayesdml.labels.stacking import ClassPredictor


def chances(proba: sparse.csr_array, classes: np.ndarray) -> np.ndarray:
    """Return each row's probability (n,) of its own one of `classes` (n,)."""
    return proba[np.arange(len(classes)), classes]


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Per training row: its inferred class, and the probability that its label is wrong.

    `proba` (n, C) is over the true class, and `first_copy` names the row that stands for each set of copies.
    The first release kept neither.
    """

    inferred: np.ndarray
    mislabel_proba: np.ndarray
    proba: sparse.csr_array | None = None
    first_copy: np.ndarray | None = None

    def to_review(self, count: int) -> np.ndarray:
        """Return the rows whose checking is expected to mend the most labels: one of each set of copies."""
        assert self.proba is not None and self.first_copy is not None
        doubt = 1 - chances(self.proba, self.inferred)
        gain = np.bincount(self.first_copy, doubt, len(doubt))
        order = np.argsort(-gain, kind="stable")[:count]
        return order[gain[order] > 0]


@dataclass(frozen=True, eq=False)
class LabelFit:
    """The confusion and the predictor are None if every label was taken as true.

    The predictor knows the classes at the positions `modelled`, or all: it leaves out misspelt ones.
    """

    classes: np.ndarray
    noise_rate: float
    confusion: Confusion | None
    verdicts: Verdicts | None
    predictor: ClassPredictor | None
    noise_interval: np.ndarray | None = None
    annotators: Annotators | None = None
    modelled: np.ndarray | None = None

    def noise_matrix(self) -> np.ndarray:
        return np.eye(len(self.classes)) if self.confusion is None else self.confusion.matrix()

    def without_rows(self) -> "LabelFit":
        return replace(self, verdicts=None, predictor=None)
