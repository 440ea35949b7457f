"""The built-in likelihoods of a comparison."""

import copy
from collections.abc import Callable
from typing import Self

import numpy as np
from scipy.special import log_expit

from bayesdml._checks import check_number
from bayesdml._findings import UnavailableError
from bayesdml._types import Array
from bayesdml.models.base import Likelihood, Sites, TwoWay, near_and_far, sample_positive, sample_threshold
from bayesdml.models.people import with_odds
from bayesdml.numerics.comparisons import CHOSEN, Outcomes, Pools, Trials

# The lapse rate is Beta(1, 9): a tenth on average, and under 30% nineteen times in twenty.
ATTENTIVE_ANSWERS = 9.0
TARGET_FREEDOM = 4.0  # the usual choice for robust regression: a target's pull falls beyond two scales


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

    def with_guesses(self, attentive: Array, lapses: "Array | float", n_answers: "Array | int") -> Array:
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


class Softmax(Logistic):
    """P(option j) = lapse_rate / m + (1 - lapse_rate) softmax(-distances)_j, among m options.

    With two it is `Logistic`. A wrong match can cost no more than a lapse does, so its pull is bounded.
    """

    FAST_PATHS, takes_pools = ("choices",), True

    def of_pools(self, distances: Array, pools: Pools) -> Array:
        """Return each anchor's mean log likelihood (p, a) over its chosen options, from (p, a, b)."""
        import jax
        import jax.numpy as jnp

        is_offered, is_chosen = pools.roles != 0, pools.roles == CHOSEN
        logs = jax.nn.log_softmax(jnp.where(is_offered, -distances, -1e30))
        if self.lapse_rate != 0:
            lapse, count = self.lapses(None), jnp.maximum(is_offered.sum(axis=2, keepdims=True), 1)
            logs = jnp.log(lapse / count + (1 - lapse) * jnp.exp(logs))
        return jnp.where(is_chosen, logs, 0).sum(axis=2) / jnp.maximum(is_chosen.sum(axis=2), 1)


class KernelRegression(Likelihood):
    """A row's target has a Student's t around the mean of the others', weighted by softmax(-distances).

    That mean is the Nadaraya-Watson estimate. The "precision" is learned, in units of the targets' variance.
    """

    site, takes_pools = "target", True
    FAST_PATHS = ("regression",)

    def is_generative(self, trials: Trials) -> bool:
        return False

    def of_pools(self, distances: Array, outcomes: Outcomes) -> Array:
        """Return each row's log likelihood (p, a), from (p, a, a)."""
        import jax
        import numpyro.distributions as dist

        # A threshold's prior suits it too: 19 times in 20 the scale is then between 0.13 and 2.5.
        precision = sample_threshold("precision")
        shares = jax.nn.softmax(jax.numpy.where(outcomes.is_neighbour, -distances, -1e30))
        expected = (shares * outcomes.values[:, None]).sum(axis=2)
        return dist.StudentT(TARGET_FREEDOM, expected, precision**-0.5).log_prob(outcomes.values)


def drawn(sites: Sites, name: str) -> np.ndarray:
    """Return a scalar site's draws as a column (draws, 1)."""
    if name not in sites:
        raise UnavailableError(
            f"The backend returned no draws of the {name.replace('_', ' ')}. Have it return Draws with "
            f"hyperparameters={{{name!r}: ...}}, or fix a lapse rate with label_noise."
        )
    return sites[name][:, None]


# From the matrix and the smoothing to the loss and its gradient.
Loss = Callable[[np.ndarray, float], tuple[float, np.ndarray]]


def loss_and_pulls(
    distances: Array, weights: Array, smoothing: "Array | float"
) -> tuple[Array, Array, Array]:
    """Return the loss, and its slope in the distances (n, k + m) to the targets and to the impostors.

    An anchor's slopes sum to zero, so its distances may all be off by one constant.
    """
    k = weights.shape[1]
    u = margin(distances[:, :k, None], distances[:, None, k:])
    corner = (u + smoothing).clip(0, 2 * smoothing)
    slopes = weights * corner
    loss = (slopes * (u + smoothing - corner / 2)).sum() / smoothing
    einsum = slopes.__array_namespace__().einsum  # type: ignore[union-attr]
    return loss, einsum("nkm->nk", slopes) / smoothing, einsum("nkm->nm", slopes) / -smoothing


_NEVER = -1e30  # stands for the log of 0, which has no gradient


