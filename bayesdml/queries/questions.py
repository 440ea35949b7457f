"""Which questions to ask next: those whose answers are expected to say most about the metric."""

import numpy as np
from scipy.special import entr

from bayesdml._findings import UnavailableError
from bayesdml.fitting.result import Fit
from bayesdml.numerics.comparisons import PERSON, Trials
from bayesdml.queries.answers import first_chances, likelihood_for, number_of, thinned, under_draws
from bayesdml.queries.distances import Predictive, equal_draws

_DRAWS = 400
# Questions times their possible answers, among which a batch is chosen: 64 MB under all the draws.
_CANDIDATE_ANSWERS, _LEAST_CHOICE = 40_000, 4
_MOST_QUESTIONS = 2000  # each is weighed against all the candidates, so this many take half a minute


def suggest_questions(fit: Fit, n: int, person: object, rng: np.random.Generator) -> np.ndarray:
    if fit.study is None or (layout := fit.study.layout) is None:
        raise UnavailableError("suggest_questions needs a fit on judgements, whose form the questions take.")
    if n > _MOST_QUESTIONS:
        raise ValueError(
            f"suggest_questions chooses at most {_MOST_QUESTIONS:,} questions at a time; got {n:,}. "
            "Put one batch, refit with its answers, and ask again."
        )
    n_rows, width = len(fit.training_rows("suggest_questions")), int(layout.max()) + 1
    if n_rows < width:
        raise ValueError(f"A question takes {width} different rows, but X had {n_rows}. Refit with more.")
    n_answers = len(layout) if fit.study.edges is None else len(fit.study.edges) + 1
    count = max(_CANDIDATE_ANSWERS // max(n_answers, 2), _LEAST_CHOICE * n)
    candidates = _distinct(_random_questions(n_rows, width, 4 * count, rng), layout)[:count]
    if len(candidates) < n:
        raise ValueError(f"These rows give only {len(candidates)} different questions; ask for at most that.")
    return candidates[most_informative(fit, candidates[:, layout], n, person)]


def _random_questions(n_rows: int, width: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, width) positions, with no row twice in a question."""
    questions = rng.integers(n_rows - np.arange(width), size=(count, width))
    for column in range(1, width):
        for taken in np.sort(questions[:, :column]).T:
            questions[:, column] += questions[:, column] >= taken
    return questions


def _distinct(questions: np.ndarray, layout: np.ndarray) -> np.ndarray:
    """Questions about the same pairs are the same, in whatever order."""
    keys = np.sort(np.sort(questions[:, layout]) @ [questions.max() + 1, 1])
    return questions[np.sort(np.unique(keys, axis=0, return_index=True)[1])]


def most_informative(fit: Fit, pairs: np.ndarray, n: int, person: object = None) -> np.ndarray:
    """Return the positions (n,) of a batch among the candidate trials (t, m, 2), best first."""
    if read := fit.problem.model.likelihood.covariates_read:
        raise UnavailableError(f"A question that has not been asked has no {read[0]!r} for your likelihood.")
    # How people differ would pass for doubt about the metric, so the study's questions are the typical one's.
    who = {} if person is None else {PERSON: np.full(len(pairs), number_of(fit, person))}
    trials = Trials(pairs, np.zeros((len(pairs), 1), int), np.ones(len(pairs)), who)
    likelihood, draws = likelihood_for(fit, trials), thinned(equal_draws(fit), _DRAWS)
    rows = Predictive(fit).uncertain_part(fit.training_rows("suggest_questions"))
    parts = [
        first_chances(likelihood, *part).astype(np.float32) for _, part in under_draws(draws, rows, trials)
    ]
    return greedy_batch(np.ascontiguousarray(np.concatenate(parts, axis=1).transpose(2, 0, 1)), n)


def greedy_batch(chances: np.ndarray, n: int) -> np.ndarray:
    """Choose by the mutual information of answer and draw, given probabilities (t, answers, draws).

    Twice the root of a probability is observed with noise of about unit variance. Each choice is taken as
    such an observation in a Kalman update, and the others' information shrinks with their variance.
    """
    information = entr(chances.mean(axis=2)).sum(axis=1) - entr(chances).sum(axis=1).mean(axis=1)
    (count, n_answers, n_draws), roots = chances.shape, np.sqrt(chances)
    roots -= roots.mean(axis=2, keepdims=True)
    roots *= 2 / n_draws**0.5
    variance = np.einsum("tad,tad->t", roots, roots)
    rate, covariance, chosen = information / (variance + 1e-30), np.eye(n_draws), np.empty(n, int)
    for index in range(n):
        gains = rate * variance
        gains[chosen[:index]] = -np.inf
        seen = roots[(best := gains.argmax())]
        noise = np.linalg.cholesky(np.eye(n_answers) + seen @ covariance @ seen.T)
        update = np.linalg.solve(noise, seen @ covariance)
        covariance -= update.T @ update
        shared = (roots.reshape(-1, n_draws) @ update.T.astype(roots.dtype)).reshape(count, -1)
        variance, chosen[index] = variance - np.einsum("ta,ta->t", shared, shared), best
    return chosen
