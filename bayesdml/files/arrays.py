"""Tables of typed arrays: npz and Parquet files. A vector named X becomes the columns X_0, X_1 and so on."""

import math
import zipfile
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from bayesdml._files import read_array_header
from bayesdml.features.table.cells import as_text, as_texts
from bayesdml.features.table.messages import Places, listed, quoted
from bayesdml.files import limits
from bayesdml.files.sheet import NewColumns, Sheet, Source, naming_damage, require

if TYPE_CHECKING:
    import pyarrow


def read_npz(archive: zipfile.ZipFile, source: Source) -> Sheet:
    """Read the arrays that are as long as the wanted one."""
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}
    shapes, dtypes = {}, {}
    for name, member in members.items():
        with naming_damage(), archive.open(member) as stream:
            shapes[name], dtypes[name] = read_array_header(stream)
    shapes = {name: shape for name, shape in shapes.items() if shape}
    if not shapes:
        raise ValueError("it holds no array with rows. Save one with numpy.savez(file, X=X, y=y).")
    lead = max(shapes, key=lambda name: (source.matches([name, f"{name}_0"]), math.prod(shapes[name])))
    n_rows = shapes[lead][0]
    kept = [name for name, shape in shapes.items() if shape[0] == n_rows]
    if others := [name for name in members if name not in kept]:
        source.log.warn(
            f"left out {listed(others)}, as {quoted(lead)} has another number of rows, {n_rows:,}."
        )
    limits.check_shape(n_rows, sum(math.prod(shapes[name][1:]) for name in kept))
    n_bytes = sum(math.prod(shapes[name]) * dtypes[name].itemsize for name in kept)
    limits.check_limit(n_bytes, limits.MOST_FILE_BYTES, "bytes")
    arrays = []
    for name in kept:
        if dtypes[name].kind not in "biufUSMm":
            raise ValueError(
                f"array {quoted(name)} has dtype {dtypes[name]}, but only numbers, dates and text "
                "are read. Save it after astype(float) or astype(str)."
            )
        with naming_damage(), archive.open(members[name]) as stream:
            arrays.append(npy.read_array(stream, allow_pickle=False))
    return sheet_of_arrays(kept, arrays)


def sheet_of_arrays(names: list[str], arrays: list[np.ndarray]) -> Sheet:
    widths = [math.prod(array.shape[1:]) for array in arrays]
    n_rows = len(arrays[0]) if arrays else 0
    limits.check_shape(n_rows, sum(widths))
    columns: list[str] = []
    cells: list[np.ndarray] = []
    for name, array, width in zip(names, arrays, widths, strict=True):
        columns += [name.strip()] if width == 1 else [f"{name.strip()}_{at}" for at in range(width)]
        cells += list(array.reshape(n_rows, width).T)
    return Sheet(columns, Places.counting(n_rows), cells.__getitem__)


_LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")


def read_parquet(source: Source) -> Sheet:
    arrow, parquet = (require(module, "Reading Parquet") for module in ("pyarrow", "pyarrow.parquet"))
    with naming_damage():
        reader = parquet.ParquetFile(arrow.BufferReader(source.content))
    metadata = reader.metadata
    limits.check_shape(metadata.num_rows, metadata.num_columns)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    n_values = sum(group.column(at).num_values for group in groups for at in range(group.num_columns))
    limits.check_limit(n_values, limits.MOST_CELLS, "cells")
    with naming_damage():
        table = reader.read(use_threads=False)
        about = table.schema.pandas_metadata or {}
    dtypes = {column.get("field_name"): str(column.get("numpy_type")) for column in about.get("columns", [])}
    # pandas stores an index that has no name under such a one.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    arrays = [
        _to_numpy(column.combine_chunks(), dtypes.get(name, ""))
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    # And it stores an index that counts only as its start and step, which go stale if rows were dropped.
    for index in about.get("index_columns", []):
        if isinstance(index, dict) and index.get("name") is not None:
            counted = range(index["start"], index["stop"], index["step"])
            if len(counted) == len(table) and index["name"] not in names:
                names.append(str(index["name"]))
                arrays.append(np.array(counted))
    sheet = sheet_of_arrays(names, arrays)
    levels = {
        sheet.names.index(name.strip()): tuple(map(as_text, column.combine_chunks().dictionary.to_pylist()))
        for name, column in zip(names, table.columns, strict=False)
        if getattr(column.type, "ordered", False)
    }
    return replace(sheet, suffixes=(".parquet",), copy_with=partial(_copy_with, table), levels=levels)


