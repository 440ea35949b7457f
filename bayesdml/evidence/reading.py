"""Reading the user's labels and row positions, with errors that name the cause."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from bayesdml._checks import is_auto
from bayesdml.features.table.cells import as_text, as_texts, is_placeholder, key, loose_key
from bayesdml.features.table.messages import TableLog, listed
from bayesdml.features.table.reading import as_frame, as_series

_MULTI_LABEL = (
    "Some rows have several labels, but multi-label targets are not supported. Give each row one label: its "
    "main one, or a name for its combination. Decode one-hot rows with argmax(axis=1), and pass several "
    "annotators' labels as answers=."
)
# These stand for a missing value in a column of numbers, but may well be a class.
_POSSIBLE_CLASSES = frozenset({"none", "nil", "nat", "unknown", "missing"})
_NEGATIVE_OR_FRACTION = re.compile(r"-\d[\d.]*|\d*\.\d*[1-9]\d*")


def read_labels(
    y: ArrayLike | None, n_rows: int, unlabeled: object = "auto", log: TableLog | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes and each row's index among them; rows marked as unlabelled get -1.

    Gaps that `unlabeled` does not name need a `log` to say so in.
    """
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    labels = as_labels(y)
    if sparse.issparse(y) or (labels.ndim == 2 and labels.shape[1] > 1):
        raise ValueError(f"y should be a 1d array, but has the shape {np.shape(y)}. {_MULTI_LABEL}")
    labels = column_or_1d(labels, warn=True)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows but y has {len(labels)} labels; give one label per row.")
    marked = is_marked(labels, unlabeled)
    unnamed = marked if is_auto(unlabeled) else _is_blank(labels) & bool(str(unlabeled).strip())
    if unnamed.any():
        found = f"{describe_gaps(labels, unnamed)}, first at row {unnamed.argmax()}."
        if log is None:
            raise ValueError(f"y: {found} Drop such rows, or label them.")
        log.warn(
            f"{found} They are kept as unlabelled rows. Name their marker in unlabeled= to say that this is "
            "meant, or set unlabeled=None if it is a class."
        )
    if (missing := pd.isna(labels) & ~marked).any():
        raise ValueError(
            f"y has a missing label (NaN) at row {missing.argmax()}. Drop such rows, "
            "or keep them as unlabelled rows with BLMNN(unlabeled='auto')."
        )
    codes = np.full(n_rows, -1)
    classes, codes[~marked] = encode_classes(labels[~marked], "y")
    return classes, codes


def describe_gaps(labels: np.ndarray, is_gap: np.ndarray) -> str:
    markers = " or ".join(listed([text]) if text else "blank" for text in np.unique(as_texts(labels[is_gap])))
    return f"the label is {markers} in {is_gap.sum():,} of {len(labels):,} rows"


