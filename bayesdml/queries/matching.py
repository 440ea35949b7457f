"""From distances to the odds that rows belong to one class.

The log likelihood ratio of "same" to "different" is linear in the logarithms of two ratios: the squared
distance to that of a usual pair of one class, and to that of two unrelated rows as far from the centre. The
second tells a pair that shares something unusual from two rows that are merely both ordinary.

A floor is added to the squared distance. With a low one the ratio has Student's heavy tails, and with a high
one it is linear in the squared distance, as for Gaussian classes. Weighing identities against each other
takes the learned floor. A lone pair keeps the heavy tails, which stay honest among classes of a new kind.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp, ndtri

from bayesdml._findings import Finding, announce
from bayesdml.numerics.symmetric import row_dot
from bayesdml.queries.identities import Candidates, Gap, Identities, Overlap
from bayesdml.queries.search import Search

CLOSEST = 0.01  # the lowest floor, in usual squared distances within a class
# Past the furthest pair of one class nothing is known but that such pairs are rare. The odds then fall with
# this power of the squared distance, so that a row like no other is a stranger even where classes overlap.
_TAIL_POWER = 8.0
_CONTENDERS = 5  # identities whose own error bars are worth their cost, which is most of a query's
_NODES = ndtri((np.arange(32) + 0.5) / 32)  # of a normal; the metric's uncertainty is the smaller part


def pair_terms(gap: Gap, usual: float, floor: float) -> np.ndarray:
    """Return (..., 3): a constant and the two log ratios, each times the share that they rest on."""
    squared, unit = gap.squared + floor * usual, max(floor, 1) * usual
    terms = [np.ones(squared.shape), np.log(squared / unit), np.log(squared / (gap.reach + unit))]
    return gap.share[..., None] * np.stack(terms, -1)


def pooling_terms(found: Candidates, usual: float, floor: float, most_rows: int) -> np.ndarray:
    """Return (q, m, 6): what an identity's further rows add to its nearest. They are 0 if it has none."""
    size, gap = np.minimum(found.size, most_rows)[..., None], found.to_mean
    # A mean of n rows has 1 / n of a row's variance.
    to_mean = pair_terms(gap._replace(squared=2 * gap.squared / (1 + 1 / found.size)), usual, floor)
    terms = [to_mean[..., :1] * np.log(size), to_mean, pair_terms(found.to_nearest, usual, floor)[..., 1:]]
    return (1 - 1 / size) * np.concatenate(terms, axis=-1)


def with_lookalikes(ratio: np.ndarray, log_share: np.ndarray) -> np.ndarray:
    """Return the log ratio if a share of the different pairs look just as pairs of one class do."""
    return -np.logaddexp(np.log(-np.expm1(log_share)) - ratio, log_share)


class Identification(NamedTuple):
    """For each query: the likeliest identity, its probability, and the probability of none."""

    identity: np.ndarray
    proba: np.ndarray
    unknown_proba: np.ndarray


