"""Diversified distance metric learning (Xie 2015) as a NumPyro model of the projection."""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax.experimental.sparse import BCOO
from scipy import sparse

from bayesdml._checks import check_choice, check_number
from bayesdml._types import Array
from bayesdml.models.base import MEASURES
from bayesdml.models.likelihoods import Hinge
from bayesdml.models.model import Model
from bayesdml.models.priors import Projection
from bayesdml.numerics.comparisons import balanced_trials


def ddml_model(
    X: "Array | sparse.sparray | sparse.spmatrix",
    similar: Array,
    dissimilar: Array,
    n_components: int,
    diversity: float = 0.1,
    measure: str = "volume",
    prior_precision: float = 0.01,
) -> None:
    """A NumPyro model with one latent site, "projection": the matrix A (n_components, d).

        -log p(A) = mean over similar pairs of |A(x - y)|^2
                  + mean over dissimilar pairs of max(0, 1 - |A(x - y)|^2)
                  - diversity * measure(A) + prior_precision / 2 * |A|^2 + constant

    With measure="omega" and prior_precision=0 this is Eq. 5 of the paper. The pair terms are means, so the
    density does not sharpen with more pairs: use its mode, not its spread.

    For a posterior, fit `BLMNN(prior=LowRank(diversity=...), likelihood="hinge")` on the pairs.

    Parameters
    ----------
    X : (n, d), dense or SciPy sparse
        It is used as given; `DDML` fits it to X * feature_weights_.
    similar, dissimilar : (m, 2)
        Row positions.
    n_components : int
    diversity, prior_precision : float
    measure : {"volume", "omega", "bound", "log_det"}

    Examples
    --------
    >>> import numpy as np
    >>> from numpyro import handlers
    >>> trace = handlers.trace(handlers.seed(ddml_model, 0)).get_trace(np.eye(3), [[0, 1]], [[0, 2]], 2)
    >>> trace["projection"]["value"].shape
    (2, 3)
    """
    check_choice("measure", measure, MEASURES)
    check_number("prior_precision", prior_precision, include_low=True)
    rows: Any = BCOO.from_scipy_sparse(X) if sparse.issparse(X) else jnp.asarray(X)
    model = Model(Projection(n_components, diversity, measure, prior_precision), Hinge())
    model.metric(rows, balanced_trials(jnp.asarray(similar), jnp.asarray(dissimilar)), jnp.zeros((0, 0)), 0.0)
    numpyro.factor("constant", 1.0)  # the hinge charges a similar pair 1 + its distance
