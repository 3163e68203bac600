"""File locks, on file systems with record locks, without them, and with failing ones."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from albumevents.errors import UserError
from albumevents.storage import locks
from albumevents.storage.locks import (
    FileLock,
    acquire_file_lock,
    acquire_results_lock,
    is_run_active,
    try_lock_tables,
)

PRELUDE = """
import fcntl, os, pathlib, sys
from albumevents.storage.locks import *
directory, lock_errno = pathlib.Path(sys.argv[1]), int(sys.argv[2])
def fail(*arguments):
    raise OSError(lock_errno, os.strerror(lock_errno))
if lock_errno:
    fcntl.lockf = fail
"""
INCREMENT = """
for _ in range(25):
    with acquire_file_lock(directory / "a.lock"):
        count = int((directory / "count").read_text())
        time.sleep(0.001)
        (directory / "count").write_text(str(count + 1))
"""


def start_process(code, directory, lock_errno):
    command = [sys.executable, "-c", f"{PRELUDE}import time\n{code}", directory, str(lock_errno)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def run_in_other_process(directory, lock_errno):
    """Hold the results lock of `directory` in a subprocess, which is killed after the block."""
    with start_process("acquire_results_lock(directory); input('.')", directory, lock_errno) as run:
        assert run.stdout.read(1) == b"."
        try:
            yield run
        finally:
            run.kill()


def fail_record_locks(monkeypatch, lock_errno):
    def raise_lock_error(*_):
        raise OSError(lock_errno, os.strerror(lock_errno))

    if lock_errno:
        monkeypatch.setattr(fcntl, "lockf", raise_lock_error)


@pytest.mark.parametrize(
    ("holder_errno", "contender_errno"),
    [(0, 0), (errno.ENOSYS, errno.ENOSYS), (0, errno.ENOLCK), (errno.EOPNOTSUPP, 0)],
)
def test_second_run_is_rejected_until_first_is_killed(
    tmp_path, monkeypatch, holder_errno, contender_errno
):
    fail_record_locks(monkeypatch, contender_errno)
    with run_in_other_process(tmp_path, holder_errno):
        assert is_run_active(tmp_path)
        with pytest.raises(UserError, match="Another run is using"):
            acquire_results_lock(tmp_path)
        with try_lock_tables(tmp_path) as is_acquired:
            assert not is_acquired
    assert not is_run_active(tmp_path)
    acquire_results_lock(tmp_path).close()
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".lock"}


@pytest.mark.parametrize("lock_errno", [errno.EIO, errno.ESTALE, errno.EBADF, errno.EDEADLK])
def test_unexpected_error_is_reported_and_lock_is_not_acquired(tmp_path, monkeypatch, lock_errno):
    with monkeypatch.context() as patch:
        fail_record_locks(patch, lock_errno)
        with pytest.raises(UserError, match=rf"run\.lock: {os.strerror(lock_errno)}"):
            acquire_results_lock(tmp_path)
        with pytest.raises(UserError, match="Cannot lock"), acquire_file_lock(tmp_path / "a.lock"):
            pytest.fail("The block ran without the lock.")
    acquire_results_lock(tmp_path).close()


def test_lock_file_that_cannot_be_opened_is_an_error(tmp_path):
    (tmp_path / "a.lock").mkdir()
    with pytest.raises(IsADirectoryError), acquire_file_lock(tmp_path / "a.lock"):
        pytest.fail("The block ran without the lock.")


def test_symlink_as_lock_file_is_not_followed(tmp_path):
    (target := tmp_path / "photo.jpg").write_bytes(b"pixels")
    (tmp_path / "a.lock").symlink_to(target)
    with pytest.raises(OSError, match="symbolic links"):
        FileLock(tmp_path / "a.lock").acquire()
    assert target.read_bytes() == b"pixels"


def test_read_only_directory_needs_no_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    with acquire_file_lock(tmp_path / "work/a.lock"):
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("lock_errno", [0, errno.ENOLCK])
def test_concurrent_processes_and_threads_lose_no_update(tmp_path, monkeypatch, lock_errno):
    (tmp_path / "count").write_text("0")
    fail_record_locks(monkeypatch, lock_errno)
    names = {"directory": tmp_path, "time": time, "acquire_file_lock": acquire_file_lock}
    with (
        start_process(f"input('.')\n{INCREMENT}", tmp_path, lock_errno) as first,
        start_process(f"input('.')\n{INCREMENT}", tmp_path, lock_errno) as second,
        ThreadPoolExecutor() as pool,
    ):
        assert first.stdout.read(1) == second.stdout.read(1) == b"."
        for process in (first, second):
            os.write(process.stdin.fileno(), b"\n")
        list(pool.map(lambda _: exec(INCREMENT, dict(names)), range(2)))
    assert (tmp_path / "count").read_text() == "100"


def test_testing_a_lock_in_its_own_process_does_not_release_it(tmp_path):
    with acquire_results_lock(tmp_path):
        assert is_run_active(tmp_path)
        with try_lock_tables(tmp_path) as is_acquired:
            assert not is_acquired
        with start_process("print(is_run_active(directory))", tmp_path, 0) as process:
            assert process.stdout.read() == b"True\n"
    assert not is_run_active(tmp_path)


def test_markers_are_removed_at_exit(tmp_path):
    with start_process("acquire_results_lock(directory)", tmp_path, errno.ENOSYS) as run:
        assert run.wait() == 0
    assert {path.suffix for path in tmp_path.glob("*/*")} == {".lock"}


@pytest.mark.parametrize("wait", [False, True])
def test_marker_of_another_host_is_named_in_the_error(tmp_path, monkeypatch, wait):
    fail_record_locks(monkeypatch, errno.ENOSYS)
    monkeypatch.setattr(locks, "MARKER_TIMEOUT_SECONDS", 0.05)
    (marker := tmp_path / "a.lock.00000000-1").touch()
    lock = FileLock(tmp_path / "a.lock")
    with pytest.raises(UserError, match=f"another host.* delete {marker}$"):
        lock.acquire(wait=wait)
    marker.unlink()
    assert lock.acquire(wait=False)
    lock.release()
