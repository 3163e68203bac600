"""Evaluate photo events on directories that mix real albums, from stored embeddings."""

import argparse
import csv
import tempfile
from collections import defaultdict
from itertools import compress
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from albumevents.config import BACKBONE, PRESETS, load_settings
from albumevents.features.fetch import fetch_backbone
from albumevents.features.prompts import encode_prompts
from albumevents.features.store import FeatureStore, create_store_table
from albumevents.photo_labels.annotate import propagate_labels
from albumevents.photo_labels.classifiers import score_photos
from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.links import link_photos
from albumevents.photo_labels.texts import list_text_prompts, load_texts
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.recognise import classify_albums, load_recogniser
from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.storage.tables import CATALOG, CORRECTIONS

# Albums per directory, and the maximum photos per album. No album has more than 30.
SHAPES = [(1, 4), (1, 30), (2, 8), (2, 30), (4, 4), (4, 8), (4, 16), (4, 30), (8, 8), (8, 30)]
SHAPES += [(4, 1), (16, 1), (48, 1)]  # Directories of unrelated single photos.
NO_CORRECTIONS = CORRECTIONS.empty_table()


class MixedLibrary:
    """Directories of photos with known embeddings, labelled by the workflow's stages."""

    def __init__(self, photos, store):
        self.backbone, self.store = fetch_backbone(BACKBONE), store
        self.texts = load_texts(load_vocabulary("everyday"), None)
        self.prompts = encode_prompts(self.backbone, list_text_prompts(self.texts))
        self.settings = load_settings({"photos": store.parent})
        self.catalog = pa.Table.from_pylist(photos, CATALOG)
        with FeatureStore(store, self.backbone.image_space).create_writer("given") as writer:
            vectors = np.array([photo["embedding"] for photo in photos], np.float16)
            values = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            writer.add(create_store_table(self.catalog["photo_hash"].to_pylist(), values))
        graph_settings = {key: PRESETS["default"][key] for key in ("cues", "neighbours")}
        self.links = link_photos(self.catalog, self.backbone, store=store, **graph_settings)
        self.scores = score_photos(
            self.catalog, self.prompts, self.backbone, {}, texts=self.texts, model=None, store=store
        )
        self.albums = self.recognise_albums(self.catalog)

    def recognise_albums(self, catalog):
        texts = self.texts
        return classify_albums(
            AlbumIndex.from_catalog(catalog),
            load_recogniser(None, texts["events"], texts["no_event"], self.prompts, self.backbone),
            NO_CORRECTIONS,
            words={},
            details={},
            backbone=self.backbone,
            store=self.store,
            min_evidence=self.settings.min_evidence,
        )[0]

    def label_photos(self, corrections=NO_CORRECTIONS):
        inputs = self.catalog, self.links, self.scores, corrections, self.albums, None
        return propagate_labels(
            *inputs, propagation="anchored", min_evidence=self.settings.min_evidence
        )[0].to_pydict()

    def predict_per_photo(self):
        scores, collections = self.scores["event"], Collections.from_catalog(self.catalog)
        class_indices = scores.logits[collections.find_rows(self.catalog), :-1].argmax(axis=1)
        return [scores.classes[index] for index in class_indices]

    def predict_per_album(self, albums, column):
        """Return `column` of each photo's album prediction, with `albums` as the assignment."""
        catalog = self.catalog.drop_columns("album").append_column("album", pa.array(albums))
        table = self.recognise_albums(catalog).to_pydict()
        predictions = dict(zip(table["album"], table[column], strict=True))
        return [predictions[album] for album in albums]


def read_albums(data, owners):
    """Return the albums of the odd-indexed owners for `reporting`, else of the even ones."""
    albums = list(csv.DictReader((data / "albums.csv").read_text().splitlines()))
    selected_owners = sorted({album["owner"] for album in albums})[owners == "reporting" :: 2]
    table, photos = pq.read_table(data / "embeddings.parquet"), defaultdict(list)
    vectors = table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    for photo, vector in zip(table.select(["album", "taken"]).to_pylist(), vectors, strict=True):
        photos[photo["album"]].append({**photo, "embedding": vector})
    return [
        {"events": album["event"].split("|"), "photos": photos[album["album"]]}
        for album in albums
        if album["owner"] in selected_owners
    ]


