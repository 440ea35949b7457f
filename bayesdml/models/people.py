"""How people differ. Each trait is a factor for each person, with a spread that is learned."""

from collections.abc import Mapping

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Sites, sample_normal, sample_positive
from bayesdml.numerics.comparisons import PERSON, Trials

# The median of each trait's spread: on all of a person's weights, on one dimension's weight, on the odds of a
# lapse, and on the middle and the width of a rating scale.
SPREADS = {"acuity": 0.3, "weights": 0.5, "lapse": 1.2, "threshold": 0.3, "stretch": 0.3}
_SPREAD_LOG_SD = 0.7  # within a factor of four, 19 times in 20
RAW_SITES = tuple(f"{trait}_score" for trait in SPREADS)


def sample_trait(trait: str, *shape: int) -> Array:
    """Return each person's factor (people, ...), which is 1 for the typical person."""
    import jax.numpy as jnp
    import numpyro

    spread = sample_positive(f"{trait}_spread", SPREADS[trait], _SPREAD_LOG_SD)
    logs = spread * sample_normal(f"{trait}_score", *shape)
    factors = _as_weights(logs, sample_trait("acuity", shape[0])) if trait == "weights" else jnp.exp(logs)
    return numpyro.deterministic(f"person_{trait}", factors)


def _as_weights(logs: Array, acuity: Array) -> Array:
    """A softplus that touches exp at 0, since answers pin the differences of large weights, not their ratios.

    Acuity at most halves them. If it could explain a guesser too, chains would disagree on which does.
    """
    xp = logs.__array_namespace__()
    logs = logs + xp.log((1 + acuity) / 2)[..., None]
    return xp.logaddexp(0, np.e / (np.e - 1) * logs + np.log(np.e - 1))


def lack_acuity(sites: Sites) -> bool:
    """Whether they are of people in a file of format 3, whose weights are plainly log-normal."""
    return "person_weights" in sites and "person_acuity" not in sites


def with_stranger(sites: Sites, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """To draws (chain, draw, people, ...) add a last person, who is another of each draw's population."""
    added = dict(sites)
    for trait in SPREADS:
        if (own := sites.get(f"person_{trait}")) is not None:
            logs = (rng.standard_normal(own[:, :, :1].shape).T * sites[f"{trait}_spread"].T).T
            is_bent = trait == "weights" and not lack_acuity(sites)
            new = _as_weights(logs, added["person_acuity"][:, :, -1:]) if is_bent else np.exp(logs)
            added[f"person_{trait}"] = np.concatenate([own, new], axis=2)
    return added


def with_traits(trials: Trials, sites: Mapping[str, Array]) -> Trials:
    """Give each trial the factors of its person, from sites (..., people), as covariates (..., t)."""
    names = [name for trait in ("lapse", "threshold", "stretch") if (name := f"person_{trait}") in sites]
    own = {name: sites[name][..., trials.covariates[PERSON]] for name in names}
    return trials._replace(covariates=trials.covariates | own)  # type: ignore[arg-type]


def with_odds(rate: "Array | float", factor: "Array | float") -> Array:
    """Return the rate whose odds are this many times as high."""
    return rate * factor / (1 - rate + rate * factor)  # type: ignore[return-value]
