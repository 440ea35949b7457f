"""Given the latent scales, the packed matrix is Gaussian (Eqs. 32 to 34). Gibbs and CAVI share that step.

A triplet's x is the difference of two edges' packed outer products. Sums over an anchor's k m triplets are
taken over its k + m edges, which saves that ratio in both time and memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky

from bayesdml._checks import check_memory
from bayesdml.inference.problem import Problem
from bayesdml.models.likelihoods import margin
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import pack, pack_outer, packed_size, row_dot


class Group(NamedTuple):
    """Some anchors' packed edges, near (n, k, P) and far (n, m, P), and their triplets' weights (n, k, m)."""

    near: np.ndarray
    far: np.ndarray
    weights: np.ndarray

    def margins(self, gamma: np.ndarray) -> np.ndarray:
        """Return u (n, k, m)."""
        near, far = ((_flat(edges) @ gamma).reshape(edges.shape[:2]) for edges in (self.near, self.far))
        return np.asarray(margin(near[:, :, None], far[:, None, :]))

    def margin_variances(self, factor: np.ndarray) -> np.ndarray:
        """Return the variance of u (n, k, m) when gamma has the covariance factor @ factor.T."""
        near, far = ((_flat(edges) @ factor).reshape(edges.shape) for edges in (self.near, self.far))
        own = row_dot(near, near)[:, :, None] + row_dot(far, far)[:, None, :]
        return np.maximum(own - 2 * (near @ far.mT), 0)

    def sums(self, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums of c x (P,) and of c x x' (P, P), for coefficients c (n, k, m)."""
        of_near, of_far = np.einsum("nkm->nk", c), np.einsum("nkm->nm", c)
        near, far = _flat(self.near), _flat(self.far)
        second = near.T @ _flat(of_near[:, :, None] * self.near - (2 * c) @ self.far)
        second += far.T @ _flat(of_far[:, :, None] * self.far)
        return of_near.ravel() @ near - of_far.ravel() @ far, (second + second.T) / 2


def _flat(edges: np.ndarray) -> np.ndarray:
    return edges.reshape(-1, edges.shape[-1])


class Conjugate:
    """A problem's triplets as linear functions of the packed matrix, in groups that fit in the cache."""

    def __init__(self, problem: Problem, backend: str) -> None:
        size = packed_size(problem.n_dims)
        check_memory(
            f"The triplet features of inference={backend!r}",
            (problem.triplets.targets.size + problem.triplets.impostors.size) * size,
            "Lower max_dims, n_targets or n_impostors, fit on fewer rows, or use inference='laplace'",
        )
        self.groups = list(_groups(problem))
        self._prior_precision = np.eye(size) / problem.prior_variance
        self._fixed_pull = pack(problem.prior_mean) / problem.prior_variance
        for group in self.groups:
            self._fixed_pull -= group.sums(group.weights)[0]

    def gaussian(
        self, curvatures: list[np.ndarray], slope: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean (P,) and the upper Cholesky root (P, P) of the precision.

        `curvatures` holds w^2 / lambda for each group: the augmentation applies to the weighted margin w u.
        `slope` (P,) is that of any further linear term in the negative log density.
        """
        pull, precision = self._fixed_pull - slope, self._prior_precision.copy()
        for group, curvature in zip(self.groups, curvatures, strict=True):
            first, second = group.sums(curvature)
            pull -= first
            precision += second
        try:
            root = cholesky(precision)
        except ValueError:
            raise FloatingPointError(
                "The conditional precision is not positive definite to working accuracy. Lower "
                "prior_variance or triplet_weight, look for extreme outliers in X, or use inference='svi'."
            ) from None
        return cho_solve((root, False), pull), root


def _groups(problem: Problem) -> Iterator[Group]:
    anchors, targets, impostors, weights = problem.triplets
    rows = problem.rows.astype(float)
    per_anchor = (targets.shape[1] + impostors.shape[1]) * min(packed_size(problem.n_dims), 64)
    for block in blocks(len(anchors), 4 * (per_anchor + weights[0].size)):
        near, far = (
            np.ascontiguousarray(pack_outer(rows[anchors[block], None] - rows[ends[block]]))
            for ends in (targets, impostors)
        )
        yield Group(near, far, weights[block].astype(float))
