"""Figure 3: learning curves of Algorithm 1 and LMNN on MNIST. Takes a minute.

python -m benchmarks.paper.figure3 --data FOLDER
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.neighbors import KNeighborsClassifier

from bayesdml.inference import Paper
from benchmarks.common import argument_parser, cached
from benchmarks.paper.drawing import STYLES, save
from benchmarks.paper.methods import PAPER, fit
from benchmarks.paper.protocol import mnist_split, three_nn

REPEATS, NOISE = 3, (0, 30)
# Triplets drawn by Algorithm 1, and LMNN's max_iter.
EFFORTS = {"PCA": (0,), "LMNN": (1, 2, 4, 8, 500), PAPER: (1_000, 3_000, 10_000, 30_000, 100_000, 300_000)}


def measure(folder: Path, name: str, effort: int, noise: int, repeat: int) -> dict:
    split = mnist_split(folder, repeat).flipped(noise, repeat)
    changes = {"inference": Paper(n_steps=effort)} if name == PAPER else {"max_iter": effort}
    found = fit(name, split, repeat, **changes)
    passes = 0 if found.model is None else found.model.n_iter_
    if name == PAPER:
        passes /= np.count_nonzero(found.model.problem_.triplets.weights)
    left_out = KNeighborsClassifier(3).fit(split.X @ found.components.T, split.y).predict(None)
    scores = three_nn(split, found.components)
    return {
        "passes": passes,
        "training error, %": 100 * np.mean(left_out != split.y),
        "test error, %": 100 - scores["given"],
        "test error with clean votes, %": 100 - scores["clean"],
    }


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    results = pd.DataFrame(
        {"method": name, "effort": effort, "noise": noise}
        | cached(
            "paper_figure3",
            f"{name} effort={effort} noise={noise} repeat={repeat}",
            partial(measure, folder, name, effort, noise, repeat),
        )
        for repeat in range(REPEATS)
        for noise in NOISE
        for name, efforts in EFFORTS.items()
        for effort in efforts
    )
    means = results.groupby(["noise", "method", "effort"]).mean()
    print(means.round(2).to_string())
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    for noise, panels in zip(NOISE, figure.subplots(2, 3, sharex=True), strict=True):
        for axes, score in zip(panels, means.columns.drop("passes"), strict=True):
            axes.axhline(means.loc[noise, "PCA"][score].item(), label="PCA", **STYLES["PCA"])
            for name in ("LMNN", PAPER):
                curve = means.loc[noise, name]
                axes.plot(curve.passes, curve[score], label=name, markersize=4, **STYLES[name])
            axes.set(xscale="log", ylabel=score, title=f"{noise}% flips")
            if noise == NOISE[-1]:
                axes.set_xlabel("passes over the triplets")
    save(figure, "learning")


if __name__ == "__main__":
    main()
