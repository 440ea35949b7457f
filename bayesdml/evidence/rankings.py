"""Choices among several pairs: rankings, and the odd one out of three."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayesdml._checks import check_integer
from bayesdml.evidence.judgements import Judgements, read_weights, refuse
from bayesdml.evidence.reading import read_indices
from bayesdml.models.plackett_luce import PlackettLuce
from bayesdml.numerics.trials import Trials


class Rankings(Judgements):
    likelihood = PlackettLuce

    @classmethod
    def read(
        cls,
        n_rows: int,
        *,
        rankings: ArrayLike,
        n_ranked: int | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        if len(shape := np.shape(rankings)) != 2 or (n_options := shape[1] - 1) < 2:
            raise ValueError(
                f"rankings must have the shape (n, 1 + m): a reference and m >= 2 options; got shape {shape}."
            )
        indices = read_indices(rankings, n_rows, 1 + n_options, "rankings")
        refuse(~np.diff(np.sort(indices[:, 1:])).all(axis=1), "rankings", indices, "an option is there twice")
        n_ranked = n_options if n_ranked is None else check_integer("n_ranked, if not None,", n_ranked)
        if n_ranked > n_options:
            raise ValueError(f"n_ranked={n_ranked} exceeds the {n_options} options of a ranking; lower it.")
        layout = np.array([[0, 1 + option] for option in range(n_options)])
        n_picks = min(n_ranked, n_options - 1)  # the last option is no choice
        counts = read_weights(weights, len(indices), "ranking")
        return cls(Trials.of_choices(indices[:, layout], n_picks, counts), layout=layout)


class OddOneOut(Judgements):
    """To call an item the odd one is to pick the other two as the closest pair."""

    likelihood = PlackettLuce

    @classmethod
    def read(cls, n_rows: int, *, odd_one_out: ArrayLike, weights: ArrayLike | None = None) -> Self:
        indices, layout = (
            read_indices(odd_one_out, n_rows, 3, "odd_one_out"),
            np.array([[0, 1], [0, 2], [1, 2]]),
        )
        refuse(np.ptp(indices, axis=1) == 0, "odd_one_out", indices, "all three are one row")
        counts = read_weights(weights, len(indices), "trial")
        return cls(Trials.of_choices(np.sort(indices[:, layout]), 1, counts), layout=layout)
