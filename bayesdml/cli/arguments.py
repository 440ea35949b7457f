"""The commands' arguments and help."""

import argparse
import re
import textwrap
from typing import NoReturn

from bayesdml._version import __version__

# As in features.table.reading, which is too slow to import before the arguments are known to be good.
COLUMN_TYPES = ("number", "amount", "category", "text", "date", "dmy", "mdy", "ignore")


class UsageError(Exception):
    """Arguments that cannot be parsed."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, epilog: str, **_: object) -> None:
        # An abbreviation that works today would break when an option is added.
        super().__init__(prog, description=description, epilog=epilog, allow_abbrev=False)
        self.formatter_class = argparse.RawDescriptionHelpFormatter

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def _examples(*lines: str) -> str:
    return "examples:\n" + "\n".join(f"  bayesdml {line}" for line in lines)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bayesdml",
        description="Learn a distance from a table whose labels may be wrong, with error bars.\n"
        "Tables are CSV, TSV, xlsx, Parquet or npz. Results go to standard output as CSV.",
        epilog=_examples(
            "demo",
            "fit wines.csv --label grape --id bottle -o wines.npz --keep-rows",
            "neighbors wines.npz new.csv -k 5",
            "predict wines.npz new.csv",
            "identify faces.npz visitors.csv --gallery staff.csv --label person",
            "audit wines.csv --label grape --id bottle --report audit.html",
        ),
    )
    parser.add_argument("--version", action="version", version=f"bayesdml {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, summary: str, details: str, *examples: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=textwrap.fill(f"{summary[0].upper()}{summary[1:]}. {details}", 79),
            epilog=_examples(*(f"{name} {example}".strip() for example in examples)),
        )

    add("demo", "fit the bundled digits with 30%% of the labels flipped", "", "").description = (
        "Fit scikit-learn's digits with 30% of the labels flipped, then print accuracies\n"
        "and a few distances with intervals. It needs no network and writes no file."
    )

    fit = add(
        "fit",
        "learn a metric from a table and save it",
        "Every column without another role is a feature: numbers, categories, dates or short text.",
        "wines.csv --label grape --id bottle -o wines.npz",
        "wines.csv --label grape --id bottle -o wines.npz --keep-rows",
        "wines.xlsx --label grape --ignore notes --config recipe.toml -o wines.npz",
        "wines.csv --label 'taster_*' --id bottle --groups vineyard -o wines.npz",
    )
    _add_training(fit)
    fit.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    fit.add_argument(
        "--keep-rows",
        action="store_true",
        help="keep the rows, ids and labels in it, which predict needs, as do neighbors and identify without "
        "--gallery; the file is then a copy of the table",
    )
    _add_force(fit)
    _add_trusted(fit)
    _add_reading(fit)

    distance = add(
        "distance",
        "print the distance from each row of A to the same row of B",
        "A table of one row is paired with every row of the other. Columns are matched to the model's by "
        "name. Only the columns named squared_distance are squared.",
        "wines.npz a.csv b.csv",
        "wines.npz a.csv b.csv --interval 0.95 -o distances.csv",
    )
    _add_queries(distance, a="A", b="B")
    _add_reading(distance)

    neighbors = add(
        "neighbors",
        "print each query's nearest training rows, or rows of a gallery",
        "Columns are matched to the model's by name. Distances are not squared. neighbor_proba is the "
        "probability that the row is among the K nearest.",
        "wines.npz new.csv -k 5",
        "faces.npz visitors.csv --gallery staff.csv --label person",
    )
    _add_queries(neighbors, queries="QUERIES")
    neighbors.add_argument("-k", type=_count, default=5, help="neighbours per query (default: 5)")
    _add_gallery(neighbors)
    _add_reading(neighbors)

    identify = add(
        "identify",
        "print each query's likeliest identity, and the probability of none",
        "label is the likeliest identity even for a stranger: accept it only where proba is high. The "
        "identities are those of --gallery, which the fit need not have seen, or else the fit's classes.",
        "faces.npz visitors.csv --gallery staff.csv --label person",
        "wines.npz new.csv --stranger-rate 0.05",
    )
    _add_model(identify, queries="QUERIES")
    _add_gallery(identify)
    identify.add_argument(
        "--stranger-rate",
        type=_rate,
        metavar="P",
        help="the share of queries expected to be of no known identity (default: estimated from them)",
    )
    _add_reading(identify)

    predict = add(
        "predict",
        "print each row's likeliest class and its probability",
        "The model is one that fit --keep-rows made with the default recipe or a BLMNNClassifier. Columns "
        "are matched to the model's by name.",
        "wines.npz new.csv -o predicted.csv",
    )
    _add_model(predict, table="TABLE")
    _add_reading(predict)

    transform = add(
        "transform",
        "print each row in the learned space, where distance is Euclidean",
        "Columns are matched to the model's by name.",
        "wines.npz new.csv -o embedding.parquet",
    )
    _add_model(transform, table="TABLE")
    _add_reading(transform)

    audit = add(
        "audit",
        "rank a table's rows by how likely their labels are to be wrong",
        "The column row counts from 0 among the data rows. Labels that are typed into the reviewed_label "
        "column of a --review file are trusted when audit or fit reads that file.",
        "wines.csv --label grape --id bottle -o suspects.csv --report audit.html",
        "wines.xlsx --label grape --id bottle -o suspects.csv --review review.xlsx",
        "review.xlsx --label grape -o suspects.csv --corrected corrected.xlsx",
        "wines.csv --answers tastings.csv --id bottle --report audit.html",
    )
    _add_training(audit)
    _add_output(audit)
    audit.add_argument("--report", metavar="HTML", help="also write a self-contained web page")
    audit.add_argument(
        "--report-values",
        action="store_true",
        help="show the suspects' features on that page, beside their neighbours'",
    )
    audit.add_argument(
        "--review",
        metavar="FILE",
        help="also write the table again, with suggestions and a column for decisions",
    )
    audit.add_argument(
        "--corrected",
        metavar="FILE",
        help="also write the table again, with its labels mended and the given ones beside them",
    )
    _add_trusted(audit)
    _add_reading(audit)

    compare = add(
        "compare",
        "run several inference backends on one table",
        "It prints one row per backend: time, held-out accuracy, diagnostics, and how its distances differ "
        "from the reference's.",
        "wines.csv --label grape --id bottle",
        "wines.csv --label grape --id bottle --backends laplace,paper",
    )
    _add_training(compare)
    _add_output(compare)
    compare.add_argument(
        "--backends",
        type=_names,
        metavar="NAMES",
        help="joined by commas (default: paper,laplace,cavi,svi,nuts)",
    )
    compare.set_defaults(trusted=None)
    _add_reading(compare)
    return parser


def check_combinations(arguments: argparse.Namespace) -> None:
    """Refuse an option that would have no effect without another."""
    given, see = vars(arguments), f"See bayesdml {arguments.command} --help."
    if "answers" in given and not (arguments.label or arguments.answers):
        raise UsageError(f"without --answers, this argument is required: --label. {see}")
    for option, needed in (("report_values", "report"), ("answer_columns", "answers"), ("label", "gallery")):
        if given.get(option) and given.get(needed, "") is None:
            raise UsageError(f"--{option.replace('_', '-')} needs --{needed}. {see}")


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="rows of features, each with a label")
    parser.add_argument(
        "--label",
        action="append",
        metavar="COLUMN",
        help="the column of class labels, or one for each annotator, joined by commas; * is a wildcard",
    )
    parser.add_argument(
        "--answers", metavar="FILE", help="annotators' labels, a line for each: item, annotator and label"
    )
    parser.add_argument(
        "--answer-columns",
        type=_three_names,
        metavar="ITEM,ANNOTATOR,LABEL",
        help="that file's columns, if they have other names",
    )
    parser.add_argument(
        "--groups", metavar="COLUMN", help="a column that related rows share, such as a person or a batch"
    )
    parser.add_argument("--config", metavar="RECIPE", help="a TOML file of an estimator and its settings")
    parser.add_argument(
        "--keep-unlabeled", action="store_true", help="blank labels are meant: infer them without a warning"
    )
    parser.add_argument(
        "--column-types",
        action="extend",
        type=_typed_columns,
        default=[],
        metavar="COLUMN=TYPE",
        help=f"how to read columns, joined by commas; * is a wildcard; TYPE is {', '.join(COLUMN_TYPES)}",
    )


def _add_trusted(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--trusted", metavar="COLUMN", help="a yes/no column that marks verified labels")


def _add_gallery(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gallery", metavar="TABLE", help="rows to compare with, not the training rows")
    parser.add_argument(
        "--label", metavar="COLUMN", help="the gallery's column of identities (default: each row is its own)"
    )


def _add_model(parser: argparse.ArgumentParser, **tables: str) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from bayesdml fit or model.save")
    for name, shown in tables.items():
        parser.add_argument(name, metavar=shown, help="a table with the model's columns")
    _add_output(parser)


def _add_queries(parser: argparse.ArgumentParser, **tables: str) -> None:
    _add_model(parser, **tables)
    parser.add_argument(
        "--interval",
        type=_probability,
        default=0.9,
        metavar="P",
        help="the intervals' probability (default: 0.9)",
    )


def _add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write .csv, .tsv, .xlsx or .parquet, not standard output"
    )
    _add_force(parser)


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="replace a file that is not this command's own earlier output"
    )


def _add_reading(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading tables")
    group.add_argument("--id", metavar="COLUMN", help="a column that names the rows, carried through as text")
    group.add_argument(
        "--ignore",
        action="append",
        default=[],
        metavar="COLUMNS",
        help="columns to leave out, joined by commas; * is a wildcard; may be repeated",
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook (default: detected)")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1251 (default: Unicode, else cp1252)")
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark (default: detected)")


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"give a whole number of at least 1, not {text!r}")
    return int(text)


def _probability(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a number between 0 and 1, such as 0.95, not {text!r}")


def _rate(text: str) -> float:
    return 0.0 if re.fullmatch(r"0(\.0*)?", text) else _probability(text)


def _three_names(text: str) -> list[str]:
    if len(names := _names(text)) != 3:
        raise argparse.ArgumentTypeError(f"give three names, such as task,worker,label, not {text!r}")
    return names


def _typed_columns(text: str) -> list[tuple[str, str]]:
    """a,b=category,c=text gives a and b one type. A column's name may hold commas and equals signs."""
    *parts, rest = re.split(rf"=\s*({'|'.join(COLUMN_TYPES)})\s*(?:,|$)", text)
    if rest or not parts:
        raise argparse.ArgumentTypeError(
            f"write COLUMN=TYPE, with a type from {', '.join(COLUMN_TYPES)}; not {rest!r}"
        )
    return list(zip(parts[::2], parts[1::2], strict=True))


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
