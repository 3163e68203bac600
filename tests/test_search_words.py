"""Search by names, labels, places and dates, alone and mixed with content."""

from datetime import date
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from galleries import create_album_row, create_photo_row
from hypothesis import given
from hypothesis import strategies as st

from albumevents.features.store import FeatureStore, create_store_table, matrix_to_arrow
from albumevents.search import Searcher, content, dates, search
from albumevents.search.dates import extract_dates
from albumevents.search.searcher import _score_content
from albumevents.search.texts import _expand_place_names
from albumevents.storage.arrays import normalize_vectors
from albumevents.storage.tables import ALBUMS, CATALOG, PHOTOS, write_table

# The fake model has one dimension per concept. A photo of a text's concepts has cosine 0.14 to it.
CONCEPTS = ["cake", "dog", "snow", "rome", "lion", "sea", "anything else", "the rest of a picture"]
IN_ROME = {"place": "Rome", "latitude": 41.9, "longitude": 12.5}
LIBRARY = [
    # Path, concepts in the image, capture time and further columns.
    ("Florida/1.jpg", "", "2019-03-04", {}),
    ("Florida Keys/1.jpg", "sea lion", "2019-04-03", {}),
    ("misc/florida.jpg", "", "2021-01-01", {}),
    ("misc/pancakes.jpg", "", None, {"people": ["Noël Okafor"]}),
    ("misc/x3cake7f.MOV", "", None, {}),
    ("misc/IMG_2019.jpg", "cake", "2024-08-11", {}),
    ("misc/IMG_2019.CR2", "", "2024-08-11", {"copy_of": "misc/IMG_2019.jpg"}),
    ("misc/DSC00417.jpg", "dog snow", "2019-12-25", {"keywords": ["People/Zoë"]}),
    ("misc/bin.jpg", "cake", "2024-08-10", {"junk": "trashed"}),
    ("The 2019 trip/1.jpg", "", None, {"captions": ["Großvater in Łódź 🎂"]}),
    ("Snow/1.jpg", "snow", "2020-01-05", {"scene": "open country", "event": "McDonald"}),
    ("Sea/1.jpg", "sea", "2020-07-05", {"latitude": 52.52, "longitude": 13.4}),
    ("summer/1.jpg", "rome", "2024-08-10", IN_ROME),
    ("summer/2.jpg", "cake", "2024-08-10", {"place": "Rome"}),
    ("earlier/1.jpg", "cake", "2023-05-01", IN_ROME | {"event": "zoo or safari"}),
    ("XmasDinner2018/1.jpg", "", None, {"label_source": "inferred"}),
    ("ΓΆΜΟΣ, Свадьба/1.jpg", "", None, {}),
    ("2024年上海迪士尼/शादी.jpg", "", None, {}),
    ("Cafe\N{COMBINING ACUTE ACCENT} I\N{COMBINING DOT ABOVE}zmir/1.jpg", "", None, {}),
]
PATHS = [path for path, *_ in LIBRARY]


def embed_concepts(text):
    return normalize_vectors(np.array([concept in text.lower() for concept in CONCEPTS], float))


def encode_texts(texts):
    return np.array(
        [
            vector if (vector := embed_concepts(text)).any() else embed_concepts(CONCEPTS[-2])
            for text in texts
        ]
    )


@pytest.fixture(scope="module")
def tables():
    rows = [
        create_photo_row(path, path.split("/")[0], capture_times, photo_hash=path) | extra_columns
        for path, _, capture_times, extra_columns in LIBRARY
    ]
    albums = [
        create_album_row(name, name, "unknown", 0, None)
        for name in sorted({row["album"] for row in rows})
    ]
    albums[0] |= {"title": "Water sports, 3–4 May 2018", "event": "water sports"}  # noqa: RUF001
    return [
        pa.Table.from_pylist(*pair) for pair in ((rows, PHOTOS), (albums, ALBUMS), (rows, CATALOG))
    ]


