"""Search every output for the name, hash and pixels of a photo that each source hides."""

import io
import shutil
import sqlite3
from contextlib import closing
from datetime import timedelta

import numpy as np
import pyarrow.parquet as pq
import pytest
from apple_libraries import create_database
from clips import write_clip
from export_support import ROME
from metadata_support import build_exif, build_xmp_packet, write_takeout_sidecar
from PIL import Image, UnidentifiedImageError
from server_support import Client
from support import create_image, read_csv, run_snakemake, save_image

from albumevents.cli import main
from albumevents.outputs.gallery.thumbnail_files import get_thumbnail_path
from albumevents.search import search
from albumevents.server.library import LiveLibrary
from albumevents.server.writer import write_results
from albumevents.storage.files import compute_file_hash

pytestmark = pytest.mark.slow

BUNDLE = "Mac.photoslibrary"
XMP_MARKS = {
    "rating": '<xmp:Rating xmlns:xmp="http://ns.adobe.com/xap/1.0/">-1</xmp:Rating>',
    "pick": '<d:pick xmlns:d="http://ns.adobe.com/xmp/1.0/DynamicMedia/">-1</d:pick>',
    "label": '<k:PickLabel xmlns:k="http://www.digikam.org/ns/1.0/">1</k:PickLabel>',
}
# Each name contains `secret`. The photos are visible until `hide_photos` marks them.
EXPECTED_REASONS = {
    "Takeout/Rome/secret-locked.jpg": "locked folder",
    "Takeout/Rome/secret-archived.jpg": "archived",
    "iCloud/Photos/secret-icloud.jpg": "hidden album",
    f"{BUNDLE}/originals/A/secret-hidden.jpg": "hidden album",
    f"{BUNDLE}/originals/A/secret-deleted.jpg": "deleted",
    **{f"Rome/secret-sidecar-{name}.jpg": "rejected" for name in XMP_MARKS},
    **{f"Rome/secret-embedded-{name}.jpg": "rejected" for name in XMP_MARKS},
    "Rome/secret-corrected.jpg": "correction",
}
COPY_PATHS = [
    "Backup/secret-identical.jpg",
    "Messenger/secret-smaller.jpg",
    "Messenger/secret-smaller-corrected.jpg",
    "Takeout/Rome/secret-locked-edited.jpg",
]
VISIBLE_PATHS = [
    f"{directory}/visible-{index}.jpg"
    for directory in ("Takeout/Rome", "iCloud/Photos", f"{BUNDLE}/originals/A", "Rome")
    for index in range(3)
]
SEEDS = {path: seed for seed, path in enumerate([*EXPECTED_REASONS, *VISIBLE_PATHS])}
EDIT_SEED = 99


def save_photo(root, path, **options):
    capture_time = ROME + timedelta(minutes=10 * SEEDS[path])
    exif = build_exif(DateTimeOriginal=f"{capture_time:%Y:%m:%d %H:%M:%S}")
    save_image(create_image(SEEDS[path], (192, 128)), root / path, exif=exif, **options)


def create_library(root):
    for path in SEEDS:
        save_photo(root, path)
    _, archived, icloud, *_, corrected = EXPECTED_REASONS
    (root / "Backup").mkdir()
    shutil.copy(root / archived, root / COPY_PATHS[0])
    for original, copy_path in zip((icloud, corrected), COPY_PATHS[1:3], strict=True):
        save_image(Image.open(root / original).resize((144, 96)), root / copy_path, quality=90)
    save_image(create_image(EDIT_SEED, (192, 128)), root / COPY_PATHS[3])
    write_clip(root / "Rome/secret-corrected.mov")
    originals = (path.partition("originals/")[2] for path in SEEDS if path.startswith(BUNDLE))
    create_database(root / BUNDLE, {path: {} for path in originals})


def hide_photos(root, results):
    for name, key in {"locked": "inLockedFolder", "archived": "archived"}.items():
        sidecar_path = root / f"Takeout/Rome/secret-{name}.jpg.json"
        write_takeout_sidecar(sidecar_path, ROME, description="secret caption", **{key: True})
    (root / "iCloud/Photos/Photo Details.csv").write_text("imgName,hidden\nsecret-icloud.jpg,yes\n")
    with closing(sqlite3.connect(root / BUNDLE / "database/Photos.sqlite")) as connection:
        connection.executescript(
            """UPDATE ZASSET SET ZHIDDEN = 1 WHERE ZFILENAME = 'secret-hidden.jpg';
            UPDATE ZASSET SET ZTRASHEDSTATE = 1 WHERE ZFILENAME = 'secret-deleted.jpg';"""
        )
    for name, mark in XMP_MARKS.items():
        (root / f"Rome/secret-sidecar-{name}.xmp").write_bytes(build_xmp_packet(mark))
        save_photo(root, f"Rome/secret-embedded-{name}.jpg", xmp=build_xmp_packet(mark))
    (results / "corrections.csv").write_text(
        "path,applies_to,field,value\nRome/secret-corrected.jpg,photo,hidden,yes\n"
    )


def compute_pixels(image):
    return np.asarray(image.convert("RGB").resize((8, 8), Image.Resampling.BOX), float)


SECRET_PIXELS = {
    f"pixels of {seed}": compute_pixels(create_image(seed))
    for seed in [*map(SEEDS.get, EXPECTED_REASONS), EDIT_SEED]
}


