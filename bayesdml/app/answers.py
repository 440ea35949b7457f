"""A model's answers, as tables. A column named distance is never squared."""

import warnings
from typing import cast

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
from bayesdml.features.fitted_columns import EncodedRows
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
    classifier, labels, probabilities = as_classifier(model), [], []
    for block in classifier._probabilities(rows):
        labels.append(classifier.classes_[block.argmax(axis=1)])
        probabilities.append(block.max(axis=1))
    answers = {"predicted_label": np.concatenate(labels), "predicted_proba": np.concatenate(probabilities)}
    return pd.DataFrame(row_names(table) | answers)


def can_classify(model: Estimator) -> bool:
    return hasattr(model, "classes_") and model._result().labels.predictor is not None


def as_classifier(model: Estimator) -> BLMNNClassifier:
    """A BLMNN that doubted its labels has learned all that a classifier has."""
    metric = metric_of(model)
    if hasattr(metric, "classes_"):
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
    return pd.DataFrame(row_names(table) | {f"component_{at}": axis for at, axis in enumerate(mapped.T)})


def row_names(table: Table) -> dict[str, np.ndarray]:
    return {"row": np.arange(len(table))} | ({} if table.ids is None else {"id": table.ids})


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
        columns |= {f"{name}_{side}": values[rows] for name, values in row_names(table).items()}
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
