import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from toys import blobs, random_symmetric, small_problem

from bayesdml import BLMNN
from bayesdml.evidence.base import Design
from bayesdml.evidence.classes import from_neighbourhoods, weighed
from bayesdml.features.principal import neighbour_unit
from bayesdml.numerics import brute, index, neighbours
from bayesdml.numerics.comparisons import edges
from bayesdml.numerics.symmetric import pack, pack_outer, tapered_factor, unpack


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.integers(1, 9), st.integers(0, 1000))
def test_packing_keeps_matrices_and_inner_products(n_dims, seed):
    first, second = random_symmetric(n_dims, seed), random_symmetric(n_dims, seed + 1)
    np.testing.assert_allclose(unpack(pack(first)), first)
    assert pack(first) @ pack(second) == pytest.approx((first * second).sum())
    np.testing.assert_allclose(pack_outer(second[:1])[0], pack(np.outer(second[0], second[0])))


def test_tapering_zeroes_the_negative_eigenvalues():
    axes = np.linalg.qr(random_symmetric(4))[0]
    root = tapered_factor(axes @ np.diag([2, 0.5, -1, -3]) @ axes.T)
    np.testing.assert_allclose(root.T @ root, axes @ np.diag([2, 0.5, 0, 0]) @ axes.T, atol=1e-12)


@pytest.mark.parametrize(("n_rows", "scale"), [(9, 1), (300, 1), (1500, 1), (1500, 1e3), (5000, 1)])
def test_searches_match_brute_force(n_rows, scale):
    X, y = blobs(n_rows, 5)
    X, y[:2] = X * scale, 3
    distances, same = cdist(X, X, "sqeuclidean"), y[:, None] == y
    np.fill_diagonal(distances, np.inf)
    for found, allowed in [
        (neighbours.nearest(X, 10), True),
        (neighbours.nearest_of_same_class(X, y, 10), same),
        (neighbours.nearest_of_other_class(X, y, 10), ~same),
    ]:
        candidates = np.pad(np.where(allowed, distances, np.inf), ((0, 0), (0, 10)), constant_values=np.inf)
        expected = np.sort(np.partition(candidates, 10, axis=1)[:, :10], axis=1)
        np.testing.assert_allclose(np.take_along_axis(candidates, found, 1), expected, atol=1e-4 * scale**2)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X,
        lambda X: X + 1e4 * (np.arange(len(X)) % 2)[:, None],
        lambda X: 1.0 * (X > 0),
        lambda X: np.where(np.arange(len(X))[:, None] % 3, X[0], X),
        lambda X: X * np.exp(X[:, :1]),
    ],
    ids=["plain", "remote clusters", "ties", "mostly one row", "heavy tails"],
)
def test_the_graph_of_a_large_set_is_exact(monkeypatch, change):
    monkeypatch.setattr(brute, "FEWEST_ROWS", 1000)
    X = change(np.random.default_rng(0).normal(size=(1700, 6)))
    distances = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    found = neighbours.nearest(X, 20)
    assert np.diff(np.sort(found, axis=1), axis=1).all()
    expected = np.sort(distances, axis=1)[:, :20]
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_search_for_new_points_is_exact(n_rows):
    X, Q = blobs(n_rows, 5)[0], blobs(3000, 5, seed=1)[0]
    squared, found = neighbours.nearest_to(Q, X, 3)
    distances = cdist(Q, X, "sqeuclidean")
    np.testing.assert_array_equal(found, np.argsort(distances, axis=1)[:, :3])
    np.testing.assert_allclose(squared, np.take_along_axis(distances, found, 1))


@pytest.mark.parametrize("n_classes", [3, 100, 3000])
def test_the_index_finds_nearly_all_true_neighbours(monkeypatch, n_classes):
    X, y = blobs(3000, 12, n_classes, separation=1)
    y[:100] = 0  # a large class among the small ones
    exact = neighbours.nearest_of_other_class(X, y, 10)
    monkeypatch.setattr(index, "EXACT_LIMIT", 1000)
    found = neighbours.nearest_of_other_class(X, y, 10)
    assert 0.8 < (found[:, :, None] == exact[:, None]).any(axis=1).mean() < 1
    assert ((y[found] != y[:, None]) | (found < 0)).all()


def test_a_missing_index_library_is_named(monkeypatch):
    monkeypatch.setattr(index, "find_spec", lambda name: None)
    monkeypatch.setattr(index, "EXACT_LIMIT", 50)
    with pytest.warns(UserWarning, match="faiss-cpu"):
        assert "faiss-cpu" in str(BLMNN("map").fit(*blobs()).diagnose())


def test_the_unit_is_the_neighbour_distance_and_ignores_repeats():
    X, rng = blobs(200, 8)[0], np.random.default_rng(0)
    expected = np.sqrt(np.sort(cdist(X, X, "sqeuclidean"), axis=1)[:, 1:6].mean())
    assert neighbour_unit(X, rng) == pytest.approx(expected)
    assert neighbour_unit(np.repeat(X, 7, axis=0), rng) == pytest.approx(expected)


def test_triplets_respect_labels_and_carry_their_confidence():
    X, y = blobs(60)
    y[:5], confidence = -1, np.linspace(0.5, 1, 60)
    indices, weights = from_neighbourhoods(X, y, confidence, 2, 3).to_indices()
    anchor, target, impostor = y[indices].T
    assert len(indices) == 55 * 6 and indices.min() == 5
    assert (anchor == target).all() and (anchor != impostor).all()
    np.testing.assert_allclose(weights, confidence[indices].prod(axis=1), rtol=1e-6)


def test_dropping_keeps_exactly_the_violated_triplets():
    problem = small_problem()
    indices = problem.triplets.to_indices()[0]
    a, b = edges(problem.rows, indices)
    violated = 1 + (a**2).sum(axis=1) - (b**2).sum(axis=1) > 0
    assert 0 < violated.mean() < 1
    kept = weighed(Design(weight=1.0, drop_satisfied=True), problem.rows, problem.triplets).to_indices()[0]
    np.testing.assert_array_equal(kept, indices[violated])


def test_the_index_finds_impostors_for_rows_deep_inside_large_classes(monkeypatch):
    X, y = blobs(3000, 4, separation=50)
    monkeypatch.setattr(index, "EXACT_LIMIT", 1000)
    found = neighbours.nearest_of_other_class(X, y, 10)
    assert found.min() >= 0 and (y[found] != y[:, None]).all()
