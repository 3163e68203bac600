"""Rank an album's photos: their importance for its event, its cover and its highlights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from albumevents.features.backbone import Backbone
from albumevents.features.store import FeatureStore, iterate_group_vectors
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.scoring import (
    EventScores,
    compute_event_importance,
    normalize_importance,
)
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Floats, Indices, sigmoid

MAX_HIGHLIGHTS = 30
MAX_CANDIDATES = 500
# The importance below which a photo is no highlight, however different it is.
MIN_HIGHLIGHT_IMPORTANCE = 0.001
# The cosine from which two photos are taken for the same shot, retaken, cropped or resized.
NEAR_DUPLICATE = 0.87
# The factor on a rejected photo's importance, which still ranks it above junk as a cover.
REJECTED_WEIGHT = 1e-6


def compute_importance(
    albums: AlbumIndex,
    event_scores: Sequence[EventScores],
    guesses: Sequence[str | None],
    events: list[str],
    *,
    backbone: Backbone,
    store: Path,
) -> Floats:
    """Return each photo's importance for its album's best guess after corrections.

    `event_scores` has each album's scores for `events`, and `guesses` its best guess.
    """
    by_album, unscored_events = [scores.importance for scores in event_scores], {}
    for album_index, (scores, predicted_event) in enumerate(
        zip(event_scores, guesses, strict=True)
    ):
        if predicted_event is None or predicted_event == events[scores.best]:
            continue
        if predicted_event in events and scores.logits is not None:
            by_album[album_index] = compute_event_importance(
                events.index(predicted_event), scores.logits
            )
        else:
            unscored_events[album_index] = predicted_event
    if unscored_events:
        for album_index, votes in zip(
            unscored_events,
            _score_by_event_name(albums, unscored_events, backbone, store),
            strict=True,
        ):
            by_album[album_index] = normalize_importance(votes)
    return np.concatenate([np.empty(0), *by_album])


def _score_by_event_name(
    albums: AlbumIndex, names: Mapping[int, str], backbone: Backbone, store: Path
) -> Iterator[Floats]:
    """Yield, for each album index in `names`, its photos' probabilities for that event name."""
    classifier = TextClassifier.encode({name: [] for name in names.values()}, backbone)
    space, hashes = classifier.space, albums.hashes
    groups = (
        hashes[albums.starts[album_index] : albums.starts[album_index] + albums.sizes[album_index]]
        for album_index in names
    )
    embeddings = iterate_group_vectors(FeatureStore(store, space), groups)
    for name, photos in zip(names.values(), embeddings, strict=True):
        logits = classifier.compute_logits(photos).astype(np.float64)
        yield sigmoid(logits[:, classifier.events.index(name)] - logits[:, -1])


def apply_ratings(albums: AlbumIndex, importance: Floats) -> Floats:
    """Return `importance` raised by the photos' ratings, and 0 for junk.

    Five stars put a photo above all unrated ones of its album. Each album's maximum stays the same.
    """
    if not len(importance):
        return importance
    stars = albums.photos["rating"].fill_null(0).to_numpy()
    rated = np.where(stars < 0, REJECTED_WEIGHT * (1 + importance), importance + (stars / 5) ** 2)
    rated[np.asarray(albums.photos["junk"].is_valid())] = 0
    old_maxima, new_maxima = (
        np.maximum.reduceat(values, albums.starts) for values in (importance, rated)
    )
    scaled: Floats = rated * (old_maxima / np.where(new_maxima > 0, new_maxima, 1)).repeat(
        albums.sizes
    )
    return scaled


def apply_covers(albums: AlbumIndex, importance: Floats, covers: Mapping[str, str]) -> Floats:
    """Return `importance` with each album's maximum on the photo whose hash is in `covers`."""
    importance = importance.copy()
    for name, start, album_importance in zip(
        albums.names, albums.starts, albums.split_by_album(importance), strict=True
    ):
        if name in covers:
            cover_index = (
                albums.photos["photo_hash"][start : start + len(album_importance)]
                .index(covers[name])
                .as_py()
            )
            if cover_index >= 0:
                max_importance = album_importance.max() or album_importance.dtype.type(1)
                album_importance.clip(
                    max=np.nextafter(max_importance, album_importance.dtype.type(0)),
                    out=album_importance,
                )
                album_importance[cover_index] = max_importance
    return importance


def rank_highlights(albums: AlbumIndex, importance: Floats, store: FeatureStore) -> Indices:
    """Return each photo's rank among its album's highlights from 1, or 0 if it is none."""
    hashes, ranks = albums.hashes, np.zeros(len(importance), np.intp)
    candidate_indices = [
        start + select_candidates(photos)
        for start, photos in zip(albums.starts, albums.split_by_album(importance), strict=True)
    ]
    embeddings = iterate_group_vectors(
        store, ([hashes[row] for row in rows] for rows in candidate_indices)
    )
    for rows, vectors, size in zip(candidate_indices, embeddings, albums.sizes, strict=True):
        picks = select_highlights(
            importance[rows], vectors, min(round(math.sqrt(size)), MAX_HIGHLIGHTS)
        )
        ranks[rows[picks]] = np.arange(1, len(picks) + 1)
    return ranks


def select_candidates(importance: Floats) -> Indices:
    """Return at most `MAX_CANDIDATES` indices: the most important photo of each equal segment."""
    if len(importance) <= MAX_CANDIDATES:
        return np.arange(len(importance))
    segments = np.array_split(np.arange(len(importance)), MAX_CANDIDATES)
    return np.array([rows[importance[rows].argmax()] for rows in segments])


def compute_gains(importance: Floats, similarity: Floats) -> Floats:
    """Return each photo's marginal gain, from its cosine to the most similar selected photo."""
    # Importance spans orders of magnitude, and without the root would dominate the similarity.
    gain: Floats = np.cbrt(importance) * (1 - similarity)
    return gain


def select_highlights(importance: Floats, embeddings: Floats, count: int) -> list[int]:
    """Return up to `count` indices, chosen greedily by marginal gain, starting with the cover."""
    selected = [int(importance.argmax())]
    similarity = np.full(len(importance), -1.0)
    while len(selected) < count:
        similarity = np.maximum(similarity, embeddings @ embeddings[selected[-1]])
        gain = compute_gains(importance, similarity)
        gain[(similarity >= NEAR_DUPLICATE) | (importance < MIN_HIGHLIGHT_IMPORTANCE)] = 0
        if gain.max() <= 0:
            break
        selected.append(int(gain.argmax()))
    return selected
