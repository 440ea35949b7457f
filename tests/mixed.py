"""A table with a column of each type, and ways to encode one."""

import numpy as np
import pandas as pd

from bayesdml.features.table.encoder import fit_encoder
from bayesdml.features.table.fitter import ColumnFitter
from bayesdml.features.table.messages import Places, TableLog
from bayesdml.features.table.reading import ColumnReader, as_frame, columns_of

N = 400
RNG = np.random.default_rng(0)
CLASSES, LABELS = np.array(["Public", "Retail", "Trade"]), RNG.integers(3, size=N)
WORDS = np.array([f"w{at}" for at in range(200)])
FRAME = pd.DataFrame(
    {
        "size": np.where(RNG.random(N) < 0.1, np.nan, RNG.normal(50, 5, N).round(2)),
        "revenue": RNG.lognormal(8, 2, N).round(2),
        "channel": RNG.choice(["web", "phone", "rep", ""], N),
        "signup": pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(1500, size=N), unit="D"),
        "remark": [" ".join(RNG.choice(WORDS, 5)) for _ in range(N)],
        "active": RNG.random(N) < 0.3,
    }
)


def fitted(frame, types=None, labels=LABELS, classes=CLASSES):
    reader, types = ColumnReader(Places.counting(len(frame)), TableLog()), types or {}
    readings = [reader.read_as(column, types.get(column.name)) for column in columns_of(as_frame(frame))]
    encoder = fit_encoder(readings, types, ColumnFitter(reader.log, labels, classes))[0]
    return encoder, " ".join(each.message for each in reader.log)


def encoded(encoder, frame):
    reader = ColumnReader(Places.counting(len(frame)), TableLog())
    pairs = zip(columns_of(as_frame(frame)), encoder.columns, strict=True)
    readings = [reader.read(cells, each.notation) for cells, each in pairs if each.code]
    X = encoder.encode(readings, reader.places, reader.log, {})[0]
    return X, " ".join(each.message for each in reader.log)


def features(frame, types=None):
    encoder, said = fitted(frame, types)
    assert not said
    return encoded(encoder, frame)[0]


def read_as(column, name="c", types=None):
    encoder, said = fitted(pd.DataFrame({name: column, "other": FRAME.revenue}), types)
    return encoder.columns[0].kind, said
