"""Learning a `Matcher` from held-out rows, by logistic regression on trials whose answers are known."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.special import entr, expit, logit, logsumexp

from bayesdml._findings import UnavailableError
from bayesdml.fitting.held_out import FEWEST_CLASSES, Fold, HeldOut
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import squared_distances
from bayesdml.numerics.devices import serial_blas
from bayesdml.numerics.symmetric import row_dot
from bayesdml.queries.identities import Candidates, Gap, Identities, gap
from bayesdml.queries.matching import CLOSEST, Matcher, pair_terms, pooling_terms, with_lookalikes
from bayesdml.queries.search import Search

_FEWEST_PAIRS = 10  # of each kind; three weights are learned from them
_THRESHOLD_PAIRS, _TRIALS = 400_000, 9000  # enough for a rate of 1e-5, and for a few weights
_SETTLING_ROUNDS = 3
_FEWEST_ACCEPTED = 3  # a threshold that rests on fewer pairs is a guess
_KEPT_RATES = 200  # on a log scale, they are then at most 7% apart
_FURTHEST = 0.995  # the quantile of distances within a class, short of the few that wrong labels make
_BASE_RATES = (0.5, 0.02)  # at which `prob_same` is scored; a rare match is judged by the tail alone
_ENROLLED_ROWS = (1, 2, 4, 8, 32, 128, 512)  # of each identity, in the galleries that are simulated
_SIMULATED_IDENTITIES, _SIMULATED_QUERIES = 50, 100  # in each; the weights settle with far fewer
_FLOORS = (CLOSEST, 0.1, 0.3, 1.0, 3.0, 10.0)
_RIDGE = 0.01  # per trial set; keeps weights finite where the trials say nothing of them
# Below this, the tail that marks a row like no other would be flattened too.
_LEAST_SLOPE = 0.25
_FREE, _FALLING = (None, None), (None, 0.0)

Bounds = Sequence[tuple[float | None, float | None]]


class _SimulatedGallery(NamedTuple):
    """Queries against a gallery. `stands_for` holds each comparison's sampling weight."""

    found: Candidates
    is_right: np.ndarray


