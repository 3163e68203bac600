"""File locks that exclude other threads, processes and hosts, and that end with their process.

A lock is a POSIX record lock. On a file system without those, each contender creates a marker file
beside the lock file, and holds the lock only if it then finds no other. A marker is named after its
host and process, so that one left by a killed process on this host is ignored.
"""

import atexit
import errno
import fcntl
import glob
import os
import random
import re
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from albumevents.errors import UserError
from albumevents.storage.layout import LOCK, RUNNING_LOCK, WRITING_LOCK
from albumevents.storage.partial_files import HOST_ID, has_process_ended

BUSY_ERRNOS = (errno.EAGAIN, errno.EACCES)
UNSUPPORTED_ERRNOS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
POLL_SECONDS = 0.05
# How long to wait for a holder that may be a killed process on another host.
MARKER_TIMEOUT_SECONDS = 600.0
OWNER_ID = re.compile(r"(?P<host>[0-9a-f]{8})-(?P<pid>[0-9]{1,9})")

# A record lock belongs to a process, and closing any descriptor of its file releases it. So only
# the thread that has reserved a path may open it.
_reservations: dict[Path, "FileLock"] = {}
_reservations_changed = threading.Condition()


class FileLock:
    """An exclusive, non-reentrant lock on the file at `path`, which is created if it is missing."""

    def __init__(self, path: Path) -> None:
        self.path = path.parent.resolve() / path.name
        self._cleanup = ExitStack()

    def acquire(self, *, wait: bool = True) -> bool:
        """Take the lock and return True. Without `wait`, return False if it is held.

        Raises `UserError` or `OSError` if the lock can be neither taken nor found to be held.
        """
        with _reservations_changed:
            if not wait and self.path in _reservations:
                return False
            _reservations_changed.wait_for(lambda: self.path not in _reservations)
            _reservations[self.path] = self
        with ExitStack() as cleanup:
            cleanup.callback(self._cancel_reservation)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            cleanup.callback(os.close, descriptor)
            deadline = time.monotonic() + MARKER_TIMEOUT_SECONDS
            while not self._try_acquire(descriptor, cleanup, may_wait=wait, deadline=deadline):
                if not wait:
                    return False
                time.sleep(random.uniform(0, 2 * POLL_SECONDS))
            self._cleanup = cleanup.pop_all()
        return True

    def release(self) -> None:
        self._cleanup.close()

    def is_held(self) -> bool:
        """Return whether any thread or process holds the lock, without creating a file."""
        with _reservations_changed:
            if self.path in _reservations:
                return True
            try:
                with self.path.open("rb") as file:
                    has_record_lock = self._lock_record(file.fileno(), fcntl.LOCK_SH)
                    if has_record_lock is None:
                        return bool(self._find_holder(file.fileno()))
                    return not has_record_lock or bool(self._find_holder())
            except (FileNotFoundError, NotADirectoryError):
                return False

    def _try_acquire(
        self, descriptor: int, cleanup: ExitStack, *, may_wait: bool, deadline: float
    ) -> bool:
        owner_id = f"{HOST_ID}-{os.getpid()}"
        with ExitStack() as attempt:
            has_record_lock = self._lock_record(descriptor, fcntl.LOCK_EX)
            if has_record_lock is None:
                (marker := self.path.with_name(f"{self.path.name}.{owner_id}")).touch()
                attempt.callback(marker.unlink, missing_ok=True)
                holder = self._find_holder(descriptor)
            elif has_record_lock:
                attempt.callback(fcntl.lockf, descriptor, fcntl.LOCK_UN)
                # Only a contender whose record locks fail, as in an outage of NFS, reads this.
                with suppress(OSError):
                    os.pwrite(descriptor, owner_id.ljust(18).encode(), 0)
                    attempt.callback(os.ftruncate, descriptor, 0)
                holder = self._find_holder()
            else:
                return False
            if not holder:
                cleanup.push(attempt.pop_all())
                return True
        path, host = holder
        if host != HOST_ID and (not may_wait or time.monotonic() > deadline):
            raise UserError(
                f"A process on another host holds {self.path}, and the file system has no locks: "
                f"wait for that process or, if it has ended, delete {path}"
            )
        return False

    def _lock_record(self, descriptor: int, operation: int) -> bool | None:
        """Return whether the record lock was taken, or None if the file system has none."""
        try:
            # A blocking call could fail with EDEADLK, which the kernel reports for threads falsely.
            fcntl.lockf(descriptor, operation | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in BUSY_ERRNOS:
                return False
            if error.errno in UNSUPPORTED_ERRNOS:
                return None
            raise UserError(
                f"Cannot lock {self.path}: {error.strerror}. Check the file system, and try again."
            ) from error
        return True

    def _find_holder(self, descriptor: int | None = None) -> tuple[Path, str] | None:
        """Return the file and host of another live holder, and delete the markers of ended ones.

        Given a `descriptor` of the lock file, also consider the holder of its record lock.
        """
        markers = self.path.parent.glob(f"{glob.escape(self.path.name)}.*")
        owner_ids = {path: path.suffix[1:] for path in markers}
        if descriptor is not None:
            owner_ids[self.path] = os.pread(descriptor, 18, 0).decode("latin-1").strip()
        for path, owner_id in owner_ids.items():
            if not (match := OWNER_ID.fullmatch(owner_id)):
                continue
            host, pid = match["host"], int(match["pid"])
            if host != HOST_ID or (pid != os.getpid() and not has_process_ended(pid)):
                return path, host
            if path != self.path and pid != os.getpid():
                with suppress(OSError):
                    path.unlink()
        return None

    def _cancel_reservation(self) -> None:
        with _reservations_changed:
            del _reservations[self.path]
            _reservations_changed.notify_all()


@atexit.register
def _release_all_locks() -> None:
    for lock in list(_reservations.values()):
        lock.release()


def _clear_inherited_locks() -> None:
    """Clear the lock state after a fork.

    A forked child holds none of its parent's locks, and must not release them.
    """
    global _reservations_changed
    for lock in _reservations.values():
        lock._cleanup = ExitStack()
    _reservations.clear()
    _reservations_changed = threading.Condition()


os.register_at_fork(after_in_child=_clear_inherited_locks)


@contextmanager
def acquire_file_lock(path: Path) -> Iterator[None]:
    """Wait for the lock file `path`, and hold it within the block.

    In a directory that this user cannot write to, no write needs protection and no lock is taken.
    """
    lock = FileLock(path)
    directory = next(parent for parent in lock.path.parents if parent.exists())
    if os.access(directory, os.W_OK):
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def acquire_results_lock(results: Path, *, wait: bool = False) -> ExitStack:
    """Exclude other runs from `results`, until the returned stack is closed or the process ends.

    Without `wait`, raises `UserError` if another run is active. Always waits for a server that is
    writing the tables.
    """
    with ExitStack() as stack:
        for name in (LOCK, RUNNING_LOCK, WRITING_LOCK):
            if not (lock := FileLock(results / name)).acquire(wait=wait or name != LOCK):
                raise UserError(
                    f"Another run is using {results}: wait for it, or set `results` to another "
                    "directory."
                )
            stack.callback(lock.release)
        return stack.pop_all()


def is_run_active(results: Path) -> bool:
    """Return whether a run holds `acquire_results_lock` on `results`."""
    # Testing a lock takes it for a moment, which on `LOCK` would reject a run that is starting.
    with suppress(PermissionError):
        return FileLock(results / RUNNING_LOCK).is_held()
    return False


@contextmanager
def try_lock_tables(results: Path) -> Iterator[bool]:
    """Lock the tables in `results` for a server. Yields False if a run or server has the lock."""
    lock = FileLock(results / WRITING_LOCK)
    try:
        yield lock.acquire(wait=False)
    finally:
        lock.release()
