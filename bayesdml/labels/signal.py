"""Whether the features predict the labels at all."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_ndtr, logsumexp, softmax

_USUAL_Z = 3.0  # the scale of a half-normal prior on the z-score that a real signal would have
_CONVINCING_Z = 3.0  # for the best of several base learners; below it the user is warned
_FEWEST_TESTED = 40  # rows; fewer may not reach that however well they are told apart


class Signal(NamedTuple):
    """The posterior probability that there is one, from even odds, and whether to warn of its absence."""

    probability: float
    is_doubtful: bool


def signal_of(scores: np.ndarray, is_given: np.ndarray, given: np.ndarray) -> Signal:
    """Judge out-of-fold scores (e, n, c) by how far beyond chance they favour the `given` labels (n,)."""
    choices = softmax(scores, axis=2)
    if scores.shape[2] > given.max():
        shares = np.bincount(given, minlength=scores.shape[2]) / len(given)
        gains = ((choices - choices.mean(axis=1, keepdims=True)) * (is_given - shares)).sum(axis=2)
    else:  # on a short list, where the given label has a place whatever its merit
        gains = (choices * is_given).sum(axis=2) - 1 / scores.shape[2]
    z = gains.sum(axis=1) / np.sqrt((gains**2).sum(axis=1) + 1e-30)
    is_doubtful = len(given) >= _FEWEST_TESTED and z.max() <= _CONVINCING_Z
    return Signal(float(expit(logsumexp(log_bayes_factor(z), b=1 / len(z)))), bool(is_doubtful))


def log_bayes_factor(z: np.ndarray) -> np.ndarray:
    """For a z-score whose mean is half-normal, against one whose mean is 0."""
    shrinkage = _USUAL_Z**2 / (1 + _USUAL_Z**2)
    return np.log(2 * np.sqrt(1 - shrinkage)) + shrinkage * z**2 / 2 + log_ndtr(np.sqrt(shrinkage) * z)
