"""Categories as features: a vector for each level."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse, special
from sklearn.utils.extmath import randomized_svd

from bayesdml.features.table.cells import FEWEST_SHARING, MARK, for_each, is_placeholder, loose_key
from bayesdml.features.table.codes import Code

# More would crowd the other columns out of the 100 working dimensions.
MOST_ONE_HOT = 48
# Random directions in this many dimensions keep any two levels well apart.
_RANDOM_WIDTH = 16
_MOST_SHARE_WIDTH = 16
# Starts a level that is known only by its digests. No cell holds this character.
_SEALED = "\0"
_SIGNIFICANT_Z = 4.0
# "web" beside many "Web" is a slip, but "Aa" beside as many "AA" is a level.
_SLIP_SHARE = 0.2
# New levels are named if the fit's own rare levels made so many this unlikely.
_SURPRISING = 1e-3


@dataclass(frozen=True, eq=False)
class CategoryCode(Code):
    """Level i becomes `vectors[i]`, or without vectors the i-th unit vector. A marked blank is the level "".

    Any other value becomes zeros, which lie as far from every level. `rare_share` of the fit's rows did.
    Among many levels, where new ones are to be expected, it is hashed to `n_hashed` features instead, and
    so are the rare ones. Among few, the last `n_rare` levels are rare.
    """

    levels: tuple[str, ...]
    vectors: np.ndarray | None
    rare_share: float
    n_hashed: int = 0
    n_rare: int = 0

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        labels: np.ndarray | None,
        order: Sequence[str] = (),
        marks_missing: bool = False,
    ) -> Self:
        """`labels` (n,) numbers the classes, with -1 for none. `order` lists the levels, if they have one."""
        codes, found = pd.factorize(values)
        sizes = _levels(found, np.bincount(codes))
        if not marks_missing:
            sizes.pop("", 0)
        has_many = len(sizes) > MOST_ONE_HOT
        n_hashed = _RANDOM_WIDTH if has_many and len(order) <= 2 else 0
        levels = tuple(level for level in sizes if sizes[level] >= FEWEST_SHARING or not n_hashed)
        plain = cls(levels, None, 0.0)
        rows = plain.positions(values)
        vectors = None
        if has_many:
            vectors = np.random.default_rng(0).normal(size=(len(levels), _RANDOM_WIDTH))
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            if labels is not None:
                vectors = np.hstack([vectors, _class_shares(rows, labels, len(levels))])
        if len(order) > 2 and len(levels) > 1:
            ranks = _ranks(levels, order, rows)
            vectors = np.hstack([ranks, (np.eye(len(levels)) if vectors is None else vectors) / 2])
        if vectors is not None and "" in levels:
            vectors = np.c_[vectors, np.array(levels) == ""]
        vectors = None if vectors is None else vectors.astype(np.float32)
        n_rare = sum(sizes[level] < FEWEST_SHARING for level in levels)
        return cls(levels, vectors, float(plain._are_new(values).mean()), n_hashed, n_rare)

    def sealed(self) -> Self:
        """Return the same code, which recognises its rare levels but cannot list them."""
        n_common = len(self.levels) - self.n_rare
        rare = (level and _SEALED.join(["", *_digests(level)]) for level in self.levels[n_common:])
        return replace(self, levels=(*self.levels[:n_common], *rare))

    @property
    def parts(self) -> list[str]:
        if self.vectors is None:
            names = (f"rare {at}" if _SEALED in level else level for at, level in enumerate(self.levels))
            return [f"={name}" if name else MARK for name in names]
        marks = [not level for level in self.levels]
        has_mark = any(marks) and np.array_equal(self.vectors[:, -1], marks)
        *others, last = (f"[{at}]" for at in range(self.vectors.shape[1]))
        return [*others, MARK if has_mark else last]

    @cached_property
    def _lookup(self) -> dict[str, int]:
        digests = list(enumerate(map(_digests, self.levels)))
        return {loose: at for at, (_, loose) in reversed(digests)} | {exact: at for at, (exact, _) in digests}

    def positions(self, values: np.ndarray) -> np.ndarray:
        """Return each value's level, or -1."""
        return for_each(self._position, values, int)

    def _position(self, text: str) -> int:
        if (exact := _digest(text)) in self._lookup:
            return self._lookup[exact]
        return self._lookup.get(_digest("" if is_placeholder(text) else loose_key(text)), -1)

    def encode(self, values: np.ndarray) -> np.ndarray:
        vectors = np.eye(len(self.levels), dtype=np.float32) if self.vectors is None else self.vectors
        features = np.pad(vectors, ((0, 1), (0, 0)))[positions := self.positions(values)]
        if self.n_hashed and (positions < 0).any():
            features[positions < 0, : self.n_hashed] = for_each(self._direction, values[positions < 0], float)
        return features

    def _direction(self, text: str) -> np.ndarray:
        digest = hashlib.blake2s(loose_key(text).encode(errors="replace")).digest()
        signs = 2.0 * np.unpackbits(np.frombuffer(digest, np.uint8))[: self.n_hashed] - 1
        return signs / np.sqrt(self.n_hashed) * (not is_placeholder(text))

    def _are_new(self, values: np.ndarray) -> np.ndarray:
        return for_each(lambda text: self._position(text) < 0 and not is_placeholder(text), values)

    def blanks(self, values: np.ndarray) -> np.ndarray:
        is_blank = np.append(np.array(self.levels, dtype=str) == "", True)[self.positions(values)]
        return is_blank & ~self._are_new(values) if self.n_hashed else is_blank

    def surprises(self, values: np.ndarray) -> np.ndarray:
        unknown = self._are_new(values)
        return unknown & (special.bdtrc(unknown.sum() - 1, len(values), self.rare_share) < _SURPRISING)


