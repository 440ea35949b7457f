"""Algorithm 1 of Xie (2015): subgradient steps that alternate between row norms and unit directions.

The paper gives no start, step sizes or stopping rule. Here the start is random, and each block takes steps
of a set length, which grows after a round that lowers the objective and shrinks after one that does not.
"""

from collections.abc import Callable

import numpy as np

from bayesdml.inference.ddml.objective import (
    Minimiser,
    PairProblem,
    Penalty,
    Solution,
    has_levelled_off,
    objective,
    scaled_to_margin,
)

_STEPS_PER_BLOCK = 3  # enough to get past a subgradient step that goes uphill
_FIRST_STEP, _MAX_STEP = 0.1, 0.5  # as shares of the block's own norm
_GROW, _SHRINK = 1.2, 0.5  # as in Rprop
_WINDOW = 10  # rounds, which is as many halvings of a step that is too long


def paper_minimiser(
    problem: PairProblem, n_components: int, max_iter: int, tol: float, rng: np.random.Generator
) -> Minimiser:
    start = scaled_to_margin(rng.standard_normal((n_components, problem.X.shape[1])), problem)

    def minimise(penalty: Penalty, guess: np.ndarray | None) -> Solution:
        """The guess is ignored, so that `max_iter` counts every round behind the answer."""
        best = start
        best_value, best_gradient = objective(best, problem, penalty)
        steps: dict[Callable, float] = {step_norms: _FIRST_STEP, step_directions: _FIRST_STEP}
        values = [best_value]
        for n_iter in range(1, max_iter + 1):
            for move, step in steps.items():
                # A subgradient step can go uphill, so each block hands on the best point it saw.
                projection, gradient, before = best, best_gradient, best_value
                for _ in range(_STEPS_PER_BLOCK):
                    projection = move(projection, gradient, step)
                    value, gradient = objective(projection, problem, penalty)
                    if value < best_value:
                        best, best_value, best_gradient = projection, value, gradient
                steps[move] = min(step * (_GROW if best_value < before else _SHRINK), _MAX_STEP)
            values.append(best_value)
            if has_levelled_off(values, _WINDOW, tol):
                return Solution(best, n_iter, True)
        return Solution(best, max_iter, False)

    return minimise


def step_norms(projection: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    """Eq. 7: a subgradient step in the row norms g, with the directions fixed."""
    norms = np.linalg.norm(projection, axis=1, keepdims=True)
    directions = projection / norms
    moved = _descend(norms, np.sum(gradient * directions, axis=1, keepdims=True), step)
    # The objective is even in g. A norm of exactly zero would lose its direction.
    return np.maximum(np.abs(moved), 1e-8 * norms.max()) * directions


def step_directions(projection: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    """Eq. 8: a subgradient step in the unit directions, projected back to the sphere, with g fixed."""
    norms = np.linalg.norm(projection, axis=1, keepdims=True)
    directions = projection / norms
    tangent = gradient - np.sum(gradient * directions, axis=1, keepdims=True) * directions
    moved = _descend(directions, norms * tangent, step)
    return norms * moved / np.linalg.norm(moved, axis=1, keepdims=True)


def _descend(point: np.ndarray, gradient: np.ndarray, step: float) -> np.ndarray:
    size = np.linalg.norm(gradient)
    return point - step * np.linalg.norm(point) / size * gradient if size else point
