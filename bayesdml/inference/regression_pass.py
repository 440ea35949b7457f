"""The fast pass over outcomes. It differs from that over choices only in what the options' shares predict."""

from typing import Any

import numpy as np

from bayesdml.inference.choice_pass import Batch, ChoicePass, Scalars, drawn_options
from bayesdml.models.likelihoods import TARGET_FREEDOM
from bayesdml.numerics.symmetric import row_dot


class OutcomeBatch(Batch):
    def __init__(self, *pool: np.ndarray) -> None:
        first, second, is_neighbour, weights, self.values = pool
        super().__init__(first, second, -is_neighbour.view(np.int8), weights)
        self.weights = weights

    def predicted(self, distances: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Return what each row's neighbours predict (a,), and its slopes (a, a) in the scaled distances."""
        shares = self.softmax(distances * distances.dtype.type(-scale))[0]
        expected = shares @ (values := self.values.astype(shares.dtype))
        shares *= expected[:, None] - values
        return expected, shares


class RegressionPass(ChoicePass):
    BATCH, THIRD_SITE = OutcomeBatch, "precision"
    SHARPENING = np.array([2, 0, 1])

    @property
    def reads_third(self) -> bool:
        return True

    @property
    def first_spread(self) -> float:
        """Slices miss what is not monotone, and from a narrow start the evidence never finds it."""
        return 1.5 / self.rows.shape[1] ** 0.5

    def _slopes(
        self, batch: Any, distances: np.ndarray, scalars: Scalars
    ) -> tuple[float, np.ndarray, np.ndarray]:
        (scale, _, precision), total = scalars, batch.weights.sum(dtype=float)
        expected, slopes = batch.predicted(distances, scale)
        errors = expected - batch.values.astype(float)
        pulls = batch.weights * errors * (TARGET_FREEDOM + 1) / (TARGET_FREEDOM + precision * errors**2)
        slopes *= (precision * pulls).astype(self.dtype)[:, None]
        misses = (TARGET_FREEDOM + 1) * np.log1p(precision * errors**2 / TARGET_FREEDOM) - np.log(precision)
        of_scale = row_dot(slopes, distances).sum(dtype=float)
        of_precision = (pulls @ errors - total / precision) / 2
        return batch.weights @ misses / 2, slopes, np.array([of_scale, 0, of_precision])

    def contrasts(
        self, matrix: np.ndarray, scalars: Scalars, most: int, axes: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """A prediction's gradient sums its neighbours' dd', with slopes of either sign that cancel.

        So one neighbour of each sign stands for all, at the size that their sum would have.
        """
        rng, parts = np.random.default_rng(0), []
        information = scalars.threshold * (TARGET_FREEDOM + 1) / (TARGET_FREEDOM + 3)
        batch: Any
        for batch in self._sampled(most):
            rows, distances = self._measured(batch, matrix)
            slopes = batch.predicted(distances, scalars.scale)[1]
            sizes = (information * batch.weights * row_dot(slopes, slopes) / 2) ** 0.25
            at = np.concatenate([drawn_options(np.maximum(sign * slopes, 0), rng, 1) for sign in (1, -1)])
            rows = rows @ axes
            parts.append((rows[batch.second] - rows[batch.second[at]]) * sizes[:, None].astype(self.dtype))
        a, b = np.concatenate(parts, axis=1)
        return [(a, b)]
