"""Wide rows, angles and matches alone, as a user with pretrained embeddings meets them."""

import subprocess
import sys

import faiss
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from bayesdml import BLMNN, BLMNNClassifier, compare_inference, load
from bayesdml.cli import main
from bayesdml.diagnostics import check_coverage
from bayesdml.evaluation import map_at_r
from bayesdml.evidence.registry import read_evidence
from bayesdml.fitting import held_out
from bayesdml.inference import choices

WIDTH = 120


def embedded(n_things, each, seed, width=WIDTH):
    """Things differ in every direction. Their rows also differ in style, which is the same few directions."""
    rng, style = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(4, width))
    things = np.tile(np.arange(n_things), each)
    X = rng.normal(size=(n_things, width))[things] + 0.8 * rng.normal(size=(len(things), width))
    return normalize(X + 0.7 * rng.normal(size=(len(things), 4)) @ style), things


def matches(n, wrong=0.0):
    pairs, count = np.arange(2 * n).reshape(2, -1).T, int(wrong * n)
    pairs[:count, 1] = np.roll(pairs[:count, 1], 1)
    return pairs


def recall(mapped):
    queries, answers = np.split(mapped(embedded(300, 2, seed=1)[0]), 2)
    return np.mean(cdist(queries, answers).argmin(axis=1) == np.arange(300))


X, COSINE = embedded(250, 2, seed=0)[0], recall(normalize)
NEW = embedded(20, 2, seed=2)[0]


@pytest.fixture(scope="module")
def model():
    return BLMNN(kernel="angular").fit(X, similar=matches(250))


def test_matches_alone_teach_what_to_ignore(model):
    assert COSINE < 0.3
    assert recall(model.transform) > 0.9
    assert recall(BLMNN(kernel=None).fit(X, similar=matches(250)).transform) > COSINE + 0.4


def test_wrong_matches_do_bounded_harm():
    noisy = BLMNN(kernel="angular").fit(X, similar=matches(250, wrong=0.3))
    assert recall(noisy.transform) > 0.85


def test_random_matches_are_no_sound_fit():
    with pytest.warns(UserWarning, match="no better than equal distances"):
        assert not BLMNN(kernel="angular").fit(X, similar=matches(250, wrong=1)).diagnose().ok


def test_angular_rows_have_unit_length_and_the_usual_identities(model):
    mapped = model.transform(NEW)
    np.testing.assert_allclose(np.linalg.norm(mapped, axis=1), 1, atol=1e-6)
    np.testing.assert_allclose(mapped, model.encode(NEW) @ model.components_.T, atol=1e-9)
    np.testing.assert_allclose(model.transform(sparse.csr_array(NEW)), mapped, atol=1e-9)
    distance = model.predict_distance(NEW[:20], NEW[20:])
    np.testing.assert_allclose(distance.mean, ((mapped[:20] - mapped[20:]) ** 2).sum(axis=1), rtol=1e-5)
    lower, upper = distance.interval(0.9)
    assert (lower >= 0).all() and (lower < distance.mean).all() and (distance.mean < upper).all()
    np.testing.assert_allclose(distance.sample(3000, 0).std(axis=0), distance.std, rtol=0.1)


def test_an_inner_product_index_finds_the_same_neighbours(model):
    index = faiss.IndexFlatIP(len(model.components_))
    index.add(model.transform(X).astype(np.float32))
    found = index.search(model.transform(NEW).astype(np.float32), 3)[1]
    np.testing.assert_array_equal(found, model.kneighbors(NEW, 3, return_distance=False))


@pytest.mark.parametrize("rows", [True, False])
def test_a_file_gives_the_same_answers(model, rows, tmp_path):
    model.save(tmp_path / "model.npz", rows=rows)
    loaded, (A, B) = load(tmp_path / "model.npz"), np.split(NEW, 2)
    np.testing.assert_array_equal(loaded.transform(NEW), model.transform(NEW))
    np.testing.assert_allclose(loaded.predict_distance(A, B).std, model.predict_distance(A, B).std)
    np.testing.assert_allclose(loaded.prob_same(A, B), model.prob_same(A, B))


