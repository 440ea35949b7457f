"""Whether JAX has started: here, or in the process that forked this one, whose threads are not inherited."""

import os
import sys
import threading

_jax_ran_at_fork = False
_is_orphaned = False
_probing = threading.Lock()


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_if_forked() -> None:
    if _is_orphaned:
        raise RuntimeError(
            "This process was forked from one that had run JAX, which would hang in it. Start workers with "
            "multiprocessing.get_context('spawn'), or with joblib, as n_jobs does."
        )


def jax_has_started() -> bool:
    """JAX has no public way to ask, but from then on it refuses to change this setting."""
    if (config := getattr(sys.modules.get("jax"), "config", None)) is None:
        return False
    with _probing:
        count = config.jax_num_cpu_devices
        try:
            config.update("jax_num_cpu_devices", -abs(count) - 1)  # every negative number means its default
            config.update("jax_num_cpu_devices", count)
        except RuntimeError:
            return True
    return False


def _before_fork() -> None:
    global _jax_ran_at_fork
    _jax_ran_at_fork = jax_has_started()


def _in_child() -> None:
    global _is_orphaned, _probing
    _is_orphaned, _probing = _jax_ran_at_fork, threading.Lock()
