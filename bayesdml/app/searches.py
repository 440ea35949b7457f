"""Queries against a gallery: a table, a gallery's file, or the model's training rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdml.app.answers import (
    Queries,
    as_classifier,
    can_classify,
    has_posterior,
    open_model,
    read_for,
    row_names,
    with_interval,
)
from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import Table
from bayesdml.app.training import metric_of
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.gallery import Gallery
from bayesdml.numerics.blocks import blocks
from bayesdml.queries.distances import DistanceDistribution, Predictive


class Enrolled(NamedTuple):
    """A gallery, and by column name whatever is known of its rows."""

    gallery: Gallery
    details: dict[str, np.ndarray | None]


def open_search(
    model_path: str, queries_path: str, gallery_path: str | None, label: str | None, options: ReadOptions
) -> tuple[Estimator, Queries, Enrolled | None]:
    """Return the model, the queries, and the gallery unless it is the training rows."""
    model, saved = open_model(model_path)
    if gallery_path is None:
        enrolled = None if saved is None else Enrolled(saved, {"neighbor_label": saved._labels})
        return model, read_for(model, queries_path, options), enrolled
    either = replace(options, id=None)  # one of the two tables may well have no ids
    queries = read_for(model, queries_path, either, usual_id=options.id)
    table, G = read_for(model, gallery_path, either, label, options.id)
    if options.id is not None and queries[0].ids is None and table.ids is None:
        raise ValueError(f"Neither {queries_path} nor {gallery_path} has a column {options.id!r} for --id.")
    gallery = metric_of(model).gallery(G, table.labels if label else _own_names(table))
    return model, queries, Enrolled(gallery, {"neighbor_id": table.ids, "neighbor_label": table.labels})


def _own_names(table: Table) -> np.ndarray | None:
    """Rows without an id must not pass for one identity."""
    if table.ids is None:
        return None
    return np.where(table.ids == "", [f"row {row}" for row in range(len(table))], table.ids)


def _training_rows(model: Estimator, purpose: str) -> Enrolled:
    metric, roster = metric_of(model), model._roster_
    if metric._KEEPS_ROWS:
        gallery = metric._training_gallery(purpose)
    elif roster.mapped is not None:
        gallery = Gallery(metric, metric._search_of(roster.mapped, True), roster.labels, "training rows")
    else:
        raise ValueError(
            f"This {type(metric).__name__} model holds no training rows to search. Give --gallery, or fit it "
            "with bayesdml fit."
        )
    details = {"neighbor_id": roster.ids, "neighbor_given_label": roster.labels}
    return Enrolled(
        gallery, details | {"neighbor_suggested_label": getattr(metric, "inferred_labels_", None)}
    )


def identity_table(
    model: Estimator, queries: Queries, enrolled: Enrolled | None, stranger_rate: float
) -> pd.DataFrame:
    """Return each query's likeliest identity, its probability, and that of none."""
    gallery = (enrolled or _training_rows(model, "identify without --gallery")).gallery
    judge = as_classifier(model) if enrolled is None and can_classify(model) else gallery
    found = judge.identify(queries[1], stranger_rate=stranger_rate)
    return pd.concat([pd.DataFrame(row_names(queries[0])), found.reset_index(drop=True)], axis=1)


def neighbour_table(
    model: Estimator, queries: Queries, enrolled: Enrolled | None, k: int, probability: float
) -> pd.DataFrame:
    """Return k rows per query, nearest first."""
    metric, (table, Q) = metric_of(model), queries
    gallery, details = enrolled or _training_rows(model, "neighbors without --gallery")
    if k > len(gallery):
        raise ValueError(f"-k {k} exceeds the {len(gallery):,} {gallery._rows_name}. Ask for fewer.")
    distances, found = gallery.kneighbors(Q, k)
    rows, neighbours = np.repeat(np.arange(len(table)), k), found.ravel()
    columns = {name: values[rows] for name, values in row_names(table).items()}
    if model is not metric and enrolled is None:
        columns["predicted_label"] = model.predict(Q)[rows]
    columns |= {"rank": np.tile(np.arange(1, k + 1), len(table)), "neighbor_row": neighbours}
    columns |= {name: values[neighbours] for name, values in details.items() if values is not None}
    columns["distance"] = distances.ravel()
    if has_posterior(metric):
        columns |= _intervals(metric._uncertain(), metric._embed(Q), gallery._search.rows, found, probability)
        columns["neighbor_proba"] = gallery.neighbor_proba(Q, k)[0].ravel()
    return pd.DataFrame(columns)


def _intervals(
    predictive: Predictive, queries: np.ndarray, stored: np.ndarray, found: np.ndarray, probability: float
) -> dict[str, np.ndarray]:
    """A gallery keeps its rows only in the working space, so the pairs are formed there."""
    predictive, k = predictive.of_working_rows(), found.shape[1]
    parts = [
        with_interval(
            DistanceDistribution(predictive, queries[block].repeat(k, axis=0), stored[found[block].ravel()]),
            probability,
        )
        for block in blocks(len(queries), k * queries.shape[1])
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
