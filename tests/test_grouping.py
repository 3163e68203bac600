"""Albums in synthetic camera rolls, whose truth is known from how they were made."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest
from grouping_support import (
    BERLIN,
    NAPLES,
    POTSDAM,
    ROME,
    count_album_sizes,
    create_daily_rows,
    create_photo_rows,
    group_photos,
    rows_to_catalog,
    vary_content_by_day,
)
from hypothesis import given
from hypothesis import strategies as st

from albumevents.grouping.detection import find_unconstrained_albums
from albumevents.grouping.directories import get_named_prefix
from albumevents.grouping.timeline import PhotoTimeline, compute_distance_km
from albumevents.progress import format_duration

PARTY, HIKE = "2024-03-02 22:30", "2024-05-11 09:00"
AT_HOME = create_daily_rows("2023-10-03 12:00", 18, 1, interval_days=7, coordinates=BERLIN)


@pytest.mark.parametrize(
    "directory",
    [
        *(".", "2019", "2019/05/03", "2019/05-03", "2019-05-03", "20190503", "03.05.19"),
        *("2019/May", "3rd May 2019", "Ma\u0308rz 2020", "2019年5月3日", "201905__", "Day 2"),
        *("Takeout/Google Photos/Photos from 2019", "Takeout/GoogleFotos/Fotos von 2019"),
        *("DCIM/100APPLE", "DCIM/101_PANA", "DCIM/Camera", "Camera PhotoTimeline", "Canon EOS 80D"),
        *("Anna's iPhone 13 Pro", "Pixel 7/2024-02-12", "phone_b", "Samsung Galaxy S21 Ultra"),
        *("WhatsApp Images/Sent", "WhatsAppImages", "OneDrive/CameraRoll", "OnePlus 9", "GoPro"),
        *("iCloudPhotos", "Telegram Images", "Takeout 2/Google フォト", "Takeout/Ảnh Google"),
    ],
)
def test_get_named_prefix_ignores_generated_directory_names(directory):
    assert get_named_prefix(directory) is None
    assert get_named_prefix(f"Italy/{directory}") == "Italy"


@pytest.mark.parametrize(
    "directory",
    ["2019/2019-05-03 Rome", "Photos from Rome", "a", "Birthday/7", "0_12345678@N00", "海 2019"],
)
def test_get_named_prefix_keeps_user_named_directories(directory):
    assert get_named_prefix(directory) == directory


def test_compute_distance_km_matches_known_distances():
    actual = compute_distance_km(np.array([BERLIN, (0, 179.5)]), np.array([ROME, (0, -179.5)]))
    assert actual == pytest.approx([1183, 111.2], rel=0.005)


def test_grouping_finds_occasions_trip_and_unassigned_photos(tmp_path):
    trip = create_daily_rows("2024-02-12 10:00", 4, 6, minutes=70)
    photos = [
        *trip,
        *create_photo_rows(PARTY, 30),
        *create_photo_rows(HIKE, 8),
        *create_daily_rows("2024-01-05 08:00", 4, 2, interval_days=9),
    ]
    expected = {"2024-02-12_1000": 24, "2024-03-02_2230": 30, "2024-05-11_0900": 8, None: 8}
    assert count_album_sizes(tmp_path, photos) == expected
    assert count_album_sizes(tmp_path, photos, min_album_photos=10)["2024-03-02_2230"] == 30
    assert "2024-05-11_0900" not in count_album_sizes(tmp_path, photos, min_album_photos=10)
    assert count_album_sizes(tmp_path, photos, group_by="folder") == {".": 70}


def test_occasion_threshold_depends_on_owner_photo_rate(tmp_path):
    day = create_photo_rows("2024-03-20 09:00", 5, minutes=60)
    assert count_album_sizes(tmp_path, [*day, *create_photo_rows(HIKE, 8)])["2024-03-20_0900"] == 5
    daily_rows = create_daily_rows("2024-01-01 09:00", 150, 5, minutes=60)
    event_photos = create_photo_rows("2024-03-20 19:00", 25)
    assert count_album_sizes(tmp_path, daily_rows + event_photos) == {
        "2024-03-20_1900": 25,
        None: 750,
    }


def test_trip_spans_sparse_days_and_towns_until_return_home(tmp_path):
    photos = [
        *create_photo_rows("2024-02-12 07:00", 1, coordinates=BERLIN),
        *create_photo_rows("2024-02-12 15:00", 2, coordinates=ROME),
        *create_photo_rows("2024-02-13 12:00", 1),
        *create_photo_rows("2024-02-14 18:00", 9, coordinates=NAPLES, content=1),
        *create_photo_rows("2024-02-15 20:00", 4, coordinates=BERLIN),
    ]
    expected = {"2024-02-12_1500": 12, "2024-02-15_2000": 4, None: 19}
    assert count_album_sizes(tmp_path, AT_HOME + photos) == expected


def test_grouping_does_not_merge_busy_days_at_home_into_trip(tmp_path):
    assert (
        len(
            count_album_sizes(
                tmp_path, AT_HOME + create_daily_rows("2024-02-12 10:00", 3, 9, coordinates=POTSDAM)
            )
        )
        == 4
    )


def test_trip_spans_one_idle_day_but_not_alternate_day_outings(tmp_path):
    week_rows = create_daily_rows("2024-02-12 10:00", 2, 5) + create_daily_rows(
        "2024-02-15 10:00", 3, 5
    )
    assert count_album_sizes(tmp_path, vary_content_by_day(week_rows)) == {"2024-02-12_1000": 25}
    assert (
        len(
            count_album_sizes(
                tmp_path,
                vary_content_by_day(create_daily_rows("2024-02-12 10:00", 5, 5, interval_days=2)),
            )
        )
        == 5
    )


def test_grouping_does_not_treat_relocation_as_trip(tmp_path):
    relocated_photos = create_daily_rows(
        "2024-02-12 10:00", 60, 1, interval_days=2, coordinates=ROME
    )
    assert count_album_sizes(tmp_path, AT_HOME + relocated_photos) == {None: 78}


@pytest.mark.parametrize(
    ("later_options", "albums"),
    [({}, 1), ({"coordinates": POTSDAM}, 1), ({"coordinates": ROME}, 2), ({"content": 1}, 2)],
)
def test_occasion_splits_at_time_gap_with_new_location_or_content(tmp_path, later_options, albums):
    photos = create_photo_rows(HIKE, 6, coordinates=BERLIN) + create_photo_rows(
        "2024-05-11 13:00", 6, **later_options
    )
    assert len(count_album_sizes(tmp_path, photos)) == albums


def test_content_change_splits_neither_trip_nor_continuous_occasion(tmp_path):
    trip = vary_content_by_day(create_daily_rows("2024-02-10 10:00", 3, 6, minutes=110))
    continuous_photos = create_photo_rows(HIKE, 6) + create_photo_rows(
        "2024-05-11 09:40", 6, content=1
    )
    assert sorted(count_album_sizes(tmp_path, trip + continuous_photos).values()) == [12, 18]


@pytest.mark.parametrize(
    "directories", [("Pixel 7/%Y-%m-%d", "iPhone/%Y/%m/%d"), ("Anna/%Y-%m-%d", "Ben/%Y-%m-%d")]
)
def test_grouping_merges_day_directories_of_two_phones(tmp_path, directories):
    photos = create_daily_rows("2024-02-12 10:00", 7, 3, directories[0])
    photos += create_daily_rows("2024-02-12 15:00", 7, 2, directories[1])
    assert count_album_sizes(tmp_path, photos) == {"2024-02-12_1000": 35}


def test_grouping_keeps_named_directory_of_one_occasion(tmp_path):
    photos = [
        *create_photo_rows(PARTY, 40, "Wedding/Canon"),
        *create_photo_rows("2000-01-01 00:10", 4, "Wedding/Nikon"),
        *create_photo_rows(None, 3, "Wedding/Canon"),
        *create_photo_rows("2024-03-02 20:00", 5, "Neighbours", content=1),
        *create_daily_rows("2024-06-01 10:00", 3, 5, "Italy/%Y-%m-%d"),
        *create_daily_rows("2024-06-12 10:00", 3, 5, "Italy/%Y-%m-%d"),
        *create_photo_rows("2021-01-01 10:00", 2, "Oslo/DCIM"),
        *create_daily_rows("2020-01-01 10:00", 2, 1, "Two", interval_days=400),
        *create_photo_rows(HIKE, 1, "One"),
    ]
    expected = {"Wedding": 47, "Neighbours": 5, "Italy": 30, "Oslo": 2, "Two": 2, "One": 1}
    assert count_album_sizes(tmp_path, photos) == expected
    assert count_album_sizes(tmp_path, photos, group_by="time")["2024-03-02_2000"] >= 5
    assert not count_album_sizes(tmp_path, photos, group_by="time").keys() & expected.keys()


@pytest.mark.parametrize(
    ("photos", "albums"),
    [
        (create_photo_rows(PARTY, 19, "Stuff") + create_photo_rows(HIKE, 9, "Stuff"), 2),
        (create_daily_rows(HIKE, 3, 6, "Stuff", interval_days=7), 3),
        (vary_content_by_day(create_daily_rows(HIKE, 30, 1, "Stuff", interval_days=9)), 0),
        (
            create_daily_rows(HIKE, 90, 1, "Stuff")
            + create_photo_rows("2024-07-20 18:00", 20, "Stuff"),
            1,
        ),
    ],
)
def test_grouping_splits_named_directory_of_many_occasions(tmp_path, photos, albums):
    actual = count_album_sizes(tmp_path, photos).keys() - {None}
    assert "Stuff" not in actual
    assert len(actual) == albums


def test_takeout_copies_create_no_duplicate_or_spurious_album(tmp_path):
    year = "Takeout/Google Photos/Photos from 2024"
    background_photos = create_daily_rows("2024-01-05 08:00", 10, 2, year, interval_days=5)
    photos = [
        *create_photo_rows(PARTY, 20, year),
        *create_photo_rows(PARTY, 8, "Takeout/Google Photos/Leaving do"),
        *create_photo_rows(HIKE, 9, year),
        *create_photo_rows(HIKE, 1, "Takeout/Google Photos/Wallpaper"),
        *background_photos,
        *create_daily_rows(
            "2024-01-05 08:00", 10, 2, "Takeout/Google Photos/Best of", interval_days=5
        ),
    ]
    assert count_album_sizes(tmp_path, photos) == {
        "Takeout/Google Photos/Leaving do": 28,
        "Takeout/Google Photos/Wallpaper": 1,
        "2024-05-11_0900": 9,
        None: 40,
    }


@pytest.mark.parametrize("group_by", ["auto", "time"])
@pytest.mark.parametrize("directory", [".", "Scans", "1987", "Scans/1987"])
def test_undated_photos_stay_in_their_directory(tmp_path, directory, group_by):
    photos = create_photo_rows(None, 12, directory) + create_photo_rows(PARTY, 1, directory)
    assert count_album_sizes(tmp_path, photos, group_by=group_by) == {directory: 13}


def test_grouping_creates_album_from_two_photo_library(tmp_path):
    assert count_album_sizes(tmp_path, create_photo_rows(PARTY, 2)) == {".": 2}
    assert count_album_sizes(tmp_path, []) == {}


def test_undated_photo_joins_album_of_adjacent_file_numbers(tmp_path):
    photos = create_photo_rows(PARTY, 6) + create_photo_rows(HIKE, 6)
    for index, photo in enumerate(photos):
        photo["path"] = f"IMG_{index:04}.jpg"
    photos[2]["taken"] = photos[5]["taken"] = None
    actual = group_photos(tmp_path, photos + create_photo_rows(None, 1))
    assert actual["IMG_0002.jpg"] == "2024-03-02_2230"
    assert actual["IMG_0005.jpg"] is actual["scan0.jpg"] is None


def test_date_only_photo_joins_album_of_same_day(tmp_path):
    dates = [
        {**create_photo_rows(day, 1)[0], "path": f"{day}-WA{n}.jpg", "photo_hash": f"{day}{n}"}
        for day in ("2024-03-02", "2024-08-01")
        for n in range(3)
    ]
    actual = count_album_sizes(
        tmp_path,
        [
            *create_photo_rows("2024-03-01 22:00", 5, content=1),
            *create_photo_rows(PARTY, 5),
            *dates,
        ],
    )
    assert actual == {"2024-03-01_2200": 5, "2024-03-02_2230": 8, "2024-08-01_0000": 3}


def test_detected_album_name_never_collides_with_directory(tmp_path):
    photos = create_photo_rows(PARTY, 5) + create_photo_rows(None, 2, "2024-03-02_2230")
    assert count_album_sizes(tmp_path, photos) == {"2024-03-02_2230": 2, "2024-03-02_2230 (2)": 5}


def create_random_roll(seed, start, days):
    rng, photos = random.Random(seed), []
    daily_rows = rng.choice([0, 0, 3])
    for day in range(days):
        for count in (daily_rows, rng.choice([0, 0, 0, 1, 4, 20])):
            start_time = datetime.fromisoformat(start) + timedelta(
                day, rng.randrange(6 * 3600, 20 * 3600)
            )
            photos += create_photo_rows(
                str(start_time), count, coordinates=rng.choice([BERLIN, BERLIN, ROME, (None, None)])
            )
    return photos


def find_albums_by_path(photos):
    timeline = PhotoTimeline.from_catalog(rows_to_catalog(photos))
    return dict(
        zip(timeline.paths, find_unconstrained_albums(timeline, "auto", 3, None), strict=True)
    )


@pytest.mark.parametrize("seed", range(12))
def test_new_photos_leave_other_albums_unchanged(seed):
    old_photos = create_random_roll(seed, "2023-01-01", 200)
    new_photos = create_random_roll(seed + 1, "2023-07-24", 60) + create_random_roll(
        seed, "2015-01-01", 9
    )
    before = find_albums_by_path(old_photos)
    assert len(set(before.values())) > 5
    assert before.items() <= find_albums_by_path(old_photos + new_photos).items()


@pytest.mark.slow
@given(st.integers(0, 999), st.integers(5, 40))
def test_albums_of_one_place_never_interleave_and_ignore_file_names(seed, days):
    photos = sorted(create_random_roll(seed, "2023-01-01", days), key=lambda photo: photo["taken"])
    actual = find_albums_by_path(photos)
    ordered_albums = [actual[photo["path"]] for photo in photos]
    for coordinates in (BERLIN, ROME):
        albums_at_location = [
            actual[photo["path"]] for photo in photos if photo["latitude"] == coordinates[0]
        ]
        runs = [
            name
            for n, name in enumerate(albums_at_location)
            if name and [name] != albums_at_location[n - 1 : n]
        ]
        assert len(runs) == len(set(runs))
    renamed_photos = [{**photo, "path": f"{9999 - n}.jpg"} for n, photo in enumerate(photos)]
    assert list(find_albums_by_path(renamed_photos).values())[::-1] == ordered_albums


A, B = create_photo_rows(PARTY, 6), create_photo_rows(HIKE, 5)
UNASSIGNED, SCANS = create_photo_rows("2024-01-01 12:00", 1), create_photo_rows(None, 3, "Scans")
DETECTED_SIZES = {"2024-03-02_2230": 6, "2024-05-11_0900": 5, "Scans": 3, None: 1}


def create_rename_row(photo, name, negate=False):
    return photo["path"], "album", "album", name, negate


def create_move_row(photo, name, negate=False):
    return photo["path"], "photo", "album", name, negate


def create_split_row(photo, name=None, negate=False):
    return photo["path"], "photo", "split", name, negate


@pytest.mark.parametrize(
    ("changes", "differences"),
    [
        ([create_rename_row(A[3], "Do")], {"2024-03-02_2230": 0, "Do": 6}),
        (
            [create_rename_row(A[0], "X"), create_rename_row(A[1], "Y")],
            {"2024-03-02_2230": 0, "Y": 6},
        ),
        ([create_rename_row(B[0], "scans")], {"2024-05-11_0900": 0, "Scans": 8}),
        ([create_rename_row(SCANS[0], "SCANS")], {"Scans": 0, "SCANS": 3}),
        (
            [create_rename_row(A[0], "Fête"), create_rename_row(B[0], "FE\u0302TE")],
            {"2024-03-02_2230": 0, "2024-05-11_0900": 0, "Fête": 11},
        ),
        ([create_rename_row(B[0], None, True)], {"2024-05-11_0900": 0, None: 6}),
        ([create_move_row(UNASSIGNED[0], "Scans")], {"Scans": 4, None: 0}),
        ([create_move_row(A[0], None, True)], {"2024-03-02_2230": 5, None: 2}),
        ([create_split_row(A[4])], {"2024-03-02_2230": 4, "2024-03-02_2250": 2}),
        (
            [create_split_row(A[4], "Late"), create_split_row(A[1], "Mid")],
            {"2024-03-02_2230": 1, "Mid": 3, "Late": 2},
        ),
        ([create_split_row(SCANS[1])], {"Scans": 1, "Scans/scan1": 2}),
        ([create_split_row(A[0])], {}),
        ([create_split_row(A[4]), create_split_row(A[4], None, True)], {}),
        ([("gone.jpg", "album", "album", "Gone"), (A[0]["path"], "album", "event", "party")], {}),
    ],
)
def test_corrections_change_album_sizes_as_expected(tmp_path, changes, differences):
    expected = {name: count for name, count in {**DETECTED_SIZES, **differences}.items() if count}
    assert count_album_sizes(tmp_path, A + B + UNASSIGNED + SCANS, *changes) == expected


def test_correction_also_moves_copies_of_photo(tmp_path):
    photos = create_photo_rows(PARTY, 6, "2024") + create_photo_rows(PARTY, 6, "Do")
    actual = count_album_sizes(
        tmp_path,
        photos,
        create_move_row(photos[0], None, True),
        create_split_row(photos[-2], "Late"),
    )
    assert actual == {None: 2, "Do": 6, "Late": 4}


def test_limit_gives_the_newest_albums_of_the_full_run(tmp_path):
    photos = A + B + UNASSIGNED + SCANS + create_photo_rows("2024-05-11 12:30", 5, content=1)
    full_grouping = group_photos(tmp_path, photos)
    newest_albums = ["2024-05-11_1230", "2024-05-11_0900", "2024-03-02_2230", "Scans"]
    for limit in range(1, 6):
        expected = {
            path: album for path, album in full_grouping.items() if album in newest_albums[:limit]
        }
        assert group_photos(tmp_path, photos, limit=limit) == expected
    merge_corrections = [create_rename_row(A[0], "Both"), create_rename_row(B[0], "Both")]
    assert count_album_sizes(tmp_path, A + B + SCANS, *merge_corrections, limit=1) == {"Both": 11}


def test_failed_photo_is_omitted_and_renames_no_album(tmp_path):
    assert count_album_sizes(tmp_path, A, failed=[A[0]["photo_hash"]]) == {"2024-03-02_2230": 5}


def test_format_duration_selects_readable_unit():
    actual = [format_duration(seconds) for seconds in (0.2, 95, 600, 50_000, 300_000)]
    assert actual == ["a second", "95 seconds", "10 minutes", "14 hours", "3 days"]


def test_scattered_dates_do_not_split_mostly_undated_directory(tmp_path):
    photos = create_daily_rows(
        "2020-01-01 12:00", 9, 1, "Rooms", interval_days=40
    ) + create_photo_rows(None, 11, "Rooms")
    copies = [
        {**photo, "path": f"Some/{n}.jpg", "album": "Some"} for n, photo in enumerate(photos[7:])
    ]
    assert count_album_sizes(tmp_path, photos + copies) == {"Rooms": 20, "Some": 13}
