"""Choices among many options, laid out so that a matrix product gives all their distances."""

from typing import NamedTuple

import numpy as np

CHOSEN, ALTERNATIVE = 1, -1


class Pools(NamedTuple):
    """A pool's anchors share their options. Each chosen option is one trial, among all that are offered.

    Attributes
    ----------
    anchors : (p, a) row positions
    options : (p, b) row positions
    roles : (p, a, b), CHOSEN, ALTERNATIVE, or 0 for an option that this anchor is not offered
    weights : (p, a), which an anchor's trials share
    """

    anchors: np.ndarray
    options: np.ndarray
    roles: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, pools: list["Pools"]) -> "Pools":
        """Stack single pools, which lack the first axis, and pad them with what takes no part."""

        def stacked(parts: tuple[np.ndarray, ...]) -> np.ndarray:
            shape = np.max([part.shape for part in parts], axis=0)
            return np.stack(
                [np.pad(part, np.column_stack([0 * shape, shape - part.shape])) for part in parts]
            )

        return cls(*map(stacked, zip(*pools, strict=True)))._of_real_choices()

    def among(self, is_offered: np.ndarray) -> "Pools":
        """Offer only the rows of this mask. An anchor whose choice is not among them has no trial."""
        return self._replace(roles=self.roles * is_offered[self.options][:, None])._of_real_choices()

    def _of_real_choices(self) -> "Pools":
        is_choice = (self.roles == CHOSEN).any(axis=2) & (self.roles == ALTERNATIVE).any(axis=2)
        return self._replace(weights=self.weights * is_choice)

    def take(self, chosen: np.ndarray | slice) -> "Pools":
        return Pools(*(part[chosen] for part in self))

    def chosen_pairs(self, flat: np.ndarray) -> np.ndarray:
        """Return the anchors at these positions of weights.ravel() and their first choices: rows (t, 2)."""
        pool, anchor = np.unravel_index(flat, self.weights.shape)
        option = (self.roles[pool, anchor] == CHOSEN).argmax(axis=1)
        return np.column_stack([self.anchors[pool, anchor], self.options[pool, option]])
