"""Symmetric matrices: packing them into vectors, their quadratic forms, and their roots."""

import math
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    from bayesdml._types import Array

Values = TypeVar("Values", bound="Array")
SHORTEST = 1e-12  # squared length, in working units: a row at the centre has no angle, and stays there


def packed_size(n_dims: int) -> int:
    return n_dims * (n_dims + 1) // 2


class Packing:
    """The layout of `pack`, to keep for many calls. It is not cached: JAX remembers an array by identity,
    with the precision in which it first met it."""

    def __init__(self, n_dims: int) -> None:
        self.rows, self.columns = np.triu_indices(n_dims)
        self.scale = np.where(self.rows == self.columns, 1.0, math.sqrt(2))
        self.position = np.zeros((n_dims, n_dims), dtype=np.int32)
        self.position[self.rows, self.columns] = np.arange(len(self.rows))
        self.position[self.columns, self.rows] = np.arange(len(self.rows))

    def pack(self, matrix: Values) -> Values:
        return cast(Values, matrix[..., self.rows, self.columns] * self.scale)

    def unpack(self, vector: Values) -> Values:
        return cast(Values, (vector / self.scale)[..., self.position])


def pack(matrix: Values) -> Values:
    """Turn symmetric matrices (..., D, D) into vectors (..., D (D + 1) / 2), in NumPy or JAX.

    The upper triangle is read row by row, with entries off the diagonal times sqrt(2). Inner products are
    thereby kept, so an isotropic Gaussian over the D^2 entries is isotropic over the packed vector too.

    Examples
    --------
    >>> import numpy as np
    >>> pack(np.array([[1.0, 1.0], [1.0, 3.0]])).round(3)
    array([1.   , 1.414, 3.   ])
    """
    return Packing(matrix.shape[-1]).pack(matrix)


def unpack(vector: Values) -> Values:
    """Turn packed vectors (..., D (D + 1) / 2) back into symmetric matrices (..., D, D).

    Examples
    --------
    >>> import numpy as np
    >>> unpack(np.array([1.0, np.sqrt(2), 3.0]))
    array([[1., 1.],
           [1., 3.]])
    """
    return Packing(math.isqrt(2 * vector.shape[-1])).unpack(vector)


def pack_outer(a: Values) -> Values:
    """Return pack(a a') for each row of a (n, D), so that a' A a = pack_outer(a) @ pack(A)."""
    layout = Packing(a.shape[-1])
    return cast(Values, a[..., layout.rows] * a[..., layout.columns] * layout.scale)


def quadratic_form(a: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return a' A a for each row of a."""
    return row_dot(a @ matrix, a)


def row_dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...d,...d->...", a, b)


def tapered_factor(matrix: np.ndarray) -> np.ndarray:
    """Return L (D, D) such that L' L is the matrix with its negative eigenvalues zeroed (section V-A)."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.sqrt(np.maximum(values, 0))).T


def unit_rows(rows: np.ndarray, mapped: np.ndarray) -> np.ndarray:
    """Divide each row by the length of its image in `mapped`."""
    return rows / np.sqrt(np.maximum(row_dot(mapped, mapped), SHORTEST))[:, None]


def angle_terms(offsets: np.ndarray, y: np.ndarray, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a and b, where a small change E in the matrix moves these squared distances by a'Ea - b'Eb.

    The rows y and y + offsets (n, D) have unit length under the matrix, and are brought back to it.
    """
    share = np.clip(distances / 4, 0, 1)[:, None]
    return np.sqrt(1 - share) * offsets, np.sqrt(share) * (2 * y + offsets)


def contrast_variance(a: np.ndarray, b: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Return the sum over entries of `variances` (D, D) times (aa' - bb')^2, for each row of a and b."""
    return (row_dot((a + b) ** 2 @ variances, (a - b) ** 2) + quadratic_form(a * a - b * b, variances)) / 2


def principal_factor(
    matrix: np.ndarray, rows: np.ndarray, n_components: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the tapered matrix's root L (n_components, D), ordered by the variance of the mapped rows.

    If that cuts the root short, also return the projection Q (D, D) with L' L = Q' tapered Q.
    """
    root = tapered_factor(matrix)
    axes = np.linalg.eigh(root @ (rows.T @ rows) @ root.T)[1][:, ::-1]
    factor = with_fixed_signs(axes.T @ root, n_components)
    if n_components is None or n_components >= len(factor):
        return factor, None
    return factor[:n_components], np.linalg.pinv(factor, rtol=1e-8)[:, :n_components] @ factor[:n_components]


def with_fixed_signs(factor: np.ndarray, n_rows: int | None) -> np.ndarray:
    """Also pad it to `n_rows` with zeros, since the data may span fewer dimensions than were asked for."""
    signs = np.sign(factor[np.arange(len(factor)), np.abs(factor).argmax(axis=1)])
    return np.pad(factor * signs[:, None], ((0, max((n_rows or 0) - len(factor), 0)), (0, 0)))


class Factored(NamedTuple):
    """The matrix factor' factor + isotropy I, for a factor (rank, D).

    With `weights` (people, rank), each person puts their own on the factor's rows.
    """

    factor: "Array"
    isotropy: "Array | None" = None
    weights: "Array | None" = None


Metric: TypeAlias = "Array | Factored"


def as_matrix(metric: Metric) -> "Array":
    if not isinstance(metric, Factored):
        return metric
    import jax.numpy as jnp

    matrix = jnp.matmul(metric.factor.T, metric.factor, precision="highest")
    return matrix if metric.isotropy is None else matrix + metric.isotropy * np.eye(len(matrix))
