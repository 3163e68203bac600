"""The adapter for Snakemake. `SNAKEFILE` is the path of the bundled workflow."""

from pathlib import Path

# A wheel has the workflow inside the package, and a clone has it at the top.
_WHEEL_DIRECTORY = Path(__file__).parent.with_name("snakefiles")
SNAKEFILE = (
    _WHEEL_DIRECTORY if _WHEEL_DIRECTORY.is_dir() else Path(__file__).parents[3]
) / "Snakefile"
