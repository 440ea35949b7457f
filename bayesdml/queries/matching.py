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
from scipy.special import expit, log_expit, logit, logsumexp, ndtri, softmax

from bayesdml._findings import Finding, announce
from bayesdml.features.incomplete import GaussianRows
from bayesdml.queries.identities import Candidates, Gap, Identities, gap

CLOSEST = 0.01  # the lowest floor, in usual squared distances within a class
# Past the furthest pair of one class nothing is known but that such pairs are rare. The odds then fall with
# this power of the squared distance, so that a row like no other is a stranger even where classes overlap.
_TAIL_POWER = 8.0
# Jeffreys's prior for a share, on a grid of its log odds. Ratios are binned at the same step.
_STEP, _MOST_ODDS = 0.1, 20.0
_LOG_ODDS = np.arange(-_MOST_ODDS, _MOST_ODDS + _STEP / 2, _STEP)
# Log ratios may all be off by about this much. If they are weak, that alone drives the share to 0 or 1.
_BIASES = 0.3 * ndtri((np.arange(5) + 0.5) / 5)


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


def posterior_odds(ratios: np.ndarray, share: float | None) -> np.ndarray:
    """Return the log odds (n,) that each case is a match, from the log likelihood ratios and matches' share.

    Without a share, each case's prior is the share's posterior mean given all the other cases.
    """
    if share is not None or len(ratios) == 1:
        return ratios + logit(0.5 if share is None else share)
    bins, position, counts = np.unique(
        np.round(ratios.clip(-2 * _MOST_ODDS, 2 * _MOST_ODDS) / _STEP),
        return_inverse=True,
        return_counts=True,
    )
    yes, no = log_expit(_LOG_ODDS), log_expit(-_LOG_ODDS)
    each = np.logaddexp(yes + _STEP * bins[:, None] + _BIASES[:, None, None], no)
    given_others = softmax((yes + no) / 2 + (counts @ each)[:, None] - each, axis=2).mean(axis=0)
    return ratios + np.log(given_others @ np.exp(yes) / (given_others @ np.exp(no)))[position]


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
    lengths : as in `gap`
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
    lengths: np.ndarray | None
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

    def pair_ratios(self, A: GaussianRows, B: GaussianRows) -> np.ndarray:
        """Return the log likelihood ratio (n,) that mapped rows are of one class. A single one meets all."""
        first, second = np.arange(len(A)), np.arange(len(B))
        found = gap(A - self.centre, first, B - self.centre, second, self.usual, self.lengths)
        ratios = pair_terms(found, self.usual, CLOSEST) @ self.pair_weights
        if self.lookalikes is not None:
            intercept, slope, log_share = self.lookalikes
            ratios = with_lookalikes(intercept * found.share + slope * ratios, log_share * found.share)
        return ratios - self._tail(found.shown)

    def log_ratios(self, found: Candidates) -> np.ndarray:
        """Return the log likelihood ratio (q, m) that a query is of an identity, rather than of another."""
        ratio = pair_terms(found.to_nearest, self.usual, self.floor) @ self.row_weights
        return ratio + pooling_terms(found, self.usual, self.floor, self.most_rows) @ self.pooling_weights

    def identify(
        self, identities: Identities, queries: GaussianRows, stranger_rate: float | None
    ) -> Identification:
        """Enrolled identities are equally likely beforehand."""
        identity, (among_known, known) = np.empty(len(queries), dtype=int), np.empty((2, len(queries)))
        intercept, slope = self.known_weights
        for block, found in identities.compare(queries):
            ratios = self.log_ratios(found) - self._tail(found.to_nearest.shown)
            ratios[found.stands_for == 0] = -np.inf
            best = np.arange(len(ratios)), ratios.argmax(axis=1)
            total = logsumexp(ratios, b=found.stands_for, axis=1)
            identity[block], among_known[block] = found.identity[best], np.exp(ratios[best] - total)
            known[block] = intercept * found.to_mean.share.max(axis=1) + slope * (
                total - np.log(len(identities.sizes))
            )
        odds = posterior_odds(-known, stranger_rate)
        return Identification(identity, among_known * expit(-odds), expit(odds))

    def _tail(self, squared: np.ndarray) -> np.ndarray:
        return _TAIL_POWER * np.log(np.maximum(squared / self.furthest, 1))
