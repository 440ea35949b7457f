"""How the calibration of matching, and a gallery's rows, are saved."""

from bayesdml.queries.matching import CLOSEST, Matcher
from bayesdml.queries.overlap import Overlap
from bayesdml.storage.schema.fields import Array, Maybe, Plain, Record, floats, names, positions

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
    overlap=Record(
        Overlap,
        lengths=Maybe(floats("2")),
        sources=Maybe(positions("features", below="columns")),
        loadings=Maybe(floats("components", "features")),
        shares=Maybe(floats("2", "columns")),
    ).otherwise({}),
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
