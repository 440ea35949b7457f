"""Labelled rows as a metric sees them when it was not fitted on them, nor on their classes.

A metric draws its own training classes together, so their distances say little about new ones. Each third
of the classes is therefore mapped by a refit on the others, in the units of the whole fit.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdml._findings import UnavailableError
from bayesdml._progress import progress_bar
from bayesdml.evidence.classes import Classes
from bayesdml.fitting import stages
from bayesdml.fitting.result import Fit
from bayesdml.numerics.symmetric import row_dot

_FOLDS = 3  # a refit on two thirds of the classes is close to the whole fit, and leaves pairs of classes
FEWEST_CLASSES = 2 * _FOLDS  # each fold needs a pair of them
# Classes differ more than their rows do, so few classes are dealt into folds several times.
_ENOUGH_CLASSES, _MOST_ROUNDS = 30, 3
_MOST_ROWS = 6000  # so that the refits take seconds, whatever the size of the fit
_ROWS_PER_CLASS = 20  # where rows must be left out, whole classes go before any is cut below this
_NO_CLASSES = "this model was not fitted on class labels"
_NO_ROWS = "this model was saved with rows=False, and without a calibration"


class Part(NamedTuple):
    """Mapped rows (n, width) less their centre, and their classes (n,), numbered from 0."""

    rows: np.ndarray
    labels: np.ndarray


class HeldOut(NamedTuple):
    """`centre` is that of the mapped rows. With too few classes, the parts hold new rows of known ones."""

    parts: list[Part]
    centre: np.ndarray
    n_classes: int


def of_fit(whole: Fit, origin: np.ndarray | float = 0.0) -> Callable[[], HeldOut]:
    """Return what refits on the inferred labels, taken as true. It keeps only a sample of the rows alive.

    `origin` is where the estimator's own map puts the centre of the working space.
    """
    if whole.labels is None or whole.rows is None or whole.labels.verdicts is None:
        return partial(_unavailable, _NO_CLASSES if whole.labels is None else _NO_ROWS)
    rng = np.random.default_rng([whole.seed, 3])
    rows, labels, groups = labelled_sample(whole, rng)
    whole = replace(whole, rows=None, problem=replace(whole.problem, rows=whole.problem.rows[:0].copy()))

    def hold_out() -> HeldOut:
        own = copy.deepcopy(rng)  # so that an interrupted call changes nothing

        def refit(kept: np.ndarray) -> np.ndarray:
            evidence = Classes(labels, np.ones(len(labels)), groups).subset(kept)
            return stages.refit(whole, rows[kept], evidence, int(own.integers(2**31)))(rows)

        mapped = rows[:, : whole.space.n_dims] @ whole.factor.T + origin
        return _hold_out(mapped, labels, groups, refit, own, whole.settings.progress)

    return hold_out


def labelled_sample(whole: Fit, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return a bounded number of a fit's working rows, with their inferred classes and their groups."""
    assert whole.rows is not None and whole.labels is not None and whole.labels.verdicts is not None
    verdicts = whole.labels.verdicts
    # A row and its copy would pass for a pair of one class, and make all real ones look far apart.
    is_copy = False if verdicts.first_copy is None else verdicts.first_copy != np.arange(whole.rows.shape[0])
    chosen = sample_rows(np.where(is_copy, -1, verdicts.inferred), rng)
    groups = None if whole.groups is None else np.unique(whole.groups[chosen], return_inverse=True)[1]
    return whole.rows[chosen], verdicts.inferred[chosen], groups


def _unavailable(reason: str) -> HeldOut:
    raise UnavailableError(reason)


def of_new_rows(mapped: np.ndarray, labels: np.ndarray) -> HeldOut:
    """Rows that the user has held out need no refit."""
    chosen = sample_rows(labels, np.random.default_rng(0))
    centre = np.median(mapped[chosen], axis=0)
    part = Part(mapped[chosen] - centre, np.unique(labels[chosen], return_inverse=True)[1])
    return HeldOut([part], centre, _count_classes(part.labels))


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


def _hold_out(
    mapped: np.ndarray,
    labels: np.ndarray,
    groups: np.ndarray | None,
    refit: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    progress: bool,
) -> HeldOut:
    """`refit` learns from the rows at some positions, and maps them all."""
    centre, parts = np.median(mapped, axis=0), []
    folds = list(_folds(labels, groups, rng))
    with progress_bar("matching", len(folds), progress) as bar:
        for held in folds:
            again = refit(np.flatnonzero(~held))
            again = again - np.median(again, axis=0)
            # Both metrics were fitted on the kept rows, so there they differ in little but their units.
            scale = _radius(mapped[~held] - centre) / _radius(again[~held])
            # A fit spreads its own rows wider than new ones. That gap closes as the root of their number,
            # so it is a little narrower for the whole fit than for this one.
            gap = _radius(mapped[held] - centre) / (scale * _radius(again[held]))
            scale *= gap ** (1 - math.sqrt(1 - held.mean()))
            parts.append(Part(scale * again[held], np.unique(labels[held], return_inverse=True)[1]))
            bar.update()
    return HeldOut(parts, centre, _count_classes(labels))


def _radius(centred: np.ndarray) -> float:
    lengths = row_dot(centred, centred)
    return float(np.sqrt(np.median(lengths[lengths > 0]))) if lengths.any() else 1.0


def _folds(labels: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield masks of the rows to hold out."""
    sizes, n_classes = np.bincount(labels), _count_classes(labels)
    if n_classes < FEWEST_CLASSES:
        # The rows come class by class, so every fold has its share of each, and so do the groups in turn.
        turns = np.arange(len(labels))
        if groups is not None and all(len(set(groups[labels == each])) >= _FOLDS for each in set(labels)):
            turns = np.argsort(np.argsort(np.unique(groups, return_index=True)[1]))[groups]
        yield from (turns % _FOLDS == fold for fold in range(_FOLDS))
        return
    for _ in range(min(math.ceil(_ENOUGH_CLASSES / n_classes), _MOST_ROUNDS)):
        fold_of = np.empty(len(sizes), dtype=int)
        fold_of[np.lexsort((rng.random(len(sizes)), sizes < 2))] = np.arange(len(sizes)) % _FOLDS
        yield from (fold_of[labels] == fold for fold in range(_FOLDS))
