"""Filter, deduplicate and batch catalog rows. Copies within an album count once."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.library.catalog.capture_time import CAPTURE_TIME_SOURCES
from albumevents.library.labels import TRASHED
from albumevents.storage.arrays import Indices

BATCH_ROWS = 100_000
# The order of an album's photos in every stage. Arrow sorts null times last.
PHOTO_ORDER = [("taken", "ascending"), ("path", "ascending")]


def has_hash_in(photos: pa.Table, hashes: Iterable[str]) -> pa.ChunkedArray:
    """Return a mask of the rows of `photos` whose `photo_hash` is in `hashes`."""
    return pc.is_in(photos["photo_hash"], pa.array(list(hashes), pa.string()))


def filter_by_albums(photos: pa.Table, albums: Iterable[str]) -> pa.Table:
    """Return the rows of `photos` whose `album` is in `albums`."""
    return photos.filter(pc.is_in(photos["album"], pa.array(list(albums), pa.string())))


def drop_copies(photos: pa.Table) -> pa.Table:
    """Return the first row of each hash in each album of `photos`, omitting rows with `copy_of`."""
    photos = drop_marked_copies(photos)
    first_indices = np.unique(factorize_strings(_build_row_keys(photos)), return_index=True)[1]
    return photos if len(first_indices) == len(photos) else photos.take(np.sort(first_indices))


def drop_marked_copies(photos: pa.Table) -> pa.Table:
    """Return the rows of `photos` whose `copy_of` is null, or all if it lacks that column."""
    if "copy_of" not in photos.column_names or photos["copy_of"].null_count == len(photos):
        return photos
    return photos.filter(photos["copy_of"].is_null())


def select_visible_photos(photos: pa.Table) -> pa.Table:
    """Return the rows of `photos` for search and the gallery: no copies and no trashed files."""
    if "junk" in photos.column_names and photos["junk"].null_count < len(photos):
        photos = photos.filter(pc.not_equal(photos["junk"], TRASHED).fill_null(True))
    return drop_copies(photos)


def find_original_rows(originals: pa.Table, photos: pa.Table) -> Indices:
    """Return, for each row of `photos`, the index in `originals` with the same album and hash."""
    return np.asarray(pc.index_in(_build_row_keys(photos), _build_row_keys(originals)), np.intp)


def share_shot_metadata(catalog: pa.Table, originals: Indices) -> pa.Table:
    """Return `catalog` with `copy_of` set, and one time, position and rating for each shot.

    `originals[row]` is the index of that row's original. The original's values are used unless only
    a copy has a value or a capture time. The highest rating is used, and if any file of a shot is
    `hidden`, all are.
    """
    is_copy = originals != np.arange(len(catalog))
    if not is_copy.any():
        return catalog
    rows = np.union1d(np.flatnonzero(is_copy), originals[is_copy])

    def select_source_rows(*penalties: pa.ChunkedArray) -> Indices:
        """Return, for each row, the row of its shot that sorts first by `penalties`."""
        keys = [np.asarray(penalty)[rows] for penalty in reversed(penalties)]
        ranked = rows[np.lexsort([is_copy[rows], *keys])]
        shots, first_indices = np.unique(originals[ranked], return_index=True)
        source_rows = np.arange(len(catalog))
        source_rows[shots] = ranked[first_indices]
        return source_rows[originals]

    source = catalog["time_source"]
    is_uncertain = pc.invert(pc.is_in(source, pa.array(CAPTURE_TIME_SOURCES)))
    is_edit_time = pc.is_in(source, pa.array(["xmp_created", "exif_modified"]))
    sources = {
        ("taken", "time_source", "utc_offset"): select_source_rows(
            is_uncertain, source.is_null(), is_edit_time
        ),
        ("latitude", "longitude"): select_source_rows(catalog["latitude"].is_null()),
        ("hidden",): select_source_rows(catalog["hidden"].is_null()),
        ("rating",): select_source_rows(pc.negate(catalog["rating"].fill_null(-2))),
    }
    shared_columns = {
        name: catalog[name].take(source_rows)
        for names, source_rows in sources.items()
        for name in names
        if name in catalog.column_names
    }
    return replace_columns(
        catalog, **shared_columns, copy_of=catalog["path"].take(pa.array(originals, mask=~is_copy))
    )


def replace_columns(table: pa.Table, **columns: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Return `table` with the existing columns named in `columns` replaced."""
    for name, values in columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, values)
    return table


def iter_album_batches(photos: pa.Table) -> Iterator[pa.Table]:
    """Yield `photos` in batches of complete albums, of about `BATCH_ROWS` rows to bound memory.

    Rows without an album are omitted.
    """
    album_ids, batch_count = factorize_strings(photos["album"]), -(-len(photos) // BATCH_ROWS)
    return (
        photos.filter((album_ids >= 0) & (album_ids % batch_count == batch_index))
        for batch_index in range(batch_count)
    )


def factorize_strings(texts: pa.ChunkedArray) -> Indices:
    """Return an integer code for each of `texts`: equal for equal strings, and -1 for null."""
    return np.asarray(texts.combine_chunks().dictionary_encode().indices.fill_null(-1), np.intp)


def _build_row_keys(photos: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(photos["photo_hash"], photos["album"].fill_null(""), "")
