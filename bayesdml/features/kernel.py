"""The Gaussian kernel, and features whose dot products approximate it."""

import numpy as np
from scipy.linalg import solve_triangular

from bayesdml.numerics.symmetric import row_dot

_JITTER = 1e-6  # keeps the landmarks' kernel invertible when they are close together


def similarities(rows: np.ndarray, landmarks: np.ndarray, gamma: float) -> np.ndarray:
    exponents = rows @ (2 * gamma * landmarks.T)
    exponents -= gamma * row_dot(rows, rows)[:, None]
    exponents -= gamma * row_dot(landmarks, landmarks)
    return np.exp(np.clip(exponents, -60, 0, out=exponents), out=exponents)


def nystroem_map(landmarks: np.ndarray, gamma: float) -> np.ndarray:
    """Return W (m, m) such that similarities @ W are features whose dot products approximate the kernel."""
    identity = np.eye(len(landmarks))
    root = np.linalg.cholesky(similarities(landmarks, landmarks, gamma) + _JITTER * identity)
    return solve_triangular(root, identity, lower=True).T
