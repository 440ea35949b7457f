"""Every kind of posterior, and the queries built on it, against brute force over its draws."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from toys import blobs, random_symmetric, small_problem

from bayesdml import BLMNN
from bayesdml.inference import DenseGaussian, Draws, Paper
from bayesdml.posterior.gaussian import StructuredGaussian
from bayesdml.posterior.metrics import on_the_root

N_DRAWS = 20_000


def make_posterior(kind):
    rng, mean = np.random.default_rng(1), random_symmetric(3)
    if kind == "dense":
        return DenseGaussian(mean, rng.normal(size=(6, 2)), rng.random(6))
    if kind == "structured":
        return StructuredGaussian(
            mean,
            random_symmetric(3, 2) ** 2 * (1 - np.eye(3)),
            rng.normal(size=(3, 3)),
            random_symmetric(3, 3),
        )
    if kind == "draws":
        return Draws(rng.normal(size=(2, 50, 6)), rng.dirichlet(np.ones(100)).reshape(2, 50))
    return Paper(n_steps=50)(small_problem(), jax.random.key(0))


def assert_mean_is(values, expected):
    error = values.std(axis=0) / np.sqrt(len(values))
    assert (np.abs(values.mean(axis=0) - expected) <= 4.5 * error + 1e-12).all()


@pytest.mark.parametrize("kind", ["dense", "structured", "draws", "paper"])
def test_moments_match_the_draws(kind):
    posterior, rng = make_posterior(kind), np.random.default_rng(0)
    a, b = rng.normal(size=(2, 6, 3))
    deviations = posterior.sample(N_DRAWS, rng) - posterior.mean
    of_a, of_b = (np.einsum("ni,sij,nj->sn", q, deviations, q) for q in (a, b))
    assert_mean_is(deviations, 0)
    assert_mean_is(of_a**2, posterior.variance(a))
    assert_mean_is(of_a * of_b, posterior.covariance(a, b))
    if kind == "draws":
        assert_mean_is(of_a - of_b < 0.5, posterior.prob_below(a, b, np.full(6, 0.5)))


def test_weighted_draws_have_weighted_quantiles():
    posterior = Draws(np.array([[[0.0], [1], [10]]]), np.array([[0.1, 0.8, 0.1]]))
    np.testing.assert_allclose(
        posterior.quantiles(np.ones((1, 1)), np.array([0.05, 0.2, 0.85, 0.95]))[:, 0] + 1.8,
        [0, 1, 1, 10],
        atol=1e-12,
    )


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"calibrate": False},
        {"max_dims": 3},
        {"n_components": 2},
        {"n_components": 2, "calibrate": False},
    ],
    ids=str,
)
def model(request):
    return BLMNN(**request.param).fit(*blobs(150, 5, separation=1.5))


TRAINING_ROWS = blobs(150, 5, separation=1.5)[0]
Q, A, B = blobs(30, 5, separation=1.5, seed=1)[0].reshape(3, 10, 5)


def test_the_mean_is_the_point_metric_in_every_vocabulary(model):
    squared = ((model.transform(A) - model.transform(B)) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.transform(A), (A - model.mean_) @ model.components_.T)
    np.testing.assert_allclose(model.predict_distance(A, B).mean, squared)
    np.testing.assert_allclose(
        np.einsum("ni,ij,nj->n", A - B, model.get_mahalanobis_matrix(), A - B), squared
    )
    np.testing.assert_allclose(model.pair_distance(np.stack([A, B], axis=1)) ** 2, squared)
    np.testing.assert_allclose(model.pair_score(np.stack([A, B], axis=1)), -np.sqrt(squared))
    assert model.get_metric()(A[0], B[0], squared=True) == pytest.approx(squared[0])


def test_pairs_share_each_drawn_metric(model):
    draws = model.predict_distance(A[[0, 0]], np.array([B[0], 2 * B[0] - A[0]])).sample(20, random_state=0)
    np.testing.assert_allclose(draws[:, 1], 4 * draws[:, 0])


def test_kneighbors_matches_brute_force(model):
    distances, indices = model.kneighbors(Q, 4)
    expected = cdist(model.transform(Q), model.transform(TRAINING_ROWS))
    np.testing.assert_array_equal(indices, np.argsort(expected, axis=1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :4])
    np.testing.assert_array_equal(model.kneighbors(Q, 4, return_distance=False), indices)


@pytest.mark.filterwarnings("ignore:.*far outside what the fit saw")
@pytest.mark.parametrize("calibrate", [True, False])
def test_moments_match_draws_of_the_matrix_in_the_users_units(calibrate):
    X, y = blobs(150, 5, separation=1.5)
    model = BLMNN(calibrate=calibrate, max_dims=4).fit(7 * X, y)
    draws = np.einsum("ni,sij,nj->sn", A - B, model.posterior_.sample(N_DRAWS, random_state=0), A - B)
    mean, variance = model.posterior_.moments(A - B)
    assert_mean_is(draws, mean)
    assert_mean_is((draws - mean) ** 2, variance)
    np.testing.assert_allclose(model.predict_distance(A, B).std, np.sqrt(variance))
    np.testing.assert_allclose(mean, np.einsum("ni,ij,nj->n", A - B, model.posterior_.mean, A - B))


def test_an_indefinite_mean_is_tapered_for_queries_and_kept_in_the_backends_posterior():
    model = BLMNN(lambda problem, key: DenseGaussian(np.diag([1.0, -1]), np.eye(3)), calibrate=False)
    X, y = blobs(60, 2)
    distances = model.fit(X, y).predict_distance(X[:30], X[30:])
    assert np.linalg.eigvalsh(model.backend_posterior_.mean)[0] < 0
    np.testing.assert_allclose(model.posterior_.mean, model.get_mahalanobis_matrix(), atol=1e-9)
    assert (distances.std > 0).all() and distances.sample(50, random_state=0).min() >= 0


@pytest.mark.parametrize("size", [0.01, 0.3, 3.0])
def test_a_spread_on_the_root_has_its_stated_moments_and_only_metrics(size):
    rng, factor = np.random.default_rng(0), np.diag([2.0, 1, 0.3, 0.1])
    variances = size**2 * random_symmetric(5, 2) ** 2 * (1 - np.eye(5))
    given = StructuredGaussian(np.eye(5), variances, size * rng.normal(size=(5, 3)))
    spread, (a, b) = on_the_root(given, factor), rng.normal(size=(2, 6, 4))
    draws = spread.sample(5 * N_DRAWS, rng)
    assert np.linalg.eigvalsh(draws).min() > -1e-9 and spread.freedom
    of_a, of_b = (np.einsum("ni,sij,nj->sn", q, draws - factor**2, q) for q in (a, b))
    assert_mean_is(draws, factor**2)
    assert_mean_is(of_a**2, spread.variance(a))
    assert_mean_is(of_a * of_b, spread.covariance(a, b))


def test_a_spread_far_from_indefinite_keeps_its_variances():
    rng, variances = np.random.default_rng(0), 1e-4 * random_symmetric(3, 2) ** 2 * (1 - np.eye(3))
    given = StructuredGaussian(np.diag([3.0, 2, 1]), variances, 0.01 * rng.normal(size=(3, 3)))
    a = rng.normal(size=(20, 3))
    np.testing.assert_allclose(
        on_the_root(given, np.sqrt(given.mean)).variance(a), given.variance(a), rtol=0.01
    )


def test_later_changes_to_the_input_do_not_reach_a_result(model):
    rows = A.copy()
    distances = model.predict_distance(rows, B)
    before = distances.interval()
    rows[:] = 0
    np.testing.assert_array_equal(distances.interval(), before)


def test_map_names_a_backend_with_a_posterior():
    model = BLMNN("map").fit(*blobs(150, 5))
    assert model.kneighbors(Q)[1].shape == (10, 5) and not hasattr(model, "posterior_")
    for query in (
        lambda: model.predict_distance(A, B),
        lambda: model.prob_closer(Q, A, B),
        lambda: model.neighbor_proba(Q),
        lambda: model.posterior_,
    ):
        with pytest.raises(ValueError, match="inference='laplace'"):
            query()
