"""Reading the user's rows, with errors that name the cause."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from bayesdml._types import Features, TableLike
from bayesdml.evidence.crowd import LongAnswers, read_crowd
from bayesdml.evidence.labels import Answers
from bayesdml.evidence.numbers import Numbers
from bayesdml.evidence.reading import encode_classes, read_labels
from bayesdml.evidence.registry import target_of
from bayesdml.features.columns import Columns, EncodedRows
from bayesdml.features.table.codes import standardised
from bayesdml.features.table.encoder import check_typed_names, checked_types, needs_encoder, wants_raw_values
from bayesdml.features.table.fitter import Column, ColumnFitter
from bayesdml.features.table.messages import Places, TableLog
from bayesdml.features.table.reading import ColumnReader, as_frame, columns_of, is_plain, stacked

_FEW_CELLS = 2**16


def read_training(
    estimator: BaseEstimator,
    X: TableLike,
    y: ArrayLike | None,
    answers: TableLike | LongAnswers | None = None,
    similar: ArrayLike | None = None,
) -> EncodedRows:
    """Record the columns, and return the rows with whatever is doubtful about the columns."""
    if isinstance(X, EncodedRows):
        return _completed(estimator, X)
    X = stacked(X)
    if getattr(X, "ndim", 2) == 3:
        raise ValueError(
            f"X has the shape {np.shape(X)}, but fit takes one table of rows, and tuples as positions in it. "
            "For tuples T of shape (t, k, n_features), set rows, index = np.unique(T.reshape(-1, "
            "T.shape[2]), axis=0, return_inverse=True) and index = index.reshape(T.shape[:2]). Then call "
            "fit(rows, triplets=index), or for pairs fit(rows, similar=index[y == 1], dissimilar=index[y != "
            "1]). Flatten images with X.reshape(len(X), -1)."
        )
    types, frame = checked_types(vars(estimator).get("column_types")), as_frame(X)
    if types and frame is None:
        frame = _frame_of(X, "X")
    is_numbers = frame is None or len(frame) < 2 or (not types and is_plain(frame))
    rows = _read_numbers(estimator, X, "X", fitting=True) if is_numbers else None
    if frame is not None and not sparse.issparse(rows):
        header, n_flags = list(map(str, frame.columns)), sum(dtype.kind == "b" for dtype in frame.dtypes)
        check_typed_names(types, header)
        classes, labels = _given_labels(estimator, y, answers, len(frame))
        fitter = ColumnFitter(TableLog(), labels, classes, has_matches=similar is not None)
        if rows is None or needs_encoder(rows, header, n_flags, fitter, wants_raw_values(vars(estimator))):
            validate_data(estimator, frame, skip_check_array=True)
            reader = ColumnReader(Places.counting(len(frame)), fitter.log)
            readings = [reader.read_as(column, types.get(column.name)) for column in columns_of(frame)]
            table = _columns(estimator, X).encoded(readings, types, fitter)
            fitter.log.check("X")
            return _completed(estimator, table)
    assert rows is not None
    return _completed(estimator, _columns(estimator, X).as_they_stand(rows))


def _columns(estimator: BaseEstimator, X: TableLike) -> Columns:
    return Columns(estimator.n_features_in_, getattr(estimator, "feature_names_in_", None), _column_order(X))


def _completed(estimator: BaseEstimator, table: EncodedRows) -> EncodedRows:
    adopt_columns(estimator, columns := table.columns.with_model(table.features, table.seen))
    found = columns.completed(table.features, table.seen)
    return replace(table, features=found.features, columns=columns, seen=found.seen)


def _given_labels(
    estimator: BaseEstimator, y: Any, answers: TableLike | LongAnswers | None, n_rows: int
) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
    """Return the classes and each row's label, against which columns are judged."""
    unlabeled = estimator._unlabeled
    if answers is None and target_of(y, estimator._target) == "continuous":
        slices = Numbers.read(n_rows, None, unlabeled, y=y).classes_of_rows()
        return np.arange(slices.max() + 1), slices
    if answers is None:
        return (None, None) if y is None else read_labels(y, n_rows, unlabeled, TableLog())
    _, rows, who, labels = read_crowd(answers, n_rows, unlabeled, TableLog())
    classes, codes = encode_classes(labels, "answers")
    return classes, Answers(rows, who, codes, np.ones(len(rows)), n_rows, len(classes)).majority


