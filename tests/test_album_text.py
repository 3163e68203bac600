"""The owner's keywords, captions and names, with exiftool as the writer and the other reader."""

import json
import subprocess
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from metadata_support import write_exif_photo, write_takeout_sidecar
from support import create_image, run_exiftool, save_image

from albumevents.library.catalog.external_metadata import compute_library_digest
from albumevents.library.catalog.metadata_fields import read_text_metadata
from albumevents.library.catalog.scan import scan_dataset, scan_directory
from albumevents.library.datasets.labelled import AlbumMember, Dataset
from albumevents.library.listing import list_directory
from albumevents.outputs.sidecars.update import remove_tags, write_tags
from albumevents.recognition.album_text import (
    MAX_TEXTS,
    AlbumText,
    extract_album_names,
    extract_album_texts,
)
from albumevents.storage.tables import CATALOG, CORRECTIONS

NO_CORRECTIONS = CORRECTIONS.empty_table()
KEYWORDS = {
    "XMP-dc:Subject": "結婚式",
    "XMP-digiKam:TagsList": "Zoë",
    "XMP-lr:HierarchicalSubject": "день рождения",
    "EXIF:XPKeywords": "Straße 🎂",
    "IPTC:Keywords": "fête",
}
CAPTIONS = {
    "EXIF:ImageDescription": "Ömer's día",
    "EXIF:XPTitle": "新年",
    "EXIF:XPComment": "عيد",
    "XMP-dc:Title": "<b>&amp; bold",
    "XMP-dc:Description": "γάμος",
    "IPTC:Caption-Abstract": "Noël chez Léa",
    "IPTC:ObjectName": "Taufe",
    "XMP-photoshop:Headline": "boda",
}
TITLE = "Skiing, 3 May 2024"
OURS = [
    f"albumevents|{write_generated_tags}"
    for write_generated_tags in ("Event|wedding", f"Album|{TITLE}", "Highlight")
]
LEAVES = ["wedding", TITLE, "Highlight"]
LEVELS = ["albumevents", "Event", "Album", *LEAVES]


@pytest.fixture
def root(tmp_path):
    return write_exif_photo(tmp_path / "photos/a.jpg").parent


def scan_catalog(root):
    return scan_directory(root, cache=root.parent / "cache").catalog


def read_words(root):
    row = scan_catalog(root).to_pylist()[0]
    return row["keywords"] or [], row["captions"] or []


def read_state(root):
    return compute_library_digest(root, list_directory(root), root.parent / "cache"), read_words(
        root
    )


def write_generated_tags(root, *tags):
    write_tags(root, {"a.jpg": [tuple(item.split("|")) for item in tags]}, preview=False)


def build_exiftool_arguments(field, values):
    return [f"-{field}={value}" for value in values]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["jpg", "tiff", "png", "webp", "heic"])
def test_embedded_keywords_and_captions_match_exiftool(tmp_path, suffix):
    photo = save_image(create_image(0), tmp_path / f"photos/a.{suffix}")
    has_iptc = suffix in ("jpg", "tiff")
    fields = {k: v for k, v in (KEYWORDS | CAPTIONS).items() if has_iptc or "IPTC" not in k}
    run_exiftool(*(f"-{name}={value}" for name, value in fields.items()), photo)

    def read_exiftool_values(names):
        output = subprocess.check_output(["exiftool", "-s3", *(f"-{n}" for n in names), photo])
        return sorted(output.decode().splitlines())

    assert read_words(photo.parent) == (
        read_exiftool_values(KEYWORDS),
        read_exiftool_values(CAPTIONS),
    )
    assert sum(map(len, read_words(photo.parent))) == len(fields)


