"""`RunContext`: the resolved settings, paths and input digests that every stage receives."""

import json
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import BaseModel, PlainValidator, TypeAdapter

from albumevents.config import Settings
from albumevents.locations import Locations
from albumevents.photo_labels.texts import Texts
from albumevents.pipeline.drives import RequiredDirectories
from albumevents.recognition.vocabulary import Event
from albumevents.research.flickr.settings import FLICKR22, FlickrSettings
from albumevents.storage import layout
from albumevents.storage.access import AllowedReaders
from albumevents.storage.migrations import SNAPSHOT_FORMAT

PATH_KEYS = frozenset(Locations.model_fields) - {"flickr"}
"""The settings whose values are paths."""


class NetworkRequest(TypedDict):
    """The arguments of `fetch_backbone`."""

    name: str
    revision: str | None
    setting: str


class DatasetSource(TypedDict):
    """The arguments of `read_dataset`."""

    dataset: str
    exclude: NotRequired[list[str]]
    dataset_images: NotRequired[str | None]
    train_list: NotRequired[str]
    test_list: NotRequired[str]


@dataclass(frozen=True)
class InputDigests:
    """A digest of each input that is no output of a stage, or None if the run has no such input."""

    photos: str | None = None
    album_labels: str | None = None
    training_labels: str | None = None
    """The album labels without those of the test albums."""
    corrections: str | None = None
    examples: str | None = None
    photo_labels: str | None = None
    model: str | None = None


def _restore_settings(values: dict[str, Any]) -> Settings:
    """Rebuild validated settings, without checking again that the files they name exist."""
    paths = {key: Path(values[key]) for key in PATH_KEYS if values.get(key) not in (None, FLICKR22)}
    flickr = FlickrSettings.model_validate(values["flickr"])
    return Settings.model_construct(**{**values, **paths, "flickr": flickr})


@dataclass(frozen=True)
class RunContext:
    """Everything that is known before the first stage runs. `build_run_context` creates it."""

    settings: Annotated[Settings, PlainValidator(_restore_settings)]
    results: Path
    """The output directory. The demo's is below `settings.results`."""
    store: Path
    root: Path
    """The directory that the catalog's paths are relative to."""
    root_name: str | None
    """The name of the photo directory, if it directly contains photos and so can be an album."""
    dataset_source: DatasetSource | None
    """The data set to read, or None for a photo directory."""
    embeddings: Path | None
    """The file of a data set that has embeddings and no photos."""
    label_csv: Path | None
    """The CSV file that labels single photos."""
    networks: dict[str, NetworkRequest]
    """The network requests by role: `backbone`, `image` or `scene`."""
    network_choices: dict[str, str]
    """By role, a digest of the request and of a local network's files."""
    texts: Texts
    event_details: dict[str, Event]
    digests: InputDigests
    provenance: dict[str, Any]
    """The part of each result's record that does not depend on a stage."""
    drives: RequiredDirectories
    readers: AllowedReaders | None
    """The users who may read the results, or None for all users."""
    photo_count: int
    """The number of photos: an estimate for a crawl, and 0 for the demo."""
    previous_settings: dict[str, Any]
    """The settings that the results directory had saved before this run."""
    crawl: dict[str, Any] | None = None
    """The fields of the `CrawlPlan`."""
    ablations: dict[str, "RunContext"] = field(default_factory=dict)

    # The caller of a stage sets these. They change no result.
    threads: int = 1
    shard_index: int = 0
    stores_thumbnails: bool = False

    @property
    def model(self) -> Path | None:
        """The directory of the trained model that labels the photos."""
        return self.results / layout.MODEL if self.settings.trains else self.settings.model

    @property
    def is_library(self) -> bool:
        """True for a photo directory. A data set's albums are fixed."""
        return self.settings.photos is not None

    @property
    def reads_album_text(self) -> bool:
        """Whether album text is used. False for labelled data, whose text contains the labels."""
        return self.is_library and not self.settings.photo_labels

    @property
    def trains_seed_svms(self) -> bool:
        settings = self.settings
        return bool(settings.examples or (self.label_csv and settings.seeds == "svm"))

    @property
    def event_texts(self) -> dict[str, Any]:
        """The part of `texts` that album recognition and training depend on."""
        return {"vocabulary": self.texts["events"], "background": self.texts["no_event"]}

    @property
    def reader_groups(self) -> list[int | None] | None:
        """The part of `readers` that decides the modes of the results."""
        return [self.readers.group] if self.readers else None

    @property
    def snapshot_schema(self) -> list[object]:
        """The identifier that determines whether the server can read this context's snapshot."""
        return [SNAPSHOT_FORMAT.version, *(field.name for field in fields(self))]

    def replace_settings(self, changes: dict[str, object]) -> "RunContext":
        """Return a copy whose settings have the `changes`, which are not validated."""
        return replace(self, settings=self.settings.model_copy(update=changes))


def to_json(value: object) -> str:
    """Serialise a `RunContext`, or any value of its attributes."""

    def convert(item: object) -> object:
        if isinstance(item, BaseModel) or is_dataclass(item):
            return vars(item)
        if isinstance(item, Path):
            return str(item)
        raise TypeError(f"Cannot serialise a value of type {type(item).__name__}.")

    return json.dumps(value, default=convert)


def parse_run_context(text: str) -> RunContext:
    """Return the `RunContext` that `to_json` serialised as `text`."""
    return TypeAdapter(RunContext).validate_python(json.loads(text))
