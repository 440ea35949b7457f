"""The problem that every backend solves."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from bayesdml._lazy import imported
from bayesdml._types import Array
from bayesdml.models.model import PAPER_MODEL, Model
from bayesdml.numerics.comparisons import Comparisons
from bayesdml.posterior.base import ChainEnds, PointEstimate

ModelArgs: TypeAlias = tuple[Array, Comparisons, Array, float]


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows, triplets and a model of the symmetric matrix A, all in the working space.

    Quadruplets and pairs are triplets too: the rows are then differences, and the anchor is a row of zeros.

    Attributes
    ----------
    rows : (n, D)
    triplets : indices into the rows, with weights. Judgements that are no two-way choice, or that have
        covariates, are held in a form that only `model` reads.
    prior_mean : (D, D); a prior that learns its scale takes only a first guess from it
    prior_variance : the variance of each number in the packed matrix, under the Gaussian prior
    start : (D, D) or None, where optimisers begin instead of the prior mean
    progress : whether long runs may show a progress bar
    model : the NumPyro model, which takes `model_args` and returns the matrix. It has a `prior` and a
        `likelihood`, and with observed=False it simulates the site "answer".
    """

    rows: np.ndarray
    triplets: Any  # `Triplets` for a user's backend, and any `Comparisons` for ours
    prior_mean: np.ndarray
    prior_variance: float
    start: np.ndarray | None = None
    progress: bool = False
    model: Model = PAPER_MODEL
    _resumed: ChainEnds | None = field(default=None, repr=False, kw_only=True)

    @property
    def n_dims(self) -> int:
        """D, the number of working dimensions."""
        return self.rows.shape[1]

    @property
    def model_args(self) -> ModelArgs:
        """The arguments of `model`, `blmnn_integrated` and `blmnn_augmented`."""
        return self.rows, self.triplets, self.prior_mean, self.prior_variance

    @cached_property
    def mode(self) -> PointEstimate:
        """The posterior's mode, found once, at the default settings of `MAP`."""
        return imported("inference.base.path_of")(self.model).mode(self)

    @property
    def trials(self) -> Any:
        """The judgements, one trial each, in the order in which they were given."""
        return self.triplets.as_observed(self.model.on_pairs)
