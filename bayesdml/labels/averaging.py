"""Bayesian model averaging over what the noise could be: none, alike for all classes, or unlike.

Overlapping classes with right labels, and sharp classes with wrong ones, can explain the same answers. So
each kind and rate of noise is tried with the stack that suits it best, and counts by its Laplace evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import erf, logit, softmax

from bayesdml.labels.noise import Channel, Noise
from bayesdml.labels.stacking import USUAL_WEIGHTS, Scores
from bayesdml.numerics.symmetric import row_dot

# Of each weight's prior. It is weaker among trees, since on a skewed table the others may be of no use.
_PRECISION, _PRECISION_WITH_TREES = 40.0, 5.0
# Of their common factor, which may well be 0.3 or 1.7, and of the class shares' weight, which follows it.
_SCALE_PRECISION = 4.0
# Between two classes. Among many, free intercepts would learn the annotators' liking for some of them.
_INTERCEPT_VARIANCE, _MOST_INTERCEPTS = 0.5, 6
_FITTED_ROWS = 10_000  # plenty for a dozen parameters
_MOST_STEPS, _SETTLED = 12, 0.02  # Newton steps, and the gain in nats that ends them


class Stack(NamedTuple):
    """p(class | row). Its `parameters` are those that pool the scores, followed by the overlap g.

    A class that the features often miss is nowhere pure. So of the rows that look like a class which is
    `missed` (n, c) at a rate m, a share of g m^2 / (C - 1)^3 is of each other class. That fades among many
    classes, where the learners' floors do the same, and more of it would hide errors between unlike classes.
    """

    scores: Scores
    missed: np.ndarray
    parameters: np.ndarray

    @classmethod
    def of(cls, scores: Scores, parameters: np.ndarray | None) -> "Stack":
        if parameters is None:
            width = scores.offset.shape[1]
            intercepts = np.zeros(width if width <= _MOST_INTERCEPTS else 0)
            parameters = np.r_[USUAL_WEIGHTS[len(scores.values)], intercepts, 0.5]
        proba, classes = scores.pooled(parameters[:-1]).ravel(), scores.candidates.ravel() + 1
        missed = 1 - np.bincount(classes, proba**2) / (np.bincount(classes, proba) + 1e-9)
        return cls(scores, missed[scores.candidates + 1], parameters)

    def _strays(self) -> np.ndarray:
        return self.missed**2 / max(self.scores.candidates.max(), 1) ** 3

    def prior(self) -> np.ndarray:
        proba = self.scores.pooled(self.parameters[:-1])
        return proba + self.parameters[-1] * _exchanged(self._strays() * proba)

    def fitted(self, likelihood: np.ndarray, any_scale: bool = False) -> tuple["Stack", float]:
        """Return the likeliest parameters and the log evidence, given the answers' likelihood (n, c).

        With `any_scale` the weights may shrink or grow together. In EM that would pass noise off as overlap.
        """
        scores, size, n_weights = self.scores, len(self.parameters), len(self.scores.values)
        mean = np.r_[USUAL_WEIGHTS[n_weights], np.zeros(size - n_weights)]
        variances = np.full(size, _INTERCEPT_VARIANCE / max(likelihood.shape[1] - 1, 1) ** 2)
        variances[:n_weights] = 1 / (_PRECISION_WITH_TREES if n_weights == 6 else _PRECISION)
        covariance = np.diag(variances)
        if any_scale:
            covariance += (np.outer(mean, mean) + np.diag(np.arange(size) == 0)) / _SCALE_PRECISION
        mean[-1], covariance[-1, -1] = 1 / 2, 1 / 12  # as of a uniform g
        least, most = np.full(size, -np.inf), np.full(size, np.inf)
        # Only the class shares may weigh less than 0. Above 1 they would leak a row's own label.
        least[1:n_weights], least[-1], most[[0, -1]] = 0, 0, 1
        precision, some = np.linalg.inv(covariance), slice(None, None, -(-len(likelihood) // _FITTED_ROWS))
        per_overlap = self._strays() * _exchanged(likelihood)

        def evaluate(parameters: np.ndarray, rows: slice) -> tuple[float, np.ndarray, np.ndarray]:
            prior = scores.pooled(parameters[:-1], rows)
            evidence = row_dot(prior, likelihood[rows] + parameters[-1] * per_overlap[rows]) + 1e-300
            value = np.log(evidence).sum() - (parameters - mean) @ precision @ (parameters - mean) / 2
            return float(value), prior, prior / evidence[:, None]

        parameters, (value, prior, ratio) = self.parameters, evaluate(self.parameters, some)
        for _ in range(_MOST_STEPS):
            shift = ratio * (likelihood[some] + parameters[-1] * per_overlap[some]) - prior
            of_weights = np.einsum("enc,nc->en", scores.values[:, some], shift)
            slopes = np.vstack(
                [of_weights, shift.T[: size - n_weights - 1], row_dot(ratio, per_overlap[some])]
            )
            gradient = slopes.sum(axis=1) - precision @ (parameters - mean)
            curvature = slopes @ slopes.T + precision  # the rows' slopes estimate it
            free, step = np.where(gradient > 0, parameters < most, parameters > least), np.zeros(size)
            step[free] = np.linalg.solve(curvature[np.ix_(free, free)], gradient[free])
            if step @ gradient < _SETTLED:
                break
            for length in (1, 0.3, 0.1):
                trial = np.clip(parameters + length * step, least, most)
                if (found := evaluate(trial, some))[0] > value:
                    parameters, (value, prior, ratio) = trial, found
                    break
            else:
                break
        if some.step > 1:
            value = evaluate(parameters, slice(None))[0]
        return self._replace(parameters=parameters), value - np.linalg.slogdet(curvature)[1] / 2

    def log_anchor_prior(self) -> float:
        """Real features nearly rule a class out somewhere, so doubt on the easiest rows speaks for noise.

        Among many classes the answers show that by themselves.
        """
        proba = self.scores.pooled(self.parameters[:-1], slice(None, None, -(-len(self.missed) // 1000)))
        n_others, doubts = max(proba.shape[1] - 1, 1), np.sort(proba.min(axis=1))[: 1 + len(proba) // 5]
        return -_ANCHOR_POWER / n_others * float(np.log(n_others * doubts.mean() + _ANCHOR_FLOOR))


def _exchanged(amounts: np.ndarray) -> np.ndarray:
    """Return each entry's gain (n, c) if it gives its amount to each of the others in its row."""
    return amounts @ np.ones((amounts.shape[1], 1)) - amounts.shape[1] * amounts


