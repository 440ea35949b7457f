"""Every kind of posterior, and the queries built on it, against brute force over its draws."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from toys import blobs, random_symmetric, small_problem

from bayesdml import BLMNN
from bayesdml.inference import DenseGaussian, Draws, Paper
from bayesdml.posterior.gaussian import StructuredGaussian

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
    if kind != "paper":  # whose draws are a mixture of Gaussians
        assert_mean_is(of_a - of_b < 0.5, posterior.prob_below(a, b, np.full(6, 0.5)))
    if kind in ("dense", "structured"):
        assert_mean_is(of_a < posterior.quantiles(a, np.array([0.3]))[0], 0.3)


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
    np.testing.assert_allclose(model.transform(A), A @ model.components_.T)
    np.testing.assert_allclose(model.predict_distance(A, B).mean, squared)
    np.testing.assert_allclose(
        np.einsum("ni,ij,nj->n", A - B, model.get_mahalanobis_matrix(), A - B), squared
    )
    np.testing.assert_allclose(model.pair_distance(np.stack([A, B], axis=1)) ** 2, squared)
    np.testing.assert_allclose(model.pair_score(np.stack([A, B], axis=1)), -np.sqrt(squared))
    assert model.get_metric()(A[0], B[0], squared=True) == pytest.approx(squared[0])


def test_intervals_and_draws_describe_one_distribution(model):
    distances = model.predict_distance(A, B)
    draws, (lower, upper) = distances.sample(N_DRAWS, random_state=0), distances.interval(0.8)
    assert draws.shape == (N_DRAWS, 10) and draws.min() >= 0 and lower.min() >= 0
    assert_mean_is(draws > upper, 0.1)
    assert_mean_is(draws < lower, 0.1 * (lower > 0))
    assert_mean_is(draws > distances.mean + distances.std, 0.158655)


def test_pairs_share_each_drawn_metric(model):
    draws = model.predict_distance(A[[0, 0]], np.array([B[0], 2 * B[0] - A[0]])).sample(20, random_state=0)
    np.testing.assert_allclose(draws[:, 1], 4 * draws[:, 0])


def test_prob_closer_is_the_share_of_joint_draws(model):
    lengths = (model.predict_distance(Q, X).mean ** 0.5 for X in (A, B))
    near = Q + (B - Q) * (1.01 * np.divide(*lengths))[:, None]  # almost as far from Q as A is
    draws = model.predict_distance(np.vstack([Q, Q]), np.vstack([A, near])).sample(N_DRAWS, random_state=0)
    probability = model.prob_closer(Q, A, near)
    assert ((probability > 0.02) & (probability < 0.98)).any()
    positive = (draws > 0).all(axis=0).reshape(2, 10).all(axis=0)
    shares = (draws[:, :10] < draws[:, 10:]).mean(axis=0)
    np.testing.assert_allclose(shares[positive], probability[positive], atol=4.5 * 0.5 / np.sqrt(N_DRAWS))
    np.testing.assert_allclose(model.prob_closer(Q, near, A), 1 - probability, atol=1e-9)
    np.testing.assert_array_equal(model.prob_closer(Q, A, A), 0.5)


def test_kneighbors_matches_brute_force(model):
    distances, indices = model.kneighbors(Q, 4)
    expected = cdist(model.transform(Q), model.transform(TRAINING_ROWS))
    np.testing.assert_array_equal(indices, np.argsort(expected, axis=1)[:, :4])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :4])
    np.testing.assert_array_equal(model.kneighbors(Q, 4, return_distance=False), indices)


def test_neighbor_proba_matches_ranking_all_rows_under_each_draw():
    model = BLMNN().fit(*blobs(150, 5, separation=1.5))
    probabilities, indices = model.neighbor_proba(Q, 3, n_candidates=30, n_draws=2000)
    np.testing.assert_allclose(probabilities.sum(axis=1), 3)
    np.testing.assert_array_equal(model.neighbor_proba(Q, 3)[1], model.kneighbors(Q, 3)[1])
    matrices = (
        model.posterior_.sample(2000, random_state=1) - model.posterior_.mean + model.get_mahalanobis_matrix()
    )
    for query, found, listed in zip(Q, probabilities, indices, strict=True):
        offsets = TRAINING_ROWS - query
        nearest = np.argsort(((offsets @ matrices) * offsets).sum(axis=2), axis=1)[:, :3]
        shares = np.bincount(nearest.ravel(), minlength=150)[listed] / 2000
        np.testing.assert_allclose(found, shares, atol=4.5 * np.sqrt(2 * 0.25 / 2000))


@pytest.mark.filterwarnings("ignore:.*far outside what the fit saw")
@pytest.mark.parametrize("calibrate", [True, False])
def test_eq_15_matches_draws_of_the_matrix_in_the_users_units(calibrate):
    X, y = blobs(150, 5, separation=1.5)
    model = BLMNN(calibrate=calibrate, max_dims=4).fit(7 * X, y)
    draws = np.einsum("ni,sij,nj->sn", A - B, model.posterior_.sample(N_DRAWS, random_state=0), A - B)
    mean, variance = model.posterior_.moments(A - B)
    assert_mean_is(draws, mean)
    assert_mean_is((draws - mean) ** 2, variance)
    np.testing.assert_allclose(model.predict_distance(A, B).std, np.sqrt(variance))
    np.testing.assert_allclose(mean, np.einsum("ni,ij,nj->n", A - B, model.posterior_.mean, A - B))


def test_an_indefinite_mean_is_tapered_for_queries_and_kept_in_the_posterior():
    model = BLMNN(lambda problem, key: DenseGaussian(np.diag([1.0, -1]), np.eye(3)), calibrate=False)
    X, y = blobs(60, 2)
    distances = model.fit(X, y).predict_distance(X[:30], X[30:])
    assert np.linalg.eigvalsh(model.posterior_.mean)[0] < 0
    assert distances.mean.min() >= 0 and distances.interval(0.99)[0].min() == 0
    assert distances.sample(50, random_state=0).min() == 0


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
