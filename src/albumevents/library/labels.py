"""The label fields and special label values, and the normalisation of label names."""

from enum import StrEnum

UNKNOWN = "unknown"
EVENT, SCENE = FIELDS = ("event", "scene")
# The value of each field for an unlabelled photo.
NO_LABEL = {EVENT: UNKNOWN, SCENE: "none"}
SEPARATOR = "|"
# The sources of a label in quick mode, for a photo in an album and for an unassigned photo.
INFERRED, UNSEEN = NOT_ENCODED = ("inferred", "unseen")
TRASHED = "trashed"  # The kind of junk that the owner has deleted.
HIDDEN_PREFIX = "hidden: "  # In skipped.csv, it precedes a `HiddenReason`.


class HiddenReason(StrEnum):
    """The values of the catalog's `hidden` column."""

    LOCKED = "locked folder"
    ARCHIVED = "archived"
    HIDDEN = "hidden album"
    DELETED = "deleted"
    REJECTED = "rejected"
    CORRECTION = "correction"
    COPY = "copy of a hidden photo"


def normalise_label(name: str) -> str:
    """Return a key of `name` that is equal for `LivingRoom`, `living_room` and `Living room`."""
    return "".join(name.casefold().replace("_", " ").replace("-", " ").split())


def is_no_label(name: str) -> bool:
    """Return True if `name` is a spelling of `unknown` or `none`."""
    return normalise_label(name) in NO_LABEL.values()
