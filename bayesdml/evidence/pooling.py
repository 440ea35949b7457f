"""Dealing classes or matches into pools, where each row chooses among a sample of the others."""

import numpy as np
import pandas as pd

from bayesdml.evidence.base import NoComparisonsError
from bayesdml.evidence.classes import Classes, weight_beside_classes
from bayesdml.evidence.matches import Matches
from bayesdml.numerics.comparisons import ALTERNATIVE, CHOSEN, Pools

_POOL_ROWS = 600  # a pass takes time in proportion to this
_CLASSMATES = 20  # rows of a class that are dealt together, so that with many classes they still meet
# Rows of known classes repeat each other, so more add time and next to nothing that new rows need.
_MOST_ROWS = 6000


def pools_of_classes(classes: Classes, rng: np.random.Generator, weight: float | None = None) -> Pools:
    """A row chooses each classmate of another group. It counts by the probability of its class."""
    rows = rng.permutation(np.flatnonzero(classes.labels >= 0))
    codes = pd.factorize(classes.labels[rows])[0]
    rank = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    # Each class is spread evenly over the pools, a bundle at a time.
    n_bundles = np.maximum(np.bincount(codes) // _CLASSMATES, 1)[codes]
    turn = (rank % n_bundles + rng.random(codes.max() + 1)[codes]) / n_bundles
    rows = rows[np.argsort(turn, kind="stable")[:_MOST_ROWS]]
    weight = weight or weight_beside_classes(len(rows))
    units, pools = np.arange(len(classes.labels)) if classes.groups is None else classes.groups, []
    for pool in np.array_split(rows, -(-len(rows) // _POOL_ROWS)):
        is_classmate = np.equal.outer(classes.labels[pool], classes.labels[pool])
        is_chosen = is_classmate & np.not_equal.outer(units[pool], units[pool])
        # A class that lies within one group keeps its own rows to choose from.
        is_chosen |= is_classmate & ~is_chosen.any(axis=1, keepdims=True) & np.not_equal.outer(pool, pool)
        pools.append(Pools(pool, pool, _roles(is_chosen, ~is_classmate), weight * classes.confidence[pool]))
    return _checked(pools, "that takes a class with at least two rows, and a row of another class")


def pools_of_matches(matches: Matches, rng: np.random.Generator, weight: float | None = None) -> Pools:
    """The alternatives are other matches' second rows, and rows in no match, but never a joined row."""
    order, families, pools = rng.permutation(np.flatnonzero(matches.weights)), matches.units(), []
    unmatched = np.setdiff1d(np.arange(matches.n_rows), matches.pairs)
    for part in np.array_split(order, max(1, -(-len(order) // _POOL_ROWS))):
        anchors, partners = matches.pairs[part].T
        options = np.unique(partners)
        n_others = min(len(unmatched), max(_POOL_ROWS - len(options), len(options) // 2))
        options = np.append(options, rng.choice(unmatched, n_others, replace=False))
        roles = _roles(
            np.equal.outer(partners, options), np.not_equal.outer(families[anchors], families[options])
        )
        pools.append(Pools(anchors, options, roles, (weight or 1) * matches.weights[part]))
    return _checked(pools, "every row is joined to every other by the matches, so none is an alternative")


def _roles(is_chosen: np.ndarray, is_alternative: np.ndarray) -> np.ndarray:
    return np.int8(CHOSEN) * is_chosen + np.int8(ALTERNATIVE) * is_alternative


def _checked(pools: list[Pools], reason: str) -> Pools:
    if not (stacked := Pools.of(pools)).weights.any():
        raise NoComparisonsError(f"No choice can be formed: {reason}. Check the evidence, or add rows.")
    return stacked
