"""Fitting an estimator, which a TOML recipe may name, to a table, and keeping what later queries print."""

import codecs
import os
import tomllib
from typing import Any, cast

import numpy as np
import pandas as pd

import bayesdml
from bayesdml._checks import check_choice, is_auto
from bayesdml.app.tables import crowds
from bayesdml.app.tables.table import Table
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.metric import MetricLearner
from bayesdml.evidence.crowd import LongAnswers
from bayesdml.features.columns import EncodedRows
from bayesdml.features.table.cells import as_text
from bayesdml.features.table.encoder import checked_types
from bayesdml.inference.registry import BACKENDS
from bayesdml.models.registry import LIKELIHOODS, PRIORS
from bayesdml.storage.schema.model import Roster

_KINDS = ("BLMNN", "BLMNNClassifier", "DDML", "LMNN")
_PARTS: dict[str, Any] = {"inference": BACKENDS, "prior": PRIORS, "likelihood": LIKELIHOODS}
_MOST_BYTES = 2**20


def read_recipe(path: str | os.PathLike[str]) -> Estimator:
    """Return the unfitted estimator that a recipe describes. models/README.md gives the format."""
    with open(path, "rb") as file:
        content = file.read(_MOST_BYTES + 1)
    try:
        recipe = _parse(content)
        estimator = getattr(bayesdml, check_choice("estimator", recipe.get("estimator", "BLMNN"), _KINDS))
        params = _settings(recipe.get("params", {}), estimator)
        for part, known in _PARTS.items():
            if isinstance(options := params.get(part), dict):
                name = check_choice(f"params.{part}.name", options.pop("name", None), known)
                params[part] = known[name](**_settings(options, known[name]))
        return estimator(**params)
    except ValueError as error:
        raise ValueError(f"{path} is not a valid recipe: {error}") from None


def _parse(content: bytes) -> dict[str, object]:
    if len(content) > _MOST_BYTES:
        raise ValueError("it is larger than 1 MiB. Give a TOML file of settings.")
    # Windows PowerShell writes UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        recipe = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f'{error}. In TOML, write name = "text", true, false, or "none" for None.') from None
    for key in recipe:
        if key not in ("estimator", "params"):
            raise ValueError(f"{key!r} is neither estimator nor params. Settings go below a line [params].")
    return recipe


def _settings(table: object, owner: type) -> dict[str, object]:
    if not isinstance(table, dict):
        raise ValueError("params must be a table: write [params] on a line of its own, above the settings.")
    allowed = owner().get_params(deep=False)
    for key in table:
        if key not in allowed:
            raise ValueError(f"{key!r} is no {owner.__name__} setting; choose from {', '.join(allowed)}.")
    # TOML has no null. column_scaling is the one setting for which "none" is a choice of its own.
    return {
        key: None if value == "none" and key != "column_scaling" else value for key, value in table.items()
    }


def choose_estimator(recipe: str | None) -> Estimator:
    """Return the recipe's estimator, or BLMNN. Unless the recipe sets a seed it is 0, so runs repeat."""
    estimator = bayesdml.BLMNN() if recipe is None else read_recipe(recipe)
    if estimator.get_params().get("random_state", 0) is None:
        estimator.set_params(random_state=0)
    return estimator


def reading_settings(estimator: Estimator) -> tuple[list[tuple[str, str]], str | None]:
    """Return the types that it gives to columns, and its marker of no label, unless that is "auto"."""
    types, marker = checked_types(estimator.column_types), estimator._unlabeled
    return list(types.items()), None if is_auto(marker) else as_text(marker)


def _infers_labels(estimator: Estimator) -> bool:
    return "label_noise" in estimator.get_params()


def _evidence(estimator: Estimator, table: Table) -> dict[str, Any]:
    """Return what a fit takes beside the rows, and tell the estimator how the table's labels were read."""
    groups = None if table.groups is None else np.where(table.groups == "", np.array(None), table.groups)
    if table.targets is not None:
        estimator.set_params(target="continuous")
        return {"y": table.targets, "groups": groups}
    if _infers_labels(estimator):
        estimator.set_params(unlabeled="")  # the gaps have been blanked
    if table.crowd is None:
        return {"y": table.labels, "groups": groups}
    answers = LongAnswers(*(table.crowd[name].to_numpy() for name in ("row", "annotator", "label")))
    return {"answers": answers, "groups": groups}


def metric_of(model: Estimator) -> MetricLearner:
    """A classifier holds a metric, and the other estimators are one."""
    return cast("MetricLearner", getattr(model, "metric_", model))


def notes_of(model: Estimator) -> list[str]:
    """What the fit found, such as copies and misspelt labels, without warning of it."""
    findings = model._result().findings if _infers_labels(model) else ()
    return [each.message for each in findings if each.kind == "note"]


def fit_table(estimator: Estimator, table: Table, X: EncodedRows) -> Estimator:
    assert table.labels is not None
    name, labels, mapped = type(estimator).__name__, table.labels, None
    estimator.set_params(column_types=dict(table.types) or None)
    if table.crowd is not None and not estimator.get_params().get("label_noise"):
        raise ValueError(
            f"This {name} recipe takes every label as true, so it cannot weigh several annotators. Give one "
            'label column, or use a BLMNN recipe with label_noise = "auto".'
        )
    evidence = _evidence(estimator, table)
    if table.targets is not None:
        estimator.fit(X, **evidence)
    elif _infers_labels(estimator):
        # Beside answers, fit takes labels only with trusted rows.
        trusted = np.zeros(len(table), dtype=bool) if table.verified is None else table.verified
        estimator.fit(X, **evidence | {"y": labels, "trusted": trusted})
        if table.crowd is not None:
            given = crowds.commonest(table.crowd, len(table), estimator.inferred_labels_)
            labels = np.where(trusted, estimator.inferred_labels_, given)
    elif table.trusted is not None:
        raise ValueError(f"{name} takes every label as true. Drop --trusted, or use a BLMNN recipe.")
    elif np.any(table.labels == ""):
        raise ValueError(f"{name} cannot use unlabelled rows. Delete them, or use a BLMNN recipe.")
    else:
        mapped = estimator.fit(X, **evidence).transform(X)
    estimator._enrol(Roster(table.id_column, table.ids, labels, mapped))
    return estimator


def compare_table(
    estimator: Estimator, table: Table, X: EncodedRows, names: list[str] | None
) -> pd.DataFrame:
    if not _infers_labels(estimator):
        raise ValueError(f"{type(estimator).__name__} has no backends to compare. Use a BLMNN recipe.")
    more = _evidence(estimator, table)
    if names is not None:
        more["backends"] = [check_choice("--backends", name, BACKENDS) for name in dict.fromkeys(names)]
    return bayesdml.compare_inference(X, estimator=estimator, random_state=estimator.random_state, **more)