def _digest(text: str) -> str:
    return hashlib.blake2s(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _digests(level: str) -> list[str]:
    """Return those of its spelling and of its loose key."""
    return level.split(_SEALED)[1:] or [_digest(level), _digest(loose_key(level))]


def _levels(found: np.ndarray, counts: np.ndarray) -> dict[str, int]:
    """Return the spellings that stand for at least two rows, commonest first, with their numbers of rows."""
    # Among EU and SA, NA is a place; and None is an answer, not the lack of one.
    are_codes = sum(len(text) == 2 and text.isupper() for text in found) > max(1, len(found) / 2)
    tally: Counter[str] = Counter()
    commonest: dict[str, str] = {}
    for negated, text in sorted(zip((-counts).tolist(), found, strict=True)):
        if is_placeholder(text) and text.lower() != "none" and not (text == "NA" and are_codes):
            text = ""
        usual = commonest.setdefault(loose_key(text), text)
        tally[usual if -negated <= max(1, _SLIP_SHARE * tally[usual]) else text] -= negated
    ordered = sorted(tally, key=lambda text: (-tally[text], text))
    return {text: tally[text] for text in ordered if tally[text] > 1}


def _ranks(levels: tuple[str, ...], order: Sequence[str], rows: np.ndarray) -> np.ndarray:
    place = {level: at for at, level in enumerate(order)}
    ranks = np.array([place.get(level, np.nan) for level in levels])
    taken = ranks[rows[rows >= 0]]
    return np.nan_to_num((ranks - np.nanmean(taken)) / (np.nanstd(taken) or 1))[:, None]


def _class_shares(rows: np.ndarray, labels: np.ndarray, n_levels: int) -> np.ndarray:
    """Describe each level by its classes, so that levels which are alike lie together.

    Shares are shrunk by how much the levels truly differ, and there are none unless they clearly do.
    """
    used = (rows >= 0) & (labels >= 0)
    used[used] = np.bincount(rows[used])[rows[used]] >= FEWEST_SHARING
    nothing = np.empty((n_levels, 0))
    if not used.any():
        return nothing
    counts = sparse.csr_array((np.ones(used.sum()), (rows[used], labels[used])), (n_levels, labels.max() + 1))
    sizes, overall = counts.sum(axis=1), counts.sum(axis=0) / used.sum()
    # Two rows of one level share a class more often than any two rows do, by the levels' share of variance.
    n_pairs, chance = (sizes * (sizes - 1)).sum() / 2, overall @ overall
    excess = (counts.data * (counts.data - 1)).sum() / 2 - (sizes - 1) @ (counts @ overall) + n_pairs * chance
    if excess <= _SIGNIFICANT_Z * np.sqrt(n_pairs * chance * (1 - chance)) or chance == 1:
        return nothing
    explained = min(excess / n_pairs / (1 - chance), 1.0)
    axes = np.eye(len(overall))
    if len(overall) > _MOST_SHARE_WIDTH:
        axes = randomized_svd(counts, _MOST_SHARE_WIDTH, random_state=0)[2].T
    departures = counts @ axes - np.outer(sizes, overall @ axes)
    shrunk = departures / np.maximum(sizes + 1 / explained - 1, 1)[:, None]
    return shrunk / np.sqrt(sizes @ (shrunk**2).sum(axis=1) / sizes.sum())
