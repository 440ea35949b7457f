"""Missing information is no agreement: blanks, junk, new words and levels, new domains; and fits on pairs."""

import pickle
import string

import numpy as np
import pandas as pd
import pytest
from identities import BETWEEN, people
from scipy.spatial.distance import pdist
from scipy.special import expit, softmax
from scipy.stats import norm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss

from bayesdml import BLMNN, DDML, load
from bayesdml.features.incomplete import GaussianRows, Placement, RowModel
from bayesdml.fitting import held_out
from bayesdml.queries import identities
from bayesdml.queries.identities import gap
from bayesdml.queries.match_learning import _lookalikes
from bayesdml.queries.matching import with_lookalikes
from bayesdml.queries.search import Search


def records(n_classes, n_each, seed, blank):
    rows, labels = people(n_classes, n_each, seed)
    return pd.DataFrame(rows).add_prefix("c").mask(
        np.random.default_rng(seed).random(rows.shape) < blank
    ), labels


def exact_log_ratio(A, B):
    pull = BETWEEN / (1 + BETWEEN)
    terms = norm.logpdf(A, pull * B, np.sqrt(1 + pull)) - norm.logpdf(A, 0, np.sqrt(1 + BETWEEN))
    return np.nansum(terms, axis=-1)


def false_accepts(model, rows, labels, rate=0.01):
    return np.mean(pdist(model.transform(rows))[pdist(labels[:, None]) > 0] <= model.match_threshold(rate))


def identified(model, rows):
    """Return the mean `proba` and the share that is right, over galleries of 20 of these pairs of rows."""
    parts = (rows[at : at + 40] for at in range(0, len(rows), 40))
    found = pd.concat([model.gallery(part[::2]).identify(part[1::2], stranger_rate=0) for part in parts])
    return found["proba"].mean(), np.mean(found["label"] == np.arange(len(found)) % 20)


NEW = records(1000, 2, seed=1, blank=0.45)[0]
A, B = pd.concat([NEW[::2]] * 2), pd.concat([NEW[1::2], NEW[3::2], NEW[1:2]])
IS_SAME, EMPTY = np.arange(2000) < 1000, NEW[:1] * np.nan


@pytest.fixture(scope="module")
def model():
    return BLMNN(calibrate=False, random_state=0).fit(*records(150, 4, seed=0, blank=0.05))


def test_where_classes_are_tight_a_pair_is_measured_on_the_columns_that_both_rows_have():
    rng = np.random.default_rng(0)
    turn, (a, b), (of_a, of_b) = (
        np.linalg.qr(rng.normal(size=(6, 4)))[0].T,
        rng.normal(size=(2, 30, 4)),
        rng.random((2, 30, 4)) < 0.7,
    )
    placement = Placement(
        RowModel(np.zeros(4), np.ones(4), np.empty((0, 4)), np.arange(4), np.arange(0)), turn
    )
    first, second = (
        GaussianRows(rows * seen @ turn, seen, placement) for rows, seen in ((a, of_a), (b, of_b))
    )
    found = gap(first, np.arange(30), second, np.arange(30), 1e-4, None)
    np.testing.assert_allclose(found.shown, np.sum(((a - b) * of_a * of_b) ** 2, axis=1), atol=1e-6)
    np.testing.assert_allclose(found.share, (of_a & of_b).mean(axis=1), atol=1e-6)


def test_an_identitys_mean_takes_each_column_from_the_rows_that_have_it():
    model = RowModel(np.zeros(3), np.ones(3), np.empty((0, 3)), np.arange(3), np.arange(0))
    seen = np.array([[1, 1, 0], [1, 0, 0]], dtype=bool)
    search = Search(None, GaussianRows(np.array([[1.0, 2, 0], [3, 0, 0]]), seen, Placement(model, np.eye(3))))
    means = identities.Identities(search, np.zeros(2, int), np.zeros(3), 1e-3, None)._means
    np.testing.assert_allclose(means.means, [[2, 2, 0]], atol=0.01)
    assert means.seen.tolist() == [[True, True, False]]


def test_a_threshold_holds_for_complete_rows_and_accepts_no_more_with_blanks():
    model = BLMNN(calibrate=False, random_state=0).fit(*records(150, 4, seed=0, blank=0.45))
    rates = []
    for blank in (0, 0.45, 1):
        rows = records(8000, 1, seed=2, blank=blank)[0]
        rates.append(
            np.mean(model.predict_distance(rows[::2], rows[1::2]).mean <= model.match_threshold() ** 2)
        )
    assert rates[2] <= rates[1] < rates[0] and 0.004 < rates[0] < 0.02


@pytest.mark.parametrize(
    ("estimator", "blank"), [(BLMNN(calibrate=False), 0.05), (BLMNN(calibrate=False), 0.45), (DDML(), 0.05)]
)
def test_pairs_with_blanks_score_near_the_exact_rule(estimator, blank):
    model = estimator.set_params(random_state=0).fit(*records(150, 4, seed=0, blank=blank))
    exact = log_loss(IS_SAME, expit(exact_log_ratio(A.to_numpy(), B.to_numpy())))
    assert log_loss(IS_SAME, model.prob_same(A, B)) < exact + 0.08
    np.testing.assert_allclose(model.prob_same(EMPTY, pd.concat([EMPTY, A[:9]]), 0.01), 0.01, rtol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "angular"])
