"""How people differ. Each trait is a log-normal factor for each person, with a spread that is learned."""

from collections.abc import Mapping

import numpy as np

from bayesdml._types import Array
from bayesdml.numerics.comparisons import PERSON, Trials

# The median of each trait's spread: on a dimension's weight, on the odds of a lapse, and on the middle and
# the width of a rating scale.
SPREADS = {"weights": 0.5, "lapse": 1.2, "threshold": 0.3, "stretch": 0.3}
_SPREAD_DOUBT = 0.7  # within a factor of four, 19 times in 20
RAW_SITES = tuple(f"{trait}_score" for trait in SPREADS)
# A table of everyone's distances fills about this many cells in the time that gathering one pair takes.
_CELLS_PER_GATHER = 64


def sample_trait(trait: str, *shape: int) -> Array:
    """Return each person's factor (people, ...), which is 1 for the typical person."""
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    spread = numpyro.sample(f"{trait}_spread", dist.LogNormal(np.log(SPREADS[trait]), _SPREAD_DOUBT))
    scores = numpyro.sample(f"{trait}_score", dist.Normal().expand(shape).to_event())
    return numpyro.deterministic(f"person_{trait}", jnp.exp(spread * scores))


def with_traits(trials: Trials, sites: Mapping[str, Array]) -> Trials:
    """Give each trial the factors of its person, from sites (..., people), as covariates (..., t)."""
    names = [name for trait in SPREADS if trait != "weights" and (name := f"person_{trait}") in sites]
    own = {name: sites[name][..., trials.covariates[PERSON]] for name in names}
    return trials._replace(covariates=trials.covariates | own)  # type: ignore[arg-type]


def with_odds(rate: "Array | float", factor: "Array | float") -> Array:
    """Return the rate whose odds are this many times as high."""
    return rate * factor / (1 - rate + rate * factor)  # type: ignore[return-value]


def weighted_distances(points: Array, weights: Array, trials: Trials) -> Array:
    """Return the distances (t, m) of points (n, rank) under weights (people, rank), in NumPy or JAX."""
    (first, second), person, n = trials.pairs.T, trials.covariates[PERSON], len(points)
    if n**2 * len(weights) > _CELLS_PER_GATHER * first.size:
        return ((points[first] - points[second]) ** 2 * weights[person]).sum(axis=-1).T
    xp, (starts, ends) = points.__array_namespace__(), np.triu_indices(n)
    table = weights @ ((points[starts] - points[ends]) ** 2).T
    low, high = xp.minimum(first, second), xp.maximum(first, second)
    cells = person * len(starts) + low * n - low * (low + 1) // 2 + high
    return table.ravel()[cells.ravel()].reshape(first.shape).T
