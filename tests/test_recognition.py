import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from grouping_support import (
    SPACE,
    create_daily_rows,
    create_photo_rows,
    create_vector_store,
    rows_to_catalog,
)

from albumevents.config import Settings
from albumevents.features.prompts import PromptVectors
from albumevents.recognition import zero_shot
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.album_text import AlbumText
from albumevents.recognition.recognise import classify_albums
from albumevents.recognition.scoring import EventScores
from albumevents.recognition.zero_shot import TextClassifier, list_prompts
from albumevents.storage.tables import CORRECTIONS

MIN_EVIDENCE = Settings().min_evidence
FAKE_BACKBONE = SimpleNamespace(image_space=SPACE)
PARTY, WALK, ZOO, NOTHING = np.eye(4)
THREE_EVENTS = TextClassifier(
    SPACE, ["party", "walk", "zoo"], [PARTY[None], WALK[None], ZOO[None]], NOTHING[None], 10, None
)


def classify_photos(store, photos, recogniser, user_events=(), backbone=FAKE_BACKBONE):
    """Classify `photos`. `user_labels` has (event, denied) pairs for the first album."""
    row = {**photos[0], "applies_to": "album", "field": "event", "found": True}
    corrections = pa.Table.from_pylist(
        [{**row, "value": v, "negate": n} for v, n in user_events], CORRECTIONS
    )
    albums = AlbumIndex.from_catalog(rows_to_catalog(photos))
    options = {"words": {}, "details": {}, "backbone": backbone, "min_evidence": MIN_EVIDENCE}
    return classify_albums(albums, recogniser, corrections, store=store, **options)


def store_embeddings(store, photos, embeddings):
    create_vector_store(
        store, {p["photo_hash"]: np.array(v) for p, v in zip(photos, embeddings, strict=True)}
    )
    return photos


@pytest.fixture
def fake_text_encoder(monkeypatch):
    """Patch the text encoder so that a picnic matches a zoo and other texts match no event."""

    def encode_fake_prompts(backbone, texts):
        vectors = np.array([ZOO if "picnic" in text else NOTHING for text in texts])
        return PromptVectors(texts, vectors, 10, None)

    monkeypatch.setattr(zero_shot, "encode_prompts", encode_fake_prompts)


def test_calendar_decides_close_prediction_and_unassigned_photos_are_skipped(tmp_path):
    photos = create_photo_rows("2021-10-31 19:00", 4, "autumn") + create_photo_rows(
        "2021-06-05 19:00", 4, "summer"
    )
    store_embeddings(tmp_path, photos, [[0.69, 0.72, 0.07]] * 8)
    unassigned_photo = {**create_photo_rows("2021-01-01 12:00", 1)[0], "album": None}
    costume, party, no_event = np.eye(3)[:, None]
    classifier = TextClassifier(SPACE, ["halloween", "party"], [costume, party], no_event, 10, None)
    events, photo_scores = classify_photos(tmp_path, [*photos, unassigned_photo], classifier)
    assert events["event"].to_pylist() == ["halloween", "party"]
    assert photo_scores["highlight"].to_pylist() == [1, None, None, None] * 2


@pytest.mark.parametrize(
    ("user_events", "expected"),
    [
        ([], ("party", "party", "walk")),
        ([("Walk", False)], ("walk", "walk", "party")),
        ([("picnic", False)], ("picnic", "picnic", "party")),
        ([("none", False)], ("unknown", "party", "walk")),
        ([("party", True)], ("walk", "walk", "zoo")),
        ([("party", True), ("walk", True)], ("unknown", "zoo", None)),
        ([("walk", False), ("walk", True)], ("party", "party", "zoo")),
    ],
)
def test_correction_sets_or_denies_album_event(tmp_path, fake_text_encoder, user_events, expected):
    photos = store_embeddings(
        tmp_path, create_photo_rows("2021-06-05 19:00", 4, "2021"), [[0.72, 0.69, 0, 0.07]] * 4
    )
    (album,) = classify_photos(tmp_path, photos, THREE_EVENTS, user_events)[0].to_pylist()
    assert (album["event"], album["best_guess"], album["runner_up"]) == expected


