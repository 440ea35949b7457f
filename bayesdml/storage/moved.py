"""Module paths that released pickles name, and where their classes are now."""

import sys
from types import ModuleType

from bayesdml._lazy import imported

# Where a class kept its name: each old module, and the one that holds its classes today.
_MOVED = {
    "geometry.triplets": "numerics.comparisons",
    "inspection.verdict": "diagnostics.verdict",
    "io.encoding": "storage.values",
    "posterior.predictive": "queries.distances",
    **dict.fromkeys(("numerics.triplets", "numerics.trials", "numerics.pools"), "numerics.comparisons"),
    **dict.fromkeys(("models.ordinal", "models.plackett_luce", "models.softmax"), "models.likelihoods"),
    "models.functions": "models.registry",
    "posterior.draws": "posterior.base",
    "posterior.downdated": "posterior.gaussian",
}
# Classes that only the upgrade of format 1 reads. No module of today may take one of these paths.
_OF_FORMAT_1 = {
    "geometry.space": ("WorkingSpace",),
    "labels.confusion": ("Confusion",),
    "labels.experts": ("ClassGaussians", "KernelRidge"),
    "labels.posterior": ("LabelPosterior",),
    "labels.predictor": ("ClassPredictor",),
    "posterior.predictive": ("Predictive",),
}
_RENAMED = {
    "estimators.base._Metric": "estimators.metric.RowMetric",
    "models.softmax.NearMean": "models.priors.NearMean",
}


def class_now(module: str, name: str) -> object:
    path = module.removeprefix("bayesdml.")
    if f"{path}.{name}" in _RENAMED:
        return imported(_RENAMED[f"{path}.{name}"])
    if name in _OF_FORMAT_1.get(path, ()):
        return imported("storage.old_formats.part_class")(name)
    if path not in _MOVED or name.startswith("__"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return imported(f"{_MOVED[path]}.{name}")


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> object:
        return class_now(self.__name__, name)


def alias_old_modules() -> None:
    for path in ("geometry", "inspection", "io", *_MOVED, *_OF_FORMAT_1):
        sys.modules.setdefault(f"bayesdml.{path}", _Alias(f"bayesdml.{path}")).__path__ = []
