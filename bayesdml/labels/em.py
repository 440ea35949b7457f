"""The posterior over the class that each row appears to have. The model's card states it in full."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesdml._progress import progress_bar
from bayesdml.evidence.answers import Answers
from bayesdml.labels import stacking
from bayesdml.labels.channel import Channel, Noise, Strengths
from bayesdml.labels.ensemble import ClassPredictor
from bayesdml.labels.nested import for_new_rows, nested_scores, outer_folds
from bayesdml.labels.out_of_fold import DENSE_CLASSES, OutOfFold, Rows, Scores
from bayesdml.labels.rate import Rates, rates
from bayesdml.labels.stacking import normalised

# Of fitting the weights and the noise. On short lists a label seldom leaks back to its row, so there
# the base learners are retrained in every round.
_ROUNDS, _ROUNDS_ON_LISTS = 3, 4
_WEIGHT_STEPS, _EM_STEPS = 2, 3  # within a round, which starts from the last one's
_FIRST_RATE = 0.2  # EM finds rates from 0 to 0.5 from here
_CLEAR_GAIN = 6.0  # nats: odds of 20 to 1, once held-out evidence is halved for the rows that it shares
_NEGLIGIBLE_BELIEF = 1e-3  # of a row's largest; dropping them keeps many classes sparse


@dataclass(frozen=True, eq=False)
class LabelPosterior:
    """Probabilities (n, c) over each row's `candidates`, where -1 stands for all other classes.

    Attributes
    ----------
    prior : from the other rows alone
    posterior : with the row's own answers too, as if no class were known
    wrong : (k, n_answers), the probability that each answer is wrong, at evenly spaced quantiles of the rate
    is_related : whether the features predict the answers at all
    """

    candidates: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    wrong: np.ndarray
    strengths: Strengths
    predictor: ClassPredictor
    is_related: bool


def infer(
    rows: Rows,
    answers: Answers,
    known: np.ndarray,
    fixed_rate: float | None,
    rng: np.random.Generator,
    progress: bool,
) -> LabelPosterior:
    """Every row has an answer, or a class in `known` (n,), which is -1 for the others."""
    sure = Answers.of_labels(known, answers.n_classes).tally
    answered = answers.tally + 1e9 * sure
    beliefs = sparse.csr_array(sparse.diags_array(1 / answered.sum(axis=1)) @ answered)
    given, strengths = np.where(known < 0, answers.majority, known), Strengths()
    rate, is_dense = _FIRST_RATE, answers.n_classes <= DENSE_CLASSES
    n_rounds = _ROUNDS if is_dense else _ROUNDS_ON_LISTS

    def believed(posterior: np.ndarray) -> sparse.csr_array:
        return as_beliefs(scores.candidates, rescued(posterior, scores.candidates, given), answers.n_classes)

    with progress_bar("labels", n_rounds + 1, progress) as bar:
        learners = OutOfFold(rows, beliefs, rng)
        scores = learners.held_out(beliefs, answered)
        weights = stacking.usual_weights(scores.values)
        is_related = stacking.beat_chance(scores.values[1:], scores.candidates == given[:, None], given)
        for round_number in range(n_rounds):
            bar.update()
            if round_number == 0 or not is_dense:  # short lists change between rounds
                channel = Channel(answers, scores.candidates, known, fixed_rate)
                noise = channel.even_noise(rate)
            # base learners that learn from their own guesses would come to believe in any pattern.
            scores.values[1:] *= is_related
            is_last = round_number == n_rounds - 1
            if strengths.tied and fixed_rate is None and not is_last:
                strengths = strengths._replace(
                    tied=not _rates_differ(channel, scores, weights, noise, strengths)
                )
            weights, noise, prior, posterior, _ = _settle(channel, scores, weights, noise, strengths, True)
            if is_last:
                break
            rate, strengths = noise.rate, channel.best_strengths(prior, posterior, strengths)
            if not is_dense:
                beliefs = believed(posterior)
                scores = learners.held_out(beliefs, answered)
            elif round_number == 0:
                likelihood, folds = channel.likelihood(noise)[0], outer_folds(learners, given, rng)
                scores = scores._replace(values=nested_scores(learners, beliefs, weights, likelihood, folds))

    found = Rates(np.full(1, 0.5), np.ones(1), weights[None])
    if fixed_rate is None and len(answers):
        found = rates(channel, noise, scores, weights)
    weights = found.weights.mean(axis=0)
    if is_dense:  # the weights are settled, so a leak can no longer sway them
        beliefs, nested = believed(_averaged(channel, noise, scores, found)[1]), scores.values
        scores = learners.held_out(beliefs, answered)
        scores.values[1:] *= is_related
        weights = for_new_rows(weights, nested, scores.values)
    prior, posterior, wrong = _averaged(channel, noise, scores, found)
    weights[1:] *= is_related
    predictor = learners.predictor(beliefs, weights)
    return LabelPosterior(scores.candidates, prior, posterior, wrong, strengths, predictor, is_related)


def _averaged(
    channel: Channel, noise: Noise, scores: Scores, found: Rates
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the prior and posterior (n, c) over all rates, and each answer's doubt at each rate (k, m)."""
    prior, posterior, wrong = np.zeros(scores.candidates.shape), np.zeros(scores.candidates.shape), []
    for odds, weights in zip(found.odds, found.weights, strict=True):
        one_prior = stacking.pool(weights, scores.values, scores.offset)
        logs = channel.log_likelihood(noise, odds)
        one = normalised(one_prior * np.exp(logs - logs.max(axis=1, keepdims=True)))
        prior += one_prior / len(found.odds)
        posterior += one / len(found.odds)
        wrong.append(1 - (one[channel.answers.rows] * channel.agrees).sum(axis=1, dtype=np.float32))
    return prior, posterior, np.array(wrong)


