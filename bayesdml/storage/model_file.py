"""Saving and loading models. docs/saved-models.md describes the format."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from bayesdml._files import check_replaceable, read_array_header, replacing
from bayesdml._version import __version__
from bayesdml.storage import old_formats
from bayesdml.storage.schema.fields import SchemaError
from bayesdml.storage.schema.model import Document
from bayesdml.storage.values import Encoder, decode

FORMAT, FORMAT_VERSION = "bayesdml-model", 4
_HEADER = "header"
_MOST_HEADER_BYTES, _MOST_ARRAYS = 2**28, 10_000  # far above what a model needs, and quick to refuse
_T = TypeVar("_T")
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError, EOFError)


class _Refusal(ValueError):
    """A reason that is ready to be shown."""


def write(document: Document, path: str | os.PathLike[str]) -> None:
    encoder = Encoder()
    header = {"format": FORMAT, "version": FORMAT_VERSION, "written_by": __version__}
    text = json.dumps(header | {"model": encoder.encode(document)}, allow_nan=False)
    arrays: dict[str, Any] = {_HEADER: np.frombuffer(text.encode(), dtype=np.uint8)} | encoder.arrays
    with replacing(path) as file:
        np.savez(file, **arrays)


def read(path: str | os.PathLike[str], build: Callable[[Document], _T]) -> _T:
    """Return what `build` makes of the file's document, in the current format, or name the damage."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return build(_read_document(archive, os.fstat(file.fileno()).st_size))
        except _Refusal as refusal:
            raise ValueError(f"Cannot load {path}: {refusal}") from None
        except (zipfile.BadZipFile, OSError, *_DAMAGE) as error:
            file.seek(0)
            if file.read(2) == b"PK":
                detail = str(error) if isinstance(error, SchemaError) else repr(error)
                reason = f"it is truncated or damaged ({detail:.160}). Copy it again, or save the model anew."
            else:
                reason = "it is not a bayesdml model. Give a file written by model.save or bayesdml fit."
            raise ValueError(f"Cannot load {path}: {reason}") from error


def _check_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise _Refusal(
            f"it has format version {version}, but bayesdml {__version__} reads up to version "
            f"{FORMAT_VERSION}. Upgrade bayesdml to a newer release."
        )


def pickled(document: Document, attributes: dict[str, Any]) -> dict[str, Any]:
    """A pickle holds the document of a model file, so that it outlives the package's inner classes."""
    return {FORMAT: FORMAT_VERSION, "model": document, "attributes": attributes}


def unpickled(state: dict[str, Any], estimator: str, settings: Collection[str]) -> tuple[Document, Document]:
    """Return the document in the current format, and the attributes beside it."""
    if FORMAT not in state:
        document, attributes = old_formats.read_pickle_1(state, estimator, settings)
        return _upgraded(document, 1), attributes
    _check_version(state[FORMAT])
    return _upgraded(state["model"], state[FORMAT]), state["attributes"]


def _upgraded(document: Document, version: int) -> Document:
    """Return it in the current format. One of format 1 has come as far as format 2 on being read."""
    document = old_formats.upgrade_format_2(document) if version <= 2 else document
    return old_formats.upgrade_format_3(document) if version <= 3 else document


def holds(kind: str, path: Path) -> bool:
    """`kind` is "model" or "gallery". A model in place of a gallery would cost the enrolled rows."""
    with suppress(zipfile.BadZipFile, OSError, *_DAMAGE), zipfile.ZipFile(path) as archive:
        return ("gallery" in _read_header(archive)["model"]) == (kind == "gallery")
    return False


def check_replaces_its_like(path: str | os.PathLike[str], kind: str) -> None:
    check_replaceable(path, partial(holds, kind), f"a bayesdml {kind}", "delete it")


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.removesuffix(".npy"): member for member in archive.infolist()}


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    members = _members(archive)
    foreign = _Refusal("it is an archive, but not a bayesdml model. Give a file written by model.save.")
    if _HEADER not in members or members[_HEADER].file_size > _MOST_HEADER_BYTES:
        raise foreign
    try:
        header = json.loads(_read_array(archive, members[_HEADER]).tobytes())
    except (json.JSONDecodeError, UnicodeDecodeError):
        raise foreign from None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise foreign
    return header


def _read_document(archive: zipfile.ZipFile, file_size: int) -> Document:
    header, members = _read_header(archive), _members(archive)
    _check_version(header["version"])
    # Members are stored uncompressed, so no honest file declares more than its own size.
    if len(members) > _MOST_ARRAYS or sum(member.file_size for member in members.values()) > file_size:
        raise _Refusal(
            "it declares more data than it holds, so it is damaged or was repacked. Use the original."
        )
    arrays = {name: _read_array(archive, member) for name, member in members.items() if name != _HEADER}
    document = (old_formats.read_format_1 if header["version"] == 1 else decode)(header["model"], arrays)
    if document["fitted"] is None:
        raise SchemaError("was never fitted")
    return _upgraded(document, header["version"])


def _read_array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(member) as stream:
        shape, dtype = read_array_header(stream)
        if dtype.hasobject:
            raise _Refusal("it holds pickled objects, which no bayesdml model does. Use the original file.")
        if math.prod(shape) * max(dtype.itemsize, 1) != member.file_size - stream.tell():
            raise _Refusal(f"it declares an array of shape {shape} that it does not hold, so it is damaged.")
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)