@dataclass(frozen=True, eq=False)
class Matcher:
    """What held-out classes have shown about a metric.

    Attributes
    ----------
    centre : (n_components,), of the mapped rows
    usual, furthest : squared distances within a class
    pair_weights : (3,), of `pair_terms` at the lowest floor
    floor, nearest_weights : of `pair_terms` for an identity's nearest row. None stands for `pair_weights`.
    pooling_weights : (6,), of `pooling_terms`, which were learned on identities of up to `most_rows` rows
    known_weights : (2,), intercept and slope from the identities' log mean ratio to that of "one of these"
    rates, distances : (r,), the share of different pairs within each unsquared distance, both rising
    caveat : why the answers may be far off, or ""
    overlap : measures pairs on what both rows show
    lookalikes : (3,), intercept and slope on a pair's log ratio, and the log share for `with_lookalikes`
    """

    centre: np.ndarray
    usual: float
    furthest: float
    pair_weights: np.ndarray
    floor: float
    nearest_weights: np.ndarray | None
    pooling_weights: np.ndarray
    most_rows: int
    known_weights: np.ndarray
    rates: np.ndarray
    distances: np.ndarray
    caveat: str
    overlap: Overlap
    lookalikes: np.ndarray | None

    @property
    def row_weights(self) -> np.ndarray:
        return self.pair_weights if self.nearest_weights is None else self.nearest_weights

    def threshold(self, rate: float) -> float:
        if rate < self.rates[0]:
            raise ValueError(
                f"false_accept_rate={rate:g} is too small to measure on the held-out pairs. Ask for at least "
                f"{1.05 * self.rates[0]:.2g}, or give more labelled rows to calibrate_matching."
            )
        distance = float(np.interp(np.log(rate), np.log(self.rates), self.distances))
        if (tied := self.rates[self.distances <= distance].max()) > 2 * rate:
            message = (
                f"About {tied:.1%} of different pairs lie within this threshold, not {100 * rate:g}%, as "
                "many are at exactly that distance. Add features that tell such rows apart."
            )
            announce([Finding("warning", message)])
        return distance

    def prob_same(
        self, A: np.ndarray, B: np.ndarray, seen: np.ndarray | None, std: np.ndarray, base_rate: float
    ) -> np.ndarray:
        """A and B are mapped rows, and `std` is that of their squared distances under the posterior."""
        gap = self.overlap.gap(A - self.centre, B - self.centre, seen)
        spread = gap.share * self._spread(row_dot(A - B, A - B), std, CLOSEST, self.pair_weights)
        ratios = pair_terms(gap, self.usual, CLOSEST) @ self.pair_weights + _NODES[:, None] * spread
        if self.lookalikes is not None:
            intercept, slope, log_share = self.lookalikes
            ratios = with_lookalikes(intercept * gap.share + slope * ratios, log_share * gap.share)
        return expit(ratios - self._tail(gap.shown) + logit(base_rate)).mean(axis=0)

    def log_ratios(self, found: Candidates) -> np.ndarray:
        """Return the log likelihood ratio (q, m) that a query is of an identity, rather than of another."""
        ratio = pair_terms(found.to_nearest, self.usual, self.floor) @ self.row_weights
        return ratio + pooling_terms(found, self.usual, self.floor, self.most_rows) @ self.pooling_weights

    def identify(
        self, identities: Identities, queries: np.ndarray, seen: np.ndarray | None, stranger_rate: float
    ) -> Identification:
        """Enrolled identities are equally likely beforehand. The result is averaged over the metric."""
        result = Identification(np.empty(len(queries), dtype=int), *np.empty((2, len(queries))))
        for block, found in identities.compare(queries, seen):
            ratios = self.log_ratios(found) - self._tail(found.to_nearest.shown)
            ratios[found.stands_for == 0] = -np.inf
            best = np.arange(len(ratios)), ratios.argmax(axis=1)
            ratios = ratios + self._spreads(identities.search, queries[block], found, ratios) * _noise(ratios)
            total = logsumexp(ratios, b=found.stands_for, axis=2)
            intercept, slope = self.known_weights
            odds = slope * (total - np.log(len(identities.sizes))) - logit(stranger_rate)
            odds += intercept * found.to_mean.share.max(axis=1)
            proba = np.mean(np.exp(ratios - total[..., None]) * expit(odds)[..., None], axis=0)
            result.identity[block], result.proba[block] = found.identity[best], proba[best]
            result.unknown_proba[block] = expit(-odds).mean(axis=0)
        return result

    def _spreads(
        self, search: Search, queries: np.ndarray, found: Candidates, ratios: np.ndarray
    ) -> np.ndarray:
        """Return `_spread` (q, m) for each query's likeliest identities, and their mean for the others."""
        if search.predictive is None:
            return np.zeros(ratios.shape)
        leading = np.arange(len(ratios))[:, None], np.argsort(-ratios, axis=1)[:, :_CONTENDERS]
        differences = search.rows[found.nearest_row[leading]] - queries[:, None]
        differences = differences.reshape(-1, queries.shape[1])
        squared, std = search.predictive.centre(differences), search.predictive.std(differences)
        own = self._spread(squared, std, self.floor, self.row_weights).reshape(len(queries), -1)
        spreads = np.repeat(own.mean(axis=1, keepdims=True), ratios.shape[1], axis=1)
        spreads[leading] = own
        return spreads * found.to_nearest.share

    def _tail(self, squared: np.ndarray) -> np.ndarray:
        return _TAIL_POWER * np.log(np.maximum(squared / self.furthest, 1))

    def _spread(self, squared: np.ndarray, std: np.ndarray, floor: float, weights: np.ndarray) -> np.ndarray:
        """The standard deviation that the metric's uncertainty gives to a log ratio."""
        relative = std / (squared + floor * self.usual)
        return abs(weights[1:].sum()) * np.sqrt(np.log1p(relative**2))


def _noise(ratios: np.ndarray) -> np.ndarray:
    """Return normal numbers (nodes, q, m). They go by rank, so the order of enrolment does not matter."""
    by_rank = np.random.default_rng(0).permuted(np.tile(_NODES, (ratios.shape[1], 1)), axis=1)
    return by_rank.T[:, np.argsort(np.argsort(-ratios, axis=1), axis=1)]
