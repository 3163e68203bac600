"""Group the files of one shot by their names and capture times, without decoding them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from albumevents.library.catalog.capture_time import (
    CAPTURE_TIME_SOURCES,
    MAX_LIVE_PHOTO_SECONDS,
    is_same_moment,
    parse_name_time,
)
from albumevents.library.catalog.describe import FileMetadata
from albumevents.library.file_names import get_file_kind, get_shot_key, is_edit

# An edit below this fraction of its original's pixel count is an export, not the primary file.
MIN_EDIT_PIXEL_RATIO = 0.25


def group_by_shot_key(paths: Iterable[str]) -> list[list[str]]:
    """Return the groups of two or more `paths` that have the same `get_shot_key`."""
    groups: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        groups[get_shot_key(path)].append(path)
    return [group for group in groups.values() if len(group) > 1]


def find_shots(files: Mapping[str, FileMetadata]) -> Iterator[list[str]]:
    """Yield the paths of each shot with several files, with the primary file first.

    `files` has the metadata by path of one group from `group_by_shot_key`.
    """

    def get_sort_key(path: str) -> tuple[int, bool, int, bool, str]:
        kind = ("photo", "raw", "video").index(get_file_kind(path) or "photo")
        # Browsers do not show HEIC, and it is slow to decode.
        is_heic = path.lower().endswith((".heic", ".heif", ".hif"))
        return kind, is_edit(path), -(files[path].pixels or 0), is_heic, path

    shots: list[list[str]] = []
    for path in sorted(files, key=get_sort_key):
        if files[path].pixels == 0:  # A truncated file must not become a shot's primary file.
            continue
        if matching_shot := next(
            (shot for shot in shots if _is_paired(path, shot[0], files)), None
        ):
            matching_shot.append(path)
        else:
            shots.append([path])
    for shot in (paths for paths in shots if len(paths) > 1):
        min_pixels = MIN_EDIT_PIXEL_RATIO * (files[shot[0]].pixels or 0)
        edits = (
            edit_path
            for edit_path in shot
            if is_edit(edit_path) and get_file_kind(edit_path) == get_file_kind(shot[0])
        )
        primary = next(
            (edit_path for edit_path in edits if (files[edit_path].pixels or 0) >= min_pixels),
            shot[0],
        )
        yield list(dict.fromkeys([primary, *shot]))


def get_companion_reason(path: str, primary: str) -> str | None:
    """Return the skip reason if `path` is a RAW file or Live Photo video of `primary`."""
    if get_file_kind(path) == "raw":
        return f"RAW twin of {primary}"
    if get_file_kind(path) == "video" != get_file_kind(primary):
        return f"video of the Live Photo or motion photo {primary}"
    return None


def _is_paired(path: str, first: str, files: Mapping[str, FileMetadata]) -> bool:
    path_time, first_time = (
        files[file_path].time or parse_name_time(file_path.rpartition("/")[2])
        for file_path in (path, first)
    )
    if (duration := files[path].duration) is not None and files[first].duration is None:
        is_undated = not (path_time and first_time)
        return duration <= MAX_LIVE_PHOTO_SECONDS and (
            is_undated or is_same_moment(path_time, first_time, duration)
        )
    if files[path].trashed != files[first].trashed:
        return False
    if is_edit(path) != is_edit(first):  # The names suffice, unless the capture times differ.
        has_both = all(
            time and time.source in CAPTURE_TIME_SOURCES for time in (path_time, first_time)
        )
        return not has_both or is_same_moment(path_time, first_time)
    return is_same_moment(path_time, first_time)
