"""Several annotators' labels, as a frame with each answer's row, annotator and label."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from bayesdml.app.tables.roles import FilePath, OpenTable, ReadOptions, open_table
from bayesdml.evidence.crowd import check_answers
from bayesdml.features.table.cells import loose_key
from bayesdml.features.table.messages import Places, TableLog, listed, quoted

# What crowd tools call an answer's item, annotator and label.
USUAL_NAMES = {
    "item": ("id", "item", "item id", "task", "task id", "row"),
    "annotator": ("annotator", "annotator id", "worker", "worker id", "workerid", "rater", "rater id"),
    "label": ("label", "answer"),
}


def answers_of(rows: np.ndarray, annotators: np.ndarray | str, labels: np.ndarray) -> pd.DataFrame:
    crowd = pd.DataFrame({"annotator": annotators, "label": labels}, dtype=object).assign(row=rows)
    return crowd[(labels != "") & (rows >= 0)]


def commonest(crowd: pd.DataFrame, n_rows: int, preferred: np.ndarray | None = None) -> np.ndarray:
    """Return each row's commonest answer, or "". A tie goes to its `preferred` one, or to the first."""
    votes = crowd.groupby(["row", "label"], sort=False).size().reset_index(name="votes")
    votes["preferred"] = preferred is not None and preferred[votes["row"]] == votes["label"].to_numpy()
    best = votes.sort_values(["votes", "preferred"], ascending=False, kind="stable").drop_duplicates("row")
    return best.set_index("row")["label"].reindex(range(n_rows), fill_value="").to_numpy(dtype=object)


def is_split(crowd: pd.DataFrame, n_rows: int) -> np.ndarray:
    """Return whether each row's answers differ."""
    return np.bincount(crowd.drop_duplicates(["row", "label"])["row"], minlength=n_rows) > 1


def tidied(crowd: pd.DataFrame, unlabeled: str, log: TableLog) -> pd.DataFrame:
    rows, annotators, labels = (crowd[name].to_numpy() for name in ("row", "annotator", "label"))
    kept, labels = check_answers(rows, annotators, labels, unlabeled, log)
    return crowd.assign(label=pd.Series(labels, crowd.index, dtype=object))[kept]


def own_columns(table: OpenTable, names: Sequence[str], id_at: int | None, labels: list[int]) -> list[int]:
    """Return the annotator's and the label's column if the table itself has a line for each answer.

    Label Studio exports one file, with the item's features repeated on each line.
    """
    with suppress(ValueError):
        item, *own = _find_columns(table, names, None if id_at is None else table.header.names[id_at])
        if item == id_at and not set(own) & set(labels):
            return own
    return []


def read_answers(
    path: FilePath, names: Sequence[str], table: OpenTable, id_column: str | None, ids: np.ndarray | None
) -> pd.DataFrame:
    """Read a file of answers about a table's rows. `names` are its three columns, unless they are usual."""
    usual = [id_column, *(name for choices in USUAL_NAMES.values() for name in choices)]
    options = ReadOptions(encoding=table.options.encoding, unlabeled=table.options.unlabeled)
    with open_table(path, names or usual, options) as file:
        found = _find_columns(file, names, id_column)
        items, annotators, labels = file.texts(found[0]), file.texts(found[1]), file.labels(found[2])
        item_column, given = file.header.names[found[0]], labels != ""
        if not given.any():
            raise ValueError("it holds no answer. Check the export.")
        if (nameless := given & (annotators == "")).any():
            file.log.refuse(
                f"the annotator is blank on {file.places.name(nameless)}. Name one, such as unknown."
            )
        if ids is None and item_column.casefold() != "row":
            raise ValueError(
                f"its column {quoted(item_column)} names rows of the table, so say with --id which column of "
                "the table holds those names. For positions that count from 0, call the column row."
            )
        if ids is None or (item_column.casefold() == "row" and str(id_column).casefold() != "row"):
            ids = np.arange(len(table.places.numbers)).astype(str)
        return answers_of(_rows_of(items, ids, given, file.places, file.log), annotators, labels)


def _find_columns(file: OpenTable, names: Sequence[str], id_column: str | None) -> list[int]:
    header = file.header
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
    items: np.ndarray, ids: np.ndarray, given: np.ndarray, places: Places, log: TableLog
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
        log.refuse(
            f"the table has no row for the item on {places.name(unknown, items)}. Add those rows, or delete "
            "their answers."
        )
    if (shared := given & is_shared[codes]).any():
        log.refuse(
            f"several rows of the table have the id on {places.name(shared, items)}. Give each its own."
        )
    return rows[codes]
