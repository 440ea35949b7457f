"""The audit's probabilities and corrections on whole real tables, as given and with wrong labels."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import average_precision_score

from bayesdml import BLMNN
from benchmarks.common import argument_parser, cached, publish
from benchmarks.small_tables import DEVELOPMENT, STARRED, load_table, with_errors
from benchmarks.tables import public_tables

PAGE, N_DRAWS, SURE = "audit.md", 5, 0.9
ERRORS = [(kind, rate) for kind in ("uniform", "pair", "one-way") for rate in (0.05, 0.2)]


def tables(folder: Path) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    yield "breast_cancer", X, y.to_numpy()
    for name, (frame, label) in public_tables(folder).items():
        if name in ("adult", "credit_data"):
            yield name, frame.drop(columns=label), np.unique(frame[label], return_inverse=True)[1]
    for name in (*DEVELOPMENT, *STARRED):
        yield name, *load_table(folder, name)


def measure(X: pd.DataFrame, y: np.ndarray, kind: str, rate: float, draw: int) -> dict[str, float]:
    given = with_errors(y, kind, rate, draw)
    model = BLMNN("map", random_state=draw).fit(X, given)
    proba, flipped, (lower, upper) = model.mislabel_proba_, given != y, model.noise_rate_interval_
    top = np.argsort(-proba)[: len(y) // 10]
    return {
        "AP": average_precision_score(flipped, proba) if rate else np.nan,
        "claim": proba[top].mean(),
        "flipped": flipped[top].mean(),
        "left": 100 * np.sum(model.inferred_labels_ != y) / (flipped.sum() if rate else len(y)),
        "sure": np.sum(proba > SURE),
        "sure and flipped": flipped[proba > SURE].sum(),
        "rate": model.noise_rate_,
        "holds": float(lower <= flipped.mean() <= upper),
    }


def runs(folder: Path) -> Iterator[dict[str, object]]:
    for name, X, y in tables(folder):
        of_set = {
            "sets": "starred" if name in STARRED else "development",
            "set": name,
            "classes": y.max() + 1,
        }
        for kind, rate in [("none", 0.0), *ERRORS]:
            # Between two classes, pair flips are the uniform ones.
            same = "uniform" if kind == "pair" and y.max() == 1 else kind
            for draw in range(N_DRAWS if rate else 1):
                found = cached(
                    "audit", f"{name} {same} {rate} {draw}", partial(measure, X, y, same, rate, draw)
                )
                yield of_set | {"errors": f"{rate:.0%} {kind}" if rate else kind} | found


def worst(draws: pd.DataFrame, column: str, digits: int, sign: int = 1) -> dict[str, str]:
    """The set whose mean is largest, and the largest single draw; or with a `sign` of -1, the smallest."""
    by_set = (sign * draws[column]).groupby(draws["set"])
    found = {"worst set": by_set.mean(), "worst draw": by_set.max()}
    return {title: f"{sign * each.max():.{digits}f} {each.idxmax()}" for title, each in found.items()}


def claims(draws: pd.DataFrame) -> dict[str, object]:
    gaps = draws.assign(gap=draws["claim"] - draws["flipped"])
    of_sets, single = gaps.groupby("set")["gap"].mean(), gaps.loc[gaps["gap"].abs().idxmax()]
    furthest = of_sets.abs().idxmax()
    return {
        "claim": draws["claim"].mean(),
        "flipped": draws["flipped"].mean(),
        "gap": of_sets.abs().mean(),
        "worst set": f"{of_sets[furthest]:+.2f} {furthest}",
        "worst draw": f"{single['gap']:+.2f} {single['set']}",
    }


def left(draws: pd.DataFrame) -> dict[str, object]:
    return {"mean": draws["left"].mean()} | worst(draws, "left", 1)


def ranking(draws: pd.DataFrame) -> dict[str, object]:
    return {"AP": draws["AP"].mean()} | worst(draws, "AP", 2, -1)


def sure(draws: pd.DataFrame) -> dict[str, object]:
    means = draws.groupby("set")[["sure", "sure and flipped"]].mean()
    record = {"sure suspects": round(means["sure"].sum()), "mean noise_rate_": draws["rate"].mean()}
    if draws["AP"].isna().all():
        return record | {"flipped": np.nan, "worst set": "", "interval holds": np.nan}
    # A set with fewer than five sure suspects a draw says little of their precision.
    shares = (means["sure and flipped"] / means["sure"])[means["sure"] >= 5]
    return record | {
        "flipped": means["sure and flipped"].sum() / means["sure"].sum(),
        "worst set": f"{shares.min():.2f} {shares.idxmin()}" if len(shares) else "",
        "interval holds": draws["holds"].mean(),
    }


def each_set(draws: pd.DataFrame) -> dict[str, object]:
    few, many = (draws[draws["errors"] == f"{rate} uniform"] for rate in ("5%", "20%"))
    record = {"classes": draws["classes"].iloc[0], "AP, 5%": few["AP"].mean()}
    record |= {title: many[title].mean() for title in ("AP", "claim", "flipped")}
    return record | {"sure": round(many["sure"].mean()), "left, %": round(many["left"].mean())}


def main() -> None:
    folder = argument_parser(__doc__).parse_args().data
    warnings.simplefilter("ignore")
    table = pd.DataFrame(runs(folder))
    table["set"] = table["set"].where(table["sets"] != "starred", table["set"] + " *")
    noisy = table[table["errors"] != "none"]
    two_classes = noisy[(noisy["classes"] == 2) & ~noisy["errors"].str.contains("pair")]
    for name, summary, draws, keys, digits in (
        ("two classes", claims, two_classes, ["sets", "errors"], 2),
        ("more classes", claims, noisy[noisy["classes"] > 2], ["sets", "errors"], 2),
        ("left", left, table, ["sets", "errors"], 1),
        ("ranking", ranking, noisy, ["sets", "errors"], 2),
        ("sure", sure, table, ["sets", "errors"], 2),
        ("sets", each_set, table, ["set"], 2),
    ):
        groups = draws.groupby(keys, sort=False)
        records = [dict(zip(keys, key, strict=True)) | summary(group) for key, group in groups]
        publish(PAGE, name, pd.DataFrame(records), digits)


if __name__ == "__main__":
    main()
