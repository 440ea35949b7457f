"""The first look at the rows: which are copies and which are extreme, and what to tell the user."""

from dataclasses import replace

import numpy as np

from bayesdml._findings import Finding, listed
from bayesdml._types import Features
from bayesdml.features.copies import exact_copies, near_copies
from bayesdml.features.extremes import find_extremes
from bayesdml.features.relations import Relations, rows_at
from bayesdml.labels.learners import VOTERS
from bayesdml.numerics import neighbours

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
