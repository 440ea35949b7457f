"""The likelihood of the answers under each row's candidate classes, refitted by EM."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdml.evidence.answers import Answers
from bayesdml.labels.confusions import (
    ANNOTATOR_STRENGTHS,
    STRENGTHS,
    entries,
    with_odds,
)
from bayesdml.models.skill import SKILL_PSEUDO_COUNTS


class Strengths(NamedTuple):
    """Pseudo-counts: per entry of the pooled confusion matrix, and per row of each annotator's.

    While classes are `tied`, all have one error rate, and only where their errors go is learned.
    """

    pooled: float = 10.0
    annotator: float = 10.0
    tied: bool = True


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
        self._exception = 1 / (np.count_nonzero(known >= 0) + 1) / max(n_classes - 1, 1)
        given, listed = answers.labels[:, None], candidates[answers.rows]
        self.agrees, self._is_rest = listed == given, listed < 0
        self._true = np.where(self._is_rest, given, listed)
        shares = (np.bincount(answers.labels, answers.weights, n_classes) + 1e-3) / (
            answers.weights.sum() + 1e-3 * n_classes
        )
        self._chance = shares[given]
        self._flips = self._chance / (1 - shares[self._true])
        self._cells = _numbered(self._true * n_classes + given)
        self.is_crowd = bool(answers.annotators.any())
        if self.is_crowd:
            self._own_rows = _numbered(answers.annotators[:, None] * n_classes + self._true)
            self._own_cells = _numbered(self._own_rows * n_classes + given)

    def even_noise(self, rate: float) -> Noise:
        """Return where EM starts: every annotator errs at this rate, unless it is fixed, and at random."""
        rate = rate if self._fixed_rate is None else self._fixed_rate
        wrong = rate * np.where(self._is_rest, self._chance, self._flips)
        return Noise(np.where(self.agrees, 1 - rate, wrong), np.full(wrong.shape, rate), rate)

    def noise(self, posterior: np.ndarray, strengths: Strengths) -> Noise:
        """Return what the posterior (n, c) implies."""
        weights = self.answers.weights[:, None]
        own = posterior[self.answers.rows] * weights
        own[self._is_rest] = 0
        right = own * self.agrees
        if (rate := self._fixed_rate) is None:
            rate = float((weights.sum() - right.sum() + 0.1) / (weights.sum() + 1))
        sums = _others(self._cells, own), _others(self._true, own), _others(self._true, right)
        pseudo_counts = strengths.pooled * self.answers.n_classes
        proba, stays = entries(self.agrees, self._flips, *sums, rate, strengths.tied, pseudo_counts)
        noise = Noise(np.where(self._is_rest, rate * self._chance, proba), 1 - stays, rate)
        return self._per_annotator(noise, own, right, strengths.annotator) if self.is_crowd else noise

    def _per_annotator(self, pooled: Noise, own: np.ndarray, right: np.ndarray, strength: float) -> Noise:
        """Shrink each annotator's counts towards the pooled matrix, at that annotator's own error rate."""
        who, weights = self.answers.annotators, self.answers.weights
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

    def lenient(self, likelihood: np.ndarray) -> np.ndarray:
        """Return the likelihood (n, c) by which the base learners are weighed, where no class is ruled out.

        People check the rows that look wrong, so those found right are exceptions to the features. One is
        expected among the known rows: a few of them then do not shrink the weights, and many still do.
        """
        return np.where(self._allowed, likelihood, self._exception)

    def best_strengths(self, prior: np.ndarray, posterior: np.ndarray, strengths: Strengths) -> Strengths:
        """Choose the priors' strengths by how well each row's answers are predicted from the other rows."""

        def evidence(candidate: Strengths) -> float:
            likelihood, scale = self.likelihood(self.noise(posterior, candidate))
            return scale + np.log((prior * likelihood).sum(axis=1) + 1e-300).sum()

        strengths = max((strengths._replace(pooled=each) for each in STRENGTHS), key=evidence)
        if self.is_crowd:
            return max((strengths._replace(annotator=each) for each in ANNOTATOR_STRENGTHS), key=evidence)
        return strengths


def _numbered(keys: np.ndarray) -> np.ndarray:
    return pd.factorize(keys.ravel())[0].reshape(keys.shape)


def _others(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return, for each entry, the sum of the other counts that have its key."""
    return np.maximum(np.bincount(keys.ravel(), counts.ravel())[keys] - counts, 0)
