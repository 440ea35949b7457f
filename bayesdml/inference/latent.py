"""Any model as a density over one unconstrained vector, which is all that a general backend needs of it."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TypeVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_sample
from numpyro.infer.util import constrain_fn, potential_energy

from bayesdml._types import Array, Key
from bayesdml.inference.problem import ModelArgs, Problem
from bayesdml.models.base import Factored, Metric
from bayesdml.models.model import Model
from bayesdml.models.people import RAW_SITES
from bayesdml.models.tracing import alone
from bayesdml.numerics import devices
from bayesdml.numerics.pairs import squared_distances
from bayesdml.numerics.pools import Pools
from bayesdml.numerics.symmetric import pack
from bayesdml.numerics.trials import Comparisons, is_grouped
from bayesdml.posterior.draws import Draws, FactorDraws

_DRAWS_PER_CALL = 50  # one size, so one compilation
_FEW_ROWS = 64  # small tables grow by this step, since a model may multiply every row with every other
Result = TypeVar("Result")
Sites = dict[str, jax.Array]
SIDE_BY_SIDE = 4  # vectors to a call, which are the chains of a sampler or the particles of a step


def per_problem(function: Callable[[Problem], Result]) -> Callable[[Problem], Result]:
    """Remember the result for as long as the problem lives."""
    known: WeakKeyDictionary[Problem, Result] = WeakKeyDictionary()

    def remembered(problem: Problem) -> Result:
        if problem not in known:
            known[problem] = function(problem)
        return known[problem]

    return remembered


@per_problem
def distinct(problem: Problem) -> Comparisons:
    """Return the comparisons with each repeated judgement once, unless the likelihood may mind."""
    if is_grouped(problem.triplets):
        return problem.triplets
    trials = problem.trials.merged() if problem.model.likelihood.ignores_order else problem.trials
    pairs, which = trials.distinct_pairs()
    return trials._replace(lengths=squared_distances(problem.rows, pairs)[which])


def on_device(problem: Problem, comparisons: Comparisons | None = None) -> ModelArgs:
    """Return the model's arguments, padded to one of a few sizes so that problems share compilations.

    Comparisons are repeated and share their weight, since weightless ones would waste a subsample's places.
    """
    real, comparisons = jnp.result_type(float), comparisons or distinct(problem)
    count = len(comparisons.weights)
    is_padded = problem.model.likelihood.ignores_order and not isinstance(comparisons, Pools)
    order = np.arange(devices.padded_rows(count) if is_padded else count) % count
    shared = comparisons._replace(weights=(comparisons.weights.T / np.bincount(order)).T)
    repeated = jax.tree.map(
        lambda part: part[order].astype(real if part.dtype.kind == "f" else part.dtype), shared
    )
    # Each person has a table of their own, so there padding costs more than a compilation.
    n_rows, step = len(problem.rows), 8 if problem.model.n_people else _FEW_ROWS
    n_rows = -(-n_rows // step) * step if n_rows < 8 * _FEW_ROWS else devices.padded_rows(n_rows)
    rows = devices.pad(problem.rows, (n_rows,), real)
    return jax.device_put((rows, repeated, problem.prior_mean.astype(real), float(problem.prior_variance)))


@dataclass(frozen=True)
class Latent:
    """A model, and the unconstrained shape of each of its latent sites in the order of the vector."""

    model: Model
    shapes: tuple[tuple[str, tuple[int, ...]], ...]

    @property
    def is_scalar(self) -> np.ndarray:
        """Which numbers of the vector are a site of their own, as a learned scale or rate is."""
        return np.concatenate([np.full(math.prod(shape), not shape) for _, shape in self.shapes])

    def split(self, z: Array) -> Sites:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = zip(self.shapes, jnp.split(z, ends[:-1]), strict=True)
        return {name: part.reshape(shape) for (name, shape), part in parts}

    def potential(self, z: Array, args: ModelArgs) -> jax.Array:
        """Return minus the log density."""
        return potential_energy(self.model.metric, args, {}, self.split(z))

    def constrained(self, z: Array, args: ModelArgs) -> Sites:
        return constrain_fn(self.model.metric, args, {}, self.split(z))

    def results(self, sites: Sites, args: ModelArgs) -> tuple[Metric, Sites]:
        """Return the packed matrix or its factor, and the sites that a posterior keeps beside it."""
        with handlers.trace() as trace, handlers.substitute(data=sites):
            metric = self.model.metric(*args)
        raw = (*self.model.prior.raw_sites, *RAW_SITES)
        kept = {
            name: site["value"]
            for name, site in trace.items()
            if (name in sites or site["type"] == "deterministic") and name not in raw
        }
        return metric if isinstance(metric, Factored) else pack(jnp.asarray(metric)), kept


@per_problem
def latent_of(problem: Problem) -> Latent:
    with devices.precision(np.float32):
        draw = alone(lambda args, key: _forward(problem.model, args, key)[0])
        sites = jax.eval_shape(draw, on_device(problem), jax.random.key(0))
    if not sites:
        raise ValueError("The model has nothing to learn: its prior must call numpyro.sample.")
    return Latent(problem.model, tuple((name, site.shape) for name, site in sites.items()))


@dataclass(frozen=True, eq=False)
class Slopes:
    """The potential with its gradient, and leapfrog steps along it, from one compilation.

    Compiling takes longer than a small fit runs, so the optimisers and the sampler loop in NumPy around this.
    """

    compiled: Callable[[np.ndarray, int, ModelArgs], jax.Array]
    args: ModelArgs
    dtype: type

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the potentials (n,) and gradients (n, size) of vectors (n, size)."""
        _, _, potential, gradient = self.path(z, 0 * z, 0 * z, 1)
        return potential, gradient

    def path(self, z: np.ndarray, momentum: np.ndarray, step: np.ndarray, n: int) -> tuple[np.ndarray, ...]:
        """Drift and kick n times, and return the vectors, their momenta, potentials and gradients."""
        shape = -(-len(z) // SIDE_BY_SIDE), SIDE_BY_SIDE, 3, z.shape[1]
        filled: np.ndarray = np.resize(np.stack([z, momentum, step], axis=1, dtype=self.dtype), shape)
        found = np.concatenate([self.compiled(some, n, self.args) for some in filled], dtype=float)[: len(z)]
        z, momentum, gradient = np.split(found[:, :-1], 3, axis=1)
        return z, momentum, found[:, -1], gradient


@contextmanager
def slopes_of(problem: Problem, is_exact: bool = False) -> Iterator[Slopes]:
    """`is_exact` insists on float64."""
    compiled = _compiled_path(latent_of(problem))
    dtype = np.float64 if is_exact else devices.float_type(problem.rows)
    with devices.precision(dtype):
        yield Slopes(compiled, on_device(problem), dtype)


@lru_cache(maxsize=32)
def _compiled_path(latent: Latent) -> Callable[[np.ndarray, int, ModelArgs], jax.Array]:
    def one(n: int, args: ModelArgs, start: jax.Array) -> jax.Array:
        z, momentum, step = start

        def leap(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            value, gradient = jax.value_and_grad(latent.potential)(z := state[0] + step * state[1], args)
            return z, state[1] - step * gradient, gradient, value[None]

        return jnp.concatenate(jax.lax.fori_loop(0, n, leap, (z, momentum, z, z[:1])))

    # One after another is twice as fast as vmap, whose gathers are strided.
    return jax.jit(alone(lambda starts, n, args: jax.lax.map(partial(one, n, args), starts)))


def _forward(model: Model, args: ModelArgs, key: Key) -> tuple[Sites, jax.Array]:
    """Return an unconstrained draw of the latent sites, and the log of all the factors that weigh it.

    A site that cannot be drawn from, such as an improper one, gets a value near 0.
    """
    seeded = handlers.substitute(handlers.seed(model, key), substitute_fn=init_to_sample)
    sites, log_weight = {}, jnp.zeros(())
    for name, site in handlers.trace(seeded).get_trace(*args).items():
        if site["type"] == "param":
            raise ValueError(f"The model's {name!r} is a numpyro.param; give it a prior with numpyro.sample.")
        if site["type"] == "sample" and site["is_observed"]:
            log_weight += site["fn"].log_prob(site["value"]).sum()
        elif site["type"] == "sample":
            if site["fn"].support.is_discrete:
                raise ValueError(
                    f"The site {name!r} is discrete, but the backends need gradients. Sum it out."
                )
            sites[name] = biject_to(site["fn"].support).inv(site["value"])
    return sites, log_weight


def _forward_vector(latent: Latent, args: ModelArgs, key: Key) -> tuple[jax.Array, jax.Array]:
    sites, log_weight = _forward(latent.model, args, key)
    return jnp.concatenate([sites[name].ravel() for name, _ in latent.shapes]), log_weight


def _unweighted_vector(latent: Latent, args: ModelArgs, key: Key) -> jax.Array:
    return _forward_vector(latent, args, key)[0]


def _log_density(latent: Latent, args: ModelArgs, z: jax.Array) -> jax.Array:
    return -latent.potential(z, args)


def _results(latent: Latent, args: ModelArgs, z: jax.Array) -> tuple[Metric, Sites]:
    return latent.results(latent.constrained(z, args), args)


@partial(jax.jit, static_argnums=(0, 1))
@alone
def _map(function: Callable[..., object], latent: Latent, args: ModelArgs, inputs: jax.Array) -> object:
    return jax.lax.map(partial(function, latent, args), inputs)


def _each(function: Callable[..., object], problem: Problem, inputs: Array) -> list[np.ndarray]:
    """Return the leaves of the function's results, stacked over the inputs."""
    latent, parts = latent_of(problem), []
    with devices.precision(np.float64):
        args = on_device(problem)
        for first in range(0, len(inputs), _DRAWS_PER_CALL):
            some = inputs[np.minimum(first + np.arange(_DRAWS_PER_CALL), len(inputs) - 1)]
            parts.append(jax.tree.map(np.asarray, _map(function, latent, args, some)))
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(inputs)], *parts)


