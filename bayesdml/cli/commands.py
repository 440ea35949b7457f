"""One function per command. Each imports what it needs, so that a mistake is named before JAX has loaded."""

import sys
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from bayesdml.app.tables import review
from bayesdml.app.tables.decisions import DECISION
from bayesdml.app.tables.table import ReadOptions, Table, read_labelled
from bayesdml.app.training import (
    choose_estimator,
    compare_table,
    fit_table,
    notes_of,
    recipe_types,
    survey_columns,
)
from bayesdml.cli.console import say, show_columns
from bayesdml.files import outputs

if TYPE_CHECKING:
    from bayesdml.app.searches import Enrolled
    from bayesdml.estimators.base import Estimator


def demo(arguments: Namespace) -> None:
    say("Fitting BLMNN to scikit-learn's handwritten digits...")
    from bayesdml.app.demo import FLIPPED, INTERVAL, run_demo

    found = run_demo()
    print(f"{found.n_train:,} training digits, with {FLIPPED:.0%} of their labels flipped at random.")
    print(f"\nAccuracy on {found.n_test:,} other digits")
    for method, accuracy in found.accuracies.items():
        print(f"  {method:<54}{accuracy:6.1%}")
    print("\nWrong labels")
    print(f"  {found.n_flagged} flagged, among them {found.n_caught} of the {found.n_wrong} flipped")
    print(f"\nDistances between test digits, with {INTERVAL:.0%} intervals")
    for pair in found.distances.itertuples():
        print(f"  {pair.a} to {pair.b}  {pair.distance:5.2f}  [{pair.lower:.2f}, {pair.upper:.2f}]")


def fit(arguments: Namespace) -> None:
    outputs.check_outputs([arguments.output], [arguments.table, arguments.config, arguments.answers])
    outputs.check_model_name(arguments.output)
    table = _training_table(arguments)
    model = fit_table(choose_estimator(arguments.config), table)
    model.save(arguments.output)
    _say_notes(model)
    rate = getattr(model, "noise_rate_", 0)
    noise = f" It takes {rate:.1%} of the {_given(table)} to be wrong." if rate else ""
    say(f"Saved {type(model).__name__} to {arguments.output}.{noise}")


def distance(arguments: Namespace) -> None:
    _check_output(arguments, arguments.model, arguments.a, arguments.b)
    from bayesdml.app.answers import distance_table, open_model, read_for

    model = open_model(arguments.model)[0]
    a, b = (read_for(model, path, _options(arguments)) for path in (arguments.a, arguments.b))
    _deliver(distance_table(model, a, b, arguments.interval), arguments.output)


def neighbors(arguments: Namespace) -> None:
    _check_output(arguments, arguments.model, arguments.queries, arguments.gallery)
    from bayesdml.app.searches import neighbour_table

    _deliver(neighbour_table(*_search(arguments), arguments.k, arguments.interval), arguments.output)


def identify(arguments: Namespace) -> None:
    _check_output(arguments, arguments.model, arguments.queries, arguments.gallery)
    from bayesdml.app.searches import identity_table

    _deliver(identity_table(*_search(arguments), arguments.stranger_rate), arguments.output)


def predict(arguments: Namespace) -> None:
    _check_output(arguments, arguments.model, arguments.table)
    from bayesdml.app.answers import open_model, prediction_table, read_for

    model = open_model(arguments.model)[0]
    _deliver(prediction_table(model, read_for(model, arguments.table, _options(arguments))), arguments.output)


def transform(arguments: Namespace) -> None:
    _check_output(arguments, arguments.model, arguments.table)
    from bayesdml.app.answers import embedding_table, open_model, read_for

    model = open_model(arguments.model)[0]
    _deliver(embedding_table(model, read_for(model, arguments.table, _options(arguments))), arguments.output)


def audit(arguments: Namespace) -> None:
    from bayesdml.app.audit import audit, choose_auditor
    from bayesdml.app.report.page import save_report

    _check_output(arguments, arguments.table, arguments.config, arguments.answers)
    table = _training_table(arguments)
    outputs.check_table_format(arguments.output, len(table))
    if arguments.review is not None:
        review.check_review(table, arguments.review)
    found = audit(choose_auditor(arguments.config), table)
    metric, (lower, upper) = found.metric, found.metric.noise_rate_interval_
    _say_notes(metric)
    say(
        f"Suspects: {found.n_suspects:,} of {len(table):,} rows. The estimated share of wrong "
        f"{_given(table)} is {metric.noise_rate_:.1%} (90% interval: {lower:.1%} to {upper:.1%})."
    )
    # Files come first: whoever reads standard output may stop early.
    if arguments.review is not None:
        review.save_review(
            table, metric.inferred_labels_, metric.mislabel_proba_, found.review_ranks, arguments.review
        )
        say(f"Wrote {arguments.review}. Type right labels under {DECISION}, then audit or fit that file.")
    if arguments.report is not None:
        save_report(found, arguments.report, arguments.report_values)
        say(f"Wrote {arguments.report}.")
    _deliver(found.ranking(), arguments.output)


def compare(arguments: Namespace) -> None:
    _check_output(arguments, arguments.table, arguments.config, arguments.answers)
    table = _training_table(arguments)
    found = compare_table(choose_estimator(arguments.config), table, arguments.backends)
    if found.attrs["reference"] is not None:
        say(f"mean_error and width_ratio are relative to {found.attrs['reference']}.")
    _deliver(found.reset_index(), arguments.output)


def _check_output(arguments: Namespace, *inputs: str | None) -> None:
    outputs.check_outputs([vars(arguments).get(name) for name in ("output", "report", "review")], inputs)
    outputs.check_table_format(arguments.output)


def _options(arguments: Namespace) -> ReadOptions:
    decimal = {"point": ".", "comma": ","}.get(arguments.decimal)
    return ReadOptions(arguments.id, arguments.ignore, arguments.sheet, arguments.encoding, decimal)


def _training_table(arguments: Namespace) -> Table:
    types = [*recipe_types(arguments.config), *arguments.column_types]
    table = read_labelled(
        arguments.table,
        arguments.label and ",".join(arguments.label),
        replace(_options(arguments), types=types),
        trusted=arguments.trusted,
        keep_unlabeled=arguments.keep_unlabeled,
        groups=arguments.groups,
        answers=arguments.answers,
        answer_columns=arguments.answer_columns or (),
    )
    say(f"Read {table.describe()}.")
    if (summary := survey_columns(table)) is not None:
        show_columns(summary)
    return table


def _search(arguments: Namespace) -> "tuple[Estimator, Table, Enrolled | None]":
    from bayesdml.app.searches import open_search

    paths = arguments.model, arguments.queries, arguments.gallery
    return open_search(*paths, arguments.label, _options(arguments))


def _given(table: Table) -> str:
    return "labels" if table.crowd is None else "answers"


def _say_notes(model: "Estimator") -> None:
    for note in notes_of(model):
        say(f"bayesdml: note: {note}")


def _deliver(frame: pd.DataFrame, path: str | None) -> None:
    if path is None:
        outputs.write_csv(frame, sys.stdout.buffer)
    else:
        outputs.save_table(frame, path)
        say(f"Wrote {path}.")
