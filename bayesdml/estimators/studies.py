"""The questions that a similarity study asks of a fitted BLMNN."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._checks import as_generator, check_integer
from bayesdml._findings import Finding, UnavailableError, announce
from bayesdml._types import RandomState, TableLike
from bayesdml.estimators.queries import PosteriorQueries
from bayesdml.evidence.judgements import Judgements, Study
from bayesdml.evidence.registry import by_position, read_evidence
from bayesdml.fitting.modelling import check_covariates
from bayesdml.fitting.result import Fit
from bayesdml.numerics.trials import PERSON
from bayesdml.queries.answers import equal_draws, log_chances, prob_chosen
from bayesdml.queries.embedding import embedding_offsets
from bayesdml.queries.people import names_of, people_table
from bayesdml.queries.questions import suggest_questions


class StudyQueries(PosteriorQueries):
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
        queries, *options = self._read_aligned(Q=Q, A=A, B=B, **others)
        return prob_chosen(fit, queries, options, person)

    def score(self, X: TableLike, y: ArrayLike | None = None, **judgements: Any) -> float:
        """Return how well the metric predicts held-out labels or judgements. Higher is better.

        Parameters
        ----------
        X : (n, n_features)
        y : (n,) or None
            Labels. The score is MAP@R among these rows, from 0 to 1, as in `bayesdml.evaluation.map_at_r`.
            Unlabelled rows are left out.
        **judgements
            In place of y, as in `fit`, with any `weights`, `people` and `covariates`. The score is their mean
            log probability. Someone whom the fit has not seen is a new member of the population.
        """
        if all(value is None for value in judgements.values()):
            if y is None:
                raise ValueError("score needs labels y, or judgements such as triplets=.")
            return super().score(X, y)
        fit, rows = self._result(), self._embed(X, "X")
        given = by_position(X, judgements)
        evidence = read_evidence(len(rows), None, None, fit.study or Study(), y=y, **given)
        if not isinstance(evidence, Judgements):
            raise ValueError(f"score takes labels y or judgements, but not {min(judgements)}.")
        _check_scorable(fit, evidence)
        return float(np.average(log_chances(fit, rows, evidence.trials), weights=evidence.trials.weights))

    def sample_embedding(self, X: TableLike, n_draws: int = 200, random_state: RandomState = 0) -> np.ndarray:
        """Return draws (n_draws, n, n_components) of the map of rows (n, n_features).

        Each is the rows under one draw of the metric, rotated to match `transform(X)`.
        """
        self._uncertain()
        return self._embedding(X, check_integer("n_draws", n_draws), len(self.components_), random_state)[1]

    def _embedding(
        self, X: TableLike, n_draws: int, width: int, random_state: RandomState
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the first columns of the map (n, width), and of its draws."""
        rows = self._read_rows(X, "X")
        fit, points = self._fit_.settled(), self._map_features(rows)[:, :width]
        draws = embedding_offsets(fit, fit.space.embed(rows), n_draws, width, as_generator(random_state))
        draws += points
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
        person : a name in `people_`, or None
            Choose for learning about this person. None chooses for the study.
        random_state : int, generator or None
            It draws the candidates: up to 20,000 random questions.
        """
        self._uncertain()
        count = check_integer("n_questions", n_questions)
        return suggest_questions(self._fit_, count, person, as_generator(random_state))


def _check_scorable(fit: Fit, evidence: Judgements) -> None:
    model, covariates = fit.problem.model, evidence.trials.covariates
    check_covariates(model.likelihood, evidence)
    if (
        fit.study
        and fit.study.edges is not None
        and evidence.edges is None
        and evidence.trials.pairs.shape[1] == 1
    ):
        raise UnavailableError("This model was fitted on ratings; give pairs= and ratings= on its scale.")
    if (
        model.n_people
        and PERSON in model.likelihood.covariates_read
        and covariates[PERSON].max() >= model.n_people
    ):
        raise ValueError("Your likelihood reads person, so it can score only the people of the fit.")
    unused = covariates.keys() - {*model.likelihood.covariates_read, *[PERSON] * model.n_people}
    names = ("people" if name == PERSON else f"covariates[{name!r}]" for name in sorted(unused))
    announce(
        Finding("warning", f"{name} has no effect, as the fit had none; leave it out.") for name in names
    )
