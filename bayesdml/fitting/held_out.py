"""Labelled rows as a metric sees them when it was not fitted on them, nor on their classes.

A metric draws its own training classes together, so their distances say little about new ones. Each third
of the classes is therefore mapped by a refit on the others, in the units of the whole fit. Classes that
are alike are held out together, as in blocked cross-validation, since new classes may be of a new kind too.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from sklearn.cluster import AgglomerativeClustering
from sklearn.preprocessing import normalize

from bayesdml._findings import UnavailableError, progress_bar
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.classes import Classes
from bayesdml.evidence.numbers import NEIGHBOURS, Numbers
from bayesdml.evidence.registry import read_evidence
from bayesdml.features import scatter
from bayesdml.features.incomplete import GaussianRows, Placement
from bayesdml.fitting import stages
from bayesdml.fitting.calibration import THREADED_ROWS
from bayesdml.fitting.result import Fit
from bayesdml.inference.choice_pass import ChoicePass
from bayesdml.numerics import devices, neighbours, splits
from bayesdml.numerics.splits import sample_pairs
from bayesdml.numerics.symmetric import row_dot

_FOLDS = 3  # a refit on two thirds of the classes is close to the whole fit, and leaves pairs of classes
FEWEST_CLASSES = 2 * _FOLDS  # each fold needs a pair of them; there are as many families
# Classes differ more than their rows do, so few classes are dealt into folds several times.
_ENOUGH_CLASSES, _MOST_ROUNDS = 30, 3
_MOST_ROWS = 6000  # so that the refits take seconds, whatever the size of the fit
_REFITTED_PER_CLASS = 100  # further rows of the same classes teach next to nothing about new ones
_ROWS_PER_CLASS = 20  # where rows must be left out, whole classes go before any is cut below this
# Beside a part's dissimilar pairs, all its other pairs of rows weigh as this many. They fill in the tail.
_UNJUDGED_PAIRS = 100
_NO_CLASSES = "this model was not fitted on class labels or on pairs"
_NO_ROWS = "this model was saved with rows=False, and without a calibration"


class Fold(NamedTuple):
    """Mapped rows (n, width) less their centre, and their classes (n,), numbered from 0.

    `families` (n,) were held out whole. `judged` (t, 3) are the user's pairs, with 1 for a match and else 0.
    """

    rows: GaussianRows
    labels: np.ndarray
    families: np.ndarray
    judged: np.ndarray | None = None

    def weights(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Rows of one family always meet in a part, and others only by chance, so those count for more."""
        chance = (FEWEST_CLASSES / _FOLDS - 1) / (FEWEST_CLASSES - 1)
        return np.where(self.families[first] == self.families[second], 1, 1 / chance)

    def pairs(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return pairs within classes, up to `count` between them, and the weights of those."""
        same, different = sample_pairs(self.labels, count, rng)
        weights = self.weights(*different.T)
        if self.judged is None:
            return same, different, weights
        same, unlike = (self.judged[self.judged[:, 2] == answer, :2] for answer in (1, 0))
        if len(unlike):
            weights *= _UNJUDGED_PAIRS / max(weights.sum(), 1)
        return same, np.vstack([unlike, different]), np.r_[self.weights(*unlike.T), weights]


class HeldOut(NamedTuple):
    """`centre` is that of the mapped rows. With too few classes, the parts hold new rows of known ones."""

    parts: list[Fold]
    centre: np.ndarray
    n_classes: int


def of_fit(whole: Fit, origin: np.ndarray | float, placement: Placement | None) -> Callable[[], HeldOut]:
    """Return what refits on the inferred labels, taken as true. It keeps only a sample of the rows alive.

    `origin` is where the estimator's own map puts the centre of the working space, which `placement` is of.
    """
    if whole.rows is None or (classes := _classes(whole)) is None:
        return partial(_unavailable, _NO_ROWS if whole.rows is None else _NO_CLASSES)
    chosen = sample_rows(classes, rng := np.random.default_rng([whole.seed, 3]))
    rows, labels = whole.rows[chosen], classes[chosen]
    seen = None if whole.seen is None or whole.seen[chosen].all() else whole.seen[chosen]
    groups, judged = _groups(whole, chosen), _among(whole.judged_pairs, chosen)
    problem = replace(whole.problem, rows=whole.problem.rows[:0].copy())
    whole = replace(whole, rows=None, problem=problem, seen=None, judged_pairs=None)

    def refit(kept: np.ndarray, seed: int) -> np.ndarray:
        evidence: Evidence = Classes(labels, np.ones(len(labels)), groups).subset(kept)
        if (pairs := _among(judged, kept)) is not None:
            similar, dissimilar = (pairs[pairs[:, 2] == answer, :2] for answer in (1, 0))
            unlike = dissimilar if len(dissimilar) else None
            evidence = read_evidence(len(kept), None, None, similar=similar, dissimilar=unlike)
        return stages.refit(whole, rows[kept], evidence, seed)(rows)

    def hold_out() -> HeldOut:
        own = copy.deepcopy(rng)  # so that an interrupted call changes nothing
        mapped = rows[:, : whole.space.n_dims] @ whole.factor.T + origin
        centre = np.median(mapped, axis=0)
        families = _families(mapped - centre, labels)
        ranks = pd.Series(labels).groupby(labels).cumcount().to_numpy()
        is_refitted = (ranks < _REFITTED_PER_CLASS) | (_count_classes(labels) < FEWEST_CLASSES)
        folds = [(held, int(own.integers(2**31))) for held in list(_folds(labels, families, groups, own))]

        def part(fold: tuple[np.ndarray, int]) -> Fold:
            held, at = fold[0], np.flatnonzero(fold[0])
            kept = ~held & is_refitted
            again = _in_units_of(mapped - centre, refit(np.flatnonzero(kept), fold[1]), kept, held)
            moved = None
            if placement is not None and seen is not None:  # by the linear map that best gives the refit's
                moved = placement.through(np.linalg.lstsq(rows - rows.mean(axis=0), again, rcond=1e-8)[0])
            codes = np.unique(labels[at], return_inverse=True)[1]
            bar.update()
            return Fold(GaussianRows(again, seen, moved)[at], codes, families[at], _among(judged, at))

        in_threads = whole.settings.runs_in_numpy(problem.model) and len(rows) > THREADED_ROWS
        with progress_bar("matching", len(folds), whole.settings.progress) as bar:
            parts = devices.in_parallel(part, folds, in_threads)
        return HeldOut(parts, centre, _count_classes(labels))

    return hold_out


def labelled_sample(whole: Fit, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return a bounded number of a fit's working rows, with their inferred classes and their groups."""
    classes = _classes(whole)
    assert whole.rows is not None and classes is not None
    chosen = sample_rows(classes, rng)
    return whole.rows[chosen], classes[chosen], _groups(whole, chosen)


def _groups(whole: Fit, chosen: np.ndarray) -> np.ndarray | None:
    return None if whole.groups is None else np.unique(whole.groups[chosen], return_inverse=True)[1]


def _classes(whole: Fit) -> np.ndarray | None:
    """Return each row's class, or -1 to leave it out. Rows that matches join are a class."""
    assert whole.rows is not None
    n_rows = whole.rows.shape[0]
    if (pairs := whole.judged_pairs) is not None:
        links = sparse.coo_array((pairs[:, 2], (pairs[:, 0], pairs[:, 1])), (n_rows, n_rows))
        return csgraph.connected_components(links.tocsr() > 0, directed=False)[1]
    if whole.labels is None or (verdicts := whole.labels.verdicts) is None:
        return None
    # A row and its copy would pass for a pair of one class, and make all real ones look far apart.
    is_copy = False if verdicts.first_copy is None else verdicts.first_copy != np.arange(n_rows)
    return np.where(is_copy, -1, verdicts.inferred)


def _among(judged: np.ndarray | None, part: np.ndarray) -> np.ndarray | None:
    """Return the judged pairs of the rows at these positions, numbered in this order."""
    if judged is None:
        return None
    ends = pd.Index(part).get_indexer(judged[:, :2].ravel()).reshape(-1, 2)
    return np.c_[ends, judged[:, 2]][(ends >= 0).all(axis=1)]


def _unavailable(reason: str) -> HeldOut:
    raise UnavailableError(reason)


def of_new_rows(mapped: GaussianRows, labels: np.ndarray) -> HeldOut:
    """Rows that the user has held out need no refit."""
    chosen = sample_rows(labels, np.random.default_rng(0))
    centre, codes = np.median(mapped.means[chosen], axis=0), np.unique(labels[chosen], return_inverse=True)[1]
    return HeldOut(
        [Fold(mapped[chosen] - centre, codes, np.zeros(len(codes)))], centre, _count_classes(codes)
    )


def sample_rows(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of a bounded number of labelled rows, class by class."""
    rows = rng.permutation(np.flatnonzero(labels >= 0))
    codes = np.unique(labels[rows], return_inverse=True)[1]
    sizes = np.bincount(codes)
    # Classes come in random order, but those of one row last: they have no pair to show.
    turn = rng.permutation(len(sizes)) + len(sizes) * (sizes < 2)
    order = np.argsort(turn[codes], kind="stable")
    rows, turns = rows[order], turn[codes[order]]
    if len(rows) > _MOST_ROWS:
        rank = np.arange(len(rows)) - np.searchsorted(turns, turns)
        rows = rows[rank < max(_ROWS_PER_CLASS, _MOST_ROWS // len(sizes))]
    return rows[:_MOST_ROWS]


def _count_classes(labels: np.ndarray) -> int:
    return int((np.bincount(labels) > 1).sum())


def _in_units_of(whole: np.ndarray, again: np.ndarray, kept: np.ndarray, held: np.ndarray) -> np.ndarray:
    """Centre a refit's rows, and scale them as the `whole` fit's centred ones would be if they were new."""
    again = again - np.median(again, axis=0)
    # Both metrics were fitted on the kept rows, so there they differ in little but their units.
    scale = _radius(whole[kept]) / _radius(again[kept])
    # A fit spreads its own rows wider than new ones. That gap closes as the root of their number, so it is a
    # little narrower for the whole fit than for this one.
    gap = _radius(whole[held]) / (scale * _radius(again[held]))
    return again * scale * gap ** (1 - math.sqrt(1 - held.mean()))


def _radius(centred: np.ndarray) -> float:
    lengths = row_dot(centred, centred)
    return float(np.sqrt(np.median(lengths[lengths > 0]))) if lengths.any() else 1.0


def _families(centred: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (n,) the family of each row's class: Ward's clusters of the classes' directions."""
    if _count_classes(labels) < FEWEST_CLASSES:
        return np.zeros(len(labels), dtype=int)
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = sparse.csr_array((1 / sizes[codes], (codes, np.arange(len(codes))))) @ centred
    families = np.arange(len(sizes)) % FEWEST_CLASSES
    families[sizes > 1] = AgglomerativeClustering(FEWEST_CLASSES).fit_predict(normalize(means[sizes > 1]))
    return pd.factorize(families[codes])[0]


def _folds(
    labels: np.ndarray, families: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield masks of the rows to hold out: whole families, or with too few classes a part of each."""
    units, strata, n_rounds = (
        families,
        None,
        min(math.ceil(_ENOUGH_CLASSES / max(_count_classes(labels), 1)), _MOST_ROUNDS),
    )
    if _count_classes(labels) < FEWEST_CLASSES:
        units, strata, n_rounds = np.arange(len(labels)), labels, 1
        if groups is not None and all(len(set(groups[labels == each])) >= _FOLDS for each in set(labels)):
            units = groups
    for _ in range(n_rounds):
        yield from splits.folds(units, _FOLDS, rng, strata) == np.arange(_FOLDS)[:, None]


_HELD_OUT = 0.25


def held_out_scores(fit: Fit) -> np.ndarray | None:
    """Return the scores (2, n) of held-out queries under the learned and the plain distance, from 0 to 1.

    None if the rows are gone or too few, or the model has no fast path to make a refit cheap.
    """
    if fit.rows is None or fit.problem.model.fast_path is None:
        return None
    if fit.labels is None and not fit.problem.model.is_regression:
        return _of_choices(fit) if fit.problem.model.fast_path == "choices" else None
    try:
        return _of_outcomes(fit) if fit.labels is None else _of_classes(fit)
    except (ValueError, FloatingPointError):  # too few rows, or a failure that calibration has told of
        return None


def _plain_rows(fit: Fit, at: np.ndarray | slice) -> np.ndarray:
    """Return rows whose distance is the plain one: on the scaled columns, or for angles the user's cosine."""
    if not fit.problem.model.is_angular:
        return fit.training_rows("diagnose")[at][:, fit.space.linear_axes].astype(float)
    # Before the map they had unit length, so their Euclidean distance ranks them as the cosine does.
    return fit.problem.rows[at] @ np.linalg.pinv(fit.space.projection[: fit.space.n_dims]).T


def _of_classes(fit: Fit) -> np.ndarray | None:
    """Score average precision, among classes that the refit has not seen if there are many."""
    rng = np.random.default_rng([fit.seed, 8])
    classes = _classes(fit)
    assert fit.rows is not None and classes is not None
    chosen = sample_rows(classes, rng)
    rows, labels, groups = fit.rows[chosen], classes[chosen], _groups(fit, chosen)
    if (fold := next(scatter.folds(labels, groups, rng), None)) is None:
        return None
    kept, held = np.flatnonzero(fold[0]), fold[1]
    learned = stages.refit(
        fit, rows[kept], Classes(labels, np.ones(len(labels)), groups).subset(kept), fit.seed
    )
    both = learned(rows[held]), _plain_rows(fit, chosen[held])
    return np.array([scatter.precisions(scatter.squared_distances(each), labels[held])[0] for each in both])


def _of_outcomes(fit: Fit) -> np.ndarray | None:
    """Score 1 less the squared error of the neighbours' mean, whose average is R2."""
    anchors, units, values = fit.problem.triplets.flat()
    is_held = splits.held_out(units, _HELD_OUT, np.random.default_rng([fit.seed, 8]))
    if min(is_held.sum(), (~is_held).sum()) <= NEIGHBOURS:
        return None
    rows, evidence = fit.training_rows("diagnose")[anchors], Numbers(values, False, units, is_screened=True)
    learned = stages.refit(fit, rows[~is_held], evidence.subset(np.flatnonzero(~is_held)), fit.seed)
    both = learned(rows), _plain_rows(fit, anchors)
    nearest = [neighbours.nearest_to(each[is_held], each[~is_held], NEIGHBOURS)[1] for each in both]
    return 1 - (values[~is_held][nearest].mean(axis=2) - values[is_held]) ** 2


def _of_choices(fit: Fit) -> np.ndarray | None:
    """Score whether the chosen option is the nearest."""
    problem, rng = fit.problem, np.random.default_rng([fit.seed, 8])
    comparisons = problem.trials
    is_held = splits.held_out(np.arange(comparisons.weights.size), _HELD_OUT, rng).reshape(
        comparisons.weights.shape
    )
    tests = comparisons._replace(weights=comparisons.weights * is_held)
    if not 0 < tests.weights.sum() < comparisons.weights.sum():
        return None
    rest = problem.triplets._replace(
        weights=problem.triplets.weights * ~is_held.reshape(problem.triplets.weights.shape)
    )
    learned, is_angular = replace(problem, triplets=rest, progress=False).mode.mean, problem.model.is_angular
    plain = _plain_rows(fit, slice(None)) if is_angular else problem.rows
    return np.array(
        [
            ChoicePass(problem.rows, tests, is_angular).hits(learned),
            ChoicePass(plain, tests, False).hits(np.eye(plain.shape[1])),
        ]
    )
