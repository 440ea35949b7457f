"""From a learned matrix to the linear map that `transform` applies."""

import numpy as np

from bayesdml.numerics.symmetric import tapered_factor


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
