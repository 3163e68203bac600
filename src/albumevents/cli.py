"""The `albumevents` command. Each subcommand imports what it needs only when it runs."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from albumevents.errors import UserError
from albumevents.exports.command import add_export
from albumevents.progress import replace_unprintable
from albumevents.workflow import SNAKEFILE
from albumevents.workflow.failures import adapt_to_memory_limit, format_error

EXIT_FAILURE, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 130, 141
EXAMPLES = """\
examples:
  albumevents annotate ~/Pictures --out labels
  albumevents annotate --out labels    # again, with the saved photos and settings
  albumevents serve --results labels
  albumevents search "kids blowing out candles" --results labels
  albumevents train albums.csv --out trained
  albumevents annotate ~/Pictures --model trained/model --out labels
  albumevents run sidecars --dry-run --config results=labels

The exit code is 0 on success, 1 for a failure, and 2 for invalid arguments."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit code. Invalid `arguments` exit with 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    adapt_to_memory_limit()
    parser = _build_parser()
    if not arguments:
        parser.exit(2, parser.format_help())
    try:
        if arguments[0] == "run":  # All that follows is Snakemake's, `--help` included.
            _run_snakemake(arguments[1:])
        else:
            options = parser.parse_args(arguments)
            options.run(options)
        sys.stdout.flush()
    # Stdout was closed, as by `head`. Flushing it at exit would raise again.
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (UserError, OSError) as error:
        print(format_error(error), file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "albumevents",
        description="Recognise the events in personal photo albums.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('albumevents')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    annotate = commands.add_parser(
        "annotate",
        help="find and label the albums of a photo directory",
        description="Find the albums in PHOTOS, label them and their photos, and build a gallery. "
        "--out saves\nPHOTOS and the settings for later runs, except for --limit and --quick.",
    )
    annotate.add_argument(
        "photos",
        nargs="?",
        metavar="PHOTOS",
        help="the directory, which is only read (default: the one saved in --out)",
    )
    annotate.add_argument("--model", metavar="DIR", help="a trained model, in place of --events")
    annotate.add_argument(
        "--limit", type=_parse_count, metavar="N", help="only the newest N albums"
    )
    annotate.add_argument(
        "--quick", action="store_const", const=True, help="encode only a sample of each album"
    )
    _add_job_options(annotate)

    train = commands.add_parser(
        "train",
        help="train and evaluate on labelled albums",
        description="Train a model on DATASET, and score it beside the published methods.",
    )
    train.add_argument(
        "dataset",
        metavar="DATASET",
        help="a sheet; an <event>/<album>, PEC, CUFED or embeddings directory; flickr22",
    )
    train.add_argument(
        "--preset", choices=["default", "paper"], help="our features and methods, or the paper's"
    )
    train.add_argument(
        "--configfile", metavar="FILE", help="settings in YAML, such as `ablations`; options win"
    )
    _add_job_options(train)

    commands.add_parser(
        "run", help="pass all arguments but --brief to Snakemake: targets, -n, profiles"
    )

    serve = commands.add_parser(
        "serve",
        help="open the gallery, to search and correct the albums",
        description="Serve a labelled library to your browser. Each correction is saved at once.",
    )
    serve.add_argument(
        "--results",
        default="results",
        metavar="DIR",
        help="a results directory (default: %(default)s)",
    )
    serve.add_argument(
        "--port",
        type=_parse_port,
        metavar="N",
        help="0 for any (default: 8484, or any if that is taken)",
    )
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="0.0.0.0 opens it to your home network, unencrypted (default: this computer only)",
    )
    serve.add_argument("--no-browser", action="store_true", help="only print the address")
    serve.set_defaults(run=_run_serve)

    search = commands.add_parser(
        "search",
        help="find albums and photos by content, names, places and dates",
        description="Rank the albums and photos of a labelled library by how well they fit QUERY.",
    )
    search.add_argument("query", nargs="+", metavar="QUERY", help="words, dates or a file name")
    search.add_argument(
        "--results",
        default="results",
        metavar="DIR",
        help="a results directory (default: %(default)s)",
    )
    search.add_argument(
        "--top", type=int, default=10, metavar="N", help="how many of each (default: %(default)s)"
    )
    search.add_argument("--json", action="store_true", help="print JSON, with the exact names")
    search.set_defaults(run=_run_search)

    export = commands.add_parser(
        "export", help="take albums out: as directories, or a page to share"
    )
    add_export(export, _parse_count)

    prune = commands.add_parser(
        "prune",
        help="remove what hidden, excluded and deleted photos left in the store",
        description="Remove the features of photos that are no longer in any library, the "
        "thumbnails of hidden photos, and the cache of encoded captions. No photo is changed.",
    )
    prune.add_argument(
        "--results",
        nargs="+",
        default=["results"],
        metavar="DIR",
        help="a run's directory, and any others that use its store (default: results)",
    )
    prune.add_argument(
        "--shared", action="store_true", help="also if the store is outside the results directory"
    )
    prune.add_argument("--dry-run", action="store_true", help="only count what would be removed")
    prune.set_defaults(run=_run_prune)
    return parser


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--out",
        dest="results",
        metavar="DIR",
        help="the results directory; run again to update it (default: results)",
    )
    add("--events", help="everyday (default), flickr22, pec, cufed, kodak, a YAML file, or [A, B]")
    add("--cores", type=_parse_count, metavar="N", help="how many CPU cores to use (default: all)")
    add("--verbose", action="store_true", help="show Snakemake's log of each job")
    add(
        "--set",
        action="append",
        default=[],
        type=_parse_setting,
        metavar="KEY=VALUE",
        help="any other setting, such as group_by=time; KEY=null for its default; may be repeated",
    )
    parser.epilog = f"The settings are listed in {SNAKEFILE.with_name('config.yaml')}"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter  # Keeps that path whole.
    parser.set_defaults(run=_run_job)


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**16:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def _parse_setting(text: str) -> tuple[str, object]:
    import yaml

    from albumevents.config import TEXT_KEYS

    key, equals, value = text.partition("=")
    try:
        # A name or a glob is taken as typed, although YAML would read more into it.
        is_text = key in TEXT_KEYS or (key == "exclude" and not value.startswith("["))
        if equals and value == "null":
            return key, None
        if equals:
            return key, value if is_text else yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise argparse.ArgumentTypeError(f"write {text!r} as KEY=VALUE, with the value in YAML")


