"""Two-way judgements: triplets, quadruplets, and similar and dissimilar pairs."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayesdml.evidence.judgements import Judgements, read_weights, refuse
from bayesdml.evidence.reading import read_indices
from bayesdml.numerics.pairs import balanced_trials
from bayesdml.numerics.trials import Trials


class TripletJudgements(Judgements):
    @classmethod
    def read(cls, n_rows: int, *, triplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices = read_indices(triplets, n_rows, 3, "triplets")
        advice = "in (anchor, closer, farther), the last two rows must differ"
        refuse(indices[:, 1] == indices[:, 2], "triplets", indices, advice)
        counts = read_weights(weights, len(indices), "triplet")
        layout = np.array([[0, 1], [0, 2]])
        return cls(Trials.of_choices(indices[:, layout], 1, counts), layout=layout)


class QuadrupletJudgements(Judgements):
    @classmethod
    def read(cls, n_rows: int, *, quadruplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices = read_indices(quadruplets, n_rows, 4, "quadruplets")
        near, far = indices[:, :2], indices[:, 2:]
        advice = "in (a, b, c, d), the farther pair (c, d) must not be the pair (a, b)"
        refuse((np.sort(near) == np.sort(far)).all(axis=1), "quadruplets", indices, advice)
        counts = read_weights(weights, len(indices), "quadruplet")
        return cls(Trials.of_choices(indices.reshape(-1, 2, 2), 1, counts), layout=np.array([[0, 1], [2, 3]]))


class PairJudgements(Judgements):
    @classmethod
    def read(
        cls,
        n_rows: int,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        if similar is None or dissimilar is None:
            raise ValueError(
                "Give both similar and dissimilar pairs, or for matches alone only similar and weights."
            )
        alike = read_indices(similar, n_rows, 2, "similar")
        unlike = read_indices(dissimilar, n_rows, 2, "dissimilar")
        refuse(unlike[:, 0] == unlike[:, 1], "dissimilar", unlike, "a row is at distance 0 from itself")
        counts = read_weights(weights, len(alike) + len(unlike), "similar pair, then each dissimilar pair")
        return cls(balanced_trials(alike, unlike)._replace(weights=counts), layout=np.array([[0, 1]]))

    def judged_pairs(self) -> np.ndarray:
        return np.c_[self.trials.pairs[:, 0], self.trials.answers][self.trials.weights > 0]

    def arguments_at(self, given: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
        some = self.trials.take(chosen)
        pairs = {
            name: some.pairs[some.answers[:, 0] == answer, 0]
            for answer, name in enumerate(("dissimilar", "similar"))
        }
        return super().arguments_at({name: given[name] for name in given.keys() - pairs}, chosen) | pairs
