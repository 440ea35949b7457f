"""The protocols for pretrained embeddings: what a method is given, and how its map is scored."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import normalize

from bayesdml.evaluation import flip_labels, map_at_r, pair_average_precision
from bayesdml.evidence.matches import Matches
from benchmarks.common import load_set, rows_per_class

Map = Callable[[np.ndarray], np.ndarray]
ROWS_PER_CLASS, HELD_OUT = 20, 0.4


class Task(NamedTuple):
    """Rows of unit length, with labels `y` or matches `similar`. `queries` are rows that no fit sees.

    `new` are the test rows of the classes that do not train, and their labels.
    """

    X: np.ndarray
    y: np.ndarray | None
    similar: np.ndarray | None
    queries: np.ndarray
    score: Callable[[Map], list[float]]
    new: tuple[np.ndarray, np.ndarray] | None = None


def labelled(folder: Path, name: str, seed: int, wrong: float) -> Task:
    """Half of the classes, or of the domains, train. The scores are MAP@R on seen and on new classes."""
    data, rng = load_set(folder, name), np.random.default_rng(seed)
    y, X_test, y_test = data["y_train"], normalize(data["X_test"]), data["y_test"]
    domains = data.get("class_domain", np.arange(y.max() + 1))
    is_seen = np.isin(domains, rng.permutation(domains.max() + 1)[: (domains.max() + 1) // 2])
    rows = rows_per_class(y, ROWS_PER_CLASS, seed)
    rows = rows[is_seen[y[rows]]]
    labels = flip_labels(np.unique(y[rows], return_inverse=True)[1], wrong, random_state=seed)

    def score(mapped: Map) -> list[float]:
        return [100 * map_at_r(mapped(X_test[at]), y_test[at]) for at in (is_seen[y_test], ~is_seen[y_test])]

    new = X_test[~is_seen[y_test]], y_test[~is_seen[y_test]]
    return Task(normalize(data["X_train"][rows]), labels, None, rng.permutation(X_test), score, new)


def medquad(folder: Path, name: str, seed: int, wrong: float) -> Task:
    """The test questions search all the answers. The scores are recall at 1 and at 10."""
    data, rng = load_set(folder, name), np.random.default_rng(seed)
    Q, D, Q_test, D_test = (
        normalize(data[f"{side}_{part}"].astype(np.float32)) for part in ("train", "test") for side in "QD"
    )

    def score(mapped: Map) -> list[float]:
        ranks = _ranks(
            euclidean_distances(mapped(Q_test), mapped(np.vstack([D_test, D]))), np.eye(len(Q_test))
        )
        return [100 * np.mean(ranks < 1), 100 * np.mean(ranks < 10)]

    pairs = _spoiled(np.arange(2 * len(Q)).reshape(2, -1).T, wrong, rng)
    return Task(np.vstack([Q, D]), None, pairs, rng.permutation(np.vstack([Q_test, D_test])), score)


def abt_buy(folder: Path, name: str, seed: int, wrong: float) -> Task:
    """Whole products are held out. The scores are AP on the listed pairs among them, and recall at 1 of a
    record among the other shop's held-out records."""
    data, rng = load_set(folder, name), np.random.default_rng(seed)
    X = normalize(data["X"].astype(np.float32))
    pairs, is_match = (
        np.concatenate([data[f"{key}_{part}"] for part in ("train", "valid", "test")])
        for key in ("pairs", "match")
    )
    pairs, first = np.unique(pairs, axis=0, return_index=True)
    is_match = is_match[first] == 1
    products = Matches.read(len(X), similar=pairs[is_match]).units()
    is_held = (rng.random(products.max() + 1) < HELD_OUT)[products]
    listed = is_held[pairs].all(axis=1)
    asked = np.unique(pairs[listed & is_match, 0])
    offered = np.flatnonzero(is_held & (data["side"] != data["side"][asked[0]]))

    def score(mapped: Map) -> list[float]:
        rows = mapped(X)
        lengths = np.linalg.norm(rows[pairs[listed, 0]] - rows[pairs[listed, 1]], axis=1)
        is_right = np.equal.outer(products[asked], products[offered])
        ranks = _ranks(euclidean_distances(rows[asked], rows[offered]), is_right)
        return [100 * pair_average_precision(lengths, is_match[listed]), 100 * np.mean(ranks < 1)]

    known = (np.cumsum(~is_held) - 1)[pairs[is_match & ~is_held[pairs[:, 0]]]]
    return Task(X[~is_held], None, _spoiled(known, wrong, rng), rng.permutation(X[is_held]), score)


def _ranks(distances: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Return how many rows come before each query's nearest right one. These are among the first columns."""
    best = np.where(is_right, distances[:, : is_right.shape[1]], np.inf).min(axis=1)
    return (distances < best[:, None]).sum(axis=1)


def _spoiled(pairs: np.ndarray, wrong: float, rng: np.random.Generator) -> np.ndarray:
    """A share of the matches pass their second rows on to each other."""
    pairs, at = pairs.copy(), rng.permutation(len(pairs))[: round(wrong * len(pairs))]
    pairs[at, 1] = pairs[np.roll(at, 1), 1]
    return pairs


TASKS = {"banking77": labelled, "clinc150": labelled, "medquad": medquad, "abt_buy": abt_buy}
