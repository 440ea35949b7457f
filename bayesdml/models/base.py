"""What a model may ask of a prior and of a likelihood.

JAX and NumPyro are imported where they are used, since the default fit and its queries need neither model.
"""

import copy
from collections.abc import Callable, Mapping
from functools import wraps
from threading import RLock
from typing import ClassVar, ParamSpec, Self, TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from bayesdml._types import Array
from bayesdml.numerics.comparisons import Trials
from bayesdml.numerics.symmetric import Metric, packed_size

# In log odds. It is within a factor of 20 of this, 19 times in 20, like the distances that it is set against.
USUAL_THRESHOLD, THRESHOLD_LOG_SD = 3.0, 1.5

Sites: TypeAlias = Mapping[str, np.ndarray]


def sample_positive(name: str, median: float, log_sd: float, *shape: int) -> Array:
    import numpyro

    prior = numpyro.distributions.LogNormal(np.log(median), log_sd)
    return numpyro.sample(name, prior.expand(shape).to_event())


def sample_normal(name: str, *shape: int, sd: "Array | float" = 1.0) -> Array:
    import numpyro

    return numpyro.sample(name, numpyro.distributions.Normal(0, sd).expand(shape).to_event())


def sample_threshold(name: str = "threshold") -> Array:
    return sample_positive(name, USUAL_THRESHOLD, THRESHOLD_LOG_SD)


class ModelPart(BaseEstimator):
    """Its constructor's arguments are its options. Equal parts share their compilations."""

    # Those of `inference.problem` that are written for exactly this class. A subclass does not inherit them.
    FAST_PATHS: ClassVar[tuple[str, ...]] = ()

    @property
    def fast_paths(self) -> tuple[str, ...]:
        return vars(type(self)).get("FAST_PATHS", ())

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""

    def _key(self) -> object:
        return type(self), *self.get_params(deep=False).values()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ModelPart) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class Prior(ModelPart):
    """A NumPyro function of the matrix (D, D) in the working space."""

    # The settings of BLMNN that it follows. If prior_mean is not one, `mean` gives only a typical size.
    settings_read: tuple[str, ...] = ()
    # Sites that say nothing beyond the matrix, so that a posterior need not keep their draws.
    raw_sites: ClassVar[tuple[str, ...]] = ()
    weighs_columns: ClassVar[bool] = False
    is_indefinite: ClassVar[bool] = False
    # (n_columns, D): the standardised columns as functions of a working row, once it has been placed.
    columns: np.ndarray | None = None

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        raise NotImplementedError

    def metric(self, rows: Array, mean: Array, variance: float, n_answers: Array) -> Metric:
        """Draw the matrix, or its factor. The count of answers may shape the sites, but not the result."""
        return self(rows, mean, variance)

    def factor(self, rows: Array, mean: Array) -> Array:
        """Draw L (k, D), where the matrix is L' L."""
        raise ValueError(
            f"{self!r} gives no factor, as its draws may be indefinite. Use LowRank or Horseshoe."
        )

    def draw_size(self, n_dims: int) -> int:
        """Return how many numbers a posterior keeps for each draw."""
        return packed_size(n_dims)

    @property
    def learns_scale(self) -> bool:
        return "prior_variance" not in self.settings_read

    def for_components(self, n_components: int) -> "Prior":
        """Return it for a metric that is cut to this many components."""
        return self

    def without_shift(self, n_dims: int) -> "Prior":
        """Return it for equidistant rows, where the identity adds one constant to every distance."""
        return self

    def for_refit(self, sites: Sites, errors: Mapping[str, float], tilt: float) -> "Prior":
        """Return it for a refit, given a fit's sites, which may be moved by `tilt` standard errors."""
        return copy.copy(self)

    def placed(self, rows: np.ndarray, loadings: np.ndarray) -> Self:
        """Return it for working rows (n, D), from which `loadings` (n_features, D) give back the features."""
        raise NotImplementedError


