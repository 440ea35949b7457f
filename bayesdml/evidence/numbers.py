"""A number for each row, such as a price or an ordered grade, which should follow its neighbours'.

The metric is learned from the targets' order alone, so their units and their skew do not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import chdtrc, ndtri
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.validation import column_or_1d

from bayesdml._checks import is_auto
from bayesdml._findings import Finding, listed
from bayesdml.evidence.base import Design, Evidence, NoComparisonsError
from bayesdml.evidence.classes import CLASS_MEAN_SCALE, MOST_POOLED, POOL_ROWS
from bayesdml.evidence.reading import as_labels, is_marked
from bayesdml.features import scatter
from bayesdml.features.scaling import candidate_proba, snapped
from bayesdml.features.screening import Relations
from bayesdml.features.space import Mapped
from bayesdml.features.table.messages import TableLog
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import KernelRegression
from bayesdml.numerics import neighbours
from bayesdml.numerics.comparisons import Outcomes
from bayesdml.numerics.splits import folds

NEIGHBOURS = 5  # as in scikit-learn's KNeighborsRegressor
_SLICES = 6  # ten did no better
# Spectra need nearly all of their scatter whitened, and rare levels of a category little of it.
_SHRINKAGES, _MULTIPLES = (0.3, 1e-2, 1e-4), (0.0, 1.0, 4.0, 16.0)
_GRID = np.array(list(product(np.log(_SHRINKAGES), np.log1p(_MULTIPLES))))
_FOLDS, _SCORED_ROWS = 4, 1000
_WEIGHT = 0.5  # two neighbours each predict the other, so one gap between targets is counted twice
# A wild target misses its neighbours' by this many times the usual miss, and by as much in normal scores as
# lies between the top 5% and the median. Or it misses by this many times the targets' interdecile range.
_WILD_MISSES, _LEAST_MISS, _WILD_RANGES = 6.0, 1.6, 1.5
_MOST_WILD = 1 / 3  # of a slice. More are what it is like there, as with rare events among zeros.
_CHANCE = 1e-4
_FEWEST_TESTED, _LEAST_Z = 50, 3.0  # chance seldom gives the best of the candidates so many standard errors
_UNRELATED = Finding(
    "problem",
    "The features do not predict y: held-out rows' targets are hardly related to their neighbours', so do "
    "not rely on the metric. Check that y is in the order of the rows.",
)
_MANY_CLASSES = 20
_WHICH_TARGET = (
    'If they are measurements, set target="continuous", and if they are classes, target="classes".'
)


def is_continuous(y: ArrayLike | None) -> bool:
    """Whether it holds ordered categories or fractions. Whole numbers may well be the names of classes."""
    if y is None or sparse.issparse(y):
        return False
    if _ordered_codes(y) is not None:
        return True
    values = pd.Series(as_labels(y).ravel()).dropna().infer_objects()
    has_fractions = values.dtype.kind == "f" and bool((values != values.round()).any())
    return has_fractions and not isinstance(getattr(y, "dtype", None), pd.CategoricalDtype)


def doubt_whole_numbers(values: np.ndarray, log: TableLog, remedy: str = _WHICH_TARGET) -> None:
    """Prices and counts are often whole, and would pass for classes of one or two rows."""
    sizes = np.unique(values, return_counts=True)[1]
    found = f"{(n_alone := np.count_nonzero(sizes == 1)):,} of the {len(values):,} labels are whole numbers"
    if 2 * n_alone > len(values) >= _MANY_CLASSES:
        log.refuse(f"{found} that no other row has. {remedy}")
    elif 4 * n_alone > len(sizes) >= _MANY_CLASSES:
        log.warn(f"{found} that no other row has, but they count as classes. {remedy}")


def _ordered_codes(y: Any) -> np.ndarray | None:
    y = y.squeeze(axis=1) if isinstance(y, pd.DataFrame) else y
    if not getattr(getattr(y, "dtype", None), "ordered", False):
        return None
    return np.where((codes := pd.Categorical(y).codes) < 0, np.nan, codes)


def read_numbers(y: ArrayLike, n_rows: int, unlabeled: object) -> np.ndarray:
    """Return the targets (n,), with NaN for none. Ordered categories are numbered from 0."""
    if (cells := as_labels(y)).shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"X has {n_rows} rows but y has the shape {cells.shape}; give one target per row.")
    cells = column_or_1d(cells, warn=True)
    is_blank = pd.isna(cells) | is_marked(cells, None if is_auto(unlabeled) else unlabeled)
    if (values := _ordered_codes(y)) is None:
        values = pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce").to_numpy()
    if values.dtype.kind == "c" or (is_bad := ~is_blank & ~np.isfinite(values.astype(float))).any():
        row = 0 if values.dtype.kind == "c" else is_bad.argmax()
        raise ValueError(
            f"y holds {cells[row]} at row {row}, but a continuous target is a finite number. Leave it blank, "
            "give grades as an ordered pandas.Categorical, or set target='classes'."
        )
    return np.where(is_blank, np.nan, values.astype(float))


def neighbours_r2(rows: np.ndarray, values: np.ndarray) -> float:
    """Return the R2 of predicting each known target from its nearest other rows'."""
    rows, values = rows[~np.isnan(values)], values[~np.isnan(values)]
    if len(values) <= NEIGHBOURS:
        raise ValueError(f"A score takes more than {NEIGHBOURS} rows with a target; got {len(values)}.")
    return float(r2_score(values, values[neighbours.nearest(rows, NEIGHBOURS)].mean(axis=1)))


