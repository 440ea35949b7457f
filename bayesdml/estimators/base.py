"""What the estimators share: fitting all or nothing, putting off the calibration of matching, and saving."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayesdml._checks import check_flag
from bayesdml._findings import Finding, UnavailableError, announce
from bayesdml.estimators.validation import adopt_columns
from bayesdml.features.columns import Columns
from bayesdml.fitting.held_out import HeldOut
from bayesdml.queries.match_learning import learn
from bayesdml.queries.matching import Matcher
from bayesdml.storage import model_file, moved, privacy
from bayesdml.storage.schema.model import Document, Fitted, Roster, Saved, from_document, to_document


class Matching:
    """One fit's `Matcher`, shared by its estimator and its galleries. `hold_out` runs once at most."""

    def __init__(self, hold_out: Callable[[], HeldOut] | None = None) -> None:
        self.matcher: Matcher | None = None
        self._hold_out, self._lock = hold_out, threading.Lock()
        self._obstacle = "this model keeps no rows with class labels or pairs to do that on"

    def settle(self) -> None:
        """Calibrate if that is still to do. A failure is kept for whoever asks: it must not stop a save."""
        with self._lock:
            if self.matcher is not None or self._hold_out is None:
                return
            try:
                self.matcher = learn(self._hold_out())
            except UnavailableError as error:
                self._obstacle = str(error)
            except (ValueError, FloatingPointError) as error:
                self._obstacle = f"a refit on part of the rows failed ({error})"
            self._hold_out = None

    def required(self, purpose: str) -> Matcher:
        self.settle()
        if self.matcher is None:
            raise UnavailableError(
                f"{purpose} must be calibrated on held-out classes, but {self._obstacle}. Call "
                "model.calibrate_matching(X, y) with labelled rows that the fit has not seen."
            )
        if self.matcher.caveat:
            announce([Finding("warning", self.matcher.caveat)])
        return self.matcher


class Estimator(BaseEstimator):
    """It checks its input, holds the result of a fit, and answers from it.

    Subclasses are dataclasses of their settings, which gives each the constructor that scikit-learn asks for.
    Every fitted attribute, private ones too, ends in an underscore: that is what a refit clears.
    """

    _KIND: ClassVar[str]  # its name in saved models
    _KEEPS_ROWS: ClassVar[bool] = True  # whether a copy of it could still calibrate its matching
    _columns_: Columns
    _matching_: Matching
    _roster_ = Roster()

    @property
    def _unlabeled(self) -> object:
        return vars(self).get("unlabeled", "auto")

    @property
    def _target(self) -> str:
        """How it reads y. Those without the setting learn from classes alone."""
        return vars(self).get("target", "classes")

    def _result(self) -> Any:
        """Return the `Fit` or `PointFit`."""
        raise NotImplementedError

    def _adopt(self, result: Any) -> None:
        """Set the fitted attributes from a `Fit` or `PointFit`."""
        raise NotImplementedError

    def _enrol(self, roster: Roster) -> None:
        """Keep the training rows' ids and labels, as a table had them."""
        self._roster_ = roster

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Start a fit from a clean slate, and put the last fit back if this one fails or is interrupted."""
        before = dict(vars(self))
        try:
            self.__dict__ = {name: value for name, value in before.items() if not name.endswith("_")}
            self._roster_, self._matching_ = Roster(), Matching()
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def save(self, path: str | PathLike[str], *, rows: bool = False) -> None:
        """Write the fitted model to one file, which `bayesdml.load` opens.

        Error bars and matching are calibrated first, if that is still to do, so a loaded model never refits.

        Parameters
        ----------
        path : str or path
            The file. It replaces an earlier model, whole or not at all, and never a file of another kind.
        rows : bool
            By default the file holds no training row, and no value that fewer than ten rows share. Queries
            on new rows answer as before, and one that needs what was left out raises an error that says so.
            A model that cannot work without its rows is refused. True keeps everything.
        """
        model_file.check_replaces_its_like(path, "model")
        model_file.write(self._file_document(rows), path)

    def _check_settings_need_no_rows(self) -> None:
        """Refuse what is known before the fit."""
        if self._KIND == "classifier":
            raise privacy.refusal("a classifier predicts by the vote of the training rows and their labels")

    def _file_document(self, rows: bool) -> Document:
        check_is_fitted(self)
        if not type(self).__module__.startswith("bayesdml."):
            raise TypeError(
                f"A model file cannot hold a {type(self).__name__}. Only bayesdml's own estimators can be "
                "saved, not their subclasses; use pickle."
            )
        if not check_flag("rows", rows):
            self._check_settings_need_no_rows()
            privacy.check_shareable(self._fitted())
        self._matching_.settle()
        return self._document(rows)

    def _fitted(self) -> Fitted:
        return Fitted(self._columns_, self._result().settled(), self._roster_, self._matching_.matcher)

    def _document(self, rows: bool = True) -> Document:
        fitted = None
        if "_columns_" in vars(self):
            fitted = self._fitted() if rows else privacy.without_rows(self._fitted())
        settings = {name: getattr(self, name) for name in self._defaults()}
        return to_document(Saved(self._KIND, settings, fitted))

    def _without_rows(self) -> Self:
        """Return a copy that holds no more than its answers about new rows need."""
        try:
            document = self._document(rows=False)
        except ValueError:  # its error bars are computed from the rows
            return self
        return self._from_document(document)

    @classmethod
    def _defaults(cls) -> dict[str, object]:
        """The package's own settings, whatever the constructor of a user's subclass takes."""
        own = next(base for base in cls.__mro__ if "_KIND" in vars(base))
        return {name: each.default for name, each in inspect.signature(own).parameters.items()}

    @classmethod
    def _from_document(cls, document: Document) -> Self:
        saved, estimator = from_document(document), cls.__new__(cls)
        if unknown := saved.settings.keys() - cls._defaults().keys():
            raise ValueError(f"it has the unknown setting {min(unknown)!r}")
        estimator.__dict__.update(cls._defaults() | saved.settings)
        if saved.fitted is not None:
            adopt_columns(estimator, saved.fitted.columns)
            estimator._matching_ = Matching()
            estimator._adopt(saved.fitted.result)
            estimator._matching_.matcher = saved.fitted.matcher
            estimator._enrol(saved.fitted.roster)
        return estimator

    def _snapshot(self) -> Self:
        """Return an estimator that shares this fit, and keeps it when this one is fitted again."""
        twin = type(self).__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        if not self._KEEPS_ROWS and "_matching_" in vars(self):
            self._matching_.settle()
        document = self._document()
        own = vars(self._from_document(document))
        others = {name: each for name, each in vars(self).items() if name not in own}
        return model_file.pickled(document, others)

    def __setstate__(self, state: dict[str, Any]) -> None:
        document, others = model_file.unpickled(state, self._KIND, self._defaults())
        self.__dict__.update(vars(self._from_document(document)) | others)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        return tags


__getattr__ = partial(moved.class_now, __name__)  # for old pickles of `get_metric()`
