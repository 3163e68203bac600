"""The settings of a run. `config.yaml` explains each."""

import difflib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from albumevents.ablations import validate_ablations
from albumevents.errors import UserError
from albumevents.locations import Locations, Text, resolve_path
from albumevents.recognition.vocabulary import BUILT_IN
from albumevents.research.flickr.settings import FLICKR22, FlickrSettings
from albumevents.research.methods import ALL, CLASS_FILE, PREDICTION_FILES, validate_methods
from albumevents.storage.files import is_url
from albumevents.storage.layout import RESERVED_DIRECTORIES

# The settings whose values are names, which must not be parsed as YAML.
TEXT_KEYS = (
    *("photos", "dataset", "model", "events", "results", "store", "crawl_dir"),
    *("backbone", "backbone_revision", "image_feature", "scene_feature", "label_vectors"),
    *("dataset_images", "train_list", "test_list"),
    *("scenes", "corrections", "event_examples", "scene_examples", "photo_labels"),
    "run_name",
)
BACKBONE = "google/siglip2-base-patch16-224"
PRESETS: dict[str, dict[str, Any]] = {
    "default": {
        "image_feature": "embedding",
        "scene_feature": "names",
        "label_vectors": "text",
        "time_feature": "cyclic",
        "confusion": "out_of_fold",
        "method": "refined",
        "seeds": "text",
        "propagation": "anchored",
        "cues": ["embedding", "time", "gps"],
        "neighbours": 10,
    },
    "paper": {
        "image_feature": "timm/vgg16.tv_in1k",
        "scene_feature": "http://places2.csail.mit.edu/models_places365/alexnet_places365.pth.tar",
        "label_vectors": "word2vec-google-news-300",
        "time_feature": "paper",
        "confusion": "counts",
        "method": "H-AN",
        "seeds": "svm",
        "propagation": "paper",
        "cues": ["sift", "colour", "time", "gps"],
        "neighbours": "all",
    },
}
FILE_SUFFIXES = (".tar", ".pth", ".pt", ".parquet", ".bin", ".gz", ".bz2", ".xz", ".txt", ".vec")
# The values that name no file or network.
KEYWORDS = {"image_feature": "embedding", "scene_feature": "names", "label_vectors": "text"}
Size = Annotated[int, Field(ge=1, le=65_536)]


