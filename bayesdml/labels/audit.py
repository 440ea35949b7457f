"""From the class that a row appears to have to its true class, on rows as they come.

On a hard row everybody may err alike. So with probability h a row appears as a class drawn by its features
alone, whatever its true one. The answers are then equally likely under every h: only rows that were checked
afterwards can tell. Without them h keeps its prior, and the rate of wrong labels is as uncertain as that.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import betaincinv

from bayesdml.evidence.labels import Answers
from bayesdml.labels.em import LabelPosterior, as_beliefs, given_no_empty_class, infer
from bayesdml.labels.learners import VOTERS, Inputs
from bayesdml.labels.noise import Annotators
from bayesdml.labels.stacking import normalised
from bayesdml.models.base import SKILL_PSEUDO_COUNTS
from bayesdml.numerics import neighbours
from bayesdml.numerics.blocks import blocks

# h is Beta(a + b * rate + c * rate of slips to a look-alike class, 1.5): those who never slip on easy rows,
# or slip at random, seldom follow a hard row's looks. The training labels of three crowds set b and c.
_HARDNESS_PRIOR = (0.08, 0.6, 12.0)
_USUAL_LOOK_ALIKE, _FEW_SLIPS = 0.2, 10  # assumed where two classes or so few slips cannot show it
# What misleads a whole crowd misleads the features too, unless a class has far more rows than this.
_MISLED_ROWS = 100
_GRID, _DRAWS = 200, 1000  # they fix the ends of an interval to about 3% of its width


def hardness(found: LabelPosterior, answers: Answers, checked: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles of h.

    `checked` (n,) is a row's class where that was settled after its answers were given, and otherwise -1.
    """
    (a, b, c), levels = _HARDNESS_PRIOR, (np.arange(_GRID) + 0.5) / _GRID
    slips, look_alike = _slip_rate(found, answers), _look_alike_share(found, answers)
    grid = betaincinv(a + slips * (b + c * look_alike), 1.5, levels)
    is_true = found.candidates[checked >= 0] == checked[checked >= 0, None]
    as_seen, by_features = (
        (each[checked >= 0] * is_true).sum(axis=1) for each in (found.posterior, found.prior)
    )
    logs = np.log(np.outer(1 - grid, as_seen) + np.outer(grid, by_features) + 1e-300).sum(axis=1)
    mass = np.cumsum(np.exp(logs - logs.max()))
    return grid[np.searchsorted(mass, levels * mass[-1])]


def _slip_rate(found: LabelPosterior, answers: Answers) -> float:
    """Return the share of wrong answers, capped for those who guess: they say nothing of hard rows."""
    wrong, who = found.shares @ found.wrong, answers.annotators
    rates = np.bincount(who, wrong) / np.maximum(np.bincount(who), 1)
    return float(np.minimum(rates[who], 2 * np.quantile(rates[who], 0.25)).mean())


def _look_alike_share(found: LabelPosterior, answers: Answers) -> float:
    """Return how far beyond chance the wrong answers on the easier half of the rows name the runner-up."""
    if answers.n_classes == 2:
        return _USUAL_LOOK_ALIKE
    prior = np.where(found.candidates < 0, 0, found.prior)
    likeliest = np.take_along_axis(found.candidates, np.argsort(prior, axis=1)[:, -2:], axis=1)
    second, first = likeliest[answers.rows].T
    certainty = prior.max(axis=1)[answers.rows]
    slips = (certainty >= np.median(certainty)) & (answers.labels != first)
    chance = 1 / (answers.n_classes - 1)
    excess = (np.sum(answers.labels[slips] == second[slips]) - chance * slips.sum()) / (1 - chance)
    return max(float((excess + _FEW_SLIPS * _USUAL_LOOK_ALIKE) / (slips.sum() + _FEW_SLIPS)), 0.0)


