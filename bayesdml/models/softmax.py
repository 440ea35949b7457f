"""A choice among many options, and the prior that keeps a wide metric near the one that the user has."""

import numpy as np

from bayesdml._types import Array
from bayesdml.models.likelihoods import Logistic
from bayesdml.models.priors import ClassMeanPrior, sample_normal, sample_scale
from bayesdml.numerics.comparisons import CHOSEN, Pools
from bayesdml.numerics.symmetric import packed_size, unpack

# The median of the spread, and the standard deviation of its logarithm.
USUAL_SPREAD, SPREAD_DOUBT = 0.15, 1.0


class Softmax(Logistic):
    """P(option j) = lapse_rate / m + (1 - lapse_rate) softmax(-distances)_j, among m options.

    With two it is `Logistic`. A wrong match can cost no more than a lapse does, so its pull is bounded.
    """

    FAST_PATHS = ("choices",)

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


class NearMean(ClassMeanPrior):
    """A = scale R (I + S)^2 R', where R R' is the mean, and symmetric S has normal entries of sd "spread".

    Every draw is positive semi-definite, and a direction that the evidence says nothing of keeps its weight.
    The "scale" is the inverse temperature. Either is learned if it is None.
    """

    settings_read, raw_sites = ("prior_mean",), ("deviation",)
    FAST_PATHS = ("choices",)

    def __init__(self, spread: float | None = None, scale: float | None = None) -> None:
        self.spread, self.scale = spread, scale

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        import jax.numpy as jnp

        spread = self.spread or sample_scale("spread", USUAL_SPREAD, SPREAD_DOUBT)
        turn = np.eye(len(mean)) + spread * unpack(sample_normal("deviation", packed_size(len(mean))))
        values, vectors = jnp.linalg.eigh(mean)
        root = (vectors * jnp.sqrt(jnp.maximum(values, 0))) @ turn
        return (self.scale or sample_scale()) * root @ root.T
