"""What a fit may ask of the user's evidence."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from bayesdml._types import Features
from bayesdml.features.scaling import Judge


class NoComparisonsError(ValueError):
    """The evidence holds nothing to learn from."""


class Evidence(ABC):
    """What the user knows about which of n rows are alike. Implementations are frozen dataclasses."""

    # Independent observations have a true likelihood, so their posterior needs no calibration by refits.
    is_independent: ClassVar[bool] = False
    # Copies and extreme rows have been dealt with already.
    is_screened: ClassVar[bool] = False

    def classes_of_rows(self) -> np.ndarray | None:
        """Return a class index per row, with -1 for none, if it speaks of classes."""
        return None

    def judged_pairs(self) -> np.ndarray | None:
        """Return (t, 3), two rows and 1 if they match or else 0, if it speaks of matches."""
        return None

    def units(self) -> np.ndarray | None:
        """Number the sets of rows that must stay together when it is split, if there are any."""
        return None

    @abstractmethod
    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        """Return what scores a choice of column weights for rows X (n, n_features) with this mean."""

    @abstractmethod
    def subset(self, part: np.ndarray) -> "Evidence":
        """Return what is known about the rows at these positions alone, numbered in this order."""
