"""The built-in likelihoods of a comparison."""

import copy
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from bayesdml._findings import UnavailableError
from bayesdml._settings import check_number
from bayesdml._types import Array
from bayesdml.models.base import Sites, TwoWay, near_and_far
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

    def __call__(self, near: Array, far: Array) -> Array:
        import jax.numpy as jnp

        return -2 * jnp.maximum(margin(near, far), 0)


class Logistic(TwoWay):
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

    def __init__(self, *, lapse_rate: float | None = None) -> None:
        self.lapse_rate = lapse_rate

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        if self.lapse_rate is not None:
            check_number("lapse_rate, if not None,", self.lapse_rate, 0, 1, include_low=True)

    def with_noise(self, rate: float) -> Self | None:
        """Return it with this lapse rate, or None if it has another."""
        return copy.copy(self).set_params(lapse_rate=rate) if self.lapse_rate in (None, rate) else None

    def __call__(self, near: Array, far: Array) -> Array:
        import jax

        if self.lapse_rate == 0:
            return jax.nn.log_sigmoid(far - near)
        lapse = self.sample_lapse_rate()
        return jax.numpy.log(lapse / 2 + (1 - lapse) * jax.nn.sigmoid(far - near))

    def sample_lapse_rate(self) -> "Array | float":
        import numpyro

        # The same distribution as the Beta, whose sampler takes seconds to compile.
        return self.lapse_rate or numpyro.sample(
            "lapse_rate", numpyro.distributions.Kumaraswamy(1.0, ATTENTIVE_ANSWERS)
        )

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        threshold = drawn(sites, "threshold") if distances.shape[-1] == 1 else 0.0
        near, far = near_and_far(distances, trials, threshold)
        if self.lapse_rate == 0:
            return log_expit(far - near)
        lapse = self.lapse_rate or drawn(sites, "lapse_rate")
        return np.log(lapse / 2 + (1 - lapse) * expit(far - near))


def drawn(sites: Sites, name: str) -> np.ndarray:
    """Return a scalar site's draws as a column (draws, 1)."""
    if name not in sites:
        raise UnavailableError(
            f"The backend returned no draws of the {name.replace('_', ' ')}. Have it return Draws with "
            f"hyperparameters={{{name!r}: ...}}, or fix a lapse rate with label_noise."
        )
    return sites[name][:, None]
