"""The traversal, the curation rules and the review, on small synthetic populations."""

import sqlite3
from collections import Counter, deque
from contextlib import closing

import pytest
from fake_flickr import FakeFlickrServer
from flickr_support import EVENTS, SMALL, format_album_name, run_crawl
from support import read_csv
from synthetic_flickr import FIRST_SET, TOWN, Person, create_photoset, format_nsid

from albumevents.errors import UserError
from albumevents.research.flickr.crawl import rebuild_candidates
from albumevents.research.flickr.dataset import balance_albums
from albumevents.research.flickr.records import read_manifest, write_manifest
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.state import open_state
from albumevents.storage.files import compute_file_hash


def create_world(*photosets):
    """Create users, of whom user 1 has all others as contacts."""
    world = {index: Person([photoset]) for index, photoset in enumerate(photosets, start=2)}
    return {1: Person(contacts=list(world)), **world}


def list_requested_photosets(flickr):
    return [
        int(photoset_id) - FIRST_SET for photoset_id in flickr.list_requested_subjects("getPhotos")
    ]


def test_crawl_is_breadth_first_and_fetches_contacts_lazily(flickr, tmp_path):
    order, queue, expected_photosets = [1], deque([1]), []
    while len(order) < 40:
        if person := TOWN.get(user := queue.popleft()):
            expected_photosets.append(user)
            new_contacts = [
                contact for contact in dict.fromkeys(person.contacts) if contact not in order
            ]
            order += new_contacts
            queue += new_contacts
    run_crawl(tmp_path, ["zoo"], max_users=40)
    assert flickr.list_requested_subjects("getList") == list(map(format_nsid, order[:40]))
    assert flickr.list_requested_subjects("getPublicList") == list(
        map(format_nsid, expected_photosets)
    )


@pytest.mark.slow
def test_crawl_stops_at_last_candidate_and_repeats_no_call(flickr, tmp_path, monkeypatch):
    crawled = run_crawl(tmp_path)
    assert Counter(crawled.events.values()) == dict.fromkeys(EVENTS, 7)
    assert flickr.list_requested_subjects("getList")[-1] == crawled.candidates[-1].photoset.owner
    for photo in (photo for album in crawled.candidates for photo in album.photos):
        assert compute_file_hash(photo.get_path(tmp_path)) == photo.photo_hash

    larger_crawl = run_crawl(tmp_path, spare_albums=3)
    assert len(larger_crawl.candidates) == 27
    assert max(Counter(flickr.requests).values()) == 1
    monkeypatch.delenv("FLICKR_API_KEY")
    assert run_crawl(tmp_path) == crawled


def test_curation_rules_drop_photosets_with_reasons_and_minimal_calls(flickr, tmp_path):
    flickr.world = create_world(
        create_photoset(1, "Ann's wedding"),
        create_photoset(2, "Wedding and birthday"),
        create_photoset(3, "Wedding", 2, videos=5),
        create_photoset(4, "Wedding", 9),
        create_photoset(5, "Wedding", licence=0),
        create_photoset(6, "Sunsets"),
        create_photoset(7, "Weddings that I shot", hours_apart=48),
        create_photoset(8, "Ski week", hours_apart=48),
        create_photoset(9, "Wedding", overrides={n: {"licence": 0} for n in (1, 2)}),
        create_photoset(10, "Wedding", deleted=True),
        create_photoset(
            11, "Wedding, best of", overrides={n: {"id": 10_000 + n} for n in range(3)}
        ),
        create_photoset(
            12, "Wedding, sent to me", overrides={n: {"content": 10_000 + n} for n in range(3)}
        ),
        create_photoset(13, "Wedding", overrides={n: {"content": 10_000 + n} for n in range(2)}),
        create_photoset(14, "Wedding", overrides={1: {"file": 404}, 2: {"file": 410}}),
    )
    crawled = run_crawl(tmp_path)
    assert crawled.events == {1: "wedding", 8: "skiing", 13: "wedding"}
    assert crawled.reasons == {
        2: "its title matches several events",
        3: "too small: under 3 photos",
        4: "too large: over 8 photos",
        5: "its cover's licence is not among `flickr.licences`",
        7: "time span exceeds the limit for its event: 6.0 days",
        9: "too few photos with an allowed licence and a file: 2",
        10: "the album is gone or private",
        11: f"duplicates another album: {format_album_name(1)}",
        12: f"duplicates another album: {format_album_name(1)}",
        14: "too few photos with an allowed licence and a file: 2",
    }
    assert list_requested_photosets(flickr) == [1, *range(7, 15)]
    assert run_crawl(tmp_path, licences="all").events.keys() == {1, 5, 8, 9, 13}
    assert not run_crawl(tmp_path, licences=[9, 10]).events


