"""The gallery's files: thumbnails, what a rerun touches, and its place in the workflow."""

import io
import json
import shutil
from dataclasses import replace
from datetime import datetime
from itertools import product
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from galleries import create_album_row, create_gallery_library, create_photo_row
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from support import (
    create_image,
    make_library,
    parse_job_counts,
    run_exiftool,
    run_snakemake,
    save_image,
)

from albumevents.features import preparation
from albumevents.features.embedding import create_embedding_features
from albumevents.features.extract import extract_features
from albumevents.features.preparation import SourcePhoto
from albumevents.features.store import FeatureStore
from albumevents.features.thumbnails import THUMBNAIL_FEATURE, ThumbnailExtractor
from albumevents.outputs.gallery import build as gallery_build
from albumevents.outputs.gallery import groups as gallery_groups
from albumevents.outputs.gallery.build import build_gallery
from albumevents.outputs.gallery.groups import (
    compute_group_keys,
    describe_groups,
    split_visible_photos,
)
from albumevents.storage import shards
from albumevents.storage.files import compute_file_hash
from albumevents.storage.tables import ALBUMS, CORRECTIONS, PHOTOS


def create_thumbnail(path):
    extractor = ThumbnailExtractor()
    return extractor.prepare(SourcePhoto(path.read_bytes(), extractor.decode_side))


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((1600, 1200), (341, 256)),
        ((600, 900), (256, 384)),
        ((6000, 500), (768, 64)),
        ((4000, 2), (768, 1)),
        ((100, 60), (100, 60)),
    ],
)
def test_thumbnail_keeps_aspect_ratio(tmp_path, size, expected):
    thumbnail_image = Image.open(
        io.BytesIO(create_thumbnail(save_image(create_image(1, size), tmp_path / "a.jpg")))
    )
    assert thumbnail_image.size == expected
    assert (
        np.abs(np.asarray(thumbnail_image, float) - create_image(1, size).resize(expected)).mean()
        < 6
    )


