"""The one place where the stages of a fit are run, once each and in order.

X -> screening -> feature map -> labels -> comparisons -> model -> backend -> posterior -> error bars
"""

import pickle
import zlib
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bayesdml._findings import Finding, listed
from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.features.principal import for_searching
from bayesdml.features.scaling import checked_moments, snapped
from bayesdml.features.screening import Relations, clipped, exact_copies, find_extremes, near_copies, rows_at
from bayesdml.features.space import Mapped, through
from bayesdml.fitting.calibration import calibrate
from bayesdml.fitting.result import Fit, Plan, Prepared, WarmStart
from bayesdml.inference.base import Solver
from bayesdml.inference.problem import Problem
from bayesdml.labels.learners import VOTERS
from bayesdml.labels.stage import infer_classes
from bayesdml.numerics import devices, neighbours
from bayesdml.posterior.base import PointEstimate, Posterior

_NO_DIRECTION = Finding(
    "failure",
    "The features do not tell the classes apart: the learned matrix has no positive direction, so "
    "Euclidean distance is used instead. Check the labels, or the order (anchor, closer, farther).",
)


def fit(
    plan: Plan,
    X: Features,
    evidence: Evidence,
    seed: int,
    start: WarmStart | None = None,
    groups: np.ndarray | None = None,
    part_of: Fit | None = None,
) -> Fit:
    """Learn a metric from checked settings and rows. Nothing is changed, and warnings are in the result."""
    with devices.serial_blas(X):
        prepared = prepare(plan, X, evidence, seed, groups)
    return finish(plan, prepared, start, part_of)


def prepare(
    plan: Plan, X: Features, evidence: Evidence, seed: int, groups: np.ndarray | None = None
) -> Prepared:
    if (hidden := evidence.hidden_features()) is not None:
        return _prepare_without(hidden, plan, X, evidence, seed, groups)
    X = through(plan.kernel.first_maps, X)
    relations = _screen(X, evidence, evidence.units() if groups is None else groups)
    winsorised = clipped(X, relations.extreme)
    mapped, relations = _linear_space(plan, winsorised, evidence, relations, seed)
    evidence, labels, of_labels = infer_classes(
        evidence, winsorised, mapped.searched, relations, seed, plan.settings.progress, mapped.full_width
    )
    evidence, of_targets = evidence.screened(mapped.searched, relations, seed)
    mapped = _kernel_space(plan, winsorised, mapped, evidence, relations, seed)
    comparisons, class_mean = plan.compare(mapped, evidence, relations, seed)

    rows = mapped.space.embed(X) if relations.extreme.any() else mapped.rows
    space = replace(mapped.space, maps=(*plan.kernel.first_maps, *mapped.space.maps))
    findings = (*findings_of(relations), *of_labels, *of_targets)
    return Prepared(
        mapped._replace(space=space),
        rows,
        relations,
        evidence,
        labels,
        comparisons,
        class_mean,
        findings,
        seed,
    )


def _prepare_without(
    hidden: np.ndarray, plan: Plan, X: Features, labels: Evidence, seed: int, groups: np.ndarray | None
) -> Prepared:
    """Judge the labels without the features that would vouch for them. Then all learn the verdicts."""
    labels = labels.in_table(labels.units(), None)
    first = prepare(plan, X[:, ~hidden], labels, seed, groups)
    judged = first.labels
    assert judged is not None and judged.verdicts is not None and judged.verdicts.proba is not None
    verdicts = judged.verdicts
    whole = prepare(plan, X, labels.taken_as(judged.classes, verdicts.inferred), seed, groups)
    learned = whole.labels
    assert learned is not None and learned.verdicts is not None
    own = learned.verdicts
    # A row without a label has none to vouch for.
    is_given = np.asarray(labels.classes_of_rows()) >= 0
    proba = (
        sparse.diags_array(1.0 * is_given) @ verdicts.proba + sparse.diags_array(1.0 - is_given) @ own.proba
    )
    verdicts = replace(verdicts, inferred=own.inferred, proba=sparse.csr_array(proba))
    judged = replace(judged, verdicts=verdicts, predictor=learned.predictor, modelled=learned.modelled)
    notes = [each for each in first.findings if each.kind == "note" and each not in whole.findings]
    return replace(whole, labels=judged, findings=(*whole.findings, *notes))


