"""Where arithmetic runs: in threads, on JAX's devices, and shared among the processes of `jax.distributed`.

JAX is imported and started only once it is needed: the first takes longer than a small fit, and the second
claims most of a GPU's memory.
"""

import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import ThreadpoolController

from bayesdml._forks import jax_has_started, refuse_if_forked
from bayesdml._types import Features
from bayesdml.numerics.symmetric import row_dot

if TYPE_CHECKING:
    import jax

BLOCK_ROWS = 256  # of anchors, whose neighbours' rows then fit in the cache

# Distances come from |x|^2 + |y|^2 - 2 x.y, which in float32 is wrong by about 1e-7 |x|^2.
_FLOAT32_NORM_LIMIT = 3e3

_LARGE_PRODUCT = 2**28  # multiplications in the rows' covariance, which take some 10 ms

_is_joint = ContextVar("is_joint", default=False)
_free_threads = ContextVar("free_threads", default=1)

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def float_type(rows: np.ndarray) -> type:
    """Return the narrowest type that resolves distances of about 1 between these rows."""
    return np.float32 if row_dot(rows, rows).max() < _FLOAT32_NORM_LIMIT else np.float64


@contextmanager
def running_jax() -> Iterator[None]:
    """Refuse what would hang, and set aside a mesh of the user's, in this thread only."""
    import jax

    refuse_if_forked()
    try:
        without_mesh = jax.set_mesh(None)
    except ValueError:  # JAX 0.8 takes only a mesh
        without_mesh = jax.set_mesh(jax.sharding.Mesh(np.empty((), dtype=object), ()))
    with without_mesh:
        yield


@contextmanager
def precision(dtype: DTypeLike) -> Iterator[None]:
    """Let JAX compute in this type, in this thread only. A GPU would otherwise round float32 products."""
    import jax

    with (
        running_jax(),
        jax.enable_x64(np.dtype(dtype) == np.float64),
        jax.default_matmul_precision("highest"),
    ):
        yield


@contextmanager
def serial_blas(rows: Features | None = None) -> Iterator[int]:
    """Hold BLAS to one thread, unless the work is on large `rows`. Yield the threads that are then free.

    NumPy's and SciPy's BLAS each keep their own threads spinning between calls. On small matrices that costs
    more than it gains, and several times more when a core is busy. OpenBLAS's limit is the whole process's,
    so only the main thread sets it: two would restore each other's.
    """
    is_large = rows is not None and rows.shape[0] * rows.shape[1] ** 2 > _LARGE_PRODUCT
    if is_large or threading.current_thread() is not threading.main_thread():
        yield 1
        return
    token = _free_threads.set(max([_free_threads.get(), *(pool["num_threads"] for pool in _blas().info())]))
    try:
        with _blas().limit(limits=1):
            yield _free_threads.get()
    finally:
        _free_threads.reset(token)


def in_parallel(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], enabled: bool = True
) -> list[_Result]:
    """Give BLAS's threads a part each, since NumPy's other steps would leave all but one of them idle."""
    if enabled and len(parts) > 1:
        with serial_blas() as n_threads:
            if n_threads > 1:
                limit = partial(_blas().limit, limits=1)  # MKL's is a thread's own
                with ThreadPoolExecutor(min(n_threads, len(parts)), initializer=limit) as pool:
                    return list(pool.map(work, parts))
    with with_peers(False):  # as in a new thread
        return list(map(work, parts))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def with_peers(is_joint: bool) -> Iterator[None]:
    """Say whether this thread's work is in step with the other processes of `jax.distributed`.

    Only a fit's own stages are. Refits and queries are local, so that one process may ask for them alone.
    """
    token = _is_joint.set(is_joint)
    try:
        yield
    finally:
        _is_joint.reset(token)


def in_use() -> tuple["jax.Device", ...]:
    """All of them, unless the user has chosen one with `jax.default_device`."""
    import jax

    if is_distributed():
        return tuple(jax.devices())
    if (chosen := jax.default_device.value) is None:
        return tuple(jax.local_devices())
    return (jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen,)


