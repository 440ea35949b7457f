"""What a model leaves behind when it is shared: its rows, and any value that only a few of them have."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesdml._findings import Finding, UnavailableError
from bayesdml.features.columns import Columns
from bayesdml.features.table.categories import CategoryCode
from bayesdml.features.table.cells import FEWEST_SHARING
from bayesdml.fitting.result import Fit
from bayesdml.labels.result import LabelFit
from bayesdml.queries.relevance import relevance
from bayesdml.storage.schema.model import Fitted, Roster

_NOTES_LEFT_OUT = Finding(
    "note", "The fit's warnings and notes may quote its rows, so only a file saved with rows=True has them."
)


def refusal(need: str) -> ValueError:
    return ValueError(
        f"This model cannot be saved without its rows: {need}. To allow that, save with rows=True "
        "(--keep-rows), and treat the file as a copy of the training data."
    )


def check_shareable(fitted: Fitted) -> None:
    """Refuse a model that needs what `without_rows` would otherwise leave out."""
    fit, encoder = fitted.result, fitted.columns.encoder
    if encoder is not None and encoder.may_hold_rare_values:
        raise refusal("bayesdml 0.1 encoded its table, which until a refit may hold the cells of single rows")
    if not isinstance(fit, Fit):
        return
    if fit.space.n_landmarks:
        raise refusal(f"its kernel's landmarks are {fit.space.n_landmarks:,} of the training rows")
    if fit.study and fit.study.n_answers is not None and fit.study.n_answers.min() < FEWEST_SHARING:
        raise refusal(
            f"it answers for each person by name, and {(fit.study.n_answers < FEWEST_SHARING).sum():,} gave "
            f"fewer than {FEWEST_SHARING} answers, which the file would tell of unless they share one name"
        )


def without_rows(fitted: Fitted) -> Fitted:
    """Return what gives the same answers about new rows."""
    fit = fitted.result
    if isinstance(fit, Fit):
        labels = fit.labels and _without_rare_names(fit.labels)
        findings = [each for each in fit.findings if each.is_problem]
        if len(findings) < len(fit.findings):
            findings.append(_NOTES_LEFT_OUT)
        with suppress(UnavailableError):  # as for an older file that had no rows
            fit = replace(fit, kept_relevance=relevance(fit, fitted.columns))
        fit = replace(fit, labels=labels, findings=tuple(findings)).without_rows()
    return Fitted(_sealed(fitted.columns), fit, Roster(fitted.roster.id_column), fitted.matcher)


def _sealed(columns: Columns) -> Columns:
    if columns.encoder is None:
        return columns
    each_sealed = tuple(
        replace(each, code=each.code.sealed()) if isinstance(each.code, CategoryCode) else each
        for each in columns.encoder.columns
    )
    return replace(columns, encoder=replace(columns.encoder, columns=each_sealed))


def _without_rare_names(labels: LabelFit) -> LabelFit:
    """One rare name takes the others with it: a list that lacked some would pass for the whole."""
    annotators = labels.annotators
    if annotators is not None and annotators.n_answers.min() < FEWEST_SHARING:
        annotators = None
    if _smallest_class(labels) >= FEWEST_SHARING:
        return replace(labels, annotators=annotators)
    annotators = annotators and replace(annotators, counts=annotators.counts[:, :0])
    return replace(labels, classes=np.empty(0), confusion=None, modelled=None, annotators=annotators)


def _smallest_class(labels: LabelFit) -> float:
    """Count rows both by their given and by their inferred labels, as far as the fit still has them."""
    sizes = []
    if labels.confusion is not None:
        sizes.append(labels.confusion.counts.sum(axis=0).min().round())
    if labels.verdicts is not None:
        sizes.append(np.bincount(labels.verdicts.inferred, minlength=len(labels.classes)).min())
    return min(sizes, default=0)
