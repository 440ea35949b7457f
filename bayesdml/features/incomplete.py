"""Rows of which a part is unknown, as Gaussians over the complete rows that they could be.

The training rows' features get one Gaussian. A row's unknown features follow its conditional given the
others, whose covariance depends only on which they are. `seen` (n, columns) marks the cells that are known.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from sklearn.decomposition import PCA

from bayesdml.features.screening import find_extremes
from bayesdml.features.space import WorkingSpace
from bayesdml.features.table.cells import FEWEST_SHARING, spread_sample
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot

_FITTED_ROWS, _ROUNDS = 2000, 8
# A covariance of as many factors as rows would span the rows themselves, and so tell a file's reader of them.
_MOST_FACTORS, _ROWS_PER_FACTOR = 100, 3
_SHRINKAGES = np.geomspace(1e-4, 1, 25)
_MOST_DENSE = 1024  # features, whose precision takes 8 MB
_KEPT_ROOTS = 1024
_KERNEL_DRAWS = 64  # they fix a variance to within a fifth, and better in many dimensions


@dataclass(frozen=True, eq=False)
class RowModel:
    """Features are mean + scale z, where z has unit variances and the correlations factors' factors.

    Attributes
    ----------
    mean, scale : (F,)
    factors : (r, F)
    sources : (F,), the column whose blank hides each feature, or -1 if nothing does
    constant : (c,), the columns that never varied. A change in one counts as a blank in a typical column.
    """

    mean: np.ndarray
    scale: np.ndarray
    factors: np.ndarray
    sources: np.ndarray
    constant: np.ndarray

    @classmethod
    def fit(
        cls, features: np.ndarray, seen: np.ndarray | None, sources: np.ndarray, constant: np.ndarray
    ) -> Self:
        """By EM, in which what a blank leaves open goes to its own feature's variance."""
        rows = spread_sample(features, _FITTED_ROWS)
        seen = np.ones(rows.shape, dtype=bool) if seen is None else spread_sample(seen, _FITTED_ROWS)
        ordinary = ~find_extremes(rows)
        rows, seen = rows[ordinary].astype(float), seen[ordinary]
        known = seen[:, sources] | (sources < 0)
        counts = np.maximum(known.sum(axis=0), 1)
        mean = np.sum(rows * known, axis=0) / counts
        scale = np.sqrt(np.sum(((rows - mean) * known) ** 2, axis=0) / counts)
        scale[scale <= np.finfo(features.dtype).eps * np.abs(mean)] = 0
        model = cls(mean, scale, np.empty((0, len(mean))), sources, constant)
        # The correlations of a feature that few rows have would be those rows' own values.
        n_unusual = np.sum(known & (rows != np.median(rows, axis=0)), axis=0)
        is_tied = (n_unusual >= FEWEST_SHARING) & (scale > 0) & (sources >= 0)
        for _ in range(0 if is_tied.sum() < 2 else 1 if known.all() else _ROUNDS):
            found = _factors((model.filled(rows, seen) - mean)[:, is_tied] / scale[is_tied])
            factors = np.zeros((len(found), len(mean)))
            factors[:, is_tied] = found
            model = replace(model, factors=factors)
        return model

    @cached_property
    def _own_variance(self) -> np.ndarray:
        return np.maximum(1 - np.sum(self.factors**2, axis=0), _SHRINKAGES[0])

    @cached_property
    def _ties(self) -> np.ndarray:
        """V (F, r), where the precision of z is diag(1 / own variance) - V V', by Woodbury's identity."""
        weighted = self.factors / self._own_variance
        root = np.linalg.cholesky(np.eye(len(weighted)) + weighted @ self.factors.T)
        return np.ascontiguousarray(np.linalg.solve(root, weighted).T)

    @cached_property
    def _precision(self) -> np.ndarray:
        return np.diag(1 / self._own_variance) - self._ties @ self._ties.T

    def hidden(self, seen: np.ndarray) -> np.ndarray:
        """Mark (n, F) the features that are unknown."""
        return ~seen.take(self.sources, axis=1) & (self.sources >= 0)

    def n_changed(self, seen: np.ndarray) -> np.ndarray:
        return np.count_nonzero(~seen[:, self.constant], axis=1)

    def filled(self, features: np.ndarray, seen: np.ndarray | None) -> np.ndarray:
        """Return the rows with their conditional means for what is unknown."""
        if seen is None or not (hidden := self.hidden(seen)).any():
            return features
        result, unit = features.copy(), np.where(self.scale > 0, self.scale, np.inf)
        counts = np.count_nonzero(hidden, axis=1)
        widths = (counts + len(self.factors)) * np.minimum(counts, len(self.factors)) + len(unit)
        for rows in alike(counts, widths):
            at, z = _positions(hidden[rows]), np.where(hidden[rows], 0, (features[rows] - self.mean) / unit)
            pull = np.take_along_axis(z @ self._ties @ self._ties.T, at, axis=1)[..., None]
            if (precision := self._precision_among(at)) is not None:
                z = np.linalg.solve(precision, pull)
            else:
                first, pattern = _patterns(hidden[rows])
                root = self._root_of_factors(at[first])[pattern]
                ties, own = self._ties[at], self._own_variance[at, None]
                z = own * (pull + ties @ (root.mT @ (root @ (ties.mT @ (own * pull)))))
            result[rows[:, None], at] = self.mean[at] + self.scale[at] * z[..., 0]
        return result

    def _precision_among(self, at: np.ndarray) -> np.ndarray | None:
        """That (n, h, h) of the features at (n, h) given the others, unless factors are cheaper."""
        if at.shape[1] > len(self.factors) or len(self.mean) > _MOST_DENSE:
            return None
        return self._precision.take(len(self.mean) * at[..., None] + at[:, None])

    def _root_of_factors(self, at: np.ndarray) -> np.ndarray:
        """Return R (n, r, r), where those features' covariance is D + D V R'R V' D for own variances D."""
        ties = self._ties[at]
        lost = (ties.mT * self._own_variance[at][:, None]) @ ties
        return inverse_roots(np.eye(len(self.factors)) - lost)

    def roots(self, hidden: np.ndarray, loadings: np.ndarray) -> np.ndarray:
        """Return G (n, m, K), where G'G is the covariance of z @ loadings, for rows that hide as many."""
        at = _positions(hidden)
        loadings, own = loadings.take(at, axis=0), self._own_variance[at, None]
        if (precision := self._precision_among(at)) is not None:
            return inverse_roots(precision) @ loadings
        shared = self._root_of_factors(at) @ (self._ties[at].mT @ (own * loadings))
        return np.concatenate([shared, np.sqrt(own) * loadings], axis=1)

    def _deviations(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws (n, F) of z."""
        shared = rng.standard_normal((n, len(self.factors))) @ self.factors
        return shared + rng.standard_normal(shared.shape) * np.sqrt(self._own_variance)

    @cached_property
    def stand_ins(self) -> np.ndarray:
        """Steps (c, F) of z, each of a typical column's size, in place of the changes that have no weight."""
        n_columns = max(len(np.unique(self.sources[self.scale > 0])), 1)
        return self._deviations(len(self.constant), np.random.default_rng(0)) / np.sqrt(n_columns)

    def offsets(self, seen: np.ndarray, n: int) -> np.ndarray:
        """Return draws (n, rows, F) of complete rows less their means, the same in any company.

        By Matheron's rule, they are what a draw of a whole row has beyond its own conditional mean.
        """
        rng = np.random.default_rng(0)
        is_changed = np.arange(len(self.constant)) < self.n_changed(seen)[:, None]
        whole, means = self.examples(seen, n, rng)
        changes = (rng.standard_normal((n, 1, len(self.constant))) * is_changed) @ self.stand_ins
        return whole - means + self.scale * changes

    def completions(self, features: np.ndarray, seen: np.ndarray, n: int) -> np.ndarray:
        """Return draws (n, rows, F) of the complete rows, in opposite pairs, given their means."""
        offsets = self.offsets(seen, n // 2)
        return features + np.concatenate([offsets, -offsets])

    def examples(self, seen: np.ndarray, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return n draws of a whole row, and their means under each pattern. Both are (n, rows, F)."""
        whole = (self.mean + self.scale * self._deviations(n, rng)).repeat(len(seen), axis=0)
        means = self.filled(whole, np.tile(seen, (n, 1)))
        return whole.reshape(n, len(seen), -1), means.reshape(n, len(seen), -1)


def _factors(z: np.ndarray) -> np.ndarray:
    """Return the leading axes (r, F) of standardised rows, shrunk as best predicts a row that is left out."""
    n_rows, width = z.shape
    pca = PCA(min(_MOST_FACTORS, width, n_rows - 1), iterated_power=2, random_state=0)
    squares, n_others = pca.fit_transform(z) ** 2, width - pca.n_components
    rest = np.maximum(row_dot(z - pca.mean_, z - pca.mean_) - squares.sum(axis=1), 0)
    squares, repeats = np.c_[squares, rest], np.r_[np.ones(pca.n_components), n_others]
    observed = squares.mean(axis=0) / np.maximum(repeats, 1)
    variances = np.outer(1 - _SHRINKAGES, observed) + _SHRINKAGES[:, None]
    misfit = squares @ (1 / variances).T
    left = np.maximum(1 - (1 - _SHRINKAGES) * misfit / (n_rows - 1), 1e-12)  # 1 less each row's leverage
    best = _SHRINKAGES[np.argmin(np.mean(misfit / left + np.log(left), axis=0) + np.log(variances) @ repeats)]
    factors = np.sqrt((1 - best) * squares[:, :-1].mean(axis=0))[:, None] * pca.components_
    factors = factors[: n_rows // _ROWS_PER_FACTOR]
    return factors / np.sqrt(np.maximum(np.sum(factors**2, axis=0) + best, 1))


def inverse_roots(matrices: np.ndarray) -> np.ndarray:
    """Return R, where R'R inverts each of (n, m, m). Substituting in all at once is faster than `inv`."""
    lower, result = np.linalg.cholesky(matrices), np.zeros(matrices.shape)
    diagonal = np.einsum("nmm->nm", result)
    diagonal[...] = 1 / np.einsum("nmm->nm", lower)
    lower *= -diagonal[..., None]
    for at in range(1, lower.shape[1]):
        np.matmul(lower[:, at, None, :at], result[:, :at, :at], out=result[:, at, None, :at])
    return result


def alike(kinds: np.ndarray, widths: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the positions of each kind (n,) but 0, in blocks, given how many numbers each position needs."""
    order = np.flatnonzero(kinds)
    order = order[np.argsort(kinds[order], kind="stable")]
    for same in np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1) if len(order) else ():
        yield from (same[block] for block in blocks(len(same), int(widths[same[0]])))


def _positions(hidden: np.ndarray) -> np.ndarray:
    return np.nonzero(hidden)[1].reshape(len(hidden), -1)


def _patterns(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a row with each distinct pattern, and the number of each row's pattern."""
    packed = np.packbits(np.ascontiguousarray(mask), axis=1)
    return np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)[1:]


class Bending:
    """A `RowModel` under a kernel, where means and covariances have no closed form and come from draws."""

    def __init__(self, model: RowModel, space: WorkingSpace) -> None:
        self.model, self.space = model, space
        self.root = lru_cache(_KEPT_ROOTS)(self._root)

    def _embed(self, draws: np.ndarray) -> np.ndarray:
        return self.space.embed(draws.reshape(-1, draws.shape[2])).reshape(*draws.shape[:2], -1)

    def _root(self, pattern: bytes) -> np.ndarray:
        """Return G (draws, K) for one row of `seen`, from two completions of each of some typical rows."""
        seen = np.frombuffer(pattern, dtype=bool)[None]
        means = self.model.examples(seen, _KERNEL_DRAWS, np.random.default_rng(1))[1]
        completions = np.tile(means, (2, 1, 1)) + self.model.offsets(seen, 2 * len(means))
        one, other = np.split(self._embed(completions), 2)
        return np.linalg.qr((one - other)[:, 0], mode="r") / np.sqrt(2 * len(means))

    def means(self, features: np.ndarray, seen: np.ndarray) -> np.ndarray:
        return self._embed(self.model.completions(features, seen, _KERNEL_DRAWS)).mean(axis=0)


@dataclass(frozen=True, eq=False)
class Placement:
    """A `RowModel` as seen in another space: features @ matrix, or a kernel's working rows @ matrix."""

    model: RowModel
    matrix: np.ndarray
    kernel: Bending | None = None

    @classmethod
    def of(cls, model: RowModel, space: WorkingSpace) -> Self:
        if space.is_linear:
            return cls(model, space.projection.T)
        return cls(model, np.eye(len(space.projection)), Bending(model, space))

    def through(self, matrix: np.ndarray) -> Self:
        """`matrix` (D, k) acts on the first D axes."""
        return replace(self, matrix=self.matrix[:, : len(matrix)] @ matrix)

    @cached_property
    def principal_axes(self) -> tuple[np.ndarray, np.ndarray]:
        """The variances (K,) and axes (K, K) of a row of which nothing is known."""
        n_columns = 1 + max(self.model.sources.max(), self.model.constant.max(initial=0))
        root = self.roots(np.isin(np.arange(n_columns), self.model.constant)[None])[0]
        variances, axes = np.linalg.eigh(root.T @ root)
        return np.maximum(variances, 1e-12 * variances[-1] + 1e-200), axes

    @cached_property
    def _loadings(self) -> np.ndarray:
        return np.ascontiguousarray(self.model.scale[:, None] * self.matrix)

    def kinds(self, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (n,) what the rows of one call of `roots` must share, and the numbers that each takes."""
        n_hidden, n_changed = np.count_nonzero(self.model.hidden(seen), axis=1), self.model.n_changed(seen)
        if self.kernel is not None:
            width = _KERNEL_DRAWS * len(self.kernel.space.centre)
            return np.sign(n_hidden + n_changed), np.full(len(seen), width)
        n_features, n_factors = len(self.matrix), len(self.model.factors)
        widths = (n_hidden + n_changed) * (self.matrix.shape[1] + n_factors)
        return n_hidden + (n_features + 1) * n_changed, widths + n_factors**2 * (n_features > _MOST_DENSE)

    def roots(self, seen: np.ndarray) -> np.ndarray:
        """Return G (n, m, K), where G'G is each row's covariance, for rows of one kind."""
        first, pattern = _patterns(seen)
        model, seen = self.model, seen[first]
        if self.kernel is not None:
            roots = np.array([self.kernel.root(each.tobytes()) for each in seen]) @ self.matrix
        else:
            roots = model.roots(model.hidden(seen), self._loadings)
            if n_changed := model.n_changed(seen)[0]:
                changes = model.stand_ins[:n_changed] @ self._loadings
                roots = np.concatenate([roots, np.tile(changes, (len(roots), 1, 1))], axis=1)
        return (np.linalg.qr(roots, mode="r") if roots.shape[1] > roots.shape[2] else roots)[pattern]


@dataclass(frozen=True, eq=False)
class GaussianRows:
    """Independent rows with these `means` (n, K). Without `seen` (n, columns), all are complete."""

    means: np.ndarray
    seen: np.ndarray | None = None
    placement: Placement | None = None

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, at: np.ndarray | slice) -> "GaussianRows":
        return GaussianRows(self.means[at], None if self.seen is None else self.seen[at], self.placement)

    def through(self, matrix: np.ndarray) -> "GaussianRows":
        """`matrix` (D, k) acts on the first D axes."""
        placement = None if self.seen is None or self.placement is None else self.placement.through(matrix)
        return GaussianRows(self.means[:, : len(matrix)] @ matrix, self.seen, placement)

    def __sub__(self, origin: np.ndarray) -> "GaussianRows":
        return GaussianRows(self.means - origin, self.seen, self.placement)

    def joined(self, others: "GaussianRows") -> "GaussianRows":
        if not len(self):
            return others
        seen = self.seen if others.seen is None else others.seen
        if seen is not None:
            parts = [True if each.seen is None else each.seen for each in (self, others)]
            seen = np.empty((len(self) + len(others), seen.shape[1]), dtype=bool)
            seen[: len(self)], seen[len(self) :] = parts
        placement = self.placement or others.placement
        return GaussianRows(np.concatenate([self.means, others.means]), seen, placement)

    def under_kernel(self, features: np.ndarray) -> "GaussianRows":
        """Given the features whose images the means are, allow for a kernel's bending of the blanks."""
        if self.seen is None or (placement := self.placement) is None or placement.kernel is None:
            return self
        means = self.means.copy()
        for at in alike(*self.kinds):
            means[at] = placement.kernel.means(features[at], self.seen[at])
        return replace(self, means=means)

    @cached_property
    def kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """As `Placement.kinds`. Complete rows are of kind 0."""
        if self.seen is None or self.placement is None:
            return np.zeros(len(self), dtype=int), np.zeros(len(self), dtype=int)
        return self.placement.kinds(self.seen)

    @cached_property
    def are_complete(self) -> bool:
        return self.seen is None or not self.kinds[0].any()

    def roots(self, at: np.ndarray) -> np.ndarray:
        """As `Placement.roots`, for these positions."""
        if self.seen is None or self.placement is None or not self.kinds[0][at[0]]:
            return np.empty((len(at), 0, self.means.shape[1]))
        return self.placement.roots(self.seen[at])

    @cached_property
    def variances(self) -> np.ndarray:
        """The trace (n,) of each row's covariance, which it adds to every expected squared distance."""
        result = np.zeros(len(self))
        for at in alike(*self.kinds):
            result[at] = np.sum(self.roots(at) ** 2, axis=(1, 2))
        return result

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return n draws (n, rows, K) of the complete rows."""
        result = np.tile(self.means.astype(float), (n, 1, 1))
        for at in alike(*self.kinds):
            roots = self.roots(at)
            result[:, at] += (rng.standard_normal((len(at), n, roots.shape[1])) @ roots).swapaxes(0, 1)
        return result


def incomplete_sets(*sides: tuple[GaussianRows, np.ndarray]) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Yield the positions of some sets of rows that are not all complete, and each side's roots there.

    A side is rows, and the position (n,) among them of each set's member.
    """
    if all(rows.are_complete for rows, _ in sides):
        return
    kinds = widths = np.zeros(1, dtype=int)
    for rows, at in sides:
        kinds, widths = kinds * (rows.kinds[0].max() + 1) + rows.kinds[0][at], widths + rows.kinds[1][at]
    for sets in alike(kinds, widths):
        yield sets, [rows.roots(at[sets]) for rows, at in sides]
