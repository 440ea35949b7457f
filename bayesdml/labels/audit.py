"""The label model on rows as they come: with copies, groups, unlabelled rows and rows beyond doubt."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesdml.evidence.answers import Answers
from bayesdml.labels.em import as_beliefs, infer
from bayesdml.labels.ensemble import ClassPredictor
from bayesdml.labels.learners import VOTERS
from bayesdml.labels.out_of_fold import Rows
from bayesdml.labels.truth import Truth, hardness, overlap
from bayesdml.numerics import neighbours
from bayesdml.numerics.blocks import blocks

_MOST_IN_GROUP = 0.6  # of a class's labels; the few outside such a group may all be wrong ones


@dataclass(frozen=True, eq=False)
class Audit:
    """`proba` (n, C) is over every row's true class. What it lacks of 1 is for classes off a short list."""

    proba: sparse.csr_array
    truth: Truth
    predictor: ClassPredictor


def audit(
    rows: Rows, answers: Answers, checked: np.ndarray, fixed_rate: float | None, seed: int, progress: bool
) -> Audit:
    """Infer the classes of distinct rows. `checked` (n,) is a row's verified class, or -1."""
    labels = np.where(checked < 0, answers.majority, checked)
    # A class's only row has no classmate to be predicted from.
    n_rows_with = np.bincount(
        np.append(answers.tally.indices, checked[checked >= 0]), minlength=answers.n_classes
    )
    is_alone = (labels >= 0) & (n_rows_with[labels] == 1) & (np.diff(answers.tally.indptr) == 1)
    known = np.where(is_alone | (fixed_rate == 0), labels, checked)
    answers = answers.where((known == checked)[answers.rows])

    judged, unlabelled = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    own_rows, own_answers = rows.at(judged), answers.of_rows(judged)
    if own_rows.groups is not None:
        own_rows = own_rows._replace(groups=_judgeable(own_rows.groups, labels[judged]))
    found = infer(
        own_rows, own_answers, known[judged], fixed_rate, np.random.default_rng([seed, 1]), progress
    )
    quantiles, share = np.zeros(1), np.zeros(1)
    if fixed_rate is None and len(answers):
        quantiles = hardness(found, own_answers, np.where(own_answers.majority >= 0, checked[judged], -1))
        share = overlap(found, labels[judged])
    truth = Truth(found, own_answers, known[judged], quantiles, share)
    parts = [as_beliefs(found.candidates, truth.proba(), answers.n_classes, keep_rest=True)]
    predictor = replace(found.predictor, beliefs=parts[0])
    if len(unlabelled):
        others, n_voters = rows.inputs.at(unlabelled), min(VOTERS, len(judged))
        voters = neighbours.nearest_to(others.rows, own_rows.inputs.rows, n_voters)[1]
        for block in blocks(len(unlabelled), max(answers.n_classes, 256)):
            some = others.at(block)
            proba = predictor.predict(some.X, some.rows, [voters[block]])
            parts.append(
                as_beliefs(
                    np.broadcast_to(np.arange(answers.n_classes), proba.shape),
                    proba,
                    answers.n_classes,
                    keep_rest=True,
                )
            )
    return Audit(
        sparse.vstack(parts, format="csr")[np.argsort(np.append(judged, unlabelled))], truth, predictor
    )


def is_confined(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return which rows have a label that lies mostly within their own group."""
    cells = np.unique(groups * (labels.max() + 1) + labels, return_inverse=True)[1]
    return np.bincount(cells)[cells] > np.maximum(_MOST_IN_GROUP * np.bincount(labels)[labels], 1)


def _judgeable(groups: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """No other group can predict a confined class, so its rows are held out one by one."""
    groups = np.where(is_confined(groups, labels), groups.max() + 1 + np.arange(len(groups)), groups)
    return None if np.bincount(groups).max() == 1 else groups
