"""`kernel="cosine"`: a metric between rows of unit length."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from bayesdml._types import Features
from bayesdml.features.maps import FeatureMap, Kernel
from bayesdml.features.scaling import dense


@dataclass(frozen=True, eq=False)
class UnitLength(FeatureMap):
    """Rows scaled to length 1, between which squared distance is twice one minus the cosine. Zero stays."""

    NAME = "cosine"

    def __call__(self, X: Features) -> Features:
        rows = X.astype(float)
        # Dividing by the largest entry first keeps the squares from overflowing.
        peaks = np.ravel(dense(abs(rows).max(axis=1)))
        return normalize(sparse.diags_array(1 / np.where(peaks > 0, peaks, 1)) @ rows)


class Cosine(Kernel):
    MAPS, first_maps = (UnitLength,), (UnitLength(),)
