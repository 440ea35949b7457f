"""The commands' arguments and help."""

import argparse
import re
import textwrap
from typing import Any, NoReturn

from bayesdml._version import __version__

# As in features.table.reading, which is too slow to import before the arguments are known to be good.
COLUMN_TYPES = ("number", "amount", "category", "text", "date", "dmy", "mdy", "ignore")


class UsageError(Exception):
    """Arguments that cannot be parsed."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, examples: list[str], **_: object) -> None:
        epilog = "examples:\n" + "\n".join(f"  {prog} {line}".rstrip() for line in examples)
        # An abbreviation that works today would break when an option is added.
        super().__init__(prog, description=description, epilog=epilog, allow_abbrev=False)
        self.formatter_class = argparse.RawDescriptionHelpFormatter

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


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


# An argument's names, and the rest of what `add_argument` takes.
_Argument = tuple[list[str], dict[str, Any]]


def _option(usage: str, help: str, **more: object) -> _Argument:
    """`usage` is such as "-o --output FILE", or for a switch "--force"."""
    *names, value = usage.split()
    if not names:
        return [value], {"action": "store_true", "help": help}
    return names, {"metavar": value, "help": help, **more}


def _file(name: str, help: str = "a table with the model's columns") -> _Argument:
    return [name.lower()], {"metavar": name, "help": help}


_TRAINING = [
    _file("TABLE", "rows of features, each with a label"),
    _option(
        "--label COLUMN",
        "the column of class labels, or one for each annotator, joined by commas; * is a wildcard",
        action="append",
    ),
    _option("--answers FILE", "annotators' labels, a line for each: item, annotator and label"),
    _option(
        "--answer-columns ITEM,ANNOTATOR,LABEL",
        "that file's columns, if they have other names",
        type=_three_names,
    ),
    _option("--groups COLUMN", "a column that related rows share, such as a person or a batch"),
    _option("--config RECIPE", "a TOML file of an estimator and its settings"),
    _option("--keep-unlabeled", "blank labels are meant: infer them without a warning"),
    _option(
        "--column-types COLUMN=TYPE",
        f"how to read columns, joined by commas; * is a wildcard; TYPE is {', '.join(COLUMN_TYPES)}",
        action="extend",
        type=_typed_columns,
        default=[],
    ),
]
_GALLERY = [
    _option("--gallery TABLE", "rows to compare with, not the training rows"),
    _option("--label COLUMN", "the gallery's column of identities (default: each row is its own)"),
]
_READING = [
    _option("--id COLUMN", "a column that names the rows, carried through as text"),
    _option(
        "--ignore COLUMNS",
        "columns to leave out, joined by commas; * is a wildcard; may be repeated",
        action="append",
        default=[],
    ),
    _option("--sheet NAME", "the sheet of a workbook (default: detected)"),
    _option("--encoding NAME", "such as cp1251 (default: Unicode, else cp1252)"),
    _option("--decimal {point,comma}", "the decimal mark (default: detected)", choices=("point", "comma")),
]
_MODEL = _file("MODEL", "a file from bayesdml fit or model.save")
_FORCE = _option("--force", "replace a file that is not this command's own earlier output")
_OUTPUT = [_option("-o --output FILE", "write .csv, .tsv, .xlsx or .parquet, not standard output"), _FORCE]
_INTERVAL = _option(
    "--interval P", "the intervals' probability (default: 0.9)", type=_probability, default=0.9
)
_TRUSTED = _option("--trusted COLUMN", "a yes/no column that marks verified labels")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bayesdml",
        description="Learn a distance from a table whose labels may be wrong, with error bars.\n"
        "Tables are CSV, TSV, xlsx, Parquet or npz. Results go to standard output as CSV.",
        examples=[
            "demo",
            "fit wines.csv --label grape --id bottle -o wines.npz --keep-rows",
            "neighbors wines.npz new.csv -k 5",
            "predict wines.npz new.csv",
            "identify faces.npz visitors.csv --gallery staff.csv --label person",
            "audit wines.csv --label grape --id bottle --report audit.html",
        ],
    )
    parser.add_argument("--version", action="version", version=f"bayesdml {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add(name: str, summary: str, details: str, arguments: list[_Argument], *examples: str) -> None:
        about = textwrap.fill(f"{summary[0].upper()}{summary[1:]}. {details}", 79)
        command = commands.add_parser(
            name, help=summary.replace("%", "%%"), description=about, examples=examples
        )
        for names, more in arguments:
            command.add_argument(*names, **more)
        reading = command.add_argument_group("reading tables")
        for names, more in _READING if arguments else ():
            reading.add_argument(*names, **more)

    add(
        "demo",
        "fit the bundled digits with 30% of the labels flipped",
        "It prints accuracies and a few distances with intervals. It needs no network and writes no file.",
        [],
        "",
    )
    model = _option("-o --output MODEL", "the model file to write", required=True)
    keep_rows = _option(
        "--keep-rows",
        "keep the rows, ids and labels in it, which predict needs, as do neighbors and identify without "
        "--gallery; the file is then a copy of the table",
    )
    add(
        "fit",
        "learn a metric from a table and save it",
        "Every column without another role is a feature: numbers, categories, dates or short text.",
        [*_TRAINING, model, keep_rows, _FORCE, _TRUSTED],
        "wines.csv --label grape --id bottle -o wines.npz",
        "wines.csv --label grape --id bottle -o wines.npz --keep-rows",
        "wines.xlsx --label grape --ignore notes --config recipe.toml -o wines.npz",
        "wines.csv --label 'taster_*' --id bottle --groups vineyard -o wines.npz",
    )
    add(
        "distance",
        "print the distance from each row of A to the same row of B",
        "A table of one row is paired with every row of the other. Columns are matched to the model's by "
        "name. Only the columns named squared_distance are squared.",
        [_MODEL, _file("A"), _file("B"), *_OUTPUT, _INTERVAL],
        "wines.npz a.csv b.csv",
        "wines.npz a.csv b.csv --interval 0.95 -o distances.csv",
    )
    k = _option("-k K", "neighbours per query (default: 5)", type=_count, default=5)
    add(
        "neighbors",
        "print each query's nearest training rows, or rows of a gallery",
        "Columns are matched to the model's by name. Distances are not squared. neighbor_proba is the "
        "probability that the row is among the K nearest.",
        [_MODEL, _file("QUERIES"), *_OUTPUT, _INTERVAL, k, *_GALLERY],
        "wines.npz new.csv -k 5",
        "faces.npz visitors.csv --gallery staff.csv --label person",
    )
    strangers = "the share of queries expected to be of no known identity (default: estimated from them)"
    add(
        "identify",
        "print each query's likeliest identity, and the probability of none",
        "label is the likeliest identity even for a stranger: accept it only where proba is high. The "
        "identities are those of --gallery, which the fit need not have seen, or else the fit's classes.",
        [_MODEL, _file("QUERIES"), *_OUTPUT, *_GALLERY, _option("--stranger-rate P", strangers, type=_rate)],
        "faces.npz visitors.csv --gallery staff.csv --label person",
        "wines.npz new.csv --stranger-rate 0.05",
    )
    add(
        "predict",
        "print each row's likeliest class and its probability",
        "The model is one that fit --keep-rows made with the default recipe or a BLMNNClassifier. Columns "
        "are matched to the model's by name.",
        [_MODEL, _file("TABLE"), *_OUTPUT],
        "wines.npz new.csv -o predicted.csv",
    )
    add(
        "transform",
        "print each row in the learned space, where distance is Euclidean",
        "Columns are matched to the model's by name.",
        [_MODEL, _file("TABLE"), *_OUTPUT],
        "wines.npz new.csv -o embedding.parquet",
    )
    again = "also write the table again, with"
    files = [
        _option("--report HTML", "also write a self-contained web page"),
        _option("--report-values", "show the suspects' features on that page, beside their neighbours'"),
        _option("--review FILE", f"{again} suggestions and a column for decisions"),
        _option("--corrected FILE", f"{again} its labels mended and the given ones beside them"),
    ]
    add(
        "audit",
        "rank a table's rows by how likely their labels are to be wrong",
        "The column row counts from 0 among the data rows. Labels that are typed into the reviewed_label "
        "column of a --review file are trusted when audit or fit reads that file.",
        [*_TRAINING, *_OUTPUT, *files, _TRUSTED],
        "wines.csv --label grape --id bottle -o suspects.csv --report audit.html",
        "wines.xlsx --label grape --id bottle -o suspects.csv --review review.xlsx",
        "review.xlsx --label grape -o suspects.csv --corrected corrected.xlsx",
        "wines.csv --answers tastings.csv --id bottle --report audit.html",
    )
    backends = _option(
        "--backends NAMES", "joined by commas (default: paper,laplace,cavi,svi,nuts)", type=_names
    )
    add(
        "compare",
        "run several inference backends on one table",
        "It prints one row per backend: time, held-out accuracy, diagnostics, and how its distances differ "
        "from the reference's.",
        [*_TRAINING, *_OUTPUT, backends],
        "wines.csv --label grape --id bottle",
        "wines.csv --label grape --id bottle --backends laplace,paper",
    )
    parser.set_defaults(trusted=None)
    return parser


def check_combinations(arguments: argparse.Namespace) -> None:
    """Refuse an option that would have no effect without another."""
    given, see = vars(arguments), f"See bayesdml {arguments.command} --help."
    if "answers" in given and not (arguments.label or arguments.answers):
        raise UsageError(f"without --answers, this argument is required: --label. {see}")
    for option, needed in (("report_values", "report"), ("answer_columns", "answers"), ("label", "gallery")):
        if given.get(option) and given.get(needed, "") is None:
            raise UsageError(f"--{option.replace('_', '-')} needs --{needed}. {see}")
