"""The confusion matrix T[true, given], kept as sparse expected counts and a Dirichlet prior."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

# Pseudo-counts per entry of T. Many suit flips that ignore the class, few suit flips between pairs.
STRENGTHS = (1.0, 3.0, 10.0, 30.0, 300.0)


@dataclass(frozen=True, eq=False)
class Confusion:
    """The posterior mean of T. The prior's centre flips a label with probability `rate`, to another class
    drawn by its share of the given labels. A fixed rate holds for every class."""

    counts: sparse.csr_array
    shares: np.ndarray
    rate: float
    is_fixed: bool
    strength: float

    def entries(
        self, true: np.ndarray, given: np.ndarray, counts: np.ndarray, own: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Return T[true, given] from the counts there, less a row's `own` part of them."""
        strength, agree = self.strength * len(self.shares), true == given
        totals, flips = self.counts.sum(axis=1), self.shares[given] / (1 - self.shares[true])
        counts = np.maximum(counts - own, 0)
        if not self.is_fixed:
            centre = np.where(agree, 1 - self.rate, self.rate * flips)
            return (counts + strength * centre) / (np.maximum(totals[true] - own, 0) + strength)
        wrong = np.maximum((totals - self.counts.diagonal())[true] - own, 0)
        strength = max(strength * self.rate, 1e-9)
        return np.where(agree, 1 - self.rate, self.rate * (counts + strength * flips) / (wrong + strength))

    def matrix(self) -> np.ndarray:
        classes = np.arange(len(self.shares))
        return self.entries(classes[:, None], classes, self.counts.toarray())


class LabelChannel:
    """The likelihood of each row's given label under each of its candidate classes, refitted by EM.

    A candidate of -1 stands for all the classes that are not among a row's other candidates.
    """

    def __init__(
        self, candidates: np.ndarray, given: np.ndarray, trusted: np.ndarray, shares: np.ndarray
    ) -> None:
        self._given, self._shares, self._trusted = given[:, None], shares, trusted
        self.agrees = candidates == self._given
        self._is_rest = candidates < 0
        self._true = np.where(self._is_rest, self._given, candidates)
        self._cells, self._cell_of = np.unique(self._true * len(shares) + self._given, return_inverse=True)

    def fit(
        self, posterior: np.ndarray, fixed_rate: float | None, strength: float
    ) -> tuple[Confusion, np.ndarray]:
        """Return T, and the likelihoods (n, c) with each row left out of the counts."""
        n_classes = len(self._shares)
        # Trusted rows may have been corrected by hand, so they say nothing about the noise.
        own = posterior * ~(self._is_rest | self._trusted[:, None])
        counts = np.bincount(self._cell_of.ravel(), own.ravel(), len(self._cells))
        doubted = (~self._trusted).sum()
        rate = (doubted - own[self.agrees].sum() + 0.1) / (doubted + 1) if fixed_rate is None else fixed_rate
        table = sparse.csr_array((counts, np.divmod(self._cells, n_classes)), shape=(n_classes, n_classes))
        confusion = Confusion(table, self._shares, float(rate), fixed_rate is not None, strength)
        likelihood = confusion.entries(self._true, self._given, counts[self._cell_of], own)
        likelihood = np.where(self._is_rest, rate * self._shares[self._given], likelihood)
        return confusion, np.where(self._trusted[:, None], self.agrees, likelihood)

    def best_strength(self, prior: np.ndarray, posterior: np.ndarray, fixed_rate: float | None) -> float:
        """Choose the prior's strength by how well each given label is predicted from the others."""

        def evidence(strength: float) -> float:
            likelihood = self.fit(posterior, fixed_rate, strength)[1]
            return np.log((prior * likelihood).sum(axis=1) + 1e-300).sum()

        return max(STRENGTHS, key=evidence)
