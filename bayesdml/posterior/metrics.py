"""From a backend's posterior, or calibration's spread, to a distribution whose every draw is a metric.

Either may be indefinite. Both ways here keep the mean at the metric that `transform` applies.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri
from scipy.stats import rankdata

from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import pack, packed_size, quadratic_form, tapered_factor, unpack
from bayesdml.posterior.base import Draws, Posterior
from bayesdml.posterior.gaussian import StructuredGaussian

# Taken from a posterior that is not already draws. A probability is then good to 0.01.
DRAWS = 2000
# A direction may owe this much of its weight to the others' turning into it, and its own may vary by this.
_MOST_TURNED, _MOST_VARIATION = 0.9, 1.0
_DRAWS_TO_WHITEN = 4  # for each coordinate; with fewer, whitening would hide how slowly chains move
# With fewer degrees of freedom, a draw would all but drop the directions that W acts on.
_SHARPNESSES, _LEAST_FREEDOM = (4, 2, 1, 0), 3
# In few dimensions no spread suffices for the nearest pairs. Others get at most this many times theirs.
_MOST_EXCESS = 3.0
_TRIAL_DRAWS, _STRETCHINGS, _MOST_STRETCH = 100, 8, 4.0  # further stretching is nearly all zeroed again
_SURPLUSES = np.linspace(1, 1.7, 15)  # multiples of an entry's variance
_ROOM = 2.0  # a weight made non-negative varies by about its mean, so this is where half is lost
_MOST_CRAMPED = 0.05  # of the doubt along all directions; below it, hardly a pair lies mostly along those
_NEGLIGIBLE = 1e-9  # of the largest weight
_CANDIDATES = 250  # rows, whose nearest to another stands for a near pair


@dataclass(frozen=True, eq=False, kw_only=True)
class RootSpread(StructuredGaussian):
    """A = basis R' (I - H + H^1/2 W H^1/2) R basis', where R'R and the Wishart matrix W have the mean I.

    It has the first two moments of the Gaussian that it extends, exactly.

    Attributes
    ----------
    turns : (r, r). Off its diagonal, R is these times a symmetric matrix of standard normal numbers.
    log_factor : (r, _), of the normal logarithms of R's squared diagonal
    blurred : (r,), the diagonal of H
    freedom : the degrees of freedom of W
    """

    turns: np.ndarray
    log_factor: np.ndarray
    blurred: np.ndarray
    freedom: int

    @property
    def n_normals(self) -> int:
        """How many standard normal numbers make one draw."""
        return packed_size(len(self.turns)) + self.log_factor.shape[1] + self.freedom * len(self.turns)

    def roots_at(self, normals: np.ndarray) -> np.ndarray:
        """Return the roots (n, r + freedom, D) of the draws that these numbers (n, n_normals) make."""
        assert self.basis is not None
        r, factor = len(self.turns), self.log_factor
        of_turns, of_weights, of_blur = np.split(
            normals, np.cumsum([packed_size(r), factor.shape[1]]), axis=1
        )
        roots = unpack(of_turns) * (np.sqrt(2) * self.turns)
        weights = (1 - (self.turns**2).sum(axis=0)) * np.exp(
            of_weights @ factor.T - (factor**2).sum(axis=1) / 2
        )
        roots[:, np.arange(r), np.arange(r)] = np.sqrt(weights)
        roots = roots @ self.basis.T
        blur = of_blur.reshape(len(roots), self.freedom, r) * np.sqrt(self.blurred / max(self.freedom, 1))
        return np.concatenate([np.sqrt(1 - self.blurred)[:, None] * roots, blur @ roots], axis=1)

    def roots(self, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        for block in blocks(n, self.mean.size):
            yield self.roots_at(rng.standard_normal((block.stop - block.start, self.n_normals)))

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.concatenate([roots.mT @ roots for roots in self.roots(n, rng)])

    def normals_of(self, chains: Draws, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the numbers for one draw at each step of these chains, which mix as the chains do.

        Each is the normal score of a coordinate of the chains, decorrelated where draws are enough for that.
        If more numbers are needed than there are coordinates, those are read again, further along.
        """
        n_chains, n_draws = chains.shape
        values = chains.packed.reshape(len(chains.mass), -1)
        values = values[:, np.ptp(values, axis=0) > 0]
        values = (values - values.mean(axis=0)) / values.std(axis=0)
        if _DRAWS_TO_WHITEN * values.shape[1] <= len(values):
            left, sizes, _ = np.linalg.svd(values, full_matrices=False)
            values = left[:, sizes > 1e-6 * sizes[0]]
        scores = normal_scores(values.reshape(n_chains, n_draws, -1))
        lap, coordinate = np.divmod(rng.permutation(self.n_normals), scores.shape[2])
        lags, signs = lap * n_draws // (lap.max() + 1), rng.choice([-1, 1], self.n_normals)
        for block in blocks(len(values), self.mean.size):
            chain, draw = np.divmod(np.arange(block.start, block.stop)[:, None], n_draws)
            yield signs * scores[chain, (draw + lags) % n_draws, coordinate]


