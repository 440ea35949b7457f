"""Ratings of pairs, on any ordered scale."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesdml.evidence.judgements import Judgements, Study, read_weights
from bayesdml.evidence.reading import read_indices
from bayesdml.models.ordinal import Ordinal
from bayesdml.numerics.trials import Trials

# A finer scale is cut at its quantiles. People's ratings repeat far less closely than a twentieth of it.
_MOST_LEVELS = 20


class Ratings(Judgements):
    """The answers are the ratings themselves, until `coded` makes them levels."""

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
        values, counts = _as_numbers(ratings, len(indices)), read_weights(weights, len(indices), "rating")
        return cls(Trials(indices[:, None], values[:, None], counts, {}), layout=np.array([[0, 1]]))

    def coded(self, people: ArrayLike | None, study: Study | None) -> Self:
        edges = _edges(self.trials) if study is None else study.edges
        if edges is None:
            raise ValueError("This model was not fitted on ratings, so it has no scale to score them on.")
        levels = np.searchsorted(edges, self.trials.answers).astype(np.int32)
        return replace(super().coded(people, study), edges=edges)._with(answers=levels)

    def own_likelihood(self) -> Ordinal:
        assert self.edges is not None
        return Ordinal(len(self.edges) + 1)


def _as_numbers(ratings: ArrayLike, count: int) -> np.ndarray:
    if isinstance(getattr(ratings, "dtype", None), pd.CategoricalDtype) and ratings.dtype.ordered:  # type: ignore[union-attr]
        codes = pd.Categorical(ratings).codes
        ratings = np.where(codes < 0, np.nan, codes)
    try:
        values = np.asarray(ratings, dtype=float)
    except (TypeError, ValueError):
        raise ValueError("ratings must be numbers or an ordered pandas Categorical, with no gaps.") from None
    if values.shape != (count,):
        raise ValueError(f"ratings must have the shape ({count},), one for each pair; got {values.shape}.")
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
