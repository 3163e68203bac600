"""Detection of copies and junk, from a photo directory to the result tables."""

from random import Random

import numpy as np
import pyarrow as pa
import pytest
from clips import write_clip
from junk_images import draw_chat, draw_receipt
from metadata_support import build_exif, write_takeout_sidecar
from PIL import Image, ImageDraw
from support import create_image, save_image

from albumevents.api import label_photos
from albumevents.features.store import FeatureStore
from albumevents.grouping import copies
from albumevents.recognition.album_index import AlbumIndex
from albumevents.recognition.highlights import apply_ratings
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.files import compute_file_hash
from albumevents.storage.tables import CATALOG

FULL, SMALL = (480, 320), (240, 160)


def save_dated_image(path, image, capture_time, **tags):
    return save_image(image, path, exif=build_exif(DateTimeOriginal=capture_time, **tags).tobytes())


def draw_ball_image(left):
    """Draw a burst frame with a small ball at the x coordinate `left`."""
    image = create_image(9, FULL)
    ImageDraw.Draw(image).ellipse((left, 150, left + 24, 174), "white", "black", 3)
    return image


def index_by_path(table):
    return {row["path"]: row for row in table.to_pylist()}


@pytest.fixture(scope="module")
def family(tmp_path_factory, tiny_model):
    root = (directory := tmp_path_factory.mktemp("family")) / "photos"
    camera_directory, chat_directory = root / "DCIM", root / "Chats"
    for index in range(5):
        save_dated_image(
            camera_directory / f"IMG_000{index}.jpg",
            create_image(index, FULL),
            f"2020:03:07 19:0{index}:00",
        )
    save_dated_image(
        camera_directory / "IMG_0000.heic", create_image(0, FULL), "2020:03:07 19:00:00"
    )
    save_image(create_image(1, FULL).rotate(5), camera_directory / "IMG_0001-edited.jpg")
    save_dated_image(root / "Exports/x.jpg", create_image(2, SMALL), "2020:03:07 19:02:00")
    save_image(create_image(3, SMALL), chat_directory / "IMG-20200412-WA0001.jpg", quality=50)
    save_image(create_image(3, (120, 80)), chat_directory / "forwarded.jpg", quality=70)
    for left in (100, 130):
        save_dated_image(
            camera_directory / f"burst{left}.jpg", draw_ball_image(left), "2020:03:07 19:10:00"
        )
    save_image(draw_ball_image(160).resize(SMALL), chat_directory / "third frame.jpg")
    save_dated_image(
        camera_directory / "next year.jpg", create_image(4, SMALL), "2021:03:07 19:04:00"
    )
    write_clip(camera_directory / "VID_20200307_191100.mp4", [create_image(20)])
    write_clip(chat_directory / "VID-20200412-WA0002.mp4", [create_image(20, (72, 48))])
    for index in range(4):
        save_image(
            create_image(30 + index), camera_directory / f"Screenshot_20200501-10000{index}.png"
        )
        save_dated_image(
            root / f"Bin/{index}.jpg", create_image(40 + index), f"2020:03:07 19:2{index}:00"
        )
        write_takeout_sidecar(
            root / f"Bin/{index}.jpg.json", f"2020-03-07T19:2{index}:00", trashed=True
        )
        save_dated_image(
            root / f"Rome/{index}.jpg", create_image(50 + index), f"2019:06:01 10:0{index}:00"
        )
    save_image(create_image(60), root / "Rome/Screenshot of the ticket.png")
    write_takeout_sidecar(root / "Rome/2.jpg.json", "2019-06-01T10:02:00", favorited=True)
    (corrections_path := directory / "corrections.csv").write_text(
        "path,applies_to,field,value\nChats/forwarded.jpg,photo,scene,coast\n"
    )

    def label_library(**options):
        options |= {"backbone": str(tiny_model), "results": directory / "results"}
        return label_photos(root, corrections=corrections_path, threads=1, **options)

    return root, label_library, label_library()


@pytest.mark.slow
def test_label_photos_returns_one_row_and_hash_per_file(family):
    root, _, labels = family
    files = (path for path in root.rglob("*.*") if path.suffix != ".json")
    expected = {str(path.relative_to(root)): compute_file_hash(path) for path in files}
    assert {
        path: row["photo_hash"] for path, row in index_by_path(labels.photos).items()
    } == expected


def test_copy_inherits_time_album_and_labels_of_original(family):
    photos = index_by_path(family[2].photos)
    copies = {path: row["copy_of"] for path, row in photos.items() if row["copy_of"]}
    assert copies == {
        "DCIM/IMG_0000.heic": "DCIM/IMG_0000.jpg",
        "DCIM/IMG_0001.jpg": "DCIM/IMG_0001-edited.jpg",
        "Exports/x.jpg": "DCIM/IMG_0002.jpg",
        "Chats/IMG-20200412-WA0001.jpg": "DCIM/IMG_0003.jpg",
        "Chats/forwarded.jpg": "DCIM/IMG_0003.jpg",
        "Chats/VID-20200412-WA0002.mp4": "DCIM/VID_20200307_191100.mp4",
    }
    for copy, original in copies.items():
        assert (photos[copy]["album"], photos[copy]["highlight"]) == ("2020-03-07_1900", None)
        for name in ("taken", "event", "scene", "importance"):
            assert photos[copy][name] == photos[original][name]
    assert photos["DCIM/IMG_0003.jpg"]["scene_source"] == "user"
    counts = {row["album"]: row["photos"] for row in family[2].albums.to_pylist()}
    assert counts["2020-03-07_1900"] == 8 + len(copies)


