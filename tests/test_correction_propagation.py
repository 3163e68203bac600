"""How corrections of albums affect other albums, on synthetic embeddings."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from grouping_support import SPACE, create_photo_rows, create_vector_store, rows_to_catalog

from albumevents.corrections.user_labels import UserLabel
from albumevents.features.prompts import PromptVectors
from albumevents.outputs.summary import _describe_propagated_events
from albumevents.recognition import recognise, zero_shot
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.album_text import AlbumText
from albumevents.recognition.correction_propagation import propose_events
from albumevents.recognition.recognise import classify_albums
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.tables import CORRECTIONS

EVENTS, NEW_EVENT = ["party", "walk", "ours"], UserLabel(["ours"])
INITIAL_PROBABILITIES = [0.7, 0.2, 0]
AXES = np.eye(40)
PARTY, WALK, NO_EVENT, SUBJECT = AXES[:4]
CLASSIFIER = TextClassifier(SPACE, EVENTS[:2], [PARTY[None], WALK[None]], NO_EVENT[None], 20, None)


def find_proposals(labels, *, shared=1.0, spread=0.3, name_scores=None, count=12):
    """Return the changed probabilities by album index. The first three albums are similar."""
    axes = np.eye(2 * count + 1)
    means = normalize_vectors(
        shared * axes[-1] + axes[[0, 0, 0, *range(3, count)]] + spread * axes[count:-1]
    )
    probabilities, _ = propose_events(
        np.tile(INITIAL_PROBABILITIES, (count, 1)),
        EVENTS,
        [*labels, *[UserLabel()] * (count - len(labels))],
        known_events=EVENTS[:2],
        load_mean_embeddings=lambda: means,
        score_names=lambda _, rows: np.c_[name_scores or [0] * count][rows],
    )
    return {i: row for i, row in enumerate(probabilities.tolist()) if row != INITIAL_PROBABILITIES}


@pytest.mark.parametrize(("shared", "count"), [(0, 12), (1, 12), (5, 12), (1, 3)])
def test_propose_events_reaches_only_the_similar_album_in_any_library(shared, count):
    proposals = find_proposals([NEW_EVENT] * 2, shared=shared, count=count)
    assert list(proposals) == [2]
    assert proposals[2][2] > 0.9


@pytest.mark.parametrize(
    "labels",
    [
        [NEW_EVENT],
        [NEW_EVENT, UserLabel(["walk"])],
        [NEW_EVENT, NEW_EVENT, UserLabel(denied={"ours"})],
        [UserLabel([])] * 2,
    ],
)
def test_propose_events_ignores_one_example_a_denied_event_and_no_event(labels):
    assert not find_proposals(labels)


def test_propose_events_uses_a_name_only_if_it_fits_the_examples():
    assert not find_proposals([NEW_EVENT] * 2, spread=1.3)
    assert not find_proposals([NEW_EVENT] * 2, spread=1.3, name_scores=[0, 0] + [1] * 10)
    assert list(find_proposals([NEW_EVENT] * 2, spread=1.3, name_scores=[1] * 12)) == [2]


@pytest.fixture
def predict_events(tmp_path, monkeypatch):
    """Label a library of walks: `a`, `b` and `near` are almost identical, and `far` is similar."""
    monkeypatch.setattr(
        zero_shot,
        "encode_prompts",
        lambda _, texts: PromptVectors(texts, np.array([NO_EVENT] * len(texts)), 10, None),
    )
    subject_weights = {"a": 4, "b": 4, "near": 4, "far": 1} | dict.fromkeys("stuvwxyz", 0)
    photos, embeddings = [], {}
    for index, (name, weight) in enumerate(subject_weights.items()):
        for photo in create_photo_rows(f"2021-06-{index + 1:02} 12:00", 4, name):
            photos.append(photo)
            embeddings[photo["photo_hash"]] = normalize_vectors(
                WALK + weight * SUBJECT + AXES[4 + index]
            )
    create_vector_store(tmp_path, embeddings)

    def predict_albums(events_by_album, words=None):
        row = {"applies_to": "album", "field": "event", "found": True, "negate": False}
        rows = [row | {"album": name, "value": event} for name, event in events_by_album.items()]
        return classify_albums(
            AlbumIndex.from_catalog(rows_to_catalog(photos)),
            CLASSIFIER,
            pa.Table.from_pylist(rows, CORRECTIONS),
            words=words or {},
            details={},
            backbone=SimpleNamespace(image_space=SPACE),
            store=tmp_path,
            min_evidence=0.006,
        )[0]

    return predict_albums


def find_differences(before, after):
    """Return the changed columns, without confidences and guesses, of the uncorrected albums."""
    columns = ["event", "suggested_event", "replaced_event"]
    return {
        new_row["album"]: {
            column: new_row[column] for column in columns if new_row[column] != old_row[column]
        }
        for old_row, new_row in zip(before.to_pylist(), after.to_pylist(), strict=True)
        if new_row != old_row and new_row["album"] not in ("a", "b")
    }


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("none", {}),
        ("walk", {}),
        ("party", {"near": {"suggested_event": "party"}, "far": {"suggested_event": "party"}}),
        (
            "ours",
            {
                "near": {"event": "ours", "replaced_event": "walk"},
                "far": {"suggested_event": "ours"},
            },
        ),
    ],
)
def test_correction_propagates_only_new_event_to_similar_album(predict_events, event, expected):
    assert (
        find_differences(predict_events({}), predict_events({"a": event, "b": event})) == expected
    )


def test_new_event_in_another_albums_name_is_only_suggested(predict_events, monkeypatch):
    def compute_word_odds(words, events, *_):
        return 6.5 * np.array([[[text.name == event for event in events]] * 2 for text in words])

    monkeypatch.setattr(recognise, "compute_text_odds", compute_word_odds)
    words = {"z": AlbumText("ours")}
    differences = find_differences(predict_events({}, words), predict_events({"a": "ours"}, words))
    assert differences == {"z": {"suggested_event": "ours"}}


def test_summary_names_each_changed_album_and_counts_suggestions(predict_events):
    assert _describe_propagated_events(predict_events({})) == []
    assert _describe_propagated_events(predict_events({"a": "ours", "b": "ours"})) == [
        "Your corrections of similar albums changed 1 album:",
        "  near: walk -> ours",
        "Your corrections suggest another event for 1 album: see Doubtful in the gallery.",
    ]