class PlackettLuce(WithLapses):
    """Each pick is a guess at the lapse rate, and otherwise goes to a pair in proportion to exp(-distance).

    Picked pairs drop out. With two pairs it is `Logistic`.
    """

    def possible_answers(self, trials: Trials) -> np.ndarray:
        return np.arange(trials.pairs.shape[1])[:, None]

    def standing_for(self, given: Likelihood) -> Likelihood:
        """It is the softmax, pick after pick."""
        return PlackettLuce(**given.get_params()) if given.takes_pools else given

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        return self._of_picks(distances, trials, self.lapses(trials))

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        return np.asarray(self._of_picks(distances, trials, self.lapses(trials, sites)))

    def _of_picks(self, distances: Array, trials: Trials, lapses: "Array | float") -> Array:
        # The axes are (..., pick or option, trial), as XLA does not vectorise along a short last one.
        xp, picks, is_offered = (
            distances.__array_namespace__(),
            trials.answers.mT,
            trials.pairs[..., 0].T >= 0,
        )
        logits = xp.where(is_offered, -distances.mT, _NEVER)
        picked = xp.where(picks < 0, _NEVER, logits[..., picks, np.arange(len(trials.pairs))])
        is_picked = (np.arange(len(is_offered))[:, None] == picks[..., None, :]).any(axis=-3)
        # A pick is made among itself, the later ones, and the options that are never picked.
        later = xp.flip(xp.logaddexp.accumulate(xp.flip(picked, -2), axis=picked.ndim - 2), -2)
        attentive = picked - xp.logaddexp(later, _log_sum(xp.where(is_picked, _NEVER, logits)))
        n_left = xp.maximum(is_offered.sum(axis=0) - np.arange(picks.shape[-2])[:, None], 1)
        lapses = xp.expand_dims(lapses, axis=-2) if np.ndim(lapses) else lapses
        logs = xp.where(picked > _NEVER, self.with_guesses(attentive, lapses, n_left), _NEVER)
        return xp.where(picks < 0, 0, logs).sum(axis=-2)

    def draw_answers(self, distances: Array, trials: Trials) -> None:
        import jax
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        lapses, shape = self.lapses(trials), (trials.answers.shape[1], *distances.shape)
        luck = numpyro.sample("luck", dist.Gumbel().expand(shape).to_event())
        guessed = numpyro.sample("guessed", dist.Bernoulli(lapses).expand(shape[:2]).to_event())

        def pick(is_left: jax.Array, utility: jax.Array) -> tuple[jax.Array, jax.Array]:
            picked = jnp.where(is_left, utility, -np.inf).argmax(axis=1)
            return is_left & (np.arange(shape[2]) != picked[:, None]), picked

        utilities = luck - (1 - guessed[..., None]) * distances
        picks = jax.lax.scan(pick, jnp.asarray(trials.pairs[..., 0] >= 0), utilities)[1]
        numpyro.deterministic("answer", jnp.where(trials.answers < 0, -1, picks.T))


def _log_sum(logits: Array) -> Array:
    """Return the log of the options' total (..., 1, t), in NumPy or JAX."""
    xp = logits.__array_namespace__()
    shift = xp.floor(logits.max(axis=-2, keepdims=True))  # it cancels, and a step has no gradient to work out
    return shift + xp.log(xp.exp(logits - shift).sum(axis=-2, keepdims=True))


_USUAL_WIDTH, _GAP_LOG_SD = 8.0, 1.0  # the first guess at the whole scale, in log odds: two usual distances
_BEYOND = 1e4  # stands for infinity, which has no gradient


class Ordinal(WithLapses):
    """Ordered logistic: the log odds of a level or a higher one are its cutpoint minus the squared distance.

    The cutpoints lie around a learned "threshold", with learned "gaps". A lapse is any level, at random.
    """

    def __init__(self, n_levels: int = 2, *, lapse_rate: float | None = None) -> None:
        self.n_levels = n_levels
        self.lapse_rate = lapse_rate

    @property
    def traits(self) -> tuple[str, ...]:  # type: ignore[override]
        return *super().traits, "threshold", *(["stretch"] if self.n_levels > 2 else [])

    def possible_answers(self, trials: Trials) -> np.ndarray:
        return np.arange(self.n_levels)[:, None]

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        count, usual = self.n_levels - 2, _USUAL_WIDTH / self.n_levels
        gaps = sample_positive("gaps", usual, _GAP_LOG_SD, count) if count else np.zeros(0)
        return self._of_levels(distances, trials, sample_threshold(), gaps, self.lapses(trials))

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        gaps = drawn(sites, "gaps")[:, 0] if self.n_levels > 2 else np.zeros(0)
        threshold, lapses = drawn(sites, "threshold"), self.lapses(trials, sites)
        return np.asarray(self._of_levels(distances, trials, threshold, gaps, lapses))

    def _of_levels(
        self, distances: Array, trials: Trials, threshold: Array, gaps: Array, lapses: "Array | float"
    ) -> Array:
        xp, level, own = distances.__array_namespace__(), trials.answers[..., 0], trials.covariates
        edge = xp.ones((*gaps.shape[:-1], 1))
        cuts = -xp.cumsum(xp.concat([0 * edge, gaps], axis=-1), axis=-1)
        cuts = xp.concat([_BEYOND * edge, cuts - cuts.mean(axis=-1, keepdims=True), -_BEYOND * edge], axis=-1)
        upper, lower = (cuts[..., at] * own.get("person_stretch", 1.0) for at in (level, level + 1))
        lead = threshold * own.get("person_threshold", 1.0) - distances[..., 0]
        # The difference of two sigmoids as a product, which keeps its digits in both tails.
        tails = xp.logaddexp(0, -(lead + upper)) + xp.logaddexp(0, lead + lower)
        return self.with_guesses(xp.log(-xp.expm1(lower - upper)) - tails, lapses, self.n_levels)
