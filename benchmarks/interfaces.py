"""Time each target, command and Python entry point, as a whole process with a warm model cache."""

import argparse
import os
import tempfile
from pathlib import Path

from libraries import SIZES, build_library, list_source_photos
from runs import run_python, run_workflow
from server import start_server

COMMAND = ["-m", "albumevents.cli"]
LABEL_SCRIPT = "import sys, albumevents.api as a; a.label_photos(sys.argv[1], store=sys.argv[2])"
SEARCH_SCRIPT = "import sys, albumevents.search as s; s.search('a dog', sys.argv[1])"
EXPORT_SCRIPT = """import sys
from albumevents.exports.{kind} import export_{kind}
from albumevents.exports.selection import select
export_{kind}(select(sys.argv[1]), sys.argv[2])"""
LOAD_SCRIPT = "import sys, albumevents.loaders as l; l.load_features(sys.argv[1])"


def time_labelling(photos, output_directory):
    """Yield each labelling interface's title and timing. Snakemake targets share their results."""
    config = {"photos": photos, "results": output_directory / "targets"}
    for target in ("catalog", "features", "annotate", "gallery"):
        yield f"`snakemake {target}`", run_workflow(target, **config)
    yield "`snakemake`, with nothing to do", run_workflow("all", **config)
    annotate = [*COMMAND, "annotate", photos, "--out", output_directory / "command"]
    yield "`albumevents annotate`, from nothing", run_python(annotate)
    yield "`albumevents annotate`, with nothing to do", run_python(annotate)
    yield (
        "`label_photos`, from nothing",
        run_python(["-c", LABEL_SCRIPT, photos, output_directory / "python"]),
    )
    yield (
        "`label_photos`, with every feature stored",
        run_python(["-c", LABEL_SCRIPT, photos, output_directory / "python"]),
    )
    yield (
        "`albumevents search`",
        run_python([*COMMAND, "search", "a dog", "--results", output_directory / "command"]),
    )
    yield "`search`", run_python(["-c", SEARCH_SCRIPT, output_directory / "command"])
    with start_server(output_directory / "command") as (_, start_up):
        yield "`albumevents serve`, until it prints its address", start_up
    export = [*COMMAND, "export", "--results", output_directory / "command"]
    for kind in ("folders", "gallery"):
        yield f"`albumevents export {kind}`", run_python([*export, kind, output_directory / kind])
        yield (
            f"`albumevents export {kind}`, again",
            run_python([*export, kind, output_directory / kind]),
        )
        code = EXPORT_SCRIPT.format(kind=kind)
        yield (
            f"`export_{kind}`",
            run_python(["-c", code, output_directory / "command", output_directory / f"{kind} 2"]),
        )
    best_export_command = [*export, "folders", output_directory / "book", "--best", "30"]
    yield "`albumevents export folders --best 30`", run_python(best_export_command)
    yield "`load_features`", run_python(["-c", LOAD_SCRIPT, output_directory / "command"])
    yield "`snakemake sidecars`", run_workflow("sidecars", **config)
    yield "`albumevents --help`", run_python([*COMMAND, "--help"])


def time_training(dataset, output_directory):
    """Yield the title and timing of each training target, and of `albumevents train`."""
    for target in ("catalog", "features", "coarse", "clusters", "fine", "fusion", "evaluate"):
        yield (
            f"`snakemake {target}`",
            run_workflow(target, dataset=dataset, results=output_directory / "targets"),
        )
    train = [
        "train",
        dataset,
        "--out",
        output_directory / "command",
        "--set",
        f"store={output_directory}/targets/features",
    ]
    yield "`albumevents train`, with every feature stored", run_python([*COMMAND, *train])


def print_table(titles, columns):
    print("\n| Seconds", *titles, sep=" | ", end=" |\n")
    print("|---" * (len(titles) + 1) + "|")
    for name in columns[0]:
        print(f"| {name}", *(f"{column[name][0]:.1f}" for column in columns), sep=" | ", end=" |\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="JPEGs to resize; default: synthetic drawings")
    parser.add_argument("--counts", type=int, nargs="+", default=[20, 1000])
    parser.add_argument("--dataset", type=Path, help="a data set's CSV file, to time training too")
    options, columns = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        sources = list_source_photos(options.photos, temp_directory)
        for count in [2, *options.counts]:  # The first run fills the model cache.
            build_library(
                sources, photos := temp_directory / f"photos-{count}", SIZES["500 px"], count
            )
            os.sync()
            columns.append(dict(time_labelling(photos, temp_directory / str(count))))
        print_table([f"{count:,} photos" for count in options.counts], columns[1:])
        if options.dataset:
            print_table(
                [options.dataset.name],
                [dict(time_training(options.dataset, temp_directory / "set"))],
            )


if __name__ == "__main__":
    main()
