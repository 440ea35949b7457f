"""The fast path of `NearMean` times a choice: its mode, its scalars and a structured Laplace posterior.

The curvature is taken entry by entry, along the rows' principal axes.

The joint mode of the spread, the scalars and the matrix would overfit: a wide matrix can memorise every wrong
match, and the lapse rate then falls to 0. So independent trials set them on a part that is held out. Choices
of classmates share their rows, so none can be held out, and their labels are mended already. There the
evidence sets them.
"""

from dataclasses import dataclass, replace
from itertools import compress
from math import ceil

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from bayesdml._types import Key
from bayesdml.inference.choice_pass import ChoicePass, Scalars
from bayesdml.inference.hinge import curvature_blocks, inverse_root
from bayesdml.inference.mode import ModeOptions, descend
from bayesdml.inference.paths import LaplaceOptions, Path
from bayesdml.inference.problem import Problem
from bayesdml.models.base import THRESHOLD_LOG_SD, USUAL_THRESHOLD
from bayesdml.models.likelihoods import ATTENTIVE_ANSWERS
from bayesdml.models.model import Model
from bayesdml.models.priors import SCALE_LOG_SD, SPREAD_LOG_SD, USUAL_SPREAD, NearMean
from bayesdml.numerics.comparisons import Pools, Trials
from bayesdml.numerics.symmetric import (
    Packing,
    contrast_variance,
    packed_size,
    quadratic_form,
    tapered_factor,
)
from bayesdml.posterior.base import PointEstimate, Posterior, Report
from bayesdml.posterior.gaussian import StructuredGaussian

_SAMPLE = 3000  # rows or anchors, which fix the axes and each entry's curvature to some percent
_FIRST_LAPSE_RATE = 0.05
_SCALAR_REACH = np.array([2.0, 4.0, 2.0])
# `tol` is in nats per parameter, and few of them count. Each that does stands for this many.
_PARAMETERS_PER_EFFECTIVE = 20


