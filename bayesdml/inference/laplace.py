"""The `map` and `laplace` backends: the mode, and a Gaussian around it."""

import numpy as np

from bayesdml._checks import check_flag, check_integer, check_number, is_auto
from bayesdml._types import Key
from bayesdml.inference.base import Solver, path_of
from bayesdml.inference.mode import MAX_ITER, SMOOTHING, TOL, ModeOptions
from bayesdml.inference.paths import LaplaceOptions
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.posterior.base import PointEstimate, Posterior


class MAP(Solver):
    """The posterior's mode, a (D, D) matrix with no error bars.

    A model's scalar sites, such as a learned scale, are first averaged over a mean-field approximation and
    then held there, because their joint mode would overfit. The mode is that of the unconstrained sites.

    Parameters
    ----------
    smoothing : float
        In the paper's model, the hinge's corner is rounded off where the margin is within this distance of 0.
    max_iter : int
        The most L-BFGS steps.
    tol : float
        Stop when three steps gain less than this many nats per parameter.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(MAP(tol=1e-4), max_dims=2, calibrate=False).fit(X, y)
    >>> model.transform(X).shape
    (150, 2)
    """

    has_spread, is_general = False, True

    def __init__(self, *, smoothing: float = SMOOTHING, max_iter: int = MAX_ITER, tol: float = TOL) -> None:
        self.smoothing = smoothing
        self.max_iter = max_iter
        self.tol = tol

    @property
    def mode_options(self) -> ModeOptions:
        return ModeOptions(self.smoothing, self.max_iter, self.tol)

    def check_settings(self) -> None:
        check_number("smoothing", self.mode_options.smoothing)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def unused_options(self, model: Model) -> tuple[str, ...]:
        return path_of(model).unused_options(runs_chains=False)

    def is_random(self, model: Model) -> bool:
        return model.fast_path is None

    def __call__(self, problem: Problem, key: Key) -> Posterior:
        self.check(problem)
        return self.mode(problem)

    def mode(self, problem: Problem) -> PointEstimate:
        return path_of(problem.model).peak(problem, self.mode_options)


class Laplace(MAP):
    """A Gaussian approximation: for the paper's model, at the smoothed objective's mode, with its Hessian.

    Other models have learned scales, factors and funnels, which no Gaussian fits. For them the approximation
    only starts four short Hamiltonian chains, which run until they have mixed and give up to 800 draws.

    Parameters
    ----------
    smoothing : "auto" or float
        A number is as for `MAP`. "auto" rounds the hinge off as far as the posterior's own spread blurs it,
        which moves the centre from the posterior's mode to its mean.
    max_iter, tol
        As for `MAP`.
    max_dense_dims : int
        Up to this D the paper's model gets a dense covariance. Above it, the entries off the diagonal are
        independent, and time and memory grow as D^2.
    correct : bool
        False skips the chains, and returns draws of the Gaussian at the mode with their Pareto k.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(Laplace(max_dense_dims=10), max_dims=2, calibrate=False).fit(X, y)
    >>> model.backend_posterior_.factor.shape
    (3, 3)
    """

    is_general, is_random = True, MAP.is_random

    def __init__(
        self,
        *,
        smoothing: float | str = "auto",
        max_iter: int = MAX_ITER,
        tol: float = TOL,
        max_dense_dims: int = 24,
        correct: bool = True,
    ) -> None:
        super().__init__(smoothing=smoothing, max_iter=max_iter, tol=tol)  # type: ignore[arg-type]
        self.max_dense_dims = max_dense_dims
        self.correct = correct

    correct = True  # for pickles from before it was an option

    @property
    def _options(self) -> LaplaceOptions:
        return LaplaceOptions(self.mode_options, is_auto(self.smoothing), self.max_dense_dims, self.correct)

    @property
    def mode_options(self) -> ModeOptions:
        return ModeOptions(SMOOTHING if is_auto(self.smoothing) else self.smoothing, self.max_iter, self.tol)

    def check_settings(self) -> None:
        super().check_settings()
        check_integer("max_dense_dims", self.max_dense_dims, 0)
        check_flag("correct", self.correct)

    def check_model(self, model: Model, n_dims: int) -> None:
        path_of(model).check_laplace(self._options, model, n_dims)

    def unused_options(self, model: Model) -> tuple[str, ...]:
        return path_of(model).unused_options(runs_chains=self.correct)

    def refit(self, problem: Problem, key: Key) -> np.ndarray:
        return self.mode(problem).mean

    def __call__(self, problem: Problem, key: Key) -> Posterior:
        self.check(problem)
        return path_of(problem.model).laplace(problem, self._options, key)
