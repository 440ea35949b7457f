"""What a fit may ask of the user's evidence, and how that scores a choice of column weights."""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from bayesdml._findings import Finding
from bayesdml._types import Features
from bayesdml.features.scaling import Scorer, scaled, snapped
from bayesdml.features.screening import Relations
from bayesdml.features.space import Mapped
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import Hinge, Softmax
from bayesdml.models.model import Model
from bayesdml.numerics.comparisons import Comparisons, Trials
from bayesdml.numerics.splits import folds, held_out

# More rows would not help a check of coverage: the fits' own spread limits its precision.
_ASKED_SHARE, MOST_ASKED = 0.1, 500


class NoComparisonsError(ValueError):
    """The evidence holds nothing to learn from."""


class Study(NamedTuple):
    """What a fit remembers of its judgements, to read more of them and to ask for more.

    Attributes
    ----------
    layout : (m, 2), the columns of a question that make each of its pairs
    people : (people,) names, in the order of their numbers
    n_answers : (people,)
    edges : (levels - 1,), the ratings between one level and the next
    scale : the ordered categories that ratings count as 0, 1, 2... It is empty if they were numbers.
    """

    layout: np.ndarray | None = None
    people: np.ndarray | None = None
    n_answers: np.ndarray | None = None
    edges: np.ndarray | None = None
    scale: tuple[str, ...] | None = None


class Design(NamedTuple):
    """The settings that shape comparisons. A `weight` of None leaves theirs to the evidence."""

    n_targets: int = 10
    n_impostors: int = 10
    weight: float | None = None
    drop_satisfied: bool = False


def likelihood_of_classes(is_angular: bool) -> Likelihood:
    return Softmax() if is_angular else Hinge()


