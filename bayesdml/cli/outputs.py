"""Checking, before any work, that a command's files can be written and that they replace only their like."""

import re
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bayesdml._files import check_replaceable
from bayesdml.app.tables.review import check_decisions
from bayesdml.app.tables.roles import CHANGE, DECISION
from bayesdml.features.table.messages import TableLog
from bayesdml.files.formats import sheet_with
from bayesdml.files.outputs import check_output, check_table_format, same_file
from bayesdml.storage.model_file import holds

_INPUTS = "table", "config", "answers", "model", "a", "b", "queries", "gallery"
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
    command, given = arguments.command, vars(arguments).get
    taken = {path: "an input" for path in map(given, _INPUTS) if path is not None}
    # For each option: what tells its earlier output, and what that is.
    kinds: dict[str, tuple[Callable[[Path], bool], str]] = {
        "output": (partial(_is_result, command), f"an earlier result of {command}"),
        "report": (_is_report, "an earlier report"),
        "corrected": (partial(_has_column, CHANGE, given("encoding")), "a corrected table"),
        "review": (partial(_has_column, DECISION, given("encoding")), "a review"),
    }
    if command == "fit":
        kinds["output"] = partial(holds, "model"), "a bayesdml model"
    for option, (is_own, kind) in kinds.items():
        if (path := given(option)) is None:
            continue
        # A review may replace the table itself, which `check_review` decides once that has been read.
        renews = option == "review" and same_file(path, arguments.table)
        check_output(path, {} if renews else taken)
        taken[path] = "another output"
        if command == "fit":
            _check_not_a_table(path, "a model", "model.npz")
        elif option == "report":
            _check_not_a_table(path, "a web page", "audit.html")
        else:
            check_table_format(path)
        if option in ("output", "report"):
            check_decisions(path, encoding=given("encoding"))
        if not arguments.force and not renews:
            check_replaceable(path, is_own, kind, "replace it with --force")


def _check_not_a_table(path: str, kind: str, example: str) -> None:
    """A table's name here is a slip."""
    if Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx", ".parquet", ".toml"):
        raise ValueError(f"Cannot write {path}: the output is {kind}. Give it a name such as {example}.")


def _has_column(name: str, encoding: str | None, path: Path) -> bool:
    return sheet_with(name, str(path), encoding, TableLog()) is not None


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
