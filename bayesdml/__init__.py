"""Bayesian distance metric learning from noisy labels, with an error bar on every distance."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names load on first use, so that importing the package does not wait for JAX.
_HOMES = {
    "DDML": "bayesdml.estimators.ddml",
}
__all__ = ["DDML"]

if TYPE_CHECKING:
    from bayesdml.estimators.ddml import DDML


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'bayesdml' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
