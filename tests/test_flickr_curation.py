"""Titles, spans, the review sheet, balancing, flags and the settings, without a server."""

import json
from collections import Counter
from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import html
from support import read_csv

from albumevents.config import load_settings
from albumevents.errors import UserError
from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.research.flickr.api import parse_photos, parse_photosets
from albumevents.research.flickr.contact_sheet import (
    get_flag,
    write_contact_sheet,
    write_review_rows,
)
from albumevents.research.flickr.crawl import compute_span_days
from albumevents.research.flickr.dataset import balance_albums
from albumevents.research.flickr.plan import CrawlPlan
from albumevents.research.flickr.records import Candidate, FlickrPhoto, Photoset, read_manifest
from albumevents.research.flickr.review import Decision, read_review
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.topics import BUILT_IN_TOPICS, TitleMatcher, resolve_topics

PAPER = list(load_vocabulary("flickr22"))
PHOTO = FlickrPhoto("1", "1@N00", "Ann", "", 4, "url", None, None, None, "")


def create_candidate(index, event, owner, title="", **fields):
    return Candidate(Photoset(str(index), f"{owner}@N00", title), event, [PHOTO] * 9, **fields)


@pytest.mark.parametrize(
    ("title", "events"),
    [
        ("Zoë's BirthdayParty2009", ["birthday"]),
        ("X-MAS '08", ["christmas"]),
        ("ski_trip", ["skiing"]),
        ("Hallowe\u2019en", ["halloween"]),
        ("Concerts", ["concert"]),
        ("Christmas party", ["christmas", "party"]),
        ("Trip to Easter Island", ["travel"]),
        ("Zoom lens, eastern skies, skin", []),
        ("", []),
    ],
)
def test_title_matcher_matches_whole_words(title, events):
    assert TitleMatcher(resolve_topics(PAPER, FlickrSettings())).match_events(title) == events


def test_custom_events_match_by_name_or_keywords():
    assert list(BUILT_IN_TOPICS["events"]) == PAPER
    settings = FlickrSettings(keywords={"wedding": "Hochzeit, 結婚式"}, max_days={"Diwali": 5})
    topics = resolve_topics(["ThemePark", "Wedding", "diwali", "दिवाली"], settings)
    assert [topic["days"] for topic in topics["events"].values()] == [14, 3, 5, 14]
    titles = ["theme-parks", "HOCHZEIT", "姉の結婚式2010", "Wedding", "दिवाली 2010", "देवल"]
    result = list(map(TitleMatcher(topics).match_events, titles))
    assert result == [["ThemePark"], ["Wedding"], ["Wedding"], [], ["दिवाली"], []]


@pytest.mark.parametrize(
    ("days", "expected"),
    [([], 0), ([5], 0), ([1, 3], 2), ([1, *[20] * 8], 19), ([1, *[20] * 8, 21], 1)],
)
def test_span_ignores_one_outlier_in_ten(days, expected):
    photos = [PHOTO._replace(taken=f"2012-01-{day:02} 12:00:00") for day in days]
    assert compute_span_days([*photos, PHOTO]) == expected


def test_parser_allows_missing_keys_and_rejects_invalid_ids():
    entries = [
        {"id": 5},
        {"id": "6", "title": {"_content": 2009}, "count_photos": "7", "photos": 9},
    ]
    page = parse_photosets({"photosets": {"photoset": entries}}, "1@N00")
    assert list(map(Photoset.from_row, page.items)) == [
        Photoset("5", "1@N00"),
        Photoset("6", "1@N00", "2009", 7),
    ]
    with pytest.raises(ValueError, match="not an id"):
        parse_photos({"photoset": {"photo": [{"id": "../5"}]}}, "1@N00")


def test_read_review_accepts_spreadsheet_variants(tmp_path):
    lines = [
        "My review",
        "Album;Decision;Event;Format",
        "set-1;Keep;;1",
        ";;;",
        "SET-2; DROP ;zoo;1,0",
        "3;relabel;Theme Park;",
        "https://www.flickr.com/photos/x/albums/4/;;ZOO;1",
        "set-5;;;1",
        "set-1;drop;;1",
    ]
    (tmp_path / "review.csv").write_text("\r\n".join(lines), "utf-16")
    assert read_review(tmp_path, ["ThemePark", "zoo"]) == {
        "1": Decision(False),
        "2": Decision(False),
        "3": Decision(True, "ThemePark"),
        "4": Decision(True, "zoo"),
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("7.21576E+16,drop,,1", r"line 2: `7.21576E\+16` is not an album"),
        ("set-1,maybe,,1", "`maybe` is not keep, drop or relabel"),
        ("set-1,relabel,,1", "requires the new name in the column `event`"),
        ("set-1,relabel,zo,1", "`zo` is not among the crawl's events"),
        ("set-1,keep,,2", "review.csv has format 2"),
    ],
)
def test_read_review_reports_invalid_row(tmp_path, row, message):
    (tmp_path / "review.csv").write_text(f"album,decision,event,format\n{row}\n")
    with pytest.raises(UserError, match=message):
        read_review(tmp_path, ["zoo"])


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "extra_album_count"), list(product(range(3), (0, 10))))
def test_balance_gives_45_train_and_10_test_albums_with_disjoint_owners(seed, extra_album_count):
    random, events = Random(seed), PAPER * (55 + extra_album_count)
    random.shuffle(events)
    owners = [owner for owner in range(len(events)) for _ in range(random.randint(1, 5))]
    candidates = [create_candidate(n, event, owners[n]) for n, event in enumerate(events)]
    albums, dropped_albums = balance_albums(candidates, FlickrSettings(), seed)
    expected = {(e, split): n for e in PAPER for split, n in (("train", 45), ("test", 10))}
    assert Counter((album.event, album.split) for album in albums) == expected
    assert len(dropped_albums) == 22 * extra_album_count
    assert balance_albums(candidates[::-1], FlickrSettings(), seed)[0] == albums
    assert balance_albums(candidates, FlickrSettings(), seed + 1)[0] != albums


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 9)), max_size=40))
def test_balance_gives_trainable_split_and_accounts_for_all_candidates(pairs):
    candidates = [create_candidate(index, *pair) for index, pair in enumerate(pairs)]
    albums, dropped_albums = balance_albums(
        candidates, FlickrSettings(albums_per_event=7, test_albums=2), seed=0
    )
    names = [album.photoset.name for album in albums] + [drop.album for drop in dropped_albums]
    assert sorted(names) == sorted(item.photoset.name for item in candidates)
    owner_splits = {(album.photoset.owner, album.split) for album in albums}
    assert len(owner_splits) == len(dict(owner_splits))
    counts = Counter((album.event, album.split) for album in albums)
    assert all(2 <= counts[e, "train"] <= 5 and 1 <= counts[e, "test"] <= 2 for e, _ in counts)


