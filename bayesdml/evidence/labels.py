"""Class labels from one source or several, which may be wrong or missing."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._findings import Finding, listed
from bayesdml._types import Features, TableLike
from bayesdml.evidence.answers import Answers
from bayesdml.evidence.base import Evidence, Interpretation
from bayesdml.evidence.classes import Classes
from bayesdml.evidence.crowd import LongAnswers, read_crowd
from bayesdml.evidence.judges import judge_by_labels
from bayesdml.evidence.reading import as_labels, doubt_minus_one, encode_classes, read_labels, read_trusted
from bayesdml.evidence.weighting import NoComparisonsError, TripletDesign
from bayesdml.features.relations import Relations
from bayesdml.features.scaling import Judge
from bayesdml.features.table.cells import is_placeholder
from bayesdml.features.table.messages import TableLog
from bayesdml.labels.report import Labelling, judge_labels, trust_labels
from bayesdml.labels.result import LabelFit


@dataclass(frozen=True, eq=False)
class Labels(Evidence):
    """A `fixed_rate` of 0 takes every label as true, and None learns the rate."""

    labelling: Labelling
    fixed_rate: float | None
    relations: Relations | None = None
    needs_predictor: bool = False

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

    def among(self, relations: Relations) -> "Labels":
        return replace(self, relations=relations)

    def for_classifying(self) -> "Labels":
        return replace(self, needs_predictor=True)

    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        return judge_by_labels(X, centre, self.labelling.labels, rng)

    @property
    def given(self) -> np.ndarray:
        return self.labelling.labels

    def subset(self, part: np.ndarray) -> "Labels":
        whole = self.labelling
        labelling = replace(whole, answers=whole.answers.of_rows(part), checked=whole.checked[part])
        if len(np.unique(labelling.labels[labelling.labels >= 0])) < 2:
            raise NoComparisonsError("Only one class is left among these rows.")
        return replace(self, labelling=labelling, relations=None)

    def settled(
        self, X: Features, rows: np.ndarray, seed: int, progress: bool
    ) -> tuple[Classes, LabelFit, tuple[Finding, ...]]:
        """Infer each row's class. Of a set of copies one row goes on, and no extreme row does."""
        relations, labelling = self.relations or Relations.none(len(rows)), self.labelling
        if self.fixed_rate == 0 and not self.needs_predictor and (labelling.labels >= 0).all():
            labels, findings = trust_labels(labelling, rows, relations)
        else:
            labels, findings = judge_labels(labelling, X, rows, relations, self.fixed_rate, seed, progress)
        assert labels.verdicts is not None and labels.verdicts.proba is not None
        inferred = np.full(len(rows), -1)
        inferred[relations.ordinary] = labels.verdicts.inferred[relations.ordinary]
        confidence = labels.verdicts.proba.max(axis=1).toarray().ravel()
        if odd := [
            name
            for name in labelling.classes.tolist()
            if isinstance(name, str) and name and is_placeholder(name)
        ]:
            message = (
                "y: what looks like no label is taken for a class: the "
                f"{listed('label', list(map(repr, odd)))}. To leave such rows unlabelled, give them one "
                "marker, and name it in unlabeled=."
            )
            findings = (*findings, Finding("warning", message))
        return Classes(inferred, confidence, relations.groups), labels, findings

    def interpret(
        self, X: Features, rows: np.ndarray, design: TripletDesign, seed: int, progress: bool
    ) -> Interpretation:
        classes, labels, findings = self.settled(X, rows, seed, progress)
        return replace(classes.interpret(X, rows, design, seed, progress), labels=labels, findings=findings)
