"""Any model as a density over one unconstrained vector, and a first Gaussian approximation to it.

The joint mode of a hierarchical model is useless: it puts a learned scale wherever the fit or the prior gains
most, however little mass is there. The mean-field Gaussian weighs mass, so it is what places the scalars.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_sample
from numpyro.infer.util import constrain_fn, potential_energy

from bayesdml._checks import check_memory
from bayesdml._types import Array, Key
from bayesdml.inference.mode import ModeOptions, descend
from bayesdml.inference.problem import ModelArgs, Problem
from bayesdml.models.base import alone
from bayesdml.models.model import Model
from bayesdml.models.people import RAW_SITES
from bayesdml.numerics import devices
from bayesdml.numerics.comparisons import Comparisons, is_grouped, squared_distances
from bayesdml.numerics.symmetric import Factored, Metric, pack
from bayesdml.posterior.base import Draws, FactorDraws, Report

_DRAWS_PER_CALL = 50  # one size, so one compilation
_FEW_ROWS = 64  # small tables grow by this step, since a model may multiply every row with every other
Result = TypeVar("Result")
Sites = dict[str, jax.Array]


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
    size = count = len(comparisons.weights)
    if problem.model.likelihood.ignores_order and not comparisons.is_pooled:
        # A long ranking costs as much as many short ones, so the picks are what is rounded up.
        n_picks = 1 if is_grouped(comparisons) else problem.trials.answers.shape[1]
        size = devices.padded_rows(count * n_picks) // n_picks
    order = np.arange(size) % count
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

    def split(self, z: Array) -> dict[str, Any]:
        """Return the sites of a vector, in NumPy or JAX."""
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = zip(self.shapes, z.__array_namespace__().split(z, ends[:-1]), strict=True)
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


class PathEnds(NamedTuple):
    """Where some leapfrog steps end, and what was found at their start."""

    z: np.ndarray
    momentum: np.ndarray
    first_gradient: np.ndarray
    first_potential: float
    potential: float


@dataclass(frozen=True, eq=False)
class Potential:
    """Minus the log density with its gradient, and leapfrog steps through it, from one compilation.

    Compiling takes longer than a small fit runs, so the optimisers and the sampler loop in NumPy around this.
    """

    trajectory: Callable[[ModelArgs, np.ndarray, int], jax.Array]
    args: ModelArgs
    dtype: type
    device: object

    @contextmanager
    def in_this_thread(self) -> Iterator[None]:
        with devices.precision(self.dtype), jax.default_device(self.device):
            yield

    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the potentials (n,) and gradients (n, size) of vectors (n, size)."""
        # One after another is twice as fast as vmap, whose gathers are strided.
        paths = [self.leapfrog(each, 0 * each, 0 * each, 0) for each in z]
        return np.array([each.potential for each in paths]), np.array([each.first_gradient for each in paths])

    def leapfrog(self, z: np.ndarray, momentum: np.ndarray, step_size: np.ndarray, n_steps: int) -> PathEnds:
        start: np.ndarray = np.array([z, momentum, step_size], self.dtype)
        end = np.asarray(self.trajectory(self.args, start, n_steps), float)
        return PathEnds(*end[:-2].reshape(3, -1), *end[-2:])


@contextmanager
def potential_of(problem: Problem, is_exact: bool = False) -> Iterator[Potential]:
    """`is_exact` insists on float64."""
    latent, dtype = latent_of(problem), np.float64 if is_exact else devices.float_type(problem.rows)
    with devices.precision(dtype):
        yield Potential(_compiled_trajectory(latent), on_device(problem), dtype, jax.default_device.value)


@lru_cache(maxsize=32)
def _compiled_trajectory(latent: Latent) -> Callable[[ModelArgs, np.ndarray, int], jax.Array]:
    """As a static argument the model would be hashed at each call, which takes longer than a gradient."""
    return jax.jit(alone(partial(_trajectory, latent)))


