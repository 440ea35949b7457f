"""The posterior over the class that each row appears to have. The model's card states it in full."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesdml._findings import progress_bar
from bayesdml.evidence.labels import Answers
from bayesdml.labels import stacking
from bayesdml.labels.averaging import Draw, Stack, averaged
from bayesdml.labels.learners import Inputs
from bayesdml.labels.noise import RATE_ERRORS, Channel, Strengths
from bayesdml.labels.stacking import ClassPredictor, Scores, normalised

_WEIGHT_STEPS, _EM_STEPS = 3, 2  # within a round, whose weights start from the last one's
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
    is_unrelated : whether to warn that the features seem to say nothing of the labels
    """

    candidates: np.ndarray
    prior: np.ndarray
    posterior: np.ndarray
    wrong: np.ndarray
    shares: np.ndarray
    caution: float
    strengths: Strengths
    predictor: ClassPredictor
    is_unrelated: bool


class _Round:
    """EM on one set of scores, which fits the stack and the noise in turn."""

    def __init__(self, channel: Channel, stack: Stack, strengths: Strengths, from_known: bool) -> None:
        self.channel, self.stack, self.prior = channel, stack, stack.prior()
        self.noise = channel.known_noise() if from_known else channel.first_noise(self.prior)
        self.likelihood = channel.likelihood(self.noise)[0]
        for _ in range(_WEIGHT_STEPS):
            self.stack = self.stack.fitted(channel.lenient(self.likelihood, self.prior))[0]
            self.prior = self.stack.prior()
            for _ in range(_EM_STEPS):
                self.posterior = normalised(self.prior * self.likelihood)
                self.noise = channel.noise(self.posterior, strengths)
                self.likelihood = channel.likelihood(self.noise)[0]
        self.log_evidence = channel.log_evidence(self.noise, self.prior)


def infer(
    inputs: Inputs,
    answers: Answers,
    known: np.ndarray,
    fixed_rate: float | None,
    rng: np.random.Generator,
    progress: bool,
) -> LabelPosterior:
    """Every row has an answer, or a class in `known` (n,), which is -1 for the others."""
    answered = answers.tally + 1e9 * Answers.of_labels(known, answers.n_classes).tally
    beliefs = sparse.csr_array(sparse.diags_array(1 / answered.sum(axis=1)) @ answered)
    given = np.where(known < 0, answers.majority, known)
    strengths, one_each = Strengths(), _one_each(answers, rng)

    def believed(candidates: np.ndarray, posterior: np.ndarray) -> sparse.csr_array:
        return as_beliefs(candidates, given_no_empty_class(posterior, candidates, given), answers.n_classes)

    def started(stack: Stack, from_known: bool = False) -> _Round:
        channel = Channel(one_each, stack.scores.candidates, known, fixed_rate)
        return _Round(channel, stack, strengths, from_known)

    with progress_bar("labels", 3, progress) as bar:
        learners = stacking.OutOfFold(inputs, beliefs, rng)
        scores = learners.scores(beliefs, answered)
        signal, is_unrelated = stacking.signal_of(scores.values[1:], scores.candidates, given)
        bar.update()
        em = started(Stack.usual(scores, signal))
        # From the votes, EM cannot undo an error that most people share. Checked rows give another start.
        if (known[answers.rows] >= 0).any():
            counted = believed(scores.candidates, em.channel.likelihood(em.channel.known_noise())[0])
            rival = started(Stack.usual(learners.scores(counted, answered), signal), from_known=True)
            if rival.log_evidence > em.log_evidence:
                em, beliefs = rival, counted
        bar.update()
        for _ in range(1 if learners.is_dense else 2):
            strengths = em.channel.best_strengths(em.prior, em.posterior, strengths)
            parameters = em.stack.parameters
            if learners.is_dense:
                scores = learners.nested_scores(beliefs.toarray(), parameters, em.likelihood, rng)
            else:  # a label seldom leaks back to its row there, so no folds are nested
                beliefs = believed(em.stack.scores.candidates, em.posterior)
                del em, scores  # they are a third of a large fit's memory
                scores = learners.scores(beliefs, answered)
            em = started(Stack(scores, signal, parameters))

    draws, unlike, caution = [Draw(1.0, em.noise, em.stack.parameters, 1.0)], 1.0, 1.0
    if fixed_rate is None and len(answers):
        alike = em.channel.noise(em.posterior, strengths._replace(pooled=_ALIKE, rate_errors=_ALIKE))
        draws, unlike, caution = averaged(em.channel, em.stack, alike, em.noise)
    # The classes' rates vary only if the noise is unlike, and a strength is the inverse of a variance.
    strengths = strengths._replace(rate_errors=RATE_ERRORS / (unlike + 1 / _ALIKE))
    parameters = np.sum([draw.share * draw.parameters for draw in draws], axis=0)
    weights, intercepts = np.split(parameters, [len(scores.values)])
    offset = np.pad(intercepts, (0, answers.n_classes - len(intercepts)))
    channel = Channel(answers, scores.candidates, known, fixed_rate)
    if learners.is_dense:  # the weights are settled, so a leak can no longer sway them
        beliefs = believed(scores.candidates, _over_draws(channel, scores, draws)[1])
        final = learners.scores(beliefs, answered)
        earned = stacking.earned_sharpness(weights, scores.values, final.values)
        scores, weights = final._replace(values=earned * final.values), earned * weights
    found, predictor = _over_draws(channel, scores, draws), learners.predictor(beliefs, weights, offset)
    return LabelPosterior(scores.candidates, *found, caution, strengths, predictor, is_unrelated)


def _one_each(answers: Answers, rng: np.random.Generator) -> Answers:
    """Of the labels that an annotator gave to copies of a row, let one count, drawn at random.

    In a coarse table rows are equal by chance, so labels that differ among them are no proof of noise.
    """
    order = np.argsort(rng.exponential(1 / answers.weights))
    first = np.unique((answers.annotators * answers.n_rows + answers.rows)[order], return_index=True)[1]
    return replace(answers, weights=1.0 * np.bincount(order[first], minlength=len(answers)))


def _over_draws(
    channel: Channel, scores: Scores, draws: list[Draw]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return `prior`, `posterior`, `wrong` and `shares`, as in `LabelPosterior`."""
    prior, posterior, wrong = np.zeros(scores.candidates.shape), np.zeros(scores.candidates.shape), []
    for odds, noise, parameters, share in draws:
        one_prior, logs = scores.pooled(parameters), channel.log_likelihood(noise, odds)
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
