"""Class labels from one source or several, which may be wrong or missing."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayesdml._types import TableLike
from bayesdml.evidence.base import Evidence, NoComparisonsError
from bayesdml.evidence.crowd import LongAnswers, read_crowd
from bayesdml.evidence.reading import as_labels, encode_classes, read_labels, read_trusted
from bayesdml.features.table.messages import TableLog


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
        return cls(rows, np.zeros_like(rows), labels[rows], np.ones(len(rows)), len(labels), n_classes)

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
        parts = self.rows[kept], self.annotators[kept], self.labels[kept], self.weights[kept]
        return Answers(*parts, self.n_rows, self.n_classes)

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
        rows, annotators = np.divmod(sources, n_annotators)
        return Answers(rows, annotators, labels, weights, int(place.max()) + 1, self.n_classes)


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


@dataclass(frozen=True, eq=False)
class Labels(Evidence):
    """A `fixed_rate` of 0 takes every label as true, and None learns the rate.

    A classifier `needs_predictor` even then. If `is_tested`, the fit asks whether the rows predict them.
    """

    labelling: Labelling
    fixed_rate: float | None
    needs_predictor: bool = False
    is_tested: bool = True
    groups: np.ndarray | None = None
    giveaways: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        n_rows: int,
        fixed_rate: float | None,
        unlabeled: object,
        *,
        y: ArrayLike | None = None,
        trusted: ArrayLike | None = None,
    ) -> "Labels":
        classes, given = read_labels(y, n_rows, unlabeled, log := TableLog())
        log.report("y")
        checked = np.where(read_trusted(trusted, given), given, -1)
        # Trusted rows may have been corrected by hand, so they say nothing about the noise.
        answers = Answers.of_labels(np.where(checked < 0, given, -1), len(classes))
        return cls(Labelling(classes, answers, checked), fixed_rate)

    @classmethod
    def read_answers(
        cls,
        n_rows: int,
        fixed_rate: float | None,
        unlabeled: object,
        *,
        answers: TableLike | LongAnswers,
        trusted: ArrayLike | None = None,
        y: ArrayLike | None = None,
    ) -> "Labels":
        """A trusted row's class is in y, if that is given, and otherwise in answers that agree."""
        names, rows, who, labels = read_crowd(answers, n_rows, unlabeled, log := TableLog())
        if y is not None and trusted is None:  # as in cross-validation, which needs y to split and to score
            log.warn(
                "y is not learned from, since it is read at the trusted rows alone. Mark those with "
                "trusted=, or say with trusted=[] that there are none."
            )
            y = None
        log.report("answers")
        is_trusted, checked = read_trusted(trusted, np.zeros(n_rows)), np.full(n_rows, -1)
        if y is not None:
            verified = as_labels(y)
            if verified.shape != (n_rows,):
                raise ValueError(
                    f"X has {n_rows} rows but y has the shape {verified.shape}; give one label per row."
                )
            joined = np.concatenate([labels, verified[is_trusted]], dtype=object)
            classes, codes = read_labels(joined, len(joined), unlabeled)
            codes, checked[is_trusted] = np.split(codes, [len(rows)])
        else:
            classes, codes = encode_classes(labels, "answers")
        given = Answers(rows, who, codes, np.ones(len(rows)), n_rows, len(classes))
        is_split = np.diff(given.tally.indptr) > 1
        if fixed_rate == 0 and is_split.any():
            raise ValueError(
                f"The answers for row {is_split.argmax()} differ, so label_noise cannot be None or 0."
            )
        if y is None:
            if (is_split := is_split & is_trusted).any():
                raise ValueError(
                    f"Row {is_split.argmax()} is trusted, but its answers differ. Pass the verified labels "
                    "as y too: fit(X, y, answers=answers, trusted=trusted) reads y at the trusted rows alone."
                )
            checked, given = np.where(is_trusted, given.majority, -1), given.where(~is_trusted[rows])
        read_trusted(trusted, checked)
        return cls(Labelling(classes, given, checked, names), fixed_rate)

    def classes_of_rows(self) -> np.ndarray:
        return self.labelling.labels

    @property
    def count(self) -> int:
        return len(self.labelling.labels)

    def as_arguments(self) -> dict[str, Any]:
        return {"y": self.labelling.labels}

    def in_table(self, groups: np.ndarray | None, giveaways: np.ndarray | None) -> "Labels":
        return replace(self, groups=groups, giveaways=giveaways)

    def units(self) -> np.ndarray | None:
        return self.groups

    def hidden_features(self) -> np.ndarray | None:
        is_some = self.giveaways is not None and self.giveaways.any() and not self.giveaways.all()
        return self.giveaways if is_some and self.fixed_rate != 0 else None

    def labels_to_settle(self) -> "Labels":
        return self

    def taken_as(self, classes: np.ndarray, inferred: np.ndarray) -> "Labels":
        answers = Answers.of_labels(np.where(self.labelling.labels < 0, -1, inferred), len(classes))
        labelling = Labelling(classes, answers, np.full(len(inferred), -1))
        return replace(self, labelling=labelling, fixed_rate=0.0)

    def for_classifier(self) -> "Labels":
        return replace(self, needs_predictor=True)

    def subset(self, part: np.ndarray) -> "Labels":
        whole = self.labelling
        labelling = replace(whole, answers=whole.answers.of_rows(part), checked=whole.checked[part])
        if len(np.unique(labelling.labels[labelling.labels >= 0])) < 2:
            raise NoComparisonsError("Only one class is left among these rows.")
        groups = None if self.groups is None else np.unique(self.groups[part], return_inverse=True)[1]
        return replace(self, labelling=labelling, groups=groups)
