"""DDML's settings, as a plan for the one fit: scaled columns, sampled pairs, and the mode of its model."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml._checks import check_choice, check_flag, check_integer, check_number, is_auto
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.features.scaling import canonical_order, dense, scaled, snapped
from bayesdml.features.screening import Relations, rows_at
from bayesdml.features.space import Affine, Mapped, WorkingSpace
from bayesdml.fitting.result import Fit, Options, Plan, Prepared
from bayesdml.inference import ddml
from bayesdml.inference.ddml import MINIMISERS, PairMode
from bayesdml.inference.problem import Problem
from bayesdml.models.base import MEASURES
from bayesdml.models.likelihoods import Hinge
from bayesdml.models.model import Model
from bayesdml.models.priors import Projection
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.comparisons import Trials, balanced_trials
from bayesdml.numerics.splits import sample_pairs


@dataclass(frozen=True)
class DDMLSettings(Options, Plan):
    """`DDML` documents them."""

    n_components: int | None
    diversity: float | str
    measure: str
    prior_precision: float | str
    solver_name: str
    n_pairs: int
    scale_columns: bool
    max_iter: int
    tol: float
    progress: bool

    def check(self) -> None:
        for name, value in (("diversity", self.diversity), ("prior_precision", self.prior_precision)):
            if not is_auto(value):
                check_number(f"{name}, unless it is 'auto',", value, include_low=True)
        if self.n_components is not None:
            check_integer("n_components", self.n_components)
        check_choice("measure", self.measure, MEASURES)
        check_choice("solver", self.solver_name, MINIMISERS)
        check_integer("n_pairs", self.n_pairs)
        check_integer("max_iter", self.max_iter)
        check_number("tol", self.tol, include_low=True)
        check_flag("scale_columns", self.scale_columns)
        check_flag("progress", self.progress)
        if self.measure == "volume" and self.diversity != 0 and self.prior_precision == 0:
            raise ValueError(
                "With prior_precision=0 the volume can grow without bound. "
                "Use a positive prior_precision, diversity=0 or measure='omega'."
            )

    @property
    def settings(self) -> Options:  # type: ignore[override]
        return self

    def resolved(self, X: Features, evidence: Evidence) -> "DDMLSettings":
        if (self.n_components or 0) > X.shape[1]:
            raise ValueError(
                f"n_components={self.n_components} is more than X has columns "
                f"(n_features={X.shape[1]}); ask for at most that many."
            )
        n_classes = 0 if (classes := evidence.classes_of_rows()) is None else classes.max() + 1
        return replace(self, n_components=int(self.n_components or min(max(n_classes, 10), 100, X.shape[1])))

    def linear_space(self, X: Features, evidence: Evidence, relations: Relations, seed: int) -> Mapped:
        return scaled_columns(X, relations.ordinary, self.scale_columns)

    def compare(
        self, mapped: Mapped, evidence: Evidence, relations: Relations, seed: int
    ) -> tuple[Trials, None]:
        """Pairs are numbered among the ordinary rows, since the others must not count towards the volume."""
        evidence = evidence.subset(relations.ordinary)
        if (judged := evidence.judged_pairs()) is None:
            groups = None if relations.groups is None else relations.groups[relations.ordinary]
            rng = np.random.default_rng([seed, 7])
            return _pairs_of(evidence.classes_of_rows(), groups, self.n_pairs, rng), None
        near, far = (judged[judged[:, 2] == each, :2] for each in (1, 0))
        if not len(near) or not len(far):
            raise ValueError(
                "Every pair of one kind holds a row with extreme values. Mend those, or add pairs."
            )
        return balanced_trials(near, far), None

    def problem(self, prepared: Prepared) -> Problem:
        rows = rows_at(prepared.mapped.rows, prepared.relations.ordinary)
        diversity = ddml.FIRST_DIVERSITY if is_auto(self.diversity) else self.diversity
        precision = (
            ddml.first_precision(*rows.shape) if is_auto(self.prior_precision) else self.prior_precision
        )
        rank = min(self.n_components or rows.shape[1], rows.shape[1])
        model = Model(Projection(rank, float(diversity), self.measure, float(precision)), Hinge())
        return Problem(rows, prepared.comparisons, np.empty((0, 0)), 0.0, None, self.progress, model)

    def solver(self, prepared: Prepared) -> PairMode:
        # L-BFGS finds the same distances under every weight of an angle measure.
        matters = {
            "prior_precision": True,
            "diversity": self.measure == "volume" or self.solver_name == "paper",
        }
        searched = [name for name in matters if matters[name] and is_auto(getattr(self, name))]
        classes, groups = (
            None if each is None else pd.factorize(each[prepared.relations.ordinary])[0]
            for each in (prepared.evidence.classes_of_rows(), prepared.relations.groups)
        )
        return PairMode(self.solver_name, self.max_iter, self.tol, searched, classes, groups)

    def for_refit(self, whole: Fit, tilt: float) -> tuple["DDMLSettings", None]:
        assert whole.posterior.hyperparameters is not None
        chosen = whole.posterior.hyperparameters
        diversity, precision = float(chosen["diversity"]), float(chosen["prior_precision"])
        return replace(self, diversity=diversity, prior_precision=precision, progress=False), None


def _pairs_of(
    labels: np.ndarray | None, groups: np.ndarray | None, count: int, rng: np.random.Generator
) -> Trials:
    codes = pd.factorize(labels)[0]  # so that the classes' names decide nothing
    near, far = sample_pairs(codes, count, rng)
    if not len(near):
        raise ValueError("Every row of y has its own class; DDML needs two rows that share a label.")
    if groups is not None:  # a class keeps its pairs within a group only if it has no others
        crosses, of_class = groups[near[:, 0]] != groups[near[:, 1]], codes[near[:, 0]]
        near = near[crosses | (np.bincount(of_class, crosses)[of_class] == 0)]
    return balanced_trials(near, far)


_ROUNDING = 8 * np.finfo(float).eps
_SKETCHED = 48  # random directions, which keep distances to about 10%


def scaled_columns(X: Features, ordinary: np.ndarray, scale_columns: bool) -> Mapped:
    """Return the columns that vary among the `ordinary` rows, shifted, scaled and in their canonical order.

    That order, and rounding, make a random start the same for any layout of X, sparse or dense.
    """
    some = rows_at(X, ordinary)
    medians, weights = column_scales(some, scale_columns)
    order = canonical_order(some)
    order = order[weights[order] > 0]
    space = WorkingSpace(medians, sparse.diags_array(weights, format="csr")[order], len(order))
    rows = space.embed(X)
    snapped(rows if isinstance(rows, np.ndarray) else rows.data)
    return Mapped(space, rows, _sketch(rows))


def _sketch(rows: Features) -> np.ndarray:
    """Return the rows in a few random directions, where near copies are still near."""
    width = rows.shape[1]
    directions = (
        np.random.default_rng(0).normal(size=(width, _SKETCHED)) if width > _SKETCHED else np.eye(width)
    )
    sketch = rows @ directions
    sketch -= sketch.mean(axis=0)
    return snapped(sketch / np.sqrt(sketch.var(axis=0).sum()))


def column_scales(X: Features, scale_columns: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return every column's median, and its multiplier (0 if constant).

    A column's scale is the root mean square of its departures from its median, over the rows that depart.
    For a continuous column that is close to z-scoring, but it does not inflate a rare word or a border
    pixel. One more factor, common to all columns, brings their mean variance to 1.
    """
    medians, n_rows = _medians(X), X.shape[0]
    departures = Affine(medians, sparse.eye_array(len(medians), format="csr"))(X.astype(float, copy=False))
    peaks = np.ravel(dense(abs(departures).max(axis=0)))
    varies = peaks > _ROUNDING * np.abs(medians)
    if not varies.any():
        raise ValueError("Every column of X is constant, so there is no distance to learn.")
    # Dividing by the peak first keeps the squares from overflowing or underflowing.
    departures, peaks = scaled(departures[:, varies], 1 / peaks[varies]), peaks[varies]
    squares = (departures * departures).sum(axis=0)
    variances = squares / n_rows - (departures.sum(axis=0) / n_rows) ** 2
    factors = np.sqrt((departures != 0).sum(axis=0) / squares) if scale_columns else peaks / peaks.max()
    weights = np.zeros(len(varies))
    weights[varies] = factors / np.sqrt(np.mean(variances * factors**2)) / peaks
    return medians, weights


def _medians(X: Features) -> np.ndarray:
    """Return the lower ones, which are among the values, so that ties survive a change of unit."""
    medians, columns, middle = np.zeros(X.shape[1]), np.arange(X.shape[1]), (X.shape[0] - 1) // 2
    if sparse.issparse(X):  # only a column that is at least half full can have a median other than 0
        X = sparse.csc_array(X)
        columns = columns[2 * np.diff(X.indptr) >= X.shape[0]]
    for block in blocks(len(columns), X.shape[0]):
        lines = np.ascontiguousarray(dense(X[:, columns[block]]).T)
        medians[columns[block]] = np.partition(lines, middle)[:, middle]
    return medians
