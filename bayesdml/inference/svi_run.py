"""A run of NumPyro's variational inference, in coordinates standardised around the posterior's centre."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, infer
from numpyro.infer import autoguide
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density, potential_energy

from bayesdml._checks import is_auto
from bayesdml._findings import progress_bar
from bayesdml._types import Array, Key
from bayesdml.inference.base import path_of
from bayesdml.inference.convergence import pareto_k
from bayesdml.inference.latent import Latent, Sites, distinct, draws_of, latent_of, on_device
from bayesdml.inference.paths import GUIDE_DRAWS, Guide
from bayesdml.inference.problem import ModelArgs, Problem
from bayesdml.models.base import alone
from bayesdml.models.blmnn import Tangent, blmnn_about_tangent
from bayesdml.models.likelihoods import margin
from bayesdml.numerics import devices
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import Comparisons, Triplets
from bayesdml.numerics.symmetric import Metric, quadratic_form, unpack
from bayesdml.posterior.base import Draws, Posterior, Report
from bayesdml.posterior.gaussian import DenseGaussian

FAMILIES = {
    "mean_field": autoguide.AutoDiagonalNormal,
    "low_rank": autoguide.AutoLowRankMultivariateNormal,
    "full_rank": autoguide.AutoMultivariateNormal,
}
STEPS_PER_CALL = 50  # few enough for a progress bar and for Ctrl-C


class Options(NamedTuple):
    """`SVI` documents them."""

    guide: Guide
    n_steps: int
    learning_rate: float
    subsample_size: int | str | None
    rank: int
    num_particles: int


class Inputs(NamedTuple):
    """What may change without a new compilation. The latent vector is centre + root z.

    With a tangent, the weights in `model_args` are signed as `blmnn_about_tangent` takes them.
    """

    model_args: ModelArgs
    tangent: Tangent | None
    centre: Array
    root: Array  # (size, size), or its diagonal
    n_steps: int
    learning_rate: float
    key: Key

    def vector(self, z: Array) -> Array:
        return self.centre + (self.root @ z if self.root.ndim == 2 else self.root * z)


@dataclass(frozen=True)
class Recipe:
    """What a compilation depends on, beside shapes."""

    latent: Latent
    guide: Guide
    rank: int
    subsample_size: int | None
    num_particles: int


def check_guide(guide: Callable[..., object]) -> None:
    """Refuse the NumPyro guides that cannot work here, and say what to pass."""
    kind = getattr(guide, "func", guide)
    kind = kind if isinstance(kind, type) else type(kind)
    if issubclass(kind, autoguide.AutoLaplaceApproximation):
        raise ValueError(
            "guide cannot be AutoLaplaceApproximation, which finds no curvature in a hinge. For the Gaussian "
            "at the mode, use inference=Laplace(correct=False)."
        )
    if isinstance(guide, autoguide.AutoGuide):
        raise ValueError(
            f"guide is already bound to a model, but the fit builds its own. Pass the class, as in "
            f"SVI(guide={kind.__name__}), or with options functools.partial({kind.__name__}, ...)."
        )


def is_standardised(guide: Guide) -> bool:
    """Tell a family or an autoguide's constructor from a guide function of the model's four arguments."""
    if isinstance(guide, str):
        return True
    try:
        inspect.signature(guide).bind(*range(4))
    except TypeError:
        return True
    return isinstance(getattr(guide, "func", guide), type)


def _build(recipe: Recipe, inputs: Inputs) -> infer.SVI:
    model: Callable[..., object] = partial(recipe.latent.model.metric, subsample_size=recipe.subsample_size)
    if inputs.tangent is not None:
        model = partial(blmnn_about_tangent, tangent=inputs.tangent, subsample_size=recipe.subsample_size)

    def standardised(*args: object) -> None:
        z = numpyro.sample("z", dist.Normal().expand(inputs.centre.shape).to_event(1).mask(False))
        numpyro.factor(
            "jacobian", jnp.log(jnp.diag(inputs.root) if inputs.root.ndim == 2 else inputs.root).sum()
        )
        # NumPyro also runs a model without a key, to check a starting point.
        key = numpyro.prng_key() if recipe.subsample_size else None
        with handlers.block():
            seeded = handlers.seed(model, 0 if key is None else key)
            energy = potential_energy(seeded, args, {}, recipe.latent.split(inputs.vector(z)))
        numpyro.factor("density", -energy)

    def step_size(step: jax.Array) -> jax.Array:
        return inputs.learning_rate * jnp.clip(1 - step / inputs.n_steps, 0, 1) ** 2

    target: Callable[..., object] = standardised
    if isinstance(recipe.guide, str):
        options = {"rank": recipe.rank} if recipe.guide == "low_rank" else {}
        guide = FAMILIES[recipe.guide](target, init_loc_fn=infer.init_to_mean, init_scale=1.0, **options)
    elif is_standardised(recipe.guide):
        guide = recipe.guide(target)
    else:
        target, guide = model, recipe.guide
        drawn = handlers.trace(handlers.seed(guide, 0)).get_trace(*inputs.model_args)
        if missing := [name for name, _ in recipe.latent.shapes if name not in drawn]:
            raise ValueError(
                f"The guide does not sample {missing}, which {recipe.latent.model} has. Add them, or use an "
                "autoguide class. A guide of 'gamma' alone needs likelihood='hinge'."
            )
    return infer.SVI(target, guide, numpyro.optim.Adam(step_size), infer.Trace_ELBO(recipe.num_particles))


@partial(jax.jit, static_argnums=0)
@alone
def advance(recipe: Recipe, inputs: Inputs, state: SVIState | None) -> tuple[SVIState, jax.Array | None]:
    """Return the state after STEPS_PER_CALL more steps and their losses, or the first state if given None."""
    svi = _build(recipe, inputs)
    first = svi.init(inputs.key, *inputs.model_args)
    if state is None:
        # A weakly typed leaf would cost a second compilation.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), first), None
    return jax.lax.scan(lambda state, _: svi.update(state, *inputs.model_args), state, length=STEPS_PER_CALL)


@partial(jax.jit, static_argnums=0)
@alone
def gaussian_parts(recipe: Recipe, inputs: Inputs, state: SVIState) -> "tuple[Array, Array, Array | None]":
    """Return the packed mean (P,), factor (P, R) and independent scale (P,) or None of a built-in guide."""
    svi = _build(recipe, inputs)
    svi.init(inputs.key, *inputs.model_args)
    q, root = svi.guide.get_posterior(svi.get_params(state)), inputs.root
    if recipe.guide == "full_rank":
        return inputs.centre + root @ q.loc, root @ q.scale_tril, None
    if recipe.guide == "low_rank":
        return inputs.centre + root * q.loc, root[:, None] * q.cov_factor, root * jnp.sqrt(q.cov_diag)
    return inputs.centre + root * q.loc, jnp.zeros((len(root), 0)), root * q.scale


@partial(jax.jit, static_argnums=0)
@alone
def guide_draws(
    recipe: Recipe, inputs: Inputs, state: SVIState, keys: Key
) -> tuple[Metric, Sites, jax.Array]:
    """Return for each key the model's `results`, and log p / q up to a constant."""
    svi, latent = _build(recipe, inputs), recipe.latent
    svi.init(inputs.key, *inputs.model_args)
    rows, triplets, mean, variance = inputs.model_args
    args = rows, triplets._replace(weights=abs(triplets.weights)), mean, variance

    def one(key: Key) -> tuple[Metric, Sites, jax.Array]:
        log_q, trace = log_density(handlers.seed(svi.guide, key), args, {}, svi.get_params(state))
        if is_standardised(recipe.guide):
            z = inputs.vector(trace["z"]["value"])
            sites, log_p = latent.constrained(z, args), -latent.potential(z, args)
        else:
            sites = {name: trace[name]["value"] for name, _ in latent.shapes}
            log_p = log_density(latent.model, args, {}, sites)[0]
        return *latent.results(sites, args), log_p - log_q

    return jax.lax.map(one, keys)


