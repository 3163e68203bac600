"""The `sidecars` target, with exiftool as the reader."""

import errno
import json
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from clips import write_clip
from hypothesis import given
from hypothesis import strategies as st
from metadata_support import build_xmp_packet, write_exif_photo
from support import (
    create_image,
    get_error_line,
    parse_job_counts,
    read_csv,
    run_exiftool,
    run_snakemake,
    save_image,
    skip_unless_ci,
)

from albumevents.errors import UserError
from albumevents.library.catalog.external_metadata import compute_library_digest
from albumevents.library.catalog.scan import scan_directory
from albumevents.library.listing import list_directory
from albumevents.outputs.sidecars.actions import validate_writable
from albumevents.outputs.sidecars.document import SidecarDocument
from albumevents.outputs.sidecars.photo_metadata import PhotoMetadata, read_keywords
from albumevents.outputs.sidecars.tags import build_photo_tags
from albumevents.outputs.sidecars.update import remove_tags, write_tags
from albumevents.storage.tables import read_table

SUBJECT, TAGS_LIST, HIERARCHY = (
    "XMP-dc:Subject",
    "XMP-digiKam:TagsList",
    "XMP-lr:HierarchicalSubject",
)
WEDDING, BARRED = "albumevents/Event/wedding", "albumevents|Event|wedding"
LIGHTROOM = """<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="Adobe XMP Core 7.0">
 <!-- kept -->
 <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
  <rdf:Description xmlns:xmp="http://ns.adobe.com/xap/1.0/"
    xmlns:exif="http://ns.adobe.com/exif/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/"
    xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:other="urn:other/" rdf:about="uuid:1"
    xmp:Rating="4" exif:DateTimeOriginal="1999-01-02T03:04:05">
   <other:Steps><rdf:Seq><rdf:li other:name="crop" other:on="1"/></rdf:Seq></other:Steps>
   <dc:title><rdf:Alt><rdf:li xml:lang="x-default">Zoë &amp; Al</rdf:li></rdf:Alt></dc:title>
   <dc:subject>
    <rdf:Bag>
     <rdf:li>Zoë</rdf:li>
     <rdf:li>wedding</rdf:li>
    </rdf:Bag>
   </dc:subject>
   <lr:hierarchicalSubject><rdf:Bag><rdf:li>People|Zoë</rdf:li></rdf:Bag></lr:hierarchicalSubject>
  </rdf:Description>
 </rdf:RDF>
</x:xmpmeta>
<?xpacket end="w"?>""".encode()


@pytest.fixture
def root(tmp_path):
    return write_exif_photo(tmp_path / "photos/a.jpg").parent


def read_with_exiftool(path):
    """Return exiftool's XMP properties except our record, asserting that it has no warnings."""
    if not shutil.which("exiftool"):
        skip_unless_ci("exiftool is not installed")
    arguments = ["-j", "-G1", "-struct", "-XMP:all", "--XMP-albumevents:all", "-Warning", "-Error"]
    (properties,) = json.loads(subprocess.check_output(["exiftool", *arguments, path]))
    assert not {"ExifTool:Warning", "ExifTool:Error"} & properties.keys()
    return {name: value for name, value in properties.items() if name.startswith("XMP")}


def write_event_tags(root, event="wedding", photos=("a.jpg",), preview=False):
    tags = dict.fromkeys(photos, [("albumevents", "Event", event)] if event else [])
    return get_actions(write_tags(root, tags, preview=preview))


def get_actions(outcomes):
    return {outcome.task.sidecar: outcome.reason or outcome.action for outcome in outcomes}


def read_directory_files(root):
    return {path.name: path.read_bytes() for path in root.iterdir() if path.is_file()}


def compute_digest(root):
    return compute_library_digest(root, list_directory(root), root.parent / "cache")


def read_capture_year(root):
    return scan_directory(root, cache=root.parent / "cache").catalog["taken"][0].as_py().year


