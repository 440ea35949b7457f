"""Checking, before any work, that a command's files can be written and that they replace only their like."""

import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bayesdml._files import check_replaceable
from bayesdml.app.tables import review
from bayesdml.app.tables.roles import CHANGE, DECISION
from bayesdml.features.table.messages import TableLog
from bayesdml.files import outputs
from bayesdml.files.formats import sheet_with

_INPUTS = "table", "config", "answers", "model", "a", "b", "queries", "gallery"
_FORCE = "replace it with --force"
# For each command: a column that its result always has, and all those that it may have.
_RESULTS = {
    "distance": ("row_b", r"(row|id)_[ab]|(squared_)?distance(_lower|_upper|_std)?"),
    "neighbors": (
        "neighbor_row",
        r"row|id|predicted_label|rank|neighbor_(row|id|proba|(given_|suggested_)?label)|distance(_lower|_upper)?",
    ),
    "identify": ("unknown_proba", r"row|id|label|(unknown_)?proba"),
    "predict": ("predicted_proba", r"row|id|predicted_(label|proba)"),
    "transform": ("component_0", r"row|id|component_\d+"),
    "audit": ("given_label", r"row|id|(given|suggested)_label|(mislabel|suggested)_proba|review_rank"),
    "compare": (
        "width_ratio",
        r"backend|(compile_|run_)?seconds|accuracy|log_loss(_se)?|mean_error|width_ratio|r_hat|"
        r"ess(_per_second)?|divergences|pareto_k|problems|(other_)?model",
    ),
}


def check_outputs(arguments: Namespace) -> None:
    """--force lifts only the last check. Inputs, read-only files and reviewers' decisions always stay."""
    given = vars(arguments).get
    output, report, corrected, reviewed = map(given, ("output", "report", "corrected", "review"))
    outputs.check_outputs([output, report, corrected], map(given, _INPUTS))
    # A review may replace the table itself, which `check_review` decides once that has been read.
    others = [name for name in (given("config"), given("answers")) if name != given("table")]
    outputs.check_outputs([output, report, corrected, reviewed], others)
    if arguments.command == "fit":
        outputs.check_not_a_table(arguments.output, "a model", "model.npz")
    else:
        outputs.check_table_format(output)
    if report is not None:
        outputs.check_not_a_table(report, "a web page", "audit.html")
    for path in (output, report):
        review.check_decisions(path, encoding=given("encoding"))
    if not given("force"):
        _check_replace_their_like(arguments)


def _check_replace_their_like(arguments: Namespace) -> None:
    command, given = arguments.command, vars(arguments).get

    def has_column(name: str, path: Path) -> bool:
        return sheet_with(name, str(path), given("encoding"), TableLog()) is not None

    kinds: dict[str, tuple[Callable[[Path], bool], str]] = {
        "output": (partial(_is_result, command), f"an earlier result of {command}"),
        "report": (_is_report, "an earlier report"),
        "corrected": (partial(has_column, CHANGE), "a corrected table"),
        "review": (partial(has_column, DECISION), "a review"),
    }
    if command == "fit":
        from bayesdml.storage.model_file import holds

        kinds["output"] = partial(holds, "model"), "a bayesdml model"
    for option, (is_own, kind) in kinds.items():
        if (path := given(option)) is not None and not outputs.same_file(
            Path(path), Path(given("table") or "")
        ):
            check_replaceable(path, is_own, kind, _FORCE)


def _is_result(command: str, path: Path) -> bool:
    """A result to which someone has added a column, a title or a sheet is theirs."""
    (column, pattern), remarks = _RESULTS[command], TableLog()
    sheet = sheet_with(column, str(path), "utf-8", remarks)
    if sheet is None or sheet.has_other_sheets or remarks:
        return False
    return all(re.fullmatch(pattern, name) for name in sheet.names)


def _is_report(path: Path) -> bool:
    content = path.read_bytes()
    return content.startswith(b"<!DOCTYPE html>") and b"\n<footer>Written by bayesdml " in content