def as_metrics(
    posterior: Posterior, factor: np.ndarray, kept: np.ndarray | None, variances: np.ndarray, seed: int
) -> Posterior:
    """Return it around the metric with this root, or itself if all its draws are metrics.

    The rows have these `variances` along the working axes.
    """
    if not posterior.has_spread:
        return posterior
    if isinstance(posterior, StructuredGaussian):
        return on_the_root(posterior, factor)
    if (stored := posterior.without_rows()).has_spread:  # so that a file without rows gives the same draws
        posterior = stored
    draws = (
        posterior if isinstance(posterior, Draws) else posterior.as_draws(DRAWS, np.random.default_rng(seed))
    )
    if draws is posterior and draws.are_metrics():
        return draws
    return nearest_metrics(draws, factor, kept, variances[: factor.shape[1]])


def is_cramped(
    posterior: Posterior, factor: np.ndarray, kept: np.ndarray | None, variances: np.ndarray
) -> bool:
    """Whether directions that rows differ in have too little weight for metrics to vary as the draws do."""
    if not posterior.has_spread or (isinstance(posterior, Draws) and posterior.are_metrics()):
        return False
    weights, axes = np.linalg.eigh(factor.T @ factor)
    sd = np.sqrt(posterior.variance((axes if kept is None else kept @ axes).T).clip(0))
    doubts = sd * (variances[: len(axes)] @ axes**2)
    return bool(doubts[sd > _ROOM * weights].sum() > _MOST_CRAMPED * doubts.sum())


