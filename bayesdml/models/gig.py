"""The distribution of a triplet's latent scale given its margin u: GIG(1/2, 1, u^2), Eq. 6.

Its density is proportional to lambda^(-1/2) exp(-(lambda + u^2 / lambda) / 2). E[lambda] is 1 + |u| (Eq. 7)
and E[1 / lambda] is 1 / |u|.
"""

import numpy as np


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
