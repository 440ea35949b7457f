"""The fast pass over choices: their log likelihood, its gradient and a sample of its curvature, in NumPy.

A batch maps each of its rows once, so a pass costs O(N D^2 + N b D) for N anchors with b options each.
"""

import copy
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import entr

from bayesdml.models.priors import USUAL_SPREAD
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import CHOSEN, Outcomes, Pools, Trials
from bayesdml.numerics.symmetric import SHORTEST, row_dot

_BATCHES_AT_ONCE = 8  # each returns a (D, D) matrix
_UNOFFERED = np.float32(1e30)


class Scalars(NamedTuple):
    """What multiplies every squared distance, the lapse rate, and what a lone pair is compared with."""

    scale: float
    lapse_rate: float
    threshold: float


class Batch:
    """Some trials, whose pairs are (first, second) among `rows`: a pool's (a, 1) and (b,), or else (t, m)."""

    def __init__(self, first: np.ndarray, second: np.ndarray, roles: np.ndarray, weights: np.ndarray) -> None:
        self.rows, local = np.unique(np.append(first, second), return_inverse=True)
        self.first, self.second = (
            local[: first.size].reshape(first.shape),
            local[first.size :].reshape(second.shape),
        )
        self.is_pool, self.roles = second.ndim == 1, roles
        self.anchors, self.options = np.nonzero((roles == CHOSEN) & (weights[:, None] > 0))
        self.weights = weights[self.anchors] / np.bincount(self.anchors)[self.anchors]
        self.chance = 1 / np.count_nonzero(roles, axis=1)[self.anchors]

    def distances(self, rows: np.ndarray, mapped: np.ndarray) -> np.ndarray:
        norms = row_dot(rows, mapped)
        if self.is_pool:
            distances = (-2 * mapped[self.first[:, 0]]) @ rows[self.second].T
        else:
            distances = -2 * row_dot(mapped[self.first], rows[self.second])
        distances += norms[self.first]
        distances += norms[self.second]
        return distances

    def softmax(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the offered options' shares, in place of the logits, and the log of each line's total."""
        logits -= _UNOFFERED * (self.roles == 0)
        logits -= (peaks := logits.max(axis=1))[:, None]
        shares = np.exp(np.maximum(logits, -60, out=logits), out=logits)  # smaller ones are slow denormals
        shares /= (totals := shares.sum(axis=1))[:, None]
        return shares, peaks + np.log(totals, dtype=float)

    def crossed(self, slopes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return, for each row, the sum of the slopes times the second rows of the pairs that it leads."""
        if not self.is_pool:
            ends = self.first.ravel(), self.second.ravel()
            return sparse.csr_array((slopes.ravel(), ends), (len(rows), len(rows))) @ rows
        leads = np.ones(len(slopes), slopes.dtype), (self.first[:, 0], np.arange(len(slopes)))
        return sparse.csr_array(leads, (len(rows), len(slopes))) @ (slopes @ rows[self.second])

    def degrees(self, slopes: np.ndarray) -> np.ndarray:
        sums = (slopes.sum(axis=1), slopes.sum(axis=0)) if self.is_pool else (slopes, slopes)
        return np.bincount(np.append(self.first, self.second), np.append(*sums), len(self.rows))


def drawn_options(shares: np.ndarray, rng: np.random.Generator, count: int) -> list[np.ndarray]:
    """Draw a position on each line, in proportion to its shares, `count` times."""
    below = np.cumsum(shares, axis=1)
    return [(below < rng.random((len(below), 1)) * below[:, -1:]).sum(axis=1) for _ in range(count)]


class _Choices(NamedTuple):
    """Each option's probability without lapses. For each trial, the chosen option's probability without and
    with them."""

    shares: np.ndarray
    attentive: np.ndarray
    proba: np.ndarray


class ChoicePass:
    BATCH: ClassVar[type[Batch]] = Batch
    THIRD_SITE: ClassVar[str] = "threshold"  # the likelihood's name for the last of the scalars
    SHARPENING = np.array([2, 0, 0])  # the curvature in the matrix grows as these powers of the scalars

    def __init__(self, rows: np.ndarray, comparisons: Pools | Outcomes | Trials, is_angular: bool) -> None:
        self.rows, self.is_angular = rows, is_angular
        self.batches = [self.BATCH(*each) for each in comparisons.batches()]
        self.dtype = np.float32 if is_angular else devices.float_type(rows)
        self.has_threshold = comparisons.are_lone_pairs
        self.total_weight = float(comparisons.weights.sum())

    @property
    def reads_third(self) -> bool:
        return self.has_threshold

    @property
    def first_spread(self) -> float:
        return USUAL_SPREAD

    def _measured(self, batch: Batch, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the batch's rows, at unit length if it is their angles that count, and their distances."""
        rows = self.rows[batch.rows].astype(self.dtype)
        mapped = rows @ matrix.astype(self.dtype, copy=False)
        if self.is_angular:
            lengths = np.sqrt(np.maximum(row_dot(rows, mapped), SHORTEST))[:, None]
            rows /= lengths
            mapped /= lengths
        return rows, batch.distances(rows, mapped)

    def _choices(self, batch: Batch, distances: np.ndarray, scalars: Scalars) -> _Choices:
        logits = distances * self.dtype(-scalars.scale)
        if self.has_threshold:
            logits = np.column_stack([np.full(len(logits), -scalars.threshold, self.dtype), logits])
        chosen = logits[batch.anchors, batch.options].astype(float)
        shares, log_totals = batch.softmax(logits)
        attentive = np.exp(np.maximum(chosen - log_totals[batch.anchors], -600))
        proba = (1 - scalars.lapse_rate) * attentive + scalars.lapse_rate * batch.chance
        return _Choices(shares, attentive, proba)

    def _slopes(
        self, batch: Batch, distances: np.ndarray, scalars: Scalars
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the batch's loss, and its gradients in the scaled distances and in the scalars (3,)."""
        slopes, attentive, proba = self._choices(batch, distances, scalars)
        pulls = batch.weights * (1 - scalars.lapse_rate) * attentive / proba
        slopes *= -np.bincount(batch.anchors, pulls, len(slopes)).astype(self.dtype)[:, None]
        slopes[batch.anchors, batch.options] += pulls
        of_threshold, slopes = slopes[:, : -distances.shape[1]].sum(), slopes[:, -distances.shape[1] :]
        of_lapses = batch.weights @ ((attentive - batch.chance) / proba)
        of_scalars = np.array([row_dot(slopes, distances).sum(dtype=float), of_lapses, of_threshold])
        return -batch.weights @ np.log(proba), slopes, of_scalars

    def discounted(self, matrix: np.ndarray, scalars: Scalars) -> "ChoicePass":
        """Return it with each pool's trials weighted by their probability of being no lapse."""
        result = copy.copy(self)
        result.batches = list(map(copy.copy, self.batches))
        for batch in filter(lambda each: each.is_pool, result.batches):
            _, attentive, proba = self._choices(batch, self._measured(batch, matrix)[1], scalars)
            batch.weights = batch.weights * (1 - scalars.lapse_rate) * attentive / proba
        return result

    def loss_of_guessing(self) -> float:
        """Return the loss if every option is as likely, or for lone pairs, as likely as it is common."""
        if not self.has_threshold:
            return -sum(batch.weights @ np.log(batch.chance) for batch in self.batches)
        counts = sum(np.bincount(batch.options, batch.weights, 2) for batch in self.batches)
        return float(self.total_weight * entr(counts / self.total_weight).sum())

    def loss_of_scalars(self, matrix: np.ndarray) -> Callable[[Scalars], tuple[float, np.ndarray]]:
        """Return `loss` and its gradient (3,) with this matrix fixed."""
        measured = [(batch, self._measured(batch, matrix)[1]) for batch in self.batches]

        def loss(scalars: Scalars) -> tuple[float, np.ndarray]:
            # The slopes are dropped at once, since together they are as large as the distances.
            values, gradients = zip(*(self._slopes(*each, scalars)[::2] for each in measured), strict=True)
            return sum(values), np.sum(gradients, axis=0)

        return loss

    def loss(self, matrix: np.ndarray, scalars: Scalars) -> tuple[float, np.ndarray, np.ndarray]:
        """Return minus the log likelihood, and its gradients in the matrix (D, D) and in the scalars (3,)."""
        narrow: np.ndarray = matrix.astype(self.dtype)

        def of_batch(batch: Batch) -> tuple[float, np.ndarray, np.ndarray]:
            rows, distances = self._measured(batch, narrow)
            value, slopes, of_scalars = self._slopes(batch, distances, scalars)
            degrees = batch.degrees(slopes * (1 - distances / 2) if self.is_angular else slopes)
            half = rows.T @ (degrees.astype(self.dtype)[:, None] / 2 * rows - batch.crossed(slopes, rows))
            return value, half, of_scalars

        value, half, of_scalars = 0.0, np.zeros(matrix.shape), np.zeros(3)
        for first in range(0, len(self.batches), _BATCHES_AT_ONCE):
            for found in devices.in_parallel(of_batch, self.batches[first : first + _BATCHES_AT_ONCE]):
                value, half, of_scalars = value + found[0], half + found[1], of_scalars + found[2]
        return value, scalars.scale * (half + half.T), of_scalars

    def _sampled(self, most: int) -> list[Batch]:
        return self.batches[:: -(-sum(len(each.roles) for each in self.batches) // most)]

    def thinning(self, most: int) -> float:
        """Return how many anchors each one of `contrasts` stands for."""
        return sum(len(each.roles) for each in self.batches) / sum(
            len(each.roles) for each in self._sampled(most)
        )

    def contrasts(
        self, matrix: np.ndarray, scalars: Scalars, most: int, axes: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return two sets of differences (a, b) along the axes, each (n, D), for about `most` anchors.

        The sum of x x', for x = aa' - bb', estimates their Fisher information in the scaled matrix. That is a
        variance over options, and so a sum over pairs of them: the likeliest and another, or two others.
        """
        rng, parts = np.random.default_rng(0), []
        for batch in self._sampled(most):
            rows, distances = self._measured(batch, matrix)
            shares, attentive, proba = self._choices(batch, distances, scalars)
            attended = batch.weights * (1 - scalars.lapse_rate) * attentive / proba
            anchors, best = np.arange(len(shares)), shares.argmax(axis=1)
            weights, top = np.bincount(batch.anchors, attended, len(shares)), shares[anchors, best]
            shares[anchors, best] = 0
            one, other = drawn_options(shares, rng, 2)
            first, second = (np.broadcast_to(each, distances.shape) for each in (batch.first, batch.second))
            # The threshold, before the pairs, has no difference.
            at = np.array([best, one, one, other]) - self.has_threshold
            sizes = np.repeat(weights * [top * (1 - top), (1 - top) ** 2 / 2], 2, axis=0) ** 0.25 * (at >= 0)
            rows = rows @ axes
            parts.append(
                (rows[first[anchors, at]] - rows[second[anchors, at]]) * sizes[..., None].astype(self.dtype)
            )
        a, b, c, d = np.concatenate(parts, axis=1)
        return [(a, b), (c, d)]

    def hits(self, matrix: np.ndarray) -> np.ndarray:
        """Return whether each trial's chosen option is its nearest.

        A lone pair scores the share of the pairs with the other answer that lie on the right side of it.
        """
        measured = [(batch, self._measured(batch, matrix)[1]) for batch in self.batches]
        if not self.has_threshold:
            nearest = (np.where(batch.roles != 0, each, np.inf).argmin(axis=1) for batch, each in measured)
            return np.concatenate(
                [at[batch.anchors] == batch.options for batch, at in zip(self.batches, nearest, strict=True)]
            )
        distances = np.concatenate([each[batch.anchors, 0] for batch, each in measured])
        is_similar = np.concatenate([batch.options == 1 for batch in self.batches])
        near, far = np.sort(distances[is_similar]), np.sort(distances[~is_similar])
        below_far, above_near = (
            1 - np.searchsorted(far, distances) / max(len(far), 1),
            np.searchsorted(near, distances) / max(len(near), 1),
        )
        return np.where(is_similar, below_far, above_near)
