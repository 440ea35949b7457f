"""How people differ. Each trait is a log-normal factor for each person, with a spread that is learned."""

from collections.abc import Mapping

from bayesdml._types import Array
from bayesdml.models.base import sample_normal, sample_positive
from bayesdml.numerics.comparisons import PERSON, Trials

# The median of each trait's spread: on a dimension's weight, on the odds of a lapse, and on the middle and
# the width of a rating scale.
SPREADS = {"weights": 0.5, "lapse": 1.2, "threshold": 0.3, "stretch": 0.3}
_SPREAD_LOG_SD = 0.7  # within a factor of four, 19 times in 20
RAW_SITES = tuple(f"{trait}_score" for trait in SPREADS)


def sample_trait(trait: str, *shape: int) -> Array:
    """Return each person's factor (people, ...), which is 1 for the typical person."""
    import jax.numpy as jnp
    import numpyro

    spread = sample_positive(f"{trait}_spread", SPREADS[trait], _SPREAD_LOG_SD)
    scores = sample_normal(f"{trait}_score", *shape)
    return numpyro.deterministic(f"person_{trait}", jnp.exp(spread * scores))


def with_traits(trials: Trials, sites: Mapping[str, Array]) -> Trials:
    """Give each trial the factors of its person, from sites (..., people), as covariates (..., t)."""
    names = [name for trait in SPREADS if trait != "weights" and (name := f"person_{trait}") in sites]
    own = {name: sites[name][..., trials.covariates[PERSON]] for name in names}
    return trials._replace(covariates=trials.covariates | own)  # type: ignore[arg-type]


def with_odds(rate: "Array | float", factor: "Array | float") -> Array:
    """Return the rate whose odds are this many times as high."""
    return rate * factor / (1 - rate + rate * factor)  # type: ignore[return-value]
