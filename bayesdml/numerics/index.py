"""An inverted-file index from faiss, which proposes near rows of a large training set or gallery."""

import math
from importlib.util import find_spec
from typing import Any, cast

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import row_dot

EXACT_LIMIT = 100_000  # rows; an exact search takes milliseconds, or 20 s for all of them
_ROWS_PER_CENTROID = 40  # faiss's own advice for k-means
# A search goes as far as it must to find this share of some trial queries' nearest rows.
_RECALL, _TRIAL_ROWS, _TRIAL_NEIGHBOURS = 0.98, 200, (1, 10, 100)
# Real queries lie off the stored rows, so trials do too, by these shares of the gap between two rows.
_TRIAL_NOISE = (0.1, 0.4)
# A fit searches for every row, and its votes need only near ones. Other classes lie past a row's own cluster.
_LISTS_FOR_A_FIT, _LISTS_PAST_OWN = 12, 24
_FARTHEST = 1e15  # in radii of the rows; float32 can still add up its squares


NO_FAISS = (
    f"The exact neighbour search is slow above {EXACT_LIMIT:,} rows. Install faiss-cpu (the package's "
    "`large` extra) to use an index."
)


def lacks_faiss(n_rows: int) -> bool:
    return n_rows > EXACT_LIMIT and find_spec("faiss") is None


def is_worthwhile(n_rows: int) -> bool:
    return n_rows > EXACT_LIMIT and not lacks_faiss(n_rows)


