"""Fitting an estimator to a table, and keeping with it what later queries print."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np
import pandas as pd

import bayesdml
from bayesdml._settings import check_choice
from bayesdml.app.tables.table import Table
from bayesdml.features.table.frames import is_plain
from bayesdml.features.table.messages import Findings
from bayesdml.files.sheet import report

if TYPE_CHECKING:
    from bayesdml.estimators.base import Estimator
    from bayesdml.estimators.metric import MetricLearner
    from bayesdml.evidence.crowd import LongAnswers


def choose_estimator(recipe: str | None) -> "Estimator":
    """Return the recipe's estimator, or BLMNN. Unless the recipe sets a seed it is 0, so runs repeat."""
    from bayesdml.app.recipes import read_recipe

    estimator = bayesdml.BLMNN() if recipe is None else read_recipe(recipe)
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=0)
    return estimator


def recipe_types(recipe: str | None) -> list[tuple[str, str]]:
    """The table is read with them, so that a category such as 007 reaches the estimator as it is written."""
    from bayesdml.features.table.encoder import checked_types

    return [] if recipe is None else list(checked_types(choose_estimator(recipe).column_types).items())


def survey_columns(table: Table) -> pd.DataFrame | None:
    """Say how a fit will read the columns of a mixed table, and warn of doubts, before it starts."""
    if not table.types and is_plain(table.features):
        return None
    from bayesdml.features.table.encoder import fit_encoder

    assert table.labels is not None
    labels, classes = pd.factorize(pd.Series(table.labels, dtype=object).where(table.labels != ""), sort=True)
    findings = Findings()
    encoder = fit_encoder(table.features, findings, table.types, labels, classes.to_numpy())
    report(findings, table.name)
    return encoder.summary()


def _infers_labels(estimator: "Estimator") -> bool:
    return "label_noise" in estimator.get_params()


def _evidence(estimator: "Estimator", table: Table) -> tuple[Table, "LongAnswers | None"]:
    """Return the table with blanks for a recipe's marker, such as -1, and its annotators' answers."""
    assert table.labels is not None
    labels, crowd = table.labels, table.crowd
    if estimator.unlabeled is not None:
        marker = str(estimator.unlabeled)
        if crowd is not None:
            crowd = crowd.where(crowd.labels != marker)
            labels = np.where(False if table.decided is None else table.decided, labels, crowd.commonest())
        labels = np.where(labels == marker, "", labels)
    estimator.set_params(unlabeled="" if (labels == "").any() else None)
    answers = None if crowd is None else bayesdml.LongAnswers(crowd.rows, crowd.annotators, crowd.labels)
    return replace(table, labels=labels, crowd=crowd), answers


def _groups(table: Table) -> np.ndarray | None:
    return None if table.groups is None else np.where(table.groups == "", np.array(None), table.groups)


def metric_of(model: "Estimator") -> "MetricLearner":
    """A classifier holds a metric, and the other estimators are one."""
    return cast("MetricLearner", getattr(model, "metric_", model))


def notes_of(model: "Estimator") -> list[str]:
    """What the fit found, such as copies and misspelt labels, without warning of it."""
    findings = model._result().findings if _infers_labels(model) else ()
    return [each.message for each in findings if each.kind == "note"]


def fit_table(estimator: "Estimator", table: Table) -> "Estimator":
    from bayesdml.storage.schema.table import Roster

    assert table.labels is not None
    name, mapped = type(estimator).__name__, None
    groups = _groups(table)
    estimator.set_params(column_types=dict(table.types) or None)
    if table.crowd is not None and not estimator.get_params().get("label_noise"):
        raise ValueError(
            f"This {name} recipe takes every label as true, so it cannot weigh several annotators. Give one "
            'label column, or use a BLMNN recipe with label_noise = "auto".'
        )
    if _infers_labels(estimator):
        table, answers = _evidence(estimator, table)
        # Beside answers, fit takes labels only with trusted rows.
        trusted = np.zeros(len(table), dtype=bool) if table.verified is None else table.verified
        estimator.fit(table.features, table.labels, trusted=trusted, groups=groups, answers=answers)
        if table.crowd is not None:
            given = table.crowd.commonest(estimator.inferred_labels_)
            table = replace(table, labels=np.where(trusted, estimator.inferred_labels_, given))
    elif table.trusted is not None:
        raise ValueError(f"{name} takes every label as true. Drop --trusted, or use a BLMNN recipe.")
    elif np.any(table.labels == ""):
        raise ValueError(f"{name} cannot use unlabelled rows. Delete them, or use a BLMNN recipe.")
    else:
        mapped = estimator.fit(table.features, table.labels, groups=groups).transform(table.features)
    estimator._enrol(Roster(table.id_column, table.ids, table.labels, mapped))
    return estimator


def compare_table(estimator: "Estimator", table: Table, backends: list[str] | None) -> pd.DataFrame:
    from bayesdml.inference.registry import BACKENDS

    if not _infers_labels(estimator):
        raise ValueError(f"{type(estimator).__name__} has no backends to compare. Use a BLMNN recipe.")
    compare = partial(bayesdml.compare_inference, estimator=estimator, random_state=estimator.random_state)
    if backends is not None:
        names = [check_choice("--backends", name, BACKENDS) for name in dict.fromkeys(backends)]
        compare = partial(compare, backends=names)
    table, answers = _evidence(estimator.set_params(column_types=dict(table.types) or None), table)
    evidence = {"y": table.labels} if answers is None else {"answers": answers}
    return compare(table.features, groups=_groups(table), **evidence)