def read_pairs(estimator: BaseEstimator, pairs: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the second rows of pairs (n, 2, n_features), as `read_rows` would."""
    columns, encoder = estimator._columns_, estimator._columns_.encoder
    pairs = np.asarray(pairs, dtype=float if encoder is None else object)
    if pairs.shape[1:] != (2, estimator.n_features_in_):
        raise ValueError(
            f"pairs must have shape (n, 2, {estimator.n_features_in_}); got {pairs.shape}. "
            "Build it with np.stack([A, B], axis=1)."
        )
    if encoder is not None:
        first, second = (_encoded(columns, _frame_of(pairs[:, side], "pairs"), "pairs") for side in (0, 1))
        return first.features.astype(float), second.features.astype(float)
    if not np.isfinite(pairs).all():
        pair, _, column = np.argwhere(~np.isfinite(pairs))[0]
        raise ValueError(f"pairs contains NaN or infinity at row {pair}, column {column}; fill it in.")
    first, second = (columns.completed(_compared(columns, pairs[:, side], "pairs")) for side in (0, 1))
    return first.features, second.features


def read_rows(estimator: BaseEstimator, X: TableLike, name: str) -> EncodedRows:
    """Return finite float rows, dense or CSR. Their columns must match those of the fit."""
    if isinstance(X, EncodedRows):
        return X
    columns: Columns = estimator._columns_
    # scikit-learn's checks take as long as a search of a million rows, so sound input goes around them.
    if type(X) is np.ndarray and columns.are_plain and columns.names is None and _is_sound(X, columns.count):
        return columns.completed(_compared(columns, X, name))
    curves = None if columns.encoder is None else columns.encoder.curves
    if curves is not None and (numbers := _few_numbers(X, columns)) is not None:
        _compared(columns, numbers, name)
        return EncodedRows(standardised(numbers, *curves).astype(np.float32, order="C"), columns)
    if (vectors := stacked(X)) is not X:
        is_one_column = columns.count == 1 and columns.names is not None
        X = pd.DataFrame({columns.keys[0]: list(vectors)}) if is_one_column else vectors
    order, expected = _column_order(X), columns.order
    if order and expected and order != expected and sorted(order) == sorted(expected):
        raise ValueError(
            f"The columns of {name} must be in the same order as they were in fit; reorder them."
        )
    if columns.encoder is None:
        return columns.completed(_compared(columns, _read_numbers(estimator, X, name, fitting=False), name))
    frame = as_frame(X)
    frame = _frame_of(X, name) if frame is None else _with_ignored_columns(frame, columns.encoder.columns)
    validate_data(estimator, frame, reset=False, skip_check_array=True)
    return _encoded(columns, frame, name)


def adopt_columns(estimator: BaseEstimator, columns: Columns) -> None:
    """Set the attributes that describe a fit's columns."""
    estimator._columns_, estimator.n_features_in_ = columns, columns.count
    if columns.names is not None:
        estimator.feature_names_in_ = columns.names
    if (summary := columns.summary()) is not None:
        estimator.column_summary_ = summary


def _is_sound(X: np.ndarray, width: int) -> bool:
    is_table = X.shape[1:] == (width,) and X.size > 0 and X.dtype in (np.float32, np.float64)
    # One product reads X once, and builds no mask of its size. If it overflows, the slow check decides.
    return is_table and bool(np.isfinite(np.vdot(X, X) if X.flags.c_contiguous else np.abs(X).max()))


def _few_numbers(X: TableLike, columns: Columns) -> np.ndarray | None:
    """Return a small frame of the fit's columns, if all is finite. Column by column it takes far longer."""
    names = list(map(str, columns.keys))
    if not isinstance(X, pd.DataFrame) or X.size > _FEW_CELLS or list(map(str, X.columns.tolist())) != names:
        return None
    are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes.tolist())
    return rows if are_numbers and _is_sound(rows := X.to_numpy(dtype=float), columns.count) else None