def test_owner_limit_prefers_rarest_event(flickr, tmp_path):
    titles = [*["Wedding"] * 4, *["Birthday"] * 3, "Skiing"]
    flickr.world = {
        1: Person([create_photoset(n, title) for n, title in enumerate(titles, start=1)])
    }
    crawled = run_crawl(tmp_path, albums_per_owner=4)
    assert crawled.events == {8: "skiing", 5: "birthday", 6: "birthday", 1: "wedding"}
    assert crawled.reasons[7] == "its owner has enough albums of this event"
    assert crawled.reasons[2] == "its owner has enough albums"
    assert list_requested_photosets(flickr) == [8, 5, 6, 1]


def test_photo_keeps_only_valid_time_coordinates_and_url(flickr, tmp_path):
    with FakeFlickrServer({}) as other_server:
        overrides = {
            0: {"coordinates": (-33.856784, 151.215297), "tags": "cake geo:lat=1 zoë"},
            1: {"date_unknown": True, "taken": "2020-01-01 00:00:00", "sizes": "sz"},
            2: {"granularity": 4, "taken": "2009-06-01 00:00:00", "sizes": "s"},
            3: {"taken": "0000-00-00 00:00:00", "coordinates": (5, 5), "accuracy": 0},
            4: {"title": "half an emoji \ud83d", "coordinates": (0, 9.5)},
            5: {"sizes": ""},
            6: {"licence": 0},
            7: {"file": "/images/photo_unavailable.png"},
            8: {"file": f"{other_server.origin}/1.jpg"},
        }
        flickr.world = {
            1: Person([create_photoset(1, "Wedding", 9, videos=2, overrides=overrides)])
        }
        flickr.enable_faults(rate=0)
        crawled = run_crawl(tmp_path, max_photos=9)
    assert not other_server.requests
    photos = crawled.candidates[0].photos
    assert [(p.url[-5], p.taken, p.latitude, p.longitude, p.tags) for p in photos] == [
        ("m", "2012-06-01 09:00:00", -33.856784, 151.215297, "cake|zoë"),
        ("z", None, None, None, ""),
        ("s", None, None, None, ""),
        ("m", None, None, None, ""),
        ("m", "2012-06-01 13:00:00", 0, 9.5, ""),
    ]
    assert {row["photo"]: row["reason"] for row in crawled.dropped} == {
        "10005": "Flickr offers no file of it",
        "10006": "its licence is not among `flickr.licences`",
        "10007": "its file is gone: Flickr redirects to a placeholder image",
        "10008": "its file is not on Flickr's image hosts",
    }
    assert not any("10006" in path for path in flickr.list_requested_subjects("image"))


def test_census_counts_owners_and_photosets_per_word(flickr, tmp_path):
    flickr.world = {
        1: Person(
            [
                create_photoset(1, "Cats, cats 2009"),
                create_photoset(2, "CATS"),
                create_photoset(3, "Cats"),
            ],
            [2],
        ),
        2: Person([create_photoset(4, "Ski"), create_photoset(5, "cats on skis")], [1, 3, 4]),
        3: Person([create_photoset(6, "ski")]),
    }
    assert [tuple(row.values()) for row in run_crawl(tmp_path).census] == [
        ("cats", "2", "4", ""),
        ("ski", "2", "2", "skiing"),
        ("on", "1", "1", ""),
        ("skis", "1", "1", "skiing"),
    ]


@pytest.mark.parametrize(
    "user", ["7@N00", "Person 7", "alias7", "https://www.flickr.com/people/alias7/"]
)
def test_find_user_accepts_id_name_or_url(flickr, tmp_path, user):
    flickr.world = {7: Person([create_photoset(1, "Wedding")])}
    assert run_crawl(tmp_path, users=user).events == {1: "wedding"}
    with pytest.raises(UserError, match="Flickr has no user"):
        run_crawl(tmp_path, users=user.replace("7", "8"))


