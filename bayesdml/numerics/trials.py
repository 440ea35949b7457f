"""Trials: answers about the distances of a few pairs of rows."""

from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdml.numerics.pools import Pools
from bayesdml.numerics.triplets import Triplets, indices_at

PERSON = "person"  # the covariate that numbers who gave each answer


class Trials(NamedTuple):
    """One observation each. The order of a trial's pairs does not give its answer away.

    Attributes
    ----------
    pairs : (t, m, 2) row positions
    answers : (t, k). Of several pairs, the positions of the k that were chosen, in order. Of one pair, how
        alike its rows were said to be.
    weights : (t,), the power to which each likelihood is raised
    covariates : anything else that is known of a trial, each (t,), by name
    lengths : (t, m) or None, the pairs' squared Euclidean distances, where a sampler would recompute them
    """

    pairs: np.ndarray
    answers: np.ndarray
    weights: np.ndarray
    covariates: dict[str, np.ndarray]
    lengths: np.ndarray | None = None

    @classmethod
    def of_choices(cls, pairs: np.ndarray, n_chosen: int, weights: np.ndarray) -> "Trials":
        """Build from pairs (t, m, 2) that come with the chosen ones first."""
        # Falling, so that a two-way answer of 1 names the option that comes first in X.
        order = np.lexsort((-pairs[..., 1], -pairs[..., 0]))
        answers = np.argsort(order, axis=1)[:, :n_chosen]
        return cls(np.take_along_axis(pairs, order[..., None], axis=1), answers, weights, {})

    def take(self, chosen: np.ndarray | slice) -> "Trials":
        covariates = {name: values[chosen] for name, values in self.covariates.items()}
        lengths = None if self.lengths is None else self.lengths[chosen]
        return Trials(self.pairs[chosen], self.answers[chosen], self.weights[chosen], covariates, lengths)

    def among(self, part: np.ndarray) -> "Trials":
        """Return the trials about the rows at these positions alone, numbered in this order."""
        inside = self.take(np.isin(self.pairs, part).all(axis=(1, 2)))
        position = np.zeros(part.max() + 1, dtype=np.int32)
        position[part] = np.arange(len(part))
        return inside._replace(pairs=position[inside.pairs])

    def merged(self) -> "Trials":
        """Return the same likelihood with each repeated trial once."""
        keys = np.column_stack(
            [self.pairs.reshape(len(self.pairs), -1), self.answers, *self.covariates.values()]
        )
        _, first, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self.take(first)._replace(weights=np.bincount(which.ravel(), self.weights))

    def distinct_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair once (u, 2), and where each of the trials' pairs is among them (t, m)."""
        pairs, which = np.unique(np.sort(self.pairs.reshape(-1, 2)), axis=0, return_inverse=True)
        return pairs, which.reshape(self.pairs.shape[:2])


# Two-way choices are held as `Triplets`, which is what the hinge's fast path and users' backends read.
Comparisons: TypeAlias = Triplets | Trials | Pools


def as_triplets(rows: np.ndarray, trials: Trials) -> tuple[np.ndarray, Triplets]:
    """Return two-way trials as triplets, with the rows that those refer to.

    Unless each trial's two pairs share their first row, the rows are the pairs' differences and a last row of
    zeros, which is every anchor. A lone pair is compared with that row, which stands for the threshold.
    """
    first_is_near = (trials.answers[:, 0] == 1) == (trials.pairs.shape[1] == 1)
    anchors, ends = trials.pairs[:, 0, 0], trials.pairs[..., 1]
    if trials.pairs.shape[1] == 1 or (anchors != trials.pairs[:, 1, 0]).any():
        pairs, ends = trials.distinct_pairs()
        rows = np.vstack([rows[pairs[:, 0]] - rows[pairs[:, 1]], np.zeros_like(rows[:1])])
        anchors = np.full(len(ends), len(pairs))
        ends = np.column_stack([ends, anchors])[:, :2]
    ends = np.where(first_is_near[:, None], ends, ends[:, ::-1])
    return rows, Triplets.from_indices(np.column_stack([anchors, ends]), trials.weights)


def as_trials(comparisons: Comparisons, on_pairs: bool, xp: ModuleType = np) -> Trials:
    """Undo `as_triplets`, in NumPy or JAX. Grouped triplets are no observations, and cannot be given."""
    if isinstance(comparisons, Trials):
        return comparisons
    assert isinstance(comparisons, Triplets)
    near, far = comparisons.targets[:, 0], comparisons.impostors[:, 0]
    ends = xp.stack([xp.maximum(near, far), xp.minimum(near, far)][on_pairs:], axis=1)
    pairs = xp.stack([xp.broadcast_to(comparisons.anchors[:, None], ends.shape), ends], axis=2)
    return Trials(pairs, xp.astype((near < far)[:, None], np.int32), comparisons.weights[:, 0, 0], {})


def is_grouped(comparisons: Comparisons) -> bool:
    """Whether they come in groups that share their distances, and so are no observations one by one."""
    return comparisons.weights.shape[1:] not in ((), (1, 1))


def some_differences(rows: np.ndarray, comparisons: Comparisons, n: int) -> np.ndarray:
    """Return the distinct differences (_, D) in n evenly spaced comparisons, none of them zero."""
    present = np.flatnonzero(comparisons.weights)
    spaced = present[np.linspace(0, len(present) - 1, min(n, len(present))).astype(int)]
    if isinstance(comparisons, Trials):
        pairs = comparisons.pairs[spaced].reshape(-1, 2)
    elif isinstance(comparisons, Pools):
        pairs = comparisons.chosen_pairs(spaced)
    else:
        pairs = indices_at(comparisons, spaced)[:, [0, 1, 0, 2]].reshape(-1, 2)
    found = np.unique(rows[pairs[:, 0]] - rows[pairs[:, 1]], axis=0)
    return found[found.any(axis=1)]