class Evidence(ABC):
    """What the user knows about which of n rows are alike. Implementations are frozen dataclasses.

    The defaults here suit evidence that has a value for each row.
    """

    # Independent observations have a true likelihood, so their posterior needs no calibration by refits.
    is_independent: ClassVar[bool] = False
    # Copies and extreme rows have been dealt with already.
    is_screened: bool = False
    # What it is made of, and how many of those a fit needs for its error bars to mean anything.
    noun: ClassVar[str] = "rows"
    fewest: ClassVar[int] = 30

    def classes_of_rows(self) -> np.ndarray | None:
        """Return a class index per row, with -1 for none, if it speaks of classes."""
        return None

    def scores_of_rows(self) -> np.ndarray | None:
        """Return a standardised number per row, with NaN for none, if it speaks of numbers."""
        return None

    def judged_pairs(self) -> np.ndarray | None:
        """Return (t, 3), two rows and 1 if they match or else 0, if it speaks of matches."""
        return None

    def units(self) -> np.ndarray | None:
        """Number the sets of rows that must stay together when it is split, if there are any."""
        return None

    def in_table(self, groups: np.ndarray | None, giveaways: np.ndarray | None) -> "Evidence":
        """Return it with what its table showed: the rows' groups, and the features that tell the label."""
        return self

    def labels_to_settle(self) -> Any:
        """Return the `Labels` that must pass through the label model first, if it has any."""
        return None

    def taken_as(self, classes: np.ndarray, inferred: np.ndarray) -> "Evidence":
        """Return these labels (n,) in place of any that were given, as true. Unlabelled rows stay so."""
        return self

    def hidden_features(self) -> np.ndarray | None:
        """Mark those that it must be judged without, if there are any."""
        return None

    def check_items(self, n_items: int) -> tuple[Finding, ...]:
        """Say what it leaves unknown about items that have no features."""
        return ()

    def for_classifier(self) -> "Evidence":
        """Return it for a fit that will predict classes."""
        return self

    def screened(
        self, rows: np.ndarray, relations: Relations, seed: int
    ) -> tuple["Evidence", tuple[Finding, ...]]:
        """Return what is left to learn from, given the working rows (n, D) and how they are related."""
        return self, ()

    @property
    def study(self) -> Study | None:
        return None

    @property
    def information(self) -> float:
        """The share that is left of what it would say if none of it were wrong."""
        return 1.0

    @property
    def suits_wide_metrics(self) -> bool:
        """Whether the fast path should give it every column of wide rows."""
        return True

    @property
    @abstractmethod
    def count(self) -> int:
        """How many of its `noun` count."""

    def scorer(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Scorer:
        """Return what scores a choice of column weights for rows X (n, n_features) with this mean."""
        classes = self.classes_of_rows()
        assert classes is not None
        return scorer_by_labels(X, centre, classes, rng)

    @abstractmethod
    def subset(self, part: np.ndarray) -> "Evidence":
        """Return what is known about the rows at these positions alone, numbered in this order."""

    def split_trials(self, share: float, rng: np.random.Generator) -> "tuple[Evidence, Trials] | None":
        """Return what is left without this share of its trials, and those, if it is made of trials."""
        return None

    def trials_to_score(self, model: Model, study: Study | None) -> Trials:
        """Return it as trials that a fit of this model and study can score, or refuse."""
        raise ValueError("score takes labels y or judgements, but not answers, trusted, or similar alone.")

    def as_arguments(self) -> dict[str, Any]:
        """Return the arguments of `fit` that give it, with -1 for no label."""
        raise NotImplementedError

    def training_sets(
        self, X: Features, given: Mapping[str, Any], n_sets: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """Return the positions of rows to ask about, and the arguments of `fit` for disjoint parts of it."""
        units = np.arange(X.shape[0]) if (own := self.units()) is None else own
        is_asked = held_out(units, min(_ASKED_SHARE, MOST_ASKED / len(units)), rng)
        fold = folds(units[rest := rng.permutation(np.flatnonzero(~is_asked))], n_sets, rng)
        parts = []
        for each in range(n_sets):
            with suppress(NoComparisonsError):  # a part may miss a rare class, and nobody could fit on it
                parts.append((rest[fold == each], self.subset(rest[fold == each])))
        if len(parts) < 3:
            raise ValueError(
                f"y varies enough for a fit in only {len(parts)} of {n_sets} training sets, and it takes 3. "
                "Add rows of the rare classes or values."
            )
        self._check_enough(min(part.count for _, part in parts), n_sets)
        sets = [{"X": X[rows], **part.as_arguments()} for rows, part in parts]
        return rng.permutation(np.flatnonzero(is_asked)), sets

    def _check_enough(self, size: int, n_sets: int) -> None:
        if size < self.fewest:
            raise ValueError(
                f"{self.count} {self.noun} leave only {size} for each of {n_sets} training sets, and each "
                f"needs {self.fewest}. Lower n_sets (3 at least), or add {self.noun}."
            )

    def likelihood_under(
        self, given: Likelihood | None, noise: float | None, is_angular: bool, is_general: bool
    ) -> Likelihood:
        """Return its likelihood, or refuse the `given` one. `is_general` says that the backend takes any."""
        check_covariates(given, {})
        return given or likelihood_of_classes(is_angular)

    def prior_mean(self, rows: np.ndarray, seed: int, is_on_own_axes: bool) -> np.ndarray | None:
        """Return a matrix (D, D) that it suggests for rows (n, D), which a kernel may have followed."""
        return None

    def comparisons(
        self, mapped: Mapped, likelihood: Likelihood, design: Design, rng: np.random.Generator
    ) -> Comparisons:
        """Return what the likelihood reads."""
        raise NotImplementedError

    def posed(
        self, model: Model, rows: np.ndarray, comparisons: Any, design: Design
    ) -> tuple[Model, np.ndarray, Comparisons]:
        """Return the three as a backend gets them. Unlike `comparisons`, this may differ between backends."""
        return model, rows, comparisons

    def settings_read(self, model: Model) -> set[str]:
        """Return those that have an effect, of "groups" and the names in `Design`."""
        return {"groups", *(() if model.likelihood.takes_pools else Design._fields)}

    def unread_covariates(self, model: Model) -> list[str]:
        return []


def check_covariates(likelihood: Likelihood | None, given: Container[str]) -> None:
    if likelihood and (missing := [name for name in likelihood.covariates_read if name not in given]):
        raise ValueError(
            f"The likelihood {likelihood!r} takes {missing[0]!r}. Fit it on judgements, with "
            f"covariates={{{missing[0]!r}: values}}."
        )


_JUDGED_ROWS = 1000  # their distances to each other take 8 MB
_JUDGED_NEIGHBOURS = 5  # as many as set the working unit


def scorer_by_labels(X: Features, centre: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> Scorer:
    """Score rows by the share of their nearest neighbours that have their label."""
    labelled = rng.permutation(np.flatnonzero(labels >= 0))
    # Rows are taken 20 of a class at a time, so that with many classes they still have classmates.
    by_class = labelled[np.argsort(labels[labelled], kind="stable")]
    rank = np.arange(len(by_class)) - np.searchsorted(labels[by_class], labels[by_class])
    chosen = by_class[np.argsort(rank // 20, kind="stable")[:_JUDGED_ROWS]]
    sample, labels = X[chosen] if sparse.issparse(X) else X[chosen] - centre, labels[chosen]
    k, is_classmate = min(_JUDGED_NEIGHBOURS, len(chosen) - 1), labels == labels[:, None]

    def scorer(weights: np.ndarray) -> np.ndarray:
        distances = euclidean_distances(_snapped(scaled(sample, weights)), squared=True)
        np.fill_diagonal(distances, np.inf)
        # All that tie with the last neighbour count, so that the order of the rows decides nothing.
        is_near = distances <= np.partition(distances, k - 1, axis=1)[:, k - 1, None]
        return np.count_nonzero(is_near & is_classmate, axis=1) / np.count_nonzero(is_near, axis=1)

    return scorer


def _snapped(rows: Features) -> Features:
    return snapped(rows / (rows.std() or 1)) if isinstance(rows, np.ndarray) else rows
