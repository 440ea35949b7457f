"""Inference backends: options objects for `BLMNN(inference=...)`, and the parts to write another."""

from typing import TYPE_CHECKING

from bayesdml._lazy import lazy_names

_HOMES = {
    "MAP": "inference.laplace",
    "Laplace": "inference.laplace",
    "Paper": "inference.paper",
    "Backend": "inference.registry",
    "Problem": "inference.problem",
    "Posterior": "posterior.base",
    "Report": "posterior.base",
    "DenseGaussian": "posterior.gaussian",
    "Draws": "posterior.draws",
}
__all__ = ["MAP", "Backend", "DenseGaussian", "Draws", "Laplace", "Paper", "Posterior", "Problem", "Report"]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)

if TYPE_CHECKING:
    from bayesdml.inference.laplace import MAP, Laplace
    from bayesdml.inference.paper import Paper
    from bayesdml.inference.problem import Problem
    from bayesdml.inference.registry import Backend
    from bayesdml.posterior.base import Posterior, Report
    from bayesdml.posterior.draws import Draws
    from bayesdml.posterior.gaussian import DenseGaussian