def test_only_confident_labels_become_tags():
    columns = "path album event event_confidence scene scene_confidence highlight"
    photos = [
        ("sure", "A", "skiing", 0.9, "mountain", 0.5, 2),
        ("doubtful", "B", "skiing", 0.49, "coast", 0.1, None),
        ("stray", None, "unknown", 0.9, "none", 0.9, None),
        ("named", "2019/Ours", "unknown", 0.1, "none", 1.0, None),
        ("undated", "D", "skiing", 0.3, "none", 1.0, None),
        ("of a family", "E", "skiing", 0.3, "none", 1.0, None),
    ]
    albums = [
        ("A", None, "3 May 2024", "skiing", 0.9, "trip", 0.95),
        ("B", None, "4 May 2024", "skiing", 0.3, "trip", 0.4),
        ("2019/Ours", "Ours, really", None, "skiing", 0.3, None, None),
        ("D", None, None, "skiing", 0.3, None, None),
        ("E", None, "5 May 2024", "skiing", 0.3, "trip", 0.8),
    ]
    album_columns = "album title_name title_dates event confidence family family_confidence"
    tags = build_photo_tags(
        pa.table(list(zip(*photos, strict=True)), columns.split())
        .append_column("other_scenes", [["forest", "forest", None, None, None, None]])
        .append_column("place", pa.nulls(6))
        .append_column("junk", pa.nulls(6)),
        pa.table(list(zip(*albums, strict=True)), album_columns.split()).append_column(
            "place", pa.nulls(5)
        ),
        0.5,
    )
    assert {
        path: ["/".join(tag[1:]) for tag in photo_tags] for path, photo_tags in tags.items()
    } == {
        "sure": [
            "Event/skiing",
            "Scene/mountain",
            "Scene/forest",
            "Album/Skiing, 3 May 2024",
            "Highlight",
        ],
        "doubtful": ["Album/4 May 2024"],
        "stray": [],
        "named": ["Album/Ours, really"],
        "undated": [],
        "of a family": ["Family/trip", "Album/Trip, 5 May 2024"],
    }


def test_new_sidecar_is_previewed_written_replaced_and_removed(root):
    (root / "a.jpg").chmod(0o640)
    before, listing = read_directory_files(root), compute_digest(root)
    assert (write_event_tags(root, preview=True), read_directory_files(root)) == (
        {"a.jpg.xmp": "create"},
        before,
    )
    assert write_event_tags(root, "party") == {"a.jpg.xmp": "create"}
    assert write_event_tags(root) == {"a.jpg.xmp": "update"}
    sidecar = root / "a.jpg.xmp"
    assert read_with_exiftool(sidecar) == {
        SUBJECT: [WEDDING],
        TAGS_LIST: [WEDDING],
        HIERARCHY: [BARRED],
    }
    assert (sidecar.stat().st_mode & 0o777, compute_digest(root)) == (0o640, listing)
    write_time = sidecar.stat().st_ctime_ns
    assert (write_event_tags(root), sidecar.stat().st_ctime_ns) == (
        {"a.jpg.xmp": "keep"},
        write_time,
    )
    assert (get_actions(remove_tags(root)), read_directory_files(root)) == (
        {"a.jpg.xmp": "delete"},
        before,
    )
    write_event_tags(root)
    assert (write_event_tags(root, event=None), read_directory_files(root)) == (
        {"a.jpg.xmp": "delete"},
        before,
    )
    assert write_event_tags(root, event=None) == {}


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "heic"])
def test_embedded_keywords_are_not_shadowed(root, suffix):
    photo = save_image(create_image(0), root / f"b.{suffix}")
    run_exiftool("-XMP:Subject=Zoë", "-XMP:Subject=sea", "-HierarchicalSubject=People|Zoë", photo)
    write_event_tags(root, photos=[photo.name])
    assert read_with_exiftool(f"{photo}.xmp") == {
        SUBJECT: ["Zoë", "sea", WEDDING],
        TAGS_LIST: ["People/Zoë", "sea", WEDDING],
        HIERARCHY: ["People|Zoë", "sea", BARRED],
    }


