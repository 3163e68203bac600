"""The values that pass between stages, and the two containers that hold them: memory and files.

Planning imports this module, so each reader and writer imports its dependencies when it is called.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from albumevents.pipeline.context import RunContext
from albumevents.recognition.models.model_card import CARD, WEIGHTS
from albumevents.storage import layout
from albumevents.storage.layout import WORK

if TYPE_CHECKING:
    import pyarrow as pa

    from albumevents.features.backbone import Backbone
    from albumevents.features.extract import ExtractionResult
    from albumevents.features.prompts import PromptVectors
    from albumevents.photo_labels.links import Links
    from albumevents.photo_labels.same_label import SameLabelModel
    from albumevents.photo_labels.scores import Scores
    from albumevents.storage.arrays import Tree

type Condition = Callable[[RunContext], object]


class Codec[T]:
    """Reads and writes one kind of value. The base class is for files that a stage writes."""

    def read(self, paths: Sequence[Path]) -> T:
        raise NotImplementedError

    def write(self, value: T, path: Path) -> None:
        raise NotImplementedError


class TableCodec(Codec["pa.Table"]):
    def read(self, paths: Sequence[Path]) -> "pa.Table":
        from albumevents.storage.tables import read_table

        return read_table(paths[0])

    def write(self, value: "pa.Table", path: Path) -> None:
        from albumevents.storage.tables import write_table

        write_table(value, path)


class TreeCodec(Codec["Tree"]):
    def read(self, paths: Sequence[Path]) -> "Tree":
        from albumevents.storage.arrays import load_tree

        return load_tree(paths[0])

    def write(self, value: "Tree", path: Path) -> None:
        from albumevents.storage.arrays import save_tree

        save_tree(value, path)


class TextCodec(Codec[str]):
    def write(self, value: str, path: Path) -> None:
        path.write_text(value, "utf-8")


class ManifestCodec(Codec[Sequence[Path]]):
    def write(self, value: Sequence[Path], path: Path) -> None:
        from albumevents.storage.file_manifests import write_file_manifest

        write_file_manifest(path, {}, files=value)


class NetworksCodec(Codec[Mapping[str, "Backbone"]]):
    """The codec of the network manifests: one file for each network, written by one job."""

    def read(self, paths: Sequence[Path]) -> Mapping[str, "Backbone"]:
        from albumevents.features.backbone import load_networks

        return load_networks(map(str, paths))

    def write(self, value: Mapping[str, "Backbone"], path: Path) -> None:
        (network,) = value.values()
        network.save(path)


class ExtractionCodec(Codec["ExtractionResult"]):
    """The codec of extraction results. It combines the files of all shards on reading."""

    def read(self, paths: Sequence[Path]) -> "ExtractionResult":
        from albumevents.features.extract import ExtractionResult

        return ExtractionResult.combine([ExtractionResult.load(path) for path in paths])

    def write(self, value: "ExtractionResult", path: Path) -> None:
        value.save(path)


class PromptsCodec(Codec["PromptVectors"]):
    def read(self, paths: Sequence[Path]) -> "PromptVectors":
        from albumevents.features.prompts import PromptVectors

        return PromptVectors.load(paths[0])

    def write(self, value: "PromptVectors", path: Path) -> None:
        value.save(path)


class LinksCodec(Codec["Links"]):
    def read(self, paths: Sequence[Path]) -> "Links":
        from albumevents.photo_labels.links import Links

        return Links.load(paths[0])

    def write(self, value: "Links", path: Path) -> None:
        value.save(path)


class ScoresCodec(Codec[Mapping[str, "Scores"]]):
    def read(self, paths: Sequence[Path]) -> Mapping[str, "Scores"]:
        from albumevents.photo_labels.scores import load_scores

        return load_scores(paths[0])

    def write(self, value: Mapping[str, "Scores"], path: Path) -> None:
        from albumevents.photo_labels.scores import save_scores

        save_scores(value, path)


class SameLabelCodec(Codec[Mapping[str, "SameLabelModel"]]):
    def read(self, paths: Sequence[Path]) -> Mapping[str, "SameLabelModel"]:
        from albumevents.photo_labels.same_label import SameLabelModel

        return {field: SameLabelModel(**tree) for field, tree in TREE.read(paths).items()}

    def write(self, value: Mapping[str, "SameLabelModel"], path: Path) -> None:
        TREE.write({field: vars(model) for field, model in value.items()}, path)


TABLE, TREE, TEXT, FILE = TableCodec(), TreeCodec(), TextCodec(), Codec[None]()


@dataclass(frozen=True)
class Artifact[T]:
    """A value that one stage produces and others consume."""

    name: str
    """The key in a container, and the name of the input or output in a Snakemake rule."""
    path: str | Callable[[RunContext], list[str]]
    """The path relative to the results directory. A function may return any number of paths."""
    codec: Codec[T]
    is_result: bool = False
    """True if users read it, so that it must stay in place until it is replaced."""
    is_manifest: bool = False
    """True if it lists other files. Its stage reruns when one of those is missing."""

    def get_paths(self, context: RunContext) -> list[str]:
        """Return its files, or an empty list if the run does not have this artifact."""
        return [self.path] if isinstance(self.path, str) else self.path(context)

    def when(self, condition: Condition) -> "Artifact[T]":
        """Return the same artifact, present only in runs for which `condition` is true."""
        return replace(self, path=lambda run: self.get_paths(run) if condition(run) else [])


class Artifacts(ABC):
    """The inputs and outputs of stages."""

    is_provisional = False
    """A stage sets it after a transient failure, so that the next run repeats the stage."""

    @abstractmethod
    def has(self, artifact: Artifact[Any]) -> bool:
        """Return True if the input `artifact` is available."""

    @abstractmethod
    def get[T](self, artifact: Artifact[T]) -> T:
        """Return the value of the input `artifact`."""

    @abstractmethod
    def put[T](self, artifact: Artifact[T], value: T) -> None:
        """Store `value` as the output `artifact`."""

    def get_optional[T](self, artifact: Artifact[T]) -> T | None:
        return self.get(artifact) if self.has(artifact) else None

    def get_columns(
        self, artifact: "Artifact[pa.Table]", columns: list[str] | None, *, in_chunks: bool = False
    ) -> "pa.Table":
        """Return the `columns` of a table, or all for None. `read_table` explains `in_chunks`."""
        return self.get(artifact).select(columns) if columns else self.get(artifact)


class MemoryArtifacts(Artifacts):
    def __init__(self) -> None:
        self._values: dict[str, object] = {}

    def has(self, artifact: Artifact[Any]) -> bool:
        return artifact.name in self._values

    def get[T](self, artifact: Artifact[T]) -> T:
        return cast("T", self._values[artifact.name])

    def put[T](self, artifact: Artifact[T], value: T) -> None:
        self._values[artifact.name] = value

    def copy(self) -> "MemoryArtifacts":
        """Return a container with the same values, which can be changed independently."""
        duplicate = MemoryArtifacts()
        duplicate._values = dict(self._values)
        return duplicate


class FileArtifacts(Artifacts):
    """The files of one job, by artifact name. An output without a path is discarded."""

    def __init__(
        self, inputs: Mapping[str, Sequence[Path]], outputs: Mapping[str, Sequence[Path]]
    ) -> None:
        self._inputs, self._outputs = inputs, outputs

    def has(self, artifact: Artifact[Any]) -> bool:
        return bool(self._inputs.get(artifact.name))

    def get[T](self, artifact: Artifact[T]) -> T:
        return artifact.codec.read(self._inputs[artifact.name])

    def put[T](self, artifact: Artifact[T], value: T) -> None:
        for path in self._outputs[artifact.name]:
            artifact.codec.write(value, path)

    def get_columns(
        self, artifact: "Artifact[pa.Table]", columns: list[str] | None, *, in_chunks: bool = False
    ) -> "pa.Table":
        from albumevents.storage.tables import read_table

        return read_table(self._inputs[artifact.name][0], columns, in_chunks=in_chunks)


def get_hashes(artifacts: Artifacts, table: "Artifact[pa.Table]") -> list[str] | None:
    """Return the column `photo_hash` of `table`, or None if `artifacts` lacks that table."""
    if not artifacts.has(table):
        return None
    hashes: list[str] = artifacts.get_columns(table, ["photo_hash"])["photo_hash"].to_pylist()
    return hashes


NETWORK_PATTERN = f"{layout.NETWORKS}/{{role}}.{{choice}}.receipt.json"
SHARD_PATTERN = f"{WORK}/features/{{shard}}-of-{{shards}}.json"


def get_network_paths(context: RunContext, *roles: str) -> list[str]:
    """Return the files of the networks with these `roles`, or of all if none is given.

    Each choice of network has its own file, so that a mistyped name invalidates nothing.
    """
    return [
        NETWORK_PATTERN.format(role=role, choice=context.network_choices[role])
        for role in context.networks
        if role in roles or not roles
    ]


def get_more_feature_kinds(context: RunContext) -> list[str]:
    """Return the kinds of features that `extract_more_features` adds to the backbone's."""
    roles = [role for role in context.networks if role != "backbone"]
    cues = ["cues"] if context.settings.stored_cues else []
    return [] if context.settings.quick else [*roles, *cues]


