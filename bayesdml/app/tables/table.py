"""Giving each column of a table its role: feature, label, id, group, trusted, decision, or left out."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesdml.app.tables import checks, decisions
from bayesdml.app.tables.crowd import USUAL_NAMES, Crowd, read_answers
from bayesdml.app.tables.margins import data_rows
from bayesdml.app.tables.roles import Columns, ReadOptions
from bayesdml.features.table.frames import is_plain
from bayesdml.features.table.messages import Findings, counted, listed, quoted
from bayesdml.features.table.reading import NUMBERS, Notation, Reading
from bayesdml.files.formats import read_sheet
from bayesdml.files.names import Header, name_key
from bayesdml.files.sheet import Sheet, Source, report

FilePath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Table:
    """Features as floats, dates or text, and per row its id and label as text. A blank label is "".

    `types` is what an estimator needs to be told of the features. Rows that are `decided` have the label
    that a review gave them. With a `crowd`, any other row's label is its commonest answer. The table is the
    `rows` of its `sheet`.
    """

    name: str
    features: pd.DataFrame
    id_column: str | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    trusted: np.ndarray | None = None
    decided: np.ndarray | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    sheet: Sheet | None = None
    rows: slice = field(default_factory=lambda: slice(None))
    crowd: Crowd | None = None
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.features)

    @property
    def verified(self) -> np.ndarray | None:
        """The rows that are trusted or decided."""
        masks = [mask for mask in (self.trusted, self.decided) if mask is not None]
        return np.any(masks, axis=0) if masks else None

    def describe(self) -> str:
        names, parts = self.features.columns.tolist(), [f"{len(self):,} rows"]
        if self.groups is not None:
            parts[0] += f" in {counted(len(set(self.groups) - {''}), 'group')}"
        if self.crowd is not None:
            people = counted(len(set(self.crowd.annotators)), "annotator")
            parts.append(f"{counted(len(self.crowd.rows), 'answer')} from {people}")
        if self.labels is not None:
            classes = set(self.labels).union(() if self.crowd is None else self.crowd.labels)
            parts.append(f"{len(classes - {''}):,} classes")
        if self.decided is not None:
            parts.append(counted(self.decided.sum(), "reviewed label"))
        return f"{', '.join(parts)} and {counted(len(names), 'feature')}: {listed(names)}"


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
) -> Table:
    """Read a training table. Every named column without another role is a feature.

    `label` may select several columns, one for each annotator. `answers` is a file of further answers.
    """
    options = options or ReadOptions()
    wanted = [label, *(label or "").split(","), options.id, trusted, groups]
    with _opened(path, wanted, options) as opened:
        header, findings, labels = opened.header, opened.findings, opened.find_labels(label)
        found, types = opened.find_roles({"--id": options.id, "--trusted": trusted}), opened.find_types()
        found |= opened.find_roles({"--groups": groups})  # ids that repeat may serve as the groups
        if clashing := [option for option in found if found[option] in labels]:
            findings.refuse(f"--label and {clashing[0]} must each name a different column.")
        taken = {*opened.ignored(), *labels, *found.values(), *(at for at in types if types[at] == "ignore")}
        if decisions.DECISION in header:
            if header.find(decisions.DECISION) not in taken:
                found["decision"] = header.find(decisions.DECISION)
            taken |= {header.find(name) for name in decisions.COLUMNS if name in header}
        if idle := [header.names[at] for at in types if at in taken and types[at] != "ignore"]:
            findings.refuse(f"{listed(idle)} is no feature, so --column-types cannot give it a type.")
        known = {at: Notation.of_type(types.get(at)) for at in opened.remaining(taken)}
        table, readings = _collect(path, opened, known, found | ({"--label": labels[0]} if labels else {}))
        given = {at: types.get(at) or readings[at].notation.order for at in known}
        table = replace(table, types={header.names[at]: kind for at, kind in given.items() if kind})
        texts = {role: opened.texts(at, table.rows) for role, at in found.items() if role != "--id"}
        columns = {header.names[at]: opened.texts(at, table.rows) for at in labels}
        table = replace(table, groups=texts.get("--groups"))
        if len(columns) == 1 and answers is None:
            return _with_labels(replace(table, labels=columns.popitem()[1]), opened, texts, keep_unlabeled)
        if (label and not columns) or (options.id and table.ids is None):
            return table
        crowd = Crowd.of_columns(columns, len(table))
        if answers is not None:
            crowd = crowd.joined(_answers_about(table, answers, answer_columns, options.encoding, findings))
        crowd = crowd.tidied(findings)
        table = replace(table, labels=crowd.commonest(), crowd=crowd)
        return _with_labels(table, opened, texts, keep_unlabeled)


def _answers_about(
    table: Table, path: FilePath, names: Sequence[str], encoding: str | None, of_table: Findings
) -> Crowd:
    of_table.check(table.name)  # its rows must be right before answers are matched to them
    usual = [table.id_column, *(name for choices in USUAL_NAMES.values() for name in choices)]
    with _opened(path, names or usual, ReadOptions(encoding=encoding)) as opened:
        return read_answers(opened, names, table.id_column, table.ids, len(table))


def _with_labels(table: Table, opened: Columns, texts: dict[str, np.ndarray], keep_unlabeled: bool) -> Table:
    assert table.labels is not None
    labels, crowd, places, findings = table.labels, table.crowd, opened.places(table.rows), opened.findings
    trusted = decided = None
    in_use = labels if crowd is None else crowd.labels
    if "decision" in texts:
        chosen = decisions.read_decisions(texts["decision"], in_use, places, findings)
        decided = chosen != ""
        labels = np.where(decided, chosen, labels)
    with findings.going_on():
        checks.check_classes(labels if crowd is None else in_use, findings)
    if not keep_unlabeled:
        checks.warn_of_blanks(labels, places, findings)
    if "--trusted" in texts:
        trusted = checks.read_trusted(texts["--trusted"], labels, places, findings)
        open_to_doubt = trusted if decided is None else trusted & ~decided
        if crowd is not None and (split := open_to_doubt & crowd.is_split()).any():
            findings.refuse(
                f"{places.name(split)} is trusted, but its answers differ. Write its right label in a column "
                f"{decisions.DECISION}, or unmark it."
            )
    if (
        not table.types
        and all(dtype.kind == "f" for dtype in table.features.dtypes)
        and is_plain(table.features)
    ):
        checks.warn_of_giveaways(table.features, labels, findings)
    return replace(table, labels=labels, trusted=trusted, decided=decided)


def read_queries(
    path: FilePath,
    columns: Sequence[str] | int,
    options: ReadOptions | None = None,
    usual_id: str | None = None,
    notations: Sequence[Notation] | None = None,
    label: str | None = None,
) -> Table:
    """Read a model's columns, given their names, or only their number if the model knows no names.

    The column `usual_id` serves as the id if the table has it and the options name no other. `notations`
    says what a model of a mixed table takes each column to hold; one that holds nothing may be absent. Any
    other model needs a number in every cell. `label` is the column of a gallery's identities.
    """
    options = options or ReadOptions()
    names = [] if isinstance(columns, int) else list(columns)
    wanted = notations or [Notation(NUMBERS)] * (columns if isinstance(columns, int) else len(names))
    with _opened(path, [*names, options.id, label], options) as opened:
        id_column = options.id or (usual_id if usual_id and usual_id in opened.header else None)
        found = opened.find_roles({"--id": id_column}) | opened.find_roles({"--label": label})
        if names:
            needed = {name: notation for name, notation in zip(names, wanted, strict=True) if notation.holds}
            known = opened.by_name(needed, names, found)
        else:
            known = dict(zip(opened.by_position(len(wanted), found), wanted, strict=True))
            known = {at: notation if notation.holds else Notation() for at, notation in known.items()}
        table, readings = _collect(path, opened, known, found)
        for at, reading in readings.items():
            if notations is None and (blank := np.isnan(reading.values)).any():
                opened.findings.refuse(
                    f"column {quoted(opened.header.names[at])} has no number on "
                    f"{opened.places(table.rows).name(blank)}. The model was fitted without blanks, so fill "
                    "them in or delete those rows."
                )
        if "--label" in found:
            table = replace(table, labels=(labels := opened.texts(found["--label"], table.rows)))
            if (blank := labels == "").any():
                opened.findings.refuse(
                    f"the label is blank on {opened.places(table.rows).name(blank)}. Name those rows' "
                    "identities, or delete them."
                )
        if not names or opened.findings.problems:
            return table
        features = table.features.set_axis(list(needed), axis=1)
        return replace(
            table, features=features if len(needed) == len(names) else features.reindex(columns=names)
        )


@contextmanager
def _opened(path: FilePath, wanted: Sequence[str | None], options: ReadOptions) -> Iterator[Columns]:
    """Whatever is found inside the block is reported at its end, all at once."""
    name, findings = os.fspath(path), Findings()
    with findings.going_on():
        source = Source(name, {name_key(name) for name in wanted if name}, findings)
        sheet = read_sheet(source, options.sheet, options.encoding)
        yield Columns(sheet, Header(sheet.names), options, findings)
    report(findings, name)


def _collect(
    path: FilePath, opened: Columns, known: dict[int, Notation], roles: dict[str, int]
) -> tuple[Table, dict[int, Reading]]:
    sheet, names = opened.sheet, opened.header.names
    if not len(sheet.places.numbers):
        raise ValueError("there are column names but no rows of data. Check the export.")
    rows = data_rows(sheet, list(known), roles.get("--label"), opened.findings)
    readings = opened.read(known, rows)
    index = pd.Index(sheet.places.numbers[rows], name=sheet.places.unit)
    values = [reading.values for reading in readings.values()]
    if values and all(column.dtype.kind == "f" for column in values):  # one block, as a wide table needs
        features = pd.DataFrame(np.column_stack(values), index, copy=False)
    else:
        series = {at: pd.Series(column, index, column.dtype, copy=False) for at, column in enumerate(values)}
        features = pd.DataFrame(series, index, copy=False)
    features.columns = [names[at] for at in readings]
    table = Table(os.fspath(path), features, sheet=sheet, rows=rows)
    if "--id" in roles:
        table = replace(table, id_column=names[roles["--id"]], ids=opened.texts(roles["--id"], rows))
    return table, readings