@pytest.fixture(scope="module")
def results(tmp_path_factory, tiny_backbone, tables):
    directory = tmp_path_factory.mktemp("results")
    for table, name in zip(tables, ("photos", "work/albums", "catalog"), strict=True):
        write_table(table, directory / f"{name}.parquet", revision=tiny_backbone.revision)
    tiny_backbone.save(directory / "work/networks/backbone.receipt.json")
    subjects_by_path = {
        path: subject
        for path, subject, _, extra_columns in LIBRARY
        if "label_source" not in extra_columns
    }
    vectors = [
        0.14 * embed_concepts(text) + 0.99 * embed_concepts(CONCEPTS[-1])
        for text in subjects_by_path.values()
    ]
    with FeatureStore(directory / "features", tiny_backbone.image_space).create_writer(
        "test"
    ) as writer:
        writer.add(
            create_store_table(
                list(subjects_by_path), matrix_to_arrow(np.array(vectors, np.float16))
            )
        )
    return directory


@pytest.fixture
def fake_encoder(monkeypatch):
    fake_encoder = SimpleNamespace(encode=encode_texts, scale=112.7, bias=-16.8)
    monkeypatch.setattr(content, "get_text_encoder", lambda backbone: fake_encoder)
    return fake_encoder


@pytest.fixture
def searcher(results, tables, fake_encoder):
    return Searcher(results, *tables)


CAKES = ["misc/IMG_2019.jpg", "summer/2.jpg", "earlier/1.jpg"]
# The matching paths for each query, in descending order of score.
EXPECTED = {
    "Florida": ["Florida/1.jpg", "misc/florida.jpg", "Florida Keys/1.jpg"],
    "cake": CAKES,
    "a dog in the snow": ["misc/DSC00417.jpg"],
    "sea lion": ["Florida Keys/1.jpg"],
    "cake rome 2024": ["summer/2.jpg"],
    "a cake in Rome": CAKES[1:],
    "cakes in italy in 2023": ["earlier/1.jpg"],
    "berlin": ["Sea/1.jpg"],
    "the 2019 trip": ["The 2019 trip/1.jpg"],
    "2019": [*PATHS[:2], "misc/DSC00417.jpg", "The 2019 trip/1.jpg"],
    "photos from August 2024": ["misc/IMG_2019.jpg", "summer/1.jpg", "summer/2.jpg"],
    "2024-08-10": ["summer/1.jpg", "summer/2.jpg"],
    "before 2020": [*PATHS[:2], "misc/DSC00417.jpg", "The 2019 trip/1.jpg", "XmasDinner2018/1.jpg"],
    "july": ["Sea/1.jpg"],
    "summer 2020": ["Sea/1.jpg"],
    "videos": ["misc/x3cake7f.MOV"],
    'Show me pictures taken in "Berlin"': ["Sea/1.jpg"],
    "cake 2031": [],
    "christmas 2019": ["misc/DSC00417.jpg"],
    "img_2019.JPG": ["misc/IMG_2019.jpg"],
    "IMG_2019.cr2": ["misc/IMG_2019.jpg"],
    "417": ["misc/DSC00417.jpg"],
    "ZOE": ["misc/DSC00417.jpg"],
    "noel": ["misc/pancakes.jpg"],
    "Okafor": ["misc/pancakes.jpg"],
    "grossvater lodz": ["The 2019 trip/1.jpg"],
    "🎂": ["The 2019 trip/1.jpg"],
    "open country": ["Snow/1.jpg"],
    "McDonald": ["Snow/1.jpg"],
    "zoo": ["earlier/1.jpg"],
    "dinner": ["XmasDinner2018/1.jpg"],
    "γαμος свадьба": [PATHS[-3]],
    "迪士尼": [PATHS[-2]],
    "शादी": [PATHS[-2]],
    "शदी": [],
    "water": [PATHS[-2]],
    "Water sports, 3-4 May 2018": [PATHS[-2]],
    "CAFÉ izmir": [PATHS[-1]],
    "(.* [\\": [],
}


