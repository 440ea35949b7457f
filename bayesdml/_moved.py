"""Module paths that pickles of earlier releases name, and where their classes are now."""

import sys
from types import ModuleType

from bayesdml._lazy import imported

# None stands for a class that only the upgrade of format 1 reads.
_MOVED: dict[str, dict[str, str | None]] = {
    "geometry": {},
    "geometry.space": {"WorkingSpace": None},
    "geometry.triplets": {"Triplets": "numerics.triplets.Triplets"},
    "inspection": {},
    "inspection.verdict": {"Verdict": "diagnostics.verdict.Verdict"},
    "io": {},
    "io.encoding": {"UnsavedFunction": "storage.values.UnsavedFunction"},
    # `labels` is a package today too, so none of its modules may take one of these four names.
    "labels.confusion": {"Confusion": None},
    "labels.experts": {"ClassGaussians": None, "KernelRidge": None},
    "labels.posterior": {"LabelPosterior": None},
    "labels.predictor": {"ClassPredictor": None},
    "posterior.predictive": {"MatrixPosterior": "queries.distances.MatrixPosterior", "Predictive": None},
}


class _Alias(ModuleType):
    def __getattr__(self, name: str) -> object:
        classes = _MOVED[self.__name__.removeprefix("bayesdml.")]
        if name not in classes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        home = classes[name]
        return imported(home) if home else imported("storage.format_1.part_class")(name)


def alias_old_modules() -> None:
    for path in _MOVED:
        sys.modules.setdefault(f"bayesdml.{path}", _Alias(f"bayesdml.{path}")).__path__ = []
