"""Save a sidecar so that it keeps its hard links, owner and mode, and a crash loses nothing."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from albumevents.library.formats.xmp import SidecarError, Xmp
from albumevents.storage.files import write_atomically


def save_sidecar(path: Path, data: bytes, *, photo_path: Path) -> None:
    """Write `data` to `path`. A new file gets the owner and permissions of `photo_path`."""
    if not path.exists():
        _replace_file(path, data, template=photo_path)
    elif (status := path.stat()).st_nlink > 1 or os.geteuid() not in (0, status.st_uid):
        _save_in_place(path, data)
    else:
        _replace_file(path, data, template=path)


def recover_sidecar(path: Path) -> None:
    """Roll back an interrupted in-place save of `path`, and delete its journal."""
    old_path, new_path = _get_journal_paths(path)
    if os.path.lexists(new_path) and path.exists():
        old, new, actual = old_path.read_bytes(), new_path.read_bytes(), path.read_bytes()
        pairs = enumerate(zip(actual, new, strict=False))
        mismatches = (index for index, (first, second) in pairs if first != second)
        written_count = next(mismatches, min(len(actual), len(new)))
        is_partial = actual[written_count:] == old[written_count:] or not _is_valid_xmp(actual)
        if actual != new and is_partial:
            _overwrite_file(path, old)
    for journal_path in filter(os.path.lexists, (new_path, old_path)):
        journal_path.unlink()


def _save_in_place(path: Path, data: bytes) -> None:
    """Overwrite `path` in place, since a rename would break its hard links or change its owner."""
    old_path, new_path = _get_journal_paths(path)
    try:
        _replace_file(old_path, path.read_bytes(), template=path)
        _replace_file(new_path, data, template=path)
        _overwrite_file(path, data)
    finally:
        recover_sidecar(path)


def _get_journal_paths(path: Path) -> tuple[Path, Path]:
    return path.with_name(f".{path.name}.before"), path.with_name(f".{path.name}.after")


def _overwrite_file(path: Path, data: bytes) -> None:
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _is_valid_xmp(data: bytes) -> bool:
    with suppress(SidecarError):
        return bool(Xmp(data))
    return False


def _replace_file(path: Path, data: bytes, *, template: Path) -> None:
    """Write `path` atomically with the owner and permissions of `template`, also as root."""
    status = template.stat()
    with write_atomically(path) as temporary_path:
        temporary_path.touch(0o600)
        with suppress(OSError):  # Memory cards and network shares may lack modes and owners.
            if template == path:  # This also copies the extended attributes.
                shutil.copystat(path, temporary_path)
            else:
                temporary_path.chmod(status.st_mode & 0o666 | stat.S_IWUSR)
            os.chown(temporary_path, -1, status.st_gid)
            os.chown(temporary_path, status.st_uid, -1)
        temporary_path.write_bytes(data)
