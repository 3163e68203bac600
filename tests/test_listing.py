"""Listing the photos under a directory."""

import os

import pytest

from albumevents.errors import UserError
from albumevents.library.listing import list_directory


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"x")


def list_photo_paths(root, exclude=()):
    return [photo.path for photo in list_directory(root, exclude).photos]


def test_list_directory_includes_media_and_omits_system_files(tmp_path):
    create_files(tmp_path, "b/IMG.JPG", "a.heic", "b/notes.txt", "b/clip.MOV", "b/x.psd", "jpg")
    create_files(
        tmp_path, "b/._IMG.JPG", "b/@eaDir/IMG.JPG/thumb.jpg", "#recycle/a.jpg", ".git/a.png"
    )
    listing = list_directory(tmp_path)
    assert [photo.path for photo in listing.photos] == ["a.heic", "b/IMG.JPG", "b/clip.MOV"]
    assert listing.skipped == [("b/x.psd", "unsupported image format")]
    assert ("b/clip.MOV", "video") in list_directory(tmp_path, key="dataset").skipped


@pytest.mark.parametrize(
    "directory",
    [
        *("__MACOSX", ".AppleDouble", ".thumbnails", "$RECYCLE.BIN", "#snapshot", "@Recycle"),
        *("Catalog Previews.lrdata", "Old.photolibrary/Thumbnails", "storage/cache/thumbnails"),
        "immich/thumbs/0b1c2d3e-0000-4000-8000-123456789abc",
    ],
)
def test_system_files_are_neither_listed_nor_reported(tmp_path, directory):
    create_files(tmp_path, "thumbs/a.jpg", f"{directory}/b.jpg", "._a.jpg.xmp", "Thumbs.db")
    listing = list_directory(tmp_path)
    assert (list_photo_paths(tmp_path), listing.skipped, listing.sidecars) == (
        ["thumbs/a.jpg"],
        [],
        [],
    )


@pytest.mark.parametrize(
    ("glob", "expected_paths"),
    [
        ("screenshots", ["[19] Rome/c.jpg", "a/b.png", "ete\u0301/d.jpg"]),
        ("a/Screenshots/", ["[19] Rome/c.jpg", "a/b.png", "ete\u0301/d.jpg"]),
        ("*.png", ["[19] Rome/c.jpg", "a/Screenshots/s.jpg", "ete\u0301/d.jpg"]),
        ("[19] Rome", ["a/Screenshots/s.jpg", "a/b.png", "ete\u0301/d.jpg"]),
        ("et\u00e9", ["[19] Rome/c.jpg", "a/Screenshots/s.jpg", "a/b.png"]),
    ],
)
def test_exclude_omits_matching_paths(tmp_path, glob, expected_paths):
    create_files(tmp_path, "a/Screenshots/s.jpg", "a/b.png", "[19] Rome/c.jpg", "ete\u0301/d.jpg")
    assert list_photo_paths(tmp_path, [glob]) == expected_paths


def test_exclude_accepts_absolute_paths_and_reports_unmatched_globs(tmp_path):
    root = tmp_path / "Photos"
    create_files(root, "originals/a.jpg", "old/b.jpg")
    assert list_photo_paths(root, [f"{root}/old"]) == ["originals/a.jpg"]
    assert list_directory(root, ["old", "a,b"]).unmatched_globs == {"a,b"}


def test_list_directory_follows_symlinks_once_and_skips_cycles(tmp_path):
    create_files(tmp_path, "library/z/a.jpg", "elsewhere/b.jpg", "private/c.jpg")
    root = tmp_path / "library"
    links = {"alias": "z", "z/loop": "..", "up": "..", "far": "../elsewhere", "gone.jpg": "nothing"}
    for name, target in {**links, "self": "self"}.items():
        (root / name).symlink_to(target)
    assert list_photo_paths(root) == ["far/b.jpg", "z/a.jpg"]
    assert [path for path, _ in list_directory(root).skipped] == [
        "alias",
        "gone.jpg",
        "self",
        "up",
        "z/loop",
    ]


def test_list_directory_skips_fifo_and_non_utf8_name(tmp_path):
    create_files(tmp_path, "a.jpg", os.fsdecode(b"caf\xe9.jpg"))
    os.mkfifo(tmp_path / "pipe.jpg")
    assert list_directory(tmp_path).skipped == [
        ("caf\\xe9.jpg", "its name is not UTF-8: rename it"),
        ("pipe.jpg", "not a regular file"),
    ]


def test_listing_digest_changes_only_with_photos(tmp_path):
    create_files(tmp_path, "a/deep/x.jpg")
    digests = [list_directory(tmp_path).compute_digest()]
    create_files(tmp_path, "a/notes.txt", ".DS_Store")
    assert list_directory(tmp_path).compute_digest() == digests[0]
    for change in (
        lambda: create_files(tmp_path, "a/deep/y.jpg"),
        lambda: (tmp_path / "a/deep/y.jpg").write_bytes(b"longer"),
        lambda: (tmp_path / "a").rename(tmp_path / "b"),
        lambda: (tmp_path / "b/deep/y.jpg").unlink(),
    ):
        change()
        digests.append(list_directory(tmp_path).compute_digest())
    assert len(set(digests)) == 5


def test_list_directory_rejects_root_without_photos(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        list_directory(tmp_path / "absent")
    create_files(tmp_path, "a.psd")
    with pytest.raises(UserError, match=r"No JPEG.*\(a.psd: unsupported image"):
        list_directory(tmp_path)
    with pytest.raises(UserError, match="is a file"):
        list_directory(tmp_path / "a.psd")
