"""Predict every album's event from its photos, its owner's text and the corrections."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from albumevents.corrections.user_labels import UserLabel, UserLabels, get_chosen_covers
from albumevents.features.backbone import Backbone
from albumevents.features.prompts import PromptVectors, encode_prompts
from albumevents.features.store import FeatureStore
from albumevents.grouping.directories import get_named_components, is_scattered
from albumevents.grouping.timeline import to_seconds
from albumevents.library.catalog.rows import find_original_rows
from albumevents.library.labels import EVENT, UNKNOWN, normalise_label
from albumevents.recognition.album_index import AlbumIndex, compute_mean_embeddings
from albumevents.recognition.album_text import AlbumText, extract_album_texts
from albumevents.recognition.correction_propagation import propose_events
from albumevents.recognition.highlights import (
    apply_covers,
    apply_ratings,
    compute_importance,
    rank_highlights,
)
from albumevents.recognition.models.model import Recogniser, load_model
from albumevents.recognition.scoring import EventScores, has_likely_event
from albumevents.recognition.vocabulary import Event, Vocabulary
from albumevents.recognition.word_evidence import apply_word_odds, compute_word_odds
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import Floats, Indices
from albumevents.storage.tables import ALBUM_EVENTS, IMPORTANCE

# The probability that an event needs to replace one that the user has denied.
MIN_SECOND_CHOICE_PROBABILITY = 0.05
# The probability that a family needs to be reported where the event is `unknown`.
MIN_FAMILY_PROBABILITY = 0.5

# The weight of a scattered album's photos: only the owner's text can give it an event.
SCATTERED_ALBUM_WEIGHT = 0.05
AlbumSelector = Callable[[list[str]], AlbumIndex]
"""Returns the index of the albums with the given names."""


class AlbumPrediction(NamedTuple):
    """An album's event, with the other columns of its row in `ALBUM_EVENTS`."""

    event: str
    confidence: float
    best_guess: str | None
    runner_up: str | None
    family: str | None
    family_confidence: float | None
    suggested_event: str | None = None
    """The event that corrections of similar albums propose instead."""
    replaced_event: str | None = None
    """The event that it would have without corrections of similar albums, if that differs."""


def build_prediction(
    probabilities: Mapping[str, float],
    has_event: bool,
    families: Mapping[str, str | None],
    user_label: UserLabel,
) -> AlbumPrediction:
    """Return an album's prediction from its event `probabilities` and the user's label.

    `has_event` is False if `unknown` is more probable than the best event.
    """
    ranked_events = sorted(probabilities, key=lambda event: -probabilities[event])
    allowed = [event for event in ranked_events if event not in user_label.denied]
    best, runner_up, *_ = *dict.fromkeys([*(user_label.labels or []), *allowed[:2]]), None, None
    if best is None or user_label.labels == []:
        return AlbumPrediction(UNKNOWN, 0, best, runner_up, None, None)
    if user_label.labels:
        family = families.get(best)
        return AlbumPrediction(best, 1, best, runner_up, family, 1 if family else None)

    if best != ranked_events[0]:
        has_event = has_event and probabilities[best] >= max(
            1 - sum(probabilities.values()), MIN_SECOND_CHOICE_PROBABILITY
        )
    family_probabilities: dict[str, float] = defaultdict(float)
    for event in allowed:
        if family := families.get(event):
            family_probabilities[family] += probabilities[event]
    confident_families = (
        family
        for family, probability in family_probabilities.items()
        if probability > MIN_FAMILY_PROBABILITY
    )
    family = families.get(best) if has_event else next(confident_families, None)
    family_confidence = min(family_probabilities[family], 1) if family else None
    event = best if has_event else UNKNOWN
    return AlbumPrediction(event, probabilities[best], best, runner_up, family, family_confidence)


def load_recogniser(
    model: Path | None,
    vocabulary: Vocabulary,
    background: Sequence[str],
    prompts: PromptVectors,
    backbone: Backbone,
) -> Recogniser:
    """Load the trained `model`, or else build a classifier from the events' descriptions."""
    if model:
        return load_model(model)
    return TextClassifier.from_prompts(vocabulary, background, prompts, backbone.image_space)


def classify_albums(
    albums: AlbumIndex,
    recogniser: Recogniser,
    corrections: pa.Table,
    *,
    words: Mapping[str, AlbumText],
    details: Mapping[str, Event],
    backbone: Backbone,
    store: Path,
    min_evidence: float,
) -> tuple[pa.Table, pa.Table]:
    """Return each album's event and cover, and each photo's importance and highlight rank."""
    classifier = AlbumClassifier(recogniser, details, backbone, store, min_evidence)
    return classifier.classify(albums, words, corrections)


class _AlbumEntry(NamedTuple):
    """The values computed from a single album, independently of other albums' corrections."""

    scores: EventScores
    words: AlbumText | None
    weight: float
    features: dict[Hashable, Floats]


