"""How a whole estimator is saved, with its calibration of matching and a gallery's rows."""

from dataclasses import dataclass
from typing import Any

from bayesdml.features.columns import Columns
from bayesdml.fitting.result import Fit, PointFit
from bayesdml.queries.matching import CLOSEST, Matcher
from bayesdml.storage.schema.fields import Array, Field, Maybe, Plain, Record, SchemaError, floats, names
from bayesdml.storage.schema.fit import FIT, SETTINGS
from bayesdml.storage.schema.table import COLUMNS, ROSTER, Roster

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