_AUTO_BATCH_TRIPLETS = 25_600  # a step then takes about a millisecond
_SETTLED = 0.05  # nats per parameter, which a mean that is 0.3 standard deviations off would cost


def fit_guide(options: Options, problem: Problem, key: Key) -> Posterior:
    guide, is_matrix, tangent = options.guide, problem.model.is_conjugate, None
    given = None if is_standardised(guide) else problem.triplets
    if problem.model.is_conjugate:
        given, tangent = tangent_at(problem, problem.mode.mean)
    # Scales alone keep the mean-field and low-rank families what they are in the latent vector.
    centre, scales, joint, block = path_of(problem.model).whitening(problem, is_dense=guide == "full_rank")
    root = block if guide == "full_rank" and len(joint) == len(centre) else scales
    batch_size, size = _batch_size(options, problem, given or distinct(problem)), len(centre)
    recipe = Recipe(latent_of(problem), guide, min(options.rank, size), batch_size, options.num_particles)
    n_calls = -(-options.n_steps // STEPS_PER_CALL)
    n_steps, rate = n_calls * STEPS_PER_CALL, float(options.learning_rate)
    if guide == "full_rank":
        # Each of the entries of its factor jitters in step with the rate, and their sum widens it.
        rate *= min(1.0, 6 / size**0.5)
    (fit_key, draw_key), losses = jax.random.split(key), []
    with (
        devices.precision(devices.float_type(problem.rows)),
        progress_bar("SVI", n_steps, problem.progress) as bar,
    ):
        inputs = Inputs(on_device(problem, given), tangent, centre, root, n_steps, rate, fit_key)
        inputs = jax.device_put(inputs)
        state, _ = advance(recipe, inputs, None)
        for _ in range(n_calls):
            state, some = advance(recipe, inputs, state)
            losses.append(_require_finite(some))
            bar.update(STEPS_PER_CALL)
        report = _report(-np.concatenate(losses), size)
        if callable(guide) or not is_matrix:
            drawn = guide_draws(recipe, inputs, state, jax.random.split(draw_key, GUIDE_DRAWS))
            *results, log_ratio = jax.tree.map(_require_finite, drawn)
            return _as_draws(results, log_ratio, report)
        mean, factor, scale = jax.tree.map(_require_finite, gaussian_parts(recipe, inputs, state))
    return DenseGaussian(unpack(mean), factor, scale, report)


def _batch_size(options: Options, problem: Problem, comparisons: Comparisons) -> int | None:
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
