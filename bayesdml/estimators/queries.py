"""The questions that a fitted BLMNN answers."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayesdml._checks import check_flag
from bayesdml._findings import UnavailableError
from bayesdml._types import Features, TableLike
from bayesdml.estimators.gallery import Gallery
from bayesdml.estimators.metric import MetricLearner
from bayesdml.fitting.result import Fit
from bayesdml.queries.distances import DistanceDistribution, MatrixPosterior, Predictive
from bayesdml.queries.people import as_seen_by
from bayesdml.queries.search import Search
from bayesdml.storage.schema.fields import SchemaError


class PosteriorQueries(MetricLearner):
    _KEEPS_ROWS = True
    _fit_: Fit

    def _adopt(self, result: Fit) -> None:
        self._fit_, self._predictive_ = result.frozen(), Predictive(result)
        self.components_, self.n_iter_ = result.components, result.posterior.report.n_iter
        self.backend_posterior_ = result.posterior
        self._calibrate_later(result)
        self._gallery_: Gallery | None = None
        if result.rows is not None:
            labels, search = result.labels, self._search_of(result.rows, exact=True)
            inferred = labels.classes[labels.verdicts.inferred] if labels and labels.verdicts else None
            self._gallery_ = Gallery(self._snapshot(), search, inferred, "training rows", result.seen)

    def _result(self) -> Fit:
        check_is_fitted(self)
        return self._fit_

    def _encoded(self, rows: Features) -> Features:
        return self._fit_.space.encode(rows)

    def _is_linear(self) -> bool:
        return super()._is_linear() and self._fit_.space.is_linear

    def _uncertain(self) -> Predictive:
        if not self._result().posterior.has_spread and self._fit_.calibrated is None:
            raise UnavailableError(
                "This model was fitted with inference='map', which has no posterior. "
                "Refit with inference='laplace' for the same metric with error bars."
            )
        return self._predictive_

    def _training_gallery(self, purpose: str) -> Gallery:
        self._result().training_rows(purpose)
        assert self._gallery_ is not None
        return self._gallery_

    def _training_search(self, purpose: str) -> Search:
        return self._training_gallery(purpose)._search

    def _embed(self, X: TableLike, name: str = "Q") -> np.ndarray:
        rows = self._read_rows(X, name)
        return self._fit_.space.embed(rows)

    def _no_rows(self) -> np.ndarray:
        return np.empty((0, len(self._fit_.space.projection)))

    def _search_of(self, rows: np.ndarray, exact: bool) -> Search:
        fit = self._fit_
        if rows.shape[1] != len(fit.space.projection):
            raise SchemaError("has gallery rows of another width than its own")
        return Search(self._predictive_, rows, fit.seed, exact)

    def _loadings(self) -> np.ndarray | None:
        return None if self._fit_.space.n_landmarks else self.components_

    def _origin(self, fit: Fit) -> float:
        return 0.0

    def _matched(self, rows: Features) -> np.ndarray:
        return self._predictive_.mapped(self._fit_.space.embed(rows))

    def _std(self, A: Features, B: Features) -> np.ndarray:
        return np.concatenate([self._predictive_.std(a) for _, a in self._fit_.space.differences(A, B)])

    @property
    def calibrated_(self) -> bool:
        """Whether the error bars are calibrated. If that was put off, asking does it."""
        return self._result().settled().calibrated is not None

    @property
    def posterior_(self) -> MatrixPosterior:
        """The untapered distribution of the (n_features, n_features) matrix: `mean`, `sample`, `moments`."""
        predictive = self._uncertain()
        return MatrixPosterior(
            predictive.posterior, predictive.space.projection[: len(predictive.posterior.mean)]
        )

    def predict_distance(
        self, A: TableLike, B: TableLike, *, all_pairs: bool = False, person: object = None
    ) -> DistanceDistribution:
        """Return the distribution of the squared distance from A[i] to B[i]; both are (n, n_features).

        A single row on either side is paired with every row of the other. With `all_pairs`, every row of A is
        paired with every row of B, in little more memory than the (len(A), len(B)) results take.
        After a fit with `people`, `person` names whose distances they are. None is the population's: the
        typical person's, which `transform` gives.
        """
        predictive = self._uncertain()
        if person is not None:
            predictive = Predictive(as_seen_by(self._fit_, person))
        if check_flag("all_pairs", all_pairs):
            return DistanceDistribution(predictive, self._read_rows(A, "A"), self._read_rows(B, "B"), True)
        A, B = self._read_aligned(A=A, B=B)
        return DistanceDistribution(predictive, A, B)

    def prob_closer(self, Q: TableLike, A: TableLike, B: TableLike) -> np.ndarray:
        """Return the probability (n,) that Q[i] is closer to A[i] than to B[i].

        Each is (n, n_features), or a single row that stands for all n.
        """
        return self._uncertain().prob_closer(*self._read_aligned(Q=Q, A=A, B=B))

    def kneighbors(
        self, Q: TableLike, n_neighbors: int = 5, return_distance: bool = True
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the unsquared distances and indices, each (n, n_neighbors), of the nearest training rows.

        Q is (n, n_features). As in scikit-learn, a query that is a training row finds itself.
        """
        return self._training_gallery("kneighbors").kneighbors(Q, n_neighbors, return_distance)

    def neighbor_proba(
        self, Q: TableLike, n_neighbors: int = 5, *, n_candidates: int | None = None, n_draws: int = 200
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability that a training row is among a query's `n_neighbors` nearest, and its index.

        Q is (n, n_features). Both results are (n, n_candidates) and in the order of `kneighbors`. By default
        they list the `n_neighbors` nearest; more candidates show the runners-up too. The probabilities are
        shares of `n_draws` draws, the same ones in every call.
        """
        self._uncertain()
        gallery = self._training_gallery("neighbor_proba")
        return gallery.neighbor_proba(Q, n_neighbors, n_candidates=n_candidates, n_draws=n_draws)