def _is_set_up() -> bool:
    """Whether the user has started JAX or given it devices. Asking it for them would start it."""
    if "jax" not in sys.modules:
        return False
    import jax

    return (
        jax.distributed.is_initialized() or jax.config.values["jax_num_cpu_devices"] > 1 or jax_has_started()
    )


def are_several() -> bool:
    """Whether the user has set up several devices or processes, which must then all take part."""
    return _is_set_up() and len(in_use()) > 1


def are_several_here() -> bool:
    with with_peers(False):
        return are_several()


def has_accelerator() -> bool:
    """JAX reaches GPUs through plugins, so without one there is no need to start it and look."""
    return (_is_set_up() or bool(entry_points(group="jax_plugins"))) and in_use()[0].platform != "cpu"


def is_distributed() -> bool:
    return _is_joint.get() and _is_set_up() and sys.modules["jax"].process_count() > 1


def padded_rows(n_rows: int) -> int:
    """Round up to one of eight sizes per doubling, since every new shape costs a compilation."""
    step = max(BLOCK_ROWS, 2 ** (n_rows.bit_length() - 4)) * len(in_use())
    return -(-n_rows // step) * step


def padded_dims(n_dims: int) -> int:
    return max(16, -(-n_dims // 4) * 4)


def pad(array: np.ndarray, shape: tuple[int, ...], dtype: DTypeLike, fill: float = 0) -> np.ndarray:
    """Grow the leading axes of an array to the given sizes."""
    padded = np.full(shape + array.shape[len(shape) :], fill, dtype=dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def generator_from_key(key: "jax.Array") -> np.random.Generator:
    import jax

    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def shared_out(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], in_threads: bool = True
) -> list[_Result]:
    """As `in_parallel`, but the processes take the parts in turn, and each gets all the results."""
    if not is_distributed():
        return in_parallel(work, parts, in_threads)
    import jax
    from jax.experimental.multihost_utils import process_allgather

    count = jax.process_count()
    own = pickle.dumps(in_parallel(work, parts[jax.process_index() :: count], in_threads))
    with running_jax():
        size = padded_rows(int(process_allgather(np.uint32(len(own))).max()))
        gathered = process_allgather(pad(np.frombuffer(own, np.uint8), (size,), np.uint8))
    results = [pickle.loads(each.tobytes()) for each in gathered]
    return [results[at % count][at // count] for at in range(len(parts))]


def by_rows(work: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Return work(rows), which must treat each row on its own. Each process takes a share of them."""
    if not is_distributed():
        return work(rows)
    import jax

    return np.concatenate(shared_out(work, np.array_split(rows, min(jax.process_count(), len(rows))), False))


@contextmanager
def naming_lost_peers() -> Iterator[None]:
    """Say what a failed collective means, which JAX reports in the words of its transport."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        if is_distributed() and any(word in str(error).lower() for word in ("gloo", "nccl")):
            raise ConnectionError(
                "Another process of this fit has stopped or cannot be reached. Read its log, then restart "
                "all the processes."
            ) from error
        raise


def agreed_seed(rng: np.random.Generator) -> int:
    """Draw a seed that is the same in every process, whatever their generators."""
    seed = rng.integers(2**31, dtype=np.int32)
    if not is_distributed():
        return int(seed)
    from jax.experimental import multihost_utils

    with running_jax():
        return int(multihost_utils.broadcast_one_to_all(seed))


def check_processes_agree(fingerprint: Callable[[], int]) -> None:
    """Processes that hold different data would wait for each other at different collectives."""
    if is_distributed():
        from jax.experimental import multihost_utils

        with running_jax():
            prints = multihost_utils.process_allgather(np.uint32(fingerprint()))
        if len(np.unique(prints)) > 1:
            raise ValueError(
                "Under jax.distributed every process must call fit with the same rows, labels and settings, "
                "but they differ. Load the whole training set in each process."
            )
