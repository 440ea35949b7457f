"""A file's table with each column in its role, and the mistakes that leave it readable but wrong."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayesdml.app.tables import crowds, roles
from bayesdml.app.tables.roles import FilePath, OpenTable, ReadOptions, open_table
from bayesdml.evidence.numbers import Numbers, doubt_whole_numbers
from bayesdml.evidence.reading import describe_gaps, is_marked, spelling
from bayesdml.evidence.registry import target_of
from bayesdml.features.columns import Columns, EncodedRows
from bayesdml.features.table.cells import as_texts, is_placeholder, key, spread_sample
from bayesdml.features.table.encoder import needs_encoder
from bayesdml.features.table.fitter import ColumnFitter
from bayesdml.features.table.messages import Places, TableLog, counted, listed, quoted
from bayesdml.features.table.parsing import is_number
from bayesdml.features.table.reading import NUMBERS, Notation, Reading

_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?")
_LOOSE_END = re.compile(r"(?<=\d)[.,]0+$|[.,;:]$")
_DECIMALS = re.compile(r"[.,]\d|\de-\d")
_FEW, _JUDGED_LABELS = 20, 1000
_WHICH_TARGET = (
    'If they are measurements, give --config a recipe with target = "continuous" below [params], and if '
    'they are classes, target = "classes".'
)
_FLAGS = dict.fromkeys(["true", "yes", "y", "x", "1", "1.0"], True)
_FLAGS |= dict.fromkeys(["false", "no", "n", "", "0", "0.0"], False)


def check_classes(labels: np.ndarray, log: TableLog) -> None:
    blank = labels == ""
    classes, n_labelled = pd.unique(labels[~blank]).tolist(), (~blank).sum()
    if len(classes) < 2:
        found = f"every label is {quoted(classes[0])}" if classes else "every label is blank"
        raise ValueError(f"{found}, but a metric is learned from at least two classes. Check --label.")
    if len(classes) == n_labelled:
        raise ValueError(f"no two rows share a label ({listed(classes)}). Give --label a column of classes.")
    n_fractions = sum(1 for label in classes if _FRACTION.fullmatch(label))
    if n_fractions > max(_FEW, n_labelled / 10):
        raise ValueError(
            f"the labels look like measurements ({listed(classes)}). This takes classes, so check --label."
        )
    spellings = defaultdict(list)
    for label in classes:
        spellings[_LOOSE_END.sub("", key(label))].append(label)
    # The fit joins those that differ only in case or spacing.
    groups = [group for group in spellings.values() if len(set(map(spelling, group))) > 1]
    if alike := [label for group in groups for label in group]:
        log.warn(f"the labels {listed(alike)} count as different classes. Spell them alike if they are not.")
    if missing := [label for label in classes if is_placeholder(label)]:
        log.warn(placeholder_warning(missing))


def placeholder_warning(labels: list[str]) -> str:
    each = "each of " if len(labels) > 1 else ""
    return f"{each}{listed(labels)} counts as a class. If it means no label, empty those cells."


def warn_of_gaps(given: np.ndarray, is_gap: np.ndarray, places: Places, log: TableLog) -> None:
    if is_gap.any():
        log.warn(
            f"{describe_gaps(given, is_gap)}, first on {places[is_gap.argmax()]}. They are kept as "
            "unlabelled rows; --keep-unlabeled says that this is meant."
        )


def read_trusted(texts: np.ndarray, labels: np.ndarray, places: Places, log: TableLog) -> np.ndarray:
    flags = np.array([_FLAGS.get(text.lower()) for text in texts], dtype=object)
    if (unread := pd.isna(flags)).any():
        log.refuse(
            f"the --trusted column cannot be read on {places.name(unread, texts)}. "
            "Write yes, true, 1 or x for a verified label, and no, false, 0 or nothing for the rest."
        )
    trusted = flags.astype(bool)
    if (blank := trusted & (labels == "")).any():
        log.refuse(f"{places.name(blank)} is trusted but has no label. Label it, or unmark it.")
    return trusted


@dataclass(eq=False)
class Table:
    """The features by their positions in the `file`, and per row its id and label as text, or "".

    `types` are those that the user gave to features. Rows that are `decided` have the label that a review
    gave them. With a `crowd`, any other row's label is its commonest answer. Labels that are a
    continuous target are also there as numbers, in `targets`.
    """

    file: OpenTable
    readings: dict[int, Reading]
    id_column: str | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    trusted: np.ndarray | None = None
    decided: np.ndarray | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    crowd: pd.DataFrame | None = None
    groups: np.ndarray | None = None
    targets: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.file.places.numbers)

    @property
    def features(self) -> pd.DataFrame:
        """Floats, dates or text. A vector is text too."""
        values = {
            each.name: pd.Series(each.values, dtype=each.values.dtype)
            if each.values.ndim == 1
            else pd.Series(map(str, each.values.tolist()), dtype=object)
            for each in self.readings.values()
        }
        return pd.DataFrame(values, copy=False)

    @property
    def verified(self) -> np.ndarray | None:
        """The rows that are trusted or decided."""
        masks = [mask for mask in (self.trusted, self.decided) if mask is not None]
        return np.any(masks, axis=0) if masks else None

    @property
    def row_names(self) -> dict[str, np.ndarray]:
        """The columns that name its rows in a result."""
        return {"row": np.arange(len(self))} | ({} if self.ids is None else {"id": self.ids})

    @property
    def what_is_given(self) -> str:
        return "labels" if self.crowd is None else "answers"

    def describe(self) -> str:
        names, parts = [each.name for each in self.readings.values()], [f"{len(self):,} rows"]
        if self.groups is not None:
            parts[0] += f" in {counted(len(set(self.groups) - {''}), 'group')}"
        if self.crowd is not None:
            people = counted(self.crowd["annotator"].nunique(), "annotator")
            parts.append(f"{counted(len(self.crowd), 'answer')} from {people}")
        if self.targets is not None:
            parts.append("a continuous target")
        elif self.labels is not None:
            classes = set(self.labels).union(() if self.crowd is None else self.crowd["label"])
            parts.append(f"{len(classes - {''}):,} classes")
        if self.decided is not None:
            parts.append(counted(self.decided.sum(), "reviewed label"))
        return f"{', '.join(parts)} and {counted(len(names), 'feature')}: {listed(names)}"

    def encoded(self, is_raw: bool = False) -> EncodedRows:
        """Fit the encoding of a training table, and warn of its doubtful columns."""
        assert self.labels is not None
        readings, log = list(self.readings.values()), TableLog()
        labels, classes = pd.factorize(np.where(self.labels == "", np.array(None), self.labels), sort=True)
        if self.targets is not None:
            labels = Numbers.read(len(self), None, None, y=self.targets).classes_of_rows()
            classes = np.arange(labels.max() + 1)
        fitter, names = ColumnFitter(log, labels, classes), [each.name for each in readings]
        columns = Columns(len(names), np.array(names, dtype=object))
        n_flags = sum(each.is_boolean for each in readings)
        if not self.types and all(each.notation.holds == NUMBERS for each in readings):
            rows = np.column_stack([each.values for each in readings])
            if not np.isnan(rows).any() and not needs_encoder(rows, names, n_flags, fitter, is_raw):
                return columns.as_they_stand(rows)
        found = columns.encoded(readings, self.types, fitter)
        log.report(self.file.name)
        return found


def read_labelled(
    path: FilePath,
    label: str | None,
    options: ReadOptions | None = None,
    *,
    trusted: str | None = None,
    keep_unlabeled: bool = False,
    groups: str | None = None,
    answers: FilePath | None = None,
    answer_columns: Sequence[str] = (),
    target: str = "classes",
) -> Table:
    """Read a training table. Every named column without another role is a feature.

    `label` may select several columns, one for each annotator. `answers` is a file of further answers.
    `target` is as in `BLMNN`.
    """
    options = options or ReadOptions()
    with open_table(path, [label, *(label or "").split(","), options.id, trusted, groups], options) as file:
        header, log, labels = file.header, file.log, file.find_labels(label)
        found, types = file.find_roles({"--id": options.id, "--trusted": trusted}), file.find_types()
        found |= file.find_roles({"--groups": groups})  # ids that repeat may serve as the groups
        if clashing := [option for option in found if found[option] in labels]:
            log.refuse(f"--label and {clashing[0]} must each name a different column.")
        taken = {*file.ignored(), *labels, *found.values(), *(at for at in types if types[at] == "ignore")}
        if roles.DECISION in header and header.find(roles.DECISION) not in taken:
            found["decision"] = header.find(roles.DECISION)
        taken |= file.added
        if idle := [header.names[at] for at in types if at in taken and types[at] != "ignore"]:
            log.refuse(f"{listed(idle)} is no feature, so --column-types cannot give it a type.")
        own = [] if answers is None else crowds.own_columns(file, answer_columns, found.get("--id"), labels)
        features = file.remaining(taken | set(own))
        if own:
            features = file.merge_lines(found["--id"], features)
        known = {at: Notation.of_type(types.get(at)) for at in features}
        is_alone = len(labels) == 1 and answers is None
        if is_measured := is_alone and _may_be_continuous(file.sheet.column(labels[0]), target):
            known[labels[0]] = Notation(NUMBERS)
        table = _read_table(file, known, found.get("--id"), next(iter(labels), None))
        targets = table.readings.pop(labels[0]).values if is_measured else None
        texts = {role: file.texts(at) for role, at in found.items() if role != "--id"}
        table.types = {header.names[at]: types[at] for at in features if at in types}
        table.groups = texts.pop("--groups", _repeating(table.ids))
        columns = {header.names[at]: file.labels(at) for at in labels}
        if is_alone:
            given = table.labels = columns.popitem()[1]
            if targets is not None and target_of(targets, target) == "continuous":
                if texts:
                    log.refuse("a continuous target cannot be trusted or reviewed. Leave those columns out.")
                table.targets = np.where(given == "", np.nan, targets)
                if not keep_unlabeled:
                    warn_of_gaps(given, np.isnan(table.targets), file.places, log)
                return table
            if target == "auto" and all(is_number(text) or is_placeholder(text) for text in pd.unique(given)):
                doubt_whole_numbers(given[given != ""], log, _WHICH_TARGET)
        elif (label and not columns) or (options.id and table.ids is None):
            return table  # the log has the reason to refuse it
        else:
            parts = [crowds.answers_of(np.arange(len(table)), name, cells) for name, cells in columns.items()]
            if answers is not None:
                log.check(file.name)  # its rows must be right before answers are matched to them
                parts.append(crowds.read_answers(answers, answer_columns, file, table.id_column, table.ids))
            table.crowd = crowds.tidied(pd.concat(parts, ignore_index=True), options.marker, log)
            given = crowds.commonest(table.crowd, len(table))
        _set_labels(table, given, texts, keep_unlabeled)
        return table


def _may_be_continuous(cells: np.ndarray, target: str) -> bool:
    """Whether 1,250 is a fraction depends on the file, so that is settled when the column is read."""
    if target != "auto":
        return target == "continuous"
    texts = [text for text in as_texts(spread_sample(cells, _JUDGED_LABELS)) if not is_placeholder(text)]
    return sum(map(is_number, texts)) > 0.9 * len(texts) and any(map(_DECIMALS.search, texts))


def _repeating(ids: np.ndarray | None) -> np.ndarray | None:
    """Rows that share an id are not independent, so ids that mostly repeat are the groups."""
    if ids is None:
        return None
    counts = np.bincount(pd.factorize(ids[ids != ""])[0])
    return ids if len(counts) >= _FEW and 2 * counts[counts > 1].sum() > len(ids) else None


def _set_labels(table: Table, given: np.ndarray, texts: dict[str, np.ndarray], keep_unlabeled: bool) -> None:
    """`texts` has the table's decisions and its --trusted column, if it has those."""
    crowd, places, log = table.crowd, table.file.places, table.file.log
    labels = np.where(is_marked(given, table.file.options.marker), "", given) if crowd is None else given
    in_use = labels if crowd is None else crowd["label"].to_numpy()
    if "decision" in texts:
        chosen = roles.read_decisions(texts["decision"], in_use, places, log)
        table.decided, labels = chosen != "", np.where(chosen != "", chosen, labels)
    table.labels = labels
    with log.going_on():
        check_classes(labels if crowd is None else in_use, log)
    if not keep_unlabeled:
        warn_of_gaps(given, labels == "", places, log)
    if "--trusted" in texts:
        table.trusted = read_trusted(texts["--trusted"], labels, places, log)
        open_to_doubt = table.trusted if table.decided is None else table.trusted & ~table.decided
        if crowd is not None and (split := open_to_doubt & crowds.is_split(crowd, len(table))).any():
            log.refuse(
                f"{places.name(split)} is trusted, but its answers differ. Write its right label in a column "
                f"{roles.DECISION}, or unmark it."
            )


