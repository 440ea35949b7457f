"""Class probabilities for new rows."""

from collections.abc import Iterator

import numpy as np

from bayesdml._types import Features
from bayesdml.fitting.result import Fit
from bayesdml.labels.learners import VOTERS
from bayesdml.numerics.blocks import blocks
from bayesdml.queries.search import Search

_METRIC_DRAWS = 16  # only the vote depends on the metric, so a few draws settle the average


def class_probabilities(fit: Fit, search: Search, X: Features) -> Iterator[np.ndarray]:
    """Yield blocks (q, n_classes), with the neighbours' vote averaged over draws of the metric."""
    assert fit.labels is not None and fit.labels.predictor is not None
    rows = fit.space.embed(X)
    squared, candidates = search.nearest(rows, min(2 * VOTERS, len(search.rows)))
    for part in blocks(len(rows), 2 * VOTERS):
        neighbourhoods = [candidates[part, :VOTERS]]
        if fit.posterior.has_spread:
            rankings = search.rankings(rows[part], squared[part], candidates[part], _METRIC_DRAWS)
            neighbourhoods = [
                np.take_along_axis(candidates[part], order[:, :VOTERS], 1) for order in rankings
            ]
        for block in blocks(part.stop - part.start, max(len(fit.labels.classes), 256)):
            inputs = fit.space.label_inputs(X[part][block], rows[part][block])
            found = fit.labels.predictor.predict(*inputs, [each[block] for each in neighbourhoods])
            proba = np.zeros((len(found), len(fit.labels.classes)))
            proba[:, slice(None) if fit.labels.modelled is None else fit.labels.modelled] = found
            yield proba
