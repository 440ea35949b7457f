"""The backend protocol, and the names that select the built-in backends."""

from importlib import import_module
from typing import Any, Protocol

import jax
import numpy as np

from bayesdml.inference.problem import Problem
from bayesdml.posterior.base import Posterior

# Imported on use, since NumPyro takes longer to load than a small fit takes to run.
BACKENDS = {
    "laplace": ("laplace", "Laplace"),
    "map": ("laplace", "MAP"),
    "paper": ("paper", "Paper"),
    "cavi": ("cavi", "CAVI"),
    "svi": ("svi", "SVI"),
    "nuts": ("nuts", "NUTS"),
    "gibbs": ("gibbs", "Gibbs"),
    "importance": ("importance", "Importance"),
}


class Backend(Protocol):
    """Any callable from a `Problem` and a JAX key to a `Posterior` over (D, D) matrices.

    It may also have any of these:

    - `check_size(n_rows, n_dims)`, which raises before any slow stage if the problem is too large
    - `default_prior_mean`, a multiple of the identity that replaces the usual one
    - `refit(problem, key)`, which returns the matrix (D, D) that calibration uses in place of the mode;
      it is needed if the backend's mean is far from the mode
    """

    def __call__(self, problem: Problem, key: jax.Array, /) -> Posterior: ...


def backend_class(name: str) -> type:
    module, class_name = BACKENDS[name]
    return getattr(import_module(f"bayesdml.inference.{module}"), class_name)


def resolve_backend(inference: Any) -> Backend:
    if isinstance(inference, str) and inference in BACKENDS:
        return backend_class(inference)()
    if isinstance(inference, type):
        raise ValueError(f"inference must be an instance, not a class: write {inference.__name__}().")
    if not callable(inference):
        raise ValueError(
            f"inference must be one of {', '.join(map(repr, BACKENDS))}, an options object from "
            f"bayesdml.inference, or a function (problem, key) -> Posterior; got {inference!r}."
        )
    return inference


def generator_from_key(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