class Index:
    """It follows rows (n, D) as they are added and removed, and answers with their present positions."""

    def __init__(self, rows: np.ndarray, seed: int) -> None:
        import faiss

        rng, n_lists = np.random.default_rng(seed), round(2 * math.sqrt(len(rows)))
        sample = rows[rng.permutation(len(rows))[: _ROWS_PER_CENTROID * n_lists]]
        # faiss works in float32, which has no digits to spare for an offset, nor range for any unit.
        self._centre = np.median(sample, axis=0)
        self._unit = math.sqrt(np.median(row_dot(sample - self._centre, sample - self._centre))) or 1.0
        self._lists = faiss.IndexIVFFlat(faiss.IndexFlatL2(rows.shape[1]), rows.shape[1], n_lists)
        self._lists.cp.min_points_per_centroid = 1
        self._lists.train(self._narrowed(sample))
        self._serials, self._n_added, self._n_trained = np.empty(0, dtype=np.int64), 0, len(rows)
        self.add(rows)
        self._centroids = self._lists.quantizer.reconstruct_n(0, n_lists)
        self._squares, self._lists.nprobe = row_dot(self._centroids, self._centroids), n_lists
        trials, others = sample[:_TRIAL_ROWS], rng.permutation(sample)[:_TRIAL_ROWS]
        gaps = others - np.roll(others, 1, axis=0)
        exact = NearestNeighbors(n_neighbors=_TRIAL_NEIGHBOURS[-1], algorithm="brute").fit(rows)

        def homes(queries: np.ndarray) -> np.ndarray:
            """The lists (q, k) that hold each query's nearest rows."""
            nearest = rows[exact.kneighbors(queries, return_distance=False)]
            return self.lists_of(np.vstack(nearest)).reshape(len(queries), -1)

        noisy = [trials + share * gaps for share in _TRIAL_NOISE]
        self._margin = max(self._tuned_margin(queries, homes(queries)) for queries in noisy)

    @property
    def is_stale(self) -> bool:
        """Whether the rows have changed so much that the lists, and how many to search, may not suit them."""
        n_changed = 2 * self._n_added - self._n_trained - len(self._serials)
        return n_changed > self._n_trained / 4

    def add(self, rows: np.ndarray) -> None:
        serials = np.arange(self._n_added, self._n_added + len(rows))
        for block in blocks(len(rows), 16):
            self._lists.add_with_ids(self._narrowed(rows[block]), serials[block])
        self._serials, self._n_added = np.concatenate([self._serials, serials]), self._n_added + len(rows)

    def keep(self, kept: np.ndarray) -> None:
        """Remove the rows where the mask (n,) is False."""
        self._lists.remove_ids(self._serials[~kept])
        self._serials = self._serials[kept]

    def candidates(self, queries: np.ndarray, k: int, barred: range = range(0)) -> np.ndarray:
        """Return positions (q, k) for queries that are stored rows, with -1 where too few were met.

        The `barred` ones are skipped. None may have been removed.
        """
        import faiss

        options, skipped = faiss.SearchParametersIVF(), faiss.IDSelectorRange(barred.start, barred.stop)
        options.nprobe, others = _LISTS_FOR_A_FIT, faiss.IDSelectorNot(skipped)
        if barred:
            options.sel, options.nprobe = others, _LISTS_PAST_OWN
        return self._lists.search(self._narrowed(queries), k, params=options)[1]

    def lists_of(self, rows: np.ndarray) -> np.ndarray:
        """Return the list (n,) whose centroid is nearest to each row."""
        assign = self._lists.quantizer.assign
        return np.concatenate([assign(self._narrowed(rows[block]), 1)[:, 0] for block in blocks(*rows.shape)])

    def nearest(self, queries: np.ndarray, k: int, spare: int) -> np.ndarray:
        """Return positions (q, k + spare) for any queries, or -1. Each searches as many lists as it needs.

        Its nearest list gives a radius that holds k rows. Another list is searched if its centroid is further
        than the first by less than a set share of that radius, so a query that is near nothing looks widely.
        """
        found = np.empty((len(queries), k + spare), dtype=np.int64)
        for block in blocks(len(queries), len(self._centroids)):
            narrowed = self._narrowed(queries[block])
            excess, squared, found[block] = self._in_nearest_list(narrowed, k + spare)
            wanted = excess <= self._margin * np.sqrt(squared[:, k - 1, None])
            if (wider := wanted.sum(axis=1) > 1).any():
                found[block][wider] = self._in_lists(narrowed[wider], wanted[wider], k + spare)[1]
        if len(self._serials) == self._n_added:  # none was removed, so serials are positions
            return found
        return np.where(found < 0, -1, np.searchsorted(self._serials, found))

    def _in_nearest_list(self, narrowed: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return how much further each centroid is than the nearest (q, lists), and what that list holds."""
        squared = self._squares - 2 * narrowed @ self._centroids.T + row_dot(narrowed, narrowed)[:, None]
        excess = np.sqrt(np.abs(squared))
        excess -= excess.min(axis=1, keepdims=True)
        return excess, *self._in_lists(narrowed, excess == 0, k)

    def _in_lists(self, narrowed: np.ndarray, wanted: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        lists = np.where(wanted, np.arange(wanted.shape[1]), -1)
        # faiss's type stubs give the C++ signature, which its Python wrapper replaces.
        return cast(Any, self._lists).search_preassigned(narrowed, k, lists, None)

    def _narrowed(self, rows: np.ndarray) -> np.ndarray:
        narrowed = np.empty(rows.shape, np.float32)
        for block in blocks(*rows.shape):
            narrowed[block] = ((rows[block] - self._centre) / self._unit).clip(-_FARTHEST, _FARTHEST)
        return narrowed

    def _tuned_margin(self, trials: np.ndarray, homes: np.ndarray) -> float:
        """Find the share of the radius that reaches the lists of the nearest rows, few or many."""
        excess, squared, _ = self._in_nearest_list(self._narrowed(trials), homes.shape[1])
        radii, needed = np.sqrt(squared) + 1e-6, np.take_along_axis(excess, homes, axis=1)
        shares = (needed[:, :k] / radii[:, k - 1, None] for k in _TRIAL_NEIGHBOURS)
        return max(float(np.quantile(each, _RECALL)) for each in shares)
