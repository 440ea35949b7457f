"""The columns that a fit was given, which every query must match."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesdml._findings import Finding
from bayesdml.features.table.encoder import TableEncoder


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
        names = self.order if self.names is None else self.names.tolist()
        rows = [("number", 0, 1, "")] * self.count
        if self.encoder is not None:
            names = [each.name for each in self.encoder.columns]
            rows = [(each.kind, each.n_missing, each.width, each.note) for each in self.encoder.columns]
        if names is None:
            return None
        return pd.DataFrame(rows, pd.Index(names, name="column"), ["type", "missing", "features", "note"])


@dataclass(frozen=True, eq=False)
class EncodedRows:
    """Rows that have been read from a file and encoded, which an estimator takes in place of X."""

    features: np.ndarray
    columns: Columns
    findings: tuple[Finding, ...] = ()

    def __getitem__(self, rows: np.ndarray) -> "EncodedRows":
        return replace(self, features=self.features[rows])
