"""The events to choose among: built-in lists, and the user's YAML files."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from albumevents.errors import UserError
from albumevents.library.labels import UNKNOWN, normalise_label

VOCABULARY_DIRECTORY = Path(__file__).with_name("vocabularies")
BUILT_IN = tuple(sorted(path.stem for path in VOCABULARY_DIRECTORY.glob("*.yaml")))
MAX_BYTES = 1_000_000
MAX_TEXTS = 5_000
FORMAT_HINT = "write a line for each event, such as `wedding: a bride and groom`"

Vocabulary = dict[str, list[str]]
"""Each event's name, and its descriptions if it has any."""
Sources = str | Path | Sequence[str | Path]
"""The name of a built-in vocabulary or the path of a file, or several."""


class Event(TypedDict):
    """An event's entry in a vocabulary file."""

    descriptions: list[str]
    family: str | None
    aliases: list[str]
    """Alternative names that an owner may use for the event."""


class _VocabularyError(Exception):
    """An invalid entry in a vocabulary file, with its line number."""

    def __init__(self, node: Node, problem: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {problem}")


def load_vocabulary(sources: Sources) -> Vocabulary:
    """Return each event's descriptions from `sources`. Raise `UserError` for an invalid file."""
    return {name: event["descriptions"] for name, event in load_events(sources).items()}


def load_events(sources: Sources) -> dict[str, Event]:
    """Return the events of all `sources` by name. Raise `UserError` for an invalid file.

    A later source adds descriptions and aliases to an earlier event, and may change its family.
    """
    merged, *later_sources = map(_read_events, _to_list(sources))
    for source_events in later_sources:
        spellings = {normalise_label(name): name for name in merged}
        for name, event in source_events.items():
            merged_event = merged.setdefault(spellings.get(normalise_label(name), name), event)
            merged_event["family"] = event["family"] or merged_event["family"]
            for key in ("descriptions", "aliases"):
                merged_event[key] = list(dict.fromkeys([*merged_event[key], *event[key]]))
    families: dict[str, str] = {}
    for event in merged.values():
        if family := event["family"]:
            event["family"] = families.setdefault(normalise_label(family), family)
    return merged


def _to_list(sources: Sources) -> Sequence[str | Path]:
    return [sources] if isinstance(sources, str | Path) else sources


def _read_events(events: str | Path) -> dict[str, Event]:
    path = VOCABULARY_DIRECTORY / f"{events}.yaml" if events in BUILT_IN else Path(events)
    if not path.is_file():
        raise UserError(
            f"No events file {path}: set `events` to a YAML file or to {', '.join(BUILT_IN)}."
        )
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB for an events file.")
    try:
        # Nodes keep `no` and `2024` as text, and show repeated names.
        root = yaml.compose(path.read_bytes(), yaml.BaseLoader)
        vocabulary = _parse_vocabulary(root) if root else {}
    except yaml.reader.ReaderError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(
            f"{path}, line {line}: {error.problem}; indent with spaces, put a plain space "
            "after a name's colon, and quote text that has a colon."
        ) from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply: {FORMAT_HINT}.") from None
    except _VocabularyError as error:
        raise UserError(f"{path}, {error}.") from None
    if not vocabulary:
        raise UserError(f"{path} names no event: {FORMAT_HINT}.")
    return vocabulary


def describe_events(names: Sequence[str], events: Sources) -> Vocabulary:
    """Return descriptions for `names`, from `events` or a built-in list that has them all."""
    descriptions = _load_by_normalized_name(_find_source(names, events))
    return {name: descriptions.get(normalize_event_name(name), []) for name in names}


def select_other_events(names: Sequence[str], events: Sources) -> Vocabulary:
    """Return the `events` that are not in `names`, or none if `names` match another list."""
    if _find_source(names, events) != events:
        return {}
    name_keys = {normalise_label(name) for name in names}
    return {
        name: texts
        for name, texts in load_vocabulary(events).items()
        if normalise_label(name) not in name_keys
    }


def _find_source(names: Sequence[str], events: Sources) -> Sources:
    expected_names = {normalize_event_name(name) for name in names}
    candidates = (events, *BUILT_IN) if events in BUILT_IN else ()
    return next(
        (
            candidate
            for candidate in candidates
            if expected_names <= _load_by_normalized_name(candidate).keys()
        ),
        events,
    )


def _load_by_normalized_name(sources: Sources) -> Vocabulary:
    return {normalize_event_name(name): texts for name, texts in load_vocabulary(sources).items()}


def normalize_event_name(name: str) -> str:
    """Return `name` as lower-case words: `ThemePark` and `theme_park` give `theme park`."""
    return (name if " " in name else re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name)).lower()