def log_density(problem: Problem, z: np.ndarray) -> np.ndarray:
    """Return the log joint density (n,) of vectors (n, size)."""
    return np.asarray(_each(_log_density, problem, z))


def forward_draws(problem: Problem, n: int, key: Key) -> np.ndarray:
    """Return vectors (n, size) from the latent sites' own distributions, whatever factors weigh them."""
    return np.asarray(_each(_unweighted_vector, problem, jax.random.split(key, n)))


def weighted_forward_draws(problem: Problem, n: int, key: Key) -> tuple[np.ndarray, np.ndarray]:
    """As `forward_draws`, with the log weights (n,) that make them draws of the posterior."""
    z, log_weights = _each(_forward_vector, problem, jax.random.split(key, n))
    return z, log_weights


def as_draws(problem: Problem, z: np.ndarray, weights: np.ndarray | None = None) -> Draws:
    """Return the posterior whose draws are the vectors (chain, draw, size)."""
    if problem.path.is_matrix:
        return Draws(z, weights)
    return draws_of(_each(_results, problem, z.reshape(-1, z.shape[2])), z.shape[:2], weights)


def draws_of(results: object, shape: tuple[int, ...], weights: np.ndarray | None) -> Draws:
    """Return the posterior of this shape (chain, draw), from `Latent.results` stacked over the draws."""
    metric, sites = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)
    if not isinstance(metric, Factored):
        return Draws(metric, weights, hyperparameters=sites or None)
    isotropy = np.zeros(shape) if metric.isotropy is None else np.asarray(metric.isotropy)
    return FactorDraws(
        weights, hyperparameters=sites or None, factors=np.asarray(metric.factor), isotropy=isotropy
    )


def inspect_prior(problem: Problem) -> tuple[bool, bool]:
    """Return whether every latent site can be drawn from, and whether the prior is no more than those."""

    def look(args: ModelArgs, key: Key) -> None:
        trace: Mapping[str, dict] = handlers.trace(handlers.seed(problem.model, key)).get_trace(*args)
        factors.update(name for name, site in trace.items() if site.get("is_observed"))

    factors: set[str] = set()
    try:
        with devices.precision(np.float32):
            jax.eval_shape(alone(look), on_device(problem), jax.random.key(0))
    except NotImplementedError:  # an improper distribution
        return False, False
    return True, factors == {problem.model.likelihood.site}