@pytest.mark.slow
def test_keywords_parse_lists_hierarchies_and_encodings(root):
    photo = root / "a.jpg"
    run_exiftool(
        "-XPKeywords=sea; sun", "-Subject=AC/DC", "-HierarchicalSubject=Feste|Ostern", photo
    )
    run_exiftool("-m", "-charset", "IPTC=UTF8", "-IPTC:Keywords=日本", photo)
    run_exiftool("-charset", "EXIF=Latin", "-EXIF:ImageDescription=Cafe à  Noël", photo)
    assert read_words(root) == (["AC/DC", "Feste", "Ostern", "sea", "sun", "日本"], ["Cafe à Noël"])


@pytest.mark.parametrize(
    "caption",
    [
        "OLYMPUS DIGITAL CAMERA         ",
        "SONY DSC",
        "MOULTRIE DIGITAL GAME CAMERA",
        "<KENOX S1050  / Samsung S1050>",
        "DCIM\\100GOPRO\\GOPR0123.JPG",
        "Exif_JPEG_420",
        "IMG_0012.JPG",
        "P1010023",
        "dav",
        "Processed with VSCO with c1 preset",
        "Acme Zoomer 5",
        "\0\0\0",
    ],
)
def test_default_camera_caption_is_ignored(caption):
    assert read_text_metadata(None, captions=[caption], camera="ACME Zoomer 5").captions == ()


@pytest.mark.parametrize("caption", ["Hiking on Olympus", "Sony's party", "婚", "Made with love"])
def test_caption_similar_to_camera_default_is_kept(caption):
    assert read_text_metadata(None, captions=[caption], camera="OLYMPUS").captions == (caption,)


@pytest.mark.slow
def test_editing_sidecar_text_changes_digest_and_catalog(root):
    run_exiftool("-IPTC:Keywords=sea", root / "a.jpg")
    digests = {read_state(root)[0]}
    for change in (
        lambda: run_exiftool("-XMP-dc:Subject=Ostern", root / "a.xmp"),
        lambda: run_exiftool("-XMP-dc:Description=Eier suchen", root / "a.xmp"),
        lambda: write_takeout_sidecar(root / "a.jpg.json", "2018-03-04 05:06:07"),
        lambda: write_takeout_sidecar(
            root / "a.jpg.json", "2018-03-04 05:06:07", description="bei\nOma\ud800"
        ),
        lambda: (root / "Metadaten.json").write_text('{"title": "Easter"}'),
        lambda: (root / "Metadaten.json").write_text('{"title": "Easter 2018"}'),
    ):
        change()
        digests.add(read_state(root)[0])
    assert len(digests) == 7
    assert read_words(root) == (["Ostern", "sea"], ["Eier suchen", "bei Oma"])


@pytest.mark.slow
@pytest.mark.parametrize("sidecars", [[], ["a.jpg.xmp"], ["a.xmp"], ["a.xmp", "a.jpg.xmp"]])
@pytest.mark.parametrize("is_edited", [False, True])
def test_writing_and_removing_generated_tags_leaves_catalog_unchanged(root, sidecars, is_edited):
    run_exiftool("-IPTC:Keywords=sea", "-HierarchicalSubject=Bands|AC/DC", root / "a.jpg")
    for name in sidecars:
        run_exiftool("-XMP-dc:Subject=wedding", f"-XMP-dc:Subject=in/{name}", root / name)
    if is_edited:
        write_generated_tags(root, *OURS)
        run_exiftool("-XMP-dc:Subject+=later", root / "a.jpg.xmp")
    before = read_state(root)
    assert ("wedding" in before[1][0]) == bool(sidecars)
    for tags in (OURS, ["albumevents|Event|party"]):
        write_generated_tags(root, *tags)
        assert read_state(root) == before
    remove_tags(root)
    assert read_state(root) == before


# What photo managers leave in the flat keywords.
FLAT = {
    "paths": [item.replace("|", "/") for item in OURS],
    "leaves": LEAVES,
    "levels": LEVELS,
    "paths and leaves": [*(item.replace("|", "/") for item in OURS), *LEAVES],
    "lower case, split at commas": ["wedding", "skiing", "3 may 2024", "highlight"],
}


