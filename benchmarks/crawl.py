"""Count a crawl's API calls against the paper's procedure, or track its memory over a long crawl.

Both run the real client against the tests' fake server, on a synthetic population.
"""

import argparse
import math
import multiprocessing
import os
import resource
import sys
import tempfile
from collections import Counter, deque
from itertools import islice
from pathlib import Path

import psutil

from albumevents.recognition.vocabulary import load_vocabulary
from albumevents.research.flickr.crawl import crawl_candidates
from albumevents.research.flickr.dataset import balance_albums
from albumevents.research.flickr.settings import FlickrSettings
from albumevents.research.flickr.topics import TitleMatcher, resolve_topics

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from fake_flickr import FakeFlickrServer
from synthetic_flickr import RandomWorld

EVENTS = list(load_vocabulary("flickr22"))
METHODS = ("getPublicList", "getList", "getPhotos")
UNTHROTTLED_SETTINGS = {"users": ["1@N00"], "calls_per_hour": 10**9, "downloads_per_hour": 10**9}
# Assumed, not measured: from 2% of titles for the commonest event down to 0.09% for the rarest.
WORLD = RandomWorld(
    {event: 0.02 / rank for rank, event in enumerate(EVENTS, start=1)},
    people=5_000_000,
    mean_sets=12,
    mean_contacts=60,
    mean_photos=65,
    reusable=0.15,
)


def run_crawl(directory, settings, events):
    files = {f"{name}_path": Path(directory, f"{name}.csv") for name in ("dropped", "census")}
    return crawl_candidates(
        Path(directory), settings, resolve_topics(events, settings), {}, **files
    )


def count_paper_calls(user_count):
    """Count the API calls to collect `user_count` users, list their sets and open every match."""
    calls, discovered, queue = Counter(), {1: None}, deque([1])
    while len(discovered) < user_count:
        contacts = person.contacts if (person := WORLD.get(queue.popleft())) else []
        calls["getPublicList"] += max(1, math.ceil(len(contacts) / 1000))
        queue += [contact for contact in dict.fromkeys(contacts) if contact not in discovered]
        discovered |= dict.fromkeys(contacts)
    matcher = TitleMatcher(resolve_topics(EVENTS, FlickrSettings()))
    for user in islice(discovered, user_count):
        photosets = person.sets if (person := WORLD.get(user)) else []
        calls["getList"] += max(1, math.ceil(len(photosets) / 500))
        calls["getPhotos"] += sum(
            math.ceil(photoset.size / 500)
            for photoset in photosets
            if matcher.match_events(photoset.title)
        )
    return calls


def count_calls(server, directory, arguments):
    settings = FlickrSettings(
        **UNTHROTTLED_SETTINGS,
        albums_per_event=arguments.albums,
        test_albums=math.ceil(arguments.albums * 10 / 55),
        spare_albums=math.ceil(arguments.albums * 10 / 55),
        max_users=arguments.users,
    )
    albums, _ = balance_albums(run_crawl(directory, settings, EVENTS), settings, seed=0)
    call_counts, users = (
        Counter(method for method, *_ in server.requests),
        len({*server.list_requested_subjects("getList")}),
    )
    print(f"{len(albums)} albums, {sum(len(album.photos) for album in albums)} photos, ", end="")
    print(f"{call_counts['image']} downloads, {max(Counter(server.requests).values()) - 1} repeats")
    print("order | users | contacts | listings | photo lists | calls | an album | hours")
    for strategy, user_count, calls in (
        ("ours", users, call_counts),
        ("the paper's, stopped in hindsight", users, count_paper_calls(users)),
        ("the paper's", arguments.users, count_paper_calls(arguments.users)),
    ):
        total = sum(counts := [calls[method] for method in METHODS])
        hours = total / FlickrSettings().calls_per_hour
        print(
            strategy,
            user_count,
            *counts,
            total,
            f"{total / len(albums):.1f}",
            f"{hours:.1f}",
            sep=" | ",
        )


def track_memory(server, directory, arguments):
    """Print the crawl's memory. No title matches the added event, so it reaches `max_users`."""
    small_targets = {"albums_per_event": 3, "test_albums": 1, "spare_albums": 0, "max_photos": 20}
    settings = FlickrSettings(**UNTHROTTLED_SETTINGS, **small_targets, max_users=arguments.users)
    child = multiprocessing.get_context("spawn").Process(
        target=run_crawl, args=(directory, settings, [*EVENTS, "zorbing"])
    )
    child.start()
    checkpoints = deque(arguments.users * percent // 100 for percent in (1, 3, 10, 30, 60, 90))
    print("users | resident MB")
    while child.is_alive():
        if checkpoints and len(server.list_requested_subjects("getList")) >= checkpoints[0]:
            rss = psutil.Process(child.pid).memory_info().rss
            print(f"{checkpoints.popleft()} | {rss / 1e6:.0f}", flush=True)
        child.join(1)
    assert child.exitcode == 0
    peak_rss = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    peak_rss *= 1 if sys.platform == "darwin" else 1024
    user_count = len({*server.list_requested_subjects("getList")})
    print(f"Peak over {user_count} users and the tables: {peak_rss / 1e6:.0f} MB")
    print(f"State on disk: {Path(directory, 'state.sqlite').stat().st_size / 1e6:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["calls", "memory"])
    parser.add_argument("--users", type=int, default=300_000)
    parser.add_argument("--albums", type=int, default=55, help="albums per event, for `calls`")
    arguments = parser.parse_args()
    with FakeFlickrServer(WORLD) as server, tempfile.TemporaryDirectory() as directory:
        os.environ.update(server.environment, ALBUMEVENTS_CACHE=directory)
        (count_calls if arguments.measure == "calls" else track_memory)(
            server, directory, arguments
        )


if __name__ == "__main__":
    main()
