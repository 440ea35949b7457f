"""A column's relevance is its share of what separates, so noise has none."""

import numpy as np
import pandas as pd
import pytest
from judged import TRIPLETS, X
from sklearn.datasets import load_wine, make_circles

from bayesdml import BLMNN

slow = pytest.mark.slow


def with_noise(rows):
    return np.hstack([rows, np.random.default_rng(1).normal(size=(len(rows), 10))])


WINE, CIRCLES = load_wine(return_X_y=True), make_circles(400, noise=0.1, factor=0.4, random_state=0)
CASES = [
    pytest.param({}, WINE[0], {"y": WINE[1]}, id="labels"),
    pytest.param({"inference": "map"}, WINE[0], {"y": WINE[1]}, id="a point estimate"),
    pytest.param({"n_components": 2}, WINE[0], {"y": WINE[1]}, id="components"),
    pytest.param({"kernel": "rbf"}, 3 * CIRCLES[0], {"y": CIRCLES[1]}, id="rbf", marks=slow),
    pytest.param({}, X[:, :2], {"triplets": TRIPLETS}, id="judgements", marks=slow),
    pytest.param({"prior": "horseshoe"}, WINE[0], {"y": WINE[1]}, id="horseshoe", marks=slow),
]


@pytest.mark.parametrize(("settings", "rows", "evidence"), CASES)
def test_columns_of_noise_are_not_called_relevant(settings, rows, evidence):
    table = BLMNN(**settings).fit(with_noise(rows), **evidence).feature_relevance_
    real, noise = table[:-10], table[-10:]
    assert (noise["lower"] > 0.001).sum() <= 1
    assert real["relevance"].sum() > 0.85 and real["lower"].max() > 0.05
    assert table["relevance"].sum() == pytest.approx(1, abs=0.02)


def test_shares_are_those_of_the_literal_sum_over_pairs():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    rows = rng.normal(size=(400, 3)) + np.outer(y, [3, 2, 0])
    model = BLMNN("map").fit(rows, y)
    a, is_alike = rows[:, None] - rows, (y[:, None] == y)[~np.eye(400, dtype=bool)]
    parts = (a * (a @ model.get_mahalanobis_matrix()))[~np.eye(400, dtype=bool)]
    expected = parts[~is_alike].mean(axis=0) - parts[is_alike].mean(axis=0)
    np.testing.assert_allclose(model.feature_relevance_["relevance"], expected / expected.sum(), atol=0.01)


def test_a_mixed_table_is_reported_by_its_own_columns():
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    shade = np.array(["red", "green", "blue"])[np.where(rng.random(300) < 0.9, y, rng.integers(3, size=300))]
    table = pd.DataFrame(
        {"size": rng.normal(size=300), "shade": shade, "town": rng.choice(list("abcd"), 300)}
    )
    found = BLMNN().fit(table, y).feature_relevance_
    assert found.index.tolist() == ["size", "shade", "town"] and found.loc["shade", "lower"] > 0.9
