"""Results are no more readable than the photos, and shared ones stay shared."""

import os
import shutil
import struct
from pathlib import Path

import pytest
from support import make_library, run_snakemake

from albumevents.api import label_photos
from albumevents.features.store import FeatureSpace, FeatureStore, create_store_table
from albumevents.storage.access import AllowedReaders, find_readers, restrict_results
from albumevents.storage.files import write_json
from albumevents.storage.user_cache import get_cache_directory

NOBODY = 65534


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def other_group():
    groups = [NOBODY] if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return min(groups, default=None) or pytest.skip("this user has only one group")


def list_accessible_paths(directory, group=None):
    """List the files below `directory` that another user in `group` can read."""

    def has_permission(path, permission_bit):
        status = path.stat()
        return status.st_mode >> (3 if status.st_gid == group else 0) & permission_bit

    files = {path for path in directory.iterdir() if path.is_file() and has_permission(path, 4)}
    subdirectories = (
        path for path in directory.iterdir() if path.is_dir() and has_permission(path, 1)
    )
    return files.union(*(list_accessible_paths(path, group) for path in subdirectories))


def test_find_readers_distinguishes_acl_mask_from_group_permissions(tmp_path):
    (photo_path := tmp_path / "1.jpg").touch()
    # (tag, rights, id) for the owner, one named user, the group, the mask and others.
    entries = [(1, 6, -1), (2, 4, os.geteuid()), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(photo_path, "system.posix_acl_access", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    assert find_readers(tmp_path, ["1.jpg"], [tmp_path / "results"]) == AllowedReaders()


@pytest.mark.parametrize(
    ("name", "mode", "expected"),
    [
        (".", 0o700, None),  # This mode also protects the results.
        ("home", 0o711, None),
        ("home", 0o700, AllowedReaders()),
        ("home/photos/a", 0o750, AllowedReaders(os.getegid())),
        ("home/photos/a/1.jpg", 0o600, AllowedReaders()),
        ("home/photos/a/1.jpg", 0o604, AllowedReaders()),
        ("home/photos/a/1.jpg", 0o640, AllowedReaders(os.getegid())),
        ("home/photos/unused", 0o700, None),
        ("behind a link", 0o700, AllowedReaders()),
        ("behind a link/3.jpg", 0o600, AllowedReaders()),
        ("above a linked folder", 0o700, AllowedReaders()),
    ],
)
def test_find_readers_follows_most_restrictive_file_or_directory(tmp_path, name, mode, expected):
    root, linked_directory = tmp_path / "home/photos", tmp_path / "above a linked folder/b"
    for path in (
        root / "a/1.jpg",
        root / "unused/0",
        linked_directory / "2.jpg",
        tmp_path / "behind a link/3.jpg",
    ):
        path.parent.mkdir(parents=True)
        path.touch()
    (root / "b").symlink_to(linked_directory)
    (root / "3.jpg").symlink_to(tmp_path / "behind a link/3.jpg")
    (tmp_path / name).chmod(mode)
    paths = ["a/1.jpg", "b/2.jpg", "3.jpg", "gone.jpg"]
    assert find_readers(root, paths, [tmp_path / "results", tmp_path / "store"]) == expected


def test_output_is_group_readable_only_if_sources_share_one_group(tmp_path, other_group):
    for name in ("1.jpg", "2.jpg"):
        (tmp_path / name).touch(0o640)
    os.chown(tmp_path / "1.jpg", -1, other_group)
    results = tmp_path / "results"
    assert find_readers(tmp_path, ["1.jpg", "2.jpg"], [results]) == AllowedReaders()
    write_json("old", results / "gallery/index.html")
    write_json("the user's own", notes_path := results / "notes.json")
    (results / "gallery/link").symlink_to(notes_path)
    restrict_results(results, results / "features", find_readers(tmp_path, ["1.jpg"], [results]))
    write_json("new", results / "photos.csv")
    (results / "work/plainly written").touch()
    assert (
        list_accessible_paths(results)
        == list_accessible_paths(results, os.getegid())
        == {notes_path}
    )
    assert len(list_accessible_paths(results, other_group)) == 5


def test_unreadable_shard_of_another_user_is_skipped(tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    store = FeatureStore(Path(), FeatureSpace("any", {}))
    for key in ("private", "shared"):
        with store.create_writer("test") as writer:
            writer.add(create_store_table([key], [1]))
    (private_shard := store.locate_keys({"private"})["private"]).chmod(0)
    user_id = os.geteuid()
    os.seteuid(user_id or NOBODY)
    try:
        assert set(store.locate_keys({"private", "shared"})) == {"shared"}
    finally:
        os.seteuid(user_id)
    assert private_shard.exists()


@pytest.fixture
def settings(tmp_path, tiny_model):
    (tmp_path / "events.yaml").write_text("party: balloons\nwalk: a path")
    return {"events": tmp_path / "events.yaml", "backbone": tiny_model, "store": tmp_path / "store"}


@pytest.mark.slow
def test_private_library_restricts_only_its_shards_in_shared_store(tmp_path, settings):
    store, shared_library = settings["store"], make_library(tmp_path / "lab", ["one", "two"])
    shutil.move(shared_library / "two", (home_directory := tmp_path / "home") / "two")
    label_photos(shared_library, threads=1, **settings)
    accessible_paths = list_accessible_paths(store)
    assert accessible_paths == {path for path in store.rglob("*") if path.is_file()}
    label_photos(home_directory, threads=1, **settings)
    assert len(list_accessible_paths(store)) > len(accessible_paths)
    home_directory.chmod(0o700)
    make_library(home_directory, ["one", "two", "three"], photos=1)
    shutil.rmtree(home_directory / "one")
    label_photos(home_directory, threads=1, **settings)
    assert list_accessible_paths(store) == accessible_paths
    assert list(get_cache_directory().glob("prompts-*/*.parquet"))
    assert not [
        path for path in list_accessible_paths(get_cache_directory()) if path.suffix == ".parquet"
    ]


@pytest.mark.slow
def test_run_on_private_photo_writes_no_file_readable_by_others(tmp_path, settings):
    photos = make_library(tmp_path / "photos", ["one"])
    (photos / "one/1.jpg").chmod(0o600)
    write_json("of an earlier version", old_results_path := tmp_path / "results/edited/albums.csv")
    run_snakemake(tmp_path, photos=photos, **settings)
    thumbnails = list(tmp_path.glob("results/gallery/thumbnails/*/*.jpg"))
    assert {path.stat().st_mode & 0o777 for path in (old_results_path, *thumbnails)} == {0o600}
    assert len(thumbnails) == 3
    assert not list_accessible_paths(tmp_path / "results")
    assert {path.name for path in list_accessible_paths(settings["store"])} == {"space.json"}