# The development tables chose these. Doubt d on the easiest rows has a prior of (d + 0.02)^-4. The rate, over
# the one at which labels say nothing, is half-normal. A label changes only if it would at a low quantile.
_ANCHOR_FLOOR, _ANCHOR_POWER, _RATE_SD, _LOW_QUANTILE = 0.02, 4.0, 0.2, 0.2
# Weak features have no anchors. The evidence alone keeps this share, so that prior makes no suspect sure.
_UNANCHORED = 0.2
# Free confusions also mend the stack's misfit, which grows with the rows. So each of their errors costs these
# nats, times the cube of the rate at which its class is missed, and twice that if it has a choice of class.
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


class Average(NamedTuple):
    """Draws of the noise, the probability that the classes' errors are unlike, and `caution`.

    That is the odds of an error at a low quantile, by the evidence alone, over the draws' mean odds.
    """

    draws: list[Draw]
    unlike: float = 1.0
    caution: float = 1.0


def averaged(channel: Channel, stack: Stack, alike: Noise, unlike: Noise, signal: float) -> Average:
    """Each kind of noise has a third of the prior, and none means a slip or so in all.

    `alike` and `unlike` are from EM, at one rate. `signal` is the probability that the features say anything.
    """
    answers, rate, prior, best = channel.answers, alike.rate, stack.prior(), -np.inf
    n_answers, most = max(answers.weights.sum(), 1), max(0.95 * (1 - 1 / answers.n_classes), 0.1, rate)
    # On the scale of angles a share has the same standard error everywhere.
    low, high = np.arcsin(np.sqrt([1 / (n_answers + 20), most]))
    rivals = np.sort(np.where(stack.scores.candidates < 0, 0, prior), axis=1)[:, -1 - _RIVALS : -1]
    reach = _OVERLAP_REACH * np.hypot(rivals.sum(axis=1).mean(), np.sqrt(rate / n_answers))
    misfit = answers.weights @ row_dot((prior * stack.missed**3)[answers.rows], unlike.error) / rate

    def odds_at(angle: float) -> float:
        return float(np.exp(logit(np.sin(angle) ** 2) - logit(rate)))

    def fitted(noise: Noise, angle: float, start: np.ndarray, cost: float = 0.0) -> np.ndarray:
        """Return the log evidence with the anchor prior, that without it, and the stack's parameters."""
        (likelihood, scale), own_rate = channel.likelihood(noise, odds_at(angle)), np.sin(angle) ** 2
        found, value = stack._replace(parameters=start).fitted(channel.lenient(likelihood, prior), True)
        value += scale - cost * own_rate - (max(rate - own_rate, 0) / reach) ** 2 / 2
        return np.r_[value + signal * found.log_anchor_prior(), value, found.parameters]

    kinds, centre = [], max(np.arcsin(np.sqrt(rate)), low)
    for noise, cost in ((unlike, _MISFIT * min(answers.n_classes - 1, 2) * misfit), (alike, 0.0)):
        tried = {centre: fitted(noise, centre, stack.parameters, cost)}
        for sign, end in ((-1, low), (1, high)):
            angle, step, is_rising = centre, 1.5 / np.sqrt(n_answers), True
            while sign * (end - angle) > 1e-9 and (is_rising or tried[angle][0] > best - _NEGLIGIBLE):
                last, angle = tried[angle], np.clip(angle + sign * step, low, high)
                tried[angle], step = fitted(noise, angle, last[2:], cost), min(_GROWTH * step, 0.15)
                best, is_rising = max(best, last[0], tried[angle][0]), tried[angle][0] > last[0]
        angles, known = np.linspace(min(tried), max(tried), _GRID), sorted(tried)
        mass = np.gradient(erf(np.sin(angles) ** 2 / (most * _RATE_SD * np.sqrt(2))))
        kinds.append((angles, mass, PchipInterpolator(known, [tried[each] for each in known])(angles)))
    kinds.append((np.array([low]), np.ones(1), fitted(alike, low, tried[min(tried)][2:])[None]))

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
    caution = odds_at(least) / sum(draw.share * draw.odds for draw in draws)
    return Average(draws, shares[0], min(caution, 1))
