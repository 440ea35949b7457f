"""The columns that a fit was given, which every query must match."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdml.features.table.encoder import TableEncoder, summary_table


@dataclass(frozen=True, eq=False)
class Columns:
    """`names` are scikit-learn's feature names, and `order` a frame's names if they are not all strings.

    A mixed table has an `encoder`, and every later stage sees only its features.
    """

    count: int
    names: np.ndarray | None = None
    order: tuple[str, ...] | None = None
    encoder: TableEncoder | None = None

    @property
    def are_plain(self) -> bool:
        """Whether they are numbers that are used as they stand."""
        return self.encoder is None

    @property
    def sources(self) -> np.ndarray:
        """The position of the column that each feature comes from."""
        return np.arange(self.count) if self.encoder is None else self.encoder.sources

    @property
    def encoded_names(self) -> np.ndarray | None:
        """A name for each feature, such as "region=West", if the columns have names."""
        return self.names if self.encoder is None else np.array(self.encoder.feature_names, dtype=object)

    def summary(self) -> pd.DataFrame | None:
        """Say how each column of a frame is read."""
        if self.encoder is not None:
            return self.encoder.summary()
        names = self.order if self.names is None else self.names.tolist()
        return None if names is None else summary_table(names, [("number", 0, 1, "")] * self.count)
