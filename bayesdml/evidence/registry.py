"""Which of the arguments of `fit` make which kind of evidence."""

import inspect
from typing import Any

import numpy as np
import pandas as pd

from bayesdml.evidence.base import Evidence, Study
from bayesdml.evidence.judgements import (
    OddOneOut,
    PairJudgements,
    QuadrupletJudgements,
    Rankings,
    Ratings,
    TripletJudgements,
)
from bayesdml.evidence.labels import Labels
from bayesdml.evidence.matches import Matches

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


def read_evidence(
    n_rows: int, fixed_rate: float | None, unlabeled: object, study: Study | None = None, /, **arguments: Any
) -> Evidence:
    """Judgements number their people and levels as the `study` of an earlier fit did, if one is given."""
    given = {name: value for name, value in arguments.items() if value is not None}
    kind = next((name for name in (*JUDGEMENTS, "answers") if name in given), "y")
    if kind not in JUDGEMENTS and (misplaced := given.keys() & {"weights", "covariates", "people"}):
        raise ValueError(f"{min(misplaced)} go with judgements, and not with labels; leave them out.")
    if given.keys() - {"weights"} == {"similar"}:
        return Matches.read(n_rows, **given)
    covariates, people = given.pop("covariates", {}), given.pop("people", None)
    read: Any = (
        JUDGEMENTS[kind].read if kind in JUDGEMENTS else Labels.read if kind == "y" else Labels.read_answers
    )
    if unused := next((name for name in given if name not in inspect.signature(read).parameters), None):
        raise ValueError(f"Both {kind} and {unused} were given, but {unused} would be ignored; pass one.")
    if kind not in JUDGEMENTS:
        return read(n_rows, fixed_rate, unlabeled, **given)
    return read(n_rows, **given).with_covariates(covariates).coded(people, study)


def by_position(X: object, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `fit`, with positions where judgements name rows by a frame's index."""
    if not isinstance(X, pd.DataFrame):
        return arguments
    tuples = {name: arguments.get(name) for name in JUDGEMENTS if name != "ratings"}
    return arguments | {name: _positions(X.index, name, v) for name, v in tuples.items() if v is not None}


def _positions(index: pd.Index, name: str, given: Any) -> Any:
    names = np.asarray(given)
    is_numbers = pd.api.types.infer_dtype(names.ravel()) in ("integer", "floating", "boolean")
    if names.ndim != 2 or (is_numbers and not names.dtype.kind == index.dtype.kind == "f"):
        return given
    if not index.is_unique:
        raise ValueError(
            f"{name} names rows by the index of X, but {index[index.duplicated()][0]!r} is there twice. Make "
            "the index unique, or give row positions."
        )
    positions = index.get_indexer(names.ravel()).reshape(names.shape)
    if (positions < 0).any():
        row, column = np.argwhere(positions < 0)[0]
        raise ValueError(
            f"{name}[{row}] holds {names[row].tolist()[column]!r}, which is not in the index of X. Set the "
            "items' names as the index, or give integer row positions."
        )
    return positions
