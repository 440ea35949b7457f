"""Distances and maps under a posterior, in the user's own features.

A draw of a squared distance is its value under the tapered mean, plus the posterior's deviation from its
own mean, cut off at zero. Every query is built on this one definition. Under `kernel="angular"` a draw
also changes the rows' lengths. A distance allows for that; between a query's distances it largely cancels.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayesdml._checks import as_generator, check_integer, check_memory, check_number
from bayesdml._types import Features, RandomState
from bayesdml.features.space import WorkingSpace
from bayesdml.fitting.result import Fit
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import angle_terms, quadratic_form, row_dot, tapered_factor
from bayesdml.posterior.base import FactorDraws, Posterior

_COPY_LIMIT = 2**22  # numbers: 32 MB
_KEPT_DRAWS = 2**23  # numbers: 64 MB, which hold the default draws in the default dimensions
_COPY_GAP = 1e-3  # in working units, where neighbours are about 1 apart
_JITTER = 1e-8  # of a variance; repeated rows make a covariance singular


def are_copies(a: np.ndarray) -> np.ndarray:
    """Whether differences (..., K) are nil. A draw may be indefinite, but no row is nearer than a copy."""
    return row_dot(a, a) < _COPY_GAP**2


def under_each(matrices: np.ndarray, a: np.ndarray) -> np.ndarray:
    """Return a' A a, of shape (m, n), for matrices (m, D, D) and rows of a (n, D)."""
    parts = blocks(len(a), len(matrices) * a.shape[1])
    return np.concatenate([row_dot(a[part] @ matrices, a[part]) for part in parts], axis=1)


