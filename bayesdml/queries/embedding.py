"""Draws of the map of the rows."""

from collections.abc import Iterator

import numpy as np

from bayesdml.fitting.result import Fit
from bayesdml.inference.limits import check_memory
from bayesdml.numerics.symmetric import tapered_factor
from bayesdml.posterior.draws import FactorDraws
from bayesdml.queries.distances import Predictive


def embedding_offsets(fit: Fit, rows: np.ndarray, n: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Return how n draws move the working rows from their places in the map, (n, rows, width).

    Distances fix a map only up to rotation, so each is turned onto the mean's by orthogonal Procrustes. That
    is done on the training rows where there are any, so that a row's draws do not depend on its company.
    """
    check_memory("The draws", n * len(rows) * width, "Ask for fewer draws or rows, or set n_components")
    predictive, anchors = Predictive(fit), rows if fit.rows is None else fit.rows
    target = predictive.uncertain_part(anchors).T @ predictive.mapped(anchors)
    uncertain, result = predictive.uncertain_part(rows), np.empty((n, len(rows), width))
    for draw, root in zip(result, _roots(predictive, n, rng), strict=True):
        left, _, right = np.linalg.svd(root @ target, full_matrices=False)
        draw[...] = uncertain @ (root.T @ (left @ right[:, :width]))
    result -= predictive.mapped(rows)[:, :width]
    return result


def _roots(predictive: Predictive, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    posterior = predictive.posterior
    if isinstance(posterior, FactorDraws) and not posterior.isotropy.any():
        factors = posterior.factors.reshape(-1, *posterior.factors.shape[2:])
        mass = None if posterior.weights is None else posterior.weights.ravel()
        yield from (factors[at] for at in rng.choice(len(factors), n, p=mass))
        return
    spare = len(posterior.mean) - predictive.factor.shape[1]
    centre = np.pad(predictive.factor.T @ predictive.factor, (0, spare))
    for _, deviations in predictive.deviations(n, rng):
        yield from map(tapered_factor, centre + deviations)
