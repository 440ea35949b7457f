"""Classification from the inferred labels and the learned metric."""

from collections.abc import Iterator
from dataclasses import fields
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bayesdml._findings import Finding, announce
from bayesdml._types import TableLike
from bayesdml.estimators.blmnn import BLMNN
from bayesdml.estimators.label_results import LabelResults
from bayesdml.estimators.learning import BLMNNSettings, learning
from bayesdml.estimators.validation import adopt_columns, read_rows
from bayesdml.evidence.reading import scored_labels
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import Settings
from bayesdml.queries.search import class_probabilities
from bayesdml.storage.schema.model import Roster


class BLMNNClassifier(ClassifierMixin, LabelResults, BLMNNSettings):
    """Predict true classes after training on labels that may be wrong. The settings are those of `BLMNN`.

    A vote of the nearest rows' inferred labels is pooled with the label model's other predictors, and the
    result is averaged over draws of the metric.

    Attributes
    ----------
    metric_ : BLMNN
        The fitted metric, with its distances and its verdicts on the training labels.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from bayesdml import BLMNNClassifier
    >>> from bayesdml.evaluation import flip_labels
    >>> X, y = load_wine(return_X_y=True)
    >>> classifier = BLMNNClassifier().fit(X[::2], flip_labels(y[::2], 0.2, random_state=0))
    >>> classifier.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _KIND = "classifier"

    def fit(
        self,
        X: TableLike,
        y: ArrayLike | None = None,
        *,
        trusted: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        answers: TableLike | None = None,
    ) -> Self:
        """Learn from rows X (n, n_features) and labels y (n,). The other arguments are as in `BLMNN.fit`."""
        with learning(
            self, self._checked_settings(), X, groups, y=y, trusted=trusted, answers=answers
        ) as fit:
            self._adopt(fit)
        return self

    @property
    def _target(self) -> str:
        if self.target == "continuous":
            raise ValueError("A classifier reads y as classes. Put BLMNN before KNeighborsRegressor instead.")
        return "classes"

    def _adopt(self, result: Fit) -> None:
        as_fitted = {field.name: getattr(result.settings, field.name) for field in fields(Settings)}
        self.metric_ = BLMNN(**{name: getattr(self, name) for name in self._defaults()} | as_fitted)
        adopt_columns(self.metric_, self._columns_)
        self.metric_._adopt(result)
        self.n_iter_, self._matching_ = self.metric_.n_iter_, self.metric_._matching_

    def _enrol(self, roster: Roster) -> None:
        self._roster_ = self.metric_._roster_ = roster

    def _result(self) -> Fit:
        check_is_fitted(self)
        return self.metric_._result()

    def predict_proba(self, X: TableLike) -> np.ndarray:
        """Return the probability (n, n_classes) of each true class, for rows (n, n_features)."""
        return np.concatenate(list(self._probabilities(X)))

    def predict(self, X: TableLike) -> np.ndarray:
        """Return the likeliest true label (n,) of rows (n, n_features)."""
        best, _ = self._likeliest(X)
        return self.classes_[best]

    def identify(self, X: TableLike, *, stranger_rate: float | None = None) -> pd.DataFrame:
        """Classify rows (n, n_features), allowing that they may be like no class of the fit.

        `predict_proba` shares 1 among the known classes, whatever the row. Here `unknown_proba` takes its
        part first, as in `Gallery.identify`, which describes `stranger_rate` and the result. `label` is
        what `predict` gives.
        """
        check_is_fitted(self)
        found = self.metric_._training_gallery("identify").identify(X, stranger_rate=stranger_rate)
        best, proba = self._likeliest(X)
        return found.assign(label=self.classes_[best], proba=proba * (1 - found["unknown_proba"]))

    def score(self, X: TableLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy on rows (n, n_features) with labels y (n,), leaving out the unlabelled ones."""
        (best, _), labels = self._likeliest(X), scored_labels(y, self.unlabeled, self.classes_)
        check_consistent_length(best, labels, sample_weight)
        if not (known := labels >= 0).any():
            raise ValueError("No row of y has a label, so there is nothing to score.")
        if labels[known].min() >= len(self.classes_):
            announce([Finding("warning", "No label in y is a class of the fit; classes_ lists those.")])
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average((labels == best)[known], weights=weights))

    def _likeliest(self, X: TableLike) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's likeliest class (n,), as a position in `classes_`, and its probability."""
        best, proba = zip(*((each.argmax(1), each.max(1)) for each in self._probabilities(X)), strict=True)
        return np.concatenate(best), np.concatenate(proba)

    def _probabilities(self, X: TableLike) -> Iterator[np.ndarray]:
        fit = self._result()
        search = self.metric_._training_gallery("The classifier's vote")._search
        return class_probabilities(fit, search, read_rows(self, X, "X"))
