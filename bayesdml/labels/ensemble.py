"""Class probabilities for rows that had no label to learn from."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesdml._types import Features
from bayesdml.features.scaling import dense
from bayesdml.labels import pooling
from bayesdml.labels.forest import Forest
from bayesdml.labels.learners import ClassGaussians, KernelRidge, votes


@dataclass(frozen=True, eq=False)
class ClassPredictor:
    """The experts fitted to the final beliefs (n, C), and their weights."""

    beliefs: sparse.csr_array
    gaussians: ClassGaussians
    kernel: KernelRidge | None
    weights: np.ndarray
    forest: Forest | None = None

    def predict(self, X: Features | None, rows: np.ndarray, neighbourhoods: list[np.ndarray]) -> np.ndarray:
        """Return probabilities (q, C) for rows given both as features and in the working space.

        They are averaged over several lists (q, k) of each row's neighbours.
        """
        counts, rows = self.gaussians.counts, rows[:, : len(self.gaussians.whitening)]
        share, gaussian = counts / counts.sum(), self.gaussians.predict(rows)
        kernel = None if self.kernel is None else self.kernel.predict(rows)
        trees = None if self.forest is None or X is None else self.forest.predict(dense(X))
        vote = votes(np.concatenate(neighbourhoods), self.beliefs)
        others = (
            None if each is None else np.tile(each, (len(neighbourhoods), 1)) for each in (kernel, trees)
        )
        scores = pooling.expert_scores(
            len(counts), share, vote, np.tile(gaussian, (len(neighbourhoods), 1)), *others
        )
        return pooling.pool(self.weights, scores).reshape(-1, *gaussian.shape).mean(axis=0)
