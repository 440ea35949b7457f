"""A run of NumPyro's No-U-Turn sampler, in coordinates that a Gaussian approximation whitens."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import infer
from numpyro.infer.hmc import HMCState
from numpyro.infer.util import potential_energy

from bayesdml._findings import progress_bar
from bayesdml._types import Array, Key
from bayesdml.inference.base import path_of
from bayesdml.inference.convergence import DISPERSION, chain_report, is_wide, watched_values
from bayesdml.inference.latent import Latent, as_draws, latent_of, on_device
from bayesdml.inference.paths import Whitening
from bayesdml.inference.problem import ModelArgs, Problem
from bayesdml.models.base import alone
from bayesdml.models.blmnn import blmnn_augmented
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import Triplets
from bayesdml.posterior.base import Draws

_MOST_SCALES = 20_000  # each is a funnel of its own, and a run with more takes hours


class Options(NamedTuple):
    """`NUTS` documents them."""

    num_chains: int
    num_warmup: int
    num_samples: int
    model: str
    target_accept_prob: float
    max_tree_depth: int


class _Inputs(NamedTuple):
    """What may change without a new compilation."""

    whitening: Whitening
    target_accept_prob: float
    model_args: ModelArgs


@jax.jit
def _vector(whitening: Whitening, z: Array) -> Array:
    centre, scales, joint, block = whitening
    return centre + jnp.asarray(scales * z).at[joint].set(block @ z[joint])


def sample(options: Options, problem: Problem, key: Key) -> Draws:
    n_chains, n_warmup, n_samples = options.num_chains, int(options.num_warmup), options.num_samples
    target, depth = float(options.target_accept_prob), int(options.max_tree_depth)
    augmented, latent = options.model == "augmented", latent_of(problem)
    triplets = _one_by_one(problem.triplets) if augmented else problem.triplets
    whitening = path_of(problem.model).whitening(problem, is_dense=not is_wide(problem))
    rng, records = devices.generator_from_key(key), []
    # There float32 halves the time, and a short warm-up's variances would be noisier than the Hessian's.
    is_large = problem.model.is_conjugate and is_wide(problem) and not augmented
    with (
        devices.precision(devices.float_type(problem.rows) if is_large else np.float64),
        progress_bar("NUTS", n_chains * (n_warmup + n_samples), problem.progress) as bar,
    ):
        # Padding would add latent scales.
        args = replace(problem, triplets=triplets).model_args if augmented else on_device(problem)
        inputs = jax.device_put(_Inputs(whitening, target, args))
        advance = partial(_advance, latent, 0 if is_large else n_warmup, depth, inputs)
        for _ in range(n_chains):
            start = {"z": DISPERSION * rng.standard_normal(len(whitening.centre))}
            if augmented:
                start["lambda"] = np.zeros(len(triplets.anchors))  # as logarithms
            seed = jax.random.key(rng.integers(2**31))
            state = advance(start, seed, None)
            for draw in range(-n_warmup, n_samples):
                if is_large and draw <= 0:
                    state = _tuned(state, n_warmup + draw, target)
                state = jax.block_until_ready(advance(start, seed, state))
                if draw >= 0:
                    records.append(_record(state, inputs.whitening))
                bar.update()
    stats = {
        name: np.array([record[name] for record in records]).reshape(n_chains, n_samples, *first.shape)
        for name, first in records[0].items()
    }
    draws = as_draws(problem, stats.pop("z"))
    stats["tree_depth"] = np.log2(stats["n_steps"]).astype(int) + 1
    remedy = f"Run longer, as in inference=NUTS(num_warmup=1000, num_samples={4 * max(n_samples, 250)})."
    if np.mean(stats["tree_depth"] >= depth) > 0.1:
        remedy = f"Many draws stopped at max_tree_depth={depth}, so raise that. {remedy}"
    other = "use model='integrated', which has the same posterior" if augmented else "raise num_warmup"
    finer = f"Use inference=NUTS(target_accept_prob={1 - (1 - target) / 4:.6g}), or {other}."
    return replace(draws, report=chain_report(watched_values(problem, draws), stats, remedy, finer))


def _tuned(state: HMCState, n_done: int, target: float) -> HMCState:
    """Tune the step size alone. NumPyro's warm-up starts that anew in each window, and so needs 150 draws."""
    step = np.asarray(state.adapt_state.step_size)
    if n_done:
        new = step * np.exp((float(state.accept_prob) - target) / (2 + n_done / 10))
    else:
        new = state.z["z"].size ** -0.25  # at which a standard normal's energy errs by about 0.2
    return state._replace(adapt_state=state.adapt_state._replace(step_size=jnp.asarray(new, step.dtype)))


def _one_by_one(triplets: Triplets) -> Triplets:
    count = np.count_nonzero(triplets.weights)
    if count > _MOST_SCALES:
        raise ValueError(
            f"NUTS(model='augmented') is limited to {_MOST_SCALES} triplets, but there are {count}. Lower "
            "n_targets and n_impostors, or use model='integrated' or 'gibbs' for the same posterior."
        )
    return Triplets.from_indices(*triplets.to_indices())


@partial(jax.jit, static_argnums=(0, 1, 2))
@alone
def _advance(
    latent: Latent,
    n_warmup: int,
    depth: int,
    inputs: _Inputs,
    start: dict[str, np.ndarray],
    key: Key,
    state: HMCState | None,
) -> HMCState:
    """Return the state after one more draw, or the first state if there is none.

    The data are arguments, so later chains and fits reuse the compilation; an MCMC object would not.
    """
    whitening, target, args = inputs

    def potential(position: dict[str, jax.Array]) -> jax.Array:
        z = _vector(whitening, position["z"])
        if "lambda" in position:
            return potential_energy(blmnn_augmented, args, {}, {"gamma": z, "lambda": position["lambda"]})
        return latent.potential(z, args)

    kernel = infer.NUTS(
        potential_fn=potential, step_size=0.3, target_accept_prob=target, max_tree_depth=depth
    )
    first = kernel.init(key, n_warmup, start)
    following = first if state is None else kernel.sample(state, (), {})
    # A weakly typed leaf in the first state would cost a second compilation.
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), following)


def _record(state: HMCState, whitening: Whitening) -> dict[str, np.ndarray]:
    """Use the names that ArviZ looks for."""
    return {
        "z": np.array(_vector(whitening, state.z["z"]), float),
        "lp": -np.array(state.potential_energy),
        "energy": np.array(state.energy),
        "diverging": np.array(state.diverging),
        "acceptance_rate": np.array(state.accept_prob),
        "n_steps": np.array(state.num_steps),
        "step_size": np.array(state.adapt_state.step_size),
    }
