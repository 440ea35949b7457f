"""Distances between rows that may be incomplete, over both the metric and what the rows could be.

If a difference is Gaussian in the map, with the mean d and the covariance G'G, its squared length has the
mean |d|^2 + |G|^2 and the variance 4 |G d|^2 + 2 |G G'|^2.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import gammaincinv, ndtr

from bayesdml._checks import as_generator, check_integer
from bayesdml._types import RandomState
from bayesdml.features.incomplete import GaussianRows, incomplete_sets
from bayesdml.numerics.blocks import blocks
from bayesdml.queries.distances import DistanceDistribution, Pairs, Predictive

_TINY = 1e-100


def _squares(stack: np.ndarray) -> np.ndarray:
    return np.einsum("nij,nij->n", stack, stack)


class WorkingDistances(DistanceDistribution):
    """The same, for rows in the working space. A single one is paired with every row of the other side."""

    def __init__(
        self, predictive: Predictive, A: GaussianRows, B: GaussianRows, all_pairs: bool = False
    ) -> None:
        self._predictive, self._rows = predictive, (A, B)
        self._measure((len(A), len(B)) if all_pairs else np.broadcast_shapes(len(A), len(B)))
        self._is_open = np.zeros(self.mean.shape, dtype=bool)
        if A.are_complete and B.are_complete:
            return
        A, B, mean, std = (
            predictive.in_map(A),
            predictive.in_map(B),
            self.mean.reshape(-1),
            self.std.reshape(-1),
        )
        for block in blocks(mean.size, 4):
            first, second = self._ends(block)
            for at, sides in incomplete_sets((A, first), (B, second)):
                roots, offsets = np.concatenate(sides, axis=1), A.means[first[at]] - B.means[second[at]]
                variance = 4 * _squares(roots @ offsets[..., None]) + 2 * _squares(roots @ roots.mT)
                at = block.start + at
                # The metric is taken to be as unsure of the unknown part as of the known one.
                relative = np.minimum(std[at] / (mean[at] + _TINY), 1)
                mean[at] += _squares(roots)
                std[at] = np.sqrt(variance + (relative * mean[at]) ** 2)
                self._is_open.flat[at] = variance > 0

    def _ends(self, block: slice) -> tuple[np.ndarray, np.ndarray]:
        numbers, (A, B) = np.arange(block.start, block.stop), self._rows
        return (numbers // len(B) if self.mean.ndim == 2 else numbers % len(A)), numbers % len(B)

    def _blocks(self) -> Iterator[tuple[slice, Pairs]]:
        A, B = (each.means for each in self._rows)
        for block in blocks(self.mean.size, A.shape[1]):
            first, second = self._ends(block)
            yield block, self._predictive.pairs(A[first] - B[second], partial(B.take, second, axis=0))

    def interval(self, probability: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Where rows are incomplete, it is that of a gamma distribution, as for a sum of squares."""
        ends, mean, std = super().interval(probability), self.mean[self._is_open], self.std[self._is_open]
        for end, level in zip(ends, (1 - probability, 1 + probability), strict=True):
            end[self._is_open] = gammaincinv((mean / std) ** 2, level / 2) * std**2 / mean
        return ends

    def sample(self, n: int = 1, random_state: RandomState = None) -> np.ndarray:
        if not self._is_open.any():
            return super().sample(n, random_state)
        rng = as_generator(random_state)
        draws = [
            self.under(each.mT @ each, rng)
            for each in self._predictive.posterior.roots(check_integer("n", n), rng)
        ]
        return np.concatenate(draws).reshape(n, *self.mean.shape)

    def under(self, metrics: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the distances (draws, n) under metrics (draws, D, D), each with the rows drawn anew."""
        result = np.empty((len(metrics), self.mean.size))
        for some in blocks(len(metrics), sum(each.means.size for each in self._rows) // 8):
            A, B = (each.draws(some.stop - some.start, rng) for each in self._rows)
            for block in blocks(self.mean.size, len(A) * A.shape[2]):
                first, second = self._ends(block)
                result[some, block] = self._predictive.each_under_its_own(
                    metrics[some], A[:, first], B[:, second]
                )
        return result


def closer_if_incomplete(
    predictive: Predictive, *rows: GaussianRows
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield positions with an incomplete Q, A or B, and the probability that Q is closer to A than to B.

    It is that of a normal lead with the exact mean and variance, which it is if only Q is incomplete.
    """
    numbers = np.arange(max(map(len, rows)))
    for at, (of_q, of_a, of_b) in incomplete_sets(
        *((predictive.in_map(each), numbers % len(each)) for each in rows)
    ):
        Q, A, B = (each.means[at % len(each)] for each in rows)
        first, second = (predictive.pairs(Q - each, each.view) for each in (A, B))
        variance = predictive.variance_of_lead(first, second) + 4 * _squares(
            of_q @ predictive.mapped(A - B)[..., None]
        )
        for own, roots in ((A, of_a), (B, of_b)):
            crossed = _squares(roots @ predictive.mapped(Q - own)[..., None]) + _squares(roots @ of_q.mT)
            variance += 4 * crossed + 2 * _squares(roots @ roots.mT)
        lead = second.mean + _squares(of_b) - first.mean - _squares(of_a)
        yield at, ndtr(lead / np.sqrt(variance + _TINY))
