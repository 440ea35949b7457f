"""Inference backends: options objects for `BLMNN(inference=...)`, and the parts to write another."""

from typing import TYPE_CHECKING

from bayesdml._lazy import lazy_names

_HOMES = {
    "MAP": "inference.laplace",
    "Laplace": "inference.laplace",
    "Paper": "inference.paper",
    "CAVI": "inference.cavi",
    "SVI": "inference.svi",
    "NUTS": "inference.nuts",
    "Gibbs": "inference.gibbs",
    "Importance": "inference.importance",
    "Backend": "inference.base",
    "Problem": "inference.problem",
    "Posterior": "posterior.base",
    "Report": "posterior.base",
    "DenseGaussian": "posterior.gaussian",
    "Draws": "posterior.base",
}
__all__ = [
    "CAVI",
    "MAP",
    "NUTS",
    "SVI",
    "Backend",
    "DenseGaussian",
    "Draws",
    "Gibbs",
    "Importance",
    "Laplace",
    "Paper",
    "Posterior",
    "Problem",
    "Report",
]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)

if TYPE_CHECKING:
    from bayesdml.inference.base import Backend
    from bayesdml.inference.cavi import CAVI
    from bayesdml.inference.gibbs import Gibbs
    from bayesdml.inference.importance import Importance
    from bayesdml.inference.laplace import MAP, Laplace
    from bayesdml.inference.nuts import NUTS
    from bayesdml.inference.paper import Paper
    from bayesdml.inference.problem import Problem
    from bayesdml.inference.svi import SVI
    from bayesdml.posterior.base import Draws, Posterior, Report
    from bayesdml.posterior.gaussian import DenseGaussian