@pytest.mark.slow
@pytest.mark.parametrize("charset", ["Latin", "UTF8"])
def test_iptc_keywords_are_not_shadowed(root, charset):
    run_exiftool("-charset", f"IPTC={charset}", "-IPTC:Keywords=café", root / "a.jpg")
    write_event_tags(root)
    assert read_with_exiftool(root / "a.jpg.xmp")[TAGS_LIST] == ["café", WEDDING]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.xmp", "a.JPG.XMP"])
def test_existing_sidecar_content_is_preserved(root, name):
    run_exiftool("-IPTC:Keywords=sea", root / "a.jpg")
    (root / name).write_bytes(LIGHTROOM)
    original_sidecar, before, listing = (
        read_with_exiftool(root / name),
        read_directory_files(root),
        compute_digest(root),
    )
    write_event_tags(root, "party")
    written_sidecars = write_event_tags(root)
    assert written_sidecars.keys() == ({"a.xmp", "a.jpg.xmp"} if name == "a.xmp" else {name})
    for written_path in written_sidecars:
        assert read_with_exiftool(root / written_path) == original_sidecar | {
            SUBJECT: ["Zoë", "wedding", "sea", WEDDING],
            TAGS_LIST: ["People/Zoë", "wedding", "sea", WEDDING],
            HIERARCHY: ["People|Zoë", BARRED],
        }
    assert (set(write_event_tags(root).values()), compute_digest(root)) == ({"keep"}, listing)
    remove_tags(root)
    after = read_directory_files(root)
    assert after.keys() == before.keys()
    assert (after["a.jpg"], compute_digest(root)) == (before["a.jpg"], listing)
    assert after[name] == LIGHTROOM


@pytest.mark.slow
@pytest.mark.parametrize(
    "original_sidecar",
    [
        build_xmp_packet("<dc:subject>sea</dc:subject>"),
        build_xmp_packet().replace(b'about=""', b'about="" dc:subject="sea"'),
        build_xmp_packet("<dc:subject><rdf:Seq><rdf:li>sea</rdf:li></rdf:Seq></dc:subject>"),
        b"<?xml version='1.0' encoding='ISO-8859-1'?>"
        + build_xmp_packet("<dc:subject>sea</dc:subject>"),
        (b"<?xml version='1.0'?>" + build_xmp_packet("<dc:subject>sea</dc:subject>"))
        .decode()
        .encode("utf-16"),
        build_xmp_packet("<dc:subject>sea</dc:subject>").decode().encode("utf-8-sig"),
    ],
)
def test_alternative_sidecar_syntax_is_supported(root, original_sidecar):
    (root / "a.jpg.xmp").write_bytes(original_sidecar)
    write_event_tags(root, "fête")
    assert read_with_exiftool(root / "a.jpg.xmp")[SUBJECT] == ["sea", "albumevents/Event/fête"]


@pytest.mark.slow
def test_user_edits_to_created_sidecar_are_preserved(root):
    run_exiftool("-XMP:Subject=unwanted", root / "a.jpg")
    write_event_tags(root, "party")
    sidecar, listing = root / "a.jpg.xmp", compute_digest(root)
    edits = ["-TagsList-=unwanted", "-Subject-=unwanted", "-Subject+=mine", "-XMP:Rating=5"]
    run_exiftool(*edits, "-XMP:DateTimeOriginal=1985:01:02 03:04:05", sidecar)
    assert (compute_digest(root) != listing, read_capture_year(root)) == (True, 1985)
    write_event_tags(root, "feast")
    write_event_tags(root)
    assert write_event_tags(root) == {"a.jpg.xmp": "keep"}
    properties = read_with_exiftool(sidecar)
    assert (properties[SUBJECT], properties[TAGS_LIST]) == (["mine", WEDDING], ["mine", WEDDING])
    assert get_actions(remove_tags(root)) == {"a.jpg.xmp": "update"}
    properties = read_with_exiftool(sidecar)
    assert (properties[SUBJECT], properties["XMP-xmp:Rating"], read_capture_year(root)) == (
        ["mine"],
        5,
        1985,
    )
    assert b"albumevents" not in sidecar.read_bytes()


