"""The layouts in which evidence reaches a model: triplets, pools and trials, and sums over pairs of rows."""

from types import ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from bayesdml._types import Array
from bayesdml.numerics import neighbours


class Triplets(NamedTuple):
    """Groups of triplets: anchor i should be closer to each of its targets than to each of its impostors.

    Attributes
    ----------
    anchors : (n,) row indices
    targets : (n, k) row indices
    impostors : (n, m) row indices
    weights : (n, k, m), the power to which each triplet's likelihood is raised; 0 leaves it out
    """

    anchors: np.ndarray
    targets: np.ndarray
    impostors: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_indices(cls, indices: np.ndarray, weights: np.ndarray | float = 1.0) -> "Triplets":
        """Build from rows (n, 3) of (anchor, closer, farther) and their weights, (n,) or one number."""
        indices = np.asarray(indices, dtype=np.int32)
        weights = np.full(len(indices), weights, dtype=np.float32)
        return cls(indices[:, 0], indices[:, 1:2], indices[:, 2:], weights[:, None, None])

    def take(self, chosen: np.ndarray | slice) -> "Triplets":
        return Triplets(*(part[chosen] for part in self))

    def to_indices(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the triplets of positive weight as rows (t, 3), and their weights (t,)."""
        return indices_at(self, np.flatnonzero(self.weights)), self.weights[self.weights > 0]


def indices_at(triplets: Triplets, flat: np.ndarray) -> np.ndarray:
    """Return the rows (t, 3) of the triplets at these positions of weights.ravel()."""
    i, j, l = np.unravel_index(flat, triplets.weights.shape)  # noqa: E741
    return np.stack([triplets.anchors[i], triplets.targets[i, j], triplets.impostors[i, l]], axis=1)


def edges(rows: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a = x_i - x_j and b = x_i - x_l, each (..., D), for triplets (..., 3)."""
    anchors = rows[indices[..., 0]]
    return anchors - rows[indices[..., 1]], anchors - rows[indices[..., 2]]


def euclidean_gaps(rows: np.ndarray, triplets: Triplets) -> np.ndarray:
    """Return |a|^2 - |b|^2, of shape (n, k, m)."""
    near = neighbours.squared_lengths(rows, triplets.anchors, triplets.targets)
    far = neighbours.squared_lengths(rows, triplets.anchors, triplets.impostors)
    return near[:, :, None] - far[:, None, :]


CHOSEN, ALTERNATIVE = 1, -1


class Pools(NamedTuple):
    """A pool's anchors share their options. Each chosen option is one trial, among all that are offered.

    Attributes
    ----------
    anchors : (p, a) row positions
    options : (p, b) row positions
    roles : (p, a, b), CHOSEN, ALTERNATIVE, or 0 for an option that this anchor is not offered
    weights : (p, a), which an anchor's trials share
    """

    anchors: np.ndarray
    options: np.ndarray
    roles: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pools: list["Pools"]) -> "Pools":
        """Stack single pools, which lack the first axis, and pad them with what takes no part."""

        def stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            shape = np.max([part.shape for part in parts], axis=0)
            return np.stack(
                [np.pad(part, np.column_stack([0 * shape, shape - part.shape])) for part in parts]
            )

        return cls(*map(stacked, zip(*pools, strict=True)))._of_real_choices()

    def among(self, is_offered: np.ndarray) -> "Pools":
        """Offer only the rows of this mask. An anchor whose choice is not among them has no trial."""
        return self._replace(roles=self.roles * is_offered[self.options][:, None])._of_real_choices()

    def _of_real_choices(self) -> "Pools":
        is_choice = (self.roles == CHOSEN).any(axis=2) & (self.roles == ALTERNATIVE).any(axis=2)
        return self._replace(weights=self.weights * is_choice)

    def take(self, chosen: np.ndarray | slice) -> "Pools":
        return Pools(*(part[chosen] for part in self))

    def chosen_pairs(self, flat: np.ndarray) -> np.ndarray:
        """Return the anchors at these positions of weights.ravel() and their first choices: rows (t, 2)."""
        pool, anchor = np.unravel_index(flat, self.weights.shape)
        option = (self.roles[pool, anchor] == CHOSEN).argmax(axis=1)
        return np.column_stack([self.anchors[pool, anchor], self.options[pool, option]])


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
        inside = self.take(np.flatnonzero(np.isin(self.pairs, part).all(axis=(1, 2))))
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


_BLOCK_ENTRIES = 2**15  # differences are formed in blocks that stay in the processor's cache


def sample_pairs(codes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` similar and `count` dissimilar pairs, or all of a kind where there are no more.

    Each kind is drawn evenly and without repeats from all such pairs. `codes` (n,) are class numbers.
    """
    order = np.argsort(codes, kind="stable")
    class_end = np.searchsorted(codes[order], codes[order], side="right")
    similar = _sample_ranges(np.arange(1, len(codes) + 1), class_end, count, rng)
    dissimilar = _sample_ranges(class_end, np.full(len(codes), len(codes)), count, rng)
    return order[similar], order[dissimilar]


def _sample_ranges(start: np.ndarray, stop: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the pairs (i, j) with start[i] <= j < stop[i], by numbering rather than listing them."""
    ends = np.cumsum(stop - start, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    numbers = np.arange(total) if total <= count else np.sort(rng.choice(total, count, replace=False))
    first = np.searchsorted(ends, numbers, side="right")
    return np.stack([first, stop[first] - (ends[first] - numbers)], axis=1)


def balanced_trials(similar: Array, dissimilar: Array) -> Trials:
    """Return them as trials, in NumPy or JAX, with a weight of a half shared among each kind."""
    counts = np.array([len(similar), len(dissimilar)])
    pairs = similar.__array_namespace__().concat([similar, dissimilar])
    return Trials(pairs[:, None], np.repeat([[1], [0]], counts, axis=0), np.repeat(0.5 / counts, counts), {})


def squared_distances(Z: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the squared distance (m,) within each pair of rows of Z (n, k)."""
    distances = np.empty(len(pairs))
    block = max(1, _BLOCK_ENTRIES // Z.shape[1])
    for start in range(0, len(pairs), block):
        first, second = pairs[start : start + block].T
        differences = Z.take(first, axis=0)
        differences -= Z.take(second, axis=0)
        distances[start : start + block] = np.einsum("ij,ij->i", differences, differences)
    return distances


def incidence(pairs: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return the sparse B (m, n) for which B @ Z holds each pair's difference."""
    signs = np.tile([1.0, -1.0], len(pairs))
    return sparse.csr_array((signs, pairs.flatten(), 2 * np.arange(len(pairs) + 1)), (len(pairs), n_rows))


def laplacian(pairs: np.ndarray, n_rows: int) -> sparse.csr_array:
    """Return the sparse L (n, n) for which Z.T @ L @ Z is the mean outer product of the differences."""
    B = incidence(pairs, n_rows)
    return sparse.csr_array(B.T @ B / len(pairs))


def laplacian_product(pairs: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Return B.T @ B @ Z (n, k) for pairs that are used once, when building the matrix would not pay."""
    links = sparse.coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), (len(Z), len(Z)))
    degrees = np.bincount(pairs.ravel(), minlength=len(Z))
    return degrees[:, None] * Z - (links @ Z).reshape(Z.shape) - (links.T @ Z).reshape(Z.shape)
