"""`export folders`: output paths, and how later exports update or preserve files."""

import json
import os
import random
import re
import shutil
import stat
import unicodedata
from datetime import datetime, timedelta

import pytest
from clips import write_clip
from export_support import (
    ROME,
    create_photo,
    create_results,
    create_two_albums,
    hash_files,
    remove_from_album,
    store_embeddings,
)
from hypothesis import given
from hypothesis import strategies as st
from metadata_support import build_xmp_packet, write_takeout_sidecar
from support import create_image
from test_raw import FILES

from albumevents.errors import UserError
from albumevents.exports.destination import MANIFEST
from albumevents.exports.folder_layout import format_album_directory
from albumevents.exports.folders import export_folders
from albumevents.exports.selection import select
from albumevents.library.labels import HiddenReason

ROME_DIRECTORY, SKI_DIRECTORY = "2024/2024-08-10 Rome", "2023/2023-02-12 Ski"


@pytest.fixture
def root(tmp_path):
    return create_two_albums(tmp_path / "photos")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export(root, output_directory):
    """Label the library again and export it, which must leave the library as it is."""

    def run_export(renamed=None, *, limits=None, to=output_directory, **options):
        selection, before = (
            select(create_results(root, albums=renamed), **(limits or {})),
            hash_files(root),
        )
        dry_run_report = export_folders(selection, to, dry_run=True, **options)
        assert export_folders(selection, to, **options) == dry_run_report
        assert export_folders(selection, to, **options).steps == []
        assert hash_files(root) == before
        return dry_run_report

    return run_export


def list_step_verbs(report):
    return sorted(verb for verb, _ in report.steps)


def test_export_writes_each_file_type_to_expected_path(root, output_directory, export):
    create_photo(root / "Rome/IMG_0.png", 0, ROME)
    shutil.copy(root / "Rome/IMG_1.jpg", root / "Rome/IMG_1 copy.jpg")
    (root / "Rome/IMG_1.jpg.xmp").write_bytes(build_xmp_packet())
    create_photo(root / "Rome/wrong clock.jpg", 4, datetime(2000, 1, 1))
    for index in range(10):
        create_photo(root / f"Rome/more/{index}.jpg", 50 + index, ROME)
    create_photo(root / "Scans/a.jpg", 5)
    create_photo(root / "stray.jpg", 6, ROME)
    create_photo(root / "Screenshot 1.png", 7)
    write_takeout_sidecar(
        create_photo(root / "Ski/binned.jpg", 8).with_name("binned.jpg.json"), ROME, trashed=True
    )
    (root / "Ski/broken.jpg").write_text("not a photo")
    report = export({"Rome/more": "Rome"})
    assert hash_files(output_directory).keys() == {
        *(
            f"{directory}/IMG_{index}.jpg"
            for directory in (ROME_DIRECTORY, SKI_DIRECTORY)
            for index in range(3)
        ),
        *(f"{ROME_DIRECTORY}/{name}" for name in ("IMG_0.png", "IMG_1.jpg.xmp", "wrong clock.jpg")),
        *(f"{ROME_DIRECTORY}/{index}.jpg" for index in range(10)),
        "Undated/Scans/a.jpg",
        "2024/2024-08 Other photos/stray.jpg",
        "Undated/Other photos/Screenshot 1.png",
    }
    assert set(hash_files(output_directory).values()) < set(hash_files(root).values())
    assert re.search(r"1 photo that you had trashed.*\(Ski/broken.jpg\)", " ".join(report.notes))


def test_same_named_files_keep_their_paired_files(root, output_directory, export):
    expected = {}
    for index, (directory, stem) in enumerate([("A", "IMG_0001"), ("B", "IMG_0001 (2)")]):
        source_directory, capture_time = root / directory, datetime(2021, 7, 4, 18, 30, 5)
        create_photo(source_directory / "IMG_0001.JPG", 20 + index, capture_time)
        write_clip(source_directory / "IMG_0001.MOV", seconds=1 + index)
        (source_directory / "RAW").mkdir()
        (source_directory / "RAW/IMG_0001.NEF").write_bytes(FILES["nef"]() + directory.encode())
        write_takeout_sidecar(
            source_directory / "IMG_0001.JPG.supplemental-metadata.json",
            capture_time,
            description=directory,
        )
        for name in ("IMG_0001.JPG.xmp", "RAW/IMG_0001.NEF.xmp", "IMG_0001.AAE"):
            (source_directory / name).write_bytes(
                build_xmp_packet() + f"<!-- {directory} {name} -->".encode()
            )
        for path, digest in hash_files(source_directory).items():
            name = path.removeprefix("RAW/").replace("IMG_0001", stem)
            expected[name.replace(".supplemental-metadata", "") if index else name] = digest
    export({"A": "Both", "B": "Both"})
    assert hash_files(output_directory / "2021/2021-07-04 Both") == expected


