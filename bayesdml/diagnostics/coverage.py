"""Do the intervals cover as often as they say? A check on the user's own data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.neighbors import NearestNeighbors

from bayesdml._checks import as_generator, check_integer, check_number
from bayesdml._findings import progress_bar
from bayesdml._types import Features, RandomState, TableLike
from bayesdml.evidence.registry import by_position

LEVELS = (0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95)


def check_coverage(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None = None,
    *,
    n_sets: int = 8,
    levels: Sequence[float] = LEVELS,
    random_state: RandomState = 0,
    **judgements: ArrayLike,
) -> pd.DataFrame:
    """Fit copies of a BLMNN on disjoint parts of the evidence, and count how often each fit's intervals
    contain the average distance over the fits.

    The result describes training sets of about 1 / n_sets of the evidence. With labels or matches, a tenth
    of the rows, 500 at most, is held out to make the pairs, and a part with only one class is left out.
    Judgements are split among fits that share the rows. Their intervals also hold the prior's doubt, which
    all the fits share, so small sets cover more than nominal.

    Parameters
    ----------
    estimator : BLMNN
    X : (n, n_features)
    y : (n,) or None
        Class labels, or a continuous target.
    n_sets : int
    levels : list of floats
        The intervals' nominal probabilities.
    random_state : int, generator or None
    **judgements
        In place of y, as in `BLMNN.fit`: matches, or judgements of any kind, with their weights and people.

    Returns
    -------
    DataFrame
        The columns are `pairs` ("neighbouring" or "random"), `nominal`, `observed`, and `standard_error`,
        which comes from the spread between the fits.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> check_coverage(BLMNN(), X, y, n_sets=3, levels=[0.9])["pairs"].tolist()
    ['neighbouring', 'random']
    """
    if getattr(estimator, "_KIND", None) != "blmnn":
        raise TypeError(f"estimator must be a BLMNN, such as BLMNN(); got {type(estimator).__name__}.")
    n_sets, rng = check_integer("n_sets", n_sets, 3), as_generator(random_state)
    levels = [check_number("each level", level, 0, 1) for level in levels]
    rows, evidence = clone(estimator)._read(X, y=y, **judgements)
    if judgements and evidence.classes_of_rows() is not None:
        raise ValueError(f"check_coverage takes labels y or judgements, but not {min(judgements)}.")
    asked, sets = evidence.training_sets(rows, by_position(X, judgements), n_sets, rng)
    models = []
    with progress_bar("training sets", len(sets), estimator.progress) as bar:
        for arguments in sets:
            seed = int(rng.integers(2**31))
            model = clone(estimator).set_params(column_types=None, random_state=seed)
            models.append((model if judgements else model.set_params(unlabeled=-1)).fit(**arguments))
            bar.update()
    return coverage_of(models, rows[asked], levels)


def coverage_of(
    models: Sequence[BaseEstimator], queries: Features, levels: Sequence[float] = LEVELS
) -> pd.DataFrame:
    """Tabulate the coverage of models fitted on independent sets, for pairs of shuffled rows."""
    mapped = models[0].transform(queries)
    partners = {
        "neighbouring": NearestNeighbors(n_neighbors=1).fit(mapped).kneighbors(return_distance=False)[:, 0],
        "random": np.roll(np.arange(len(mapped)), 1),
    }
    records = []
    for kind, partner in partners.items():
        distances = [model.predict_distance(queries, queries[partner]) for model in models]
        means = np.array([distance.mean for distance in distances])
        differ = means.any(axis=0)  # a pair of equal rows would always count as covered
        if not differ.any():
            raise ValueError(f"Every {kind} pair of held-out rows is a repeat; drop repeated rows first.")
        # The average includes each fit, and so lies closer to it than the average of endless fits would.
        targets = means + (means.mean(axis=0) - means) * np.sqrt(len(models) / (len(models) - 1))
        for level in levels:
            lower, upper = np.stack([distance.interval(level) for distance in distances], axis=1)
            shares = ((lower <= targets) & (targets <= upper))[:, differ].mean(axis=1)
            records.append((kind, level, shares.mean(), shares.std(ddof=1) / np.sqrt(len(models))))
    return pd.DataFrame(records, columns=["pairs", "nominal", "observed", "standard_error"])
