"""`kernel="angular"`: the angle between centred rows after the learned map."""

import numpy as np

from bayesdml.features.maps import Kernel, UnitAfter
from bayesdml.features.space import WorkingSpace
from bayesdml.numerics.blocks import blocks
from bayesdml.numerics.symmetric import unit_rows


class Angular(Kernel):
    MAPS, is_angular = (UnitAfter,), True

    def after_fit(
        self, linear: WorkingSpace, rows: np.ndarray, factor: np.ndarray
    ) -> tuple[WorkingSpace, np.ndarray]:
        unit = UnitAfter(linear.centre, factor @ linear.projection[: linear.n_dims])
        scaled = np.empty(
            rows.shape, np.float32
        )  # the problem keeps the rows too, so this copy is a small one
        for block in blocks(*rows.shape):
            scaled[block] = unit_rows(rows[block], rows[block, : linear.n_dims] @ factor.T)
        return WorkingSpace(0 * linear.centre, linear.projection, linear.n_dims, (unit,)), scaled
