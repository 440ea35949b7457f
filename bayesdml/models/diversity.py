"""How unlike each other the rows of a projection are. All are JAX functions, larger when more diverse.

The three angle measures ignore the rows' lengths and signs and peak at orthogonal rows. Their gradients are
finite everywhere, at orthogonal, parallel and zero rows too.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from bayesdml.models.base import VARIANCE_FLOOR


def omega(projection: ArrayLike) -> jax.Array:
    """Return the mean minus the variance of the non-obtuse angles between the rows (k, d), a scalar.

    This is Omega of Xie (2015). Orthogonal rows score pi / 2, and so does a single row.

    Examples
    --------
    >>> round(float(omega([[1.0, 0.0], [1.0, 1.0]])), 3)
    0.785
    """
    cosines = _cosines(projection)
    if len(cosines) == 1:
        return jnp.asarray(jnp.pi / 2, cosines.dtype)
    between = ~jnp.eye(len(cosines), dtype=bool)
    angles = jnp.arccos(jnp.where(between, jnp.abs(cosines), 0))
    return angles.mean(where=between) - angles.var(where=between)


def omega_bound(projection: ArrayLike) -> jax.Array:
    """Return t - (pi / 2 - t)^2, a scalar, with t = arcsin(sqrt(det(U U'))) for the unit rows U (k, d).

    Every angle lies in [t, pi / 2], so this is a lower bound on `omega`. The determinant, and with it the
    gradient, vanishes for large k; `omega_log_det` points the same way and does not.

    Examples
    --------
    >>> round(float(omega_bound([[1.0, 0.0], [1.0, 1.0]])), 3)
    0.169
    """
    log_det = omega_log_det(projection)
    # arcsin has an infinite slope at 1, so take the angle from both its sine and its cosine.
    squared_cosine = jnp.maximum(-jnp.expm1(log_det), jnp.finfo(log_det.dtype).eps ** 2)
    angle = jnp.arctan2(jnp.exp(log_det / 2), jnp.sqrt(squared_cosine))
    return angle - (jnp.pi / 2 - angle) ** 2


def omega_log_det(projection: ArrayLike) -> jax.Array:
    """Return log det(U U') for the rows (k, d) scaled to unit length: a scalar, 0 at orthogonal rows.

    Examples
    --------
    >>> round(float(omega_log_det([[1.0, 0.0], [1.0, 1.0]])), 3)
    -0.693
    """
    return 2 * jnp.log(jnp.diag(jnp.linalg.cholesky(_cosines(projection)))).sum()


def log_volume(projected: ArrayLike) -> jax.Array:
    """Return log det(covariance) / k of the projected rows (n, k), a scalar.

    It rewards factors that are uncorrelated on the data and that each vary. The angle measures can be
    maximised by a rotation that changes no distance; this one cannot.
    """
    centred = projected - jnp.mean(projected, axis=0)
    n, k = centred.shape
    return jnp.linalg.slogdet(centred.T @ centred / n + VARIANCE_FLOOR * jnp.eye(k))[1] / k


ANGLE_MEASURES: dict[str, Callable[[ArrayLike], jax.Array]] = {
    "omega": omega,
    "bound": omega_bound,
    "log_det": omega_log_det,
}


def _cosines(projection: ArrayLike) -> jax.Array:
    rows = 1.0 * jnp.asarray(projection)
    if rows.ndim != 2 or rows.size == 0:
        raise ValueError(f"projection must have shape (k, d); got {rows.shape}.")
    squared_lengths = jnp.sum(rows**2, axis=1, keepdims=True)
    unit = rows / jnp.sqrt(jnp.where(squared_lengths > 0, squared_lengths, 1))
    # Shrinking by more than the rounding error keeps the matrix positive definite at parallel rows.
    shrink = 1 - 8 * (len(rows) + 2) * jnp.finfo(rows.dtype).eps
    return jnp.where(jnp.eye(len(rows), dtype=bool), 1, shrink * (unit @ unit.T))
