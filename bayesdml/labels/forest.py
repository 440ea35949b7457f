"""Bagged trees for tables, whose columns may be skewed, mostly zero or flags: they see only their order."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from bayesdml._types import Features
from bayesdml.features.scaling import canonical_order, dense, skewness
from bayesdml.numerics.blocks import blocks

_TREES, _FEWEST_TREES = 100, 24  # a row is out of a third of the bags, and needs several
_MOST_VISITS = 20_000_000  # rows times trees: 160 MB
_MOST_BAGGED = 10_000  # rows a tree; more make it slower, and the forest hardly better
_SMALLEST_LEAF = 4  # so that one wrong label does not get a leaf of its own
_BINS = 255  # of a column's values, as in histogram boosting
# Wider rows are pixels or embeddings, on which trees are slow and weak, unless many columns are flags.
_MOST_COLUMNS, _MOST_WITH_FLAGS = 200, 1000
_SKEWED, _COMMON = 2.0, 0.3  # the skewness of an exponential, and a share of rows with one value
_INSPECTED_ROWS = 1000


def suits_trees(X: Features) -> bool:
    """Return whether X is a table with a fair share of irregular columns."""
    if X.shape[1] > _MOST_WITH_FLAGS:
        return False
    values = np.sort(dense(X[:: -(-X.shape[0] // _INSPECTED_ROWS)]), axis=0)
    values = values[:, values[0] < values[-1]].astype(float)
    if X.shape[1] > _MOST_COLUMNS:
        return bool(np.sum(np.count_nonzero(np.diff(values, axis=0), axis=0) == 1) > values.shape[1] / 4)
    reach = max(1, int(_COMMON * len(values)))
    is_lumpy = (values[reach:] == values[:-reach]).any(axis=0)
    return bool(np.sum(is_lumpy | (np.abs(skewness(values)) > _SKEWED)) > values.shape[1] / 10)


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all the trees. A row goes to a node's first child if its column is at most the threshold.

    A leaf is both of its own children, and `values` (nodes, C) are its class probabilities.
    """

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: sparse.csr_array

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.concatenate([self._predict(X[block]) for block in blocks(len(X), len(self.roots))])

    def _predict(self, X: np.ndarray) -> np.ndarray:
        nodes, rows = np.tile(self.roots, (len(X), 1)), np.arange(len(X))[:, None]
        for _ in self.columns:  # no path is longer
            goes_right = X[rows, self.columns[nodes]] > self.thresholds[nodes]
            nodes, before = self.children[nodes, goes_right.astype(int)], nodes
            if np.array_equal(nodes, before):
                break
        visits = _visits(nodes, np.full(nodes.shape, 1 / len(self.roots)), len(self.columns))
        return (visits @ self.values).toarray()


class ForestSmoother:
    """Trees grown once on bags of whole groups. A row is predicted by the trees whose bags lack its group."""

    def __init__(
        self, X: np.ndarray, beliefs: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> None:
        order, n_rows = canonical_order(X), len(X)
        cuts = [_cuts(X[:, column]) for column in order]
        binned = np.empty(X.shape, dtype=np.float32)
        for at, column in enumerate(order):
            binned[:, at] = np.searchsorted(cuts[at], X[:, column])
        n_trees = int(np.clip(_MOST_VISITS // n_rows, _FEWEST_TREES, _TREES))
        leaves, bags = np.empty((n_rows, n_trees), np.int32), np.empty((n_rows, n_trees), np.float32)
        # Columns tried at a split. A one-hot column seldom splits well, so it is more than the usual root.
        n_tried = max(1, min(round(2 * len(order) ** 0.5), (len(order) + 1) // 2))
        nodes, start = [], 0
        for at in range(n_trees):
            bags[:, at] = rng.poisson(min(1, _MOST_BAGGED / n_rows), groups.max() + 1)[groups]
            bags[:, at] += not bags[:, at].any()
            bag = np.flatnonzero(bags[:, at])
            seed = int(rng.integers(2**31))
            tree = DecisionTreeRegressor(
                min_samples_leaf=_SMALLEST_LEAF, max_features=n_tried, random_state=seed
            )
            tree.fit(binned[bag], beliefs[bag], bags[bag, at])
            leaves[:, at] = start + tree.apply(binned, check_input=False)
            nodes.append(_nodes(tree, start))
            start += tree.tree_.node_count
        columns, bins, self._children = map(np.concatenate, zip(*nodes, strict=True))
        offsets = np.cumsum([0, *map(len, cuts)])
        self._columns = order[columns]
        self._thresholds = np.concatenate([*cuts, [0]])[offsets[columns] + bins]
        self._roots = np.cumsum([0] + [len(part[0]) for part in nodes[:-1]])
        inside = _visits(leaves, bags, start).T
        self._leaf_means = sparse.diags_array(1 / np.maximum(inside.sum(axis=1), 1)) @ inside
        outside = bags == 0
        outside[~outside.any(axis=1)] = True
        self._outside = _visits(leaves, outside / outside.sum(axis=1, keepdims=True, dtype=np.float32), start)

    def held_out(self, beliefs: np.ndarray) -> np.ndarray:
        """Return each row's prediction (n, C) from the other groups' beliefs (n, C)."""
        return self._outside @ (self._leaf_means @ beliefs)

    def fit(self, beliefs: sparse.csr_array) -> Forest:
        values = sparse.csr_array(self._leaf_means @ beliefs, dtype=np.float32)
        return Forest(self._roots, self._columns, self._thresholds, self._children, values)


def _cuts(column: np.ndarray) -> np.ndarray:
    """Return thresholds between neighbouring values: all of them, or evenly many distinct values apart."""
    halves = np.unique(column.astype(float)) / 2
    return (halves[:-1] + halves[1:])[:: -(-len(halves) // _BINS)]


def _nodes(fitted: DecisionTreeRegressor, start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tree = fitted.tree_
    is_leaf = tree.children_left < 0
    children = np.column_stack([tree.children_left, tree.children_right])
    children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    columns, bins = (np.where(is_leaf, 0, each).astype(int) for each in (tree.feature, tree.threshold))
    return columns, bins, (start + children).astype(np.int32)


def _visits(leaves: np.ndarray, weights: np.ndarray, n_nodes: int) -> sparse.csr_array:
    """Return the weight (n, n_nodes) that each row gives to the leaf that it reaches in each tree."""
    kept = weights > 0
    starts = np.append(0, np.cumsum(kept.sum(axis=1)))
    return sparse.csr_array((weights[kept], leaves[kept], starts), (len(leaves), n_nodes))
