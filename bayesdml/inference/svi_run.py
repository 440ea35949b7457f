"""A run of NumPyro's stochastic variational inference."""

from dataclasses import replace

import jax
import numpy as np

from bayesdml._checks import is_auto
from bayesdml._progress import progress_bar
from bayesdml._types import Array, Key
from bayesdml.inference import guides
from bayesdml.inference.latent import distinct, draws_of, latent_of, on_device
from bayesdml.inference.pareto import pareto_k
from bayesdml.inference.problem import Problem
from bayesdml.inference.svi import GUIDE_DRAWS, SVI
from bayesdml.models.blmnn import Tangent
from bayesdml.models.likelihoods import margin
from bayesdml.numerics import devices
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import quadratic_form, unpack
from bayesdml.numerics.trials import Comparisons
from bayesdml.numerics.triplets import Triplets
from bayesdml.posterior.base import Posterior, Report
from bayesdml.posterior.draws import Draws
from bayesdml.posterior.gaussian import DenseGaussian

_AUTO_BATCH_TRIPLETS = 25_600  # a step then takes about a millisecond
_SETTLED = 0.05  # nats per parameter, which a mean that is 0.3 standard deviations off would cost


def fit_guide(options: SVI, problem: Problem, key: Key) -> Posterior:
    guide, is_matrix, tangent = options.guide_for(problem.n_dims), problem.path.is_matrix, None
    given = None if guides.is_standardised(guide) else problem.triplets
    if problem.model.is_conjugate:
        given, tangent = tangent_at(problem, problem.mode.mean)
    # Scales alone keep the mean-field and low-rank families what they are in the latent vector.
    centre, scales, joint, block = problem.path.whitening(problem, is_dense=guide == "full_rank")
    root = block if guide == "full_rank" and len(joint) == len(centre) else scales
    batch_size, size = _batch_size(options, problem, given or distinct(problem)), len(centre)
    recipe = guides.Recipe(
        latent_of(problem), guide, min(options.rank, size), batch_size, options.num_particles
    )
    n_calls = -(-options.n_steps // guides.STEPS_PER_CALL)
    n_steps, rate = n_calls * guides.STEPS_PER_CALL, float(options.learning_rate)
    if guide == "full_rank":
        # Each of the entries of its factor jitters in step with the rate, and their sum widens it.
        rate *= min(1.0, 6 / size**0.5)
    (fit_key, draw_key), losses = jax.random.split(key), []
    with (
        devices.precision(devices.float_type(problem.rows)),
        progress_bar("SVI", n_steps, problem.progress) as bar,
    ):
        inputs = guides.Inputs(on_device(problem, given), tangent, centre, root, n_steps, rate, fit_key)
        inputs = jax.device_put(inputs)
        state, _ = guides.advance(recipe, inputs, None)
        for _ in range(n_calls):
            state, some = guides.advance(recipe, inputs, state)
            losses.append(_require_finite(some))
            bar.update(guides.STEPS_PER_CALL)
        report = _report(-np.concatenate(losses), size)
        if callable(guide) or not is_matrix:
            drawn = guides.guide_draws(recipe, inputs, state, jax.random.split(draw_key, GUIDE_DRAWS))
            *results, log_ratio = jax.tree.map(_require_finite, drawn)
            return _as_draws(results, log_ratio, report)
        mean, factor, scale = jax.tree.map(_require_finite, guides.gaussian_parts(recipe, inputs, state))
    return DenseGaussian(unpack(mean), factor, scale, report)


def _batch_size(options: SVI, problem: Problem, comparisons: Comparisons) -> int | None:
    size = options.subsample_size
    if is_auto(size):
        size = max(1, _AUTO_BATCH_TRIPLETS // comparisons.weights[0].size)
        size = size if problem.model.likelihood.ignores_order else None
    return None if size is None or int(size) >= len(comparisons.weights) else int(size)


def _require_finite(array: Array) -> np.ndarray:
    values = np.array(array, float)
    if not np.isfinite(values).all():
        raise FloatingPointError(
            "SVI failed: the ELBO or the guide became NaN or infinite. Lower learning_rate, or use "
            "inference='laplace'."
        )
    return values


def tangent_at(problem: Problem, matrix: np.ndarray) -> tuple[Triplets, Tangent]:
    """Return the arguments of `blmnn_about_tangent` for the triplets that this matrix violates."""
    anchors, targets, impostors, weights = problem.triplets
    signed, offset, slope = weights.copy(), 0.0, np.zeros(matrix.shape)
    for block in blocks(len(anchors), (targets.shape[1] + impostors.shape[1]) * problem.n_dims):
        a, b = (
            (problem.rows[anchors[block], None] - problem.rows[ends[block]]).reshape(-1, problem.n_dims)
            for ends in (targets, impostors)
        )
        near, far = (quadratic_form(edge, matrix).reshape(len(signed[block]), -1) for edge in (a, b))
        violated = np.asarray(margin(near[:, :, None], far[:, None, :])) > 0
        signed[block][violated] *= -1
        slopes = 2.0 * violated * weights[block]
        offset += slopes.sum()
        slope += (a.T * slopes.sum(axis=2).ravel()) @ a - (b.T * slopes.sum(axis=1).ravel()) @ b
    return problem.triplets._replace(weights=signed), Tangent(offset, slope)


def _report(elbo: np.ndarray, n_parameters: int) -> Report:
    """Compare the last two thirds of the run: a rise that is both real and large means it was cut short."""
    _, middle, last = np.array_split(elbo, 3)
    gain, error = last.mean() - middle.mean(), np.sqrt((middle.var() + last.var()) / len(last))
    message = (
        f"SVI did not converge in {len(elbo)} steps: the ELBO was still rising, by {gain:.3g} over the last "
        f"third. Raise n_steps, as in inference=SVI(n_steps={4 * max(len(elbo), 750)}), or learning_rate."
    )
    return Report(
        n_iter=len(elbo),
        trace=elbo,
        trace_name="ELBO",
        diagnostics={"elbo": float(last.mean())},
        problems=(message,) if gain > _SETTLED * n_parameters + 3 * error else (),
    )


def _as_draws(results: list[object], log_ratio: np.ndarray, report: Report) -> Draws:
    if not any(np.ptp(leaf, axis=0).any() for leaf in jax.tree.leaves(results[0])):
        raise ValueError(
            "The guide has no spread, so it gives no error bars. For a point, use inference='map'."
        )
    # Equal weights mark the draws as independent, and not a chain.
    draws = draws_of(results, (1, GUIDE_DRAWS), np.full((1, GUIDE_DRAWS), 1 / GUIDE_DRAWS))
    return replace(
        draws, report=replace(report, diagnostics=report.diagnostics | {"pareto_k": pareto_k(log_ratio)})
    )
