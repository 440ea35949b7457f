"""The squared distances that comparisons are about, in JAX."""

import jax
import jax.numpy as jnp

from bayesdml._types import Array
from bayesdml.models.base import Factored, Metric
from bayesdml.models.people import weighted_distances
from bayesdml.numerics.comparisons import Comparisons, Pools, Trials, Triplets
from bayesdml.numerics.symmetric import SHORTEST

# A matrix product does about this many inner products in the time that gathering two rows takes for one.
_PRODUCTS_PER_GATHER = 16


@jax.default_matmul_precision("highest")
def _between(mapped: Array, rows: Array, first: Array, second: Array) -> jax.Array:
    """Return the distances between the rows at two broadcast arrays of positions, given mapped = rows A."""
    mapped, rows = jnp.asarray(mapped), jnp.asarray(rows)
    norms = (mapped * rows).sum(axis=1)
    if len(rows) ** 2 <= _PRODUCTS_PER_GATHER * second.size:
        table = norms[:, None] + norms - 2 * mapped @ rows.T
        return table.ravel()[(first * len(rows) + second).ravel()].reshape(second.shape)
    return norms[first] + norms[second] - 2 * (mapped[first] * rows[second]).sum(axis=-1)


@jax.default_matmul_precision("highest")
def edge_lengths(matrix: Array, rows: Array, triplets: Triplets) -> tuple[jax.Array, jax.Array]:
    """Return the squared distances from each anchor to its targets (n, k, 1) and impostors (n, 1, m)."""
    ends, n_targets = jnp.concatenate(triplets[1:3], axis=1), triplets.targets.shape[1]
    lengths = _between(jnp.matmul(rows, matrix), rows, triplets.anchors[:, None], ends)
    return lengths[:, :n_targets, None], lengths[:, None, n_targets:]


@jax.default_matmul_precision("highest")
def pair_distances(metric: Metric, rows: Array, trials: Trials, weights: "Array | None" = None) -> jax.Array:
    """Return the squared distances (t, m). Under a factor no (D, D) matrix is formed.

    `weights` (people, rank) are each person's, on the rows of the factor.
    """
    # XLA does not vectorise along a short last axis, so the trials run along that one.
    first, second = jnp.transpose(trials.pairs).reshape(2, -1)
    if not isinstance(metric, Factored):
        return _between(jnp.matmul(rows, metric), rows, first, second).reshape(-1, len(trials.pairs)).T
    mapped = rows @ jnp.transpose(metric.factor)
    if weights is None:
        mapped -= mapped.mean(axis=0)  # dot products lose digits far from the origin
        distances = _between(mapped, mapped, first, second).reshape(-1, len(trials.pairs)).T
    else:
        distances = jnp.asarray(weighted_distances(mapped, weights, trials))
    if metric.isotropy is None:
        return distances
    if (lengths := trials.lengths) is None:
        lengths = _between(rows, rows, first, second).reshape(-1, len(trials.pairs)).T  # type: ignore[assignment]
    return distances + metric.isotropy * lengths


@jax.default_matmul_precision("highest")
def pool_distances(matrix: Array, rows: Array, pools: Pools) -> jax.Array:
    """Return the squared distances (p, a, b) from each anchor to each option of its pool."""
    rows = jnp.asarray(rows)
    mapped = rows @ matrix
    norms = (mapped * rows).sum(axis=1)
    dots = mapped[pools.anchors] @ rows[pools.options].mT
    return norms[pools.anchors][:, :, None] + norms[pools.options][:, None, :] - 2 * dots


@jax.default_matmul_precision("highest")
def on_sphere(matrix: Array, rows: Array) -> tuple[jax.Array, jax.Array]:
    """Return the rows, scaled until each has their mean squared length under the matrix, and that."""
    rows = jnp.asarray(rows)
    norms = (rows @ matrix * rows).sum(axis=1)
    length = norms.sum() / rows.any(axis=1).sum()  # padded rows are zero
    return rows * jnp.sqrt(length / jnp.maximum(norms, SHORTEST))[:, None], length


def batch_of(rows: Array, comparisons: Comparisons, chosen: Array) -> tuple[Array, Comparisons]:
    """Return the chosen comparisons, and rows that are no more than a small batch needs."""
    if len(chosen) == len(comparisons.weights):
        return rows, comparisons
    batch = jax.tree.map(lambda part: jnp.asarray(part)[chosen], comparisons)
    positions, renumbered, start = [], {}, 0
    for name in sorted({"pairs", "anchors", "targets", "impostors", "options"}.intersection(batch._fields)):
        positions.append((part := getattr(batch, name)).ravel())
        renumbered[name], start = start + jnp.arange(part.size).reshape(part.shape), start + part.size
    if start >= len(rows):
        return rows, batch
    return jnp.asarray(rows)[jnp.concatenate(positions)], batch._replace(**renumbered)