@pytest.mark.parametrize(
    ("user_events", "highlights"),
    [
        ([], [0, 1]),
        ([("none", False)], [0, 1]),
        ([("Walk", False)], [2, 1]),
        ([("party", True)], [2, 1]),
        ([("zoo", False)], [3]),
        ([("picnic", False)], [3]),
    ],
)
def test_cover_and_highlights_follow_corrected_event(
    tmp_path, fake_text_encoder, user_events, highlights
):
    embeddings = [PARTY, 0.8 * PARTY + 0.6 * WALK, WALK, 0.8 * ZOO + 0.6 * NOTHING]
    photos = store_embeddings(tmp_path, create_photo_rows("2021-06-05 19:00", 4), embeddings)
    events, photo_scores = classify_photos(
        tmp_path, photos, replace(THREE_EVENTS, scale=12), user_events
    )
    ranks = photo_scores["highlight"].to_pylist()
    assert [ranks.index(n + 1) for n in range(len(highlights))] == highlights
    assert events["cover"].to_pylist() == [photos[highlights[0]]["path"]]
    assert photo_scores["importance"][highlights[0]].as_py() == 1


@pytest.mark.parametrize(("event", "cover"), [("party", 0), ("picnic", 1)])
def test_importance_of_corrected_event_replaces_attention(
    tmp_path, fake_text_encoder, event, cover
):
    event_scores = EventScores(np.array([0.9, 0.1]), True, np.array([1, 0.1]))
    network = SimpleNamespace(events=["party", "picnic"], score_albums=lambda *_: [event_scores])
    photos = store_embeddings(tmp_path, create_photo_rows("2021-06-05 19:00", 2), [PARTY, ZOO])
    events, _ = classify_photos(tmp_path, photos, network, [(event, False)])
    assert events["cover"].to_pylist() == [photos[cover]["path"]]


def test_copies_count_once_within_an_album(tmp_path):
    photos = store_embeddings(
        tmp_path, create_photo_rows("2021-06-05 19:00", 3, "a"), [PARTY, PARTY, WALK]
    )
    other_album_copy = {**photos[2], "album": "b", "path": "b/0.jpg"}
    copies = [
        {**photos[n], "path": f"a/copy {n} {m}.jpg"} for n in (0, 2) for m in range(1 + 2 * n)
    ]
    baseline_rows, plain_scores = classify_photos(
        tmp_path, [*photos, other_album_copy], THREE_EVENTS
    )
    events, photo_scores = classify_photos(
        tmp_path, [*photos, other_album_copy, *copies], THREE_EVENTS
    )
    assert events["event"].to_pylist() == ["party", "walk"]
    assert events == baseline_rows
    rows = {row["path"]: row for row in photo_scores.to_pylist()}
    assert [rows[row["path"]] for row in plain_scores.to_pylist()] == plain_scores.to_pylist()
    copy_scores = [(rows[c["path"]]["importance"], rows[c["path"]]["highlight"]) for c in copies]
    assert copy_scores == [(1, None)] + [(rows[photos[2]["path"]]["importance"], None)] * 5


def test_classify_albums_returns_empty_tables_without_albums(tmp_path):
    unassigned_photos = store_embeddings(
        tmp_path, [{**create_photo_rows("2021-01-01 12:00", 1)[0], "album": None}], [PARTY]
    )
    assert list(map(len, classify_photos(tmp_path, unassigned_photos, THREE_EVENTS))) == [0, 0]


def test_event_names_are_normalized_to_words():
    texts = list_prompts({"ThemePark": [], "road_trip": ["The {open} road."], "My iPhone": []}, [])
    assert texts[::2] == ["theme park", "road trip", "the {open} road", "my iphone"]


