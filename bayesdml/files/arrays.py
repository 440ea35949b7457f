"""Tables of typed arrays, as in npz files. A vector named X becomes the columns X_0, X_1 and so on."""

import math
import zipfile

import numpy as np
from numpy.lib import format as npy

from bayesdml._files import read_array_header
from bayesdml.features.table.messages import Places, listed, quoted
from bayesdml.files import limits
from bayesdml.files.sheet import Sheet, Source, naming_damage


def read_npz(archive: zipfile.ZipFile, source: Source) -> Sheet:
    """Read the arrays that are as long as the wanted one."""
    members = {name.removesuffix(".npy"): name for name in archive.namelist()}
    with naming_damage():
        declared = {name: _declared(archive, member) for name, member in members.items()}
    shapes = {name: shape for name, (shape, _) in declared.items() if shape}
    if not shapes:
        raise ValueError("it holds no array with rows. Save one with numpy.savez(file, X=X, y=y).")
    lead = max(shapes, key=lambda name: (source.matches([name, f"{name}_0"]), math.prod(shapes[name])))
    kept = [name for name, shape in shapes.items() if shape[0] == shapes[lead][0]]
    if len(kept) < len(members):
        others = listed([name for name in members if name not in kept])
        source.log.warn(
            f"left out {others}, as {quoted(lead)} has another number of rows, {shapes[lead][0]:,}."
        )
    limits.check_shape(shapes[lead][0], sum(math.prod(shapes[name][1:]) for name in kept))
    limits.check_limit(
        sum(math.prod(shapes[name]) * declared[name][1].itemsize for name in kept),
        limits.MOST_FILE_BYTES,
        "bytes",
    )
    arrays = []
    for name in kept:
        if declared[name][1].kind not in "biufUSMm":
            raise ValueError(
                f"array {quoted(name)} has dtype {declared[name][1]}, but only numbers, dates and text "
                "are read. Save it after astype(float) or astype(str)."
            )
        with naming_damage(), archive.open(members[name]) as stream:
            arrays.append(npy.read_array(stream, allow_pickle=False))
    return sheet_of_arrays(kept, arrays)


def _declared(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as stream:
        return read_array_header(stream)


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
