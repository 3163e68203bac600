"""Rank albums and photos by combining text matches with embedding similarity."""

from pathlib import Path
from threading import Lock
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.errors import UserError
from albumevents.library.catalog.rows import select_visible_photos
from albumevents.library.file_names import get_file_kind
from albumevents.library.labels import NOT_ENCODED
from albumevents.search.content import ContentScorer, Similarities
from albumevents.search.query import Query
from albumevents.search.results import PHOTO_COLUMNS, read_results
from albumevents.search.texts import FileTexts, find_row_indices
from albumevents.search.words import WEAK_MATCH_BONUS, WordIndex
from albumevents.storage.arrays import Floats, Indices, Mask

# An album's score is the mean of this many top photo scores, which damps a single outlier.
TOP_PHOTO_COUNT = 3


class PhotoMatch(NamedTuple):
    """A photo in the search results."""

    path: str
    album: str | None
    score: float
    """The cosine of photo and query, plus a bonus for text matches. Not a probability."""


class AlbumMatch(NamedTuple):
    """An album in the search results, with the path of its highest-scoring photo."""

    album: str
    title: str | None
    best_photo: str
    score: float


class Matches(NamedTuple):
    """Search results, in descending order of score."""

    albums: list[AlbumMatch]
    photos: list[PhotoMatch]


class Scores(NamedTuple):
    """The scores of one query. Each array has one value for each row of `photos`."""

    photos: pa.Table
    albums: pa.Table
    values: Floats
    is_candidate: Mask
    """True if the photo may be listed, even if it is below the match threshold."""
    is_match: Mask
    is_prefix_match: Mask
    """True if the photo matches with the last term as a prefix. It is listed, but not exported."""


class Searcher:
    """A thread-safe index of a run's tables. The model and store are found through `results`.

    If `resident`, the model and the embeddings stay loaded after the first query.
    """

    def __init__(
        self,
        results: Path,
        photos: pa.Table,
        albums: pa.Table,
        catalog: pa.Table,
        *,
        resident: bool = True,
    ) -> None:
        self._content_scorer, self._lock = ContentScorer(results, resident=resident), Lock()
        self._file_texts = FileTexts.from_tables(photos, catalog)
        self._indexed_tables: tuple[pa.Table, pa.Table] | None = None
        self.update(photos, albums)

    @classmethod
    def open(cls, results: Path | str, *, resident: bool = False) -> Self:
        """Read the tables in the directory `results`. Raises `UserError` if one is missing."""
        results = Path(results).expanduser().absolute()
        return cls(results, *read_results(results), resident=resident)

    def update(self, photos: pa.Table, albums: pa.Table) -> None:
        """Replace the tables after a correction. `photos` must have the same paths as before."""
        self._tables = photos, albums

    def preload(self) -> None:
        """Load the index, model and embeddings, so that the first query is fast."""
        self._score_query(Query.parse("a cake"))

    def search(self, query: str, *, top: int = 10, only_matching: bool = False) -> Matches:
        """Return the `top` albums and photos for `query`. Raises `UserError` if `top` is below 1.

        Photos below the match threshold are ranked too, unless `only_matching` is set or a date in
        `query` excludes them.
        """
        if top < 1:
            raise UserError(f"`top` must be at least 1, got {top}.")
        return _list_matches(self._score_query(Query.parse(query)), top, only_matching)

    def search_with_fallback(
        self, query: str, top: int, fallback_count: int
    ) -> tuple[Matches, bool]:
        """Return the `top` matches and False, or else the `fallback_count` nearest and True."""
        scores = self._score_query(Query.parse(query))
        is_fallback = not (scores.is_match | scores.is_prefix_match).any()
        count = fallback_count if is_fallback else top
        return _list_matches(scores, count, not is_fallback), is_fallback

    def matching(self, query: str) -> set[str]:
        """Return the paths of the photos that match `query`, with only the best file of a shot."""
        scores = self._score_query(Query.parse(query))
        return set(scores.photos["path"].filter(scores.is_match).to_pylist())

    def _score_query(self, query: Query) -> Scores:
        with self._lock:
            albums = self._update_index()
            word_matches = self._word_index.match(query)
            values = np.zeros(len(word_matches.bonus), np.float32)
            is_content_match = np.zeros(len(word_matches.bonus), bool)
            uses_content = bool(query.text_without_dates) and not (
                get_file_kind(query.text) or word_matches.is_metadata_query
            )
            if (is_scored := self._is_encoded & word_matches.is_allowed & uses_content).any():
                texts = [
                    query.text_without_dates,
                    *([query.remove_terms(word_matches.names)] if word_matches.names else []),
                ]
                pa.default_memory_pool().release_unused()
                similarities = self._content_scorer.compute_similarities(texts, self._hashes)
                has_names = word_matches.has_names[self._is_encoded] & bool(word_matches.names)
                values[self._is_encoded], is_content_match[self._is_encoded] = _score_content(
                    similarities, has_names
                )
            is_match = word_matches.is_full_match | (is_scored & is_content_match)
            values += word_matches.bonus
            return Scores(
                self._visible_photos,
                albums,
                values,
                is_match | is_scored,
                is_match,
                word_matches.is_prefix_match,
            )

    def _update_index(self) -> pa.Table:
        """Rebuild the index if the tables have changed, and return the album table."""
        photos, albums = tables = self._tables
        if tables is not self._indexed_tables:
            photos = photos.select(PHOTO_COLUMNS.split())
            self._visible_photos = select_visible_photos(photos)
            copies = photos.select(["path", "copy_of"]).drop_null()
            self._word_index = WordIndex(self._file_texts, self._visible_photos, copies, albums)
            is_unencoded = pc.is_in(self._visible_photos["label_source"], pa.array(NOT_ENCODED))
            self._is_encoded = ~np.asarray(is_unencoded)
            self._hashes = self._visible_photos["photo_hash"]
            if not self._is_encoded.all():
                self._hashes = self._hashes.filter(self._is_encoded)
            self._indexed_tables = tables
        return albums


