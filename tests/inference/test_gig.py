"""The latent scales' sampler, against SciPy and against the model that they come from."""

import numpy as np
import pytest
from scipy import stats

from bayesdml.inference.gibbs import sample_scales

N = 100_000


@pytest.mark.parametrize("u", [1e-8, 1e-4, -0.05, 1.0, -30.0, 1e4])
def test_the_reciprocal_is_inverse_gaussian(u):
    draws = sample_scales(np.full(N, u), np.random.default_rng(0))
    assert stats.kstest(1 / draws, stats.invgauss(1 / abs(u)).cdf).pvalue > 1e-3
    # GIG(1/2, 1, u^2) has mean 1 + |u| (Eq. 7) and variance 2 + |u|.
    assert abs(draws.mean() - 1 - abs(u)) < 4 * np.sqrt((2 + abs(u)) / N)


def test_it_matches_scipys_generalised_inverse_gaussian():
    draws = sample_scales(np.full(500, 0.7), np.random.default_rng(1))
    assert stats.kstest(draws, stats.geninvgauss(0.5, 0.7, scale=0.7).cdf).pvalue > 1e-3


@pytest.mark.parametrize("u", [0.0, 1e-300, 1e-30])
def test_on_the_margin_it_is_chi_squared(u):
    draws = sample_scales(np.full(N, u), np.random.default_rng(2))
    assert (draws > 0).all()
    assert stats.kstest(draws, stats.chi2(1).cdf).pvalue > 1e-3


def test_simulated_scales_have_uniform_ranks_among_the_draws():
    """If lambda is exponential and u is N(0, lambda) (Eq. 26), then lambda given u is this distribution."""
    rng = np.random.default_rng(3)
    scales = rng.exponential(2, 20_000)
    u = rng.normal(0, np.sqrt(scales))
    ranks = (sample_scales(np.tile(u, (19, 1)), rng) < scales).sum(axis=0)
    assert stats.chisquare(np.bincount(ranks, minlength=20)).pvalue > 1e-3
