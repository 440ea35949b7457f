"""What a BLMNN says about the labels that it was fitted on."""

from typing import TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdml._checks import check_integer
from bayesdml._findings import UnavailableError
from bayesdml.fitting.result import Fit
from bayesdml.labels.noise import Annotators
from bayesdml.labels.result import LabelFit, Verdicts

_MOST_DENSE_CLASSES = 1000
_LEFT_OUT = "{} is left out of a file that would name any {}. Save with rows=True (--keep-rows)."
_T = TypeVar("_T")


class LabelResults:
    def _result(self) -> Fit:
        raise NotImplementedError

    def _labels(self, name: str) -> LabelFit:
        if (labels := self._result().labels) is None:
            raise UnavailableError(f"{name} exists only after a fit on class labels.")
        return labels

    def _verdicts(self, name: str) -> Verdicts:
        verdicts = self._labels(name).verdicts
        self._result().training_rows(name)
        assert verdicts is not None
        return verdicts

    def _of_classes(self, name: str) -> LabelFit:
        if not len((labels := self._labels(name)).classes):
            raise UnavailableError(_LEFT_OUT.format(name, "class of fewer than ten rows"))
        return labels

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels, (n_classes,)."""
        return self._of_classes("classes_").classes.copy()

    @property
    def inferred_labels_(self) -> np.ndarray:
        """Each training row's likeliest true label, (n_rows,).

        A given label is kept, even a suspected one, where noise cannot be told from overlap.
        """
        return self._labels("inferred_labels_").classes[self._verdicts("inferred_labels_").inferred]

    @property
    def mislabel_proba_(self) -> np.ndarray:
        """The probability (n_rows,) that a row's given label is wrong; 0 if it is trusted or has none.

        With several annotators, the given label is the commonest answer.
        """
        return self._verdicts("mislabel_proba_").mislabel_proba.copy()

    @property
    def noise_rate_(self) -> float:
        """The share of wrong labels among those not trusted, as estimated or as fixed."""
        return self._labels("noise_rate_").noise_rate

    @property
    def noise_matrix_(self) -> np.ndarray:
        """P(given label = column | true class = row), of shape (n_classes, n_classes)."""
        return self._of_classes("noise_matrix_").noise_matrix()

    @property
    def label_proba_(self) -> np.ndarray | sparse.csr_array:
        """The probability (n_rows, n_classes) of each row's true class. It is sparse above 1,000 classes."""
        proba = _kept(self._verdicts("label_proba_").proba, "label_proba_")
        return proba.copy() if proba.shape[1] > _MOST_DENSE_CLASSES else proba.toarray()

    @property
    def noise_rate_interval_(self) -> tuple[float, float]:
        """The central 90% interval of the share of wrong labels. It is wide where classes overlap."""
        lower, upper = _kept(self._labels("noise_rate_interval_").noise_interval, "noise_rate_interval_")
        return float(lower), float(upper)

    def _annotators(self, name: str) -> Annotators:
        if (annotators := self._labels(name).annotators) is None:
            reason = f"{name} exists only after a fit on answers= that are in doubt."
            if self._result().rows is None:
                reason += " " + _LEFT_OUT.format("It", "annotator with fewer than ten answers")
            raise UnavailableError(reason)
        return annotators

    @property
    def annotators_(self) -> pd.DataFrame:
        """One row per annotator: `answers` given, `accuracy`, and its 90% interval, `lower` to `upper`."""
        found = self._annotators("annotators_")
        columns = {"answers": found.n_answers, "accuracy": found.accuracy}
        columns |= {"lower": found.interval[0], "upper": found.interval[1]}
        return pd.DataFrame(columns, index=pd.Index(found.names, copy=True, name="annotator"))

    def annotator_confusion(self, annotator: object) -> pd.DataFrame:
        """Return P(answer = column | true class = row) for one annotator, named as in `annotators_`."""
        found, labels = self._annotators("annotator_confusion"), self._of_classes("annotator_confusion")
        if annotator not in (names := found.names.tolist()):
            raise ValueError(f"There is no annotator {annotator!r}; annotators_.index lists them.")
        matrix = found.matrix(names.index(annotator), labels.noise_matrix())
        return pd.DataFrame(matrix, self.classes_, self.classes_).rename_axis(index="true", columns="answer")

    def suggest_review(self, n: int = 100) -> np.ndarray:
        """Return the positions of up to n rows whose checking would help most, best first.

        These are the rows, unlabelled ones too, whose inferred label is likeliest to be wrong. Of a set of
        copies only one is listed, since checking it settles them all. Rows beyond doubt are never listed.
        """
        verdicts = self._verdicts("suggest_review")
        _kept(verdicts.proba, "suggest_review")
        return verdicts.to_review(check_integer("n", n))


def _kept(value: _T | None, name: str) -> _T:
    if value is None:
        raise UnavailableError(f"{name} was not computed by the release that fitted this model. Refit it.")
    return value
