"""What a backend returns: a distribution over the matrix in the working space, and a report on the run."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesdml._lazy import imported
from bayesdml._types import Features
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.components import principal_factor
from bayesdml.numerics.symmetric import pack

if TYPE_CHECKING:
    from bayesdml.posterior.draws import Draws

_MOST_DRAWN, _FEWEST_DRAWS = 2**26, 50  # entries of drawn matrices: 256 MB, once they are packed


class ChainEnds(NamedTuple):
    """Where chains stopped, as unconstrained vectors (chain, size), and their tuned step sizes (size,)."""

    vectors: np.ndarray
    steps: np.ndarray


@dataclass(frozen=True, eq=False)
class Report:
    """How a backend's run went.

    Attributes
    ----------
    n_iter : optimiser steps, or draws per chain
    trace : (n,) the learning curve; `trace_name` says of what
    diagnostics : named figures, such as "r_hat" or "pareto_k"
    sample_stats : the sampler's statistics, each (chain, draw)
    problems : reasons not to trust the result, each with its remedy; `fit` raises them as warnings
    """

    n_iter: int = 0
    trace: np.ndarray = field(default_factory=lambda: np.empty(0))
    trace_name: str = ""
    diagnostics: dict[str, float] = field(default_factory=dict)
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    _ends: ChainEnds | None = field(default=None, repr=False, kw_only=True)


class Posterior:
    """A distribution over symmetric matrices A, of shape (D, D).

    A subclass has `mean` (D, D) and `report`, and defines `sample` and `covariance`. Below, a and b are
    differences between rows, of shape (n, D), and a's deviation is a' (A - mean) a.
    """

    mean: np.ndarray
    report: Report
    has_spread: ClassVar[bool] = True
    # Draws (chain, draw, ...) of the model's other sites, such as "lapse_rate", in step with the matrix's.
    hyperparameters: dict[str, np.ndarray] | None = None
    # Why its spread is not meant to be the exact posterior's, so that there is nothing to check.
    caveat: ClassVar[str] = ""

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return n independent draws (n, D, D)."""
        raise NotImplementedError

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance (n,) of a' A a and b' A b, row by row."""
        raise NotImplementedError

    def variance(self, a: np.ndarray) -> np.ndarray:
        """Return the variance (n,) of a' A a (Eq. 15)."""
        return self.covariance(a, a)

    def quantiles(self, a: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return quantiles (len(levels), n) of a's deviation. Gaussian unless overridden."""
        return ndtri(levels)[:, None] * np.sqrt(np.maximum(self.variance(a), 0))

    def prob_below(self, a: np.ndarray, b: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Return the probability (n,) that a's deviation minus b's is below the bound; a tie counts half."""
        variance = self.variance(a) + self.variance(b) - 2 * self.covariance(a, b)
        return ndtr(bound / np.sqrt(np.maximum(variance, 1e-200)))

    def _joint_covariance(self, a: np.ndarray) -> np.ndarray | None:
        """Return the covariance (q, m, m) within sets of differences (q, m, D), if normal and cheap."""
        return None

    def chains(self) -> "Draws | None":
        """Return its Markov chains, if that is what it is made of."""
        return None

    def as_draws(self, n: int, rng: np.random.Generator) -> "Draws":
        """Return draws of equal weight, with the hyperparameters': its own, or up to n independent ones."""
        n = min(n, max(_FEWEST_DRAWS, _MOST_DRAWN // self.mean.size))
        parts = [
            pack(self.sample(block.stop - block.start, rng)) for block in blocks(n, self.mean.size // 16)
        ]
        held = {name: site for name, site in (self.hyperparameters or {}).items() if np.shape(site) == (1, 1)}
        sites = {name: np.repeat(site, n, axis=1) for name, site in held.items()} or None
        return imported("posterior.draws.Draws")(
            np.concatenate(parts)[None], np.full((1, n), 1 / n), hyperparameters=sites
        )

    def scored_draws(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray] | None:
        """Return packed draws (n, P) and their log density (n,) up to a constant, if it has a density."""
        return None

    def is_sound(self, n_dims: int) -> bool:
        """Return whether its mean is finite, or raise a ValueError if that is not (n_dims, n_dims)."""
        if np.shape(self.mean) != (n_dims, n_dims):
            raise ValueError(
                f"A backend must return a bayesdml.inference.Posterior whose mean has the shape "
                f"{(n_dims, n_dims)}; this one's has the shape {np.shape(self.mean)}."
            )
        return bool(np.isfinite(self.mean).all())

    def root(self, rows: Features, n_components: int | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the map (n_components, D) that `transform` applies, as `principal_factor` does."""
        return principal_factor(self.mean, rows, n_components)

    def without_rows(self) -> "Posterior":
        """Return the same distribution with no training row in it, or failing that its mean alone."""
        return self


@dataclass(frozen=True, eq=False)
class PointEstimate(Posterior):
    """A matrix `mean` (D, D) with no distribution around it."""

    mean: np.ndarray
    report: Report = field(default_factory=Report)
    hyperparameters: dict[str, np.ndarray] | None = None
    has_spread: ClassVar[bool] = False
    caveat: ClassVar[str] = "This is a point estimate. Use inference='laplace' for error bars."

    def as_draws(self, n: int, rng: np.random.Generator) -> "Draws":
        point = pack(self.mean)[None, None]
        return imported("posterior.draws.Draws")(point, np.ones((1, 1)), self.report, self.hyperparameters)