def _parse_vocabulary(root: Node) -> dict[str, Event]:
    vocabulary: dict[str, Event] = {}
    seen: set[str] = set()
    text_count = 0
    for name_node, details in _iterate_event_nodes(root):
        name = _parse_text(name_node)
        if not name:
            raise _VocabularyError(name_node, "an event has no name")
        if name.casefold() == "events":
            raise _VocabularyError(
                name_node, "indent the events under `events`, or remove that line"
            )
        if name.casefold() == UNKNOWN:
            raise _VocabularyError(
                name_node, f"`{UNKNOWN}` is reserved for when no event fits; remove it"
            )
        if name.casefold() in seen:
            raise _VocabularyError(name_node, f"the event `{name}` is named twice; keep one")
        seen.add(name.casefold())
        event = vocabulary[name] = _parse_event(details)
        if (
            text_count := text_count + 1 + len(event["descriptions"]) + len(event["aliases"])
        ) > MAX_TEXTS:
            raise _VocabularyError(
                name_node, f"over the limit of {MAX_TEXTS} names and descriptions"
            )
    return vocabulary


def _iterate_event_nodes(root: Node) -> Iterator[tuple[Node, Node | None]]:
    """Yield the nodes of each event's name and details, from a mapping or a list."""
    if isinstance(inner := _get_fields(root).get("events"), MappingNode | SequenceNode):
        if unexpected_keys := _get_fields(root).keys() - {
            "events",
            "name",
            "title",
            "description",
            "language",
        }:
            raise _VocabularyError(
                root, f"`{min(unexpected_keys)}` is a sibling of `events`; indent it under that key"
            )
        root = inner
    if isinstance(root, ScalarNode):
        raise _VocabularyError(root, FORMAT_HINT)
    if isinstance(root, MappingNode):
        yield from root.value
        return
    for item in root.value:
        if name := _get_fields(item).get("name"):
            remaining_pairs = [pair for pair in item.value if pair[1] is not name]
            yield name, MappingNode(item.tag, remaining_pairs, item.start_mark)
        elif isinstance(item, MappingNode) and len(item.value) == 1:
            yield item.value[0]
        else:
            yield item, None


def _parse_event(node: Node | None) -> Event:
    if not isinstance(node, MappingNode):
        return Event(descriptions=_parse_texts([node] if node else []), family=None, aliases=[])
    if unexpected_keys := _get_fields(node).keys() - {
        "description",
        "descriptions",
        "family",
        "alias",
        "aliases",
    }:
        raise _VocabularyError(
            node, f"expected `description`, `family` or `aliases`, not `{min(unexpected_keys)}`"
        )

    def get_texts(prefix: str) -> list[str]:
        return _parse_texts(
            [value for key, value in node.value if _parse_text(key).lower().startswith(prefix)]
        )

    family, *other_families = [
        unicodedata.normalize("NFKC", text).rstrip(".") for text in get_texts("family")
    ] or [""]
    if other_families or family.casefold() == UNKNOWN:
        raise _VocabularyError(node, f"`family` must be one name other than `{UNKNOWN}`")
    return Event(
        descriptions=get_texts("description"), family=family or None, aliases=get_texts("alias")
    )


def _parse_texts(parts: Sequence[Node]) -> list[str]:
    items = (
        item
        for part in parts
        for item in (part.value if isinstance(part, SequenceNode) else [part])
    )
    return [text for item in items if (text := _parse_text(item)) not in ("", "~", "null")]


def _get_fields(node: Node) -> dict[str, Node]:
    pairs = node.value if isinstance(node, MappingNode) else []
    return {_parse_text(key).lower(): value for key, value in pairs}


def _parse_text(node: Node) -> str:
    if not isinstance(node, ScalarNode):
        raise _VocabularyError(
            node, "expected plain text; check the indentation, or quote its colon"
        )
    # JSON spells an emoji as two halves, which YAML leaves apart.
    text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", " ".join(text.split()))
