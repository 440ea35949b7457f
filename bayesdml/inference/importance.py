"""The `importance` backend: BLMNN(S), Eqs. 24 and 25 of Wang and Tan (2018)."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from bayesdml._checks import check_choice, check_dims, check_integer
from bayesdml._types import Key
from bayesdml.inference.base import Solver, check_draws, path_of
from bayesdml.inference.convergence import LEAST_ESS, MOST_PARETO_K, pareto_k
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.devices import generator_from_key
from bayesdml.posterior.base import Draws, Report

_MOST_FITTED_DIMS = 50  # the proposal's covariance then has the side 1,275
_NEGLIGIBLE_WEIGHT = 1e-16  # lost in the rounding of a sum of 1


class Importance(Solver):
    """Independent draws of the (D, D) matrix, each weighted by how well it explains the triplets.

    From the prior, as printed, the answer rests on one draw unless the triplets are few. It then warns.

    Parameters
    ----------
    num_samples : int
        Draws from the proposal. Those of negligible weight are not kept.
    proposal : {"prior", "laplace"}
        "laplace" is a Student t with the centre and shape of the Gaussian at the mode.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(Importance(proposal="laplace"), max_dims=2, calibrate=False).fit(X, y)
    >>> model.diagnose().diagnostics["pareto_k"] < 0.7
    True
    """

    is_general = True

    def __init__(self, *, num_samples: int = 5000, proposal: str = "prior") -> None:
        self.num_samples = num_samples
        self.proposal = proposal

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        check_choice("proposal", self.proposal, ("prior", "laplace"))
        check_integer("num_samples", self.num_samples, 25)  # Pareto k is fitted to a fifth of them

    def check_size(self, n_rows: int, n_dims: int) -> None:
        """Raise a ValueError if rows (n_rows, n_dims) are too wide for these settings."""
        if self.proposal == "laplace":
            check_dims("Importance(proposal='laplace')", n_dims, _MOST_FITTED_DIMS)

    def check_model(self, model: Model, n_dims: int) -> None:
        check_draws(self.num_samples, model, n_dims)

    def __call__(self, problem: Problem, key: Key) -> Draws:
        self.check(problem)
        z, log_weights = self._draw(problem, self.num_samples, key)
        weights = softmax(log_weights)
        ess, k = float(1 / (weights @ weights)), pareto_k(log_weights)
        remedy = "Importance(proposal='laplace')" if self.proposal == "prior" else "a higher num_samples"
        message = (
            f"Importance sampling rests on a few draws: the effective sample size is {ess:.1f} of "
            f"{len(weights)} (at least {LEAST_ESS} is needed) and Pareto k is {k:.2f} (at most "
            f"{MOST_PARETO_K}). Use {remedy}, or inference='nuts'."
        )
        report = Report(
            n_iter=len(weights),
            trace=np.logaddexp.accumulate(log_weights) - np.log(np.arange(1, len(weights) + 1)),
            trace_name="log mean weight",
            diagnostics={"ess": ess, "pareto_k": k},
            problems=(message,) if ess < LEAST_ESS or k > MOST_PARETO_K else (),
        )
        return replace(_weighted(problem, z, log_weights), report=report)

    def refit(self, problem: Problem, key: Key) -> np.ndarray:
        """Return a matrix (D, D) for calibration: a short run's mean, or the mode if draws start there."""
        if self.proposal != "prior":
            return problem.mode.mean
        return _weighted(problem, *self._draw(problem, self.num_samples // 2, key)).mean

    def _draw(self, problem: Problem, n: int, key: Key) -> tuple[np.ndarray, np.ndarray]:
        """Return latent vectors (n, size) and their log weights (n,)."""
        from bayesdml.inference import latent

        if self.proposal == "prior":
            if not latent.inspect_prior(problem)[0]:
                raise ValueError(
                    "An improper prior cannot be drawn from; use Importance(proposal='laplace')."
                )
            return latent.weighted_forward_draws(problem, n, key)
        centre, root = path_of(problem.model).gaussian_at_mode(problem)
        rng, size = generator_from_key(key), len(centre)
        # Tails heavier than the posterior's bound the weights; much heavier ones would waste the draws.
        freedom = size + 4
        noise = rng.standard_normal((n, size)) * np.sqrt(freedom / rng.chisquare(freedom, (n, 1)))
        z = centre + noise @ root.T
        log_proposal = -(freedom + size) / 2 * np.log1p((noise**2).sum(axis=1) / freedom)
        return z, latent.log_density(problem, z) - log_proposal


def _weighted(problem: Problem, z: np.ndarray, log_weights: np.ndarray) -> Draws:
    from bayesdml.inference import latent

    kept = softmax(log_weights) > _NEGLIGIBLE_WEIGHT
    if not kept.any():
        raise FloatingPointError(f"The density of {problem.model} is NaN at some draws, or 0 at all of them.")
    return latent.as_draws(problem, z[None, kept], softmax(log_weights[None, kept]))