def _to_numpy(column: "pyarrow.Array", pandas_type: str = "") -> np.ndarray:
    """Return the cells (n,), or (n, width) for vectors of one length."""
    import pyarrow as arrow

    types = arrow.types
    if isinstance(column, arrow.ExtensionArray) and column.type.extension_name != "arrow.uuid":
        column = column.storage
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pandas_type.startswith("period["):
        ordinals = column.fill_null(pd.NaT.value).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=pd.PeriodDtype(pandas_type).freq)
        return np.where(periods.isna(), "", periods.astype(str).to_numpy(dtype=object))
    if str(kind).partition("<")[0] in _LISTS:
        lengths = column.value_lengths().drop_null().unique().to_pylist()
        if len(lengths) == 1 and lengths[0]:
            vectors = _to_numpy(column.flatten()).reshape(len(column) - column.null_count, -1)
            if not column.null_count:
                return vectors
            dtype = float if vectors.dtype.kind in "iuf" else object
            cells = np.full((len(column), vectors.shape[1]), np.nan, dtype)
            cells[column.is_valid().to_numpy(zero_copy_only=False)] = vectors
            return cells
    # NumPy's dates reach far beyond Python's. Its integers have no null, and its floats would round ids.
    is_exact = types.is_floating(kind) or (types.is_integer(kind) and not column.null_count)
    is_naive = types.is_timestamp(kind) and kind.tz is None  # NumPy's times would lose a zone
    if is_exact or is_naive or types.is_date(kind) or types.is_duration(kind):
        return column.to_numpy(zero_copy_only=False)
    try:
        return np.fromiter(column.to_pylist(), dtype=object, count=len(column))
    except (OverflowError, ValueError):  # such a date inside a list or a record; the column may be ignored
        return np.full(len(column), "#VALUE!", dtype=object)


def _copy_with(table: "pyarrow.Table", columns: NewColumns, copy: BinaryIO) -> None:
    import pyarrow as arrow
    from pyarrow import parquet

    for name, values in columns.values():
        stored = [each.strip() for each in table.column_names]
        if name in stored and None in values:
            cells = _with_texts(table.column(stored.index(name)).combine_chunks(), values)
        else:
            cells = arrow.array([None if value == "" else value for value in values])
            cells = cells.cast(arrow.string()) if arrow.types.is_null(cells.type) else cells
        if name in stored:
            table = table.set_column(at := stored.index(name), table.column_names[at], cells)
        else:
            table = table.append_column(name, cells)
    parquet.write_table(table, copy)


def _with_texts(column: "pyarrow.Array", texts: np.ndarray) -> "pyarrow.Array":
    """Change the cells that have a text to the column's own value for it, so that its type stays."""
    import pyarrow as arrow

    row_with = {text: row for row, text in enumerate(as_texts(_to_numpy(column)))}
    if new := sorted(set(texts) - {None} - row_with.keys()):
        try:
            added = arrow.array([text or None for text in new], arrow.string()).cast(column.type)
        except arrow.ArrowException:
            found = f"A Parquet column of {column.type} cannot hold {listed(new)}."
            raise ValueError(f"{found} Write .csv.") from None
        row_with |= {text: row for row, text in enumerate(new, len(column))}
        column = arrow.concat_arrays([column, added])
    return column.take([row if text is None else row_with[text] for row, text in enumerate(texts)])
