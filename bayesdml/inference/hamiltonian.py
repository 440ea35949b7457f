"""Short Hamiltonian chains that turn draws of a Gaussian approximation into draws of the posterior.

Unlike NUTS, every transition costs the same, so the chains run side by side and the time is known beforehand.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtr, ndtri

from bayesdml._findings import progress_bar
from bayesdml._types import Key
from bayesdml.inference.convergence import DISPERSION, chain_report, watched_values
from bayesdml.inference.latent import (
    SIDE_BY_SIDE,
    Potential,
    as_draws,
    distinct,
    latent_of,
    mean_field,
    potential_of,
)
from bayesdml.inference.problem import Problem
from bayesdml.numerics.devices import generator_from_key
from bayesdml.posterior.base import ChainEnds, Draws

CHAINS, DRAWS = SIDE_BY_SIDE, 200  # kept of each chain, however long it runs
# Where a gradient costs more than this many comparisons, chains that have mixed after fewer draws stop there.
_COSTLY_WORK, _FEWER_DRAWS, _MORE_DRAWS = 3000, 80, 30
# Tuned steps are about a fifth of a standard deviation, so these cross the posterior once. Draws take paths
# of twice that length, which gave five times the effective sample size.
_LEAPFROGS, _FIRST_STEP = 12, 0.1
_TARGET_ACCEPTANCE = 0.8
_DIVERGENT_ENERGY = 1000  # as in Stan and NumPyro
_RELAXATION, _FAR = -0.95, 5  # only a chain that has just started is that many deviations out
_NEARLY_MIXED = 1.15  # an R-hat below which the draws so far are worth keeping
# Transitions in each stage of the warm-up. The scales are measured anew after all but the last.
_WARMUP: tuple[int, ...] = (20, 30, 15)
# Chains that have not mixed run on, with twice the effort each time, while a gradient's comparisons times
# that effort stay below this: about a minute of one core. However costly, they get one such round.
_LEAST_EFFORT, _MOST_EFFORT, _MOST_WORK = 4, 32, 240_000
_LONGEST_PATH = 4  # times the first, beyond which paths turn back, and more of them do better


class _State(NamedTuple):
    """Each is (chain, ...), or (chain, transition, ...) for a run."""

    z: np.ndarray
    potential: np.ndarray
    gradient: np.ndarray
    energy: np.ndarray
    acceptance: np.ndarray
    diverging: np.ndarray


@dataclass
class _Chains:
    potential: Potential
    rng: np.random.Generator
    tick: Callable[[], object]
    state: _State
    scales: np.ndarray
    step: float = _FIRST_STEP

    def run(self, n: int, effort: int = 1, is_tuning: bool = False, longest: int = _LONGEST_PATH) -> _State:
        """Return n states, each of which costs `effort` times the usual."""
        states, length = [], min(effort, longest)
        for index in range(n):
            diverged = np.zeros(CHAINS, bool)
            for _ in range(effort // length):
                self.state = self._transition(length * _LEAPFROGS)
                diverged |= self.state.diverging
            if is_tuning:
                # A harmonic mean shortens the step for a chain that is stuck, though the others move.
                shared = 1 / (1 / (self.state.acceptance + 0.5)).mean() - 0.5
                self.step *= np.exp((shared - _TARGET_ACCEPTANCE) * 0.5 / (1 + index / 15))
            states.append(self.state._replace(diverging=diverged))
            self.tick()
        return _State(*(np.stack(part, axis=1) for part in zip(*states, strict=True)))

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
        now = self.state
        momentum, (jitter, chance) = self._new_momentum(), self.rng.random((2, len(now.z)))
        energy = now.potential + (momentum**2).sum(axis=1) / 2
        # A trajectory of fixed length can return to its start, and one step size cannot suit a whole funnel.
        step_size = self.step * (0.3 + jitter[:, None]) * self.scales
        z, momentum, gradient, potential = self.potential.leapfrog(
            now.z, momentum, now.gradient, step_size, n_steps
        )
        new_energy = potential + (momentum**2).sum(axis=1) / 2
        error = new_energy - energy
        acceptance = np.where(np.isfinite(error), np.exp(-np.maximum(error, 0)), 0)
        pairs = zip((z, potential, gradient, new_energy), (*now[:3], energy), strict=True)
        kept = (np.where(chance < acceptance, new.T, old.T).T for new, old in pairs)
        return _State._make((*kept, acceptance, ~(error < _DIVERGENT_ENERGY)))


def corrected_draws(problem: Problem, key: Key) -> Draws:
    with (
        potential_of(problem) as potential,
        progress_bar("Hamiltonian chains", None, problem.progress) as bar,
    ):
        chains = _warmed_up(problem, potential, generator_from_key(key), bar.update)
        effort, work = 2, _work(problem)
        states = chains.run(_FEWER_DRAWS if work > _COSTLY_WORK else DRAWS, effort)
        while states.z.shape[1] < DRAWS:
            if not (draws := _judged(problem, states, chains)).report.problems:
                return draws
            states = _joined(states, chains.run(_MORE_DRAWS, effort))
        most_effort = min(_MOST_EFFORT, max(_MOST_WORK / work, _LEAST_EFFORT))
        while (draws := _judged(problem, states, chains)).report.problems and 2 * effort <= most_effort:
            effort, is_rough = 2 * effort, states.diverging.any()
            if draws.report.diagnostics["r_hat"] < _NEARLY_MIXED and not is_rough:
                # A learned scale moves with the energy, which only a new momentum changes: so more paths.
                thinned = _State(*(part[:, 1::2] for part in states))
                states = _joined(thinned, chains.run(DRAWS // 2, effort, longest=2))
                continue
            # What has run so far serves as a longer warm-up.
            chains.scales = _rescaled(chains.scales, states)
            chains.run(_WARMUP[-1], is_tuning=True)
            chains.step /= 1 + is_rough
            states = chains.run(DRAWS, effort)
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
    state = _State(z, values, gradient, values + z.shape[1] / 2, np.ones(CHAINS), np.zeros(CHAINS, bool))
    chains = _Chains(potential, rng, tick, state, scales)
    for stage, n in enumerate(stages, 1):
        states = chains.run(n, is_tuning=True)
        if stage < len(stages):
            chains.scales = _rescaled(chains.scales, states)
    return chains


def _joined(first: _State, second: _State) -> _State:
    return _State(*(np.concatenate(parts, axis=1) for parts in zip(first, second, strict=True)))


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
    draws = as_draws(problem, states.z)
    stats = {"lp": -states.potential, "acceptance_rate": states.acceptance, "diverging": states.diverging}
    stats["energy"] = states.energy
    remedy = "Use inference='nuts', which takes longer paths, or lower max_dims."
    diverged: tuple[str, ...] = ()
    if states.diverging.any():
        diverged = (
            f"{states.diverging.sum()} of {states.diverging.size} draws diverged, so the chains may miss "
            "part of the posterior. Use inference=NUTS(target_accept_prob=0.95).",
        )
    report = chain_report(watched_values(problem, draws), stats, remedy, diverged)
    return replace(
        draws, report=replace(report, _ends=ChainEnds(chains.state.z, chains.step * chains.scales))
    )
