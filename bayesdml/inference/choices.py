"""The fast path of `NearMean` times a choice, and how it learns the spread and the scalars.

Their joint mode with the matrix would overfit: a wide matrix can memorise every wrong match, and the lapse
rate then falls to 0. So independent trials set them on a part that is held out. Choices of classmates share
their rows, so none can be held out, and their labels are mended already. There the evidence sets them.
"""

from dataclasses import replace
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
_SPREADS, _HOPELESS = USUAL_SPREAD * 2.0 ** np.arange(-2, 4), 3.0  # nats below the best, which end the climb
_HELD_OUT, _MOST_HELD_OUT = 0.25, 3000
_ROUGHER = 10  # refits and trial spreads differ by far more than that leaves undone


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
    rough = options._replace(tol=_ROUGHER * options.tol)
    is_refit = prior.spread is not None
    if isinstance(choices, Pools) and np.array_equal(choices.anchors, choices.options):
        if is_refit:
            search.descend(*search.curvature(), rough)
        else:
            _by_evidence(search, options)
        return search
    search = (search if is_refit else _by_holding_out(search, choices, rough)).doubting(search.choices)
    search.descend(*search.curvature(), rough if is_refit else options, moves_scalars=is_refit)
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


def _by_holding_out(search: Search, choices: Pools | Trials, options: ModeOptions) -> Search:
    """Climb through the spreads, each from the last one's mode, and average them by their held-out fit."""
    rows, is_angular = search.problem.rows, search.choices.is_angular
    kept, held = (ChoicePass(rows, part, is_angular) for part in _split(choices, len(rows)))
    if not (kept.total_weight and held.total_weight):
        return search
    tried, scores = [], []
    search.fit_scalars(held)
    for spread in _SPREADS:
        search = replace(search, spread=float(spread)).doubting(kept)
        search.descend(*search.curvature(), options, moves_scalars=False)
        tried.append(search)
        scores.append(search.fit_scalars(held) - (np.log(spread / USUAL_SPREAD) / SPREAD_DOUBT) ** 2 / 2)
        if scores[-1] < max(scores) - _HOPELESS:
            break
    proba = softmax(scores)
    return replace(
        tried[proba.argmax()],
        spread=float(np.exp(proba @ np.log(_SPREADS[: len(tried)]))),
        scalars=proba @ [each.scalars for each in tried],
        report=search.report,
    )


def _split(choices: Pools | Trials, n_rows: int) -> list[Pools | Trials]:
    """Held-out anchors choose among held-out options, which the others are not offered."""
    rng, share = np.random.default_rng(0), min(_HELD_OUT, _MOST_HELD_OUT / choices.weights.size)
    if isinstance(choices, Pools):
        is_held = rng.random(n_rows) < share
        return [choices.among(~is_held), choices.among(is_held)]
    is_held = rng.random(len(choices.weights)) < share
    return [choices.take(~is_held), choices.take(is_held)]
