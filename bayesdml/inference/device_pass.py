"""The hinge's fast pass in JAX, for an accelerator or several devices."""

import jax
import jax.numpy as jnp
import numpy as np

from bayesdml._types import Array
from bayesdml.models.likelihoods import Loss, loss_and_pulls
from bayesdml.numerics import devices, sharding
from bayesdml.numerics.comparisons import Triplets

_Totals = tuple[jax.Array, jax.Array]


@jax.jit
def _loss_and_gradient(matrix: jax.Array, smoothing: float, rows: jax.Array, triplets: Triplets) -> jax.Array:
    def share(matrix: jax.Array, smoothing: jax.Array, rows: jax.Array, triplets: Triplets) -> jax.Array:
        mapped = rows @ matrix
        norms = (mapped * rows).sum(axis=1)

        def add_block(totals: _Totals, block: Triplets) -> tuple[_Totals, Array]:
            cross, degrees = totals
            others = jnp.concatenate([block.targets, block.impostors], axis=1)
            other_rows = rows[others]
            distances = norms[others] - 2 * (mapped[block.anchors][:, None, :] * other_rows).sum(axis=2)
            loss, *pulls = loss_and_pulls(distances, block.weights, smoothing)
            edge_weights = jnp.concatenate(pulls, axis=1)
            cross += rows[block.anchors].T @ (edge_weights[:, :, None] * other_rows).sum(axis=1)
            return (cross, degrees.at[others].add(edge_weights)), loss

        in_blocks = jax.tree.map(lambda a: a.reshape(-1, devices.BLOCK_ROWS, *a.shape[1:]), triplets)
        start = jnp.zeros_like(matrix), jnp.zeros_like(norms)
        (cross, degrees), losses = jax.lax.scan(add_block, start, in_blocks)
        gradient = rows.T @ (degrees[:, None] * rows) - cross - cross.T
        return jax.lax.psum(jnp.append(gradient.ravel(), losses.sum()), sharding.AXIS)

    layouts = (sharding.WHOLE, sharding.WHOLE, sharding.WHOLE, sharding.SPLIT)
    return sharding.on_every_device(share, *layouts)(matrix, smoothing, rows, triplets)


def on_devices(rows: np.ndarray, triplets: Triplets, dtype: np.dtype) -> Loss:
    n_dims, width = rows.shape[1], devices.padded_dims(rows.shape[1])
    size = (devices.padded_rows(len(triplets.anchors)),)
    with devices.precision(dtype):
        device_rows = sharding.place(
            devices.pad(rows, (devices.padded_rows(len(rows)), width), dtype), sharding.WHOLE
        )
        parts = [
            sharding.place(devices.pad(part, size, part_type), sharding.SPLIT)
            for part, part_type in zip(triplets, (*[np.dtype(np.int32)] * 3, dtype), strict=True)
        ]

    def evaluate(matrix: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        with devices.precision(dtype):
            padded = devices.pad(matrix, (width, width), dtype)
            result = np.asarray(
                _loss_and_gradient(padded, smoothing, device_rows, Triplets._make(parts)), float
            )
        return result[-1], result[:-1].reshape(width, width)[:n_dims, :n_dims]

    return evaluate
