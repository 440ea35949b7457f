"""Calibration: how much the metric varies between training sets, measured by refits on disjoint parts.

In the basis where both the metric and the rows' covariance are diagonal, the diagonal holds each direction's
weight. A few weights can dominate every distance, and they move together, so they keep the covariance that
the refits show. The other entries turn the directions. Every distance averages over many of them, so they are
taken as independent, with a total that is matched to the variance seen on real pairs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from bayesdml._findings import Finding, progress_bar
from bayesdml._lazy import Once
from bayesdml.evidence.base import Evidence, NoComparisonsError
from bayesdml.features.scaling import Reweigh, snapped
from bayesdml.features.screening import Relations, rows_at
from bayesdml.fitting.result import Fit, Prepared
from bayesdml.numerics import devices, neighbours
from bayesdml.numerics.splits import folds
from bayesdml.numerics.symmetric import angle_terms, contrast_variance, packed_size, row_dot, unit_rows
from bayesdml.posterior.base import Posterior
from bayesdml.posterior.gaussian import StructuredGaussian

MIN_ROWS = 30  # a half then has a row's ten targets and some impostors
_FEWEST_GROUPS = 4  # with fewer, every split is much the same
_SMALL_CLASS, _MANY_CLASSES = 12, 20  # a quarter then has three rows of each class, or five classes
# Halves say how large the variance is, and quarters how fast it falls with more rows.
_HALVINGS = (1, 1, 1, 1, 2, 2, 2, 2)
# A distance averages over so many entries of a wider metric that a third of them fix its variance.
_WIDE = 200
# Larger sets are cut into smaller parts, which cost less and are still large enough to behave like the whole.
_LARGEST_HALF = 10_000
# Rows that neither half sees: a tenth, but enough to form pairs, and no more than fix a variance to 10%.
_PROBE_SHARE, _FEWEST_PROBES, _MOST_PROBES = 0.1, 24, 256
THREADED_ROWS = 400  # a refit on fewer spends its time in Python, which threads cannot share
_SAMPLE = 2000  # rows, on which a kernel's refit is expressed in the whole fit's axes
_TOO_FEW = (
    f"Too few rows to calibrate: it takes {MIN_ROWS} distinct ones, in {_FEWEST_GROUPS} groups if you give "
    "groups, and two classes in each half of them."
)
# Where refits show less of the variance than this, the error bars rest more on a rule than on them.
_ROUGH, _LEAST_SEEN = 0.6, 0.1
_CHECK = "The error bars were widened for that by a rule, and may not hold. Run diagnostics.check_coverage."
_FIXED_AXES = f"Much of the spread lies off the working axes, so other rows would give other axes. {_CHECK}"
_FIXED_CLASSES = f"Many inferred labels are in doubt, so other rows would give another metric. {_CHECK}"

Map = Callable[[np.ndarray], np.ndarray]
# From some working rows, their evidence, a seed, a change of coordinates and a tilt to the map they teach.
Refit = Callable[[np.ndarray, Evidence, int, np.ndarray | None, float], Map]
_TILTS = (0.5**0.5, -(0.5**0.5))  # so that two refits differ by as much as two independent draws do


class RefitGap(NamedTuple):
    """The difference `gap` (K, K) between two refits over the root of 2, which varies as one of them does.

    `probes` (2, 2 m, K) are a and b for pairs of rows that neither saw, m near ones and then m random ones,
    whose squared distance moves as a' A a - b' A b does. Unless it is an angle, b is 0.
    `seen` (2 m,) is how much the two refits disagree on their squared distances, on the same scale. Each
    refit had this `share` of the whole fit's independent units.
    """

    gap: np.ndarray
    probes: np.ndarray
    seen: np.ndarray
    share: float


class _Part(NamedTuple):
    """Positions among the ordinary rows, their `share` of independent units, and what a refit needs."""

    rows: np.ndarray
    share: float
    evidence: Evidence
    seed: int
    change: Callable[[], np.ndarray] | None


class _Halves(NamedTuple):
    probes: np.ndarray
    parts: list[_Part]


def calibrate(whole: Fit, prepared: Prepared, refit: Refit) -> Fit:
    """Return the whole fit with its calibration, which is put off until it is needed where that is safe."""
    ordinary = prepared.relations.ordinary
    halvings = _choose_halves(whole.seed, prepared.evidence, prepared.relations, prepared.mapped.reweigh)
    halvings = halvings[::3] if whole.space.n_dims > _WIDE else halvings
    is_safe = whole.settings.runs_in_numpy(whole.problem.model)
    in_threads = is_safe and len(ordinary) > THREADED_ROWS
    seen = _shares_seen(prepared)
    held = float(np.prod(list(seen.values())))
    notes = [Finding("note", text) for text, share in seen.items() if share < _ROUGH]
    whole = replace(whole, findings=(*whole.findings, *notes))
    pending = replace(whole, pending=Once(partial(_run, whole, refit, ordinary, halvings, in_threads, held)))
    return pending if is_safe and halvings else pending.settled(silently=True)


def _shares_seen(prepared: Prepared) -> dict[str, float]:
    """Return the share of the variance between training sets that refits show, for each thing they fix.

    They cannot leave the whole fit's axes, and they take its inferred classes as true.
    """
    shares = {_FIXED_AXES: prepared.mapped.variance_held, _FIXED_CLASSES: prepared.evidence.information}
    return {text: max(share, _LEAST_SEEN) for text, share in shares.items()}


def _choose_halves(
    seed: int, evidence: Evidence, relations: Relations, reweigh: Reweigh | None
) -> list[_Halves]:
    """Choose the parts at once, since `reweigh` reads the user's own array, which may change later."""
    ordinary, rng = relations.ordinary, np.random.default_rng([seed, 2])
    n_rows = len(ordinary)
    groups = np.arange(n_rows) if relations.groups is None else relations.groups[ordinary]
    if n_rows < MIN_ROWS or (n_groups := len(np.unique(groups))) < _FEWEST_GROUPS:
        return []
    if relations.groups is None and (classes := evidence.classes_of_rows()) is not None:
        groups = _whole_classes_if_small(classes[ordinary])
        n_groups = int(groups.max()) + 1
    n_probes = int(np.clip(_PROBE_SHARE * n_rows, min(_FEWEST_PROBES, n_rows // 5), _MOST_PROBES))

    def part(rows: np.ndarray) -> _Part:
        share = len(np.unique(groups[rows])) / n_groups
        change = reweigh and reweigh(ordinary[rows], share, rng.spawn(1)[0])
        return _Part(rows, share, evidence.subset(ordinary[rows]), int(rng.integers(2**31)), change)

    halvings = []
    for n_halvings in _HALVINGS:
        probes, *pair = np.split(rng.permutation(n_rows), [n_probes])
        for halving in range(n_halvings):
            rest = pair[0]
            if len(np.unique(groups[rest])) < 2:
                break
            half = folds(groups[rest], 2, rng)
            pair = [rest[half == each][: _LARGEST_HALF >> halving] for each in (0, 1)]
        halvings += [_Halves(probes.copy(), [part(rows) for rows in pair])] if len(pair) == 2 else []
    return halvings


def _whole_classes_if_small(classes: np.ndarray) -> np.ndarray:
    """Return a unit for each row. A quarter of a small class has no scatter left, so it is kept whole."""
    units = pd.factorize(classes)[0]
    sizes = np.bincount(units)
    is_small = len(sizes) >= _MANY_CLASSES and np.median(sizes[units]) < _SMALL_CLASS
    return units if is_small else np.arange(len(classes))


def _run(
    whole: Fit, refit: Refit, ordinary: np.ndarray, halvings: list[_Halves], in_threads: bool, held: float
) -> Posterior | Finding:
    reason = _TOO_FEW
    rows = rows_at(whole.training_rows("Calibration"), ordinary)
    sample = rows[np.random.default_rng([whole.seed, 3]).permutation(len(rows))[:_SAMPLE]]
    try:
        with progress_bar("calibration", len(halvings), whole.settings.progress and bool(halvings)) as bar:
            split = partial(_split, whole, refit, rows, _as_matrices(whole, sample), bar.update)
            splits = [each for each in devices.in_parallel(split, halvings, in_threads) if each is not None]
    except (ValueError, FloatingPointError) as error:
        splits, reason = [], f"Calibration's refit on half of the rows failed: {error}"
    if len(splits) >= 2:
        return spread_of(whole, splits, sample, held)
    remedy = "Error bars are the backend's own, and may be far off. Mend that, or set calibrate=False."
    return Finding("problem", f"{reason} {remedy}")


def _split(
    whole: Fit,
    refit: Refit,
    rows: np.ndarray,
    matrix_of: Callable[[Map], np.ndarray],
    count: Callable[[], object],
    pair: _Halves,
) -> RefitGap | None:
    probes = rows[pair.probes]
    try:
        maps = [
            refit(rows[part.rows], part.evidence, part.seed, part.change and part.change(), tilt)
            for part, tilt in zip(pair.parts, _TILTS, strict=True)
        ]
    except NoComparisonsError:
        return None
    own = snapped(probes[:, : whole.space.n_dims] @ whole.factor.T)
    partners = np.append(neighbours.nearest(own, 1)[:, 0], np.roll(np.arange(len(probes)), 1))
    is_angular, mapped = whole.problem.model.is_angular, [apply(probes) for apply in maps]
    mapped = [unit_rows(each, each) for each in mapped] if is_angular else mapped
    expected, first, second = (
        row_dot(offsets, offsets) for offsets in (_offsets(each, partners) for each in (own, *mapped))
    )
    # Fewer rows lie further apart, so a part's unit differs from the whole's.
    scale = np.sqrt(2) * expected.sum() / max((first + second).sum(), 1e-300)
    gap, share = matrix_of(maps[0]) - matrix_of(maps[1]), 2 / sum(1 / part.share for part in pair.parts)
    count()
    offsets = _offsets(probes, partners)
    terms = angle_terms(offsets, probes[partners], expected) if is_angular else (offsets, 0 * offsets)
    return RefitGap(scale * gap, np.array(terms), scale * (first - second), share)


def _offsets(rows: np.ndarray, partners: np.ndarray) -> np.ndarray:
    return np.tile(rows, (2, 1)) - rows[partners]


def _as_matrices(whole: Fit, sample: np.ndarray) -> Callable[[Map], np.ndarray]:
    """Return what turns a refit's map into its matrix (K, K). Under a kernel that is a least-squares fit."""
    basis, inverse = np.eye(sample.shape[1]), None
    if whole.space.n_landmarks:
        own, n_spare = sample[:, : whole.space.n_dims].astype(float), sample.shape[1] - whole.space.n_dims
        inverse = np.pad(np.linalg.pinv(own - own.mean(axis=0), rtol=1e-3), ((0, n_spare), (0, 0)))
        basis = sample

    def matrix(apply: Map) -> np.ndarray:
        root = apply(basis) - apply(0 * basis[:1])
        root = root if inverse is None else inverse @ root
        return root @ root.T

    return matrix


_LEVEL = 0.95  # the Gaussian stands in for Student's t, and agrees with it on the central 90% interval
_ENTRIES_TO_FIT_A_MATCH = 10
_RIDGE = 1e-6  # of the mean variance, so that the basis can be inverted
_TIE_BREAK = 1e-4  # of the mean weight: enough to order the axes that the metric ignores


def spread_of(whole: Fit, splits: list[RefitGap], rows: np.ndarray, held: float) -> StructuredGaussian:
    """Return the spread of a fit on all the rows, of which `rows` (n, K) are a sample.

    The refits show the share `held` of the variance between training sets.
    """
    spare = (0, rows.shape[1] - whole.space.n_dims)
    mean, metric = (np.pad(matrix, spare) for matrix in (whole.posterior.mean, whole.factor.T @ whole.factor))
    basis, inverse = _diagonalising(metric, rows)
    gaps = np.array([inverse @ split.gap @ inverse.T for split in splits])
    weights = np.einsum("sii->si", gaps).copy()
    probes = [split.probes @ basis for split in splits]
    unexplained = [
        split.seen - (a**2 - b**2) @ own for split, (a, b), own in zip(splits, probes, weights, strict=True)
    ]

    shares = np.array([split.share for split in splits])
    squares = gaps**2 * (1 - np.eye(len(metric)))
    shrinking = shares ** _power(whole, shares, [np.mean(each**2) for each in unexplained]) / held
    entries = np.tensordot(shrinking, squares, 1) / len(splits)
    implied = np.concatenate([contrast_variance(a, b, 2 * entries) for a, b in probes])
    seen = np.concatenate([factor * each**2 for factor, each in zip(shrinking, unexplained, strict=True)])
    if implied.any():
        entries *= seen.sum() / implied.sum()
    allowance = stdtrit(len(splits), _LEVEL) / ndtri(_LEVEL)
    factor = allowance * weights.T * np.sqrt(shrinking / len(splits))
    return StructuredGaussian(mean, entries, factor, report=whole.posterior.report, basis=basis)


def _diagonalising(metric: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return B and its inverse, where rows @ B are white and the metric is B diag(weights) B'."""
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(rows))
    lengths = np.sqrt(np.maximum(variances, 0) + _RIDGE * variances.mean())
    root = axes * lengths
    # Ties and signs are settled, so that rounding in the rows cannot change the draws.
    turn = np.linalg.eigh(
        root.T @ (metric + _TIE_BREAK * np.diag(metric).mean() * np.eye(len(metric))) @ root
    )[1]
    basis = (axes / lengths) @ turn
    turn *= np.sign(basis[np.abs(basis).argmax(axis=0), np.arange(len(basis))])
    return (axes / lengths) @ turn, (root @ turn).T


def _power(whole: Fit, shares: np.ndarray, variances: list[float]) -> float:
    """Return p, where variance falls as rows ** -p. It is 1 in the limit, and less for small classes.

    Below a half, the quarters are so small that their metrics have lost their shape, and say nothing of it.
    But a metric that only the evidence moves from its mean may vary no less for having more of it. While it
    has entries enough to fit every match, each further match adds to its variance.
    """
    is_near_mean = "choices" in whole.problem.model.prior.fast_paths
    n_entries, n_trials = packed_size(whole.space.n_dims), np.count_nonzero(whole.problem.triplets.weights)
    if is_near_mean and whole.judged_pairs is not None and n_entries > _ENTRIES_TO_FIT_A_MATCH * n_trials:
        return -0.5
    if np.ptp(np.log(shares)) < 0.3 or min(variances) <= 0:
        return 1.0
    return float(np.clip(-np.polyfit(np.log(shares), np.log(variances), 1)[0], 0 if is_near_mean else 0.5, 1))
