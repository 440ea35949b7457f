"""A model: a prior times a likelihood."""

from dataclasses import dataclass, field

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Factored, Likelihood, Metric, Prior, TwoWay, as_matrix
from bayesdml.models.likelihoods import Hinge
from bayesdml.models.people import sample_trait, with_traits
from bayesdml.models.priors import Gaussian
from bayesdml.models.softmax import Softmax
from bayesdml.numerics.comparisons import Comparisons, Pools, Trials, as_trials, is_grouped


@dataclass(frozen=True)
class Model:
    """A NumPyro model that takes `Problem.model_args`, and returns the matrix.

    With `on_pairs`, a target or impostor that is its own anchor stands for the threshold. If it
    `is_angular`, distances are between rows scaled to one length under the matrix. Where it
    `has_temperature`, that is 1 over the rows' mean squared length. With `n_people`, each has their own
    weights on the rows of the prior's factor, and the likelihood's `traits`.
    """

    prior: Prior
    likelihood: Likelihood
    on_pairs: bool = False
    is_angular: bool = field(default=False, repr=False)
    n_people: int = 0

    @property
    def fast_path(self) -> str | None:
        """The name of the code that is written for this very prior and likelihood."""
        shared = (name for name in self.prior.fast_paths if name in self.likelihood.fast_paths)
        return None if self.n_people else next(shared, None)

    @property
    def is_conjugate(self) -> bool:
        """Whether it is the paper's, whose matrix is Gaussian given a latent scale for each triplet."""
        return self.fast_path == "hinge"

    @property
    def columns(self) -> np.ndarray | None:
        return self.prior.columns

    def has_temperature(self, comparisons: Comparisons) -> bool:
        """Whether the scale is divided out of the matrix. Among many options, the choices hardly fix it."""
        return self.is_angular or isinstance(comparisons, Pools)

    def __str__(self) -> str:
        return f"{self.prior!r} x {self.likelihood!r}" + f" x {self.n_people} people" * bool(self.n_people)

    def __call__(
        self,
        rows: Array,
        triplets: Comparisons,
        prior_mean: Array,
        prior_variance: float,
        subsample_size: int | None = None,
        *,
        observed: bool = True,
    ) -> Array:
        """With observed=False it draws "answer" (n, k, m), which is 1 where it agrees with a triplet.

        For trials of another kind, the likelihood's `draw_answers` says what "answer" holds.
        """
        return as_matrix(self.metric(rows, triplets, prior_mean, prior_variance, subsample_size, observed))

    def metric(
        self,
        rows: Array,
        comparisons: Comparisons,
        prior_mean: Array,
        prior_variance: float,
        subsample_size: int | None = None,
        observed: bool = True,
    ) -> Metric:
        """The same model, which returns a factor where the prior has one."""
        import jax
        import jax.numpy as jnp
        import numpyro
        import numpyro.distributions as dist

        from bayesdml.models.distances import batch_of, edge_lengths, on_sphere, pool_distances

        likelihood, given = self.likelihood, comparisons
        with jax.default_matmul_precision("highest"):
            metric = self.prior.metric(
                jax.tree.map(jnp.asarray, rows), jnp.asarray(prior_mean), prior_variance
            )
        if not is_grouped(comparisons):
            comparisons = as_trials(comparisons, self.on_pairs, jnp)
        result = metric
        if self.has_temperature(comparisons):
            scaled, length = on_sphere(metric := as_matrix(metric), rows)
            result = metric * numpyro.deterministic("temperature", 1 / length)
            rows = scaled if self.is_angular else rows
        plate = numpyro.plate("anchor", len(comparisons.weights), subsample_size=subsample_size)
        with plate as chosen:
            rows, batch = batch_of(rows, comparisons, chosen)
        if not observed and not likelihood.is_generative(batch):  # type: ignore[arg-type]
            raise ValueError(f"{likelihood!r} gives no probability of an answer; use likelihood='logistic'.")
        if isinstance(batch, Trials):
            distances, batch = self._as_seen(metric, rows, batch)
            if not observed and isinstance(given, Trials):
                likelihood.draw_answers(distances, batch)
                return result
            values = likelihood.of_trials(distances, batch)
        elif isinstance(batch, Pools):
            assert isinstance(likelihood, Softmax)
            if not observed:
                raise ValueError("Choices among a pool of rows cannot be simulated; use triplets.")
            values = likelihood.of_pools(pool_distances(as_matrix(metric), rows, batch), batch)
        else:
            assert isinstance(likelihood, TwoWay)
            values = likelihood(*edge_lengths(as_matrix(metric), rows, batch))
        with plate:
            if observed:
                numpyro.factor(likelihood.site, (batch.weights * values).sum(axis=range(1, values.ndim)))
            else:
                chances = jnp.exp(values).reshape(-1, *given.weights.shape[1:])
                numpyro.sample("answer", dist.Bernoulli(chances).to_event(2))
        return result

    def _as_seen(self, metric: Metric, rows: Array, trials: Trials) -> tuple[Array, Trials]:
        """Return the distances (t, m) as each trial's person sees them, and the trials with their traits."""
        from bayesdml.models.distances import pair_distances

        if not self.n_people:
            return pair_distances(metric, rows, trials), trials
        is_factored = isinstance(metric, Factored)
        weights = sample_trait("weights", self.n_people, len(metric[0])) if is_factored else None
        sites = {f"person_{trait}": sample_trait(trait, self.n_people) for trait in self.likelihood.traits}
        return pair_distances(metric, rows, trials, weights), with_traits(trials, sites)


PAPER_MODEL = Model(Gaussian(), Hinge())