def _settle(
    channel: Channel, scores: Scores, weights: np.ndarray, noise: Noise, strengths: Strengths, is_firm: bool
) -> tuple[np.ndarray, Noise, np.ndarray, np.ndarray, float]:
    """Fit the weights and the noise in turn. Return both, the prior and posterior (n, c), and the fit."""
    likelihood, scale = channel.likelihood(noise)
    for _ in range(_WEIGHT_STEPS):
        weights = stacking.fit_weights(
            weights, scores.values, scores.offset, channel.lenient(likelihood), is_firm
        )[0]
        prior = stacking.pool(weights, scores.values, scores.offset)
        for _ in range(_EM_STEPS):
            posterior = normalised(prior * likelihood)
            noise = channel.noise(posterior, strengths)
            likelihood, scale = channel.likelihood(noise)
    evidence = (prior * channel.lenient(likelihood)).sum(axis=1)
    return weights, noise, prior, posterior, scale + np.log(evidence + 1e-300).sum()


def _rates_differ(
    channel: Channel, scores: Scores, weights: np.ndarray, noise: Noise, strengths: Strengths
) -> bool:
    """A small class that overlaps a large one looks noisier than it is, so unequal rates need proof."""
    if channel.is_crowd:  # where annotators' agreement shows them
        return True
    weights, noise = _settle(channel, scores, weights, noise, strengths, False)[:2]
    tied, free = (
        _settle(channel, scores, weights, noise, strengths._replace(tied=each), False)[-1]
        for each in (True, False)
    )
    return free - tied > _CLEAR_GAIN


def likeliest(candidates: np.ndarray, posterior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best = np.arange(len(posterior)), np.where(candidates < 0, -1, posterior).argmax(axis=1)
    return candidates[best], posterior[best]


def rescued(posterior: np.ndarray, candidates: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The user named each class, so one that would lose all of its rows keeps them."""
    kept = np.bincount(given, likeliest(candidates, posterior)[0] == given)
    return np.where((kept[given] == 0)[:, None], candidates == given[:, None], posterior)


def as_beliefs(
    candidates: np.ndarray, posterior: np.ndarray, n_classes: int, keep_rest: bool = False
) -> sparse.csr_array:
    """Return probabilities (n, C). To `keep_rest` is to leave the unlisted classes' share unassigned."""
    named = np.where(candidates >= 0, posterior, 0)
    keep = named > 0
    if n_classes > DENSE_CLASSES or not keep_rest:
        keep &= named >= _NEGLIGIBLE_BELIEF * named.max(axis=1, keepdims=True)
    values = (named if keep_rest else normalised(named * keep))[keep]
    return sparse.csr_array((values, (np.nonzero(keep)[0], candidates[keep])), (len(posterior), n_classes))
