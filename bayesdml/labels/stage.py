"""The label model as a stage of a fit: from labels as given to settled classes, with a verdict on each."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesdml._findings import Finding, listed
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.classes import Classes
from bayesdml.evidence.labels import Answers, Labelling, Labels
from bayesdml.features.scaling import FullWidth
from bayesdml.features.screening import Relations, rows_at
from bayesdml.features.table.cells import is_placeholder
from bayesdml.labels.audit import annotators_of, audit, is_confined
from bayesdml.labels.learners import ClassGaussians, Inputs, votes
from bayesdml.labels.noise import Confusion
from bayesdml.labels.result import LabelFit, Verdicts, chances
from bayesdml.labels.spelling import intended_classes, with_one_spelling
from bayesdml.labels.stacking import FEW_CLASSES, signal_of

# Between two classes, the learners on so few rows are in enough doubt to halve the odds of a change.
_FEW_ROWS = 300
_UNRELATED = Finding(
    "problem",
    "The features do not tell the classes apart: held-out rows' labels are predicted hardly better than "
    "by chance, so rely on neither the metric nor the suspects. Check that the labels are in the order of "
    "the rows.",
)


def trust_labels(
    labelling: Labelling, rows: np.ndarray, relations: Relations
) -> tuple[LabelFit, tuple[Finding, ...]]:
    """Take every row's label as true."""
    labels, n_classes = labelling.labels, len(labelling.classes)
    proba = Answers.of_labels(labels, n_classes).tally
    verdicts = Verdicts(labels, np.zeros(len(labels)), proba, relations.first_copy)
    is_unrelated = False
    if relations.nearest is not None and n_classes <= FEW_CLASSES:
        rows, beliefs = rows_at(rows, relations.distinct), proba[relations.distinct]
        outputs = votes(relations.nearest, beliefs), ClassGaussians.fit(rows, beliefs).predict(rows, beliefs)
        scores = np.log(np.stack(outputs) + 0.1 / n_classes)
        is_unrelated = signal_of(scores, np.arange(n_classes), labels[relations.distinct])[1]
    findings = (_UNRELATED,) if is_unrelated else ()
    return LabelFit(labelling.classes, 0.0, None, verdicts, None, np.zeros(2)), findings


def audit_labels(
    labelling: Labelling,
    inputs: Inputs,
    relations: Relations,
    fixed_rate: float | None,
    seed: int,
    progress: bool,
) -> tuple[LabelFit, tuple[Finding, ...]]:
    """Run the label model on the distinct rows and the classes that were meant, and report on all of them."""
    given, distinct, place = labelling.answers, relations.distinct, relations.among_distinct
    own = inputs.at(distinct) if len(distinct) < len(place) else inputs
    own = own._replace(nearest=relations.nearest)
    meant = np.arange(given.n_classes)
    if fixed_rate != 0:
        meant = intended_classes(labelling.classes, labelling.labels[distinct], own.rows)
        meant[labelling.checked[labelling.checked >= 0]] = labelling.checked[labelling.checked >= 0]
    in_use = np.append(meant[given.labels], labelling.checked[labelling.checked >= 0])
    modelled, codes = np.unique(in_use, return_inverse=True)
    answers = replace(given, labels=codes[: len(given)], n_classes=len(modelled)).merged(place)
    checked = np.full(len(distinct), -1)
    checked[place[labelling.checked >= 0]] = codes[len(given) :]
    beliefs, truth = audit(own, answers, checked, fixed_rate, seed, progress)

    beliefs, found = beliefs[place], truth.found
    shape = len(place), given.n_classes
    proba = sparse.csr_array((beliefs.data, modelled[beliefs.indices], beliefs.indptr), shape)
    # Copies share a verdict, but a label that is beyond doubt stands.
    sure = labelling.labels if fixed_rate == 0 else labelling.checked
    proba = sparse.diags_array(1.0 * (sure < 0)) @ proba + Answers.of_labels(sure, given.n_classes).tally
    wrong, mislabel_proba = np.zeros(0), 1.0 * ((given.majority >= 0) & (labelling.checked < 0))
    if len(given):
        wrong = np.clip(1 - proba[given.rows, given.labels], 0, 1)
        is_top = given.tally[given.rows, given.labels] == given.tally[given.rows, given.majority[given.rows]]
        np.minimum.at(mislabel_proba, given.rows[is_top], wrong[is_top])
    proba = sparse.csr_array(sparse.diags_array(1 / proba.sum(axis=1)) @ proba)
    likeliest = np.lexsort((-proba.data, proba.tocoo().row))[proba.indptr[:-1]]  # SciPy's argmax is a loop
    inferred, own_labels = proba.indices[likeliest].astype(int), np.maximum(labelling.labels, 0)
    # Where noise cannot be told from overlap, a change is likelier to spoil a label than to mend it.
    margin = 1 + (_FEW_ROWS / len(distinct)) ** 2 if fixed_rate is None and len(modelled) == 2 else 1
    is_kept = margin * chances(proba, own_labels) > found.caution * chances(proba, inferred)
    inferred = np.where(is_kept & (labelling.labels >= 0), own_labels, inferred)
    if np.ptp(inferred) == 0:  # a metric needs two classes, and the labels are all there is to go by
        inferred = np.where(labelling.labels < 0, inferred, meant[labelling.labels])
    verdicts = Verdicts(inferred, mislabel_proba, proba, relations.first_copy)

    rate = float(wrong.sum() / max(len(wrong), 1)) if fixed_rate is None else fixed_rate
    interval, annotators = np.full(2, rate), None
    rng, strengths = np.random.default_rng([seed, 4]), found.strengths
    if fixed_rate is None and len(truth.answers):
        interval = np.clip(rate + truth.spread(0 * truth.answers.rows, rng)[:, 0], 0, 1)
        interval[0] = min(interval[0], found.caution * rate)
    if labelling.annotators is not None and len(truth.answers):
        spread = truth.spread(truth.answers.annotators, rng)
        each = np.full(len(labelling.annotators), np.median(strengths.annotator))
        each[truth.answers.annotators] = np.ravel(strengths.annotator)
        annotators = annotators_of(labelling.annotators, given, proba, spread, each)
    counts, even = sparse.csr_array(proba.T @ given.tally), np.full(given.n_classes, 1 / given.n_classes)
    rate_strength = strengths.rate_errors / max(rate, 1e-9)
    confusion = Confusion(counts, even, rate, fixed_rate is not None, strengths.pooled, rate_strength)
    predictor, findings = replace(found.predictor, beliefs=beliefs), _remarks(labelling, meant, relations)
    if found.is_unrelated:
        findings.insert(0, _UNRELATED)
    result = LabelFit(labelling.classes, rate, confusion, verdicts, predictor, interval, annotators, modelled)
    return result, tuple(findings)


