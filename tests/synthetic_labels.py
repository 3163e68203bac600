"""Libraries of synthetic embeddings and scores, for the tests of photo labels."""

import hashlib
from dataclasses import replace

import numpy as np
import pyarrow as pa

from albumevents.features.store import (
    FeatureSpace,
    FeatureStore,
    create_store_table,
    matrix_to_arrow,
)
from albumevents.photo_labels.annotate import Annotation
from albumevents.photo_labels.collections import Collections
from albumevents.photo_labels.links import find_links
from albumevents.photo_labels.scores import Scores
from albumevents.storage.tables import ALBUM_EVENTS, CATALOG, CORRECTIONS

MIN_EVIDENCE = 0.006
CLASSES = {"event": ["party", "hike", "wedding"], "scene": ["coast", "forest", "kitchen"]}


def create_embedding(name, spread, random):
    """Return an embedding. Two of one `name` have a cosine of about 0.85, and others about 0.5."""
    shared_component, class_component = (
        np.random.default_rng(list(seed.encode())).normal(size=256) / 16 for seed in ("all", name)
    )
    vector = 0.7 * shared_component + 0.6 * class_component + spread * random.normal(size=256) / 16
    return vector / np.linalg.norm(vector)


def create_photos(count, subjects, album="a", spread=0.4, **columns):
    """Return `count` photo rows. `event` and `scene` are mappings from class to probability."""
    return [{"looks": subjects, "album": album, "spread": spread, **columns} for _ in range(count)]


def create_annotation(
    store, library, albums=None, cues=("embedding", "time", "gps"), neighbours=10
):
    """Build labelling inputs. A photo's path is `<index>.jpg`; `content` seeds its embedding."""
    catalog, vectors, by_hash = [], {}, {}
    for index, photo in enumerate(library):
        content = str(photo.get("content", index))
        key = hashlib.sha256(content.encode()).hexdigest()
        random = np.random.default_rng(list(content.encode()))
        vectors[key], by_hash[key] = (
            create_embedding(photo["looks"], photo["spread"], random),
            photo,
        )
        catalog.append({**photo, "path": f"{index}.jpg", "photo_hash": key})
    space = FeatureSpace("made-up", {"photos": str(vectors)})
    with FeatureStore(store, space).create_writer("made up") as writer:
        writer.add(
            create_store_table(list(vectors), matrix_to_arrow(np.float32(list(vectors.values()))))
        )

    grouped_catalog = pa.Table.from_pylist(catalog, CATALOG)
    collections = Collections.from_catalog(grouped_catalog)
    ordered = [by_hash[key] for key in collections.hashes]
    blank = np.float32([photo.get("blank", 0) for photo in ordered])
    scores = {}
    for field, classes in CLASSES.items():
        probabilities = np.array(
            [[p.get(field, {}).get(c, 1e-3) for c in classes] for p in ordered]
        )
        logits = np.log(np.c_[probabilities, 1 - probabilities.sum(axis=1)], dtype=np.float32)
        scores[field] = Scores(classes, logits, blank)
    links = find_links(collections, store=store, embedding=space, cues=cues, neighbours=neighbours)
    events = create_album_events(collections, scores["event"], albums or {})
    return Annotation(
        grouped_catalog, collections, links, scores, CORRECTIONS.empty_table(), events
    )


def create_album_events(collections, scores, overrides):
    """Predict each album's event, unless `overrides` has its event and confidence."""
    table = []
    for span in collections.iterate_spans():
        album = collections.photos["album"][span.start].as_py()
        event_scores = scores.scoring.score_group(scores.logits[span], MIN_EVIDENCE)
        predicted = (
            scores.classes[event_scores.best] if event_scores.has_event else "unknown",
            event_scores.probabilities.max(),
        )
        event, confidence = overrides.get(album, predicted)
        table += [{"album": album, "event": event, "confidence": confidence}] * bool(album)
    return pa.Table.from_pylist(table, ALBUM_EVENTS)


def add_corrections(inputs, *corrections):
    """Return `inputs` with `corrections`: (photo index, applies_to, field, value[, negate])."""
    table = inputs.grouped.to_pylist()
    correction_rows = [
        {
            **table[index],
            "applies_to": applies_to,
            "field": field,
            "value": value,
            "negate": bool(negate),
        }
        | {"album": table[index]["album"] if applies_to == "album" else None, "found": True}
        for index, applies_to, field, value, *negate in corrections
    ]
    return replace(inputs, corrections=pa.Table.from_pylist(correction_rows, CORRECTIONS))


def compute_labels(inputs, propagation="anchored"):
    """Return the labels of `inputs` as a dictionary of columns."""
    return inputs.build_table(propagation=propagation, min_evidence=MIN_EVIDENCE).to_pydict()
