"""The constructor that BLMNN and BLMNNClassifier share, and the way from `fit`'s arguments to a `Fit`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from bayesdml._checks import as_generator, check_choice, check_flag, is_auto
from bayesdml._findings import Finding, announce
from bayesdml._types import Features, RandomState, TableLike
from bayesdml.diagnostics.verdict import check_answers, check_room
from bayesdml.estimators.base import Estimator
from bayesdml.estimators.validation import read_training
from bayesdml.evidence.base import Evidence
from bayesdml.evidence.reading import read_groups
from bayesdml.evidence.registry import TARGETS, by_position, read_evidence
from bayesdml.features.columns import EncodedRows
from bayesdml.fitting.advice import lost_spread
from bayesdml.fitting.result import Fit
from bayesdml.fitting.settings import LikelihoodSetting, PriorSetting, Settings
from bayesdml.fitting.stages import fit_together
from bayesdml.inference.base import Backend
from bayesdml.numerics import index


@dataclass(eq=False, repr=False)
class BLMNNSettings(Estimator):
    inference: str | Backend = "laplace"
    _: KW_ONLY
    label_noise: str | float | None = "auto"
    calibrate: bool = True
    n_components: int | None = None
    max_dims: int | str | None = "auto"
    column_scaling: str = "auto"
    n_targets: int = 10
    n_impostors: int = 10
    drop_satisfied: bool = False
    triplet_weight: str | float = "auto"
    prior_mean: str | float | np.ndarray = "auto"
    prior_variance: float | str = "auto"
    unlabeled: object = "auto"
    warm_start: bool = False
    progress: bool = True
    random_state: RandomState = 0
    kernel: str | None = "auto"
    column_types: Mapping[str, str] | None = None
    prior: PriorSetting = "auto"
    likelihood: LikelihoodSetting = "auto"
    target: str = "auto"

    def _checked_settings(self) -> Settings:
        settings = Settings(**{field.name: getattr(self, field.name) for field in fields(Settings)})
        settings.check()
        check_flag("warm_start", self.warm_start)
        check_choice("target", self.target, ("auto", *TARGETS))
        return settings

    def _read(self, X: TableLike, **arguments: Any) -> tuple[Features, Evidence]:
        """Return the checked rows and evidence, for those who fit on parts of them."""
        settings = self._checked_settings()
        table, evidence = _read_input(self, settings, X, arguments)
        announce(table.findings)
        settings.resolved(table.features, evidence)
        return table.features, evidence


def _read_input(
    estimator: Estimator, settings: Settings, X: TableLike, arguments: dict[str, Any]
) -> tuple[EncodedRows, Evidence]:
    arguments = by_position(X, arguments)
    table = read_training(estimator, X, *map(arguments.get, ("y", "answers", "similar")))
    evidence = read_evidence(
        len(table), settings.fixed_rate, estimator._unlabeled, None, estimator._target, **arguments
    )
    if (encoder := table.columns.encoder) is not None:
        evidence = evidence.in_table(read_groups(table.groups, len(table)), encoder.is_giveaway)
    return table, evidence


_NO_WARM_START = Finding(
    "warning", "warm_start has no effect with kernel='rbf', whose features are new in each fit; leave it out."
)


@contextmanager
def learning(
    estimator: Estimator, settings: Settings, X: TableLike, groups: ArrayLike | None, **arguments: Any
) -> Iterator[Fit]:
    """Yield the fit for the estimator to adopt, then warn. If anything fails, the last fit is put back."""
    options = vars(estimator)
    rng = as_generator(options["random_state"])
    before = options.get("_columns_") if options.get("warm_start") else None
    start = None if before is None else estimator._result().warm_start
    with estimator._all_or_nothing():
        table, evidence = _read_input(estimator, settings, X, arguments)
        rows, of_columns = table.features, table.findings
        if before is not None and not (before.are_plain and estimator._columns_.are_plain):
            # A new level or word changes what the encoded columns mean.
            old, new = (np.asarray(each.encoded_names) for each in (before, estimator._columns_))
            start = start if np.array_equal(old, new) else None
        plan = settings.resolved(rows, evidence)
        if start is not None and plan.kernel.makes_features:
            start, of_columns = None, (*of_columns, _NO_WARM_START)
        if start is not None and start.axes.shape[1] != rows.shape[1]:
            raise ValueError(
                f"warm_start needs the same features as the last fit, which had {start.axes.shape[1]}; "
                f"X has {rows.shape[1]}. Set warm_start=False."
            )
        early = [Finding("warning", index.NO_FAISS)] if index.lacks_faiss(rows.shape[0]) else []
        announce(early)  # before the slow search, which the user may rather stop
        evidence = evidence.for_classifier() if is_classifier(estimator) else evidence
        fit = fit_together(plan, rows, evidence, rng, start, read_groups(groups, len(table)))
        # Other evidence is calibrated unless the user declines, and then `diagnose` alone tells of this.
        advice = check_answers(fit) + (check_room(fit) if evidence.is_independent else ())
        if is_auto(settings.max_dims) and estimator._columns_.are_plain:
            advice = lost_spread(rows, fit) + advice
        findings = (*of_columns, *(each._replace(kind="note") for each in early), *fit.findings, *advice)
        yield replace(fit, findings=findings, seen=table.seen)
        announce(findings)
