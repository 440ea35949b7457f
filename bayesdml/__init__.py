"""Bayesian distance metric learning from noisy labels, with an error bar on every distance."""

from typing import TYPE_CHECKING

from bayesdml._forks import watch_forks
from bayesdml._lazy import lazy_names
from bayesdml._version import __version__ as __version__
from bayesdml.storage.moved import alias_old_modules

_HOMES = {
    "BLMNN": "estimators.blmnn",
    "BLMNNClassifier": "estimators.classifier",
    "DDML": "estimators.ddml",
    "LMNN": "estimators.lmnn",
    "LongAnswers": "evidence.crowd",
    "compare_inference": "estimators.comparison",
    "load": "estimators.loading",
}
__all__ = ["BLMNN", "DDML", "LMNN", "BLMNNClassifier", "LongAnswers", "compare_inference", "load"]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
alias_old_modules()
watch_forks()

if TYPE_CHECKING:
    from bayesdml.estimators.blmnn import BLMNN
    from bayesdml.estimators.classifier import BLMNNClassifier
    from bayesdml.estimators.comparison import compare_inference
    from bayesdml.estimators.ddml import DDML
    from bayesdml.estimators.lmnn import LMNN
    from bayesdml.estimators.loading import load
    from bayesdml.evidence.crowd import LongAnswers
