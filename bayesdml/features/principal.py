"""The usual working space: weighted columns, their useful axes, and a unit set by neighbour distances."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import fdtrc
from sklearn.decomposition import PCA

from bayesdml._types import Features
from bayesdml.features.scaling import FullWidth, column_moments, dense, scaled, snapped
from bayesdml.features.screening import rows_at
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.numerics import neighbours
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.index import EXACT_LIMIT
from bayesdml.numerics.symmetric import row_dot

_UNIT_NEIGHBOURS = 5  # the middle of the ten that triplets reach
_UNIT_QUERIES = 4096  # enough to fix the unit to about 1%
_SPARE_AXES = 100  # a half of the rows seldom finds a leading axis further down
# The others hardly change which rows are near, and the label model is no better for them.
_SEARCHED_DIMS = 200
_DIRECT_PCA_SIDE = 1500  # an exact decomposition then takes under a second
_MOST_WEIGHED_FEATURES = 2000  # recovering their weights then takes a few seconds
_NEGLIGIBLE_VARIANCE = 1e-12  # of the first axis's: rounding error


def principal_space(
    X: Features,
    centre: np.ndarray,
    weights: np.ndarray,
    max_dims: int,
    spare_axes: bool,
    seed: int,
    labels: np.ndarray | None = None,
    is_complete: bool = False,
) -> WorkingSpace:
    """Return the space, as yet without its unit. Class `labels` let a useful quiet direction in.

    If it `is_complete`, it also has the directions in which these rows do not vary, though new ones may.
    """
    wanted = max_dims + max(max_dims, _SPARE_AXES)
    axes, variances = _principal_axes(X, centre, weights, wanted, seed)
    if is_complete and len(axes) < np.count_nonzero(weights):
        others = np.zeros((np.count_nonzero(weights) - len(axes), len(weights)))
        others[:, weights > 0] = np.linalg.qr(axes[:, weights > 0].T, mode="complete")[0][:, len(axes) :].T
        axes = np.vstack([axes, others])
    n_dims = min(max_dims, len(axes))
    if labels is not None and n_dims < len(axes):
        axes = with_useful_axes(X, centre, weights, labels, axes, variances, n_dims)
    return WorkingSpace(centre, axes[: wanted if spare_axes else n_dims] * weights, n_dims)


def variance_held(rows: np.ndarray, space: WorkingSpace, weights: np.ndarray, spread: np.ndarray) -> float:
    """Return the share of the weighted columns' variance that lies along the axes of these centred rows."""
    axes = space.projection[:, weights > 0] / weights[weights > 0]
    along = np.einsum("nk,nk->k", rows, rows) / len(rows) / row_dot(axes, axes)
    return min(float(along.sum() / np.sum((weights * spread) ** 2)), 1.0)


def full_width(mapped: Mapped, X: Features, weights: np.ndarray, spread: np.ndarray) -> FullWidth | None:
    """Return the map to all the weighted columns, unless the searched axes are as many as the rows span."""
    space, used = mapped.space, weights > 0
    if mapped.searched.shape[1] >= min(used.sum(), X.shape[0] - 1):
        return None
    # A principal axis has length 1 before the unit is applied, and a useful quiet one no less.
    weights = weights * np.linalg.norm(space.projection[: space.n_dims, used] / weights[used], axis=1).min()
    centre = space.centre * (not sparse.issparse(X))
    return FullWidth(centre, weights, float(np.sum((weights * spread) ** 2)))


def in_neighbour_units(space: WorkingSpace, rows: np.ndarray, ordinary: np.ndarray, seed: int) -> Mapped:
    """Rescale the rows, in place, until the `ordinary` ones' neighbours are at a distance of about 1."""
    unit = neighbour_unit(rows_at(rows[:, : space.n_dims], ordinary), np.random.default_rng(seed))
    rows /= unit
    return Mapped(replace(space, projection=space.projection / unit), rows, for_searching(space, rows))


def for_searching(space: WorkingSpace, rows: np.ndarray) -> np.ndarray:
    """A large set is rounded in place, since a copy would be a fifth of the fit's memory."""
    searched = rows[:, : min(space.n_dims, _SEARCHED_DIMS)]
    return snapped(rows if searched.shape == rows.shape and len(rows) > EXACT_LIMIT else searched.copy())


