"""A model: a prior times a likelihood."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdml._types import Array
from bayesdml.models.base import Likelihood, Prior
from bayesdml.models.likelihoods import Hinge, KernelRegression
from bayesdml.models.people import sample_trait, with_traits
from bayesdml.models.priors import Gaussian
from bayesdml.numerics.comparisons import Comparisons, Trials
from bayesdml.numerics.symmetric import SHORTEST, Factored, Metric, as_matrix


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
        """Whether it is the paper's, whose one site is the matrix: Gaussian, given the triplets' scales."""
        return self.fast_path == "hinge"

    @property
    def may_be_indefinite(self) -> bool:
        """On the other fast paths the matrix is a square."""
        return self.fast_path in (None, "hinge")

    @property
    def is_regression(self) -> bool:
        return self.likelihood == KernelRegression()

    @property
    def columns(self) -> np.ndarray | None:
        return self.prior.columns

    def has_temperature(self, comparisons: Comparisons) -> bool:
        """Whether the scale is divided out of the matrix. Among many options, the choices hardly fix it."""
        return self.is_angular or comparisons.is_pooled

    def __str__(self) -> str:
        people = f" x {self.n_people} people" if self.n_people else ""
        return f"{self.prior!r} x {self.likelihood!r}{people}"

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

        with jax.default_matmul_precision("highest"):
            rows = jax.tree.map(jnp.asarray, rows)
            count = comparisons.weights.sum()
            result = metric = self.prior.metric(rows, jnp.asarray(prior_mean), prior_variance, count)
            if self.has_temperature(comparisons):
                scaled, length = _on_sphere(metric := as_matrix(metric), rows)
                result = metric * numpyro.deterministic("temperature", 1 / length)
                rows = scaled if self.is_angular else rows
            plate = numpyro.plate("anchor", len(comparisons.weights), subsample_size=subsample_size)
            with plate as chosen:
                rows, batch = batch_of(rows, comparisons.as_observed(self.on_pairs, jnp), chosen)
            if self.n_people:
                metric, batch = self._as_people_see_them(metric, batch)
                if isinstance(metric, Factored):
                    result = metric._replace(weights=None)
            if observed:
                values = batch.weights * batch.log_likelihood(metric, rows, self.likelihood)
                with plate:
                    numpyro.factor(self.likelihood.site, values.sum(axis=range(1, values.ndim)))
            elif batch.is_pooled:
                raise ValueError("Choices among a pool of rows cannot be simulated; use triplets.")
            elif not self.likelihood.is_generative(batch):
                raise ValueError(
                    f"{self.likelihood!r} gives no probability of an answer; use likelihood='logistic'."
                )
            elif per_anchor := comparisons.weights.shape[1:]:  # triplets, whose order is their answer
                chances = jnp.exp(batch.log_likelihood(metric, rows, self.likelihood)).reshape(
                    -1, *per_anchor
                )
                with plate:
                    numpyro.sample("answer", numpyro.distributions.Bernoulli(chances).to_event(2))
            else:
                self.likelihood.draw_answers(batch.distances(metric, rows), batch)
        return result

    def _as_people_see_them(self, metric: Metric, trials: Trials) -> tuple[Metric, Trials]:
        if isinstance(metric, Factored):
            weights = sample_trait("weights", self.n_people, len(metric.factor))
            # The prior is put on the middle of these people, whom their answers pin. The population's
            # metric differs from theirs by chance, which no longer forms a ridge with the factor.
            xp = weights.__array_namespace__()
            middle = xp.exp(xp.log(weights).mean(axis=0))
            metric = metric._replace(factor=metric.factor / middle[:, None] ** 0.5, weights=weights)
        sites = {f"person_{trait}": sample_trait(trait, self.n_people) for trait in self.likelihood.traits}
        return metric, with_traits(trials, sites)


PAPER_MODEL = Model(Gaussian(), Hinge())


def _on_sphere(matrix: Array, rows: Array) -> tuple[Array, Array]:
    """Return the rows, scaled until each has their mean squared length under the matrix, and that."""
    norms = (rows @ matrix * rows).sum(axis=1)
    length = norms.sum() / rows.any(axis=1).sum()  # padded rows are zero
    return rows * (length / norms.clip(SHORTEST))[:, None] ** 0.5, length


def batch_of(rows: Array, comparisons: Any, chosen: Array) -> tuple[Array, Any]:
    """Return the chosen comparisons, and rows that are no more than a small batch needs."""
    import jax
    import jax.numpy as jnp

    if len(chosen) == len(comparisons.weights):
        return rows, comparisons
    batch = jax.tree.map(lambda part: jnp.asarray(part)[chosen], comparisons)
    positions, renumbered, start = [], {}, 0
    for name in sorted({"pairs", "anchors", "targets", "impostors", "options"}.intersection(batch._fields)):
        positions.append((part := getattr(batch, name)).ravel())
        renumbered[name], start = start + jnp.arange(part.size).reshape(part.shape), start + part.size
    if start >= len(rows):
        return rows, batch
    return jnp.asarray(rows)[jnp.concatenate(positions)], batch._replace(**renumbered)
