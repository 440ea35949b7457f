"""Short Hamiltonian chains that turn draws of a Gaussian approximation into draws of the posterior.

Unlike in NUTS, a path's length is set beforehand, so the compiled part is one plain loop of leapfrog steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtr, ndtri

from bayesdml._findings import progress_bar
from bayesdml._types import Key
from bayesdml.inference.convergence import DISPERSION, chain_report, watched_values
from bayesdml.inference.latent import Potential, as_draws, distinct, latent_of, mean_field, potential_of
from bayesdml.inference.problem import Problem
from bayesdml.numerics.devices import generator_from_key
from bayesdml.posterior.base import ChainEnds, Draws

CHAINS, DRAWS = 4, 200  # kept of each chain, however long it runs
# Where a gradient costs more than this many comparisons, chains that have mixed after fewer draws stop there.
_COSTLY_WORK, _FEWER_DRAWS = 3000, 80
# Chains that have not mixed run on, until a chain's steps times comparisons reach the first figure: about
# two minutes of one core in all. However costly or cheap a step is, the limit lies between the other two.
_MOST_WORK, _LEAST_STEPS, _MOST_STEPS = 7e8, 15_000, 150_000
# Tuned steps are about a fifth of a standard deviation, so the warm-up's paths cross the posterior once.
# The first draws take twice that, which gave five times the effective sample size. Beyond the longest,
# paths turn back, and more of them do better.
_WARMUP_PATH, _FIRST_PATH, _LONGEST_PATH = 12, 24, 48
# Transitions in each stage of the warm-up. The scales are measured anew after all but the last.
_WARMUP: tuple[int, ...] = (20, 30, 15)
_FIRST_STEP, _TARGET_ACCEPTANCE = 0.1, 0.8
_DIVERGENT_ENERGY = 1000  # as in Stan and NumPyro
# A path whose energy errs by more than this is run again, with steps that are this many times as short.
_ROUGH_ENERGY, _FINER, _MOST_RETRIES = 5, 3, 2
_RELAXATION, _FAR = -0.95, 5  # only a chain that has just started is that many deviations out


class _State(NamedTuple):
    """Each is (chain, ...), or (chain, draw, ...) for a run. An `is_rough` one took a second try."""

    z: np.ndarray
    potential: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray
    acceptance: np.ndarray
    diverging: np.ndarray
    is_rough: np.ndarray

    @property
    def n_draws(self) -> int:
        return self.z.shape[1]

    @property
    def first_acceptance(self) -> float:
        """The mean over first tries, which is what the step size is tuned by."""
        return float(np.mean(self.acceptance * ~self.is_rough))

    def at(self, draws: np.ndarray) -> "_State":
        """Keep these draws, each with any divergence up to the next."""
        kept = _State(*(part[:, draws] for part in self))
        return kept._replace(diverging=np.logical_or.reduceat(self.diverging, draws, axis=1))


class _Point(NamedTuple):
    """Some chains in phase space."""

    z: np.ndarray
    momentum: np.ndarray
    gradient: np.ndarray
    potential: np.ndarray

    @property
    def energy(self) -> np.ndarray:
        return self.potential + (self.momentum**2).sum(axis=1) / 2

    def take(self, chosen: np.ndarray) -> "_Point":
        return _Point(*(part[chosen] for part in self))


@dataclass
class _Chains:
    potential: Potential
    rng: np.random.Generator
    tick: Callable[[], object]
    state: _State
    scales: np.ndarray
    step: float = _FIRST_STEP
    n_steps: float = 0  # that a chain has taken

    def run(self, n: int, spacing: int, is_tuning: bool = False) -> _State:
        """Return n states that lie this many leapfrog steps apart."""
        states, length = [], min(spacing, _LONGEST_PATH)
        for index in range(n):
            diverged = np.zeros(CHAINS, bool)
            for _ in range(spacing // length):
                self.state = self._transition(length)
                diverged |= self.state.diverging
            if is_tuning:
                excess = self.state.first_acceptance - _TARGET_ACCEPTANCE
                self.step *= np.exp(excess * 0.5 / (1 + index / 15))
            states.append(self.state._replace(diverging=diverged))
            self.tick()
        return _State(*(np.stack(part, axis=1) for part in zip(*states, strict=True)))

    def retune(self, latest: _State) -> None:
        """Set the step from a whole round. In a Gaussian, the share of rejections grows as its square."""
        factor = np.sqrt((1 - _TARGET_ACCEPTANCE) / (1 - latest.first_acceptance + 1e-9)).clip(0.5, 2)
        self.step *= 0.5 if latest.diverging.any() else factor

    def _new_momentum(self) -> np.ndarray:
        """Draw its direction afresh, and overrelax its kinetic energy, which leaves the normal unchanged.

        A learned scale moves with the energy, and this doubles the pace of both.
        """
        now, shape = self.state, self.state.z.shape[1] / 2
        score = ndtri(gammainc(shape, np.maximum(now.energy - now.potential, 0))).clip(-_FAR, _FAR)
        score = _RELAXATION * score + np.sqrt(1 - _RELAXATION**2) * self.rng.standard_normal(len(score))
        direction = self.rng.standard_normal(now.z.shape)
        lengths = np.sqrt(2 * gammaincinv(shape, ndtr(score)) / (direction**2).sum(axis=1))
        return lengths[:, None] * direction

    @np.errstate(all="ignore")  # a trajectory that diverges is rejected
    def _transition(self, n_steps: int) -> _State:
        now, momentum, (jitter, chance) = self.state, self._new_momentum(), self.rng.random((2, CHAINS))
        start = _Point(now.z, momentum, now.gradient, now.potential)
        # A trajectory of fixed length can return to its start.
        step_size = self.step * (0.3 + jitter[:, None]) * self.scales
        end, n_rough = self._smooth_path(start, step_size, n_steps, _MOST_RETRIES)
        n_retries = np.minimum(n_rough, _MOST_RETRIES)
        error, is_reversible = end.energy - start.energy, np.ones(CHAINS, bool)
        for count in np.unique(n_retries[n_retries > 0]):  # the way back must need as many
            at = n_retries == count
            n_rough = self._smooth_path(end.take(at), -step_size[at], n_steps, count - 1)[1]
            is_reversible[at] = n_rough == count
        acceptance = np.where(np.isfinite(error) & is_reversible, np.exp(-np.maximum(error, 0)), 0)
        pairs = zip(end, start, strict=True)
        kept = _Point(*(np.where(chance < acceptance, new.T, old.T).T for new, old in pairs))
        diverging, is_rough = ~(error < _DIVERGENT_ENERGY), n_retries > 0
        return _State(kept.z, kept.potential, kept.gradient, kept.energy, acceptance, diverging, is_rough)

    def _smooth_path(
        self, start: _Point, step_size: np.ndarray, n_steps: int, retries: int
    ) -> tuple[_Point, np.ndarray]:
        """Return the ends of the last tries, and how many tries (chain,) were rough.

        One step size cannot suit a whole funnel, so a rough path is run again (delayed rejection).
        """
        self.n_steps += n_steps * len(start.z) / CHAINS
        end = _Point(*self.potential.leapfrog(*start[:3], step_size, n_steps))
        at = ~(np.abs(end.energy - start.energy) < _ROUGH_ENERGY)
        n_rough = at.astype(int)
        if retries and at.any():
            finer_steps = step_size[at] / _FINER
            finer, more = self._smooth_path(start.take(at), finer_steps, n_steps * _FINER, retries - 1)
            n_rough[at] += more
            for part, better in zip(end, finer, strict=True):
                part[at] = better
        return end, n_rough


def corrected_draws(problem: Problem, key: Key) -> Draws:
    with (
        potential_of(problem) as potential,
        progress_bar("Hamiltonian chains", None, problem.progress) as bar,
    ):
        chains = _warmed_up(problem, potential, generator_from_key(key), bar.update)
        spacing, work = _FIRST_PATH, _work(problem)
        most_steps = np.clip(_MOST_WORK / work, _LEAST_STEPS, _MOST_STEPS)
        states = latest = chains.run(_FEWER_DRAWS if work > _COSTLY_WORK else DRAWS, spacing)
        while (draws := _judged(problem, states, chains)).report.problems and chains.n_steps < most_steps:
            chains.scales = _rescaled(chains.scales, states)
            chains.retune(latest)
            if states.diverging.any():  # what has run so far then serves as a longer warm-up
                states = latest = chains.run(states.n_draws, spacing)
                continue
            if states.n_draws >= 2 * DRAWS:  # and otherwise its first quarter does
                states, spacing = states.at(np.arange(states.n_draws // 4, states.n_draws, 2)), 2 * spacing
            latest = chains.run(states.n_draws // 3, spacing)
            states = _State(*(np.concatenate(parts, axis=1) for parts in zip(states, latest, strict=True)))
    return draws


def _warmed_up(
    problem: Problem, potential: Potential, rng: np.random.Generator, tick: Callable[[], object]
) -> _Chains:
    ends, stages = problem._resumed, _WARMUP[-1:]
    if ends is None or ends.vectors.shape != (CHAINS, len(latent_of(problem).is_scalar)):
        (centre, scales), stages = mean_field(problem), _WARMUP
        z = centre + DISPERSION * scales * rng.standard_normal((CHAINS, len(centre)))
    else:
        z, scales = ends.vectors, ends.steps / _FIRST_STEP
    values, gradient = potential(z)
    never = np.zeros(CHAINS, bool)
    state = _State(z, values, gradient, values + z.shape[1] / 2, np.ones(CHAINS), never, never)
    chains = _Chains(potential, rng, tick, state, scales)
    for stage, n in enumerate(stages, 1):
        states = chains.run(n, _WARMUP_PATH, is_tuning=True)
        if stage < len(stages):
            chains.scales = _rescaled(chains.scales, states)
    return chains


def _work(problem: Problem) -> float:
    """Return a gradient's cost in comparisons, each of which takes as long as some 300 multiplications."""
    return (
        distinct(problem).weights.size
        + len(problem.rows) * 2 * problem.model.prior.draw_size(problem.n_dims) / 300
    )