@pytest.mark.parametrize("bias", [-10.0, None])
def test_text_classifier_probabilities_equal_reference_loop(bias):
    def normalize_vector(vector):
        return vector / math.sqrt(sum(vector**2))

    vocabulary, background, scale = {"a": ["b", "c"], "d": []}, ["e", "f"], 12.0
    texts = list_prompts(vocabulary, background)
    random = np.random.default_rng(0)
    vectors = np.array(
        [normalize_vector(row) for row in random.normal(size=(len(texts) + 4, 6))], np.float32
    )
    by_text, photos = dict(zip(texts, vectors, strict=False)), vectors[-4:]
    phrase = {
        name: normalize_vector(by_text[name] + by_text[f"a photo of {name}."]) for name in "abcdef"
    }

    expected = []
    for photo in photos:
        weights = []
        for names in ("abc", "d"):
            mean_event_odds = sum(math.exp(scale * photo @ phrase[name]) for name in names) / len(
                names
            )
            shared_odds = math.exp(
                scale * photo @ normalize_vector(sum(phrase[name] for name in names))
            )
            weights.append(math.sqrt(mean_event_odds * shared_odds))
        no_event = max(math.exp(scale * photo @ phrase[name]) for name in background)
        no_event += 0 if bias is None else math.exp(-6 - bias)
        expected.append([weight / (sum(weights) + no_event) for weight in weights])

    prompts = PromptVectors(texts, vectors[:-4], scale, bias)
    probabilities = TextClassifier.from_prompts(
        vocabulary, background, prompts, None
    ).predict_probabilities(photos)
    np.testing.assert_allclose(probabilities, expected, rtol=1e-4)


def test_result_table_has_corrected_events_and_families(tmp_path, fake_text_encoder):
    photos = [p for n in range(4) for p in create_photo_rows(f"202{n}-06-05 19:00", 4, str(n))]
    store_embeddings(tmp_path, photos, [0.8 * PARTY + 0.6 * ZOO] * 12 + [WALK] * 4)
    row = {"field": "event", "value": "Picnic", "found": True, "negate": False}
    events, _ = classify_albums(
        AlbumIndex.from_catalog(rows_to_catalog(photos)),
        THREE_EVENTS,
        pa.Table.from_pylist([{**row, "album": album} for album in "01"], CORRECTIONS),
        words={},
        details={"Walk": {"descriptions": [], "family": "trip", "aliases": []}},
        backbone=FAKE_BACKBONE,
        store=tmp_path,
        min_evidence=MIN_EVIDENCE,
    )
    assert events["event"].to_pylist() == ["Picnic"] * 3 + ["walk"]
    assert events["family"].to_pylist() == [None] * 3 + ["trip"]


@pytest.mark.parametrize("cover_index", range(3))
def test_corrected_cover_is_first_highlight(tmp_path, cover_index):
    photos = store_embeddings(
        tmp_path, create_photo_rows("2024-06-05 19:00", 3, "a"), [PARTY, PARTY, NOTHING]
    )
    corrections = [{**photos[cover_index], "applies_to": "photo", "field": "cover", "found": True}]
    events, importance = classify_albums(
        AlbumIndex.from_catalog(rows_to_catalog(photos)),
        THREE_EVENTS,
        pa.Table.from_pylist(corrections, CORRECTIONS),
        words={},
        details={},
        backbone=FAKE_BACKBONE,
        store=tmp_path,
        min_evidence=MIN_EVIDENCE,
    )
    album_photos = importance.to_pylist()[cover_index]
    assert (events["cover"].to_pylist(), album_photos["highlight"], album_photos["importance"]) == (
        [album_photos["path"]],
        1,
        1,
    )


@pytest.mark.parametrize(("interval_days", "event"), [(1, "walk"), (365, "unknown")])
def test_album_with_dispersed_embeddings_is_classified_as_unknown(tmp_path, interval_days, event):
    photos = store_embeddings(
        tmp_path,
        create_daily_rows("2008-05-01 12:00", 16, 2, "a", interval_days=interval_days),
        [WALK] * 32,
    )
    events, _ = classify_albums(
        AlbumIndex.from_catalog(rows_to_catalog(photos)),
        THREE_EVENTS,
        CORRECTIONS.empty_table(),
        words={"a": AlbumText()},
        details={},
        backbone=FAKE_BACKBONE,
        store=tmp_path,
        min_evidence=MIN_EVIDENCE,
    )
    assert events["event"].to_pylist() == [event]
