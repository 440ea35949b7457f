"""Time one LMNN-like fit twice in a new process, and print JSON. Runs under the peers' interpreter too."""

import json
import sys
import time
import warnings

import numpy as np
from sklearn.neighbors import KNeighborsClassifier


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

    return lambda X, y: BLMNN(**json.loads(method)).fit(X, y).components_


def main():
    path, method, labels, repeats = sys.argv[1:]
    warnings.simplefilter("ignore", FutureWarning)
    data, start = dict(np.load(path)), time.perf_counter()
    fit = load(method)
    imported, seconds = time.perf_counter() - start, []
    for _ in range(1 + int(repeats)):
        start = time.perf_counter()
        components = fit(data["X"], data[labels])
        seconds.append(time.perf_counter() - start)
    vote = KNeighborsClassifier(3).fit(data["X"] @ components.T, data["clean"])
    accuracy = 100 * vote.score(data["X_test"] @ components.T, data["y_test"])
    repeated = float(np.median(seconds[1:])) if seconds[1:] else float("nan")
    print(json.dumps({"import": imported, "first fit": seconds[0], "repeated": repeated, "3-NN": accuracy}))


if __name__ == "__main__":
    main()