def _score_content(similarities: Similarities, has_names: Mask) -> tuple[Floats, Mask]:
    """Return each photo's content score and match mask, for texts like `cake rome` and `cake`.

    Photos in `has_names` match `rome` by text, so they only need to show the subject, `cake`.
    Others must match the full text visually. Unless they show the subject, they must also outscore
    every photo in `has_names` that does not, which rejects a street that merely resembles Rome.
    """
    full_cosines, subject_cosines = similarities.cosines[[0, -1]]
    shows_subject = subject_cosines > similarities.thresholds[-1]
    is_visual_match = (full_cosines > similarities.thresholds[0]) & (
        full_cosines >= subject_cosines
    )
    is_visual_match &= shows_subject | (
        full_cosines > full_cosines[has_names & ~shows_subject].max(initial=-1)
    )
    scores = np.where(has_names, subject_cosines + WEAK_MATCH_BONUS, full_cosines)
    return scores, np.where(has_names, shows_subject, is_visual_match)


def _list_matches(query_scores: Scores, top: int, only_matching: bool) -> Matches:
    photos, albums, scores, is_candidate, is_match, is_prefix_match = query_scores
    rows = np.flatnonzero(is_prefix_match | (is_match if only_matching else is_candidate))
    ranking = rows[np.argsort(-scores[rows], kind="stable")]
    top_rows = _select_distinct_rows(photos["photo_hash"], ranking, top)
    scored_photos = zip(photos.take(top_rows).to_pylist(), scores[top_rows].tolist(), strict=True)
    return Matches(
        _rank_albums(albums, photos, scores, ranking, top),
        [PhotoMatch(photo["path"], photo["album"], score) for photo, score in scored_photos],
    )


def _select_distinct_rows(hashes: pa.ChunkedArray, ranking: Indices, top: int) -> Indices:
    """Return the first `top` rows of `ranking` with distinct hashes. Albums may share a file."""
    first_rows: dict[str, int] = {}
    for row in ranking:
        first_rows.setdefault(hashes[row].as_py(), row)
        if len(first_rows) == top:
            break
    return np.array(list(first_rows.values()), np.intp)


def _rank_albums(
    albums: pa.Table, photos: pa.Table, scores: Floats, ranking: Indices, top: int
) -> list[AlbumMatch]:
    album_indices = find_row_indices(photos["album"], albums["album"])
    ranking = ranking[album_indices[ranking] >= 0]
    # By album, and within each from best to worst.
    order = ranking[np.argsort(album_indices[ranking], kind="stable")]
    ranked_albums, starts, counts = np.unique(
        album_indices[order], return_index=True, return_counts=True
    )
    counts, sums = counts.clip(max=TOP_PHOTO_COUNT), np.append(0, scores[order].cumsum(dtype=float))
    means = (sums[starts + counts] - sums[starts]) / counts
    return [
        AlbumMatch(
            albums["album"][ranked_albums[index]].as_py(),
            albums["title"][ranked_albums[index]].as_py(),
            photos["path"][order[starts[index]]].as_py(),
            float(means[index]),
        )
        for index in np.argsort(-means.round(6), kind="stable")[:top]
    ]
