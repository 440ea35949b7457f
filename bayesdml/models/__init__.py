"""Priors and likelihoods for `BLMNN`, NumPyro model functions, and the parts that they are made of."""

from typing import TYPE_CHECKING

from bayesdml._lazy import lazy_names

_HOMES = {
    "Gaussian": "models.priors",
    "LowRank": "models.priors",
    "Horseshoe": "models.priors",
    "Hinge": "models.likelihoods",
    "Logistic": "models.likelihoods",
    "annotator_model": "models.annotators",
    "blmnn_augmented": "models.blmnn",
    "blmnn_integrated": "models.blmnn",
    "ddml_model": "models.ddml",
    "metric_factor": "models.registry",
    "omega": "models.diversity",
    "omega_bound": "models.diversity",
    "omega_log_det": "models.diversity",
    "Triplets": "numerics.comparisons",
    "pack": "numerics.symmetric",
    "unpack": "numerics.symmetric",
}
__all__ = [
    "Gaussian",
    "Hinge",
    "Horseshoe",
    "Logistic",
    "LowRank",
    "Triplets",
    "annotator_model",
    "blmnn_augmented",
    "blmnn_integrated",
    "ddml_model",
    "metric_factor",
    "omega",
    "omega_bound",
    "omega_log_det",
    "pack",
    "unpack",
]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)

if TYPE_CHECKING:
    from bayesdml.models.annotators import annotator_model
    from bayesdml.models.blmnn import blmnn_augmented, blmnn_integrated
    from bayesdml.models.ddml import ddml_model
    from bayesdml.models.diversity import omega, omega_bound, omega_log_det
    from bayesdml.models.likelihoods import Hinge, Logistic
    from bayesdml.models.priors import Gaussian, Horseshoe, LowRank
    from bayesdml.models.registry import metric_factor
    from bayesdml.numerics.comparisons import Triplets
    from bayesdml.numerics.symmetric import pack, unpack
