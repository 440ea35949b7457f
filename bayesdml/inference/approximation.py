"""Where the posterior of a model without fast paths lies: a mean-field Gaussian, a mode, and its curvature.

The joint mode of a hierarchical model is useless: it puts a learned scale wherever the fit or the prior gains
most, however little mass is there. The mean-field Gaussian weighs mass, so it is what places the scalars.
"""

import jax
import numpy as np

from bayesdml.inference.latent import (
    SIDE_BY_SIDE,
    Slopes,
    forward_draws,
    latent_of,
    per_problem,
    slopes_of,
)
from bayesdml.inference.limits import check_memory
from bayesdml.inference.mode import ModeOptions, descend
from bayesdml.inference.problem import Problem
from bayesdml.posterior.base import Report

# Adam's steps are in prior standard deviations, and together can cover some thirty of them.
_STEPS, _FIRST_STEP, _MEMORIES = 400, 0.15, np.array([0.9, 0.99])[:, None, None]
_FINEST_FLOAT32_TOL = 1e-5  # below it, a line search would give up on rounding noise
_PRIOR_DRAWS = 50  # enough for a rough centre and width
# The search starts close to the prior's centre, but off it, since a factor of zeros is a saddle.
_START_OFFSET, _START_WIDTH = 0.3, 0.1
# Along a flat or falling direction, the Gaussian is at most ten times as wide as the mean-field one.
_LEAST_CURVATURE = 0.01


@per_problem
def mean_field(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation, each (size,), of the best Gaussian with independent numbers."""
    key = jax.random.key(0, impl="unsafe_rbg")  # it compiles in half the time, and a rough guess will do
    low, centre, high = np.quantile(forward_draws(problem, _PRIOR_DRAWS, key), [0.16, 0.5, 0.84], axis=0)
    width = (high - low) / 2
    with slopes_of(problem) as slopes, np.errstate(all="ignore"):
        mean, log_std = _fit_mean_field(slopes, centre, width)
    if not np.isfinite([mean, log_std]).all():
        raise FloatingPointError(
            f"The density of {problem.model} or its gradient is NaN or infinite near the prior's centre. "
            "Check your prior or likelihood for logarithms and roots of numbers that can be 0 or negative."
        )
    return centre + width * mean, width * np.exp(log_std)


def _fit_mean_field(slopes: Slopes, centre: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Return the mean and log standard deviation (2, size) of (z - centre) / width, by Adam on the ELBO."""
    rng, size = np.random.default_rng(0), len(centre)
    q = np.stack([_START_OFFSET * rng.standard_normal(size), np.full(size, np.log(_START_WIDTH))])
    moments = np.zeros((2, *q.shape))
    for step in range(_STEPS):
        half = np.exp(q[1]) * rng.standard_normal((SIDE_BY_SIDE // 2, size))
        offsets = np.vstack([half, -half])  # opposite draws cancel most of each other's noise
        slope = width * slopes(centre + width * (q[0] + offsets))[1]
        gradient = np.stack([slope.mean(axis=0), (slope * offsets).mean(axis=0) - 1])
        moments += (1 - _MEMORIES) * (np.stack([gradient, gradient**2]) - moments)
        first, second = moments / (1 - _MEMORIES ** (step + 1))
        q -= _FIRST_STEP * (1 - step / _STEPS) * first / (np.sqrt(second) + 1e-8)
    return q


def latent_mode(problem: Problem, options: ModeOptions) -> tuple[np.ndarray, Report]:
    """Return the densest vector (size,) with scalar sites, beside any others, at their mean-field means."""
    latent, (centre, std) = latent_of(problem), mean_field(problem)
    steps = std if latent.is_scalar.all() else std * ~latent.is_scalar
    with slopes_of(problem, options.tol <= _FINEST_FLOAT32_TOL) as slopes:

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = slopes(centre + steps * x[None])
            return float(value[0]), steps * gradient[0]

        # Rounding off a corner is part of the fast pass, so here a search may end on one.
        x, report = descend(objective, len(centre), options, problem.progress, may_stall=True)
    return centre + steps * x, report


def root_at(problem: Problem, z: np.ndarray) -> np.ndarray:
    """Return F (size, size) such that F F' inverts the curvature at z.

    It is measured across one mean-field standard deviation, which also sees the corners of a hinge.
    """
    check_memory("The curvature", 8 * len(z) ** 2, "Lower max_dims or the prior's rank, or use Laplace()")
    std = mean_field(problem)[1]
    with slopes_of(problem) as slopes:
        up, down = (slopes(z + sign * np.diag(std))[1] for sign in (1, -1))
    curvature = (up - down) * std / 2
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return std[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))
