"""DDML: a compact metric, as the mode of a pair loss with a diversity potential."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._checks import as_generator
from bayesdml._findings import announce
from bayesdml._types import RandomState, TableLike
from bayesdml.estimators.metric import MetricLearner
from bayesdml.estimators.validation import read_training
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.judgements import PairJudgements
from bayesdml.evidence.labels import Labels
from bayesdml.evidence.reading import read_groups, read_indices
from bayesdml.evidence.registry import by_position
from bayesdml.features.scaling import column_moments
from bayesdml.features.screening import clipped, find_extremes
from bayesdml.fitting import stages
from bayesdml.fitting.ddml import DDMLSettings
from bayesdml.fitting.result import PointFit
from bayesdml.inference import ddml
from bayesdml.numerics.comparisons import balanced_trials


@dataclass(eq=False, repr=False)
class DDML(MetricLearner):
    """Diversified distance metric learning (Xie 2015): a few factors that each carry something different.

    The fit is the mode of `bayesdml.models.ddml_model`. For a projection A of scaled features it minimises

        mean over similar pairs of |A(x - y)|^2 + mean over dissimilar pairs of max(0, 1 - |A(x - y)|^2)
        - diversity * measure(A) + prior_precision / 2 * |A|^2

    Parameters
    ----------
    n_components : int or None
        Columns of `transform`. None means one per class, at least 10 and at most 100 or n_features.
    diversity : float or "auto"
        The potential's weight. 0 is plain DML; "auto" picks it on held-out rows.
    measure : {"volume", "omega", "bound", "log_det"}
        "volume" is the log determinant of the factors' covariance. The others are the paper's angle measure,
        its lower bound and the log determinant of the unit rows. They shape the rows of A but, at the
        optimum, no distance.
    prior_precision : float or "auto"
        Of a normal prior on each entry of A. 0 is the paper's flat prior; "auto" picks it on held-out rows.
    solver : {"lbfgs", "paper"}
        Preconditioned L-BFGS, or the paper's much slower Algorithm 1.
    n_pairs : int
        How many similar pairs, and how many dissimilar, to draw from labels (all, where there are fewer).
    scale_columns : bool
        True frees the result from each column's units. False keeps the columns' relative sizes.
    max_iter : int
        Iterations of L-BFGS, or rounds of Algorithm 1. Reaching it raises a ConvergenceWarning.
    tol : float
        Stop when 5 iterations (10 rounds) lower the objective by no more than this.
    progress : bool
        Show a progress bar during long fits, on a terminal or in a notebook.
    random_state : int, generator or None
        Fixes the pairs, the held-out rows and the start.
    column_types : dict or None
        As for `BLMNN`.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The projection in the user's units, its rows in falling order of their variance on the data.
    mean_ : (n_features,)
        What `transform` subtracts first. It is 0 in a model from a file of format 3 or older.
    feature_weights_ : (n_features,)
        A acts on X * feature_weights_, so components_ = A * feature_weights_. Constant columns get 0.
    diversity_, prior_precision_ : float
        The values used.
    search_results_ : (n_trials, 3)
        Each diversity and prior precision tried, and its held-out score.
    threshold_ : float
        The distance up to which `predict_pairs` calls a pair similar, set for balanced accuracy on held-out
        pairs. With too few pairs to hold any out, `search_results_` is empty and the training pairs set it.
    objective_ : float
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bayesdml import DDML
    >>> X, y = load_wine(return_X_y=True)
    >>> DDML(n_components=2, random_state=0).fit(X, y).transform(X).shape
    (178, 2)
    """

    _KIND = "ddml"
    _DETAILS = (
        *("feature_weights", "diversity", "prior_precision", "search_results", "threshold", "objective"),
        "converged",
    )

    n_components: int | None = None
    _: KW_ONLY
    diversity: float | Literal["auto"] = "auto"
    measure: Literal["volume", "omega", "bound", "log_det"] = "volume"
    prior_precision: float | Literal["auto"] = "auto"
    solver: Literal["lbfgs", "paper"] = "lbfgs"
    n_pairs: int = 100_000
    scale_columns: bool = True
    max_iter: int = 500
    tol: float = 1e-4
    progress: bool = True
    random_state: RandomState = 0
    column_types: Mapping[str, str] | None = None

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from rows and either labels or pairs.

        Parameters
        ----------
        X : (n, n_features), dense or sparse
        y : (n,)
            Class labels.
        similar, dissimilar : (m, 2)
            Rows of X, named as in `BLMNN.fit`.
        groups : (n,)
            As in `BLMNN.fit`.
        """
        options: dict[str, Any] = vars(self) | {"solver_name": self.solver}
        settings = DDMLSettings(**{field.name: options[field.name] for field in fields(DDMLSettings)})
        settings.check()
        with self._all_or_nothing():
            rng, table = as_generator(self.random_state), read_training(self, X, y, similar=similar)
            rows, pairs = table.features, by_position(X, {"similar": similar, "dissimilar": dissimilar})
            evidence = _read_evidence(len(table), y, **pairs)
            plan, seed = settings.resolved(rows, evidence), int(rng.integers(2**31))
            related = read_groups(table.groups if groups is None else groups, len(table))
            fit = stages.fit(plan, rows, evidence, seed, groups=related)
            details = dict(fit.posterior.hyperparameters or {}, feature_weights=fit.space.projection.sum(0))
            # Its working space is about the medians, each of which is one row's value.
            mean = column_moments(clipped(rows, find_extremes(rows)))[0]
            self._adopt(PointFit(fit.components, fit.posterior.report.n_iter, details, mean))
            self._calibrate_later(replace(fit, seen=table.seen))
            announce((*table.findings, *fit.findings))
        return self

    def predict_pairs(self, pairs: ArrayLike) -> np.ndarray:
        """Return booleans (n,): whether each of the pairs (n, 2, n_features) lies within `threshold_`."""
        return self.pair_distance(pairs) <= self.threshold_

    def calibrate_threshold(self, pairs: ArrayLike, is_similar: ArrayLike) -> Self:
        """Reset `threshold_` for the best balanced accuracy on pairs (n, 2, n_features) of your own.

        `is_similar` (n,) holds booleans, 1 and 0, or 1 and -1. Use pairs that the fit has not seen.
        """
        distances, is_similar = self.pair_distance(pairs), np.asarray(is_similar)
        if is_similar.shape != distances.shape:
            raise ValueError(f"is_similar must have shape {distances.shape}; got {is_similar.shape}.")
        if not np.isin(is_similar, (-1, 0, 1)).all() or len(np.unique(is_similar == 1)) < 2:
            raise ValueError(
                "is_similar must hold both True and False (or 1 and 0, or 1 and -1), and no more."
            )
        self.threshold_ = ddml.best_threshold(distances[is_similar == 1], distances[is_similar != 1])
        return self


def _read_evidence(
    n_rows: int, y: ArrayLike | None, similar: ArrayLike | None, dissimilar: ArrayLike | None
) -> Evidence:
    if similar is None and dissimilar is None:
        # Wide rows are searched in a sketch, where a real signal could pass for none.
        return replace(Labels.read(n_rows, 0.0, "auto", y=y), is_tested=False)
    if y is not None or similar is None or dissimilar is None:
        raise ValueError("Give either labels y, or both similar= and dissimilar= pairs.")
    pairs = read_indices(similar, n_rows, 2, "similar"), read_indices(dissimilar, n_rows, 2, "dissimilar")
    return PairJudgements(balanced_trials(*pairs))