def read_queries(
    path: FilePath,
    columns: Columns,
    options: ReadOptions | None = None,
    usual_id: str | None = None,
    label: str | None = None,
) -> tuple[Table, EncodedRows]:
    """Read a model's columns by their names, or in order if it knows none.

    The column `usual_id` serves as the id if the table has it and the options name no other. `label` is the
    column of a gallery's identities.
    """
    options, encoder = options or ReadOptions(), columns.encoder
    names = [] if columns.names is None else columns.names.tolist()
    notations = (
        [each.notation for each in encoder.columns] if encoder else [Notation(NUMBERS)] * columns.count
    )
    with open_table(path, [*names, options.id, label], options) as file:
        id_column = options.id or (usual_id if usual_id and usual_id in file.header else None)
        found = file.find_roles({"--id": id_column}) | file.find_roles({"--label": label})
        if names:
            needed = {name: each for name, each in zip(names, notations, strict=True) if each.holds}
            known = file.by_name(needed, names, found)
        else:
            positions = file.by_position(columns.count, found)
            known = {at: each for at, each in zip(positions, notations, strict=True) if each.holds}
        table = _read_table(file, known, found.get("--id"), found.get("--label"))
        readings = list(table.readings.values())
        for each in readings:
            if columns.row_model is None and (blank := np.isnan(each.values)).any():
                file.log.refuse(
                    f"column {quoted(each.name)} has no number on {file.places.name(blank)}. The model was "
                    "fitted without blanks, so fill them in or delete those rows."
                )
        constant = [each.name for each in encoder.columns if each.constant] if encoder and names else []
        unused = {name: file.texts(file.header.find(name)) for name in constant if name in file.header}
        if "--label" in found:
            table.labels = file.texts(found["--label"])
            if (blank := table.labels == "").any():
                file.log.refuse(
                    f"the label is blank on {file.places.name(blank)}. Name those rows' identities, or "
                    "delete them."
                )
    log = TableLog()
    rows = columns.encode(readings, file.places, log, unused)
    log.report(file.name)
    return table, rows


def _read_table(file: OpenTable, known: dict[int, Notation], id_at: int | None, label: int | None) -> Table:
    table = Table(file, file.read(known, label))
    if id_at is not None:
        table.id_column, table.ids = file.header.names[id_at], file.texts(id_at)
    return table
