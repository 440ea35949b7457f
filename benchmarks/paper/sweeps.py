"""Figures 4 to 7 on MNIST: training size, dimension, prior variance, small noise. Up to two minutes each.

python -m benchmarks.paper.sweeps --data FOLDER --figure 4
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import argument_parser, cached
from benchmarks.paper.drawing import STYLES, save
from benchmarks.paper.methods import DEFAULT, PAPER, classify
from benchmarks.paper.protocol import N_DIMS, ROWS_PER_CLASS, mnist_split

REPEATS = 3


class Sweep(NamedTuple):
    setting: str
    axis_label: str
    values: tuple[float, ...]
    methods: tuple[str, ...] = ("PCA", "LMNN", PAPER, DEFAULT)


SWEEPS = {
    4: Sweep("size", "training rows (30% flips)", (100, 200, 400, 600, 800, 1000)),
    5: Sweep("dimension", "principal components (30% flips)", (20, 40, 60, 80, 100, 120)),
    6: Sweep(
        "prior", "prior variance (30% flips)", (1e-4, 1e-3, 0.01, 0.1, 1, 10, 100), ("PCA", PAPER, DEFAULT)
    ),
    7: Sweep("noise", "flipped labels, %", (2, 4, 8, 12, 16, 20)),
}


def measure(folder: Path, name: str, setting: str, value: float, repeat: int) -> dict:
    at = {"size": 10 * ROWS_PER_CLASS, "dimension": N_DIMS, "noise": 30} | {setting: value}
    split = mnist_split(folder, repeat, at["size"] // 10, at["dimension"]).flipped(at["noise"], repeat)
    changes: dict = {"prior_variance": value} if setting == "prior" else {}
    return classify(name, split, repeat, max_dims=at["dimension"], **changes)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--figure", type=int, choices=SWEEPS, required=True)
    parser.add_argument("--only", nargs="+", choices=STYLES, help="measure these, and draw nothing")
    args = parser.parse_args()
    sweep = SWEEPS[args.figure]
    results = pd.DataFrame(
        {"method": name, "value": value}
        | cached(
            f"paper_figure{args.figure}",
            f"{name} {sweep.setting}={value} repeat={repeat}",
            partial(measure, args.data, name, sweep.setting, value, repeat),
        )
        for repeat in range(REPEATS)
        for value in sweep.values
        for name in args.only or sweep.methods
    )
    if args.only:
        return
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    for axes, vote in zip(figure.subplots(1, 2), ("given", "clean"), strict=True):
        scores = results.groupby(["method", "value"])[vote].agg(["mean", "std"])
        print(f"\n{vote} labels\n{scores['mean'].unstack().round(1).to_string()}")
        for name in sweep.methods:
            mean, sd = scores.loc[name, "mean"], scores.loc[name, "std"]
            axes.plot(mean, label=name, markersize=4, **STYLES[name])
            axes.fill_between(mean.index, mean - sd, mean + sd, color=STYLES[name]["color"], alpha=0.12, lw=0)
        axes.set(xlabel=sweep.axis_label, ylabel="3-NN accuracy, %", title=f"vote with the {vote} labels")
        axes.set_xscale("log" if sweep.setting == "prior" else "linear")
    save(figure, sweep.setting)


if __name__ == "__main__":
    main()
