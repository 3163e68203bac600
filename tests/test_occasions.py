"""Occasion detection from content, time and location, and from real directory names."""

import unicodedata
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from grouping_support import (
    BERLIN,
    ROME,
    count_album_sizes,
    create_daily_rows,
    create_photo_rows,
    create_vector_store,
    get_content_vector,
    group_photos,
    rows_to_catalog,
    vary_content_by_day,
)
from support import read_csv

from albumevents.grouping.group import Grouping, GroupingResult
from albumevents.grouping.occasions import TYPICAL_COSINE, EmbeddingSampler
from albumevents.grouping.shots import Shots
from albumevents.recognition.titles import build_title_parts
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.tables import CORRECTIONS

AT_HOME = create_daily_rows(
    "2023-10-03 12:00", 18, 1, interval_days=7, coordinates=BERLIN, content=3
)
EVENINGS = create_daily_rows("2024-06-07 18:00", 3, 8)
# Too sparse for times alone: a weekend, two quiet days, and two more days.
SKI_WEEK = [
    *create_daily_rows("2024-02-10 10:00", 2, 6),
    *create_photo_rows("2024-02-12 20:00", 1, content=1),
    *create_daily_rows("2024-02-14 10:00", 2, 6),
]


def test_compute_similarity_divides_between_group_by_within_group_cosine(tmp_path):
    vectors = normalize_vectors(np.random.default_rng(0).random((9, 8)))
    keys = list("abcdefghi")
    store = create_vector_store(tmp_path, dict(zip(keys, vectors, strict=True)))
    parts = [np.arange(4), np.arange(4, 9), np.array([9])]
    sampler = EmbeddingSampler([*keys, "absent"], store, keys).sample_groups(parts)

    def compute_internal_similarity(rows):
        cosines = [vectors[a] @ vectors[b] for a in rows for b in rows if a != b]
        return (np.mean(cosines) * (len(rows) - 1) + TYPICAL_COSINE) / len(rows)

    between_group_cosine = np.mean([vectors[a] @ vectors[b] for a in parts[0] for b in parts[1]])
    actual = sampler.compute_similarity(np.array([0, 0]), np.array([1, 2]))
    assert actual[0] == pytest.approx(
        between_group_cosine
        / (compute_internal_similarity(parts[0]) * compute_internal_similarity(parts[1])) ** 0.5,
        1e-4,
    )
    assert np.isnan(actual[1])


def test_similar_days_and_intervening_photos_form_one_trip(tmp_path):
    background_photos = create_photo_rows("2024-02-09 12:00", 1, content=2) + create_photo_rows(
        "2024-02-16 12:00", 2, content=2
    )
    assert count_album_sizes(tmp_path, SKI_WEEK + background_photos) == {
        "2024-02-10_1000": 25,
        None: 3,
    }


def test_consecutive_evenings_merge_only_if_similar_or_away_from_home(tmp_path):
    assert list(count_album_sizes(tmp_path, vary_content_by_day(EVENINGS)).values()) == [8, 8, 8]
    assert count_album_sizes(tmp_path, EVENINGS) == {"2024-06-07_1800": 24}
    trip_photos = vary_content_by_day(create_daily_rows("2024-02-07 18:00", 3, 8, coordinates=ROME))
    assert count_album_sizes(tmp_path, AT_HOME + trip_photos) == {"2024-02-07_1800": 24, None: 18}


def test_grouping_separates_party_from_following_trip(tmp_path):
    trip = vary_content_by_day(create_daily_rows("2024-02-10 09:00", 4, 8, minutes=80))
    actual = count_album_sizes(tmp_path, create_photo_rows("2024-02-09 20:00", 9) + trip)
    assert actual == {"2024-02-09_2000": 9, "2024-02-10_0900": 32}


def test_frequent_subject_does_not_merge_days(tmp_path):
    cat_photos = create_daily_rows("2024-01-01 12:00", 8, 1, interval_days=5) + create_daily_rows(
        "2024-03-01 12:00", 4, 2
    )
    assert count_album_sizes(tmp_path, cat_photos) == {None: 16}


def test_photos_at_home_neither_join_nor_split_another_persons_trip(tmp_path):
    trip = create_daily_rows("2024-02-12 10:00", 4, 5, coordinates=ROME)
    party_rows = create_photo_rows("2024-02-13 19:00", 6, coordinates=BERLIN)
    expected = {"2024-02-12_1000": 20, "2024-02-13_1900": 6, None: 18}
    assert count_album_sizes(tmp_path, AT_HOME + trip + party_rows) == expected


