"""The built-in priors over the matrix."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from bayesdml._checks import check_choice, check_flag, check_integer, check_number
from bayesdml._types import Array
from bayesdml.models.base import Prior, Sites, sample_normal, sample_positive
from bayesdml.numerics.symmetric import Factored, Metric, as_matrix, pack, packed_size, unpack

# The median of `NearMean`'s spread, and the standard deviation of its logarithm.
USUAL_SPREAD, SPREAD_LOG_SD = 0.15, 1.0
# Directions beyond these are left to the isotropic part, or to a larger `rank`. Time grows with the rank.
_USUAL_RANK = 20
# The standard deviation of a learned scale's logarithm: within a factor of 20 of its guess, 19 times in 20.
SCALE_LOG_SD = 1.5
# Beside a scale of 1. So vague that it can vanish, as it must to cover a metric that is truly of low rank.
_USUAL_ISOTROPY, _ISOTROPY_LOG_SD = 0.02, 3.0
_CENTRING, _SURE_SCALE = 8, 3  # they change how fast chains mix, and not the prior


def sample_scale(log_sd: float = SCALE_LOG_SD) -> Array:
    return sample_positive("scale", 1.0, log_sd)


class Gaussian(Prior):
    """Independent Gaussian entries around `prior_mean`: the paper's prior. Its draws may be indefinite.

    Parameters
    ----------
    learn_scale : bool
        False takes `prior_mean` and `prior_variance` as they are. True learns the matrix's overall "scale",
        and its "spread" around the mean, relative to the mean's own size.

    Examples
    --------
    >>> from bayesdml import BLMNN
    >>> BLMNN(prior=Gaussian(learn_scale=True), likelihood="logistic").prior
    Gaussian(learn_scale=True)
    """

    raw_sites, is_indefinite = ("gamma", "deviation"), True
    FAST_PATHS = ("hinge",)

    def __init__(self, *, learn_scale: bool = False) -> None:
        self.learn_scale = learn_scale

    @property
    def settings_read(self) -> tuple[str, ...]:  # type: ignore[override]
        """The settings of `BLMNN` that it follows."""
        return ("prior_mean",) if self.learn_scale else ("prior_mean", "prior_variance")

    @property
    def fast_paths(self) -> tuple[str, ...]:
        return () if self.learn_scale else super().fast_paths

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        check_flag("learn_scale", self.learn_scale)

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        import numpyro

        if not self.learn_scale:
            entries = numpyro.distributions.Normal(pack(mean), variance**0.5)
            return unpack(numpyro.sample("gamma", entries.to_event(1)))
        size = packed_size(len(mean))
        unit = ((mean**2).sum() / size) ** 0.5
        deviation = sample_positive("spread", 1.0, 1.0) * unit * unpack(sample_normal("deviation", size))
        return sample_scale() * (mean + deviation)


class NearMean(Prior):
    """A = scale R (I + S)^2 R', where R R' is the mean, and symmetric S has normal entries of sd "spread".

    Every draw is positive semi-definite, and a direction that the evidence says nothing of keeps its weight.
    The "scale" is the inverse temperature. Either is learned if it is None.
    """

    settings_read, raw_sites = ("prior_mean",), ("deviation",)
    FAST_PATHS = ("choices", "regression")

    def __init__(self, spread: float | None = None, scale: float | None = None) -> None:
        self.spread, self.scale = spread, scale

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        import jax.numpy as jnp

        spread = self.spread or sample_positive("spread", USUAL_SPREAD, SPREAD_LOG_SD)
        turn = np.eye(len(mean)) + spread * unpack(sample_normal("deviation", packed_size(len(mean))))
        values, vectors = jnp.linalg.eigh(mean)
        root = (vectors * jnp.sqrt(jnp.maximum(values, 0))) @ turn
        return (self.scale or sample_scale()) * root @ root.T

    def for_refit(self, sites: Sites, errors: Mapping[str, float], tilt: float) -> Prior:
        """A refit's weights are boosted, which would mislead the spread and the scale, so both are held."""
        if not {"spread", "scale"} <= sites.keys():
            return copy.copy(self)
        # A wider spread and a lower scale both let the mode move further.
        spread = np.median(sites["spread"]) * np.exp(tilt * errors.get("spread_error", 0))
        scale = np.median(sites["scale"]) * np.exp(-tilt * errors.get("scale_error", 0))
        return NearMean(float(spread), float(scale))