def test_empty_rows_are_no_evidence_under_a_kernel(kernel):
    model = BLMNN("map", kernel=kernel, random_state=0).fit(*records(40, 4, seed=0, blank=0.2))
    np.testing.assert_allclose(model.prob_same(EMPTY, pd.concat([EMPTY, A[:9]]), 0.01), 0.01, rtol=1e-6)
    assert log_loss(IS_SAME[::5], model.prob_same(A[::5], B[::5])) < np.log(2)


def test_identify_allows_for_blanks_on_both_sides(model):
    G, Q = NEW[:40:2], NEW[1:80:2]
    found = model.gallery(G).identify(Q, stranger_rate=0.5)
    true = softmax(np.c_[exact_log_ratio(Q.to_numpy()[:, None], G.to_numpy()) - np.log(20), np.zeros(40)], 1)
    assert np.abs(found["proba"] - true[np.arange(40), found["label"]]).mean() < 0.1
    assert np.abs(found["unknown_proba"] - true[:, -1]).mean() < 0.12
    claimed, right = identified(model, NEW)
    assert claimed == pytest.approx(right, abs=0.04)
    nothing = model.gallery(pd.concat([G[:3], EMPTY])).identify(EMPTY, stranger_rate=0.2)
    np.testing.assert_allclose(nothing[["proba", "unknown_proba"]], [[0.2, 0.2]], rtol=1e-6)


def test_a_query_with_blanks_finds_its_candidates_in_a_large_gallery(model, monkeypatch):
    G, Q = records(1000, 2, seed=1, blank=0)[0][::2], NEW[1:60:2]
    sampled = model.gallery(G).identify(Q)
    monkeypatch.setattr(identities, "_PANEL", 1000)
    pd.testing.assert_frame_equal(sampled, model.gallery(G).identify(Q), atol=0.06)


def test_blanks_are_remembered_by_files_and_pickles(model, tmp_path):
    fresh = BLMNN(calibrate=False, random_state=0).fit(*records(150, 4, seed=0, blank=0.05))
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fresh)).prob_same(A, B), model.prob_same(A, B))
    labels = np.arange(30) // 2
    edited = model.gallery(NEW[90:99], np.full(9, -1)).add(NEW[:30], labels).remove(labels=-1)
    edited.save(tmp_path / "gallery.npz")
    expected = model.gallery(NEW[:30], labels).identify(NEW[:50])
    pd.testing.assert_frame_equal(load(tmp_path / "gallery.npz").identify(NEW[:50]), expected)


@pytest.mark.filterwarnings("ignore:.*far outside what the fit saw")
def test_junk_earns_doubt():
    rng, between = np.random.default_rng(0), np.full(32, 3.0)
    model = BLMNN(calibrate=False, random_state=0).fit(*people(60, 5, 0, between))
    new, (first, second) = people(20, 2, 1, between)[0], rng.normal(size=(2, 20, 32))
    assert np.median(model.prob_same(new[::2], new[1::2], 0.01)) > 0.9
    assert model.prob_same(0.4 * first, 0.4 * second, 0.01).max() < 0.1
    assert model.prob_same(999 + first[:9], 999 + second[:9], 0.01).max() < 0.1
    assert model.gallery(np.vstack([new, 0.4 * first])).identify(0.4 * second)["proba"].max() < 0.2


def test_the_share_of_lookalikes_is_recovered():
    """Scores of N(4, 8) and N(-4, 8) are their own log ratios."""
    rng = np.random.default_rng(0)
    same, different = rng.normal(4, 8**0.5, 5000), rng.normal(np.repeat([4, -4], [400, 19_600]), 8**0.5)
    found = _lookalikes([np.c_[np.ones(len(each)), each] for each in (same, different)], np.ones(20_000))
    np.testing.assert_allclose(found, [0, 1, np.log(0.02)], atol=0.2)
    scores = np.linspace(-10, 10, 9)
    alike, unlike = norm.pdf(scores, 4, 8**0.5), norm.pdf(scores, -4, 8**0.5)
    expected = np.log(alike / (0.02 * alike + 0.98 * unlike))
    np.testing.assert_allclose(with_lookalikes(scores, np.log(0.02)), expected, atol=1e-12)


