"""The names of people: read from each format, searchable, and no evidence for an event."""

import pytest
from metadata_support import build_xmp_packet, write_exif_photo, write_takeout_sidecar
from support import run_exiftool

from albumevents.library.catalog.scan import scan_directory
from albumevents.recognition.album_text import extract_album_texts
from albumevents.storage.tables import CORRECTIONS

NAMES = ["Easter Müller", "Noel"]
EXIFTOOL_TAGS = {
    "MWG": [
        "-XMP-mwg-rs:RegionInfo={RegionList=[{Name=Noel,Type=Face},{Name=Easter Müller},"
        "{Name=Spot 1,Type=Focus},{Type=Face}]}"
    ],
    "Microsoft": [
        "-XMP-MP:RegionInfoMP={Regions=[{PersonDisplayName=Noel},"
        "{PersonDisplayName=Easter Müller}]}"
    ],
    "PersonInImage": [f"-XMP-iptcExt:PersonInImage={name}" for name in NAMES],
    "PersonInImageWDetails": [
        f"-XMP:PersonInImageWDetails={{PersonName={name}}}" for name in NAMES
    ],
    "digiKam": [f"-XMP-digiKam:TagsList=People/{name}" for name in [*NAMES, "Unknown"]],
}


def scan_catalog(root):
    return scan_directory(root, cache=root / ".cache").catalog


@pytest.mark.parametrize("file_name", ["a.jpg", "a.jpg.xmp"])
@pytest.mark.parametrize("tag_format", EXIFTOOL_TAGS)
def test_scan_reads_people_written_by_exiftool(tmp_path, tag_format, file_name):
    write_exif_photo(tmp_path / "a.jpg")
    run_exiftool(*EXIFTOOL_TAGS[tag_format], tmp_path / file_name)
    for _ in range(2):  # The second scan reads the cache.
        assert scan_catalog(tmp_path)["people"].to_pylist() == [NAMES]


def test_scan_reads_regions_written_as_attributes(tmp_path):
    regions = """<m:Regions xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/"
     rdf:parseType="Resource"><m:RegionList><rdf:Bag>
     <rdf:li><rdf:Description m:Name="Noel" m:Type="Face"/></rdf:li>
     <rdf:li m:Name="Easter Müller"/><rdf:li m:Name="Label" m:Type="BarCode"/>
     </rdf:Bag></m:RegionList></m:Regions>"""
    write_exif_photo(tmp_path / "a.jpg", xmp=build_xmp_packet(regions))
    assert scan_catalog(tmp_path)["people"].to_pylist() == [NAMES]


@pytest.mark.parametrize(
    ("people", "expected_names"),
    [([{"name": name} for name in NAMES], NAMES), ([{}, "x", {"name": 1}], None), (None, None)],
)
def test_scan_reads_people_from_takeout(tmp_path, people, expected_names):
    write_exif_photo(tmp_path / "a.jpg")
    write_takeout_sidecar(tmp_path / "a.jpg.json", "2020-06-01 12:00:00", people=people)
    assert scan_catalog(tmp_path)["people"].to_pylist() == [expected_names]


def test_keywords_exclude_copied_face_tags(tmp_path):
    keywords = "".join(f"<rdf:li>{text}</rdf:li>" for text in ("noel", "Easter", "beach"))
    write_exif_photo(
        tmp_path / "a.jpg",
        xmp=build_xmp_packet(f"<dc:subject><rdf:Bag>{keywords}</rdf:Bag></dc:subject>"),
    )
    people = [{"name": "Noel"}, {"name": "Easter"}]
    write_takeout_sidecar(
        tmp_path / "a.jpg.json", "2020-06-01 12:00:00", people=people, description="Noel"
    )
    words = extract_album_texts(scan_catalog(tmp_path), CORRECTIONS.empty_table())["."]
    assert (words.keywords, words.captions) == ((("beach", 1.0),), ())
