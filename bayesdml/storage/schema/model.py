"""How a whole estimator is saved, with its columns, its calibration of matching and a gallery's rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdml.features.columns import Columns, Ranges
from bayesdml.features.incomplete import RowModel
from bayesdml.features.table.categories import CategoryCode
from bayesdml.features.table.codes import DateCode, NumberCode, VectorCode
from bayesdml.features.table.encoder import TableEncoder
from bayesdml.features.table.fitter import Column
from bayesdml.features.table.reading import Notation
from bayesdml.features.table.texts import TextCode
from bayesdml.fitting.result import Fit, PointFit
from bayesdml.queries.matching import CLOSEST, Matcher
from bayesdml.storage.schema.fields import (
    Array,
    Field,
    Items,
    Maybe,
    OneOf,
    Plain,
    Record,
    SchemaError,
    Sizes,
    floats,
    names,
    positions,
)
from bayesdml.storage.schema.fit import FIT, SETTINGS


@dataclass(frozen=True, eq=False)
class Roster:
    """What the command line prints about training rows. `mapped` serves metrics that keep no rows."""

    id_column: str | None = None
    ids: np.ndarray | None = None
    labels: np.ndarray | None = None
    mapped: np.ndarray | None = None


class _Columns(Record):
    """The rest of the model is as wide as the columns are once encoded."""

    def build(self, node: object, sizes: Sizes) -> Columns:
        columns = super().build(node, sizes)
        if columns.encoder is not None and len(columns.encoder.columns) != columns.count:
            raise SchemaError("has an encoder for another number of columns")
        if sizes.setdefault("features", len(columns.sources)) != len(columns.sources):
            raise SchemaError("has features that do not fit its model of rows")
        for column in columns.encoder.columns if columns.encoder else ():
            if isinstance(column.code, TextCode) and not column.code.is_consistent:
                raise SchemaError("has a column of text whose weights do not fit its axes")
        if columns.ranges is not None and len(columns.ranges.centre) != len(columns.of_numbers):
            raise SchemaError("has ranges for another number of columns")
        return columns


_FINITE, _POSITIVE = Plain(float, above=-np.inf), Plain(float, above=0)
_NUMBER = Record(
    NumberCode,
    origin=_FINITE,
    knee=Maybe(_POSITIVE),
    centre=_FINITE,
    spread=_POSITIVE,
    fill=_FINITE,
    marks_missing=Plain(bool),
)
_CODE = OneOf(
    number=_NUMBER,
    date=Record(DateCode, time=_NUMBER, periods=Items(_POSITIVE)),
    category=Record(
        CategoryCode,
        levels=Items(Plain(str), "levels"),
        vectors=Maybe(floats("levels", "_")),
        rare_share=_FINITE,
        n_hashed=Plain(int).otherwise(0),
        n_rare=Plain(int).otherwise(0),
    ),
    text=Record(TextCode, words=Items(Plain(str)), weights=floats("_"), axes=floats("_", "_")),
    vector=Record(VectorCode, centre=floats("_"), spread=_POSITIVE),
)
_NOTATION = Record(
    Notation,
    holds=Maybe(Plain(str)),
    mark=Maybe(Plain(str)),
    unit=Maybe(Plain(str)),
    order=Maybe(Plain(str)),
    length=Maybe(Plain(int)),
    zone=Maybe(Plain(str)),
)
_COLUMN = Record(
    Column,
    name=Plain(str),
    type=Plain(str).at("kind"),
    notation=_NOTATION,
    code=Maybe(_CODE),
    missing=Plain(int).at("n_missing"),
    note=Plain(str),
    constant=Plain(str).otherwise(""),
)
_ENCODER = Record(TableEncoder, columns=Items(_COLUMN), may_hold_rare_values=Plain(bool).otherwise(True))
_EACH = floats("numbers")
_RANGES = Record(Ranges, centre=_EACH, width=_EACH, tiny=_EACH, limits=Maybe(floats("2", "numbers")))
_ROW_MODEL = Record(
    RowModel,
    mean=floats("features"),
    scale=floats("features"),
    factors=floats("_", "features"),
    sources=positions("features", below="columns", least=-1),
    constant=positions("_", below="columns"),
)
COLUMNS = _Columns(
    Columns,
    count=Plain(int, "columns"),
    names=Maybe(names("columns")),
    order=Maybe(Items(Plain(str))),
    encoder=Maybe(_ENCODER),
    ranges=Maybe(_RANGES),
    row_model=Maybe(_ROW_MODEL).at("fitted_model"),
    zeros_are_blank=Plain(bool).otherwise(False),
)

ROSTER = Record(
    Roster,
    id_column=Maybe(Plain(str)),
    ids=Maybe(names("rows")),
    labels=Maybe(names("rows")),
    mapped=Maybe(floats("rows", "components")),
)

MATCHER = Record(
    Matcher,
    centre=floats("components"),
    usual=Plain(float),
    furthest=Plain(float),
    pair_weights=floats("3"),
    floor=Plain(float).otherwise(CLOSEST),
    nearest_weights=Maybe(floats("3")),
    pooling_weights=floats("6"),
    most_rows=Plain(int),
    known_weights=floats("2"),
    rates=floats("rates"),
    distances=floats("rates"),
    caveat=Plain(str),
    lengths=Maybe(floats("2")),
    lookalikes=Maybe(floats("3")),
)

# Under the key "gallery", beside the keys of its model.
GALLERY = Record(
    dict,
    rows=floats("enrolled", "width"),
    labels=Maybe(names("enrolled")),
    exact=Plain(bool),
    seen=Maybe(Array("b", "enrolled", "_")),
)


Document = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fitted:
    """All that an estimator has learned."""

    columns: Columns
    result: Fit | PointFit
    roster: Roster
    matcher: Matcher | None = None


@dataclass(frozen=True, eq=False)
class Saved:
    """An estimator's kind and its constructor's arguments. Only a pickle may be of an unfitted one."""

    estimator: str
    settings: dict[str, object]
    fitted: Fitted | None


def _point_fit(**details: Field) -> Record:
    return Record(
        PointFit,
        components=floats("components", "features"),
        steps=Plain(int).at("n_iter"),
        details=Record(dict, **details),
        centre=Maybe(floats("features")),
    )


def _model(result: Field) -> Record:
    fitted = Record(Fitted, columns=COLUMNS, result=result, roster=ROSTER, matcher=Maybe(MATCHER))
    return Record(Saved, estimator=Plain(str), settings=SETTINGS, fitted=Maybe(fitted))


_DDML = _point_fit(
    feature_weights=floats("features"),
    diversity=Plain(float),
    prior_precision=Plain(float),
    search_results=Array("f", "_", "3"),
    threshold=Plain(float),
    objective=Plain(float),
    converged=Plain(bool),
)
_RESULTS = {"blmnn": FIT, "classifier": FIT, "ddml": _DDML, "lmnn": _point_fit()}
_MODELS = {estimator: _model(result) for estimator, result in _RESULTS.items()}


def to_document(saved: Saved) -> Document:
    return _MODELS[saved.estimator].dump(saved)


def from_document(document: Document) -> Saved:
    """Raise a SchemaError unless every part is there, and of a size that fits the others."""
    if not isinstance(document, dict) or document.get("estimator") not in _MODELS:
        raise SchemaError("is of no known estimator")
    return _MODELS[document["estimator"]].build(document, {})