def test_file_suffix_is_stable_when_same_named_file_is_added(root, output_directory, export):
    merged_names = {"Ski": "Rome"}
    export(merged_names, limits={"photos": ["Ski/IMG_0.jpg"]})
    first = hash_files(output_directory)
    assert list_step_verbs(export(merged_names)) == ["copy"] * 5
    assert first.items() < hash_files(output_directory).items()


def test_albums_with_same_title_keep_their_directories(root, output_directory, export):
    for index, directory in enumerate("abc"):
        create_photo(root / directory / "Hike/0.jpg", 20 + index)
    export(limits={"albums": ["a/Hike", "b/Hike"]})
    first = hash_files(output_directory)
    export({"a/Hike": "Walk"}, limits={"albums": ["b/Hike", "c/Hike"]})
    assert first.items() < hash_files(output_directory).items()
    assert list_step_verbs(export({"a/Hike": "Walk"})).count("move") == 1
    assert hash_files(output_directory / "Undated").keys() == {
        "Walk/0.jpg",
        "Hike (2)/0.jpg",
        "Hike (3)/0.jpg",
    }


def test_copies_preserve_mtime_and_mode(root, output_directory, export):
    (original := root / "Rome/IMG_0.jpg").chmod(0o400)
    os.utime(original, ns=(10**18, 10**18 + 7))
    root.chmod(0o750)
    (root / "Ski").chmod(0o700)
    export()
    assert not (output_directory / SKI_DIRECTORY / "IMG_0.jpg").stat().st_mode & 0o077
    status = (output_directory / ROME_DIRECTORY / "IMG_0.jpg").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime_ns) == (0o400, 10**18 + 7)
    assert not output_directory.stat().st_mode & 0o007
    assert not (output_directory / MANIFEST).parent.stat().st_mode & 0o077


def test_dry_run_writes_nothing(root, tmp_path):
    results = create_results(root)
    before = {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]}
    report = export_folders(select(results), tmp_path / "out", dry_run=True)
    assert ("copy", f"{ROME_DIRECTORY}/IMG_0.jpg") in report.steps
    assert {path: path.stat().st_mtime_ns for path in [tmp_path, *tmp_path.rglob("*")]} == before


def test_renamed_album_is_moved_after_library_moves(root, output_directory, export):
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet())
    export()
    inodes = {path.stat().st_ino for path in output_directory.glob(f"{ROME_DIRECTORY}/*")}
    assert list_step_verbs(export({"Rome": "Roma"})) == ["move"] * 4
    (root / "Rome").rename(root / "Italy")
    assert list_step_verbs(export()) == ["move"] * 4
    assert [path.name for path in output_directory.glob("2024/*")] == ["2024-08-10 Italy"]
    assert {path.stat().st_ino for path in output_directory.glob("2024/*/*")} == inodes


