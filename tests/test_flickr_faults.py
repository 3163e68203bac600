"""Server faults, killed crawls, key handling and rate limits."""

import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random
from threading import Event

import pytest
from fake_flickr import FAULTS, SECRET, FailError
from flickr_support import run_crawl
from synthetic_flickr import FIRST_SET, Person, create_photoset

from albumevents.errors import UserError
from albumevents.research.flickr import http_client
from albumevents.research.flickr.api import ApiClient
from albumevents.research.flickr.http_client import Endpoint, RateLimiter
from albumevents.research.flickr.settings import FlickrSettings


def start_crawl_process(directory, **changes):
    call = f"run_crawl(pathlib.Path({str(directory)!r}), **{changes})"
    code = f"import pathlib; from flickr_support import run_crawl; {call}"
    return subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent)


def read_photo_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.glob("photos/*/*")}


@pytest.mark.slow
def test_transient_faults_do_not_change_dataset(flickr, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "albumevents")
    baseline = run_crawl(tmp_path / "clean")
    flickr.enable_faults(rate=0.25)
    assert run_crawl(tmp_path / "faulty", timeout=0.3) == baseline
    assert flickr.faults.keys() == {(kind, fault) for kind in FAULTS for fault in FAULTS[kind]}
    assert {"getList", "getPublicList", "getPhotos"} == {
        m for m, _, p in flickr.requests if p == "2"
    }
    assert read_photo_files(tmp_path / "faulty") == read_photo_files(tmp_path / "clean")
    assert "HTTP 502" in caplog.text
    assert flickr.key not in caplog.text


@pytest.mark.slow
def test_killed_crawl_repeats_only_requests_in_flight(flickr, tmp_path):
    baseline, expected_requests = run_crawl(tmp_path / "clean"), Counter(flickr.requests)
    flickr.requests.clear()
    random, kill_count = Random(0), 8
    for _ in range(kill_count):
        process = start_crawl_process(
            tmp_path / "killed", calls_per_hour=10**6, downloads_per_hour=10**6
        )
        kill_request_count = len(flickr.requests) + random.randint(
            1, len(expected_requests) // kill_count
        )
        while len(flickr.requests) < kill_request_count and process.poll() is None:
            time.sleep(0.0005)
        time.sleep(random.uniform(0, 0.004))
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert run_crawl(tmp_path / "killed") == baseline
    assert read_photo_files(tmp_path / "killed") == read_photo_files(tmp_path / "clean")
    repeated_requests = Counter(flickr.requests) - Counter(set(flickr.requests))
    assert (
        sum(n for (method, *_), n in repeated_requests.items() if method != "image") <= kill_count
    )
    assert repeated_requests.total() <= 2 * kill_count


@pytest.mark.slow
@pytest.mark.parametrize("status", ["502", "429"])
@pytest.mark.parametrize("kind", ["api", "image"])
def test_host_outage_stops_crawl_and_next_run_resumes(flickr, tmp_path, kind, status):
    baseline, outage_start = run_crawl(tmp_path / "clean"), len(flickr.requests) + 40
    flickr.fault = lambda request_method, _: (
        status if request_method == kind and len(flickr.requests) > outage_start else None
    )
    with pytest.raises(
        UserError, match=rf"failed repeatedly \(HTTP {status}\)\. Progress is saved"
    ):
        run_crawl(tmp_path / "later")
    flickr.fault = lambda *_: None
    assert run_crawl(tmp_path / "later") == baseline


def test_single_broken_item_is_skipped_and_many_stop_crawl(flickr, tmp_path):
    photosets = [
        create_photoset(1, "Wedding", overrides={0: {"file": 500}}),
        create_photoset(2, "Birthday"),
    ]
    flickr.world = {1: Person(photosets)}
    flickr.fault = lambda _, subject: "500" if subject == str(FIRST_SET + 2) else None
    crawl_result = run_crawl(tmp_path / "one")
    assert [len(album.photos) for album in crawl_result.candidates] == [3]
    assert [row["reason"] for row in crawl_result.dropped] == [
        "Flickr keeps failing on it: HTTP 500"
    ] * 2

    flickr.world = {
        1: Person([create_photoset(3, "Wedding", 12, file=403, overrides={0: {"file": "valid"}})])
    }
    with pytest.raises(UserError, match=r"image host failed repeatedly \(HTTP 403\)"):
        run_crawl(tmp_path / "many", max_photos=12)


