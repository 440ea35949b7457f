"""Reading the user's labels and row positions, with errors that name the cause."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from bayesdml.features.table.cells import as_text
from bayesdml.features.table.messages import TableLog

_MULTI_LABEL = (
    "Some rows have several labels, but multi-label targets are not supported. Give each row one label: its "
    "main one, or a name for its combination. Decode one-hot rows with argmax(axis=1), and pass several "
    "annotators' labels as answers=."
)


def read_labels(
    y: ArrayLike | None, n_rows: int, unlabeled: object = None, log: TableLog | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's index among them; rows marked as unlabelled get -1.

    With a `log` to say so in, blank text marks them too.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = as_labels(y)
    if sparse.issparse(y) or (labels.ndim == 2 and labels.shape[1] > 1):
        raise ValueError(f"y should be a 1d array, but has the shape {np.shape(y)}. {_MULTI_LABEL}")
    labels = column_or_1d(labels, warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(labels)} labels; give one label per row.")
    marked = is_marked(labels, unlabeled)
    if str(unlabeled).strip() and (blank := _is_blank(labels)).any():
        found = f"the label is blank in {blank.sum():,} of {n_rows:,} rows, first at row {blank.argmax()}."
        if log is None:
            raise ValueError(f"y: {found} Drop such rows, or label them.")
        log.warn(f"{found} They are kept as unlabelled rows; BLMNN(unlabeled='') says that is meant.")
    if (missing := pd.isna(labels) & ~marked).any():
        raise ValueError(
            f"y has a missing label (NaN) at row {missing.argmax()}. Drop such rows, "
            "or keep them as unlabelled rows with BLMNN(unlabeled=float('nan'))."
        )
    codes = np.full(n_rows, -1)
    classes, codes[~marked] = encode_classes(labels[~marked], "y")
    return classes, codes


def doubt_minus_one(classes: np.ndarray, log: TableLog, is_agreed_on: bool = True) -> None:
    """Beside 0, 1, 2 it usually marks gaps. In -1, 0, 1 it is a class, unless annotators disagree on it."""
    names = set(map(as_text, classes))
    if {"-1", "0"} <= names and "-2" not in names and ("2" in names or not is_agreed_on):
        log.warn("-1 counts as a class. If it means no label, set unlabeled=-1, or empty those cells.")


def as_labels(values: ArrayLike) -> np.ndarray:
    """Keep each label as it is. Beside a gap NumPy would turn integers into floats, and NaN into text."""
    is_mixed = isinstance(values, list | tuple) and len(set(map(type, values))) > 1
    try:
        labels = np.asarray(values, dtype=object if is_mixed else None)
    except ValueError:  # lists of several lengths
        raise ValueError(_MULTI_LABEL) from None
    if labels.dtype == object and {list, set, frozenset, np.ndarray} & set(map(type, labels.flat)):
        raise ValueError(_MULTI_LABEL)
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        if isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
            return np.asarray(values.astype(object))
        if to_list := getattr(values, "to_list", getattr(values, "to_pylist", None)):  # polars, Arrow
            return np.array(to_list(), dtype=object)
    return labels


def is_marked(labels: np.ndarray, unlabeled: object) -> np.ndarray:
    """Return which of the labels (n,) are blank, or the marker of an unlabelled row."""
    if unlabeled is None:
        return _is_blank(labels)
    # Among text labels, NumPy turns a numeric marker into text too.
    marked = _is_blank(labels) | pd.Series(labels, dtype=object).isin([str(unlabeled)]).to_numpy()
    return marked | (
        pd.isna(labels) if pd.isna(unlabeled) else pd.Series(labels).isin([unlabeled]).to_numpy()
    )


def _is_blank(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "OUST":
        return np.zeros(len(labels), dtype=bool)
    codes, found = pd.factorize(labels.astype(object))
    return np.array([isinstance(each, str | bytes) and not each.strip() for each in found] + [False])[codes]


def encode_classes(labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    classes, codes = _encode(labels)
    if len(classes) < 2:
        found = "one class" if len(classes) else "no labelled row"
        raise ValueError(f"{name} has {found}; a metric is learned by telling at least two classes apart.")
    return classes, codes


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype == object:
        labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
    if labels.dtype.kind == "c" or (
        labels.dtype.kind == "f" and not (np.isfinite(labels).all() and (labels == np.round(labels)).all())
    ):
        raise ValueError(
            "Unknown label type: y is continuous or infinite, but class labels are needed. "
            "Bin it, as with pandas.qcut(y, 5, labels=False), or pass the labels as strings."
        )
    try:
        return np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(f"Unknown label type: y mixes {kinds}. Convert the labels to one type.") from None


def read_indices(indices: ArrayLike, n_rows: int, width: int, name: str) -> np.ndarray:
    """Return an (n, width) array of row positions in X."""
    indices = np.asarray(indices)
    if indices.ndim != 2 or indices.shape[1] != width or len(indices) == 0:
        raise ValueError(f"{name} must have shape (n, {width}) with n >= 1; got shape {indices.shape}.")
    if indices.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integer row positions in X; got dtype {indices.dtype}.")
    outside = (indices < 0) | (indices >= n_rows)
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"{name}[{row}] holds {indices[row, column]}, which is out of range: "
            f"use row positions in X, from 0 to {n_rows - 1}."
        )
    return indices.astype(np.int32)


def read_trusted(trusted: ArrayLike | None, labels: np.ndarray) -> np.ndarray:
    """Return a mask (n,), from a mask, row positions or None."""
    mask, trusted = np.zeros(len(labels), dtype=bool), np.asarray([] if trusted is None else trusted)
    if trusted.dtype == bool and trusted.shape == mask.shape:
        mask = trusted
    elif trusted.size:
        looks_like_a_mask = trusted.shape == mask.shape and np.isin(trusted, (0, 1)).all()
        if trusted.ndim != 1 or trusted.dtype.kind not in "iu" or looks_like_a_mask:
            raise ValueError(
                f"trusted must be a boolean mask of {len(labels)} rows, or a list of row positions; got "
                f"shape {trusted.shape} and dtype {trusted.dtype}. Convert zeros and ones with astype(bool)."
            )
        mask[read_indices(trusted[:, None], len(labels), 1, "trusted")[:, 0]] = True
    if (mask & (labels < 0)).any():
        row = np.flatnonzero(mask & (labels < 0))[0]
        raise ValueError(f"Row {row} is marked as trusted but has no label; label it, or do not trust it.")
    return mask


def read_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return each row's group, numbered by first appearance. A row without one is a group of its own."""
    if groups is None:
        return None
    values = as_labels(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"X has {n_rows} rows but groups has the shape {values.shape}; give one per row.")
    codes = pd.factorize(values.ravel())[0]
    codes[codes < 0] = codes.max() + 1 + np.arange(np.count_nonzero(codes < 0))
    if codes.max() == 0:
        raise ValueError("Every row is in the same group, so none could check another. Leave groups out.")
    return codes
