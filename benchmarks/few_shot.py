"""A few texts of each of many classes, or their embeddings: the classifier beside a logistic probe."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize

from bayesdml import BLMNNClassifier
from bayesdml.evaluation import flip_labels
from benchmarks.common import argument_parser, cached, load_set, publish, rows_per_class

SETS, SHOTS, RATES, SEEDS = ("banking77", "clinc150"), (5, 10, 20), (0.0, 0.2), (0, 1)
METHODS = {
    "probe": lambda: GridSearchCV(LogisticRegression(max_iter=300), {"alpha": [1, 0.1, 0.01]}, cv=KFold(3)),
    "BLMNNClassifier": lambda: BLMNNClassifier(calibrate=False),
}


def accuracy(folder: Path, name: str, shots: int, rate: float, seed: int, method: str) -> float:
    data = load_set(folder, name)
    rows = rows_per_class(data["y_train"], shots, seed)
    y = flip_labels(data["y_train"][rows], rate, random_state=seed)
    model = METHODS[method]().fit(normalize(data["X_train"][rows]), y)
    return 100 * model.score(normalize(data["X_test"]), data["y_test"])


def from_text(folder: Path, name: str, seed: int) -> dict[str, float]:
    """Ten rows a class, given as the texts themselves."""
    data = load_set(folder, name)
    rows = rows_per_class(data["y_train"], 10, seed)
    train, test = (np.char.decode(each) for each in (data["text_train"][rows], data["text_test"]))
    probes = {
        "tf-idf probe, words": TfidfVectorizer(sublinear_tf=True),
        "tf-idf probe, characters": TfidfVectorizer(
            analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True
        ),
    }
    models = {title: make_pipeline(each, LogisticRegression(alpha=0.01)) for title, each in probes.items()}
    as_column = FunctionTransformer(lambda texts: pd.DataFrame({"text": texts}))
    models["BLMNNClassifier"] = make_pipeline(as_column, METHODS["BLMNNClassifier"]())
    y, y_test = data["y_train"][rows], data["y_test"]
    return {title: 100 * model.fit(train, y).score(test, y_test) for title, model in models.items()}


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    records = []
    for name in SETS:
        found = [cached("few_shot", f"text {name} {s}", partial(from_text, folder, name, s)) for s in SEEDS]
        records.append({"set": name} | pd.DataFrame(found).mean().to_dict())
    publish("embeddings.md", "text", pd.DataFrame(records))
    records = []
    for name, shots in ((name, shots) for name in SETS for shots in SHOTS):
        record: dict[str, object] = {"set": name, "rows a class": shots}
        for rate, method in ((rate, method) for rate in RATES for method in METHODS):
            runs = [(name, shots, rate, seed, method) for seed in SEEDS]
            found = [cached("few_shot", str(run[::-1]), partial(accuracy, folder, *run)) for run in runs]
            record[f"{method}, {rate:.0%} flips" if rate else method] = np.mean(found)
        records.append(record)
    publish("embeddings.md", "few-shot", pd.DataFrame(records))


if __name__ == "__main__":
    main()
