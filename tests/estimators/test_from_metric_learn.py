"""What the migration page computes is what metric-learn's methods of those names are defined to give."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from paths import ROOT
from scipy.spatial.distance import pdist

PAGE = ROOT / "docs" / "from-metric-learn.md"


@pytest.fixture(scope="module")
def page():
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), names)
    return SimpleNamespace(**names)


def test_pairs_and_triplets_are_predicted(page):
    np.testing.assert_array_equal(page.rows[page.index], page.tuples)
    assert page.score > 0.95 and np.mean(page.predicted == page.y_valid) > 0.9
    assert page.share_right > 0.95 and np.mean((page.proba > 0.5) == (page.verdicts == 1)) > 0.99


def test_each_strategy_finds_the_best_of_all_thresholds(page):
    distances, is_same = -page.decision, page.y_valid == 1

    def merits(accepted):
        tpr, tnr, precision = (
            accepted[is_same].mean(),
            1 - accepted[~is_same].mean(),
            is_same[accepted].mean(),
        )
        f_1 = 2 * precision * tpr / (precision + tpr)
        return [np.mean(accepted == is_same), f_1, tpr * (tnr >= 0.95), tnr * (tpr >= 0.95)]

    best = np.max([merits(distances <= cut) for cut in distances], axis=0)
    np.testing.assert_allclose(np.diag([merits(distances <= cut) for cut in page.thresholds.values()]), best)
    assert merits(page.model.predict_pairs(page.X[page.valid]))[2] == best[2]


def test_a_firm_prior_keeps_the_given_metric(page):
    np.testing.assert_allclose(pdist(page.nearby.transform(page.X)), pdist(page.X @ page.L.T), rtol=0.05)
