"""Grouping in whole runs."""

import re
import shutil
from collections import Counter, defaultdict

import pytest
from PIL import ExifTags, Image
from support import count_encoded_photos, create_image, read_csv, run_snakemake, save_image

from albumevents.api import label_photos

pytestmark = pytest.mark.slow


def write_photos(directory, day, count):
    for minute in range(count):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{day} 10:{minute:02}:00"
        file_number = int(f"{day.replace(':', '')}{minute}")
        save_image(create_image(file_number), directory / f"{file_number}.jpg", exif=exif)


def test_workflow_groups_camera_roll_with_limit_then_fully_with_correction(tmp_path, tiny_model):
    for day, count in {"2024:01:05": 1, "2024:02:12": 5, "2024:05:11": 4}.items():
        write_photos(tmp_path / "roll", day, count)
    (tmp_path / "events.yaml").write_text("ThemePark: rides")
    config = {"photos": "roll", "events": "events.yaml", "backbone": tiny_model, "min_evidence": 0}
    results = tmp_path / "results"

    output = run_snakemake(tmp_path, **config, limit=1)
    assert count_encoded_photos(output) == 4
    assert "left out 6 of 10 photos" in output
    assert re.search(r"photos/s, encoding the other 6 would take about \w+ second", output)
    (newest_album,) = read_csv(results / "albums.csv")
    assert (newest_album["album"], newest_album["title"]) == (
        "2024-05-11_1000",
        "Theme park, 11 May 2024",
    )

    corrections_text = "path,applies_to,field,value\n202402123.jpg,album,album,Fair\n"
    (results / "corrections.csv").write_text(corrections_text)
    output = run_snakemake(tmp_path, **config)
    assert count_encoded_photos(output) == 6
    assert "`limit`" not in output
    assert "1 new album since the last run:\n  Fair\n" in output
    albums, photos = read_csv(results / "albums.csv"), read_csv(results / "photos.csv")
    assert [row["title"] for row in albums] == [newest_album["title"], "Fair"]
    assert Counter(row["album"] for row in photos) == {"": 1, "Fair": 5, newest_album["album"]: 4}
    top_highlights = {row["path"] for row in photos if row["highlight"] == "1"}
    assert top_highlights == {row["cover"] for row in albums}


def test_workflow_splits_rome_and_arezzo_directory_into_two_albums(tmp_path, real_data, tiny_model):
    trips = [real_data / "trips" / name for name in ("rome-day", "arezzo-walk")]
    for trip in trips:
        shutil.copytree(trip, tmp_path, copy_function=shutil.copyfile, dirs_exist_ok=True)
        tmp_path.chmod(0o700)
    paths_by_album = defaultdict(set)
    for row in label_photos(tmp_path, backbone=tiny_model).photos.to_pylist():
        paths_by_album[row["album"]].add(row["path"])
    assert None not in paths_by_album
    assert sorted(paths_by_album.values(), key=len, reverse=True) == [
        {path.name for path in trip.glob("*.jpg")} for trip in trips
    ]
