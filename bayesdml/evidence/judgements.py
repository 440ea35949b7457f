"""Judgements that the user gives, and the kinds that are choices. Each is an observation of its own."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesdml._findings import Finding, UnavailableError, announce, listed
from bayesdml._types import Features
from bayesdml.evidence.base import MOST_ASKED, Design, Evidence, Study, check_covariates
from bayesdml.evidence.classes import weighed
from bayesdml.evidence.reading import (
    as_tuples,
    find_names,
    read_covariate,
    read_indices,
    read_people,
    read_weights,
)
from bayesdml.features.scaling import Scorer
from bayesdml.features.space import Mapped
from bayesdml.models.base import Likelihood
from bayesdml.models.likelihoods import Hinge, Logistic, PlackettLuce
from bayesdml.models.model import Model
from bayesdml.numerics.comparisons import PERSON, Comparisons, Trials, as_triplets, balanced_trials
from bayesdml.numerics.splits import folds, held_out

_JUDGED = 1000  # comparisons that score a choice of column weights, to about 1.5 points


@dataclass(frozen=True, eq=False)
class Judgements(Evidence):
    """A subclass is one kind of trial. Its `read` takes arguments of `fit` as keyword-only ones."""

    trials: Trials
    _: KW_ONLY
    layout: np.ndarray | None = None
    people: np.ndarray | None = None
    edges: np.ndarray | None = None
    scale: tuple[str, ...] | None = None
    is_independent: ClassVar[bool] = True
    noun, fewest = "judgements", 25  # with fewer, every fit is the prior, and they agree for that reason
    # What likelihood="auto" stands for. A model file can hold it with no further registration.
    likelihood: ClassVar[type[Likelihood]] = Logistic

    @property
    def study(self) -> Study:
        if self.people is None:
            return Study(self.layout, edges=self.edges, scale=self.scale)
        n_answers = np.bincount(self.trials.covariates[PERSON], self.trials.weights, len(self.people))
        return Study(self.layout, self.people, n_answers, self.edges, self.scale)

    def own_likelihood(self) -> Likelihood:
        return self.likelihood()

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.trials.weights))

    @property
    def suits_wide_metrics(self) -> bool:
        return self.people is None and self.likelihood.is_two_way

    def likelihood_under(
        self, given: Likelihood | None, noise: float | None, is_angular: bool, is_general: bool
    ) -> Likelihood:
        likelihood = self.own_likelihood()
        if given is not None:
            likelihood = likelihood.standing_for(given)
        elif self.suits_wide_metrics and not is_angular and not is_general:
            likelihood = Hinge()
        check_covariates(likelihood, self.trials.covariates)
        likelihood.check_trials(self.trials)
        if self.people is not None and likelihood.has_margin:
            raise ValueError(
                f"people needs a model of answers, not {likelihood!r}. Leave likelihood at 'auto'."
            )
        return likelihood if noise is None else likelihood.with_noise(noise) or likelihood

    def comparisons(
        self, mapped: Mapped, likelihood: Likelihood, design: Design, rng: np.random.Generator
    ) -> Trials:
        """Each is an observation of its own, so none shares a weight with others."""
        return self.trials._replace(weights=self.trials.weights * (design.weight or 1))

    def posed(
        self, model: Model, rows: np.ndarray, comparisons: Trials, design: Design
    ) -> tuple[Model, np.ndarray, Comparisons]:
        """Plain two-way choices become `Triplets`, which the hinge's fast path and users' backends read."""
        model = replace(model, n_people=0 if self.people is None else len(self.people))
        unread = self.unread_covariates(model)
        read = {name: values for name, values in comparisons.covariates.items() if name not in unread}
        if read or model.is_angular or not model.likelihood.is_two_way:
            return model, rows, comparisons._replace(covariates=read)
        rows, triplets = as_triplets(rows, comparisons)
        model = replace(model, on_pairs=comparisons.are_lone_pairs)
        return model, rows, weighed(design._replace(weight=1.0), rows, triplets)

    def settings_read(self, model: Model) -> set[str]:
        read = {"n_targets", "n_impostors"} if model.is_conjugate else set()
        is_plain = not (model.n_people or model.is_angular or model.likelihood.covariates_read)
        return read | {"drop_satisfied"} if is_plain and model.likelihood.is_two_way else read

    def unread_covariates(self, model: Model) -> list[str]:
        read = {*model.likelihood.covariates_read, PERSON if model.n_people else ""}
        return sorted(self.trials.covariates.keys() - read)

    def training_sets(
        self, X: Features, given: Mapping[str, Any], n_sets: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, list[dict[str, Any]]]:
        """The parts share the rows."""
        self._check_enough(self.count // n_sets, n_sets)
        fold = folds(counted := np.flatnonzero(self.trials.weights), n_sets, rng)
        sets = [{"X": X, **self.arguments_at(given, counted[fold == each])} for each in range(n_sets)]
        return rng.permutation(X.shape[0])[:MOST_ASKED], sets

    def split_trials(self, share: float, rng: np.random.Generator) -> tuple[Self, Trials]:
        counted = self.trials.take(self.trials.weights > 0)
        is_held = held_out(np.arange(self.count), share, rng)
        if is_held.all() or not is_held.any():
            raise ValueError(
                f"test_size={share} leaves none of the {self.count} judgements on one side; change it."
            )
        return replace(self, trials=counted.take(~is_held)), counted.take(is_held)

    def trials_to_score(self, model: Model, study: Study | None) -> Trials:
        covariates = self.trials.covariates
        check_covariates(model.likelihood, covariates)
        if study and study.edges is not None and self.edges is None and self.trials.are_lone_pairs:
            raise UnavailableError("This model was fitted on ratings; give pairs= and ratings= on its scale.")
        if PERSON in model.likelihood.covariates_read and 0 < model.n_people <= covariates[PERSON].max():
            raise ValueError("Your likelihood reads person, so it can score only the people of the fit.")
        for name in self.unread_covariates(model):
            argument = "people" if name == PERSON else f"covariates[{name!r}]"
            announce([Finding("warning", f"{argument} has no effect, as the fit had none; leave it out.")])
        return self.trials

    def check_items(self, n_items: int) -> tuple[Finding, ...]:
        pairs = self.trials.pairs[self.trials.weights > 0].reshape(-1, 2)
        pairs = pairs[pairs[:, 0] >= 0]
        links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (n_items, n_items))
        sets = connected_components(links)[1]
        sizes = np.bincount(sets)
        if len(sizes) == 1:
            return ()
        message = (
            f"No question joins {listed('row', np.flatnonzero(sets != sizes.argmax()))} to the other "
            "items, which have no features, so distances between them are the prior's. Ask questions that "
            "compare them."
        )
        # An item that nobody was asked about is common, and misplaces no other.
        return (Finding("problem" if (sizes > 1).sum() > 1 else "note", message),)

    def coded(self, people: ArrayLike | None, study: Study | None) -> Self:
        """Number the people, as any earlier `study` did. Those who are new to it share the next number."""
        if people is None:
            return self
        if PERSON in self.trials.covariates:
            raise ValueError(f"people already gives the covariate {PERSON!r}; rename yours, or leave it out.")
        given = read_people(people, len(self.trials.weights))
        names = _sorted_names(given) if study is None or study.people is None else study.people
        if study is None and len(names) == 1:  # one person cannot be told from their population
            return self
        numbers = (find_names(names, given) % (len(names) + 1)).astype(np.int32)
        return replace(self, people=names)._with(covariates=self.trials.covariates | {PERSON: numbers})

    def _with(self, **fields: Any) -> Self:
        return replace(self, trials=self.trials._replace(**fields))

    def subset(self, part: np.ndarray) -> Self:
        return replace(self, trials=self.trials.among(part))

    def arguments_at(self, given: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
        """Return the arguments of `fit` for the judgements at these rising positions, given those for all."""
        cut = {
            name: np.asarray(value)[chosen]
            for name, value in given.items()
            if name != "covariates" and pd.api.types.is_list_like(value)
        }
        covariates = {name: self.trials.covariates[name][chosen] for name in given.get("covariates", ())}
        return {**given, **cut, "covariates": covariates}

    def with_covariates(self, covariates: Mapping[str, ArrayLike]) -> Self:
        if not isinstance(covariates, Mapping) and not hasattr(covariates, "columns"):
            raise ValueError("covariates must map names to values, as in covariates={'rt': times}.")
        count = len(self.trials.weights)
        read = {str(name): read_covariate(name, covariates[name], count) for name in covariates}
        return self._with(covariates=self.trials.covariates | read)

    def scorer(self, X: Features, centre: np.ndarray, rng: np.random.Generator) -> Scorer:
        """Score comparisons by whether they are in the right order."""
        near, far = self._near_and_far(self.trials.take(rng.permutation(np.flatnonzero(self.trials.weights))))
        n = min(len(near), len(far), _JUDGED)
        if n == 0:
            return lambda weights: np.zeros(1)
        order = rng.permutation(n)
        a, b = (X[first].astype(float) - X[second] for first, second in (near[order].T, far[order].T))
        gaps = b.power(2) - a.power(2) if sparse.issparse(X) else b**2 - a**2
        return lambda weights: (gaps @ weights**2 > 0).astype(float)

    def _near_and_far(self, trials: Trials) -> tuple[np.ndarray, np.ndarray]:
        """Return pairs (_, 2) that were called alike, and others that were not."""
        answers, (count, n_pairs, _) = trials.answers[:, 0], trials.pairs.shape
        if n_pairs == 1:
            is_alike = answers > answers.mean()
            return trials.pairs[is_alike, 0], trials.pairs[~is_alike, 0]
        others = (answers + 1) % (trials.pairs[..., 0] >= 0).sum(axis=1)
        return trials.pairs[np.arange(count), answers], trials.pairs[np.arange(count), others]


def _refuse(is_empty: np.ndarray | np.bool_, name: str, indices: np.ndarray, reason: str) -> None:
    if is_empty.any():
        row = np.flatnonzero(is_empty)[0]
        raise ValueError(
            f"{name}[{row}] is {indices[row].tolist()}, which no metric can satisfy: {reason}. Drop it."
        )


def _sorted_names(people: np.ndarray) -> np.ndarray:
    try:
        return np.unique(people)
    except TypeError:
        raise ValueError("people mixes names of several types. Convert them to one, such as str.") from None


class TripletJudgements(Judgements):
    @classmethod
    def read(cls, n_rows: int, *, triplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices = read_indices(triplets, n_rows, 3, "triplets")
        advice = "in (anchor, closer, farther), the last two rows must differ"
        _refuse(indices[:, 1] == indices[:, 2], "triplets", indices, advice)
        counts = read_weights(weights, len(indices), "triplet")
        layout = np.array([[0, 1], [0, 2]])
        return cls(Trials.of_choices(indices[:, layout], 1, counts), layout=layout)


class QuadrupletJudgements(Judgements):
    @classmethod
    def read(cls, n_rows: int, *, quadruplets: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices = read_indices(quadruplets, n_rows, 4, "quadruplets")
        near, far = indices[:, :2], indices[:, 2:]
        advice = "in (a, b, c, d), the farther pair (c, d) must not be the pair (a, b)"
        _refuse((np.sort(near) == np.sort(far)).all(axis=1), "quadruplets", indices, advice)
        counts = read_weights(weights, len(indices), "quadruplet")
        return cls(Trials.of_choices(indices.reshape(-1, 2, 2), 1, counts), layout=np.array([[0, 1], [2, 3]]))


class PairJudgements(Judgements):
    @classmethod
    def read(
        cls,
        n_rows: int,
        *,
        similar: ArrayLike | None = None,
        dissimilar: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        if similar is None or dissimilar is None:
            raise ValueError(
                "Give both similar and dissimilar pairs, or for matches alone only similar and weights."
            )
        alike = read_indices(similar, n_rows, 2, "similar")
        unlike = read_indices(dissimilar, n_rows, 2, "dissimilar")
        _refuse(unlike[:, 0] == unlike[:, 1], "dissimilar", unlike, "a row is at distance 0 from itself")
        counts = read_weights(weights, len(alike) + len(unlike), "similar pair, then each dissimilar pair")
        return cls(balanced_trials(alike, unlike)._replace(weights=counts), layout=np.array([[0, 1]]))

    def judged_pairs(self) -> np.ndarray:
        return np.c_[self.trials.pairs[:, 0], self.trials.answers][self.trials.weights > 0]

    def arguments_at(self, given: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
        some = self.trials.take(chosen)
        pairs = {
            name: some.pairs[some.answers[:, 0] == answer, 0]
            for answer, name in enumerate(("dissimilar", "similar"))
        }
        return super().arguments_at({name: given[name] for name in given.keys() - pairs}, chosen) | pairs


class Rankings(Judgements):
    likelihood = PlackettLuce

    @classmethod
    def read(
        cls,
        n_rows: int,
        *,
        rankings: ArrayLike,
        n_ranked: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        indices = read_indices(rankings, n_rows, None, "rankings")
        n_options = (indices[:, 1:] >= 0).sum(axis=1)
        if n_options.min() < 2:
            raise ValueError(
                f"rankings must each hold a reference and m >= 2 options, but "
                f"rankings[{n_options.argmin()}] has {n_options.min()}."
            )
        options = np.sort(indices[:, 1:])
        is_twice = ((np.diff(options) == 0) & (options[:, 1:] >= 0)).any(axis=1)
        _refuse(is_twice, "rankings", indices, "an option is there twice")
        n_picks = np.minimum(_read_depths(n_ranked, n_options), n_options - 1)  # the last option is no choice
        layout = np.array([[0, 1 + option] for option in range(n_options.max())])
        pairs = np.where(indices[:, layout[:, 1], None] < 0, -1, indices[:, layout])
        trials = Trials.of_choices(pairs, n_picks.max(), read_weights(weights, len(indices), "ranking"))
        answers = np.where(np.arange(n_picks.max()) < n_picks[:, None], trials.answers, -1)
        return cls(trials._replace(answers=answers), layout=layout)


def _read_depths(n_ranked: ArrayLike | None, n_options: np.ndarray) -> np.ndarray:
    depths = n_options if n_ranked is None else as_tuples(n_ranked)
    is_whole = depths.dtype.kind in "iuf" and ((depths >= 1) & (depths == depths.round())).all()
    if depths.shape not in ((), n_options.shape) or not is_whole:
        raise ValueError("n_ranked must be None, an integer of at least 1, or one for each ranking.")
    depths = np.broadcast_to(depths, n_options.shape)
    if (is_deep := depths > n_options).any():
        at = is_deep.argmax()
        raise ValueError(
            f"n_ranked={depths[at]:g} exceeds the {n_options[at]} options of rankings[{at}]. Lower it, or "
            "give one for each ranking."
        )
    return depths.astype(int)


class OddOneOut(Judgements):
    """To call an item the odd one is to pick the other two as the closest pair."""

    likelihood = PlackettLuce

    @classmethod
    def read(cls, n_rows: int, *, odd_one_out: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices = read_indices(odd_one_out, n_rows, 3, "odd_one_out")
        layout = np.array([[0, 1], [0, 2], [1, 2]])
        _refuse(np.ptp(indices, axis=1) == 0, "odd_one_out", indices, "all three are one row")
        counts = read_weights(weights, len(indices), "trial")
        return cls(Trials.of_choices(np.sort(indices[:, layout]), 1, counts), layout=layout)
