"""Which of the arguments of `fit` make which kind of evidence."""

import inspect
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.evidence.base import Evidence, Study
from bayesdml.evidence.crowd import LongAnswers
from bayesdml.evidence.judgements import (
    OddOneOut,
    PairJudgements,
    QuadrupletJudgements,
    Rankings,
    TripletJudgements,
)
from bayesdml.evidence.labels import Labels
from bayesdml.evidence.matches import Matches
from bayesdml.evidence.numbers import Numbers, doubt_whole_numbers, is_continuous
from bayesdml.evidence.ratings import Ratings
from bayesdml.evidence.reading import as_tuples, find_names
from bayesdml.features.table.cells import as_text
from bayesdml.features.table.messages import TableLog

# By the argument that selects them.
JUDGEMENTS: dict[str, Any] = {
    "triplets": TripletJudgements,
    "quadruplets": QuadrupletJudgements,
    "similar": PairJudgements,
    "dissimilar": PairJudgements,
    "odd_one_out": OddOneOut,
    "rankings": Rankings,
    "pairs": Ratings,
    "ratings": Ratings,
}
# What y may be, by the value of `target`.
TARGETS: dict[str, Any] = {"classes": Labels, "continuous": Numbers}


def read_evidence(
    n_rows: int,
    fixed_rate: float | None,
    unlabeled: object,
    study: Study | None = None,
    target: str = "classes",
    /,
    **arguments: Any,
) -> Evidence:
    """Judgements number their people and levels as the `study` of an earlier fit did, if one is given."""
    given = {name: value for name, value in arguments.items() if value is not None}
    kind = next((name for name in (*JUDGEMENTS, "answers") if name in given), "y")
    if kind not in JUDGEMENTS and (misplaced := given.keys() & {"weights", "covariates", "people"}):
        raise ValueError(f"{min(misplaced)} go with judgements, and not with labels; leave them out.")
    if kind != "y" and target == "continuous":
        raise ValueError(f"target='continuous' speaks of y, but {kind} was given; leave it at 'auto'.")
    if given.keys() - {"weights"} == {"similar"}:
        return Matches.read(n_rows, **given)
    covariates, people = given.pop("covariates", {}), given.pop("people", None)
    of_rows = TARGETS[target_of(given.get("y"), target)].read if kind == "y" else Labels.read_answers
    read: Any = JUDGEMENTS[kind].read if kind in JUDGEMENTS else of_rows
    if unused := next((name for name in given if name not in inspect.signature(read).parameters), None):
        raise ValueError(f"Both {kind} and {unused} were given, but {unused} would be ignored; pass one.")
    if kind in JUDGEMENTS:
        return read(n_rows, **given).with_covariates(covariates).coded(people, study)
    evidence = read(n_rows, fixed_rate, unlabeled, **given)
    is_guess = kind == "y" and target == "auto" and evidence.scores_of_rows() is None
    if is_guess and evidence.labelling.classes.dtype.kind in "iuf":
        doubt_whole_numbers((codes := evidence.classes_of_rows())[codes >= 0], log := TableLog())
        log.report("y")
    return evidence


def target_of(y: Any, setting: str) -> str:
    """Return the name in `TARGETS` that the setting stands for. Without y, labels say that it is missing."""
    is_number = setting == "continuous" or (setting == "auto" and is_continuous(y))
    return "continuous" if is_number and y is not None else "classes"


def by_position(X: object, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `fit`, with arrays of positions wherever they name rows."""
    named: dict[str, Any] = {
        name: as_tuples(arguments[name])
        for name in JUDGEMENTS
        if name != "ratings" and arguments.get(name) is not None
    }
    if isinstance(answers := arguments.get("answers"), LongAnswers):
        named["rows"] = as_tuples(answers.rows)
    if isinstance(X, pd.DataFrame | pd.Series):
        named = _positions(X.index, named)
    if "rows" in named:
        named["answers"] = replace(answers, rows=named.pop("rows"))  # type: ignore[type-var]
    return arguments | named


def _positions(index: pd.Index, named: dict[str, np.ndarray]) -> dict[str, Any]:
    """Numbers may be positions or ids in the index. All arguments together take the one reading that fits."""
    cells = {name: each[~pd.isna(each)] for name, each in named.items()}
    numbers = [each for each in cells.values() if each.dtype.kind in "biuf"]
    is_numbers = len(numbers) == len(cells)
    if not cells or (is_numbers and index.equals(pd.RangeIndex(len(index)))):
        return named
    alone = np.flatnonzero(~index.duplicated(keep=False))
    found = {name: np.append(alone, -1)[find_names(index[alone], each)] for name, each in cells.items()}
    are_ids = all((each >= 0).all() for each in found.values())
    if is_numbers and all(((each >= 0) & (each < len(index)) & (each % 1 == 0)).all() for each in numbers):
        if are_ids and not all(np.array_equal(found[name], cells[name]) for name in cells):
            raise ValueError(
                f"The numbers in {' and '.join(named)} could be row positions, or ids in the index of X, "
                "which is not 0, 1, 2... For positions, pass X.reset_index(drop=True). For ids, pass them "
                "as text, with astype(str)."
            )
        return named
    positions = {}
    for name, given in named.items():
        positions[name] = np.full(given.shape, np.nan)
        positions[name][~pd.isna(given)] = found[name]
        if len(unknown := np.argwhere(positions[name] < 0)):
            item = given[tuple(unknown[0])]
            where = "twice" if find_names(index.unique(), np.array([item]))[0] >= 0 else "not"
            raise ValueError(
                f"{name}[{unknown[0, 0]}] holds {as_text(item)!r}, which is {where} in the index of X. Set "
                "the items' unique names as the index, or give integer row positions, from 0 to "
                f"{len(index) - 1}."
            )
    return positions