def _read_numbers(estimator: BaseEstimator, X: TableLike, name: str, *, fitting: bool) -> Features:
    frame = as_frame(X)  # older scikit-learn does not see the column names of newer polars
    rows = validate_data(
        estimator,
        X if frame is None else frame,
        reset=fitting,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=2 if fitting else 1,
    )
    may_have_blanks = not fitting and frame is not None and estimator._columns_.row_model
    checked = np.where(np.isnan(rows), 0, rows) if may_have_blanks and not sparse.issparse(rows) else rows
    _refuse_non_finite(checked, name, getattr(estimator, "feature_names_in_", None))
    return rows


def _compared(columns: Columns, rows: Features, name: str) -> Features:
    if isinstance(rows, np.ndarray) and (doubt := columns.doubt_about(rows)):
        TableLog([doubt]).report(name)
    return rows


def _encoded(columns: Columns, frame: pd.DataFrame, name: str) -> EncodedRows:
    assert columns.encoder is not None
    if not len(frame):
        raise ValueError(f"{name} has no rows; give at least one.")
    reader = ColumnReader(Places.counting(len(frame)), TableLog())
    given = list(zip(columns_of(frame), columns.encoder.columns, strict=True))
    readings = [
        reader.read(replace(cells, name=each.name), each.notation) for cells, each in given if each.code
    ]
    unused = {each.name: column.cells for column, each in given if each.constant}
    rows = columns.encode(readings, reader.places, reader.log, unused)
    reader.log.check(name)
    reader.log.report(name)
    return rows


def _frame_of(X: TableLike, name: str) -> pd.DataFrame:
    if sparse.issparse(X):
        raise ValueError(
            f"{name} is sparse, but column_types and mixed tables need a frame or a dense array."
        )
    cells = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
    if cells.ndim != 2:
        raise ValueError(
            f"{name} must be a table of rows; got shape {cells.shape}. For one row, use X.iloc[[i]]."
        )
    return pd.DataFrame(cells).infer_objects()


def _with_ignored_columns(frame: pd.DataFrame, columns: tuple[Column, ...]) -> pd.DataFrame:
    """New rows need not have the columns that the fit left out, such as a copy of the label."""
    absent = [column for column in columns if column.name not in frame.columns]
    names = [column.name for column in columns]
    if not absent or any(column.code for column in absent) or len(absent) + frame.shape[1] != len(names):
        return frame
    return frame.reindex(columns=names)


def _column_order(X: TableLike) -> tuple[str, ...] | None:
    """scikit-learn compares column names only if they are strings."""
    if not isinstance(X, pd.DataFrame) or all(isinstance(column, str) for column in X.columns):
        return None
    return tuple(map(str, X.columns))


def _refuse_non_finite(X: Features, name: str, column_names: np.ndarray | None) -> None:
    values = X if isinstance(X, np.ndarray) else X.data
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    if isinstance(X, np.ndarray):
        row, column = np.argwhere(~np.isfinite(X))[0]
    else:
        row, column = np.transpose(X.tocoo().coords)[np.isfinite(values).argmin()]
    kind = "NaN" if np.isnan(X[row, column]) else "infinity"
    label = column if column_names is None else repr(column_names[column])
    raise ValueError(
        f"{name} contains {kind} at row {row}, column {label} (rows count from 0). "
        "Drop such rows or fill them in. "
        "NaN is a blank cell only in a DataFrame, and not to a model of sparse rows."
    )
