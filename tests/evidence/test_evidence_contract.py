"""What every kind of evidence must do."""

import numpy as np
import pytest
from toys import blobs

from bayesdml.evidence.base import Design
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.registry import JUDGEMENTS, read_evidence
from bayesdml.features.screening import Relations
from bayesdml.features.space import Mapped, WorkingSpace
from bayesdml.labels.stage import infer_classes
from bayesdml.models import Hinge
from bayesdml.numerics.comparisons import as_triplets, euclidean_gaps

X, Y = blobs(90, 4, separation=4)
X = X - X.mean(axis=0)
_ASKED = np.random.default_rng(0).random((1500, 90)).argsort()[:, :3]
TRIPLETS = _ASKED[(Y[_ASKED[:, 0]] == Y[_ASKED[:, 1]]) & (Y[_ASKED[:, 0]] != Y[_ASKED[:, 2]])]
PAIRS = {"similar": TRIPLETS[:, :2], "dissimilar": TRIPLETS[:, ::2]}
RATINGS = {"pairs": np.vstack([*PAIRS.values()]), "ratings": np.repeat([5, 1], len(TRIPLETS))}
EXAMPLES = {
    "y": {"y": Y},
    "answers": {"answers": np.c_[Y, Y]},
    "triplets": {"triplets": TRIPLETS},
    "quadruplets": {"quadruplets": TRIPLETS[:, [0, 1, 0, 2]]},
    "similar": PAIRS,
    "dissimilar": PAIRS,
    "odd_one_out": {"odd_one_out": TRIPLETS},
    "rankings": {"rankings": TRIPLETS},
    "pairs": RATINGS,
    "ratings": RATINGS,
}


def weighted_gaps(evidence, rows, columns):
    """Return, for each comparison made among the rows, how much further its near pair is in the columns."""
    if isinstance(evidence, Judgements):
        columns, triplets = as_triplets(columns, evidence.trials)
    else:
        classes = infer_classes(evidence, rows, rows, Relations.none(len(rows)), 0, False)[0]
        space = WorkingSpace(0 * rows[0], np.eye(rows.shape[1]), rows.shape[1])
        triplets = classes.comparisons(Mapped(space, rows, rows), Hinge(), Design(), None)
    assert np.isfinite(triplets.weights).all() and triplets.weights.min() >= 0 < triplets.weights.sum()
    return triplets.weights * euclidean_gaps(columns, triplets)


@pytest.fixture(params=["y", "answers", *JUDGEMENTS])
def evidence(request):
    return read_evidence(len(X), None, None, **EXAMPLES[request.param])


def test_comparisons_favour_the_columns_that_matter(evidence):
    useful, noise = (weighted_gaps(evidence, X, X[:, some]).sum() for some in ([0, 1], [2, 3]))
    assert useful < -5 * abs(noise)


def test_a_subset_is_numbered_in_its_own_order(evidence):
    part = np.random.default_rng(1).permutation(len(X))[:60]
    gaps = weighted_gaps(evidence.subset(part), X[part], np.eye(3)[Y[part]])
    assert gaps.min() < 0 == gaps.max(initial=0)


def test_its_scorer_prefers_the_columns_that_matter(evidence):
    scorer = evidence.scorer(X, X.mean(axis=0), np.random.default_rng(0))
    assert scorer(np.array([1.0, 1, 0, 0])).mean() > scorer(np.array([0.0, 0, 1, 1])).mean()


def test_comparing_is_repeatable(evidence):
    np.testing.assert_array_equal(weighted_gaps(evidence, X, X), weighted_gaps(evidence, X, X))
