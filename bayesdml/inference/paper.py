"""The `paper` backend: Algorithm 1 of Wang and Tan (2018), Eqs. 6 to 14."""

from collections.abc import Callable
from functools import cache

import numpy as np

from bayesdml._checks import check_integer, check_number, is_auto
from bayesdml._findings import progress_bar
from bayesdml._types import Array, Key
from bayesdml.inference.base import Solver, require_conjugate
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import edges, indices_at
from bayesdml.numerics.symmetric import quadratic_form
from bayesdml.posterior.base import Report
from bayesdml.posterior.gaussian import DowndatedPrior

_TRIPLETS_PER_CALL = 1024  # one size, so one compilation
_SETTLED = (
    0.1  # the relative change of the mean in the last fifth of the run; a settled one shows a few percent
)


class Paper(Solver):
    """Algorithm 1: a running average of one-triplet posteriors over (D, D) matrices.

    It does not converge to the exact posterior, and its own spread stays close to the prior's.

    Parameters
    ----------
    n_steps : "auto" or int
        "auto" draws three times as many triplets as there are, between 10,000 and 100,000.
    batch_size : int
        Triplets per step, whose intermediate moments (Eq. 11) are averaged.
    delay, forgetting_rate : float
        Step t has the size (t + delay)^-forgetting_rate. Eq. 14 needs a rate above 0.5.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(Paper(n_steps=20_000), max_dims=2, calibrate=False).fit(X, y)
    >>> model.n_iter_
    20000
    """

    # The paper suggests 0.01 for features of unstated scale; in our units, wrong labels outweigh that.
    default_prior_mean = 0.03

    def __init__(
        self,
        *,
        n_steps: int | str = "auto",
        batch_size: int = 1,
        delay: float = 1.0,
        forgetting_rate: float = 1.0,
    ) -> None:
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.delay = delay
        self.forgetting_rate = forgetting_rate

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        if not is_auto(self.n_steps):
            check_integer("n_steps", self.n_steps)
        check_integer("batch_size", self.batch_size)
        check_number("delay", self.delay, include_low=True)
        if self.forgetting_rate != 1:
            check_number("forgetting_rate", self.forgetting_rate, 0.5, 1)

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError unless the model is the paper's."""
        require_conjugate("inference='paper'", model)

    def __call__(self, problem: Problem, key: Key) -> DowndatedPrior:
        self.check(problem)
        return self._run(problem, key, 1.0)

    def refit(self, problem: Problem, key: Key) -> np.ndarray:
        """Return the mean (D, D) of a short run, for calibration."""
        return self._run(problem, key, 0.25).mean

    def _run(self, problem: Problem, key: Key, effort: float) -> DowndatedPrior:
        batch_size, delay, rate = self.batch_size, float(self.delay), self.forgetting_rate
        weights = problem.triplets.weights.ravel()
        if self.n_steps == "auto":
            n_steps = max(100, int(np.clip(3 * np.count_nonzero(weights), 10_000, 100_000)) // batch_size)
        else:
            n_steps = int(self.n_steps)
        n_steps = int(np.ceil(effort * n_steps)) if weights.any() else 0
        cumulative = np.cumsum(weights, dtype=float)
        uniform = devices.generator_from_key(key).random((n_steps, batch_size))
        visits = np.searchsorted(cumulative, uniform * cumulative[-1], side="right")
        return run_algorithm_1(problem, visits, (np.arange(1, n_steps + 1) + delay) ** -rate)


def run_algorithm_1(problem: Problem, visits: np.ndarray, step_sizes: np.ndarray) -> DowndatedPrior:
    """Run the steps for visits (n_steps, batch_size): positions in the flattened triplet weights."""
    n_steps, batch_size = visits.shape
    indices = indices_at(problem.triplets, visits.ravel()).reshape(n_steps, batch_size, 3)
    strength = problem.prior_variance * problem.triplets.weights.sum(dtype=float)  # delta^2 |S|
    n_dims, width = problem.n_dims, devices.padded_dims(problem.n_dims)
    length = max(1, _TRIPLETS_PER_CALL // batch_size)
    watched = edges(problem.rows, indices.reshape(-1, 3)[:256])
    mean = earlier = problem.prior_mean if problem.start is None else problem.start
    inverse_b, losses = np.empty(visits.shape), []
    with devices.precision(np.float64), progress_bar("Algorithm 1", n_steps, problem.progress) as bar:
        prior = devices.pad(problem.prior_mean, (width, width), float)
        for first in range(0, n_steps, length):
            steps = slice(first, min(first + length, n_steps))
            shape = (length, batch_size, width)
            a, b = (devices.pad(edge, shape, float) for edge in edges(problem.rows, indices[steps]))
            sizes = devices.pad(step_sizes[steps], (length,), float)
            state, inverses = _compiled_steps()(
                devices.pad(mean, (width, width), float), prior, strength, a, b, sizes
            )
            mean, inverse_b[steps] = (
                np.asarray(state)[:n_dims, :n_dims],
                np.asarray(inverses)[: steps.stop - first],
            )
            earlier = mean if steps.stop <= 0.8 * n_steps else earlier
            losses.append(
                np.maximum(1 + quadratic_form(watched[0], mean) - quadratic_form(watched[1], mean), 0)
            )
            bar.update(steps.stop - first)

    drift = float(np.linalg.norm(mean - earlier) / max(float(np.linalg.norm(mean)), 1e-300))
    message = (
        f"Algorithm 1 did not converge: its mean moved by {drift:.0%} in the last fifth of {n_steps} steps. "
        "Raise n_steps, as in inference=Paper(n_steps=500_000)."
    )
    report = Report(
        n_iter=max(n_steps, 1),
        trace=np.array([loss.mean() for loss in losses]),
        trace_name="mean hinge loss of a sample of triplets",
        diagnostics={"drift": drift},
        problems=(message,) if drift > _SETTLED else (),
    )
    # Eq. 13 unrolled: a step's share is its size, shrunk by every later step.
    later = np.append(np.cumprod(1 - step_sizes[::-1])[::-1][1:], 1)[:n_steps]
    shares = np.repeat(step_sizes * later / batch_size, batch_size)
    visited, position = np.unique(visits.ravel(), return_inverse=True)
    mass = np.bincount(position, shares)
    mean_inverse_b = np.bincount(position, shares * inverse_b.ravel()) / np.maximum(mass, 1e-300)
    terms = indices_at(problem.triplets, visited), mass, mean_inverse_b
    return DowndatedPrior((mean + mean.T) / 2, problem.prior_variance, problem.rows, *terms, report)


@cache
def _compiled_steps() -> Callable[..., tuple[Array, Array]]:
    import jax

    return jax.jit(_steps)


def _steps(
    mean: Array, prior: Array, strength: float, a: Array, b: Array, sizes: Array
) -> tuple[Array, Array]:
    import jax

    # With s = a + b and t = a - b, x is the symmetric part of s t', so x . A = s' A t.
    s, t = a + b, a - b
    squared_norms = ((s * s).sum(-1) * (t * t).sum(-1) + (s * t).sum(-1) ** 2) / 2
    prior_gaps = ((s @ prior) * t).sum(-1)

    def step(mean: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        s, t, squared_norm, prior_gap, size = inputs
        scale = 1 + abs(1 + ((s @ mean) * t).sum(-1))  # Eq. 7
        inverse_b = 1 / (scale / strength + squared_norm)
        c = (1 + scale + prior_gap) * inverse_b  # Eq. 12, without its cancelling terms
        s = s * (c / (2 * len(c)))[:, None]
        return (1 - size) * mean + size * (prior - s.T @ t - t.T @ s), inverse_b  # Eqs. 11 and 13

    return jax.lax.scan(step, mean, (s, t, squared_norms, prior_gaps, sizes))
