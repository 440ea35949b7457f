"""Fitting a NumPyro guide to the posterior, in coordinates standardised around the mode."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, infer
from numpyro.infer import autoguide

from bayesdml.models.blmnn import Tangent, blmnn_about_tangent

FAMILIES = {
    "mean_field": autoguide.AutoDiagonalNormal,
    "low_rank": autoguide.AutoLowRankMultivariateNormal,
    "full_rank": autoguide.AutoMultivariateNormal,
}
STEPS_PER_CALL = 50


class Inputs(NamedTuple):
    """What may change without a new compilation. gamma = centre + root z, where root is (P,) or (P, P)."""

    model_args: tuple[Any, ...]
    tangent: Tangent
    centre: Any
    root: Any
    n_steps: Any
    learning_rate: Any
    key: Any


@dataclass(frozen=True)
class Recipe:
    """What a compilation depends on, beside shapes."""

    guide: Any
    rank: int
    subsample_size: int | None
    num_particles: int


def _takes_a_model(guide: Callable[..., Any]) -> bool:
    """Tell an autoguide's constructor from a guide function, which needs the model's four arguments."""
    try:
        inspect.signature(guide).bind(*range(4))
    except TypeError:
        return True
    return isinstance(getattr(guide, "func", guide), type)


def _build(recipe: Recipe, inputs: Inputs) -> infer.SVI:
    model = partial(blmnn_about_tangent, tangent=inputs.tangent, subsample_size=recipe.subsample_size)
    is_dense = inputs.root.ndim == 2

    def standardised(*args: Any) -> None:
        z = numpyro.sample("z", dist.Normal().expand(inputs.centre.shape).to_event(1).mask(False))
        numpyro.factor("jacobian", jnp.log(jnp.diag(inputs.root) if is_dense else inputs.root).sum())
        gamma = inputs.centre + (inputs.root @ z if is_dense else inputs.root * z)
        handlers.condition(model, {"gamma": gamma})(*args)

    def step_size(step: jax.Array) -> jax.Array:
        return inputs.learning_rate * jnp.clip(1 - step / inputs.n_steps, 0, 1) ** 2

    target: Callable[..., None] = standardised
    if isinstance(recipe.guide, str):
        options = {"rank": recipe.rank} if recipe.guide == "low_rank" else {}
        guide = FAMILIES[recipe.guide](target, init_loc_fn=infer.init_to_mean, init_scale=1.0, **options)
    elif _takes_a_model(recipe.guide):
        guide = recipe.guide(target)
    else:
        target, guide = model, recipe.guide
    return infer.SVI(target, guide, numpyro.optim.Adam(step_size), infer.Trace_ELBO(recipe.num_particles))


@partial(jax.jit, static_argnums=0)
def advance(recipe: Recipe, inputs: Inputs, state: Any) -> tuple[Any, Any]:
    """Return the state after STEPS_PER_CALL more steps and their losses, or the first state if given None."""
    svi = _build(recipe, inputs)
    first = svi.init(inputs.key, *inputs.model_args)
    if state is None:
        # A weakly typed leaf would cost a second compilation.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), first), None
    return jax.lax.scan(lambda state, _: svi.update(state, *inputs.model_args), state, length=STEPS_PER_CALL)


@partial(jax.jit, static_argnums=0)
def gaussian_parts(recipe: Recipe, inputs: Inputs, state: Any) -> tuple[jax.Array, jax.Array, Any]:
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
def guide_draws(recipe: Recipe, inputs: Inputs, state: Any, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return a packed draw (n, P) for each key, and the guide's log density (n,) up to a constant."""
    svi = _build(recipe, inputs)
    svi.init(inputs.key, *inputs.model_args)

    def one(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        guide = handlers.seed(svi.guide, key)
        log_q, trace = infer.util.log_density(guide, inputs.model_args, {}, svi.get_params(state))
        model = handlers.replay(handlers.seed(svi.model, key), trace)
        return handlers.trace(model).get_trace(*inputs.model_args)["gamma"]["value"], log_q

    return jax.lax.map(one, keys)
