"""The label model as a stage of a fit: from labels that may be wrong to classes that are settled."""

from dataclasses import replace

import numpy as np

from bayesdml._findings import Finding, listed
from bayesdml._types import Features
from bayesdml.evidence.answers import Answers
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.classes import Classes
from bayesdml.evidence.labels import Labels
from bayesdml.features.relations import Relations
from bayesdml.features.scaling import FullWidth
from bayesdml.features.table.cells import is_placeholder
from bayesdml.labels.report import judge_labels, trust_labels
from bayesdml.labels.result import LabelFit
from bayesdml.labels.ridge import Inputs


def infer_classes(
    evidence: Evidence,
    X: Features,
    rows: np.ndarray,
    relations: Relations,
    seed: int,
    progress: bool,
    full_width: FullWidth | None = None,
) -> tuple[Evidence, LabelFit | None, tuple[Finding, ...]]:
    """Of a set of copies one row goes on, and no extreme row does. Other evidence passes as it is."""
    if not isinstance(evidence, Labels):
        return evidence, None, ()
    labelling = evidence.labelling
    if evidence.fixed_rate == 0 and not evidence.needs_predictor and (labelling.labels >= 0).all():
        tested = relations if evidence.is_tested else replace(relations, nearest=None)
        labels, findings = trust_labels(labelling, rows, tested)
        given, place = Answers.of_labels(labelling.labels, len(labelling.classes)), relations.first_copy
        classes = replace(given, rows=place).majority  # a set of copies votes
    else:
        labels, findings = judge_labels(
            labelling, Inputs(rows, X, full_width), relations, evidence.fixed_rate, seed, progress
        )
        assert labels.verdicts is not None
        classes = labels.verdicts.inferred
    assert labels.verdicts is not None and labels.verdicts.proba is not None
    inferred = np.full(len(rows), -1)
    inferred[relations.ordinary] = classes[relations.ordinary]
    confidence = labels.verdicts.proba.max(axis=1).toarray().ravel()
    return (
        Classes(inferred, confidence, relations.groups),
        labels,
        (*findings, *_placeholders(labels.classes)),
    )


def _placeholders(classes: np.ndarray) -> list[Finding]:
    odd = [repr(name) for name in classes.tolist() if isinstance(name, str) and name and is_placeholder(name)]
    message = (
        f"y: what looks like no label is taken for a class: the {listed('label', odd)}. To leave such rows "
        "unlabelled, give them one marker, and name it in unlabeled=."
    )
    return [Finding("warning", message)] if odd else []
