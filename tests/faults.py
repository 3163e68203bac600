"""Inject faults into workflow runs, and compare their outputs with those of clean runs."""

import os
import subprocess
import time
from contextlib import contextmanager

import pytest
from support import ROOT, build_snakemake_command, get_error_line, make_library, run_snakemake

MAIN = "int(os.environ['ALBUMEVENTS_MAIN_PID'].split()[-1])"
KILL_MAIN = f"os.kill({MAIN}, signal.SIGKILL)"
# Per fault: its trigger, the code that the job runs, and the expected message.
FAULTS = {
    "job killed": ("write", "os.kill(os.getpid(), signal.SIGKILL)", "was killed, perhaps"),
    "disk full": ("write", "raise OSError(errno.ENOSPC, 'No space left on device')", "No space"),
    "main killed": ("write", f"{KILL_MAIN}; time.sleep(600)", "Snakemake was killed"),
    "no memory": ("write", "os.fsync = lambda _: None; raise MemoryError", "out of memory"),
    "main killed at once": ("start", KILL_MAIN, "Snakemake was killed"),
}
# If set, every fault is injected into every stage, instead of one fault per stage.
ROUNDS = range(len(FAULTS) if os.environ.get("ALBUMEVENTS_ALL_FAULTS") else 1)
DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "flipped": lambda data: flip_bit(data, 8 * (len(data) // 2)),
}
# Excludes sidecars.csv, which logs only the last run's actions.
LABELS = ("albums.csv", "photos.csv", "skipped.csv", "corrected/*")
LABELS += ("gallery/*.html", "gallery/**/*.js", "gallery/**/*.jpg")
CORRECTIONS = "path,applies_to,field,value\none/0.jpg,photo,event,walk\nlinked,album,event,x\n"


class Site:
    """A working directory, and the settings that each run in it uses."""

    def __init__(self, directory, **config):
        self.directory, self.results = directory, directory / "results"
        self.config = config
        self.plans = directory / "plans"
        self.plans.mkdir(parents=True)
        self.env = {
            "FAULT_PLANS": str(self.plans),
            **prepend_python_path(ROOT / "tests/faulty_site"),
        }

    @classmethod
    def with_library(cls, directory, model, **config):
        """Create a site with two corrections and three albums, one symlinked to `drive`."""
        make_library(directory / "photos")
        make_library(directory / "drive", ["x", "y", "album"])
        (directory / "photos/linked").symlink_to(directory / "drive/album")
        (directory / "events.yaml").write_text("party: balloons\nwalk: a path")
        (directory / "results").mkdir(exist_ok=True)
        (directory / "results/corrections.csv").write_text(CORRECTIONS)
        return cls(directory, photos="photos", events="events.yaml", backbone=model, **config)

    def run(self, *flags, succeeds=True, **changes):
        config = {**self.config, **changes}
        return run_snakemake(
            self.directory, *flags, "-c1", succeeds=succeeds, env=self.env, **config
        )

    def run_until_error(self, *flags, **changes):
        return get_error_line(self.run(*flags, succeeds=False, **changes))

    def schedule_fault(self, stage, code, trigger="start"):
        (self.plans / stage).write_text(f"{trigger}\n{code}")

    @contextmanager
    def pause_at(self, stage, *flags):
        """Start a run that waits before the first write of `stage`, and then succeeds."""
        pause_marker = self.directory / "held"
        wait_code = f"while os.path.exists({str(pause_marker)!r}): time.sleep(0.1)"
        self.schedule_fault(
            stage,
            f"os.fsync = lambda _: None; os.mkdir({str(pause_marker)!r})\n{wait_code}",
            "write",
        )
        arguments = build_snakemake_command(*flags, "-c1", **self.config)
        with subprocess.Popen(arguments, cwd=self.directory, env={**os.environ, **self.env}) as run:
            try:
                wait_for(pause_marker.exists)
                yield
            finally:
                pause_marker.rmdir()
        assert run.returncode == 0

    def fail_at_each(self, stages, *targets, first=0):
        """Give the stages the faults in turn. Each run gets one stage further than the last."""
        kinds = list(FAULTS.values())
        for index, stage in enumerate(stages, first):
            trigger, code, message = kinds[index % len(kinds)]
            self.schedule_fault(stage, code, trigger)
            output = self.run(*targets, succeeds=False)
            # If the main process is killed, each running job prints its own error.
            message_output = output if KILL_MAIN in code else get_error_line(output)
            assert message in message_output, stage
            assert not (self.plans / stage).exists()

    def read_files(self, *patterns):
        """Return the bytes of the results that match `patterns`, without the site's path."""
        paths = [
            path for pattern in patterns for path in self.results.glob(pattern) if path.is_file()
        ]
        assert paths
        return {
            str(path.relative_to(self.results)): path.read_bytes().replace(
                bytes(self.directory), b""
            )
            for path in paths
        }

    def read_sidecars(self):
        return {path: path.read_bytes() for path in self.directory.rglob("*.xmp")}

    def list_partial_files(self):
        return list(self.directory.rglob("*.partial"))


def prepend_python_path(directory):
    """Return environment variables that put `directory` first on `PYTHONPATH`."""
    paths = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def flip_bit(data, bit):
    corrupted_bytes = bytearray(data)
    corrupted_bytes[bit // 8] ^= 1 << bit % 8
    return bytes(corrupted_bytes)


def damage_file(path, kind):
    """Corrupt `path` as a failing disk would, without changing its modification time."""
    status = path.stat()
    path.write_bytes(DAMAGE[kind](path.read_bytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextmanager
def unmount_temporarily(directory, *, leaves_mount_point):
    moved_path = directory.rename(directory.with_name("unplugged"))
    if leaves_mount_point:
        directory.mkdir()
    yield
    moved_path.rename(directory)  # This fails if anything was written to the mount point.


@contextmanager
def mount_small_drive(directory, size="4m"):
    directory.mkdir(exist_ok=True, parents=True)
    try:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size}", "none", directory]
        subprocess.run(mount, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this user cannot mount a tmpfs")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "--lazy", directory], check=True)


def get_disk_fill_code(drive):
    """Return code for `Site.schedule_fault` that fills a `mount_small_drive`."""
    assert drive.is_mount()
    free_bytes_code = f"shutil.disk_usage({str(drive)!r}).free"
    open_padding_code = f"open({str(drive / 'filler')!r}, 'ab')"
    return f"import shutil\nwith {open_padding_code} as file: file.write(bytes({free_bytes_code}))"