def test_narrower_selection_removes_files_only_with_prune(root, output_directory, export):
    shutil.copy(root / "Rome/IMG_0.jpg", root / "Ski/IMG_9.jpg")
    export(limits={"albums": "Rome"})
    initial_hashes = hash_files(output_directory)
    assert "Kept 3 files" in export(limits={"albums": "Ski"}).notes[-1]
    assert initial_hashes.items() < hash_files(output_directory).items()

    (root / "Rome/IMG_1.jpg").unlink()
    edited_path = output_directory / ROME_DIRECTORY / "IMG_2.jpg"
    status = edited_path.stat()
    edited_path.write_bytes(edited_path.read_bytes()[::-1])
    os.utime(edited_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    export(limits={"albums": "Ski"}, prune=True)
    assert hash_files(output_directory / ROME_DIRECTORY).keys() == {"IMG_1.jpg", "IMG_2.jpg"}


def test_user_files_and_edits_are_preserved(root, output_directory, export):
    (root / "Ski/IMG_1.xmp").write_bytes(build_xmp_packet())
    create_photo(output_directory / ROME_DIRECTORY / "img_0.JPG", 99)
    shutil.copy(root / "Rome/IMG_1.jpg", output_directory / ROME_DIRECTORY)
    export()
    assert hash_files(output_directory / ROME_DIRECTORY).keys() == {
        "img_0.JPG",
        "IMG_0 (2).jpg",
        "IMG_1.jpg",
        "IMG_2.jpg",
    }
    for name in ("IMG_0.jpg", "IMG_1.xmp", "IMG_2.xmp"):
        (output_directory / SKI_DIRECTORY / name).write_text("mine")
    for name in ("IMG_1.xmp", "IMG_2.xmp"):
        (root / "Ski" / name).write_bytes(build_xmp_packet() + b"\n")
    before = hash_files(output_directory)
    assert "Left alone 3 files" in export().notes[0]
    assert hash_files(output_directory) == before

    export({"Ski": "Snow", "Rome": "Roma"}, prune=True)
    assert hash_files(output_directory / ROME_DIRECTORY).keys() == {"img_0.JPG", "IMG_1.jpg"}
    assert {path.read_text() for path in (output_directory / SKI_DIRECTORY).iterdir()} == {"mine"}
    assert len(hash_files(output_directory / "2023/2023-02-12 Snow")) == 5


def test_changed_source_replaces_sidecar_but_not_photo(root, output_directory, export):
    for name in ("IMG_0.xmp", "IMG_1.xmp"):
        (root / "Rome" / name).write_bytes(build_xmp_packet())
    export()
    before = hash_files(output_directory / ROME_DIRECTORY)
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet() + b"\n")
    (root / "Rome/IMG_1.xmp").unlink()
    create_photo(root / "Rome/IMG_1.jpg", 77, ROME + timedelta(hours=1))
    export()
    assert hash_files(output_directory / ROME_DIRECTORY) == hash_files(root / "Rome")
    earlier_hashes = {name: before[name] for name in ("IMG_1.jpg", "IMG_1.xmp")}
    assert hash_files(output_directory / "Earlier versions" / ROME_DIRECTORY) == earlier_hashes


@pytest.mark.parametrize("link", [None, "hard"])
@pytest.mark.parametrize("start", [datetime(2008, 5, 1), ROME + timedelta(minutes=5), None])
def test_second_memory_card_with_same_names_does_not_overwrite_export(
    tmp_path, output_directory, start, link
):
    root = tmp_path / "card"

    def export_card(seed, start, **options):
        shutil.rmtree(root, ignore_errors=True)
        for index in range(3):
            capture_time = start and start + timedelta(hours=index)
            create_photo(root / f"DCIM/IMG_{index}.jpg", seed + index, capture_time)
        (root / "DCIM/IMG_0.xmp").write_bytes(build_xmp_packet() + b" " * seed)
        write_clip(root / "DCIM/film.mov", [create_image(seed)])
        report = export_folders(
            select(create_results(root)), output_directory, link=link, **options
        )
        assert (
            export_folders(
                select(create_results(root)), output_directory, link=link, **options
            ).steps
            == []
        )
        return report

    export_card(0, start and ROME)
    first = hash_files(output_directory)
    assert set(list_step_verbs(export_card(10, start, prune=True))) <= {"copy", "link"}
    combined_hashes = hash_files(output_directory)
    assert first.items() < combined_hashes.items()
    assert sorted(combined_hashes.values()) == sorted([*first.values(), *hash_files(root).values()])
    export_card(0, start and ROME)
    assert hash_files(output_directory) == combined_hashes


def test_second_card_photo_is_not_exported_outside_the_selection(root, output_directory, export):
    export()
    before = hash_files(output_directory)
    create_photo(root / "Rome/IMG_0.jpg", 50, datetime(2008, 5, 1))
    export({"Rome/IMG_0.jpg": "Old"}, limits={"albums": "Rome"})
    assert hash_files(output_directory) == before