def test_paired_files_are_encoded_once(family, tiny_backbone):
    root = family[0]
    store = FeatureStore(root.parent / "results/features", tiny_backbone.image_space)
    hashes = [compute_file_hash(root / f"DCIM/IMG_0000.{suffix}") for suffix in ("jpg", "heic")]
    assert list(store.locate_keys(set(hashes))) == hashes[:1]


def test_junk_forms_no_album_and_favourite_becomes_cover(family):
    _, _, labels = family
    junk = {path: row for path, row in index_by_path(labels.photos).items() if row["junk"]}
    assert sorted(row["junk"] for row in junk.values()) == ["screenshot"] * 5 + ["trashed"] * 4
    screenshot_row = junk.pop("Rome/Screenshot of the ticket.png")
    assert (screenshot_row["album"], screenshot_row["importance"], screenshot_row["highlight"]) == (
        "Rome",
        0,
        None,
    )
    assert {row["album"] for row in junk.values()} == {None}
    assert {row["album"]: row["cover"] for row in labels.albums.to_pylist()}["Rome"] == "Rome/2.jpg"


@pytest.mark.slow
def test_other_labelling_modes_keep_every_file(family):
    _, label, labels = family
    all_rows = index_by_path(labels.photos)
    assert index_by_path(label(quick=True).photos).keys() == all_rows.keys()
    rows_by_directory = index_by_path(label(group_by="folder").photos)
    assert rows_by_directory.keys() == all_rows.keys()
    assert (
        rows_by_directory["Exports/x.jpg"]["album"],
        rows_by_directory["Exports/x.jpg"]["copy_of"],
    ) == (
        "Exports",
        None,
    )
    assert index_by_path(label(limit=2).photos)["DCIM/IMG_0000.heic"]["copy_of"]


def test_label_photos_uses_paired_file_of_damaged_photo(tmp_path, tiny_model):
    for suffix in ("png", "webp"):
        save_dated_image(tmp_path / f"a.{suffix}", create_image(0, FULL), "2020:03:07 19:00:00")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:5000])
    save_image(create_image(1), tmp_path / "Screenshot 1.png")
    labels = label_photos(tmp_path, backbone=str(tiny_model), threads=1)
    assert list(index_by_path(labels.skipped)) == ["a.png"]
    assert index_by_path(labels.photos).keys() == {"a.webp", "Screenshot 1.png"}


def test_ratings_are_relative_to_their_album():
    photos = [
        ("a", 5, None),
        ("a", None, None),
        ("a", -1, None),
        ("a", 5, "meme"),
        ("b", None, None),
    ]
    rows = [
        {"path": str(n), "photo_hash": str(n), "album": album, "rating": rating, "junk": junk}
        for n, (album, rating, junk) in enumerate(photos)
    ]
    albums = AlbumIndex.from_catalog(pa.Table.from_pylist(rows, CATALOG))
    rated_importance = apply_ratings(albums, np.array([0.1, 0.9, 1, 1, 0.3]))
    assert rated_importance == pytest.approx([1, 0.9 / 1.1, 2e-6 / 1.1, 0, 0.3])


@pytest.mark.parametrize("max_pairs", [10**9, 10**4])
def test_partitioned_copy_search_matches_all_pairs_search(monkeypatch, max_pairs):
    random = np.random.default_rng(0)
    scenes = random.normal(size=(60, 64))
    originals = scenes.repeat(50, axis=0) + random.normal(size=(3000, 64))
    vectors = normalize_vectors(
        np.vstack([originals, originals[::6] + 0.5 * random.normal(size=(500, 64))])
    )
    monkeypatch.setattr(copies, "MAX_EXACT_PAIRS", max_pairs)
    pairs = copies.find_nearest_superiors(
        vectors, np.r_[[1] * 3000, [0] * 500], np.arange(3000, 3500)
    )
    assert ((vectors[pairs[0]] * vectors[pairs[1]]).sum(axis=1) >= 0.7999).all()
    assert (pairs[1] == 6 * (pairs[0] - 3000)).sum() >= 490


def test_shared_embedding_component_does_not_collapse_partitions():
    random = np.random.default_rng(0)
    vectors = normalize_vectors(2 * random.normal(size=64) + random.normal(size=(1200, 64)))
    centres, offsets = copies._fit_centroids(vectors)
    assert np.bincount((vectors @ centres.T - offsets).argmax(axis=1)).max() < 40


@pytest.mark.slow
def test_real_model_detects_junk_from_image_content(tmp_path, real_backbone):
    for draw in (draw_chat, draw_receipt):
        save_image(draw(Random(1), Image.new("RGB", FULL)), tmp_path / f"{draw.__name__}.jpg")
    save_image(draw_ball_image(9), tmp_path / "other.jpg")
    junk = {
        path: row["junk"]
        for path, row in index_by_path(label_photos(tmp_path, threads=1).photos).items()
    }
    assert junk == {
        "draw_chat.jpg": "screenshot",
        "draw_receipt.jpg": "document",
        "other.jpg": None,
    }