@pytest.mark.parametrize("query", EXPECTED)
def test_search_returns_exactly_the_expected_paths(searcher, results, query):
    matches = searcher.search(query, top=99, only_matching=True).photos
    assert [match.path for match in matches] == EXPECTED[query]
    assert searcher.matching(query) == set(EXPECTED[query])
    albums, photos = search(query, results)
    assert [match.path for match in photos[: len(matches)]] == EXPECTED[query]
    if matches and query not in ("cake", "a dog in the snow", "a cake in Rome"):
        assert albums[0].album in {match.album for match in matches}


def test_search_ranks_exact_directory_name_first(searcher):
    assert [match.album for match in searcher.search("florida").albums[:2]] == [
        "Florida",
        "Florida Keys",
    ]


@pytest.mark.parametrize(
    ("query", "paths"),
    [("Be", []), ("cafe izm", PATHS[-1:]), ("Berl", ["Sea/1.jpg"]), ("DSC004", [PATHS[7]])],
)
def test_prefix_match_is_listed_but_not_returned_by_matching(searcher, query, paths):
    assert [match.path for match in searcher.search(query, only_matching=True).photos] == paths
    assert not searcher.matching(query)


def test_content_search_omits_unencoded_photos(searcher):
    assert "XmasDinner2018/1.jpg" not in {
        match.path for match in searcher.search("cake", top=99).photos
    }


def test_searcher_update_applies_to_next_query(searcher, tables):
    assert not searcher.matching("bar mitzvah")
    photos = [
        row | {"album": "Ben"} if row["album"] == "Snow" else row for row in tables[0].to_pylist()
    ]
    albums = [*tables[1].to_pylist(), create_album_row("Ben", "Ben", "Bar Mitzvah", 1, None)]
    searcher.update(
        pa.Table.from_pylist(photos[::-1], PHOTOS), pa.Table.from_pylist(albums, ALBUMS)
    )
    assert [match[:2] for match in searcher.search("bar mitzvah", top=1).photos] == [
        ("Snow/1.jpg", "Ben")
    ]
    assert searcher.matching("cake") == set(CAKES)


def test_file_number_does_not_match_time_in_album_name(searcher, tables):
    name = "2024-08-11_1500"
    photos = [row | {"album": name} for row in tables[0].to_pylist()]
    albums = [create_album_row(name, "11 August 2024", "unknown", 0, None)]
    searcher.update(pa.Table.from_pylist(photos, PHOTOS), pa.Table.from_pylist(albums, ALBUMS))
    assert searcher.search("IMG_1500", only_matching=True) == ([], [])
    assert [match.album for match in searcher.search(name, only_matching=True).albums] == [name]


def test_model_without_bias_matches_by_standard_deviations(searcher, fake_encoder):
    fake_encoder.bias = None
    assert searcher.matching("dog") == {"misc/DSC00417.jpg"}


