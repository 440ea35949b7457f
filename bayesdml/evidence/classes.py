"""Rows whose classes are settled, and the triplets or pools that they give."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.evidence.base import Design, Evidence, NoComparisonsError
from bayesdml.features.scatter import class_root
from bayesdml.features.screening import rows_at
from bayesdml.features.space import Mapped
from bayesdml.models.base import Likelihood
from bayesdml.numerics import neighbours
from bayesdml.numerics.comparisons import ALTERNATIVE, CHOSEN, Comparisons, Pools, Triplets, euclidean_gaps
from bayesdml.numerics.symmetric import tapered_factor

# The classes' own part puts most of its variance between classes, so this multiple of it leaves neighbours at
# a squared distance of 1 to 2, and a third of the triplets inside the margin for the hinge to work on.
CLASS_MEAN_SCALE = 3.0
POOL_ROWS = 600  # a pass takes time in proportion to this
_CLASSMATES = 20  # rows of a class that are dealt together, so that with many classes they still meet
# Rows of known classes repeat each other, so more add time and next to nothing that new rows need.
MOST_POOLED = 6000
# Triplets that share an anchor are far from independent, so together they count as this many.
_ANCHOR_WEIGHT = 5.0
# Beside a prior mean from the classes they count for less, and no more in all than this many anchors' do.
# Triplets know only of near neighbours, so however many there are, they must not drown what the prior knows.
WEIGHT_BESIDE_CLASSES, _MOST_FULL_ANCHORS = 1.5, 3000
# Those may still be shared among this many, beyond which more add time and next to no steadiness.
_MOST_ANCHORS = 20_000
# A target further than this many median squared lengths has its pull capped, as an outlier's should be.
_LONG_EDGE = 10.0


@dataclass(frozen=True, eq=False)
class Classes(Evidence):
    """Per row: its class, or -1 to take no part; the probability that this is right; and its group."""

    labels: np.ndarray
    confidence: np.ndarray
    groups: np.ndarray | None = None

    is_screened = True

    def classes_of_rows(self) -> np.ndarray:
        return self.labels

    @property
    def count(self) -> int:
        return len(self.labels)

    @property
    def information(self) -> float:
        """Labels that err at a rate r among C classes carry (1 - r C / (C - 1))^2 of it."""
        doubt = 1 - self.confidence[self.labels >= 0].mean()
        return float(1 - doubt * (n := self.labels.max() + 1) / max(n - 1, 1)) ** 2

    def prior_mean(self, rows: np.ndarray, seed: int, is_on_own_axes: bool) -> np.ndarray:
        """Return a nearly Euclidean matrix plus a multiple of PLDA's."""
        if is_on_own_axes:
            return CLASS_MEAN_SCALE * np.eye(rows.shape[1])
        known, rng = self.subset(part := np.flatnonzero(self.labels >= 0)), np.random.default_rng([seed, 3])
        root = class_root(rows_at(rows, part), known.labels, known.confidence, known.groups, rng)
        return CLASS_MEAN_SCALE * root @ root.T

    def comparisons(
        self, mapped: Mapped, likelihood: Likelihood, design: Design, rng: np.random.Generator
    ) -> Comparisons:
        if likelihood.takes_pools:
            return pools_of_classes(self, rng, design.weight)
        is_adapted = mapped.class_mean is not None and design.weight is None
        sizes, most = (design.n_targets, design.n_impostors), _MOST_ANCHORS if is_adapted else None
        found = from_neighbourhoods(mapped.searched, self.labels, self.confidence, *sizes, self.groups, most)
        if not found.weights.any():
            raise NoComparisonsError(
                "No triplet can be formed: that takes a class with at least two rows, and a row of another "
                "class. Check that y holds classes rather than ids or measurements."
            )
        if mapped.class_mean is None or not is_adapted:
            return weighed(design, mapped.metric_rows, found)
        triplets = weighed(design, mapped.metric_rows, found, weight_beside_classes(len(found.anchors)))
        return drop_unsatisfiable(mapped.metric_rows @ tapered_factor(mapped.class_mean).T, triplets)

    def subset(self, part: np.ndarray) -> "Classes":
        groups = None if self.groups is None else self.groups[part]
        return Classes(self.labels[part], self.confidence[part], groups)


def weight_beside_classes(n_anchors: int) -> float:
    return WEIGHT_BESIDE_CLASSES * min(1, _MOST_FULL_ANCHORS / n_anchors)


def weighed(
    design: Design, rows: np.ndarray, triplets: Triplets, anchor_weight: float = _ANCHOR_WEIGHT
) -> Triplets:
    if design.weight is None:
        triplets = temper(rows, triplets, anchor_weight)
    else:
        triplets = triplets._replace(weights=triplets.weights * design.weight)
    if design.drop_satisfied:  # footnote 2 of the paper
        return triplets._replace(weights=triplets.weights * (1 + euclidean_gaps(rows, triplets) > 0))
    return triplets


