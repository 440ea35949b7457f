"""Judgements that the user gives, of any kind: each is a trial, and an observation of its own."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._types import Features
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.judges import judge_by_triplets
from bayesdml.evidence.reading import as_labels
from bayesdml.features.scaling import Judge
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import Logistic
from bayesdml.numerics.trials import PERSON, Trials

_JUDGED = 1000  # comparisons that score a choice of column weights, to about 1.5 points


class Study(NamedTuple):
    """What a fit remembers of its judgements, to read more of them and to ask for more.

    Attributes
    ----------
    layout : (m, 2), the columns of a question that make each of its pairs
    people : (people,) names, in the order of their numbers
    n_answers : (people,)
    edges : (levels - 1,), the ratings between one level and the next
    """

    layout: np.ndarray | None = None
    people: np.ndarray | None = None
    n_answers: np.ndarray | None = None
    edges: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Judgements(Evidence):
    """A subclass is one kind of trial. Its `read` takes arguments of `fit` as keyword-only ones."""

    trials: Trials
    _: KW_ONLY
    layout: np.ndarray | None = None
    people: np.ndarray | None = None
    edges: np.ndarray | None = None
    is_independent: ClassVar[bool] = True
    # What likelihood="auto" stands for. A model file can hold it with no further registration.
    likelihood: ClassVar[type[Likelihood]] = Logistic

    @property
    def study(self) -> Study:
        if self.people is None:
            return Study(self.layout, edges=self.edges)
        n_answers = np.bincount(self.trials.covariates[PERSON], self.trials.weights, len(self.people))
        return Study(self.layout, self.people, n_answers, self.edges)

    def own_likelihood(self) -> Likelihood:
        return self.likelihood()

    def coded(self, people: ArrayLike | None, study: Study | None) -> Self:
        """Number the people, as any earlier `study` did. Those who are new to it share the next number."""
        if people is None:
            return self
        if PERSON in self.trials.covariates:
            raise ValueError(f"people already gives the covariate {PERSON!r}; rename yours, or leave it out.")
        given = _read_people(people, len(self.trials.weights))
        names = _sorted_names(given) if study is None or study.people is None else study.people
        numbers = (pd.Index(names).get_indexer(given) % (len(names) + 1)).astype(np.int32)
        return replace(self, people=names)._with(covariates=self.trials.covariates | {PERSON: numbers})

    def _with(self, **fields: Any) -> Self:
        return replace(self, trials=self.trials._replace(**fields))

    def take(self, chosen: np.ndarray) -> Self:
        """Return the judgements at these positions, about the same rows."""
        return replace(self, trials=self.trials.take(chosen))

    def subset(self, part: np.ndarray) -> Self:
        return replace(self, trials=self.trials.among(part))

    def arguments_at(self, given: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
        """Return the arguments of `fit` for the judgements at these rising positions, given those for all."""
        cut = {
            name: pd.Categorical(value)[chosen] if _is_categorical(value) else np.asarray(value)[chosen]
            for name, value in given.items()
            if name != "covariates" and np.ndim(value)
        }
        return {
            **given,
            **cut,
            "covariates": {
                name: self.trials.covariates[name][chosen] for name in given.get("covariates", ())
            },
        }

    def with_covariates(self, covariates: Mapping[str, ArrayLike]) -> Self:
        if not isinstance(covariates, Mapping) and not hasattr(covariates, "columns"):
            raise ValueError("covariates must map names to values, as in covariates={'rt': times}.")
        count = len(self.trials.weights)
        read = {str(name): _read_covariate(name, covariates[name], count) for name in covariates}
        return self._with(covariates=self.trials.covariates | read)

    def judge(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Judge:
        near, far = self._near_and_far(self.trials.take(rng.permutation(np.flatnonzero(self.trials.weights))))
        n = min(len(near), len(far), _JUDGED)
        if n == 0:
            return lambda weights: np.zeros(1)
        first, second = np.vstack([[[0, 0]], near[:n], far[:n]]).T
        differences = X[first].astype(float) - X[second]
        indices = np.column_stack([np.zeros(n, int), 1 + np.arange(n), 1 + n + np.arange(n)])
        return judge_by_triplets(differences, indices, rng)

    def _near_and_far(self, trials: Trials) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs (_, 2) that were called alike, and others that were not."""
        answers, (count, n_pairs, _) = trials.answers[:, 0], trials.pairs.shape
        if n_pairs == 1:
            is_alike = answers > answers.mean()
            return trials.pairs[is_alike, 0], trials.pairs[~is_alike, 0]
        return trials.pairs[np.arange(count), answers], trials.pairs[
            np.arange(count), (answers + 1) % n_pairs
        ]


def refuse(is_empty: np.ndarray, name: str, indices: np.ndarray, reason: str) -> None:
    if is_empty.any():
        row = np.flatnonzero(is_empty)[0]
        raise ValueError(
            f"{name}[{row}] is {indices[row].tolist()}, which no metric can satisfy: {reason}. Drop it."
        )


def _is_categorical(values: object) -> bool:
    return isinstance(getattr(values, "dtype", None), pd.CategoricalDtype)


def _read_people(people: ArrayLike, count: int) -> np.ndarray:
    names = as_labels(people)
    if names.shape != (count,):
        raise ValueError(f"people must have the shape ({count},), one for each judgement; got {names.shape}.")
    if (missing := pd.isna(names)).any():
        raise ValueError(f"people[{missing.argmax()}] is missing. Name who gave that judgement, or drop it.")
    return names


def _sorted_names(people: np.ndarray) -> np.ndarray:
    try:
        return np.unique(people)
    except TypeError:
        raise ValueError("people mixes names of several types. Convert them to one, such as str.") from None


def _read_covariate(name: str, values: ArrayLike, count: int) -> np.ndarray:
    column = np.array(values)
    if column.shape != (count,) or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
        raise ValueError(
            f"covariates[{name!r}] must be {count} finite numbers, one for each judgement; got the shape "
            f"{column.shape} and dtype {column.dtype}. Number any categories, and fill any gaps."
        )
    return column


def read_weights(weights: ArrayLike | None, count: int, each: str) -> np.ndarray:
    if weights is None:
        return np.ones(count)
    try:
        values = np.asarray(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"weights must be numbers, one for each {each}.") from None
    if values.shape != (count,):
        raise ValueError(f"weights must have the shape ({count},), one for each {each}; got {values.shape}.")
    if (bad := ~((values >= 0) & (values < np.finfo(np.float32).max))).any():
        raise ValueError(
            f"weights[{bad.argmax()}] is {values[bad.argmax()]}, but a weight counts how often an answer was "
            "given: it must be finite and at least 0."
        )
    if not values.any():
        raise ValueError("Every weight is 0, so there is nothing to learn from.")
    return values
