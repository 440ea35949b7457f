"""The posterior over the class that each row appears to have. The model's card states it in full."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdml._findings import progress_bar
from bayesdml.evidence.labels import Answers
from bayesdml.labels import stacking
from bayesdml.labels.averaging import Average, Draw, Stack, averaged
from bayesdml.labels.noise import RATE_ERRORS, Channel, Noise, Strengths
from bayesdml.labels.stacking import ClassPredictor, Rows, Scores, Signal, normalised

_ROUNDS = 2  # of fitting the stack and the noise, after the first
_WEIGHT_STEPS, _EM_STEPS = 2, 3  # within a round, which starts from the last one's
_ALIKE = 1e9  # pseudo-counts that leave the classes no errors of their own
_NEGLIGIBLE_BELIEF = 1e-3  # of a row's largest; dropping them keeps many classes sparse


@dataclass(frozen=True, eq=False)
class LabelPosterior:
    """Probabilities (n, c) over each row's `candidates`, where -1 stands for all other classes.

    prior : from the other rows alone
    posterior : with the row's own answers too, as if no class were known
    wrong : (k, n_answers), the probability that each answer is wrong, under each draw of the noise
    shares : (k,), the probabilities of those draws
    caution : the factor, up to 1, by which the odds of an error may well be lower
    """

    candidates: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    wrong: np.ndarray
    shares: np.ndarray
    caution: float
    strengths: Strengths
    predictor: ClassPredictor
    signal: Signal


class _Round(NamedTuple):
    """What EM was given, and what it reached."""

    channel: Channel
    stack: Stack
    noise: Noise
    posterior: np.ndarray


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
    strengths, one_each = Strengths(), _one_each(answers, rng)

    def believed(candidates: np.ndarray, posterior: np.ndarray) -> sparse.csr_array:
        return as_beliefs(candidates, given_no_empty_class(posterior, candidates, given), answers.n_classes)

    def shrunk(scores: Scores) -> Scores:
        return scores.shrunk(signal.probability, shares)

    def started(scores: Scores, parameters: np.ndarray | None = None, from_known: bool = False) -> _Round:
        channel = Channel(one_each, scores.candidates, known, fixed_rate)
        stack = Stack.of(shrunk(scores), parameters)
        noise = channel.known_noise() if from_known else channel.first_noise(stack.prior())
        return _em_round(channel, stack, noise, strengths)

    with progress_bar("labels", _ROUNDS + 2, progress) as bar:
        learners = stacking.OutOfFold(rows, beliefs, rng)
        scores = learners.scores(beliefs, answered)
        signal = stacking.signal_of(scores.values[1:], scores.candidates == given[:, None], given)
        bar.update()
        last = started(scores)
        # From the votes, EM cannot undo an error that most people share. Checked rows give another start.
        if (known[answers.rows] >= 0).any():
            counted = believed(scores.candidates, last.channel.likelihood(last.channel.known_noise())[0])
            rival = started(learners.scores(counted, answered), from_known=True)
            own, other = (each.channel.log_evidence(each.noise, each.stack.prior()) for each in (last, rival))
            if other > own:
                last, beliefs = rival, counted
        for number in range(_ROUNDS):
            bar.update()
            channel, stack, noise, posterior = last
            strengths = channel.best_strengths(stack.prior(), posterior, strengths)
            scores, parameters = stack.scores, stack.parameters
            if not learners.is_dense:  # a label seldom leaks back to its row there, so no folds are nested
                beliefs = believed(scores.candidates, posterior)
                del last, channel, stack, scores, noise, posterior  # they are a third of a large fit's memory
                last = started(learners.scores(beliefs, answered), parameters)
                continue
            if number == 0:
                nested = beliefs, parameters[:-1], channel.likelihood(noise)[0], rows.groups, rng
                scores = stacking.nested_scores(lambda each: shrunk(learners.dense_scores(each)), *nested)
            last = _em_round(channel, Stack.of(scores, parameters), noise, strengths)

    channel, stack, noise, posterior = last
    scores, average = stack.scores, Average([Draw(1.0, noise, stack.parameters, 1.0)])
    if fixed_rate is None and len(answers):
        alike = channel.noise(posterior, strengths._replace(pooled=_ALIKE, rate_errors=_ALIKE))
        average = averaged(channel, stack, alike, noise, signal.probability)
    # The classes' rates vary only if the noise is unlike, and a strength is the inverse of a variance.
    strengths = strengths._replace(rate_errors=RATE_ERRORS / (average.unlike + 1 / _ALIKE))
    parameters = np.sum([draw.share * draw.parameters for draw in average.draws], axis=0)
    weights, intercepts = np.split(parameters[:-1], [len(scores.values)])
    channel = Channel(answers, scores.candidates, known, fixed_rate)
    if learners.is_dense:  # the weights are settled, so a leak can no longer sway them
        beliefs = believed(scores.candidates, _over_draws(channel, stack, average.draws)[1])
        final = shrunk(learners.scores(beliefs, answered))
        earned = stacking.earned_sharpness(weights, scores.values, final.values)
        stack, weights = stack._replace(scores=final._replace(values=earned * final.values)), earned * weights
    offset = (1 - signal.probability) * np.log(shares)
    offset[: len(intercepts)] += intercepts
    predictor = learners.predictor(beliefs, signal.probability * weights, offset)
    found = _over_draws(channel, stack, average.draws)
    return LabelPosterior(scores.candidates, *found, average.caution, strengths, predictor, signal)


def _one_each(answers: Answers, rng: np.random.Generator) -> Answers:
    """Of the labels that an annotator gave to copies of a row, let one count, drawn at random.

    In a coarse table rows are equal by chance, so labels that differ among them are no proof of noise.
    """
    order = np.argsort(rng.exponential(1 / answers.weights))
    first = np.unique((answers.annotators * answers.n_rows + answers.rows)[order], return_index=True)[1]
    return replace(answers, weights=1.0 * np.bincount(order[first], minlength=len(answers)))


def _em_round(channel: Channel, stack: Stack, noise: Noise, strengths: Strengths) -> _Round:
    """Fit the stack and the noise in turn."""
    prior, likelihood = stack.prior(), channel.likelihood(noise)[0]
    for _ in range(_WEIGHT_STEPS):
        stack = stack.fitted(channel.lenient(likelihood, prior))[0]
        prior = stack.prior()
        for _ in range(_EM_STEPS):
            posterior = normalised(prior * likelihood)
            noise = channel.noise(posterior, strengths)
            likelihood = channel.likelihood(noise)[0]
    return _Round(channel, stack, noise, posterior)


def _over_draws(
    channel: Channel, stack: Stack, draws: list[Draw]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return `prior`, `posterior`, `wrong` and `shares`, as in `LabelPosterior`."""
    prior, posterior, wrong = np.zeros(stack.missed.shape), np.zeros(stack.missed.shape), []
    for odds, noise, parameters, share in draws:
        one_prior, logs = stack._replace(parameters=parameters).prior(), channel.log_likelihood(noise, odds)
        one = normalised(one_prior * np.exp(logs - logs.max(axis=1, keepdims=True)))
        prior += share * one_prior
        posterior += share * one
        wrong.append(1 - (one[channel.answers.rows] * channel.agrees).sum(axis=1, dtype=np.float32))
    return prior, posterior, np.array(wrong), np.array([draw.share for draw in draws])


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
    if n_classes > stacking.FEW_CLASSES or not keep_rest:
        keep &= named >= _NEGLIGIBLE_BELIEF * named.max(axis=1, keepdims=True)
    values = (named if keep_rest else normalised(named * keep))[keep]
    return sparse.csr_array((values, (np.nonzero(keep)[0], candidates[keep])), (len(posterior), n_classes))
