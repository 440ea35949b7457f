"""The kinds of field that a schema is made of. Each turns a value into plain data, and back with checks."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse

# The length that each named dimension has in this document, as first met.
Sizes = dict[str, int]
_REQUIRED = object()


class SchemaError(ValueError):
    """A document that does not hold what the format says. `path` leads to the place."""

    path: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{'.'.join(self.path) or 'the model'} {self.args[0]}"


class Field:
    """Any value, as it is."""

    attribute: str | None = None
    default: object = _REQUIRED

    def at(self, attribute: str) -> Self:
        """Return this field, for an attribute whose name is not the key's."""
        field = copy.copy(self)
        field.attribute = attribute
        return field

    def otherwise(self, default: object) -> Self:
        """Return this field, with the plain data to assume where the key is absent."""
        field = copy.copy(self)
        field.default = default
        return field

    def dump(self, value: Any) -> object:
        return value

    def build(self, node: Any, sizes: Sizes) -> Any:
        return node


class Plain(Field):
    """A Python or NumPy scalar that is stored as this type.

    An integer may fix the `size` of a named dimension, and a float may have to be finite and `above` a bound.
    """

    def __init__(self, kind: type, size: str | None = None, above: float | None = None) -> None:
        self.kind, self.size, self.above = kind, size, above

    def dump(self, value: Any) -> object:
        return self.kind(value)

    def build(self, node: Any, sizes: Sizes) -> Any:
        allowed: Any = int | float if self.kind is float else self.kind
        if not isinstance(node, allowed):
            raise SchemaError(f"is not of type {self.kind.__name__}")
        if self.size and sizes.setdefault(self.size, node) != node:
            raise SchemaError(f"is {node}, but there are {sizes[self.size]} {self.size}")
        if self.above is not None and not self.above < node < np.inf:
            raise SchemaError("is out of range")
        return node


class Array(Field):
    """An array whose dtype is of one of NumPy's `kinds`, with named dimensions; "_" is any length.

    "packed D" is the size of a packed symmetric matrix of side D. Floats must be finite, and integers that
    index a dimension must be `below` its length and at least `least`.
    """

    def __init__(self, kinds: str, *dims: str, below: str | None = None, least: int = 0) -> None:
        self.kinds, self.dims, self.below, self.least = kinds, dims, below, least

    def dump(self, value: Any) -> object:
        return value if sparse.issparse(value) else np.asarray(value)

    def build(self, node: Any, sizes: Sizes) -> Any:
        if not isinstance(node, np.ndarray | sparse.csr_array) or node.dtype.kind not in self.kinds:
            raise SchemaError("is not an array of the right type")
        expected = [_length(dim, found, sizes) for dim, found in zip(self.dims, node.shape, strict=False)]
        if node.ndim != len(self.dims) or list(node.shape) != expected:
            raise SchemaError(f"has the shape {node.shape}, which does not fit the rest of the model")
        values = node if isinstance(node, np.ndarray) else node.data
        if self.kinds in ("f", "fiu") and not np.isfinite(values).all():
            raise SchemaError("holds NaN or infinity")
        if self.below and values.size and not self.least <= values.min() <= values.max() < sizes[self.below]:
            raise SchemaError(f"points outside the {self.below}")
        return node


def _length(dim: str, found: int, sizes: Sizes) -> int:
    if dim.startswith("packed "):
        side = sizes[dim.removeprefix("packed ")]
        return side * (side + 1) // 2
    return found if dim == "_" else int(dim) if dim.isdigit() else sizes.setdefault(dim, found)


def floats(*dims: str) -> Array:
    return Array("fiu", *dims)


def positions(*dims: str, below: str, least: int = 0) -> Array:
    return Array("iu", *dims, below=below, least=least)


def names(*dims: str) -> Array:
    """Labels, ids or column names, of whatever type the user gave."""
    return Array("biufmMSUO", *dims)


class Maybe(Field):
    """None, also where the key is absent, or the field."""

    default = None

    def __init__(self, field: Field) -> None:
        self.field = field

    def dump(self, value: Any) -> object:
        return None if value is None else self.field.dump(value)

    def build(self, node: Any, sizes: Sizes) -> Any:
        return None if node is None else self.field.build(node, sizes)


class Items(Field):
    """A tuple, whose length may be the `size` of a dimension. Those that an item names first are its own."""

    def __init__(self, field: Field, size: str | None = None) -> None:
        self.field, self.size = field, size

    def dump(self, value: Any) -> object:
        return [self.field.dump(item) for item in value]

    def build(self, node: Any, sizes: Sizes) -> Any:
        if not isinstance(node, list | tuple):
            raise SchemaError("is not a list")
        if self.size:
            sizes[self.size] = len(node)
        return tuple(self.field.build(item, dict(sizes)) for item in node)


class Named(Field):
    """A dict from any names to the field."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def dump(self, value: Any) -> object:
        return {name: self.field.dump(item) for name, item in value.items()}

    def build(self, node: Any, sizes: Sizes) -> Any:
        return {name: _within(name, self.field, item, sizes) for name, item in _mapping(node).items()}


class Record(Field):
    """An object that `make` builds from keyword arguments, one for each key. They are read in this order."""

    def __init__(self, make: Callable[..., object], /, **fields: Field) -> None:
        self.make, self.fields = make, fields

    def dump(self, value: Any) -> dict[str, object]:
        get = value.get if self.make is dict else lambda name: getattr(value, name)
        return {key: field.dump(get(field.attribute or key)) for key, field in self.fields.items()}

    def build(self, node: Any, sizes: Sizes) -> Any:
        if unknown := _mapping(node).keys() - self.fields.keys():
            raise SchemaError(f"has the unknown key {min(unknown)!r}")
        arguments = {}
        for key, field in self.fields.items():
            if key not in node and field.default is _REQUIRED:
                raise SchemaError(f"lacks {key!r}")
            arguments[field.attribute or key] = _within(key, field, node.get(key, field.default), sizes)
        return self.make(**arguments)


class OneOf(Field):
    """One of several records, named by the key "kind". A user's own object is left for pickle to hold."""

    def __init__(self, base: type | None = None, /, **records: Record) -> None:
        self.base, self.records = base, records

    def dump(self, value: Any) -> object:
        for kind, record in self.records.items():
            if type(value) is record.make:
                return {"kind": kind, **record.dump(value)}
        return value

    def build(self, node: Any, sizes: Sizes) -> Any:
        if self.base and isinstance(node, self.base):
            return node
        fields = dict(_mapping(node))
        if (kind := fields.pop("kind", None)) not in self.records:
            raise SchemaError(f"is of the unknown kind {kind!r}")
        return self.records[kind].build(fields, sizes)


def _mapping(node: object) -> dict[str, Any]:
    if not isinstance(node, dict):
        raise SchemaError("is not a mapping")
    return node


def _within(key: str, field: Field, node: object, sizes: Sizes) -> Any:
    try:
        return field.build(node, sizes)
    except SchemaError as error:
        error.path = (key, *error.path)
        raise
