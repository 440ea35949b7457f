"""Whether this process was forked from one that had started JAX, whose threads a child does not inherit."""

import os
import sys

_jax_ran_at_fork = False
_is_orphaned = False


def watch_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_before_fork, after_in_child=_in_child)


def refuse_if_forked() -> None:
    if _is_orphaned:
        raise RuntimeError(
            "This process was forked from one that had run JAX, which would hang in it. Start workers with "
            "multiprocessing.get_context('spawn'), or with joblib, as n_jobs does."
        )


def _before_fork() -> None:
    global _jax_ran_at_fork
    if (config := getattr(sys.modules.get("jax"), "config", None)) is None:
        return
    # JAX has no public way to ask whether it has started, but from then on it refuses to change this.
    # Every negative number means its default.
    count = config.jax_num_cpu_devices
    try:
        config.update("jax_num_cpu_devices", -abs(count) - 1)
        config.update("jax_num_cpu_devices", count)
    except RuntimeError:
        _jax_ran_at_fork = True


def _in_child() -> None:
    global _is_orphaned
    _is_orphaned = _jax_ran_at_fork
