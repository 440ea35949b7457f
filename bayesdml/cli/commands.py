"""One function per command."""

import sys
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from bayesdml.app import answers, training
from bayesdml.app.audit import audit, choose_auditor, column_to_mend, save_corrected
from bayesdml.app.demo import run_demo
from bayesdml.app.report.page import save_report
from bayesdml.app.tables.review import check_review, save_review
from bayesdml.app.tables.roles import DECISION, ReadOptions
from bayesdml.app.tables.table import Table, read_labelled
from bayesdml.cli.console import say, show_columns
from bayesdml.cli.outputs import check_outputs
from bayesdml.estimators.base import Estimator
from bayesdml.features.columns import EncodedRows
from bayesdml.features.table.encoder import wants_raw_values
from bayesdml.features.table.messages import counted
from bayesdml.files import outputs
from bayesdml.storage import model_file, privacy

_WITH_ROWS = "It holds the rows, ids and labels, so treat it as a copy of the table."
_WITHOUT_ROWS = (
    "It holds no rows: it serves distance, transform and searches of a --gallery. To predict, or to search "
    "the training rows, fit with --keep-rows."
)


def run(arguments: Namespace) -> None:
    """Check the outputs before any work, then run the command and deliver its table."""
    check_outputs(arguments)
    commands = {"demo": _demo, "fit": _fit, "audit": _audit, "compare": _compare}
    if (result := commands.get(arguments.command, _query)(arguments)) is None:
        return
    if arguments.output is None:
        outputs.write_csv(result, sys.stdout.buffer)
    else:
        outputs.save_table(result, arguments.output)
        say(f"Wrote {arguments.output}.")


def _demo(arguments: Namespace) -> None:
    say("Fitting BLMNN to scikit-learn's handwritten digits...")
    print(*run_demo(), sep="\n")


def _fit(arguments: Namespace) -> None:
    model, table, X = _read_training(arguments, training.choose_estimator)
    if not arguments.keep_rows:
        model._check_settings_need_no_rows()
        if model.get_params().get("kernel") == "rbf":  # or the fit would be lost when it is saved
            raise privacy.refusal("its kernel's landmarks would be training rows")
    document = training.fit_table(model, table, X)._file_document(arguments.keep_rows)
    model_file.write(document, arguments.output)  # what may be replaced was settled with --force in mind
    _say_notes(model)
    rate = getattr(model, "noise_rate_", 0)
    noise = f" It takes {rate:.1%} of the {table.what_is_given} to be wrong." if rate else ""
    say(f"Saved {type(model).__name__} to {arguments.output}.{noise}")
    say(_WITH_ROWS if arguments.keep_rows else _WITHOUT_ROWS)


def _query(arguments: Namespace) -> pd.DataFrame:
    command, options = arguments.command, _options(arguments)
    if command in ("neighbors", "identify"):
        paths = arguments.model, arguments.queries, arguments.gallery
        search = answers.open_search(*paths, arguments.label, options)
        if command == "identify":
            return answers.identity_table(*search, arguments.stranger_rate)
        return answers.neighbour_table(*search, arguments.k, arguments.interval)
    model = answers.open_model(arguments.model)[0]
    if command == "distance":
        a, b = (answers.read_for(model, path, options) for path in (arguments.a, arguments.b))
        return answers.distance_table(model, a, b, arguments.interval)
    answer = answers.prediction_table if command == "predict" else answers.embedding_table
    return answer(model, *answers.read_for(model, arguments.table, options))


def _audit(arguments: Namespace) -> pd.DataFrame:
    auditor, table, X = _read_training(arguments, choose_auditor)
    outputs.check_table_format(arguments.output, len(table))
    if arguments.review is not None:
        check_review(table, arguments.review)
    if arguments.corrected is not None:
        mended = column_to_mend(table, arguments.label and ",".join(arguments.label), arguments.corrected)
    found = audit(auditor, table, X)
    metric, (lower, upper) = found.metric, found.metric.noise_rate_interval_
    _say_notes(metric)
    say(
        f"Suspects: {found.n_suspects:,} of {len(table):,} rows. The estimated share of wrong "
        f"{table.what_is_given} is {metric.noise_rate_:.1%} (90% interval: {lower:.1%} to {upper:.1%})."
    )
    # Files come first: whoever reads standard output may stop early.
    if arguments.review is not None:
        save_review(table, found.suggested, metric.mislabel_proba_, found.review_ranks, arguments.review)
        say(f"Wrote {arguments.review}. Type right labels under {DECISION}, then audit or fit that file.")
    if arguments.corrected is not None:
        n_changed = save_corrected(found, mended, arguments.corrected)
        say(f"Wrote {arguments.corrected}, with {counted(n_changed, 'label')} changed.")
    if arguments.report is not None:
        save_report(found, arguments.report, arguments.report_values)
        say(f"Wrote {arguments.report}.")
    return found.ranking()


def _compare(arguments: Namespace) -> pd.DataFrame:
    found = training.compare_table(*_read_training(arguments, training.choose_estimator), arguments.backends)
    if found.attrs["reference"] is not None:
        say(f"mean_error and width_ratio are relative to {found.attrs['reference']}.")
    return found.reset_index()


def _options(arguments: Namespace) -> ReadOptions:
    decimal = {"point": ".", "comma": ","}.get(arguments.decimal)
    return ReadOptions(arguments.id, arguments.ignore, arguments.sheet, arguments.encoding, decimal)


def _read_training(
    arguments: Namespace, choose: Callable[[str | None], Estimator]
) -> tuple[Estimator, Table, EncodedRows]:
    estimator = choose(arguments.config)  # once, since it may be a pipe
    types, marker = training.reading_settings(estimator)
    table = read_labelled(
        arguments.table,
        arguments.label and ",".join(arguments.label),
        replace(_options(arguments), types=[*types, *arguments.column_types], unlabeled=marker),
        trusted=arguments.trusted,
        keep_unlabeled=arguments.keep_unlabeled or marker is not None,
        groups=arguments.groups,
        answers=arguments.answers,
        answer_columns=arguments.answer_columns or (),
        target=estimator._target,
    )
    say(f"Read {table.describe()}.")
    X = table.encoded(wants_raw_values(estimator.get_params()))
    show_columns(X.columns.summary())
    return estimator, table, X


def _say_notes(model: Estimator) -> None:
    for note in training.notes_of(model):
        say(f"bayesdml: note: {note}")
