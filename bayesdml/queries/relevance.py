"""Each column's share of the distance, under a prior that weighs columns."""

import numpy as np
import pandas as pd

from bayesdml._findings import UnavailableError
from bayesdml.features.columns import Columns
from bayesdml.fitting.result import Fit
from bayesdml.queries.answers import equal_draws


def feature_relevance(fit: Fit, columns: Columns) -> pd.DataFrame:
    sites = fit.posterior.hyperparameters or {}
    if not fit.problem.model.prior.weighs_columns or "relevance" not in sites:
        raise UnavailableError(
            "feature_relevance_ comes from prior='horseshoe' and a built-in backend; refit."
        )
    draws = equal_draws(fit)
    assert draws.hyperparameters is not None
    # A category's indicators add up to their column.
    shares = draws.hyperparameters["relevance"].reshape(-1, len(columns.sources))
    shares = shares @ (columns.sources[:, None] == np.arange(columns.count))
    table = {"relevance": shares.mean(axis=0)}
    if fit.posterior.has_spread:
        table["lower"], table["upper"] = np.quantile(shares, [0.05, 0.95], axis=0)
    names = columns.order if columns.names is None else columns.names
    return pd.DataFrame(table, pd.Index(range(columns.count) if names is None else names, name="column"))
