"""`export gallery`: what a page to give away holds, and what it must not."""

import json
import shutil
import subprocess
from urllib.parse import quote

import pytest
from clips import write_clip
from export_support import (
    ROME,
    create_photo,
    create_results,
    create_two_albums,
    hash_files,
    remove_from_album,
)
from metadata_support import build_xmp_packet, write_takeout_sidecar
from PIL import Image
from support import create_image, run_exiftool

from albumevents.cli import main
from albumevents.errors import UnreadablePhotoError, UserError
from albumevents.exports import gallery
from albumevents.exports.folders import export_folders
from albumevents.exports.gallery import export_gallery
from albumevents.exports.selection import select
from albumevents.storage.files import compute_file_hash


def read_all_content(directory):
    """Return all file names and bytes below `directory`, including hidden files."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return b"\n".join(
        bytes(path.relative_to(directory)) + path.read_bytes() for path in files
    ).lower()


@pytest.mark.slow
def test_exported_page_contains_no_private_metadata(tmp_path):
    root, output_directory = tmp_path / "SecretHome/SecretPhotos", tmp_path / "out"
    album = root / "SecretParent/SecretFolder"
    visible_photos = [
        create_photo(album / f"SecretName{n}.{kind}", n) for n, kind in enumerate(["jpg", "png"])
    ]
    visible_photos += [
        create_photo(root / "SecretStray.heic", 2),
        create_photo(album / "SecretBig.jpg", 3, size=(3000, 900)),
    ]
    tags = {
        "GPSLatitude": 48.13579,
        "GPSLongitude": 11.24681,
        "GPSLatitudeRef": "N",
        "GPSLongitudeRef": "E",
        "DateTimeOriginal": f"{ROME:%Y:%m:%d %H:%M:%S}",
        **dict.fromkeys(["Artist", "Comment", "XMP:Description", "IPTC:Keywords"], "SecretTag"),
        "XMP:PersonInImage": "SecretPerson",
    }
    run_exiftool(*(f"-{name}={value}" for name, value in tags.items()), *visible_photos)
    video_tags = {"location": "+48.1357+011.2468/", "comment": "SecretTag"}
    visible_photos.append(write_clip(album / "SecretFilm.mp4", [create_image(4)], tags=video_tags))
    hidden = [
        create_photo(album / f"{name}.jpg", 10 + n) for n, name in enumerate(["bin", "no", "skip"])
    ]
    write_takeout_sidecar(album / "bin.jpg.json", ROME, trashed=True, description="SecretCaption")
    rejection_xmp = '<xmp:Rating xmlns:xmp="http://ns.adobe.com/xap/1.0/">-1</xmp:Rating>'
    (album / "no.xmp").write_bytes(build_xmp_packet(rejection_xmp))
    hidden += [
        create_photo(album / "Screenshot.png", 20),
        create_photo(root / "SecretAffair/a.jpg", 21),
    ]
    results = create_results(root, exclude=["skip.jpg", "SecretGlob"])
    (results / "corrections.csv").write_text("path,field,value,SecretColumn\n")

    export_gallery(select(results), output_directory)
    assert b"secretaffair" in read_all_content(output_directory)
    export_gallery(
        select(results, photos=[str(p.relative_to(root)) for p in visible_photos + hidden[:2]]),
        output_directory,
        prune=True,
    )

    content = read_all_content(output_directory)
    assert b"secretfolder" in content  # The album's title.
    secrets = ["Home", "Photos", "Parent", "Name", "Stray", "Big", "Film", "Tag", "Caption"]
    secrets = [f"Secret{secret}" for secret in (*secrets, "Affair", "Glob", "Column", "Person")]
    secrets += [str(tmp_path), quote(str(tmp_path), ""), "48.135", "11.246"]
    secrets += [compute_file_hash(path)[:12] for path in hidden]
    assert [secret for secret in secrets if secret.lower().encode() in content] == []

    exiftool_output = subprocess.check_output(
        ["exiftool", "-json", "-G0", "-a", "-u", "-r", output_directory / "previews"]
    )
    image_metadata = json.loads(exiftool_output)
    groups = {name.partition(":")[0] for tags in image_metadata for name in tags}
    assert groups == {"SourceFile", "ExifTool", "File", "JFIF", "Composite"}
    assert not any("File:Comment" in tags for tags in image_metadata)
    assert len(image_metadata) == 2 * len(visible_photos)
    assert max(tags["File:ImageWidth"] for tags in image_metadata) == 2000


@pytest.fixture
def results(tmp_path):
    return create_results(create_two_albums(tmp_path / "photos"))


def test_incremental_export_matches_fresh_export(results, tmp_path):
    output_directory, rome_selection = tmp_path / "out", select(results, albums="Rome")
    assert export_gallery(select(results), output_directory, dry_run=True).steps
    assert not output_directory.exists()
    export_gallery(select(results), output_directory)
    assert export_gallery(select(results), output_directory).steps == []
    dry_run_report = export_gallery(rome_selection, output_directory, prune=True, dry_run=True)
    assert [name for verb, name in dry_run_report.steps if verb == "write"] == ["index.html"]
    assert export_gallery(rome_selection, output_directory, prune=True) == dry_run_report
    next(output_directory.glob("previews/*")).write_bytes(b"")
    export_gallery(rome_selection, output_directory)
    export_gallery(rome_selection, tmp_path / "fresh")
    assert hash_files(output_directory) == hash_files(tmp_path / "fresh")


def test_user_files_are_not_replaced_or_shown(results, tmp_path):
    output_directory, rome_selection = tmp_path / "out", select(results, albums="Rome")
    name = f"previews/{compute_file_hash(tmp_path / 'photos/Rome/IMG_0.jpg')[:16]}.jpg"
    for user_file in (output_directory / "index.html", output_directory / name):
        create_photo(user_file.with_name("own.jpg"), 99).rename(user_file)
        with pytest.raises(UserError, match=f"would replace 1 file .*{user_file.name}"):
            export_gallery(rome_selection, output_directory)
        user_file.rename(output_directory / "mine")
    export_gallery(rome_selection, output_directory)
    Image.new("RGB", (8, 8)).save(output_directory / name)
    before = hash_files(output_directory)
    assert export_gallery(rome_selection, output_directory).steps == []
    with pytest.raises(UserError, match="would replace 1 file"):
        export_gallery(select(results, albums="Ski"), output_directory, prune=True)
    with pytest.raises(UserError, match="another kind"):
        export_folders(rome_selection, output_directory)
    assert hash_files(output_directory) == before
    assert "mine" in before


def test_unreadable_photo_is_omitted_from_page(results, tmp_path, monkeypatch):
    def create_preview_or_fail(path, original_render_preview=gallery.render_preview):
        if path.match("Rome/IMG_1.jpg"):
            raise UnreadablePhotoError("damaged")
        return original_render_preview(path)

    monkeypatch.setattr(gallery, "render_preview", create_preview_or_fail)
    report = export_gallery(select(results), tmp_path / "out")
    assert report.notes == ["Cannot read 1 photo (Rome/IMG_1.jpg)."]
    key = compute_file_hash(tmp_path / "photos/Rome/IMG_1.jpg")[:16]
    assert key.encode() not in read_all_content(tmp_path / "out")


def test_page_of_private_photos_has_restricted_permissions(results, tmp_path):
    (tmp_path / "photos/Ski/IMG_0.jpg").chmod(0o600)
    export_gallery(select(results), tmp_path / "out")
    assert not (tmp_path / "out").stat().st_mode & 0o077


def read_title(directory):
    return json.loads(gallery.PAGE_DATA.search((directory / "index.html").read_bytes())[1])["name"]


@pytest.mark.parametrize("limits", [{"events": "skiing"}, {"albums": "Ski"}, {"years": 2023}, {}])
def test_photo_removed_from_album_is_removed_from_page(tmp_path, limits):
    root, output_directory, path = (
        create_two_albums(tmp_path / "photos"),
        tmp_path / "out",
        "Ski/IMG_0.jpg",
    )
    options = {"events": {"Ski": "skiing"}, "columns": {path: {"event": "skiing"}}}
    export_gallery(select(create_results(root, **options), **limits), output_directory)
    photo_id = compute_file_hash(root / path)[:16].encode()
    assert photo_id in read_all_content(output_directory)
    results = remove_from_album(create_results(root, albums={path: None}, **options), path)
    export_gallery(select(results, **limits), output_directory)
    assert photo_id not in read_all_content(output_directory)


def test_page_of_another_album_is_replaced_only_with_prune(tmp_path, capsys):
    root, output_directory = create_two_albums(tmp_path / "photos"), tmp_path / "out"
    shutil.copy(root / "Rome/IMG_0.jpg", root / "Ski/shared.jpg")
    command = [
        "export",
        "--results",
        str(create_results(root)),
        "gallery",
        str(output_directory),
        "--album",
    ]
    assert main([*command, "Rome", "--title", "For Grandma"]) == 0
    before = hash_files(output_directory)
    assert main([*command, "Ski"]) == 1
    assert "contains another page, which would lose 2 photos" in capsys.readouterr().err
    assert hash_files(output_directory) == before
    assert main([*command, "Ski", "--prune"]) == 0
    assert read_title(output_directory).startswith("Ski")


def test_page_of_an_earlier_memory_card_is_not_replaced(results, tmp_path):
    export_gallery(select(results), output_directory := tmp_path / "out")
    for index, path in enumerate(sorted((tmp_path / "photos").rglob("*.jpg"))):
        create_photo(path, 50 + index)
    with pytest.raises(UserError, match="would lose 6 photos"):
        export_gallery(select(create_results(tmp_path / "photos")), output_directory)


def test_export_removes_deleted_and_hidden_photos_from_page_without_prune(results, tmp_path):
    export_gallery(select(results), output_directory := tmp_path / "out")
    shutil.rmtree(tmp_path / "photos/Ski")
    hidden = dict.fromkeys(["Rome/IMG_0.jpg", "Rome/IMG_1.jpg"], "correction")
    export_gallery(select(create_results(tmp_path / "photos", hidden=hidden)), output_directory)
    assert len(hash_files(output_directory / "previews")) == 2


def test_custom_title_is_kept_and_default_title_follows_the_album(results, tmp_path):
    def export_and_read_title(name, **options):
        renamed_results = create_results(tmp_path / "photos", albums={"Rome": name})
        export_gallery(select(renamed_results, albums=name), tmp_path / "out", **options)
        return read_title(tmp_path / "out")

    assert export_and_read_title("Rome") == "Rome, 10 August 2024"
    assert export_and_read_title("Roma") == "Roma, 10 August 2024"
    assert (
        export_and_read_title("Roma", title="Für </script> Oma")
        == export_and_read_title("Rome")
        == "Für </script> Oma"
    )
    assert export_and_read_title("Rome", title="") == "Rome, 10 August 2024"