def _rescaled(scales: np.ndarray, states: _State) -> np.ndarray:
    """Take the geometric mean of the marginal and the conditional spread, which the gradients' spread gives.

    The marginal one alone would follow a factor's free rotation, and make the steps far too long.
    """
    late = slice(states.z.shape[1] // 3, None)
    spread, steepness = (part[:, late].var(axis=1).mean(axis=0) for part in (states.z, states.gradient))
    moved = (spread > 0) & (steepness > 0)
    return np.where(moved, (spread / np.where(moved, steepness, 1)) ** 0.25, scales)


def _judged(problem: Problem, states: _State, chains: _Chains) -> Draws:
    states = states.at(np.linspace(0, states.n_draws - 1, min(states.n_draws, DRAWS)).astype(int))
    draws = as_draws(problem, states.z)
    stats = {"lp": -states.potential, "acceptance_rate": states.acceptance, "diverging": states.diverging}
    stats["energy"] = states.energy
    remedy = "Use inference='nuts', which takes longer paths, or lower max_dims."
    finer = "Use inference=NUTS(target_accept_prob=0.95)."
    report = chain_report(watched_values(problem, draws), stats, remedy, finer)
    return replace(
        draws, report=replace(report, _ends=ChainEnds(chains.state.z, chains.step * chains.scales))
    )
