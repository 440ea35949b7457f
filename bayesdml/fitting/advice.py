"""A warning that the metric's axes leave out what new classes may need."""

import numpy as np

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.fitting.result import Fit

_INSPECTED_ROWS = 2000
_MUCH_SPREAD = 0.15  # unnormalised embeddings lose more than this in 100 axes, and pixels less


def lost_spread(X: Features, fit: Fit) -> tuple[Finding, ...]:
    """Say so if the metric's axes leave out much of the variance of dense rows."""
    if (
        not isinstance(X, np.ndarray)
        or fit.rows is None
        or fit.space.n_landmarks
        or fit.problem.model.is_angular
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
        f"kernel='angular'. max_dims={fit.space.n_dims} keeps this fit."
    )
    return (Finding("warning", message),) if lost > _MUCH_SPREAD else ()
