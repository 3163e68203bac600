"""Searchable columns of text: file names, directories, keywords, places and labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.grouping.timeline import get_coordinates
from albumevents.library.catalog.rows import factorize_strings
from albumevents.library.labels import NO_LABEL, SEPARATOR
from albumevents.recognition.place_names import Towns, encode_time_zones
from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.search.patterns import Pattern, normalize_word, split_words, strip_accents
from albumevents.storage.arrays import Indices, Mask


class TextColumn:
    """A column of strings or string lists, in which each distinct string is matched only once."""

    def __init__(self, column: pa.ChunkedArray | pa.Array, *, has_duplicates: bool = True) -> None:
        values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        self._row_count, self._parent_rows = len(values), None
        if pa.types.is_list(values.type):
            self._parent_rows, values = pc.list_parent_indices(values).to_numpy(), values.flatten()
        texts, self._codes = values, slice(-1)
        if has_duplicates:
            encoded = values.dictionary_encode()
            texts, self._codes = encoded.dictionary, encoded.indices.fill_null(-1).to_numpy()
        is_non_ascii = pc.invert(pc.string_is_ascii(texts))
        unaccented = pa.array(
            map(strip_accents, texts.filter(is_non_ascii).to_pylist()), pa.string()
        )
        self.distinct_texts = (
            pc.replace_with_mask(texts, is_non_ascii, unaccented) if len(unaccented) else texts
        )

    def match_pattern(self, pattern: Pattern) -> Mask:
        """Return a mask of the rows that contain a match of `pattern`."""
        mask = np.array(pc.match_substring_regex(self.distinct_texts, pattern.prefilter))
        if mask.any():
            mask[mask] = pc.match_substring_regex(self.distinct_texts.filter(mask), pattern.exact)
        return self.select_rows(mask)

    def select_rows(self, is_selected: Mask) -> Mask:
        """Convert `is_selected`, a mask over the distinct texts, to a mask over the rows."""
        mask = np.zeros(self._row_count, bool)
        if not is_selected.any():
            return mask
        value_mask: Mask = np.append(is_selected, False)[self._codes]
        if self._parent_rows is None:
            return value_mask
        mask[self._parent_rows[value_mask]] = True
        return mask


class LabelColumn:
    """Event or scene labels. `zoo` matches `zoo or safari`; `water` misses `water sports`."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        self.texts = TextColumn(column)
        self._names = [_split_label_names(label) for label in self.texts.distinct_texts.to_pylist()]

    def match_term(self, term: str, keys: set[str]) -> Mask:
        """Return a mask of the rows with a label that contains `term` and only words in `keys`."""
        is_selected = [
            any(term in name and name <= keys for name in names) for names in self._names
        ]
        return self.texts.select_rows(np.array(is_selected, bool))


def _split_label_names(label: str) -> list[set[str]]:
    """Return the words of each name in `label`; for `McDonald`, both split and as written."""
    text = label.replace(SEPARATOR, " or ")
    names = dict.fromkeys([*normalize_event_name(text).split(" or "), *text.lower().split(" or ")])
    return [
        set(map(normalize_word, split_words(name)))
        for name in names
        if name not in NO_LABEL.values()
    ]


class FileTexts(NamedTuple):
    """The searchable texts of each file that corrections do not change."""

    paths: pa.ChunkedArray
    names: TextColumn
    directories: TextColumn
    user_texts: list[TextColumn]
    """Keywords, captions, names of people and the titles of exported directories."""
    places: TextColumn
    is_southern: bool
    """True if most photos with GPS were taken south of the equator."""

    @classmethod
    def from_tables(cls, photos: pa.Table, catalog: pa.Table) -> "FileTexts":
        """Build the columns for the rows of `photos`, joined by path with `catalog`."""
        paths = photos["path"]
        rooted_paths = pc.binary_join_element_wise("", paths, "/")
        parts = pc.split_pattern(rooted_paths, "/", max_splits=1, reverse=True)
        names, directories = (pc.list_element(parts, index) for index in (1, 0))
        texts = TextColumn(names, has_duplicates=False), TextColumn(directories)
        rows = pc.index_in(paths, catalog["path"])
        column_names = ("keywords", "captions", "people", "folder_title")
        user_texts = [TextColumn(catalog[name].take(rows)) for name in column_names]
        points = get_coordinates(catalog.select(["latitude", "longitude"]).take(rows))
        places = TextColumn(_expand_place_names(photos["place"], points))
        return cls(paths, *texts, user_texts, places, bool(np.nansum(np.sign(points[:, 0])) < 0))


def _expand_place_names(places: pa.ChunkedArray, coordinates: np.ndarray) -> pa.Array:
    """Expand each place name with its region and country: `Rome` becomes `Rome Lazio Italy`.

    Photos taken at home have no place name, so theirs is looked up from `coordinates`.
    """
    codes, is_located = factorize_strings(places), ~np.isnan(coordinates[:, 0])
    if not is_located.any():
        return places
    is_home = is_located & (codes < 0)
    cells = np.unique(coordinates[is_home].round(1) @ [1, 1j], return_inverse=True)[1]
    codes[is_home] = codes.max() + 1 + cells
    # Towns of one name in two countries differ in time zone. Rows without GPS take the first's.
    zones, located_zone_ids = encode_time_zones(coordinates[is_located])
    located_codes, first_indices = np.unique(codes[is_located], return_index=True)
    first_zone_ids = np.zeros(codes.max() + 2, np.intp)
    first_zone_ids[located_codes] = located_zone_ids[first_indices]
    zone_ids = first_zone_ids[codes]
    zone_ids[is_located] = located_zone_ids
    codes = codes * len(zones) + zone_ids
    located_first = np.argsort(~is_located, kind="stable")
    _, first_rows, codes[located_first] = np.unique(
        codes[located_first], return_index=True, return_inverse=True
    )
    towns = Towns()
    full_names = [
        " ".join(
            filter(
                None,
                [
                    places[row].as_py(),
                    *(towns.find_place(coordinates[row]) if has_coordinates else ()),
                ],
            )
        )
        for row, has_coordinates in zip(
            located_first[first_rows], is_located[located_first[first_rows]], strict=True
        )
    ]
    return pa.array(full_names, pa.string()).take(codes)


def match_any_column(columns: Iterable[TextColumn], pattern: Pattern) -> Mask:
    """Return a mask of the rows in which any of `columns` matches `pattern`."""
    mask: Mask = np.logical_or.reduce([texts.match_pattern(pattern) for texts in columns])
    return mask


def find_row_indices(values: pa.ChunkedArray, column: pa.ChunkedArray) -> Indices:
    """Return the index in `column` of each of `values`, or -1 where it is absent."""
    return np.asarray(pc.index_in(values, column).fill_null(-1), np.intp)