class LowRank(Prior):
    """A = scale L' diag(w) L for a standard normal L (rank, D), so every draw is positive semi-definite.

    The weights w sum to 1, and are level for about 1 / "decay" directions before they fall steeply. That is
    learned with the "scale", so directions that the evidence does not need fade away.

    Parameters
    ----------
    rank : int or None
        The rows of L. None is the estimator's `n_components`, or else 20, and never more than D.
    isotropic : bool
        Add a learned multiple of the identity ("isotropy"). The metric can then stay near the Euclidean one
        until the evidence says otherwise, and is no longer of low rank.
    diversity : float
        Multiplies the density by exp(diversity * measure(L)), which spreads the rows of L apart as in DDML.
    measure : {"omega", "bound", "log_det"}
        `omega`, `omega_bound` or `omega_log_det`.

    Examples
    --------
    >>> from bayesdml import BLMNN
    >>> BLMNN(prior=LowRank(rank=3, diversity=10.0), likelihood="hinge").get_params()["prior__rank"]
    3
    """

    raw_sites = ("factor",)

    def __init__(
        self,
        rank: int | None = None,
        *,
        isotropic: bool = False,
        diversity: float = 0.0,
        measure: str = "omega",
    ) -> None:
        self.rank = rank
        self.isotropic = isotropic
        self.diversity = diversity
        self.measure = measure

    def check_settings(self) -> None:
        """Raise a ValueError if an option is invalid."""
        if self.rank is not None:
            check_integer("rank", self.rank)
        check_flag("isotropic", self.isotropic)
        check_number("diversity", self.diversity, include_low=True)
        if check_choice("measure", self.measure, ("omega", "bound", "log_det")) != "omega" and (
            not self.diversity
        ):
            raise ValueError(f"measure={self.measure!r} has no effect at diversity=0; raise diversity.")

    def for_components(self, n_components: int) -> "LowRank":
        """Return it for a metric that is cut to this many components."""
        return self if self.rank else copy.copy(self).set_params(rank=n_components)

    def without_shift(self, n_dims: int) -> "LowRank":
        """No answer can see that constant. A rank below D fixes it at its least, and excludes no answers."""
        rank = self.rank or max(min(_USUAL_RANK, n_dims - 1), 1)
        return copy.copy(self).set_params(rank=rank, isotropic=False)

    def draw_size(self, n_dims: int) -> int:
        return min(self.rank or _USUAL_RANK, n_dims) * n_dims

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        return as_matrix(self._factored(rows, mean))

    def metric(self, rows: Array, mean: Array, variance: float, n_answers: Array) -> Metric:
        is_own = type(self).__call__ is LowRank.__call__
        return self._factored(rows, mean, n_answers) if is_own else self(rows, mean, variance)

    def factor(self, rows: Array, mean: Array) -> Array:
        """Draw L (k, D), where the matrix is L' L."""
        factor, isotropy, _ = self._factored(rows, mean)
        xp = factor.__array_namespace__()
        return factor if isotropy is None else xp.concat([factor, isotropy**0.5 * xp.eye(len(mean))])

    def _factored(self, rows: Array, mean: Array, n_answers: "Array | float" = 0.0) -> Factored:
        n_dims = len(mean)
        rank, unit = min(self.rank or _USUAL_RANK, n_dims), mean.trace() / n_dims
        # At the median some five directions count; one in twenty priors has one, and as many have all twenty.
        decay = sample_positive("decay", 0.2, 1.0) if rank > 1 else 0.0
        lengths, widths = row_sizes(decay, sample_scale(), rank, n_dims, n_answers)
        factor = sample_normal("factor", rank, n_dims, sd=widths) / widths
        add_diversity(factor, rows, self.diversity, self.measure)
        factor = unit**0.5 * lengths * factor
        if not self.isotropic:
            return Factored(factor)
        # A scale of its own, and not a share of the other: the evidence often pins one and not the other.
        return Factored(factor, unit * sample_positive("isotropy", _USUAL_ISOTROPY, _ISOTROPY_LOG_SD))