def _principal_axes(
    X: Features, centre: np.ndarray, weights: np.ndarray, wanted: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return axes (K, n_features) of X * weights and their variances: `wanted`, or all that come free."""
    used = np.flatnonzero(weights)
    n_rows, n_columns = X.shape[0], len(used)
    count = min(wanted, n_rows - 1, n_columns)
    is_narrow = n_columns <= min(n_rows, _DIRECT_PCA_SIDE)
    if sparse.issparse(X) and count < min(n_rows, n_columns) // 2:
        data, solver = scaled(X[:, used], weights[used]), "covariance_eigh" if is_narrow else "arpack"
    else:
        data = dense(X) - centre
        data *= weights
        data = data if n_columns == X.shape[1] else data.take(used, axis=1)
        is_small = min(n_rows, n_columns) <= max(_DIRECT_PCA_SIDE, 2 * count)
        solver = "covariance_eigh" if is_narrow else "full" if is_small else "randomized"
    if solver in ("covariance_eigh", "full") and isinstance(data, np.ndarray):
        count = min(n_rows - 1, n_columns)
    pca = PCA(count, svd_solver=solver, copy=False, random_state=seed).fit(data)
    real = pca.explained_variance_ > _NEGLIGIBLE_VARIANCE * pca.explained_variance_[0]
    axes = np.zeros((real.sum(), X.shape[1]))
    axes[:, used] = pca.components_[real]
    return axes, pca.explained_variance_[real] * (1 - 1 / n_rows)


def neighbour_unit(rows: np.ndarray, rng: np.random.Generator) -> float:
    """Return the root mean squared distance from a row to its five nearest distinct neighbours."""
    radius = np.sqrt(row_dot(rows, rows).mean())
    if radius == 0:
        return 1.0
    # Two random coordinates tell rows apart, and rounding them merges repeats that differ in the last bit.
    marks = np.round(rows @ rng.normal(size=(rows.shape[1], 2)) / radius, 8)
    distinct = np.sort(np.unique(marks[:, 0] + 1j * marks[:, 1], return_index=True)[1])
    if len(distinct) < 2:
        return float(radius)
    near = rows_at(rows[:, :_SEARCHED_DIMS], distinct) / radius
    queries = rng.permutation(len(near))[:_UNIT_QUERIES]
    k = min(_UNIT_NEIGHBOURS, len(near) - 1)
    # A first guess at the unit lets the search choose a precision that resolves neighbours.
    near /= np.sqrt(np.median([np.partition(_lengths_from(near, row), k)[k] for row in queries[:5]])) or 1
    found = neighbours.nearest(near, k, queries)
    lengths = neighbours.squared_lengths(rows, distinct[queries], distinct[found]).mean(axis=1)
    # Capped, so that a few outliers do not set the unit.
    return float(np.sqrt(np.minimum(lengths, 5 * np.median(lengths)).mean()))


def _lengths_from(rows: np.ndarray, row: int) -> np.ndarray:
    return np.concatenate([((rows[block] - rows[row]) ** 2).sum(axis=1) for block in blocks(*rows.shape)])


_FALSE_FIND = 1e-3  # the chance that noise alone gets a direction in, however many are tried
_TAIL = 0.01  # of the rows at either end, without which a direction must still be of use
_CLEARLY_BETTER = 2.0  # times the share of variance between classes of the axis that makes way


def with_useful_axes(
    X: Features,
    centre: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    axes: np.ndarray,
    variances: np.ndarray,
    n_dims: int,
) -> np.ndarray:
    """Put them among the first `n_dims` of the principal axes (K, n_features) of X * weights.

    The candidates are the later axes, and what the first leave of each column, which also works where there
    are too few rows to find quiet axes. Each is judged alone, so that it cannot be fitted to wrong labels.
    """
    known = np.flatnonzero(labels >= 0)
    shape = labels.max() + 1, len(labels)
    membership = sparse.csr_array((np.ones(len(known)), (labels[known], known)), shape)
    sizes = membership.sum(axis=1)
    membership, sizes = membership[sizes > 0], sizes[sizes > 0]
    freedom = len(sizes) - 1, len(known) - len(sizes)
    if min(freedom) < 1:
        return axes

    def between(sums: np.ndarray) -> np.ndarray:
        """Turn each class's sums into numbers whose squares add up to the variance between the classes."""
        return (sums / sizes[:, None] - sums.sum(axis=0) / len(known)) * np.sqrt(sizes / len(known))[:, None]

    def merits(offsets: np.ndarray, total: np.ndarray) -> np.ndarray:
        """The share of the variance that lies between the classes beyond chance; 0 if it could be chance."""
        share = np.clip((offsets**2).sum(axis=0) / np.maximum(total, 1e-300), 0, 1 - 1e-9)
        chance = fdtrc(*freedom, share / (1 - share) * freedom[1] / freedom[0])
        return np.where(chance < _FALSE_FIND / max(len(total), 1), share - freedom[0] / sum(freedom), 0)

    means = between(dense(membership @ X) - np.outer(sizes, centre)) * weights
    along, leading = means @ axes.T, axes[:n_dims]
    column_variances = (column_moments(X)[1] * weights) ** 2
    left = column_variances - variances[:n_dims] @ leading**2
    of_columns = merits(means - along[:, :n_dims] @ leading, left) * (left > 1e-9 * column_variances)
    of_axes = merits(along, variances)
    # The two kinds would find the same direction twice, so the one that finds more is used.
    to_beat = _CLEARLY_BETTER * of_axes[n_dims:]
    from_columns = of_columns.sum() > to_beat.sum() or of_columns.max() > to_beat.max(initial=0)
    outside = of_columns if from_columns else of_axes[n_dims:]
    entering = np.argsort(-outside, kind="stable")[:n_dims]
    leaving = np.lexsort((-np.arange(n_dims), of_axes[:n_dims]))[: len(entering)]
    count = np.count_nonzero(outside[entering] > _CLEARLY_BETTER * of_axes[leaving])
    entering, new = entering[:count], axes[n_dims:][entering[: count * (not from_columns)]]
    if from_columns:
        new = -leading[:, entering].T @ leading
        new[np.arange(count), entering] += 1
    # The test assumes light tails. A column that is 0 but for two classmates passes it, and means nothing.
    values = dense(X @ (np.vstack([axes[:1], new]) * weights).T) if count else np.zeros((len(labels), 1))
    values -= values.mean(axis=0)
    reach = np.abs(values).max(axis=0)
    tamed = np.clip(values[:, 1:], *np.quantile(values[:, 1:], (_TAIL, 1 - _TAIL), axis=0))
    held = merits(between(membership @ tamed), tamed.var(axis=0)) > outside[entering] / _CLEARLY_BETTER
    if not held.any():
        return axes
    # At its own variance it would be lost among the loud axes. But it may reach no further than they do.
    wanted = np.sqrt(outside[entering] * variances[0] / values[:, 1:].var(axis=0))
    gains = np.minimum(wanted, reach[0] / reach[1:])
    new, leaving = (new * np.maximum(gains, 1)[:, None])[held], leaving[: held.sum()]
    spare = axes[n_dims:] if from_columns else np.delete(axes[n_dims:], entering[held], axis=0)
    return np.vstack([np.delete(leading, leaving, axis=0), new, leading[np.sort(leaving)], spare])


def loadings_of(projection: np.ndarray) -> np.ndarray:
    """Return the map (n_features, K) from a working row back to the features.

    The axes are orthogonal among the weighted columns. If they are fewer than the columns, only an inverse
    under those same weights leads back into the span of the training rows.
    """
    norms = np.linalg.norm(projection, axis=0)
    used = norms > 0
    axes, weights = projection[:, used] / norms[used], np.ones(used.sum())
    if len(axes) < used.sum() <= _MOST_WEIGHED_FEATURES:
        overlaps = (axes.T @ axes) ** 2
        typical = len(axes) / used.sum()
        found = typical + np.linalg.lstsq(overlaps, 1 - typical * overlaps.sum(axis=1))[0]
        weights = found if (found > 0).all() else weights
    loadings = np.zeros(projection.T.shape)
    loadings[used] = np.linalg.solve((axes * weights) @ axes.T, axes * weights).T / norms[used, None]
    return loadings
