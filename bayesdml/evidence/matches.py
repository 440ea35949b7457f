"""Matches alone: pairs of a row and its match, with no word on which rows differ."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesdml._types import Features
from bayesdml.evidence.base import Design, Evidence
from bayesdml.evidence.classes import POOL_ROWS, checked_pools, roles_of
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.reading import read_indices, read_weights
from bayesdml.features.scaling import Scorer
from bayesdml.features.screening import exact_copies
from bayesdml.features.space import Mapped
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import Softmax
from bayesdml.numerics.comparisons import Pools, Trials


@dataclass(frozen=True, eq=False)
class Matches(Evidence):
    """pairs[i, 0] chooses pairs[i, 1] among other rows, `weights[i]` times."""

    pairs: np.ndarray
    weights: np.ndarray
    n_rows: int

    noun, fewest = "matches", 25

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

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.weights))

    def as_arguments(self) -> dict[str, Any]:
        return {"similar": self.pairs, "weights": self.weights}

    def likelihood_under(
        self, given: Likelihood | None, noise: float | None, is_angular: bool, is_general: bool
    ) -> Likelihood:
        if not (likelihood := given or Softmax()).takes_pools:
            raise ValueError(
                f"Matches alone are choices among many rows, which {likelihood!r} cannot weigh. Leave "
                "likelihood at 'auto', or give dissimilar pairs too."
            )
        return likelihood if noise is None else likelihood.with_noise(noise) or likelihood

    def comparisons(
        self, mapped: Mapped, likelihood: Likelihood, design: Design, rng: np.random.Generator
    ) -> Pools:
        return pools_of_matches(self, rng, design.weight, exact_copies(mapped.searched))

    def subset(self, part: np.ndarray) -> "Matches":
        inside = Trials(self.pairs[:, None], self.weights[:, None], self.weights, {}).among(part)
        return Matches(inside.pairs[:, 0], inside.weights, len(part))

    def scorer(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Scorer:
        others = np.column_stack([self.pairs[:, 0], rng.permutation(self.pairs[:, 1])])
        trials = Trials.of_choices(np.stack([self.pairs, others], axis=1), 1, self.weights)
        return Judgements(trials).scorer(X, centre, rng)


def pools_of_matches(
    matches: Matches,
    rng: np.random.Generator,
    weight: float | None = None,
    first_copy: np.ndarray | None = None,
) -> Pools:
    """The alternatives are other matches' second rows, and rows in no match, but never a joined row.

    Each row's `first_copy` stands for it, so that a repeated answer is not its own rival.
    """
    rows = np.arange(matches.n_rows) if first_copy is None else first_copy
    matches = replace(matches, pairs=rows[matches.pairs])
    order, families, pools = rng.permutation(np.flatnonzero(matches.weights)), matches.units(), []
    unmatched = np.setdiff1d(rows, matches.pairs)
    for part in np.array_split(order, max(1, -(-len(order) // POOL_ROWS))):
        anchors, partners = matches.pairs[part].T
        options = np.unique(partners)
        n_others = min(len(unmatched), max(POOL_ROWS - len(options), len(options) // 2))
        options = np.append(options, rng.choice(unmatched, n_others, replace=False))
        is_stranger = np.not_equal.outer(families[anchors], families[options])
        roles = roles_of(np.equal.outer(partners, options), is_stranger)
        pools.append(Pools(anchors, options, roles, (weight or 1) * matches.weights[part]))
    return checked_pools(pools, "the matches join every row to every other, so none is an alternative")
