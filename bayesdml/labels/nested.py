"""Nested cross-validation: scores that a row's own label has not reached, even through its neighbours.

Once the base learners are trained on inferred classes, leaving a row out is not enough: its label has shaped
its neighbours' inferred classes, and leaks back through them. Stacking weights that are fitted to that leak
make wrong labels look right. So each fold is scored from classes that were inferred without its labels.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml.labels.out_of_fold import Scores
from bayesdml.labels.stacking import normalised

# Only a few weights are fitted to these scores, so they can spare a quarter of the labels. A small set
# cannot, and its folds are cheap: it gets as many as keep folds times rows times classes within a budget.
_FEWEST_FOLDS, _MOST_FOLDS, _BUDGET = 4, 10, 20_000


def nested_scores(
    score: Callable[[np.ndarray], Scores],
    labels: sparse.csr_array,
    weights: np.ndarray,
    likelihood: np.ndarray,
    folds: list[np.ndarray],
) -> Scores:
    """`score` trains the base learners. Each row has `labels`, as shares, and their `likelihood` (n, C)."""
    values = np.empty((len(weights), *likelihood.shape))
    for fold in folds:
        beliefs = labels.toarray()
        beliefs[fold] = beliefs.mean(axis=0)
        beliefs = score(beliefs).pooled(weights)
        unseen, beliefs = beliefs[fold], normalised(beliefs * likelihood)
        beliefs[fold] = unseen
        scores = score(beliefs)
        values[:, fold] = scores.values[:, fold]
    return scores._replace(values=values)


def outer_folds(
    whole: list[np.ndarray] | None, given: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Join folds of `whole` groups, or else give each fold its share of every class."""
    n_folds = int(np.clip(_BUDGET // (len(given) * (given.max() + 1)), _FEWEST_FOLDS, _MOST_FOLDS))
    if whole is not None:
        return [np.concatenate(whole[at::n_folds]) for at in range(min(n_folds, len(whole)))]
    order = rng.permutation(len(given))
    order = order[np.argsort(pd.factorize(given)[0][order], kind="stable")]
    return [order[at::n_folds] for at in range(min(n_folds, len(order)))]


def for_new_rows(weights: np.ndarray, nested: np.ndarray, final: np.ndarray) -> np.ndarray:
    """Return weights for the `final` scores (e, n, C), which are sharper than those they were fitted to.

    On held-out training rows about half of that sharpening was earned, and the rest was overconfidence.
    """
    before, after = (np.tensordot(weights, each, 1).std(axis=1).mean() + 1e-9 for each in (nested, final))
    return weights * np.sqrt(before / after)
