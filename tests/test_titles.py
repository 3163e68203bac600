from datetime import datetime

import pyarrow as pa
import pytest

from albumevents.recognition.titles import build_title_parts, format_confident_title, suggest_title
from albumevents.storage.tables import CATALOG, CORRECTIONS

DETECTED_ALBUM = "2024-02-12_0914"


@pytest.mark.parametrize(
    ("album", "event", "days", "title"),
    [
        (
            DETECTED_ALBUM,
            "skiing",
            ["2024-02-15", "NaT", "2024-02-12"],
            "Skiing, 12~15 February 2024",
        ),
        (
            DETECTED_ALBUM,
            "ThemePark",
            ["2024-02-05T09", "2024-02-05T21"],
            "Theme park, 5 February 2024",
        ),
        (
            DETECTED_ALBUM,
            "road_trip",
            ["2024-02-28", "2024-03-02"],
            "Road trip, 28 February ~ 2 March 2024",
        ),
        (
            DETECTED_ALBUM,
            "new year's eve",
            ["2023-12-31", "2024-01-01"],
            "New Year's Eve, 31 December 2023 ~ 1 January 2024",
        ),
        (
            DETECTED_ALBUM,
            "wedding",
            ["2000-01-01", *["2024-02-12"] * 9],
            "Wedding, 12 February 2024",
        ),
        (
            DETECTED_ALBUM,
            "zoo",
            ["2023-02-12", "2024-02-12"],
            "Zoo, 12 February 2023 ~ 12 February 2024",
        ),
        (DETECTED_ALBUM, "unknown", ["2024-02-12"], "12 February 2024"),
        ("2024/Oslo", "unknown", ["2024-02-12"], "Oslo, 12 February 2024"),
        ("2024/Oslo", "hiking", ["2024-02-12"], "Oslo, 12 February 2024"),
        ("Feste/2019 Omas 80. Geburtstag", "birthday", ["2019-05-11"], "2019 Omas 80. Geburtstag"),
        ("Rome, at last", "city trip", ["NaT"], "Rome, at last"),
        ("New folder", "birthday", ["2019-05-11"], "Birthday, 11 May 2019"),
        ("a", "saint_patricks_day", ["NaT"], "Saint Patrick's Day"),
        ("a", "christmas market", ["NaT"], "Christmas market"),
        ("a", "BBQ at McKay's", ["NaT"], "BBQ at McKay's"),
        ("a", "McDonald", ["NaT"], "McDonald"),
        ("a", "iPhone day", ["NaT"], "iPhone day"),
        ("a", "eBay", ["NaT"], "eBay"),
        ("a", "day at LeMans", ["NaT"], "Day at LeMans"),
        ("a", "EASTER", ["NaT"], "EASTER"),
        ("a", "christmas 2", ["NaT"], "Christmas 2"),
        ("a", "meeting of @snake_case", ["NaT"], "Meeting of @snake_case"),
        ("a", "ქორწილი", ["NaT"], "ქორწილი"),
        ("a", "婚礼", ["NaT"], "婚礼"),
        ("Scans/1987", "unknown", ["NaT"], "Scans"),
        ("1987", "unknown", ["NaT"], "1987"),
        (".", "unknown", ["NaT"], "Photos"),
        ("anna's 40th", "birthday", ["2024-02-12"], "anna's 40th"),
    ],
)
def test_suggest_title_formats_name_event_and_dates(album, event, days, title):
    directory = "Anna's things" if album == DETECTED_ALBUM else album
    rows = [
        {"path": f"{directory}/{index}.jpg", "album": album, "photo_hash": str(index)}
        | {"taken": None if day == "NaT" else datetime.fromisoformat(day)}
        for index, day in enumerate(days)
    ]
    rename_corrections = pa.Table.from_pylist(
        [{"field": "album", "album": "anna's 40th"}], CORRECTIONS
    )
    (parts,) = build_title_parts(
        pa.Table.from_pylist(rows, CATALOG), rename_corrections
    ).to_pylist()
    actual_title = suggest_title(
        {**parts, "event": event, "confidence": 0.9, "family": None, "place": None}
    )
    assert actual_title == title.replace("~", "\N{EN DASH}")


@pytest.mark.parametrize(
    ("name", "event", "confidence", "family_confidence", "suggested_title", "in_tags"),
    [
        (None, "skiing", 0.7, 0.9, "Skiing, May", "Skiing, May"),
        (None, "skiing", 0.55, 0.9, "Skiing, May", "Trip, May"),
        (None, "skiing", 0.3, 0.9, "Trip, May", "Trip, May"),
        (None, "unknown", 0.3, 0.55, "Trip, May", "May"),
        (None, "skiing", 0.3, 0.4, "Skiing, May", "May"),
        ("Alps", "skiing", 0.3, 0.9, "Alps, May", "Alps, May"),
    ],
)
def test_title_uses_family_when_event_is_uncertain(
    name, event, confidence, family_confidence, suggested_title, in_tags
):
    album = {"album": DETECTED_ALBUM, "title_name": name, "title_dates": "May", "event": event}
    album |= {
        "confidence": confidence,
        "family": "trip",
        "family_confidence": family_confidence,
        "place": None,
    }
    assert (suggest_title(album), format_confident_title(album, 0.6)) == (suggested_title, in_tags)
