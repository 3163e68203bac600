"""`albumevents export`. Each kind imports what it needs only when it runs."""

import argparse
import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from albumevents.exports.report import Progress, Report
from albumevents.progress import create_progress_bar, replace_unprintable

if TYPE_CHECKING:
    from albumevents.exports.selection import Selection

SUBCOMMAND_PREFIX = "subcommand_"
EXAMPLES = """\
examples:
  albumevents export --results labels folders /media/usb/Albums
  albumevents export --results labels folders book --year 2024 --best 30
  albumevents export --results labels gallery for-grandma --album Rome
  albumevents export --results labels immich http://nas:2283 --dry-run"""


def add_export(parser: argparse.ArgumentParser, parse_count: Callable[[str], int]) -> None:
    parser.description = "Take albums out. A second export changes only what differs."
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    parser.set_defaults(run=partial(_run_export, parser, _define_options(parse_count)))
    kinds = parser.add_subparsers(title="kinds", metavar="KIND", dest="kind", required=True)

    folders_parser = kinds.add_parser(
        "folders",
        help="the original files, in a folder for each album",
        description="Copy photos, pairs and sidecars to folders such as 2024/2024-08-10 Rome.",
    )
    folders_parser.add_argument(
        "destination", metavar="DEST", help="a directory outside the library"
    )
    folders_parser.set_defaults(export=_run_folder_export)

    gallery = kinds.add_parser(
        "gallery",
        help="a page to give away",
        description="Write a page with previews, and without paths, GPS, notes or originals.",
    )
    gallery.add_argument("destination", metavar="DEST", help="a directory outside the library")
    gallery.set_defaults(export=_run_gallery_export)

    immich = kinds.add_parser(
        "immich",
        help="albums and tags in Immich, for the photos that it has",
        description="Make albums and tags in Immich, with the key in IMMICH_API_KEY. "
        "Nothing is uploaded, and what you change there is kept.",
    )
    immich.add_argument("url", metavar="URL", help="the server, such as http://nas:2283")
    immich.set_defaults(export=_run_immich_export)

    # A subparser would overwrite the values given before the kind, so it uses prefixed names.
    for target, prefix in (
        (parser, ""),
        *((kind, SUBCOMMAND_PREFIX) for kind in kinds.choices.values()),
    ):
        for flag, options in _define_options(parse_count).items():
            kind = options.pop("kind", None)
            if not kind or target in (parser, *map(kinds.choices.get, kind.split())):
                target.add_argument(flag, dest=prefix + _get_attribute_name(flag), **options)


def _get_attribute_name(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _define_options(parse_count: Callable[[str], int]) -> dict[str, dict[str, Any]]:
    """Return the `add_argument` keywords by flag. `kind` lists the kinds that accept it."""
    repeatable, flag = {"action": "append", "metavar": "NAME"}, {"action": "store_true"}
    return {
        "--results": {"metavar": "DIR", "help": "a run's results directory (default: results)"},
        "--album": {**repeatable, "help": "only this album, by name or title; may be repeated"},
        "--event": {**repeatable, "help": "only this event or family; may be repeated"},
        "--year": {
            **repeatable,
            "metavar": "YEAR",
            "type": parse_count,
            "help": "only this year; likewise",
        },
        "--search": {"metavar": "WORDS", "help": "only the photos that match these words"},
        "--best": {
            "metavar": "N",
            "type": parse_count,
            "help": "only the best N photos, as for a book",
        },
        "--dry-run": {**flag, "help": "show the plan, and write nothing"},
        "--link": {**flag, "kind": "folders", "help": "folders: make hard links, not copies"},
        "--symlink": {**flag, "kind": "folders", "help": "folders: make symbolic links"},
        "--prune": {
            **flag,
            "kind": "folders gallery",
            "help": "folders, gallery: remove what is not selected",
        },
        "--title": {"kind": "gallery", "metavar": "TEXT", "help": "gallery: the page's heading"},
        "--no-tags": {**flag, "kind": "immich", "help": "immich: leave the tags as they are"},
        "--remove": {**flag, "kind": "immich", "help": "immich: take back what exports have made"},
    }


def _run_export(
    parser: argparse.ArgumentParser, flags: dict[str, dict[str, Any]], options: argparse.Namespace
) -> None:
    values = vars(options)
    for flag, definition in flags.items():
        earlier, later = (
            values[_get_attribute_name(flag)],
            values.get(SUBCOMMAND_PREFIX + _get_attribute_name(flag)),
        )
        if earlier and options.kind not in definition.get("kind", options.kind).split():
            parser.error(f"{flag} is only for {' and '.join(definition['kind'].split())}")
        if later is not None and later is not False:
            values[_get_attribute_name(flag)] = (
                earlier + later if isinstance(earlier, list) else later
            )
    options.results = options.results or "results"
    if options.link and options.symlink:
        parser.error("pass --link or --symlink, not both")
    # A plan has many small objects and no cycles, so garbage collection only costs time.
    gc.set_threshold(100_000)
    with _show_progress() as progress:
        report = options.export(options, progress)
    if options.dry_run:
        print(
            "".join(f"{verb:6} {replace_unprintable(name)}\n" for verb, name in report.steps),
            end="",
        )
    print(
        "Dry run, so nothing was changed. " * options.dry_run + replace_unprintable(report.summary)
    )
    for note in report.notes:
        print(replace_unprintable(note))


def _build_selection(options: argparse.Namespace, progress: Progress) -> "Selection":
    from albumevents.exports.selection import select

    return select(
        options.results,
        albums=options.album,
        events=options.event,
        years=options.year,
        words=options.search,
        best=options.best,
        progress=progress,
    )


def _run_folder_export(options: argparse.Namespace, progress: Progress) -> Report:
    from albumevents.exports.folders import export_folders

    return export_folders(
        _build_selection(options, progress),
        options.destination,
        link="symbolic" if options.symlink else "hard" if options.link else None,
        prune=options.prune,
        dry_run=options.dry_run,
        progress=progress,
    )


def _run_gallery_export(options: argparse.Namespace, progress: Progress) -> Report:
    from albumevents.exports.gallery import export_gallery

    return export_gallery(
        _build_selection(options, progress),
        options.destination,
        title=options.title,
        prune=options.prune,
        dry_run=options.dry_run,
        progress=progress,
    )


def _run_immich_export(options: argparse.Namespace, progress: Progress) -> Report:
    from albumevents.exports.immich import export_immich, remove_from_immich

    keywords = {"tags": not options.no_tags, "dry_run": options.dry_run, "progress": progress}
    limits = (options.album, options.event, options.year, options.search, options.best)
    if options.remove and all(limit is None for limit in limits):
        return remove_from_immich(Path(options.results).expanduser(), options.url, **keywords)
    run = remove_from_immich if options.remove else export_immich
    return run(_build_selection(options, progress), options.url, **keywords)


@contextmanager
def _show_progress() -> Iterator[Progress]:
    """Yield a callback that shows one progress bar for each phase of an export."""
    with ExitStack() as stack:
        bars = {}

        def progress(text: str, done: int, total: int) -> None:
            if text not in bars:
                stack.close()
                bars[text] = stack.enter_context(create_progress_bar(text, total, "files"))
            bars[text].update(done - bars[text].n)

        yield progress
