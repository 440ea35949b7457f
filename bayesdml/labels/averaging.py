"""Bayesian model averaging over what the noise could be: none, alike for all classes, or unlike.

Overlapping classes with right labels, and sharp classes with wrong ones, can explain the same answers. So
each kind and rate of noise is tried with the stack that suits it best, and counts by its Laplace evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.linalg import block_diag
from scipy.special import erf, logit, softmax

from bayesdml.labels.noise import Channel, Noise
from bayesdml.labels.stacking import USUAL_WEIGHTS, Scores, coarseness
from bayesdml.numerics.symmetric import row_dot

# Of each weight's prior. It is weak between two classes and among trees, where some learners may be useless.
_PRECISION, _WEAK_PRECISION = 40.0, 5.0
# Of their common factor, which may well be 0.3 or 1.7, and of the class shares' weight, which follows it.
_SCALE_PRECISION = 4.0
# Between two classes. Among many, free intercepts would learn the annotators' liking for some of them.
_INTERCEPT_VARIANCE, _MOST_INTERCEPTS = 0.5, 6
_FITTED_ROWS = 10_000  # plenty for a dozen parameters
_MOST_STEPS, _SETTLED = 12, 0.02  # Newton steps, and the gain in nats that ends them


class Stack(NamedTuple):
    """p(class | row), by the `parameters` that pool the scores.

    `signal` is the probability that the features say anything. The rest of the prior is the classes' shares.
    """

    scores: Scores
    signal: float
    parameters: np.ndarray

    @classmethod
    def usual(cls, scores: Scores, signal: float) -> "Stack":
        """Return the stack at its prior's mean."""
        weights, width = signal * USUAL_WEIGHTS[len(scores.values)], scores.candidates.shape[1]
        weights[0] += 1 - signal
        return cls(scores, signal, np.r_[weights, np.zeros(width if width <= _MOST_INTERCEPTS else 0)])

    def prior(self) -> np.ndarray:
        return self.scores.pooled(self.parameters)

    def fitted(self, likelihood: np.ndarray, any_scale: bool = False) -> tuple["Stack", float]:
        """Return the likeliest parameters and the log evidence, given the answers' likelihood (n, c).

        With `any_scale` the weights may shrink or grow together. In EM that would pass noise off as overlap.
        """
        scores, mean = self.scores, Stack.usual(self.scores, self.signal).parameters
        size, usual, n_rivals = len(mean), USUAL_WEIGHTS[len(scores.values)], max(likelihood.shape[1] - 1, 1)
        of_weights = np.eye(len(usual)) / (
            _WEAK_PRECISION if len(usual) == 6 or n_rivals == 1 else _PRECISION
        )
        if any_scale:
            of_weights += (np.outer(usual, usual) + np.diag(np.arange(len(usual)) == 0)) / _SCALE_PRECISION
        of_intercepts = np.eye(size - len(usual)) * _INTERCEPT_VARIANCE / n_rivals**2
        precision = np.linalg.inv(block_diag(self.signal**2 * of_weights, of_intercepts))
        least, most = np.full(size, -np.inf), np.full(size, np.inf)
        # Only the class shares may weigh less than 0. Above 1 they would leak a row's own label.
        least[1 : len(usual)], most[0] = 0, 1

        def evaluate(parameters: np.ndarray, rows: slice) -> tuple[float, np.ndarray]:
            """Return the log joint, and its slope by each of the rows' logits."""
            prior = scores.pooled(parameters, rows)
            evidence = row_dot(prior, likelihood[rows]) + 1e-300
            value = np.log(evidence).sum() - (parameters - mean) @ precision @ (parameters - mean) / 2
            return float(value), prior * (likelihood[rows] / evidence[:, None] - 1)

        some = slice(None, None, -(-len(likelihood) // _FITTED_ROWS))
        parameters, (value, shift) = self.parameters, evaluate(self.parameters, some)
        for _ in range(_MOST_STEPS):
            slopes = np.vstack([np.einsum("enc,nc->en", scores.values[:, some], shift), shift.T])[:size]
            gradient = slopes.sum(axis=1) - precision @ (parameters - mean)
            curvature = slopes @ slopes.T + precision  # the rows' slopes estimate it
            free, step = np.where(gradient > 0, parameters < most, parameters > least), np.zeros(size)
            step[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
            if step @ gradient < _SETTLED:
                break
            for length in (1, 0.3, 0.1):
                trial = np.clip(parameters + length * step, least, most)
                if (found := evaluate(trial, some))[0] > value:
                    parameters, (value, shift) = trial, found
                    break
            else:
                break
        if some.step > 1:
            value = evaluate(parameters, slice(None))[0]
        return self._replace(parameters=parameters), value - np.linalg.slogdet(curvature)[1] / 2


# The development tables chose these. The rate, over the one at which labels say nothing, is half-normal. A
# label changes only if it would at a low quantile.
_RATE_SD, _LOW_QUANTILE = 0.2, 0.1
# Most features nearly rule a class out somewhere: doubt d on the easiest rows has a prior of (d + 0.02)^-4.
# Among many classes the answers show that by themselves. Weak features have no such anchors, at this chance.
_ANCHOR_FLOOR, _ANCHOR_POWER, _UNANCHORED = 0.02, 4.0, 0.4
# Free confusions also mend the stack's misfit, which grows with the rows. So each of their errors costs these
# nats, times the cube of the rate at which its class is missed.
_MISFIT = 0.9
# Small weights would also mimic wrong labels in classes that lie far apart. But overlap leaves rows between a
# few rivals, so it may lower EM's rate by about this many times the doubt that is left for those.
_OVERLAP_REACH, _RIVALS = 3.0, 3
_DRAWS, _GRID = 9, 200  # quantiles over which the rows' probabilities are averaged, and rates to find them
_NEGLIGIBLE, _NEGLIGIBLE_SHARE = 5.0, 0.003  # nats below the best, and of the posterior
_GROWTH = 1.8  # of the steps, which must cover both a narrow peak and a plateau


class Draw(NamedTuple):
    """A factor on the odds of every error of a noise, the stack's parameters for it, and its probability."""

    odds: float
    noise: Noise
    parameters: np.ndarray
    share: float


def averaged(channel: Channel, stack: Stack, alike: Noise, unlike: Noise) -> tuple[list[Draw], float, float]:
    """Each kind of noise has a third of the prior, and none means a slip or so in all. EM gave the other two.

    Return draws, the probability that the noise is unlike, and `LabelPosterior.caution`.
    """
    answers, rate, prior, best = channel.answers, alike.rate, stack.prior(), -np.inf
    n_answers, most = max(answers.weights.sum(), 1), max(0.95 * (1 - 1 / answers.n_classes), 0.1, rate)
    n_others, some = max(prior.shape[1] - 1, 1), slice(None, None, -(-len(prior) // 1000))
    # On the scale of angles a share has the same standard error everywhere.
    low, high = np.arcsin(np.sqrt([1 / (n_answers + 20), most]))
    centre = max(np.arcsin(np.sqrt(rate)), low)
    rivals = np.sort(np.where(stack.scores.candidates < 0, 0, prior), axis=1)[:, -1 - _RIVALS : -1]
    reach = _OVERLAP_REACH * np.hypot(rivals.sum(axis=1).mean(), np.sqrt(rate / n_answers))
    classes = stack.scores.candidates.ravel() + 1
    missed = 1 - np.bincount(classes, prior.ravel() ** 2) / (np.bincount(classes, prior.ravel()) + 1e-9)
    misfits = prior * missed[classes].reshape(prior.shape) ** 3
    misfit = answers.weights @ row_dot(misfits[answers.rows], unlike.error) / rate

    def odds_at(angle: float) -> float:
        return float(np.exp(logit(np.sin(angle) ** 2) - logit(rate)))

    def fitted(noise: Noise, angle: float, start: np.ndarray) -> np.ndarray:
        """Return the log evidence with the anchor prior, that without it, and the stack's parameters."""
        (likelihood, scale), own_rate = channel.likelihood(noise, odds_at(angle)), np.sin(angle) ** 2
        found, value = stack._replace(parameters=start).fitted(channel.lenient(likelihood, prior), True)
        value += scale - (max(rate - own_rate, 0) / reach) ** 2 / 2
        if noise is unlike:
            # Between two classes such errors trade with overlap one by one. Among more, EM's whole pattern
            # is in doubt or none of it, and the less so the more of its rate alike errors bear out.
            value -= _MISFIT * misfit * (own_rate if answers.n_classes == 2 else 2 * rate * unexplained**2)
        doubts = np.sort(found.scores.pooled(found.parameters, some).min(axis=1))
        doubt = n_others * doubts[: 1 + len(doubts) // 5].mean() + _ANCHOR_FLOOR * coarseness(len(prior))
        return np.r_[value - stack.signal * _ANCHOR_POWER / n_others * np.log(doubt), value, found.parameters]

    def profile(noise: Noise) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a grid of angles, their prior mass, and what is `fitted` there."""
        nonlocal best
        tried = {centre: fitted(noise, centre, stack.parameters)}
        for sign, end in ((-1, low), (1, high)):
            angle, step, is_rising = centre, 1.5 / np.sqrt(n_answers), True
            while sign * (end - angle) > 1e-9 and (is_rising or tried[angle][0] > best - _NEGLIGIBLE):
                last, angle = tried[angle], np.clip(angle + sign * step, low, high)
                tried[angle], step = fitted(noise, angle, last[2:]), min(_GROWTH * step, 0.15)
                best, is_rising = max(best, last[0], tried[angle][0]), tried[angle][0] > last[0]
        angles, known = np.linspace(min(tried), max(tried), _GRID), sorted(tried)
        mass = np.gradient(erf(np.sin(angles) ** 2 / (most * _RATE_SD * np.sqrt(2))))
        return angles, mass, PchipInterpolator(known, [tried[each] for each in known])(angles)

    angles, _, found = of_alike = profile(alike)
    unexplained = max(1 - np.sin(angles[found[:, 1].argmax()]) ** 2 / rate, 0)
    of_none = np.array([low]), np.ones(1), fitted(alike, low, found[0, 2:])[None]
    kinds = profile(unlike), of_alike, of_none

    angles, mass, found = map(np.concatenate, zip(*kinds, strict=True))
    posterior, by_evidence = softmax(found[:, :2].T + np.log(mass + 1e-300), axis=1)
    posterior += _UNANCHORED * (by_evidence - posterior)
    shares, draws = np.add.reduceat(posterior, [0, _GRID, 2 * _GRID]), []
    for kind in np.flatnonzero(is_likely := shares > _NEGLIGIBLE_SHARE):
        count = int(np.ceil(_DRAWS * shares[kind]))
        levels = shares[:kind].sum() + shares[kind] * (np.arange(count) + 0.5) / count
        noise, share = alike if kind else unlike, shares[kind] / shares[is_likely].sum() / count
        chosen = np.searchsorted(np.cumsum(posterior), levels)
        draws += [Draw(odds_at(angles[at]), noise, found[at, 2:], share) for at in chosen]
    least = np.quantile(angles, _LOW_QUANTILE, method="inverted_cdf", weights=by_evidence)
    return draws, shares[0], min(odds_at(least) / sum(draw.share * draw.odds for draw in draws), 1)
