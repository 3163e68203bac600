"""Determine which of several files with the same stem a sidecar describes."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from albumevents.library.catalog.capture_time import (
    MAX_LIVE_PHOTO_SECONDS,
    ONE_DAY,
    SourcedTime,
    is_same_moment,
)
from albumevents.library.file_names import get_file_kind
from albumevents.library.formats.xmp import Xmp

VIDEO = "video"
SUFFIX_ALIASES = {"jpeg": "jpg", "jpe": "jpg", "tiff": "tif", "heif": "heic", "hif": "heic"}


def read_declared_suffix(xmp: Xmp) -> str | None:
    """Return the file suffix that the sidecar `xmp` declares, `VIDEO` for any video, or None."""
    names = (f".{xmp.get_value('photoshop:SidecarForExtension')}", xmp.get_value("crs:RawFileName"))
    for name in (*names, xmp.get_value("xmpMM:DerivedFrom")):
        if get_file_kind(name):
            return get_suffix(name)
    return VIDEO if xmp.get_value("dc:format").startswith("video/") else None


def get_suffix(path: str) -> str:
    """Return the suffix of `path` without its dot."""
    return path.rpartition(".")[2]


def find_sidecar_owners(
    sidecar: str,
    declared_suffix: str | None,
    sidecar_time: SourcedTime | None,
    times_by_path: Mapping[str, SourcedTime | None],
) -> list[str]:
    """Return the paths of the shot that `sidecar` describes, or an empty list if it is ambiguous.

    `times_by_path` has the embedded time of each file with the sidecar's stem.
    """
    if not (
        candidates := _filter_by_suffix(list(times_by_path), declared_suffix)
        if declared_suffix
        else list(times_by_path)
    ):
        # The declared file no longer exists, but a file paired with it may.
        return [
            path
            for path in times_by_path
            if _is_same_shot(f".{declared_suffix}", sidecar_time, path, times_by_path[path])
        ]
    candidates = [
        path for path in candidates if PurePath(path).stem == PurePath(sidecar).stem
    ] or candidates

    def get_shot_paths(first: str) -> list[str]:
        return [
            path
            for path in times_by_path
            if path == first
            or _is_same_shot(first, times_by_path[first], path, times_by_path[path])
        ]

    if set(candidates) <= set(get_shot_paths(candidates[0])):
        return get_shot_paths(candidates[0])
    if exact_matches := [
        path for path in candidates if is_same_moment(sidecar_time, times_by_path[path])
    ]:
        return get_shot_paths(exact_matches[0])
    # The user may have adjusted the time. Accept the only shot that is not days apart.
    near_matches = [
        path for path in candidates if not _are_days_apart(sidecar_time, times_by_path[path])
    ]
    is_unambiguous = (
        sidecar_time
        and near_matches
        and times_by_path[near_matches[0]]
        and set(near_matches) <= set(get_shot_paths(near_matches[0]))
    )
    return get_shot_paths(near_matches[0]) if is_unambiguous else []


def _filter_by_suffix(paths: Sequence[str], declared_suffix: str) -> list[str]:
    def normalise_suffix(suffix: str) -> str:
        return SUFFIX_ALIASES.get(suffix.lower(), suffix.lower())

    if declared_suffix == VIDEO:
        return [path for path in paths if get_file_kind(path) == VIDEO]
    matches = (
        [path for path in paths if normalise(get_suffix(path)) == normalise(declared_suffix)]
        for normalise in (str, str.lower, normalise_suffix)
    )
    return next(filter(None, matches), [])


def _is_same_shot(
    first: str, first_time: SourcedTime | None, second: str, second_time: SourcedTime | None
) -> bool:
    kinds = {get_file_kind(first), get_file_kind(second)}
    if first_time and second_time:
        return is_same_moment(
            first_time, second_time, MAX_LIVE_PHOTO_SECONDS if VIDEO in kinds else 0
        )
    is_live_photo = {get_suffix(first).lower(), get_suffix(second).lower()} == {"heic", "mov"}
    return is_live_photo or kinds == {"photo", "raw"}


def _are_days_apart(first: SourcedTime | None, second: SourcedTime | None) -> bool:
    return bool(first and second and abs(first.taken - second.taken) > 2 * ONE_DAY)