def _trajectory(latent: Latent, args: ModelArgs, start: jax.Array, n_steps: int) -> jax.Array:
    """Step 0 has no length. It finds the first gradient, which outside the loop would be compiled again."""

    def step(index: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        z, momentum, first_gradient, first_potential, _, gradient = state
        step_size = jnp.where(index > 0, start[2], 0)
        momentum = momentum - step_size / 2 * gradient  # half a step in momentum
        z = z + step_size * momentum  # a full step in position
        potential, gradient = jax.value_and_grad(latent.potential)(z, args)
        momentum = momentum - step_size / 2 * gradient  # the other half
        first = (
            jnp.where(index > 0, first_gradient, gradient),
            jnp.where(index > 0, first_potential, potential),
        )
        return z, momentum, *first, potential[None], gradient

    z, momentum, blank = start
    state = jax.lax.fori_loop(0, n_steps + 1, step, (z, momentum, blank, blank[:1], blank[:1], blank))
    return jnp.concatenate(state[:-1])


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
            log_weight += _log_prob(site)
        elif site["type"] == "sample":
            if site["fn"].support.is_discrete:
                raise ValueError(
                    f"The site {name!r} is discrete, but the backends need gradients. Sum it out."
                )
            sites[name] = biject_to(site["fn"].support).inv(site["value"])
            if site["scale"] is not None:  # the draw is from the unscaled distribution
                log_weight += _log_prob(site) - site["fn"].log_prob(site["value"]).sum()
    return sites, log_weight


def _forward_vector(latent: Latent, args: ModelArgs, seed: jax.Array) -> tuple[jax.Array, jax.Array]:
    key = jax.random.key(seed, impl="unsafe_rbg")  # it compiles in half the time of the usual generator
    sites, log_weight = _forward(latent.model, args, key)
    return jnp.concatenate([sites[name].ravel() for name, _ in latent.shapes]), log_weight


def _over_inputs(function: Callable[..., object], reads_evidence: bool) -> Callable[..., Any]:
    """From a function of (latent, args, one input), make one of a problem and many inputs."""

    def mapped(latent: Latent, args: ModelArgs, inputs: jax.Array) -> object:
        return jax.lax.map(partial(function, latent, args), inputs)

    # Without the likelihood there is so little to run that optimising it would take longer.
    options = None if reads_evidence else {"xla_backend_optimization_level": 0}
    compiled = jax.jit(alone(mapped), static_argnums=0, compiler_options=options)

    def each(problem: Problem, inputs: np.ndarray) -> Any:
        latent, parts = latent_of(problem), []
        with devices.precision(np.float64):
            args = on_device(problem)
            for first in range(0, len(inputs), _DRAWS_PER_CALL):
                some = inputs.take(first + np.arange(_DRAWS_PER_CALL), axis=0, mode="clip")
                parts.append(jax.device_get(compiled(latent, args, some)))
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[: len(inputs)], *parts)

    return each


# From vectors (n, size) to their log joint density (n,), and to `Latent.results`.
log_density = _over_inputs(lambda latent, args, z: -latent.potential(z, args), True)
_results = _over_inputs(lambda latent, args, z: latent.results(latent.constrained(z, args), args), False)
_unweighted = _over_inputs(lambda *given: _forward_vector(*given)[0], False)
_weighted = _over_inputs(_forward_vector, True)


def log_priors(problem: Problem, chains: Draws) -> dict[str, np.ndarray]:
    """Return the log prior density (chain, draw) of each hyperparameter that a posterior keeps.

    In a hierarchy these are the priors whose power it makes sense to change.
    """
    kept, args = chains.hyperparameters or {}, problem.model_args

    def of_draw(sites: Sites) -> Sites:
        model = handlers.substitute(handlers.seed(problem.model.metric, 0), sites)
        trace = handlers.trace(model).get_trace(*args)
        return {name: _log_prob(trace[name]) for name in sites if trace.get(name, {}).get("type") == "sample"}

    flat = {name: site.reshape(-1, *site.shape[2:]) for name, site in kept.items()}
    with devices.precision(np.float64):
        found = jax.jit(alone(jax.vmap(of_draw)))(flat) if flat else {}
        return {name: np.asarray(each).reshape(chains.shape) for name, each in found.items()}


def _log_prob(site: dict) -> jax.Array:
    return jnp.sum(site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"]))


def forward_draws(problem: Problem, n: int, key: Key) -> np.ndarray:
    """Return vectors (n, size) from the latent sites' own distributions, whatever factors weigh them."""
    return _unweighted(problem, devices.generator_from_key(key).integers(2**63, size=n))


def weighted_forward_draws(problem: Problem, n: int, key: Key) -> tuple[np.ndarray, np.ndarray]:
    """As `forward_draws`, with the log weights (n,) that make them draws of the posterior."""
    return _weighted(problem, devices.generator_from_key(key).integers(2**63, size=n))


def as_draws(problem: Problem, z: np.ndarray, weights: np.ndarray | None = None) -> Draws:
    """Return the posterior whose draws are the vectors (chain, draw, size)."""
    if problem.model.is_conjugate:
        return Draws(z, weights)
    return draws_of(_results(problem, z.reshape(-1, z.shape[2])), z.shape[:2], weights)


def draws_of(results: object, shape: tuple[int, ...], weights: np.ndarray | None) -> Draws:
    """Return the posterior of this shape (chain, draw), from `Latent.results` stacked over the draws."""
    metric, sites = jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), results)
    if not isinstance(metric, Factored):
        return Draws(metric, weights, hyperparameters=sites or None)
    isotropy = np.zeros(shape) if metric.isotropy is None else np.asarray(metric.isotropy)
    factors = np.asarray(metric.factor)
    if "person_weights" in sites:  # chains may hold the same dimensions in another order
        order = np.argsort(-(factors**2).sum(axis=3), axis=2)
        factors = np.take_along_axis(factors, order[..., None], axis=2)
        sites["person_weights"] = np.take_along_axis(sites["person_weights"], order[:, :, None], axis=3)
    return FactorDraws(weights, hyperparameters=sites or None, factors=factors, isotropy=isotropy)


