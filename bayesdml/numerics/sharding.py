"""Arrays on JAX's devices, whole or split by rows, and the exact search among them."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayesdml.numerics import devices

AXIS = "rows"
SPLIT, WHOLE = PartitionSpec(AXIS), PartitionSpec()


def _mesh() -> Mesh:
    return Mesh(np.array(devices.in_use()), (AXIS,))


def place(array: np.ndarray, layout: PartitionSpec) -> jax.Array:
    """Put an array, which every process holds in full, on the devices."""
    return jax.make_array_from_callback(array.shape, NamedSharding(_mesh(), layout), array.__getitem__)


def on_every_device(function: Callable[..., jax.Array], *layouts: PartitionSpec) -> Callable[..., jax.Array]:
    """Run a function on each device's share of the SPLIT arguments. It must end with a collective."""
    return jax.shard_map(function, mesh=_mesh(), in_specs=layouts, out_specs=WHOLE, check_vma=False)


_PADDING = -2
_QUERY_BLOCK = 64  # their scores stay in the cache


def among(rows: np.ndarray, shared: np.ndarray, apart: np.ndarray, k: int, queries: np.ndarray) -> np.ndarray:
    """As `brute.among`."""
    dtype, size = devices.float_type(rows), devices.padded_rows(max(len(rows), k))
    padded_queries = devices.pad(queries, (devices.padded_rows(len(queries)),), np.int32)
    padded_rows = devices.pad(rows, (size, devices.padded_dims(rows.shape[1])), dtype)
    with devices.precision(dtype):
        found = _search(
            place(padded_queries, SPLIT),
            place(padded_rows, WHOLE),
            *(place(devices.pad(each, (size,), np.int32, _PADDING), WHOLE) for each in (shared, apart)),
            k=k,
        )
        return np.asarray(found)[: len(queries)]


@partial(jax.jit, static_argnames="k")
def _search(queries: jax.Array, rows: jax.Array, shared: jax.Array, apart: jax.Array, k: int) -> jax.Array:
    def search_share(queries: jax.Array, rows: jax.Array, shared: jax.Array, apart: jax.Array) -> jax.Array:
        half_norms = (rows**2).sum(axis=1) / 2

        def search_block(block: jax.Array) -> jax.Array:
            allowed = (shared[block, None] == shared) & (apart[block, None] != apart)
            return _largest(jnp.where(allowed, rows[block] @ rows.T - half_norms, -jnp.inf), k)

        found = jax.lax.map(search_block, queries.reshape(-1, _QUERY_BLOCK))
        return jax.lax.all_gather(found.reshape(-1, k), AXIS, tiled=True)

    layouts = (SPLIT, WHOLE, WHOLE, WHOLE)
    return on_every_device(search_share, *layouts)(queries, rows, shared, apart)


def _largest(scores: jax.Array, k: int) -> jax.Array:
    """Exact top k per row. They lie in the k groups with the largest maxima, and maxima vectorise."""
    n, size = scores.shape
    group = 32 if size >= 1024 * k else 8 if size >= 64 * k else 1
    grouped = scores.reshape(n, size // group, group)
    _, best_groups = jax.lax.top_k(grouped.max(axis=2), k)
    finalists = jnp.take_along_axis(grouped, best_groups[:, :, None], axis=1)
    best, position = jax.lax.top_k(finalists.reshape(n, -1), k)
    found = jnp.take_along_axis(best_groups, position // group, axis=1) * group + position % group
    return jnp.where(best > -jnp.inf, found, -1)