@pytest.mark.parametrize("failing_items", [{1}, {0, 1, 5}])
def test_always_throttled_item_is_skipped_and_retried_next_run(flickr, tmp_path, failing_items):
    flickr.world = {
        1: Person(
            [wedding_photoset := create_photoset(1, "Wedding", 6), create_photoset(2, "Birthday")]
        )
    }
    subjects = (
        str(FIRST_SET + 2),
        *(f"/65535/{wedding_photoset.picture(n).id}_" for n in failing_items),
    )
    flickr.fault = lambda _, subject: "429" if subject.startswith(subjects) else None
    crawl_result = run_crawl(tmp_path)
    assert [len(album.photos) for album in crawl_result.candidates] == [6 - len(failing_items)]
    assert {row["reason"] for row in crawl_result.dropped} == {
        "Flickr keeps failing on it: HTTP 429"
    }
    assert run_crawl(tmp_path) == crawl_result

    flickr.fault = lambda *_: None
    assert run_crawl(tmp_path).events == {1: "wedding", 2: "birthday"}
    assert len(read_photo_files(tmp_path)) == 10


@pytest.mark.slow
def test_isolated_broken_items_do_not_stop_next_run(flickr, tmp_path, monkeypatch):
    monkeypatch.setattr(http_client, "MAX_CONSECUTIVE_BROKEN_ITEMS", 2)
    first = create_photoset(1, "Wedding", 6, overrides={1: {"file": 429}, 3: {"file": 500}})
    titles = {2: "Birthday", 3: "Skiing", 4: "Birthday", 5: "Skiing"}
    flickr.world = {1: Person([first, *(create_photoset(*pair) for pair in titles.items())])}
    failing_items = {str(FIRST_SET + 2), str(FIRST_SET + 4)}
    flickr.fault = lambda _, subject: "429" if subject in failing_items else None
    crawl_result = run_crawl(tmp_path)
    assert crawl_result.events == {1: "wedding", 3: "skiing", 5: "skiing"}
    assert run_crawl(tmp_path) == crawl_result


def test_strict_server_rate_limit_drops_no_photo(flickr, tmp_path, monkeypatch):
    """From the third photo on, the host allows one request a minute of simulated time."""
    now, next_allowed_time = [0.0], [0.0]

    def apply_rate_limit(kind, _):
        if kind != "image" or len(flickr.list_requested_subjects("image")) < 3:
            return None
        if now[0] < next_allowed_time[0] or len(flickr.list_requested_subjects("image")) < 7:
            return "429"
        next_allowed_time[0] = now[0] + 60
        return None

    def simulate_pause(rate_limiter, seconds):
        now[1:] = [max(now[-1], now[0] + seconds)]

    def wait_for_slot(rate_limiter):
        now[:] = [now[-1]]

    monkeypatch.setattr(RateLimiter, "pause", simulate_pause)
    monkeypatch.setattr(RateLimiter, "wait_for_slot", wait_for_slot)
    flickr.world, flickr.fault, flickr.retry_after = (
        {1: Person([create_photoset(1, "Wedding")])},
        apply_rate_limit,
        "60",
    )
    assert not run_crawl(tmp_path).dropped


def test_invalid_key_stops_at_first_call_and_is_redacted(flickr, tmp_path, monkeypatch):
    monkeypatch.setenv("FLICKR_API_KEY", key := f"{flickr.key}-expired")
    with pytest.raises(
        UserError, match=r"rejected the API key \(100: Invalid API Key"
    ) as error_info:
        run_crawl(tmp_path)
    assert len(flickr.requests) == 1
    assert key not in str(error_info.getrepr())


