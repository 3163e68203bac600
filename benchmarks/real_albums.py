"""Measure recognition on real albums, from their stored embeddings.

DATA holds `real_albums/`, as docs/benchmarks.md describes.
"""

import argparse
import csv
import math
import tempfile
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from sklearn.model_selection import GroupKFold

from albumevents.config import BACKBONE, Settings
from albumevents.features.fetch import fetch_backbone
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore, create_store_table
from albumevents.recognition import word_evidence
from albumevents.recognition.album_index import AlbumIndex, compute_mean_embeddings
from albumevents.recognition.album_text import AlbumText, extract_album_texts
from albumevents.recognition.correction_propagation import compute_similarities
from albumevents.recognition.feasts import compute_calendar_odds
from albumevents.recognition.recognise import classify_albums
from albumevents.recognition.scoring import Scoring
from albumevents.recognition.vocabulary import load_events, load_vocabulary
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.research.training.corpus import Corpus
from albumevents.research.training.refined_model import Refiner
from albumevents.storage.arrays import sigmoid, softmax
from albumevents.storage.tables import CATALOG, CORRECTIONS

DEFAULTS, FOLD_COUNT, PAIRS_PER_EVENT = Settings(), 5, 6
EVENTS, VOCABULARY = load_events("everyday"), load_vocabulary("everyday")
ALIASES = {name: event["aliases"] for name, event in EVENTS.items()}


class RealAlbums:
    """The real albums as a catalog and store; each is a directory `<index>/<album name>`."""

    def __init__(self, data, store):
        with (data / "albums.csv").open(encoding="utf-8") as file:
            self.album_rows = list(csv.DictReader(file))
        self.true_events = [row["event"].split("|") for row in self.album_rows]
        self.owners = np.array([row["owner"] for row in self.album_rows])
        directories = {
            row["album"]: f"{index:03}/{row['name']}" for index, row in enumerate(self.album_rows)
        }
        table = pq.read_table(data / "embeddings.parquet")
        photos = [
            {"album": directories[album], "path": f"{directories[album]}/{index:04}.jpg"}
            | {"photo_hash": str(index), "taken": table["taken"][index].as_py()}
            for index, album in enumerate(table["album"].to_pylist())
        ]
        self.catalog = pa.Table.from_pylist(photos, CATALOG)
        self.albums = AlbumIndex.from_catalog(self.catalog)
        self.album_texts = extract_album_texts(self.catalog, CORRECTIONS.empty_table())
        self.store, self.backbone = store, fetch_backbone(BACKBONE)
        self.features = FeatureStore(store, self.backbone.image_space)
        with self.features.create_writer("given") as writer:
            keys = [photo["photo_hash"] for photo in photos]
            writer.add(create_store_table(keys, table["embedding"].combine_chunks()))
        self.text_classifier = TextClassifier.encode(VOCABULARY, self.backbone)

    def encode_texts(self, texts):
        return encode_prompts(self.backbone, texts).select_vectors(texts)

    def predict_events(self, model=None, *, use_names=False, corrected_events=None, albums=None):
        """Return a row for each album. `corrected_events` maps album indices to events."""
        albums, model = albums or self.albums, model or self.text_classifier
        row = {"field": "event", "found": True, "negate": False}
        corrections = [
            {**row, "album": albums.names[index], "value": event}
            for index, event in (corrected_events or {}).items()
        ]
        return classify_albums(
            albums,
            model,
            pa.Table.from_pylist(corrections, CORRECTIONS),
            words=self.album_texts if use_names else {},
            details={name: EVENTS[name] for name in model.events},
            backbone=self.backbone,
            store=self.store,
            min_evidence=DEFAULTS.min_evidence,
        )[0].to_pylist()

    def check_predictions(self, predictions, column="event"):
        """Return a mask of the `predictions` whose `column` is one of the album's true events."""
        return np.array(
            [
                row[column] in events
                for row, events in zip(predictions, self.true_events, strict=True)
            ]
        )


