"""Fit one LMNN-like metric, and write the result over the input. Runs under the peers' interpreter too."""

import json
import sys
import time
import warnings

import numpy as np


def load(method):
    """Import a method, and return a function from (X, y) to its linear map. Peers use three targets."""
    if method == "pylmnn":
        from pylmnn import LargeMarginNearestNeighbor

        return lambda X, y: LargeMarginNearestNeighbor(n_neighbors=3, random_state=0).fit(X, y).components_
    if method == "metric-learn":
        from metric_learn import LMNN

        return lambda X, y: LMNN(n_neighbors=3, random_state=0).fit(X, y).components_
    if method == "mlpack":
        from mlpack import lmnn

        return lambda X, y: lmnn(input_=X.copy(), labels=y.copy(), k=3, optimizer="lbfgs", max_iterations=50)[
            "output"
        ]
    from bayesdml import BLMNN

    def whole_job(X, y):
        model = BLMNN().fit(X, y)
        model.predict_distance(X[0], X[1]).interval(0.9)
        if method == "whole job":
            model.diagnose()
            model.save(f"{sys.argv[1]}.model")
        return model.components_

    if method in ("calibrated", "whole job"):
        return whole_job
    # Triplets come in place of labels.
    return lambda X, y: (
        BLMNN(**json.loads(method)).fit(X, **{"y" if y.ndim == 1 else "triplets": y}).components_
    )


def main():
    path, method, repeats = sys.argv[1:]
    warnings.simplefilter("ignore", FutureWarning)
    data, fit, seconds = dict(np.load(path)), load(method), []
    for _ in range(1 + int(repeats)):
        start = time.perf_counter()
        components = fit(data["X"], data["y"])
        seconds.append(time.perf_counter() - start)
    np.savez(path, components=components, seconds=seconds)


if __name__ == "__main__":
    main()
