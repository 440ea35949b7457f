"""What a fit may ask of a backend."""

from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator

from bayesdml._checks import check_integer, check_memory
from bayesdml._types import Key
from bayesdml.inference.choices import ChoicePath
from bayesdml.inference.hinge import HingePath
from bayesdml.inference.paths import Path
from bayesdml.inference.problem import Problem
from bayesdml.inference.regression_pass import RegressionPass
from bayesdml.models.model import Model
from bayesdml.numerics.devices import running_jax, serial_blas
from bayesdml.posterior.base import PointEstimate, Posterior


def check_draws(n_draws: int, model: Model, n_dims: int) -> None:
    remedy = "Lower num_samples or max_dims, or use inference='map'"
    check_memory("The draws", n_draws * model.prior.draw_size(n_dims), remedy)


# By the name that a prior and a likelihood both declare.
_PATHS = {
    None: Path(),
    "hinge": HingePath(),
    "choices": ChoicePath(),
    "regression": ChoicePath(RegressionPass),
}


def path_of(model: Model) -> Path:
    return _PATHS[model.fast_path]


class Backend(Protocol):
    """Any callable from a `Problem` and a JAX key to a `Posterior` over (D, D) matrices.

    It may also have any of these:

    - `check_size(n_rows, n_dims)`, which raises before any slow stage if the problem is too large
    - `default_prior_mean`, a multiple of the identity that replaces the usual prior mean
    - `refit(problem, key)`, a quicker way to the posterior's mean (D, D). Calibration calls it on parts of
      the rows, and without it runs the whole backend there.

    It is given the paper's model unless `prior` or `likelihood` names another, which is `problem.model`.
    """

    def __call__(self, problem: Problem, key: Key, /) -> Posterior: ...


class Solver(BaseEstimator):
    """A backend with every part of the protocol. Its constructor's arguments are its options."""

    default_prior_mean: float | None = None
    # False promises a point estimate, which spares the fit its preparations for error bars.
    has_spread = True
    # Whether it is known to follow `problem.model`. If not, "auto" gives it the paper's model.
    is_general = False

    def __init_subclass__(cls) -> None:
        """Shortcuts hold for one algorithm, so a subclass with its own does not inherit them."""
        super().__init_subclass__()
        if "__call__" in vars(cls):
            for name in {"refit", "has_spread", "is_general"} - vars(cls).keys():
                setattr(cls, name, vars(Solver)[name])
        if {"__call__", "refit"} & vars(cls).keys() and "is_random" not in vars(cls):
            cls.is_random = Solver.is_random  # type: ignore[method-assign]

    @property
    def is_built_in(self) -> bool:
        """Whether the algorithm is one of ours, and so known to use the problem's prior."""
        return type(self).__call__.__module__.startswith("bayesdml.")

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""

    def check_size(self, n_rows: int, n_dims: int) -> None:
        """Raise a ValueError if rows (n_rows, n_dims) are too many or too wide."""

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError if it cannot take this model of a (n_dims, n_dims) matrix."""

    def unused_options(self, model: Model) -> tuple[str, ...]:
        """Return the names of the options that have no effect under this model."""
        return ()

    def check(self, problem: Problem) -> None:
        """Raise a ValueError if it cannot take this problem, which a caller may have built without a fit."""
        self.check_settings()
        self.check_model(problem.model, problem.n_dims)
        self.check_size(*problem.rows.shape)

    def __call__(self, problem: Problem, key: Key) -> Posterior:
        raise NotImplementedError

    def is_random(self, model: Model) -> bool:
        """Return False if it would not read its key, which spares a small fit the import of JAX."""
        return True

    def run(self, problem: Problem, seed: int, *, is_refit: bool = False) -> Posterior:
        """Call it with the key of this seed. A refit needs no spread, and so may take a quicker way."""

        def solve(key: Any) -> Posterior:
            return (
                PointEstimate(self.refit(problem, key))
                if is_refit and self.has_spread
                else self(problem, key)
            )

        if not self.is_random(problem.model):
            with serial_blas(problem.rows):
                return solve(None)
        import jax

        with running_jax():
            return solve(jax.random.key(seed))

    def refit(self, problem: Problem, key: Key) -> np.ndarray:
        """Return the posterior's mean (D, D), for calibration."""
        return self(problem, key).mean

    def refit_at_mode(self, problem: Problem, key: Key) -> np.ndarray:
        """Return the mode (D, D), which varies between training sets as the exact posterior's mean does."""
        return problem.mode.mean


class Sampler(Solver):
    """A backend that runs Markov chains."""

    num_chains: int
    num_warmup: int
    num_samples: int

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        check_integer("num_chains", self.num_chains)
        check_integer("num_warmup", self.num_warmup, 0)
        check_integer("num_samples", self.num_samples, 4)  # split R-hat needs two in each half

    def check_model(self, model: Model, n_dims: int) -> None:
        check_draws(self.num_chains * self.num_samples, model, n_dims)


def require_conjugate(what: str, model: Model) -> None:
    if not model.is_conjugate:
        raise ValueError(
            f"{what} needs the Gaussian prior with a fixed scale and the hinge likelihood, but the model is "
            f"{model}. Leave prior and likelihood at 'auto', or use inference='laplace', 'svi' or 'nuts'."
        )


class UserBackend(Solver):
    """The user's callable, with defaults for the parts of the protocol that it leaves out."""

    is_built_in = False

    def __init__(self, function: Backend) -> None:
        self.function = function
        for name in ("check_size", "default_prior_mean", "refit"):
            setattr(self, name, getattr(function, name, getattr(self, name)))

    def __call__(self, problem: Problem, key: Key) -> Posterior:
        return self.function(problem, key)
