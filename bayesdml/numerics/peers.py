"""What the processes of `jax.distributed` do together. In one process, each is the plain local step."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from bayesdml.numerics import devices
from bayesdml.numerics.devices import is_distributed, running_jax

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")


def shared_out(
    work: Callable[[_Part], _Result], parts: Sequence[_Part], in_threads: bool = True
) -> list[_Result]:
    """As `devices.in_parallel`, but the processes take the parts in turn, and each gets all the results."""
    if not is_distributed():
        return devices.in_parallel(work, parts, in_threads)
    import jax
    from jax.experimental.multihost_utils import process_allgather

    count = jax.process_count()
    own = pickle.dumps(devices.in_parallel(work, parts[jax.process_index() :: count], in_threads))
    with running_jax():
        size = devices.padded_rows(int(process_allgather(np.uint32(len(own))).max()))
        gathered = process_allgather(devices.pad(np.frombuffer(own, np.uint8), (size,), np.uint8))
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