def test_home_is_found_in_a_library_of_few_occasions(tmp_path):
    parties = create_daily_rows("2022-01-10 18:00", 3, 4, interval_days=470, coordinates=BERLIN)
    trip = vary_content_by_day(
        create_daily_rows("2024-02-12 10:00", 3, 2, interval_days=2, coordinates=ROME)
    )
    assert count_album_sizes(tmp_path, parties + trip)["2024-02-12_1000"] == 6


def test_limit_and_quick_mode_find_the_whole_trip(tmp_path):
    photos = create_photo_rows("2024-01-01 12:00", 5, content=2) + SKI_WEEK
    assert count_album_sizes(tmp_path, photos, limit=1) == {"2024-02-10_1000": 25}
    assert group_photos(tmp_path, photos, limit=2) == group_photos(tmp_path, photos)
    catalog, grouping, no_rows = (
        rows_to_catalog(photos),
        Grouping("auto", 3, None),
        CORRECTIONS.empty_table(),
    )
    sample = [photo["photo_hash"] for photo in photos if photo["content"] != 1][::3]
    vectors = {
        p["photo_hash"]: get_content_vector(p["content"])
        for p in photos
        if p["photo_hash"] in sample
    }
    store = create_vector_store(tmp_path / "quick", vectors)
    valid_hashes, items = (
        {photo["photo_hash"] for photo in photos},
        Shots.from_catalog(catalog, no_rows),
    )
    encoded, unencoded, *_ = GroupingResult(
        grouping, items, valid_hashes, store, sample
    ).correct_and_save(no_rows)
    actual = Counter(pa.concat_tables([encoded, unencoded])["album"].to_pylist())
    assert actual == {"2024-01-01_1200": 5, "2024-02-10_1000": 25}


@pytest.mark.parametrize(
    ("photos", "initial_slice", "expected_size"),
    [(SKI_WEEK, slice(13, 19), 25), (vary_content_by_day(EVENINGS), slice(24), 24)],
)
def test_corrected_album_gains_new_photos_and_is_not_split(
    tmp_path, photos, initial_slice, expected_size
):
    row = photos[initial_slice][1]["path"], "album", "album", "Ours"
    before = count_album_sizes(
        tmp_path, photos[initial_slice], row, group_by="folder", state_directory=tmp_path
    )
    assert before == {"Ours": len(photos[initial_slice])}
    albums = group_photos(tmp_path, photos, row, state_directory=tmp_path)
    assert albums[row[0]] == "Ours"
    assert Counter(albums.values())["Ours"] == expected_size


@pytest.mark.parametrize(
    ("start", "count", "options", "joined_count"),
    [
        ("2024-05-11 14:02", 6, {}, 6),
        ("2024-05-11 14:02", 1, {}, 1),
        ("2024-05-11 14:02", 9, {"minutes": 50}, 9),
        ("2024-05-11 14:02", 6, {"coordinates": BERLIN, "content": 1}, 6),
        ("2024-05-11 14:02", 6, {"coordinates": ROME}, 0),
        ("2024-05-11 14:02", 6, {"content": 1}, 0),
        ("2024-05-12 14:02", 6, {}, 0),
    ],
)
def test_phone_photos_join_directory_with_overlapping_time_range(
    tmp_path, start, count, options, joined_count
):
    camera = create_photo_rows("2024-05-11 13:00", 30, "Wedding", minutes=10, coordinates=BERLIN)
    assert (
        count_album_sizes(tmp_path, camera + create_photo_rows(start, count, "DCIM", **options))[
            "Wedding"
        ]
        == 30 + joined_count
    )


def test_directory_takes_only_trip_photos_within_its_time_range(tmp_path):
    phone_photos = create_daily_rows("2024-05-10 10:00", 5, 4, "Camera", minutes=180)
    actual = count_album_sizes(
        tmp_path, phone_photos + create_photo_rows("2024-05-12 15:30", 10, "Boat")
    )
    assert actual == {"Boat": 11, "2024-05-10_1000": 19}


def test_single_subject_directory_is_kept_and_gains_no_photos(tmp_path):
    flowers = create_daily_rows("2008-05-01 12:00", 16, 3, "Flowers", interval_days=365)
    actual = count_album_sizes(tmp_path, flowers + create_photo_rows("2008-05-01 12:01", 5))
    assert actual == {"Flowers": 48, "2008-05-01_1201": 5}
    assert len(count_album_sizes(tmp_path, vary_content_by_day(flowers))) == 16
    assert (
        len(
            count_album_sizes(
                tmp_path, create_daily_rows("2008-05-01 12:00", 5, 20, "Hikes", interval_days=365)
            )
        )
        == 5
    )