def test_export_treats_corrected_capture_time_as_new_version_of_photo(
    root, output_directory, export
):
    export()
    create_photo(root / "Rome/IMG_1.jpg", 1, ROME + timedelta(hours=5))
    export()
    assert hash_files(output_directory / ROME_DIRECTORY) == hash_files(root / "Rome")
    assert hash_files(output_directory / "Earlier versions").keys() == {
        f"{ROME_DIRECTORY}/IMG_1.jpg"
    }


def test_photo_removed_from_album_is_removed_from_export_of_its_album(root, output_directory):
    (root / "Rome/IMG_1.xmp").write_bytes(build_xmp_packet())
    export_folders(select(create_results(root), albums="Rome"), output_directory)
    results = remove_from_album(
        create_results(root, albums={"Rome/IMG_1.jpg": None}), "Rome/IMG_1.jpg"
    )
    export_folders(select(results, albums="Rome"), output_directory)
    assert hash_files(output_directory).keys() == {
        f"{ROME_DIRECTORY}/IMG_{index}.jpg" for index in (0, 2)
    }
    export_folders(select(results), output_directory)
    export_folders(select(results, albums="Rome"), output_directory)
    assert "2024/2024-08 Other photos/IMG_1.jpg" in hash_files(output_directory)


def test_export_removes_hidden_photo_but_keeps_copy_of_deleted_photo(root, output_directory):
    (root / "Rome/IMG_1.xmp").write_bytes(build_xmp_packet())
    write_clip(root / "Rome/IMG_1.mov")
    export_folders(select(create_results(root)), output_directory)
    hidden = {"Rome/IMG_1.jpg": "correction", "Rome/IMG_2.jpg": HiddenReason.DELETED}
    report = export_folders(select(create_results(root, hidden=hidden)), output_directory)
    assert hash_files(output_directory / ROME_DIRECTORY).keys() == {"IMG_0.jpg", "IMG_2.jpg"}
    assert "Rome/IMG_1" not in (output_directory / MANIFEST).read_text() + " ".join(report.notes)


def test_deleted_or_truncated_copy_is_restored_and_touched_copy_is_kept(
    root, output_directory, export
):
    export()
    expected_hashes = hash_files(output_directory)
    (output_directory / ROME_DIRECTORY / "IMG_0.jpg").unlink()
    os.truncate(output_directory / ROME_DIRECTORY / "IMG_1.jpg", 0)
    os.truncate(output_directory / ROME_DIRECTORY / "IMG_2.jpg", 500)
    shutil.copystat(root / "Rome/IMG_2.jpg", output_directory / ROME_DIRECTORY / "IMG_2.jpg")
    (output_directory / SKI_DIRECTORY / "IMG_0.jpg").touch()
    assert list_step_verbs(export()).count("copy") == 3
    assert hash_files(output_directory) == expected_hashes


@pytest.mark.parametrize("link", ["hard", "symbolic"])
def test_links_apply_only_to_photos_and_replace_no_copy(
    root, output_directory, export, link, monkeypatch
):
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet())
    export(limits={"albums": "Ski"})
    export(link=link)

    def list_linked_names():
        paths = (path.relative_to(root) for path in root.glob("*/*"))
        return {
            p.name for p in paths if (root / p).samefile(next(output_directory.glob(f"*/* {p}")))
        }

    assert list_linked_names() == {"IMG_0.jpg", "IMG_1.jpg", "IMG_2.jpg"}
    assert (output_directory / SKI_DIRECTORY / "IMG_0.jpg").lstat().st_nlink == 1
    with monkeypatch.context() as patch:
        patch.setattr("albumevents.exports.results.compute_file_hash", None)
        select(root.with_name("results"))
    export()
    assert not list_linked_names()
    assert len(hash_files(output_directory)) == 7


def test_best_export_omits_paired_files(root, output_directory):
    write_clip(root / "Rome/IMG_0.mov")
    (root / "Rome/IMG_0.xmp").write_bytes(build_xmp_packet())
    export_folders(
        select(store_embeddings(create_results(root)), albums="Rome", best=3), output_directory
    )
    assert hash_files(output_directory / ROME_DIRECTORY).keys() == {
        "IMG_0.jpg",
        "IMG_0.xmp",
        "IMG_1.jpg",
        "IMG_2.jpg",
    }


