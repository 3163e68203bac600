"""Record which results directories share a feature store, so that pruning keeps their features."""

import os
from contextlib import suppress
from pathlib import Path

from albumevents.errors import UserError
from albumevents.storage import layout
from albumevents.storage.files import compute_digest, write_atomically

ENTRY_PATTERN = "user-*.txt"


def register_store_user(store: Path, results: Path) -> None:
    """Write the path of `results` into `store`, unless `list_store_users` finds it anyway.

    Call it before any feature is stored. A read-only store is left unchanged.
    """
    results = results.resolve()
    entry_path = store / ENTRY_PATTERN.replace("*", compute_digest(str(results)))
    store = store.resolve()
    is_implied = store == results / layout.STORE or results.parent == store / "libraries"
    if not is_implied and not entry_path.exists():
        with suppress(OSError), write_atomically(entry_path) as temporary_path:
            temporary_path.write_bytes(os.fsencode(results))


def list_store_users(store: Path) -> set[Path]:
    """Return the results directories that are known to use `store`.

    Raises `UserError` if one is missing or unreadable, since its features cannot be identified.
    """
    # Those of `label_photos`, and the one whose default store this is.
    users = set(store.glob("libraries/*/"))
    if store.name == layout.STORE and (store.parent / layout.WORK).is_dir():
        users.add(store.parent)
    for entry_path in sorted(store.glob(ENTRY_PATTERN)):
        if not os.access(entry_path, os.R_OK):
            raise UserError(
                f"Cannot prune {store}: {entry_path} is another user's private library."
            )
        results = Path(os.fsdecode(entry_path.read_bytes()))
        if not os.access(results / layout.WORK, os.R_OK | os.X_OK):
            raise UserError(
                f"Cannot prune {store}: it is also used by {results}, which is missing or "
                f"unreadable. Mount its drive, or delete {entry_path} if it was moved or deleted."
            )
        users.add(results)
    return users
