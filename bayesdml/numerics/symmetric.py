"""Symmetric matrices: packing them into vectors, and tapering them to positive semi-definite."""

import math
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np

if TYPE_CHECKING:
    from bayesdml._types import Array

Values = TypeVar("Values", bound="Array")
SHORTEST = 1e-12  # squared length, in working units: a row at the centre has no angle, and stays there


def packed_size(n_dims: int) -> int:
    return n_dims * (n_dims + 1) // 2


# Not cached: JAX remembers an array by identity, with the precision in which it first met it.
def _layout(n_dims: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, columns = np.triu_indices(n_dims)
    position = np.zeros((n_dims, n_dims), dtype=np.int32)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return rows, columns, np.where(rows == columns, 1.0, math.sqrt(2)), position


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
    rows, columns, scale, _ = _layout(matrix.shape[-1])
    return cast(Values, matrix[..., rows, columns] * scale)


def unpack(vector: Values) -> Values:
    """Turn packed vectors (..., D (D + 1) / 2) back into symmetric matrices (..., D, D).

    Examples
    --------
    >>> import numpy as np
    >>> unpack(np.array([1.0, np.sqrt(2), 3.0]))
    array([[1., 1.],
           [1., 3.]])
    """
    _, _, scale, position = _layout(math.isqrt(2 * vector.shape[-1]))
    return cast(Values, (vector / scale)[..., position])


def pack_outer(a: Values) -> Values:
    """Return pack(a a') for each row of a (n, D), so that a' A a = pack_outer(a) @ pack(A)."""
    rows, columns, scale, _ = _layout(a.shape[-1])
    return cast(Values, a[..., rows] * a[..., columns] * scale)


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
