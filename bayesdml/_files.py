"""File handling that tables and model files share."""

import errno
import os
import secrets
import shutil
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

_REMEDIES = {
    errno.EACCES: "Close any program that has it open, or write it elsewhere",
    errno.ENOSPC: "Make room, or write it elsewhere",
}


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file beside the path, which takes its place once the block ends without an error."""
    check_writable(path)
    if is_stream(path):
        with _naming(path), open(path, "wb") as file:
            yield file
        return
    with draft_beside(path) as draft:
        with open(draft, "xb") as file:
            if os.path.exists(path):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, Path(path).resolve())


def is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device cannot be replaced, and holds nothing to lose."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def check_writable(path: str | os.PathLike[str]) -> None:
    if Path(path).is_dir() or os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(f"Cannot write {os.fspath(path)!r}: it is a folder. Name a file.")
    if not os.path.exists(path) and not Path(path).resolve().parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: its folder does not exist. Create it first.")
    # Renaming asks only for the folder's permission, and an administrator needs none.
    if os.path.isfile(path) and not (os.access(path, os.W_OK) and os.stat(path).st_mode & 0o222):
        raise PermissionError(f"Cannot write {path}: it is read-only. Choose another name.")


def check_replaceable(
    path: str | os.PathLike[str], is_own: Callable[[Path], bool], kind: str, remedy: str
) -> None:
    """Refuse to replace a file that holds something, unless that is an earlier output of this `kind`."""
    check_writable(path)
    if os.path.isfile(path) and os.path.getsize(path) and not is_own(Path(path)):
        raise FileExistsError(
            f"Cannot write {path}: it exists, and is not {kind}. Choose another name, or {remedy}."
        )


@contextmanager
def draft_beside(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a free name in the path's folder, and leave no file of that name, even on SIGTERM."""
    draft = Path(path).resolve().with_name(f".bayesdml-{secrets.token_hex(6)}.part")

    def terminate(*_: object) -> None:
        with suppress(OSError):
            draft.unlink()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    # Only the main thread may set a handler, and one that the program has set is left to act.
    is_main = threading.current_thread() is threading.main_thread()
    if handles := is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, terminate)
    try:
        with _naming(path):
            yield draft
    finally:
        with suppress(OSError):
            draft.unlink()
        if handles:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """A failed write names no file, or the draft, which the user has never heard of."""
    try:
        yield
    except OSError as error:
        remedy = _REMEDIES.get(error.errno or 0, "Write it elsewhere")
        reason = f"Cannot write it ({error.strerror or error}). {remedy}"
        raise OSError(error.errno, reason, os.fspath(path)) from error


def read_array_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and dtype that a .npy stream declares, and leave it at the start of the data."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(stream)
    return shape, dtype
