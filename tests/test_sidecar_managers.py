"""What darktable and Lightroom read from our sidecars. darktable is the real program."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from clips import write_clip
from metadata_support import build_xmp_packet, write_exif_photo
from support import run_exiftool, skip_unless_ci
from test_raw import FILES, TAKEN
from test_sidecars import (
    BARRED,
    HIERARCHY,
    SUBJECT,
    WEDDING,
    compute_digest,
    get_actions,
    read_directory_files,
    read_with_exiftool,
    write_event_tags,
)

from albumevents.library.catalog.scan import scan_directory
from albumevents.outputs.sidecars.document import SidecarDocument
from albumevents.outputs.sidecars.photo_metadata import PhotoMetadata, read_keywords
from albumevents.outputs.sidecars.update import remove_tags, write_tags

EMBEDDED = {
    "xmp": [
        *("-XMP:Rating=4", "-XMP:Label=Green", "-XMP-dc:Title=Zoë & <Al>"),
        *("-XMP-dc:Description=First line\nsecond line", "-XMP-dc:Creator=Ann"),
        *("-XMP-dc:Publisher=Club", "-XMP-dc:Rights=CC BY", "-XMP-acdsee:Notes=Reprint"),
    ],
    "iptc": ["-IPTC:Caption-Abstract=Harbour", "-IPTC:By-line=Ann", "-IPTC:CopyrightNotice=CC BY"],
    "exif": ["-EXIF:Rating=3", "-ImageDescription=Harbour", "-Artist=Ann", "-EXIF:Copyright=CC BY"],
    "comment": ["-EXIF:UserComment=Am Hafen", "-EXIF:ImageDescription=Harbour"],
}


@pytest.fixture
def root(tmp_path):
    return write_exif_photo(tmp_path / "photos/a.jpg").parent


def import_into_darktable(directory, work_directory):
    """Return each file's stars, colour labels, text fields and tags, as darktable stores them."""
    if not shutil.which("darktable-cli"):
        skip_unless_ci("darktable is not installed")
    (work_directory / "out").mkdir(parents=True)
    library = work_directory / "library.db"
    options = ["--library", library, "--configdir", work_directory, "--cachedir", work_directory]
    command = ["darktable-cli", directory, work_directory / "out", "--width", "8", "--height", "8"]
    options += ["--disable-opencl", "--conf", "ui_last/import_last_tags_imported=TRUE"]
    subprocess.run(
        [*command, "--out-ext", "jpg", "--core", *options], check=True, capture_output=True
    )
    with closing(sqlite3.connect(library)) as database:
        database.execute("ATTACH ? AS data", [str(work_directory / "data.db")])
        queries = {
            "labels": "SELECT color FROM color_labels WHERE imgid = ?",
            "texts": "SELECT key || ':' || value FROM meta_data WHERE id = ? AND key < 6",
            "tags": "SELECT name FROM tagged_images JOIN data.tags ON id = tagid "
            "WHERE imgid = ? AND name NOT LIKE 'darktable|%'",
        }
        images = database.execute("SELECT id, filename, flags & 7 FROM images").fetchall()
        return {
            name: {"stars": rating}
            | {
                key: sorted(row[0] for row in database.execute(query, [image_id]))
                for key, query in queries.items()
            }
            for image_id, name, rating in images
        }


@pytest.mark.slow
def test_darktable_keeps_embedded_metadata_and_reads_one_album_tag(tmp_path):
    root = tmp_path / "photos"
    for name, arguments in EMBEDDED.items():
        run_exiftool(*arguments, write_exif_photo(root / f"{name}.jpg"))
    before = import_into_darktable(root, tmp_path / "before")
    assert (before["xmp.jpg"]["stars"], before["xmp.jpg"]["labels"]) == (4, [2])
    assert all(metadata["texts"] for metadata in before.values())
    tags = dict.fromkeys(before, (("albumevents", "Album", "Rome, 1,000 steps"),))
    assert set(get_actions(write_tags(root, tags, preview=False)).values()) == {"create"}
    after = import_into_darktable(root, tmp_path / "after")
    assert [len(after[f"{name}.jpg"]["texts"]) for name in EMBEDDED] == [6, 3, 3, 1]
    for name, old_content in before.items():
        assert (after[name]["stars"], after[name]["labels"]) == (
            old_content["stars"],
            old_content["labels"],
        )
        assert set(after[name]["texts"]) >= set(old_content["texts"])
        assert after[name]["tags"] == ["albumevents|Album|Rome - 1\N{MIDDLE DOT}000 steps"]


@pytest.mark.slow
def test_new_sidecar_repeats_embedded_properties_and_is_removed_whole(root):
    run_exiftool(*EMBEDDED["xmp"], "-XMP-dc:Title-de=Hafen", root / "a.jpg")
    before, listing = read_directory_files(root), compute_digest(root)
    write_event_tags(root)
    embedded = {
        name: value
        for name, value in read_with_exiftool(root / "a.jpg").items()
        if "XMP-x:" not in name
    }
    assert len(embedded) == 9
    assert embedded.items() <= read_with_exiftool(root / "a.jpg.xmp").items()
    assert (write_event_tags(root), compute_digest(root)) == ({"a.jpg.xmp": "keep"}, listing)
    remove_tags(root)
    assert read_directory_files(root) == before


@pytest.mark.slow
@pytest.mark.parametrize("byte_order", ["MM", "II"])
def test_unicode_user_comment_becomes_the_description(root, byte_order):
    run_exiftool("-all=", root / "a.jpg")
    run_exiftool(f"-ExifByteOrder={byte_order}", "-EXIF:UserComment=港の夕日", root / "a.jpg")
    write_event_tags(root)
    assert read_with_exiftool(root / "a.jpg.xmp")["XMP-dc:Description"] == "港の夕日"


