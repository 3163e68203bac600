"""The `sidecars` target: write, preview or remove our tags, and report on each file."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from albumevents.errors import UserError
from albumevents.library.catalog.hidden import read_hidden_paths
from albumevents.library.formats.keywords import SUBJECT
from albumevents.outputs.sidecars.tags import build_photo_tags, format_tag
from albumevents.outputs.sidecars.update import (
    CREATE,
    DELETE,
    KEEP,
    SKIP,
    UPDATE,
    SidecarResult,
    remove_tags,
    write_tags,
)
from albumevents.storage.spreadsheet import write_rows
from albumevents.storage.tables import read_table

log = logging.getLogger(__name__)

REPORT_COLUMNS = ("sidecar", "action", "tags", "reason")
ACTION_PARTICIPLES = {
    CREATE: "created",
    UPDATE: "updated",
    DELETE: "deleted",
    KEEP: "unchanged",
    SKIP: "left alone",
}
MAX_PRINTED_PROBLEMS = 5


def update_sidecars(
    tables: Mapping[str, str],
    report_path: Path,
    *,
    photos: str | None,
    exclude: Sequence[str],
    sidecar_action: str,
    sidecar_min_confidence: float,
) -> None:
    """Apply `sidecar_action` to the directory `photos`, and write a CSV report to `report_path`.

    `tables` has the paths of the `photos` and `albums` tables, which `remove` does not read.
    """
    if not photos:
        raise UserError("The `sidecars` target needs `photos`: the directory to write them in.")
    root, preview = Path(photos), sidecar_action == "preview"
    if sidecar_action == "remove":
        results = remove_tags(root, exclude=exclude)
    else:
        labels, albums = read_table(tables["photos"]), read_table(tables["albums"])
        tags = build_photo_tags(labels, albums, sidecar_min_confidence)
        # No tags means that any written earlier are removed.
        tags |= dict.fromkeys(read_hidden_paths(report_path.parent), ())
        results = write_tags(root, tags, exclude=exclude, preview=preview)
    write_rows(REPORT_COLUMNS, map(_format_row, results), report_path)
    validate_writable(results, root)
    log.info("%s", _format_summary(results, report_path, preview=preview))


def validate_writable(results: list[SidecarResult], root: Path) -> None:
    """Raise `UserError` if a write failed and none succeeded, since `root` is then the cause."""
    failure = next((result for result in results if result.write_failed), None)
    if failure and not any(result.action in (CREATE, UPDATE, DELETE) for result in results):
        raise UserError(f"The sidecars in {root} {failure.reason}.")


def _format_row(result: SidecarResult) -> tuple[str, str, str, str | None]:
    tags = "; ".join(format_tag(tag[1:], SUBJECT) for tag in result.task.tags)
    return result.task.sidecar, result.action, tags, result.reason


def _format_summary(results: list[SidecarResult], report_path: Path, *, preview: bool) -> str:
    counts = Counter(result.action for result in results)
    totals = ", ".join(f"{counts[action]:,} {word}" for action, word in ACTION_PARTICIPLES.items())
    heading = "Preview, with nothing written. Sidecars would be" if preview else "Sidecars"
    skipped = [result for result in results if result.action == SKIP][:MAX_PRINTED_PROBLEMS]
    # `repr` escapes any terminal control codes in a name.
    problems = (f"  {f'{result.task.sidecar}: {result.reason}'!r}" for result in skipped)
    footer = f"Each is listed in {report_path.absolute()}"
    return "\n".join([f"{heading}: {totals}.", *problems, footer])
