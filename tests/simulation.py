"""Simulated runs of the real workflow: each job writes placeholder outputs and runs no script.

What reruns, and what becomes of old results, does not depend on what a job computes.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

from forks import run_forked_snakemake


def simulate_workflow(cwd, *flags, package=None, fails_at=None, succeeds=True, **config):
    """Return the run's output. `package` is a directory with another copy of albumevents."""
    from support import build_snakemake_command

    config = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in config.items()}
    arguments = build_snakemake_command("--cores", "1", *flags, **config)[3:]
    code, output = run_forked_snakemake(
        cwd, arguments, partial(_replace_scripts, package, fails_at)
    )
    assert (code == 0) == succeeds, output
    return output


def _replace_scripts(package, fails_at):
    from snakemake.executors import local

    def write_outputs(rule, inputs, outputs, *remaining_arguments):
        if rule.name == fails_at:
            raise OSError("simulated failure")
        for output in outputs:
            manifest_content = {"format": 1, "name": "placeholder", "revision": "r1", "files": {}}
            Path(output).write_text(json.dumps(manifest_content | {"run": os.getpid()}))
        if marker_path := outputs.get("done"):
            Path(marker_path).write_text(Path(inputs.params).stem)

    local.run_wrapper = write_outputs
    sys.path[:0] = [str(package)] if package else []
