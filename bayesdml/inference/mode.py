"""The search for a mode, by L-BFGS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from bayesdml._findings import progress_bar
from bayesdml.posterior.base import Report

# A corner that is rounded over 0.3 of the margin lets L-BFGS finish in tens of steps, far below MAX_ITER.
SMOOTHING, MAX_ITER, TOL = 0.3, 500, 1e-3
_PATIENCE = 3  # one short step of L-BFGS is common far from the mode
_FLAT = 1e-3  # of the negligible gain. In whitened coordinates, half the squared gradient is still to gain.
ROUNDING = 1e-6  # of a loss summed in float32
# SciPy's 20 run out on a long straight slope that ends in a sharp corner, as the hinge has on skewed columns.
_LINE_TRIALS = 100


class ModeOptions(NamedTuple):
    """`MAP` documents them."""

    smoothing: float = SMOOTHING
    max_iter: int = MAX_ITER
    tol: float = TOL


def descend(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    n_parameters: int,
    options: ModeOptions,
    progress: bool,
    may_stall: bool = False,
) -> tuple[np.ndarray, Report]:
    """Minimise from 0, until three steps together gain less than `tol` nats per parameter.

    A posterior draw lies half a nat per parameter below the mode, so that is far inside the posterior.
    `may_stall` accepts a failed line search after some progress.
    """
    values: list[float] = []
    tried: list[float] = []
    (_, max_iter, tol), steepness = options, np.inf

    def negligible(gain: float, value: float) -> bool:
        return gain < max(tol * n_parameters, min(tol, ROUNDING) * value)

    def has_settled() -> bool:
        has_slowed = len(values) > _PATIENCE and negligible(values[-1 - _PATIENCE] - values[-1], values[-1])
        return has_slowed or steepness < _FLAT * tol * n_parameters

    def watched(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal steepness
        value, gradient = objective(x)
        steepness = gradient @ gradient
        if tried and not np.isfinite(value + steepness):
            # SciPy would accept NaN, and stop at infinity. From a plain rise it steps back.
            value, gradient, steepness = tried[0] + abs(tried[0]) + 1, np.zeros(len(x)), np.inf
        tried.append(value)
        return value, gradient

    def after_step(intermediate_result: OptimizeResult) -> None:
        values.append(intermediate_result.fun)
        bar.update()
        if has_settled():
            raise StopIteration

    with progress_bar("mode", None, progress) as bar:
        result = minimize(
            watched,
            np.zeros(n_parameters),
            jac=True,
            method="L-BFGS-B",
            callback=after_step,
            options={"maxiter": max_iter, "ftol": 0, "gtol": 1e-9, "maxls": _LINE_TRIALS},
        )
    # A line search also gives up at the mode, where rounding hides any further gain.
    reached = values[-1] if values else tried[0]
    is_rounding = result.status == 2 and negligible(reached - np.min(tried), reached)
    converged = has_settled() or result.status == 0 or is_rounding
    converged |= may_stall and result.status == 2 and result.nit > 0
    remedy = "Raise max_iter" if result.status == 1 else "Raise smoothing or tol"
    message = (
        f"The search for the mode did not converge in {result.nit} steps. {remedy} in the backend's "
        "options (MAP or Laplace from bayesdml.inference), or lower prior_variance."
    )
    return result.x, Report(
        n_iter=max(result.nit, 1),
        trace=np.array(values or [result.fun]),
        trace_name="negative log posterior",
        problems=() if converged else (message,),
    )