@pytest.mark.parametrize("settings", [{"max_dims": None}, {"kernel": "angular"}, {"likelihood": "softmax"}])
def test_directions_that_training_rows_do_not_span_keep_a_weight(settings):
    few, labels = embedded(10, 6, seed=0)
    fitted = BLMNN(calibrate=False, **{"kernel": None} | settings).fit(few, labels)
    unspanned = np.linalg.svd(few - few.mean(axis=0))[2][len(few) :]
    weights = np.linalg.norm(unspanned @ fitted.components_.T, axis=1)
    assert weights.min() > 0.1 * np.median(np.linalg.norm(fitted.components_, axis=0))
    new, truth = embedded(40, 5, seed=1)
    assert map_at_r(fitted.transform(new), truth) > map_at_r(new, truth)


@pytest.mark.parametrize(
    ("rows", "settings", "kernel"),
    [
        (X, {}, "angular"),
        (X.astype(np.float16).astype(float), {"inference": "map"}, "angular"),
        (np.vstack([0 * X[:2], X[2:]]), {}, "angular"),
        (1.01 * X, {}, None),
        (normalize(X[:, :20]), {}, None),
        (sparse.csr_array(X), {}, None),
        (np.eye(WIDTH)[np.arange(500) % WIDTH], {}, None),
        (X, {"kernel": None}, None),
        *((X, {"inference": name}, None) for name in ("paper", "svi")),
        *((X, each, None) for each in ({"likelihood": "hinge"}, {"prior_variance": 1.0}, {"n_targets": 3})),
    ],
)
def test_the_default_is_angular_for_embeddings_unless_a_setting_needs_another_model(rows, settings, kernel):
    labels = read_evidence(500, None, None, y=np.arange(500) % 5)
    assert BLMNN(**settings)._checked_settings().resolved(rows, labels).settings.kernel == kernel


def test_embeddings_in_a_frame_or_a_file_need_no_argument_either(tmp_path):
    rows, labels = embedded(6, 12, seed=0, width=60)
    expected = BLMNN(kernel="angular").fit(rows, labels).transform(rows)
    wide, lists = pd.DataFrame(rows).add_prefix("e"), pd.DataFrame({"vector": rows.tolist()})
    for frame in (wide, lists):
        frame.assign(label=labels).to_csv(tmp_path / "rows.csv", index=False)
        assert (
            main(["fit", str(tmp_path / "rows.csv"), "--label", "label", "-o", str(tmp_path / "m.npz")]) == 0
        )
        for fitted in (BLMNN().fit(frame, labels), load(tmp_path / "m.npz")):
            np.testing.assert_allclose(
                cdist(*[fitted.transform(frame)] * 2), cdist(expected, expected), atol=0.01
            )


def test_backends_that_need_the_hinge_are_compared_on_linear_rows():
    rows, labels = embedded(4, 12, seed=0, width=60)
    table = compare_inference(rows, labels, ["map", "paper"], estimator=BLMNN(max_dims=5))
    assert table["model"].str.contains("Hinge").all()


def test_a_rows_length_plays_no_part_in_its_angles(model):
    lengths = np.random.default_rng(0).lognormal(size=(len(X), 1))
    fitted = BLMNN(kernel="angular").fit(X * lengths, similar=matches(250))
    np.testing.assert_allclose(fitted.transform(7 * NEW), model.transform(NEW), atol=5e-3)


def test_the_plain_rows_of_an_angular_fit_have_the_users_cosines():
    rows = X[:120, :10] * np.arange(1, 11) + 1
    fit = BLMNN(kernel="angular").fit(rows, X[:120, 0])._fit_
    plain = held_out._plain_rows(fit, slice(None))
    np.testing.assert_allclose(cdist(plain, plain, "sqeuclidean"), 2 * cdist(rows, rows, "cosine"), atol=1e-5)


def test_a_copy_of_the_right_answer_is_no_rival():
    questions, answers = X[np.arange(100) % 20] + 0.01 * X[100:200], X[250 + np.arange(100) % 20]
    problem = BLMNN().fit(normalize(np.vstack([questions, answers])), similar=matches(100)).problem_
    assert problem.triplets.options.shape == (1, 20)


def test_the_default_says_when_its_cut_drops_much_of_the_spread():
    rows, labels = embedded(100, 5, seed=0, width=400)
    rows *= 3  # embeddings of unit length keep every dimension
    with pytest.warns(UserWarning, match=r"keeps 100 of 400 dimensions.*max_dims=None"):
        assert BLMNN(label_noise=None).fit(rows, labels).transform(rows).shape[1] == 100
    assert BLMNN(label_noise=None, max_dims=100).fit(rows, labels).transform(rows).shape[1] == 100


