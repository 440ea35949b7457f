"""The fast pass: margins, hinge loss and gradient of all triplets in O(N D^2 + N (k + m) D).

There is one distance per edge, margins come by broadcasting, and the gradient is X' L X, where L is the
Laplacian of the graph whose edges carry the summed slopes of their triplets.
"""

import numpy as np
import pandas as pd

from bayesdml.models.rounded_hinge import Loss, loss_and_pulls
from bayesdml.numerics import devices
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot
from bayesdml.numerics.triplets import Triplets

_MANY_TRIPLETS = 2**20  # below this, NumPy has found the mode before an accelerator has started
_ARRAYS_IN_CACHE, _WIDEST_CACHED = 8, 800


def hinge_loss(rows: np.ndarray, triplets: Triplets, is_exact: bool = False) -> Loss:
    """Return f(A, smoothing) -> (sum of 2 w max(u, 0), its gradient in A).

    The hinge's corner is rounded off by a parabola for |u| < smoothing. `is_exact` insists on float64.
    """
    dtype = np.dtype(np.float64 if is_exact else devices.float_type(rows))
    if devices.are_several() or (triplets.weights.size > _MANY_TRIPLETS and not devices.are_cpus()):
        from bayesdml.models.device_pass import on_devices

        return on_devices(rows, triplets, dtype)
    rows, others = _renumbered(rows, triplets)
    rows, weights = rows.astype(dtype), triplets.weights.astype(dtype)
    anchor_parts = list(blocks(len(others), others.shape[1] * rows.shape[1] + weights[:1].size))
    # Each part returns a (D, D) matrix, so wide rows come in larger ones.
    row_parts = list(blocks(len(rows), min(_ARRAYS_IN_CACHE * rows.shape[1], _WIDEST_CACHED)))

    def evaluate(matrix: np.ndarray, smoothing: float) -> tuple[float, np.ndarray]:
        matrix, work = matrix.astype(dtype), np.empty_like(rows)
        norms, pulls = np.empty(len(rows), dtype), np.empty(others.shape, dtype)

        def map_rows(part: slice) -> None:
            norms[part] = row_dot(np.matmul(rows[part], matrix, out=work[part]), rows[part])

        def pull_anchors(part: slice) -> float:
            """Return these anchors' loss, and leave their neighbours' weighted sums in `work`."""
            other_rows = rows.take(others[part], axis=0)
            distances = norms[others[part]] - 2 * (other_rows @ work[part, :, None])[:, :, 0]
            loss, *slopes = loss_and_pulls(distances, weights[part], float(smoothing))
            np.concatenate(slopes, axis=1, out=pulls[part])
            np.matmul(pulls[part, None], other_rows, out=work[part, None])
            return float(loss)

        def half_gradient(part: slice) -> np.ndarray:
            weighted, pulled = half_degrees[part, None] * rows[part], work[: len(others)][part]
            weighted[: len(pulled)] -= pulled
            return rows[part].T @ weighted

        devices.in_parallel(map_rows, row_parts)
        loss = sum(devices.in_parallel(pull_anchors, anchor_parts))
        # An anchor's edge weights sum to zero, so only the far ends add to the degrees.
        half_degrees = (np.bincount(others.ravel(), pulls.ravel(), len(rows)) / 2).astype(dtype)
        half = sum(devices.in_parallel(half_gradient, row_parts), np.zeros(matrix.shape))
        return loss, half + half.T

    return evaluate


def _renumbered(rows: np.ndarray, triplets: Triplets) -> tuple[np.ndarray, np.ndarray]:
    """Return the anchors' rows, then the other rows in use, and each anchor's neighbours among them.

    With many rows, few are in any triplet. Numbering them as they come also keeps neighbours together.
    """
    anchors, others = triplets.anchors % len(rows), np.column_stack(triplets[1:3]) % len(rows)
    order = np.concatenate([anchors, pd.unique(others[~np.isin(others, anchors)])])
    position = np.empty(len(rows), np.intp)
    position[order] = np.arange(len(order))
    return rows[order], position[others]