def _select_more_features(*kinds: str) -> Callable[[RunContext], list[str]]:
    return lambda run: [
        f"{WORK}/features/{kind}.receipt.json"
        for kind in get_more_feature_kinds(run)
        if kind in kinds
    ]


def _get_model_network_paths(context: RunContext) -> list[str]:
    is_refined = context.settings.trains and context.settings.method == "refined"
    return get_network_paths(context, "backbone") if is_refined else get_network_paths(context)


def _get_source_paths(context: RunContext) -> list[str]:
    if context.settings.is_demo:
        return [layout.DRAWINGS]
    return [layout.CRAWLED_CSV] if context.settings.crawls else []


def _get_shard_paths(context: RunContext) -> list[str]:
    count = context.settings.shards
    return [SHARD_PATTERN.format(shard=index, shards=count) for index in range(count)]


def _define_table(name: str, stem: str) -> "Artifact[pa.Table]":
    return Artifact(name, f"{WORK}/{stem}.parquet", TABLE)


def _define_result(name: str, path: str) -> Artifact[None]:
    return Artifact(name, path, FILE, is_result=True)


def _define_summary(stage_name: str) -> Artifact[str]:
    return Artifact("summary", f"{layout.SUMMARIES}/{stage_name}.txt", TEXT)


def is_quick(context: RunContext) -> bool:
    return context.settings.quick


