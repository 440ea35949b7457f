"""What a .npy stream declares, read before anything of that size is allocated."""

from typing import IO

import numpy as np
from numpy.lib import format as npy


def read_array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and dtype, and leave the stream at the start of the data."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, dtype
