import itertools
import math

import numpy as np
import pytest
from scipy import sparse

from bayesdml import theory
from bayesdml.inference.paper import run_algorithm_1
from bayesdml.inference.problem import Problem
from bayesdml.numerics.comparisons import Triplets

LOSS = {"lipschitz": 2.0, "max_loss": 5.0, "delta": 2 / math.e**2}  # so sqrt(2 ln(2 / delta)) is 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, lambda X: X + 1e8])
def test_noisy_triplets_match_the_definition(form):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 20)), rng.choice(["a", "b", "c"], 40)
    squared = ((X[:, None] - X) ** 2).sum(axis=2)
    expected = [
        [i, j, k]
        for i in range(40)
        for j, k in itertools.permutations(sorted(np.argsort(squared[i])[1:7]), 2)
        if y[i] == y[j] != y[k] and squared[i, j] - squared[i, k] >= 3
    ]
    assert len(expected) > 10
    assert theory.label_noisy_triplets(form(X), y, threshold=3, n_neighbors=6).tolist() == expected


def test_a_gap_equal_to_the_threshold_counts_and_a_smaller_one_does_not():
    X, y = [[0, 0, 0], [1, 1, 1], [-1, -1, 0]], [0, 0, 1]
    assert theory.label_noisy_triplets(X, y, threshold=1).tolist() == [[0, 1, 2]]
    assert theory.label_noisy_triplets(X, y, threshold=1.001).shape == (0, 3)


@pytest.mark.parametrize(("prior_size", "step_size"), [(0.0, 1.0), (1.0, 2 / 3)])
def test_no_step_of_algorithm_1_exceeds_the_step_bound(prior_size, step_size):
    rng, shares = np.random.default_rng(0), []
    for length in np.geomspace(0.01, 100, 25):
        rows = length * rng.normal(size=(3, 2))
        start, prior = (np.sign(m + m.T) for m in rng.normal(size=(2, 2, 2)))
        many = Triplets.from_indices(np.array([[0, 1, 2]]), 1e15)
        problem = Problem(rows, many, prior_size * prior, 1.0, start)
        moved = run_algorithm_1(problem, np.zeros((1, 1), int), np.array([step_size])).mean - start
        a, b = rows[0] - rows[1:]
        norm = np.linalg.norm(np.outer(a, a) - np.outer(b, b))
        shares.append(np.linalg.norm(moved) / theory.step_influence_bound(norm, n_parameters=4, max_entry=1))
    assert 0.6 < max(shares) <= 1


def test_the_influence_bound_is_the_step_bound_at_the_shortest_noisy_triplet():
    size = {"n_parameters": 9, "max_entry": 2.0}
    shortest = 1.5 / (3 * 2.0)  # Lemma 1
    beta = theory.influence_bound(100, threshold=1.5, training_constant=5, **size)
    assert beta == pytest.approx(5 / 100 * theory.step_influence_bound(shortest, **size))
    assert beta == pytest.approx(1.2)


def test_generalization_bounds_match_hand_calculations():
    noisy = theory.generalization_bound(0.5, 125, 0.2, threshold=3, noise_cost=4, **LOSS)
    assert noisy == pytest.approx(0.5 + 1.2 + 1 + 1)
    assert theory.lmnn_generalization_bound(0.5, 400, radius=30, **LOSS) == pytest.approx(0.5 + 6 + 0.5)


def test_without_noise_the_two_bounds_agree_and_with_it_more_data_leaves_a_floor():
    clean = theory.generalization_bound(0.1, 50, 0, threshold=3, noise_cost=4, **LOSS)
    assert clean == pytest.approx(theory.lmnn_generalization_bound(0.1, 50, radius=3, **LOSS))
    assert theory.generalization_bound(0, 10**18, 0.5, threshold=3, noise_cost=4, **LOSS) == pytest.approx(4)


def test_the_sample_complexity_is_where_the_generalization_bound_meets_epsilon():
    # Eq. 20's slack on clean data is 22 / sqrt(n), so n = 22^2 / epsilon^2.
    count = theory.sample_complexity(0.3, 0.05, noise_cost=4, scale=22**2, exponent=2)
    bound = theory.generalization_bound(0, math.ceil(count), 0.05, threshold=3, noise_cost=4, **LOSS)
    assert 0.3 - 1e-5 < bound <= 0.3


def test_no_sample_is_enough_beyond_the_tolerable_noise():
    constants = {"noise_cost": 0.9, "scale": 1, "exponent": 2}
    assert theory.sample_complexity(0.1, 0.099, **constants) < math.inf
    assert theory.sample_complexity(0.1, 0.101, **constants) == math.inf
    assert theory.sample_complexity(1e-9, 0, noise_cost=0, scale=1, exponent=100) == math.inf


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: theory.label_noisy_triplets(np.eye(3), [0, 0, 1], threshold=0), "threshold"),
        (lambda: theory.label_noisy_triplets(np.eye(3), [0, 1], threshold=1), "one label per row"),
        (lambda: theory.label_noisy_triplets(np.eye(3) * np.nan, [0, 0, 1], threshold=1), "NaN"),
        (lambda: theory.step_influence_bound(0, n_parameters=4, max_entry=1), "triplet_norm"),
        (lambda: theory.generalization_bound(0, 9, 30, threshold=1, noise_cost=1, **LOSS), "noise_level"),
        (lambda: theory.lmnn_generalization_bound(0, 0, radius=1, **LOSS), "n_triplets"),
        (lambda: theory.sample_complexity(-1, 0, noise_cost=1, scale=1, exponent=1), "epsilon"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
