"""Quick mode, on synthetic photos."""

from collections import Counter
from datetime import datetime, timedelta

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
from hypothesis import given
from hypothesis import strategies as st
from support import (
    count_encoded_photos,
    create_image,
    make_library,
    read_csv,
    run_snakemake,
    save_image,
)

from albumevents.api import label_photos
from albumevents.grouping.directories import is_scattered
from albumevents.grouping.timeline import to_seconds
from albumevents.photo_labels.inference import infer_labels
from albumevents.recognition.album_index import AlbumIndex, compute_spread_order
from albumevents.recognition.sampling import find_uncertain_albums, sample_albums
from albumevents.recognition.zero_shot import TextClassifier
from albumevents.search import search
from albumevents.storage.tables import ANNOTATIONS, CATALOG, read_table

PARTY, WALK, NOTHING = np.eye(3)
CLASSIFIER = TextClassifier(
    SPACE, ["party", "walk"], [PARTY[None], WALK[None]], NOTHING[None], 10, None
)


@given(st.integers(1, 3000), st.integers(3, 150))
def test_spread_order_distributes_every_prefix_evenly(count, prefix_length):
    order = compute_spread_order(count)
    assert sorted(order) == list(range(count))
    first = np.sort(order[:prefix_length])
    assert (first[0], first[-1]) == (0, count - 1)
    assert np.diff(first).max(initial=0) <= 2.5 * count / prefix_length + 1


@pytest.mark.parametrize(
    ("probabilities", "sampled", "unsampled", "is_uncertain"),
    [
        ([0.8, 0.1], 6, 0.9, True),  # Margin ln 8 = 2.08, threshold 5.5 √(0.9 / 6) = 2.13.
        ([0.8, 0.1], 9, 0.9, False),  # Threshold 1.74.
        ([0.8, 0.1], 6, 0.5, False),  # Threshold 1.59.
        ([0.5, 0.0], 100, 0.5, True),  # `unknown` is as likely.
        ([0.01, 0.01], 9, 0.9, True),  # `unknown` ranks first, but the sample is too small.
        ([0.01, 0.01], 13, 0.9, False),
        ([0.01, 0.01], 6, 0, False),
        ([0.01, 0.01], 0, 0.9, True),  # No photo could be read.
        ([0.5, 0.5], 6, 0, False),
    ],
)
def test_find_uncertain_albums_matches_worked_examples(
    probabilities, sampled, unsampled, is_uncertain
):
    assert find_uncertain_albums(
        np.array([probabilities]), np.array([sampled]), np.array([unsampled])
    ) == [is_uncertain]


def test_sample_albums_stops_when_event_is_certain(tmp_path):
    ambiguous_photos = [PARTY + WALK]
    content = {
        "clear": [PARTY] * 80,
        "damaged": [PARTY] * 80,
        "empty": [NOTHING] * 80,
        "long": ambiguous_photos * 400,
        "named": ambiguous_photos * 80,
        "torn": ambiguous_photos * 80,
    }
    albums = {
        name: create_photo_rows(f"202{n}-06-05 09:00", len(album_photos), name)
        for n, (name, album_photos) in enumerate(content.items())
    }
    vectors = {
        p["photo_hash"]: v for n in content for p, v in zip(albums[n], content[n], strict=True)
    }
    failed_hashes = {albums["damaged"][n]["photo_hash"] for n in compute_spread_order(80)[:6]}
    create_vector_store(
        tmp_path, {key: vector for key, vector in vectors.items() if key not in failed_hashes}
    )
    index = AlbumIndex.from_catalog(
        rows_to_catalog([p for album_photos in albums.values() for p in album_photos])
    )
    text_odds = np.array([[[0, 5 * (name == "named")]] * 2 for name in index.names])
    sampled = Counter()

    def encode_sample(photos):
        sampled.update(photos["album"].to_pylist())
        return failed_hashes

    sample_albums(index, CLASSIFIER, text_odds, encode_sample, store=tmp_path, min_evidence=0.006)
    assert sampled == {"clear": 6, "damaged": 9, "empty": 13, "long": 150, "named": 6, "torn": 80}