def row_sizes(
    decay: "Array | float", scale: Array, rank: int, n_dims: int, n_answers: "Array | float"
) -> tuple[Array, Array]:
    """Return the standard deviations (rank, 1) of `LowRank`'s rows and of their sites, in NumPy or JAX."""
    # Halved as logarithms, since the root of a weight that has underflowed has no gradient.
    cubes = (np.arange(rank)[:, None] + 0.5) ** 3
    logs = decay**3 * (cubes[0] - cubes) / 2
    roots = logs.__array_namespace__().exp(logs)
    lengths = roots * (scale / (roots**2).sum()) ** 0.5
    # Partial centring: the site of a row that the answers pin grows with the row's length, so that the
    # length can change under it. Such a row has a weight above about (D / n_answers)^(1/2).
    # Once answers are all but certain, a larger scale pins the rows no further.
    pinned = lengths**4 / (1 + scale / _SURE_SCALE) ** 2
    return lengths, (1 + _CENTRING * n_answers / n_dims * pinned) ** 0.25


class Projection(Prior):
    """DDML's prior: A = L' L, for a normal L (rank, D) of fixed precision, times the diversity potential."""

    raw_sites = ("projection",)

    def __init__(self, rank: int, diversity: float, measure: str, precision: float) -> None:
        self.rank = rank
        self.diversity = diversity
        self.measure = measure
        self.precision = precision

    def metric(self, rows: Array, mean: Array, variance: float, n_answers: Array) -> Factored:
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        # A masked normal is flat but, unlike ImproperUniform, can be drawn from to start an optimiser.
        entry = dist.Normal(0, self.precision**-0.5) if self.precision else dist.Normal(0, 1).mask(False)
        factor = jnp.asarray(
            numpyro.sample("projection", entry.expand((self.rank, rows.shape[1])).to_event(2))
        )
        add_diversity(factor, rows, self.diversity, self.measure)
        return Factored(factor)


def add_diversity(factor: Array, rows: Array, weight: float, measure: str) -> None:
    import numpyro

    from bayesdml.models.diversity import ANGLE_MEASURES, log_volume

    if weight:
        spread = log_volume(rows @ factor.T) if measure == "volume" else ANGLE_MEASURES[measure](factor)
        numpyro.factor("diversity", weight * spread)


class Horseshoe(Prior):
    """A weight for each standardised column, most of them near zero, and no interactions between columns.

    The distance is the sum of (b_j x_j)^2, where b_j ~ Normal(0, t l_j), l_j is half-Cauchy, and t is learned
    through the "scale".

    Examples
    --------
    >>> import numpy as np
    >>> from bayesdml import BLMNN
    >>> rng = np.random.default_rng(0)
    >>> X, T = rng.normal(size=(50, 3)), rng.random((200, 50)).argsort()[:, :3]
    >>> gaps = (X[T[:, 0], 1] - X[T[:, 2], 1]) ** 2 - (X[T[:, 0], 1] - X[T[:, 1], 1]) ** 2
    >>> T = np.where(2 * gaps[:, None] > rng.logistic(size=(200, 1)), T, T[:, [0, 2, 1]])
    >>> int(BLMNN(prior=Horseshoe()).fit(X, triplets=T).feature_relevance_["relevance"].idxmax())
    1
    """

    raw_sites = ("local", "size")
    weighs_columns = True

    def _key(self) -> object:
        return type(self), None if self.columns is None else (self.columns.shape, self.columns.tobytes())

    def placed(self, rows: np.ndarray, loadings: np.ndarray) -> Self:
        """Return it for working rows (n, D), from which `loadings` (n_features, D) give back the features."""
        columns = loadings if self.columns is None else self.columns @ loadings
        spread, placed = (rows @ columns.T).std(axis=0), copy.copy(self)
        placed.columns = columns / np.where(spread > 0, spread, np.inf)[:, None]
        return placed

    def __call__(self, rows: Array, mean: Array, variance: float) -> Array:
        return as_matrix(Factored(self.factor(rows, mean)))

    def factor(self, rows: Array, mean: Array) -> Array:
        """Draw L (n_columns, D), where the matrix is L' L."""
        import numpyro
        import numpyro.distributions as dist

        columns = np.eye(len(mean)) if self.columns is None else self.columns.copy()
        count = len(columns)
        # Centred, since backends work on logarithms: there the evidence pins `size`, and no funnel forms.
        overall = sample_scale(log_sd=2 * SCALE_LOG_SD) ** 0.5
        local = numpyro.sample("local", dist.HalfCauchy(overall).expand([count]).to_event())
        sizes = numpyro.sample("size", dist.HalfNormal(local).to_event())
        # The squares of n half-Cauchy numbers sum to about n^2, and padded rows are zero.
        typical = mean.trace() / len(mean) * (rows**2).sum() / rows.any(axis=1).sum() / count**2
        return typical**0.5 * sizes[:, None] * columns