def print_metrics(
    title, library, predictions, min_confidence=DEFAULTS.sidecar_min_confidence, *, show_bins=False
):
    """Print accuracy, the precision of tags from `min_confidence`, and calibration error."""
    is_correct, is_best_correct = (
        library.check_predictions(predictions),
        library.check_predictions(predictions, "best_guess"),
    )
    is_named = np.array([row["event"] != "unknown" for row in predictions])
    confidence = np.array([row["confidence"] for row in predictions])
    is_tagged, event_count = (
        is_named & (confidence >= min_confidence),
        sum(events != ["unknown"] for events in library.true_events),
    )
    bin_masks = [is_named & (np.minimum(confidence * 5 // 1, 4) == index) for index in range(5)]
    error = sum(abs((is_correct - confidence)[mask].sum()) for mask in bin_masks) / is_named.sum()
    print(
        f"{title}: {is_correct.sum()} of {len(is_correct)} ({is_correct.mean():.3f});"
        f" best guess {is_best_correct.sum()}"
        f" of {event_count}; tagged from {min_confidence}:"
        f" {is_correct[is_tagged].sum()} of {is_tagged.sum()} right"
        f" ({is_correct[is_tagged].mean():.3f}), {is_tagged.mean():.2f} of all;"
        f" calibration error {error:.3f}"
    )
    for mask in bin_masks if show_bins else []:
        if mask.any():
            print(
                f"  confidence {confidence[mask].mean():.2f}:"
                f" {is_correct[mask].sum()} of {mask.sum()}"
            )


def to_prediction_rows(predictions):
    return [
        {
            "event": best_event if has_evidence else "unknown",
            "best_guess": best_event,
            "confidence": confidence,
        }
        for best_event, has_evidence, confidence in predictions
    ]


def evaluate_baseline(library):
    """Evaluate the mean of the model's probabilities for the event names, without `unknown`."""
    prompts = encode_prompts(library.backbone, [f"a photo of {name}." for name in VOCABULARY])
    cosines = library.features.read_vectors(library.albums.hashes) @ prompts.vectors.T
    logits = prompts.scale * cosines + prompts.bias
    for title, probabilities in (("softmax", softmax(logits)), ("sigmoid", sigmoid(logits))):
        means = library.albums.split_by_album(probabilities).compute_means()
        predictions = [
            (list(VOCABULARY)[mean.argmax()], True, mean.max() / mean.sum()) for mean in means
        ]
        print_metrics(f"The model used plainly, {title}", library, to_prediction_rows(predictions))


def evaluate_defaults(library):
    for title, use_names in (("Photos and dates", False), ("With the owners' names", True)):
        print_metrics(
            title,
            library,
            predictions := library.predict_events(use_names=use_names),
            show_bins=True,
        )
        family_matches = [
            row["family"] in [EVENTS[event]["family"] for event in true_events if event in EVENTS]
            for row, true_events in zip(predictions, library.true_events, strict=True)
            if (row["family_confidence"] or 0) >= DEFAULTS.sidecar_min_confidence
        ]
        print(f"  sure families: {sum(family_matches)} of {len(family_matches)} right")
    random = np.random.default_rng(0)
    for size in (1, 3, 6):
        spans = zip(library.albums.starts, library.albums.sizes, strict=True)
        sample_rows = np.concatenate(
            [start + random.permutation(count)[:size] for start, count in spans]
        )
        sampled_albums = AlbumIndex.from_catalog(library.albums.photos.take(sample_rows))
        print_metrics(
            f"{size} random photos of each", library, library.predict_events(albums=sampled_albums)
        )


def cross_validate_constants(library):
    """Choose the scoring constants by log loss on the other owners, with a fixed vocabulary."""
    albums, events = library.albums, [*VOCABULARY, "unknown"]
    logits = library.features.read_vectors(albums.hashes, library.text_classifier.compute_logits)
    calendar = compute_calendar_odds(events[:-1], albums.photos["taken"].to_numpy(), albums.starts)
    targets = np.array(
        [[event in candidate for event in events] for candidate in library.true_events]
    )
    photo_candidates = []
    for temperature, sharpness, threshold in product((1, 2, 4, 6), (1, 1.5, 2.35, 3.5), (3, 6, 12)):
        scoring = Scoring(temperature, sharpness)
        totals = np.add.reduceat(scoring.compute_votes(logits), albums.starts)
        photo_candidates.append(
            scoring.compute_probabilities(totals, albums.sizes, threshold / 1000, calendar)
        )
    text_candidates, album_texts = [], [library.album_texts[name] for name in albums.names]
    for threshold, slope in product((0.15, 0.25, 0.35), (15, 30, 45)):
        with patch.multiple(word_evidence, MIN_MATCH=threshold, SLOPE=slope):
            odds = word_evidence.compute_word_odds(album_texts, ALIASES, library.encode_texts)
        text_candidates += [
            word_evidence.apply_word_odds(probabilities, odds) for probabilities in photo_candidates
        ]
    for title, probabilities in (
        ("photos and dates", photo_candidates),
        ("with names", text_candidates),
    ):
        candidates = np.dstack([probabilities, 1 - np.sum(probabilities, axis=2)])
        losses = -np.log((candidates * targets).sum(axis=2) + 1e-12)
        predictions = []
        for album, owner in enumerate(library.owners):
            labels = candidates[losses[:, library.owners != owner].sum(axis=1).argmin(), album]
            predictions.append(
                (events[labels[:-1].argmax()], labels[:-1].max() >= labels[-1], labels[:-1].max())
            )
        print_metrics(f"One owner left out, {title}", library, to_prediction_rows(predictions))


def evaluate_album_names(library):
    """Count the names in album_names.yaml that override a visual prediction of `meal out`."""
    names = yaml.safe_load(Path(__file__).with_name("album_names.yaml").read_bytes())
    pairs = [(event, name) for event, event_names in names.items() for name in event_names]
    odds = word_evidence.compute_word_odds(
        [AlbumText(name) for _, name in pairs], ALIASES, library.encode_texts
    )
    events, true_events = (
        np.array([*VOCABULARY, "unknown"]),
        np.array([event for event, _ in pairs]),
    )
    for confidence in (0.95, 0.6):
        visual_probabilities = np.tile(confidence * (events[:-1] == "meal out"), (len(pairs), 1))
        probabilities = word_evidence.apply_word_odds(visual_probabilities, odds)
        predicted = events[np.c_[probabilities, 1 - probabilities.sum(axis=1)].argmax(axis=1)]
        has_event = ~np.isin(true_events, ["none", "ambiguous"])
        print(
            f"Names over a dinner of confidence {confidence}:"
            f" {(predicted == true_events).sum()} of {has_event.sum()} give their event"
        )
        for kind in ("none", "ambiguous"):
            rows = np.flatnonzero((true_events == kind) & (predicted != "meal out"))
            print(
                f"  {kind}, of {(true_events == kind).sum()}:"
                f" {[pairs[i][1] for i in rows]} overrule"
            )


def evaluate_corrections(library):
    """Give two albums their event, or none, and count the effects on the other albums."""
    random, counts = np.random.default_rng(0), defaultdict(list)
    for event, pairs in list_album_pairs(library).items():
        other_events = {name: texts for name, texts in VOCABULARY.items() if name != event}
        reduced_classifier = TextClassifier.encode(other_events, library.backbone)
        trials = {"no event": (library.text_classifier, "none")}
        if event != "unknown":
            trials = {
                "an event of the vocabulary": (library.text_classifier, event),
                "a new event, with a meaningless name": (reduced_classifier, "ours"),
                "a new event, with its name": (reduced_classifier, event),
            }
        for kind, (model, name) in trials.items():
            before = library.predict_events(model)
            for pair in random.permutation(pairs)[:PAIRS_PER_EVENT].tolist():
                after = library.predict_events(model, corrected_events=dict.fromkeys(pair, name))
                for index in set(range(len(after))) - set(pair):
                    is_correct = event in library.true_events[index]
                    if after[index]["suggested_event"]:
                        counts[kind, "suggested"].append(is_correct)
                    elif after[index] != before[index]:
                        counts[kind, "changed"].append(is_correct)
    for kind in dict.fromkeys(["no event", *(kind for kind, _ in counts)]):
        effects = {effect: counts[kind, effect] for effect in ("changed", "suggested")}
        print(
            f"Corrections to {kind}:", *(f" {k} {sum(v)} of {len(v)}" for k, v in effects.items())
        )


def cross_validate_threshold(library):
    """Cross-validate `MIN_AUTOMATIC_SIMILARITY` by the owner of the album that would change.

    Every pair of an event's albums is corrected, in the whole library and, if both have one owner,
    in that owner's. Each fold takes the lowest threshold without an error on the other owners.
    """
    means, predictions, trials = (
        compute_mean_embeddings(library.albums, library.features),
        library.predict_events(),
        [],
    )
    all_rows = np.arange(len(means))
    for event, pairs in list_album_pairs(library).items():
        for pair in pairs if event != "unknown" else []:
            owner_rows = np.flatnonzero(library.owners == library.owners[pair[0]])
            for indices in [all_rows, *([owner_rows] if pair[1] in owner_rows else [])]:
                examples = {event: indices.searchsorted(pair)}
                similarities = compute_similarities(means[indices], examples)[event]
                trials += [
                    (
                        similarity,
                        library.owners[i],
                        event in library.true_events[i],
                        predictions[i]["event"] != event,
                    )
                    for i, similarity in zip(indices, similarities, strict=True)
                    if i not in pair
                ]
    similarity, owners, is_correct, is_different = map(np.array, zip(*trials, strict=True))
    for kind, is_change in (("a new event", True), ("an event of the vocabulary", is_different)):
        thresholds, results = Counter(), []
        for owner in np.unique(owners):
            max_incorrect = similarity[is_change & ~is_correct & (owners != owner)].max()
            thresholds[threshold := math.ceil(max_incorrect * 20) / 20] += 1
            results += is_correct[
                is_change & (owners == owner) & (similarity >= threshold)
            ].tolist()
        print(f"Held out, {kind}: {sum(results)} of {len(results)} right; {dict(thresholds)}")


def list_album_pairs(library):
    """Return all pairs of album indices with the same first label, by that label."""
    indices = defaultdict(list)
    for index, labels in enumerate(library.true_events):
        indices[labels[0]].append(index)
    return {event: list(combinations(rows, 2)) for event, rows in indices.items() if len(rows) > 1}


def evaluate_trained_model(library):
    """Cross-validate the refined model by owner, on the events with three training albums."""
    results = {"among its own events": {}, "with the rest of everyday": {}}
    for train_indices, test_indices in GroupKFold(FOLD_COUNT).split(
        library.owners, groups=library.owners
    ):
        counts = Counter(library.true_events[album][0] for album in train_indices)
        events = sorted(
            event for event, count in counts.items() if count >= 3 and event != "unknown"
        )
        labels = np.array(
            [[event in album_events for event in events] for album_events in library.true_events]
        )
        labels[test_indices] = False
        splits = np.where(labels.any(axis=1), "train", "test").tolist()
        groups = np.unique(library.owners, return_inverse=True)[1]
        corpus = Corpus(library.albums, events, labels, splits, groups, [])
        prior, other_events = (
            TextClassifier.encode({name: VOCABULARY[name] for name in names}, library.backbone)
            for names in (events, [name for name in VOCABULARY if name not in events])
        )
        refiner = Refiner(corpus, prior, store=library.store, seed=0)
        model, record = refiner.train(corpus.training_indices)
        closed_predictions, prior_predictions = (
            library.predict_events(model),
            library.predict_events(prior),
        )
        open_predictions = library.predict_events(
            replace(model, untrained=other_events, examples=refiner.compute_example_embeddings())
        )
        results["with the rest of everyday"] |= {
            album: open_predictions[album] for album in test_indices
        }
        results["among its own events"] |= {
            album: [
                predictions[album]["event"] in library.true_events[album]
                for predictions in (closed_predictions, prior_predictions)
            ]
            for album in test_indices
            if set(library.true_events[album]) & {*events, "unknown"}
        }
        print(f"  {len(events)} events, {record['albums']} albums: {record['chosen']}")
    closed_results, open_predictions = results.values()
    correct_count, untrained_count = np.sum(list(closed_results.values()), axis=0)
    print(
        f"Trained, among its own events: {correct_count} of {len(closed_results)};"
        f" without training {untrained_count}"
    )
    print_metrics(
        "Trained, with the rest of everyday",
        library,
        [open_predictions[n] for n in sorted(open_predictions)],
    )


EVALUATIONS = [
    evaluate_baseline,
    evaluate_defaults,
    cross_validate_constants,
    evaluate_album_names,
    evaluate_corrections,
    cross_validate_threshold,
    evaluate_trained_model,
]


def main():
    parts = {part.__name__: part for part in EVALUATIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as store:
        library = RealAlbums(options.data / "real_albums", Path(store))
        for name in options.only:
            parts[name](library)


if __name__ == "__main__":
    main()
