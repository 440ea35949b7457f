"""The paper's model as plain NumPyro functions, with and without the latent scales.

Both take rows (n, D), `Triplets`, a prior mean (D, D) and a prior variance, and return the matrix. The site
"gamma" is that packed into D (D + 1) / 2 numbers. With u = 1 + d(anchor, target) - d(anchor, impostor), a
triplet of weight w has the likelihood exp(-2 w max(u, 0)), which at w = 1 is Eq. 3 of Wang and Tan (2018).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesdml._types import Array
from bayesdml.models.likelihoods import margin
from bayesdml.models.model import PAPER_MODEL, batch_of
from bayesdml.numerics.comparisons import Triplets


def blmnn_integrated(
    rows: Array,
    triplets: Triplets,
    prior_mean: Array,
    prior_variance: float,
    subsample_size: int | None = None,
) -> Array:
    """The model with the scales integrated out. Its one latent site is "gamma", of shape (D (D + 1) / 2,).

    Parameters
    ----------
    rows : (n, D)
    triplets : Triplets
    prior_mean : (D, D)
    prior_variance : float
    subsample_size : int or None
        Draw this many anchors, with their triplets.

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro.infer.util import log_density
    >>> from bayesdml.models import Triplets
    >>> arguments = np.array([[0.0], [1], [2]]), Triplets.from_indices([[0, 1, 2]]), np.eye(1), 1.0
    >>> round(float(log_density(blmnn_integrated, arguments, {}, {"gamma": np.ones(1)})[0]), 3)
    -0.919
    """
    return PAPER_MODEL(rows, triplets, prior_mean, prior_variance, subsample_size)


def blmnn_augmented(rows: Array, triplets: Triplets, prior_mean: Array, prior_variance: float) -> Array:
    """The model with a Polson-Scott scale "lambda" for each triplet (Eq. 4), in the order of weights.ravel().

    The scale of a triplet of weight 0 keeps its prior. The density is unbounded as a scale goes to 0, so it
    has no mode: sample it, do not optimise it.

    Parameters
    ----------
    rows, triplets, prior_mean, prior_variance
        As for `blmnn_integrated`.

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro import handlers
    >>> from bayesdml.models import Triplets
    >>> arguments = np.array([[0.0], [1], [2]]), Triplets.from_indices([[0, 1, 2]]), np.eye(1), 1.0
    >>> handlers.trace(handlers.seed(blmnn_augmented, 0)).get_trace(*arguments)["lambda"]["value"].shape
    (1,)
    """
    matrix = PAPER_MODEL.prior(rows, jnp.asarray(prior_mean), prior_variance)
    u = (triplets.weights * _margins(matrix, rows, triplets)).ravel()
    with numpyro.plate("triplet", len(u)):
        scale = numpyro.sample("lambda", dist.Gamma(0.5, 0.5))
        numpyro.factor("hinge", -u - u**2 / (2 * scale))
    return matrix


class Tangent(NamedTuple):
    """The sum of 2 w u over the triplets violated at some matrix: offset + sum(slope * A), slope (D, D)."""

    offset: float
    slope: Array


def blmnn_about_tangent(
    rows: Array,
    triplets: Triplets,
    prior_mean: Array,
    prior_variance: float,
    tangent: Tangent,
    subsample_size: int | None = None,
) -> Array:
    """The density of `blmnn_integrated`, with far less noise from subsampling.

    The triplets in the tangent have their weights negated. As max(u, 0) = u + max(-u, 0), their linear part
    is summed exactly, and a batch estimates only what the few triplets that change sides add to it.
    """
    matrix = PAPER_MODEL.prior(rows, jnp.asarray(prior_mean), prior_variance)
    numpyro.factor("tangent", -tangent.offset - (tangent.slope * matrix).sum())
    with numpyro.plate("anchor", len(triplets.anchors), subsample_size=subsample_size) as chosen:
        rows, batch = batch_of(rows, triplets, chosen)
        hinges = jnp.maximum(batch.weights * _margins(matrix, rows, batch), 0)
        numpyro.factor("hinge", -2 * hinges.sum(axis=(1, 2)))
    return matrix


@jax.default_matmul_precision("highest")
def _margins(matrix: Array, rows: Array, triplets: Triplets) -> Array:
    return margin(*triplets.distances(matrix, jnp.asarray(rows)))
