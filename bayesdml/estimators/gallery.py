"""Rows to search and identify against, which can change without a refit."""

from os import PathLike
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._checks import check_integer, check_number
from bayesdml._types import TableLike
from bayesdml.estimators.base import Matching
from bayesdml.evidence.reading import as_labels, is_nameless
from bayesdml.features.incomplete import GaussianRows
from bayesdml.queries.distances import Predictive
from bayesdml.queries.identities import Identities
from bayesdml.queries.search import Search
from bayesdml.storage import model_file
from bayesdml.storage.schema.model import GALLERY, Document


class _Metric(Protocol):
    """What a gallery asks of a fitted metric."""

    _matching_: Matching

    def _embed(self, X: TableLike, name: str = "Q") -> GaussianRows: ...
    def _search_of(self, rows: np.ndarray, exact: bool, seen: np.ndarray | None = None) -> Search: ...
    def _uncertain(self) -> Predictive: ...
    def _file_document(self, rows: bool) -> Document: ...
    def _without_rows(self) -> Self: ...


class Gallery:
    """Enrolled rows under a fitted metric, as returned by `model.gallery` and opened by `bayesdml.load`.

    Rows are known by their positions, in the order in which they were enrolled, and `len(gallery)` counts
    them. A later refit of the model does not change the gallery. Several threads may query it at once, but
    not while rows are added or removed.
    """

    def __init__(
        self, metric: _Metric, search: Search, labels: np.ndarray | None, rows_name: str = "gallery rows"
    ) -> None:
        self._metric, self._search, self._rows_name = metric, search, rows_name
        self._relabel(labels)

    def _relabel(self, labels: np.ndarray | None) -> None:
        self._labels = labels
        self._grouped: tuple[np.ndarray, Identities] | None = None

    def __len__(self) -> int:
        return len(self._search.rows)

    def __repr__(self) -> str:
        identities = "" if self._labels is None else f" of {len(pd.unique(self._labels)):,} identities"
        return f"<Gallery: {len(self):,} rows{identities}>"

    @property
    def labels(self) -> np.ndarray:
        """Each row's identity, (n,). Without labels, each row is its own, named by its position."""
        labels = np.arange(len(self)) if self._labels is None else self._labels.view()
        labels.flags.writeable = False
        return labels

    def add(self, G: TableLike, labels: ArrayLike | None = None) -> Self:
        """Enrol more rows (n, n_features), of new identities or of enrolled ones, after the others.

        Give `labels` (n,) if the gallery has them. Each call copies the stored rows, so add in batches.
        """
        if getattr(G, "shape", ())[:1] == (0,) or (isinstance(G, list | tuple) and not G):
            _read_identities([] if labels is None else labels, 0)
            return self
        if len(self) and (labels is None) != (self._labels is None):
            has, remedy = ("has", "pass labels= too") if labels is None else ("has no", "leave them out")
            raise ValueError(f"This gallery {has} labels; {remedy}.")
        rows = self._metric._embed(G, "G")
        joined = None if labels is None else _joined(self.labels, _read_identities(labels, len(rows)))
        self._search.add(rows)
        self._relabel(joined)
        return self

    def remove(self, rows: ArrayLike | None = None, *, labels: ArrayLike | None = None) -> Self:
        """Remove the rows at these positions (or a mask), or every row of these identities.

        Later rows move up, as with `numpy.delete`.
        """
        if (rows is None) == (labels is None):
            raise ValueError("Give either the positions of rows, or labels=.")
        kept = ~(self._at(np.atleast_1d(np.asarray(rows))) if labels is None else self._of(labels))
        self._search.keep(kept)
        self._relabel(None if self._labels is None else self._labels[kept])
        return self

    def _at(self, rows: np.ndarray) -> np.ndarray:
        if rows.dtype == bool and rows.shape == (len(self),):
            return rows
        if len(self) > 1 and rows.shape == (len(self),) and np.isin(rows, (0, 1)).all():
            raise ValueError(
                "rows has a 0 or 1 for each row of the gallery, which may be a mask or positions. Give a "
                "mask of booleans, as astype(bool) makes."
            )
        if rows.size and (rows.dtype.kind not in "iu" or not 0 <= rows.min() <= rows.max() < len(self)):
            raise ValueError(
                f"rows must be positions from 0 to {len(self) - 1}, or a mask of {len(self)} rows. "
                "To remove identities, pass labels=."
            )
        return np.isin(np.arange(len(self)), rows)

    def _of(self, labels: ArrayLike) -> np.ndarray:
        wanted, enrolled = pd.Series(np.atleast_1d(as_labels(labels))), pd.Series(self.labels)
        if absent := wanted[~wanted.isin(enrolled)].tolist():
            raise ValueError(f"No row of the gallery has the label {absent[0]!r}; see gallery.labels.")
        return enrolled.isin(wanted).to_numpy()

    def kneighbors(
        self, Q: TableLike, n_neighbors: int = 5, return_distance: bool = True
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the unsquared distances and positions, each (n, n_neighbors), of the rows nearest to Q.

        Q is (n, n_features). `gallery.labels[positions]` names the rows that were found. With blanks on
        either side, a distance is the root of the expected squared one.
        """
        k = self._search.check_count("n_neighbors", n_neighbors, self._rows_name)
        squared, positions = self._search.nearest(self._metric._embed(Q), k)
        return (np.sqrt(squared), positions) if return_distance else positions

    def neighbor_proba(
        self, Q: TableLike, n_neighbors: int = 5, *, n_candidates: int | None = None, n_draws: int = 200
    ) -> tuple[np.ndarray, np.ndarray]:
        """As `BLMNN.neighbor_proba`, among the gallery's rows. The metric must have a posterior."""
        self._metric._uncertain()
        k = listed = self._search.check_count("n_neighbors", n_neighbors, self._rows_name)
        if n_candidates is not None:
            listed = self._search.check_count("n_candidates", n_candidates, self._rows_name)
        return self._search.membership(self._metric._embed(Q), k, listed, check_integer("n_draws", n_draws))

    def identify(self, Q: TableLike, *, stranger_rate: float | None = None) -> pd.DataFrame:
        """Say which enrolled identity each query belongs to, or that it belongs to none.

        All the rows of an identity count. The probabilities are calibrated as those of `prob_same` are.

        Parameters
        ----------
        Q : (n, n_features)
        stranger_rate : float in [0, 1) or None
            The share of queries that you expect to be of no enrolled identity. The identities share the rest
            equally. None estimates it from these queries, so each answer depends on the others in the call,
            and a lone query gets a half.

        Returns
        -------
        DataFrame
            A row per query, with Q's index if it has one. `label` is the likeliest enrolled identity, `proba`
            the probability that it is right, and `unknown_proba` the probability of none of them. What is
            left of 1 belongs to the other identities. To an empty gallery, every query is a stranger.
        """
        if stranger_rate is not None:
            stranger_rate = check_number("stranger_rate", stranger_rate, 0, 1, include_low=True)
        queries = self._metric._embed(Q)
        index = Q.index if isinstance(Q, pd.DataFrame) else pd.RangeIndex(len(queries))
        if not len(self):
            return pd.DataFrame({"label": None, "proba": 0.0, "unknown_proba": 1.0}, index=index)
        matcher = self._metric._matching_.required("identify")
        if self._grouped is None or self._grouped[1].centre is not matcher.centre:
            codes, distinct = pd.factorize(self.labels)
            identities = Identities(self._search, codes, matcher.centre, matcher.usual, matcher.lengths)
            self._grouped = np.asarray(distinct, dtype=self.labels.dtype), identities
        names, identities = self._grouped
        found = matcher.identify(identities, queries, stranger_rate)
        columns = {"label": names[found.identity], "proba": found.proba, "unknown_proba": found.unknown_proba}
        return pd.DataFrame(columns, index=index)

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write the enrolled rows, their labels and the model to one file, which `bayesdml.load` opens.

        It replaces only an earlier gallery. `rows` is about the model's training rows, as in `BLMNN.save`.
        """
        model_file.check_replaces_its_like(path, "gallery")
        model_file.write(self._metric._file_document(rows) | {"gallery": self._document()}, path)

    def _document(self) -> dict[str, object]:
        rows, exact, seen = self._search.rows, self._search.exact, self._search.stored.seen
        return GALLERY.dump({"rows": rows, "labels": self._labels, "exact": exact, "seen": seen})

    @classmethod
    def _from_document(cls, metric: _Metric, document: object) -> Self:
        saved = GALLERY.build(document, {})
        return cls(metric, metric._search_of(saved["rows"], saved["exact"], saved["seen"]), saved["labels"])

    def __getstate__(self) -> dict[str, Any]:
        self._metric._matching_.settle()
        return {"metric": self._metric._without_rows(), "gallery": self._document()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self._from_document(state["metric"], state["gallery"])))


def _read_identities(labels: ArrayLike, n_rows: int) -> np.ndarray:
    """Return a copy of one label for each row. A single label names them all."""
    values = as_labels(labels)
    values = np.repeat(values, n_rows) if values.ndim == 0 else values.copy()
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"G has {n_rows} rows but labels has the shape {values.shape}; give one per row.")
    if (missing := is_nameless(values.ravel())).any():
        raise ValueError(
            f"labels is missing at row {missing.argmax()}. Name that row's identity, or drop it."
        )
    return values.ravel()


def _joined(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """NumPy would turn numbers beside text into text, and large integers beside floats into floats."""
    if not len(old):
        return new
    return np.concatenate([old, new], dtype=None if old.dtype.kind == new.dtype.kind else object)
