"""Any blemish of any table leaves the result nearly as it was, or the fit names its cause."""

import warnings
from functools import cache

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import average_precision_score
from toys import blobs, skewed_table

from bayesdml import BLMNNClassifier
from bayesdml.evaluation import flip_labels, retrieval_map

SETS = {
    "digits": lambda: load_digits(n_class=5, return_X_y=True),
    "wine": lambda: load_wine(return_X_y=True),
    "cancer": lambda: load_breast_cancer(return_X_y=True),
    "skewed": lambda: skewed_table(600),
    "overlapping": lambda: blobs(600, 6, separation=2),
}


# Each takes all the rows, the training rows' labels and a generator. New training rows come with labels.
def copies(X, y, rng):
    some = rng.integers(len(y), size=len(y))
    return X, X[some], y[some]


def near_copies(X, y, rng):
    some = np.repeat(rng.choice(len(y), len(y) // 3, replace=False), 3)
    return X, X[some] + 1e-3 * X.std(axis=0) * rng.normal(size=X[some].shape), y[some]


def extreme_rows(X, y, rng):
    some = rng.integers(len(y), size=len(y) // 50)
    rows = X[some]
    rows[np.arange(len(some)), rng.integers(X.shape[1], size=len(some))] = 1e4 * np.abs(X).max()
    return X, rows, y[some]


def rare_classes(X, y, rng):
    return X, X[:3] + X.std(axis=0) * rng.normal(size=X[:3].shape), y.max() + np.array([1, 2, 2])


def monotone_change(X, y, rng):
    column = rng.choice(np.flatnonzero(X.std(axis=0) > 0))
    X[:, column] = np.exp(np.minimum((X[:, column] - X[:, column].mean()) / X[:, column].std(), 4))
    return X, X[:0], y[:0]


def other_units(X, y, rng):
    X[:, rng.integers(X.shape[1])] *= 1e6
    return X + 1e3, X[:0], y[:0]


def noise_columns(X, y, rng):
    noise = rng.normal(size=(len(X), 2)) * [np.median(X.std(axis=0)), 1e3 * X.std(axis=0).max()]
    X = np.column_stack([X, noise, np.ones(len(X))])
    return X, X[:0], y[:0]


def ties(X, y, rng):
    step = np.maximum(np.subtract(*np.quantile(X, (0.75, 0.25), axis=0)), 1e-9) / 3
    return np.round(X / step) * step, X[:0], y[:0]


CAUSES = {
    copies: None,
    near_copies: None,
    extreme_rows: None,
    rare_classes: None,
    monotone_change: "gain from a log",
    other_units: None,
    noise_columns: None,
    ties: None,
}


@cache
def outcome(name, blemish=None):
    """Return the accuracy, the audit's and the metric's average precision, and the verdict."""
    X, truth = SETS[name]()
    order = np.random.default_rng(0).permutation(len(X))[:600]
    X, truth, n = X[order].astype(float), truth[order], 2 * len(order) // 3
    y = flip_labels(truth[:n], 0.15, random_state=0)
    X, more, their_labels = blemish(X, y, np.random.default_rng(1)) if blemish else (X, X[:0], y[:0])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X has extreme values")
        model = BLMNNClassifier("map").fit(np.vstack([X[:n], more]), np.append(y, their_labels))
    audit = average_precision_score(y != truth[:n], model.mislabel_proba_[:n])
    ranking = retrieval_map(model.metric_.transform(X[n:]), truth[n:])
    return np.array([model.score(X[n:], truth[n:]), audit, ranking]), str(model.metric_.diagnose())


@pytest.mark.parametrize("blemish", CAUSES, ids=lambda blemish: blemish.__name__)
@pytest.mark.parametrize("name", SETS)
@pytest.mark.slow
def test_the_result_is_nearly_unchanged_or_the_cause_is_named(name, blemish):
    (before, _), (after, verdict) = outcome(name), outcome(name, blemish)
    # Two of wine's 60 test rows are 0.033.
    assert (after[:2] > before[:2] - 0.05).all(), (before, after)
    assert after[2] > before[2] - 0.05 or (CAUSES[blemish] and CAUSES[blemish] in verdict), (before, after)
    assert blemish is not extreme_rows or "extreme" in verdict
