"""Worker processes that run functions for the threads of this process, and memory that they share.

`multiprocessing` would import the caller's main script again in each worker, which breaks a script
that calls `label_photos` without a `__main__` guard. Its pools also fail as a whole when one file
crashes a decoder.
"""

import fcntl
import mmap
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from albumevents.errors import UnreadablePhotoError

# Below this many files, starting the processes takes longer than it saves.
MIN_FILES_FOR_WORKERS = 256
RAM_DIRECTORY = Path("/dev/shm")
# These do not come from a damaged file. SIGBUS means that shared memory is exhausted.
EXTERNAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGBUS)
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc releases each image's memory, and page faults double a small photo's cost.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}


class WorkerKilledError(Exception):
    """A signal ended the worker during a call. The pool has replaced it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"A worker process was killed by signal {signal_number}.")
        self.signal_number = signal_number

    def to_photo_error(self) -> UnreadablePhotoError:
        """Return the reason to skip a photo that the worker was reading alone."""
        reason = f"cannot be decoded: the decoder ended with signal {self.signal_number}"
        return UnreadablePhotoError(reason, transient=self.signal_number in EXTERNAL_SIGNALS)


class SharedMemory:
    """A buffer that can be an argument of `WorkerPool.call`, if the pool was created with it.

    It is a file without a name, so a killed run leaks nothing.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.buffer = mmap.mmap(descriptor, 0)
        self._thread_lock = threading.Lock()

    @classmethod
    @contextmanager
    def allocate(cls, byte_count: int) -> Iterator[Self]:
        """Allocate a buffer, in `RAM_DIRECTORY` unless that is too small, as in a container."""
        has_room = RAM_DIRECTORY.is_dir() and shutil.disk_usage(RAM_DIRECTORY).free > 2 * byte_count
        with tempfile.TemporaryFile(dir=RAM_DIRECTORY if has_room else None) as file:
            file.truncate(max(1, byte_count))
            yield cls(file.fileno())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude the other threads and processes that share this memory."""
        with self._thread_lock:
            fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self.descriptor, fcntl.LOCK_UN)

    def __reduce__(self) -> tuple[Any, ...]:
        return _attach_shared_memory, (self.descriptor,)


@cache
def _attach_shared_memory(descriptor: int) -> SharedMemory:
    return SharedMemory(descriptor)


class WorkerPool:
    """Runs at most `size` calls at once, for a library of `file_count` files.

    For fewer than `MIN_FILES_FOR_WORKERS` files, each call runs in the calling thread. The count
    includes files that need no work, so that retrying a file which killed a worker is safe too.
    """

    def __init__(self, size: int, file_count: int, memory: SharedMemory | None = None) -> None:
        self._descriptors = [memory.descriptor] if memory else []
        self._workers: list[_Worker] = []
        self._idle_workers: SimpleQueue[_Worker | None] = SimpleQueue()
        self._lock, self._is_closed = threading.Lock(), False
        for _ in range(size):
            has_process = file_count >= MIN_FILES_FOR_WORKERS
            self._idle_workers.put(self._start_worker() if has_process else None)

    def call[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Wait for `function(*arguments)`, all of which must be picklable. Thread-safe.

        Raises what `function` raises, or `WorkerKilledError`.
        """
        worker = self._idle_workers.get()
        try:
            result: Result = worker.call(function, arguments) if worker else function(*arguments)
        except WorkerKilledError:
            worker = self._start_worker()
            raise
        finally:
            self._idle_workers.put(worker)
        return result

    def close(self) -> None:
        """Kill the workers. Calls that are in progress raise `RuntimeError`."""
        with self._lock:
            self._is_closed = True
        for worker in self._workers:
            worker.process.kill()
        for worker in self._workers:
            worker.wait_for_exit()

    def _start_worker(self) -> "_Worker":
        with self._lock:
            if self._is_closed:
                raise RuntimeError("The worker pool is closed.")
            self._workers.append(worker := _Worker(self._descriptors))
        return worker


class _Worker:
    def __init__(self, shared_descriptors: list[int]) -> None:
        self._connection, worker_connection = Pipe()
        with worker_connection:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(worker_connection.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[worker_connection.fileno(), *shared_descriptors],
                env={**os.environ, **WORKER_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(sys.path)},
                process_group=0,  # Ctrl-C must reach only the parent, which saves its results.
            )

    def wait_for_exit(self) -> int:
        """Close the worker's standard input, and return its exit code."""
        assert self.process.stdin
        self.process.stdin.close()
        return self.process.wait()

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        try:
            self._connection.send((function, arguments))
            result, error, issued_warnings = self._connection.recv()
        except (EOFError, OSError):
            self._connection.close()
            if (exit_code := self.wait_for_exit()) < 0:
                raise WorkerKilledError(-exit_code) from None
            raise RuntimeError(f"A worker process exited with code {exit_code}.") from None
        for warning in issued_warnings:
            warnings.warn(warning, stacklevel=1)
        if error:
            raise error
        return result


def _serve_calls(connection: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        try:
            function, arguments = connection.recv()
            with warnings.catch_warnings(record=True) as records:
                try:
                    result, error = function(*arguments), None
                except Exception as raised:
                    raised.add_note(traceback.format_exc())
                    result, error = None, raised
            connection.send((result, error, [record.message for record in records]))
        except (EOFError, ConnectionError):
            os._exit(0)


def _exit_with_parent() -> None:
    """Exit when standard input closes, which happens even if the parent is killed."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    _serve_calls(Connection(int(sys.argv[1])))