@pytest.mark.slow
def test_added_keyword_list_does_not_shadow_later_keywords(root):
    sidecar = root / "a.jpg.xmp"
    run_exiftool("-XMP-dc:Subject=mine", sidecar)
    write_event_tags(root)
    run_exiftool("-XMP-dc:Subject+=later", sidecar)
    write_event_tags(root)
    assert "later" in read_with_exiftool(sidecar)["XMP-digiKam:TagsList"]
    run_exiftool("-XMP-dc:Subject+=last", sidecar)
    remove_tags(root)
    properties = read_with_exiftool(sidecar)
    assert properties["XMP-dc:Subject"] == ["mine", "later", "last"]
    assert not {"XMP-digiKam:TagsList", "XMP-lr:HierarchicalSubject"} & properties.keys()


@pytest.mark.slow
def test_copied_sidecar_tracks_shadowed_sidecar(root):
    (root / "a.xmp").write_bytes(LIGHTROOM)
    write_event_tags(root)
    for year in (1985, 1986):
        run_exiftool(f"-XMP:DateTimeOriginal={year}:01:02 03:04:05", root / "a.xmp")
        assert read_capture_year(root) == year
        listing = compute_digest(root)
        write_event_tags(root)
        assert read_with_exiftool(root / "a.jpg.xmp")["XMP-exif:DateTimeOriginal"].startswith(
            str(year)
        )
        assert compute_digest(root) == listing
    (root / "a.xmp").unlink()
    assert get_actions(remove_tags(root)) == {"a.jpg.xmp": "update"}
    assert read_capture_year(root) == 1986


def test_two_sidecars_do_not_shadow_each_others_keywords(root):
    (root / "a.jpg.xmp").write_bytes(LIGHTROOM)
    (root / "a.xmp").write_bytes(build_xmp_packet())
    write_event_tags(root)
    assert read_with_exiftool(root / "a.xmp")[SUBJECT] == ["Zoë", "wedding", WEDDING]


def test_shared_sidecar_of_paired_files_is_copied_and_not_tagged(root):
    for name in ("a.jpg", "a.jpeg"):
        write_exif_photo(root / name, DateTimeOriginal="2020:01:02 03:04:05")
    (root / "a.xmp").write_bytes(LIGHTROOM)
    assert write_event_tags(root, photos=["a.jpg", "a.jpeg"]).keys() == {"a.jpg.xmp", "a.jpeg.xmp"}
    assert (root / "a.xmp").read_bytes() == LIGHTROOM
    assert read_with_exiftool(root / "a.jpeg.xmp")["XMP-xmp:Rating"] == 4


def test_sidecar_is_not_copied_for_other_photo_and_stale_copy_is_removed(root):
    write_exif_photo(root / "a.jpg", DateTimeOriginal="2022:01:02 03:04:05")
    (root / "a.xmp").write_bytes(LIGHTROOM)
    write_event_tags(root)
    assert "XMP-xmp:Rating" in read_with_exiftool(root / "a.jpg.xmp")
    write_exif_photo(root / "b.jpg", DateTimeOriginal="1999:01:02 03:04:05").rename(root / "a.tif")
    assert read_capture_year(root) == 2022
    write_event_tags(root, photos=["a.jpg", "a.tif"])
    assert read_with_exiftool(root / "a.jpg.xmp").keys() == {SUBJECT, TAGS_LIST, HIERARCHY}
    assert read_with_exiftool(root / "a.tif.xmp")["XMP-xmp:Rating"] == 4
    assert (root / "a.xmp").read_bytes() == LIGHTROOM
    remove_tags(root)
    assert read_directory_files(root).keys() == {"a.jpg", "a.tif", "a.xmp"}


