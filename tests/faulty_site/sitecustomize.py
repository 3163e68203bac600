"""On a job's `PYTHONPATH`, this runs the fault that `faults.Site` has scheduled for it, once."""

import os
import re
import sys
from pathlib import Path

# Snakemake writes the job's files, its log among them, into the script that it starts.
script = Path(sys.orig_argv[-1])
log_name = script.match(".snakemake/scripts/*") and re.search(r"logs/(\w+)", script.read_text())
plan = Path(os.environ["FAULT_PLANS"], log_name[1]) if log_name else None
if plan and plan.exists():
    trigger, _, code = plan.read_text().partition("\n")
    plan.unlink()

    def inject_fault(*_):
        exec(f"import errno, os, shutil, signal, time\n{code}", {})

    if trigger == "start":
        inject_fault()
    else:  # Each file is synced just before its atomic rename.
        os.fsync = inject_fault
