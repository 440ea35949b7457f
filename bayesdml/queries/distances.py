"""Distances and maps under a fit's one distribution over metrics, in the user's own features.

Where that is a set of draws, they are counted. Otherwise distances have its exact means and covariances, and
are taken as jointly log-normal. Squared chords under `kernel="angular"` lie between 0 and 4, so there it is
their log odds, and the covariances hold to first order.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtr, ndtri

from bayesdml._checks import as_generator, check_integer, check_memory, check_number
from bayesdml._types import Features, RandomState
from bayesdml.features.incomplete import GaussianRows
from bayesdml.fitting.result import Fit
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import SHORTEST, angle_terms, quadratic_form, row_dot
from bayesdml.posterior.base import Draws, Posterior
from bayesdml.posterior.metrics import DRAWS

_COPY_LIMIT = 2**22  # numbers: 32 MB
_KEPT_DRAWS = 2**23  # numbers: 64 MB, which hold the default draws in the default dimensions
_JITTER = 1e-8  # of a variance; repeated rows make a covariance singular
_TINY = 1e-100
# In so few dimensions, two distances whose logarithms vary by this much are far from jointly log-normal.
_FEW_DIMS, _WIDE = 8, 0.25

# From differences (n, D) to their squared lengths (draws, n) under some metrics.
Lengths = Callable[[np.ndarray], np.ndarray]


def under_each(matrices: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Return a' A a, of shape (m, n), for matrices (m, D, D) and rows of a (n, D)."""
    parts = blocks(len(a), len(matrices) * a.shape[1])
    return np.concatenate([row_dot(a[part] @ matrices, a[part]) for part in parts], axis=1)


def under_roots(roots: np.ndarray, a: np.ndarray) -> np.ndarray:
    """As `under_each`, for the roots (m, r, D) of the matrices."""
    mapped = (a[part] @ roots.mT for part in blocks(len(a), roots[..., 0].size))
    return np.concatenate([row_dot(each, each) for each in mapped], axis=1)


