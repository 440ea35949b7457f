"""The likelihood of the answers under each row's candidate classes, refitted by EM."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesdml.evidence.answers import Answers
from bayesdml.labels.confusions import (
    ANNOTATOR_STRENGTHS,
    RATE_ERRORS,
    RATE_ERRORS_PRIOR,
    STRENGTHS,
    entries,
    with_odds,
)
from bayesdml.labels.stacking import normalised
from bayesdml.models.skill import SKILL_PSEUDO_COUNTS
from bayesdml.numerics.symmetric import row_dot

_PRIOR_STEPS = 20  # of EM, on the crowd's prior over the annotators' strengths


class Strengths(NamedTuple):
    """Pseudo-counts: per entry of the pooled confusion matrix, and per row of each answer's annotator's.

    `rate_errors` are those that tie each class's rate to the common one.
    """

    pooled: float = 10.0
    annotator: np.ndarray | float = 10.0
    rate_errors: float = RATE_ERRORS[0]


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

    def even_noise(self, rate: float) -> Noise:
        """Return where EM starts: every annotator errs at this rate, unless it is fixed, and at random."""
        rate = rate if self._fixed_rate is None else self._fixed_rate
        proba = np.where(self.agrees, 1 - rate, rate / max(self.answers.n_classes - 1, 1))
        return Noise(proba, np.full(proba.shape, rate), rate)

    def known_noise(self) -> Noise:
        """Return what the answers on rows of known class imply by themselves."""
        weights = self.answers.weights * self._is_known[self.answers.rows]
        return self._counted(self._allowed, weights, Strengths(STRENGTHS[0], ANNOTATOR_STRENGTHS[0]))

    def noise(self, posterior: np.ndarray, strengths: Strengths) -> Noise:
        """Return what the posterior (n, c) implies."""
        return self._counted(posterior, self.answers.weights, strengths)

    def _counted(self, posterior: np.ndarray, weights: np.ndarray, strengths: Strengths) -> Noise:
        n_classes = self.answers.n_classes
        own = np.where(self._is_rest, 0, posterior[self.answers.rows] * weights[:, None])
        right = own * self.agrees
        rate, rate_counts = self._fixed_rate, np.inf
        if rate is None:
            rate = float((weights.sum() - right.sum() + 0.1) / (weights.sum() + 1))
            rate_counts = strengths.rate_errors / rate
        flips = 1 / max(n_classes - 1, 1)
        sums = _others(self._cells, own), _others(self._true, own), _others(self._true, right)
        proba, error = entries(self.agrees, flips, *sums, rate, rate_counts, strengths.pooled * n_classes)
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
        odds = (seen / np.maximum(total - seen, 1e-9)) / np.maximum(
            usual / np.maximum(total - usual, 1e-9), 1e-9
        )
        proba, error = with_odds(pooled.proba, pooled.error, self.agrees, odds[:, None])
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

        def evidence(candidate: Strengths) -> float:
            likelihood, scale = self.likelihood(self.noise(posterior, candidate))
            return scale + np.log((prior * likelihood).sum(axis=1) + 1e-300).sum()

        strengths = max((strengths._replace(pooled=each) for each in STRENGTHS), key=evidence)
        logs = [evidence(strengths._replace(rate_errors=each)) for each in RATE_ERRORS]
        # It is averaged as a variance, so a doubtful case stays free enough to show one-way errors.
        proba = softmax(np.add(logs, RATE_ERRORS_PRIOR))
        strengths = strengths._replace(rate_errors=1 / float(proba @ np.reciprocal(RATE_ERRORS)))
        if not self.is_crowd:
            return strengths
        return strengths._replace(annotator=self._annotator_strengths(prior, posterior, strengths))

    def _annotator_strengths(
        self, prior: np.ndarray, posterior: np.ndarray, strengths: Strengths
    ) -> np.ndarray:
        """Return (m, 1): each annotator's log-scale posterior mean, under a prior that the crowd shares."""
        noise, who = self.noise(posterior, strengths), self.answers.annotators
        without = normalised((prior * self.likelihood(noise)[0])[self.answers.rows] / (noise.proba + 1e-30))
        tried = (self.noise(posterior, strengths._replace(annotator=each)) for each in ANNOTATOR_STRENGTHS)
        logs = np.array([np.bincount(who, np.log(row_dot(without, each.proba) + 1e-300)) for each in tried])
        proba = softmax(logs, axis=0)
        for _ in range(_PRIOR_STEPS):
            proba = softmax(logs + np.log(proba.sum(axis=1, keepdims=True) + 0.5), axis=0)
        return np.exp(np.log(ANNOTATOR_STRENGTHS) @ proba)[who, None]


def _numbered(keys: np.ndarray) -> np.ndarray:
    return pd.factorize(keys.ravel())[0].reshape(keys.shape)


def _others(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of the other counts that have its key."""
    return np.maximum(np.bincount(keys.ravel(), counts.ravel())[keys] - counts, 0)
