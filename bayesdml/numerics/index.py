"""An inverted-file index from faiss, which proposes near rows of a large training set or gallery."""

import math
from importlib.util import find_spec

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bayesdml.numerics.symmetric import row_dot

EXACT_LIMIT = 100_000  # rows; an exact search takes milliseconds, or 20 s for all of them
_ROWS_PER_CENTROID = 40  # faiss's own advice for k-means
# The lists to search are as many as hold this share of some rows' nearest. The margin is for new rows.
_RECALL, _TRIAL_ROWS, _TRIAL_NEIGHBOURS = 0.98, 200, 10
_LISTS_PAST_OWN = 24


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

        rng, n_lists = np.random.default_rng(seed), round(math.sqrt(len(rows)))
        sample = rows[rng.permutation(len(rows))[: _ROWS_PER_CENTROID * n_lists]]
        # faiss works in float32, which has no digits to spare for an offset, nor range for any unit.
        self._centre = np.median(sample, axis=0)
        self._unit = math.sqrt(np.median(row_dot(sample - self._centre, sample - self._centre))) or 1.0
        self._lists = faiss.IndexIVFFlat(faiss.IndexFlatL2(rows.shape[1]), rows.shape[1], n_lists)
        self._lists.cp.min_points_per_centroid = 1
        self._lists.train(self._narrowed(sample))
        self._serials, self._n_added, self._n_trained = np.empty(0, dtype=np.int64), 0, len(rows)
        self.add(rows)
        self._lists.nprobe = self._lists_needed(sample[:_TRIAL_ROWS], rows)

    @property
    def is_stale(self) -> bool:
        """Whether the rows have changed so much that the lists, and how many to search, may not suit them."""
        n_changed = 2 * self._n_added - self._n_trained - len(self._serials)
        return n_changed > self._n_trained / 4

    def add(self, rows: np.ndarray) -> None:
        serials = np.arange(self._n_added, self._n_added + len(rows))
        self._lists.add_with_ids(self._narrowed(rows), serials)
        self._serials, self._n_added = np.concatenate([self._serials, serials]), self._n_added + len(rows)

    def keep(self, kept: np.ndarray) -> None:
        """Remove the rows where the mask (n,) is False."""
        self._lists.remove_ids(self._serials[~kept])
        self._serials = self._serials[kept]

    def candidates(self, queries: np.ndarray, k: int, barred: range = range(0)) -> np.ndarray:
        """Return positions (q, k), with -1 where the lists that were searched hold too few rows.

        The `barred` ones are skipped, in an index from which none was removed.
        """
        import faiss

        options, skipped = faiss.SearchParametersIVF(), faiss.IDSelectorRange(barred.start, barred.stop)
        options.nprobe, others = self._lists.nprobe, faiss.IDSelectorNot(skipped)
        if barred:  # the other rows lie beyond a query's own cluster
            options.sel, options.nprobe = others, max(2 * options.nprobe, _LISTS_PAST_OWN)
        found = self._lists.search(self._narrowed(queries), k, params=options)[1]
        if len(self._serials) == self._n_added:  # none was removed, so serials are positions
            return found
        return np.where(found < 0, -1, np.searchsorted(self._serials, found))

    def _narrowed(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # such a query finds nothing, and is searched exactly
            narrowed = np.subtract(rows, self._centre, out=np.empty(rows.shape, np.float32))
            narrowed /= self._unit
        return narrowed

    def _lists_needed(self, trials: np.ndarray, rows: np.ndarray) -> int:
        """Find how far down each trial row's order of the lists its true neighbours lie."""
        search = NearestNeighbors(n_neighbors=_TRIAL_NEIGHBOURS + 1, algorithm="brute").fit(rows)
        nearest = search.kneighbors(trials, return_distance=False)[:, 1:]
        homes = self._lists.quantizer.assign(self._narrowed(rows[nearest.ravel()]), 1).reshape(nearest.shape)
        ranks = np.argsort(self._lists.quantizer.assign(self._narrowed(trials), self._lists.nlist), axis=1)
        return int(np.quantile(np.take_along_axis(ranks, homes, axis=1), _RECALL, method="higher")) + 1
