"""Gibbs moves among the rows of a low-rank factor, which leave every distance as it is.

Only the prior cares which row holds which direction. Hamiltonian paths are slow to turn two rows, and cannot
trade two that people weigh differently, so chains would disagree about the "decay" though the answers do not.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

from bayesdml.inference.latent import Latent, distinct, latent_of
from bayesdml.inference.problem import Problem
from bayesdml.models.priors import LowRank, row_sizes

Move = Callable[[np.ndarray, np.random.Generator], np.ndarray]
_LEAST_RATIO = 1e-3  # a row that is so much shorter than its neighbour would not move anyway


def row_move(problem: Problem) -> Move:
    """Return a move of the latent vector that keeps the posterior. Most priors have none."""
    prior, latent = problem.model.prior, latent_of(problem)
    if type(prior) is not LowRank or prior.diversity or dict(latent.shapes)["factor"][0] == 1:
        return lambda z, rng: z
    return partial(_with_rows_turned, latent, distinct(problem).weights.sum())


def _with_rows_turned(
    latent: Latent, n_answers: float, z: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Turn neighbouring rows. If people weigh them, they can only trade places, by a quarter turn."""
    sites = latent.split(z := z.copy())  # views of it
    factor, scores = sites["factor"], sites.get("weights_score")
    rank, n_dims = factor.shape
    lengths, widths = row_sizes(np.exp(sites["decay"]), np.exp(sites["scale"]), rank, n_dims, n_answers)
    movable = np.flatnonzero(lengths[1:] > _LEAST_RATIO * lengths[:-1])
    factor /= widths
    for at in (movable[::2], movable[1::2]):
        ratio = lengths[at + 1] / lengths[at]
        a, b = factor[at], factor[at + 1] * ratio
        # The log prior after a turn by t is x cos 2t + y sin 2t, and a constant.
        x, y = (ratio**-2 - 1) / 4 * np.sum([a * a - b * b, 2 * a * b], axis=2, keepdims=True)
        if scores is None:
            angle = rng.vonmises(np.arctan2(y, x), np.hypot(x, y)) / 2
        else:
            angle = np.pi / 2 * (rng.random(x.shape) < expit(-2 * x))
            traded = at[angle[:, 0] > 0]
            scores[:, traded], scores[:, traded + 1] = scores[:, traded + 1], scores[:, traded]
        cos, sin = np.cos(angle), np.sin(angle)
        factor[at], factor[at + 1] = cos * a + sin * b, (cos * b - sin * a) / ratio
    factor *= widths
    return z
