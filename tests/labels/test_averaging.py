"""The average over what the noise could be, and when a label is changed."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_breast_cancer
from toys import blobs

from bayesdml import BLMNN
from bayesdml.cli import main
from bayesdml.evaluation import flip_labels
from bayesdml.labels.averaging import Stack
from bayesdml.labels.stacking import USUAL_WEIGHTS, Scores

N_ROWS, N_CLASSES = 400, 3
PRIOR = stats.multivariate_normal(np.r_[USUAL_WEIGHTS[3], 0, 0, 0], np.diag([1 / 40] * 3 + [1 / 8] * 3))


@pytest.fixture(scope="module")
def stack():
    values = 1.5 * np.random.default_rng(0).normal(size=(3, N_ROWS, N_CLASSES))
    candidates = np.tile(np.arange(N_CLASSES), (N_ROWS, 1))
    return Stack.usual(Scores(candidates, values), 1.0)


def class_proba(stack, parameters):
    return softmax(np.tensordot(parameters[:3], stack.scores.values, 1) + parameters[3:], axis=1)


def test_the_stack_and_its_evidence_equal_an_optimiser_and_importance_sampling(stack):
    rng, gaps = np.random.default_rng(1), []
    truth = (np.log(stack.prior()) + rng.gumbel(size=(N_ROWS, N_CLASSES))).argmax(axis=1)
    is_given = np.eye(N_CLASSES, dtype=bool)[flip_labels(truth, 0.2, random_state=0)]
    for rate in (0.02, 0.2, 0.45):
        likelihood = np.where(is_given, 1 - rate, rate / 2)

        def log_joint(parameters, likelihood=likelihood):
            each = (class_proba(stack, parameters) * likelihood).sum(axis=1)
            return np.log(each).sum() + PRIOR.logpdf(parameters)

        found, evidence = stack.fitted(likelihood)
        best = optimize.minimize(lambda each: -log_joint(each), found.parameters)
        np.testing.assert_allclose(found.prior(), class_proba(stack, found.parameters))
        assert log_joint(found.parameters) > -best.fun - 0.1
        proposal = stats.multivariate_normal(best.x, PRIOR.cov / [[3], [3], [3], [1], [1], [1]], seed=0)
        logs = [log_joint(each) - proposal.logpdf(each) for each in proposal.rvs(1500)]
        gaps.append(evidence - logsumexp(logs))
    assert np.ptp(gaps) < 1  # only differences count, and the curvature alone makes them several nats


@pytest.mark.parametrize("seed", range(3))
def test_flips_between_two_clear_classes_are_claimed_on_every_draw(seed):
    X, y = load_breast_cancer(return_X_y=True)
    given = flip_labels(y, 0.2, random_state=seed + 5)
    model = BLMNN("map").fit(X, given)
    assert np.mean(model.mislabel_proba_[given != y] > 0.5) > 0.8
    assert np.sum(model.inferred_labels_ != y) < 0.3 * np.sum(given != y)


def test_the_top_suspects_between_overlapping_classes_are_as_sure_as_they_are_right():
    gaps = []
    for seed in range(4):
        X, y = blobs(1000, 4, 2, separation=1.0, seed=seed)
        given = flip_labels(y, 0.2, random_state=seed)
        proba = BLMNN("map").fit(X, given).mislabel_proba_
        top = np.argsort(-proba)[:100]
        gaps.append(proba[top].mean() - np.mean((given != y)[top]))
    assert abs(np.mean(gaps)) < 0.1 and np.abs(gaps).max() < 0.25


def test_a_few_flips_in_a_skewed_table_are_not_hidden_by_the_learners_floors():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(3000, 3)), rng.random((3000, 3)) < 0.4])
    y = (X @ [1.3, 0.8, 0, 3, 1, 0] + rng.logistic(size=3000) > 3.8).astype(int)
    given = flip_labels(y, 0.05, random_state=0)
    proba = BLMNN("map").fit(X, given).mislabel_proba_
    top = np.argsort(-proba)[:50]
    assert proba[top].mean() == pytest.approx(np.mean((given != y)[top]), abs=0.15)


@pytest.mark.filterwarnings("ignore:The features do not tell")
@pytest.mark.parametrize("seed", [2, 5])
def test_right_labels_of_barely_separated_classes_are_no_sure_suspects(seed):
    X, y = blobs(1000, 4, 2, separation=0.25, seed=seed)
    model = BLMNN("map").fit(X, y)
    assert model.mislabel_proba_.max() < 0.9 and (model.inferred_labels_ == y).all()


@pytest.mark.parametrize("seed", range(3))
def test_right_labels_of_a_rare_class_that_overlaps_are_kept(seed):
    rng, y = np.random.default_rng(seed), (np.arange(900) < 80).astype(int)
    model = BLMNN("map").fit(rng.normal(size=(900, 3)) + 0.9 * y[:, None], y)
    assert np.sum(model.inferred_labels_ != y) <= 2 and model.mislabel_proba_.max() < 0.9


@pytest.mark.parametrize("n_classes", [2, 3])
def test_one_glaring_error_among_many_right_labels_is_mended(n_classes):
    X, y = blobs(600, 4, n_classes, separation=6)
    given = np.r_[(y[0] + 1) % n_classes, y[1:]]
    np.testing.assert_array_equal(BLMNN("map").fit(X, given).inferred_labels_, y)


def grades(n_rows=800):
    """Ordered classes, each of which overlaps its neighbours almost wholly."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, np.digitize(X[:, 0] + rng.normal(size=n_rows), [-1.4, 0, 1.4])