class Predictive:
    """The point metric and the posterior, both acting on rows of the working space.

    Attributes
    ----------
    space : maps the user's features to K working axes
    factor : (n_components, D), the tapered mean's root on the first D working axes
    """

    def __init__(self, fit: Fit) -> None:
        self._fit, self.space, self.factor = fit, fit.space, fit.factor
        self.is_angular = fit.problem.model.is_angular

    def under(self, posterior: Posterior) -> "Predictive":
        """Return the same metric with another distribution over the first D axes."""
        return Predictive(replace(self._fit, posterior=posterior, calibrated=None, pending=None))

    def of_working_rows(self) -> "Predictive":
        width = len(self.space.projection)
        return Predictive(replace(self._fit, space=WorkingSpace(np.zeros(width), np.eye(width), width)))

    @cached_property
    def _settled(self) -> Fit:
        return self._fit.settled()

    @property
    def posterior(self) -> Posterior:
        """The calibrated spread over all K axes where there is one, or the backend's over the first D."""
        return self._settled.calibrated or self._settled.posterior

    @property
    def kept(self) -> np.ndarray | None:
        """(D, D) or None, drops what `n_components` leaves out before the posterior sees a difference."""
        return self._settled.kept if self._settled.calibrated is None else None

    def mapped(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, : self.factor.shape[1]] @ self.factor.T

    def centre(self, a: np.ndarray) -> np.ndarray:
        mapped = self.mapped(a)
        return row_dot(mapped, mapped)

    def uncertain_part(self, a: np.ndarray) -> np.ndarray:
        a = a[..., : len(self.posterior.mean)]
        return a if self.kept is None else a @ self.kept.T

    def std(self, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        """Of a' A a, less b' A b if there is a b."""
        if not self.posterior.has_spread:
            return np.zeros(len(a))
        variance = self.posterior.variance(a := self.uncertain_part(a))
        if b is not None:
            b = self.uncertain_part(b)
            variance = variance + self.posterior.variance(b) - 2 * self.posterior.covariance(a, b)
        return np.sqrt(np.maximum(variance, 0))

    def deviations(self, n: int, rng: np.random.Generator) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield n draws of A - mean, a few at a time."""
        for chunk in blocks(n, self.posterior.mean.size):
            yield chunk, self.posterior.sample(chunk.stop - chunk.start, rng) - self.posterior.mean

    @cached_property
    def _last_draws(self) -> dict[tuple[int, int], list[np.ndarray]]:
        return {}

    def repeated_deviations(self, n: int, seed: int) -> Iterable[np.ndarray]:
        """Return the same n draws at every call, a few at a time. Drawing them costs more than one query."""
        draws = (matrices for _, matrices in self.deviations(n, np.random.default_rng(seed)))
        if n * self.posterior.mean.size > _KEPT_DRAWS:
            return draws
        if (kept := self._last_draws.get((n, seed))) is None:
            for stale in list(self._last_draws)[:-1]:  # a classifier and neighbor_proba may take turns
                self._last_draws.pop(stale, None)
            kept = self._last_draws[n, seed] = list(draws)
        return kept

    @cached_property
    def has_joint_covariance(self) -> bool:
        return self.posterior._joint_covariance(np.zeros((1, 1, len(self.posterior.mean)))) is not None

    def joint_deviations(self, a: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Return draws (q, m, n) for sets of differences (q, m, K), from standard normal noise (m, n)."""
        covariance = self.posterior._joint_covariance(self.uncertain_part(a))
        assert covariance is not None
        variances = np.einsum("qmm->qm", covariance)
        variances += _JITTER * variances + 1e-100
        return np.linalg.cholesky(covariance) @ noise

    def prob_closer(self, Q: Features, A: Features, B: Features) -> np.ndarray:
        result = np.empty(Q.shape[0])
        for (block, a), (_, b) in zip(*(self.space.differences(Q, X) for X in (A, B)), strict=True):
            lead = self.centre(b) - self.centre(a)
            result[block] = self.posterior.prob_below(self.uncertain_part(a), self.uncertain_part(b), lead)
            a_is_copy, b_is_copy = are_copies(a), are_copies(b)
            np.copyto(result[block], a_is_copy, where=a_is_copy != b_is_copy)
        return result


class DistanceDistribution:
    """The squared distances of n pairs, as returned by `BLMNN.predict_distance`.

    With `all_pairs`, every (n,) here is (len(A), len(B)).
    Inputs of more than four million numbers are not copied, so leave them unchanged while this is in use.

    Attributes
    ----------
    mean : (n,), equal to the squared distance after `transform`
    std : (n,)
    """

    def __init__(self, predictive: Predictive, A: Features, B: Features, all_pairs: bool = False) -> None:
        self._predictive = predictive
        if all_pairs:
            self._pairs = predictive.space.embed(A), predictive.space.embed(B)
        else:
            self._pairs = (A.copy(), B.copy()) if A.size <= _COPY_LIMIT else (A, B)
        shape = (A.shape[0], B.shape[0]) if all_pairs else (A.shape[0],)
        self.mean, self.std = np.empty(shape), np.empty(shape)
        for block, distances, a, b in self._terms():
            self.mean.reshape(-1)[block], self.std.reshape(-1)[block] = distances, predictive.std(a, b)

    def _differences(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield blocks of the pairs, which are numbered as in `mean.ravel()`."""
        A, B = self._pairs
        if self.mean.ndim == 1:
            yield from self._predictive.space.differences(A, B)
            return
        for block in blocks(self.mean.size, A.shape[1]):
            first, second = np.divmod(np.arange(block.start, block.stop), len(B))
            yield block, A[first] - B[second]

    def _terms(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray | None]]:
        """Yield a block, its distances, and a and b, where they deviate as a' A a - b' A b does."""
        predictive, B = self._predictive, self._pairs[1]
        for block, a in self._differences():
            distances = predictive.centre(a)
            if not predictive.is_angular:
                yield block, distances, a, None
            elif self.mean.ndim == 1:
                yield block, distances, *angle_terms(a, predictive.space.embed(B[block]), distances)
            else:
                yield (
                    block,
                    distances,
                    *angle_terms(a, B[np.arange(block.start, block.stop) % len(B)], distances),
                )

    def __len__(self) -> int:
        return len(self.mean)

    def __repr__(self) -> str:
        mean, std = (np.array2string(values, precision=3, threshold=6) for values in (self.mean, self.std))
        return f"DistanceDistribution(mean={mean}, std={std})"

    def interval(self, probability: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends, each (n,), of the central interval with this probability."""
        probability = check_number("probability", probability, 0, 1)
        levels, ends = np.array([1 - probability, 1 + probability]) / 2, np.empty((2, self.mean.size))
        if self._predictive.is_angular:
            ends = np.outer(ndtri(levels), self.std)
        else:
            for block, a in self._differences():
                ends[:, block] = self._predictive.posterior.quantiles(
                    self._predictive.uncertain_part(a), levels
                )
        lower, upper = np.maximum(self.mean + ends.reshape(2, *self.mean.shape), 0)
        return lower, upper

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Return draws (n, n_pairs). Each row uses one metric, so the pairs are jointly distributed."""
        draws = np.empty((check_integer("n", n), self.mean.size))
        uncertain = self._predictive.uncertain_part
        for chunk, matrices in self._predictive.deviations(n, as_generator(random_state)):
            for block, _, a, b in self._terms():
                draws[chunk, block] = under_each(matrices, uncertain(a))
                if b is not None:
                    draws[chunk, block] -= under_each(matrices, uncertain(b))
        draws = draws.reshape(n, *self.mean.shape)
        draws += self.mean
        return np.maximum(draws, 0, out=draws)


@dataclass(frozen=True, eq=False)
class MatrixPosterior:
    """The untapered posterior over the matrix, in the user's own features: `BLMNN.posterior_`.

    Attributes
    ----------
    working : the same distribution in the working space, over (K, K) matrices
    projection : (K, n_features); the matrix is projection.T @ A @ projection for A from `working`
    """

    working: Posterior
    projection: np.ndarray

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean matrix, (n_features, n_features)."""
        return self.projection.T @ self.working.mean @ self.projection

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        """Return draws (n, n_features, n_features). They are symmetric, and may be indefinite."""
        draws = self.working.sample(check_integer("n", n), as_generator(random_state))
        return self.projection.T @ draws @ self.projection

    def moments(self, differences: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance, each (n,), of Eq. 15 for differences of rows (n, n_features)."""
        differences = np.asarray(differences, dtype=float)
        if differences.shape[1:] != self.projection.shape[1:] or not np.isfinite(differences).all():
            raise ValueError(
                f"differences must be finite and of shape (n, {self.projection.shape[1]}); "
                f"got shape {differences.shape}."
            )
        a = differences @ self.projection.T
        return quadratic_form(a, self.working.mean), np.maximum(self.working.variance(a), 0)


def embedding_offsets(fit: Fit, rows: np.ndarray, n: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Return how n draws move the working rows from their places in the map, (n, rows, width).

    Distances fix a map only up to rotation, so each is turned onto the mean's by orthogonal Procrustes. That
    is done on the training rows where there are any, so that a row's draws do not depend on its company.
    """
    check_memory("The draws", n * len(rows) * width, "Ask for fewer draws or rows, or set n_components")
    predictive, anchors = Predictive(fit), rows if fit.rows is None else fit.rows
    target = predictive.uncertain_part(anchors).T @ predictive.mapped(anchors)
    uncertain, result = predictive.uncertain_part(rows), np.empty((n, len(rows), width))
    for draw, root in zip(result, _roots(predictive, n, rng), strict=True):
        left, _, right = np.linalg.svd(root @ target, full_matrices=False)
        draw[...] = uncertain @ (root.T @ (left @ right[:, :width]))
    result -= predictive.mapped(rows)[:, :width]
    return result


def _roots(predictive: Predictive, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    posterior = predictive.posterior
    if isinstance(posterior, FactorDraws) and not posterior.isotropy.any():
        factors = posterior.factors.reshape(-1, *posterior.factors.shape[2:])
        mass = None if posterior.weights is None else posterior.weights.ravel()
        yield from (factors[at] for at in rng.choice(len(factors), n, p=mass))
        return
    spare = len(posterior.mean) - predictive.factor.shape[1]
    centre = np.pad(predictive.factor.T @ predictive.factor, (0, spare))
    for _, deviations in predictive.deviations(n, rng):
        yield from map(tapered_factor, centre + deviations)