@dataclass(frozen=True)
class AlbumClassifier:
    """Predicts albums' events, and caches each album's scores across corrections."""

    recogniser: Recogniser
    details: Mapping[str, Event]
    backbone: Backbone
    store: Path
    min_evidence: float
    cache: Mapping[str, _AlbumEntry] = field(default_factory=dict)

    def classify(
        self, albums: AlbumIndex, words: Mapping[str, AlbumText], corrections: pa.Table
    ) -> tuple[pa.Table, pa.Table]:
        """Return the tables `ALBUM_EVENTS` and `IMPORTANCE` for `albums`, the whole library."""
        scored = self.with_albums(albums, words)
        predictions = scored.predict(albums.names, corrections, albums.select_albums)
        importance = scored.compute_importance(albums, predictions, get_chosen_covers(corrections))
        del scored  # Its logits are freed before the embeddings are read.
        embeddings = FeatureStore(self.store, self.backbone.image_space)
        return build_result_tables(albums, predictions, importance, embeddings)

    def with_albums(self, albums: AlbumIndex, words: Mapping[str, AlbumText]) -> Self:
        """Return a copy whose cache has new entries for `albums`."""
        if not albums.names:
            return self
        event_scores = self.recogniser.score_albums(albums, self.store, self.min_evidence)
        weights = compute_album_weights(albums.split_by_album(to_seconds(albums.photos["taken"])))
        entries = {
            name: _AlbumEntry(scores, words.get(name), weight, {})
            for name, scores, weight in zip(albums.names, event_scores, weights, strict=True)
        }
        return replace(self, cache={**self.cache, **entries})

    def predict(
        self, names: list[str], corrections: pa.Table, select_albums: AlbumSelector
    ) -> dict[str, AlbumPrediction]:
        """Return the prediction for each of the albums `names`, which are the whole library.

        A correction changes another album only where `propose_events` allows it. Any other
        proposal becomes that album's `suggested_event`.
        """
        known_events, entries = self.recogniser.events, [self.cache[name] for name in names]
        user_labels = UserLabels.from_corrections(corrections, EVENT, known_events)
        labels = [user_labels.albums.get(name, UserLabel()) for name in names]
        corrected_events = {event for label in labels for event in label.labels or []}
        events = [*known_events, *sorted(corrected_events - {*known_events})]
        families = {
            name: details["family"]
            for name, details in _select_details(events, self.details).items()
        }

        def predict_album(index: int, probabilities: Floats) -> AlbumPrediction:
            scores = entries[index].scores
            is_unchanged = np.array_equal(probabilities, scores.probabilities)
            has_event = scores.has_event if is_unchanged else has_likely_event(probabilities)
            by_event = dict(zip(events, probabilities.tolist(), strict=False))
            return build_prediction(by_event, has_event, families, labels[index])

        from_photos = np.array([album.scores.probabilities for album in entries]).reshape(
            -1, len(known_events)
        )
        independent_probabilities = self._apply_text_odds(from_photos, known_events, names)
        predictions = {
            name: predict_album(index, independent_probabilities[index])
            for index, name in enumerate(names)
        }
        if not corrected_events:
            return predictions

        padding = (0, 0), (0, len(events) - len(known_events))
        proposals = propose_events(
            np.pad(from_photos, padding),
            events,
            labels,
            known_events=known_events,
            load_mean_embeddings=lambda: self.get_mean_embeddings(names, select_albums),
            score_names=lambda new_events, rows: self._score_names(
                new_events, [names[row] for row in rows], select_albums
            ),
        )
        proposed = self._apply_text_odds(proposals.probabilities, events, names)
        is_changed = ~np.isclose(proposed, np.pad(independent_probabilities, padding)).all(axis=1)
        for index in np.flatnonzero(is_changed).tolist():
            current, proposal = predictions[names[index]], predict_album(index, proposed[index])
            if proposal.event == current.event or proposal.event not in corrected_events:
                continue
            if proposal.event == proposals.automatic_events.get(index):
                predictions[names[index]] = proposal._replace(replaced_event=current.event)
            else:
                predictions[names[index]] = current._replace(suggested_event=proposal.event)
        return predictions

    def _apply_text_odds(
        self, probabilities: Floats, events: list[str], names: list[str]
    ) -> Floats:
        entries = [self.cache[name] for name in names]
        has_words = any(album.words for album in entries)
        if not (has_words and (weight := self.recogniser.scoring.words_weight)):
            return probabilities
        weighted = probabilities * np.array([album.weight for album in entries])[:, None]
        return apply_word_odds(weighted, weight * self._compute_text_odds(events, names))

    def compute_importance(
        self,
        albums: AlbumIndex,
        predictions: Mapping[str, AlbumPrediction],
        covers: Mapping[str, str],
    ) -> Floats:
        """Return each photo's importance for its album's event, after ratings and `covers`."""
        importance = compute_importance(
            albums,
            [self.cache[name].scores for name in albums.names],
            [predictions[name].best_guess for name in albums.names],
            self.recogniser.events,
            backbone=self.backbone,
            store=self.store,
        )
        return apply_covers(albums, apply_ratings(albums, importance), covers)

    def get_mean_embeddings(self, names: list[str], select_albums: AlbumSelector) -> Floats:
        """Return the unit mean embedding of each of the albums `names`."""
        embeddings = FeatureStore(self.store, self.backbone.image_space)
        return self._get_cached_rows(
            "mean",
            names,
            lambda missing_names: compute_mean_embeddings(select_albums(missing_names), embeddings),
        )

    def _compute_text_odds(self, events: list[str], names: list[str]) -> Floats:
        def compute_rows(missing_names: list[str]) -> Floats:
            words = [self.cache[name].words or AlbumText() for name in missing_names]
            return compute_text_odds(words, events, self.details, self.backbone)

        return self._get_cached_rows(("words", frozenset(events)), names, compute_rows)

    def _score_names(
        self, new_events: list[str], names: list[str], select_albums: AlbumSelector
    ) -> Floats:
        """Return the probabilities (albums, new events) if the vocabulary had `new_events`."""

        def compute_rows(missing_names: list[str]) -> Floats:
            vocabulary = {name: details["descriptions"] for name, details in self.details.items()}
            classifier = TextClassifier.encode(
                {name: [] for name in new_events} | vocabulary, self.backbone
            )
            event_scores = classifier.score_albums(
                select_albums(missing_names), self.store, self.min_evidence
            )
            return np.array([scores.probabilities[: len(new_events)] for scores in event_scores])

        return self._get_cached_rows(("names", *new_events), names, compute_rows)

    def _get_cached_rows(
        self, key: Hashable, names: list[str], compute_rows: Callable[[list[str]], Floats]
    ) -> Floats:
        """Return a row for each album; `compute_rows` gets those not cached under `key`."""
        if missing_names := [name for name in names if key not in self.cache[name].features]:
            for name, row in zip(missing_names, compute_rows(missing_names), strict=True):
                self.cache[name].features[key] = row
        return np.array([self.cache[name].features[key] for name in names])