def find_leaks(content, secret_hashes):
    """Return a description of each name, hash and picture of a hidden photo in `content`."""
    leaks = {text for text in ("secret", *secret_hashes) if text.encode() in content.lower()}
    try:
        pixels = compute_pixels(Image.open(io.BytesIO(content)))
    except UnidentifiedImageError:
        return leaks
    return leaks | {
        name for name, expected in SECRET_PIXELS.items() if abs(pixels - expected).mean() < 5
    }


def find_leaks_in_files(paths, secret_hashes):
    """Search the files at or below `paths`, and their names. Parquet values are decoded."""
    leaks = set()
    for root in paths:
        assert root.exists()
        for path in filter(lambda path: path.is_file(), [root, *root.rglob("*")]):
            contents = [bytes(path.relative_to(root.parent)), path.read_bytes()]
            if path.suffix == ".parquet":
                values = (
                    value for row in pq.read_table(path).to_pylist() for value in row.values()
                )
                contents += [v if isinstance(v, bytes) else str(v).encode() for v in values]
            leaks.update(*(find_leaks(content, secret_hashes) for content in contents))
    return leaks


def read_live_responses(client):
    groups = client.get_groups()
    texts = [client.get("index.html"), groups, client.get("corrections")]
    return str([*texts, client.get("search?q=secret"), client.get("search?q=photo")]).encode()


def get_media_statuses(client, photo_hash, results):
    thumbnail = get_thumbnail_path(results / "thumbnails", photo_hash).relative_to(results)
    addresses = (thumbnail, f"previews/{photo_hash}", f"originals/{photo_hash}")
    return {client.send_request(address).status_code for address in addresses}


def test_hidden_photos_are_removed_from_all_outputs(tmp_path, tiny_model):
    root, results = tmp_path / "photos", tmp_path / "results"
    secret_paths = [*EXPECTED_REASONS, *COPY_PATHS]

    def run_and_export():
        config = {"photos": root, "results": results, "backbone": tiny_model}
        output = run_snakemake(tmp_path, "sidecars", "--cores", "1", **config)
        for kind in ("folders", "gallery"):
            assert main(["export", "--results", str(results), kind, str(tmp_path / kind)]) == 0
        return output

    create_library(root)
    run_and_export()
    secret_hashes = {compute_file_hash(root / path)[:12] for path in secret_paths}
    outputs = [tmp_path / "folders", tmp_path / "gallery", results / "gallery"]
    outputs += [results / name for name in ("albums.csv", "photos.csv", "photos.parquet")]
    (stored_thumbnails,) = results.glob("features/thumbnail-*")
    # The search finds everything while the photos are visible.
    all_secrets = {"secret", *secret_hashes, *SECRET_PIXELS}
    assert find_leaks_in_files(outputs, secret_hashes) == all_secrets
    assert b"albumevents" in (root / "Rome/secret-corrected.jpg.xmp").read_bytes()

    hide_photos(root, results)
    # An earlier export keeps its copy of a deleted photo, which may soon be the last one.
    (deleted_copy,) = (tmp_path / "folders").rglob("secret-deleted.jpg")
    output = run_and_export()
    secret_hashes |= {compute_file_hash(root / path)[:12] for path in secret_paths}
    assert {row["path"] for row in read_csv(results / "photos.csv")} == set(VISIBLE_PATHS)
    reasons = {row["path"]: row["reason"] for row in read_csv(results / "skipped.csv")}
    for path, reason in EXPECTED_REASONS.items():
        assert reasons[path] == f"hidden: {reason}"
    assert f" {len(secret_paths)} hidden," in output
    assert list((tmp_path / "folders").rglob("secret*")) == [deleted_copy]
    assert main(["export", "--results", str(results), "folders", str(outputs[0]), "--prune"]) == 0
    for path in [*outputs, results / "corrected"]:
        assert find_leaks_in_files([path], secret_hashes) == set(), path
    assert not [path for path in root.rglob("secret*.xmp") if b"albumevents" in path.read_bytes()]
    assert not find_leaks(str(search("secret caption", results, top=99)).encode(), secret_hashes)

    assert find_leaks_in_files([stored_thumbnails], secret_hashes)
    assert main(["prune", "--results", str(results)]) == 0
    assert find_leaks_in_files([stored_thumbnails], secret_hashes) == set()

    client = Client(LiveLibrary(results, write_results))
    assert find_leaks(read_live_responses(client), secret_hashes) == set()
    for path in secret_paths:
        assert get_media_statuses(client, compute_file_hash(root / path), results) == {404}

    # Hide one more in the live gallery, and undo that.
    photo = {"path": (path := "Rome/visible-0.jpg"), "photo_hash": compute_file_hash(root / path)}
    old_chunk_paths = [name for group in client.get_groups().values() for name in group["pieces"]]
    correction_id = client.add_correction("hide", photos=[photo])
    assert path.encode() not in read_live_responses(client).replace(f"Takeout/{path}".encode(), b"")
    assert not any(
        photo["photo_hash"] in client.send_request(name).text for name in old_chunk_paths
    )
    assert get_media_statuses(client, photo["photo_hash"], results) == {404}
    assert client.library.write_tables()
    assert photo["photo_hash"][:12] not in find_leaks_in_files(
        outputs[2:], [photo["photo_hash"][:12]]
    )
    client.undo_correction(correction_id)
    assert photo["photo_hash"].encode() in read_live_responses(client)
    assert get_media_statuses(client, photo["photo_hash"], results) == {200}
