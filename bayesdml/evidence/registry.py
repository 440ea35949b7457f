"""Which of the arguments of `fit` make which kind of evidence."""

import inspect
from typing import Any

from bayesdml.evidence.base import Evidence
from bayesdml.evidence.labels import Labels
from bayesdml.evidence.matches import Matches
from bayesdml.evidence.two_way import PairJudgements, QuadrupletJudgements, TripletJudgements

# By the argument that selects them.
JUDGEMENTS: dict[str, Any] = {
    "triplets": TripletJudgements,
    "quadruplets": QuadrupletJudgements,
    "similar": PairJudgements,
    "dissimilar": PairJudgements,
}


def read_evidence(n_rows: int, fixed_rate: float | None, unlabeled: object, **arguments: Any) -> Evidence:
    given = {name: value for name, value in arguments.items() if value is not None}
    kind = next((name for name in (*JUDGEMENTS, "answers") if name in given), "y")
    if kind not in JUDGEMENTS and (misplaced := given.keys() & {"weights", "covariates"}):
        raise ValueError(f"{min(misplaced)} go with judgements, and not with labels; leave them out.")
    if given.keys() - {"weights"} == {"similar"}:
        return Matches.read(n_rows, **given)
    covariates = given.pop("covariates", {})
    read: Any = (
        JUDGEMENTS[kind].read if kind in JUDGEMENTS else Labels.read if kind == "y" else Labels.read_answers
    )
    if unused := next((name for name in given if name not in inspect.signature(read).parameters), None):
        raise ValueError(f"Both {kind} and {unused} were given, but {unused} would be ignored; pass one.")
    if kind not in JUDGEMENTS:
        return read(n_rows, fixed_rate, unlabeled, **given)
    return read(n_rows, **given).with_covariates(covariates)