def test_best_export_replaces_only_previous_best_selection(root, output_directory):
    def export(moved=None, **limits):
        export_folders(
            select(store_embeddings(create_results(root, albums=moved)), **limits), output_directory
        )
        return [
            len(hash_files(output_directory / directory))
            for directory in (ROME_DIRECTORY, SKI_DIRECTORY)
        ]

    assert export(best=6) == [3, 3]
    assert export(best=2, albums="Rome") == [2, 3]
    assert export(best=2) == [1, 1]
    assert export(best=3, albums="Rome") == [3, 1]
    assert export({"Rome/IMG_1.jpg": None}, best=2, albums="Rome") == [2, 1]
    assert export(albums="Rome") == [3, 1]
    assert export(best=1, albums="Rome") == [3, 1]
    assert export(best=3, albums="Ski") == [3, 3]
    for file in (output_directory / SKI_DIRECTORY).iterdir():
        file.write_bytes(file.read_bytes() + b"edited")
    assert export(best=2) == [3, 3]


def test_photo_removed_from_album_is_removed_from_its_directory(root, output_directory):
    (root / "Rome/IMG_1.xmp").write_bytes(build_xmp_packet())
    export_folders(select(create_results(root), albums="Rome"), output_directory)
    export_folders(
        select(create_results(root, albums={"Rome/IMG_1.jpg": None}), albums="Rome"),
        output_directory,
    )
    assert hash_files(output_directory).keys() == {
        *(f"{ROME_DIRECTORY}/IMG_{index}.jpg" for index in (0, 2)),
        *(f"2024/2024-08 Other photos/IMG_1.{suffix}" for suffix in ("jpg", "xmp")),
    }


def test_forbidden_destinations_are_rejected(root, output_directory, tmp_path):
    (tmp_path / "drive").mkdir()
    (root / "linked").symlink_to(tmp_path / "drive")
    (tmp_path / "alias").symlink_to(root / "Rome")
    (tmp_path / "unplugged").symlink_to(tmp_path / "absent")
    (tmp_path / "file").touch()
    (tmp_path / "sly").mkdir()
    (tmp_path / "sly/2024").symlink_to(root)
    selection = select(create_results(root))
    before = set(tmp_path.rglob("*"))
    for destination, reason in {
        "photos": "photo library",
        "photos/new/deeper": "photo library",
        "alias/new": "photo library",
        "drive/new": "photo library",
        "results": "workflow writes",
        "results/gallery/new": "workflow writes",
        "results/features": "workflow writes",
        "Mine.photoslibrary/new": "Apple Photos",
        "file/new": "is a file",
        "unplugged": "mount its drive",
        "sly": "is a link",
    }.items():
        with pytest.raises(UserError, match=reason):
            export_folders(selection, tmp_path / destination)
    assert set(tmp_path.rglob("*")) == before
    export_folders(selection, tmp_path / "results/albums")


def test_library_inside_destination_is_not_modified(tmp_path):
    selection = select(create_results(create_two_albums(tmp_path / "2024")))
    with pytest.raises(UserError, match="2024 is part of the photo library"):
        export_folders(selection, tmp_path)


def test_tampered_manifest_removes_no_other_file(root, output_directory, export, tmp_path):
    export()
    outside_file = shutil.copy2(root / "Rome/IMG_0.jpg", tmp_path / "victim.jpg")
    (tmp_path / "empty").mkdir()
    (output_directory / "way out").symlink_to(tmp_path)
    manifest_line = next(
        line
        for line in (output_directory / MANIFEST).read_text().split("\n")
        if "Rome/IMG_0" in line
    )
    paths = [
        "../victim.jpg",
        str(outside_file),
        "way out/victim.jpg",
        "2024/../../victim.jpg",
        "",
        "\0",
    ]
    paths += ["../empty/a.jpg", "way out/empty/a.jpg", f"{tmp_path}/empty/a.jpg"]
    lines = [
        json.dumps([path, *json.loads(manifest_line)[1:]]) for path in [*paths, "2024", MANIFEST]
    ]
    with (output_directory / MANIFEST).open("a") as manifest:
        manifest.write("\n".join(["", *lines, "[1]", "null", '["cut']))
    assert list_step_verbs(export({"Rome": "Roma"}, prune=True)) == ["move"] * 3
    assert outside_file.exists()
    assert (tmp_path / "empty").exists()

    (output_directory / MANIFEST).write_text("nonsense")
    with pytest.raises(UserError, match=r"export\.jsonl is damaged"):
        export()
    (output_directory / MANIFEST).unlink()
    assert export({"Rome": "Roma"}).steps == []