def from_neighbourhoods(
    rows: np.ndarray,
    labels: np.ndarray,
    confidence: np.ndarray,
    n_targets: int,
    n_impostors: int,
    groups: np.ndarray | None = None,
    most_anchors: int | None = None,
) -> Triplets:
    """Pair each row's nearest classmates with its nearest rows of other classes. Label -1 takes no part.

    A triplet's weight is the probability that its three labels are right. Targets come from other `groups`
    where there are any. Beyond `most_anchors`, evenly many rows of each class are anchors.
    """
    taking_part, chosen = np.flatnonzero(labels >= 0).astype(np.int32), None
    rows, labels, confidence = (rows_at(each, taking_part) for each in (rows, labels, confidence))
    k = max(n_targets, n_impostors)  # one size, so one compilation
    targets = neighbours.nearest_of_same_class(rows, labels, k)[:, :n_targets]
    if groups is not None:
        outside = neighbours.nearest_of_same_class(rows, labels, k, groups[taking_part])[:, :n_targets]
        targets = np.where(outside[:, :1] >= 0, outside, targets)
    anchors = np.arange(len(rows))
    if most_anchors and len(rows) > most_anchors:
        by_class = np.argsort(pd.factorize(labels)[0], kind="stable")
        anchors = chosen = np.sort(by_class[np.linspace(0, len(rows) - 1, most_anchors).astype(int)])
    targets = targets[anchors]
    impostors = neighbours.nearest_of_other_class(rows, labels, k, chosen)[:, :n_impostors]
    trust = np.append(confidence, 0).astype(np.float32)  # a missing neighbour, -1, reads the 0
    weights = (trust[anchors, None] * trust[targets])[:, :, None] * trust[impostors][:, None, :]
    return Triplets(taking_part[anchors], taking_part[targets], taking_part[impostors], weights)


def drop_unsatisfiable(mapped: np.ndarray, triplets: Triplets) -> Triplets:
    """Drop the triplets that no metric near the prior mean can satisfy. `mapped` are the rows under that.

    A target that trails an impostor by a whole typical distance has a wrong label, or lies in another part
    of its class. And where classes overlap or are small, the hinge would rather have no distances at all:
    the most violated go too, until the others no longer gain by shrinking the whole metric.
    """
    near, far = (neighbours.squared_lengths(mapped, triplets.anchors, ends) for ends in triplets[1:3])
    gaps, present = near[:, :, None] - far[:, None, :], triplets.weights > 0
    limit = max(np.median(near[present.any(axis=2)]), 1)
    active = present & (gaps > -1) & (gaps <= limit)
    order = np.argsort(gaps[active])
    slopes = np.cumsum((triplets.weights[active] * gaps[active])[order])
    if len(slopes) and slopes[-1] > 0:
        limit = max(gaps[active][order[np.argmax(slopes > 0)]], 0) + 1e-9
    return triplets._replace(weights=triplets.weights * (gaps <= limit))


def temper(rows: np.ndarray, triplets: Triplets, anchor_weight: float) -> Triplets:
    """Share a fixed weight among each anchor's triplets, and bound what any one long triplet can do."""
    present = triplets.weights > 0
    if not present.any():
        return triplets
    per_anchor = np.bincount(triplets.anchors, present.sum(axis=(1, 2)))[triplets.anchors]
    share = anchor_weight / np.maximum(per_anchor, max(anchor_weight, 1))
    lengths = neighbours.squared_lengths(rows, triplets.anchors, triplets.targets)
    limit = _LONG_EDGE * max(float(np.median(lengths[present.any(axis=2)])), 1.0)
    factor = (share[:, None] * limit / np.maximum(lengths, limit)).astype(np.float32)
    return triplets._replace(weights=triplets.weights * factor[:, :, None])


def pools_of_classes(classes: Classes, rng: np.random.Generator, weight: float | None = None) -> Pools:
    """A row chooses each classmate of another group. It counts by the probability of its class."""
    rows = rng.permutation(np.flatnonzero(classes.labels >= 0))
    codes = pd.factorize(classes.labels[rows])[0]
    rank = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    # Each class is spread evenly over the pools, a bundle at a time.
    n_bundles = np.maximum(np.bincount(codes) // _CLASSMATES, 1)[codes]
    turn = (rank % n_bundles + rng.random(codes.max() + 1)[codes]) / n_bundles
    rows = rows[np.argsort(turn, kind="stable")[:MOST_POOLED]]
    weight = weight or weight_beside_classes(len(rows))
    units, pools = np.arange(len(classes.labels)) if classes.groups is None else classes.groups, []
    for pool in np.array_split(rows, -(-len(rows) // POOL_ROWS)):
        is_classmate = np.equal.outer(classes.labels[pool], classes.labels[pool])
        is_chosen = is_classmate & np.not_equal.outer(units[pool], units[pool])
        # A class that lies within one group keeps its own rows to choose from.
        is_chosen |= is_classmate & ~is_chosen.any(axis=1, keepdims=True) & np.not_equal.outer(pool, pool)
        pools.append(Pools(pool, pool, roles_of(is_chosen, ~is_classmate), weight * classes.confidence[pool]))
    return checked_pools(pools, "that takes a class with at least two rows, and a row of another class")


def roles_of(is_chosen: np.ndarray, is_alternative: np.ndarray) -> np.ndarray:
    return np.int8(CHOSEN) * is_chosen + np.int8(ALTERNATIVE) * is_alternative


def checked_pools(pools: list[Pools], reason: str) -> Pools:
    if not (stacked := Pools.of(pools)).weights.any():
        raise NoComparisonsError(f"No choice can be formed: {reason}. Check the evidence, or add rows.")
    return stacked
