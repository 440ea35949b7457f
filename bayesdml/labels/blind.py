"""Scores that a row's own label has not reached, even by way of its neighbours.

Once the experts learn from beliefs, leaving a row out is not enough: its label has shaped its neighbours'
beliefs, and comes back as their opinion. Weights that are fitted to that echo make wrong labels look right,
which strengthens it. So each fold is scored from beliefs that were formed without the fold's labels.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml.labels import pooling
from bayesdml.labels.panel import Panel

_FOLDS = 4  # only a few weights are fitted to these scores, so they can spare a quarter of the labels


def blind_scores(
    panel: Panel,
    labels: sparse.csr_array,
    weights: np.ndarray,
    likelihood: np.ndarray,
    folds: list[np.ndarray],
) -> np.ndarray:
    """Return scores (e, n, C), given each row's `labels`, as shares, and their `likelihood` (n, C)."""
    values = np.empty((len(weights), *likelihood.shape))
    for fold in folds:
        beliefs = labels.toarray()
        beliefs[fold] = beliefs.mean(axis=0)
        beliefs = pooling.pool(weights, panel.scores(beliefs))
        unseen, beliefs = beliefs[fold], pooling.normalised(beliefs * likelihood)
        beliefs[fold] = unseen
        values[:, fold] = panel.scores(beliefs)[:, fold]
    return values


def blind_folds(panel: Panel, given: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Keep groups whole, or else give each fold its share of every class."""
    if (whole := panel.folds) is not None:
        return [np.concatenate(whole[at::_FOLDS]) for at in range(min(_FOLDS, len(whole)))]
    order = rng.permutation(len(given))
    order = order[np.argsort(pd.factorize(given)[0][order], kind="stable")]
    return [order[at::_FOLDS] for at in range(_FOLDS)]


def for_new_rows(weights: np.ndarray, blind: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Return weights for the `final` scores (e, n, C), which are sharper than those they were fitted to.

    On held-out training rows about half of that sharpening was earned, and the rest was overconfidence.
    """
    before, after = (np.tensordot(weights, each, 1).std(axis=1).mean() + 1e-9 for each in (blind, final))
    return weights * np.sqrt(before / after)
