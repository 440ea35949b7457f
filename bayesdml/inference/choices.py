"""The fast path of `NearMean` times a choice, and how it learns the spread and the scalars.

Their joint mode with the matrix would overfit: a wide matrix can memorise every wrong match, and the lapse
rate then falls to 0. So independent trials set them on a part that is held out. Choices of classmates share
their rows, so none can be held out, and their labels are mended already. There the evidence sets them.
"""

from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import softmax

from bayesdml._types import Key
from bayesdml.inference.choice_search import Search, choices_of
from bayesdml.inference.mode import ModeOptions
from bayesdml.inference.paths import Path
from bayesdml.inference.problem import Problem
from bayesdml.models.choice_pass import ChoicePass
from bayesdml.models.model import Model
from bayesdml.models.softmax import SPREAD_DOUBT, USUAL_SPREAD, NearMean
from bayesdml.numerics.pools import Pools
from bayesdml.numerics.trials import Trials
from bayesdml.posterior.base import PointEstimate, Posterior

if TYPE_CHECKING:
    from bayesdml.inference.laplace import Laplace

# A round sets the spread anew. Held-out scores are flat over a factor of 2, so this change ends them.
_MOST_ROUNDS, _SETTLED = 6, 0.15
_STEPS, _MOST_STEPS = np.diag(np.log([2.0, 1 / 1.6])), 4  # of the spread, then of the scale
_DOUBTS = np.array([SPREAD_DOUBT, 0.35])  # the second keeps the two scales within a factor of about 2
# The search costs up to nine fits, so it reads no more trials than this. The last fit reads them all.
_MOST_SEARCHED, _HELD_OUT = 12_000, 0.25
_ROUGHER = 10  # two refits differ by far more than that leaves undone


class ChoicePath(Path):
    runs_jax = False

    def mode(self, problem: Problem, options: ModeOptions = ModeOptions()) -> PointEstimate:  # noqa: B008
        return _settled(problem, options).point()

    def unused_options(self, runs_chains: bool) -> tuple[str, ...]:
        return "smoothing", "max_dense_dims", "correct"

    def check_laplace(self, backend: "Laplace", model: Model, n_dims: int) -> None:
        """It takes a few (D, D) matrices, whatever the options."""

    def laplace(self, problem: Problem, backend: "Laplace", key: Key) -> Posterior:
        return _settled(problem, backend.mode_options).gaussian()


def _settled(problem: Problem, options: ModeOptions) -> Search:
    search, prior, choices = Search.at_prior_mean(problem), problem.model.prior, choices_of(problem)
    assert isinstance(prior, NearMean)
    if is_refit := prior.spread is not None:
        options = options._replace(tol=_ROUGHER * options.tol)
    if not (isinstance(choices, Pools) and np.array_equal(choices.anchors, choices.options)):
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


def _by_evidence(search: Search, options: ModeOptions) -> None:
    # The first round starts from a guess at the scale, so its curvature is only a guess too.
    for round_number in range(_MOST_ROUNDS):
        curvature, leverages = search.curvature()
        spread = search.likeliest_spread(leverages) if round_number else search.spread
        if round_number > 1 and abs(np.log(spread / search.spread)) < _SETTLED / 2:
            return
        search.spread = spread
        search.descend(curvature, leverages, options)


def _by_holding_out(start: Search, choices: Pools | Trials, options: ModeOptions) -> Search:
    """Step through spreads and scales while held-out trials gain, and average those tried by that score.

    The mode moves no further than it must to separate the trials, so the scale that fits it best is often
    lower than the one at which it predicts best. Each is scored at the latter.
    """
    rows, is_angular = start.problem.rows, start.choices.is_angular
    kept, held = (ChoicePass(rows, part, is_angular) for part in _split(choices, len(rows)))
    if not (kept.total_weight and held.total_weight):
        return start
    tried: list[Search] = []
    scores: list[float] = []

    def is_best(search: Search) -> bool:
        (search := search.doubting(kept)).descend(*search.curvature(), options, holds_scale=True)
        search.predictive, score = search.best_scalars(held)
        tried.append(search)
        offsets = np.log(search.spread / USUAL_SPREAD), search.scalars[0] - search.predictive[0]
        scores.append(score - np.sum((offsets / _DOUBTS) ** 2) / 2)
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


def _split(choices: Pools | Trials, n_rows: int) -> list[Pools | Trials]:
    """Held-out anchors choose among held-out options, which the others are not offered."""
    rng = np.random.default_rng(0)
    if (share := _MOST_SEARCHED / choices.weights.size) < 1:
        choices = choices.take(rng.permutation(len(choices.weights))[: ceil(share * len(choices.weights))])
    if isinstance(choices, Pools):
        is_held = rng.random(n_rows) < _HELD_OUT
        return [choices.among(~is_held), choices.among(is_held)]
    is_held = rng.random(len(choices.weights)) < _HELD_OUT
    return [choices.take(~is_held), choices.take(is_held)]
