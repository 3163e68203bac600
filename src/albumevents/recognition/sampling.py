"""Encode well-spread photos of each album, for as long as its event is uncertain."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from albumevents.features.backbone import Backbone
from albumevents.features.catalog_encoding import select_features
from albumevents.features.extract import ExtractionResult, extract_catalog
from albumevents.features.prompts import PromptVectors
from albumevents.features.store import FeatureStore
from albumevents.grouping.group import Grouping
from albumevents.grouping.shots import Shots
from albumevents.grouping.timeline import to_seconds
from albumevents.library.catalog.rows import has_hash_in
from albumevents.recognition.album_index import SAMPLE_SIZES, AlbumIndex, compute_spread_ranks
from albumevents.recognition.album_text import AlbumText
from albumevents.recognition.feasts import compute_calendar_odds
from albumevents.recognition.recognise import (
    collect_album_texts,
    compute_album_weights,
    compute_text_odds,
)
from albumevents.recognition.vocabulary import Event, Vocabulary
from albumevents.recognition.word_evidence import apply_word_odds
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Floats, Indices, Mask

log = logging.getLogger(__name__)

# The log odds by which a prediction must lead after one photo. This shrinks as a standard error
# does.
MIN_LOG_ODDS_LEAD = 5.5
# One photo can determine the event, so a few without evidence do not establish `unknown`.
MIN_PHOTOS_FOR_UNKNOWN = 13


def sample_features(
    catalog: pa.Table,
    corrections: pa.Table,
    networks: Mapping[str, Backbone],
    prompts: PromptVectors,
    *,
    root: Path,
    grouping: Grouping,
    cues: Sequence[str],
    thumbnails: bool = False,
    vocabulary: Vocabulary,
    background: Sequence[str],
    details: Mapping[str, Event],
    read_words: bool,
    root_name: str | None,
    min_evidence: float,
    store: Path,
    threads: int,
    device: str = "auto",
    batch_size: int | None = None,
) -> tuple[ExtractionResult, list[str]]:
    """Encode quick mode's sample. Return the extraction result and the sample's hashes.

    The sample includes every photo that has a correction, is private, or may be a copy of one that
    is private.
    """
    backbone, grouped = networks["backbone"], grouping.group_without_features(catalog, corrections)
    classifier = TextClassifier.from_prompts(vocabulary, background, prompts, backbone.image_space)
    albums = AlbumIndex.from_catalog(grouped)
    words = collect_album_texts(grouped, corrections, root_name) if read_words else {}
    album_texts = [words.get(name, AlbumText()) for name in albums.names]
    text_odds = compute_text_odds(album_texts, classifier.events, details, backbone)
    # One model serves all rounds.
    features = [
        (space, cache(factory))
        for space, factory in select_features(networks, cues, thumbnails=thumbnails)
    ]
    rounds: list[ExtractionResult] = []
    sample: set[str] = set()
    shots = Shots.from_catalog(catalog, corrections)
    candidates = pa.concat_tables([grouped, shots.hidden])
    corrected_hashes = shots.redirect_corrections(corrections)["photo_hash"].to_pylist()
    required = pa.concat_tables(
        [
            candidates.filter(has_hash_in(candidates, corrected_hashes)),
            shots.select_private_originals(),
            shots.select_possible_copies(grouped),
        ]
    )

    def encode(photos: pa.Table) -> Collection[str]:
        photos = photos if rounds else pa.concat_tables([photos, required])
        extraction = extract_catalog(
            photos,
            root,
            features,
            store=store,
            threads=threads,
            device=device,
            batch_size=batch_size,
        )
        rounds.append(extraction)
        sample.update(photos["photo_hash"].to_pylist())
        return extraction.failures

    sample_albums(albums, classifier, text_odds, encode, store=store, min_evidence=min_evidence)
    total = len(grouped["photo_hash"].unique())
    log.info("Quick mode looked at %d of %d photos.", len(sample), total)
    return ExtractionResult.combine(rounds), sorted(sample)


def sample_albums(
    albums: AlbumIndex,
    classifier: TextClassifier,
    text_odds: Floats,
    encode: Callable[[pa.Table], Collection[str]],
    *,
    store: Path,
    min_evidence: float,
) -> None:
    """Sample each album in rounds, until its event is certain.

    `encode` stores a round's photos and returns the hashes that failed. `text_odds` has the log
    odds that `compute_word_odds` returns for the albums' text.
    """
    scoring, embeddings = classifier.scoring, FeatureStore(store, classifier.space)
    calendar = compute_calendar_odds(
        classifier.events, albums.photos["taken"].to_numpy(), albums.starts
    )
    count = len(albums.names)
    ranks, album_indices = compute_spread_ranks(albums.sizes), np.arange(count).repeat(albums.sizes)
    totals, sample_sizes = np.zeros((count, len(classifier.events) + 1)), np.zeros(count, np.intp)
    seconds, is_uncertain = to_seconds(albums.photos["taken"]), np.ones(count, bool)
    weights = compute_album_weights(albums.split_by_album(seconds))
    for first, last in pairwise((0, *SAMPLE_SIZES)):
        rows = np.flatnonzero(is_uncertain[album_indices] & (first <= ranks) & (ranks < last))
        photos = albums.photos.take(rows)
        is_encoded = ~np.asarray(has_hash_in(photos, encode(photos)), bool)
        if is_encoded.any():
            logits = embeddings.read_vectors(
                photos["photo_hash"].filter(is_encoded).to_pylist(), classifier.compute_logits
            )
            np.add.at(totals, album_indices[rows[is_encoded]], scoring.compute_votes(logits))
            np.add.at(sample_sizes, album_indices[rows[is_encoded]], 1)
        probabilities = (
            scoring.compute_probabilities(totals, sample_sizes, min_evidence, calendar)
            * weights[:, None]
        )
        needs_more_samples = find_uncertain_albums(
            apply_word_odds(probabilities, text_odds), sample_sizes, 1 - last / albums.sizes
        )
        # Recognition sees only the sample's times, which must be as scattered as the album's.
        spans = (
            slice(start, start + size)
            for start, size in np.c_[albums.starts, albums.sizes][is_uncertain]
        )
        sampled = compute_album_weights(seconds[span][ranks[span] < last] for span in spans)
        is_uncertain[is_uncertain] = needs_more_samples[is_uncertain] | (
            sampled != weights[is_uncertain]
        )
        if not is_uncertain.any():
            break


def find_uncertain_albums(
    probabilities: Floats, sample_sizes: Indices, unseen_fractions: Floats
) -> Mask:
    """Return, for each album, whether its unseen photos could change its event or `unknown`."""
    outcomes = np.column_stack([probabilities, 1 - probabilities.sum(axis=1)]).clip(min=1e-9)
    second, best = np.sort(outcomes)[:, -2:].T
    has_too_few = (
        (outcomes[:, -1] == best) & (sample_sizes < MIN_PHOTOS_FOR_UNKNOWN) & (unseen_fractions > 0)
    )
    is_uncertain: Mask = has_too_few | (
        sample_sizes * np.log(best / second) ** 2 < MIN_LOG_ODDS_LEAD**2 * unseen_fractions
    )
    return is_uncertain
