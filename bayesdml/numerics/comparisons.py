"""The layouts in which evidence reaches a model: triplets, pools, outcomes and trials."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bayesdml._types import Array
from bayesdml.numerics import neighbours
from bayesdml.numerics.splits import held_out
from bayesdml.numerics.symmetric import Factored, Metric, as_matrix

# A matrix product does about this many inner products in the time that gathering two rows takes for one,
# and a table of everyone's distances fills about this many cells.
_PRODUCTS_PER_GATHER, _CELLS_PER_GATHER = 16, 64
_BATCH_PAIRS = 4096


class Comparisons(Protocol):
    """What every layout answers. Each is a named tuple of arrays, of NumPy or JAX, along one first axis."""

    @property
    def weights(self) -> np.ndarray:
        """The power to which each likelihood is raised; 0 leaves it out."""

    @property
    def is_pooled(self) -> bool:
        """Whether its choices are among hundreds of options, which hardly fix the matrix's scale."""

    @property
    def _replace(self) -> Callable[..., Self]: ...

    def take(self, chosen: np.ndarray | slice) -> Self: ...

    def pairs_at(self, flat: np.ndarray) -> np.ndarray:
        """Return the pairs of rows (_, 2) in the comparisons at these positions of weights.ravel()."""

    def as_observed(self, on_pairs: bool, xp: ModuleType = np) -> "Comparisons":
        """Return them as a likelihood reads them, which is as trials if each is an observation."""

    def log_likelihood(self, metric: Metric, rows: Array, likelihood: Any) -> Array:
        """Return that of each comparison, in the shape of `weights`."""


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

    @property
    def is_pooled(self) -> bool:
        """False, as each choice is between two rows."""
        return False

    def pairs_at(self, flat: np.ndarray) -> np.ndarray:
        """Return the near and the far pair (2 n, 2) of the triplets at these positions of weights.ravel()."""
        return indices_at(self, flat)[:, [0, 1, 0, 2]].reshape(-1, 2)

    def as_observed(self, on_pairs: bool, xp: ModuleType = np) -> "Triplets | Trials":
        """Undo `as_triplets`. With `on_pairs`, an end that is its own anchor stands for the threshold."""
        if is_grouped(self):
            return self
        near, far = self.targets[:, 0], self.impostors[:, 0]
        ends = xp.stack([xp.maximum(near, far), xp.minimum(near, far)][on_pairs:], axis=1)
        pairs = xp.stack([xp.broadcast_to(self.anchors[:, None], ends.shape), ends], axis=2)
        return Trials(pairs, xp.astype((near < far)[:, None], np.int32), self.weights[:, 0, 0], {})

    def distances(self, matrix: Array, rows: Array) -> tuple[Array, Array]:
        """Return the squared distances from each anchor to its targets (n, k, 1) and impostors (n, 1, m)."""
        ends, k = rows.__array_namespace__().concat(self[1:3], axis=1), self.targets.shape[1]
        lengths = _between(rows @ matrix, rows, self.anchors[:, None], ends)
        return lengths[:, :k, None], lengths[:, None, k:]

    def log_likelihood(self, metric: Metric, rows: Array, likelihood: Any) -> Array:
        """Return that of each triplet, in the shape of `weights`."""
        return likelihood(*self.distances(as_matrix(metric), rows))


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

    @property
    def is_pooled(self) -> bool:
        return True

    @property
    def are_lone_pairs(self) -> bool:
        return False

    @property
    def share_rows(self) -> bool:
        """Whether the anchors are the options, so that no trial can be held out of the others."""
        return np.array_equal(self.anchors, self.options)

    def pairs_at(self, flat: np.ndarray) -> np.ndarray:
        pool, anchor = np.unravel_index(flat, self.weights.shape)
        option = (self.roles[pool, anchor] == CHOSEN).argmax(axis=1)
        return np.column_stack([self.anchors[pool, anchor], self.options[pool, option]])

    def as_observed(self, on_pairs: bool, xp: ModuleType = np) -> "Pools":
        return self

    def log_likelihood(self, metric: Metric, rows: Array, likelihood: Any) -> Array:
        return likelihood.of_pools(_in_pools(metric, rows, self.anchors, self.options), self)

    def batches(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield each pool's anchors (a, 1), options (b,), roles (a, b) and weights (a,), without padding."""
        for anchors, options, roles, weights in zip(*self, strict=True):
            asked = weights > 0
            if (offered := roles[asked].any(axis=0)).any():
                yield anchors[asked, None], options[offered], roles[np.ix_(asked, offered)], weights[asked]

    def split(self, share: float, n_rows: int, rng: np.random.Generator) -> tuple["Pools", "Pools"]:
        """Held-out anchors choose among held-out options, which the others are not offered."""
        is_held = held_out(np.arange(n_rows), share, rng)
        return self.among(~is_held), self.among(is_held)


class Outcomes(NamedTuple):
    """Pools of rows with a number each. A row's neighbours are those of its pool in other units.

    Attributes
    ----------
    anchors : (p, a) row positions
    units : (p, a), a number that related rows share
    values : (p, a), standardised
    weights : (p, a); a row of weight 0 is padding, and nobody's neighbour
    """

    anchors: np.ndarray
    units: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Outcomes":
        return Outcomes(*(part[chosen] for part in self))

    @property
    def is_pooled(self) -> bool:
        return True

    @property
    def are_lone_pairs(self) -> bool:
        return False

    @property
    def share_rows(self) -> bool:
        return True

    @property
    def is_neighbour(self) -> np.ndarray:
        """A mask (..., a, a)."""
        return (self.units[..., None] != self.units[..., None, :]) & (self.weights[..., None, :] > 0)

    def pairs_at(self, flat: np.ndarray) -> np.ndarray:
        return np.column_stack([self.anchors.flat[flat], np.roll(self.anchors, 1, axis=1).flat[flat]])

    def flat(self) -> list[np.ndarray]:
        """Return the anchors, units and values (n,) of all pools, without padding."""
        return [part[self.weights > 0] for part in self[:3]]

    def as_observed(self, on_pairs: bool, xp: ModuleType = np) -> "Outcomes":
        return self

    def log_likelihood(self, metric: Metric, rows: Array, likelihood: Any) -> Array:
        return likelihood.of_pools(_in_pools(metric, rows, self.anchors, self.anchors), self)

    def batches(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield what `Pools` does, and the values (a,)."""
        for at, weights in enumerate(self.weights):
            pool = Outcomes(*(part[at, weights > 0] for part in self))
            yield pool.anchors[:, None], pool.anchors, pool.is_neighbour, pool.weights, pool.values


def _in_pools(metric: Metric, rows: Array, anchors: Array, options: Array) -> Array:
    """Return the squared distances (p, a, b)."""
    mapped = rows @ as_matrix(metric)
    norms, dots = (mapped * rows).sum(axis=1), mapped[anchors] @ rows[options].mT
    return norms[anchors][:, :, None] + norms[options][:, None] - 2 * dots


PERSON = "person"  # the covariate that numbers who gave each answer


class Trials(NamedTuple):
    """One observation each. The order of a trial's pairs does not give its answer away.

    Attributes
    ----------
    pairs : (t, m, 2) row positions, with -1 where a short ranking has no more options
    answers : (t, k). Of several pairs, the positions of the k that were chosen, in order, and -1 after a
        ranking's last. Of one pair, how alike its rows were said to be.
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
        inside = self.take(np.flatnonzero(np.isin(self.pairs, np.append(part, -1)).all(axis=(1, 2))))
        position = np.full(part.max() + 2, -1, dtype=np.int32)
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

    @property
    def is_pooled(self) -> bool:
        return False

    @property
    def are_lone_pairs(self) -> bool:
        return self.pairs.shape[1] == 1

    @property
    def share_rows(self) -> bool:
        return False

    def pairs_at(self, flat: np.ndarray) -> np.ndarray:
        return self.pairs[flat].reshape(-1, 2)

    def as_observed(self, on_pairs: bool, xp: ModuleType = np) -> "Trials":
        return self

    def distances(self, metric: Metric, rows: Array) -> Array:
        """Return the squared distances (t, m). Under a factor no (D, D) matrix is formed."""
        # XLA does not vectorise along a short last axis, so the trials run along that one.
        first, second = self.pairs.T.reshape(2, -1)

        def between(mapped: Array, rows: Array) -> Array:
            return _between(mapped, rows, first, second).reshape(-1, len(self.pairs)).T

        if not isinstance(metric, Factored):
            return between(rows @ metric, rows)
        mapped = rows @ metric.factor.T
        if metric.weights is None:
            mapped -= mapped.mean(axis=0)  # dot products lose digits far from the origin
            distances = between(mapped, mapped)
        else:
            distances = weighted_distances(mapped, metric.weights, self)
        if metric.isotropy is None:
            return distances
        return distances + metric.isotropy * (between(rows, rows) if self.lengths is None else self.lengths)

    def log_likelihood(self, metric: Metric, rows: Array, likelihood: Any) -> Array:
        return likelihood.of_trials(self.distances(metric, rows), self)

    def batches(self) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield both ends (t, m), roles and weights of some trials. A lone pair follows the threshold."""
        count, n_pairs, _ = self.pairs.shape
        for at in range(0, count, step := _BATCH_PAIRS // n_pairs):
            part = self.take(slice(at, at + step))
            roles = np.where(np.arange(max(n_pairs, 2)) == part.answers, CHOSEN, ALTERNATIVE)
            yield part.pairs[..., 0], part.pairs[..., 1], roles, part.weights

    def split(self, share: float, n_rows: int, rng: np.random.Generator) -> tuple["Trials", "Trials"]:
        is_held = held_out(np.arange(len(self.weights)), share, rng)
        return self.take(~is_held), self.take(is_held)


def _between(mapped: Array, rows: Array, first: Array, second: Array) -> Array:
    """Return the distances between the rows at two broadcast arrays of positions, given mapped = rows A."""
    norms = (mapped * rows).sum(axis=1)
    if len(rows) ** 2 <= _PRODUCTS_PER_GATHER * second.size:
        # With the norms as two more columns, one product makes the table and nothing else passes over it.
        xp = mapped.__array_namespace__()
        ends = xp.stack([norms, xp.ones_like(norms)], axis=1)
        table = xp.hstack([-2 * mapped, ends]) @ xp.hstack([rows, ends[:, ::-1]]).T
        return table.ravel()[(first * len(rows) + second).ravel()].reshape(second.shape)
    return norms[first] + norms[second] - 2 * (mapped[first] * rows[second]).sum(axis=-1)


def weighted_distances(points: Array, weights: Array, trials: Trials) -> Array:
    """Return the distances (t, m) of points (n, rank) under weights (people, rank), in NumPy or JAX."""
    (first, second), person, n = trials.pairs.T, trials.covariates[PERSON], len(points)
    if n**2 * len(weights) > _CELLS_PER_GATHER * first.size:
        return ((points[first] - points[second]) ** 2 * weights[person]).sum(axis=-1).T
    table = weights @ ((points.T[:, :, None] - points.T[:, None]) ** 2).reshape(-1, n**2)
    cells = (person * n + first) * n + second
    return table.ravel()[cells.ravel()].reshape(first.shape).T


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


def is_grouped(comparisons: Comparisons) -> bool:
    """Whether they come in groups that share their distances, and so are no observations one by one."""
    return comparisons.weights.shape[1:] not in ((), (1, 1))


def some_differences(rows: np.ndarray, comparisons: Comparisons, n: int) -> np.ndarray:
    """Return the distinct differences (_, D) in n evenly spaced comparisons, none of them zero."""
    present = np.flatnonzero(comparisons.weights)
    spaced = present[np.linspace(0, len(present) - 1, min(n, len(present))).astype(int)]
    pairs = comparisons.pairs_at(spaced)
    found = np.unique(rows[pairs[:, 0]] - rows[pairs[:, 1]], axis=0)
    return found[found.any(axis=1)]


_BLOCK_ENTRIES = 2**15  # differences are formed in blocks that stay in the processor's cache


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