@dataclass(frozen=True, eq=False)
class TrueClasses:
    """The label model's result on some rows, each one's class if beyond doubt, and quantiles of h."""

    found: LabelPosterior
    answers: Answers
    known: np.ndarray
    hardness: np.ndarray

    def proba(self) -> np.ndarray:
        """Return the probabilities (n, c) of each row's candidates."""
        found, share = self.found, self.hardness.mean()
        given = np.where(self.known < 0, self.answers.majority, self.known)
        mixed = (1 - share) * found.posterior + share * found.prior
        mixed = given_no_empty_class(mixed, found.candidates, given)
        return np.where(self.known[:, None] < 0, mixed, found.candidates == self.known[:, None])

    def spread(self, sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return how far below and above its mean (2, s) each source's share of wrong answers may be.

        It allows for the rate, for h, and for the chance in each row. `sources` numbers each answer's.
        """
        found, answers = self.found, self.answers
        is_open, given = self.known[answers.rows] < 0, answers.labels[:, None]
        if_hard = 1 - (found.prior[answers.rows] * (found.candidates[answers.rows] == given)).sum(axis=1)
        totals = np.maximum(np.bincount(sources, answers.weights), 1e-9)

        def share(values: np.ndarray) -> np.ndarray:
            return np.bincount(sources, values * answers.weights * is_open) / totals

        as_seen, mean = np.array([share(each) for each in found.wrong]), found.shares @ found.wrong
        at, h = rng.choice(len(as_seen), _DRAWS, p=found.shares), rng.choice(self.hardness, (_DRAWS, 1))
        hard, luck, ends = share(if_hard), np.sqrt(share(np.abs(mean * (1 - mean))) / totals), []
        for some in blocks(len(totals), _DRAWS):
            draws = (1 - h) * as_seen[at, some] + h * hard[some]
            draws += luck[some] * rng.standard_normal(draws.shape)
            ends.append(np.quantile(draws, (0.05, 0.95), axis=0) - draws.mean(axis=0))
        return np.hstack(ends)


def annotators_of(
    names: np.ndarray, answers: Answers, proba: sparse.csr_array, spread: np.ndarray, strengths: np.ndarray
) -> Annotators:
    """`spread` (2, a) is from `TrueClasses.spread`. The interval adds the luck of a few answers."""
    who, n_classes, each = answers.annotators, answers.n_classes, proba[answers.rows].tocoo()
    answer, true = each.coords
    cells = who[answer], true.astype(np.int64) * n_classes + answers.labels[answer]
    counts = sparse.csr_array((each.data, cells), (len(names), n_classes**2))
    n_answers = np.bincount(who, minlength=len(names))
    right = np.bincount(who, proba[answers.rows, answers.labels], len(names))
    total = n_answers + SKILL_PSEUDO_COUNTS
    accuracy = np.clip((right + SKILL_PSEUDO_COUNTS * right.sum() / len(who)) / total, 1e-6, 1 - 1e-6)
    luck = betaincinv(accuracy * total, (1 - accuracy) * total, [[0.05], [0.95]]) - accuracy
    doubt = np.pad(spread[::-1], ((0, 0), (0, len(names) - spread.shape[1])))
    interval = np.clip(accuracy + [[-1], [1]] * np.hypot(luck, doubt), 0, 1)
    return Annotators(names, n_answers, accuracy, interval, counts, float(np.median(strengths)), strengths)


_MOST_IN_GROUP = 0.6  # of a class's labels; the few outside such a group may all be wrong ones


def audit(
    inputs: Inputs, answers: Answers, checked: np.ndarray, fixed_rate: float | None, seed: int, progress: bool
) -> tuple[sparse.csr_array, TrueClasses]:
    """Return distinct rows' probabilities (n, C), less those of classes off a short list, and their source.

    `checked` (n,) is a row's verified class, or -1.
    """
    labels = np.where(checked < 0, answers.majority, checked)
    # A class's only row has no classmate to be predicted from.
    named = np.append(answers.tally.indices, checked[checked >= 0])
    n_rows_with = np.bincount(named, minlength=answers.n_classes)
    is_alone = (labels >= 0) & (n_rows_with[labels] == 1) & (np.diff(answers.tally.indptr) == 1)
    known = np.where(is_alone | (fixed_rate == 0), labels, checked)
    answers = answers.where((known == checked)[answers.rows])

    judged, unlabelled = np.flatnonzero(labels >= 0), np.flatnonzero(labels < 0)
    own, own_answers = inputs.at(judged) if len(unlabelled) else inputs, answers.of_rows(judged)
    if own.groups is not None:
        own = own._replace(groups=_held_out_groups(own.groups, labels[judged]))
    rng, power, quantiles = np.random.default_rng([seed, 1]), 1.0, np.zeros(1)
    found = infer(own, own_answers, known[judged], fixed_rate, rng, progress)
    if answers.annotators.any():
        power = len(judged) / (len(judged) + _MISLED_ROWS * answers.n_classes)
        found = replace(found, prior=normalised(found.prior**power))
    if fixed_rate is None and len(answers):
        quantiles = hardness(found, own_answers, np.where(own_answers.majority >= 0, checked[judged], -1))
    softened = replace(
        found.predictor, weights=found.predictor.weights * (1 - quantiles.mean() * (1 - power))
    )
    truth = TrueClasses(replace(found, predictor=softened), own_answers, known[judged], quantiles)
    parts = [as_beliefs(found.candidates, truth.proba(), answers.n_classes, keep_rest=True)]
    if len(unlabelled):
        others, predictor = inputs.at(unlabelled), replace(softened, beliefs=parts[0])
        voters = neighbours.nearest_to(others.rows, own.rows, min(VOTERS, len(judged)))[1]
        for block in blocks(len(unlabelled), max(answers.n_classes, 256)):
            some = others.at(block)
            proba = predictor.predict(some.X, some.rows, [voters[block]])
            classes = np.broadcast_to(np.arange(answers.n_classes), proba.shape)
            parts.append(as_beliefs(classes, proba, answers.n_classes, keep_rest=True))
    return sparse.vstack(parts, format="csr")[np.argsort(np.append(judged, unlabelled))], truth


def is_confined(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return which rows have a label that lies mostly within their own group."""
    cells = np.unique(groups * (labels.max() + 1) + labels, return_inverse=True)[1]
    return np.bincount(cells)[cells] > np.maximum(_MOST_IN_GROUP * np.bincount(labels)[labels], 1)


def _held_out_groups(groups: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """No other group can predict a confined class, so its rows are held out one by one."""
    groups = np.where(is_confined(groups, labels), groups.max() + 1 + np.arange(len(groups)), groups)
    return None if np.bincount(groups).max() == 1 else groups