class Likelihood(ModelPart):
    """A NumPyro function of whole trials."""

    site: ClassVar[str] = "answer"
    # Distances are measured against a margin of 1, and not in log odds.
    has_margin: ClassVar[bool] = False
    # Whether it has `of_pools`, for choices among hundreds of rows.
    takes_pools: ClassVar[bool] = False
    is_two_way: ClassVar[bool] = False
    # Whether repeated trials may be merged, and others repeated as padding. A user's counts on the order.
    ignores_order: ClassVar[bool] = True
    covariates_read: tuple[str, ...] = ()
    # Those of `models.people` in which it lets people differ.
    traits: tuple[str, ...] = ()

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        """Return the log likelihood (..., t) of answers (..., t, k), given squared distances (t, m)."""
        raise NotImplementedError

    def possible_answers(self, trials: Trials) -> np.ndarray:
        """Return every answer (c, 1) that one of these trials could have had, or begun with."""
        raise NotImplementedError

    def draw_answers(self, distances: Array, trials: Trials) -> None:
        """Draw the site "answer": positions (t,) among `possible_answers`, or a ranking's picks (t, k)."""
        import numpyro

        values = self.of_trials(distances, trials._replace(answers=self.possible_answers(trials)[:, None]))
        numpyro.sample("answer", numpyro.distributions.Categorical(logits=values.T).to_event())

    def check_trials(self, trials: Trials) -> None:
        """Raise a ValueError if they are not of its kind."""

    def is_generative(self, trials: Trials) -> bool:
        """Return whether the likelihoods of the possible answers are probabilities, which sum to 1."""
        return True

    def with_noise(self, rate: float) -> Self | None:
        """Return it with this share of answers given at random, or None if it has no such share to fix."""
        return None

    def standing_for(self, given: "Likelihood") -> "Likelihood":
        """Return what the user's choice means for the trials whose own likelihood this is."""
        return given

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        """Return the log likelihood (draws, t), for distances (draws, t, m) and sites (draws, ...).

        A subclass overrides it in NumPy to keep JAX out of queries.
        """
        import jax
        from numpyro import handlers

        def one(distances: Array, sites: dict[str, Array]) -> Array:
            return handlers.substitute(self.of_trials, sites)(
                distances, jax.tree.map(jax.numpy.asarray, trials)
            )

        with jax.enable_x64(True):
            return np.asarray(alone(jax.vmap(one))(distances, dict(sites)))


class TwoWay(Likelihood):
    """A NumPyro function of two squared distances: the log likelihood of a judgement that `near` < `far`.

    A lone pair is compared with a threshold: a similar one is `near` beside it, and a dissimilar one `far`.
    Under a margin the threshold is 0, and otherwise it is learned.
    """

    is_two_way = True

    def __call__(self, near: Array, far: Array) -> Array:
        raise NotImplementedError

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        threshold = sample_threshold() if distances.shape[-1] == 1 and not self.has_margin else 0.0
        covariates = {name: trials.covariates[name] for name in self.covariates_read}
        return self(*near_and_far(distances, trials, threshold), **covariates)

    def possible_answers(self, trials: Trials) -> np.ndarray:
        return np.array([[0], [1]])

    def check_trials(self, trials: Trials) -> None:
        if (
            trials.pairs.shape[1] > 2
            or trials.answers.shape[1] > 1
            or not np.isin(trials.answers, (0, 1)).all()
        ):
            raise ValueError(
                f"{self!r} is a likelihood of two-way choices, which these judgements are not. Leave "
                "likelihood at 'auto', with inference='laplace', 'svi' or 'nuts'."
            )


def near_and_far(distances: Array, trials: Trials, threshold: "Array | float") -> tuple[Array, Array]:
    """Return the distance that each answer calls the smaller, and the other one, in NumPy or JAX."""
    xp, is_last = distances.__array_namespace__(), trials.answers[..., 0] == 1
    first, last = distances[..., 0] if distances.shape[-1] == 2 else threshold, distances[..., -1]
    return xp.where(is_last, last, first), xp.where(is_last, first, last)


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_LOCK = RLock()


def alone(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Under `jax.jit` this holds the lock only while tracing, so compiled code still runs in parallel."""

    @wraps(function, updated=())
    def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _LOCK:
            return function(*args, **kwargs)

    return locked


MEASURES = ("volume", "omega", "bound", "log_det")
# In units of the squared margin. It keeps the volume finite when the data span fewer than k directions.
VARIANCE_FLOOR = 1e-8


# An annotator starts with this many answers at the crowd's error rate, so three of their own settle little.
SKILL_PSEUDO_COUNTS = 5.0