def inspect_prior(problem: Problem) -> tuple[bool, bool]:
    """Return whether every latent site can be drawn from, and whether the prior is no more than those."""

    def look(args: ModelArgs, key: Key) -> None:
        trace: Mapping[str, dict] = handlers.trace(handlers.seed(problem.model, key)).get_trace(*args)
        sampled = {name: site for name, site in trace.items() if site["type"] == "sample"}
        factors.update(
            name for name, site in sampled.items() if site["is_observed"] or site["scale"] is not None
        )

    factors: set[str] = set()
    try:
        with devices.precision(np.float32):
            jax.eval_shape(alone(look), on_device(problem), jax.random.key(0))
    except NotImplementedError:  # an improper distribution
        return False, False
    return True, factors == {problem.model.likelihood.site}


# Adam's steps are in prior standard deviations, and together can cover some thirty of them.
_STEPS, _FIRST_STEP, _MEMORIES = 400, 0.15, np.array([0.9, 0.99])[:, None, None]
_FINEST_FLOAT32_TOL = 1e-5  # below it, a line search would give up on rounding noise
_PRIOR_DRAWS = 50  # enough for a rough centre and width
_PARTICLES = 4
# The search starts close to the prior's centre, but off it, since a factor of zeros is a saddle.
_START_OFFSET, _START_WIDTH = 0.3, 0.1
# Along a flat or falling direction, the Gaussian is at most ten times as wide as the mean-field one.
_LEAST_CURVATURE = 0.01


@per_problem
def mean_field(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and standard deviation, each (size,), of the best Gaussian with independent numbers."""
    low, centre, high = np.quantile(_unweighted(problem, np.arange(_PRIOR_DRAWS)), [0.16, 0.5, 0.84], axis=0)
    width = (high - low) / 2
    with potential_of(problem) as potential, np.errstate(all="ignore"):
        mean, log_std = _fit_mean_field(potential, centre, width)
    if not np.isfinite([mean, log_std]).all():
        raise FloatingPointError(
            f"The density of {problem.model} or its gradient is NaN or infinite near the prior's centre. "
            "Check your prior or likelihood for logarithms and roots of numbers that can be 0 or negative."
        )
    return centre + width * mean, width * np.exp(log_std)


def _fit_mean_field(potential: Potential, centre: np.ndarray, width: np.ndarray) -> np.ndarray:
    """Return the mean and log standard deviation (2, size) of (z - centre) / width, by Adam on the ELBO."""
    rng, size = np.random.default_rng(0), len(centre)
    q = np.stack([_START_OFFSET * rng.standard_normal(size), np.full(size, np.log(_START_WIDTH))])
    moments = np.zeros((2, *q.shape))
    for step in range(_STEPS):
        half = np.exp(q[1]) * rng.standard_normal((_PARTICLES // 2, size))
        offsets = np.vstack([half, -half])  # opposite draws cancel most of each other's noise
        slope = width * potential(centre + width * (q[0] + offsets))[1]
        gradient = np.stack([slope.mean(axis=0), (slope * offsets).mean(axis=0) - 1])
        moments += (1 - _MEMORIES) * (np.stack([gradient, gradient**2]) - moments)
        first, second = moments / (1 - _MEMORIES ** (step + 1))
        q -= _FIRST_STEP * (1 - step / _STEPS) * first / (np.sqrt(second) + 1e-8)
    return q


def latent_mode(problem: Problem, options: ModeOptions) -> tuple[np.ndarray, Report]:
    """Return the densest vector (size,) with scalar sites, beside any others, at their mean-field means."""
    latent, (centre, std) = latent_of(problem), mean_field(problem)
    steps = std if latent.is_scalar.all() else std * ~latent.is_scalar
    with potential_of(problem, options.tol <= _FINEST_FLOAT32_TOL) as potential:

        def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = potential(centre + steps * x[None])
            return float(value[0]), steps * gradient[0]

        # Rounding off a corner is part of the fast pass, so here a search may end on one.
        x, report = descend(objective, len(centre), options, problem.progress, may_stall=True)
    return centre + steps * x, report


def root_at(problem: Problem, z: np.ndarray) -> np.ndarray:
    """Return F (size, size) such that F F' inverts the curvature at z.

    It is measured across one mean-field standard deviation, which also sees the corners of a hinge.
    """
    check_memory("The curvature", 8 * len(z) ** 2, "Lower max_dims or the prior's rank, or use Laplace()")
    std = mean_field(problem)[1]
    with potential_of(problem) as potential:
        up, down = (potential(z + sign * np.diag(std))[1] for sign in (1, -1))
    curvature = (up - down) * std / 2
    values, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    return std[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), _LEAST_CURVATURE))