@given(st.text(min_size=1).filter(str.split))
def test_arbitrary_query_matches_directory_with_same_name(results, tables, text):
    with pytest.MonkeyPatch.context() as patch:
        fake_encoder = SimpleNamespace(encode=encode_texts, scale=112.7, bias=-16.8)
        patch.setattr(content, "get_text_encoder", lambda backbone: fake_encoder)
        path = f"Trip {text.replace('/', ' ')}/1.jpg"
        photos = pa.Table.from_pylist([create_photo_row(path, None, photo_hash=PATHS[0])], PHOTOS)
        assert Searcher(results, photos, *tables[1:]).matching(f"trip {text}") == {path}


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        *(
            (text, ["2024-08-10"])
            for text in (
                "2024/8/10",
                "10.8.2024",
                "10 August 2024",
                "Aug 10th, 2024",
                "10 de agosto de 2024",
                "10 août 2024",
                "2024年8月10日",
            )
        ),
        ("10/8/2024", ["2024-08-10", "2024-10-08"]),
        ("10-11 Aug 2024", ["2024-08-10", "2024-08-11"]),
        ("10 August", ["1965-08-10", "2024-08-10"]),
        ("2024-08", ["2024-08-10", "2024-08-11"]),
        *((text, ["1965-08-10"]) for text in ("1960-1970", "1960 to 1970", "the 1960s")),
        *((text, ["1965-08-10"]) for text in ("before 2024", "until July 2024", "(1965)")),
        *((text, ["2024-10-08"]) for text in ("after August 2024", "since 12 Aug 2024")),
        ("between 1965 and 2023", ["1965-08-10"]),
        ("March-August 2024", ["2024-08-10", "2024-08-11"]),
        ("11 Aug - 8 Oct 2024", ["2024-08-11", "2024-10-08"]),
        ("2024-08-01 to 2024-08-10", ["2024-08-10"]),
        ("20240811", ["2024-08-11"]),
        ("11.8.24", ["2024-08-11"]),
        ("last year", []),
    ],
)
def test_extract_dates_parses_common_formats(expression, days):
    capture_times = np.array(
        ["1965-08-10T23", "2024-08-10T00", "2024-08-11", "2024-10-08", "NaT"], "M8[us]"
    )
    interpretations, other_words = extract_dates(f"cake {expression} Rome")
    mask = np.any(
        [period.contains(capture_times) for period in interpretations[expression]], axis=0
    )
    assert (capture_times[mask].astype("M8[D]").astype(str).tolist(), other_words) == (
        days,
        "cake Rome",
    )


@pytest.mark.parametrize(
    ("expression", "first", "last"),
    [
        ("yesterday", "2025-01-07", "2025-01-07"),
        ("last week", "2024-12-30", "2025-01-05"),
        ("this month", "2025-01-01", "2025-01-31"),
        ("Last Year", "2024-01-01", "2024-12-31"),
    ],
)
def test_extract_dates_resolves_relative_dates(monkeypatch, expression, first, last):
    monkeypatch.setattr(dates, "date", SimpleNamespace(today=lambda: date(2025, 1, 8)))
    days = np.arange("2023", "2026", dtype="M8[D]")
    (span,) = extract_dates(expression)[0][expression]
    assert days[span.contains(days.astype("M8[us]"))][[0, -1]].astype(str).tolist() == [first, last]


def test_season_query_uses_southern_hemisphere_months(results, tables, fake_encoder):
    southern_rows = [row | {"latitude": -34.0, "longitude": 151.0} for row in tables[2].to_pylist()]
    searcher = Searcher(results, *tables[:2], pa.Table.from_pylist(southern_rows, CATALOG))
    assert searcher.matching("summer 2020") == {"Snow/1.jpg"}


def test_score_content_rejects_photo_that_only_resembles_place():
    """The photos: taken in Rome, a weaker lookalike, a stronger one, and one with the subject."""
    cosines = np.array([[0.12, 0.11, 0.13, 0.11], [0.0, 0.0, 0.0, 0.105]])
    has_names = np.array([True, False, False, False])
    _, is_match = _score_content(content.Similarities(cosines, np.array([0.1, 0.1])), has_names)
    assert is_match.tolist() == [False, False, True, True]


def test_expand_place_names_distinguishes_towns_with_same_name():
    names = pa.chunked_array([["Niagara Falls"] * 3 + [None]])
    points = np.array([(43.079, -79.0787), (43.0828, -79.07), *[(np.nan, np.nan)] * 2])
    canada, united_states = "Ontario Canada", "New York United States"
    assert _expand_place_names(names, points).to_pylist() == [
        *(f"Niagara Falls Niagara Falls {region}" for region in (canada, united_states, canada)),
        "",
    ]
