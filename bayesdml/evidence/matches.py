"""Matches alone: pairs of a row and its match, with no word on which rows differ."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.judgements import TripletJudgements, read_weights
from bayesdml.evidence.reading import read_indices
from bayesdml.features.scaling import Judge
from bayesdml.numerics.comparisons import Trials


@dataclass(frozen=True, eq=False)
class Matches(Evidence):
    """pairs[i, 0] chooses pairs[i, 1] among other rows, `weights[i]` times."""

    pairs: np.ndarray
    weights: np.ndarray
    n_rows: int

    @classmethod
    def read(cls, n_rows: int, *, similar: ArrayLike, weights: ArrayLike | None = None) -> Self:
        pairs = read_indices(similar, n_rows, 2, "similar")
        if (is_itself := pairs[:, 0] == pairs[:, 1]).any():
            raise ValueError(
                f"similar[{is_itself.argmax()}] matches a row with itself, which says nothing. Both columns "
                "are positions in X: for queries Q and answers D, stack them, and add len(Q) to the second."
            )
        return cls(pairs, read_weights(weights, len(pairs), "match"), n_rows)

    def units(self) -> np.ndarray:
        links = sparse.coo_array((self.weights, tuple(self.pairs.T)), (self.n_rows, self.n_rows)).tocsr()
        links.eliminate_zeros()
        return connected_components(links, directed=False)[1]

    def judged_pairs(self) -> np.ndarray:
        return np.c_[self.pairs, np.ones(len(self.pairs), dtype=int)][self.weights > 0]

    def subset(self, part: np.ndarray) -> "Matches":
        inside = Trials(self.pairs[:, None], self.weights[:, None], self.weights, {}).among(part)
        return Matches(inside.pairs[:, 0], inside.weights, len(part))

    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        others = np.column_stack([self.pairs[:, 0], rng.permutation(self.pairs[:, 1])])
        trials = Trials.of_choices(np.stack([self.pairs, others], axis=1), 1, self.weights)
        return TripletJudgements(trials).judge(X, centre, rng)
