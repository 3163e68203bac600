"""Keep derived files no more readable to other users than the photos are."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from albumevents.storage import layout

# In a shared store, every user needs these files, and they reveal nothing about any photo.
PUBLIC_FILE_NAMES = ("space.json", "logit")
PROTECTED_RESULT_NAMES = (
    *layout.RESERVED_DIRECTORIES,
    *layout.RESULT_CSV_FILES,
    *layout.RECORDS,
    *layout.RECORDS.values(),
    *(layout.STORE, layout.EMBEDDINGS, layout.SIDECAR_REPORT),
    *(layout.CORRECTIONS, layout.CORRECTION_STATE, layout.CORRECTIONS_HISTORY),
    layout.SAVED_SETTINGS,
)
READ_PERMISSION, SEARCH_PERMISSION = stat.S_IROTH, stat.S_IXOTH


@dataclass(frozen=True)
class AllowedReaders:
    """The users besides the owner who may read a non-public file: one `group`, or none."""

    group: int | None = None
    cause: str = field(default="", compare=False, repr=False)
    """A file or directory whose permissions deny access to the other users."""

    def is_exceeded_by(self, path: Path | str) -> bool:
        """Return whether `path` grants any permission to a user outside these readers."""
        with suppress(OSError):
            status = os.stat(path)  # noqa: PTH116
            forbidden_bits = stat.S_IRWXO | (0 if status.st_gid == self.group else stat.S_IRWXG)
            return bool(status.st_mode & forbidden_bits)
        return False

    def restrict(self, path: Path | str) -> bool:
        """Remove the permissions of other users from `path`, and return whether it changed."""
        with suppress(OSError):  # The file system may not support permissions.
            if self.is_exceeded_by(path):
                mode = os.stat(path).st_mode & ~stat.S_IRWXO  # noqa: PTH116
                if not self._change_group(path):
                    mode &= ~stat.S_IRWXG
                elif stat.S_ISDIR(mode):
                    mode |= stat.S_ISGID  # New files inherit the group.
                os.chmod(path, stat.S_IMODE(mode))  # noqa: PTH101
                return True
        return False

    def _change_group(self, path: Path | str) -> bool:
        with suppress(OSError):
            if self.group is not None:
                os.chown(path, -1, self.group)
                return True
        return False


def find_readers(
    root: Path, paths: Iterable[str], outputs: Iterable[Path]
) -> AllowedReaders | None:
    """Return who can read all readable `paths` under `root`, or None if everyone can.

    A directory that also contains all `outputs` protects those too, and is ignored.
    """
    common_ancestors = set.intersection(
        *({str(directory) for directory in (output, *output.parents)} for output in outputs)
    )
    readers = None
    for path, status, permission in _iter_required_permissions(root, paths, common_ancestors):
        group_has_access, others_have_access = (
            status.st_mode >> shift & permission == permission for shift in (3, 0)
        )
        if not (group_has_access and others_have_access):
            if (
                not group_has_access
                or _has_acl(path)
                or (readers and readers.group != status.st_gid)
            ):
                return AllowedReaders(None, path)
            readers = readers or AllowedReaders(status.st_gid, path)
    return readers


def _has_acl(path: str) -> bool:
    """Return whether `path` has a POSIX ACL, in which case its group bits are only a mask."""
    with suppress(OSError):
        return sys.platform == "linux" and "system.posix_acl_access" in os.listxattr(path)
    return False


def _iter_required_permissions(
    root: Path, paths: Iterable[str], seen: set[str]
) -> Iterator[tuple[str, os.stat_result, int]]:
    """Yield each file and ancestor not in `seen`, with its status and required permission."""
    # `Path` would take five times as long over a library.
    prefix = f"{root}/"
    for path in (entry if entry.startswith("/") else prefix + entry for entry in paths):
        with suppress(OSError):
            directories = [path.rpartition("/")[0]]
            if stat.S_ISLNK((status := os.lstat(path)).st_mode):
                directories.append(str(Path(path).resolve().parent))
                status = Path(path).stat()
            if status.st_mode & READ_PERMISSION or os.access(path, os.R_OK):
                yield path, status, READ_PERMISSION
                for name in () if seen.issuperset(directories) else directories:
                    ancestors = {*Path(name, "_").parents, *Path(name, "_").resolve().parents}
                    for directory in sorted(set(map(str, ancestors)) - seen):
                        seen.add(directory)
                        yield directory, Path(directory).stat(), SEARCH_PERMISSION


_limits: dict[Path, AllowedReaders | None] = {}


def restrict_new_files(directory: Path, readers: AllowedReaders | None) -> None:
    """Restrict every file that this process later writes under `directory` to `readers`."""
    _limits[directory] = readers


def get_readers_at(path: Path) -> AllowedReaders | None:
    """Return the readers to which a new file at `path` is restricted, or None."""
    if not any(tuple(_limits.values())) or path.name in PUBLIC_FILE_NAMES:
        return None
    directories = (path, *path.absolute().parents, *path.resolve().parents)
    return next(filter(None, map(_limits.get, directories)), None)


def restrict_results(results: Path, store: Path, readers: AllowedReaders | None) -> bool:
    """Restrict new files in `results` and `store`, and existing results, to `readers`.

    Returns whether any existing file changed. The results directory itself and the user's other
    files are not modified, and no permission is added.
    """
    for directory in (store, results):
        restrict_new_files(directory, readers)
    if not readers:
        return False
    (results / layout.WORK).mkdir(parents=True, exist_ok=True)
    changed = False
    for path in filter(Path.exists, (results / name for name in PROTECTED_RESULT_NAMES)):
        if readers.is_exceeded_by(path):
            # Bottom-up, so that a restricted directory implies restricted contents.
            for parent, _, names in os.walk(path, topdown=False):
                for child_path in (*(f"{parent}/{name}" for name in names), parent):
                    if not os.path.islink(child_path):  # noqa: PTH114
                        changed |= readers.restrict(child_path)
            changed |= readers.restrict(path)
    return changed