def create_mixtures(albums, count, size, mixture_count, keep_times):
    """Return photos of `mixture_count` directories of `count` albums of up to `size` photos."""
    random, photos = np.random.default_rng([count, size]), []
    album_samples = [random.choice(len(albums), count, replace=False) for _ in range(mixture_count)]
    for directory_index, album_indices in enumerate(
        np.c_[: len(albums)] if count == 1 else album_samples
    ):
        for album_index in album_indices:
            album = albums[album_index]
            for photo_index in random.permutation(len(album["photos"]))[:size]:
                key, photo = random.bytes(16).hex(), album["photos"][photo_index]
                photos.append(
                    {**photo, "path": f"{key}.jpg", "photo_hash": key, "events": album["events"]}
                    | {
                        "album": f"f{directory_index}",
                        "source": f"f{directory_index}-{album_index}",
                    }
                    | ({} if keep_times else {"taken": None})
                )
    return photos


def create_corrections(photos, is_correct):
    """Return corrections for the first three incorrect photos of each directory, by path."""
    incorrect = defaultdict(list)
    for photo in sorted(compress(photos, ~is_correct), key=itemgetter("path")):
        incorrect[photo["album"]].append(photo)
    correction_rows = [
        {"photo_hash": photo["photo_hash"], "field": "event", "value": photo["events"][0]}
        | {"applies_to": "photo", "negate": False, "found": True}
        for directory_photos in incorrect.values()
        for photo in directory_photos[:3]
    ]
    return pa.Table.from_pylist(correction_rows, CORRECTIONS)


def evaluate_mixtures(photos, store):
    """Return accuracy by method, and whether each propagated correction is correct."""

    def check_events(events):
        return np.array(
            [event in photo["events"] for event, photo in zip(events, photos, strict=True)]
        )

    library = MixedLibrary(photos, store)
    labels = library.label_photos()
    is_correct, confidence = check_events(labels["event"]), np.array(labels["event_confidence"])
    is_tagged = np.array(labels["event"]) != "unknown"
    is_tagged &= confidence >= library.settings.sidecar_min_confidence
    corrections = create_corrections(photos, is_correct)
    corrected = library.label_photos(corrections)["event"]
    is_changed = np.array(corrected) != np.array(labels["event"])
    is_changed &= ~np.isin(library.catalog["photo_hash"], corrections["photo_hash"])
    predictions = {
        "alone": library.predict_per_photo(),
        "directory": library.predict_per_album([photo["album"] for photo in photos], "best_guess"),
        "ours": labels["event"],
        "ceiling": library.predict_per_album([photo["source"] for photo in photos], "event"),
        "3 fixed": corrected,
    }
    accuracies = {name: check_events(events).mean() for name, events in predictions.items()}
    accuracies |= {"tagged": is_tagged.mean(), "of those": is_correct[is_tagged].mean()}
    return accuracies, check_events(corrected)[is_changed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--owners", choices=["choosing", "reporting"], default="choosing")
    parser.add_argument("--draws", type=int, default=100)
    parser.add_argument("--dated", action="store_true", help="keep the times that photos have")
    parser.add_argument("--unknown", action="store_true", help="also draw albums of no event")
    options = parser.parse_args()
    albums = read_albums(options.data / "real_albums", options.owners)
    albums = [album for album in albums if options.unknown or album["events"] != ["unknown"]]
    print(f"Photo accuracy, in directories drawn from {len(albums)} albums")
    propagated = []
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as temp_directory:
            photos = create_mixtures(albums, *shape, options.draws, options.dated)
            accuracies, is_correct = evaluate_mixtures(photos, Path(temp_directory) / "store")
        print("{} x {:2}".format(*shape), *(f"  {k} {v:.3f}" for k, v in accuracies.items()))
        propagated += is_correct.tolist()
    print(f"Other photos changed by the corrections: {sum(propagated)} of {len(propagated)} right")


if __name__ == "__main__":
    main()
