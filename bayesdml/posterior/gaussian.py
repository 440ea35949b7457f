"""Gaussian posteriors: with any covariance, with one whose cost stays at D^2, and Algorithm 1's."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayesdml._lazy import Once
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import edges
from bayesdml.numerics.symmetric import (
    pack,
    pack_outer,
    packed_size,
    quadratic_form,
    row_dot,
    tapered_factor,
    unpack,
)
from bayesdml.posterior.base import PointEstimate, Posterior, Report

_SPREAD = "entry_variance", "diagonal_factor"


@dataclass(frozen=True, eq=False)
class DenseGaussian(Posterior):
    """pack(A) = pack(mean) + factor @ z + scale * z', with z and z' standard normal.

    Attributes
    ----------
    mean : (D, D)
    factor : (P, R), where P = D (D + 1) / 2; R may be 0
    scale : (P,) or None, the standard deviations of further independent noise
    """

    mean: np.ndarray
    factor: np.ndarray
    scale: np.ndarray | None = None
    report: Report = field(default_factory=Report)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return n independent draws (n, D, D)."""
        packed = rng.standard_normal((n, self.factor.shape[1])) @ self.factor.T
        if self.scale is not None:
            packed += self.scale * rng.standard_normal(packed.shape)
        return self.mean + unpack(packed)

    def scored_draws(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return packed draws (n, P) and their log density (n,) up to a constant: infinite if singular."""
        covariance = self.factor @ self.factor.T + (0 if self.scale is None else np.diag(self.scale**2))
        try:
            root = np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            return pack(self.sample(n, rng)), np.full(n, np.inf)
        z = rng.standard_normal((n, len(root)))
        return pack(self.mean) + z @ root.T, -(z**2).sum(axis=1) / 2

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the covariance (n,) of a' A a and b' A b, for rows of a and b (n, D)."""
        result = np.empty(len(a))
        for block in blocks(len(a), len(self.factor)):
            left = pack_outer(a[block]) @ self.factor
            result[block] = row_dot(left, left if b is a else pack_outer(b[block]) @ self.factor)
        if self.scale is not None:
            rows, columns = np.triu_indices(len(self.mean))
            weights = np.zeros_like(self.mean)
            weights[rows, columns] = weights[columns, rows] = self.scale**2
            result += quadratic_form(a * b, weights)
        return result


@dataclass(frozen=True, eq=False)
class StructuredGaussian(Posterior):
    """Independent entries off the diagonal, a correlated diagonal, and one direction for the overall scale.

    Attributes
    ----------
    mean : (D, D)
    entry_variance : (D, D), symmetric with a zero diagonal
    diagonal_factor : (D, R); the diagonal's covariance is diagonal_factor @ diagonal_factor.T
    shift : (D, D) or None, a matrix that is added times one standard normal number
    basis : (D, D) or None. The three above describe E, where A = mean + basis @ E @ basis.T.
    hyperparameters : None, or the values (1, 1) at which the model's other sites are held
    """

    mean: np.ndarray
    entry_variance: np.ndarray
    diagonal_factor: np.ndarray
    shift: np.ndarray | None = None
    report: Report = field(default_factory=Report)
    basis: np.ndarray | None = None
    hyperparameters: dict[str, np.ndarray] | None = None

    @classmethod
    def deferred(
        cls,
        point: PointEstimate,
        spread: Callable[[], tuple[np.ndarray, ...]],
        basis: np.ndarray | None = None,
    ) -> "StructuredGaussian":
        """Call `spread` for `entry_variance` and `diagonal_factor` once they are read, if they ever are.

        They can cost more than the rest of a fit, and a calibrated one reports another spread.
        """
        vars(self := object.__new__(cls)).update(vars(point), basis=basis, _spread=Once(spread))
        return self

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in _SPREAD:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        array = vars(self)["_spread"]()[_SPREAD.index(name)]
        array.flags.writeable = False
        return array

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def without_rows(self) -> Posterior:
        return replace(self)  # a deferred spread holds them

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        n_dims, rank = self.diagonal_factor.shape
        draws = unpack(rng.standard_normal((n, packed_size(n_dims)))) * np.sqrt(2 * self.entry_variance)
        diagonal = np.arange(n_dims)
        draws[:, diagonal, diagonal] = rng.standard_normal((n, rank)) @ self.diagonal_factor.T
        if self.shift is not None:
            draws += rng.standard_normal((n, 1, 1)) * self.shift
        if self.basis is not None:
            draws = self.basis @ draws @ self.basis.T
            draws = (draws + draws.transpose(0, 2, 1)) / 2
        draws += self.mean
        return draws

    def _turned(self, a: np.ndarray) -> np.ndarray:
        return a if self.basis is None else a @ self.basis

    def _shifted(self, a: np.ndarray) -> np.ndarray | float:
        return 0.0 if self.shift is None else quadratic_form(a, self.shift)

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = self._turned(a), self._turned(b)
        return (
            2 * quadratic_form(a * b, self.entry_variance)
            + row_dot(a**2 @ self.diagonal_factor, b**2 @ self.diagonal_factor)
            + self._shifted(a) * self._shifted(b)
        )

    def variance(self, a: np.ndarray) -> np.ndarray:
        a = self._turned(a)
        return quadratic_form(a * a, self._of_squares) + self._shifted(a) ** 2

    @cached_property
    def _of_squares(self) -> np.ndarray:
        return 2 * self.entry_variance + self.diagonal_factor @ self.diagonal_factor.T

    def _joint_covariance(self, a: np.ndarray) -> np.ndarray:
        a = self._turned(a)
        (q, m, n_dims), (i, j) = a.shape, np.triu_indices(a.shape[1])
        flat, result = a.reshape(-1, n_dims), np.empty((q, m, m))
        of_entries = 2 * quadratic_form((a[:, i] * a[:, j]).reshape(-1, n_dims), self.entry_variance)
        result[:, i, j] = result[:, j, i] = of_entries.reshape(q, -1)
        shifted = np.broadcast_to(self._shifted(flat), len(flat))
        loadings = np.column_stack([flat**2 @ self.diagonal_factor, shifted]).reshape(q, m, -1)
        return result + loadings @ loadings.transpose(0, 2, 1)


_TERMS_PER_DRAW = 16  # any number gives the right covariance; more make a draw nearer to Gaussian
_MOST_DENSE_DIMS = 50  # the covariance then takes 13 MB


@dataclass(frozen=True, eq=False)
class DowndatedPrior(Posterior):
    """V = prior_variance * (I - sum of mass * inverse_b * x x'), by Eqs. 11 and 13.

    Attributes
    ----------
    rows : (n, D)
    indices : (t, 3), the visited triplets
    mass : (t,), each one's share of the running average; what is short of 1 is still the prior's
    inverse_b : (t,), the mean of 1 / b (Eq. 12) over its visits
    """

    mean: np.ndarray
    prior_variance: float
    rows: np.ndarray
    indices: np.ndarray
    mass: np.ndarray
    inverse_b: np.ndarray
    report: Report = field(default_factory=Report)
    caveat: ClassVar[str] = (
        "Algorithm 1 does not approach the exact posterior; its own spread is nearly the prior's."
    )

    def _overlaps(self, q: np.ndarray) -> np.ndarray:
        """Return x . vec(q q') for every triplet and query, (t, n)."""
        along = self.rows @ q.T
        anchor, target, impostor = (along[column] for column in self.indices.T)
        return (impostor - target) * (2 * anchor - target - impostor)

    def covariance(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        result, weights = row_dot(a, b) ** 2, self.mass * self.inverse_b
        for block in blocks(len(a), max(len(weights), len(self.rows)) // 4):
            left = self._overlaps(a[block])
            result[block] -= weights @ (left * (left if b is a else self._overlaps(b[block])))
        return self.prior_variance * result

    def without_rows(self) -> Posterior:
        if len(self.mean) > _MOST_DENSE_DIMS:
            return PointEstimate(self.mean, self.report)
        covariance = np.eye(packed_size(len(self.mean)))
        for block in blocks(len(self.mass), len(covariance)):
            a, b = edges(self.rows, self.indices[block])
            x = (pack_outer(a) - pack_outer(b)) * np.sqrt(self.mass[block] * self.inverse_b[block])[:, None]
            covariance -= x.T @ x
        return DenseGaussian(
            self.mean, tapered_factor(self.prior_variance * covariance).T, report=self.report
        )

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Each draw is Gaussian given a few terms picked by mass, so the covariance is exactly V."""
        noise = rng.standard_normal((n, packed_size(len(self.mean))))
        picks = np.searchsorted(np.cumsum(self.mass), rng.random((n, _TERMS_PER_DRAW)))
        for z, picked in zip(noise, picks, strict=True):
            terms = picked[picked < len(self.mass)]
            a, b = edges(self.rows, self.indices[terms])
            x = (pack_outer(a) - pack_outer(b)) * np.sqrt(self.inverse_b[terms, None] / _TERMS_PER_DRAW)
            values, vectors = np.linalg.eigh(x @ x.T)
            # Multiplies z by the square root of I - x' x.
            z -= (vectors @ ((x @ z) @ vectors / (1 + np.sqrt(np.maximum(1 - values, 0))))) @ x
        return self.mean + np.sqrt(self.prior_variance) * unpack(noise)
