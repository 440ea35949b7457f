"""The `gibbs` backend: the exact sampler of Polson and Scott (2011) on the augmented model.

Its density is proportional to lambda^(-1/2) exp(-(lambda + u^2 / lambda) / 2). E[lambda] is 1 + |u| (Eq. 7)
and E[1 / lambda] is 1 / |u|.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from bayesdml._checks import check_dims
from bayesdml._findings import progress_bar
from bayesdml._types import Key
from bayesdml.inference.base import Sampler, Solver, path_of, require_conjugate
from bayesdml.inference.conjugate import Conjugate
from bayesdml.inference.convergence import DISPERSION, chain_report
from bayesdml.inference.hinge import prior_energy
from bayesdml.inference.problem import Problem
from bayesdml.models.model import Model
from bayesdml.numerics.devices import generator_from_key
from bayesdml.numerics.symmetric import unpack
from bayesdml.posterior.base import Draws

_MOST_DIMS = 32  # each of thousands of sweeps then factorises a matrix of side 528
# The scales pin the matrix to a small part of its posterior. Landing on the far side of the conditional mean
# (Adler 1981) leaves that conditional invariant and nearly doubles each step.
_OVERRELAXATION = -0.8
_REMOTE = 2.5  # approximate posterior standard deviations between a triplet and the margin


class Gibbs(Sampler):
    """Exact draws (num_chains, num_samples) of the matrix, alternating with the triplets' latent scales.

    A sweep costs O(N (k + m) D^4 + D^6), and it takes up to 32 working dimensions.

    Parameters
    ----------
    num_chains : int
        Chains, run one after another from scattered points around the mode.
    num_warmup, num_samples : int
        The sweeps that each chain discards, and those that it keeps.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BLMNN(Gibbs(num_chains=2), max_dims=2, calibrate=False).fit(X, y)
    >>> model.backend_posterior_.packed.shape
    (2, 1000, 3)
    """

    def __init__(self, *, num_chains: int = 4, num_warmup: int = 200, num_samples: int = 1000) -> None:
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples

    refit = Solver.refit_at_mode

    def check_model(self, model: Model, n_dims: int) -> None:
        """Raise a ValueError unless the model is the paper's."""
        require_conjugate("inference='gibbs'", model)
        super().check_model(model, n_dims)

    def check_size(self, n_rows: int, n_dims: int) -> None:
        """Raise a ValueError if rows (n_rows, n_dims) are too many or too wide."""
        check_dims("inference='gibbs'", n_dims, _MOST_DIMS)

    def __call__(self, problem: Problem, key: Key) -> Draws:
        self.check(problem)
        n_chains, n_warmup, n_samples = self.num_chains, self.num_warmup, self.num_samples
        model, rng = Conjugate(problem, "gibbs"), generator_from_key(key)
        centre, root = path_of(problem.model).gaussian_at_mode(problem)
        kernel = _Kernel(model, centre, root)
        packed, (loss, acceptance) = (
            np.empty((n_chains, n_samples, len(centre))),
            np.empty((2, n_chains, n_samples)),
        )
        with progress_bar("Gibbs", n_chains * (n_warmup + n_samples), problem.progress) as bar:
            for chain in range(n_chains):
                state = kernel.state_at(centre + DISPERSION * root @ rng.standard_normal(len(centre)))
                for draw in range(-n_warmup, n_samples):
                    state, chance = kernel.step(state, rng)
                    if draw >= 0:
                        packed[chain, draw], loss[chain, draw] = state.gamma, state.loss
                        acceptance[chain, draw] = chance
                    bar.update()
        lp = -prior_energy(problem, unpack(packed))[0] - loss
        remedy = f"Run longer, as in inference=Gibbs(num_samples={4 * max(n_samples, 500)}), or use 'nuts'."
        return Draws(packed, report=chain_report(packed, {"lp": lp, "acceptance_rate": acceptance}, remedy))


class _State(NamedTuple):
    gamma: np.ndarray
    margins: list[np.ndarray]  # w u of each group's augmented triplets
    loss: float
    crossing: float  # the part of the loss that is owed to remote triplets having changed sides


class _Kernel:
    """Augment the triplets near the margin, and leave the scales of the remote ones integrated out.

    A remote triplet's hinge is linear while it stays on its side, so it fits in the Gaussian step as it is,
    and a Metropolis test accounts for the rare crossing. Its scale would only hold the matrix still.
    """

    def __init__(self, model: Conjugate, centre: np.ndarray, root: np.ndarray) -> None:
        self.model, self.slope = model, np.zeros(len(centre))
        self.sides: list[np.ndarray] = []
        self.augmented: list[np.ndarray] = []
        for group in model.groups:
            u = group.margins(centre)
            remote = np.abs(u) > _REMOTE * np.sqrt(group.margin_variances(root))
            self.sides.append(np.sign(u) * remote)
            self.augmented.append(np.flatnonzero(~remote & (group.weights > 0)))
            self.slope += group.sums(group.weights * self.sides[-1])[0]

    def state_at(self, gamma: np.ndarray) -> _State:
        margins, loss, crossing = [], 0.0, 0.0
        for group, sides, augmented in zip(self.model.groups, self.sides, self.augmented, strict=True):
            u = group.weights * group.margins(gamma)
            margins.append(u.take(augmented))
            loss += 2 * np.maximum(u, 0).sum()
            crossing -= 2 * np.minimum(sides * u, 0).sum()
        return _State(gamma, margins, loss, crossing)

    def step(self, state: _State, rng: np.random.Generator) -> tuple[_State, float]:
        """Return the next state, and the chance that its proposal had."""
        curvatures = [np.zeros(group.weights.shape) for group in self.model.groups]
        for group, curvature, at, u in zip(
            self.model.groups, curvatures, self.augmented, state.margins, strict=True
        ):
            curvature.put(at, group.weights.take(at) ** 2 / sample_scales(u, rng))
        mean, root = self.model.gaussian(curvatures, self.slope)
        noise = np.sqrt(1 - _OVERRELAXATION**2) * solve_triangular(root, rng.standard_normal(len(mean)))
        proposal = self.state_at(mean + _OVERRELAXATION * (state.gamma - mean) + noise)
        chance = np.exp(min(state.crossing - proposal.crossing, 0))
        return proposal if rng.random() < chance else state, chance


def sample_scales(u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return one positive draw for each entry of u. At u = 0 it is chi-squared with one degree of freedom.

    1 / lambda is inverse Gaussian, but the textbook draw of that subtracts nearly equal numbers when u is
    small. Here the larger root of its quadratic is a sum of positive terms, and the smaller is a quotient.
    """
    c = np.abs(u)
    h = rng.standard_normal(c.shape) ** 2 / 2
    larger = c + h + np.sqrt(h * (h + 2 * c))
    # Arithmetic on the mask, since np.where is slow when the choice is a coin toss.
    keep = rng.random(c.shape) * (larger + c) <= larger
    return larger * keep + c * (c / larger) * ~keep
