"""Galleries, the one search behind them, and queries on pairs."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from identities import people
from scipy import sparse
from scipy.spatial.distance import cdist

from bayesdml import BLMNN, DDML, LMNN, load
from bayesdml.features.incomplete import GaussianRows
from bayesdml.numerics import index
from bayesdml.queries import search
from bayesdml.queries.search import Search

X, Y = people(30, 6, seed=0)
G, IDS = people(12, 4, seed=1)
Q = G[::3] + np.random.default_rng(0).normal(size=G[::3].shape)


@pytest.fixture(scope="module")
def model():
    return BLMNN().fit(X, Y)


@pytest.fixture(scope="module", params=[BLMNN(n_components=3), BLMNN("map"), LMNN(), DDML(4)], ids=repr)
def metric(request):
    return request.param.fit(X, Y)


def assert_finds_the_nearest(gallery, metric, rows):
    expected = cdist(metric.transform(Q), metric.transform(rows))
    distances, found = gallery.kneighbors(Q, 3)
    np.testing.assert_array_equal(found, expected.argsort(axis=1)[:, :3])
    np.testing.assert_allclose(distances, np.sort(expected, axis=1)[:, :3], rtol=1e-6)


def test_every_metric_searches_rows_as_they_come_and_go(metric):
    gallery = metric.gallery(G[:20], IDS[:20])
    assert_finds_the_nearest(gallery, metric, G[:20])
    gallery.add(G[20:], IDS[20:]).remove([0, 30]).remove(labels=[2, 11])
    kept = np.setdiff1d(np.flatnonzero(~np.isin(IDS, [2, 11])), [0, 30])
    assert_finds_the_nearest(gallery, metric, G[kept])
    assert gallery.labels.tolist() == IDS[kept].tolist() and len(gallery) == len(kept)


def test_a_saved_or_pickled_gallery_answers_as_before(metric, tmp_path):
    metric.calibrate_matching(*people(20, 4, seed=5))
    gallery = metric.gallery(G, [f"id {label}" for label in IDS])
    gallery.save(tmp_path / "gallery.npz")
    with np.load(tmp_path / "gallery.npz") as file:
        assert all(file[name].shape[:1] != (len(X),) or file[name].ndim == 1 for name in file)
    for copy in (load(tmp_path / "gallery.npz"), pickle.loads(pickle.dumps(gallery))):
        pd.testing.assert_frame_equal(copy.identify(Q), gallery.identify(Q))
        assert copy.add(Q[0], "new").kneighbors(Q[0], 1)[1].item() == len(G)


def test_the_training_rows_are_a_gallery_like_any_other(model):
    gallery = model.gallery(X)
    np.testing.assert_allclose(gallery.kneighbors(Q), model.kneighbors(Q), rtol=1e-5)  # a fit rounds its rows
    np.testing.assert_array_equal(gallery.neighbor_proba(Q), model.neighbor_proba(Q))


def test_a_gallery_outlives_a_refit_and_changes_to_its_input():
    model, rows, ids = BLMNN("map").fit(X, Y), G.copy(), IDS.copy()
    gallery = model.gallery(rows, ids)
    before = gallery.kneighbors(Q)
    model.fit(X[:, :3], Y)
    rows[:], ids[:] = 0, 0
    np.testing.assert_array_equal(gallery.kneighbors(Q), before)
    np.testing.assert_array_equal(gallery.labels, IDS)


def test_labels_keep_their_values_when_types_mix(model):
    gallery = model.gallery(G[:2], [2**60, 2**60 + 1]).add(G[2], "ann").add(G[3], [0.5])
    assert gallery.labels.tolist() == [2**60, 2**60 + 1, "ann", 0.5]
    assert gallery.identify(G[:4])["label"].tolist() == gallery.labels.tolist()
    assert gallery.remove(labels="ann").labels.tolist() == [2**60, 2**60 + 1, 0.5]


def test_mistakes_are_named(model):
    gallery = model.gallery(G, IDS)
    for mistake, message in [
        (lambda: model.gallery(G, IDS[1:]), "48 rows but labels"),
        (lambda: model.gallery(G[:2], ["a", None]), "missing at row 1"),
        (lambda: gallery.add(G), "pass labels="),
        (lambda: model.gallery(G).add(G, IDS), "leave them out"),
        (lambda: gallery.add(G[:, :2], IDS), "expecting 8 features"),
        (lambda: gallery.remove(["ann"]), "pass labels="),
        (lambda: gallery.remove(1 * (IDS > 5)), "mask of booleans"),
        (lambda: gallery.remove([48]), "from 0 to 47"),
        (lambda: gallery.remove(labels=[3, 99]), "label 99"),
        (lambda: gallery.remove(), "either"),
        (lambda: gallery.kneighbors(Q, 49), "exceeds the 48 gallery rows"),
        (lambda: gallery.identify(Q, stranger_rate=1), "stranger_rate"),
        (lambda: gallery.add(G[:0], [1]), "0 rows but labels"),
        (lambda: LMNN().fit(X, Y).gallery(G).neighbor_proba(Q), "no posterior"),
        (lambda: model.fit(np.zeros((5, 3, 8))), r"fit\(rows, triplets=index\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            mistake()
    assert len(gallery) == len(G)


def test_a_gallery_may_be_empty_and_take_nothing(model, tmp_path):
    model.gallery(G[:0]).save(tmp_path / "empty.npz")
    for gallery in (load(tmp_path / "empty.npz"), model.gallery([], []), model.gallery(G).remove(IDS >= 0)):
        found = gallery.identify(Q)
        assert len(gallery) == 0 and found["label"].isna().all() and (found["unknown_proba"] == 1).all()
        gallery.add(G, IDS).add(G[:0], IDS[:0]).add(G[:0])
        pd.testing.assert_frame_equal(gallery.identify(Q), model.gallery(G, IDS).identify(Q))


@pytest.mark.parametrize("far", [1e12, 9.97e36])
@pytest.mark.parametrize("n_far", [1, 100], ids=["one", "most"])
def test_far_rows_leave_the_search_of_the_others_exact(model, far, n_far):
    rows = np.vstack([np.full((n_far, 8), far), G])
    assert_finds_the_nearest(model.gallery(rows), model, rows)
    found = model.gallery(rows, np.r_[np.zeros(n_far, dtype=int), IDS]).identify(Q)
    assert np.mean(found["label"] == model.gallery(G, IDS).identify(Q)["label"]) > 0.8


@pytest.fixture
def indexed(monkeypatch):
    pytest.importorskip("faiss")
    monkeypatch.setattr(index, "EXACT_LIMIT", 1000)


def recall(found, rows, queries):
    true = cdist(queries, rows).argsort(axis=1)[:, : found.shape[1]]
    return np.mean([np.isin(*each).mean() for each in zip(true, found, strict=True)])


@pytest.mark.parametrize("offset", [0, 5000], ids=["no clusters", "distant clusters"])
def test_the_index_finds_enough_and_reports_exact_distances(indexed, offset):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(4200, 20)) + offset * rng.choice([-1, 1], size=(4200, 1)) + 1e6
    rows, queries = points[:4000], points[4000:]
    stored = Search(None, GaussianRows(rows), exact=False)
    squared, found = stored.nearest(GaussianRows(queries), 10)
    assert stored._index is not None and recall(found, rows, queries) > 0.95
    np.testing.assert_allclose(squared, ((queries[:, None] - rows[found]) ** 2).sum(axis=2))
    assert (np.diff(squared) >= 0).all()
    assert recall(stored.nearest(GaussianRows(queries[:3]), 4000)[1], rows, queries[:3]) == 1


@pytest.mark.parametrize("k", [1, 40])
def test_the_index_serves_queries_that_are_noisier_than_its_rows(indexed, k):
    rng = np.random.default_rng(0)
    centres = 2 * rng.normal(size=(1000, 24))
    rows = np.vstack([centres.repeat(8, axis=0) + 0.3 * rng.normal(size=(8000, 24)), np.full(24, 1e45)])
    stored, queries = (
        Search(None, GaussianRows(rows), exact=False),
        centres[:300] + 1.2 * rng.normal(size=(300, 24)),
    )
    found = stored.nearest(GaussianRows(queries), k)[1]
    assert stored._index is not None and recall(found, rows, queries) > 0.95
    np.testing.assert_array_equal(stored.nearest(GaussianRows(queries[7:8]), k)[1][0], found[7])


def test_the_index_follows_edits_and_is_rebuilt_after_many(indexed, model):
    rows = people(600, 5, seed=2)[0]
    gallery = model.gallery(rows[:2000])
    gallery.kneighbors(Q)
    first = gallery._search._index
    gallery.remove(np.arange(100)).add(rows[2000:2100])
    np.testing.assert_array_equal(gallery.kneighbors(rows[100:2100], 1)[1][:, 0], np.arange(2000))
    assert gallery._search._index is first
    assert gallery.add(rows[2100:]).kneighbors(rows[-1], 1)[1].item() == 2899
    assert gallery._search._index not in (first, None)
    assert_finds_the_nearest(model.gallery(rows, exact=True), model, rows)


@pytest.mark.parametrize("way", [{}, {"_MOST_OWN_TERMS": 0}, {"_WIDE": 0}], ids=["kept", "afresh", "jointly"])
def test_neighbor_proba_is_the_share_of_drawn_distances(model, way, monkeypatch):
    for name, value in way.items():
        monkeypatch.setattr(search, name, value)
    query = Q[model.neighbor_proba(Q, 3)[0].min(axis=1).argmin()]  # the one most in doubt
    proba, found = model.neighbor_proba(query, 3, n_candidates=8, n_draws=4000)
    draws = model.predict_distance(query, X).sample(4000, random_state=1)
    expected = (draws.argsort(axis=1).argsort(axis=1) < 3).mean(axis=0)
    assert ((proba > 0.1) & (proba < 0.9)).any()
    np.testing.assert_allclose(proba[0], expected[found[0]], atol=0.04)
    np.testing.assert_array_equal(model.neighbor_proba(Q)[0][2], model.neighbor_proba(Q[2])[0][0])


def test_distances_drawn_jointly_have_the_posteriors_covariance(model):
    predictive, a = model._predictive_, model._embed(G[[0, 1, 1, 9, 30]]).means - model._embed(G[:1]).means
    pairs = predictive.pairs(a, a.view)
    root = (predictive.joint_scores(pairs, np.eye(5)) - predictive.joint_scores(pairs, np.zeros((5, 1))))[
        0, 1:
    ]
    expected = predictive.posterior.covariance(a[1:].repeat(4, axis=0), np.tile(a[1:], (4, 1))).reshape(4, 4)
    gains = np.sqrt(np.log1p(expected.diagonal() / pairs.mean[1:] ** 2) / expected.diagonal())
    np.testing.assert_allclose(root @ root.T, expected * np.outer(gains, gains), rtol=1e-4)


def test_neighbor_proba_follows_a_gallerys_edits(model):
    gallery = model.gallery(G[:30])
    gallery.neighbor_proba(Q)
    gallery.remove(np.arange(10)).add(G[30:])
    np.testing.assert_allclose(gallery.neighbor_proba(Q), model.gallery(G[10:]).neighbor_proba(Q))


def test_a_training_row_is_surely_its_own_nearest():
    rng = np.random.default_rng(0)
    rows = np.c_[np.eye(6)[rng.integers(6, size=80)], rng.normal(size=80)]
    with pytest.warns(UserWarning, match="do not tell the classes apart"):
        model = BLMNN(label_noise=None).fit(rows, rng.integers(2, size=80))
    proba, found = model.neighbor_proba(rows, 1)
    assert (proba == 1).all() and (found[:, 0] == np.arange(80)).all()
    assert (model.prob_closer(rows[1:], rows[1:], rows[:-1]) == 1).all()
    assert (model.prob_closer(rows[1:], rows[:-1], rows[1:]) == 0).all()


@pytest.mark.parametrize("one", [Q[:1], Q[0], Q[0].tolist(), sparse.csr_array(Q[:1])], ids=type)
def test_one_row_is_paired_with_every_row_of_the_other_side(model, one):
    tiled = np.tile(Q[0], (len(G), 1))
    for query in (
        lambda A: model.predict_distance(A, G).interval(),
        lambda A: model.predict_distance(sparse.csr_array(G), A).sample(2, 0),
        lambda A: model.prob_closer(A, G, G[::-1]),
        lambda A: model.prob_same(G, A),
    ):
        np.testing.assert_allclose(query(one), query(tiled), atol=1e-9)


def test_all_pairs_are_the_pairs_one_by_one(model):
    crossed = model.predict_distance(Q, G, all_pairs=True)
    listed = model.predict_distance(np.repeat(Q, len(G), axis=0), np.tile(G, (len(Q), 1)))
    for part in (lambda d: d.mean, lambda d: d.std, lambda d: d.interval()[1], lambda d: d.sample(3, 0)[2]):
        np.testing.assert_allclose(part(crossed), part(listed).reshape(len(Q), len(G)))


def test_all_pairs_take_little_more_memory_than_their_results(model):
    rows = people(250, 6, seed=3)[0]
    tracemalloc.start()
    found = model.predict_distance(rows, rows, all_pairs=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * found.mean.nbytes and not found.mean.diagonal().any()


@pytest.mark.parametrize("kernel", [None, "cosine"])
def test_pair_queries_keep_sparse_rows_sparse(kernel):
    def widened(rows):
        return sparse.hstack([sparse.csr_array(rows), sparse.csr_array((len(rows), 100_000))], format="csr")

    model, rows = BLMNN(kernel=kernel).fit(widened(X), Y), people(100, 6, seed=3)[0]
    A, B = widened(rows[::2]), widened(rows[1::2])
    with pytest.MonkeyPatch.context() as patch:
        for kind in (sparse.csr_array, sparse.csr_matrix):
            patch.setattr(kind, "toarray", lambda rows: pytest.fail(f"{rows.shape} was made dense"))
        distance, closer = model.predict_distance(A, B), model.prob_closer(A, B, B[:1])
        assert distance.sample(2, 0).shape == np.shape(distance.interval()) == (2, 300)
    np.testing.assert_allclose(distance.mean, ((model.transform(A) - model.transform(B)) ** 2).sum(axis=1))
    assert closer.mean() > 0.9