def test_video_gets_separate_sidecars(root):
    write_exif_photo(root / "a.jpg", DateTimeOriginal="2022:01:02 03:04:05")
    write_clip(root / "a.mov", tags={"creation_time": "1999-01-02T02:04:05Z"})
    (root / "a.xmp").write_bytes(LIGHTROOM)
    catalog = scan_directory(root, cache=root.parent / "cache").catalog.to_pylist()
    assert [(row["taken"].year, row["rating"]) for row in catalog] == [(2022, None), (1999, 4)]
    assert write_event_tags(root, photos=["a.jpg", "a.mov"]) == {
        "a.jpg.xmp": "create",
        "a.mov.xmp": "create",
    }
    assert "XMP-xmp:Rating" not in read_with_exiftool(root / "a.jpg.xmp")
    assert read_with_exiftool(root / "a.mov.xmp")[SUBJECT] == ["Zoë", "wedding", WEDDING]


def test_exclude_does_not_hide_a_sidecar(root):
    (root / "a.xmp").write_bytes(LIGHTROOM)
    write_tags(root, {"a.jpg": [("albumevents", "Highlight")]}, exclude=["*.xmp"], preview=False)
    assert b"Rating" in (root / "a.jpg.xmp").read_bytes()


@pytest.mark.parametrize("name", ["a.jpg.xmp", "a.xmp"])
@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (LIGHTROOM[:400], "does not parse"),
        (b"", "does not parse"),
        (b"<html/>", "is not XMP"),
        (
            b'<!DOCTYPE x [<!ENTITY e "text">]>' + build_xmp_packet("<dc:title>&e;</dc:title>"),
            "is not XMP",
        ),
        (build_xmp_packet('<Format xmlns="urn:albumevents:sidecar/">2</Format>'), "has format 2"),
    ],
)
def test_unparsable_sidecar_is_reported_and_unchanged(root, name, content, reason):
    (root / name).write_bytes(content)
    write_exif_photo(root / "b.jpg")
    before = read_directory_files(root)
    outcomes = write_event_tags(root, photos=["a.jpg", "b.jpg"])
    assert reason in outcomes[name]
    assert reason in outcomes["a.jpg.xmp"]
    assert outcomes["b.jpg.xmp"] == "create"
    assert reason in get_actions(remove_tags(root))[name]
    assert read_directory_files(root) == before


def test_symlinked_and_read_only_sidecars_are_unchanged(root):
    write_exif_photo(root / "b.jpg")
    (root.parent / "elsewhere.xmp").write_bytes(LIGHTROOM)
    (root / "a.jpg.xmp").symlink_to("../elsewhere.xmp")
    (root / "b.jpg.xmp").write_bytes(LIGHTROOM)
    (root / "b.jpg.xmp").chmod(0o444)
    before = read_directory_files(root)
    outcomes = write_event_tags(root, photos=["a.jpg", "b.jpg"])
    assert ("link" in outcomes["a.jpg.xmp"], outcomes["b.jpg.xmp"]) == (True, "is read-only")
    assert read_directory_files(root) == before


def test_interrupted_write_loses_no_content(root, monkeypatch):
    (root / "a.jpg.xmp").write_bytes(LIGHTROOM)
    before, original_write = read_directory_files(root), Path.write_bytes

    def fail_write(path, data):
        original_write(path, data[:100])
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(Path, "write_bytes", fail_write)
    outcomes = write_tags(root, {"a.jpg": [("albumevents", "Highlight")]}, preview=False)
    assert read_directory_files(root) == before
    with pytest.raises(UserError, match="cannot be written: Input/output error"):
        validate_writable(outcomes, root)