class Settings(Locations):
    """The validated settings of a run, with the values that its preset fills in."""

    events: Text | list[Text] = "everyday"
    group_by: Literal["auto", "folder", "time"] = "auto"
    min_album_photos: int = Field(3, ge=1)
    limit: int | None = Field(None, ge=1)
    quick: bool = False
    exclude: list[Text] = Field([])
    min_evidence: float = Field(0.006, ge=0, le=1)

    sidecar_action: Literal["write", "preview", "remove"] = "write"
    sidecar_min_confidence: float = Field(0.6, ge=0, le=1)

    backbone: Text = BACKBONE
    backbone_revision: Text | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    batch_size: int | None = Field(None, ge=1, le=4096)
    shards: int = Field(1, ge=1, le=1024)

    preset: Literal["default", "paper"] = "default"
    image_feature: Text
    scene_feature: Text
    label_vectors: Text
    time_feature: Literal["cyclic", "paper"]
    confusion: Literal["out_of_fold", "counts"]
    method: Literal["refined", "H-AN"]

    seeds: Literal["text", "svm"]
    propagation: Literal["anchored", "paper"]
    cues: list[Literal["embedding", "colour", "sift", "time", "gps"]] = Field(min_length=1)
    neighbours: Annotated[int, Field(ge=1, le=200)] | Literal["all"]

    dataset_images: Text | None = None
    train_list: Text = "train.txt"
    test_list: Text = "test.txt"
    methods: list[str] = Field([ALL])
    run_name: str | None = Field(None, min_length=1, max_length=100, coerce_numbers_to_str=True)
    seed: int = Field(0, ge=0, lt=2**31)
    repeats: int = Field(1, ge=1, le=100)
    test_share: float = Field(0.18, gt=0, lt=1)
    validation_share: float = Field(0.2, gt=0, lt=1)

    latent_sizes: list[Size] = Field([32, 64], min_length=1)
    hidden_sizes: list[Size] = Field([128], min_length=1)
    photos_per_album: Size = 64
    label_loss_weight: float = Field(0.1, ge=0, le=100)
    epochs: Size = 20
    damping: float = Field(0.5, ge=0.5, lt=1)
    fusion_step: float = Field(0.05, ge=0.01, le=1)
    curve_photos: list[Size] = Field([4, 16, 64, 128])
    curve_albums: list[Annotated[int, Field(ge=0)]] = Field([0, 2, 5, 15])

    ablations: dict[str, dict[str, Any]] = Field({})

    @property
    def ablation_settings(self) -> dict[str, Self]:
        """The full settings of each ablation, by its name."""
        return {
            name: self.model_copy(update={**changes, "run_name": name, "ablations": {}})
            for name, changes in self.ablations.items()
        }

    @property
    def crawls(self) -> bool:
        """True if the run crawls its data set from Flickr."""
        return self.dataset == FLICKR22

    @property
    def trains(self) -> bool:
        """True if the run trains a model, on `dataset` or on the demo."""
        return not (self.photos or self.model)

    @property
    def name(self) -> str:
        """The name of this run in the evaluation tables."""
        return self.run_name or self.output_directory.name

    @property
    def stored_cues(self) -> list[str]:
        """The `cues` that need their own feature in the store."""
        return sorted(set(self.cues) - {"embedding", "time", "gps"})

    @property
    def has_gallery(self) -> bool:
        """True if the target `all` builds the gallery."""
        return not self.dataset

    @field_validator("cues", mode="before")
    @classmethod
    def _normalise_cues(cls, cues: object) -> object:
        names = cues.replace(",", " ").split() if isinstance(cues, str) else cues
        if not isinstance(names, list | tuple):
            return names
        return list(dict.fromkeys(str(name).lower().replace("color", "colour") for name in names))

    @field_validator("events", mode="before")
    @classmethod
    def _resolve_events(cls, events: object) -> str | list[str]:
        sources = _parse_list(events)
        if not sources or not all(isinstance(item, str | PathLike) and item for item in sources):
            raise ValueError("expected a vocabulary's name, a YAML file, or a list of those")
        names = [
            n.lower() if n.lower() in BUILT_IN else str(resolve_path(n)) for n in map(str, sources)
        ]
        return names if len(names) > 1 else names[0]

    @field_validator("methods", mode="before")
    @classmethod
    def _resolve_methods(cls, methods: object, info: ValidationInfo) -> list[str]:
        if isinstance(methods, str) and not methods.startswith("["):
            methods = f"[{methods}]"
        entries = [str(item) for item in _parse_list(ALL if methods is None else methods)]
        names = [n for n in entries if not n.lower().endswith((CLASS_FILE, *PREDICTION_FILES))]
        files = [resolve_path(item) for item in entries if item not in names]
        results = info.data.get("results", Path())
        for path in files:
            if any(path.is_relative_to(results / name) for name in RESERVED_DIRECTORIES):
                raise ValueError(f"the results could replace {path}, so copy it elsewhere")
        return validate_methods(names, files, info.data.get("method", ""))

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        preset = PRESETS.get(str(values.get("preset")).lower(), PRESETS["default"])
        return {**values, **{key: v for key, v in preset.items() if values.get(key) is None}}

    @field_validator("backbone", *KEYWORDS)
    @classmethod
    def _resolve_network_name(cls, name: str, info: ValidationInfo) -> str:
        if is_url(name) or name == KEYWORDS.get(info.field_name or ""):
            return name
        if (path := resolve_path(name)).exists():
            return str(path)
        if name.startswith(("/", ".", "~")) or name.endswith(FILE_SUFFIXES):
            raise ValueError("there is no such directory or file")
        return name

    @field_validator(
        "exclude", "latent_sizes", "hidden_sizes", "curve_photos", "curve_albums", mode="before"
    )
    @classmethod
    def _coerce_to_list(cls, values: object) -> object:
        return values if isinstance(values, list | tuple) else [] if values is None else [values]

    @field_validator(
        "group_by",
        "device",
        "preset",
        "time_feature",
        "confusion",
        "seeds",
        "propagation",
        "neighbours",
        "sidecar_action",
        mode="before",
    )
    @classmethod
    def _lowercase_choice(cls, choice: object) -> object:
        return choice.lower() if isinstance(choice, str) else choice

    @field_validator("fusion_step")
    @classmethod
    def _validate_fusion_step(cls, step: float) -> float:
        if abs(round(1 / step) * step - 1) > 1e-6:
            raise ValueError("must divide 1, as 0.05 and 0.1 do")
        return step

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.photos and self.dataset:
            raise ValueError(
                "`dataset` and `photos` are mutually exclusive: use `dataset` to train, then "
                "`photos` with `model` in a second run"
            )
        if self.model and self.is_demo:
            raise ValueError("`model` needs `photos` to label: set `photos`, or unset `model`")
        if self.quick and (self.photo_labels or self.shards > 1 or not self.photos):
            raise ValueError("`quick` needs `photos`, and excludes `shards` and `photo_labels`")
        if self.limit and self.trains:
            raise ValueError(
                "`limit` needs `photos` to label, since training uses every album: unset `limit`"
            )
        has_labels = self.model or self.examples or self.photo_labels
        if self.photos and self.preset == "paper" and not has_labels:
            raise ValueError(
                "`preset=paper` needs labels: set `model`, `event_examples`, `scene_examples` or "
                "`photo_labels`"
            )
        if self.is_demo and (self.examples or self.photo_labels):
            raise ValueError(
                "`event_examples`, `scene_examples` and `photo_labels` need `photos` or "
                "`dataset` to label: set one of those two"
            )
        return self


def _parse_list(value: object) -> list[object]:
    """Return `value` as a list. A command line gives one as text: `[everyday, mine.yaml]`."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        return [part.strip().strip("\"'") for part in value[1:-1].split(",") if part.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def load_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`, or raise a one-line `UserError` that names the first invalid setting."""
    base = _validate_settings(base_values := {**values, "ablations": {}})
    if not (requested := values.get("ablations")):
        return base
    ablations = validate_ablations(
        requested, base, lambda changes: _validate_settings({**base_values, **changes})
    )
    return base.model_copy(update={"ablations": ablations})


def _validate_settings(values: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
    message = first_error["msg"].removeprefix("Value error, ")
    if not first_error["loc"]:
        raise UserError(f"{message}.")
    *block, name = map(str, first_error["loc"][: 2 if first_error["loc"][0] == "flickr" else 1])
    key = ".".join([*block, name])
    if first_error["type"] != "extra_forbidden":
        value = "invalid" if isinstance(first_error["input"], dict) else repr(first_error["input"])
        raise UserError(f"Setting `{key}` is {value}: {message[0].lower()}{message[1:]}.")
    known = (FlickrSettings if block else Settings).model_fields
    close_matches = difflib.get_close_matches(name.lower(), known, n=1)
    hint = f"did you mean `{close_matches[0]}`?" if close_matches else "config.yaml lists them all."
    raise UserError(f"Unknown setting `{key}`: {hint}")