def has_limit(context: RunContext) -> bool:
    return context.settings.limit is not None


# Outputs of the research rules.
SOURCE = Artifact("source", _get_source_paths, FILE)
TRAINED_MODEL = Artifact(
    "model", lambda _: [f"{layout.MODEL}/{CARD}", f"{layout.MODEL}/{WEIGHTS}"], FILE
).when(lambda run: run.settings.trains)
SPLITS = Artifact(
    "splits", lambda run: [f"{layout.TRAINING}/seed-{run.settings.seed}/splits.parquet"], TABLE
).when(lambda run: run.settings.trains)

CATALOG = Artifact("catalog", layout.CATALOG, TABLE, is_result=True)
CATALOG_RECORD = _define_result("record", layout.CATALOG_RECORD)
SKIPPED = Artifact("skipped", layout.SKIPPED_IN_SCAN, TABLE)

NETWORKS = Artifact("networks", get_network_paths, NetworksCodec(), is_manifest=True)
# Subsets of NETWORKS, for stages that must not rerun when another network changes.
BACKBONE = replace(NETWORKS, path=lambda run: get_network_paths(run, "backbone"))
MODEL_NETWORKS = replace(NETWORKS, path=_get_model_network_paths)
PROMPTS = Artifact("prompts", f"{WORK}/prompts/all.parquet", PromptsCodec())

