"""The columns that a fit was given, which every query must match."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.features.ranges import FITTED_ROWS, Ranges
from bayesdml.features.table.cells import spread_sample
from bayesdml.features.table.encoder import TableEncoder
from bayesdml.features.table.messages import Places, TableLog, listed
from bayesdml.features.table.reading import NUMBERS, Reading


@dataclass(frozen=True, eq=False)
class Columns:
    """`names` are scikit-learn's feature names, and `order` a frame's names if they are not all strings.

    A mixed table has an `encoder`, and every later stage sees only its features. `ranges` are those of the
    columns that are used as numbers; a fit on sparse rows has none.
    """

    count: int
    names: np.ndarray | None = None
    order: tuple[str, ...] | None = None
    encoder: TableEncoder | None = None
    ranges: Ranges | None = None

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

    @property
    def of_numbers(self) -> Sequence[int]:
        """The positions of the columns that are used as numbers."""
        if self.encoder is None:
            return range(self.count)
        return [at for at, each in enumerate(self.encoder.columns) if each.notation.holds == NUMBERS]

    def with_ranges(self, training: Features | list[Reading]) -> "Columns":
        if isinstance(training, list) and self.of_numbers:
            training = np.column_stack(
                [spread_sample(training[at].values, FITTED_ROWS) for at in self.of_numbers]
            )
        if not isinstance(training, np.ndarray):
            return self
        return replace(self, ranges=Ranges.fit(spread_sample(training, FITTED_ROWS)))

    def encode(self, readings: Sequence[Reading], places: Places, log: TableLog) -> "EncodedRows":
        """Return the features of new rows, from a reading of each column that is used."""
        numbers = [each.values for each in readings if each.notation.holds == NUMBERS]
        rows = np.column_stack(numbers) if numbers else np.empty((1, 0))
        if doubt := self.doubt_about(rows):
            log.warn(doubt)
        if self.encoder is None:
            return EncodedRows(rows, self)
        features = self.encoder.encode(readings, places, log)
        return EncodedRows(features, self, seen=self.encoder.seen(readings, len(features)))

    def doubt_about(self, numbers: np.ndarray) -> str | None:
        """Name the columns in which new rows lie far outside what the fit saw, if there are any."""
        if self.ranges is None or not len(far := self.ranges.far_columns(numbers)):
            return None
        names = self.order or range(self.count) if self.names is None else self.names
        shown = [str(names[at]) for at in np.asarray(self.of_numbers)[far]]
        centre, width, values = self.ranges.centre[far[0]], self.ranges.width[far[0]], numbers[:, far[0]]
        return (
            f"the values in column{'s' * (len(far) > 1)} {listed(shown)} lie far outside what the fit saw: "
            f"{shown[0]!r} has {np.nanmin(values):.4g} to {np.nanmax(values):.4g} here, and had about "
            f"{centre - width / 2:.4g} to {centre + width / 2:.4g}. Answers about these rows may be wrong, "
            "however sure they look. Check the units, percent signs and decimal marks."
        )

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
    """Rows that have been read and encoded, which an estimator takes in place of X.

    `seen` (n, columns) marks the cells of a mixed table that had values.
    """

    features: np.ndarray
    columns: Columns
    findings: tuple[Finding, ...] = ()
    seen: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> "EncodedRows":
        return replace(
            self, features=self.features[rows], seen=None if self.seen is None else self.seen[rows]
        )
