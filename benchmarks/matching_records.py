"""Matching simulated records: with blank cells, beside the exact Bayes rule; and by mistyped names."""

import string
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import log_loss

from bayesdml import BLMNN
from benchmarks.common import cached, publish

N_SEEDS, BLANK, N_PAIRS = 3, 0.45, 2000
# The variance between identities in each column. Within one it is 1.
COLUMNS = {"5 sharp": [36.0] * 5, "8 unequal": [25.0, 16, 12, 6, 3, 0, 0, 0], "12 vague": [4.0] * 12}
N_TRAINED, N_ENROLLED, SLIP = 300, 1000, 0.1
# The numbers of first and of last names that people draw from.
NAMES = {"rare": (100_000, 100_000), "shared": (100, 500)}


def records(between: np.ndarray, n: int, each: int, blank: float, rng: np.random.Generator) -> pd.DataFrame:
    rows = (rng.normal(size=(n, len(between))) * np.sqrt(between)).repeat(each, axis=0)
    frame = pd.DataFrame(rows + rng.normal(size=rows.shape)).add_prefix("c")
    return frame.mask(rng.random(rows.shape) < blank)


def measure_blanks(columns: str, blank_in_training: float, seed: int) -> dict[str, float]:
    between, rng = np.array(COLUMNS[columns]), np.random.default_rng(seed)
    training = records(between, 150, 4, blank_in_training, rng)
    model = BLMNN(progress=False, random_state=seed).fit(training, np.arange(600) // 4)
    new = records(between, N_PAIRS, 2, BLANK, rng)
    A, B = pd.concat([new[::2]] * 2), pd.concat([new[1::2], new[3::2], new[1:2]])
    pull, is_same = between / (1 + between), np.arange(len(A)) < N_PAIRS
    exact = norm.logpdf(A, pull * B, np.sqrt(1 + pull)) - norm.logpdf(A, 0, np.sqrt(1 + between))
    return {
        "BLMNN": log_loss(is_same, model.prob_same(A, B, 0.5)),
        "exact Bayes rule": log_loss(is_same, expit(np.nansum(exact, axis=1))),
    }


def mistyped(name: str, rng: np.random.Generator) -> str:
    """Each letter may be dropped, doubled or replaced."""
    slips = (["", 2 * letter, rng.choice(list(string.ascii_lowercase))][rng.integers(3)] for letter in name)
    return "".join(
        slip if letter != " " and rng.random() < SLIP else letter
        for letter, slip in zip(name, slips, strict=True)
    )


def measure_names(kind: str, seed: int) -> dict[str, float]:
    rng, (n_first, n_last), n = np.random.default_rng(seed), NAMES[kind], N_TRAINED + N_ENROLLED

    def word(number: int) -> str:
        own = np.random.default_rng([seed, number])
        return "".join(
            own.choice(list("bdfghklmnprstvz")) + own.choice(list("aeiou")) for _ in range(own.integers(2, 5))
        )

    names = [
        f"{word(at // n_last)} {word(n_first + at % n_last)}" for at in rng.choice(n_first * n_last, n, False)
    ]
    training, enrolled, asked = (
        pd.DataFrame({"name": [mistyped(name, rng) for name in some]})
        for some in (np.repeat(names[:N_TRAINED], 3), names[N_TRAINED:], names[N_TRAINED:])
    )
    model = BLMNN(progress=False, random_state=seed).fit(training, np.arange(len(training)) // 3)
    found = model.gallery(enrolled).identify(asked, stranger_rate=0)
    tfidf = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 3)).fit(enrolled["name"])
    nearest = (tfidf.transform(asked["name"]) @ tfidf.transform(enrolled["name"]).T).toarray().argmax(axis=1)
    return {
        "BLMNN": 100 * np.mean(found["label"] == np.arange(N_ENROLLED)),
        "its mean proba": 100 * found["proba"].mean(),
        "character tf-idf": 100 * np.mean(nearest == np.arange(N_ENROLLED)),
    }


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)

    def mean(measure: Callable, *given: object) -> dict[str, float]:
        runs = [
            cached("matching_records", f"{given} {seed}", lambda s=seed: measure(*given, s))
            for seed in range(N_SEEDS)
        ]
        return pd.DataFrame(runs).mean().to_dict()

    blanks = [
        {"columns": columns, "blank in training": f"{blank:.0%}"} | mean(measure_blanks, columns, blank)
        for columns in COLUMNS
        for blank in (0.05, BLANK)
    ]
    publish("matching.md", "blanks", pd.DataFrame(blanks), 3)
    publish(
        "matching.md", "names", pd.DataFrame([{"names": kind} | mean(measure_names, kind) for kind in NAMES])
    )


if __name__ == "__main__":
    main()