FEATURES = Artifact(
    "features", f"{WORK}/features/backbone.receipt.json", ExtractionCodec(), is_manifest=True
)
SHARD_FEATURES = Artifact("shards", _get_shard_paths, ExtractionCodec())
MORE_FEATURES = replace(
    FEATURES, name="more_features", path=_select_more_features("image", "scene", "cues")
)
NETWORK_FEATURES = replace(MORE_FEATURES, path=_select_more_features("image", "scene"))
CUE_FEATURES = replace(MORE_FEATURES, path=_select_more_features("cues"))

# The corrections before grouping, and after.
LOCATED = _define_table("located", "located")
CORRECTIONS = _define_table("corrections", "corrections")
# The rows of the catalog to label under `limit`.
NEWEST = _define_table("newest", "newest").when(has_limit)
# In quick mode, GROUPED has the photos in SAMPLE, and UNSAMPLED has the others.
SAMPLE = _define_table("sample", "quick/sample").when(is_quick)
GROUPED = _define_table("grouped", "grouped")
UNSAMPLED = _define_table("unsampled", "quick/unjudged").when(is_quick)
HIDDEN = _define_table("hidden", "hidden")
LIMIT_SUMMARY = _define_summary("group_photos").when(has_limit)

EVENTS = _define_table("events", "album_events")
IMPORTANCE = _define_table("importance", "importance")

TRUTH = _define_table("truth", "annotation/photo_labels").when(lambda run: run.label_csv)
SEED_SVMS = Artifact("svms", f"{WORK}/annotation/seed_svms.safetensors", TREE).when(
    lambda run: run.trains_seed_svms
)
LINKS = Artifact("links", f"{WORK}/annotation/links.safetensors", LinksCodec())
SCORES = Artifact("scores", f"{WORK}/annotation/scores.safetensors", ScoresCodec())
PHOTO_LABELS = _define_table("photo_labels", "annotation/labels")
SAME_LABEL = Artifact("same_label", f"{WORK}/annotation/same_label.safetensors", SameLabelCodec())
# Only an incremental update has it: the SAME_LABEL that was fitted on the whole library.
FITTED_SAME_LABEL = replace(SAME_LABEL, name="fitted_same_label", path=lambda _: [])
# GROUPED and PHOTO_LABELS, extended to the UNSAMPLED photos.
ALL_GROUPED = _define_table("all_grouped", "quick/grouped").when(is_quick)
ALL_PHOTO_LABELS = _define_table("all_photo_labels", "quick/labels").when(is_quick)

PHOTOS_TABLE = Artifact("photos_parquet", layout.PHOTOS, TABLE, is_result=True)
ALBUMS_TABLE = Artifact("albums_parquet", layout.ALBUMS, TABLE, is_result=True)
TABLE_FILES = (
    _define_result("albums", layout.ALBUMS_CSV),
    _define_result("photos", layout.PHOTOS_CSV),
    _define_result("skipped", layout.SKIPPED_CSV),
    _define_result("corrected_photos", f"{layout.CORRECTED}/{layout.PHOTOS_CSV}"),
    _define_result("corrected_albums", f"{layout.CORRECTED}/{layout.ALBUMS_CSV}"),
    _define_result("snapshot", layout.SNAPSHOT),
    _define_result("record", layout.RECORD),
)
TABLES_SUMMARY = _define_summary("export_tables")

GALLERY_PAGE = _define_result("page", layout.GALLERY_PAGE)
GALLERY_RECORD = _define_result("record", f"{layout.GALLERY}/{layout.RECORD}")
GALLERY_FILES = Artifact(
    "gallery_files", f"{WORK}/gallery.receipt.json", ManifestCodec(), is_manifest=True
)
GALLERY_SUMMARY = _define_summary("build_gallery")
