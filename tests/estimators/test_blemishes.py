"""What real data has: copies, related rows, extreme values, skew, overlap and ties."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from scipy.spatial.distance import cdist, pdist
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GroupKFold, cross_val_predict, cross_validate
from toys import blobs, skewed_table

from bayesdml import BLMNN, DDML, LMNN, BLMNNClassifier
from bayesdml.evaluation import flip_labels
from bayesdml.features.screening import Relations
from bayesdml.fitting.stages import with_near_copies
from bayesdml.numerics.splits import held_out

X, TRUTH = (each[:500] for each in load_digits(return_X_y=True))
Y = flip_labels(TRUTH, 0.2, random_state=0)
METRICS = {
    "BLMNN": lambda: BLMNN("map"),
    "LMNN": LMNN,
    "DDML": lambda: DDML(diversity=0.1, prior_precision=0.01),
}


def change(first, second):
    """The largest change of a distance, over the mean distance, once both have the same mean."""
    first, second = pdist(first[:200]), pdist(second[:200])
    return np.abs(first / first.mean() - second / second.mean()).max()


@pytest.fixture(scope="module")
def plain():
    return BLMNN().fit(X, Y)


@pytest.mark.parametrize(("n_repeated", "noise"), [(500, 0), (500, 1e-4), (500, 0.3), (20, 0), (20, 1e-4)])
def test_copies_give_the_answer_without_them(plain, n_repeated, noise):
    copies = X[:n_repeated] + noise * np.random.default_rng(0).normal(size=(n_repeated, 64))
    model = BLMNN().fit(np.vstack([X, copies]), np.append(Y, Y[:n_repeated]))
    np.testing.assert_allclose(model.mislabel_proba_[:500], plain.mislabel_proba_, atol=1e-3)
    np.testing.assert_array_equal(model.mislabel_proba_[500:], model.mislabel_proba_[:n_repeated])
    assert model.noise_rate_ == pytest.approx(0.2, abs=0.015)
    widths = (each.predict_distance(X[:50], X[50:100]).std for each in (model, plain))
    np.testing.assert_allclose(*widths, rtol=1e-2)
    assert "Copies" in str(model.diagnose()) and model.diagnose().ok


def test_copies_with_conflicting_labels_speak_against_each_other():
    rows, labels = blobs(200, separation=1)
    model = BLMNN("map").fit(np.vstack([rows, rows[:20]]), np.append(labels, (labels[:20] + 1) % 3))
    assert (model.mislabel_proba_[:20] + model.mislabel_proba_[200:] > 1 - 1e-9).all()


@pytest.mark.parametrize("name", METRICS)
def test_copies_do_not_change_a_metric(name):
    once, twice = METRICS[name]().fit(X, TRUTH), METRICS[name]().fit(np.tile(X, (2, 1)), np.tile(TRUTH, 2))
    assert change(once.transform(X), twice.transform(X)) < 1e-3


def test_equal_rows_of_a_few_flags_are_independent():
    rng = np.random.default_rng(0)
    flags = rng.integers(2, size=(300, 3))
    labels = flip_labels(flags[:, 0], 0.1, random_state=0)
    model = BLMNN("map").fit(flags, labels)
    assert (model.inferred_labels_ == flags[:, 0]).all() and "Copies" not in str(model.diagnose())


def people(n_people=60, seed=0):
    """Eight rows a person, who has a look of their own, and one label that is wrong for a fifth of them."""
    rng, (centres, classes) = np.random.default_rng(seed), blobs(n_people, 6, separation=3.5, seed=seed)
    groups = np.repeat(np.arange(n_people), 8)
    rows = centres[groups] + 0.6 * rng.normal(size=(len(groups), 6))
    return rows, flip_labels(classes, 0.2, random_state=seed)[groups], classes[groups], groups


def test_rows_of_a_group_neither_vouch_for_nor_attract_each_other():
    rows, given, truth, groups = people()
    blind, told = BLMNN().fit(rows, given), BLMNN().fit(rows, given, groups=[f"p{g}" for g in groups])
    assert (told.inferred_labels_ == truth).mean() > 0.95 > (blind.inferred_labels_ == truth).mean()
    anchors, targets, _ = told.problem_.triplets.to_indices()[0].T
    assert (groups[anchors] != groups[targets]).all()


def test_error_bars_allow_for_groups():
    def width(seed, is_grouped):
        rows, _, truth, groups = people(seed=seed)
        arguments = {"groups": groups} if is_grouped else {}
        found = BLMNN().fit(rows, truth, **arguments).predict_distance(rows[:200], rows[200:400])
        return np.median(found.std / found.mean)

    assert np.mean([width(seed, True) / width(seed, False) for seed in range(3)]) > 1.3
    groups = people()[3]
    half = held_out(groups, 0.5, np.random.default_rng(0))
    assert not set(groups[half]) & set(groups[~half]) and half.sum() == 240


def test_groups_are_routed():
    rows, given, _, groups = people()
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = BLMNNClassifier("map").set_fit_request(groups=True)
        found = cross_validate(
            estimator, rows, given, cv=GroupKFold(2), params={"groups": groups}, return_estimator=True
        )
    assert all(each.metric_.noise_rate_ > 0.1 for each in found["estimator"])
    with pytest.raises(ValueError, match="groups"):
        BLMNN().fit(rows, given, groups=groups[1:])


@pytest.mark.parametrize(("value", "n_rows"), [(99999, 1), (999999999, 1), (-9999, 12)])
def test_extreme_rows_are_named_and_barely_move_the_others(value, n_rows):
    blemished = X.copy()
    blemished[:n_rows] = value
    with pytest.warns(UserWarning, match="extreme values in rows? 0") as caught:
        model = BLMNN().fit(blemished, Y)
    assert len(caught) == 1 and "extreme" in str(model.diagnose())
    without = BLMNN().fit(X[n_rows:], Y[n_rows:])
    assert change(model.transform(X), without.transform(X)) < 0.1
    assert np.abs(model.mislabel_proba_[n_rows:] - without.mislabel_proba_).mean() < 0.02


@pytest.mark.parametrize("name", ["LMNN", "DDML"])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_an_extreme_cell_does_not_move_a_point_estimate(name, convert):
    blemished = X.copy()
    blemished[-1, 20] = 1e9
    with pytest.warns(UserWarning, match="extreme values in row 499"):
        model = METRICS[name]().fit(convert(blemished), TRUTH)
    assert change(model.transform(X), METRICS[name]().fit(convert(X[:-1]), TRUTH[:-1]).transform(X)) < 0.02


def test_the_classifier_survives_a_row_of_missing_codes():
    rows, labels = load_wine(return_X_y=True)
    rows[0] = -9999
    with pytest.warns(UserWarning, match="extreme"):
        assert BLMNNClassifier().fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2]) > 0.95


def test_skewed_columns_are_audited_as_well_as_by_a_forest():
    table, truth = skewed_table(1200)
    rows, given = table[:700], flip_labels(truth[:700], 0.15, random_state=0)
    classifier, forest = (
        BLMNNClassifier().fit(rows, given),
        RandomForestClassifier(min_samples_leaf=3, random_state=0),
    )
    doubts = 1 - cross_val_predict(forest, rows, given, method="predict_proba")[np.arange(700), given]
    ours, theirs = (
        average_precision_score(given != truth[:700], each) for each in (classifier.mislabel_proba_, doubts)
    )
    assert ours > theirs - 0.02
    test = table[700:], truth[700:]
    assert classifier.score(*test) > forest.fit(rows, given).score(*test) - 0.02


@pytest.mark.filterwarnings("ignore:The features do not tell")
@pytest.mark.parametrize("seed", range(3))
def test_overlap_accuses_nobody_and_leaves_the_rate_open(seed):
    model = BLMNN("map").fit(*blobs(1000, 4, 2, separation=0.25, seed=seed))
    lower, upper = model.noise_rate_interval_
    assert (model.mislabel_proba_ > 0.9).mean() <= 0.01 and upper - lower > 0.2


@pytest.mark.parametrize("label_noise", ["auto", None])
def test_unrelated_labels_are_a_problem(label_noise):
    rows, labels = blobs(400, separation=6)[0], np.random.default_rng(1).integers(2, size=400)
    with pytest.warns(UserWarning, match="do not tell the classes apart") as caught:
        model = BLMNN(label_noise=label_noise).fit(rows, labels)
    assert (model.mislabel_proba_ > 0.9).mean() <= 0.01 and not model.diagnose().ok
    assert all(str(warning.message) in model.diagnose().problems for warning in caught)


def rounded():
    rows, labels = blobs(200, 5, separation=2)
    return rows.round(), labels


@pytest.mark.parametrize("name", METRICS)
@pytest.mark.parametrize("load", [lambda: load_iris(return_X_y=True), rounded], ids=["iris", "rounded"])
def test_ties_do_not_let_layout_shift_units_order_or_names_decide(name, load):
    rows, labels = load()
    expected = METRICS[name]().fit(rows, labels).transform(rows)
    for same in (np.asfortranarray(rows), rows + 100, rows * 0.037, rows[:, ::-1]):
        assert change(np.asarray(METRICS[name]().fit(same, labels).transform(same)), expected) < 1e-3
    assert (
        change(METRICS[name]().fit(rows, np.array(["z", "a", "m"])[labels]).transform(rows), expected) < 1e-3
    )
    frames = pd.DataFrame(rows), pd.DataFrame(rows[:, ::-1] * 0.037)
    assert change(*(METRICS[name]().fit(each, labels).transform(each) for each in frames)) < 1e-3


@pytest.mark.parametrize("marker", [-1, np.nan])
def test_the_score_leaves_out_unlabelled_rows(marker):
    rows, labels = blobs(separation=6)
    given = np.array(list("abc") if marker != -1 else [0, 1, 2], dtype=object)[labels]
    given[::2] = marker
    assert BLMNNClassifier("map", unlabeled=marker).fit(rows, given).score(rows, given) == 1


def test_large_nullable_integers_stay_apart():
    rows, labels = blobs(separation=6)
    given = pd.Series(2**60 + labels, dtype="Int64")
    given[:10] = pd.NA
    model = BLMNN("map", unlabeled=np.nan).fit(rows, given)
    np.testing.assert_array_equal(model.inferred_labels_ - 2**60, labels)
    assert model.classes_.dtype.kind == "i"


def test_no_seed_follows_numpys_global_one():
    def fitted(seed):
        np.random.seed(seed)  # noqa: NPY002
        return (
            BLMNN(random_state=None).fit(*blobs(separation=1.5)).predict_distance(X[:5, :4], X[5:10, :4]).std
        )

    np.testing.assert_array_equal(fitted(0), fitted(0))
    assert (fitted(0) != fitted(1)).any()


def test_a_few_near_copies_leave_a_true_graph_of_the_other_rows():
    rows, y = blobs(1000, 8)
    rows[[10, 500]], y[[10, 500]] = rows[3] + [[1e-4], [-1e-4]], y[3]
    found = with_near_copies(Relations.none(1000), rows, y)
    assert found.first_copy[[10, 500]].tolist() == [3, 3]
    others = rows[found.distinct]
    np.testing.assert_array_equal(found.nearest, cdist(others, others).argsort(axis=1)[:, 1:21])


def with_two_copies(offset):
    """Heavy tails in mixed units, so that the columns' scales depend on just which rows are used."""
    rows, y = blobs(600, 6)
    rows = np.sinh(rows / rows.std(axis=0) * 1.2) * 10.0 ** np.arange(6)
    rows[[1, 2]], y[[1, 2]] = rows[0] * (1 + offset * np.array([[1], [-1]])), y[0]
    return rows, y


@pytest.mark.parametrize("name", METRICS)
def test_a_few_near_copies_give_the_metric_of_exact_copies(name):
    rows = with_two_copies(0)[0]
    exact, near = (METRICS[name]().fit(*with_two_copies(offset)).transform(rows) for offset in (0, 1e-6))
    assert change(exact, near) < 0.1


def test_a_few_near_copies_give_the_error_bars_of_exact_copies():
    rows = with_two_copies(0)[0]
    exact, near = (
        BLMNN().fit(*with_two_copies(offset)).predict_distance(rows[:200], rows[200:400]).std
        for offset in (0, 1e-6)
    )
    assert np.median(np.abs(near / exact - 1)) < 0.02
