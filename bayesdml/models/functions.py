"""A user's own NumPyro function as a prior or a likelihood."""

import inspect
from collections.abc import Callable

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Part, Prior, TwoWay
from bayesdml.numerics.trials import Trials


class _UserFunction(Part):
    def __init__(self, function: Callable[..., Array]) -> None:
        self.function = function
        # The function may read variables that change between fits, so each fit compiles it anew.
        self._identity = object()

    def _key(self) -> object:
        return self._identity

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", "a function")


class UserPrior(_UserFunction, Prior):
    """From the number of working dimensions to the matrix."""

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        import jax.numpy as jnp

        matrix = self.function(len(mean))
        if getattr(matrix, "shape", None) != mean.shape:
            raise ValueError(
                f"A prior function takes n_dims and returns a matrix of the shape {mean.shape}; this one "
                f"returned {getattr(matrix, 'shape', matrix)}."
            )
        return (jnp.asarray(matrix) + matrix.T) / 2  # distances see only this part


class UserLikelihood(_UserFunction, TwoWay):
    """From (near, far), and covariates as keyword-only arguments, to each comparison's log likelihood."""

    ignores_order = False

    @property
    def covariates_read(self) -> tuple[str, ...]:  # type: ignore[override]
        return required_keywords(self.function)

    def __call__(self, near: Array, far: Array, **covariates: Array) -> Array:
        values, shape = self.function(near, far, **covariates), np.broadcast_shapes(near.shape, far.shape)
        if getattr(values, "shape", None) != shape:
            raise ValueError(
                "A likelihood function takes the squared distances (near, far) and returns the log "
                f"likelihood of each comparison, of the shape {shape}; this one returned "
                f"{getattr(values, 'shape', values)}. Do not sum them or call numpyro.factor."
            )
        return values

    def is_generative(self, trials: Trials) -> bool:
        import jax
        from numpyro import handlers

        from bayesdml.models.tracing import alone

        first, second = np.random.default_rng(0).exponential(3, (2, len(trials.weights)))
        covariates = {
            name: np.ones_like(first, trials.covariates[name].dtype) for name in self.covariates_read
        }
        with jax.ensure_compile_time_eval():  # the question may come from a model that is being traced
            one, other = (
                alone(handlers.block(handlers.seed(self, 0)))(*sides, **covariates)
                for sides in ((first, second), (second, first))
            )
        return bool(np.allclose(np.exp(one) + np.exp(other), 1, atol=1e-4))


def required_keywords(function: Callable[..., object]) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(
        each.name for each in parameters if each.kind is each.KEYWORD_ONLY and each.default is each.empty
    )
