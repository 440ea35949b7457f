"""From a setting to a prior or a likelihood: a built-in one's name, an object, or the user's function."""

import copy
import inspect
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from bayesdml._checks import check_integer
from bayesdml._types import Array
from bayesdml.models.base import Likelihood, ModelPart, Prior, TwoWay
from bayesdml.models.likelihoods import Hinge, Logistic, Softmax
from bayesdml.models.priors import Gaussian, Horseshoe, LowRank
from bayesdml.numerics.comparisons import Trials
from bayesdml.numerics.symmetric import Factored, as_matrix


class _UserFunction(ModelPart):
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

        from bayesdml.models.base import alone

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


PRIORS: dict[str, type[Prior]] = {"gaussian": Gaussian, "low_rank": LowRank, "horseshoe": Horseshoe}
LIKELIHOODS: dict[str, type[Likelihood]] = {"hinge": Hinge, "logistic": Logistic, "softmax": Softmax}

Kind = TypeVar("Kind", bound=ModelPart)


def resolve_prior(prior: object) -> Prior:
    return _resolve("prior", prior, PRIORS, Prior, UserPrior, ("n_dims",))


def resolve_likelihood(likelihood: object) -> Likelihood:
    return _resolve("likelihood", likelihood, LIKELIHOODS, Likelihood, UserLikelihood, ("near", "far"))


def _resolve(
    name: str,
    value: object,
    known: dict[str, type[Kind]],
    base: type[Kind],
    wrap: type,
    takes: tuple[str, ...],
) -> Kind:
    if isinstance(value, str) and value in known:
        return known[value]()
    if isinstance(value, type):
        raise ValueError(f"{name} must be an instance, not a class: write {value.__name__}().")
    if isinstance(value, base):
        value.check_settings()
        return copy.copy(value)  # so that a later set_params cannot change a fit
    try:
        if callable(value) and not isinstance(value, ModelPart):
            covariates = required_keywords(value) if base is Likelihood else ()
            inspect.signature(value).bind(*takes, **dict.fromkeys(covariates))
            return wrap(value)
    except TypeError:
        pass
    raise ValueError(
        f"{name} must be one of 'auto', {', '.join(map(repr, known))}, a {name} from bayesdml.models, or a "
        f"NumPyro function of ({', '.join(takes)}); got {value!r}."
    )


def metric_factor(name: str, n_features: int, prior: str | Prior = "low_rank") -> Array:
    """Sample a built-in prior in your own NumPyro model, and return L (k, n_features), where M = L' L.

    Its sites are named "name/scale" and so on, and the site `name` is M. The prior suits standardised
    columns: it puts two rows at a squared distance of about 2, with a scale that is learned.

    Parameters
    ----------
    name : str
    n_features : int
    prior : "low_rank", "horseshoe", LowRank or Horseshoe
        A Gaussian prior is refused, since its draws have no such factor.

    Examples
    --------
    >>> from numpyro import handlers
    >>> from bayesdml.models import LowRank
    >>> handlers.seed(metric_factor, 0)("metric", 5, prior=LowRank(rank=2)).shape
    (2, 5)
    """
    import jax.numpy as jnp
    import numpyro

    identity, resolved = jnp.eye(check_integer("n_features", n_features)), resolve_prior(prior)
    with numpyro.handlers.scope(prefix=name):
        factor = resolved.factor(identity * n_features**0.5, identity / n_features)
    numpyro.deterministic(name, as_matrix(Factored(factor)))
    return factor