def _run_job(options: argparse.Namespace) -> None:
    from albumevents.config import Settings
    from albumevents.workflow.launch import read_config, run_all

    values = {
        k: v for k, v in vars(options).items() if k in Settings.model_fields and v is not None
    }
    values |= {key: None for key in ("model", "events") if values.get(key) == "null"}
    if path := getattr(options, "configfile", None):
        values = read_config(path) | values
    for key, value in options.set:
        block, dot, name = key.partition(".")
        block_values = values[block] if isinstance(values.get(block), dict) else {}
        values[block] = {**block_values, name: value} if dot else value
    run_all(values, cores=options.cores, verbose=options.verbose)


def _run_snakemake(arguments: Sequence[str]) -> None:
    from albumevents.workflow.launch import run_snakemake

    run_snakemake(
        [argument for argument in arguments if argument != "--brief"], brief="--brief" in arguments
    )


def _run_serve(options: argparse.Namespace) -> None:
    from albumevents.server.server import serve

    serve(options.results, host=options.host, port=options.port, browser=not options.no_browser)


def _run_search(options: argparse.Namespace) -> None:
    from albumevents.search import search

    matches = search(" ".join(options.query), options.results, top=options.top)
    if options.json:
        kinds = matches._asdict().items()
        print(
            json.dumps(
                {kind: [m._asdict() for m in kind_matches] for kind, kind_matches in kinds},
                indent=2,
            )
        )
        return
    print("Albums")
    for album in matches.albums:
        title = f"  ({album.title})" if album.title and album.title != album.album else ""
        _print_match(album.score, album.album + title)
    print("\nPhotos")
    for photo in matches.photos:
        _print_match(photo.score, photo.path)


def _run_prune(options: argparse.Namespace) -> None:
    from albumevents.outputs.pruning import format_report, locate_store, prune_store

    directories = [Path(name).expanduser().resolve() for name in options.results]
    store = locate_store(directories, allow_shared=options.shared or options.dry_run)
    report = prune_store(store, directories, dry_run=options.dry_run)
    print(format_report(report, dry_run=options.dry_run))


def _print_match(score: float, name: str) -> None:
    print(f"{score:7.3f} ", replace_unprintable(name))


if __name__ == "__main__":
    sys.exit(main())