def test_review_overrides_rules_except_licences(flickr, tmp_path, caplog):
    flickr.world = create_world(
        *(create_photoset(n, "Wedding") for n in range(1, 6)),
        create_photoset(6, "Wedding and birthday", 20),
        create_photoset(7, "Wedding and birthday"),
        create_photoset(8, "Wedding", licence=0),
    )
    small_quotas = {"albums_per_event": 3, "test_albums": 1, "spare_albums": 0}
    assert run_crawl(tmp_path, **small_quotas).events.keys() == {1, 2, 3}
    rows = {1: "drop,", 2: "relabel,skiing", 6: "keep,birthday", 7: "keep,", 8: "keep,", 9: "drop,"}
    review = "album,decision,event\n" + "".join(
        f"{format_album_name(n)},{row}\n" for n, row in rows.items()
    )
    (tmp_path / "review.csv").write_text(review)
    crawled = run_crawl(tmp_path, **small_quotas)
    assert crawled.events == {2: "skiing", 6: "birthday", **dict.fromkeys((3, 4, 5), "wedding")}
    assert crawled.reasons == {
        1: "dropped in review",
        7: "kept in review, but needs an `event`",
        8: "too few photos with an allowed licence and a file: 0",
    }
    assert f"names {format_album_name(9)}, which the crawl has not visited" in caplog.text


@pytest.mark.slow
def test_review_keeping_all_candidates_changes_nothing(flickr, tmp_path):
    before, requests = run_crawl(tmp_path), len(flickr.requests)
    rows = "".join(
        f"{format_album_name(photoset_number)},keep\n" for photoset_number in before.events
    )
    (tmp_path / "review.csv").write_text(f"album,decision\n{rows}")
    after = run_crawl(tmp_path)
    assert (after.events, after.reasons.keys()) == (before.events, before.reasons.keys())
    assert (after.census, len(flickr.requests)) == (before.census, requests)


def test_rebuild_restores_dataset_and_lists_missing_items(flickr, tmp_path):
    flickr.world = world = create_world(*(create_photoset(n, "Wedding") for n in range(1, 7)))
    albums, _ = balance_albums(run_crawl(tmp_path).candidates, FlickrSettings(**SMALL), seed=0)
    write_manifest(albums, manifest := tmp_path / "manifest.json")
    settings = FlickrSettings(**SMALL, manifest=manifest)

    def rebuild_into(directory):
        result = rebuild_candidates(
            directory, settings, read_manifest(manifest), {}, vanished_path=directory / "gone.csv"
        )
        missing = {(r["album"], r["photo"]): r["reason"] for r in read_csv(directory / "gone.csv")}
        return [(photo.photoset.id, *photo[1:]) for photo in result], missing

    flickr.requests.clear()
    assert rebuild_into(tmp_path / "theirs") == (
        [(album.photoset.id, *album[1:]) for album in albums],
        {},
    )
    assert Counter(method for method, *_ in flickr.requests) == {"getPhotos": 6, "image": 24}

    del world[2]
    world[3].sets[0].deleted = True
    world[4].sets = [
        create_photoset(3, "Renamed", 5, overrides={0: {"id": 777}, 1: {"licence": 0}})
    ]
    result, missing = rebuild_into(tmp_path)  # Reuses the first crawl's cached responses.
    assert [len(photos) for _, _, photos, *_ in result] == [2, 4, 4, 4]
    assert missing == {
        (format_album_name(1), ""): "the user is gone",
        (format_album_name(2), ""): "the album is gone or private",
        (format_album_name(3), "30000"): "no longer in the album, or private",
        (format_album_name(3), "30001"): "its licence is not among `flickr.licences`",
    }


def test_locked_newer_or_damaged_state_is_rejected_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr("albumevents.research.flickr.state.LOCK_TIMEOUT_SECONDS", 0)
    path = tmp_path / "state.sqlite"
    with open_state(tmp_path), pytest.raises(UserError, match="Another crawl is using"):
        run_crawl(tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    for content, message in ((path.read_bytes(), "has format 2"), (b"text" * 99, "Cannot use")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=message):
            run_crawl(tmp_path)
        assert path.read_bytes() == content


def test_failed_photo_is_requested_once_per_url(flickr, tmp_path):
    deleted_photo = {"id": 5, "file": 404}
    flickr.world = create_world(
        create_photoset(1, "Wedding", overrides={0: deleted_photo}),
        create_photoset(2, "Wedding", overrides={0: {**deleted_photo, "sizes": "s"}}),
    )
    assert [len(album.photos) for album in run_crawl(tmp_path).candidates] == [3, 3]
    assert len(flickr.list_requested_subjects("image")) == 8
