"""Choices among several pairs, one after another: rankings and odd-one-out."""

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Sites
from bayesdml.models.likelihoods import WithLapses
from bayesdml.numerics.trials import Trials


class PlackettLuce(WithLapses):
    """Each pick is a guess at the lapse rate, and otherwise goes to a pair in proportion to exp(-distance).

    Picked pairs drop out. With two pairs it is `Logistic`.
    """

    def possible_answers(self, trials: Trials) -> np.ndarray:
        return np.arange(trials.pairs.shape[1])[:, None]

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        return self._of_picks(distances, trials, self.lapses(trials))

    def under_draws(self, distances: np.ndarray, trials: Trials, sites: Sites) -> np.ndarray:
        return np.asarray(self._of_picks(distances, trials, self.lapses(trials, sites)))

    def _of_picks(self, distances: Array, trials: Trials, lapses: "Array | float") -> Array:
        # XLA does not vectorise along a short last axis, so the trials run along that one.
        xp, n_options, logits = distances.__array_namespace__(), distances.shape[-1], -distances.mT
        total = xp.zeros(())
        for n_picked in range(trials.answers.shape[-1]):
            is_picked = np.arange(n_options)[:, None] == trials.answers[..., None, :, n_picked]
            logits = logits - _constant(logits.max(axis=-2, keepdims=True))
            attentive = xp.where(is_picked, logits, 0).sum(axis=-2) - xp.log(xp.exp(logits).sum(axis=-2))
            total = total + self.with_guesses(attentive, lapses, n_options - n_picked)
            logits = xp.where(is_picked, -np.inf, logits)
        return total

    def draw_answers(self, distances: Array, trials: Trials) -> None:
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        lapses, shape = self.lapses(trials), (trials.answers.shape[1], *distances.shape)
        luck = numpyro.sample("luck", dist.Gumbel().expand(shape).to_event())
        guessed = numpyro.sample("guessed", dist.Bernoulli(lapses).expand(shape[:2]).to_event())
        picks, is_left = [], jnp.ones(distances.shape, bool)
        for utility in luck - (1 - guessed[..., None]) * distances:
            picks.append(jnp.where(is_left, utility, -np.inf).argmax(axis=1))
            is_left &= np.arange(shape[2]) != picks[-1][:, None]
        numpyro.deterministic("answer", jnp.stack(picks, axis=1))


def _constant(shift: Array) -> Array:
    """A shift cancels in the softmax, so JAX is spared its gradient."""
    if isinstance(shift, np.ndarray):
        return shift
    import jax

    return jax.lax.stop_gradient(shift)
