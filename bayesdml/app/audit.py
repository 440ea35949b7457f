"""Ranking a table's rows by how likely their labels are to be wrong, and mending them in a copy of it."""

from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml.app.tables.review import check_room, save_with_columns
from bayesdml.app.tables.roles import AS_GIVEN, CHANGE, CONSENSUS, CORRECTIONS
from bayesdml.app.tables.table import Table
from bayesdml.app.training import choose_estimator, fit_table, metric_of
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.blmnn import BLMNN
from bayesdml.features.columns import EncodedRows
from bayesdml.features.table.fitter import AN_ID
from bayesdml.features.table.giveaways import is_named_as_id

_SUREST = 0.99  # rounding must not claim certainty


class Audit:
    """For each row, its `given` label and its `suggested` one. `order` lists them, most suspect first."""

    def __init__(self, table: Table, X: EncodedRows, metric: BLMNN) -> None:
        assert metric._roster_.labels is not None
        self.table, self.X, self.metric, self.given = table, X, metric, metric._roster_.labels
        self.order = np.argsort(-metric.mislabel_proba_, kind="stable")
        is_suspect, proba = metric.mislabel_proba_ > 0.5, sparse.csr_array(metric.label_proba_)
        self.n_suspects = int(is_suspect.sum())
        # A suspect gets its likeliest label even where the fit is too unsure to change it.
        likeliest = metric.classes_[np.ravel(metric.label_proba_.argmax(axis=1))]
        self.suggested = np.where(is_suspect, likeliest, metric.inferred_labels_)
        self.suggested_proba = proba.max(axis=1).toarray().ravel()
        # The label model takes a misspelt label for no class at all, so no row has any chance of it.
        self.is_misspelt = pd.Series(self.given).isin(metric.classes_[proba.sum(axis=0) == 0]).to_numpy()

    @cached_property
    def review_ranks(self) -> np.ndarray:
        """Each row's place, from 1, in the order of checking. Rows that need no check come last."""
        first = self.metric.suggest_review(len(self.table))
        return np.argsort(np.r_[first, np.setdiff1d(np.arange(len(self.table)), first)]) + 1

    def ranking(self) -> pd.DataFrame:
        columns = self.table.row_names | {"given_label": self.given, "suggested_label": self.suggested}
        columns["mislabel_proba"] = self.metric.mislabel_proba_
        if self.table.crowd is not None:
            columns |= {"suggested_proba": self.suggested_proba, "review_rank": self.review_ranks}
        return pd.DataFrame(columns).iloc[self.order].reset_index(drop=True)

    def neighbours(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and positions of up to k other rows nearest to each of these."""
        k = min(k, len(self.table) - 1)
        distances, found = self.metric.kneighbors(self.X[rows], k + 1)
        # Among identical rows, a row need not find itself first, or at all.
        others = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, :k]
        return np.take_along_axis(distances, others, 1), np.take_along_axis(found, others, 1)


def choose_auditor(recipe: str | None) -> Estimator:
    estimator = choose_estimator(recipe)
    if not estimator.get_params().get("label_noise"):
        raise ValueError(
            f"{recipe} takes every label as true, so it cannot audit them. "
            'Drop --config, or use a BLMNN recipe with label_noise = "auto".'
        )
    # Labels are inferred before the backend runs, and an audit shows no error bars.
    return estimator.set_params(inference="map", calibrate=False, target="classes")


def audit(estimator: Estimator, table: Table, X: EncodedRows) -> Audit:
    return Audit(_with_ids(table, X), X, cast(BLMNN, metric_of(fit_table(estimator, table, X))))


def _with_ids(table: Table, X: EncodedRows) -> Table:
    """Without --id, the rows go by the most varied column that was left out as an id."""
    if table.ids is not None or X.columns.encoder is None:
        return table
    columns = zip(table.readings, X.columns.encoder.columns, strict=True)
    found = {each.name: table.file.texts(at) for at, each in columns if each.note == AN_ID}
    name = max(found, key=lambda name: (len(set(found[name])), is_named_as_id(name)), default=None)
    return table if name is None else replace(table, id_column=name, ids=found[name])


def column_to_mend(table: Table, label: str | None, path: str) -> str:
    """Return its name, or refuse. Annotators' answers stay as they are, so a crowd gets a column more."""
    file = table.file
    name = CONSENSUS if table.crowd is not None else file.header.names[file.find_labels(label)[0]]
    if name in (AS_GIVEN, CHANGE):
        raise ValueError(f"Cannot write {path}: {name} is what it keeps of the labels. Check --label.")
    check_room(table, CORRECTIONS, path)
    return name


def save_corrected(audit: Audit, name: str, path: str) -> int:
    """Mend the column of this name, and return how many of its labels changed. No given label is lost."""
    table, file, suggested = audit.table, audit.table.file, audit.metric.inferred_labels_
    before = file.texts(file.header.find(name)) if name in file.header else audit.given
    decided = np.zeros(len(table), dtype=bool) if table.decided is None else table.decided
    # Any guess beats no label, so a blank is filled only if the guess is likelier right than wrong.
    is_likelier = np.isin(audit.given, audit.metric.classes_) | (audit.suggested_proba > 0.5)
    after = np.where(decided, audit.given, np.where(is_likelier, suggested, before))
    chances = [f"suggested, {min(proba, _SUREST):.0%} likely" for proba in audit.suggested_proba]
    given, why, changed = before, np.where(decided, "reviewed", chances).astype(object), after != before
    if CHANGE in file.header:  # it was corrected before, and still keeps the labels that were first given
        earlier = file.texts(file.header.find(CHANGE))
        given = np.where(earlier == "", before, file.texts(file.header.find(AS_GIVEN)))
        why = np.where(changed, why, earlier)
    labels = np.where(changed, after, np.array(None)) if name in file.header else after
    columns = {name: labels, AS_GIVEN: given, CHANGE: np.where(after == given, "", why)}
    save_with_columns(table, {name: cells.tolist() for name, cells in columns.items()}, path)
    return int(changed.sum())
