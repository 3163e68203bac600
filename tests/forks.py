"""Start Snakemake as a fork of one process that has imported it, which saves a second each time."""

import multiprocessing
import os
import tempfile
import threading

# No albumevents module is preloaded, so each run imports the package again.
_SNAKEMAKE_MODULES = ["cli", "workflow", "executors.local", "notebook", "report", "sourcecache"]
_PLUGINS = [f"snakemake_executor_plugin_{name}" for name in ("slurm", "cluster_generic")]
_OTHER_MODULES = [
    "pydantic.main",
    "pulp",
    "lxml.etree",
    "psutil",
    "nbformat",
    "smart_open",
    "requests",
]
_OTHER_MODULES += ["docutils.core", "jinja2", "yte", "tqdm", "dpath"]
_FORKSERVER = multiprocessing.get_context("forkserver")
_FORKSERVER.set_forkserver_preload(
    [*(f"snakemake.{m}" for m in _SNAKEMAKE_MODULES), *_PLUGINS, *_OTHER_MODULES]
)


def run_forked_snakemake(cwd, arguments, prepare=None):
    """Run Snakemake, and return its exit code and output. The new process calls `prepare` first."""
    with tempfile.NamedTemporaryFile("r") as output_file:
        process_arguments = (
            cwd,
            list(map(str, arguments)),
            dict(os.environ),
            output_file.name,
            prepare,
        )
        process = _FORKSERVER.Process(target=_run_snakemake, args=process_arguments)
        process.start()
        process.join(900)
        if process.is_alive():
            process.kill()
        return process.exitcode, output_file.read()


def _run_snakemake(cwd, arguments, environment, output_file, prepare):
    from snakemake.cli import main

    descriptor = os.open(output_file, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if prepare:
        prepare()
    try:
        main(arguments)
    finally:  # The scheduler's timers would keep this process for another second.
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.cancel()
