"""Fit the scene, image and attribute views, with the scene names and tags that they score."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from string import digits

import numpy as np
import yaml
from threadpoolctl import threadpool_limits

from albumevents.features.backbone import Backbone
from albumevents.features.prompts import encode_prompts
from albumevents.recognition.models.fusion import View
from albumevents.recognition.vocabulary import normalize_event_name
from albumevents.research.flickr.topics import get_built_in_topic
from albumevents.research.training.corpus import Corpus
from albumevents.storage.arrays import Tree

# The typical norm of a photo's vector, so that one learning rate suits 272 and 4,096 dimensions.
TARGET_NORM = 8.0
TAG_COUNT = 272


def fit_view(
    name: str, corpus: Corpus, networks: Mapping[str, Backbone], *, store: Path, threads: int = 1
) -> Tree:
    """Define the view `name`, and standardize it on the training albums of `corpus`.

    `networks` has the `backbone` and, if the view has a dedicated network, that under `name`.
    """
    backbone = networks["backbone"]
    view = View(networks.get(name, backbone).image_space, texts=None)
    if name != "image" and name not in networks:
        words = list_scene_names() if name == "scene" else choose_tags(corpus.tags, corpus.events)
        prompts = encode_prompts(backbone, format_lexicon_prompts(words), threads=threads)
        view = replace(view, texts=prompts.scale * prompts.vectors)
    with threadpool_limits(1):  # More threads would round differently on other `--cores`.
        albums = view.read(corpus.albums, store)[corpus.task.fit]
    centre = np.average(albums.compute_means(), axis=0, weights=albums.sizes).astype(np.float32)
    squares = sum(float(np.square(photos - centre).sum()) for photos in albums)
    variance = squares / sum(albums.sizes)
    return replace(view, centre=centre, scale=TARGET_NORM / float(variance**0.5 or 1)).to_tree()


def list_scene_names() -> list[str]:
    return _read_lexicon("scenes")


def choose_tags(album_tags: Iterable[Sequence[str]], events: Sequence[str]) -> list[str]:
    """Return the `TAG_COUNT` most frequent tags of the training albums, padded with built-in tags.

    A tag that names one of `events` is excluded, as it would leak the zero-shot prediction.
    """
    counts = Counter(tag for tags in album_tags for tag in tags)
    frequent_tags = sorted(
        (tag for tag in counts if counts[tag] > 1), key=lambda t: (-counts[t], t)
    )
    # Flickr joins a tag's words, as in `roadtrip2012`.
    names = [normalize_event_name(event).replace(" ", "") for event in events]
    topics = filter(None, map(get_built_in_topic, events))
    crawl_keywords = {word.replace(" ", "") for topic in topics for word in topic["words"]}

    def is_event_name(tag: str) -> bool:
        joined = tag.replace(" ", "")
        return joined.strip(digits) in crawl_keywords or any(
            name in (joined if len(name) > 3 else [joined, *tag.split()]) for name in names
        )

    candidates = dict.fromkeys([*frequent_tags, *_read_lexicon("tags")])
    return [tag for tag in candidates if not is_event_name(tag)][:TAG_COUNT]


def format_lexicon_prompts(words: Iterable[str]) -> list[str]:
    """Return the prompt that photos are scored against for each scene name or tag in `words`."""
    return [f"a photo of {word}." for word in words]


def list_built_in_lexicon_prompts() -> list[str]:
    """Return the prompts of every built-in scene name and tag, whose vectors the package ships."""
    return format_lexicon_prompts([*list_scene_names(), *_read_lexicon("tags")])


def _read_lexicon(name: str) -> list[str]:
    lists = yaml.safe_load(Path(__file__).with_name("lexicon.yaml").read_bytes())
    return [word.strip() for word in lists[name].split(",")]