@pytest.mark.slow
@pytest.mark.parametrize("flat_keywords", FLAT)
def test_flattened_generated_tags_are_not_read(root, flat_keywords):
    write_generated_tags(root, *OURS)
    # With the comma that 0.4.0 wrote in album tags.
    hierarchy = [
        *build_exiftool_arguments("HierarchicalSubject", OURS),
        *build_exiftool_arguments("TagsList", FLAT["paths"]),
    ]
    run_exiftool(
        *hierarchy,
        *build_exiftool_arguments("XMP-dc:Subject", [*FLAT[flat_keywords], "mine"]),
        root / "a.jpg.xmp",
    )
    before = read_state(root)
    assert before[1] == (["mine"], [])
    for change in (
        lambda: write_generated_tags(root, "albumevents|Event|party"),
        lambda: remove_tags(root),
    ) * 2:
        change()
        assert read_state(root) == before


@pytest.mark.slow
@pytest.mark.parametrize("field", ["XMP-dc:Subject", "IPTC:Keywords"])
@pytest.mark.parametrize("flat_keywords", FLAT)
def test_embedded_generated_tags_are_not_read(root, field, flat_keywords):
    windows = f"-XPKeywords={';'.join(FLAT[flat_keywords])}"
    hierarchy = build_exiftool_arguments("HierarchicalSubject", [*OURS, "Pets|Zoë"])
    run_exiftool(
        *build_exiftool_arguments(field, [*FLAT[flat_keywords], "mine"]),
        *hierarchy,
        windows,
        root / "a.jpg",
    )
    assert read_words(root) == (["Pets", "Zoë", "mine"], [])
    write_generated_tags(root, "albumevents|Event|party")
    assert read_words(root) == (["Pets", "Zoë", "mine"], [])


def test_keywords_indistinguishable_from_generated_tags_are_not_read(root):
    run_exiftool(
        *build_exiftool_arguments("IPTC:Keywords", [*LEVELS, "mine"]),
        "-XMP:Title=Ours",
        root / "a.jpg",
    )
    assert read_words(root) == ([], ["Ours"])


@pytest.mark.slow
def test_dataset_catalog_has_no_text(root):
    run_exiftool("-IPTC:Keywords=wedding", "-XMP:Title=wedding", root / "a.jpg")
    assert read_words(root) == (["wedding"], ["wedding"])
    dataset = Dataset(root, members=[AlbumMember("1", list_directory(root).photos[0])], skipped=[])
    result = scan_dataset(dataset, cache=root.parent / "cache").catalog
    assert result.schema == CATALOG
    assert [result[name].null_count for name in CATALOG.names[7:10]] == [1, 1, 1]


@pytest.mark.parametrize(
    ("file", "content", "name"),
    [
        (
            "metadata.json",
            {"title": "Gary's 40th", "date": {"timestamp": "1"}, "new": 1},
            "Gary's 40th",
        ),
        ("метаданни.json", {"title": "Коледа 24/25"}, "Коледа 24/25"),
        ("metadata(1).json", {"albumData": {"title": "Gary's 40th"}}, "Gary's 40th"),
        ("metadata.json", {"title": ""}, None),
        ("metadata.json", {"title": "Photos from 2019"}, None),
        ("clip.mp4.json", {"title": "clip.mp4"}, "Gary_s 40th"),
        ("clip.info.json", {"title": "A song", "uploader": "x"}, "Gary_s 40th"),
        ("memories.json", {"title": ["Spring"]}, "Gary_s 40th"),
        ("other.json", "{", "Gary_s 40th"),
    ],
)
def test_takeout_album_titles_are_read(tmp_path, caplog, file, content, name):
    album = "Takeout/Google Снимки/Gary_s 40th"
    directory = write_exif_photo(tmp_path / "photos" / album / "a.jpg").parent
    (directory / file).write_text(content if isinstance(content, str) else json.dumps(content))
    assert extract_album_texts(scan_catalog(tmp_path / "photos"), NO_CORRECTIONS) == {
        album: AlbumText(name)
    }
    assert "Warning" not in caplog.text