def test_sample_grows_until_its_dispersion_matches_album(tmp_path):
    # A small sample of a long trip resembles a collection of unrelated photos.
    photos, sampled = create_daily_rows("2020-01-01 09:00", 10, 30, "journey", interval_days=10), []
    create_vector_store(tmp_path, {photo["photo_hash"]: PARTY for photo in photos})
    index = AlbumIndex.from_catalog(rows_to_catalog(photos))

    def encode_sample(new_rows):
        sampled.extend(to_seconds(new_rows["taken"]))
        return ()

    sample_albums(
        index, CLASSIFIER, np.zeros((1, 2)), encode_sample, store=tmp_path, min_evidence=0.006
    )
    assert is_scattered(np.array(sampled[:6]))
    assert not is_scattered(np.array(sampled))


def test_infer_labels_uses_nearest_photos_in_time_within_album():
    def create_row(path, album, minutes):
        return {
            "path": path,
            "album": album,
            "taken": datetime(2020, 1, 1) + timedelta(minutes=minutes),
        }

    encoded_photos = [create_row("1", "a", 0), create_row("2", "a", 600), create_row("3", "b", 3)]
    unencoded_photos = [
        create_row("4", "a", 2),
        create_row("5", "a", 598),
        create_row("6", "a", 250),
        create_row("7", None, 1),
        create_row("8", "c", 1),
    ]
    encoded_labels = [("party", "kitchen"), ("walk", "none"), ("zoo", "coast")]
    confidences = {"event_confidence": 0.9, "scene_confidence": 0.9}
    labels = pa.Table.from_pylist(
        [{"event": e, "scene": s, **confidences} for e, s in encoded_labels], ANNOTATIONS
    )
    result = infer_labels(
        pa.Table.from_pylist(encoded_photos, CATALOG),
        labels,
        pa.Table.from_pylist(unencoded_photos, CATALOG),
    ).to_pydict()
    assert result["event"] == ["party", "walk", "party", "unknown", "unknown"]
    assert result["scene"][:2] == ["kitchen", "none"]
    assert result["label_source"] == ["inferred"] * 3 + ["unseen"] * 2
    assert result["scene_confidence"][0] > 0.5 > result["scene_confidence"][2]
    assert result["event_confidence"][3:] == pytest.approx([0, 0])


def test_sample_without_albums_has_only_corrected_photo(tmp_path, tiny_model):
    for n in range(7):
        save_image(create_image(n), tmp_path / f"photos/IMG_201{n}0101_120000.jpg")
    corrections_path = tmp_path / "corrections.csv"
    corrections_path.write_text(
        "path,applies_to,field,value\nIMG_20100101_120000.jpg,photo,event,walk\n"
    )
    (events := tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    options = {"events": events, "backbone": tiny_model, "quick": True, "group_by": "time"}
    for extra_options, unsampled in (({}, 7), ({"corrections": corrections_path}, 6)):
        result = label_photos(tmp_path / "photos", **options, **extra_options).photos
        assert result["label_source"].to_pylist().count("unseen") == unsampled


@pytest.mark.slow
def test_quick_run_marks_inferred_labels_and_full_run_reuses_features(tmp_path, tiny_model):
    photos, output_directory = (
        make_library(tmp_path / "photos", ["one"], photos=160),
        tmp_path / "results",
    )
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    config = {"photos": photos, "events": tmp_path / "events.yaml", "backbone": tiny_model}
    first = count_encoded_photos(output := run_snakemake(tmp_path, **config, quick="true"))
    assert "lacked only a thumbnail" not in output
    assert len(list(output_directory.glob("gallery/thumbnails/*/*.jpg"))) == first
    rows = read_csv(output_directory / "photos.csv")
    inferred_rows = [row for row in rows if row["label_source"] == "inferred"]
    assert 0 < len(inferred_rows) == 160 - first
    assert {row["importance"] for row in inferred_rows} == {""}
    assert read_csv(output_directory / "albums.csv")[0]["photos"] == "160"
    assert len(search("anything", output_directory, top=200).photos) == first
    from_python = label_photos(**config, quick=True, store=output_directory / "features").photos
    assert from_python["label_source"].to_pylist() == [row["label_source"] for row in rows]

    shards = set(output_directory.glob("features/embedding*/*.parquet"))
    run_snakemake(tmp_path, "annotate", **config)
    added_shards = set(output_directory.glob("features/embedding*/*.parquet")) - shards
    assert sum(len(read_table(shard)) for shard in added_shards) == 160 - first
    assert "inferred" not in (output_directory / "photos.csv").read_text()
