"""Class labels from one source or several, which may be wrong or missing."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._types import Features, TableLike
from bayesdml.evidence.answers import Answers, Labelling
from bayesdml.evidence.base import Evidence, NoComparisonsError
from bayesdml.evidence.crowd import LongAnswers, read_crowd
from bayesdml.evidence.judges import judge_by_labels
from bayesdml.evidence.reading import as_labels, doubt_minus_one, encode_classes, read_labels, read_trusted
from bayesdml.features.scaling import Judge
from bayesdml.features.table.messages import TableLog


@dataclass(frozen=True, eq=False)
class Labels(Evidence):
    """A `fixed_rate` of 0 takes every label as true, and None learns the rate.

    A classifier `needs_predictor` even then. If `is_tested`, the fit asks whether the rows predict them.
    """

    labelling: Labelling
    fixed_rate: float | None
    needs_predictor: bool = False
    is_tested: bool = True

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
        if unlabeled is None:
            doubt_minus_one(classes, log)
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
            classes, codes = read_labels(
                np.concatenate([labels, verified[is_trusted]], dtype=object),
                len(rows) + is_trusted.sum(),
                unlabeled,
            )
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

    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        return judge_by_labels(X, centre, self.labelling.labels, rng)

    def subset(self, part: np.ndarray) -> "Labels":
        whole = self.labelling
        labelling = replace(whole, answers=whole.answers.of_rows(part), checked=whole.checked[part])
        if len(np.unique(labelling.labels[labelling.labels >= 0])) < 2:
            raise NoComparisonsError("Only one class is left among these rows.")
        return replace(self, labelling=labelling)
