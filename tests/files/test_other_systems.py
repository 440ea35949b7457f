"""Writes that fail or are stopped, and forks."""

import errno
import os
import signal
import subprocess
import sys

import pytest

from bayesdml._files import replacing
from bayesdml.files.outputs import check_output

on_posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals and forks")


def run(script, folder):
    return subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("step", "code", "remedy"),
    [("replace", errno.EACCES, "Close any program"), ("fsync", errno.ENOSPC, "Make room")],
)
def test_a_failed_write_names_the_users_file_and_keeps_it(tmp_path, monkeypatch, step, code, remedy):
    def fail(first, *_):
        raise OSError(code, os.strerror(code), first)

    (path := tmp_path / "out.csv").write_text("old")
    monkeypatch.setattr(os, step, fail)
    with pytest.raises(OSError, match=remedy) as error, replacing(path) as file:
        file.write(b"new")
    assert (error.value.filename, error.value.errno) == (str(path), code)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_folder_that_denies_access_is_tried_once(tmp_path, monkeypatch):
    tries = []

    def deny(path, *_):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Access is denied", path)

    with monkeypatch.context() as patch, pytest.raises(PermissionError, match=r"out\.csv"):
        patch.setattr(os, "open", deny)
        check_output(str(tmp_path / "out.csv"), {})
    assert len(tries) == 1


@on_posix
def test_sigterm_leaves_no_draft(tmp_path):
    script = """
import signal, sys
from bayesdml._files import replacing
with replacing(sys.argv[1] + "/out.csv") as file:
    file.write(b"half")
    signal.raise_signal(signal.SIGTERM)
"""
    assert run(script, tmp_path).returncode == -signal.SIGTERM and not list(tmp_path.iterdir())


@on_posix
def test_a_forked_child_refuses_jax_only_once_the_users_own_code_has_started_it(tmp_path):
    script = """
import os, bayesdml, jax
def in_child():
    if not os.fork():
        from bayesdml.numerics.devices import running_jax
        try:
            with running_jax():
                print("runs", jax.config.jax_num_cpu_devices, flush=True)
        except RuntimeError:
            print("refuses", flush=True)
        os._exit(0)
    os.wait()
in_child()
jax.numpy.ones(2).block_until_ready()
in_child()
"""
    assert run(script, tmp_path).stdout.splitlines() == ["runs -1", "refuses"]