@pytest.mark.slow
def test_retry_after_and_back_off_are_obeyed(flickr, tmp_path):
    flickr.world = {1: Person()}
    script = iter(["429", "code 105", "code 105"])
    flickr.fault, flickr.retry_after = lambda *_: next(script, None), "1"
    run_crawl(tmp_path, calls_per_hour=36_000)
    first, second, third, fourth = flickr.times[:4]
    assert second - first >= 1
    assert third - second >= 0.2
    assert fourth - third >= 0.4


@pytest.mark.slow
def test_two_crawls_share_one_rate_limit(flickr, tmp_path):
    options = {"events": ["zoo"], "max_users": 15, "calls_per_hour": 3600 * 20}
    processes = [start_crawl_process(tmp_path / directory, **options) for directory in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    # Without the shared limit, this would take half as long. The first call may be sent late.
    assert len(flickr.times) > 30
    assert flickr.times[-1] - flickr.times[0] >= 0.8 * len(flickr.times) / 20


def test_rate_limiter_caps_wait_after_clock_is_set_back(tmp_path, monkeypatch):
    monkeypatch.setenv("ALBUMEVENTS_CACHE", str(tmp_path))
    wait_durations, cancelled = [], Event()
    monkeypatch.setattr(cancelled, "wait", wait_durations.append)
    for now in (2e9, 2e9, 2e9 + 1, 1e9):
        monkeypatch.setattr("time.time", lambda now=now: now)
        RateLimiter("host", 360, cancelled).wait_for_slot()
    assert wait_durations == [0, 10, 19, 3600]


def test_endpoint_depends_only_on_key(monkeypatch):
    def create_endpoint(key):
        monkeypatch.setenv("FLICKR_API_KEY", key)
        return Endpoint.from_environment()

    assert "FLICKR_API_KEY" not in os.environ
    monkeypatch.setenv("FLICKR_API_SECRET", SECRET)
    assert create_endpoint("stand-in-8123-abc").origin == "http://127.0.0.1:8123"
    for key, message in (("", "get them at"), ("Stand-In", "must have the form")):
        with pytest.raises(UserError, match=message):
            create_endpoint(key)
    keyed_endpoint = create_endpoint(" 0123abcd\n")
    assert (keyed_endpoint.key, keyed_endpoint.origin) == ("0123abcd", "https://api.flickr.com")
    assert "0123abcd" not in repr(keyed_endpoint)
    assert keyed_endpoint.allows_image_url("https://live.staticflickr.com/1/2_3.jpg")
    assert not keyed_endpoint.allows_image_url("http://live.staticflickr.com/1/2_3.jpg")
    assert not keyed_endpoint.allows_image_url("https://live.staticflickr.com.example/1/2_3.jpg")
    with pytest.raises(UserError, match="over 3600 calls an hour"):  # Before any request.
        ApiClient(FlickrSettings(calls_per_hour=3601), None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "message"),
    [("_get_photos", "Progress is saved"), ("_get_list", "failed repeatedly for the user `1@N00`")],
)
def test_method_outage_stops_crawl_and_next_run_resumes(flickr, tmp_path, method, message):
    def raise_unavailable(form):
        raise FailError(105, "Service currently unavailable")

    baseline = run_crawl(tmp_path / "clean")
    setattr(flickr, method, raise_unavailable)
    with pytest.raises(UserError, match=message):
        run_crawl(tmp_path / "outage")
    delattr(flickr, method)
    assert run_crawl(tmp_path / "outage") == baseline


def test_owner_dropped_in_review_is_not_downloaded_again(flickr, tmp_path):
    owner = run_crawl(tmp_path).candidates[0].photoset.owner
    (tmp_path / "review.csv").write_text(f"album,decision\n{owner},drop")
    shutil.rmtree(tmp_path / "photos" / owner)
    assert owner not in {candidate.photoset.owner for candidate in run_crawl(tmp_path).candidates}
    assert not (tmp_path / "photos" / owner).exists()
