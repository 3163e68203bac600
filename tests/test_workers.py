import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from albumevents.workers import MIN_FILES_FOR_WORKERS, SharedMemory, WorkerPool

pytestmark = pytest.mark.slow


def increment_counter(memory, count):
    for _ in range(count):
        with memory.lock():
            value = memory.buffer[0]
            time.sleep(0.001)
            memory.buffer[0] = value + 1


def test_small_job_runs_in_the_calling_process():
    with closing(WorkerPool(2, MIN_FILES_FOR_WORKERS - 1)) as pool:
        assert pool.call(os.getpid) == os.getpid()


def test_worker_returns_results_errors_and_warnings():
    with closing(WorkerPool(1, MIN_FILES_FOR_WORKERS)) as pool:
        assert pool.call(os.getppid) == os.getpid()
        with pytest.raises(ValueError, match="invalid literal"):
            pool.call(int, "x")
        with pytest.warns(UserWarning, match="from a worker"):
            pool.call(warnings.warn, "from a worker")
        with pytest.raises(RuntimeError, match="exited with code 3"):
            pool.call(os._exit, 3)


def test_shared_memory_lock_excludes_other_workers():
    with (
        SharedMemory.allocate(1) as memory,
        closing(WorkerPool(2, MIN_FILES_FOR_WORKERS, memory)) as pool,
        ThreadPoolExecutor(2) as threads,
    ):
        list(threads.map(lambda _: pool.call(increment_counter, memory, 20), range(10)))
        assert memory.buffer[0] == 200


def test_busy_worker_exits_when_its_unguarded_parent_script_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(
        f"""
import os, time
from albumevents.workers import WorkerPool
pool = WorkerPool(1, {MIN_FILES_FOR_WORKERS})
print(pool.call(os.getpid), flush=True)
pool.call(time.sleep, 600)
"""
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE) as parent:
        assert psutil.Process(int(parent.stdout.readline())).ppid() == parent.pid
        time.sleep(0.1)
        parent.kill()
        # The worker holds the other end of this pipe for as long as it runs.
        assert parent.communicate(timeout=60) == (b"", None)
