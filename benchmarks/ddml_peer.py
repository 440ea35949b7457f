"""Fit one metric-learn estimator. Run by the DDML benchmarks in metric-learn's own environment."""

import json
import sys
import time
from pathlib import Path

import metric_learn
import numpy as np

if __name__ == "__main__":
    folder, name, params = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    rows = np.load(folder / "rows.npz")
    X, y = rows["X"], rows["y"]
    start = time.process_time()
    model = getattr(metric_learn, name)(random_state=0, **params).fit(X, y)
    seconds = time.process_time() - start
    np.savez(folder / "fit.npz", components=model.components_, seconds=seconds, n_iter=model.n_iter_)