def _remarks(labelling: Labelling, meant: np.ndarray, relations: Relations) -> list[Finding]:
    names, findings = labelling.classes.tolist(), []
    if slips := [f"{names[at]!r} for {names[other]!r}" for at, other in enumerate(meant) if other != at]:
        message = (
            f"Rows are suspected for the rare and seemingly misspelt {listed('label', slips)}. "
            "To keep one as a class, mark a row of it as trusted."
        )
        findings.append(Finding("note", message))
    if relations.groups is not None:
        labels, groups = (each[labelling.labels >= 0] for each in (labelling.labels, relations.groups))
        if confined := [repr(names[at]) for at in np.unique(labels[is_confined(groups, labels)])]:
            message = (
                f"One group holds most rows with the {listed('label', confined)}, so those rows vouch for "
                "each other. A label that is wrong for that whole group cannot be found."
            )
            findings.append(Finding("note", message))
    return findings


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
    known: Labels | None = evidence.labels_to_settle()
    if known is None:
        return evidence, None, ()
    labelling, of_spellings = with_one_spelling(
        known.labelling, rows, relations.distinct, known.fixed_rate != 0
    )
    if known.fixed_rate == 0 and not known.needs_predictor and (labelling.labels >= 0).all():
        tested = relations if known.is_tested else replace(relations, nearest=None)
        labels, findings = trust_labels(labelling, rows, tested)
        given, place = Answers.of_labels(labelling.labels, len(labelling.classes)), relations.first_copy
        classes = replace(given, rows=place).majority  # a set of copies votes
    else:
        inputs = Inputs(rows, X, full_width, relations.groups)
        labels, findings = audit_labels(labelling, inputs, relations, known.fixed_rate, seed, progress)
        assert labels.verdicts is not None
        classes = labels.verdicts.inferred
    assert labels.verdicts is not None and labels.verdicts.proba is not None
    inferred = np.full(len(rows), -1)
    inferred[relations.ordinary] = classes[relations.ordinary]
    confidence = chances(labels.verdicts.proba, labels.verdicts.inferred)
    findings = *of_spellings, *findings, *_placeholders(labels.classes)
    return Classes(inferred, confidence, relations.groups), labels, findings


def _placeholders(classes: np.ndarray) -> list[Finding]:
    odd = [repr(name) for name in classes.tolist() if isinstance(name, str) and name and is_placeholder(name)]
    message = (
        f"y: what looks like no label is taken for a class: the {listed('label', odd)}. To leave such rows "
        "unlabelled, give them one marker, and name it in unlabeled=."
    )
    return [Finding("warning", message)] if odd else []
