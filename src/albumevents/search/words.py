"""Match a query's terms and dates against the text and capture time of each photo."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.applying import TIMESTAMP_NAME
from albumevents.library.file_names import SUFFIXES
from albumevents.recognition.feasts import find_feast, list_feast_days
from albumevents.search.dates import ENGLISH_MONTHS, SEASONS, Period, Span, match_season
from albumevents.search.patterns import (
    WORD_SEPARATOR,
    Pattern,
    create_phrase_pattern,
    create_prefix_pattern,
    create_word_pattern,
    normalize_word,
    split_words,
)
from albumevents.search.query import STOP_WORDS, Query
from albumevents.search.texts import (
    FileTexts,
    LabelColumn,
    TextColumn,
    find_row_indices,
    match_any_column,
)
from albumevents.storage.arrays import Mask

# Bonuses that are added to a photo's cosine, which rarely exceeds 0.2.
WEAK_MATCH_BONUS = 0.04
PREFIX_BONUS = 0.08
ALL_TERMS_BONUS = 1
FILE_NAME_BONUS = 2
DIRECTORY_NAME_BONUS = 3
MIN_PREFIX_LENGTH = 3
SERIAL_NUMBER = re.compile(r"\d{3}")
VIDEO_WORDS = ("video", "videos")
VIDEO_SUFFIXES = "|".join(suffix for suffix, kind in SUFFIXES.items() if kind == "video")
VIDEO_NAME_PATTERN = Pattern(*[rf"(?i)\.(?:{VIDEO_SUFFIXES})$"] * 2)


class WordMatches(NamedTuple):
    """The text and date matches of one query. Each array has one value for each photo."""

    is_allowed: Mask
    """True if no date in the query excludes the photo."""
    is_full_match: Mask
    """True if the photo matches every term and a date of the query."""
    is_prefix_match: Mask
    """True if the photo matches every term only when the last is treated as a prefix."""
    bonus: np.ndarray
    names: list[str]
    """The terms that are treated as names, such as `rome` in `cake rome`."""
    has_names: Mask
    """True if the photo matches all of `names`."""
    is_metadata_query: bool
    """True if image content is irrelevant, as for a month, `videos` or `IMG_0417`."""


class WordIndex:
    """The searchable text and capture time of each row of `visible_photos`."""

    def __init__(
        self, files: FileTexts, visible_photos: pa.Table, copies: pa.Table, albums: pa.Table
    ) -> None:
        self._files = files
        self._file_indices = find_row_indices(visible_photos["path"], files.paths)
        self._file_texts = [files.names, files.directories, files.places, *files.user_texts]
        self._copies = [find_row_indices(copies[name], files.paths) for name in ("path", "copy_of")]
        self._album_indices = find_row_indices(visible_photos["album"], albums["album"])
        self._album_names = [TextColumn(albums[name]) for name in ("album", "title_name")]
        # An occasion is named by its start time, which `IMG_1500` must not match.
        names_without_time = pc.replace_substring_regex(
            albums["album"], f"^{TIMESTAMP_NAME.pattern}", ""
        )
        self._album_words = [TextColumn(names_without_time), *self._album_names[1:]]
        self._titles = TextColumn(albums["title"])
        self._album_labels = [LabelColumn(albums[name]) for name in ("event", "family")]
        self._labels = [
            LabelColumn(visible_photos[name]) for name in ("event", "scene", "other_scenes")
        ]
        self._capture_times = visible_photos["taken"].to_numpy()

    def match(self, query: Query) -> WordMatches:
        """Return which photos match the terms and dates of `query`, and their score bonuses."""
        bonus = np.zeros(len(self._capture_times), np.float32)
        is_allowed = np.ones(len(bonus), bool)
        if query.dates:
            periods = [
                period for interpretations in query.dates.values() for period in interpretations
            ]
            is_in_period = np.logical_or.reduce(
                [period.contains(self._capture_times) for period in periods]
            )
            # Scans and undated photos may have their date only in a directory name or a caption.
            is_allowed = is_in_period.copy()
            texts = [self._files.directories, *self._files.user_texts]
            for date in query.dates:
                pattern = create_phrase_pattern(date, r"(?:^|\D)", r"(?:$|\D)")
                is_allowed |= self._map_files_to_photos(match_any_column(texts, pattern))
            spans = (period for period in periods if isinstance(period, Span))
            if years := "|".join(year for span in spans for year in span.list_whole_years()):
                pattern = Pattern(years, rf"(?:^|\D)(?:{years})(?:$|\D)")
                is_undated = np.isnat(self._capture_times)
                file_mask = self._files.directories.match_pattern(pattern)
                is_allowed |= is_undated & self._map_files_to_photos(file_mask)
            bonus[~is_in_period] = -WEAK_MATCH_BONUS
        shape = (len(query.terms), len(bonus))
        strong_matches = np.array(
            [self._find_strong_matches(term, query) for term in query.terms], bool
        ).reshape(shape)
        weak_matches = np.array(
            [self._find_weak_matches(term, query) for term in query.terms], bool
        ).reshape(shape)
        term_matches = (strong_matches | weak_matches) & is_allowed
        is_full_match = term_matches.all(axis=0) & is_allowed & bool(query.terms or query.dates)
        bonus += is_full_match * np.where(
            strong_matches.all(axis=0), ALL_TERMS_BONUS, WEAK_MATCH_BONUS
        )
        is_metadata_query = bool(query.terms) and all(
            _is_metadata_term(term, query) for term in query.terms
        )
        if split_words(query.text):
            for name_bonus, is_exact_match in self._match_exact_name(query.text):
                bonus[is_exact_match] = name_bonus
                is_allowed[is_exact_match] = True
                is_full_match[is_exact_match] = True
                if (
                    name_bonus == FILE_NAME_BONUS
                    and is_exact_match.any()
                    and SERIAL_NUMBER.search(query.text)
                ):
                    is_metadata_query = True
        is_prefix_match = (
            self._match_prefix(query.terms, term_matches) & is_allowed & ~is_full_match
        )
        bonus[is_prefix_match] += PREFIX_BONUS
        is_name_term = _select_name_terms(term_matches & ~is_full_match, strong_matches)
        names = [term for term, is_name in zip(query.terms, is_name_term, strict=True) if is_name]
        has_names = term_matches[is_name_term].all(axis=0)
        return WordMatches(
            is_allowed, is_full_match, is_prefix_match, bonus, names, has_names, is_metadata_query
        )

    def _match_prefix(self, terms: list[str], term_matches: Mask) -> Mask:
        """Match the last term as a prefix, for search as you type, unless it is a whole word."""
        if not terms or len(terms[-1]) < MIN_PREFIX_LENGTH or term_matches[-1].any():
            return np.zeros(len(self._capture_times), bool)
        pattern = create_prefix_pattern(terms[-1])
        album_mask = match_any_column([*self._album_words, self._titles], pattern)
        file_mask = match_any_column(self._file_texts, pattern)
        mask = self._map_files_to_photos(file_mask) | self._map_albums_to_photos(album_mask)
        is_prefix_match: Mask = mask & term_matches[:-1].all(axis=0)
        return is_prefix_match

    def _find_strong_matches(self, term: str, query: Query) -> Mask:
        """Match `term` in user-written text, a place, or a label that `query` names in full."""
        files, pattern, keys = self._files, create_word_pattern(term), {*query.terms, *STOP_WORDS}
        file_mask = match_any_column(self._file_texts, pattern)
        album_mask = match_any_column(self._album_words, pattern)
        for labels in self._album_labels:
            album_mask |= labels.match_term(term, keys)
        mask = self._map_files_to_photos(file_mask) | self._map_albums_to_photos(album_mask)
        for labels in self._labels:
            mask |= labels.match_term(term, keys)
        if term in ENGLISH_MONTHS:
            mask |= Period(month=ENGLISH_MONTHS[term]).contains(self._capture_times)
        if term in VIDEO_WORDS:
            mask |= self._map_files_to_photos(files.names.match_pattern(VIDEO_NAME_PATTERN))
        return mask

    def _find_weak_matches(self, term: str, query: Query) -> Mask:
        """Match `term` in part of a title or label, or in the season or holiday of a photo."""
        pattern = create_word_pattern(term)
        album_mask = match_any_column(
            [self._titles, *(labels.texts for labels in self._album_labels)], pattern
        )
        mask = self._map_albums_to_photos(album_mask)
        mask |= match_any_column((labels.texts for labels in self._labels), pattern)
        if term in SEASONS and query.dates:
            mask |= match_season(term, self._capture_times, is_southern=self._files.is_southern)
        feast = find_feast(query.text_without_dates)
        if feast and (
            term in map(normalize_word, split_words(feast.title)) or re.match(feast.pattern, term)
        ):
            days = self._capture_times.astype("datetime64[D]")
            mask |= np.isin(days, list_feast_days(feast, days))
        return mask

    def _match_exact_name(self, name: str) -> list[tuple[int, Mask]]:
        """Return (bonus, mask) pairs for the photos whose file, directory or album is `name`."""
        create_pattern = partial(create_phrase_pattern, name, f"(?:^|/){WORD_SEPARATOR}*")
        file_mask = self._files.names.match_pattern(
            create_pattern(rf"{WORD_SEPARATOR}*(?:\.\w+)?$")
        )
        directory_mask = self._files.directories.match_pattern(
            create_pattern(f"{WORD_SEPARATOR}*(?:/|$)")
        )
        album_mask = match_any_column(
            [*self._album_names, self._titles], create_pattern(f"{WORD_SEPARATOR}*$")
        )
        return [
            (FILE_NAME_BONUS, self._map_files_to_photos(file_mask)),
            (
                DIRECTORY_NAME_BONUS,
                self._map_files_to_photos(directory_mask) | self._map_albums_to_photos(album_mask),
            ),
        ]

    def _map_files_to_photos(self, mask: Mask) -> Mask:
        """Convert a mask over files to a mask over photos. Any file of a shot counts."""
        copies, originals = self._copies
        mask[originals[mask[copies] & (originals >= 0)]] = True
        return mask[self._file_indices]

    def _map_albums_to_photos(self, mask: Mask) -> Mask:
        return np.append(mask, False)[self._album_indices]


def _is_metadata_term(term: str, query: Query) -> bool:
    """Return whether `term` refers only to metadata. A season does so only beside a date."""
    return term in (*ENGLISH_MONTHS, *VIDEO_WORDS) or (term in SEASONS and bool(query.dates))


def _select_name_terms(term_matches: Mask, strong_matches: Mask) -> Mask:
    """Return a mask of the terms to treat as names: the largest set that one photo matches.

    Both arguments have shape (terms, photos). Ties go to strong matches, then to later terms,
    because a place tends to come last.
    """
    if not term_matches.any():
        return np.zeros(len(term_matches), bool)
    order = np.lexsort(
        [*term_matches, (term_matches & strong_matches).sum(axis=0), term_matches.sum(axis=0)]
    )
    return term_matches[:, order[-1]]
