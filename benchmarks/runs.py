"""Run the workflow or a Python command, and measure its time and memory."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

import psutil

SNAKEFILE = Path(__file__).parent.parent / "Snakefile"
MAIN_PROCESS_LABEL = "Snakemake itself"


def run_workflow(*arguments, job_statistics=None, **config):
    """Run Snakemake with `config`, and return the result of `run_python`."""
    settings = [f"{key}={value}" for key, value in config.items()]
    return run_python(
        ["-m", "snakemake", "-s", SNAKEFILE, *arguments, "--config", *settings], job_statistics
    )


def run_python(arguments, job_statistics=None):
    """Run Python with `arguments`; return seconds, the process tree's peak RSS and the output.

    If given, `job_statistics` receives each rule's seconds, CPU seconds and peak RSS in bytes.
    """
    start, peak_rss = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen([sys.executable, *arguments], stdout=log, stderr=subprocess.STDOUT)
        start_times = {}
        while process.poll() is None:
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                peak_rss = max(peak_rss, sum(member.memory_info().rss for member in processes))
                for member in processes if job_statistics is not None else ():
                    _record_statistics(
                        member,
                        MAIN_PROCESS_LABEL if member is process else _get_rule_name(member),
                        start_times,
                        job_statistics,
                    )
            time.sleep(0.05)
        log.seek(0)
        output = log.read()
    if process.returncode:
        sys.exit(output)
    return time.perf_counter() - start, peak_rss, output


def _get_rule_name(process):
    """Return the rule that `process` runs, from the name of its log, or None if it is no job."""
    if "python" not in process.name() or ".snakemake/scripts/" not in " ".join(process.cmdline()):
        return None
    match = re.search(r"/logs/(\w+)", " ".join(file.path for file in process.open_files()))
    return match and match[1]


def _record_statistics(process, rule_name, start_times, job_statistics):
    if rule_name:
        seconds = time.perf_counter() - start_times.setdefault(rule_name, time.perf_counter())
        peak_rss = max(process.memory_info().rss, job_statistics.get(rule_name, (0, 0, 0))[2])
        job_statistics[rule_name] = seconds + 0.05, sum(process.cpu_times()[:2]), peak_rss


def run_in_subprocess(function, *arguments):
    """Return `function(*arguments)` from a new process, which frees its memory on exit."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)
