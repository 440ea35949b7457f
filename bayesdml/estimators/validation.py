"""Reading the user's features, labels and indices, with errors that name the cause."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

# A float array or a CSR matrix.
Features = Any


def read_features(estimator: BaseEstimator, X: Any, *, fitting: bool = False, name: str = "X") -> Features:
    """Return finite float rows, dense or CSR. Fitting records the columns; later calls must match them."""
    _check_column_order(estimator, X, fitting, name)
    X = validate_data(
        estimator,
        X,
        reset=fitting,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=2 if fitting else 1,
    )
    _refuse_non_finite(X, name, getattr(estimator, "feature_names_in_", None))
    return X


def _check_column_order(estimator: Any, X: Any, fitting: bool, name: str) -> None:
    """scikit-learn compares column names only if they are strings."""
    if not isinstance(X, pd.DataFrame) or all(isinstance(column, str) for column in X.columns):
        return
    columns = [str(column) for column in X.columns]
    if fitting:
        estimator._column_order_ = columns
    expected = getattr(estimator, "_column_order_", columns)
    if columns != expected and sorted(columns) == sorted(expected):
        raise ValueError(
            f"The columns of {name} must be in the same order as they were in fit; reorder them."
        )


def _refuse_non_finite(X: Features, name: str, column_names: np.ndarray | None) -> None:
    values = X.data if sparse.issparse(X) else X
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    if sparse.issparse(X):
        position = np.flatnonzero(~np.isfinite(values))[0]
        row, column = np.searchsorted(X.indptr, position, side="right") - 1, X.indices[position]
    else:
        row, column = np.argwhere(~np.isfinite(X))[0]
    kind = "NaN" if np.isnan(X[row, column]) else "infinity"
    label = column if column_names is None else repr(column_names[column])
    raise ValueError(
        f"{name} contains {kind} at row {row}, column {label} (rows count from 0). "
        "Drop such rows or fill them in, for example with sklearn.impute.SimpleImputer."
    )


def read_labels(y: Any, n_rows: int, unlabeled: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's index among them; rows marked as unlabelled get -1."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple) and len({isinstance(label, str) for label in y}) > 1:
        y = np.array(y, dtype=object)  # NumPy would turn the numbers, and NaN, into text
    y = column_or_1d(np.asarray(y), warn=True)
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(y)} labels; give one label per row.")
    missing = pd.isna(y)
    if unlabeled is None:
        marked = np.zeros(n_rows, dtype=bool)
    else:
        # Among text labels, NumPy turns a numeric marker into text too.
        marked = pd.Series(y, dtype=object).isin([str(unlabeled)]).to_numpy()
        marked = marked | (missing if pd.isna(unlabeled) else pd.Series(y).isin([unlabeled]).to_numpy())
    if (missing & ~marked).any():
        raise ValueError(
            f"y has a missing label (NaN) at row {np.flatnonzero(missing & ~marked)[0]}. Drop such rows, "
            "or keep them as unlabelled rows with BLMNN(unlabeled=float('nan'))."
        )
    classes, labelled_codes = _encode(y[~marked])
    if len(classes) < 2:
        found = "one class" if len(classes) else "no labelled row"
        raise ValueError(f"y has {found}; a metric is learned by telling at least two classes apart.")
    codes = np.full(n_rows, -1)
    codes[~marked] = labelled_codes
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


def read_indices(indices: Any, n_rows: int, width: int, name: str) -> np.ndarray:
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


def read_triplets(triplets: Any, n_rows: int, **unused: Any) -> np.ndarray:
    """Return (t, 3) row positions. Whatever is passed as `unused` must be None."""
    for name, value in unused.items():
        if value is not None:
            raise ValueError(f"Both triplets and {name} were given, but {name} would be ignored; pass one.")
    indices = read_indices(triplets, n_rows, 3, "triplets")
    empty = (indices[:, 1] == indices[:, 2]) | (indices[:, 0] == indices[:, 2])
    if empty.any():
        row = np.flatnonzero(empty)[0]
        raise ValueError(
            f"triplets[{row}] is {indices[row].tolist()}, which no metric can satisfy: in (anchor, closer, "
            "farther), the farther row must differ from the other two. Drop it."
        )
    return indices


def read_trusted(trusted: Any, labels: np.ndarray) -> np.ndarray:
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
