"""Synthetic users, photosets and photos for the fake Flickr server."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from random import Random

from PIL import Image

FIRST_SET = 72157600000000000
START = datetime(2012, 6, 1, 9)


@dataclass
class Picture:
    id: int
    taken: str = str(START)
    licence: int = 4
    date_unknown: bool = False
    granularity: int = 0
    coordinates: tuple = (0, 0)
    accuracy: int = 16
    tags: str = ""
    title: str = ""
    sizes: str = "smz"
    colour: str = "grey"
    content: int | None = None
    """Pictures that share this have the same bytes."""
    file: str | int = "valid"
    """Or an HTTP status, or an address to redirect to."""

    def encode_jpeg(self):
        data, key = io.BytesIO(), self.content or self.id
        noise = Image.frombytes("RGB", (4, 3), Random(key).randbytes(36)).resize((48, 36))
        image = Image.blend(noise, Image.new("RGB", noise.size, self.colour), 0.85)
        image.save(data, "JPEG", comment=str(key))
        return data.getvalue()


@dataclass
class Photoset:
    id: int
    title: str
    size: int
    picture: Callable[[int], Picture]
    videos: int = 0
    deleted: bool = False

    @cached_property
    def pictures(self):
        return [self.picture(index) for index in range(self.size)]


@dataclass
class Person:
    sets: list = field(default_factory=list)
    contacts: list = field(default_factory=list)
    """Their numbers, which are the keys of a world."""


def format_nsid(index):
    return f"{index}@N00"


def create_photoset(
    photoset_number,
    title,
    size=4,
    *,
    hours_apart=1.0,
    videos=0,
    deleted=False,
    overrides=None,
    **common_fields,
):
    """Create a photoset whose photos have `common_fields`, with `overrides` by index."""

    def create_picture(index):
        capture_time = str(START + timedelta(seconds=round(3600 * hours_apart * index)))
        fields = {"id": 10_000 * photoset_number + index, "taken": capture_time, **common_fields}
        return Picture(**fields | (overrides or {}).get(index, {}))

    return Photoset(FIRST_SET + photoset_number, title, size, create_picture, videos, deleted)


@dataclass(frozen=True)
class RandomWorld:
    """Users by number, each generated on demand, so that millions take no memory."""

    events: dict
    """For each word, the share of titles that have it."""
    people: int
    mean_sets: float
    mean_contacts: float
    mean_photos: float
    reusable: float
    """The share of people who license their photos for reuse."""
    colours: dict = field(default_factory=dict)

    def get(self, index):
        random = Random(index)
        if index > 1 and random.random() < 0.03:
            return None  # A deleted account.
        licence = random.choice((1, 2, 4, 9, 14)) if random.random() < self.reusable else 0
        photoset_count = min(999, int(random.expovariate(1 / self.mean_sets) + 0.5))
        contacts = 3 + int(random.expovariate(1 / self.mean_contacts))
        return Person(
            [
                self._generate_photoset(1000 * index + n, licence, random)
                for n in range(photoset_count)
            ],
            [random.randint(1, self.people) for _ in range(contacts)],
        )

    def _generate_photoset(self, index, licence, random):
        weights = [*self.events.values(), 1 - sum(self.events.values())]
        event, other_event = random.choices([*self.events, ""], weights, k=2)
        # Random words simulate the long tail of personal and place names.
        word = "".join(random.choices("aeioubdklmnr", k=random.randint(2, 8)))
        size = 1 + int(random.expovariate(1 / self.mean_photos))
        common_fields = {
            "licence": licence,
            "colour": self.colours.get(event, "grey"),
            "tags": f"{word} geo:lat=1",
            "date_unknown": random.random() < 0.1,
            "coordinates": (-33.856784, 151.215297) if random.random() < 0.3 else (0, 0),
        }
        overrides = {}
        if random.random() < 0.05:  # One photo, sometimes the cover, has another licence.
            overrides[random.randrange(size)] = {"licence": 0}
        if random.random() < 0.1:
            overrides[random.randrange(size)] = {"file": 404}
        return create_photoset(
            index,
            f"{word} {event.title()} {other_event if random.random() < 0.2 else ''} 2012",
            size,
            hours_apart=(24 * 400 if random.random() < 0.15 else 8) / size,
            videos=int(random.random() < 0.2),
            deleted=random.random() < 0.02,
            overrides=overrides,
            **common_fields,
        )


TOWN = RandomWorld(
    {"birthday": 0.25, "ski": 0.1, "wedding": 0.25},
    people=400,
    mean_sets=4,
    mean_contacts=4,
    mean_photos=5,
    reusable=0.7,
    colours={"birthday": "red", "ski": "blue", "wedding": "lime"},
)