def build_result_tables(
    albums: AlbumIndex,
    predictions: Mapping[str, AlbumPrediction],
    importance: Floats,
    embeddings: FeatureStore,
) -> tuple[pa.Table, pa.Table]:
    """Return the tables `ALBUM_EVENTS`, with each album's cover, and `IMPORTANCE`."""
    rows, paths = [], albums.photos["path"]
    for name, start, album_importance in zip(
        albums.names, albums.starts, albums.split_by_album(importance), strict=True
    ):
        cover = paths[start + album_importance.argmax()].as_py()
        rows.append({"album": name, "cover": cover, **predictions[name]._asdict()})
    ranks = rank_highlights(albums, importance, embeddings)
    return pa.Table.from_pylist(rows, ALBUM_EVENTS), _build_importance_table(
        albums, importance, ranks
    )


def compute_album_weights(times: Iterable[Floats]) -> Floats:
    """Return the weight of each album's photos as evidence, from their capture `times`."""
    return np.where([is_scattered(seconds) for seconds in times], SCATTERED_ALBUM_WEIGHT, 1)


def collect_album_texts(
    grouped: pa.Table, corrections: pa.Table, root_name: str | None
) -> dict[str, AlbumText]:
    """Return the owner's text by album, with `root_name` as the name of the album `.`."""
    words = extract_album_texts(grouped, corrections)
    if root_name and "." in words and not words["."].name:
        words["."] = words["."]._replace(name=" / ".join(get_named_components(root_name)))
    return words


def compute_text_odds(
    words: Sequence[AlbumText], events: list[str], details: Mapping[str, Event], backbone: Backbone
) -> Floats:
    """Return the `compute_word_odds` of `words` for `events`, with the aliases in `details`."""
    event_details = _select_details(events, details)
    aliases = {
        name: event_details[name]["aliases"] if name in event_details else [] for name in events
    }
    return compute_word_odds(
        words, aliases, lambda texts: encode_prompts(backbone, texts).select_vectors(texts)
    )


def _select_details(events: list[str], details: Mapping[str, Event]) -> dict[str, Event]:
    by_key = {normalise_label(name): event for name, event in details.items()}
    return {
        name: by_key[normalise_label(name)] for name in events if normalise_label(name) in by_key
    }


def _build_importance_table(albums: AlbumIndex, importance: Floats, ranks: Indices) -> pa.Table:
    """Return a row for each file. A copy has its original's importance, and is no highlight."""
    originals = find_original_rows(albums.photos, albums.files)
    is_copy = np.asarray(pc.not_equal(albums.files["path"], albums.photos["path"].take(originals)))
    highlights = pa.array(ranks[originals], mask=is_copy | (ranks[originals] == 0))
    columns = [albums.files["path"], albums.files["album"], importance[originals], highlights]
    order = [("album", "ascending"), ("path", "ascending")]
    return pa.table(columns, schema=IMPORTANCE).sort_by(order)