def on_the_root(spread: StructuredGaussian, factor: np.ndarray) -> RootSpread:
    """Move a spread over (K, K) matrices onto the root `factor` (_, D) of the metric, where D <= K.

    To first order the root's entries keep the matrix's variances. But a direction of little weight has no
    room to vary, and one of none can never gain any. What is lost there comes back through W.
    """
    basis = np.eye(len(spread.mean)) if spread.basis is None else spread.basis
    along = factor @ np.linalg.pinv(basis)[:, : factor.shape[1]].T
    every_weight, moves = (along**2).sum(axis=0), spread.diagonal_factor
    if spread.shift is not None:
        moves = np.column_stack([moves, spread.shift.diagonal()])
    pairs = _typical_pairs(every_weight)
    wanted = quadratic_form(pairs, 2 * spread.entry_variance + moves @ moves.T)

    used = np.flatnonzero(every_weight > _NEGLIGIBLE * every_weight.max())
    weights, pairs = every_weight[used], pairs[:, used] * every_weight[used]
    # The nearest axes in which the metric is the identity. Calibration's own are such already.
    left, _, right = np.linalg.svd(along[:, used] / np.sqrt(weights), full_matrices=False)
    # Of two directions, the stronger turns into the weaker.
    turns = np.sqrt(spread.entry_variance[np.ix_(used, used)] * np.divide.outer(weights, weights))
    turns /= np.add.outer(weights, weights)
    turns *= np.sqrt(_MOST_TURNED / np.maximum((turns**2).sum(axis=0), _MOST_TURNED))
    own = 1 - (turns**2).sum(axis=0)
    moves = moves[used] / (weights * own)[:, None]
    variation = np.maximum((moves**2).sum(axis=1), 1e-300)
    log_factor = moves * np.sqrt(np.log1p(np.minimum(variation, _MOST_VARIATION)) / variation)[:, None]

    def moments(row_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _moments(np.sqrt(row_weights)[:, None] * turns, row_weights * own, log_factor)

    _, entries, diagonal = moments(np.ones(len(used)))
    shares, wanted = pairs / pairs.sum(axis=1, keepdims=True), np.maximum(wanted, 1e-300)
    nearness, found = shares[0] / shares.sum(axis=0), quadratic_form(pairs, 2 * entries + diagonal) / wanted
    # Near pairs lose most, and lie along the weak directions. W keeps to those as far as they can bear it.
    for sharpness in _SHARPNESSES:
        blurred = (nearness / nearness.max()) ** sharpness
        more_entries, more_diagonal = _of_wishart(*moments(blurred))
        gained = quadratic_form(pairs, 2 * more_entries + more_diagonal) / wanted
        if (amount := _balancing(found, gained)) <= 1 / _LEAST_FREEDOM:
            break
    freedom = int(np.clip(1 / amount, 1, len(used))) if amount else 0
    return RootSpread(
        factor.T @ factor,
        entries + amount * more_entries,
        tapered_factor(diagonal + amount * more_diagonal).T,
        report=spread.report,
        basis=factor.T @ left @ right,
        hyperparameters=spread.hyperparameters,
        turns=turns,
        log_factor=log_factor,
        blurred=blurred * np.sqrt(amount * freedom),
        freedom=freedom,
    )


def _typical_pairs(weights: np.ndarray) -> np.ndarray:
    """Return the mean squares (2, K) of a near and of a random difference between white rows.

    Choosing the nearest of n rows tilts their distribution by exp(-t distance), for about log(n) nats.
    """

    def near(log_tilt: float) -> np.ndarray:
        return 1 / (1 + np.exp(log_tilt) * weights / weights.max())

    log_tilt = brentq(lambda t: np.sum(near(t) - 1 - np.log(near(t))) / 2 - np.log(_CANDIDATES), -40, 40)
    return np.array([near(log_tilt), np.ones(len(weights))])


def _moments(
    turns: np.ndarray, own: np.ndarray, log_factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means (r,) of R'R's diagonal, the variances (r, r) off it, and its covariance (r, r)."""
    logs, squares, tied = log_factor @ log_factor.T, turns**2, turns * turns.T
    lengths = np.sqrt(own) * np.exp(-logs.diagonal() / 8)
    first_order = own[:, None] * squares + np.outer(lengths, lengths) * np.exp(logs / 4) * tied
    entries = first_order + first_order.T + squares.T @ squares
    diagonal = np.outer(own, own) * np.expm1(logs) + 2 * tied**2 + 2 * np.diag(entries.diagonal())
    return own + squares.sum(axis=0), entries - np.diag(entries.diagonal()), diagonal


def _of_wishart(
    means: np.ndarray, entries: np.ndarray, diagonal: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what a Wishart matrix of one degree of freedom adds, given the `_moments` of R' H R."""
    products = np.outer(means, means) + diagonal
    return products - np.diag(products.diagonal()) + entries, 2 * (entries + np.diag(products.diagonal()))


def _balancing(found: np.ndarray, gained: np.ndarray) -> float:
    """Return the amount at which near and random pairs (2,) have the variance that is wanted, on average.

    Near ones count twice, since they are the ones that fall short, and too narrow is the worse fault.
    """

    def excess(amount: float) -> float:
        return float(np.log(found + amount * gained + 1e-300) @ [2, 1])

    if excess(0) >= 0 or not found.any():
        return 0.0
    most = float(np.clip((_MOST_EXCESS - found[1]) / gained[1], 0, 1))
    return most if excess(most) <= 0 else brentq(excess, 0, most)


def nearest_metrics(
    draws: Draws, factor: np.ndarray, kept: np.ndarray | None, variances: np.ndarray
) -> Draws:
    """Zero each draw's negative eigenvalues, and restore the mean by the map that moves rows least.

    That narrows them, so each entry in the metric's own axes is first stretched until it varies as before.
    """
    _, lengths, axes = np.linalg.svd(factor, full_matrices=False)
    lengths, axes = (each[lengths**2 > _NEGLIGIBLE * lengths[0] ** 2] for each in (lengths, axes))
    metric, seen = np.diag(lengths**2), axes if kept is None else axes @ kept.T

    def deviations(packed: np.ndarray) -> np.ndarray:
        return seen @ (unpack(packed) - draws.mean) @ seen.T

    def tapered(offsets: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(metric + offsets)
        return (vectors * np.maximum(values, 0)[:, None]) @ vectors.mT

    def restoring(mean: np.ndarray) -> np.ndarray:
        root = tapered_factor(mean)
        left, _, right = np.linalg.svd(root * lengths)
        return np.linalg.pinv(root, rtol=1e-7) @ left @ right * lengths

    flat = draws.packed.reshape(len(draws.mass), -1)
    count = np.clip(2**20 // metric.size, _TRIAL_DRAWS, DRAWS)
    trial = deviations(flat[np.searchsorted(np.cumsum(draws.mass), (np.arange(count) + 0.5) / count)])
    trial, stretch = trial - trial.mean(axis=0), np.ones(metric.shape)
    along, least = axes**2 @ variances, (_NEGLIGIBLE * metric.max()) ** 2
    for _ in range(_STRETCHINGS):
        back = restoring((made := tapered(stretch * trial)).mean(axis=0))
        wanted, found = (each.var(axis=0) + least for each in (trial, back.T @ made @ back))
        # Entries that have room make up a little for those that have none, as random pairs see them.
        targets = np.minimum(_SURPLUSES[:, None, None] * wanted, found * (_MOST_STRETCH / stretch) ** 2)
        target = targets[np.abs((targets - wanted) @ along @ along).argmin()]
        stretch = np.maximum(stretch * np.sqrt(target / found), 1 / _MOST_STRETCH)
    parts = list(blocks(len(flat), draws.mean.size))
    inner = np.concatenate([pack(tapered(stretch * deviations(flat[part]))) for part in parts])
    back, packed = restoring(unpack(draws.mass @ inner)) @ axes, np.empty(flat.shape)
    for part in parts:
        packed[part] = pack(back.T @ unpack(inner[part]) @ back)
    return replace(draws, packed=packed.reshape(draws.packed.shape))


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each quantity's draws (chain, draw, n) by normal numbers in the same order."""
    ranks = rankdata(values.reshape(-1, values.shape[2]), axis=0)
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)
