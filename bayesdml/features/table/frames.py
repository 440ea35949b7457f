"""The columns of a pandas or polars frame, as NumPy arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.features.table.cells import as_text


@dataclass(frozen=True, eq=False)
class FrameColumn:
    """`levels` is None unless the column's type is categorical, and empty unless that has an order."""

    name: str
    cells: np.ndarray
    levels: tuple[str, ...] | None = None


def as_frame(X: object) -> pd.DataFrame | None:
    """Return a pandas or polars frame, or an Arrow table, as a pandas frame; and None for anything else."""
    if isinstance(X, pd.DataFrame):
        return X
    library, kind = type(X).__module__.partition(".")[0], type(X).__name__
    if (library, kind) == ("pyarrow", "Table"):
        return X.to_pandas(integer_object_nulls=True)  # type: ignore[attr-defined]
    if (library, kind) != ("polars", "DataFrame"):
        return None
    # polars' own to_pandas needs pyarrow.
    columns = {}
    for column in X.get_columns():  # type: ignore[attr-defined]
        cells = column.to_numpy()
        cells = cells if cells.ndim == 1 else np.fromiter(cells, dtype=object)
        cells = cells.astype("datetime64[s]") if cells.dtype == "datetime64[D]" else cells
        if column.dtype.is_integer() and column.null_count():  # as floats, long codes would lose digits
            cells = np.array(column.to_list(), dtype=object)
        dtype = {"Categorical": "category"}.get(type(column.dtype).__name__, cells.dtype)
        if type(column.dtype).__name__ == "Enum":
            dtype = pd.CategoricalDtype(column.dtype.categories.to_list(), ordered=True)
        columns[column.name] = pd.Series(cells, dtype=dtype)
    return pd.DataFrame(columns, copy=False)


def is_plain(frame: pd.DataFrame) -> bool:
    """Whether a frame holds only finite numbers, and so needs no encoding."""
    dtypes = frame.dtypes.tolist()
    if any(isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "mM" for dtype in dtypes):
        return False
    if any(dtype.kind == "c" for dtype in dtypes):
        return True  # scikit-learn's own checks deal with these
    if all(isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf" for dtype in dtypes):
        return True  # and with a frame that may be too large to make dense
    parts = (
        [frame] if all(dtype == dtypes[0] for dtype in dtypes) else (column for _, column in frame.items())
    )
    try:
        arrays = (part.to_numpy() for part in parts)
        return all(
            np.isfinite(cells.astype(float) if cells.dtype == object else cells).all() for cells in arrays
        )
    except (TypeError, ValueError, OverflowError):
        return False


def columns_of(frame: pd.DataFrame) -> Iterator[FrameColumn]:
    for name, column in frame.items():
        levels = None
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = tuple(map(as_text, column.cat.categories)) if column.cat.ordered else ()
        yield FrameColumn(str(name), _cells(column), levels)


def _cells(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind in "bf":
        return column.to_numpy(dtype=float, na_value=np.nan)
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(dtype=float, na_value=np.nan)
    return column.to_numpy(dtype=object)
