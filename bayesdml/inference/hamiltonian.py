"""Short Hamiltonian chains that turn draws of a Gaussian approximation into draws of the posterior.

Unlike in NUTS, a path's length is set beforehand, so the compiled part is one plain loop of leapfrog steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc, gammaincinv, ndtr, ndtri

from bayesdml._findings import progress_bar
from bayesdml._types import Key
from bayesdml.inference.convergence import DISPERSION, chain_report, watched_values
from bayesdml.inference.latent import (
    PathEnds,
    Potential,
    as_draws,
    distinct,
    latent_of,
    mean_field,
    potential_of,
)
from bayesdml.inference.problem import Problem
from bayesdml.inference.row_moves import Move, row_move
from bayesdml.numerics import devices
from bayesdml.posterior.base import ChainEnds, Draws

CHAINS, DRAWS = 4, 200  # kept of each chain, however long it runs
# Where a gradient costs more than this many comparisons, chains that have mixed after fewer draws stop there.
_COSTLY_WORK, _FEWER_DRAWS = 3000, 80
# Chains that have not mixed run on, until a chain's steps times comparisons reach the first figure: about
# two minutes of one core in all. However costly or cheap a step is, the limit lies between the other two.
_MOST_WORK, _LEAST_STEPS, _MOST_STEPS = 7e8, 15_000, 400_000
# Tuned steps are about a fifth of a standard deviation, so the warm-up's paths cross the posterior once.
# The first draws take twice that, which gave five times the effective sample size. Beyond the longest,
# paths turn back, and more of them do better.
_WARMUP_PATH, _FIRST_PATH, _LONGEST_PATH = 12, 24, 48
# Transitions in each stage of the warm-up. The scales are measured anew after all but the last.
_WARMUP: tuple[int, ...] = (20, 30, 15)
# How often the chains meet, and so can be interrupted: in transitions, and in steps times comparisons.
_TUNED_TOGETHER, _WORK_PER_TICK = 5, 1e6
_FIRST_STEP, _TARGET_ACCEPTANCE = 0.1, 0.8
_DIVERGENT_ENERGY = 1000  # as in Stan and NumPyro
# A path whose energy errs by more than this is run again, with steps that are this many times as short.
_ROUGH_ENERGY, _FINER, _MOST_RETRIES = 5, 3, 2
_RELAXATION, _FAR = -0.95, 5  # only a chain that has just started is that many deviations out


class _State(NamedTuple):
    """Of one chain, or each (chain, draw, ...) for a run. An `is_rough` one took a second try."""

    z: np.ndarray
    potential: np.ndarray
    energy: np.ndarray
    gradient: np.ndarray  # where the path began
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


def _joined(runs: list[_State]) -> _State:
    return _State(*(np.concatenate(parts, axis=1) for parts in zip(*runs, strict=True)))


def _stacked(states: list[_State]) -> _State:
    return _State(*map(np.array, zip(*states, strict=True)))


@dataclass
class _Chain:
    potential: Potential
    move: Move
    rng: np.random.Generator
    z: np.ndarray
    kinetic: float
    n_steps: int = 0

    @np.errstate(all="ignore")  # a trajectory that diverges is rejected
    def run(
        self, indices: range, spacing: int, steps: np.ndarray, is_tuning: bool
    ) -> tuple[list[_State], float]:
        """Return states that lie this many leapfrog steps apart, and the log of tuning's change of step."""
        states, length, change = [], min(spacing, _LONGEST_PATH), 0.0
        with self.potential.in_this_thread():
            for index in indices:
                some = [self._transition(steps * np.exp(change), length) for _ in range(spacing // length)]
                states.append(some[-1]._replace(diverging=np.array(any(each.diverging for each in some))))
                if is_tuning:
                    change += (some[-1].first_acceptance - _TARGET_ACCEPTANCE) * 0.5 / (1 + index / 15)
        return states, change

    def _new_momentum(self) -> np.ndarray:
        """Draw its direction afresh, and overrelax its kinetic energy, which leaves the normal unchanged.

        A learned scale moves with the energy, and this doubles the pace of both.
        """
        shape, direction = len(self.z) / 2, self.rng.standard_normal(len(self.z))
        score = ndtri(gammainc(shape, self.kinetic)).clip(-_FAR, _FAR)
        score = _RELAXATION * score + np.sqrt(1 - _RELAXATION**2) * self.rng.standard_normal()
        self.kinetic = gammaincinv(shape, ndtr(score))
        return direction * np.sqrt(2 * self.kinetic / (direction @ direction))

    def _transition(self, steps: np.ndarray, length: int) -> _State:
        self.z, momentum = self.move(self.z, self.rng), self._new_momentum()
        steps = steps * (0.3 + self.rng.random())  # a trajectory of fixed length can return to its start
        path, error, n_rough = self._smooth_path(self.z, momentum, steps, length, _MOST_RETRIES)
        acceptance, potential = np.exp(-max(error, 0)) if np.isfinite(error) else 0.0, path.first_potential
        if n_retries := min(n_rough, _MOST_RETRIES):  # the way back must need as many
            n_rough_back = self._smooth_path(path.z, path.momentum, -steps, length, n_retries - 1)[2]
            acceptance *= n_rough_back == n_retries
        if self.rng.random() < acceptance:
            self.z, potential, self.kinetic = path.z, path.potential, path.momentum @ path.momentum / 2
        energy, diverging = potential + self.kinetic, not error < _DIVERGENT_ENERGY
        fields = self.z, potential, energy, path.first_gradient, acceptance, diverging, n_rough > 0
        return _State(*map(np.array, fields))

    def _smooth_path(
        self, z: np.ndarray, momentum: np.ndarray, steps: np.ndarray, length: int, retries: int
    ) -> tuple[PathEnds, float, int]:
        """Return the last try, its error in energy, and how many tries were rough.

        One step size cannot suit a whole funnel, so a rough path is run again (delayed rejection).
        """
        for n_rough in range(retries + 1):
            path = self.potential.leapfrog(z, momentum, steps / _FINER**n_rough, length * _FINER**n_rough)
            self.n_steps += length * _FINER**n_rough
            gained = (path.momentum @ path.momentum - momentum @ momentum) / 2
            if abs(error := path.potential - path.first_potential + gained) < _ROUGH_ENERGY:
                return path, error, n_rough
        return path, error, retries + 1


@dataclass
class _Chains:
    """They share their tuning, and between the progress bar's ticks each runs alone."""

    each: list[_Chain]
    tick: Callable[[int], object]
    steps_per_tick: int
    scales: np.ndarray
    step: float = _FIRST_STEP

    @property
    def n_steps(self) -> float:
        return sum(chain.n_steps for chain in self.each) / CHAINS

    def run(self, n: int, spacing: int, is_tuning: bool = False) -> _State:
        """Return n states of each chain that lie this many leapfrog steps apart."""
        runs, stride = [], _TUNED_TOGETHER if is_tuning else max(self.steps_per_tick // spacing, 1)
        for first in range(0, n, stride):
            indices, steps = range(first, min(first + stride, n)), self.step * self.scales
            run = methodcaller("run", indices, spacing, steps, is_tuning)
            states, changes = zip(*devices.in_parallel(run, self.each), strict=True)
            runs.append(_stacked([_stacked(own) for own in states]))
            self.step *= np.exp(np.mean(changes))
            self.tick(len(indices))
        return _joined(runs)

    def retune(self, latest: _State) -> None:
        """Set the step from a whole round. In a Gaussian, the share of rejections grows as its square."""
        factor = np.sqrt((1 - _TARGET_ACCEPTANCE) / (1 - latest.first_acceptance + 1e-9)).clip(0.5, 2)
        self.step *= 0.5 if latest.diverging.any() else factor


def corrected_draws(problem: Problem, key: Key) -> Draws:
    with (
        potential_of(problem) as potential,
        progress_bar("Hamiltonian chains", None, problem.progress) as bar,
    ):
        chains = _warmed_up(problem, potential, devices.generator_from_key(key), bar.update)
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
            states = _joined([states, latest])
    return draws


def _warmed_up(
    problem: Problem, potential: Potential, rng: np.random.Generator, tick: Callable[[int], object]
) -> _Chains:
    ends, stages = problem._resumed, _WARMUP[-1:]
    if ends is None or ends.vectors.shape != (CHAINS, len(latent_of(problem).is_scalar)):
        (centre, scales), stages = mean_field(problem), _WARMUP
        z = centre + DISPERSION * scales * rng.standard_normal((CHAINS, len(centre)))
    else:
        z, scales = ends.vectors, ends.steps / _FIRST_STEP
    move, starts = row_move(problem), zip(rng.spawn(CHAINS), z, strict=True)
    each = [_Chain(potential, move, *start, z.shape[1] / 2) for start in starts]
    chains = _Chains(each, tick, int(_WORK_PER_TICK / max(_work(problem), _COSTLY_WORK / 2)), scales)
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
    # Medians, since a visit to a funnel's neck would set the scales for everywhere else.
    spread, steepness = (
        np.median(np.abs(part - part.mean(axis=1, keepdims=True)), axis=(0, 1))
        for part in (states.z[:, late], states.gradient[:, late])
    )
    moved = (spread > 0) & (steepness > 0)
    return np.where(moved, (spread / np.where(moved, steepness, 1)) ** 0.5, scales)


def _judged(problem: Problem, states: _State, chains: _Chains) -> Draws:
    states = states.at(np.linspace(0, states.n_draws - 1, min(states.n_draws, DRAWS)).astype(int))
    draws = as_draws(problem, states.z)
    stats = {"lp": -states.potential, "acceptance_rate": states.acceptance, "diverging": states.diverging}
    stats["energy"] = states.energy
    remedy = "Use inference='nuts', which takes longer paths, or lower max_dims."
    finer = "Use inference=NUTS(target_accept_prob=0.95)."
    report = chain_report(watched_values(problem, draws), stats, remedy, finer)
    ends = ChainEnds(np.array([each.z for each in chains.each]), chains.step * chains.scales)
    return replace(draws, report=replace(report, _ends=ends))
