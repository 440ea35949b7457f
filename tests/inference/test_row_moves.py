"""The Gibbs moves among a factor's rows keep the prior, and no answer can see them."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from judged import default_fit
from studied import given_draws

from bayesdml.inference import latent
from bayesdml.inference.row_moves import row_move
from bayesdml.models.model import Model
from bayesdml.models.priors import LowRank, row_sizes
from bayesdml.models.registry import UserLikelihood
from bayesdml.queries.answers import under_draws

N_DRAWS = 1000


@pytest.fixture(scope="module", params=["pooled", "people"])
def moved(request):
    problem = (default_fit() if request.param == "pooled" else given_draws("triplets")).problem_
    before, move = latent.forward_draws(problem, N_DRAWS, jax.random.key(0)), row_move(problem)
    rng = np.random.default_rng(0)
    return problem, before, np.array([move(move(z, rng), rng) for z in before])


def test_every_distance_stays_as_it_was_for_each_person(moved):
    problem, before, after = moved
    assert np.mean(~np.isclose(before, after).all(axis=1)) > 0.4
    one, other = (
        np.concatenate([part[0] for _, part in under_draws(draws, problem.rows, problem.trials)])
        for draws in (latent.as_draws(problem, z[None]) for z in (before, after))
    )
    np.testing.assert_allclose(one, other, rtol=1e-4)


def test_draws_of_the_prior_remain_such(moved):
    problem, _, after = moved
    count, squares = problem.triplets.weights.sum(), []
    for sites in map(latent.latent_of(problem).split, after):
        widths = row_sizes(np.exp(sites["decay"]), np.exp(sites["scale"]), *sites["factor"].shape, count)[1]
        squares.append((sites["factor"] / widths) @ (sites["factor"] / widths).T / problem.n_dims)
    errors = np.mean(squares, axis=0) - np.eye(len(widths))
    assert np.abs(errors).max() < 4 * (2 / problem.n_dims / N_DRAWS) ** 0.5


def test_one_row_is_left_alone_even_if_the_users_own_site_is_called_decay():
    def fading(near, far):
        return -numpyro.sample("decay", dist.LogNormal().expand([2]).to_event()).mean() * near / far

    problem = default_fit().problem_
    problem = replace(problem, model=Model(LowRank(1), UserLikelihood(fading)))
    z = latent.forward_draws(problem, 1, jax.random.key(0))[0]
    np.testing.assert_array_equal(row_move(problem)(z, np.random.default_rng(0)), z)
