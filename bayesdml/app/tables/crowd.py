"""Several annotators' labels: columns of the table, or a file with a line for each answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesdml.app.tables.roles import Columns
from bayesdml.evidence.answers import Answers
from bayesdml.features.table.cells import loose_key
from bayesdml.features.table.messages import Findings, Places, counted, listed, quoted

# What crowd tools call an answer's item, annotator and label.
USUAL_NAMES = {
    "item": ("id", "item", "item id", "task", "task id", "row"),
    "annotator": ("annotator", "annotator id", "worker", "worker id", "workerid", "rater", "rater id"),
    "label": ("label", "answer"),
}
# What R, pandas, SQL and spreadsheets write in a gap. "None" and "unknown" may well be answers.
_GAPS = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0")


@dataclass(frozen=True, eq=False)
class Crowd:
    """For each answer: its row among the table's `n_rows`, and its annotator and label as text."""

    rows: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    n_rows: int

    @classmethod
    def of_columns(cls, columns: Mapping[str, np.ndarray], n_rows: int) -> "Crowd":
        labels = np.concatenate([np.empty(0, dtype=object), *columns.values()])
        names = np.repeat(np.array(list(columns), dtype=object), n_rows)
        return cls(np.tile(np.arange(n_rows), len(columns)), names, labels, n_rows).where(labels != "")

    def where(self, kept: np.ndarray) -> "Crowd":
        return Crowd(self.rows[kept], self.annotators[kept], self.labels[kept], self.n_rows)

    def joined(self, other: "Crowd") -> "Crowd":
        pairs = (self.rows, other.rows), (self.annotators, other.annotators), (self.labels, other.labels)
        rows, annotators, labels = map(np.concatenate, pairs)
        return Crowd(rows, annotators, labels, self.n_rows)

    @cached_property
    def _counted(self) -> tuple[Answers, np.ndarray]:
        codes, classes = pd.factorize(self.labels)
        answers = Answers(self.rows, 0 * self.rows, codes, np.ones(len(codes)), self.n_rows, len(classes))
        return answers, np.append(classes.astype(object), "")

    def commonest(self, preferred: np.ndarray | None = None) -> np.ndarray:
        """Return each row's commonest answer, or "". A tie goes to its `preferred` one, or to the first."""
        answers, classes = self._counted
        labels = classes[answers.majority]
        if preferred is None:
            return labels
        votes, most = (
            np.bincount(self.rows, self.labels == each[self.rows], self.n_rows)
            for each in (preferred, labels)
        )
        return np.where((votes == most) & (most > 0), preferred, labels)

    def is_split(self) -> np.ndarray:
        """Return whether each row's answers differ."""
        return np.diff(self._counted[0].tally.indptr) > 1

    def tidied(self, findings: Findings) -> "Crowd":
        """Undo what an export does to a column with gaps: it spells them, and turns 3 into 3.0."""
        codes, found = pd.factorize(self.labels)
        if gaps := [label for label in found if label in _GAPS]:
            findings.warn(f"{listed(gaps)} is taken for no answer. If it is a class, rename it.")
        elif "-1" in found and "0" in found and "2" in found and "-2" not in found:
            findings.warn("'-1' counts as a class. If it means no answer, empty those cells.")
        whole = [match[1] if (match := _WHOLE_FLOAT.fullmatch(label)) else label for label in found]
        if all(label in _GAPS or label.removeprefix("-").isdecimal() for label in whole):
            found = np.array(whole, dtype=object)
        kept = ~np.array([label in _GAPS for label in found], dtype=bool)
        return replace(self, labels=found[codes]).where(kept[codes])


def read_answers(
    opened: Columns, names: Sequence[str], id_column: str | None, ids: np.ndarray | None, n_rows: int
) -> Crowd:
    """Read a file of answers about a table's rows. `names` are its three columns, unless they are usual."""
    found = _find_columns(opened, names, id_column)
    items, annotators, labels = (opened.texts(at, slice(None)) for at in found)
    places, findings, given = opened.places(slice(None)), opened.findings, labels != ""
    if not given.any():
        raise ValueError("it holds no answer. Check the export.")
    if (nameless := given & (annotators == "")).any():
        findings.refuse(f"the annotator is blank on {places.name(nameless)}. Name one, such as unknown.")
    item_column = opened.header.names[found[0]]
    if ids is None and item_column.casefold() != "row":
        raise ValueError(
            f"its column {quoted(item_column)} names rows of the table, so say with --id which column of the "
            "table holds those names. For positions that count from 0, call the column row."
        )
    by_position = ids is None or (item_column.casefold() == "row" and str(id_column).casefold() != "row")
    known = np.arange(n_rows).astype(str) if ids is None or by_position else ids
    rows = _rows_of(items, known, given, places, findings)
    crowd = Crowd(rows, annotators, labels, n_rows).where(given & (rows >= 0))
    # A line that an export repeats would otherwise count as a second opinion.
    repeats = pd.MultiIndex.from_arrays([crowd.rows, crowd.annotators, crowd.labels]).duplicated()
    if repeats.any():
        findings.warn(f"left out {counted(repeats.sum(), 'line')} repeating an earlier answer.")
    return crowd.where(~repeats)


def _find_columns(opened: Columns, names: Sequence[str], id_column: str | None) -> list[int]:
    header = opened.header
    if not names:
        usual = USUAL_NAMES | {"item": (*filter(None, [id_column]), *USUAL_NAMES["item"])}
        present = {role: [name for name in choices if name in header] for role, choices in usual.items()}
        if absent := [role for role in present if not present[role]]:
            raise ValueError(
                f"cannot tell which of its columns, {listed(header.names)}, holds the "
                f"{' or the '.join(absent)}. Name all three with --answer-columns ITEM,ANNOTATOR,LABEL."
            )
        # Beside a column of tasks, a plain id numbers the answers themselves.
        present["item"].sort(key=lambda name: name.casefold() == "id")
        names = [choices[0] for choices in present.values()]
    found = [header.find(name, "--answer-columns") for name in names]
    if len(set(found)) < len(found):
        raise ValueError("--answer-columns must name three different columns.")
    return found


def _rows_of(
    items: np.ndarray, ids: np.ndarray, given: np.ndarray, places: Places, findings: Findings
) -> np.ndarray:
    """Return each item's position among the ids, or -1. A spreadsheet may have turned 007 into 7."""
    codes, distinct = pd.factorize(items)
    rows, is_shared = np.full(len(distinct), -1), np.zeros(len(distinct), dtype=bool)
    for form in (str, loose_key):
        if not len(left := np.flatnonzero((rows < 0) & (distinct != ""))):
            break
        keys, wanted = (pd.Index([form(text) for text in each]) for each in (ids, distinct[left]))
        first = np.flatnonzero(~keys.duplicated())
        rows[left] = np.append(first, -1)[keys[first].get_indexer(wanted)]
        is_shared[left] = wanted.isin(keys[keys.duplicated()])
    if (unknown := given & (rows[codes] < 0)).any():
        findings.refuse(
            f"the table has no row for the item on {places.name(unknown, items)}. Add those rows, or delete "
            "their answers."
        )
    if (shared := given & is_shared[codes]).any():
        findings.refuse(
            f"several rows of the table have the id on {places.name(shared, items)}. Give each its own."
        )
    return rows[codes]