@pytest.mark.slow
@pytest.mark.parametrize("size", [(900, 600), (90, 60)])
def test_thumbnail_is_upright_without_metadata(tmp_path, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = save_image(create_image(1, size), tmp_path / "a.jpg", exif=exif, icc_profile=profile)
    run_exiftool(
        "-GPSLatitude=48", "-Comment=secret", "-XMP:Title=secret", "-Keywords=secret", path
    )
    jpeg = create_thumbnail(path)
    thumbnail_image = Image.open(io.BytesIO(jpeg))
    assert thumbnail_image.height > thumbnail_image.width
    assert [marker for marker, _ in thumbnail_image.applist] == ["APP0"]  # The plain JFIF header.
    assert b"secret" not in jpeg


def test_thumbnails_share_the_backbones_decode(tmp_path, tiny_backbone, monkeypatch):
    photos = {
        compute_file_hash(path): path for path in make_library(tmp_path / "in").rglob("*.jpg")
    }
    decodes, decode = [], preparation.decode_image
    monkeypatch.setattr(
        preparation, "decode_image", lambda *args: decodes.append(1) or decode(*args)
    )
    features = [THUMBNAIL_FEATURE, *create_embedding_features([tiny_backbone])]
    extract_features(photos, features, store=tmp_path / "store", threads=1, device="cpu")
    rows = [create_photo_row(path.name, None, photo_hash=key) for key, path in photos.items()]
    build_test_gallery(create_gallery_library(tmp_path, rows, []))
    assert len(decodes) == len(get_thumbnail_times(tmp_path)) == 6


def build_test_gallery(library):
    directory = library.root.parent
    return build_gallery(library, directory / "gallery", store=directory / "store")


def get_thumbnail_times(directory):
    """Return each thumbnail's ctime, by the prefix of its photo's hash."""
    return {path.name[:16]: path.stat().st_ctime_ns for path in directory.glob("gallery/**/*.jpg")}


@pytest.fixture
def library(tmp_path):
    photos = [create_photo_row(f"{index}.jpg", "a") for index in range(5)]
    return create_gallery_library(
        tmp_path, photos, [create_album_row("a", "A", "party", 1, "0.jpg")]
    )


def test_rebuild_writes_only_changed_thumbnails(tmp_path, library, monkeypatch):
    ids = [key[:16] for key in library.photos["photo_hash"].to_pylist()]
    build_test_gallery(replace(library, photos=library.photos[:4]))
    before = get_thumbnail_times(tmp_path)
    (old_shard,) = tmp_path.glob("store/*/*.parquet")
    read_calls, read = [], shards.read_table
    monkeypatch.setattr(
        shards, "read_table", lambda *arguments: read_calls.append(arguments) or read(*arguments)
    )

    build_test_gallery(replace(library, photos=library.photos[1:]))
    after = get_thumbnail_times(tmp_path)
    assert after.keys() == set(ids[1:])
    assert [after[key] for key in ids[1:4]] == [before[key] for key in ids[1:4]]
    assert {tuple(columns or ["all"]) for path, columns in read_calls if path == old_shard} == {
        ("key",)
    }
    texts = [path.read_text() for path in tmp_path.glob("gallery/**/*.[hj][ts]*")]
    assert any(ids[4] in text for text in texts)
    assert not any(ids[0] in text for text in texts)


def test_previous_page_keeps_files_until_new_page_is_written(tmp_path, library, monkeypatch):
    def read_gallery_files():
        return {path: path.read_bytes() for path in tmp_path.glob("gallery/**/*.*")}

    def write_or_fail(path, content, write=gallery_build._write_file):
        if path.name == "index.html":
            raise OSError("The disk is full")
        return write(path, content)

    build_test_gallery(replace(library, photos=library.photos[:3]))
    before, reduced_library = read_gallery_files(), replace(library, photos=library.photos[3:])
    with monkeypatch.context() as full_disk_patch:
        full_disk_patch.setattr(gallery_build, "_write_file", write_or_fail)
        with pytest.raises(OSError, match="full"):
            build_test_gallery(reduced_library)
    assert before.items() < read_gallery_files().items()
    build_test_gallery(reduced_library)
    assert (len(get_thumbnail_times(tmp_path)), len(list(tmp_path.glob("gallery/data/*")))) == (
        2,
        1,
    )


def test_copies_and_trashed_photos_are_not_shown():
    photo_fields = [{"copy_of": "1"}, {}, {"junk": "trashed"}, {"junk": "meme"}]
    rows = [{"path": str(n), "photo_hash": str(n), **mark} for n, mark in enumerate(photo_fields)]
    visible_photos, _ = split_visible_photos(pa.Table.from_pylist(rows, PHOTOS))
    assert visible_photos["path"].to_pylist() == ["1", "3"]


def test_damaged_thumbnails_and_shards_are_rebuilt(tmp_path, library):
    build_test_gallery(library)
    before = {path: path.read_bytes() for path in tmp_path.glob("gallery/**/*.jpg")}
    min(before).write_bytes(b"")
    (shard,) = tmp_path.glob("store/*/*.parquet")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    assert build_test_gallery(library).complete
    assert {path: path.read_bytes() for path in tmp_path.glob("gallery/**/*.jpg")} == before


def test_unreadable_photo_lacks_only_its_thumbnail(tmp_path, library):
    (library.root / "3.jpg").unlink()
    gallery = build_test_gallery(library)
    assert not gallery.complete
    assert all(path.exists() for path in gallery.files)
    assert len(get_thumbnail_times(tmp_path)) == 4


def test_large_values_are_sharded_by_size(tmp_path, library, monkeypatch):
    monkeypatch.setattr(shards, "MAX_BYTES", 1)
    build_test_gallery(library)
    directory = FeatureStore(tmp_path / "store", ThumbnailExtractor.space).directory
    assert len(shards.list_shards(directory)) == 3  # A batch is two photos.


PHOTO = st.fixed_dictionaries(
    {
        "album": st.sampled_from([None, "a", "b", ""]),
        "taken": st.none() | st.datetimes(datetime(2019, 11, 1), datetime(2020, 2, 1)),
        "event": st.sampled_from(["unknown", "party"]),
        "scene": st.sampled_from(["none", "coast", "forest"]),
        "other_scenes": st.sampled_from([None, "coast", "street|forest"]),
        "highlight": st.none() | st.integers(1, 9),
    }
)


def read_group_photos(group):
    """Read a group's photos from its chunks, as the page does."""
    chunks = [
        json.loads(group.chunks[name].partition(b"=")[2][:-2]) for name in group.summary["pieces"]
    ]
    return [row for chunk in chunks for row in pa.table(chunk).to_pylist()]


@pytest.mark.slow
@given(st.lists(PHOTO, max_size=25))
def test_describe_groups_partitions_photos_with_correct_summaries(rows):
    rows = [{**row, "path": f"{n}.jpg", "photo_hash": f"{n:016}"} for n, row in enumerate(rows)]
    covers = {row["album"]: row["path"] for row in rows if row["album"] is not None}
    albums = [create_album_row(name, name, "party", 1, cover) for name, cover in covers.items()]
    photos, albums = pa.Table.from_pylist(rows, PHOTOS), pa.Table.from_pylist(albums, ALBUMS)
    with patch.object(gallery_groups, "CHUNK_SIZE", 3):
        groups = list(describe_groups(photos, albums))
        for group in groups:  # No group depends on another.
            group_photos_table = photos.filter(pc.equal(compute_group_keys(photos), group.key))
            assert list(describe_groups(group_photos_table, albums)) == [group]
    assert sum(group.summary["photos"] for group in groups) == len(rows)
    for group in groups:
        name, month = group.summary["album"], group.summary.get("month")
        group_photos = [row for row in rows if row["album"] == name]
        group_photos = [
            row for row in group_photos if not month or str(row["taken"] or "undated")[:7] == month
        ]
        group_photos.sort(key=lambda row: (row["taken"] or datetime.max, row["path"]))
        assert [row["path"] for row in read_group_photos(group)] == [
            row["path"] for row in group_photos
        ]
        assert month or group.summary["cover"]["path"] == covers[name]
        for year, scene in product(("2019", "2020", "undated"), ("coast", "forest", "street")):
            facets = [f for f in group.summary["facets"] if f[0] == year and scene in f[2]]
            assert sum(facet[3] for facet in facets) == sum(
                str(row["taken"] or "undated").startswith(year)
                and scene in f"{row['scene']} {row['other_scenes']}"
                for row in group_photos
            )


def test_page_on_disk_contains_no_corrections(tmp_path, library):
    user_label = {"album": "a", "field": "event", "value": "none", "negate": False, "found": True}
    unresolved_correction = {
        "written": "secret.jpg",
        "field": "scene",
        "value": "secret",
        "found": False,
    }
    albums = pa.Table.from_pylist([create_album_row("a", "A", "unknown", 0, "0.jpg")], ALBUMS)
    corrections = pa.Table.from_pylist([user_label, unresolved_correction], CORRECTIONS)
    build_test_gallery(replace(library, albums=albums, corrections=corrections))
    texts = [path.read_text() for path in tmp_path.glob("gallery/**/*.[hj][ts]*")]
    assert not any("secret" in text or str(tmp_path) in text for text in texts)
    assert '"answered":true,"doubtful":false' in (tmp_path / "gallery/index.html").read_text()


def test_truncated_chunk_is_rewritten(tmp_path, library):
    build_test_gallery(library)
    (chunk,) = tmp_path.glob("gallery/data/*")
    original_bytes = chunk.read_bytes()
    chunk.write_bytes(original_bytes[:20])
    build_test_gallery(library)
    assert chunk.read_bytes() == original_bytes


@pytest.mark.slow
def test_workflow_builds_gallery_and_restores_deleted_files(tmp_path, tiny_model):
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    photos, output_directory = make_library(tmp_path / "photos"), tmp_path / "results"
    config = {"photos": photos, "events": "events.yaml", "backbone": tiny_model}
    output = run_snakemake(tmp_path, **config)
    assert f"Open the gallery: {(output_directory / 'gallery/index.html').as_uri()}" in output
    assert output.count("Features:") == 1
    page = (output_directory / "gallery/index.html").read_text()
    library_json = json.loads(page.partition('id="library">')[2].partition("</script>")[0])
    assert (
        sum(group["photos"] for group in library_json["groups"])
        == len(get_thumbnail_times(output_directory))
        == 6
    )

    shutil.rmtree(output_directory / "gallery/thumbnails")
    assert parse_job_counts(run_snakemake(tmp_path, **config)) == {"build_gallery": 1}
    assert len(get_thumbnail_times(output_directory)) == 6


@pytest.mark.slow
def test_dataset_gallery_is_built_only_as_explicit_target(tmp_path):
    make_library(tmp_path / "data", [f"{event}/{n}" for event in "ab" for n in range(3)], photos=1)
    assert "build_gallery" not in parse_job_counts(run_snakemake(tmp_path, "-n", dataset="data"))
    assert "build_gallery" in parse_job_counts(
        run_snakemake(tmp_path, "-n", "gallery", dataset="data")
    )
