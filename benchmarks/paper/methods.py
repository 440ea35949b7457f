"""The methods that the tables compare, behind one call."""

import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from bayesdml.app.training import read_recipe
from benchmarks.common import ROOT
from benchmarks.ddml_protocol import fit_peer
from benchmarks.paper import comparators
from benchmarks.paper.protocol import Split, three_nn

PAPER, DEFAULT, CLASSIFIER = "BLMNN, Algorithm 1", "BLMNN, default", "BLMNNClassifier"
RECIPES = {
    "LMNN": "blmnn/lmnn",
    "wLMNN": "blmnn/wlmnn",
    "BLMNN(S)": "blmnn/sampling",
    "BLMNN, Algorithm 1, all-ones prior": "blmnn/paper_literal",
    PAPER: "blmnn/paper",
    DEFAULT: "blmnn_latent_labels/default",
    CLASSIFIER: "blmnn_latent_labels/classifier",
}
COMPARATORS = {
    "NCM": comparators.ncm,
    "GMML": comparators.gmml,
    "DML-eig": comparators.dml_eig,
    "LSSL": comparators.lssl,
    "L1-DML": comparators.l1_dml,
    "BML": comparators.bml,
    "RNCA": comparators.rnca,
}
_PEER_TIME_LIMIT = 3600


@dataclass(frozen=True, eq=False)
class Fit:
    components: comparators.Learned
    seconds: float  # of CPU
    warned: bool = False
    model: Any = None


def from_recipe(name: str, **changes: Any) -> Any:
    return read_recipe(ROOT / "models" / f"{RECIPES[name]}.toml").set_params(progress=False, **changes)


def fit(name: str, split: Split, seed: int, peer_python: Path | None = None, **changes: Any) -> Fit:
    """Learn a method's linear map from the split's given labels. `changes` override a recipe's settings."""
    X, y, model = split.X, split.y, None
    if name == "ITML":
        if peer_python is None:
            raise SystemExit("ITML runs in metric-learn's own environment: give --peer-python.")
        found = fit_peer(peer_python, "ITML_Supervised", X, y, _PEER_TIME_LIMIT)
        if found is None:
            raise SystemExit(f"ITML did not finish in {_PEER_TIME_LIMIT} s.")
        return Fit(found["components"], float(found["seconds"]))
    start = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        if name == "PCA":
            components = np.eye(X.shape[1])
        elif name == "NCA":
            components = NeighborhoodComponentsAnalysis(random_state=seed).fit(X, y).components_
        elif name in COMPARATORS:
            components = COMPARATORS[name](X, y, np.random.default_rng(seed))
        else:
            model = from_recipe(name, random_state=seed, **changes).fit(X, y)
            components = getattr(model, "metric_", model).components_
    warned = any(issubclass(warning.category, ConvergenceWarning) for warning in caught)
    return Fit(components, time.process_time() - start, warned, model)


def classify(name: str, split: Split, seed: int, peer_python: Path | None = None, **changes: Any) -> dict:
    """Return a method's 3-NN accuracies and fit time. One fit of the classifier gives the default's too."""
    if name != DEFAULT:
        found = fit(name, split, seed, peer_python, **changes)
        return three_nn(split, found.components) | {"seconds": found.seconds, "warned": found.warned}
    # Calibration leaves the metric as it is.
    found = fit(CLASSIFIER, split, seed, calibrate=False, **changes)
    scores = three_nn(split, found.components, inferred=found.model.metric_.inferred_labels_)
    scores["classifier"] = 100 * found.model.score(split.X_test, split.y_test)
    return scores | {"seconds": found.seconds, "warned": found.warned}
