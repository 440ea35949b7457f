"""Ratings of how alike pairs are, and the ordered levels that they are read as."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml._findings import listed
from bayesdml.evidence.base import Study
from bayesdml.evidence.judgements import Judgements
from bayesdml.evidence.reading import find_names, is_nameless, read_indices, read_weights
from bayesdml.features.table.cells import as_text
from bayesdml.features.table.reading import as_series
from bayesdml.models.likelihoods import Ordinal
from bayesdml.numerics.comparisons import Trials

# A finer scale is cut at its quantiles. People's ratings repeat far less closely than a twentieth of it.
_MOST_LEVELS = 20


class Ratings(Judgements):
    """The answers are the ratings as they were given, until `coded` makes them levels."""

    likelihood = Ordinal

    @classmethod
    def read(
        cls,
        n_rows: int,
        *,
        pairs: ArrayLike | None = None,
        ratings: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        if pairs is None or ratings is None:
            raise ValueError("Give both pairs (n, 2) and their ratings (n,), where higher is more alike.")
        indices = np.sort(read_indices(pairs, n_rows, 2, "pairs"))
        values, counts = np.asarray(as_series(ratings)), read_weights(weights, len(indices), "rating")
        if values.shape != counts.shape:
            raise ValueError(
                f"ratings must have the shape {counts.shape}, one for each pair; got {values.shape}."
            )
        trials = Trials(indices[:, None], values[:, None], counts, {})
        return cls(trials, layout=np.array([[0, 1]]), scale=_scale_of(ratings))

    def coded(self, people: ArrayLike | None, study: Study | None) -> Self:
        if study is not None and study.edges is None:
            raise ValueError("This model was not fitted on ratings, so it has no scale to score them on.")
        # An older file does not hold its scale.
        scale = self.scale if study is None or study.scale is None else study.scale
        trials = self.trials._replace(answers=_as_numbers(self.trials.answers[:, 0], scale)[:, None])
        edges = _edges(trials) if study is None or study.edges is None else study.edges
        levels = np.searchsorted(edges, trials.answers).astype(np.int32)
        return replace(super().coded(people, study), edges=edges, scale=scale)._with(answers=levels)

    def arguments_at(self, given: Mapping[str, Any], chosen: np.ndarray) -> dict[str, Any]:
        ordered = {"ratings": pd.Categorical(as_series(given["ratings"]))[chosen]} if self.scale else {}
        return super().arguments_at(given, chosen) | ordered

    def own_likelihood(self) -> Ordinal:
        assert self.edges is not None
        return Ordinal(len(self.edges) + 1)


def _scale_of(values: object) -> tuple[str, ...]:
    """Return the levels of ordered categories, from the lowest. Anything else has none."""
    dtype: Any = getattr(as_series(values), "dtype", None)
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    return tuple(map(as_text, dtype.categories)) if is_ordered else ()


def _as_numbers(ratings: np.ndarray, scale: tuple[str, ...] | None) -> np.ndarray:
    is_blank = is_nameless(ratings)
    if scale:
        codes = find_names(scale, ratings)
        if (is_new := (codes < 0) & ~is_blank).any():
            raise ValueError(
                f"ratings[{is_new.argmax()}] is {as_text(ratings[is_new][0])!r}, which is not among the "
                f"fit's {listed('level', scale)}. Rate on that scale."
            )
        ratings = codes
    try:
        values = np.where(is_blank, np.nan, ratings.astype(object)).astype(float)
    except (TypeError, ValueError):
        raise ValueError(
            "ratings must be numbers, or ordered categories such as an ordered pandas Categorical; and "
            "held-out ones must be on the fit's scale."
        ) from None
    if (bad := ~np.isfinite(values)).any():
        raise ValueError(
            f"ratings[{bad.argmax()}] is {values[bad.argmax()]}. Drop the pairs without a rating."
        )
    return values


def _edges(trials: Trials) -> np.ndarray:
    """Return the ratings (levels - 1,) that lie between one level and the next."""
    given = trials.take(trials.weights > 0)
    values, which = np.unique(given.answers[:, 0], return_inverse=True)
    if len(values) < 2:
        raise ValueError(f"Every rating is {values[0]:g}, so there is nothing to learn from.")
    between = values[:-1] / 2 + values[1:] / 2
    if len(values) <= _MOST_LEVELS:
        return between
    below = np.cumsum(np.bincount(which, given.weights))[:-1] / given.weights.sum()
    return np.unique([between[np.abs(below - k / _MOST_LEVELS).argmin()] for k in range(1, _MOST_LEVELS)])