def test_root_directory_name_is_album_text(tmp_path):
    root = write_exif_photo(tmp_path / "Xmas 2021/a.jpg").parent
    assert extract_album_texts(scan_catalog(root), NO_CORRECTIONS) == {".": AlbumText("Xmas 2021")}


@pytest.mark.parametrize(
    ("album", "directories", "expected_value", "name"),
    [
        ("2019 Omas 80.", ["2019 Omas 80."], "2019 Omas 80.", "2019 Omas 80."),
        ("Fotos/2019/Hochzeit/Feier", ["Fotos/2019/Hochzeit/Feier"], "Feier", "Hochzeit / Feier"),
        ("aa/bb/cc/dd", ["aa/bb/cc/dd"], "dd", "bb / cc / dd"),
        ("Italy", ["Italy/Day 1", "Italy/Canon"], "Italy", "Italy"),
        ("Italy/2019/05", ["Italy/2019/05"], "Italy", "Italy"),
        ("Ostern/New folder (2)", ["Ostern/New folder (2)"], "Ostern", "Ostern"),
        ("a016", ["a016"], None, None),
        ("DCIM/100APPLE", ["DCIM/100APPLE"], None, None),
        ("2022-05-01_1200", ["Birthday/2022", "Birthday/2022", "DCIM"], None, "Birthday"),
        ("2022-05-01_1200", ["Birthday/2022", "Anna's iPhone", "DCIM"], None, None),
        ("Renamed 2019", ["Wedding"], "Renamed 2019", "Renamed 2019"),
    ],
)
def test_extract_album_names_returns_name_and_parents(album, directories, expected_value, name):
    rows = [
        {"path": f"{directory}/{n}.jpg", "album": album} for n, directory in enumerate(directories)
    ]
    grouped_catalog = pa.Table.from_pylist([*rows, {"path": "stray.jpg"}], CATALOG)
    rename_corrections = pa.Table.from_pylist(
        [{"field": "album", "album": "Renamed 2019"}], CORRECTIONS
    )
    assert extract_album_texts(grouped_catalog, rename_corrections) == {album: AlbumText(name)}
    assert extract_album_names(grouped_catalog, rename_corrections)[album].name == expected_value


@pytest.mark.parametrize("seed", range(5))
def test_text_frequencies_equal_reference_loop(seed, monkeypatch):
    monkeypatch.setattr("albumevents.library.catalog.rows.BATCH_ROWS", 30 + 50 * seed)
    random = np.random.default_rng(seed)
    rows = [
        {
            "path": f"{index}.jpg",
            "album": [None, "1", "2", "3"][random.integers(4)],
            "photo_hash": str(random.integers(40)),
            "keywords": [
                f"{random.choice(['K', 'k'])}{k}" for k in random.integers(15, size=index % 4)
            ]
            or None,
        }
        for index in range(200)
    ]
    table = pa.Table.from_pylist(rows, CATALOG)
    result = extract_album_texts(pa.concat_tables([table[:50], table[50:]]), NO_CORRECTIONS)
    assert result.keys() == {"1", "2", "3"}
    for album, (_, keywords, captions) in result.items():
        expected_value = [row for row in rows if row["album"] == album]
        keyword_photo_pairs = {
            (k.lower(), row["photo_hash"]) for row in expected_value for k in row["keywords"] or ()
        }
        size = len({row["photo_hash"] for row in expected_value})
        counts = sorted(
            Counter(k for k, _ in keyword_photo_pairs).items(), key=lambda item: (-item[1], item[0])
        )
        expected = [(keyword, count / size) for keyword, count in counts[:MAX_TEXTS]]
        assert ([(k.lower(), frequency) for k, frequency in keywords], captions) == (expected, ())


def test_extract_album_texts_is_empty_without_albums():
    assert extract_album_texts(CATALOG.empty_table(), NO_CORRECTIONS) == {}