class Pairs(NamedTuple):
    """Their squared distances `mean` (n,), differences (n, D) and, where angles count, second rows (n, D)."""

    mean: np.ndarray
    offsets: np.ndarray
    ends: np.ndarray | None

    def take(self, chosen: slice | np.ndarray) -> "Pairs":
        return Pairs(
            self.mean[chosen], self.offsets[chosen], None if self.ends is None else self.ends[chosen]
        )

    def drawn(self, lengths: Lengths) -> np.ndarray:
        """Return the squared distances (draws, n). Angles are between rows at length 1 under each draw."""
        if self.ends is None:
            found = lengths(self.offsets)  # rounding may leave a draw of low rank just below zero
            return np.where(found < -1e-9 * self.mean, found, np.abs(found))
        first, second = lengths(self.ends + self.offsets), lengths(self.ends)
        u, v = (np.maximum(each, SHORTEST) ** -0.5 for each in (first, second))
        return np.maximum(lengths(self.offsets) * u * v + (first * u - second * v) * (u - v), 0)

    def terms(self) -> list[tuple[int, np.ndarray]]:
        """Return signs and vectors a, where a change E in the metric moves the distances by their a'Ea."""
        if self.ends is None:
            return [(1, self.offsets)]
        return list(zip((1, -1), angle_terms(self.offsets, self.ends, self.mean), strict=True))

    def scores(self, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation of the distances on the scale where they are normal."""
        mean = np.maximum(self.mean, _TINY)
        room = np.ones(len(mean)) if self.ends is None else np.maximum(1 - mean / 4, 1e-12)
        spread = np.log1p(np.maximum(variance, 0) / (mean * room) ** 2)
        return np.log(mean / room) - (room - 0.5) * spread, np.sqrt(spread)

    def of_scores(self, scores: np.ndarray) -> np.ndarray:
        distances = np.exp(scores) if self.ends is None else 4 * expit(scores - np.log(4))
        return distances * (self.mean > 0)


def equal_draws(fit: Fit) -> Draws:
    return fit.reported.as_draws(DRAWS, np.random.default_rng(fit.seed))


def _share_below(mass: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (0.5 + mass @ np.sign(second - first) / 2).clip(0, 1)


class Predictive:
    """The point metric and the distribution around it, both acting on rows of the working space.

    Attributes
    ----------
    space : maps the user's features to K working axes
    factor : (n_components, D), the point metric's root on the first D of them
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self.space, self.factor = fit, fit.space, fit.factor
        self.is_angular = fit.problem.model.is_angular
        self._last_draws: dict[tuple[int, int], list[np.ndarray]] = {}

    @property
    def posterior(self) -> Posterior:
        return self._fit.reported

    @cached_property
    def _draws(self) -> Draws | None:
        return self.posterior if isinstance(self.posterior, Draws) else None

    @cached_property
    def _sampled(self) -> Draws:
        return equal_draws(self._fit)

    def mapped(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self.factor.shape[1]] @ self.factor.T

    def in_map(self, rows: GaussianRows) -> GaussianRows:
        return rows.through(self.factor.T)

    def centre(self, a: np.ndarray) -> np.ndarray:
        mapped = self.mapped(a)
        return row_dot(mapped, mapped)

    def uncertain_part(self, a: np.ndarray) -> np.ndarray:
        """Return what the distribution sees of rows (..., K): D axes, less what `n_components` leaves out."""
        a = a[..., : self.factor.shape[1]]
        return a if self._fit.kept is None else a @ self._fit.kept.T

    def pairs(self, offsets: np.ndarray, ends: Callable[[], np.ndarray]) -> Pairs:
        """From differences (n, K) and their second rows, which only angles need."""
        second = self.uncertain_part(ends()) if self.is_angular else None
        return Pairs(self.centre(offsets), self.uncertain_part(offsets), second)

    def between(self, A: Features, B: Features) -> Iterator[tuple[slice, Pairs]]:
        """Yield blocks of the pairs of A[i] and B[i], which are in the user's features."""
        for block, offsets in self.space.differences(A, B):
            yield block, self.pairs(offsets, partial(self.space.embed, B[block]))

    def each_under_its_own(self, metrics: np.ndarray, A: np.ndarray, B: np.ndarray) -> np.ndarray:
        """Return the squared distances (draws, n) of rows (draws, n, K) under metrics (draws, D, D)."""

        def lengths(a: np.ndarray) -> np.ndarray:
            a = a.reshape(len(metrics), -1, a.shape[1])
            return np.maximum(row_dot(a @ metrics, a), 0).ravel()

        ends = B.reshape(-1, B.shape[2])
        return self.pairs((A - B).reshape(ends.shape), ends.view).drawn(lengths).reshape(len(metrics), -1)

    def _counted(self, statistic: Callable[..., np.ndarray], *pairs: Pairs) -> np.ndarray:
        """Apply it to the distances (draws, n) of each set of pairs, a block at a time."""
        draws = self._draws or self._sampled
        parts = blocks(len(pairs[0].mean), len(draws.mass))
        found = ([each.take(part).drawn(draws.lengths) for each in pairs] for part in parts)
        return np.concatenate([statistic(draws.mass, *each) for each in found], axis=-1)

    def _covariance(self, first: Pairs, second: Pairs) -> np.ndarray:
        if first is second and first.ends is None:
            return self.posterior.variance(first.offsets)
        terms = [s * t * self.posterior.covariance(a, b) for s, a in first.terms() for t, b in second.terms()]
        return np.sum(terms, axis=0)

    def std(self, pairs: Pairs) -> np.ndarray:
        if not self.posterior.has_spread:
            return np.zeros(len(pairs.mean))
        if self._draws is not None:
            return self._counted(lambda mass, drawn: np.sqrt(mass @ (drawn - mass @ drawn) ** 2), pairs)
        return np.sqrt(np.maximum(self._covariance(pairs, pairs), 0))

    def variance_of_lead(self, first: Pairs, second: Pairs) -> np.ndarray:
        """Return that (n,) of the difference between two distances."""
        if not self.posterior.has_spread:
            return np.zeros(len(first.mean))
        both = self._covariance(first, first) + self._covariance(second, second)
        return np.maximum(both - 2 * self._covariance(first, second), 0)

    def quantiles(self, pairs: Pairs, std: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return them (len(levels), n), given the pairs' `std`."""
        if (draws := self._draws) is not None:
            return self._counted(lambda _, drawn: draws.quantiles_of(drawn, levels), pairs)
        centre, spread = pairs.scores(std**2)
        return pairs.of_scores(centre + np.outer(ndtri(levels), spread))

    def prob_below(self, first: Pairs, second: Pairs) -> np.ndarray:
        """Return the probability (n,) that the first distance is the smaller. A tie counts half."""
        if not self.posterior.has_spread:
            return np.heaviside(second.mean - first.mean, 0.5)
        if self._draws is not None:
            return self._counted(_share_below, first, second)
        u, v = self.std(first), self.std(second)
        (a, s), (b, t) = first.scores(u**2), second.scores(v**2)
        correlation = np.minimum(self._covariance(first, second) / np.maximum(u * v, _TINY), 1)
        result = ndtr((b - a) / np.sqrt((s - t) ** 2 + 2 * s * t * (1 - correlation) + _TINY))
        if len(self.posterior.mean) <= _FEW_DIMS and (is_wide := np.maximum(s, t) > _WIDE).any():
            result[is_wide] = self._counted(_share_below, first.take(is_wide), second.take(is_wide))
        return result

    def prob_closer(self, Q: Features, A: Features, B: Features) -> np.ndarray:
        both = zip(self.between(Q, A), self.between(Q, B), strict=True)
        return np.concatenate([self.prob_below(first, second) for (_, first), (_, second) in both])

    def repeated_deviations(self, n: int, seed: int) -> Iterable[np.ndarray]:
        """Return the same n draws of A - mean at every call, a few at a time: they cost more than a query."""
        posterior, rng = self.posterior, np.random.default_rng(seed)
        sizes = (chunk.stop - chunk.start for chunk in blocks(n, posterior.mean.size))
        draws = (posterior.sample(size, rng) - posterior.mean for size in sizes)
        if n * posterior.mean.size > _KEPT_DRAWS:
            return draws
        if (kept := self._last_draws.get((n, seed))) is None:
            for stale in list(self._last_draws)[:-1]:  # a classifier and neighbor_proba may take turns
                self._last_draws.pop(stale, None)
            kept = self._last_draws[n, seed] = list(draws)
        return kept

    @property
    def has_joint_covariance(self) -> bool:
        return self._draws is None

    def joint_scores(self, pairs: Pairs, noise: np.ndarray) -> np.ndarray:
        """Return draws (q, m, n) of `Pairs.scores`, for q sets of m pairs, from normal noise (m, n)."""
        (signs, terms), m = zip(*pairs.terms(), strict=True), len(noise)
        stacked = np.concatenate([each.reshape(-1, m, each.shape[1]) for each in terms], axis=1)
        combining = np.kron(signs, np.eye(m))
        covariance = combining @ self.posterior._joint_covariance(stacked) @ combining.T
        variances = np.einsum("qmm->qm", covariance)
        centre, spread = (each.reshape(-1, m, 1) for each in pairs.scores(variances.ravel()))
        variances += _JITTER * np.abs(variances).max(axis=1, keepdims=True) + _TINY
        return centre + spread / np.sqrt(variances)[..., None] * (np.linalg.cholesky(covariance) @ noise)


class DistanceDistribution:
    """The squared distances of n pairs, as returned by `BLMNN.predict_distance`.

    With `all_pairs`, every (n,) here is (len(A), len(B)).
    Inputs of more than four million numbers are not copied, so leave them unchanged while this is in use.

    Attributes
    ----------
    mean : (n,), the squared distance after `transform`, plus what is expected of any blanks
    std : (n,)
    """

    def __init__(self, predictive: Predictive, A: Features, B: Features) -> None:
        self._predictive, self._pairs = predictive, (A.copy(), B.copy()) if A.size <= _COPY_LIMIT else (A, B)
        self._measure(A.shape[:1])

    def _measure(self, shape: tuple[int, ...]) -> None:
        self.mean, self.std = np.empty(shape), np.empty(shape)
        for block, pairs in self._blocks():
            self.mean.reshape(-1)[block], self.std.reshape(-1)[block] = (
                pairs.mean,
                self._predictive.std(pairs),
            )

    def _blocks(self) -> Iterator[tuple[slice, Pairs]]:
        """Yield blocks of the pairs, which are numbered as in `mean.ravel()`."""
        return self._predictive.between(*self._pairs)

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        mean, std = (np.array2string(values, precision=3, threshold=6) for values in (self.mean, self.std))
        return f"DistanceDistribution(mean={mean}, std={std})"

    def interval(self, probability: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends, each (n,), of the central interval with this probability."""
        probability = check_number("probability", probability, 0, 1)
        levels, ends = np.array([1 - probability, 1 + probability]) / 2, np.empty((2, self.mean.size))
        for block, pairs in self._blocks():
            ends[:, block] = self._predictive.quantiles(pairs, self.std.reshape(-1)[block], levels)
        lower, upper = ends.reshape(2, *self.mean.shape)
        return lower, upper

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Return draws (n, n_pairs). Each row uses one metric, so the pairs are jointly distributed."""
        draws, done = np.empty((check_integer("n", n), self.mean.size)), 0
        for roots in self._predictive.posterior.roots(n, as_generator(random_state)):
            for block, pairs in self._blocks():
                draws[done : done + len(roots), block] = pairs.drawn(partial(under_roots, roots))
            done += len(roots)
        return draws.reshape(n, *self.mean.shape)


@dataclass(frozen=True, eq=False)
class MatrixPosterior:
    """The distribution of the matrix, in the user's own features: `BLMNN.posterior_`.

    Attributes
    ----------
    working : the same distribution in the working space, over (D, D) matrices
    projection : (D, n_features); the matrix is projection.T @ A @ projection for A from `working`
    """

    working: Posterior
    projection: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean matrix, (n_features, n_features)."""
        return self.projection.T @ self.working.mean @ self.projection

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Return draws (n, n_features, n_features). Each is positive semi-definite."""
        draws = self.working.sample(check_integer("n", n), as_generator(random_state))
        return self.projection.T @ draws @ self.projection

    def moments(self, differences: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance, each (n,), of a' M a for differences of rows (n, n_features)."""
        differences = np.asarray(differences, dtype=float)
        if differences.shape[1:] != self.projection.shape[1:] or not np.isfinite(differences).all():
            raise ValueError(
                f"differences must be finite and of shape (n, {self.projection.shape[1]}); "
                f"got shape {differences.shape}."
            )
        a = differences @ self.projection.T
        return quadratic_form(a, self.working.mean), np.maximum(self.working.variance(a), 0)


def embedding_offsets(
    fit: Fit, rows: GaussianRows, points: np.ndarray, n: int, width: int, rng: np.random.Generator
) -> np.ndarray:
    """Return how n draws move the working rows from the places of `points` in the map, (n, rows, width).

    Distances fix a map only up to rotation, so each is turned onto the mean's by orthogonal Procrustes. That
    is done on the training rows' spread, so that a row's draws do not depend on its company.
    """
    check_memory("The draws", n * len(rows) * width, "Ask for fewer draws or rows, or set n_components")
    predictive, axes = Predictive(fit), np.diag(np.sqrt(fit.axis_variances))
    target = predictive.uncertain_part(axes).T @ predictive.mapped(axes)
    result = np.empty((n, len(rows), width))
    for draw, root in zip(result, chain.from_iterable(fit.reported.roots(n, rng)), strict=True):
        uncertain = predictive.uncertain_part(rows.draws(1, rng)[0])
        left, _, right = np.linalg.svd(root @ target, full_matrices=False)
        draw[...] = uncertain @ (root.T @ (left @ right[:, :width]))
        if predictive.is_angular:
            draw /= np.sqrt(np.maximum(under_roots(root[None], uncertain).T, SHORTEST))
    result -= predictive.mapped(points)[:, :width]
    return result