@pytest.mark.slow
@pytest.mark.parametrize("is_edited", [False, True])
def test_copied_rating_does_not_mask_a_later_rejection(root, is_edited):
    def scan_rating():
        return scan_directory(root, cache=root.parent / "cache").catalog["rating"][0].as_py()

    run_exiftool("-XMP:Rating=4", root / "a.jpg")
    write_event_tags(root)
    if is_edited:
        run_exiftool("-TagsList+=mine", root / "a.jpg.xmp")
    run_exiftool("-XMP:Rating=-1", root / "a.jpg")
    assert scan_rating() == -1
    run_exiftool("-XMP:Rating=2", root / "a.jpg.xmp")
    assert scan_rating() == 2


@pytest.mark.slow
@pytest.mark.parametrize("is_edited", [False, True])
def test_missing_properties_are_added_to_sidecar_once(root, is_edited):
    """The sidecars that 0.4.0 created have none."""
    run_exiftool("-XMP:Rating=4", "-XMP-dc:Title=Harbour", root / "a.jpg")
    document, sidecar = SidecarDocument(), root / "a.jpg.xmp"
    document.set_tags(
        [("albumevents", "Highlight")], PhotoMetadata(read_keywords(None), {}), created=True
    )
    sidecar.write_bytes(document.data)
    if is_edited:
        run_exiftool("-TagsList+=mine", sidecar)
    assert [write_event_tags(root)["a.jpg.xmp"] for _ in range(2)] == ["update", "keep"]
    assert (
        read_with_exiftool(sidecar)["XMP-xmp:Rating"],
        read_with_exiftool(sidecar)["XMP-dc:Title"],
    ) == (
        4,
        "Harbour",
    )
    run_exiftool("-XMP-dc:Title=", sidecar)
    write_event_tags(root, "party")
    write_event_tags(root)
    assert "XMP-dc:Title" not in read_with_exiftool(sidecar)


@pytest.mark.slow
def test_properties_are_added_to_sidecar_copy_but_not_to_existing_sidecar(root):
    run_exiftool("-XMP:Rating=4", root / "a.jpg")
    (root / "a.xmp").write_bytes(build_xmp_packet())
    write_event_tags(root)
    assert "XMP-xmp:Rating" not in read_with_exiftool(root / "a.xmp")
    assert read_with_exiftool(root / "a.jpg.xmp")["XMP-xmp:Rating"] == 4


@pytest.mark.slow
def test_video_keywords_are_not_masked(root):
    write_clip(root / "b.mp4")
    run_exiftool("-XMP-dc:Subject=sea", root / "b.mp4")
    write_event_tags(root, photos=["b.mp4"])
    assert read_with_exiftool(root / "b.mp4.xmp")[SUBJECT] == ["sea", WEDDING]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("raw", "photo"), [("b.nef", "b.nef"), ("b.NEF", "b.jpg"), ("RAW/b.nef", "b.jpg")]
)
def test_raw_file_gets_the_sidecar_name_that_lightroom_reads(root, raw, photo):
    if photo != raw:
        write_exif_photo(root / photo, DateTimeOriginal=TAKEN)
    (root / raw).parent.mkdir(exist_ok=True)
    (root / raw).write_bytes(FILES["nef"]())
    short_sidecar_name, listing = f"{raw[:-4]}.xmp", compute_digest(root)
    assert write_event_tags(root, photos=[photo]) == {
        short_sidecar_name: "create",
        f"{photo}.xmp": "create",
    }
    properties = read_with_exiftool(root / short_sidecar_name)
    assert (properties[HIERARCHY], properties["XMP-photoshop:SidecarForExtension"]) == (
        ["own", BARRED],
        "NEF",
    )
    assert (set(write_event_tags(root, photos=[photo]).values()), compute_digest(root)) == (
        {"keep"},
        listing,
    )
    assert set(write_event_tags(root, event=None, photos=[photo]).values()) == {"delete"}
    write_event_tags(root, photos=[photo])
    assert set(get_actions(remove_tags(root)).values()) == {"delete"}
    assert not list(root.rglob("*.xmp"))


@pytest.mark.slow
def test_lightroom_edits_reach_the_full_sidecar_and_survive_removal(root):
    (root / "b.nef").write_bytes(FILES["nef"]())
    write_event_tags(root, photos=["b.nef"])
    run_exiftool("-XMP:Rating=5", root / "b.xmp")
    write_event_tags(root, photos=["b.nef"])
    assert read_with_exiftool(root / "b.nef.xmp")["XMP-xmp:Rating"] == 5
    assert get_actions(remove_tags(root)) == {"b.nef.xmp": "delete", "b.xmp": "update"}
    assert read_with_exiftool(root / "b.xmp")["XMP-xmp:Rating"] == 5


def test_short_sidecar_is_not_written_for_dng_or_shared_stem(root):
    (root / "a.nef").write_bytes(FILES["nef"]())
    write_exif_photo(root / "a.jpg", DateTimeOriginal="1999:01:02 03:04:05")
    (root / "b.dng").write_bytes(FILES["dng"]())
    assert write_event_tags(root, photos=["a.nef", "b.dng"]).keys() == {"a.nef.xmp", "b.dng.xmp"}


@pytest.mark.slow
def test_album_tag_that_a_manager_flattened_is_not_read_as_a_keyword(root):
    write_tags(root, {"a.jpg": [("albumevents", "Album", "Rome, 3 May 2024")]}, preview=False)
    run_exiftool("-XMP-dc:Subject=Rome - 3 May 2024", "-XMP-dc:Subject=mine", root / "a.jpg.xmp")
    catalog = scan_directory(root, cache=root.parent / "cache").catalog
    assert catalog["keywords"].to_pylist() == [["mine"]]
