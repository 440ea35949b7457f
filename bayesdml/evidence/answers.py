"""Who gave which label to which row. One label per row is the case of one annotator."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Answers:
    """One entry per answer in each array: a row, an annotator and a class, all numbered from 0.

    An answer counts as `weights` independent ones.
    """

    rows: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    n_rows: int
    n_classes: int

    @classmethod
    def of_labels(cls, labels: np.ndarray, n_classes: int) -> "Answers":
        """From one class per row, with -1 for none."""
        rows = np.flatnonzero(labels >= 0)
        return cls(
            rows, np.zeros(len(rows), dtype=int), labels[rows], np.ones(len(rows)), len(labels), n_classes
        )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tally(self) -> sparse.csr_array:
        """The votes (n_rows, n_classes)."""
        return sparse.csr_array((self.weights, (self.rows, self.labels)), (self.n_rows, self.n_classes))

    @cached_property
    def majority(self) -> np.ndarray:
        """Each row's commonest label, or -1. Among equals it is the one given first, whatever its name."""
        votes = self.tally[self.rows, self.labels] if len(self) else self.weights
        order = np.lexsort((-np.arange(len(self)), votes))
        result = np.full(self.n_rows, -1)
        result[self.rows[order]] = self.labels[order]
        return result

    @cached_property
    def per_row(self) -> sparse.csr_array:
        """The matrix (n_rows, n_answers) that sums over each row's answers."""
        return sparse.csr_array((self.weights, (self.rows, np.arange(len(self)))), (self.n_rows, len(self)))

    def where(self, kept: np.ndarray) -> "Answers":
        parts = (each[kept] for each in (self.rows, self.annotators, self.labels, self.weights))
        return Answers(*parts, self.n_rows, self.n_classes)  # type: ignore[call-arg]

    def of_rows(self, part: np.ndarray) -> "Answers":
        """Keep the rows at these positions, numbered in this order."""
        place = np.full(self.n_rows, -1)
        place[part] = np.arange(len(part))
        kept = self.where(place[self.rows] >= 0)
        return replace(kept, rows=place[kept.rows], n_rows=len(part))

    def merged(self, place: np.ndarray) -> "Answers":
        """Treat the rows that share a place as copies of one.

        An annotator's labels for copies may have been copied too, so they are scaled until the rarest counts
        once: labels that all agree are one answer, and two against one stay two against one.
        """
        if place.max() + 1 == self.n_rows:
            return self
        n_annotators = self.annotators.max(initial=0) + 1
        keys = (place[self.rows] * n_annotators + self.annotators) * self.n_classes + self.labels
        keys, counts = np.unique(keys, return_counts=True)
        sources, labels = np.divmod(keys, self.n_classes)
        _, starts, source_of = np.unique(sources, return_index=True, return_inverse=True)
        weights = counts / np.minimum.reduceat(counts, starts)[source_of] if len(keys) else counts
        return Answers(
            *np.divmod(sources, n_annotators), labels, weights, int(place.max()) + 1, self.n_classes
        )


@dataclass(frozen=True, eq=False)
class Labelling:
    """The answers, each row's verified class or -1, and the annotators' names if the user gave several."""

    classes: np.ndarray
    answers: Answers
    checked: np.ndarray
    annotators: np.ndarray | None = None

    @cached_property
    def labels(self) -> np.ndarray:
        """One class per row: the verified one, or the commonest answer, or -1."""
        return np.where(self.checked < 0, self.answers.majority, self.checked)