@dataclass(frozen=True, eq=False)
class Numbers(Evidence):
    """Per row: its target, or NaN to take no part, and its group. Unless it `doubts`, none is wild."""

    values: np.ndarray
    doubts: bool = True
    groups: np.ndarray | None = None
    is_screened: bool = False

    @classmethod
    def read(cls, n_rows: int, fixed_rate: float | None, unlabeled: object, *, y: ArrayLike) -> Self:
        if fixed_rate:
            raise ValueError(
                "label_noise fixes a share of wrong classes, but y is continuous. Leave it at 'auto' to set "
                "wild targets aside, or set None to keep them all."
            )
        return cls(read_numbers(y, n_rows, unlabeled), fixed_rate is None)._checked()

    def _checked(self) -> Self:
        if len(self._known) < 3 or not np.ptp(self.values[self._known]):
            raise NoComparisonsError("y must have three targets or more, and they must not all be equal.")
        return self

    @cached_property
    def _known(self) -> np.ndarray:
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def _quantiles(self) -> np.ndarray:
        return (pd.Series(self.values).rank().to_numpy() - 0.5) / len(self._known)

    @cached_property
    def scores(self) -> np.ndarray:
        """The targets' normal scores (n,), with a variance of 1 despite ties."""
        scores = ndtri(self._quantiles)
        return (scores - np.nanmean(scores)) / np.nanstd(scores)

    def classes_of_rows(self) -> np.ndarray:
        """Return quantile slices, which stand in for classes wherever columns, axes or copies are judged."""
        slices = np.full(len(self.values), -1)
        quantiles = self._quantiles[self._known]
        slices[self._known] = np.unique((_SLICES * quantiles).astype(int), return_inverse=True)[1]
        return slices

    def scores_of_rows(self) -> np.ndarray:
        return self.scores

    @property
    def count(self) -> int:
        return len(self._known)

    @property
    def suits_wide_metrics(self) -> bool:
        """A wide metric finds each row a neighbour with its very target, and predicts new rows no better."""
        return False

    def as_arguments(self) -> dict[str, Any]:
        return {"y": self.scores}

    def subset(self, part: np.ndarray) -> Self:
        groups = None if self.groups is None else self.groups[part]
        return replace(self, values=self.values[part], groups=groups)

    def _units(self) -> np.ndarray:
        return np.arange(len(self.values)) if self.groups is None else pd.factorize(self.groups)[0]

    def screened(self, rows: np.ndarray, relations: Relations, seed: int) -> tuple[Self, tuple[Finding, ...]]:
        """A set of copies counts once, at its median. Extreme rows and wild targets take no part."""
        if self.is_screened:
            return self._checked(), ()
        values, medians = np.full(len(rows), np.nan), pd.Series(self.values).groupby(relations.first_copy)
        values[relations.ordinary] = medians.transform("median").to_numpy()[relations.ordinary]
        kept = replace(self, values=values, groups=relations.groups, is_screened=True)._checked()
        held, votes = kept._held_out_votes(rows, np.random.default_rng([seed, 10]))
        findings = [] if _may_predict(votes, kept.scores[held]) else [_UNRELATED]
        if self.doubts and len(wild := kept._wild(rows, kept._root(rows, held, votes))):
            message = (
                f"y is far from its neighbours' in {listed('row', wild)} (counting from 0), so the metric is "
                "learned without those targets. If they are slips, mend them before predicting from them."
            )
            findings.append(Finding("note", message))
            kept = replace(kept, values=np.where(np.isin(np.arange(len(rows)), wild), np.nan, values))
        return kept, tuple(findings)

    def _wild(self, rows: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Return the positions of the targets that lie far from the median of their neighbours'."""
        rows = rows[known := self._known]
        scores, values, slices = self.scores[known], self.values[known], self.classes_of_rows()[known]
        units = self._units()[known]
        nearest = neighbours.nearest_of_other_class(snapped(rows @ root), units, 2 * NEIGHBOURS)
        if (nearest < 0).any():
            return known[:0]
        misses, gaps = (np.abs(each - np.median(each[nearest], axis=1)) for each in (scores, values))
        usual = pd.Series(misses).groupby(slices).transform("quantile", 1 - _MOST_WILD).to_numpy()
        is_misplaced = misses > np.maximum(max(_WILD_MISSES * np.median(misses), _LEAST_MISS), usual)
        reach = np.ptp(np.quantile(np.unique(values), (0.1, 0.9)))
        is_far = gaps > _WILD_RANGES * reach
        # Slips fall anywhere. Far targets whose rows have something in common are a rare kind of row.
        shifts = (rows[is_far] - rows.mean(axis=0)).sum(axis=0) / (rows.std(axis=0) + 1e-6)
        is_a_kind = chdtrc(rows.shape[1], shifts @ shifts / max(is_far.sum(), 1)) < _CHANCE
        return known[np.where(is_far, not is_a_kind, is_misplaced)]

    def likelihood_under(
        self, given: Likelihood | None, noise: float | None, is_angular: bool, is_general: bool
    ) -> Likelihood:
        if given not in (None, KernelRegression()) or not is_general:
            raise ValueError(
                "A continuous y has a likelihood of its own. Leave likelihood at 'auto', with "
                "inference='laplace', 'map', 'svi' or 'nuts', or set target='classes'."
            )
        return KernelRegression()

    def prior_mean(self, rows: np.ndarray, seed: int, is_on_own_axes: bool) -> np.ndarray:
        """Return a nearly Euclidean matrix plus a multiple of sliced inverse regression's (Li 1991)."""
        if is_on_own_axes:
            return CLASS_MEAN_SCALE * np.eye(rows.shape[1])
        root = self._root(rows, *self._held_out_votes(rows, np.random.default_rng([seed, 3])))
        return CLASS_MEAN_SCALE * root @ root.T

    def _roots(self, rows: np.ndarray, at: np.ndarray, shrinkages: Sequence[float]) -> list[np.ndarray]:
        return scatter.roots(rows[at], self.classes_of_rows()[at], np.ones(len(at)), None, shrinkages)

    def _held_out_votes(self, rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return some rows (n,), and their neighbours' mean scores (_, n) at each shrinkage and multiple."""
        order = rng.permutation(self._known)
        fold = folds(self._units()[order], _FOLDS, rng)
        scored, votes = [order[:0]], [np.zeros((len(_GRID), 0))]
        for each in range(_FOLDS):
            kept, held = order[fold != each][:MOST_POOLED], order[fold == each][: _SCORED_ROWS // _FOLDS]
            if len(held) and len(voters := kept[:POOL_ROWS]) > NEIGHBOURS:
                general, *specials = (
                    euclidean_distances(*(snapped(rows[at] @ root) for at in (held, voters)), squared=True)
                    for root in self._roots(rows, kept, _SHRINKAGES)
                )
                tried = (general + multiple * special for special, multiple in product(specials, _MULTIPLES))
                votes.append(np.array([vote(distances, self.scores[voters]) for distances in tried]))
                scored.append(held)
        return np.concatenate(scored), np.concatenate(votes, axis=1)

    def _root(self, rows: np.ndarray, held: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """The shrinkage and the multiple are posterior means, by how well those votes predict."""
        logs = candidate_proba(-((votes - self.scores[held]) ** 2), np.zeros(len(_GRID))) @ _GRID
        (general, special), multiple = self._roots(rows, self._known, [np.exp(logs[0])]), np.expm1(logs[1])
        return np.hstack([general, np.sqrt(multiple) * special]) / np.sqrt(1 + multiple)

    def comparisons(
        self, mapped: Mapped, likelihood: Likelihood, design: Design, rng: np.random.Generator
    ) -> Outcomes:
        rows = rng.permutation(self._known)[:MOST_POOLED]
        n_pools = -(-len(rows) // POOL_ROWS)
        places = np.arange(len(rows) + -len(rows) % n_pools).reshape(-1, n_pools).T
        anchors, is_real = rows[places % len(rows)], places < len(rows)
        units = self._units()[anchors]
        has_neighbours = ((units != units[:, :1]) & is_real).any(axis=1)
        weights = (design.weight or _WEIGHT) * (is_real & has_neighbours[:, None])
        if not weights.any():
            raise NoComparisonsError("Every row with a target is in one group. Use smaller groups, or none.")
        return Outcomes(anchors, units, self.scores[anchors], weights)


def _may_predict(votes: np.ndarray, scores: np.ndarray) -> bool:
    """Whether some candidate's votes (_, n) correlate with the scores, or those are too few to show it."""
    if len(scores) < _FEWEST_TESTED:
        return True
    votes = votes - votes.mean(axis=1, keepdims=True)
    return bool((votes @ scores > _LEAST_Z * np.linalg.norm(votes, axis=1)).any())


def vote(distances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the mean of each line's nearest values, and of all that tie with the last of them."""
    is_near = distances <= np.partition(distances, NEIGHBOURS - 1, axis=1)[:, NEIGHBOURS - 1, None] + 1e-9
    return is_near @ values / np.count_nonzero(is_near, axis=1)
