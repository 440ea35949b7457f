"""A few rows of each of many classes of text embeddings: the classifier beside a logistic probe."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.preprocessing import normalize

from bayesdml import BLMNNClassifier
from bayesdml.evaluation import flip_labels
from benchmarks.common import argument_parser, cached, load_set, publish, rows_per_class

SETS, SHOTS, RATES, SEEDS = ("banking77", "clinc150"), (5, 10, 20), (0.0, 0.2), (0, 1)
METHODS = {
    "probe": lambda: GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 10, 100]}, cv=KFold(3)),
    "BLMNNClassifier": lambda: BLMNNClassifier(calibrate=False),
}


def accuracy(folder: Path, name: str, shots: int, rate: float, seed: int, method: str) -> float:
    data = load_set(folder, name)
    rows = rows_per_class(data["y_train"], shots, seed)
    y = flip_labels(data["y_train"][rows], rate, random_state=seed)
    model = METHODS[method]().fit(normalize(data["X_train"][rows]), y)
    return 100 * model.score(normalize(data["X_test"]), data["y_test"])


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore", FutureWarning)
    records = []
    for name, shots in ((name, shots) for name in SETS for shots in SHOTS):
        record: dict[str, object] = {"set": name, "rows a class": shots}
        for rate, method in ((rate, method) for rate in RATES for method in METHODS):
            runs = [(name, shots, rate, seed, method) for seed in SEEDS]
            found = [cached("few_shot", str(run[::-1]), partial(accuracy, folder, *run)) for run in runs]
            record[f"{method}, {rate:.0%} flips" if rate else method] = np.mean(found)
        records.append(record)
    publish("labels.md", "few-shot", pd.DataFrame(records))


if __name__ == "__main__":
    main()