def as_labels(values: ArrayLike) -> np.ndarray:
    """Keep each label as it is. Beside a gap NumPy would turn integers into floats, and NaN into text."""
    is_mixed = isinstance(values, list | tuple) and len(set(map(type, values))) > 1
    try:
        labels = np.asarray(values, dtype=object if is_mixed else None)
    except ValueError:  # lists of several lengths
        raise ValueError(_MULTI_LABEL) from None
    if labels.dtype == object and {list, set, frozenset, np.ndarray} & set(map(type, labels.flat)):
        raise ValueError(_MULTI_LABEL)
    if labels.dtype.kind == "f" and np.isnan(labels).any():
        if isinstance(values, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
            return np.asarray(values.astype(object))
        if to_list := getattr(values, "to_list", getattr(values, "to_pylist", None)):  # polars, Arrow
            return np.array(to_list(), dtype=object)
    return labels


def is_marked(labels: np.ndarray, unlabeled: object, classes: Sequence[Any] | np.ndarray = ()) -> np.ndarray:
    """Return which of the labels (n,) stand for none. The `classes` of an earlier fit stay classes."""
    if unlabeled is None:
        return _is_blank(labels)
    if is_auto(unlabeled):
        codes, found = pd.factorize(labels.astype(object) if labels.dtype.kind in "UST" else labels)
        if labels.dtype.kind not in "OUST" and -1 not in found.tolist():
            return codes < 0
        texts, known = [as_text(label) for label in found], set(map(as_text, classes))
        gaps = gaps_among({*texts, *known}) - known
        return np.array([text in gaps for text in texts] + [True])[codes]
    # Among text labels, NumPy turns a numeric marker into text too.
    marked = _is_blank(labels) | pd.Series(labels, dtype=object).isin([str(unlabeled)]).to_numpy()
    is_named = pd.isna(labels) if pd.isna(unlabeled) else pd.Series(labels).isin([unlabeled]).to_numpy()
    return marked | is_named


def gaps_among(texts: set[str]) -> set[str]:
    """Return the labels that are a way to write "none", unless the others are of their kind."""
    gaps = {text for text in texts if is_placeholder(text) and text.lower() not in _POSSIBLE_CLASSES}
    others = texts - gaps - {"-1", "-1.0"}
    # "-" beside "+" is a sign, "NA" beside "EU" a place, and "Na" beside "Cl" an element.
    if any(len(text) == 1 and not text.isalnum() for text in others):
        gaps = {text for text in gaps if len(text) != 1}
    n_codes = sum(len(text) == 2 and text.isalpha() and text[0].isupper() for text in others)
    if 2 * n_codes > max(len(others), 2):
        gaps -= {"NA", "Na"}
    # -1 is scikit-learn's marker, but it is a class in -1, 0, 1, and on a scale that has fractions or -2.
    is_scale = any(_NEGATIVE_OR_FRACTION.fullmatch(text) for text in others)
    if len(others) > 1 and not is_scale and set(map(loose_key, others)) != {"0", "1"}:
        gaps |= {"-1", "-1.0"}
    return gaps


def _is_blank(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind not in "OUST":
        return np.zeros(len(labels), dtype=bool)
    codes, found = pd.factorize(labels.astype(object))
    return np.array([isinstance(each, str | bytes) and not each.strip() for each in found] + [False])[codes]


def encode_classes(labels: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype == object:
        labels = pd.Series(labels, dtype=object).infer_objects().to_numpy()
    has_fractions = labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all()
    if has_fractions or labels.dtype.kind == "c":
        raise ValueError(
            "Unknown label type: y is continuous or infinite, but class labels are needed. "
            "Pass the labels as strings, or learn from numbers with BLMNN(target='continuous')."
        )
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(f"Unknown label type: y mixes {kinds}. Convert the labels to one type.") from None
    if len(classes) < 2:
        found = "one class" if len(classes) else "no labelled row"
        raise ValueError(f"{name} has {found}; a metric is learned by telling at least two classes apart.")
    return classes, codes


def scored_labels(y: ArrayLike, unlabeled: object, classes: Any = ()) -> np.ndarray:
    """Number held-out labels: the fit's `classes` in any spelling, then new ones, and -1 for none."""
    labels = column_or_1d(as_labels(y))
    codes, new = find_names(classes, labels, spelling), pd.factorize(labels)[0]
    is_known = (new >= 0) & ~is_marked(labels, unlabeled, classes)
    return np.where(is_known, np.where(codes < 0, len(classes) + new, codes), -1)


def spelling(text: str) -> str:
    """Labels share one if they differ only in case or spacing."""
    return "".join(key(_as_number(text)).split())


def _as_number(text: str) -> str:
    return loose_key(text) if text.replace(".", "", 1).isdecimal() else text


def find_names(known: Any, given: np.ndarray, form: Callable[[str], str] = _as_number) -> np.ndarray:
    """Return where each of the `given` names is among the `known` ones, or -1. A file turns 7 into "7"."""
    codes, found = pd.Index(given).factorize(use_na_sentinel=False)
    positions = pd.Index(known).astype(object).get_indexer(found.astype(object))
    if (absent := positions < 0).any():
        forms = pd.Index([form(as_text(name)) for name in known])
        alone = np.flatnonzero(~forms.duplicated(keep=False))
        wanted = [form(as_text(name)) for name in found[absent]]
        positions[absent] = np.append(alone, -1)[forms[alone].get_indexer(wanted)]
    return positions[codes]


def is_nameless(names: np.ndarray) -> np.ndarray:
    """Mark the people, identities or groups that are missing or blank, which would all pass for one."""
    return pd.isna(names) | _is_blank(names)


def as_tuples(given: Any) -> np.ndarray:
    """Return tuples of any lengths as an array. NaN stands for blanks, and fills out the short ones."""
    table = as_frame(given)
    given = as_series(given) if table is None else table
    is_list = isinstance(given, list | tuple) or len(getattr(given, "shape", ())) == 1
    if is_list and len(given) and all(map(pd.api.types.is_list_like, given)):
        given = np.array(list(zip_longest(*given)), dtype=object).T
    cells = np.asarray(given)
    if cells.dtype.kind not in "OU":
        return cells
    cells = np.where(is_nameless(cells.ravel()).reshape(cells.shape), np.nan, cells.astype(object))
    kind = pd.api.types.infer_dtype(cells.ravel(), skipna=False)
    is_numbers = kind in ("integer", "integer-na", "floating", "mixed-integer-float")
    # A float holds 15 digits, and a database's ids may have more.
    if is_numbers and not (np.abs(numbers := cells.astype(float)) > 1e15).any():
        return numbers
    return cells


def read_indices(given: ArrayLike, n_rows: int, width: int | None, name: str) -> np.ndarray:
    """Return an (n, width) array of row positions in X. Without a width, -1 fills out the short tuples."""
    indices = as_tuples(given)
    if indices.ndim != 2 or indices.shape[1] != (width or indices.shape[1]) or len(indices) == 0:
        raise ValueError(
            f"{name} must have shape (n, {width or 'm'}) with n >= 1; got shape {indices.shape}."
        )
    is_blank = pd.isna(indices)
    is_gap = is_blank if width else is_blank[:, :-1] & ~is_blank[:, 1:]
    if is_gap.any():
        raise ValueError(
            f"{name}[{is_gap.any(axis=1).argmax()}] has a blank. Name the row there, or drop it."
        )
    if indices.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold integer row positions in X; got dtype {indices.dtype}.")
    outside = ~is_blank & ((indices < 0) | (indices >= n_rows) | (indices != indices.round()))
    if outside.any():
        row, column = np.argwhere(outside)[0]
        raise ValueError(
            f"{name}[{row}] holds {as_text(indices[row, column])}, which is out of range: use integer row "
            f"positions in X, from 0 to {n_rows - 1}, or make X a frame with these ids as its index."
        )
    return np.where(is_blank, -1, indices.astype(float)).astype(np.int32)


def read_trusted(trusted: ArrayLike | None, labels: np.ndarray) -> np.ndarray:
    """Return a mask (n,). Positions would point at other rows in each fold of a cross-validation."""
    given = np.asarray([] if trusted is None else trusted)
    if not given.size:
        return np.zeros(len(labels), dtype=bool)
    if given.shape != labels.shape or pd.api.types.infer_dtype(given, skipna=False) != "boolean":
        raise ValueError(
            f"trusted must be a boolean mask of {len(labels)} rows; got shape {given.shape} and dtype "
            f"{given.dtype}. Convert zeros and ones with astype(bool), positions with "
            "np.isin(np.arange(len(X)), positions), and ids with X.index.isin(ids)."
        )
    mask = given.astype(bool)
    if len(bare := np.flatnonzero(mask & (labels < 0))):
        raise ValueError(
            f"Row {bare[0]} is marked as trusted but has no label; label it, or do not trust it."
        )
    return mask


def read_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Return each row's group, numbered by first appearance. A row without one is a group of its own."""
    if groups is None:
        return None
    values = as_labels(groups)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"X has {n_rows} rows but groups has the shape {values.shape}; give one per row.")
    codes, is_named = np.full(n_rows, -1), ~is_nameless(values.ravel())
    codes[is_named] = pd.factorize(values.ravel()[is_named])[0]
    codes[codes < 0] = codes.max() + 1 + np.arange(np.count_nonzero(codes < 0))
    if codes.max() == 0:
        raise ValueError("Every row is in the same group, so none could check another. Leave groups out.")
    return codes


def read_people(people: ArrayLike, count: int) -> np.ndarray:
    names = as_labels(people)
    if names.shape != (count,):
        raise ValueError(f"people must have the shape ({count},), one for each judgement; got {names.shape}.")
    if (missing := is_nameless(names)).any():
        raise ValueError(f"people[{missing.argmax()}] is missing. Name who gave that judgement, or drop it.")
    return names


def read_covariate(name: str, values: ArrayLike, count: int) -> np.ndarray:
    column = np.array(values)
    if column.shape != (count,) or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
        raise ValueError(
            f"covariates[{name!r}] must be {count} finite numbers, one for each judgement; got the shape "
            f"{column.shape} and dtype {column.dtype}. Number any categories, and fill any gaps."
        )
    return column


def read_weights(weights: ArrayLike | None, count: int, each: str) -> np.ndarray:
    if weights is None:
        return np.ones(count)
    try:
        values = np.asarray(weights, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"weights must be numbers, one for each {each}.") from None
    if values.shape != (count,):
        raise ValueError(f"weights must have the shape ({count},), one for each {each}; got {values.shape}.")
    if (bad := ~((values >= 0) & (values < np.finfo(np.float32).max))).any():
        raise ValueError(
            f"weights[{bad.argmax()}] is {values[bad.argmax()]}, but a weight counts how often an answer was "
            "given: it must be finite and at least 0."
        )
    if not values.any():
        raise ValueError("Every weight is 0, so there is nothing to learn from.")
    return values