def test_balance_keeps_split_ratio_and_prefers_reviewed_albums():
    events = [*["full"] * 80, *["short"] * 22, *["three"] * 3, *["two"] * 2]
    candidates = [create_candidate(n, event, n, is_kept=n < 8) for n, event in enumerate(events)]
    candidates += [create_candidate(200 + n, "one owner", 200) for n in range(4)]
    albums, _ = balance_albums(candidates, FlickrSettings(), seed=0)
    counts = Counter((album.event, album.split) for album in albums)
    assert {event: (counts[event, "train"], counts[event, "test"]) for event, _ in counts} == {
        "full": (45, 10),
        "short": (18, 4),
        "three": (2, 1),
    }
    assert sum(album.is_kept for album in albums) == 8


@pytest.mark.parametrize(
    ("photos", "expected"),
    [
        ([[0.9, 0.0], [0.0, 0.0]], ""),
        ([[0.3, 0.6], [0.3, 0.6]], ""),
        ([[0.0, 0.9], [0.1, 0.8]], "looks like zoo"),
        ([[0.01, 0.0], [0.0, 0.01]], "looks like no event"),
        ([], "no readable photo"),
    ],
)
def test_get_flag_flags_only_low_event_probability(photos, expected):
    logits = np.log(np.array([[*row, 1 - sum(row)] for row in photos]) + 1e-9)
    assert get_flag(logits, ["party", "zoo"], "party", min_evidence=0.006) == expected


def test_contact_sheet_has_30_photos_per_page_and_escapes_titles(tmp_path):
    title = '=<script>alert("x")</script>'
    candidates = [create_candidate(index, "zoo", 1, title) for index in range(7)]
    flags = {str(index): "looks like party" if index == 6 else "" for index in range(7)}
    write_contact_sheet(candidates, flags, tmp_path / "my #crawl", tmp_path / "out/sheet.html")
    page = html.fromstring((tmp_path / "out/sheet.html").read_text("utf-8"))
    image, heading = page.find(".//img"), page.find(".//h3")
    assert [len(section.findall(".//img")) for section in page.iter("section")] == [30, 12]
    assert image.get("src") == "../my%20%23crawl/photos/1%40N00/1.jpg"
    assert image.getparent().get("href") == "https://www.flickr.com/photos/1@N00/1"
    assert (heading.findtext(".//code"), heading.findtext(".//a")) == ("set-6", title)
    assert heading.findtext(".//mark") == "looks like party"

    write_review_rows(candidates, flags, tmp_path, tmp_path / "out/rows.csv")
    assert read_csv(tmp_path / "review.csv")[0]["title"] == f"'{title}"
    assert read_review(tmp_path, ["zoo"]) == {}


ENTRY = {"id": "1", "owner": "1@N00", "event": "zoo", "split": "test", "photos": ["2"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 2, "other": 1}, "has format 2"),
        ({"format": 1, "albums": [{**ENTRY, "owner": "../x"}]}, r"albums\.0\.owner"),
        ({"format": 1, "albums": [ENTRY, ENTRY]}, "lists an album twice"),
        ("text", "is not a crawl's manifest"),
    ],
)
def test_read_manifest_reports_invalid_content(tmp_path, content, message):
    (tmp_path / "manifest.json").write_text(json.dumps(content), "utf-8-sig")
    with pytest.raises(UserError, match=message):
        read_manifest(tmp_path / "manifest.json")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"flickr": {"user": "x"}}, "Unknown setting `flickr.user`: did you mean `users`"),
        ({"flickr": {"licences": "free"}}, "`flickr.licences` is 'free': must be reusable"),
        ({"flickr": {"albums_per_event": 11}}, "must leave two"),
        ({"flickr": {"min_photos": 501}}, "above `max_photos`"),
        ({"flickr": {"keywords": {"weding": "x"}}}, "names `weding`, which is not among"),
        ({"flickr": {"keywords": {"zoo": "!"}}}, "No title can match `zoo`"),
        ({"flickr": {"manifest": "results/curation/manifest.json"}}, "could replace"),
        ({"crawl_dir": "results/work/crawl"}, "could replace"),
        ({"events": "own.yaml"}, "`a|b` cannot be an event's name"),
    ],
)
def test_invalid_crawl_settings_are_reported(tmp_path, monkeypatch, values, message):
    def create_plan():
        settings = load_settings({"dataset": "Flickr22", **values})
        CrawlPlan.from_settings(settings.flickr, settings.events, settings.crawl_directory)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.yaml").write_text("- a|b\n- c\n")
    with pytest.raises(UserError, match=message):
        create_plan()
