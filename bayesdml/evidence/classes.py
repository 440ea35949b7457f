"""Rows whose classes are settled, as the label model leaves them."""

from dataclasses import dataclass

import numpy as np

from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.judges import judge_by_labels
from bayesdml.features.scaling import Judge


@dataclass(frozen=True, eq=False)
class Classes(Evidence):
    """Per row: its class, or -1 to take no part; the probability that this is right; and its group."""

    labels: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray | None = None

    is_screened = True

    def classes_of_rows(self) -> np.ndarray:
        return self.labels

    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        return judge_by_labels(X, centre, self.labels, rng)

    def subset(self, part: np.ndarray) -> "Classes":
        return Classes(
            self.labels[part], self.confidence[part], None if self.groups is None else self.groups[part]
        )