@pytest.mark.parametrize("rate", [0.05, 0.2])
def test_labels_do_not_get_worse_where_errors_look_like_overlap(rate):
    X, y = grades()
    given = flip_labels(y, rate, kind="pair", random_state=0)
    assert np.sum(BLMNN("map").fit(X, given).inferred_labels_ != y) <= 1.1 * np.sum(given != y)


def test_rows_that_are_equal_by_chance_are_no_proof_of_noise():
    rng = np.random.default_rng(0)
    X = rng.integers(12, size=(500, 3)).astype(float)
    y = (X[:, 0] - 5.5 + 2 * rng.logistic(size=500) > 0).astype(int)
    assert pd.Series(y).groupby(list(X.T)).nunique().gt(1).sum() > 10
    assert BLMNN("map").fit(X, y).noise_rate_interval_[0] < 0.02


def test_a_suspect_that_is_not_changed_still_gets_a_suggestion(tmp_path):
    X, y = blobs(300, 2, 2, separation=0.6, seed=1)
    table, suspects, corrected = (str(tmp_path / f"{name}.csv") for name in "tsc")
    pd.DataFrame(X, columns=["a", "b"]).assign(y=flip_labels(y, 0.1, random_state=0)).to_csv(
        table, index=False
    )
    assert main(["audit", table, "--label", "y", "-o", suspects, "--corrected", corrected]) == 0
    doubted = pd.read_csv(suspects).query("mislabel_proba > 0.5")
    assert len(doubted) and (doubted["suggested_label"] != doubted["given_label"]).all()
    assert pd.read_csv(corrected)["label_change"].count() < len(doubted)


def test_errors_towards_look_alikes_are_mended_where_errors_at_random_bear_them_out():
    rng, y = np.random.default_rng(0), np.arange(1000) % 10
    X = rng.normal(size=(1000, 60)) + 0.3 * rng.normal(size=(10, 60))[y]
    slips = np.where(rng.random(1000) < 0.5, y ^ 1, (y + rng.integers(1, 10, 1000)) % 10)
    given = np.where(rng.random(1000) < 0.4, slips, y)
    assert np.sum(BLMNN("map").fit(X, given).inferred_labels_ != y) < 0.75 * np.sum(given != y)
