"""The nearest of some stored rows, under the mean metric and under draws of it, and their vote."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesdml._checks import check_integer
from bayesdml._findings import Finding, announce
from bayesdml._types import Features
from bayesdml.fitting.result import Fit
from bayesdml.labels.learners import VOTERS
from bayesdml.numerics import index, neighbours
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import SHORTEST, row_dot
from bayesdml.queries.distances import Predictive, under_each

_RUNNERS_UP = 20  # a draw seldom lifts a row from further down than this, or than three times k
_SPARE = 10  # further candidates from an index, among which full precision settles near ties
_CENTRE_ROWS = 1000
_FAR_OUT = 1e6  # times a squared length; double precision then has six digits fewer
# Above this many axes, a few candidates' distances are far cheaper to draw than whole matrices are.
_WIDE, _PAIRS_PER_DRAW = 32, 16
# Each stored row's own term in every draw is worked out once, if that takes at most some tenths of a second.
_MOST_PRODUCTS, _MOST_OWN_TERMS = 2**32, 2**21


class Search:
    """Rows (n, K) of the predictive's working space, or mapped rows if there is none. So are the queries."""

    def __init__(
        self, predictive: Predictive | None, rows: np.ndarray, seed: int = 0, exact: bool = True
    ) -> None:
        self.predictive, self.rows, self.seed, self.exact = predictive, rows, seed, exact
        self._index: index.Index | None = None
        self._own_terms: dict[int, np.ndarray] = {}

    def mapped(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.predictive is None else self.predictive.mapped(rows)

    @cached_property
    def _centred(self) -> tuple[np.ndarray, np.ndarray]:
        """The mapped rows less a median, and that median: dot products lose digits far from the origin."""
        mapped = self.mapped(self.rows)
        centre = np.median(mapped[:: 1 + len(mapped) // _CENTRE_ROWS], axis=0)
        return mapped - centre, centre

    def add(self, rows: np.ndarray) -> None:
        self._hold(np.concatenate([self.rows, rows]) if len(self.rows) else rows)
        if self._index is not None:
            self._index.add(self.mapped(rows))

    def keep(self, kept: np.ndarray) -> None:
        """Remove the rows where the mask (n,) is False."""
        self._hold(self.rows[kept])
        if self._index is not None:
            self._index.keep(kept)

    def _hold(self, rows: np.ndarray) -> None:
        self.rows, self._own_terms = rows, {}
        vars(self).pop("_centred", None)

    def check_count(self, name: str, count: int, rows_name: str) -> int:
        if check_integer(name, count) > len(self.rows):
            raise ValueError(f"{name}={count} exceeds the {len(self.rows)} {rows_name}; ask for fewer.")
        return int(count)

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the squared distances and positions, each (q, k)."""
        if self._index is not None and self._index.is_stale:
            self._index = None
        if self._index is None and not self.exact and index.is_worthwhile(len(self.rows)):
            self._index = index.Index(self.mapped(self.rows), self.seed)
        if not self.exact and index.lacks_faiss(len(self.rows)):
            announce([Finding("warning", f"{index.NO_FAISS} Or make the gallery with exact=True.")])
        if self._index is None:
            return self._exactly(queries, k)
        found = self._index.nearest(self.mapped(queries), k, _SPARE)
        squared = np.empty(found.shape)
        for block in blocks(len(found), found.shape[1] * self.rows.shape[1]):
            differences = self.rows.take(found[block], axis=0) - queries[block, None]
            mapped = self.mapped(differences.reshape(-1, self.rows.shape[1]))
            squared[block] = row_dot(mapped, mapped).reshape(-1, found.shape[1])
        squared[found < 0] = np.inf
        best = np.arange(len(found))[:, None], np.lexsort((found, squared))[:, :k]
        squared, found = squared[best], found[best]
        if (short := found[:, -1] < 0).any():
            squared[short], found[short] = self._exactly(queries[short], k)
        return squared, found

    def _exactly(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        rows, centre = self._centred
        mapped = self.mapped(queries)
        points = mapped - centre
        squared, found = neighbours.nearest_to(points, rows, k)
        # If most rows are far out, so is their median, and it has rounded the ordinary queries together.
        if (lost := row_dot(points, points) > _FAR_OUT * row_dot(mapped, mapped)).any():
            squared[lost], found[lost] = neighbours.nearest_to(mapped[lost], self.mapped(self.rows), k)
        return squared, found

    def membership(
        self, queries: np.ndarray, k: int, listed: int, n_draws: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how often each of the `listed` nearest rows is among the k nearest, and its position."""
        pool = min(max(3 * k, k + _RUNNERS_UP, listed), len(self.rows))
        squared, candidates = self.nearest(queries, pool)
        counts = np.zeros(candidates.shape)
        for block in blocks(len(queries), pool * (n_draws if self._draws_jointly(pool, n_draws) else 1)):
            starts = pool * np.arange(block.stop - block.start)[:, None]
            for orders in self._orders(queries[block], squared[block], candidates[block], n_draws):
                hits = np.bincount((starts + orders[..., :k]).ravel(), minlength=counts[block].size)
                counts[block] += hits.reshape(-1, pool)
        return counts[:, :listed] / n_draws, candidates[:, :listed]

    def rankings(
        self, queries: np.ndarray, squared: np.ndarray, candidates: np.ndarray, n_draws: int
    ) -> Iterator[np.ndarray]:
        """Yield the order (q, pool) of each query's candidates, nearest first, under each drawn metric."""
        for orders in self._orders(queries, squared, candidates, n_draws):
            yield from orders

    def _orders(
        self, queries: np.ndarray, squared: np.ndarray, candidates: np.ndarray, n_draws: int
    ) -> Iterator[np.ndarray]:
        """Yield orders (draws, q, pool), for as many draws at once as fit a block."""
        if self._draws_jointly(candidates.shape[1], n_draws):
            yield np.argsort(self._drawn_jointly(queries, candidates, n_draws), axis=2, kind="stable")
            return
        for draws in self._drawn_by_matrices(queries, squared, candidates, n_draws):
            yield np.argsort(draws, axis=2, kind="stable")

    def _draws_jointly(self, pool: int, n_draws: int) -> bool:
        """The number of queries has no say, so that a query's answer does not depend on its company."""
        assert self.predictive is not None
        is_faster = len(self.predictive.posterior.mean) > _WIDE and pool**2 <= _PAIRS_PER_DRAW * n_draws
        return is_faster and self.predictive.has_joint_covariance

    def _drawn_jointly(self, queries: np.ndarray, candidates: np.ndarray, n_draws: int) -> np.ndarray:
        """Return what rises with the distances (draws, q, pool), from the candidates' covariance."""
        assert self.predictive is not None
        noise, parts = np.random.default_rng(self.seed).standard_normal((candidates.shape[1], n_draws)), []
        for part in blocks(len(queries), candidates.shape[1] ** 2 * queries.shape[1]):
            ends = self.rows[candidates[part].ravel()]
            pairs = self.predictive.pairs(queries[part].repeat(len(noise), axis=0) - ends, ends.view)
            parts.append(self.predictive.joint_scores(pairs, noise))
        return np.concatenate(parts).transpose(2, 0, 1)

    def _drawn_by_matrices(
        self, queries: np.ndarray, squared: np.ndarray, candidates: np.ndarray, n_draws: int
    ) -> Iterator[np.ndarray]:
        """Yield distances (draws, q, pool) but for the query's own length, which changes no order."""
        assert self.predictive is not None
        needed, position = np.unique(candidates, return_inverse=True)
        queries, rows = map(self.predictive.uncertain_part, (queries, self.rows[needed]))
        width, own, done = queries.shape[1], self._own(n_draws), 0
        for drawn in self.predictive.repeated_deviations(n_draws, self.seed):
            for chunk in blocks(len(drawn), max(candidates.size, (len(rows) + len(queries)) * width)):
                matrices = drawn[chunk]
                if own is None:
                    longer = row_dot(rows @ matrices, rows)[:, position]
                else:
                    longer = own[done : done + len(matrices), candidates]
                pulled, done, crossed = queries @ matrices, done + len(matrices), np.empty(longer.shape)
                for block in blocks(len(queries), candidates.shape[1] * width):
                    crossed[:, block] = (
                        rows[position[block]] @ pulled[:, block].transpose(1, 2, 0)
                    ).transpose(2, 0, 1)
                if self.predictive.is_angular:
                    yield (squared / 2 - 1 - crossed) / np.sqrt(np.maximum(1 + longer, SHORTEST))
                else:
                    yield squared + longer - 2 * crossed

    def _own(self, n_draws: int) -> np.ndarray | None:
        """Return r' A r (draws, n) for every stored row r, unless they are too many."""
        assert self.predictive is not None
        count = n_draws * len(self.rows)
        if count > _MOST_OWN_TERMS or count * self.predictive.posterior.mean.size > _MOST_PRODUCTS:
            return None
        if (own := self._own_terms.get(n_draws)) is None:
            rows = self.predictive.uncertain_part(self.rows)
            drawn = self.predictive.repeated_deviations(n_draws, self.seed)
            own = np.concatenate([under_each(matrices, rows) for matrices in drawn])
            self._own_terms = dict([*list(self._own_terms.items())[-1:], (n_draws, own)])
        return own


_METRIC_DRAWS = 16  # only the vote depends on the metric, so a few draws settle the average


def class_probabilities(fit: Fit, search: Search, X: Features) -> Iterator[np.ndarray]:
    """Yield blocks (q, n_classes), with the neighbours' vote averaged over draws of the metric."""
    assert fit.labels is not None and fit.labels.predictor is not None
    rows = fit.space.embed(X)
    squared, candidates = search.nearest(rows, min(2 * VOTERS, len(search.rows)))
    for part in blocks(len(rows), 2 * VOTERS):
        neighbourhoods = [candidates[part, :VOTERS]]
        if fit.posterior.has_spread:
            rankings = search.rankings(rows[part], squared[part], candidates[part], _METRIC_DRAWS)
            neighbourhoods = [
                np.take_along_axis(candidates[part], order[:, :VOTERS], 1) for order in rankings
            ]
        for block in blocks(part.stop - part.start, max(len(fit.labels.classes), 256)):
            inputs = fit.space.label_inputs(X[part][block], rows[part][block])
            found = fit.labels.predictor.predict(*inputs, [each[block] for each in neighbourhoods])
            proba = np.zeros((len(found), len(fit.labels.classes)))
            proba[:, slice(None) if fit.labels.modelled is None else fit.labels.modelled] = found
            yield proba
