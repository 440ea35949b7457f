"""Several annotators, the rate's interval, and what to check next."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from toys import blobs

from bayesdml import BLMNN, BLMNNClassifier, LongAnswers
from bayesdml.evaluation import flip_labels
from bayesdml.evidence.labels import Answers
from bayesdml.labels.em import infer
from bayesdml.labels.learners import Inputs
from bayesdml.models import annotator_model

X, TRUTH = blobs(300, 4, separation=1.5)


def crowd():
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({f"fair {i}": flip_labels(TRUTH, 0.2, random_state=i) for i in range(3)})
    answers["guesser"] = rng.integers(3, size=len(X))
    answers["swapper"] = np.array([1, 0, 2])[TRUTH]
    answers = answers.where(rng.random(answers.shape) < 0.7)
    answers["newcomer"] = pd.Series(TRUTH[:3])
    answers.iloc[-10:] = np.nan
    return answers


@pytest.fixture(scope="module")
def model():
    return BLMNN("map").fit(X, answers=crowd())


def test_a_guesser_is_discounted_and_a_swapper_is_put_to_use(model):
    found, answers = model.annotators_, crowd()
    real = answers.eq(TRUTH, axis=0).sum() / answers.count()
    assert (abs(found.accuracy - real).drop("newcomer") < 0.06).all()
    assert found.answers.tolist() == answers.count().tolist()
    widths = found.upper - found.lower
    assert widths["newcomer"] > 2 * widths.drop("newcomer").max()
    assert model.annotator_confusion("swapper").to_numpy()[[0, 1, 2], [1, 0, 2]].min() > 0.8
    without = BLMNN("map").fit(X, answers=answers.drop(columns="swapper"))
    errors = [np.mean(each.inferred_labels_ != TRUTH) for each in (model, without)]
    assert errors[0] < 0.7 * errors[1] and errors[1] < np.mean(answers.mode(axis=1)[0] != TRUTH)


def test_label_probabilities_allow_for_shared_errors_until_checked_rows_rule_them_out(model):
    checked, rest = np.arange(300) < 150, slice(150, None)
    informed = BLMNN("map").fit(X, TRUTH, answers=crowd(), trusted=checked)
    np.testing.assert_allclose(model.label_proba_.sum(axis=1), 1)
    before, after = (np.sum(1 - each.label_proba_[rest].max(axis=1)) for each in (model, informed))
    n_wrong = np.sum(informed.inferred_labels_[rest] != TRUTH[rest])
    assert after < 0.8 * before and abs(n_wrong - after) < 2 * np.sqrt(after)


def test_the_long_form_is_the_wide_one(model):
    lines = crowd().stack().dropna().reset_index().to_numpy().T
    long = BLMNN("map").fit(X, answers=LongAnswers(lines[0].astype(int), lines[1], lines[2].astype(float)))
    np.testing.assert_allclose(long.label_proba_, model.label_proba_, atol=0.01)
    assert sorted(long.annotators_.index) == sorted(model.annotators_.index)


def test_one_label_per_row_is_one_annotator():
    y = flip_labels(TRUTH, 0.2, random_state=0)
    as_labels, as_answers = (
        BLMNNClassifier("map").fit(X, y),
        BLMNNClassifier("map").fit(X, answers=y[:, None]),
    )
    np.testing.assert_array_equal(as_labels.label_proba_, as_answers.label_proba_)
    np.testing.assert_array_equal(as_labels.predict_proba(X), as_answers.predict_proba(X))


def test_thousands_of_annotators_are_not_densified():
    (rows, truth), rng = blobs(3000, 4), np.random.default_rng(0)
    at = np.tile(np.arange(3000), 4)
    answers = LongAnswers(at, rng.integers(20_000, size=len(at)), flip_labels(truth[at], 0.2, random_state=0))
    tracemalloc.start()
    with pytest.warns(UserWarning, match="repeating an earlier answer"):  # by chance
        found = BLMNN("map").fit(rows, answers=answers)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * len(found.annotators_) * 4 and np.mean(found.inferred_labels_ == truth) > 0.98


def test_reviews_mend_more_than_random_ones_and_are_not_suggested_again(model):
    chosen, wrong = model.suggest_review(30), model.inferred_labels_ != TRUTH
    assert wrong[chosen].mean() > 3 * wrong.mean() and (chosen >= 290).any()
    after = BLMNN("map").fit(X, TRUTH, answers=crowd(), trusted=np.isin(np.arange(len(X)), chosen))
    assert (after.label_proba_[chosen, TRUTH[chosen]] == 1).all()
    assert not np.isin(after.suggest_review(300), chosen).any()


def test_a_batch_is_not_spent_on_near_copies():
    y, noise = flip_labels(TRUTH, 0.2, random_state=0), np.random.default_rng(0).normal(size=(900, 4))
    found = BLMNN("map").fit(np.tile(X, (3, 1)) + 1e-4 * noise, np.tile(y, 3))
    assert len(set(found.suggest_review(40) % 300)) == 40


def test_the_rates_interval_covers_where_classes_overlap_and_checked_rows_narrow_it():
    alone, mended, kept = ends = np.empty((3, 12, 2))
    for seed in range(12):
        rows, truth = blobs(600, 4, separation=1.0, seed=seed)
        y, checked = flip_labels(truth, 0.25, random_state=seed), np.arange(600) < 150
        alone[seed] = BLMNN("map").fit(rows, y).noise_rate_interval_
        mended[seed] = (
            BLMNN("map").fit(rows, np.where(checked, truth, y), trusted=checked).noise_rate_interval_
        )
        # With the first labels kept beside the verified ones, the checked rows also count the errors.
        kept[seed] = BLMNN("map").fit(rows, truth, answers=y[:, None], trusted=checked).noise_rate_interval_
    covered = (ends[..., 0] < 0.25) & (ends[..., 1] > 0.25)
    assert covered.sum(axis=1).min() >= 9  # a true 90% interval fails this once in 40
    assert np.diff(kept).mean() < np.diff(mended).mean() < 0.9 * np.diff(alone).mean()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"answers": np.zeros((5, 2))}, "a row for each of the 300 rows"),
        ({"answers": LongAnswers([0, 1], [0], [0, 1])}, "three lists of one length"),
        ({"answers": LongAnswers([0, 1], ["a", None], [0, 1])}, "has no annotator"),
        ({"answers": np.c_[np.arange(300), TRUTH, TRUTH]}, "'0' gives nearly every row a label of its own"),
        ({"answers": np.c_[TRUTH, 2 - TRUTH], "trusted": np.ones(300, bool)}, "its answers differ"),
    ],
)
def test_bad_answers_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BLMNN("map").fit(X, **arguments)


def test_the_model_sums_out_both_classes():
    prior, confusion = np.array([[0.7, 0.3], [0.4, 0.6]]), np.array([[0.9, 0.1], [0.25, 0.75]])
    values = {"rate": 0.2, "pooled": confusion, "hard_share": 0.3}
    trace = log_density(
        annotator_model, (prior, [0, 0, 1], [0, 0, 0], [0, 1, 1]), {"checked": [-1, 0]}, values
    )[1]
    joint = np.zeros((2, 2))
    for row, true, seen in np.ndindex(2, 2, 2):
        appears = 0.7 * (seen == true) + 0.3 * prior[row, seen]
        joint[row, true] += prior[row, true] * appears * confusion[seen, [[0, 1], [1]][row]].prod()
    joint[1, 1] = 0
    np.testing.assert_allclose(trace["answers"]["fn"].log_factor, np.log(joint.sum(axis=1)).sum(), rtol=1e-5)
    np.testing.assert_allclose(
        trace["label_proba"]["value"], joint / joint.sum(axis=1, keepdims=True), atol=1e-6
    )


@pytest.mark.slow
def test_the_fast_inference_agrees_with_nuts(monkeypatch):
    # The NumPyro model has one strength for all annotators, where a fit learns one for each.
    monkeypatch.setattr("bayesdml.labels.noise.ANNOTATOR_STRENGTHS", (10.0,))
    table = crowd().to_numpy()[:290]
    answered = ~np.isnan(table).all(axis=1)
    rows, who = np.nonzero(~np.isnan(table := table[answered]))
    answers = Answers(rows, who, table[rows, who].astype(int), np.ones(len(rows)), len(table), 3)
    working = X[:290][answered] - X.mean(axis=0)
    fast = infer(Inputs(working), answers, np.full(len(table), -1), None, np.random.default_rng(0), False)
    sampler = MCMC(
        NUTS(annotator_model, max_tree_depth=6), num_warmup=200, num_samples=300, progress_bar=False
    )
    strengths = {
        "pooled_strength": fast.strengths.pooled,
        "annotator_strength": np.median(fast.strengths.annotator),
    }
    # `fast.posterior` is over the class that a row appears to have, which is its true one if no row is hard.
    sampler.run(
        jax.random.key(0), fast.prior, rows, who, answers.labels, hardness_prior=(1, 1e4), **strengths
    )
    draws = np.asarray(sampler.get_samples()["label_proba"])
    wrong = 1 - draws[:, rows, answers.labels].mean(axis=1)
    error = wrong.std() / np.sqrt(effective_sample_size(wrong[None]))
    # EM is an approximation, so it is allowed one posterior standard deviation beyond the sampler's error.
    assert abs(fast.wrong.mean() - wrong.mean()) < wrong.std() + 4 * error
    assert np.abs(fast.posterior - draws.mean(axis=0)).mean() < draws.std(axis=0).mean()
    assert np.mean(fast.posterior.argmax(axis=1) == draws.mean(axis=0).argmax(axis=1)) > 0.98
