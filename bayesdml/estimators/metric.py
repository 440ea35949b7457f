"""What every learned metric answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like
from scipy import sparse
from scipy.special import expit
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bayesdml._checks import check_flag, check_number
from bayesdml._findings import UnavailableError
from bayesdml._types import Features, TableLike
from bayesdml.estimators.base import Estimator, Matching
from bayesdml.estimators.gallery import Gallery
from bayesdml.estimators.validation import read_pairs, read_rows
from bayesdml.evaluation import map_at_r
from bayesdml.evidence.reading import read_labels, scored_labels
from bayesdml.features.columns import EncodedRows
from bayesdml.features.incomplete import GaussianRows, Placement
from bayesdml.features.space import Affine, WorkingSpace
from bayesdml.features.table.reading import stacked
from bayesdml.fitting import held_out
from bayesdml.fitting.result import Fit, PointFit
from bayesdml.numerics.blocks import blocks
from bayesdml.queries.distances import Predictive
from bayesdml.queries.match_learning import learn
from bayesdml.queries.matching import posterior_odds
from bayesdml.queries.search import Search
from bayesdml.storage.schema.fields import SchemaError


@dataclass(frozen=True, eq=False)
class RowMetric:
    components: np.ndarray

    def __call__(self, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
        u, v = np.asarray(u, dtype=float), np.asarray(v, dtype=float)
        if not u.shape == v.shape == self.components.shape[1:]:
            raise ValueError(
                f"u and v must each be one row of {self.components.shape[1]} features; "
                f"got shapes {u.shape} and {v.shape}."
            )
        distance = float(np.sum((self.components @ (u - v)) ** 2))
        if not np.isfinite(distance):
            raise ValueError("u or v contains NaN or infinity; fill in or drop such rows.")
        return distance if squared else distance**0.5


@dataclass(frozen=True, eq=False)
class EncodedRowMetric:
    metric: "MetricLearner"

    def __call__(self, u: ArrayLike, v: ArrayLike, squared: bool = False) -> float:
        rows = (
            tuple(tuple(cell) if is_list_like(cell) else cell for cell in np.asarray(row, dtype=object))
            for row in (u, v)
        )
        first, second = (_mapped_row(self.metric, row) for row in rows)
        return float(np.linalg.norm(first - second) ** (2 if squared else 1))


@lru_cache(maxsize=2**14)
def _mapped_row(metric: "MetricLearner", cells: tuple[object, ...]) -> np.ndarray:
    """A neighbour search asks about each row many times, and reading one takes a millisecond or two."""
    row = np.fromiter(cells, dtype=object)
    return metric._map_features(read_pairs(metric, np.array([[row, row]]))[0])[0]


class MetricLearner(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A learned linear map, `components_`, of shape (n_components, n_encoded)."""

    _KEEPS_ROWS = False
    _DETAILS: ClassVar[tuple[str, ...]] = ()  # further results, each a fitted attribute
    # With routing on, Pipeline.score always passes a sample_weight, and fails if its last step knows of none.
    __metadata_request__score: ClassVar = {"sample_weight": None}
    components_: np.ndarray
    mean_: np.ndarray

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _adopt(self, result: Any) -> None:
        self.components_, self.mean_, self.n_iter_ = result.components, result.mean, result.n_iter
        self.__dict__.update({f"{name}_": result.details[name] for name in self._DETAILS})

    def _result(self) -> Any:
        details = {name: getattr(self, f"{name}_") for name in self._DETAILS}
        return PointFit(self.components_, self.n_iter_, details, self.mean_)

    @property
    def _space(self) -> WorkingSpace:
        """Where searches hold their rows. Without a posterior, that is after the map."""
        return WorkingSpace(self.mean_, self.components_, len(self.components_))

    def _is_linear(self) -> bool:
        return self._columns_.are_plain and self._space.is_linear

    def encode(self, X: TableLike) -> Features:
        """Return the features (n, n_encoded) that `components_` acts on: X itself, if it is all numbers and
        there is no kernel."""
        check_is_fitted(self)
        return self._space.encode(read_rows(self, X, "X").features)

    def transform(self, X: TableLike) -> np.ndarray:
        """Map rows to (n, n_components), where distance is Euclidean.

        As in PCA, it is (encode(X) - mean_) @ components_.T, so the result keeps its digits in float32.
        """
        return self._mapped(X)

    def _mapped(self, X: TableLike) -> np.ndarray:
        """As `transform`, whatever `set_output` says."""
        check_is_fitted(self)
        return self._map_features(read_rows(self, X, "X").features)

    def _map_features(self, rows: Features) -> np.ndarray:
        centred_map = Affine(self.mean_, self.components_)
        if self._is_linear() and sparse.issparse(rows):
            return np.asarray(centred_map(rows))
        parts = blocks(rows.shape[0], self.components_.shape[1])
        return np.concatenate([centred_map(self._space.encode(rows[part])) for part in parts])

    def score(self, X: TableLike, y: ArrayLike) -> float:
        """Return how well the metric ranks rows (n, n_features) by their labels y (n,), from 0 to 1.

        It is MAP@R among these rows, as in `bayesdml.evaluation.map_at_r`. Unlabelled rows are left out.
        """
        mapped, labels = self._mapped(X), scored_labels(y, self._unlabeled, getattr(self, "classes_", ()))
        check_consistent_length(mapped, labels)
        return map_at_r(mapped[labels >= 0], labels[labels >= 0])

    def get_mahalanobis_matrix(self) -> np.ndarray:
        """Return components_.T @ components_, of shape (n_encoded, n_encoded)."""
        check_is_fitted(self)
        return self.components_.T @ self.components_

    def pair_distance(self, pairs: ArrayLike) -> np.ndarray:
        """Return the unsquared distance (n,) within each of the pairs (n, 2, n_features)."""
        check_is_fitted(self)
        first, second = map(self._space.encode, read_pairs(self, pairs))
        return np.linalg.norm((first - second) @ self.components_.T, axis=1)

    def pair_score(self, pairs: ArrayLike) -> np.ndarray:
        """Return the similarity (n,) of the pairs (n, 2, n_features): minus their distance."""
        return -self.pair_distance(pairs)

    def get_metric(self) -> Callable[..., float]:
        """Return a picklable f(u, v, squared=False) of two rows (n_features,), unchanged by later refits."""
        check_is_fitted(self)
        if self._is_linear():
            return RowMetric(self.components_.copy())
        return EncodedRowMetric(self._without_rows())

    def gallery(self, G: TableLike, labels: ArrayLike | None = None, *, exact: bool = False) -> Gallery:
        """Enrol rows to search and identify against. Their classes need not be those of the fit.

        Parameters
        ----------
        G : (n, n_features)
            It may have no rows.
        labels : (n,)
            Each row's identity. Without them, each row is its own.
        exact : bool
            A gallery of over 100,000 rows builds a faiss index at its first search, which misses about 2% of
            the nearest rows. True compares every query with every row instead.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from bayesdml import BLMNN
        >>> X, y = load_digits(return_X_y=True)
        >>> model = BLMNN().fit(X[y < 7][:400], y[y < 7][:400])
        >>> gallery = model.gallery(X[y == 7][:10], "seven").add(X[y == 8][:10], "eight")
        >>> gallery.identify(X[y == 7][10:13])["label"].tolist()
        ['seven', 'seven', 'seven']
        """
        check_is_fitted(self)
        search = self._search_of(np.empty((0, len(self._space.projection))), check_flag("exact", exact))
        return Gallery(self._snapshot(), search, None).add(G, labels)

    def prob_same(self, A: TableLike, B: TableLike, base_rate: float | None = None) -> np.ndarray:
        """Return the probability (n,) that A[i] and B[i] are of one class, which the fit need not have seen.

        It allows for the spread of rows within a class. Blank cells, and rows like none that the fit saw,
        count as no evidence. The first call calibrates it, by refits that each leave out a third of the
        classes or of the matches.

        Parameters
        ----------
        A, B : (n, n_features)
            A single row on either side is paired with every row of the other.
        base_rate : float in (0, 1) or None
            The share of your pairs that you expect to be of one class. None estimates it from these pairs, so
            each answer depends on the others in the call, and a lone pair gets a half.
        """
        rate = None if base_rate is None else check_number("base_rate", base_rate, 0, 1)
        tables = self._read_tables(A=A, B=B)
        matcher, ratios = self._matching_.required("prob_same"), np.empty(max(map(len, tables)))
        for block in blocks(len(ratios), len(self.components_)):
            rows = (self._matched(self._embed(each[block] if len(each) > 1 else each)) for each in tables)
            ratios[block] = matcher.pair_ratios(*rows)
        return expit(posterior_odds(ratios, rate))

    def match_threshold(self, false_accept_rate: float = 0.01) -> float:
        """Return the unsquared distance within which this share of pairs of different classes lies.

        It is measured on held-out classes, as for `prob_same`, so it holds for classes new to the fit.
        """
        check_is_fitted(self)
        rate = check_number("false_accept_rate", false_accept_rate, 0, 1)
        return self._matching_.required("match_threshold").threshold(rate)

    def calibrate_matching(self, X: TableLike, y: ArrayLike) -> Self:
        """Calibrate `prob_same`, `match_threshold` and `identify` on rows (n, n_features) with labels y (n,).

        Use classes that the fit has not seen. This replaces the calibration by refits, in the model's
        galleries too. It serves a fit on triplets, and rows from another source than the fit's.
        """
        check_is_fitted(self)
        mapped = self._matched(self._embed(read_rows(self, X, "X")))
        labels = read_labels(y, len(mapped), self._unlabeled)[1]
        try:
            self._matching_.matcher = learn(held_out.of_new_rows(mapped, labels))
        except UnavailableError as error:
            raise ValueError(f"Matching cannot be calibrated on these rows: {error}. Give more.") from None
        return self

    def _calibrate_later(self, fit: Fit) -> None:
        model = None if fit.seen is None else self._columns_.row_model
        placement = None if model is None else Placement.of(model, fit.space)
        self._matching_ = Matching(held_out.of_fit(fit, self._origin(fit), placement))

    def _origin(self, fit: Fit) -> np.ndarray | float:
        """Return where `_matched` puts the centre of the fit's working space."""
        return fit.components @ (fit.space.centre - self.mean_)

    def _matched(self, rows: GaussianRows) -> GaussianRows:
        """Map what `_embed` returns, about the origin that searches and the calibration of matching use."""
        return rows

    def _embed(self, X: TableLike, name: str = "Q") -> GaussianRows:
        """Return rows as a `Search` holds them."""
        table = self._read_table(X, name)
        return self._stored(self._space.embed(table.features), table.seen).under_kernel(table.features)

    def _stored(self, points: np.ndarray, seen: np.ndarray | None) -> GaussianRows:
        model = self._columns_.row_model
        if model is None or seen is None or seen.all():
            return GaussianRows(points)
        return GaussianRows(points, seen, Placement.of(model, self._space))

    def _search_of(self, rows: np.ndarray, exact: bool, seen: np.ndarray | None = None) -> Search:
        if rows.shape[1] != len(self._space.projection):
            raise SchemaError("has gallery rows of another width than its own")
        return self._search_among(self._stored(rows, seen), exact)

    def _search_among(self, stored: GaussianRows, exact: bool) -> Search:
        return Search(None, stored, exact=exact)

    def _uncertain(self) -> Predictive:
        raise UnavailableError(f"{type(self).__name__} has no posterior. Fit BLMNN for error bars.")

    def _read_table(self, X: TableLike, name: str) -> EncodedRows:
        """As `read_rows`, but one row may also come as a vector."""
        if "_columns_" not in vars(self):
            check_is_fitted(self)
        columns = self._columns_
        X = stacked(X) if columns.are_plain else X
        if columns.count > 1 and _is_vector(X, columns.count):
            X = X.to_frame().T.infer_objects() if isinstance(X, pd.Series) else np.asarray(X)[None]
        return read_rows(self, X, name)

    def _read_tables(self, **tables: TableLike) -> list[EncodedRows]:
        """Read tables whose rows are compared one to one."""
        read = {name: self._read_table(table, name) for name, table in tables.items()}
        if len(set(map(len, read.values())) - {1}) > 1:
            counts = ", ".join(f"{name} has {len(table)}" for name, table in read.items())
            raise ValueError(
                f"Rows are compared one to one, so their numbers must match or be 1, but {counts}."
            )
        return list(read.values())


def _is_vector(X: TableLike, length: int) -> bool:
    if isinstance(X, list | tuple):
        return len(X) == length and np.ndim(X[0]) == 0
    return isinstance(X, np.ndarray | pd.Series) and X.shape == (length,)


def aligned(tables: list[EncodedRows]) -> list[Features]:
    """Return their features with as many rows each, by repeating any table of one row."""
    return [_repeated(table.features, max(map(len, tables))) for table in tables]


def _repeated(rows: Features, count: int) -> Features:
    if rows.shape[0] == count:
        return rows
    if isinstance(rows, np.ndarray):
        return np.broadcast_to(rows, (count, rows.shape[1]))
    return rows[np.zeros(count, dtype=int)]