@pytest.mark.parametrize("inference", ["laplace", "map"])
def test_a_few_wide_pairs_cannot_take_the_metric_far_below_the_plain_one(inference):
    similar = matches(250)[:60]
    dissimilar = np.column_stack([similar[:, 0], np.roll(similar[:, 1], 1)])
    fitted = BLMNN(inference, max_dims=None, kernel=None).fit(X, similar=similar, dissimilar=dissimilar)
    assert recall(fitted.transform) > COSINE


def test_the_default_path_needs_no_numpyro():
    program = (
        "import sys, numpy as np; from bayesdml import BLMNN\n"
        "X = np.tile(np.random.default_rng(0).normal(size=(40, 5)), (2, 1)) + np.eye(80, 5)\n"
        "model = BLMNN(kernel='angular').fit(X, similar=np.arange(80).reshape(2, -1).T)\n"
        "model.predict_distance(X[0], X[1]); assert 'numpyro' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_diagnose_sets_the_learned_metric_beside_the_plain_one(model):
    verdict = model.diagnose()
    assert verdict.ok
    assert verdict.diagnostics["held_out_learned"] > verdict.diagnostics["held_out_plain"] + 0.2


def test_diagnose_calls_a_metric_that_is_worse_than_the_plain_one_a_problem():
    rng, labels = np.random.default_rng(0), np.arange(300) % 50
    rows = 2 * rng.normal(size=(50, 20))[labels] + rng.normal(size=(300, 20))
    verdict = BLMNN(n_components=2, label_noise=None).fit(rows, labels).diagnose()
    assert any("worse than the plain distance" in each for each in verdict.problems)


def test_the_classifier_takes_angles():
    rows, labels = embedded(8, 20, seed=0)
    classifier = BLMNNClassifier(kernel="angular").fit(rows[:80], labels[:80])
    assert classifier.score(rows[80:], labels[80:]) > 0.95


def test_a_frames_column_of_vectors_is_read_as_its_numbers(model):
    framed = BLMNN(kernel="angular").fit(pd.DataFrame({"embedding": list(X)}), similar=matches(250))
    mapped = framed.transform(pd.DataFrame({"embedding": list(NEW)}))
    np.testing.assert_allclose(cdist(mapped, mapped), cdist(*[model.transform(NEW)] * 2), atol=0.02)


@pytest.mark.parametrize(
    ("settings", "similar", "message"),
    [
        ({}, [[0, 1], [2, 2]], r"similar\[1\] matches a row with itself"),
        ({}, [[0, 1], [1, 2], [2, 3]], "none is an alternative"),
        ({"likelihood": "hinge"}, [[0, 1], [2, 3]], "give dissimilar pairs too"),
        ({"kernel": "angular", "prior": "gaussian"}, [[0, 1], [2, 3]], "needs lengths"),
    ],
)
def test_what_matches_cannot_do_is_named(settings, similar, message):
    with pytest.raises(ValueError, match=message):
        BLMNN(**settings).fit(X[:4], similar=similar)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [None, "angular"])
def test_intervals_from_matches_cover(kernel):
    rows = embedded(1500, 2, seed=0, width=30)[0]
    found = check_coverage(BLMNN(kernel=kernel), rows, similar=matches(1500), n_sets=6, levels=[0.9])
    # Intervals from matches are known to be on the wide side.
    assert found["observed"].between(0.85, 0.99).all(), found


def test_a_search_on_some_of_the_matches_serves_a_fit_on_all(monkeypatch):
    X, pairs, searched = embedded(2000, 2, seed=0)[0], matches(2000), []
    whole, split = BLMNN(kernel="angular").fit(X, similar=pairs), choices._split

    def watched(*given):
        searched.extend(parts := split(*given))
        return parts

    monkeypatch.setattr(choices, "_MOST_SEARCHED", 500)
    monkeypatch.setattr(choices, "_split", watched)
    model = BLMNN(kernel="angular").fit(X, similar=pairs)
    assert 0 < sum(part.weights.sum() for part in searched) < model.problem_.triplets.weights.sum() / 2
    assert recall(model.transform) > recall(whole.transform) - 0.02
