"""LMNN and weighted LMNN: the point estimates that BLMNN extends."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Self

from numpy.typing import ArrayLike

from bayesdml._checks import check_number
from bayesdml._types import RandomState, TableLike
from bayesdml.estimators.learning import learning
from bayesdml.estimators.metric import MetricLearner
from bayesdml.fitting.result import PointFit
from bayesdml.fitting.settings import Settings
from bayesdml.inference.lmnn import SharpMode


@dataclass(eq=False, repr=False)
class LMNN(MetricLearner):
    """Large-margin nearest neighbour metric learning, which trusts the labels and gives no error bars.

    Minimises sum(w max(1 + d(i, j) - d(i, l), 0)) + regularization |A|^2 over triplets (i, j, l), where d is
    the squared distance under A: Eqs. 2 and 23 of Wang and Tan (2018). Triplets are chosen once, by
    Euclidean distance, in working units where neighbours are at a squared distance of about 1.

    The minimum is over all symmetric matrices, and negative eigenvalues are zeroed afterwards (tapering), as
    for BLMNN. If there are none, that is also the optimum among positive semi-definite matrices; otherwise
    it is not, and the metric ignores those directions, often a third of them or more.
    If no eigenvalue is positive, `fit` warns and keeps the Euclidean distance.

    Parameters
    ----------
    weighted : bool
        False gives every triplet w = 1. True gives it 1 / max(|d(i, j) - d(i, l)|, 0.1), measured by
        Euclidean distance.
    regularization : float
        The weight of the matrix's squared Frobenius norm.
    n_components, max_dims, column_scaling, n_targets, n_impostors, progress, random_state, column_types
        As for `BLMNN`.
    max_iter : int
        The most L-BFGS steps at each of three ever finer roundings of the hinge's corner.
    tol : float
        Move on when three steps gain less than half of this per free entry of the matrix.

    Attributes
    ----------
    components_ : (n_components, n_features)
        The linear map that `transform` applies.
    mean_ : (n_features,)
        What `transform` subtracts first. It is 0 in a model from a file of format 3 or older.
    n_iter_ : int
        The L-BFGS steps taken in all.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bayesdml import LMNN
    >>> X, y = load_wine(return_X_y=True)
    >>> LMNN(n_components=2).fit(X, y).transform(X).shape
    (178, 2)
    """

    _KIND = "lmnn"

    weighted: bool = False
    _: KW_ONLY
    regularization: float = 30.0
    n_components: int | None = None
    max_dims: int | None = 100
    column_scaling: str = "auto"
    n_targets: int = 3
    n_impostors: int = 10
    max_iter: int = 500
    tol: float = 1e-3
    progress: bool = True
    random_state: RandomState = 0
    column_types: Mapping[str, str] | None = None

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        triplets: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from rows and either labels or triplets.

        Parameters
        ----------
        X : (n, n_features), dense or sparse
        y : (n,)
            Class labels.
        triplets : (t, 3)
            Row positions of (anchor, closer, farther).
        groups : (n,)
            As in `BLMNN.fit`.
        """
        with learning(self, self._checked_settings(), X, groups, y=y, triplets=triplets) as fit:
            self._adopt(PointFit(fit.components, fit.posterior.report.n_iter, {}, fit.mean))
            self._calibrate_later(fit)
        return self

    def _checked_settings(self) -> Settings:
        """LMNN is BLMNN's mode under a prior centred on 0: the log posterior is -2 times the objective."""
        settings = Settings(
            inference=SharpMode(weighted=self.weighted, max_iter=self.max_iter, tol=self.tol),
            label_noise=None,
            calibrate=False,
            n_components=self.n_components,
            max_dims=self.max_dims,
            column_scaling=self.column_scaling,
            n_targets=self.n_targets,
            n_impostors=self.n_impostors,
            drop_satisfied=False,
            triplet_weight=1.0,
            prior_mean=0.0,
            prior_variance=1 / (4 * check_number("regularization", self.regularization)),
            progress=self.progress,
        )
        settings.check()
        return settings
