"""The BLMNN posterior as NumPyro models, with and without the latent scales.

Both take rows (n, D), `Triplets`, a prior mean (D, D) and a prior variance. The site "gamma" is the matrix
packed into D (D + 1) / 2 numbers. With u = 1 + d(anchor, target) - d(anchor, impostor), a triplet of weight
w has the likelihood exp(-2 w max(u, 0)), which at w = 1 is Eq. 3 of Wang and Tan (2018).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from bayesdml.geometry.fast_pass import margins
from bayesdml.geometry.symmetric import pack, unpack
from bayesdml.geometry.triplets import Triplets


def _sample_matrix(prior_mean: Any, prior_variance: float) -> jax.Array:
    prior = dist.Normal(pack(jnp.asarray(prior_mean)), prior_variance**0.5)
    return unpack(numpyro.sample("gamma", prior.to_event(1)))


def blmnn_integrated(
    rows: Any, triplets: Triplets, prior_mean: Any, prior_variance: float, subsample_size: int | None = None
) -> None:
    """The model with the scales integrated out. Its one latent site is "gamma", of shape (D (D + 1) / 2,).

    rows is (n, D) and prior_mean is (D, D). `subsample_size` draws that many anchors, with their triplets.
    """
    matrix = _sample_matrix(prior_mean, prior_variance)
    with numpyro.plate("anchor", len(triplets.anchors), subsample_size=subsample_size) as chosen:
        batch = Triplets(*(jnp.asarray(part)[chosen] for part in triplets))
        hinges = batch.weights * jnp.maximum(margins(matrix, rows, batch), 0)
        numpyro.factor("hinge", -2 * hinges.sum(axis=(1, 2)))


def blmnn_augmented(rows: Any, triplets: Triplets, prior_mean: Any, prior_variance: float) -> None:
    """The model with a Polson-Scott scale "lambda" (t,) for each triplet of positive weight (Eq. 4).

    rows is (n, D) and prior_mean is (D, D). The triplets must be NumPy arrays, since their weights fix t.
    The density is unbounded as a scale goes to 0, so it has no mode: sample it, do not optimise it.
    """
    matrix = _sample_matrix(prior_mean, prior_variance)
    present = triplets.weights > 0
    u = (triplets.weights * margins(matrix, rows, triplets))[present]
    with numpyro.plate("triplet", len(u)):
        scale = numpyro.sample("lambda", dist.Gamma(0.5, 0.5))
        numpyro.factor("hinge", -u - u**2 / (2 * scale))