def finish(plan: Plan, prepared: Prepared, start: WarmStart | None = None, part_of: Fit | None = None) -> Fit:
    space, relations, seed = prepared.mapped.space, prepared.relations, prepared.seed
    problem = plan.problem(prepared)
    if start is not None:
        problem = start.applied(problem, space)
    if part_of is not None:
        problem = _as_heavy_as(part_of.problem, problem)
    posterior = _solve(plan.solver(prepared), problem, seed, is_refit=part_of is not None)
    failures = [Finding("failure", text) for text in posterior.report.problems]

    ordinary = rows_at(prepared.mapped.rows, relations.ordinary)[:, : space.n_dims]
    factor, kept = posterior.root(ordinary, plan.n_components)
    if not factor.any():
        factor, kept = PointEstimate(np.eye(space.n_dims)).root(ordinary, plan.n_components)
        failures.append(_NO_DIRECTION)
    findings = (*prepared.findings, *plan.remarks(prepared, problem), *failures)
    groups, (space, rows) = (
        relations.independent_units(),
        plan.kernel.after_fit(space, prepared.rows, factor),
    )
    result = Fit(
        plan.settings,
        space,
        rows,
        problem,
        posterior,
        factor,
        kept,
        None,
        prepared.labels,
        findings,
        seed,
        groups,
        judged_pairs=prepared.evidence.judged_pairs(),
        study=prepared.evidence.study,
    )
    if plan.calibrates and posterior.has_spread:
        return calibrate(result, prepared, partial(refit, result, keep_lengths=True))
    return result


def refit(
    whole: Fit,
    rows: Features,
    evidence: Evidence,
    seed: int,
    change: np.ndarray | None = None,
    tilt: float = 0.0,
    keep_lengths: bool = False,
) -> Callable[[Features], np.ndarray]:
    """Learn from some of a fit's working rows (n, K), and return the map that this gives any such rows.

    `change` is a square matrix that the linear ones among their axes go through first. What the whole fit
    chose on held-out trials is moved by `tilt` standard errors. With `keep_lengths` an angular map stops
    short of its last step, and so is affine.
    """

    def features(rows: Features) -> Features:
        linear = rows[:, whole.space.linear_axes]
        return linear if change is None else linear @ change

    (settings, start), X = whole.settings.for_refit(whole, tilt), features(rows)
    with devices.with_peers(False):
        again = fit(settings.resolved(X, evidence), X, evidence, seed, start, part_of=whole)
    if keep_lengths and again.problem.model.is_angular:
        return lambda rows: again.space.maps[-1].affine_part(features(rows))
    return lambda rows: again.space.encode(features(rows)) @ again.components.T


def _screen(X: Features, evidence: Evidence, groups: np.ndarray | None) -> Relations:
    if evidence.is_screened:
        return Relations.none(X.shape[0], groups)
    relations = screen(X, evidence.classes_of_rows(), groups)
    if relations.extreme.any():
        checked_moments(X)  # they stay among the rows that queries search, so they must not overflow
    return relations


def _linear_space(
    plan: Plan, X: Features, evidence: Evidence, relations: Relations, seed: int
) -> tuple[Mapped, Relations]:
    """Near copies show only in this space. If many have distorted it, which is rare, it is fitted again."""
    mapped = plan.linear_space(X, evidence, relations, seed)
    if evidence.is_screened or (classes := evidence.classes_of_rows()) is None:
        return mapped, relations
    relations = with_near_copies(relations, mapped.searched, classes)
    return (
        plan.linear_space(X, evidence, relations, seed) if relations.nearest is None else mapped
    ), relations


def _kernel_space(
    plan: Plan, X: Features, linear: Mapped, evidence: Evidence, relations: Relations, seed: int
) -> Mapped:
    if not plan.kernel.makes_features:
        return linear
    rows, classes, groups = (
        None if each is None else each[relations.ordinary]
        for each in (snapped(linear.rows.copy()), evidence.classes_of_rows(), relations.groups)
    )
    assert rows is not None
    space = plan.kernel.after_labels(linear.space, rows, classes, groups, plan.most_dims, seed)
    return Mapped(space, rows := space.embed(X), for_searching(space, rows), linear.reweigh)


def _as_heavy_as(whole: Problem, part: Problem) -> Problem:
    """A part of the rows must pull against the prior as hard as the whole does."""
    weights = part.triplets.weights
    boost = float(whole.triplets.weights.sum(dtype=float) / max(weights.sum(dtype=float), 1e-30))
    return replace(part, triplets=part.triplets._replace(weights=weights * boost))


def _solve(backend: Solver, problem: Problem, seed: int, is_refit: bool) -> Posterior:
    posterior = backend.run(problem, seed, is_refit=is_refit)
    if not isinstance(posterior, Posterior):
        raise ValueError(
            f"A backend must return a bayesdml.inference.Posterior; this one returned a "
            f"{type(posterior).__name__}."
        )
    if not posterior.is_sound(problem.n_dims):
        raise FloatingPointError(
            "Inference failed: the metric holds NaN or infinity. Lower prior_variance or triplet_weight, "
            "or use inference='laplace'."
        )
    return posterior


