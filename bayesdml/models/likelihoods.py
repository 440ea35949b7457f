"""The built-in likelihoods of a comparison."""

import copy
from typing import Self

import numpy as np
from scipy.special import log_expit

from bayesdml._checks import check_number
from bayesdml._findings import UnavailableError
from bayesdml._types import Array
from bayesdml.models.base import Likelihood, Sites, TwoWay, near_and_far, sample_threshold
from bayesdml.models.people import with_odds
from bayesdml.numerics.trials import Trials

# The lapse rate is Beta(1, 9): a tenth on average, and under 30% nineteen times in twenty.
ATTENTIVE_ANSWERS = 9.0


def margin(near: Array, far: Array) -> Array:
    """Return u, by how much `far` falls short of exceeding `near` by 1."""
    return 1 + near - far


class Hinge(TwoWay):
    """exp(-2 max(1 + near - far, 0)): Eq. 3 of Wang and Tan (2018). It is no probability of an answer.

    On pairs it is DDML's loss: a similar pair is pulled together, and a dissimilar one pushed out to 1.

    Examples
    --------
    >>> import numpy as np
    >>> Hinge()(np.array([1.0, 1.0]), np.array([1.5, 3.0])).tolist()
    [-1.0, -0.0]
    """

    site, has_margin = "hinge", True
    FAST_PATHS = ("hinge",)

    def is_generative(self, trials: Trials) -> bool:
        return False

    def check_trials(self, trials: Trials) -> None:
        super().check_trials(trials)
        is_itself = trials.pairs[..., 0] == trials.pairs[..., 1]
        passed_over = (
            np.take_along_axis(is_itself, 1 - trials.answers, 1) if is_itself.shape[1] == 2 else False
        )
        if np.any(passed_over):
            raise ValueError(
                f"Judgement {np.argmax(passed_over)} puts a row farther from itself than another, which no "
                "metric can satisfy. Drop it, or use likelihood='logistic', which takes it for a lapse."
            )

    def __call__(self, near: Array, far: Array) -> Array:
        import jax.numpy as jnp

        return -2 * jnp.maximum(margin(near, far), 0)


class WithLapses(Likelihood):
    """A likelihood in which a share of the answers are guesses. A `lapse_rate` of None is learned."""

    def __init__(self, *, lapse_rate: float | None = None) -> None:
        self.lapse_rate = lapse_rate

    @property
    def traits(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("lapse",) if self.lapse_rate is None else ()

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        if self.lapse_rate is not None:
            check_number("lapse_rate, if not None,", self.lapse_rate, 0, 1, include_low=True)

    def with_noise(self, rate: float) -> Self | None:
        """Return it with this lapse rate, or None if it has another."""
        return copy.copy(self).set_params(lapse_rate=rate) if self.lapse_rate in (None, rate) else None

    def lapses(self, trials: Trials | None, sites: Sites | None = None) -> "Array | float":
        """Return each trial's lapse rate under these draws, or else as a NumPyro site."""
        if self.lapse_rate is not None:
            return self.lapse_rate
        if sites is None:
            import numpyro

            # The same distribution as the Beta, whose sampler takes seconds to compile.
            rate = numpyro.sample("lapse_rate", numpyro.distributions.Kumaraswamy(1.0, ATTENTIVE_ANSWERS))
        else:
            rate = drawn(sites, "lapse_rate")
        factor = None if trials is None else trials.covariates.get("person_lapse")
        return rate if factor is None else with_odds(rate, factor)

    def with_guesses(self, attentive: Array, lapses: "Array | float", n_answers: int) -> Array:
        """Return an answer's log probability, given that of an attentive person's, in NumPy or JAX."""
        if self.lapse_rate == 0:
            return attentive
        xp = attentive.__array_namespace__()
        return xp.log(lapses / n_answers + (1 - lapses) * xp.exp(attentive))


class Logistic(WithLapses, TwoWay):
    """A person's choice: P(answer) = lapse_rate / 2 + (1 - lapse_rate) sigmoid(far - near).

    Squared distances are thereby in log odds. A pair is compared with a learned "threshold".

    Parameters
    ----------
    lapse_rate : float or None
        The share of answers that are a coin toss, half of which come out wrong. None learns it, unless
        judgements are fitted with a fixed `label_noise`.

    Examples
    --------
    >>> import numpy as np
    >>> round(float(np.exp(Logistic(lapse_rate=0.1)(np.array(0.0), np.array(50.0)))), 3)
    0.95
    """

    FAST_PATHS = ("choices",)

    def __call__(self, near: Array, far: Array) -> Array:
        return self._of_gaps(far - near, self.lapses(None))

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        if "person_lapse" not in trials.covariates:
            return super().of_trials(distances, trials)
        near, far = near_and_far(distances, trials, sample_threshold() if distances.shape[-1] == 1 else 0.0)
        return self._of_gaps(far - near, self.lapses(trials))

    def _of_gaps(self, gaps: Array, lapses: "Array | float") -> Array:
        import jax

        if self.lapse_rate == 0:
            return jax.nn.log_sigmoid(gaps)
        return jax.numpy.log(lapses / 2 + (1 - lapses) * jax.nn.sigmoid(gaps))

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        threshold = drawn(sites, "threshold") if distances.shape[-1] == 1 else 0.0
        near, far = near_and_far(distances, trials, threshold)
        return np.asarray(self.with_guesses(log_expit(far - near), self.lapses(trials, sites), 2))


def drawn(sites: Sites, name: str) -> np.ndarray:
    """Return a scalar site's draws as a column (draws, 1)."""
    if name not in sites:
        raise UnavailableError(
            f"The backend returned no draws of the {name.replace('_', ' ')}. Have it return Draws with "
            f"hyperparameters={{{name!r}: ...}}, or fix a lapse rate with label_noise."
        )
    return sites[name][:, None]
