"""The noise channel: confusion matrices T[true, given], and their fit by EM."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import logit, softmax

from bayesdml.evidence.labels import Answers
from bayesdml.labels.stacking import normalised
from bayesdml.models.base import SKILL_PSEUDO_COUNTS
from bayesdml.numerics.symmetric import row_dot

# Pseudo-counts per entry of the pooled T. Many suit flips that ignore the class, and few flips in pairs.
STRENGTHS = (1.0, 3.0, 10.0, 30.0, 300.0)
# Errors at the common rate that each class's own rate starts with, for a prior spread of 75% of that rate. A
# fixed number of rows would let a low rate fall to 0 in every class that shows few errors.
RATE_ERRORS = 1.3
# Pseudo-counts per row of an annotator's T. Few suit annotators with habits of their own.
ANNOTATOR_STRENGTHS = (3.0, 10.0, 30.0, 300.0)


@dataclass(frozen=True, eq=False)
class Confusion:
    """The posterior mean of T. The prior's centre flips a label with probability `rate`, to another class
    drawn by its `shares`. A fixed rate holds for every class."""

    counts: sparse.csr_array
    shares: np.ndarray
    rate: float
    is_fixed: bool
    strength: float
    rate_strength: float | None = None

    def matrix(self) -> np.ndarray:
        counts, agree = self.counts.toarray(), np.eye(len(self.shares), dtype=bool)
        sums = counts.sum(axis=1, keepdims=True), np.diag(counts)[:, None]
        flips = self.shares / (1 - self.shares[:, None])
        pseudo_counts = self.strength * len(agree)
        rate_counts = np.inf if self.is_fixed else self.rate_strength or pseudo_counts
        return shrunk_entries(agree, flips, counts, *sums, self.rate, rate_counts, pseudo_counts)[0]


@dataclass(frozen=True, eq=False)
class Annotators:
    """Per annotator: a name, the answers given, the expected accuracy, and its 90% interval (2, a).

    `counts` (a, C * C) holds each one's expected confusions, row by row, and `strength` is their prior's, for
    all or for each.
    """

    names: np.ndarray
    n_answers: np.ndarray
    accuracy: np.ndarray
    interval: np.ndarray
    counts: sparse.csr_array
    strength: float
    own_strengths: np.ndarray | None = None

    def matrix(self, position: int, pooled: np.ndarray) -> np.ndarray:
        """Return one annotator's T, given the pooled one."""
        counts, error = self.counts[[position]].toarray().reshape(pooled.shape), 1 - np.diag(pooled)[:, None]
        totals = counts.sum(axis=1, keepdims=True)
        rates = 1 - self.accuracy[position], np.average(error, weights=totals + 1e-3)
        own, usual = logit(np.clip(rates, 1e-9, 1 - 1e-9))
        prior = with_odds(pooled, error, np.eye(len(pooled), dtype=bool), np.exp(own - usual))[0]
        strength = self.strength if self.own_strengths is None else self.own_strengths[position]
        return (counts + strength * prior) / (totals + strength)


