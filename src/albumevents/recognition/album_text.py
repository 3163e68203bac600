"""Collect the user-written text of each album: its name, keywords and captions."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.user_labels import get_assigned_names
from albumevents.grouping.directories import TAKEOUT_ROOT, YEAR, get_named_components
from albumevents.library.catalog.metadata_fields import clean_text, extract_words
from albumevents.library.catalog.rows import factorize_strings, iter_album_batches
from albumevents.library.file_names import fold_name

MAX_TEXTS, MAX_PARENTS = 8, 2
# The default names of new directories in file managers.
DEFAULT_NAME = re.compile(
    r"(new folder|untitled folder|neuer ordner|nouveau dossier|nueva carpeta|nuova cartella"
    r"|nova pasta|nieuwe map|новая папка|新しいフォルダー?|新建文件夹)[ (\d)]*",
    re.IGNORECASE,
)
TextFrequencies = tuple[tuple[str, float], ...]
"""Texts, the most frequent first, each with the fraction of the album's photos that have it."""


class AlbumName(NamedTuple):
    """The name that the owner gave to an album, and those of its parent directories."""

    name: str | None = None
    """The album's own name, without its parent directories."""
    parents: tuple[str, ...] = ()
    """The named directories that hold it and perhaps other albums, the outermost first."""


class AlbumText(NamedTuple):
    """An album's name, keywords and captions."""

    name: str | None = None
    """The album's name with its parent directories, as in `Hochzeit Inge / Feier`."""
    keywords: TextFrequencies = ()
    captions: TextFrequencies = ()


def extract_album_texts(grouped: pa.Table, corrections: pa.Table) -> dict[str, AlbumText]:
    """Return the text of every album of `grouped`. Not for a data set, whose names hold labels."""
    keywords, captions = (
        _find_frequent_texts(grouped, column) for column in ("keywords", "captions")
    )
    return {
        album: AlbumText(
            " / ".join(filter(None, [*name.parents, name.name])) or None,
            keywords.get(album, ()),
            captions.get(album, ()),
        )
        for album, name in extract_album_names(grouped, corrections).items()
    }


def extract_album_names(grouped: pa.Table, corrections: pa.Table) -> dict[str, AlbumName]:
    """Return each album's name: from a correction, Takeout's title or its directory, in order."""
    locations = pa.table(
        {
            "album": grouped["album"],
            "folder": pc.replace_substring_regex(
                grouped["path"], "/?[^/]*$", "", max_replacements=1
            ),
            "title": grouped["folder_title"],
        }
    )
    counts = locations.group_by(locations.column_names, use_threads=False).aggregate(
        [([], "count_all")]
    )
    directory_counts: dict[str, dict[tuple[str, str | None], int]] = defaultdict(dict)
    for row in counts.filter(counts["album"].is_valid()).to_pylist():
        directory_counts[row["album"]][row["folder"] or ".", row["title"]] = row["count_all"]
    corrected_names = get_assigned_names(corrections)
    return {
        album: AlbumName(corrected_names[album])
        if album in corrected_names
        else _derive_name(album, album_counts)
        for album, album_counts in directory_counts.items()
    }


def _derive_name(album: str, directory_counts: Mapping[tuple[str, str | None], int]) -> AlbumName:
    """Return the name of `album`, given its photo counts by directory and directory title."""
    if any(
        fold_name(f"{directory}/").startswith(fold_name(f"{album}/"))
        for directory, _ in directory_counts
    ):
        names = _parse_directory_names(
            album, next((title for path, title in directory_counts if path == album), None)
        )
        return AlbumName(names[-1], names[:-1]) if names else AlbumName()
    if any(title == album for _, title in directory_counts) and (
        names := _parse_directory_names(album, album)
    ):
        return AlbumName(names[0])  # An album of an iCloud export, which has no directory.
    # The album was found by time, in a directory that may hold other occasions too.
    counts: Counter[tuple[str, ...]] = Counter()
    for (directory, title), count in sorted(directory_counts.items()):
        is_year_directory = (
            not title
            and TAKEOUT_ROOT.match(directory)
            and YEAR.search(directory.rpartition("/")[2])
        )
        if not is_year_directory and (names := _parse_directory_names(directory, title)):
            counts[names] += count
    names, count = max(counts.items(), key=lambda item: item[1], default=((), 0))
    return AlbumName(None, names if 2 * count >= sum(directory_counts.values()) else ())


@lru_cache(maxsize=1024)
def _parse_directory_names(directory: str, title: str | None) -> tuple[str, ...]:
    if title is None:
        names = get_named_components(
            directory[export.end() :] if (export := TAKEOUT_ROOT.match(directory)) else directory
        )
    else:
        names = [title] if get_named_components(title) else []
    meaningful_names = [
        name for name in names if extract_words(name) and not DEFAULT_NAME.fullmatch(name)
    ]
    return tuple(map(clean_text, meaningful_names[-1 - MAX_PARENTS :]))


def _find_frequent_texts(grouped: pa.Table, column: str) -> dict[str, TextFrequencies]:
    batches = iter_album_batches(grouped.select(["album", "photo_hash", column]))
    return dict(chain.from_iterable(_count_texts(batch, column).items() for batch in batches))


def _count_texts(grouped: pa.Table, column: str) -> dict[str, TextFrequencies]:
    lists = grouped[column].combine_chunks()
    if not len(texts := pc.list_flatten(lists)):
        return {}
    # Copies of a photo count once, and a text counts if any of them has it.
    albums = grouped["album"].combine_chunks().dictionary_encode()
    photos = pa.table({"album": albums.indices, "photo": factorize_strings(grouped["photo_hash"])})
    sizes = np.bincount(photos.group_by(["album", "photo"]).aggregate([])["album"].to_numpy())
    occurrences = photos.take(pc.list_parent_indices(lists)).append_column("text", texts)
    occurrences = occurrences.append_column("key", pc.utf8_lower(texts))
    counts = (
        occurrences.group_by(["album", "key"])
        .aggregate([("photo", "count_distinct"), ("text", "min")])
        .sort_by(
            [("album", "ascending"), ("photo_count_distinct", "descending"), ("key", "ascending")]
        )
    )
    album_indices = counts["album"].to_numpy()
    top = counts.filter(
        np.arange(len(counts)) - album_indices.searchsorted(album_indices) < MAX_TEXTS
    )
    names, frequencies = albums.dictionary.to_pylist(), defaultdict[str, TextFrequencies](tuple)
    for row in top.to_pylist():
        frequency = row["photo_count_distinct"] / int(sizes[row["album"]])
        frequencies[names[row["album"]]] += ((row["text_min"], frequency),)
    return dict(frequencies)