def test_tags_are_removed_from_sidecar_of_deleted_photo(root):
    write_exif_photo(root / "b.jpg")
    write_event_tags(root)
    (root / "a.jpg").unlink()
    remove_tags(root)
    assert read_directory_files(root).keys() == {"b.jpg"}


def test_tag_names_are_escaped(root):
    names = ["<script>", "a&b", "=1+1", "]]>\"'&amp;", "日本 🎂"]
    tags = [("albumevents", "Album", name) for name in [*names, "</rdf:li>|x"]]
    write_tags(root, {"a.jpg": tags}, preview=False)
    properties = read_with_exiftool(root / "a.jpg.xmp")
    assert properties[SUBJECT] == ["/".join(tag) for tag in tags]
    assert [tag_path.split("/")[2] for tag_path in properties[TAGS_LIST]] == [*names, "<|rdf:li>|x"]
    assert [tag_path.split("|")[2] for tag_path in properties[HIERARCHY]] == [*names, "</rdf:li>/x"]


@pytest.mark.slow
@given(st.lists(st.text(min_size=1), min_size=1), st.lists(st.text(min_size=1)))
def test_added_tags_can_always_be_removed(names, user_keywords):
    document = SidecarDocument(LIGHTROOM)
    in_photo = dict.fromkeys(read_keywords(None), user_keywords)
    tags = [("albumevents", "Album", name) for name in names]
    document.set_tags(tags, PhotoMetadata(in_photo, {}), created=False)
    document = SidecarDocument(document.data)
    assert document.is_unedited
    document.remove_tags()
    assert document.data == LIGHTROOM


@pytest.mark.slow
def test_sidecars_target_writes_and_removes_tags(tmp_path, root, tiny_model):
    (tmp_path / "events.yaml").write_text("<b>&fête: balloons")
    config = {"photos": root, "events": "events.yaml", "backbone": tiny_model, "min_evidence": 0}
    config |= {"group_by": "folder", "sidecar_min_confidence": 0}
    write_exif_photo(root / "=1+1.jpg")
    (root / "=1+1.jpg.xmp").write_text("<broken")
    before = read_directory_files(root)
    assert "sidecars" not in parse_job_counts(run_snakemake(tmp_path, "-n", **config))

    output = run_snakemake(tmp_path, "sidecars", **config, sidecar_action="preview")
    assert ("would be: 1 created" in output, read_directory_files(root)) == (True, before)
    output = run_snakemake(tmp_path, "sidecars", **config)
    assert parse_job_counts(output) == {"sidecars": 1}
    assert "=1+1.jpg.xmp: does not parse" in output
    report = read_csv(tmp_path / "results/sidecars.csv")
    assert [(row["sidecar"], row["action"]) for row in report] == [
        ("'=1+1.jpg.xmp", "leave alone"),
        ("a.jpg.xmp", "create"),
    ]
    assert "albumevents/Event/<b>&fête" in read_with_exiftool(root / "a.jpg.xmp")[TAGS_LIST]
    assert parse_job_counts(run_snakemake(tmp_path, "-n", "sidecars", **config)) == {"sidecars": 1}

    removal = {"photos": root, "results": "fresh", "sidecar_action": "remove"}
    assert parse_job_counts(run_snakemake(tmp_path, "sidecars", **removal)) == {"sidecars": 1}
    assert read_directory_files(root) == before
    assert "Nothing to be done" in run_snakemake(tmp_path, "catalog", **config)

    (root / "a.xmp").write_bytes(LIGHTROOM)
    run_snakemake(tmp_path, "catalog", **config)
    assert read_table(tmp_path / "results/catalog.parquet")["taken"][1].as_py().year == 1999


@pytest.mark.slow
def test_sidecars_target_requires_photos(tmp_path):
    assert "needs `photos`" in get_error_line(run_snakemake(tmp_path, "sidecars", succeeds=False))
