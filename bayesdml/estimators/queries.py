"""The questions that a fitted BLMNN answers, about distances and about a similarity study."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayesdml._checks import as_generator, check_flag, check_integer
from bayesdml._findings import UnavailableError
from bayesdml._types import RandomState, TableLike
from bayesdml.estimators.gallery import Gallery
from bayesdml.estimators.metric import MetricLearner, aligned
from bayesdml.evidence.base import Study
from bayesdml.evidence.numbers import neighbours_r2, read_numbers
from bayesdml.evidence.registry import by_position, read_evidence
from bayesdml.features.incomplete import GaussianRows
from bayesdml.features.space import WorkingSpace
from bayesdml.fitting.result import Fit
from bayesdml.queries.answers import as_seen_by, log_chances, names_of, people_table, prob_chosen
from bayesdml.queries.completions import WorkingDistances, closer_if_incomplete
from bayesdml.queries.distances import (
    DistanceDistribution,
    MatrixPosterior,
    Predictive,
    embedding_offsets,
    equal_draws,
)
from bayesdml.queries.questions import suggest_questions
from bayesdml.queries.search import Search


class PosteriorQueries(MetricLearner):
    _KEEPS_ROWS = True
    _fit_: Fit

    def _adopt(self, result: Fit) -> None:
        self._fit_, self._predictive_ = result.frozen(), Predictive(result)
        self.components_, self.n_iter_ = result.components, result.posterior.report.n_iter
        self.mean_, self.backend_posterior_ = result.mean, result.posterior
        self._calibrate_later(result)
        self._gallery_: Gallery | None = None
        if result.rows is not None:
            labels, search = result.labels, self._search_of(result.rows, True, result.seen)
            inferred = labels.classes[labels.verdicts.inferred] if labels and labels.verdicts else None
            self._gallery_ = Gallery(self._snapshot(), search, inferred, "training rows")

    def _result(self) -> Fit:
        check_is_fitted(self)
        return self._fit_

    @property
    def _space(self) -> WorkingSpace:
        return self._fit_.space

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

    def _search_among(self, stored: GaussianRows, exact: bool) -> Search:
        return Search(self._predictive_, stored, self._fit_.seed, exact)

    def _origin(self, fit: Fit) -> float:
        return 0.0

    def _matched(self, rows: GaussianRows) -> GaussianRows:
        return self._predictive_.in_map(rows)

    @property
    def calibrated_(self) -> bool:
        """Whether the error bars are calibrated. If that was put off, asking does it."""
        return self._result().settled().calibrated is not None

    @property
    def posterior_(self) -> MatrixPosterior:
        """The distribution of the (n_features, n_features) matrix: `mean`, `sample`, `moments`."""
        predictive = self._uncertain()
        return MatrixPosterior(predictive.posterior, predictive.uncertain_part(self._space.projection.T).T)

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
            return WorkingDistances(predictive, self._embed(A, "A"), self._embed(B, "B"), all_pairs=True)
        A, B = self._read_tables(A=A, B=B)
        if A.seen is None and B.seen is None:
            return DistanceDistribution(predictive, *aligned([A, B]))
        return WorkingDistances(predictive, self._embed(A), self._embed(B))

    def prob_closer(self, Q: TableLike, A: TableLike, B: TableLike) -> np.ndarray:
        """Return the probability (n,) that Q[i] is closer to A[i] than to B[i].

        Each is (n, n_features), or a single row that stands for all n.
        """
        predictive, tables = self._uncertain(), self._read_tables(Q=Q, A=A, B=B)
        proba = predictive.prob_closer(*aligned(tables))
        if any(each.seen is not None for each in tables):
            for at, found in closer_if_incomplete(predictive, *map(self._embed, tables)):
                proba[at] = found
        return proba

    def kneighbors(
        self, Q: TableLike, n_neighbors: int = 5, return_distance: bool = True
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the unsquared distances and indices, each (n, n_neighbors), of the nearest training rows.

        Q is (n, n_features). As in scikit-learn, a complete query that is a training row finds itself. With
        blanks on either side, a distance is the root of the expected squared one.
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

    @property
    def people_(self) -> pd.DataFrame:
        """After a fit with `people`, each one's number of `answers` and `lapse_rate`, by name.

        `lower` and `upper` bound the rate's central 90% interval. Someone who only guesses has a rate near 1.
        """
        names_of(self._result(), "people_")
        return people_table(self._fit_, equal_draws(self._fit_))

    def prob_chosen(
        self, Q: TableLike, A: TableLike, B: TableLike, *more: TableLike, person: object = None
    ) -> np.ndarray:
        """Return the probability (n,) that a person finds A[i] more like Q[i] than B[i] and any `more` are.

        Each is (n, n_features). Beyond the doubt about the metric, which is all that `prob_closer` has, it
        allows for close calls and lapses. It needs a likelihood of answers, such as "logistic". After a fit
        with `people`, `person` names who answers. None averages over the population.
        """
        fit, others = self._result(), {f"more[{at}]": table for at, table in enumerate(more)}
        tables = self._read_tables(Q=Q, A=A, B=B, **others)
        return prob_chosen(fit, [self._embed(each) for each in tables], person)

    def score(self, X: TableLike, y: ArrayLike | None = None, **judgements: Any) -> float:
        """Return how well the metric predicts held-out labels, targets or judgements. Higher is better.

        Parameters
        ----------
        X : (n, n_features)
        y : (n,) or None
            Labels. The score is MAP@R among these rows, from 0 to 1, as in `bayesdml.evaluation.map_at_r`.
            After a fit on a continuous y, it is the R2 of the mean target of each row's five nearest among
            these rows, which rises with their number. Rows without a label or target are left out.
        **judgements
            In place of y, as in `fit`, with any `weights`, `people` and `covariates`. The score is their mean
            log probability. Someone whom the fit has not seen is a new member of the population.
        """
        if all(value is None for value in judgements.values()):
            if y is None:
                raise ValueError("score needs labels y, or judgements such as triplets=.")
            if not self._result().problem.model.is_regression:
                return super().score(X, y)
            mapped = self._mapped(X)
            return neighbours_r2(mapped, read_numbers(y, len(mapped), self._unlabeled))
        fit, rows = self._result(), self._embed(X, "X").means
        given = by_position(X, judgements)
        evidence = read_evidence(len(rows), None, None, fit.study or Study(), y=y, **given)
        trials = evidence.trials_to_score(fit.problem.model, fit.study)
        return float(np.average(log_chances(fit, rows, trials), weights=trials.weights))

    def sample_embedding(self, X: TableLike, n_draws: int = 200, random_state: RandomState = 0) -> np.ndarray:
        """Return draws (n_draws, n, n_components) of the map of rows (n, n_features).

        Each is the rows under one draw of the metric, rotated to match `transform(X)`.
        """
        self._uncertain()
        return self._embedding(X, check_integer("n_draws", n_draws), len(self.components_), random_state)[1]

    def _embedding(
        self, X: TableLike, n_draws: int, width: int, random_state: RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the map (n, n_components), and draws of its first `width` columns."""
        table, rng = self._read_table(X, "X"), as_generator(random_state)
        points, working = self._map_features(table.features), self._space.embed(table.features)
        draws = embedding_offsets(self._fit_, self._embed(table), working, n_draws, width, rng)
        draws += points[:, :width]
        return points, draws

    def suggest_questions(
        self, n_questions: int = 100, person: object = None, *, random_state: RandomState = 0
    ) -> np.ndarray:
        """Return the questions whose answers are expected to say most about the metric, best first.

        They are positions among the training rows, (n_questions, width), in the form of the fit's judgements.
        None is repeated, and each allows for what those before it will tell.

        Parameters
        ----------
        n_questions : int
            At most 2,000.
        person : a name in `people_`, or None
            Choose for learning about this person. None chooses for the study.
        random_state : int, generator or None
            It draws the candidates: up to 20,000 random questions.
        """
        self._uncertain()
        count = check_integer("n_questions", n_questions)
        return suggest_questions(self._fit_, count, person, as_generator(random_state))
