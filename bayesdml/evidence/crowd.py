"""Reading several annotators' labels, from a wide table or from one line per answer."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bayesdml._checks import is_auto
from bayesdml._types import TableLike
from bayesdml.evidence.reading import as_labels, is_marked, is_nameless, read_indices
from bayesdml.features.table.cells import as_texts
from bayesdml.features.table.messages import TableLog, counted, listed

_WHOLE = re.compile(r"-?\d+(\.0)?")
# Ids differ on nearly all rows. So may the labels of a few rows.
_FEWEST_IDS, _DISTINCT = 10, 0.9
# Below this, agreement is called slight.
_LEAST_KAPPA = 0.2


@dataclass(frozen=True, eq=False)
class LongAnswers:
    """Answers as crowd tools export them, one to a line, for `fit(X, answers=...)`.

    They are never spread out into a table of rows by annotators, so there may be thousands of those.

    Parameters
    ----------
    rows : (m,)
        The position in X of the row that each answer is about, or its name in the index of X.
    annotators : (m,)
        Who gave it, by any name or number.
    labels : (m,)
        The answer. NaN, None, blank text and the estimator's `unlabeled` are skipped, and so is a line that
        repeats an earlier one.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from bayesdml import BLMNN, LongAnswers
    >>> X, y = load_iris(return_X_y=True)
    >>> rows = np.r_[0:150, 0:150:3]
    >>> answers = LongAnswers(rows, ["first"] * 150 + ["second"] * 50, y[rows])
    >>> BLMNN().fit(X, answers=answers).annotators_["answers"].tolist()
    [150, 50]
    """

    rows: ArrayLike
    annotators: ArrayLike
    labels: ArrayLike


def read_crowd(
    answers: TableLike | LongAnswers, n_rows: int, unlabeled: object, log: TableLog
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the annotators' names, and each answer's row, annotator's position and label."""
    names, rows, who, labels = (
        _long(answers, n_rows) if isinstance(answers, LongAnswers) else _wide(answers, n_rows)
    )
    given = ~is_nameless(labels)
    rows, who = rows[given], who[given]
    kept, labels = check_answers(rows, names[who], labels[given], unlabeled, log)
    log.check("answers")
    return names, rows[kept], who[kept], labels[kept]


def check_answers(
    rows: np.ndarray, annotators: np.ndarray, labels: np.ndarray, unlabeled: object, log: TableLog
) -> tuple[np.ndarray, np.ndarray]:
    """Return which answers count, and all their labels. Python and the command line both come here.

    An export spells its gaps, turns 3 into 3.0 beside them, repeats lines, and has a column of ids.
    """
    is_gap = is_marked(labels, unlabeled)
    if is_auto(unlabeled):
        texts = as_texts(labels)
        # In -1, 0, 1 it is a class, unless the annotators do not agree on it.
        is_minus_one = np.isin(texts, ("-1", "-1.0"))
        if len(set(texts[~is_gap])) > 2 and not _is_agreed_on(rows[~is_gap], is_minus_one[~is_gap]):
            is_gap = is_gap | is_minus_one
        if is_gap.any():
            markers, count = listed(np.unique(texts[is_gap]).tolist()), counted(is_gap.sum(), "time")
            log.warn(f"{markers} is taken for no answer, {count}. If it is a class, set unlabeled=None.")
    codes, found = pd.factorize(labels)
    if all(isinstance(label, str) and _WHOLE.fullmatch(label) for label in found[np.unique(codes[~is_gap])]):
        labels = np.array([str(label).removesuffix(".0") for label in found], dtype=labels.dtype)[codes]
    lines = pd.DataFrame({"row": rows, "annotator": annotators, "label": labels})
    repeats = lines.duplicated().to_numpy() & ~is_gap
    if repeats.any():
        log.warn(f"left out {counted(repeats.sum(), 'line')} repeating an earlier answer.")
    kept = ~is_gap & ~repeats
    if ids := _with_ids(lines[kept]):
        log.refuse(
            f"{listed(ids)} gives nearly every row a label of its own, which no other annotator uses. If "
            "that is an id, leave it out of the answers."
        )
    return kept, labels


def _with_ids(lines: pd.DataFrame) -> list[str]:
    is_own = lines.groupby("label", sort=False)["annotator"].transform("nunique") == 1
    each = lines.assign(own=is_own).groupby("annotator", sort=False)
    n_rows = lines["row"].nunique()
    is_id = (each["label"].nunique() > _DISTINCT * n_rows) & (each["own"].mean() > 0.5)
    return list(map(str, is_id.index[is_id])) if n_rows >= _FEWEST_IDS and len(is_id) > 1 else []


def _is_agreed_on(rows: np.ndarray, is_label: np.ndarray) -> bool:
    """Whether two answers about a row share this label more than by chance, by Fleiss' kappa."""
    n_answers, n_label = np.bincount(rows), np.bincount(rows, is_label)
    n_others, n_alike = n_label @ (n_answers - 1), n_label @ (n_label - 1)
    return not n_others or n_alike / n_others > is_label.mean() + _LEAST_KAPPA * (1 - is_label.mean())


def _long(answers: LongAnswers, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    rows, people, labels = np.asarray(answers.rows), as_labels(answers.annotators), as_labels(answers.labels)
    if rows.ndim != 1 or not rows.shape == people.shape == labels.shape:
        raise ValueError(
            "LongAnswers takes three lists of one length, but their shapes are "
            f"{rows.shape}, {people.shape} and {labels.shape}."
        )
    if (nameless := is_nameless(people)).any():
        raise ValueError(f"Answer {nameless.argmax()} has no annotator. Name one, such as 'unknown'.")
    who, names = pd.factorize(people, sort=True)
    return np.asarray(names), read_indices(rows[:, None], n_rows, 1, "rows")[:, 0].astype(int), who, labels


def _wide(answers: TableLike, n_rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    if sparse.issparse(answers):
        raise ValueError("answers is sparse, where 0 could be a label or a gap. Pass bayesdml.LongAnswers.")
    # An Arrow table's `columns` are the cells themselves.
    names = getattr(answers, "column_names", getattr(answers, "columns", None))
    if isinstance(answers, pd.DataFrame):
        names, columns = answers.columns, [column for _, column in answers.items()]
    elif names is not None:
        columns = [answers[name] for name in names]  # type: ignore[index]
    else:
        table = np.array(answers, dtype=object) if isinstance(answers, list | tuple) else np.asarray(answers)
        columns = list(table.T) if table.ndim == 2 else []
    if not columns or len(columns[0]) != n_rows:
        raise ValueError(
            f"answers must have a row for each of the {n_rows} rows of X, and a column for each annotator; "
            f"got the shape {np.shape(answers)}. For one line per answer, pass LongAnswers(rows, annotators, "
            "labels)."
        )
    labels = [as_labels(column) for column in columns]
    rows = [np.flatnonzero(~pd.isna(column)) for column in labels]
    labels = [column[at] for column, at in zip(labels, rows, strict=True)]
    common = None if len({column.dtype for column in labels}) == 1 else object
    who = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    names = np.arange(len(columns)) if names is None else as_labels(list(names))
    return names, np.concatenate(rows), who, np.concatenate(labels, dtype=common)
