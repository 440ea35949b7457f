"""Averaging over the rate of wrong answers.

Overlapping classes with right labels, and sharp classes with wrong ones, can explain the same answers. So
each rate is tried with the base learners' weights that suit it best, and counts by how well the two then do.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import logit

from bayesdml.labels import stacking
from bayesdml.labels.channel import Channel, Noise
from bayesdml.labels.out_of_fold import Scores

_DRAWS = 9  # evenly spaced quantiles of the rate, over which each row's probabilities are averaged
_NEGLIGIBLE = 5.0  # nats below the best
_GROWTH = 1.8  # of the steps, which must cover both a narrow peak and a plateau
# Small weights would also mimic wrong labels in classes that lie far apart. But overlap leaves rows between
# the classes, so it may lower the rate by about this many times the doubt that the usual weights leave. Two
# Gaussians that almost coincide, the worst case, take about four.
_OVERLAP_PER_DOUBT = 3.0
_RIVALS = 3  # a row lies between a few classes; doubt that is spread over all of them is the learners' floor


class Rates(NamedTuple):
    """Factors (k,) on the odds of an error, at the rate's quantiles, with the weights (k, e) for each."""

    odds: np.ndarray
    weights: np.ndarray


def rates(channel: Channel, noise: Noise, scores: Scores, weights: np.ndarray) -> Rates:
    """Return quantiles under a prior that is flat where classes overlap, up to where labels say nothing."""
    n_answers, n_classes = max(channel.answers.weights.sum(), 1), channel.answers.n_classes
    # On this scale a share has the same standard error everywhere, and 0 is in reach.
    centre, step = np.arcsin(np.sqrt(noise.rate)), 1 / np.sqrt(n_answers)
    ends = np.arcsin(np.sqrt([0.05 / (n_answers + 1), max(0.95 * (1 - 1 / n_classes), noise.rate)]))

    prior, luck = scores.pooled(weights), np.sqrt(noise.rate * (1 - noise.rate) / n_answers)
    rivals = np.sort(np.where(scores.candidates < 0, 0, prior), axis=1)[:, -1 - _RIVALS : -1]
    reach = _OVERLAP_PER_DOUBT * np.hypot(rivals.sum(axis=1).mean(), luck)

    def odds_at(angle: np.ndarray | float) -> np.ndarray:
        return np.exp(logit(np.sin(angle) ** 2) - logit(noise.rate))

    def fitted(angle: float, start: np.ndarray) -> tuple[np.ndarray, float]:
        likelihood, scale = channel.likelihood(noise, float(odds_at(angle)))
        lenient = channel.lenient(likelihood, prior)
        best, value = stacking.fit_weights(start, scores.values, scores.offset, lenient, any_scale=True)
        return best, value + scale - (max(noise.rate - np.sin(angle) ** 2, 0) / reach) ** 2 / 2

    tried = {centre: fitted(centre, weights)}
    for sign, end in zip((-1, 1), ends, strict=True):
        angle, size = centre, step
        while (
            sign * (end - angle) > 1e-9
            and tried[angle][1] > max(value for _, value in tried.values()) - _NEGLIGIBLE
        ):
            last, angle = angle, float(np.clip(angle + sign * size, *ends))
            tried[angle], size = fitted(angle, tried[last][0]), min(_GROWTH * size, 0.15)
    angles = np.array(sorted(tried))
    found, values = zip(*(tried[angle] for angle in angles), strict=True)
    fine = np.linspace(angles[0], angles[-1], 400)
    mass = np.cumsum(
        np.exp(PchipInterpolator(angles, np.array(values) - max(values))(fine)) * np.sin(2 * fine)
    )
    levels = (np.arange(_DRAWS) + 0.5) / _DRAWS
    chosen = np.interp(levels, mass / mass[-1], fine)
    return Rates(
        odds_at(chosen), np.array([np.interp(chosen, angles, each) for each in np.transpose(found)]).T
    )