def shrunk_entries(
    agree: np.ndarray,
    flips: np.ndarray | float,
    counts: np.ndarray,
    totals: np.ndarray,
    right: np.ndarray,
    rate: float,
    rate_counts: float,
    pseudo_counts: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' error rates, from their counts and their rows' sums.

    A class's rate is shrunk to the common `rate` by `rate_counts`, and where its errors go is shrunk to
    `flips` by as many of the `pseudo_counts` as are errors.
    """
    wrong, pseudo_errors = np.maximum(totals - right, 0), max(pseudo_counts * rate, 1e-9)
    error = rate + (wrong - rate * totals) / (totals + rate_counts)
    flipped = error * (counts + pseudo_errors * flips) / (wrong + pseudo_errors)
    return np.where(agree, 1 - error, flipped), error


def with_odds(
    proba: np.ndarray, error: np.ndarray, agree: np.ndarray, odds: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return entries of T and their rows' error rates, once the odds of an error are multiplied by `odds`."""
    total = 1 + (odds - 1) * error
    return np.where(agree, proba, odds * proba) / total, odds * error / total


_FIRST_ODDS = 0.25  # of an error between two classes; among more it falls as their root
_PRIOR_STEPS = 20  # of EM, on the crowd's prior over the annotators' strengths


class Strengths(NamedTuple):
    """Pseudo-counts: per entry of the pooled confusion matrix, and per row of each answer's annotator's.

    `rate_errors` are those that tie each class's rate to the common one.
    """

    pooled: float = 10.0
    annotator: np.ndarray | float = 10.0
    rate_errors: float = RATE_ERRORS


class Noise(NamedTuple):
    """For each answer and candidate (m, c): the answer's probability, and that of any wrong answer."""

    proba: np.ndarray
    error: np.ndarray
    rate: float


class Channel:
    """A candidate of -1 stands for all the classes that are not among a row's other candidates.

    `known` (n,) is the class of each row that is beyond doubt, and -1 for the others. Every answer is left
    out of the counts that its own probability comes from.
    """

    def __init__(
        self, answers: Answers, candidates: np.ndarray, known: np.ndarray, fixed_rate: float | None
    ) -> None:
        self.answers, self._fixed_rate, n_classes = answers, fixed_rate, answers.n_classes
        self._allowed = (known[:, None] < 0) | (candidates == known[:, None])
        self._is_known = known >= 0
        given, listed = answers.labels[:, None], candidates[answers.rows]
        self.agrees, self._is_rest = listed == given, listed < 0
        self._true = np.where(self._is_rest, given, listed)
        self._cells = _numbered(self._true * n_classes + given)
        self.is_crowd = bool(answers.annotators.any())
        if self.is_crowd:
            self._own_rows = _numbered(answers.annotators[:, None] * n_classes + self._true)
            self._own_cells = _numbered(self._own_rows * n_classes + given)

    def first_noise(self, prior: np.ndarray) -> Noise:
        """Return where EM starts. From errors that are spread evenly, it would lose those that go one way."""
        proba = np.where(self.agrees, 1, _FIRST_ODDS / np.sqrt(max(self.answers.n_classes - 1, 1)))
        return self.noise(normalised(prior * self.likelihood(Noise(proba, proba, 0))[0]), Strengths())

    def known_noise(self) -> Noise:
        """Return what the answers on rows of known class imply by themselves."""
        weights = self.answers.weights * self._is_known[self.answers.rows]
        return self.noise(self._allowed, Strengths(STRENGTHS[0], ANNOTATOR_STRENGTHS[0]), weights)

    def noise(self, posterior: np.ndarray, strengths: Strengths, weights: np.ndarray | None = None) -> Noise:
        """Return what the posterior (n, c) implies, if the answers have these `weights` or else their own."""
        n_classes, weights = self.answers.n_classes, self.answers.weights if weights is None else weights
        own = np.where(self._is_rest, 0, posterior[self.answers.rows] * weights[:, None])
        right = own * self.agrees
        rate, rate_counts = self._fixed_rate, np.inf
        if rate is None:
            rate = float((weights.sum() - right.sum() + 0.1) / (weights.sum() + 1))
            rate_counts = strengths.rate_errors / rate
        flips = 1 / max(n_classes - 1, 1)
        sums = _others(self._cells, own), _others(self._true, own), _others(self._true, right)
        pseudo_counts = strengths.pooled * n_classes
        proba, error = shrunk_entries(self.agrees, flips, *sums, rate, rate_counts, pseudo_counts)
        noise = Noise(np.where(self._is_rest, rate * flips, proba), error, rate)
        return self._per_annotator(noise, own, weights, strengths.annotator) if self.is_crowd else noise

    def _per_annotator(
        self, pooled: Noise, own: np.ndarray, weights: np.ndarray, strength: np.ndarray | float
    ) -> Noise:
        """Shrink each annotator's counts towards the pooled matrix, at that annotator's own error rate."""
        who, right = self.answers.annotators, own * self.agrees
        wrong, expected = weights - right.sum(axis=1), (own * pooled.error).sum(axis=1)
        seen, usual = (_others(who, each) + SKILL_PSEUDO_COUNTS * pooled.rate for each in (wrong, expected))
        total = _others(who, weights) + SKILL_PSEUDO_COUNTS
        seen, usual = (each / np.maximum(total - each, 1e-9) for each in (seen, usual))
        proba, error = with_odds(pooled.proba, pooled.error, self.agrees, (seen / (usual + 1e-12))[:, None])
        totals = _others(self._own_rows, own) + strength
        own_proba = (_others(self._own_cells, own) + strength * proba) / totals
        own_error = (_others(self._own_rows, own - right) + strength * error) / totals
        return Noise(np.where(self._is_rest, proba, own_proba), own_error, pooled.rate)

    def log_likelihood(self, noise: Noise, odds: float = 1.0) -> np.ndarray:
        """Return (n, c), with the odds of every error multiplied by `odds`, as if no class were known."""
        proba = noise.proba if odds == 1 else with_odds(noise.proba, noise.error, self.agrees, odds)[0]
        return self.answers.per_row @ np.log(np.maximum(proba, 1e-30))

    def likelihood(self, noise: Noise, odds: float = 1.0) -> tuple[np.ndarray, float]:
        """Return (n, c) with a largest entry of 1 in each row, and the log of what was divided out."""
        logs = np.where(self._allowed, self.log_likelihood(noise, odds), -np.inf)
        peaks = logs.max(axis=1, keepdims=True)
        return np.exp(logs - peaks), float(peaks.sum())

    def log_evidence(self, noise: Noise, prior: np.ndarray) -> float:
        likelihood, scale = self.likelihood(noise)
        return scale + np.log(row_dot(prior, likelihood) + 1e-300).sum()

    def lenient(self, likelihood: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Return the likelihood (n, c) that the stacking weights are fitted to, where no class is ruled out.

        People check the rows that look wrong, so those found right are exceptions to the features, and would
        make the classes seem to overlap. One is expected among the known rows, and more as far as the
        features predict those rows' classes worse than the others' answers, which hold errors.
        """
        rows, known = self.answers.rows, self._is_known
        share = 1 / (known.sum() + 1)
        if known.any() and not known.all():
            usual = row_dot(prior[rows], 1.0 * self.agrees)[~known[rows]].mean()
            share += max(1 - (prior * self._allowed)[known].sum(axis=1).mean() / usual, 0)
        return np.where(self._allowed, likelihood, min(share, 1) / max(self.answers.n_classes - 1, 1))

    def best_strengths(self, prior: np.ndarray, posterior: np.ndarray, strengths: Strengths) -> Strengths:
        """Choose the priors' strengths by how well each row's answers are predicted from the other rows."""
        if self.answers.n_classes > 2:  # else an error has only one place to go
            tried = (strengths._replace(pooled=each) for each in STRENGTHS)
            strengths = max(tried, key=lambda each: self.log_evidence(self.noise(posterior, each), prior))
        if not self.is_crowd:
            return strengths
        # Each annotator's is a posterior mean on the log scale, under a prior that the crowd shares.
        noise, who = self.noise(posterior, strengths), self.answers.annotators
        without = normalised((prior * self.likelihood(noise)[0])[self.answers.rows] / (noise.proba + 1e-30))
        found = (self.noise(posterior, strengths._replace(annotator=each)) for each in ANNOTATOR_STRENGTHS)
        logs = np.array([np.bincount(who, np.log(row_dot(without, each.proba) + 1e-300)) for each in found])
        proba = softmax(logs, axis=0)
        for _ in range(_PRIOR_STEPS):
            proba = softmax(logs + np.log(proba.sum(axis=1, keepdims=True) + 0.5), axis=0)
        return strengths._replace(annotator=np.exp(np.log(ANNOTATOR_STRENGTHS) @ proba)[who, None])


def _numbered(keys: np.ndarray) -> np.ndarray:
    return pd.factorize(keys.ravel())[0].reshape(keys.shape)


def _others(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of the other counts that have its key."""
    return np.maximum(np.bincount(keys.ravel(), counts.ravel())[keys] - counts, 0)