@dataclass
class ModeSearch:
    """The matrix is root (I + deviation)^2 root'. `scalars` are unconstrained, in the order of `Scalars`.

    The `predictive` ones suit new trials, if some were held out.
    """

    problem: Problem
    choices: ChoicePass
    sample: np.ndarray
    root: np.ndarray
    deviation: np.ndarray
    scalars: np.ndarray
    is_free: np.ndarray
    spread: float
    length: float  # angles are between rows of length 1, which this brings to the units of the prior mean
    report: Report
    predictive: np.ndarray | None = None

    @classmethod
    def at_prior_mean(cls, problem: Problem, kind: type[ChoicePass] = ChoicePass) -> "ModeSearch":
        prior, likelihood = problem.model.prior, problem.model.likelihood
        assert isinstance(prior, NearMean)
        sample, root = problem.rows[:: -(-len(problem.rows) // _SAMPLE)], tapered_factor(problem.prior_mean).T
        root = root @ np.linalg.eigh(root.T @ (sample.T @ sample) @ root)[1]
        fixed_rate = likelihood.get_params().get("lapse_rate", 0.0)
        lapse_rate = _FIRST_LAPSE_RATE if fixed_rate is None else max(fixed_rate, 1e-300)
        scalars = np.array([np.log(prior.scale or 1), logit(lapse_rate), np.log(USUAL_THRESHOLD)])
        choices = kind(problem.rows, problem.trials, problem.model.is_angular)
        is_free = np.array([prior.scale is None, fixed_rate is None, choices.reads_third])
        spread = prior.spread or choices.first_spread
        length = float(quadratic_form(sample, problem.prior_mean).mean()) if choices.is_angular else 1.0
        return cls(problem, choices, sample, root, 0 * root, scalars, is_free, spread, length, Report())

    @property
    def _turn(self) -> np.ndarray:
        return np.eye(len(self.root)) + self.deviation

    @property
    def _matrix(self) -> np.ndarray:
        root = self.root @ self._turn
        return root @ root.T

    def _constrained(self, scalars: np.ndarray) -> Scalars:
        return Scalars(self.length * np.exp(scalars[0]), expit(scalars[1]), np.exp(scalars[2]))

    def _contrasts(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return differences along the axes, scaled so that each pair is a term of the Fisher information."""
        scalars = self._constrained(self.scalars)
        root = (self.root * np.sqrt(scalars.scale)).astype(self.choices.dtype)
        return self.choices.contrasts(self._matrix, scalars, _SAMPLE, root)

    @property
    def _gains(self) -> np.ndarray:
        """The squared change in each entry of (I + S)^2 for a change in that entry of S."""
        return np.add.outer(*[self._turn.diagonal()] * 2) ** 2

    def curvature(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the likelihood's curvature (D, D) in each entry of S, and the sampled trials' leverages."""
        contrasts = self._contrasts()
        entries, diagonal = curvature_blocks(contrasts, len(self.root))
        np.fill_diagonal(entries, diagonal.diagonal())
        curvature = np.maximum(entries, 0) * self._gains * self.choices.thinning(_SAMPLE)
        variances = (self._gains / (curvature + self.spread**-2)).astype(self.choices.dtype)
        leverages = [contrast_variance(a, b, variances) for a, b in contrasts]
        return curvature, np.maximum(sum(leverages), 0, dtype=float)

    def _n_effective(self, leverages: np.ndarray) -> float:
        """A trial can settle one parameter at most, which curvatures taken entry by entry do not know."""
        return self.choices.thinning(_SAMPLE) * float(np.sum(leverages / (1 + leverages)))

    def likeliest_spread(self, leverages: np.ndarray) -> float:
        """Return the spread that maximises the Laplace approximation to the evidence (MacKay 1992)."""
        prior_count = 1 / (
            2 * SPREAD_LOG_SD**2
        )  # of the gamma distribution that resembles the spread's prior
        squares = np.sum(self.deviation**2) + prior_count * USUAL_SPREAD**2
        return float(np.sqrt(squares / (self._n_effective(leverages) + prior_count)))

    def moved(self, step: np.ndarray) -> "ModeSearch":
        """Return it after this step (2,) in the logs of the spread and of the scale, with its threshold."""
        scalars = self.scalars + step[1] * np.array([1, 0, 1])
        return replace(self, spread=self.spread * np.exp(step[0]), scalars=scalars)

    def best_scalars(self, held_out: ChoicePass) -> tuple[np.ndarray, float]:
        """Return those under which the matrix predicts these trials best, and their log posterior."""
        loss, first = held_out.loss_of_scalars(self._matrix), self.scalars

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            now, (energy, pulls) = self._constrained(x), _scalar_priors(x)
            value, slopes = loss(now)
            return value + energy, pulls + slopes * _stretches(now)

        # A longer step could reach a scale so large that every trial is sure, and the loss flat.
        bounds = first[:, None] + np.outer(self.is_free * _SCALAR_REACH, [-1, 1])
        found = minimize(objective, first, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-5)
        return found.x, -found.fun

    def doubting(self, choices: ChoicePass) -> "ModeSearch":
        """Return it on these trials, where a match counts by its probability of being no lapse.

        The mode would memorise a wrong match and then believe it, so that is judged under the prior mean.
        """
        scalars = self._constrained(self.scalars)
        return replace(self, choices=choices.discounted(self.root @ self.root.T, scalars))

    def descend(
        self, curvature: np.ndarray, leverages: np.ndarray, options: ModeOptions, holds_scale: bool = False
    ) -> None:
        """Move to the mode. With the scale, the lapse rate is held too."""
        first, precision, dtype = self.scalars, self.spread**-2, self.choices.dtype
        start, turn, axes = np.array([self.deviation, self._turn, self.root], dtype)
        steps = ((curvature + precision) ** -0.5).astype(dtype)
        scalar_steps = self.is_free * np.array([1, 4, 1]) / np.sqrt(self.choices.total_weight + 1)
        scalar_steps[:2] *= not holds_scale
        thinning, packing = self.choices.thinning(_SAMPLE), Packing(len(start))

        def unpacked(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scalars = np.clip(first + scalar_steps * x[:3], [-30, -np.inf, -30], 30)
            return steps * packing.unpack(x[3:]).astype(dtype), scalars

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            step, scalars = unpacked(x)
            root, deviation, now = axes @ (turn + step), start + step, self._constrained(scalars)
            loss, of_matrix, of_scalars = self.choices.loss(root @ root.T, now)
            half = axes.T @ (of_matrix.astype(dtype) @ root)
            # A larger scale narrows the posterior, which the evidence charges for.
            narrowing = leverages * np.exp(self.choices.SHARPENING @ (scalars - first))
            energy, pulls = _scalar_priors(scalars)
            energy += (
                thinning * np.log1p(narrowing).sum() / 2 + precision * np.sum(deviation**2, dtype=float) / 2
            )
            pulls += of_scalars * _stretches(now)
            pulls += self.choices.SHARPENING * self._n_effective(narrowing) / 2
            of_entries = packing.pack(steps * (half + half.T + precision * deviation))
            return loss + energy, np.append(scalar_steps * pulls, of_entries)

        size = 3 + packed_size(len(start))
        counted = min(size, _PARAMETERS_PER_EFFECTIVE * (self._n_effective(leverages) + 1))
        x, report = descend(
            objective, size, options._replace(tol=options.tol * counted / size), self.problem.progress
        )
        step, self.scalars = unpacked(x)
        self.deviation = self.deviation + step
        self.report = replace(
            report,
            n_iter=self.report.n_iter + report.n_iter,
            trace=np.append(self.report.trace, report.trace),
            diagnostics=self.report.diagnostics,
        )

    @property
    def _has_temperature(self) -> bool:
        return self.problem.model.has_temperature(self.problem.triplets)

    @property
    def _predicting(self) -> Scalars:
        return self._constrained(self.scalars if self.predictive is None else self.predictive)

    @property
    def _unit(self) -> float:
        """What turns `_matrix` into the model's matrix."""
        if self._has_temperature:
            return 1 / float(quadratic_form(self.sample, self._matrix).mean())
        return self._predicting.scale

    def point(self) -> PointEstimate:
        scalars, unit = self._predicting, self._unit
        sites = {"spread": self.spread, "scale": np.exp(self.scalars[0])}
        others = {"lapse_rate": scalars.lapse_rate, self.choices.THIRD_SITE: scalars.threshold}
        sites |= dict(compress(others.items(), self.is_free[1:]))
        if self._has_temperature:
            sites["temperature"] = (1 if self.choices.is_angular else unit) / scalars.scale
        held = {name: np.full((1, 1), value) for name, value in sites.items()}
        return PointEstimate(unit * self._matrix, self.report, held)

    def gaussian(self) -> StructuredGaussian:
        """Return the Laplace posterior, with the matrix taken as linear in S around the mode."""
        return StructuredGaussian.deferred(self.point(), self._spread, self.root * np.sqrt(self._unit))

    def _spread(self) -> tuple[np.ndarray, np.ndarray]:
        entries, diagonal = (
            self.choices.thinning(_SAMPLE) * each
            for each in curvature_blocks(self._contrasts(), len(self.root))
        )
        variances, weights = self._gains * self.spread**2 + 1e-30, (self._turn**2).sum(axis=0)
        # The scale moves the whole diagonal together.
        of_prior = np.diag(variances.diagonal()) + SCALE_LOG_SD**2 * np.outer(weights, weights)
        factor = inverse_root(np.linalg.inv(of_prior) + diagonal)
        if self._has_temperature:  # the model divides it out
            squares = ((self.sample @ self.root) ** 2).mean(axis=0)
            factor -= np.outer(weights, squares @ factor) / (squares @ weights)
        return (1 - np.eye(len(weights))) / (2 * (np.maximum(entries, 0) + 1 / variances)), factor


def _stretches(scalars: Scalars) -> np.ndarray:
    """Return the derivatives (3,) of the scalars in their unconstrained forms."""
    return np.array([scalars.scale, scalars.lapse_rate * (1 - scalars.lapse_rate), scalars.threshold])


def _scalar_priors(scalars: np.ndarray) -> tuple[float, np.ndarray]:
    """Return minus the log prior density of the unconstrained scalars (3,), and its gradient."""
    offsets, log_sds = scalars[::2] - [0, np.log(USUAL_THRESHOLD)], np.array([SCALE_LOG_SD, THRESHOLD_LOG_SD])
    of_lapses = np.logaddexp(0, -scalars[1]) + ATTENTIVE_ANSWERS * np.logaddexp(0, scalars[1])
    gradient = np.insert(offsets / log_sds**2, 1, (1 + ATTENTIVE_ANSWERS) * expit(scalars[1]) - 1)
    return float(np.sum((offsets / log_sds) ** 2) / 2 + of_lapses), gradient


# A round sets the spread anew. Held-out scores are flat over a factor of 2, so this change ends them.
_MOST_ROUNDS, _SETTLED = 6, 0.15
_STEPS, _MOST_STEPS = np.diag(np.log([2.0, 1 / 1.6])), 4  # of the spread, then of the scale
_LOG_SDS = np.array([SPREAD_LOG_SD, 0.35])  # the second keeps the two scales within a factor of about 2
# The search costs up to nine fits, so it reads no more trials than this. The last fit reads them all.
_MOST_SEARCHED, _HELD_OUT = 12_000, 0.25
_ROUGHER = 10  # two refits differ by far more than that leaves undone


class ChoicePath(Path):
    def __init__(self, kind: type[ChoicePass] = ChoicePass) -> None:
        self.kind = kind

    def mode(self, problem: Problem, options: ModeOptions = ModeOptions()) -> PointEstimate:  # noqa: B008
        return _settled(problem, self.kind, options).point()

    def unused_options(self, runs_chains: bool) -> tuple[str, ...]:
        return "smoothing", "max_dense_dims", "correct"

    def check_laplace(self, options: LaplaceOptions, model: Model, n_dims: int) -> None:
        """It takes a few (D, D) matrices, whatever the options."""

    def laplace(self, problem: Problem, options: LaplaceOptions, key: Key) -> Posterior:
        return _settled(problem, self.kind, options.mode).gaussian()


def _settled(problem: Problem, kind: type[ChoicePass], options: ModeOptions) -> ModeSearch:
    search, prior, choices = ModeSearch.at_prior_mean(problem, kind), problem.model.prior, problem.trials
    assert isinstance(prior, NearMean)
    if is_refit := prior.spread is not None:
        options = options._replace(tol=_ROUGHER * options.tol)
    if not choices.share_rows:
        everything = search.choices
        # The prior mean has seen no trial, so all of them are held out from it.
        search.scalars = search.best_scalars(everything)[0]
        search = (search if is_refit else _by_holding_out(search, choices, options)).doubting(everything)
        search.descend(*search.curvature(), options, holds_scale=True)
    elif is_refit:
        search.descend(*search.curvature(), options)
    else:
        _by_evidence(search, options)
    return search


def _by_evidence(search: ModeSearch, options: ModeOptions) -> None:
    # The first round starts from a guess at the scale, so its curvature is only a guess too.
    for round_number in range(_MOST_ROUNDS):
        curvature, leverages = search.curvature()
        spread = search.likeliest_spread(leverages) if round_number else search.spread
        if round_number > 1 and abs(np.log(spread / search.spread)) < _SETTLED / 2:
            return
        search.spread = spread
        search.descend(curvature, leverages, options)


def _by_holding_out(start: ModeSearch, choices: Pools | Trials, options: ModeOptions) -> ModeSearch:
    """Step through spreads and scales while held-out trials gain, and average those tried by that score.

    The mode moves no further than it must to separate the trials, so the scale that fits it best is often
    lower than the one at which it predicts best. Each is scored at the latter.
    """
    rows, is_angular = start.problem.rows, start.choices.is_angular
    kept, held = (ChoicePass(rows, part, is_angular) for part in _split(choices, len(rows)))
    if not (kept.total_weight and held.total_weight):
        return start
    tried: list[ModeSearch] = []
    scores: list[float] = []

    def is_best(search: ModeSearch) -> bool:
        (search := search.doubting(kept)).descend(*search.curvature(), options, holds_scale=True)
        search.predictive, score = search.best_scalars(held)
        tried.append(search)
        offsets = np.log(search.spread / USUAL_SPREAD), search.scalars[0] - search.predictive[0]
        scores.append(score - np.sum((offsets / _LOG_SDS) ** 2) / 2)
        return scores[-1] == max(scores)

    is_best(start)
    for step in _STEPS:
        for sign in (1, -1):
            n_steps = 0
            while n_steps < _MOST_STEPS and is_best(tried[np.argmax(scores)].moved(sign * step)):
                n_steps += 1
            if n_steps:
                break
    proba, best = softmax(scores), tried[np.argmax(scores)]
    logs = np.array([[np.log(each.spread), each.scalars[0]] for each in tried])
    # Each step stands for the values around it too.
    errors = np.sqrt(proba @ (logs - proba @ logs) ** 2 + _STEPS.diagonal() ** 2 / 12)
    figures = dict(zip(("spread_error", "scale_error"), errors.tolist(), strict=True))
    figures["held_out_gain"] = max(scores) + held.loss_of_guessing()
    return replace(
        best,
        spread=float(np.exp(proba @ logs[:, 0])),
        scalars=proba @ [each.scalars for each in tried],
        predictive=proba @ np.array([each.predictive for each in tried]),
        report=replace(best.report, diagnostics=figures),
    )


def _split(choices: Pools | Trials, n_rows: int) -> tuple[Pools | Trials, Pools | Trials]:
    rng = np.random.default_rng(0)
    if (share := _MOST_SEARCHED / choices.weights.size) < 1:
        choices = choices.take(rng.permutation(len(choices.weights))[: ceil(share * len(choices.weights))])
    return choices.split(_HELD_OUT, n_rows, rng)