def fit_together(
    plan: Plan,
    X: Features,
    evidence: Evidence,
    rng: np.random.Generator,
    start: WarmStart | None,
    groups: np.ndarray | None = None,
) -> Fit:
    """Run the stages with one seed in every process, after checking that all hold the same input."""
    with devices.with_peers(True), devices.naming_lost_peers():
        seed = devices.agreed_seed(rng)
        devices.check_processes_agree(lambda: _fingerprint(plan.settings, X, (evidence, groups)))
        return fit(plan, X, evidence, seed, start, groups)


def _described(setting: Any) -> object:
    """Return what is equal in every process for equal settings. A function is known by its name."""
    if hasattr(setting, "get_params"):
        return type(setting).__name__, {
            name: _described(each) for name, each in setting.get_params(deep=False).items()
        }
    if callable(setting):
        return getattr(setting, "__qualname__", type(setting).__qualname__)
    return np.asarray(setting).tolist()


def _fingerprint(settings: Any, X: Features, evidence: object) -> int:
    own = [_described(getattr(settings, each.name)) for each in fields(settings) if each.name != "progress"]
    checksum = zlib.crc32(repr((X.shape, own)).encode() + pickle.dumps(evidence))
    for array in (X,) if isinstance(X, np.ndarray) else (X.data, X.indices, X.indptr):
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


_FEWEST_ROWS = 3  # one triplet
_FEW_COPIES = 0.005  # of the rows, which cannot distort the working space


def screen(X: Features, classes: np.ndarray | None, groups: np.ndarray | None) -> Relations:
    """Copies matter only under class labels, where they would vouch for each other."""
    relations = Relations(np.arange(X.shape[0]), find_extremes(X, classes), groups)
    return relations if classes is None else _merged(relations, exact_copies(X), classes)


def with_near_copies(relations: Relations, rows: np.ndarray, classes: np.ndarray) -> Relations:
    """Look among the working rows (n, D). If hardly any is found, the search is kept for the label model."""
    distinct = relations.distinct
    rows = rows_at(rows, distinct)
    graph = neighbours.nearest(rows, VOTERS)
    first = distinct[near_copies(rows, graph, classes[distinct])][relations.among_distinct]
    # Extreme rows have been clipped, which may have brought them together.
    merged = _merged(relations, np.where(relations.extreme, relations.first_copy, first), classes)
    stays = np.isin(distinct, merged.distinct)
    return merged if 1 - stays.mean() > _FEW_COPIES else replace(merged, nearest=_among(stays, rows, graph))


def _among(stays: np.ndarray, rows: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """Return the graph of the rows that stay, searching again only for those that lose a neighbour."""
    if stays.all():
        return graph
    graph = np.append(np.where(stays, np.cumsum(stays) - 1, -1), -1).astype(graph.dtype)[graph[stays]]
    if len(bereft := np.flatnonzero((graph < 0).any(axis=1))):
        graph[bereft] = neighbours.nearest(rows[stays], graph.shape[1], bereft)
    return graph


def _merged(relations: Relations, first_copy: np.ndarray, classes: np.ndarray) -> Relations:
    """Copies stay apart if they are all that the classes are made of."""
    merged = replace(
        relations, first_copy=np.where(first_copy[first_copy] == first_copy, first_copy, relations.first_copy)
    )
    sizes = np.bincount(classes[merged.ordinary] + 1)[1:]
    return (
        merged
        if np.count_nonzero(sizes) > 1 and np.median(sizes[sizes > 0]) > 1 and sizes.sum() >= _FEWEST_ROWS
        else relations
    )


def findings_of(relations: Relations) -> tuple[Finding, ...]:
    findings = []
    if len(extreme := np.flatnonzero(relations.extreme)):
        message = (
            f"X has extreme values in {listed('row', extreme)} (counting from 0), far beyond all the others. "
            "The metric is learned without them. If they stand for missing data or are slips, mend or drop "
            "them."
        )
        findings.append(Finding("warning", message))
    if len(copies := np.flatnonzero(relations.first_copy != np.arange(len(relations.first_copy)))):
        message = (
            f"Copies or near copies of earlier rows are in {listed('row', copies)}. Each set of copies "
            "counts once, and its labels do not vouch for each other."
        )
        findings.append(Finding("note", message))
    return tuple(findings)
