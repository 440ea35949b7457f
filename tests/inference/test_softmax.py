"""The softmax likelihood and its fast path, against a literal transcription, the NumPyro model and NUTS."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpyro import handlers
from scipy.special import softmax

from bayesdml import BLMNN
from bayesdml.evidence.classes import Classes, pools_of_classes
from bayesdml.evidence.matches import Matches, pools_of_matches
from bayesdml.inference import NUTS
from bayesdml.inference.choice_pass import ChoicePass, Scalars
from bayesdml.models.likelihoods import Logistic, Softmax
from bayesdml.models.model import Model
from bayesdml.models.registry import resolve_prior
from bayesdml.numerics.comparisons import ALTERNATIVE, CHOSEN, Trials
from bayesdml.numerics.symmetric import angle_terms, quadratic_form

N_ROWS, N_DIMS, SCALARS = 24, 4, Scalars(scale=1.7, lapse_rate=0.1, threshold=2.5)
KINDS = ("classes", "matches", "triplets", "pairs")


def case(kind):
    rng = np.random.default_rng(KINDS.index(kind))
    rows, root = rng.normal(size=(N_ROWS, N_DIMS)), rng.normal(size=(N_DIMS, N_DIMS)) / 3
    asked, weights = rng.random((30, N_ROWS)).argsort()[:, :3], rng.uniform(0.5, 2, 30)
    comparisons = {
        "classes": lambda: pools_of_classes(Classes(np.arange(N_ROWS) % 5, weights[:N_ROWS], None), rng),
        "matches": lambda: pools_of_matches(Matches(asked[:9, :2], weights[:9], N_ROWS), rng),
        "triplets": lambda: Trials(asked[:, [[0, 1], [0, 2]]], rng.integers(2, size=(30, 1)), weights, {}),
        "pairs": lambda: Trials(asked[:, None, :2], rng.integers(2, size=(30, 1)), weights, {}),
    }[kind]()
    return rows, comparisons, root @ root.T + 0.1 * np.eye(N_DIMS)


def literal_loss(rows, comparisons, matrix, scalars, is_angular):
    if is_angular:
        rows = rows / np.sqrt(quadratic_form(rows, matrix))[:, None]

    def distance(i, j):
        return scalars.scale * (rows[i] - rows[j]) @ matrix @ (rows[i] - rows[j])

    def log_chances(distances):
        shares = softmax(-np.array(distances))
        return np.log(scalars.lapse_rate / len(shares) + (1 - scalars.lapse_rate) * shares)

    total = 0.0
    if isinstance(comparisons, Trials):
        for pairs, (answer,), weight in zip(*comparisons[:3], strict=True):
            options = [scalars.threshold] * (len(pairs) == 1) + [distance(*pair) for pair in pairs]
            total += weight * log_chances(options)[answer]
        return -total
    for anchors, options, roles, weights in zip(*comparisons, strict=True):
        for anchor, own, weight in zip(anchors, roles, weights, strict=True):
            logs = log_chances([distance(anchor, option) for option in options[own != 0]])
            total += weight * logs[own[own != 0] == CHOSEN].mean()
    return -total


@pytest.mark.parametrize("is_angular", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_pass_has_the_literal_loss_and_its_gradients(kind, is_angular):
    rows, comparisons, matrix = case(kind)
    loss, of_matrix, of_scalars = ChoicePass(rows, comparisons, is_angular).loss(matrix, SCALARS)
    turn, step = np.cov(rows.T) - np.eye(N_DIMS), 1e-6

    def slope(along_matrix, along_scalars):
        up, down = (
            literal_loss(
                rows,
                comparisons,
                matrix + sign * step * along_matrix,
                Scalars(*(np.array(SCALARS) + sign * step * along_scalars)),
                is_angular,
            )
            for sign in (1, -1)
        )
        return (up - down) / (2 * step)

    assert loss == pytest.approx(literal_loss(rows, comparisons, matrix, SCALARS, is_angular), rel=1e-5)
    assert np.sum(of_matrix * turn) == pytest.approx(slope(turn, 0), rel=2e-3, abs=1e-4)
    assert of_scalars == pytest.approx([slope(0, each) for each in np.eye(3)], rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("is_angular", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_the_numpyro_model_has_the_literal_likelihood(kind, is_angular):
    rows, comparisons, matrix = case(kind)
    model = Model(resolve_prior(lambda n_dims: matrix), Softmax(), is_angular=is_angular)
    with jax.enable_x64(True), handlers.trace() as trace, handlers.substitute(data=SCALARS._asdict()):
        model(rows, jax.tree.map(jax.numpy.asarray, comparisons), matrix, 1.0)
        found = -float(trace["answer"]["fn"].log_factor.sum())
    scalars = SCALARS._replace(scale=quadratic_form(rows, matrix).mean() if is_angular else 1.0)
    assert found == pytest.approx(literal_loss(rows, comparisons, matrix, scalars, is_angular), rel=1e-6)


def test_with_two_options_it_is_the_logistic():
    near, far = np.array([0.3, 4.0]), np.array([2.0, 1.0])
    expected = np.log(0.1 + 0.8 * softmax([-near, -far], axis=0)[0])
    for likelihood in (Softmax, Logistic):
        np.testing.assert_allclose(likelihood(lapse_rate=0.2)(near, far), expected, rtol=1e-6)


def test_rows_that_matches_join_are_not_each_others_alternatives():
    chain = [[0, 1], [2, 1], [2, 3], [4, 5], [6, 7]]
    (anchors,), (options,), (roles,), _ = pools_of_matches(
        Matches.read(9, similar=chain), np.random.default_rng(0)
    )
    offered = {
        (anchor, *options[own == CHOSEN]): set(options[own == ALTERNATIVE])
        for anchor, own in zip(anchors, roles, strict=True)
    }
    assert offered == {
        (0, 1): {5, 7, 8},
        (2, 1): {5, 7, 8},
        (2, 3): {5, 7, 8},
        (4, 5): {1, 3, 7, 8},
        (6, 7): {1, 3, 5, 8},
    }


def test_many_matches_meet_a_sample_of_the_alternatives():
    pairs = np.arange(10_000).reshape(-1, 2)
    pools = pools_of_matches(Matches.read(10_000, similar=pairs), np.random.default_rng(0))
    assert pools.options.shape[1] <= 600
    assert sorted(pools.pairs_at(np.flatnonzero(pools.weights)).tolist()) == pairs.tolist()


def test_an_angle_moves_with_the_matrix_as_its_terms_say():
    rng = np.random.default_rng(0)
    x, y = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in rng.normal(size=(2, 20, 5)))
    change = 1e-6 * np.cov(rng.normal(size=(5, 4)))

    def squared_distances(matrix):
        first, second = (each / np.sqrt(quadratic_form(each, matrix))[:, None] for each in (x, y))
        return quadratic_form(first - second, matrix)

    a, b = angle_terms(x - y, y, before := squared_distances(np.eye(5)))
    moved = squared_distances(np.eye(5) + change) - before
    np.testing.assert_allclose(quadratic_form(a, change) - quadratic_form(b, change), moved, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [None, "angular"])
def test_the_laplace_posterior_is_close_to_nuts(kernel):
    rng = np.random.default_rng(0)
    X = np.tile(rng.normal(size=(150, 4)), (2, 1)) + rng.normal(size=(300, 4)) * [0.15, 0.2, 0.3, 0.45]
    fast = BLMNN(kernel=kernel, calibrate=False).fit(X, similar=np.arange(300).reshape(2, -1).T)
    problem = replace(fast.problem_, progress=False)
    exact = NUTS(num_chains=2, num_warmup=300, num_samples=500)(problem, jax.random.key(0))
    differences = problem.rows[:100] - problem.rows[50:150]
    mean, std = quadratic_form(differences, exact.mean), np.sqrt(exact.variance(differences))
    errors = np.abs(quadratic_form(differences, fast.backend_posterior_.mean) - mean) / std
    widths = np.sqrt(fast.backend_posterior_.variance(differences)) / std
    assert not exact.report.problems
    assert np.median(errors) < 0.6
    # Its entries off the diagonal are independent, so single distances are further off than the usual one.
    assert np.median(widths) == pytest.approx(1, abs=0.15) and np.abs(np.log(widths)).max() < np.log(2)