@serial_blas()
def learn(held: HeldOut) -> Matcher:
    rng = np.random.default_rng(0)
    drawn = [part.pairs(_THRESHOLD_PAIRS // len(held.parts), rng) for part in held.parts]
    n_same, n_different = (sum(len(each[kind]) for each in drawn) for kind in (0, 1))
    if min(n_same, n_different) < _FEWEST_PAIRS:
        raise UnavailableError(
            f"that takes {_FEWEST_PAIRS} held-out pairs within classes and as many between them, but there "
            f"are {n_same} and {n_different}"
        )
    count = _TRIALS // len(held.parts)
    alike = [rng.permutation(each[0])[:count] for each in drawn]
    # A threshold is for complete rows. Blanks only add to the expected distance, so they pass it less often.
    squared = [
        squared_distances(part.rows.draws(1, rng)[0], each[1])
        for part, each in zip(held.parts, drawn, strict=True)
    ]
    trials = [_trials(*each[1:], lengths, count, rng) for each, lengths in zip(drawn, squared, strict=True)]
    unlike, weights = [each[0] for each in trials], np.concatenate([each[1] for each in trials])

    # What a pair with blanks shows depends on the usual distance, which is therefore found by iteration.
    usual, lengths = np.inf, _lengths(held.parts)
    for _ in range(1 if all(part.rows.are_complete for part in held.parts) else _SETTLING_ROUNDS):
        same = _gaps(held.parts, alike, usual, lengths)
        # Copies aside; if a class is nothing but copies, other classes give the scale.
        apart = same if same.shown.any() else _gaps(held.parts, unlike, usual, lengths)
        shown, values, shares = (
            each[apart.shown > 0] if apart.shown.any() else np.ones(1)
            for each in (apart.shown, apart.squared, apart.share)
        )
        usual = float(np.quantile(values, 0.5, weights=shares, method="inverted_cdf"))
    different = _gaps(held.parts, unlike, usual, lengths)
    tried = {
        floor: (pair_terms(same, usual, floor), pair_terms(different, usual, floor)) for floor in _FLOORS
    }
    fits = {
        floor: _regression(*each, [_FREE, _FALLING, _FALLING], weights=weights)
        for floor, each in tried.items()
    }
    floor = min(_FLOORS, key=lambda each: fits[each].fun)
    terms, pair_weights = tried[CLOSEST], fits[CLOSEST].x
    rates, distances = _rates(np.concatenate(squared), np.concatenate([each[2] for each in drawn]))
    matcher = Matcher(
        centre=held.centre,
        usual=usual,
        furthest=float(np.quantile(shown, _FURTHEST)),
        pair_weights=pair_weights,
        floor=floor,
        nearest_weights=fits[floor].x,
        pooling_weights=np.zeros(6),
        most_rows=1,
        known_weights=np.array([0.0, 1.0]),
        rates=rates,
        distances=distances,
        caveat=_caveat(held.n_classes),
        lengths=lengths,
        lookalikes=_lookalikes([np.c_[each[:, 0], each @ pair_weights] for each in terms], weights),
    )
    galleries = [each for part in held.parts for each in _simulated_galleries(part, matcher, rng)]
    return _with_strangers(_with_pooling(matcher, galleries), galleries) if galleries else matcher


def _regression(
    same: np.ndarray,
    different: np.ndarray,
    bounds: Bounds,
    offsets: Sequence[np.ndarray | float] = (0.0, 0.0),
    weights: np.ndarray | None = None,
) -> OptimizeResult:
    """Find the x that makes offset + terms @ x the log likelihood ratio of two samples (n, t).

    `weights` are those of the second sample.
    """
    # Platt's targets: n trials without an error still leave a chance of 1 / (n + 2).
    targets = 1 - 1 / (len(same) + 2), 1 / (len(different) + 2)
    ridge = _RIDGE / min(len(same), len(different))
    weights = np.ones(len(different)) if weights is None else weights
    masses = 1 / len(same), weights / weights.sum()

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = ridge * w @ w, 2 * ridge * w
        for terms, offset, target, mass in zip((same, different), offsets, targets, masses, strict=True):
            ratio = offset + terms @ w
            value += np.sum(mass * (np.logaddexp(0, ratio) - target * ratio))
            gradient += (mass * (expit(ratio) - target)) @ terms
        return value, gradient

    return minimize(loss, np.zeros(same.shape[1]), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-10)


def _lookalikes(samples: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Return `Matcher.lookalikes`, given the share and log ratio (n, 2) of same, then different pairs."""
    rates = np.array(_BASE_RATES)[:, None]
    entropies = entr(rates) + entr(1 - rates)
    masses = rates / entropies / len(samples[0]), (1 - rates) / entropies * weights / weights.sum()

    def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = 0.0, np.zeros(3)
        for each, sign, mass in zip(samples, (-1, 1), masses, strict=True):
            log_share = each[:, 0] * w[2]
            ratio = with_lookalikes(each @ w[:2], log_share)
            wrong = sign * (ratio + logit(rates))
            value += np.sum(mass * np.logaddexp(0, wrong))
            slope, of_lookalikes = sign * np.sum(mass * expit(wrong), axis=0), np.exp(log_share + ratio)
            by_share = (1 - of_lookalikes) / np.expm1(-log_share) - of_lookalikes
            gradient += np.r_[slope * (1 - of_lookalikes) @ each, slope * by_share @ each[:, 0]]
        return value, gradient

    # Pairs without a look-alike among them still leave room for one among as many more.
    bounds = [_FREE, (_LEAST_SLOPE, 1 / _LEAST_SLOPE), (-np.log(2 + max(weights.sum(), len(weights))), -1.0)]
    return minimize(loss, [0.0, 1.0, -5.0], jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x


def _caveat(n_classes: int) -> str:
    if n_classes >= FEWEST_CLASSES:
        return ""
    return (
        f"Too few classes to calibrate matching for new ones: it takes {FEWEST_CLASSES} with two rows or "
        f"more, and there are {n_classes}. The answers hold for new rows of these classes, and may be far "
        "off for others. Add classes, or give rows of more classes to calibrate_matching."
    )


def _rates(squared: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rising shares of the different pairs, and the unsquared distances that hold them."""
    order = np.argsort(squared)
    ranks = np.unique(np.geomspace(_FEWEST_ACCEPTED, len(order), _KEPT_RATES).round().astype(int)) - 1
    return np.cumsum(weights[order])[ranks] / (weights.sum() + weights.mean()), np.sqrt(squared[order[ranks]])


def _trials(
    pairs: np.ndarray, weights: np.ndarray, squared: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return about `count` of the different pairs with their new weights, favouring the close ones."""
    ranks = np.empty(len(pairs))
    ranks[np.argsort(squared)] = np.arange(len(pairs))
    chance = weights / (count + ranks) ** 2
    chance = np.minimum(count * chance / chance.sum(), 1) if len(pairs) > count else np.ones(len(pairs))
    kept = rng.random(len(pairs)) < (chance := np.maximum(chance, count / max(4 * len(pairs), count)))
    return pairs[kept], weights[kept] / chance[kept]


def _lengths(parts: list[Fold]) -> np.ndarray | None:
    """Return the expected squared lengths between which nearly all rows lie."""
    lengths = np.concatenate([row_dot(rows.means, rows.means) + rows.variances for rows, *_ in parts])
    return np.quantile(lengths[lengths > 0], (1 - _FURTHEST, _FURTHEST)) if lengths.any() else None


def _gaps(parts: list[Fold], pairs: list[np.ndarray], usual: float, lengths: np.ndarray | None) -> Gap:
    gaps = [
        gap(part.rows, ends[block, 0], part.rows, ends[block, 1], usual, lengths)
        for part, ends in zip(parts, pairs, strict=True)
        for block in blocks(len(ends), part.rows.means.shape[1])
    ]
    return Gap(*map(np.concatenate, zip(*gaps, strict=True)))


def _simulated_galleries(
    part: Fold, matcher: Matcher, rng: np.random.Generator
) -> Iterator[_SimulatedGallery]:
    """Enrol some rows of each class and ask for the others."""
    sizes, centre = np.bincount(part.labels), np.zeros(part.rows.means.shape[1])
    for fewer, count in zip((0, *_ENROLLED_ROWS), _ENROLLED_ROWS, strict=False):
        classes = rng.permutation(np.flatnonzero(sizes > 1))[:_SIMULATED_IDENTITIES]
        if len(classes) < 2 or sizes[classes].max() <= fewer + 1:
            return
        members = [rng.permutation(np.flatnonzero(part.labels == label)) for label in classes]
        cuts = [min(count, len(rows) - max(len(rows) // 5, 1)) for rows in members]
        enrolled = np.concatenate([rows[:cut] for rows, cut in zip(members, cuts, strict=True)])
        share = _SIMULATED_QUERIES // len(classes)
        asked = np.concatenate([rows[cut:][:share] for rows, cut in zip(members, cuts, strict=True)])
        codes = np.repeat(np.arange(len(classes)), cuts)
        identities = Identities(
            Search(None, part.rows[enrolled]), codes, centre, matcher.usual, matcher.lengths
        )
        for block, found in identities.compare(part.rows[asked]):
            weights = part.weights(asked[block, None], enrolled[found.nearest_row])
            is_right = classes[found.identity] == part.labels[asked[block], None]
            yield _SimulatedGallery(found._replace(stands_for=weights), is_right)


def _with_pooling(matcher: Matcher, galleries: list[_SimulatedGallery]) -> Matcher:
    most_rows = max(int(found.size.max()) for found, _ in galleries)
    right = np.concatenate([is_right.ravel() for _, is_right in galleries])
    offsets = np.concatenate([matcher.log_ratios(found).ravel() for found, _ in galleries])
    others = np.concatenate([found.stands_for[~is_right] for found, is_right in galleries])
    terms = np.concatenate(
        [
            pooling_terms(found, matcher.usual, matcher.floor, most_rows).reshape(-1, 6)
            for found, _ in galleries
        ]
    )
    # The mean may take over from the nearest row, but no distance may count in favour of a match.
    undone = [(None, -float(weight)) for weight in matcher.row_weights[1:]]
    bounds: Bounds = [_FREE, _FREE, _FALLING, _FALLING, *undone]
    weights = _regression(terms[right], terms[~right], bounds, (offsets[right], offsets[~right]), others).x
    return replace(matcher, pooling_weights=weights, most_rows=most_rows)


def _with_strangers(matcher: Matcher, galleries: list[_SimulatedGallery]) -> Matcher:
    """A query that is near one identity tends to be near all, so their ratios overstate the evidence.

    Each query is a stranger once its own identity is left out, and known once that takes the place of one.
    """
    known, strangers = [], []
    for found, is_right in galleries:
        ratios, share = matcher.log_ratios(found), found.to_mean.share.max(axis=1)
        others = found.stands_for * ~is_right
        own = 1 / others.sum(axis=1, keepdims=True)  # the gallery is as large as its weights say
        others *= own
        strangers.append(np.c_[share, logsumexp(ratios, b=others, axis=1)])
        known.append(np.c_[share, logsumexp(ratios, b=(1 - own) * others + own * is_right, axis=1)])
    weights = _regression(np.vstack(known), np.vstack(strangers), [_FREE, (_LEAST_SLOPE, 1.0)]).x
    return replace(matcher, known_weights=weights)
