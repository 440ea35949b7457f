"""Splitting rows at random so that related ones stay together, and drawing pairs of them."""

import numpy as np
import pandas as pd


def turns(units: np.ndarray, rng: np.random.Generator, strata: np.ndarray | None = None) -> np.ndarray:
    """Return the place (n,) of each row's unit in a random order of the units, one stratum after another.

    Both are numbered by first appearance, so their names decide nothing. A unit has its first row's stratum.
    """
    codes = pd.factorize(units)[0]
    places = rng.permutation(codes.max(initial=-1) + 1)
    if strata is not None:
        of_units = pd.factorize(strata)[0][np.unique(codes, return_index=True)[1]]
        places = np.argsort(np.lexsort((places, of_units)))
    return places[codes]


def folds(
    units: np.ndarray, n_folds: int, rng: np.random.Generator, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return each row's fold (n,). Whole units are dealt in turn, so each fold has its part of a stratum."""
    return turns(units, rng, strata) % n_folds


def held_out(
    units: np.ndarray, share: float, rng: np.random.Generator, strata: np.ndarray | None = None
) -> np.ndarray:
    """Return a mask (n,) of this share of the units, and of each stratum's as nearly as can be."""
    places = turns(units, rng, strata)
    return np.floor((places + 1) * share + 0.5) > np.floor(places * share + 0.5)


def sample_pairs(codes: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return `count` similar and `count` dissimilar pairs, or all of a kind where there are no more.

    Each kind is drawn evenly and without repeats from all such pairs. `codes` (n,) are class numbers.
    """
    order = np.argsort(codes, kind="stable")
    class_end = np.searchsorted(codes[order], codes[order], side="right")
    similar = _sample_ranges(np.arange(1, len(codes) + 1), class_end, count, rng)
    dissimilar = _sample_ranges(class_end, np.full(len(codes), len(codes)), count, rng)
    return order[similar], order[dissimilar]


def _sample_ranges(start: np.ndarray, stop: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw from the pairs (i, j) with start[i] <= j < stop[i], by numbering rather than listing them."""
    ends = np.cumsum(stop - start, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    numbers = np.arange(total) if total <= count else np.sort(rng.choice(total, count, replace=False))
    first = np.searchsorted(ends, numbers, side="right")
    return np.stack([first, stop[first] - (ends[first] - numbers)], axis=1)
