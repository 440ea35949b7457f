"""The nearest of some stored rows, under the mean metric and under draws of it, and their vote."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesdml._checks import check_integer
from bayesdml._findings import Finding, announce
from bayesdml._types import Features
from bayesdml.features.columns import EncodedRows
from bayesdml.features.incomplete import GaussianRows, alike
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
    """Rows (n, K) of the predictive's working space, or mapped rows if there is none. So are the queries.

    The nearest are those at the least expected squared distance.
    """

    def __init__(
        self, predictive: Predictive | None, stored: GaussianRows, seed: int = 0, exact: bool = True
    ) -> None:
        self.predictive, self.seed, self.exact = predictive, seed, exact
        self._index: index.Index | None = None
        self._hold(stored)

    def mapped(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.predictive is None else self.predictive.mapped(rows)

    def in_map(self, rows: GaussianRows) -> GaussianRows:
        return rows if self.predictive is None else self.predictive.in_map(rows)

    def _variances(self, rows: GaussianRows) -> np.ndarray:
        return np.zeros(len(rows)) if rows.are_complete else self.in_map(rows).variances

    @cached_property
    def _spreads(self) -> np.ndarray:
        """A further axis (n, 1) for the stored rows, which adds their variances; (n, 0) if they have none."""
        return np.sqrt(self._variances(self.stored))[:, None][:, : int(not self.stored.are_complete)]

    def _points(self, rows: np.ndarray, spreads: np.ndarray | float = 0.0) -> np.ndarray:
        """Map rows to where the stored ones are searched."""
        mapped = self.mapped(rows)
        return mapped if self.stored.are_complete else np.c_[mapped, np.broadcast_to(spreads, (len(rows), 1))]

    @cached_property
    def _without_variances(self) -> "Search":
        return Search(self.predictive, GaussianRows(self.rows), self.seed, self.exact)

    @property
    def of_means(self) -> "Search":
        """The same rows, searched by their means alone."""
        return self if self.stored.are_complete else self._without_variances

    @cached_property
    def _centred(self) -> tuple[np.ndarray, np.ndarray]:
        """The mapped rows less a median, and that median: dot products lose digits far from the origin."""
        mapped = self._points(self.rows, self._spreads)
        centre = np.median(mapped[:: 1 + len(mapped) // _CENTRE_ROWS], axis=0)
        return mapped - centre, centre

    def add(self, rows: GaussianRows) -> None:
        self._hold(self.stored.joined(rows))
        if self._index is not None:
            self._index.add(self._points(rows.means, self._spreads[-len(rows) :]))

    def keep(self, kept: np.ndarray) -> None:
        """Remove the rows where the mask (n,) is False."""
        self._hold(self.stored[kept])
        if self._index is not None:
            self._index.keep(kept)

    def _hold(self, stored: GaussianRows) -> None:
        if self._index is not None and stored.are_complete != self.stored.are_complete:
            self._index = None
        self.stored: GaussianRows = stored
        self.rows, self._own_terms = stored.means, dict[int, np.ndarray]()
        for cached in ("_centred", "_spreads", "_without_variances"):
            vars(self).pop(cached, None)

    def check_count(self, name: str, count: int, rows_name: str) -> int:
        if check_integer(name, count) > len(self.rows):
            raise ValueError(f"{name}={count} exceeds the {len(self.rows)} {rows_name}; ask for fewer.")
        return int(count)

    def nearest(self, queries: GaussianRows, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the expected squared distances and positions, each (q, k)."""
        squared, found = self._nearest(queries.means, k)
        return squared + self._variances(queries)[:, None], found

    def _nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        if self._index is not None and self._index.is_stale:
            self._index = None
        if self._index is None and not self.exact and index.is_worthwhile(len(self.rows)):
            self._index = index.Index(self._points(self.rows, self._spreads), self.seed)
        if not self.exact and index.lacks_faiss(len(self.rows)):
            announce([Finding("warning", f"{index.NO_FAISS} Or make the gallery with exact=True.")])
        if self._index is None:
            return self._exactly(queries, k)
        found = self._index.nearest(self._points(queries), k, _SPARE)
        squared = np.empty(found.shape)
        for block in blocks(len(found), found.shape[1] * self.rows.shape[1]):
            differences = self.rows.take(found[block], axis=0) - queries[block, None]
            mapped = self.mapped(differences.reshape(-1, self.rows.shape[1]))
            squared[block] = row_dot(mapped, mapped).reshape(-1, found.shape[1])
        squared += np.sum(self._spreads[found] ** 2, axis=2)
        squared[found < 0] = np.inf
        best = np.arange(len(found))[:, None], np.lexsort((found, squared))[:, :k]
        squared, found = squared[best], found[best]
        if (short := found[:, -1] < 0).any():
            squared[short], found[short] = self._exactly(queries[short], k)
        return squared, found

    def _exactly(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        rows, centre = self._centred
        mapped = self._points(queries)
        points = mapped - centre
        squared, found = neighbours.nearest_to(points, rows, k)
        # If most rows are far out, so is their median, and it has rounded the ordinary queries together.
        if (lost := row_dot(points, points) > _FAR_OUT * row_dot(mapped, mapped)).any():
            squared[lost], found[lost] = neighbours.nearest_to(
                mapped[lost], self._points(self.rows, self._spreads), k
            )
        return squared, found

    def membership(
        self, queries: GaussianRows, k: int, listed: int, n_draws: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how often each of the `listed` nearest rows is among the k nearest, and its position."""
        pool = min(max(3 * k, k + _RUNNERS_UP, listed), len(self.rows))
        squared, candidates = self.nearest(queries, pool)
        counts, is_open = np.zeros(candidates.shape), queries.kinds[0] > 0
        if not self.stored.are_complete:
            is_open |= self.stored.kinds[0][self.of_means.nearest(queries, pool)[1]].any(axis=1)
        plain, opened = np.flatnonzero(~is_open), np.flatnonzero(is_open)
        for block in blocks(len(plain), pool * (n_draws if self._draws_jointly(pool, n_draws) else 1)):
            at, starts = plain[block], pool * np.arange(block.stop - block.start)[:, None]
            for orders in self._orders(queries.means[at], squared[at], candidates[at], n_draws):
                hits = np.bincount((starts + orders[..., :k]).ravel(), minlength=len(at) * pool)
                counts[at] += hits.reshape(-1, pool)
        for query, found in self._completed_orders(queries, opened, pool, n_draws) if len(opened) else ():
            counts[query] += np.sum(found[:, :k, None] == candidates[query], axis=(0, 1))
        return counts[:, :listed] / n_draws, candidates[:, :listed]

    def _completed_orders(
        self, queries: GaussianRows, opened: np.ndarray, pool: int, n_draws: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a query's position, and its nearest rows (draws, pool) under draws of metric and rows."""
        assert self.predictive is not None
        for chunk, drawn in enumerate(self.predictive.repeated_deviations(n_draws, self.seed)):
            metrics = drawn + self.predictive.posterior.mean
            for at in opened:
                rng = np.random.default_rng([self.seed, chunk])
                own = queries[at : at + 1].draws(len(metrics), rng)
                found = self.of_means.nearest(GaussianRows(own[:, 0]), pool)[1]
                rows = self.stored[found.ravel()].draws(1, rng).reshape(*found.shape, -1)
                order = self.predictive.each_under_its_own(metrics, own, rows).argsort(axis=1, kind="stable")
                yield at, np.take_along_axis(found, order, axis=1)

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
_COMPLETIONS = 32


def class_probabilities(fit: Fit, search: Search, table: EncodedRows) -> Iterator[np.ndarray]:
    """Yield blocks (q, n_classes), averaged over draws of the metric and of what the rows leave unknown."""
    done, model = 0, table.columns.row_model
    for proba in _probabilities(fit, search.of_means, table.features, _METRIC_DRAWS):
        if table.seen is not None and model is not None:
            is_open = ~table.seen[done : done + len(proba)].all(axis=1)
            width = _COMPLETIONS * max(table.features.shape[1], proba.shape[1]) // 8
            for at in alike(np.asarray(is_open), np.full(len(proba), width)):
                rows = model.completions(table.features[done + at], table.seen[done + at], _COMPLETIONS)
                found = np.vstack([*_probabilities(fit, search.of_means, np.concatenate(rows), 1)])
                proba[at] = found.reshape(_COMPLETIONS, len(at), -1).mean(axis=0)
        done += len(proba)
        yield proba


def _probabilities(fit: Fit, search: Search, X: Features, n_draws: int) -> Iterator[np.ndarray]:
    assert fit.labels is not None and fit.labels.predictor is not None
    rows = fit.space.embed(X)
    squared, candidates = search.nearest(GaussianRows(rows), min(2 * VOTERS, len(search.rows)))
    for part in blocks(len(rows), 2 * VOTERS):
        neighbourhoods = [candidates[part, :VOTERS]]
        if fit.posterior.has_spread and n_draws > 1:
            rankings = search.rankings(rows[part], squared[part], candidates[part], n_draws)
            neighbourhoods = [
                np.take_along_axis(candidates[part], order[:, :VOTERS], 1) for order in rankings
            ]
        for block in blocks(part.stop - part.start, max(len(fit.labels.classes), 256)):
            inputs = fit.space.label_inputs(X[part][block], rows[part][block])
            found = fit.labels.predictor.predict(*inputs, [each[block] for each in neighbourhoods])
            proba = np.zeros((len(found), len(fit.labels.classes)))
            proba[:, slice(None) if fit.labels.modelled is None else fit.labels.modelled] = found
            yield proba
