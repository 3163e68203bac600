"""Apple's library bundles, the iCloud export, and cloud-only files."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from apple_libraries import create_database
from metadata_support import write_exif_photo
from pydantic import ValidationError
from support import create_image, save_image

from albumevents.errors import UserError
from albumevents.library import apple_photos
from albumevents.library.catalog.external_metadata import compute_library_digest
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.listing import list_directory
from albumevents.locations import Locations
from albumevents.outputs.sidecars.update import remove_tags, write_tags
from albumevents.recognition.album_text import extract_album_names
from albumevents.storage.tables import CORRECTIONS

HEADER = "imgName,fileChecksum,favorite,hidden,deleted,originalCreationDate,viewCount,importDate\n"
TAGS = [("albumevents", "Highlight")]


def scan_with_cache(root, tmp_path):
    return scan_directory(root, cache=tmp_path / "cache")


def read_file_contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "originals"),
    [
        ("Photos Library.photoslibrary", "originals"),
        ("Fotos.PhotosLibrary", "Masters"),
        ("iPhoto Library.photolibrary", "Masters"),
        ("Old.migratedphotolibrary", "Originals"),
        ("Aperture.aplibrary", "Masters"),
    ],
)
def test_bundle_is_scanned_as_root_album_and_never_modified(tmp_path, name, originals):
    bundle = tmp_path / "Pictures" / name
    for path in ("A/1.jpg", "F/2.jpg"):
        write_exif_photo(bundle / originals / path)
    create_database(bundle, {"A/1.jpg": {}, "F/2.jpg": {}})
    for path in ("scopes/cloudsharing/1.jpg", "resources/renders/1.jpg", "Previews/1.jpg", "1.jpg"):
        write_exif_photo(bundle / path)
    (link := tmp_path / "links/roll").parent.mkdir()
    link.symlink_to(bundle / originals)
    expected_contents = read_file_contents(bundle)
    for root, count in {
        bundle.parent: 2,
        bundle: 2,
        bundle / originals / "A": 1,
        link.parent: 2,
    }.items():
        catalog = scan_with_cache(root, tmp_path).catalog
        assert catalog["album"].to_pylist() == ["."] * count
        assert not any(extract_album_names(catalog, CORRECTIONS.empty_table())["."])
        outcomes = write_tags(root, dict.fromkeys(catalog["path"].to_pylist(), TAGS), preview=False)
        assert ["Apple Photos" in outcome.reason for outcome in outcomes] == [True] * count
    assert read_file_contents(bundle) == expected_contents
    with pytest.raises(UserError, match="only the originals are read"):
        list_directory(bundle / "scopes")


@pytest.mark.parametrize("asset_table", ["ZASSET", "ZGENERICASSET"])
def test_scan_reads_hidden_state_dates_favourites_and_albums_from_database(tmp_path, asset_table):
    bundle, june_first = tmp_path / "a.photoslibrary", 675_770_400  # 2022-06-01 10:00 UTC
    date_columns = {"ZDATECREATED": june_first, "ZTIMEZONEOFFSET": 7200}
    assets = {
        "A/adjusted.jpg": date_columns | {"ZFAVORITE": 1},
        "A/burst.jpg": {"ZVISIBILITYSTATE": 2},
        "A/deleted.jpg": {"ZTRASHEDSTATE": 1},
        "A/hidden.jpg": {"ZHIDDEN": 1, "ZDATECREATED": 1e18},
        "A/same.jpg": date_columns,
    }
    create_database(
        bundle,
        assets,
        {"Rome": ["A/adjusted.jpg", "A/same.jpg"], "Forum": ["A/same.jpg"]},
        asset_table=asset_table,
    )
    write_exif_photo(bundle / "originals/A/adjusted.jpg", DateTimeOriginal="2021:03:03 08:00:00")
    write_exif_photo(bundle / "originals/A/same.jpg", DateTimeOriginal="2022:06:01 12:00:00")
    for name in ("burst", "deleted", "hidden", "hidden_4", "unlisted"):
        write_exif_photo(bundle / f"originals/A/{name}.jpg")
    columns = ["hidden", "album", "taken", "time_source", "rating"]
    rows = scan_with_cache(bundle, tmp_path).catalog.select(columns).to_pylist()
    assert [" ".join(str(value) for value in row.values() if value) for row in rows] == [
        "Rome 2022-06-01 12:00:00 apple_photos 5",
        "rejected .",
        "deleted .",
        "hidden album .",
        "hidden album .",
        "Forum 2022-06-01 12:00:00 exif_original",
        "deleted .",
    ]


def test_change_in_write_ahead_log_is_read_and_changes_the_digest(tmp_path):
    bundle = write_exif_photo(tmp_path / "a.photoslibrary/originals/A/1.jpg").parents[2]
    with closing(sqlite3.connect(create_database(bundle, {"A/1.jpg": {}}))) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        first_scan = scan_with_cache(bundle, tmp_path)
        with connection:
            connection.execute("UPDATE ZASSET SET ZHIDDEN = 1")
        expected_contents = read_file_contents(bundle)
        second_scan = scan_with_cache(bundle, tmp_path)
        assert read_file_contents(bundle) == expected_contents
    assert first_scan.catalog["hidden"].to_pylist() == [None]
    assert second_scan.catalog["hidden"].to_pylist() == ["hidden album"]
    assert first_scan.library_digest != second_scan.library_digest


def test_legacy_database_marks_both_files_of_a_raw_pair(tmp_path):
    bundle = tmp_path / "a.photoslibrary"
    for name in ("shown", "hidden", "partner", "deleted"):
        write_exif_photo(bundle / f"Masters/2019/{name}.jpg")
    (bundle / "database").mkdir()
    with closing(sqlite3.connect(bundle / "database/photos.db")) as connection:
        connection.executescript(
            """CREATE TABLE RKMaster (uuid, imagePath);
            INSERT INTO RKMaster VALUES ('s', '2019/shown.jpg'), ('h', '2019/hidden.jpg'),
                ('p', '2019/partner.jpg'), ('d', '2019/deleted.jpg');
            CREATE TABLE RKVersion (modelId, isHidden, isInTrash, showInLibrary,
                masterUuid, rawMasterUuid, nonRawMasterUuid);
            INSERT INTO RKVersion VALUES (1, 0, 0, 1, 's', NULL, 's'), (2, 0, 1, 1, 's', NULL, 's'),
                (3, 1, 0, 1, 'h', 'p', 'h'), (4, 0, 1, 1, 'd', NULL, 'd'),
                (5, 0, 0, 0, 'd', NULL, 'd');"""
        )
    reasons = scan_with_cache(bundle, tmp_path).catalog["hidden"].to_pylist()
    assert reasons == ["deleted", "hidden album", "hidden album", None]


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "is missing"), (b"x" * 999, "not a database"), (b"", "no such")]
)
def test_library_with_unreadable_database_is_omitted(tmp_path, caplog, content, cause):
    root = write_exif_photo(tmp_path / "Pictures/other.jpg").parent
    bundle = write_exif_photo(root / "a.photoslibrary/originals/A/1.jpg").parents[2]
    if content is not None:
        create_database(bundle, {}).write_bytes(content)
    result = scan_with_cache(root, tmp_path)
    assert result.catalog["path"].to_pylist() == ["other.jpg"]
    assert [cause in reason for reason in result.skipped["reason"].to_pylist()] == [True]
    assert cause in caplog.text
    with pytest.raises(UserError, match=cause):
        scan_with_cache(bundle, tmp_path)


def test_tags_in_a_bundle_are_reported_and_not_removed(tmp_path):
    write_exif_photo(tmp_path / "old/originals/A/1.jpg")
    write_tags(tmp_path, {"old/originals/A/1.jpg": TAGS}, preview=False)
    (tmp_path / "old").rename(tmp_path / "a.photoslibrary")
    expected_contents = read_file_contents(tmp_path)
    assert [outcome.action for outcome in remove_tags(tmp_path)] == ["leave alone"]
    assert read_file_contents(tmp_path) == expected_contents


@pytest.mark.parametrize("key", ["results", "store", "crawl_dir", "corrections"])
def test_locations_reject_output_paths_inside_bundle(tmp_path, key):
    (bundle := tmp_path / "a.photoslibrary").mkdir()
    (bundle / "there").touch()
    with pytest.raises(ValidationError, match="Apple Photos"):
        Locations(photos=bundle / "originals", **{key: bundle / "there"})


@pytest.fixture
def export(tmp_path):
    root = tmp_path / "export"
    parts = {
        1: {
            "A.JPG": 'no,no,no,"Saturday June 4,2022 12:11 PM GMT"',
            "B.JPG": 'yes,no,no,"Monday January 6,2020 12:05 AM GMT"',
        },
        2: {"B.JPG": 'no,no,no,"Saturday June 4,2022 14:00 PM GMT"', "C.JPG": "no,no,yes,"},
    }
    for part_number, rows in parts.items():
        directory = root / f"iCloud Fotos Teil {part_number} von 2/Photos"
        for name in rows:
            save_image(create_image(part_number), directory / name)
        lines = (f"{name},x,{row},1,\n" for name, row in rows.items())
        (directory / "Photo Details-1.csv").write_text(HEADER + "".join(lines))
    write_exif_photo(root / "iCloud Fotos Teil 2 von 2/Recently Deleted/D.JPG")
    (albums := root / "iCloud Fotos Teil 1 von 2/Albums").mkdir()
    (albums / "Zoë's wedding.csv").write_text("Images\nA.JPG\nC.JPG\n")
    (albums / "Zoë's wedding-1.csv").write_text("Images\nB.JPG\n")
    (albums / "Favorites.csv").write_text("imgName\nA.JPG\n")
    return root


def test_scan_reads_icloud_details_and_albums(tmp_path, export, caplog):
    catalog = scan_with_cache(export, tmp_path).catalog
    assert [
        (row["album"], str(row["taken"]), row["rating"], row["trashed"])
        for row in catalog.to_pylist()
    ] == [
        ("Zoë's wedding", "2022-06-04 12:11:00", None, False),
        (".", "2020-01-06 00:05:00", 5, False),
        ("Zoë's wedding", "2022-06-04 14:00:00", None, False),
        (".", "None", None, True),
        (".", "None", None, True),
    ]
    names = extract_album_names(catalog, CORRECTIONS.empty_table())
    assert (names["Zoë's wedding"].name, any(names["."])) == ("Zoë's wedding", False)
    assert "Warning" not in caplog.text


def test_icloud_export_hides_by_column_album_csv_and_directory(tmp_path):
    root = tmp_path / "export"
    for path in ("Photos/A.JPG", "Photos/B.JPG", "Photos/C.JPG", "Photos/D.JPG", "Hidden/E.JPG"):
        write_exif_photo(root / path)
    rows = ["A.JPG,x,no,yes,no", "B.JPG,x,no,yes,no", "B.JPG,y,yes,no,no", "D.JPG,x,no,no,no"]
    (root / "Photos/Photo Details.csv").write_text(HEADER + "\n".join(rows))
    (root / "Albums").mkdir()
    (root / "Albums/Hidden.csv").write_text("Images\nC.JPG\n")
    assert scan_with_cache(root, tmp_path).catalog["hidden"].to_pylist() == ["hidden album"] * 4 + [
        None
    ]


def test_scan_omits_photos_of_unreadable_details_csv(tmp_path, export):
    min(export.rglob("Photo Details*")).write_bytes(bytes(100))
    result = scan_with_cache(export, tmp_path)
    assert not any("Teil 1" in path for path in result.catalog["path"].to_pylist())
    assert ["may be hidden" in text for text in result.skipped["reason"].to_pylist()] == [True] * 2


def test_scan_reads_album_csv_without_details_csv(tmp_path, caplog):
    root = write_exif_photo(tmp_path / "export/Photos/a 1.jpg").parents[1]
    (root / "Albums").mkdir()
    (root / "Albums/Zoo.csv").write_text("Images\r\nA\xa01.JPG\r\n", "utf-16")
    (root / "Albums/records.csv").write_text("artist,title\n")
    assert scan_with_cache(root, tmp_path).catalog["album"].to_pylist() == ["Zoo"]
    assert "Warning" not in caplog.text


def test_icloud_times_take_offset_from_embedded_time(tmp_path, export):
    write_exif_photo(
        export / "iCloud Fotos Teil 1 von 2/Photos/A.JPG", DateTimeOriginal="2022:06:04 05:11:48"
    )
    capture_times = scan_with_cache(export, tmp_path).catalog["taken"].to_pylist()
    assert (str(capture_times[0]), str(capture_times[2])) == (
        "2022-06-04 05:11:48",
        "2022-06-04 07:00:00",
    )


def test_icloud_csv_edit_changes_digest_and_invalid_date_is_logged(tmp_path, export, caplog):
    def compute_digest():
        return compute_library_digest(export, list_directory(export), tmp_path / "cache")

    digests = {compute_digest()}
    for name, old_text, new_text in (
        ("*wedding.csv", "A.JPG", ""),
        ("*Details*", "Saturday June 4,", "4/6/"),
    ):
        csv_path = min(export.rglob(name))
        csv_path.write_text(csv_path.read_text().replace(old_text, new_text))
        digests.add(compute_digest())
    assert len(digests) == 3
    assert scan_with_cache(export, tmp_path).library_digest == compute_digest()
    assert "date in line 2" in caplog.text


def test_scan_skips_cloud_only_files_without_opening_them(tmp_path, monkeypatch):
    root = write_exif_photo(tmp_path / "photos/a.jpg").parent
    for name in (".b.HEIC.icloud", ".a.jpg.xmp.icloud", ".notes.txt.icloud", "c.jpg"):
        (root / name).write_text("absent")
    assert apple_photos.is_dataless(SimpleNamespace(st_flags=0x40000020))
    monkeypatch.setattr(
        apple_photos, "is_dataless", lambda stat_result: stat_result.st_size == len("absent")
    )
    skipped_columns = scan_with_cache(root, tmp_path).skipped.to_pydict()
    assert skipped_columns["path"] == ["a.jpg.xmp", "b.HEIC", "c.jpg"]
    assert set(skipped_columns["reason"]) == {"only in the cloud: download it"}
    assert list_directory(root, ["*.heic", "c*", "*.xmp"]).skipped == []
    (outcome,) = write_tags(root, {"a.jpg": TAGS}, preview=False)
    assert "only in the cloud" in outcome.reason


def test_scan_omits_subdirectory_of_unreadable_details_csv(tmp_path):
    root = write_exif_photo(tmp_path / "export/other.jpg").parent
    write_exif_photo(root / "Photos/2022/A.JPG")
    (csv_path := root / "Photos/Photo Details.csv").write_text(HEADER + "A.JPG,x,no,yes,no")
    assert scan_with_cache(root, tmp_path).catalog["hidden"].to_pylist() == ["hidden album", None]
    csv_path.write_bytes(bytes(100))
    assert scan_with_cache(root, tmp_path).catalog["path"].to_pylist() == ["other.jpg"]
