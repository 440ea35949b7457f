"""The posterior over the class that each row appears to have. The model's card states it in full."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml._findings import progress_bar
from bayesdml.evidence.labels import Answers
from bayesdml.labels import stacking
from bayesdml.labels.noise import Channel, Noise, Rates, Strengths, rates
from bayesdml.labels.stacking import (
    FEW_CLASSES,
    ClassPredictor,
    OutOfFold,
    Rows,
    Scores,
    Signal,
    for_new_rows,
    nested_scores,
    normalised,
    outer_folds,
    signal_of,
)

_ROUNDS = 3  # of fitting the weights and the noise, after the first
_WEIGHT_STEPS, _EM_STEPS = 2, 3  # within a round, which starts from the last one's
_FIRST_RATE = 0.2  # EM finds rates from 0 to 0.5 from here
_NEGLIGIBLE_BELIEF = 1e-3  # of a row's largest; dropping them keeps many classes sparse


@dataclass(frozen=True, eq=False)
class LabelPosterior:
    """Probabilities (n, c) over each row's `candidates`, where -1 stands for all other classes.

    Attributes
    ----------
    prior : from the other rows alone
    posterior : with the row's own answers too, as if no class were known
    featureless : from those answers and the classes' shares alone
    wrong : (k, n_answers), the probability that each answer is wrong, at evenly spaced quantiles of the rate
    """

    candidates: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    wrong: np.ndarray
    featureless: np.ndarray
    strengths: Strengths
    predictor: ClassPredictor
    signal: Signal


class _Round(NamedTuple):
    """What EM was given and what it reached, with the log probability of the answers there."""

    channel: Channel
    scores: Scores
    weights: np.ndarray
    noise: Noise
    posterior: np.ndarray
    evidence: float


def infer(
    rows: Rows,
    answers: Answers,
    known: np.ndarray,
    fixed_rate: float | None,
    rng: np.random.Generator,
    progress: bool,
) -> LabelPosterior:
    """Every row has an answer, or a class in `known` (n,), which is -1 for the others."""
    answered = answers.tally + 1e9 * Answers.of_labels(known, answers.n_classes).tally
    beliefs = sparse.csr_array(sparse.diags_array(1 / answered.sum(axis=1)) @ answered)
    given, shares = np.where(known < 0, answers.majority, known), beliefs.mean(axis=0) + 1e-9
    strengths = Strengths()

    def believed(candidates: np.ndarray, posterior: np.ndarray) -> sparse.csr_array:
        return as_beliefs(candidates, given_no_empty_class(posterior, candidates, given), answers.n_classes)

    def shrunk(scores: Scores) -> Scores:
        return scores.shrunk(signal.probability, shares)

    def started(scores: Scores, rate: float, weights: np.ndarray, from_known: bool = False) -> _Round:
        channel = Channel(answers, scores.candidates, known, fixed_rate)
        noise = channel.known_noise() if from_known else channel.even_noise(rate)
        return _settle(channel, shrunk(scores), weights, noise, strengths)

    with progress_bar("labels", _ROUNDS + 2, progress) as bar:
        learners = OutOfFold(rows, beliefs, rng)
        scores = learners.scores(beliefs, answered)
        signal = signal_of(scores.values[1:], scores.candidates == given[:, None], given)
        usual = stacking.usual_weights(scores.values)
        bar.update()
        last = started(scores, _FIRST_RATE, usual)
        # From the votes, EM cannot undo an error that most people share. Checked rows give another start.
        if (known[answers.rows] >= 0).any():
            counted = believed(scores.candidates, last.channel.likelihood(last.channel.known_noise())[0])
            rival = started(learners.scores(counted, answered), _FIRST_RATE, usual, from_known=True)
            last, beliefs = max((last, beliefs), (rival, counted), key=lambda each: each[0].evidence)
        for number in range(_ROUNDS):
            bar.update()
            channel, scores, weights, noise, posterior, _ = last
            strengths = channel.best_strengths(scores.pooled(weights), posterior, strengths)
            if not learners.is_dense:  # a label seldom leaks back to its row there, so no folds are nested
                beliefs = believed(scores.candidates, posterior)
                rate = noise.rate
                del last, channel, scores, noise, posterior  # they are a third of a large fit's memory
                last = started(learners.scores(beliefs, answered), rate, weights)
                continue
            if number == 0:
                score, folds = (
                    lambda each: shrunk(learners.dense_scores(each)),
                    outer_folds(learners.folds, given, rng),
                )
                scores = nested_scores(score, beliefs, weights, channel.likelihood(noise)[0], folds)
            last = _settle(channel, scores, weights, noise, strengths)

    channel, scores, weights, noise = last[:4]
    found = Rates(np.ones(1), weights[None])
    if fixed_rate is None and len(answers):
        found = rates(channel, noise, scores, weights)
    weights = found.weights.mean(axis=0)
    if learners.is_dense:  # the weights are settled, so a leak can no longer sway them
        beliefs, nested = believed(scores.candidates, _averaged(channel, noise, scores, found)[1]), scores
        scores = shrunk(learners.scores(beliefs, answered))
        weights = for_new_rows(weights, nested.values, scores.values)
    kept = signal.probability
    predictor = learners.predictor(beliefs, kept * weights, (1 - kept) * np.log(shares))
    prior, posterior, wrong = _averaged(channel, noise, scores, found)
    likelihood = channel.likelihood(noise, float(np.median(found.odds)))[0]
    featureless = normalised(np.append(shares, 1)[scores.candidates] * likelihood)
    return LabelPosterior(
        scores.candidates, prior, posterior, wrong, featureless, strengths, predictor, signal
    )


def _settle(
    channel: Channel, scores: Scores, weights: np.ndarray, noise: Noise, strengths: Strengths
) -> _Round:
    """Fit the weights and the noise in turn."""
    likelihood, scale = channel.likelihood(noise)
    for _ in range(_WEIGHT_STEPS):
        lenient = channel.lenient(likelihood, scores.pooled(weights))
        weights = stacking.fit_weights(weights, scores.values, scores.offset, lenient)[0]
        prior = scores.pooled(weights)
        for _ in range(_EM_STEPS):
            posterior = normalised(prior * likelihood)
            noise = channel.noise(posterior, strengths)
            likelihood, scale = channel.likelihood(noise)
    evidence = scale + np.log((prior * likelihood).sum(axis=1) + 1e-300).sum()
    return _Round(channel, scores, weights, noise, posterior, evidence)


def _averaged(
    channel: Channel, noise: Noise, scores: Scores, found: Rates
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the prior and posterior (n, c) over all rates, and each answer's doubt at each rate (k, m)."""
    prior, posterior, wrong = np.zeros(scores.candidates.shape), np.zeros(scores.candidates.shape), []
    for odds, weights in zip(found.odds, found.weights, strict=True):
        one_prior, logs = scores.pooled(weights), channel.log_likelihood(noise, odds)
        one = normalised(one_prior * np.exp(logs - logs.max(axis=1, keepdims=True)))
        prior += one_prior / len(found.odds)
        posterior += one / len(found.odds)
        wrong.append(1 - (one[channel.answers.rows] * channel.agrees).sum(axis=1, dtype=np.float32))
    return prior, posterior, np.array(wrong)


def given_no_empty_class(posterior: np.ndarray, candidates: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The user named each class, so condition on at least one of the rows with its label being of it."""
    is_given = candidates == given[:, None]
    posterior = normalised(posterior)
    own = np.clip((posterior * is_given).sum(axis=1), 1e-300, 1 - 1e-16)
    some = -np.expm1(np.bincount(given, np.log1p(-own)))[given]
    raised = np.minimum(own / some, 1)[:, None]
    return np.where(is_given, raised, posterior * (1 - raised) / (1 - own[:, None]))


def as_beliefs(
    candidates: np.ndarray, posterior: np.ndarray, n_classes: int, keep_rest: bool = False
) -> sparse.csr_array:
    """Return probabilities (n, C). To `keep_rest` is to leave the unlisted classes' share unassigned."""
    named = np.where(candidates >= 0, posterior, 0)
    keep = named > 0
    if n_classes > FEW_CLASSES or not keep_rest:
        keep &= named >= _NEGLIGIBLE_BELIEF * named.max(axis=1, keepdims=True)
    values = (named if keep_rest else normalised(named * keep))[keep]
    return sparse.csr_array((values, (np.nonzero(keep)[0], candidates[keep])), (len(posterior), n_classes))
