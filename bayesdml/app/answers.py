"""A model's answers and searches, as tables. A column named distance is never squared."""

import warnings
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from bayesdml.app.tables.roles import ReadOptions
from bayesdml.app.tables.table import Table, read_queries
from bayesdml.app.training import metric_of
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.classifier import BLMNNClassifier
from bayesdml.estimators.gallery import Gallery
from bayesdml.estimators.loading import load
from bayesdml.estimators.metric import MetricLearner
from bayesdml.estimators.validation import adopt_columns
from bayesdml.features.columns import EncodedRows
from bayesdml.numerics.blocks import blocks
from bayesdml.queries.completions import WorkingDistances
from bayesdml.queries.distances import DistanceDistribution

# A table, and its rows as a model takes them.
Queries = tuple[Table, EncodedRows]


def open_model(path: str) -> tuple[Estimator, Gallery | None]:
    """A gallery's file holds its model too."""
    found = load(path)
    return (cast(MetricLearner, found._metric), found) if isinstance(found, Gallery) else (found, None)


def read_for(
    model: Estimator, path: str, options: ReadOptions, label: str | None = None, usual_id: str | None = None
) -> Queries:
    return read_queries(path, model._columns_, options, usual_id or model._roster_.id_column, label)


def prediction_table(model: Estimator, table: Table, rows: EncodedRows) -> pd.DataFrame:
    """Return each row's likeliest class and its probability."""
    classifier = as_classifier(model)
    best, proba = classifier._likeliest(rows)
    answers = {"predicted_label": classifier.classes_[best], "predicted_proba": proba}
    return pd.DataFrame(table.row_names | answers)


def can_classify(model: Estimator) -> bool:
    labels = getattr(model._result(), "labels", None)
    return labels is not None and labels.predictor is not None


def as_classifier(model: Estimator) -> BLMNNClassifier:
    """A BLMNN that doubted its labels has learned all that a classifier has."""
    metric = metric_of(model)
    if hasattr(metric, "noise_rate_"):
        metric._result().training_rows("predict")
    if not can_classify(model):
        raise ValueError(
            f"This {type(model).__name__} model has learned a distance but no classes. Fit it on labels "
            'without --config, or with a recipe that says estimator = "BLMNNClassifier".'
        )
    classifier = BLMNNClassifier()
    adopt_columns(classifier, metric._columns_)
    classifier._adopt(metric._result())
    classifier._matching_.matcher = metric._matching_.matcher
    return classifier


def embedding_table(model: Estimator, table: Table, rows: EncodedRows) -> pd.DataFrame:
    """Return the rows in the learned space, where distance is Euclidean."""
    mapped = metric_of(model).transform(rows)
    return pd.DataFrame(table.row_names | {f"component_{at}": axis for at, axis in enumerate(mapped.T)})


def distance_table(model: Estimator, first: Queries, second: Queries, probability: float) -> pd.DataFrame:
    """Pair the rows one to one. A table of one row is paired with every row of the other."""
    (a, A), (b, B), metric = first, second, metric_of(model)
    if len(a) != len(b) and 1 not in (len(a), len(b)):
        raise ValueError(
            f"Rows are paired one to one, but {a.file.name} has {len(a):,} and {b.file.name} has {len(b):,}. "
            "Give tables of one length, or a single row in one of them."
        )
    columns: dict[str, np.ndarray] = {}
    for side, table in (("a", a), ("b", b)):
        rows = np.arange(max(len(a), len(b))) % len(table)
        columns |= {f"{name}_{side}": values[rows] for name, values in table.row_names.items()}
    A, B = A[columns["row_a"]], B[columns["row_b"]]
    if has_posterior(metric):
        squared = metric.predict_distance(A, B)
        columns |= with_interval(squared, probability)
        columns |= {"squared_distance": squared.mean, "squared_distance_std": squared.std}
    else:
        distance = np.linalg.norm(metric.transform(A) - metric.transform(B), axis=1)
        columns |= {"distance": distance, "squared_distance": distance**2}
    return pd.DataFrame(columns)


def has_posterior(metric: MetricLearner) -> bool:
    if hasattr(metric, "posterior_"):
        return True
    warnings.warn(
        "This model has no posterior, so distances come without intervals or probabilities. "
        "To get them, fit BLMNN with its default inference.",
        stacklevel=2,
    )
    return False


def with_interval(squared: DistanceDistribution, probability: float) -> dict[str, np.ndarray]:
    # Quantiles survive a monotone map, so the roots bound the unsquared distance exactly.
    lower, upper = np.sqrt(squared.interval(probability))
    return {"distance": np.sqrt(squared.mean), "distance_lower": lower, "distance_upper": upper}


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
            "with bayesdml fit --keep-rows."
        )
    details = {"neighbor_id": roster.ids, "neighbor_given_label": roster.labels}
    details["neighbor_suggested_label"] = getattr(metric, "inferred_labels_", None)
    return Enrolled(gallery, details)


def identity_table(
    model: Estimator, queries: Queries, enrolled: Enrolled | None, stranger_rate: float | None
) -> pd.DataFrame:
    """Return each query's likeliest identity, its probability, and that of none."""
    gallery = (enrolled or _training_rows(model, "identify without --gallery")).gallery
    judge = as_classifier(model) if enrolled is None and can_classify(model) else gallery
    found = judge.identify(queries[1], stranger_rate=stranger_rate)
    return pd.concat([pd.DataFrame(queries[0].row_names), found.reset_index(drop=True)], axis=1)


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
    columns = {name: values[rows] for name, values in table.row_names.items()}
    if model is not metric and enrolled is None:
        columns["predicted_label"] = model.predict(Q)[rows]
    columns |= {"rank": np.tile(np.arange(1, k + 1), len(table)), "neighbor_row": neighbours}
    columns |= {name: values[neighbours] for name, values in details.items() if values is not None}
    columns["distance"] = distances.ravel()
    if has_posterior(metric):
        columns |= _intervals(metric, Q, gallery, found, probability)
        columns["neighbor_proba"] = gallery.neighbor_proba(Q, k)[0].ravel()
    return pd.DataFrame(columns)


def _intervals(
    metric: MetricLearner, Q: EncodedRows, gallery: Gallery, found: np.ndarray, probability: float
) -> dict[str, np.ndarray]:
    """A gallery keeps its rows only in the working space, so the pairs are formed there."""
    predictive, queries, stored = metric._uncertain(), metric._embed(Q), gallery._search.stored
    asking, found = np.arange(len(queries)).repeat(found.shape[1]), found.ravel()
    parts = [
        with_interval(WorkingDistances(predictive, queries[asking[block]], stored[found[block]]), probability)
        for block in blocks(len(found), queries.means.shape[1])
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
