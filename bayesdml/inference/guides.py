"""Fitting a NumPyro guide to the posterior, in coordinates standardised around its centre."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, infer
from numpyro.infer import autoguide
from numpyro.infer.svi import SVIState
from numpyro.infer.util import log_density, potential_energy

from bayesdml._types import Array, Key
from bayesdml.inference.latent import Latent, Sites
from bayesdml.inference.problem import ModelArgs
from bayesdml.inference.svi import Guide
from bayesdml.models.base import Metric
from bayesdml.models.blmnn import Tangent, blmnn_about_tangent
from bayesdml.models.tracing import alone

FAMILIES = {
    "mean_field": autoguide.AutoDiagonalNormal,
    "low_rank": autoguide.AutoLowRankMultivariateNormal,
    "full_rank": autoguide.AutoMultivariateNormal,
}
STEPS_PER_CALL = 50  # few enough for a progress bar and for Ctrl-C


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
