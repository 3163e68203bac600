"""The title keywords and maximum duration of each event, and the matching of titles."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypedDict

import yaml

from albumevents.errors import UserError
from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.research.flickr.settings import FlickrSettings


class Topic(TypedDict):
    words: list[str]
    days: float


class Topics(TypedDict):
    events: dict[str, Topic]
    misleading: list[str]


BUILT_IN_TOPICS: Topics = yaml.safe_load(
    Path(__file__).with_name("built_in_topics.yaml").read_bytes()
)


def get_built_in_topic(event: str) -> Topic | None:
    return BUILT_IN_TOPICS["events"].get(normalize_event_name(event))


DEFAULT_MAX_DAYS = 14
# Japanese, Chinese and Thai put no spaces between words, so each character counts as one.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
INDIC = "\u0900-\u0963\u0970-\u0dff"  # `\w` leaves out these scripts' vowel signs.
WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W\d_{UNSPACED}]|[{INDIC}])+|\d+")
ACCENTS_AND_APOSTROPHES = re.compile("[\u0300-\u036f'\u2019]")
CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")


def resolve_topics(events: Collection[str], settings: FlickrSettings) -> Topics:
    """Return each event's topic: from `settings`, else the built-in one, else from its name."""
    keywords = _index_keys_by_event(settings.keywords, "keywords", events)
    days = _index_keys_by_event(settings.max_days, "max_days", events)
    topics = {}
    for event in events:
        name = normalize_event_name(event)
        default_topic = get_built_in_topic(event) or Topic(words=[name], days=DEFAULT_MAX_DAYS)
        topics[event] = Topic(
            words=settings.keywords[keywords[name]] if name in keywords else default_topic["words"],
            days=settings.max_days[days[name]] if name in days else default_topic["days"],
        )
        if not topics[event]["words"] or not all(map(tokenize_title, topics[event]["words"])):
            raise UserError(
                f"No title can match `{event}`: add keywords for it to `flickr.keywords`."
            )
    return Topics(events=topics, misleading=BUILT_IN_TOPICS["misleading"])


def tokenize_title(title: str) -> list[str]:
    """Split `title` into normalized words: `Zoë's BigParty2009` gives zoes, big, party, 2009."""
    unaccented = ACCENTS_AND_APOSTROPHES.sub("", unicodedata.normalize("NFKD", title))
    return WORD.findall(
        unicodedata.normalize("NFC", CAMEL_CASE_BOUNDARY.sub(" ", unaccented)).casefold()
    )


class TitleMatcher:
    def __init__(self, topics: Topics) -> None:
        self._events_by_phrase: dict[str, set[str]] = {
            _normalize_phrase(phrase): set() for phrase in topics["misleading"]
        }
        for event, topic in topics["events"].items():
            for phrase in topic["words"]:
                self._events_by_phrase.setdefault(_normalize_phrase(phrase), set()).add(event)
        phrases = "|".join(map(re.escape, sorted(self._events_by_phrase, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<!\S)(?:{phrases})(?!\S)")

    def match_events(self, title: str) -> list[str]:
        phrases = self._pattern.findall(_normalize_phrase(title))
        return sorted({event for phrase in phrases for event in self._events_by_phrase[phrase]})


def _normalize_phrase(text: str) -> str:
    return " ".join(word.removesuffix("s") or word for word in tokenize_title(text))


def _index_keys_by_event(
    values: Mapping[str, object], setting: str, events: Collection[str]
) -> dict[str, str]:
    """Map each normalized event name to its key in `values`, and reject an unknown event."""
    keys = {normalize_event_name(key): key for key in values}
    if unknown_events := keys.keys() - set(map(normalize_event_name, events)):
        raise UserError(
            f"`flickr.{setting}` names `{keys[min(unknown_events)]}`, which is not among the "
            "events: correct it, or list your own events in `events`."
        )
    return keys
