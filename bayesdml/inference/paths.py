"""What backends ask of a model. Any model can answer through its density, and some have a faster way.

JAX and NumPyro are imported where they are used, since a fast path may need neither.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from bayesdml._checks import check_memory
from bayesdml._types import Array, Key
from bayesdml.inference.convergence import pareto_k
from bayesdml.inference.mode import ModeOptions
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.devices import generator_from_key
from bayesdml.posterior.base import PointEstimate, Posterior

_CHAIN_DRAWS, GUIDE_DRAWS = 800, 2000  # the latter's mean is within a fortieth of a standard deviation
# The name of a family, a function from a model to a guide, or a guide function.
Guide: TypeAlias = str | Callable[..., object]


class LaplaceOptions(NamedTuple):
    """`Laplace` documents them. `finds_mean` stands for smoothing="auto"."""

    mode: ModeOptions
    finds_mean: bool
    max_dense_dims: int
    correct: bool


class Whitening(NamedTuple):
    """The latent vector is centre + scales * z, but at the `joint` positions `block` multiplies z instead."""

    centre: Array
    scales: Array
    joint: Array
    block: Array


class Path:
    """The general one, which sees a model as a density over one unconstrained vector."""

    def mode(self, problem: Problem, options: ModeOptions = ModeOptions()) -> PointEstimate:  # noqa: B008
        from bayesdml.inference import latent

        z, report = latent.latent_mode(problem, options)
        point = latent.as_draws(problem, z[None, None])
        sites = point.hyperparameters
        if sites and "person_weights" in sites:  # the matrix alone does not say what they weigh
            sites = sites | {"dimensions": vars(point)["factors"]}
        return PointEstimate(point.mean, report, sites)

    def peak(self, problem: Problem, options: ModeOptions) -> PointEstimate:
        """As `mode`, but at the usual options a problem's is found only once."""
        return problem.mode if options == ModeOptions() else self.mode(problem, options)

    def unused_options(self, runs_chains: bool) -> tuple[str, ...]:
        """Return the options of `MAP` and `Laplace` that it does not read."""
        return ("smoothing", "max_dense_dims", *(("max_iter", "tol") if runs_chains else ()))

    def check_laplace(self, options: LaplaceOptions, model: Model, n_dims: int) -> None:
        n_numbers = (_CHAIN_DRAWS if options.correct else GUIDE_DRAWS) * model.prior.draw_size(n_dims)
        check_memory("The draws", n_numbers, "Lower max_dims, or use inference='map'")

    def laplace(self, problem: Problem, options: LaplaceOptions, key: Key) -> Posterior:
        from bayesdml.inference import hamiltonian, latent

        if options.correct:
            return hamiltonian.corrected_draws(problem, key)
        centre, report = latent.latent_mode(problem, options.mode)
        noise = generator_from_key(key).standard_normal((GUIDE_DRAWS, len(centre)))
        z = centre + noise @ latent.root_at(problem, centre).T
        k = pareto_k(latent.log_density(problem, z) + (noise**2).sum(axis=1) / 2)
        draws = latent.as_draws(problem, z[None], np.full((1, len(z)), 1 / len(z)))
        return replace(draws, report=replace(report, diagnostics={"pareto_k": k}))

    def gaussian_at_mode(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """Return the latent vector's mode (size,), and a root (size, size) of the inverse curvature there."""
        from bayesdml.inference import latent

        centre = latent.latent_mode(problem, ModeOptions())[0]
        return centre, latent.root_at(problem, centre)

    def whitening(self, problem: Problem, is_dense: bool) -> Whitening:
        """Return coordinates in which the posterior is roughly standard. It may ignore `is_dense`."""
        from bayesdml.inference.latent import mean_field

        return Whitening(*mean_field(problem), np.arange(0), np.eye(0))

    def prior(self, problem: Problem, n_draws: int, seed: int) -> Posterior | None:
        """Return the model's own prior, if it can be drawn from."""
        import jax

        from bayesdml.inference import latent

        try:
            if not len(problem.rows) or not all(latent.inspect_prior(problem)):
                return None
        except ValueError:  # a model file does not hold the user's function
            return None
        z = latent.forward_draws(problem, n_draws, jax.random.key(seed))
        return latent.as_draws(problem, z[None], np.full((1, len(z)), 1 / len(z)))
