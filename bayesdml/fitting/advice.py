"""What would give a better linear metric than the columns as they stand."""

import numpy as np

from bayesdml._findings import Finding, listed
from bayesdml._types import Features
from bayesdml.evidence.base import judge_by_labels
from bayesdml.features import scaling
from bayesdml.fitting.result import Fit
from bayesdml.labels.forest import suits_trees

_SKEWED = 1.5  # a log-normal reaches it when its values typically differ by a factor of 1.6
_INSPECTED_ROWS = 2000
_MUCH_SPREAD = 0.15  # sentence embeddings lose more than this in 100 axes, and pixels less


def columns_to_log(X: Features, fit: Fit, names: np.ndarray | None) -> tuple[Finding, ...]:
    """Name the skewed columns, if their logarithms make neighbours agree clearly more often."""
    if fit.labels is None or fit.labels.verdicts is None or not suits_trees(X):
        return ()
    some = slice(None, None, -(-X.shape[0] // _INSPECTED_ROWS))
    values, labels = scaling.dense(X[some]).astype(float), fit.labels.verdicts.inferred[some]
    raised = values - np.minimum(values.min(axis=0), 0)
    smallest = raised.min(axis=0, where=raised > 0, initial=np.inf)
    logs = np.log1p(raised / smallest)
    before, after = scaling.skewness(values), scaling.skewness(logs)
    skewed = np.flatnonzero((before > _SKEWED) & (np.abs(after) < 0.8 * before))
    if not len(skewed):
        return ()
    logged = values.copy()
    logged[:, skewed] = logs[:, skewed]

    def agreement(table: np.ndarray) -> np.ndarray:
        centre, spread = scaling.column_moments(table)
        judge = judge_by_labels(table, centre, labels, np.random.default_rng(fit.seed))
        return judge((spread > 0) / np.where(spread > 0, spread, 1))

    if not scaling.is_clear_gain(agreement(logged) - agreement(values)):
        return ()
    shown = skewed.tolist() if names is None else [repr(name) for name in names[skewed]]
    message = (
        f"The metric is linear in the skewed {listed('column', shown)}, and would gain from a log: replace "
        "the values with numpy.log1p of them. The audit and the classifier do not depend on that."
    )
    return (Finding("note", message),)


def lost_spread(X: Features, fit: Fit) -> tuple[Finding, ...]:
    """Say so if the metric's axes leave out much of the variance of dense rows."""
    if (
        not isinstance(X, np.ndarray)
        or fit.rows is None
        or fit.space.n_landmarks
        or fit.space.n_dims >= X.shape[1]
    ):
        return ()
    some = slice(None, None, -(-len(X) // _INSPECTED_ROWS))
    values, rows = (
        each - each.mean(axis=0)
        for each in (fit.space.encode(X[some].astype(float)), fit.rows[some, : fit.space.n_dims])
    )
    lost = 1 - np.sum((np.linalg.qr(rows)[0].T @ values) ** 2) / np.sum(values**2)
    message = (
        f"The metric keeps {fit.space.n_dims} of {X.shape[1]} dimensions, which drops {lost:.0%} of the "
        "variance, and new classes may need it. Set max_dims=None to keep all, or for embeddings "
        "kernel='angular'. "
        f"max_dims={fit.space.n_dims} keeps this fit."
    )
    return (Finding("warning", message),) if lost > _MUCH_SPREAD else ()
