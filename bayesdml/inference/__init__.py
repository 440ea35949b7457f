"""Inference backends: options objects for `BLMNN(inference=...)`, and the parts to write another."""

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