def get_album_titles(tmp_path, photos):
    albums = group_photos(tmp_path, photos)
    grouped_catalog = rows_to_catalog(
        [{**photo, "album": albums[photo["path"]]} for photo in photos]
    )
    return {
        row["album"]: row["title_name"]
        for row in build_title_parts(grouped_catalog, CORRECTIONS.empty_table()).to_pylist()
    }


@pytest.mark.parametrize("count", [1, 3, 30])
@pytest.mark.parametrize("directory", ["Fest/%Y", "%Y/Fest", "Fest/%Y-%m-%d"])
def test_same_directory_name_in_several_years_gives_separate_albums(tmp_path, directory, count):
    photos = create_daily_rows("2022-05-01 12:00", 2, count, directory, interval_days=365)
    assert get_album_titles(tmp_path, photos) == {photo["album"]: "Fest" for photo in photos}


def test_trip_across_year_directories_is_one_album(tmp_path):
    assert count_album_sizes(tmp_path, create_daily_rows("2022-12-30 12:00", 4, 5, "Ski/%Y")) == {
        "Ski": 20
    }


def test_nfc_and_nfd_directory_names_form_one_album(tmp_path):
    nfc_name, nfd_name = (unicodedata.normalize(form, "Zürich") for form in ("NFC", "NFD"))
    photos = create_photo_rows("2022-05-01 12:00", 4, nfd_name) + create_photo_rows(
        "2022-05-01 18:00", 4, nfc_name
    )
    photos += create_photo_rows("2022-05-02 12:00", 4, f"{nfc_name}/Day 2")
    assert get_album_titles(tmp_path, photos) == {nfd_name: nfc_name}
    assert count_album_sizes(tmp_path, photos[4:]) == {nfc_name: 8}


@pytest.mark.parametrize("parent_directory", ["Takeout/Google Kuvat/", ""])
@pytest.mark.parametrize("name", ["Kuvat vuodelta %Y", "%Y년의 사진", "รูปภาพจากปี %Y"])
def test_takeout_year_directories_are_split_in_any_language(tmp_path, parent_directory, name):
    photos = create_daily_rows("2019-05-01 12:00", 3, 3, parent_directory + name, interval_days=130)
    titled_photos = create_photo_rows("2019-07-01 12:00", 30, f"{parent_directory}Rome 2019")
    photos += [{**photo, "folder_title": "Rome 2019"} for photo in titled_photos]
    assert get_album_titles(
        tmp_path, [{**photo, "time_source": "takeout"} for photo in photos]
    ) == {
        **dict.fromkeys(["2019-05-01_1200", "2019-09-08_1200", "2020-01-16_1200"]),
        f"{parent_directory}Rome 2019": "Rome 2019",
    }


@pytest.fixture
def assign_event_content(real_data):
    """Give photos the embeddings of the largest real album of an event, in turn."""
    vectors = defaultdict(list)
    table = pq.read_table(real_data / "real_albums/embeddings.parquet")
    for album, vector in zip(table["album"].to_pylist(), table["embedding"], strict=True):
        vectors[album].append(vector.values.to_numpy())
    albums = sorted(read_csv(real_data / "real_albums/albums.csv"), key=lambda a: int(a["photos"]))
    by_event = {
        event: vectors[album_row["album"]]
        for album_row in albums
        for event in album_row["event"].split("|")
    }
    return lambda event, photos: [
        {**photo, "content": by_event[event][n % len(by_event[event])]}
        for n, photo in enumerate(photos)
    ]


def test_grouping_recovers_occasions_assembled_from_real_albums(tmp_path, assign_event_content):
    events = ("graduation", "birthday", "concert")
    photos = [
        p
        for n, e in enumerate(events)
        for p in assign_event_content(e, EVENINGS[8 * n : 8 * n + 8])
    ]
    photos += assign_event_content(
        "skiing", create_daily_rows("2024-02-10 10:00", 4, 3, interval_days=2)
    )
    photos += assign_event_content("meal out", create_photo_rows("2024-02-13 19:00", 6))
    wedding_rows = create_photo_rows("2024-09-01 13:00", 8, "Wedding") + create_photo_rows(
        "2024-09-01 13:02", 6, "DCIM"
    )
    photos += assign_event_content("wedding", wedding_rows) + assign_event_content(
        "zoo or safari", create_photo_rows("2024-09-01 08:00", 6)
    )
    assert count_album_sizes(tmp_path, photos) == {
        **{f"2024-06-0{day}_1800": 8 for day in (7, 8, 9)},
        "2024-02-10_1000": 18,
        "2024-09-01_0800": 6,
        "Wedding": 14,
    }
