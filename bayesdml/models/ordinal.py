"""Ratings of how alike two rows are."""

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Sites, sample_threshold
from bayesdml.models.likelihoods import WithLapses, drawn
from bayesdml.numerics.trials import Trials

_USUAL_WIDTH, _GAP_DOUBT = 8.0, 1.0  # the first guess at the whole scale, in log odds: two usual distances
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
        return *super().traits, "threshold", *("stretch",) * (self.n_levels > 2)

    def possible_answers(self, trials: Trials) -> np.ndarray:
        return np.arange(self.n_levels)[:, None]

    def of_trials(self, distances: Array, trials: Trials) -> Array:
        import jax.numpy as jnp
        import numpyro

        prior = numpyro.distributions.LogNormal(np.log(_USUAL_WIDTH / self.n_levels), _GAP_DOUBT)
        count = self.n_levels - 2
        gaps = numpyro.sample("gaps", prior.expand([count]).to_event()) if count else jnp.zeros(0)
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