def test_pairs_called_the_same_match_as_often_as_claimed_where_classes_have_twins():
    def twins(n_classes, seed):
        return people(n_classes // 2, 12, seed, np.full(12, 6.0))[0], np.arange(6 * n_classes) // 6

    model, (rows, labels) = BLMNN(calibrate=False, label_noise=None).fit(*twins(120, 0)), twins(40, 1)
    first, second = np.triu_indices(len(rows), 1)
    is_same = labels[first] == labels[second]
    assert model.prob_same(rows[first], rows[second], 5 / 719).max() < 0.6  # a twin is as likely
    proba = model.prob_same(rows[first], rows[second], 0.5)
    assert proba[is_same].mean() > 0.95


def test_held_out_families_stand_for_all_pairs():
    rows, labels = people(60, 2, seed=0)
    families, rng, distances, weights = held_out._families(rows, labels), np.random.default_rng(0), [], []
    for _ in range(50):
        for held in held_out._folds(labels, families, None, rng):
            _, pairs, own = held_out.Fold(rows[held], labels[held], families[held], None).pairs(10**6, rng)
            distances.append(np.linalg.norm(np.subtract(*rows[held][pairs.T]), axis=1))
            weights.append(own)
    mean, true = np.concatenate(distances), pdist(rows)[pdist(labels[:, None]) > 0].mean()
    assert mean.mean() < 0.92 * true
    assert np.average(mean, weights=np.concatenate(weights)) == pytest.approx(true, rel=0.02)


def test_a_threshold_holds_in_domains_that_the_fit_has_not_seen():
    """Each domain's classes differ along axes of its own, which a metric of other domains drops."""
    rng, labels = np.random.default_rng(0), np.arange(720) // 6
    axes = rng.normal(size=(12, 4, 60)) / 60**0.5
    places = (rng.normal(size=(120, 4)) + np.array([4, 0, 0, 0]))[labels] + 0.2 * rng.normal(size=(720, 4))
    rows = np.einsum("nk,nkd->nd", places, axes[labels // 10]) + 0.02 * rng.normal(size=(720, 60))
    model = BLMNN("map", max_dims=20, label_noise=None, random_state=0).fit(rows[:360], labels[:360])
    naive = np.quantile(pdist(model.transform(rows[:360]))[pdist(labels[:360, None]) > 0], 0.01)
    assert np.mean(pdist(model.transform(rows[360:]))[pdist(labels[360:, None]) > 0] < naive) > 0.03
    assert 0.003 < false_accepts(model, rows[360:], labels[360:]) < 0.025


@pytest.mark.parametrize("kind", ["both kinds", "matches alone", "DDML"])
def test_a_fit_on_pairs_calibrates_itself(kind):
    (rows, _), (new, labels), first = people(300, 2, seed=0), people(400, 2, seed=1), np.arange(0, 600, 2)
    pairs = {"similar": np.c_[first, first + 1]}
    if kind != "matches alone":
        pairs["dissimilar"] = np.vstack([np.c_[first, np.roll(first, step)] for step in range(1, 8)])
    model = (DDML(5) if kind == "DDML" else BLMNN("map")).set_params(random_state=0).fit(rows, **pairs)
    copy = pickle.loads(pickle.dumps(model))
    assert 0.025 < false_accepts(model, new, labels, 0.05) < 0.1
    left, right = np.vstack([new[::2]] * 2), np.vstack([new[1::2], np.roll(new[1::2], 1, axis=0)])
    assert np.abs(model.prob_same(left, right) - expit(exact_log_ratio(left, right))).mean() < 0.07
    assert copy.match_threshold() == pytest.approx(model.match_threshold())
    claimed, right = identified(model, new)
    assert claimed == pytest.approx(right, abs=0.05)


def names(n, rng):
    return [" ".join("".join(rng.choice(list(string.ascii_lowercase), 6)) for _ in "ab") for _ in range(n)]


def mistyped(name, rng):
    return "".join(rng.choice(list("xyz")) if rng.random() < 0.15 else letter for letter in name)


def test_new_mistyped_names_are_identified_about_as_by_tfidf():
    rng = np.random.default_rng(0)
    known, new = np.repeat(names(100, rng), 3), names(200, rng)
    training, G, Q = (pd.DataFrame({"name": [mistyped(n, rng) for n in some]}) for some in (known, new, new))
    model = BLMNN("map", kernel="angular", random_state=0).fit(training, np.arange(300) // 3)
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit(G.name)
    nearest = (tfidf.transform(Q.name) @ tfidf.transform(G.name).T).toarray().argmax(axis=1)
    right = np.mean(model.gallery(G).identify(Q)["label"] == np.arange(200))
    assert (
        right > np.mean(nearest == np.arange(200)) - 0.05
    )  # 100 names span only half of the hashed features
    assert model.prob_same(G, Q).mean() > 0.9 > 0.1 > model.prob_same(G, Q[::-1]).mean()


@pytest.mark.filterwarnings("ignore:.*values that the fit did not learn")
@pytest.mark.parametrize("n_levels", [10, 80])
def test_two_new_levels_are_not_equal(n_levels):
    rng, labels = np.random.default_rng(0), np.arange(640) // 4
    frame = pd.DataFrame({"town": [f"t{each % n_levels}" for each in labels], "x": rng.normal(size=640)})
    model = BLMNN("map", column_types={"town": "category"}, random_state=0).fit(frame, labels)
    old, new, other = (pd.DataFrame({"town": [town], "x": 0.5}) for town in ("t1", "u", "v"))
    assert model.prob_same(old, old) > 0.7 and model.prob_same(new, other) < 0.6
    assert n_levels == 10 or model.prob_same(new, new) > 0.85