def test_concurrent_export_to_same_destination_is_rejected(root, output_directory):
    selection, rejections = select(create_results(root)), []

    def start_second_export(*_):
        with pytest.raises(UserError, match="Another export"):
            export_folders(selection, output_directory)
        rejections.append(True)

    export_folders(selection, output_directory, progress=start_second_export)
    assert rejections


def test_titles_map_to_distinct_safe_directory_names(root, output_directory, export):
    titles = {
        "2024-08 Rome": "2024-08-10 Rome (2)",
        "2024 ROME": "2024-08-10 ROME",
        "Zu\u0308rich: why?...": "2024-08-10 Zürich - why",
        "Zürich | why": "2024-08-10 Zürich - why (2)",
        "🎂" * 60: "2024-08-10 " + "🎂" * 22,
    }
    albums = {"Rome": None, "Ski": None, "a": "nul.txt", "b": "Other photos"}
    for index, title in enumerate(titles):
        albums[f"{index}"] = title
        create_photo(root / f"{index}/{index}.jpg", 30 + index, ROME)
    create_photo(root / "a/aux.jpg", 40)
    create_photo(root / "b/a<b>.jpg", 41)
    create_photo(root / "b/a_b_.JPG", 42)
    export(albums)
    assert {path for path in hash_files(output_directory) if "IMG" not in path} == {
        *(f"2024/{directory}/{index}.jpg" for index, directory in enumerate(titles.values())),
        "Undated/_nul.txt/_aux.jpg",
        "Undated/Other photos (2)/a_b_.jpg",
        "Undated/Other photos (2)/a_b_ (2).JPG",
    }


PIECES = st.sampled_from(["CON", "lpt1", ".", " ", "/", "\\", "\n", "é" * 70, "😀" * 30, ":", "?"])


@given(st.lists(PIECES | st.text(max_size=3), max_size=6).map("".join), st.none() | st.dates())
def test_any_title_gives_valid_windows_name(title, day):
    _, name = format_album_directory(title, day).split("/")
    assert 0 < len(name.encode()) <= 120
    assert not set(name) & {*'<>:"\\|?*', *map(chr, range(32))}
    assert name == name.strip(". ") == unicodedata.normalize("NFC", name)
    assert name.partition(".")[0].rstrip().upper() not in ("CON", "LPT1")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 10])
def test_random_change_sequences_lose_no_photo(root, output_directory, export, seed):
    rng, albums = random.Random(seed), {}
    for step in range(15):
        original = rng.choice(sorted(root.rglob("*.jpg")))
        target_path = root / rng.choice(["Rome", "Ski"]) / f"IMG_{rng.randrange(5)}.jpg"
        match rng.randrange(7):
            case 0:
                create_photo(target_path, 100 + step, ROME)
            case 1:
                original.replace(target_path)
            case 2:
                target_path.write_bytes(original.read_bytes())
            case 3:
                albums[rng.choice(["Rome", "Ski"])] = rng.choice(["One", "one", "Two"])
            case 4:
                albums[str(original.relative_to(root))] = rng.choice(["One", "Two", None])
            case 5 if exported_paths := sorted(output_directory.rglob("*.jpg")):
                create_photo(rng.choice(exported_paths), 200 + step)
            case 6:
                original.with_suffix(".xmp").write_bytes(build_xmp_packet() + b" " * step)
        photos = {
            key for path, key in hash_files(output_directory).items() if path.endswith(".jpg")
        }
        export_only_hashes = photos - set(hash_files(root).values())
        sampled_paths = rng.sample(
            sorted(path for path in hash_files(root) if path.endswith(".jpg")), 2
        )
        export(
            albums, limits={"photos": sampled_paths} if step % 2 else {}, prune=rng.random() < 0.4
        )
        assert export_only_hashes <= set(hash_files(output_directory).values())
