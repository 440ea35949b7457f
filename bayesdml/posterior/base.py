"""What a backend returns: a point or draws of the matrix in the working space, and a report on the run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from bayesdml._types import Features
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import squared_distances
from bayesdml.numerics.symmetric import (
    pack,
    pack_outer,
    principal_factor,
    quadratic_form,
    row_dot,
    tapered_factor,
    unpack,
    with_fixed_signs,
)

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

    def roots(self, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield roots R (m, _, D) of n independent draws R' R, a few at a time. They must be metrics."""
        for block in blocks(n, self.mean.size):
            yield np.array([tapered_factor(each) for each in self.sample(block.stop - block.start, rng)])

    def _joint_covariance(self, a: np.ndarray) -> np.ndarray:
        """Return the covariance (q, m, m) within sets of differences (q, m, D)."""
        raise NotImplementedError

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
        return Draws(np.concatenate(parts)[None], np.full((1, n), 1 / n), hyperparameters=sites)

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
        return Draws(point, np.ones((1, 1)), self.report, self.hyperparameters)


@dataclass(frozen=True, eq=False)
class Draws(Posterior):
    """Draws of the packed matrix.

    Attributes
    ----------
    packed : (chain, draw, P), where P = D (D + 1) / 2
    weights : (chain, draw) importance weights that sum to 1, or None for Markov chains
    hyperparameters : None, or the draws (chain, draw, ...) of the model's other sites, by name
    """

    packed: np.ndarray
    weights: np.ndarray | None = None
    report: Report = field(default_factory=Report)
    hyperparameters: dict[str, np.ndarray] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains, and of draws in each."""
        return self.packed.shape[:2]

    @cached_property
    def mass(self) -> np.ndarray:
        """Each draw's probability, (chain * draw,)."""
        count = math.prod(self.shape)
        return np.full(count, 1 / count) if self.weights is None else self.weights.ravel()

    @cached_property
    def _centred(self) -> np.ndarray:
        flat = self.packed.reshape(len(self.mass), -1)
        return flat - self.mass @ flat

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        """The (weighted) mean matrix, (D, D)."""
        return unpack(self.mass @ self.packed.reshape(len(self.mass), -1))

    def deviations(self, a: np.ndarray) -> np.ndarray:
        """Return a' (A - mean) a for every draw in order, (n, chain * draw), for rows of a (n, D)."""
        result = np.empty((len(a), len(self.mass)))
        for block in blocks(len(a), self._centred.shape[1] // 4):
            result[block] = pack_outer(a[block]) @ self._centred.T
        return result

    def lengths(self, a: np.ndarray) -> np.ndarray:
        """Return a' A a for every draw in order, (chain * draw, n)."""
        return quadratic_form(a, self.mean) + self.deviations(a).T

    def distances(self, a: np.ndarray) -> np.ndarray:
        """Return a' A a for every draw, (chain, draw, n)."""
        return self.lengths(a).reshape(*self.shape, -1)

    def between(self, rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Return the squared distances (chain * draw, u) within pairs (u, 2) of the rows (n, D)."""
        parts = (np.subtract(*rows[pairs[part].T]) for part in blocks(len(pairs), rows.shape[1]))
        return np.hstack([self.lengths(a) for a in parts])

    def chains(self) -> "Draws | None":
        """Return itself if it has no weights, and so is Markov chains."""
        return self if self.weights is None else None

    def are_metrics(self) -> bool:
        """Return whether every draw is positive semi-definite."""
        flat = self.packed.reshape(len(self.mass), -1)
        spectra = (np.linalg.eigvalsh(unpack(flat[part])) for part in blocks(*flat.shape))
        # Rounding leaves a matrix of low rank with tiny eigenvalues of either sign.
        return all((values[:, 0] >= -1e-9 * values[:, -1]).all() for values in spectra)

    def as_draws(self, n: int, rng: np.random.Generator) -> "Draws":
        """Return itself if its draws count equally, or else n of them, chosen by weight."""
        return self.at(rng.choice(len(self.mass), n, p=self.mass)) if np.ptp(self.mass) else self

    def at(self, flat: np.ndarray) -> "Draws":
        """Return the draws at these positions in the order of `deviations`, as independent ones."""
        chosen, weights = np.unravel_index(flat[None], self.shape), np.full((1, len(flat)), 1 / len(flat))
        sites = self.hyperparameters and {name: site[chosen] for name, site in self.hyperparameters.items()}
        return replace(self, **self._at(chosen), weights=weights, hyperparameters=sites)

    def _at(self, chosen: tuple[np.ndarray, ...]) -> dict[str, Any]:
        return {"packed": self.packed[chosen]}

    def _blocks(self, a: np.ndarray) -> Iterator[slice]:
        return blocks(len(a), len(self.mass))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return n of the draws (n, D, D), chosen at random with replacement."""
        return self.mean + unpack(self._centred[rng.choice(len(self.mass), n, p=self.mass)])

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance (n,) of a' A a and b' A b, for rows of a and b (n, D)."""
        result = np.empty(len(a))
        for block in self._blocks(a):
            left = self.deviations(a[block])
            result[block] = (left * (left if b is a else self.deviations(b[block]))) @ self.mass
        return result

    def quantiles(self, a: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the draws' own quantiles (len(levels), n) of a's deviation."""
        return np.hstack(
            [self.quantiles_of(self.deviations(a[block]).T, levels) for block in self._blocks(a)]
        )

    def quantiles_of(self, values: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the quantiles (len(levels), n) of values (chain * draw, n) at its draws."""
        weights = None if self.weights is None else self.mass
        return np.quantile(values, levels, axis=0, weights=weights, method="inverted_cdf")

    def prob_below(self, a: np.ndarray, b: np.ndarray, bound: np.ndarray) -> np.ndarray:
        """Return the share (n,) of draws in which a's deviation minus b's is below the bound."""
        slack = (bound[at, None] - self.deviations(a[at]) + self.deviations(b[at]) for at in self._blocks(a))
        return np.minimum(np.concatenate([np.heaviside(each, 0.5) @ self.mass for each in slack]), 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorDraws(Draws):
    """Draws of L' L + isotropy I, kept as `factors` (chain, draw, rank, D) and `isotropy` (chain, draw).

    They take rank D numbers each, where a matrix takes D^2 / 2. `packed` is worked out on demand.
    """

    packed: np.ndarray = field(init=False, repr=False)
    factors: np.ndarray
    isotropy: np.ndarray

    def __getattr__(self, name: str) -> np.ndarray:
        if name != "packed":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return pack(self._matrices(np.arange(len(self.mass)))).reshape(*self.shape, -1)

    @property
    def shape(self) -> tuple[int, int]:
        return self.isotropy.shape

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        weighted = self.factors * np.sqrt(self.mass).reshape(*self.shape, 1, 1)
        stacked = weighted.reshape(-1, weighted.shape[-1])
        return stacked.T @ stacked + self.mass @ self.isotropy.ravel() * np.eye(stacked.shape[1])

    def deviations(self, a: np.ndarray) -> np.ndarray:
        stacked, result = self.factors.reshape(-1, a.shape[1]), np.outer(row_dot(a, a), self.isotropy)
        for block in blocks(len(a), len(stacked) // 8):
            mapped = (a[block] @ stacked.T).reshape(-1, len(self.mass), self.factors.shape[2])
            result[block] += row_dot(mapped, mapped)
        return result - (result @ self.mass)[:, None]

    def between(self, rows: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """Map each row once, and not each pair: many items without features have as many axes."""
        used, pairs = np.unique(pairs, return_inverse=True)
        rows, pairs = rows[used], pairs.reshape(-1, 2)
        factors = self.factors.reshape(-1, *self.factors.shape[2:])
        result = np.array([squared_distances(rows @ factor.T, pairs) for factor in factors])
        return result + np.outer(self.isotropy, squared_distances(rows, pairs))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self._matrices(rng.choice(len(self.mass), n, p=self.mass))

    def roots(self, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        if self.isotropy.any():
            return super().roots(n, rng)
        chosen, flat = (
            rng.choice(len(self.mass), n, p=self.mass),
            self.factors.reshape(-1, *self.factors.shape[2:]),
        )
        return (flat[chosen[block]] for block in blocks(n, flat[0].size))

    def are_metrics(self) -> bool:
        return True

    def _at(self, chosen: tuple[np.ndarray, ...]) -> dict[str, Any]:
        return {"factors": self.factors[chosen], "isotropy": self.isotropy[chosen]}

    def _matrices(self, flat: np.ndarray) -> np.ndarray:
        factors, isotropy = self._at(np.unravel_index(flat, self.shape)).values()
        return factors.mT @ factors + isotropy[:, None, None] * np.eye(factors.shape[-1])


@dataclass(frozen=True, eq=False)
class PointProjection(Posterior):
    """The `factor` (rank, D), with what was chosen on the way to it in `hyperparameters`."""

    factor: np.ndarray
    report: Report
    hyperparameters: dict[str, Any]
    has_spread: ClassVar[bool] = False

    def is_sound(self, n_dims: int) -> bool:
        return bool(np.isfinite(self.factor).all())

    def root(self, rows: Features, n_components: int | None) -> tuple[np.ndarray, None]:
        """The diversity potential gives the factor's rows a meaning, so they are sorted and not rotated."""
        factor = self.factor[np.argsort(-(rows @ self.factor.T).var(axis=0))]
        return with_fixed_signs(factor, n_components), None
