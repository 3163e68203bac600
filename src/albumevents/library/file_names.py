"""Classify files and directories by name: their kind, their shot key, and exclusion patterns."""

import fnmatch
import re
import unicodedata
from collections.abc import Sequence

SUFFIXES = {
    suffix: kind
    for kind, suffixes in {
        "photo": "avif bmp gif heic heif hif jfif jpe jpeg jpg mpo png tif tiff webp",
        "raw": "arw cr2 cr3 crw dng nef nrw orf pef raf raw rw2 rwl sr2 srw",
        "sidecar": "json thm xmp",
        "video": "3g2 3gp avi flv insv m2ts m4v mkv mov mp mp4 mpeg mpg mts vob webm wmv",
        "other image": "3fr iiq jp2 jxl mrw psd x3f xcf",
    }.items()
    for suffix in suffixes.split()
}
SYSTEM_FILES = (
    ".*",
    "__MACOSX",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@Recycle",
    "@Recently-Snapshot",
    "~snapshot",
    "@__thumb",
    "RECYCLER",
    "Network Trash Folder",
)
# Photo managers' previews, matched against the full path: Lightroom, Immich and PhotoPrism.
PREVIEW_DIRECTORIES = (
    "*.lrdata",
    "*/thumbs/????????-????-????-????-????????????",
    "*/cache/thumbnails",
)
# Besides the suffix, the next three patterns may differ between the paths of one shot's files.
FORMAT_DIRECTORY = re.compile(r"(?:^|(?<=/))(?:raws?|jpe?gs?)/$", re.IGNORECASE)
# A Pixel's `.RAW-01.COVER` and `.MP`, and Apple's suffixes for Live Photo videos and RAW files.
COMPONENT_SUFFIX = re.compile(r"\.raw-\d\d\..*|\.mp$|_hevc$|(?<=-[0-9a-f]{12})_[34]$")
# Takeout in several languages, Lightroom, Apple's `IMG_E0001`, and Google Photos' `~2`.
EDIT_MARKER = re.compile(
    r"(?:[-_ ]\(?(?:edit|edited|bearbeitet|modifié|ha editado|editado|modificato|bewerkt|edytowane"
    r"|editat|編集済み|编辑|effects|smile)\)?(?:-\d)?|~\d)(?=(?:\(\d+\))?$)|(?<=^img_)e(?=\d{4}$)"
)
# The default names of screenshots and of their directories.
SCREENSHOT_NAME = re.compile(
    r"(?:screen ?(?:shot|record)|rpreplay|bildschirm(?:foto|aufnahme)|capture d.écran|schermata"
    r"|captura de (?:pantalla|tela)|schermafbeelding|снимок экрана|スクリーンショット|截屏)"
)


def get_file_kind(name: str) -> str | None:
    """Return the kind in `SUFFIXES`, such as `photo`, for the suffix of `name`, or None."""
    _, dot, suffix = name.rpartition(".")
    return SUFFIXES.get(suffix.lower()) if dot else None


def fold_name(name: str) -> str:
    """Return `name` in NFC and case-folded, so that names equal on macOS compare equal."""
    return unicodedata.normalize("NFC", name).casefold()


def get_shot_key(path: str) -> str:
    """Return the key that `path` shares with its RAW file, its edits and its Live Photo video."""
    directory, slash, name = path.rpartition("/")
    stem = COMPONENT_SUFFIX.sub("", EDIT_MARKER.sub("", _get_folded_stem(name)))
    return FORMAT_DIRECTORY.sub("", directory + slash) + stem


def is_screenshot(path: str) -> bool:
    """Return True if the file name or parent directory of `path` matches `SCREENSHOT_NAME`."""
    return any(SCREENSHOT_NAME.match(name) for name in fold_name(path).split("/")[-2:])


def is_edit(path: str) -> bool:
    """Return True if the file name of `path` has an editor's marker, such as `-edited`."""
    return bool(EDIT_MARKER.search(_get_folded_stem(path.rpartition("/")[2])))


def _get_folded_stem(name: str) -> str:
    return fold_name(name).rpartition(".")[0]


def compile_globs(globs: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern that matches a case-folded path against any of `globs`."""
    normalised_globs = [fold_name(glob).removeprefix("./").rstrip("/") for glob in globs]
    # A name such as `[2019] Rome` is also matched literally.
    return re.compile(
        "|".join(rf"{fnmatch.translate(glob)}|{re.escape(glob)}\Z" for glob in normalised_globs)
    )
