"""Recognise the library bundles of Photos, iPhoto and Aperture, and cloud-only files."""

import os
import re
from pathlib import Path, PurePath

from albumevents.library.file_names import get_file_kind

BUNDLE_NAME = re.compile(r".*\.(?:migrated)?(?:photos?|ap)library|iphoto library", re.IGNORECASE)
ORIGINALS_DIRECTORIES = ("originals", "masters")
PLACEHOLDER_NAME = re.compile(r"\.(.+)\.icloud")
SF_DATALESS = 0x40000000  # macOS downloads such a file when it is opened.
IN_CLOUD_MESSAGE = "is only in the cloud: download it"


def get_parts_in_bundle(path: PurePath) -> tuple[str, ...] | None:
    """Return the components of the resolved `path` below its bundle, or None if it is in none."""
    parts = path.parts
    return next(
        (parts[index + 1 :] for index, part in enumerate(parts) if BUNDLE_NAME.fullmatch(part)),
        None,
    )


def split_at_bundle(path: Path) -> tuple[Path, str]:
    """Return the bundle that contains `path`, and `path` relative to the bundle's originals."""
    parts = get_parts_in_bundle(path) or ()
    return Path(*path.parts[: len(path.parts) - len(parts)]), "/".join(parts[1:])


def is_in_bundle(path: PurePath) -> bool:
    """Return True if `path` is an Apple library bundle or is inside one."""
    return get_parts_in_bundle(path) is not None


def is_private(path: PurePath) -> bool:
    """Return True if `path` is in a bundle but outside its originals, as previews and edits are."""
    parts = get_parts_in_bundle(path)
    return bool(parts and parts[0].lower() not in ORIGINALS_DIRECTORIES)


def parse_placeholder_name(name: str) -> str | None:
    """Return `photo.jpg` for the iCloud placeholder `name` `.photo.jpg.icloud`, else None."""
    match = PLACEHOLDER_NAME.fullmatch(name)
    return match[1] if match and get_file_kind(match[1]) else None


def is_dataless(stat_result: os.stat_result) -> bool:
    """Return True if `stat_result` is of a file whose content macOS has evicted to the cloud."""
    return bool(getattr(stat_result, "st_flags", 0) & SF_DATALESS)
